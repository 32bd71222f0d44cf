/* One device: its memory, streams and events. */
#include "simulated.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <stdlib.h>

extern char **environ;

static lks_error error;

/* PORT-8 */
static void memory_runs_out_and_the_device_goes_on(rig *on)
{
    lks_buffer *buffer = NULL;
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_DEVICE, 1ULL << 40, &buffer), LKS_NO_MEMORY,
                 "out of device memory: cannot allocate 1099511627776 bytes");
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_LOCKED, UINT64_MAX, &buffer), LKS_NO_MEMORY, "locked");
    ASSERT_FAILS(ON(on, allocate, (lks_memory)3, 1, &buffer), LKS_BAD_INPUT,
                 "not a kind of memory");
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 1, "x");
    float value = 0;
    ASSERT_OK(fill(on, on->compute, x, 3, &error));
    read_tensor(on, x, &value);
    ck_assert(value == 3);
    const int64_t before = simulated_count("live");
    lks_port_functions(on->port)->release(on->device, x.buffer);
    lks_port_functions(on->port)->release(on->device, NULL);
    ck_assert_int_lt(simulated_count("live"), before);
}

/* PORT-9, PORT-14, PORT-15 */
static void bad_operands_are_refused(rig *on)
{
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 8, "x");
    const lks_operand pageable = new_tensor(on, LKS_MEMORY_PAGEABLE, LKS_F32, 8, NULL);
    const lks_operand low = part_of(x, 0, 4, LKS_READ);
    lks_operand bad = part_of(x, 5, 4, LKS_WRITE);
    ASSERT_FAILS(fill(on, on->compute, bad, 0, &error), LKS_BAD_INPUT, "x leaves its buffer of 32");
    bad.offset = 36;
    ASSERT_FAILS(fill(on, on->compute, bad, 0, &error), LKS_BAD_INPUT, "x leaves its buffer");
    bad.offset = 2;
    ASSERT_FAILS(fill(on, on->compute, bad, 0, &error), LKS_BAD_INPUT, "x is not aligned");
    bad.offset = 12;
    ASSERT_FAILS(ON(on, copy, on->compute, &low, &bad), LKS_BAD_INPUT, "overlaps");
    ASSERT_FAILS(ON(on, copy, on->compute, &low, &x), LKS_BAD_INPUT, "16 bytes, but x has 32");
    bad.strides[0] = 0;
    ASSERT_FAILS(ON(on, copy, on->compute, &low, &bad), LKS_BAD_INPUT, "x must be dense");
    bad.buffer = NULL;
    ASSERT_FAILS(ON(on, copy, on->compute, &low, &bad), LKS_BAD_INPUT, "x has no buffer");
    ASSERT_FAILS(ON(on, copy, on->compute, &x, &pageable), LKS_BAD_INPUT,
                 "an unnamed tensor may not be in pageable memory");
    ASSERT_FAILS(ON(on, host_call, on->compute, count_call, NULL, &x, 1), LKS_BAD_INPUT,
                 "x may not be in device memory");

    lks_operand operands[] = {lks_operand_dense(LKS_F32, LKS_READ, (int64_t[]){1, 4, 1}, 3),
                              part_of(x, 4, 1, LKS_ACCUMULATE)};
    operands[0].buffer = x.buffer;
    const lks_launch sum = {sizeof sum, LKS_OP_SUM, LKS_FAST, .operands = operands,
                            .operand_count = 2};
    ASSERT_FAILS(ON(on, launch, on->compute, &sum), LKS_BAD_INPUT, "bytes of scratch, but has 0");
    ASSERT_OK(finish(on, on->compute, &error));
}

/* PORT-10, PORT-11, PORT-12 */
static void a_held_stream_holds_only_what_waits_for_it(rig *on)
{
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 2, "x");
    lks_stream *third = NULL;
    sem_t gate;
    int calls = 0;
    ASSERT_OK(ON(on, stream_open, NULL, &third));
    ASSERT_OK(ON(on, stream_wait, third, on->event));
    ASSERT_OK(ON(on, event_wait, on->event, 0));
    hold_stream(on, on->upload, &gate);
    for (int i = 0; i < 1500; i++) /* more than CUDA would queue */
        ASSERT_OK(fill(on, on->upload, part_of(x, 0, i % 100 == 99, LKS_WRITE), (float)i, &error));
    order_after(on, on->compute, on->upload);
    ASSERT_OK(ON(on, host_call, on->compute, count_call, &calls, &(lks_operand){0}, 1));
    ASSERT_FAILS(ON(on, event_wait, on->event, 25), LKS_TIMED_OUT, "25 ms");
    ASSERT_OK(ON(on, annotate, third, "a span"));
    ASSERT_OK(fill(on, third, part_of(x, 1, 1, LKS_WRITE), 7, &error));
    ASSERT_OK(ON(on, annotate, third, NULL));
    ASSERT_OK(finish(on, third, &error)); /* which records the same event again */
    ck_assert_int_eq(calls, 0);
    sem_post(&gate);
    ASSERT_OK(finish(on, on->compute, &error));
    float values[2];
    read_tensor(on, x, values);
    ck_assert(calls == 1 && values[0] == 1499 && values[1] == 7);
}

START_TEST(a_device_keeps_the_rules)
{
    void (*const bodies[])(rig *) = {memory_runs_out_and_the_device_goes_on,
                                     bad_operands_are_refused,
                                     a_held_stream_holds_only_what_waits_for_it};
    run_on_gpus(1, NULL, bodies[_i]);
}
END_TEST

static void fail_on_the_host(rig *on)
{
    lks_event *before = NULL;
    int calls = 0;
    ASSERT_OK(ON(on, event_open, &before));
    ASSERT_OK(ON(on, event_record, on->compute, before));
    ASSERT_OK(ON(on, host_call, on->compute, fail_call, "the disk is full", NULL, 0));
    order_after(on, on->upload, on->compute);
    ASSERT_OK(ON(on, host_call, on->upload, count_call, &calls, NULL, 0));
    ASSERT_FAILS(finish(on, on->upload, &error), LKS_IO_ERROR, "the disk is full");
    ASSERT_OK(ON(on, event_wait, before, 0));
    lks_port_functions(on->port)->device_abort(on->device);
    lks_port_functions(on->port)->device_abort(on->device);
    ck_assert_int_eq(calls, 0);
}

/* PORT-6, PORT-13, PORT-16 */
START_TEST(a_host_function_that_fails_stops_the_device)
{
    ASSERT_FAILS(try_on_gpus(1, NULL, fail_on_the_host, &error), LKS_IO_ERROR, "the disk is full");
}
END_TEST

static void do_nothing(rig *on)
{
    (void)on;
}

START_TEST(a_machine_that_will_not_do_is_explained)
{
    static const char *const cases[][3] = {
        {"driver=no", NULL, "no CUDA device: this machine has no NVIDIA driver; use --port cpu"},
        {"devices=0", NULL, "check CUDA_VISIBLE_DEVICES"},
        {"capability=75", NULL, "compute capability 8.0 or later: GPU 0"},
        {"devices=2", "device=2", "device is 2, but the GPUs here are 0 to 1"}};
    simulate("%s", cases[_i][0]);
    ASSERT_FAILS(try_on_gpus(1, cases[_i][1], do_nothing, &error), LKS_BAD_INPUT, cases[_i][2]);
}
END_TEST

START_TEST(the_self_test_refuses_a_product_that_is_not_float64)
{
    simulate("gemm=%s", _i ? "fixed" : "single");
    ASSERT_FAILS(try_on_gpus(1, NULL, do_nothing, &error), LKS_REJECTED, "true float64");
}
END_TEST

/* Changing the environment would race the threads of MPI, and come too late for CUDA. */
START_TEST(the_environment_is_judged_and_never_changed)
{
    static const char *const names[] = {"CUBLAS_EMULATE_DOUBLE_PRECISION",
                                        "CUBLAS_EMULATE_SINGLE_PRECISION", "NVIDIA_TF32_OVERRIDE"};
    static char *empty[] = {NULL};
    environ = empty;
    ck_assert_int_eq(setenv(names[_i], "0", 1), 0);
    run_on_gpus(1, NULL, do_nothing);
    ck_assert_ptr_null(environ[1]);
    ck_assert_int_eq(setenv(names[_i], "1", 1), 0);
    ASSERT_FAILS(try_on_gpus(1, NULL, do_nothing, &error), LKS_BAD_INPUT, names[_i]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_device_keeps_the_rules, 0, 3);
    tcase_add_test(tests, a_host_function_that_fails_stops_the_device);
    tcase_add_loop_test(tests, a_machine_that_will_not_do_is_explained, 0, 4);
    tcase_add_loop_test(tests, the_environment_is_judged_and_never_changed, 0, 3);
    tcase_add_loop_test(tests, the_self_test_refuses_a_product_that_is_not_float64, 0, 2);
}
