/* Ranks as threads: starting them, the abort flag and the all-gather. */
#include "pool.h"
#include "thread_world.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { MAX_RANKS = 4096 };

static void wake_all(lks_world *world)
{
    for (int32_t rank = 0; rank < world->count; rank++)
        pthread_cond_broadcast(&world->ranks[rank].wake);
}

static void raise_flag(lks_thread_rank *self, lks_status status, const char *cause)
{
    lks_world *world = self->world;
    (void)lks_job_fault_offer(&world->failure, self->host.rank, status, cause);
    if (!atomic_exchange(&world->aborted, true))
        wake_all(world);
}

static void host_abort(void *context, lks_status status, const char *cause)
{
    lks_thread_rank *self = context;
    pthread_mutex_lock(&self->world->lock);
    raise_flag(self, status, cause);
    pthread_mutex_unlock(&self->world->lock);
}

static bool host_aborted(void *context)
{
    const lks_thread_rank *self = context;
    return self->world->aborted;
}

/* The last rank to arrive copies for all, so that none can leave while its bytes are read. */
static lks_status finish_gather(lks_thread_rank *self, lks_error *error)
{
    lks_world *world = self->world;
    const uint64_t bytes = world->ranks[0].bytes;
    for (int32_t rank = 1; rank < world->count; rank++) {
        if (world->ranks[rank].bytes != bytes) {
            lks_error_set(
                error, "an all-gather has %" PRIu64 " bytes on rank 0, but %" PRIu64 " on rank %d",
                bytes, world->ranks[rank].bytes, rank);
            raise_flag(self, LKS_BAD_INPUT, error->message);
            return LKS_BAD_INPUT;
        }
    }
    for (int32_t rank = 0; rank < world->count && bytes > 0; rank++)
        memmove((char *)self->all + (size_t)rank * bytes, world->ranks[rank].mine, bytes);
    for (int32_t rank = 0; rank < world->count && bytes > 0; rank++)
        memmove(world->ranks[rank].all, self->all, (size_t)world->count * bytes);
    world->gathers++;
    wake_all(world);
    world->gathering = 0;
    return LKS_OK;
}

static lks_status await_gather(lks_thread_rank *self, lks_error *error)
{
    lks_world *world = self->world;
    for (const uint64_t before = world->gathers; world->gathers == before;) {
        if (world->aborted)
            return lks_world_aborted(error);
        if (world->gathering == world->count)
            return finish_gather(self, error);
        for (int32_t rank = 0; rank < world->count; rank++) {
            if (world->ranks[rank].returned)
                return lks_world_peer_left(rank, error);
        }
        pthread_cond_wait(&self->wake, &world->lock);
    }
    return LKS_OK;
}

static lks_status host_all_gather(void *context, const void *mine, uint64_t bytes, void *all,
                                  lks_error *error)
{
    lks_thread_rank *self = context;
    lks_world *world = self->world;
    pthread_mutex_lock(&world->lock);
    self->mine = mine;
    self->all = all;
    self->bytes = bytes;
    world->gathering++;
    const lks_status status = await_gather(self, error);
    if (status != LKS_OK)
        world->gathering--;
    pthread_mutex_unlock(&world->lock);
    return status;
}

static void *run_rank(void *context)
{
    lks_thread_rank *self = context;
    lks_world *world = self->world;
    lks_error error = {"failed, and gave no cause"};
    const lks_status status = world->function(&self->host, world->context, &error);
    pthread_mutex_lock(&world->lock);
    if (status != LKS_OK)
        raise_flag(self, status, error.message);
    self->returned = true;
    wake_all(world);
    pthread_mutex_unlock(&world->lock);
    return NULL;
}

/* Rank 0 runs on the caller's thread. */
static void run_ranks(lks_world *world)
{
    int32_t started = 1;
    for (; started < world->count; started++) {
        lks_thread_rank *rank = &world->ranks[started];
        errno = pthread_create(&rank->thread, NULL, run_rank, rank);
        if (errno != 0) {
            lks_error error;
            lks_error_errno(&error, "cannot start its thread");
            host_abort(rank, LKS_NO_MEMORY, error.message);
            break;
        }
    }
    run_rank(&world->ranks[0]);
    for (int32_t rank = 1; rank < started; rank++)
        pthread_join(world->ranks[rank].thread, NULL);
}

lks_status lks_run_threads(int32_t ranks, lks_rank_function function, void *context,
                           lks_error *error)
{
    if (ranks < 1 || ranks > MAX_RANKS)
        return lks_fail(error, LKS_BAD_INPUT, "%d ranks: one process runs 1 to %d", ranks,
                        MAX_RANKS);
    const size_t count = (size_t)ranks;
    lks_pool pool = {0};
    lks_world world = {.count = ranks, .function = function, .context = context};
    world.ranks = LKS_NEW(&pool, lks_thread_rank, count);
    struct lks_posting **inboxes = LKS_NEW(&pool, struct lks_posting *, count * count);
    if (!world.ranks || !inboxes) {
        lks_pool_free(&pool);
        return lks_fail_memory(error);
    }
    pthread_mutex_init(&world.lock, NULL);
    for (int32_t rank = 0; rank < ranks; rank++) {
        lks_thread_rank *self = &world.ranks[rank];
        self->host = (lks_host){.size = sizeof(lks_host),
                                .context = self,
                                .rank = rank,
                                .ranks = ranks,
                                .local_rank = rank,
                                .local_ranks = ranks,
                                .aborted = host_aborted,
                                .abort = host_abort,
                                .all_gather = host_all_gather,
                                .exchange = lks_world_exchange};
        self->world = &world;
        self->inbox = inboxes + (size_t)rank * count;
        pthread_cond_init(&self->wake, NULL);
    }

    run_ranks(&world);

    for (int32_t rank = 0; rank < ranks; rank++)
        pthread_cond_destroy(&world.ranks[rank].wake);
    pthread_mutex_destroy(&world.lock);
    lks_pool_free(&pool);
    return lks_job_fault_report(&world.failure, ranks, error);
}
