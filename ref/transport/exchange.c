/* Unbuffered messages between threads. A sender posts the address of its bytes and sleeps; the
 * receiver copies them. */
#include "thread_world.h"

#include <stdlib.h>
#include <string.h>

typedef enum progress { POSTED, COPYING, DONE } progress;

typedef struct lks_posting {
    const lks_parcel *parcel;
    struct exchange *owner;
    progress progress;
    struct lks_posting *next; /* in the receiver's inbox */
} request;

/* One call. */
typedef struct exchange {
    lks_thread_rank *self;
    size_t count, unfinished;
    bool leaving;
    lks_fault fault;
    request requests[];
} exchange;

/* The link that holds `send` in its receiver's inbox, or else the inbox's end. */
static request **place_in_inbox(const request *send)
{
    const lks_thread_rank *sender = send->owner->self;
    request **link = &sender->world->ranks[send->parcel->peer].inbox[sender->host.rank];
    while (*link && *link != send)
        link = &(*link)->next;
    return link;
}

static request *take_send(lks_thread_rank *self, const lks_parcel *receive)
{
    request **link = &self->inbox[receive->peer];
    while (*link && (*link)->parcel->lane != receive->lane)
        link = &(*link)->next;
    request *send = *link;
    if (send)
        *link = send->next;
    return send;
}

static void finish(request *end)
{
    exchange *call = end->owner;
    end->progress = DONE;
    if (--call->unfinished == 0 || call->leaving || call->fault.status != LKS_OK)
        pthread_cond_broadcast(&call->self->wake);
}

static void deliver(request *send, request *receive)
{
    const lks_parcel *from = send->parcel;
    const lks_parcel *to = receive->parcel;
    if (from->bytes == to->bytes) {
        pthread_mutex_t *lock = &receive->owner->self->world->lock;
        send->progress = COPYING;
        pthread_mutex_unlock(lock);
        if (to->combine)
            to->combine(to->to, from->from, to->bytes);
        else
            memmove(to->to, from->from, to->bytes);
        pthread_mutex_lock(lock);
    } else {
        lks_sizes_differ(&receive->owner->fault, to->peer, from->bytes, from->peer, to->bytes);
        send->owner->fault = receive->owner->fault;
    }
    finish(send);
    finish(receive);
}

/* Whether an earlier receive, which still waits, is owed the next message on this one's lane. */
static bool is_second_in_line(const exchange *call, const request *receive)
{
    for (const request *earlier = call->requests; earlier < receive; earlier++) {
        if (earlier->progress == POSTED && !lks_is_send(earlier->parcel) &&
            earlier->parcel->peer == receive->parcel->peer &&
            earlier->parcel->lane == receive->parcel->lane)
            return true;
    }
    return false;
}

/* PORT-26. Completes the first receive that may go ahead, if there is one. */
static bool receive_one(exchange *call)
{
    bool combine_waits = false;
    for (request *receive = call->requests; receive < call->requests + call->count; receive++) {
        const lks_parcel *parcel = receive->parcel;
        if (lks_is_send(parcel) || receive->progress == DONE)
            continue;
        const bool may_go =
            call->self->inbox[parcel->peer] &&
            !(combine_waits && (parcel->combine || is_second_in_line(call, receive)));
        request *send = may_go ? take_send(call->self, parcel) : NULL;
        if (send) {
            deliver(send, receive);
            return true;
        }
        combine_waits |= parcel->combine != NULL;
    }
    return false;
}

static lks_status advance(exchange *call, lks_error *error)
{
    lks_world *world = call->self->world;
    while (call->unfinished > 0 && call->fault.status == LKS_OK) {
        if (world->aborted)
            return lks_world_aborted(error);
        if (receive_one(call))
            continue;
        for (const request *end = call->requests; end < call->requests + call->count; end++) {
            if (end->progress == POSTED && world->ranks[end->parcel->peer].returned)
                return lks_world_peer_left(end->parcel->peer, error);
        }
        pthread_cond_wait(&call->self->wake, &world->lock);
    }
    return lks_fault_report(&call->fault, error);
}

/* After a failure, takes the sends back: the caller may free their memory once it returns. */
static void withdraw(exchange *call)
{
    call->leaving = true;
    for (request *send = call->requests; send < call->requests + call->count; send++) {
        if (lks_is_send(send->parcel) && send->progress == POSTED)
            *place_in_inbox(send) = send->next;
    }
    for (const request *send = call->requests; send < call->requests + call->count; send++) {
        while (send->progress == COPYING)
            pthread_cond_wait(&call->self->wake, &call->self->world->lock);
    }
}

lks_status lks_world_exchange(void *context, const lks_parcel *parcels, size_t count,
                              lks_error *error)
{
    lks_thread_rank *self = context;
    lks_world *world = self->world;
    if (count == 0)
        return LKS_OK;
    LKS_TRY(lks_check_parcels(&self->host, parcels, count, error));
    exchange *call = calloc(1, sizeof *call + count * sizeof(request));
    if (!call)
        return lks_fail_memory(error);
    call->self = self;
    call->count = call->unfinished = count;

    pthread_mutex_lock(&world->lock);
    for (size_t i = 0; i < count; i++) {
        request *end = &call->requests[i];
        *end = (request){.parcel = &parcels[i], .owner = call};
        if (lks_is_send(end->parcel)) {
            *place_in_inbox(end) = end;
            pthread_cond_broadcast(&world->ranks[end->parcel->peer].wake);
        }
    }
    const lks_status status = advance(call, error);
    withdraw(call);
    pthread_mutex_unlock(&world->lock);
    free(call);
    return status;
}
