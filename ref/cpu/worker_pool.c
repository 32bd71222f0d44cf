#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for sched_getaffinity */

#include "worker_pool.h"

#include "fail.h"
#include "monotonic.h"

#include <errno.h>
#include <fenv.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Longer than the gap between two launches, and a few times what waking a thread costs. */
#define SPIN_TIME (50 * LKS_MICROSECOND)

/* A parallel loop. It lives on its caller's stack. */
typedef struct loop {
    void (*task)(void *argument, int64_t index, int32_t worker);
    void *argument;
    int64_t tasks;
    _Atomic int64_t next_task;
    _Atomic int64_t helpers; /* inside the loop now */
    struct loop *next;
} loop;

typedef struct helper {
    lks_worker_pool *pool;
    pthread_t thread;
} helper;

struct lks_worker_pool {
    pthread_mutex_t lock;
    pthread_cond_t loop_posted, helper_left;
    loop *loops;
    _Atomic int64_t posts; /* changes with each new loop; spinning helpers watch it */
    bool spins, closing;
    int32_t threads;  /* running, the caller included */
    helper helpers[]; /* by worker number; the first is unused */
};

lks_status lks_cpu_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                                lks_error *error)
{
    fenv_t callers;
    (void)fegetenv(&callers);
    (void)fesetenv(FE_DFL_ENV);
    const int failure = pthread_create(thread, NULL, run, argument);
    (void)fesetenv(&callers);
    if (failure == 0)
        return LKS_OK;
    errno = failure;
    lks_error_errno(error, "cannot start another thread; use fewer ranks or threads");
    return LKS_NO_MEMORY;
}

/* Returns when `value` differs from `seen`, or sooner. It never yields: on a busy machine that
 * would give a whole time slice away in every loop. */
static void spin(const lks_worker_pool *pool, const _Atomic int64_t *value, int64_t seen)
{
    if (!pool->spins)
        return;
    const int64_t deadline = lks_monotonic_now() + SPIN_TIME;
    while (*value == seen && lks_monotonic_now() < deadline) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
}

static void work_on(loop *work, int32_t worker)
{
    for (int64_t index = work->next_task++; index < work->tasks; index = work->next_task++)
        work->task(work->argument, index, worker);
}

static loop *find_work(const lks_worker_pool *pool)
{
    loop *work = pool->loops;
    while (work && work->next_task >= work->tasks)
        work = work->next;
    return work;
}

static void *run_helper(void *context)
{
    const helper *self = context;
    lks_worker_pool *pool = self->pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        loop *work = find_work(pool);
        if (work) {
            work->helpers++;
            pthread_mutex_unlock(&pool->lock);
            work_on(work, (int32_t)(self - pool->helpers));
            work->helpers--; /* the loop may be gone after this */
            pthread_mutex_lock(&pool->lock);
            pthread_cond_broadcast(&pool->helper_left);
            continue;
        }
        const int64_t seen = pool->posts;
        pthread_mutex_unlock(&pool->lock);
        spin(pool, &pool->posts, seen);
        pthread_mutex_lock(&pool->lock);
        if (pool->posts == seen && !pool->closing && !find_work(pool))
            pthread_cond_wait(&pool->loop_posted, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void run_loop(void *context, void (*task)(void *, int64_t, int32_t), void *argument,
                     int64_t tasks)
{
    lks_worker_pool *pool = context;
    loop work = {.task = task, .argument = argument, .tasks = tasks};
    if (tasks < 2 || pool->threads == 1) {
        work_on(&work, 0);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    work.next = pool->loops;
    pool->loops = &work;
    pthread_mutex_unlock(&pool->lock);
    pool->posts++; /* after the unlock, or a spinning helper would block on the lock */
    pthread_cond_broadcast(&pool->loop_posted);

    work_on(&work, 0);

    for (int64_t inside = work.helpers; inside > 0; inside--)
        spin(pool, &work.helpers, inside);
    pthread_mutex_lock(&pool->lock);
    loop **link = &pool->loops;
    while (*link != &work)
        link = &(*link)->next;
    *link = work.next;
    while (work.helpers > 0)
        pthread_cond_wait(&pool->helper_left, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

lks_workers lks_worker_pool_workers(lks_worker_pool *pool)
{
    return (lks_workers){.count = pool->threads, .context = pool, .run = run_loop};
}

static int64_t usable_cores(void)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    (void)sched_getaffinity(0, sizeof cores, &cores);
    return CPU_COUNT(&cores);
}

lks_status lks_worker_pool_open(int32_t threads, int32_t neighbours, lks_worker_pool **pool,
                                lks_error *error)
{
    lks_worker_pool *made = calloc(1, sizeof *made + (size_t)threads * sizeof(helper));
    if (!made)
        return lks_fail_memory(error);
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->loop_posted, NULL);
    pthread_cond_init(&made->helper_left, NULL);
    made->spins = (int64_t)threads * neighbours <= usable_cores();
    for (made->threads = 1; made->threads < threads; made->threads++) {
        helper *next = &made->helpers[made->threads];
        next->pool = made;
        const lks_status status = lks_cpu_thread_start(&next->thread, run_helper, next, error);
        if (status != LKS_OK) {
            lks_worker_pool_close(made);
            return status;
        }
    }
    *pool = made;
    return LKS_OK;
}

void lks_worker_pool_close(lks_worker_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->loop_posted);
    pthread_mutex_unlock(&pool->lock);
    for (int32_t worker = 1; worker < pool->threads; worker++)
        pthread_join(pool->helpers[worker].thread, NULL);
    pthread_cond_destroy(&pool->helper_left);
    pthread_cond_destroy(&pool->loop_posted);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
