#include "link.h"

#include "fail.h"
#include "sizes.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* An answer to a message is apt to come within the first. The second is short beside a step, and
 * long enough that polling takes under a hundredth of a core. */
enum { SPIN_NS = 30 * 1000, LONGEST_BACKOFF_NS = 2 * 1000 * 1000 };

typedef struct lks_held_message {
    struct lks_held_message *next;
    lks_message_header head;
    uint64_t body[];
} held_message;

lks_status lks_link_send(lks_link *link, const lks_message *message, lks_error *error)
{
    const lks_status status = link->wire.send(link->wire.context, message, error);
    link->broken |= status != LKS_OK;
    return status;
}

static lks_status hold(held_message **place, const lks_message *message, lks_error *error)
{
    *place = malloc(sizeof **place + message->head.length);
    if (!*place)
        return lks_fail_memory(error);
    **place = (held_message){.head = message->head};
    memcpy((*place)->body, message->body, message->head.length);
    return LKS_OK;
}

lks_status lks_link_take(lks_link *link, lks_sender_test wanted, const void *context,
                         lks_message *message, lks_error *error)
{
    free(link->lent);
    held_message **place = &link->held;
    while (*place && !wanted(context, (*place)->head.peer))
        place = &(*place)->next;
    link->lent = *place;
    if (link->lent) {
        *place = link->lent->next;
        *message = (lks_message){link->lent->head, link->lent->body};
        return LKS_OK;
    }
    lks_status status = link->wire.receive(link->wire.context, message, error);
    if (status == LKS_OK && message->head.kind != LKS_NO_MESSAGE &&
        !wanted(context, message->head.peer)) {
        status = hold(place, message, error);
        message->head.kind = LKS_NO_MESSAGE;
    }
    link->broken |= status != LKS_OK;
    return status;
}

void lks_link_close(lks_link *link)
{
    free(link->lent);
    while (link->held) {
        held_message *message = link->held;
        link->held = message->next;
        free(message);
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
int64_t lks_link_backoff(int64_t quiet)
{
    return quiet < SPIN_NS ? 0 : lks_min(quiet / 8, LONGEST_BACKOFF_NS);
}
