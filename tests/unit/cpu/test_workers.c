#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for pthread_setattr_default_np */

#include "cpu_port.h"
#include "fail.h"
#include "port_rig.h"
#include "worker_pool.h"

#include <cblas.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { THREADS = 4, TASKS = 40 };

typedef struct ledger {
    int runs[TASKS];
    atomic_int busy[THREADS];
    atomic_bool clash;
} ledger;

static void note_task(void *argument, int64_t index, int32_t worker)
{
    ledger *book = argument;
    if (book->busy[worker]++ != 0)
        book->clash = true;
    book->runs[index]++;
    book->busy[worker]--;
}

static lks_status run_loops(const lks_host *host, void *context, lks_error *error)
{
    const lks_workers *workers = context;
    for (int round = 0; round < 300; round++) {
        ledger book = {0};
        const int tasks = (round + host->rank) % (TASKS + 1);
        workers->run(workers->context, note_task, &book, tasks);
        for (int i = 0; i < TASKS; i++) {
            if (book.clash || book.runs[i] != (i < tasks))
                return lks_fail(error, LKS_FAILED, "round %d, task %d", round, i);
        }
    }
    return LKS_OK;
}

/* Each task waits for all the others, so the loop ends only if every worker takes one. */
static void meet(void *argument, int64_t index, int32_t worker)
{
    (void)index, (void)worker;
    pthread_barrier_wait(argument);
}

/* With no neighbours the workers spin, and with many they sleep. */
START_TEST(every_task_runs_once_even_when_callers_share_the_pool)
{
    lks_error error;
    lks_worker_pool *pool = NULL;
    ASSERT_OK(lks_worker_pool_open(THREADS, _i ? 0 : 1 << 20, &pool, &error));
    lks_workers workers = lks_worker_pool_workers(pool);
    ck_assert_int_eq(workers.count, THREADS);
    ASSERT_OK(lks_run_threads(3, run_loops, &workers, &error));
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int round = 0; round < 50; round++)
        workers.run(workers.context, meet, &barrier, THREADS);
    pthread_barrier_destroy(&barrier);
    lks_worker_pool_close(pool);
}
END_TEST

static void set_default_stack(size_t bytes)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    ck_assert_int_eq(pthread_attr_setstacksize(&attributes, bytes), 0);
    ck_assert_int_eq(pthread_setattr_default_np(&attributes), 0);
    pthread_attr_destroy(&attributes);
}

static void never_runs(rig *on)
{
    ck_abort_msg("rank %d got its threads", on->host->rank);
}

/* No stack this large can be mapped, so no thread starts: not a rank, a worker or a stream. */
START_TEST(running_out_of_threads_is_an_error)
{
    lks_error error;
    lks_port *alone = open_cpu(1, NULL);
    lks_port *with_workers = open_cpu(2, NULL);
    set_default_stack((size_t)1 << 60);
    ASSERT_FAILS(run_rigs(alone, 3, never_runs, NULL, &error), LKS_NO_MEMORY,
                 "rank 1: cannot start its thread");
    ASSERT_FAILS(run_rigs(alone, 1, never_runs, NULL, &error), LKS_NO_MEMORY, "fewer ranks");
    ASSERT_FAILS(run_rigs(with_workers, 1, never_runs, NULL, &error), LKS_NO_MEMORY, "fewer ranks");
    set_default_stack((size_t)8 << 20);
    lks_port_close(with_workers);
    lks_port_close(alone);
}
END_TEST

START_TEST(an_unsafe_openblas_is_refused)
{
    lks_error error;
    ASSERT_OK(lks_cpu_check_blas(OPENBLAS_THREAD, "OpenBLAS MAX_THREADS=64", NULL, &error));
    ASSERT_OK(lks_cpu_check_blas(OPENBLAS_SEQUENTIAL, "OpenBLAS USE_LOCKING", NULL, &error));
    ASSERT_OK(lks_cpu_check_blas(OPENBLAS_OPENMP, "OpenBLAS USE_OPENMP", "1", &error));
    ASSERT_FAILS(lks_cpu_check_blas(OPENBLAS_SEQUENTIAL, "SINGLE_THREADED", NULL, &error),
                 LKS_UNSUPPORTED, "(SINGLE_THREADED) declares no locking");
    ASSERT_FAILS(lks_cpu_check_blas(OPENBLAS_OPENMP, "", NULL, &error), LKS_UNSUPPORTED,
                 "OMP_NUM_THREADS=1");
    ASSERT_FAILS(lks_cpu_check_blas(OPENBLAS_OPENMP, "", "12", &error), LKS_UNSUPPORTED,
                 "OMP_NUM_THREADS=1");
}
END_TEST

/* Each rank's matrices hold their own values, so a packing buffer shared by two calls shows. */
static lks_status multiply_alone(const lks_host *host, void *context, lks_error *error)
{
    enum { SIDE = 128, CELLS = SIDE * SIDE };
    (void)context;
    const double value = host->rank + 1;
    double *a = malloc(sizeof(double[2][CELLS]));
    ck_assert_ptr_nonnull(a);
    double *product = a + CELLS;
    for (int i = 0; i < CELLS; i++)
        a[i] = value;
    lks_status status = host->all_gather(host->context, NULL, 0, NULL, error);
    for (int round = 0; round < 20; round++) {
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, SIDE, SIDE, SIDE, 1, a, SIDE, a, SIDE,
                    0, product, SIDE);
        for (int i = 0; i < CELLS; i++) {
            if (product[i] != value * value * SIDE)
                status = lks_fail(error, LKS_FAILED, "got %g", product[i]);
        }
    }
    free(a);
    return status;
}

START_TEST(ranks_call_openblas_at_once_on_one_thread_each)
{
    lks_error error;
    openblas_set_num_threads(2);
    lks_port *port = open_cpu(4, NULL);
    ck_assert_int_eq(openblas_get_num_threads(), 1);
    ASSERT_OK(lks_run_threads(64, multiply_alone, NULL, &error));
    lks_port_close(port);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_task_runs_once_even_when_callers_share_the_pool, 0, 2);
    tcase_add_test(tests, running_out_of_threads_is_an_error);
    tcase_add_test(tests, an_unsafe_openblas_is_refused);
    tcase_add_test(tests, ranks_call_openblas_at_once_on_one_thread_each);
}
