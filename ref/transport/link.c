#include "link.h"

#include "fail.h"
#include "sizes.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* An answer to a letter is apt to come within the first. The second is short beside a step, and
 * long enough that polling takes under a hundredth of a core. */
enum { SPIN_NS = 30 * 1000, LONGEST_REST_NS = 2 * 1000 * 1000 };

typedef struct lks_held_letter {
    struct lks_held_letter *next;
    lks_letter_head head;
    uint64_t body[];
} held_letter;

lks_status lks_link_send(lks_link *link, const lks_letter *letter, lks_error *error)
{
    const lks_status status = link->wire.send(link->wire.context, letter, error);
    link->broken |= status != LKS_OK;
    return status;
}

static lks_status hold(held_letter **place, const lks_letter *letter, lks_error *error)
{
    *place = malloc(sizeof **place + letter->head.length);
    if (!*place)
        return lks_fail_memory(error);
    **place = (held_letter){.head = letter->head};
    memcpy((*place)->body, letter->body, letter->head.length);
    return LKS_OK;
}

lks_status lks_link_take(lks_link *link, lks_sender_test wanted, const void *context,
                         lks_letter *letter, lks_error *error)
{
    free(link->lent);
    held_letter **place = &link->held;
    while (*place && !wanted(context, (*place)->head.peer))
        place = &(*place)->next;
    link->lent = *place;
    if (link->lent) {
        *place = link->lent->next;
        *letter = (lks_letter){link->lent->head, link->lent->body};
        return LKS_OK;
    }
    lks_status status = link->wire.receive(link->wire.context, letter, error);
    if (status == LKS_OK && letter->head.kind != LKS_NO_LETTER &&
        !wanted(context, letter->head.peer)) {
        status = hold(place, letter, error);
        letter->head.kind = LKS_NO_LETTER;
    }
    link->broken |= status != LKS_OK;
    return status;
}

void lks_link_close(lks_link *link)
{
    free(link->lent);
    while (link->held) {
        held_letter *letter = link->held;
        link->held = letter->next;
        free(letter);
    }
    link->wire.close(link->wire.context, !link->broken);
}

int64_t lks_link_clock(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Sleeping thus adds at most an eighth to a wait. */
int64_t lks_link_rest(int64_t quiet)
{
    return quiet < SPIN_NS ? 0 : lks_min(quiet / 8, LONGEST_REST_NS);
}
