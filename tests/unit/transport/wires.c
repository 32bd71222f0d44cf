#include "wires.h"

#include "fail.h"
#include "testing.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct queued {
    struct queued *next;
    lks_message_header head;
    uint64_t body[];
} queued;

typedef struct process {
    struct network *network;
    int32_t rank, neighbours[MOST_PROCESSES];
    pthread_t thread;
    uint64_t random;
    queued *inbox[MOST_PROCESSES], *lent; /* by sender */
    lks_fault result;
} process;

typedef struct network {
    pthread_mutex_t lock;
    int32_t count;
    process processes[MOST_PROCESSES];
    const process *first_broken;
    process_function function;
    void *context;
} network;

static lks_status send_message(void *context, const lks_message *message, lks_error *error)
{
    const process *self = context;
    REQUIRE(message->head.length <= LKS_BODY_BYTES && message->head.peer < self->network->count);
    queued *copy = calloc(1, sizeof *copy + message->head.length);
    if (!copy)
        return lks_fail_memory(error);
    copy->head = message->head;
    copy->head.peer = self->rank;
    if (message->head.length > 0)
        memcpy(copy->body, message->body, message->head.length);
    pthread_mutex_lock(&self->network->lock);
    queued **last = &self->network->processes[message->head.peer].inbox[self->rank];
    while (*last)
        last = &(*last)->next;
    *last = copy;
    pthread_mutex_unlock(&self->network->lock);
    return LKS_OK;
}

static lks_status receive_message(void *context, lks_message *message, lks_error *error)
{
    process *self = context;
    const uint64_t count = (uint64_t)self->network->count, first = next_random(&self->random) >> 8;
    free(self->lent);
    self->lent = NULL;
    pthread_mutex_lock(&self->network->lock);
    const bool ended = self->network->first_broken != NULL;
    for (uint64_t i = 0; i < count && !self->lent; i++) {
        queued **inbox = &self->inbox[(first + i) % count];
        self->lent = *inbox;
        *inbox = self->lent ? self->lent->next : NULL;
    }
    pthread_mutex_unlock(&self->network->lock);
    *message = self->lent ? (lks_message){self->lent->head, self->lent->body} : (lks_message){0};
    return ended ? lks_fail(error, LKS_FAILED, "the launcher has ended the job") : LKS_OK;
}

static size_t count_unsent(void *context, int32_t peer)
{
    const process *self = context;
    size_t count = 0;
    pthread_mutex_lock(&self->network->lock);
    for (int32_t rank = 0; rank < self->network->count; rank++) {
        for (const queued *message = self->network->processes[rank].inbox[self->rank]; message;
             message = message->next)
            count += peer < 0 || peer == rank;
    }
    pthread_mutex_unlock(&self->network->lock);
    return count;
}

static void close_wire(void *context, bool together)
{
    const process *self = context;
    pthread_mutex_lock(&self->network->lock);
    if (!together && !self->network->first_broken)
        self->network->first_broken = self;
    pthread_mutex_unlock(&self->network->lock);
}

static void *run_process(void *context)
{
    process *self = context;
    lks_link link = {.wire = {self, self->rank, self->network->count, self->neighbours, 0,
                              send_message, receive_message, count_unsent, close_wire}};
    for (int32_t rank = self->rank % 2; rank < self->network->count; rank += 2)
        self->neighbours[link.wire.neighbour_count++] = rank;
    self->result.status =
        self->network->function(&link, self->network->context, &self->result.error);
    lks_link_close(&link);
    return NULL;
}

lks_status run_processes(int32_t count, process_function function, void *context, lks_error *error)
{
    static uint64_t seed;
    network all = {PTHREAD_MUTEX_INITIALIZER, count, .function = function, .context = context};
    REQUIRE(count <= MOST_PROCESSES);
    for (int32_t rank = 0; rank < count; rank++)
        all.processes[rank] = (process){&all, rank, .random = next_random(&seed)};
    for (process *each = all.processes; each < all.processes + count; each++)
        REQUIRE(pthread_create(&each->thread, NULL, run_process, each) == 0);
    for (process *each = all.processes; each < all.processes + count; each++)
        pthread_join(each->thread, NULL);
    const lks_fault *result = &(all.first_broken ? all.first_broken : all.processes)->result;
    for (process *each = all.processes; each < all.processes + count; each++) {
        free(each->lent);
        for (int32_t sender = 0; sender < count; sender++) {
            REQUIRE(all.first_broken || !each->inbox[sender]);
            for (queued *message = NULL; (message = each->inbox[sender]); free(message))
                each->inbox[sender] = message->next;
        }
        if (all.first_broken)
            continue;
        /* PORT-43 */
        REQUIRE(each->result.status == result->status);
        REQUIRE(strcmp(each->result.error.message, result->error.message) == 0);
    }
    return lks_fault_report(result, error);
}

typedef struct one_run {
    lks_rank_function function;
    void *context;
} one_run;

static lks_status run_once(lks_link *link, void *context, lks_error *error)
{
    const one_run *run = context;
    return lks_link_run(link, link->wire.ranks, run->function, run->context, error);
}

lks_status run_on_wires(int32_t ranks, lks_rank_function function, void *context, lks_error *error)
{
    return run_processes(ranks, run_once, &(one_run){function, context}, error);
}
