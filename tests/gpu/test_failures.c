/* Whatever fails, every rank returns, the cause is named, and nothing of CUDA's is left. */
#include "simulated.h"
#include "sizes.h"

static lks_status use_two_ranks(lks_error *error)
{
    lks_port *port = open_gpu(NULL);
    const lks_status status = use_every_call(port, error);
    lks_port_close(port);
    ck_assert_int_eq(simulated_count("live"), 0);
    return status;
}

/* Calls that only free are left out, since nothing can be done when they fail. */
static const char *const fallible[] = {
    "cudaGetDevice",   "cudaMalloc",      "cudaStreamCreate",      "cudaStreamWaitEvent",
    "cudaEventCreate", "cudaEventRecord", "cudaMemcpyAsync",       "cudaLaunchKernel",
    "cublasCreate",    "cublasSet",       "cudaFuncGet",           "cublasGemm",
    "ncclGetUniqueId", "ncclCommInit",    "ncclCommGetAsyncError", "ncclSend",
    "ncclRecv",        "ncclAll",         "ncclReduceScatter"};

/* PORT-2, PORT-13 */
START_TEST(any_call_may_fail)
{
    const char *name = fallible[_i / 2];
    const bool shared = _i % 2;
    lks_error error;
    for (int call = 1; call < 60 && !(shared && *name == 'n'); call += long_run() ? 1 : 1 + call) {
        simulate("devices=%d,fail_name=%s,fail_call=%d", shared ? 1 : 2, name, call);
        const lks_status status = use_two_ranks(&error);
        if (simulated_count("failures") == 0) {
            ck_assert(call > 1 && status == LKS_OK);
            break;
        }
        /* A late look for errors may come after the last work. */
        if (status == LKS_OK && strcmp(name, "ncclCommGetAsyncError") == 0)
            continue;
        ck_assert_msg(status != LKS_OK && status != LKS_ABORTED, "%s %d: %d", name, call, status);
        ck_assert_msg(strstr(error.message, "failed to") || strstr(error.message, "no CUDA device"),
                      "%s", error.message);
    }
}
END_TEST

START_TEST(a_kernel_may_fault)
{
    lks_error error;
    simulate("devices=%d,fail_launch=2", 1 + _i);
    ASSERT_FAILS(use_two_ranks(&error), LKS_FAILED, "failed to");
}
END_TEST

START_TEST(a_link_may_die)
{
    lks_error error;
    simulate("kill_group=%d", 1 + 3 * _i);
    ASSERT_FAILS(use_two_ranks(&error), LKS_FAILED, "NCCL failed to");
}
END_TEST

/* Rank 0 has transfers under way on two communicators, which rank 1 never answers. */
static void wait_in_vain(rig *on)
{
    lks_error error;
    lks_communicator *both[] = {join_all(on), join_all(on)};
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 2, "x");
    for (int i = 0; i < 2 && on->host->rank == 0; i++) {
        const lks_transfer one = {1, part_of(x, i, 1, i ? LKS_WRITE : LKS_READ)};
        ASSERT_OK(ON(on, transfer, on->compute, both[i], &one, 1));
    }
    ASSERT_OK(ON(on, event_record, on->compute, on->event));
    if (on->host->rank == 0)
        ASSERT_FAILS(ON(on, event_wait, on->event, 30), LKS_TIMED_OUT, "not reached");
    ASSERT_OK(on->host->all_gather(on->host->context, NULL, 0, NULL, &error));
    if (on->host->rank == 1 && on->context)
        lks_port_functions(on->port)->device_abort(on->device);
    if (on->host->rank == 0 && on->context)
        ASSERT_FAILS(ON(on, event_wait, on->event, FOREVER), LKS_ABORTED, "another rank failed");
}

/* PORT-6, PORT-7, PORT-12: on one GPU, on two, and as two processes. */
START_TEST(a_wait_for_a_peer_ends_with_an_abort_or_a_close)
{
    lks_error error;
    simulate("devices=%d", 1 + _i % 3);
    lks_port *port = open_gpu(NULL), *other = open_gpu(NULL);
    const lks_port *ports[] = {port, _i % 3 == 2 ? other : port};
    ASSERT_FAILS(run_apart(ports, wait_in_vain, _i / 3 ? port : NULL, &error), LKS_ABORTED,
                 "the device was stopped");
    lks_port_close(port);
    lks_port_close(other);
    ck_assert_int_eq(simulated_count("live"), 0);
}
END_TEST

static void warm_up_alone(rig *on)
{
    lks_error error;
    lks_communicator *both = NULL;
    /* On a busy machine this may already run out of time. */
    if (ON(on, communicator_open, (int32_t[]){0, 1}, 2, &both) == LKS_OK && on->host->rank == 0)
        ck_assert_int_ne(ON(on, warm_up, both, (int32_t[]){1}, 1), LKS_OK);
    (void)on->host->all_gather(on->host->context, NULL, 0, NULL, &error);
}

/* PORT-19 */
START_TEST(warming_up_has_a_time_limit)
{
    lks_error error;
    ASSERT_FAILS(try_on_gpus(2, "connect_ms=100", warm_up_alone, &error), LKS_FAILED,
                 "in 100 ms: run with NCCL_DEBUG=INFO");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_call_may_fail, 0, 2 * LKS_COUNT(fallible));
    tcase_add_loop_test(tests, a_kernel_may_fault, 0, 2);
    tcase_add_loop_test(tests, a_link_may_die, 0, 4);
    tcase_add_loop_test(tests, a_wait_for_a_peer_ends_with_an_abort_or_a_close, 0, 6);
    tcase_add_test(tests, warming_up_has_a_time_limit);
}
