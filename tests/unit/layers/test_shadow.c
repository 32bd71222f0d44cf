/* The shadow layer, and the digests of the trace layer. */
#include "allocation.h"
#include "partial_ports.h"
#include "staging.h"
#include "wrapped_port.h"

#include <jansson.h>
#include <lockstep/operand.h>
#include <math.h>

/* More than one load of a staging's window. */
enum { LONG = 70001 };

static void run_shadowed(void (*body)(rig *), const void *context)
{
    lks_error error;
    const backed ports = open_backed(two_kernels());
    lks_port *shadow = NULL;
    ASSERT_OK(lks_layer_shadow(ports.fallback, ports.reference, &shadow, &error));
    (void)run_rigs(shadow, 1, body, (void *)context, &error);
    lks_port_close(shadow);
    close_backed(ports);
}

static const struct wrong_kernel {
    const char *outer, *inner, *place;
} wrong_kernels[] = {
    {"PP:2B5", "2B5 layers.3",
     "compute, in PP:2B5 > 2B5 layers.3 (stage 2, microbatch 5, module layers.3): y["},
    {"3 steps", "update layers.3", "compute, in 3 steps > update layers.3: y["},
    {"a > b", "12", "compute, in a > b > 12: y["},
    {NULL, NULL,
     "accumulate is wrong on stream compute: y[70000] is 0x40400001 (3.00000024), "
     "expected 0x40400000 (3), 1 ulp apart; 1 of 70001 elements is wrong"}};

static void go_wrong_the_second_time(rig *on)
{
    lks_error error;
    const struct wrong_kernel *wanted = on->context;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, LONG, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, LONG, "y");
    sem_t gate;
    hold_stream(on, on->compute, &gate); /* the layer must not wait for it */
    ASSERT_OK(fill(on, on->compute, x, 1, &error));
    ASSERT_OK(fill(on, on->compute, y, 1, &error));
    ASSERT_OK(ON(on, annotate, on->compute, "closed by then"));
    ASSERT_OK(accumulate(on, LKS_EXACT, x, y, 0, &error));
    ASSERT_OK(ON(on, annotate, on->compute, NULL));
    ASSERT_OK(ON(on, annotate, on->compute, wanted->outer));
    ASSERT_OK(ON(on, annotate, on->compute, wanted->inner));
    ASSERT_OK(accumulate(on, LKS_EXACT, x, y, 0x1p-22F, &error));
    ASSERT_OK(accumulate(on, LKS_EXACT, y, x, 100, &error));
    sem_post(&gate);
    ASSERT_FAILS(finish(on, on->compute, &error), LKS_REJECTED, wanted->place);
}

/* PORT-36 */
START_TEST(the_first_wrong_kernel_is_named_with_its_place)
{
    run_shadowed(go_wrong_the_second_time, &wrong_kernels[_i]);
}
END_TEST

/* A bias's gradient over 4 live positions, each of `dy`. */
static const struct fast_case {
    float dy, flaw;
    lks_status verdict;
} fast_cases[] = {{4.1F, 0x1p-14F, LKS_OK},  {4.1F, 0x1p-13F, LKS_REJECTED},
                  {1e-8F, 0x1p-43F, LKS_OK}, {1e-8F, 0x1p-41F, LKS_REJECTED},
                  {4, NAN, LKS_REJECTED},    {INFINITY, 1, LKS_OK}};

static void sum_a_column(rig *on)
{
    lks_error error;
    const struct fast_case *given = on->context;
    lks_operand operands[] = {new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 5, "dy"),
                              new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 1, "gradient"),
                              new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 1, "status")};
    write_tensor(on, operands[0], (float[]){given->dy, given->dy, given->dy, given->dy, NAN});
    for (int i = 1; i < 3; i++)
        ASSERT_OK(fill(on, on->compute, operands[i], 0, &error));
    lks_buffer *dy = operands[0].buffer;
    operands[0] = lks_operand_dense(LKS_F32, LKS_READ, (int64_t[]){1, 5, 1}, 3);
    operands[0].buffer = dy;
    operands[1].access = operands[2].access = LKS_ACCUMULATE;
    lks_launch launch = {
        sizeof launch,        LKS_OP_LINEAR_GRAD_BIAS,  LKS_FAST, .scalars.real[7] = given->flaw,
        .operands = operands, .lengths = (int64_t[]){4}};
    ASSERT_FAILS(ON(on, launch, on->compute, &launch), LKS_BAD_INPUT, "takes 3 operands");
    launch.operand_count = 3;
    ASSERT_FAILS(ON(on, launch, (lks_stream *)on, &launch), LKS_BAD_INPUT, "not one of this");
    ASSERT_OK(ON(on, launch, on->compute, &launch));
    ck_assert_int_eq(finish(on, on->compute, &error), given->verdict);
}

/* PORT-37 */
START_TEST(fast_kernels_get_the_tolerance_at_their_own_scale)
{
    run_shadowed(sum_a_column, &fast_cases[_i]);
}
END_TEST

static void open_many_streams_and_spans(rig *on)
{
    lks_error error;
    lks_stream *stream = NULL;
    for (int count = 2; count < LKS_STAGING_STREAMS; count++)
        ASSERT_OK(ON(on, stream_open, NULL, &stream));
    ASSERT_FAILS(ON(on, stream_open, NULL, &stream), LKS_UNSUPPORTED, "at most 40 streams");
    char label[3 * LKS_LABEL_BYTES] = "";
    memset(label, 'x', sizeof label - 1);
    for (int depth = 0; depth < 2 * LKS_STAGING_SPANS; depth++)
        ASSERT_OK(ON(on, annotate, on->compute, label));
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 2, "x");
    ASSERT_OK(fill(on, on->compute, x, 1, &error));
    ASSERT_OK(accumulate(on, LKS_EXACT, part_of(x, 0, 1, LKS_READ), part_of(x, 1, 1, LKS_READ), 1,
                         &error));
    ASSERT_FAILS(finish(on, on->compute, &error), LKS_REJECTED, "xxx: x[0] is 0x40400000 (3)");
}

START_TEST(limits_are_refused_or_cut_short)
{
    run_shadowed(open_many_streams_and_spans, NULL);
}
END_TEST

static lks_status use_shadow_and_digests(void *context, lks_error *error)
{
    lks_port *const *ports = context;
    lks_port *shadow = NULL, *trace = NULL;
    lks_status status = lks_layer_shadow(ports[0], ports[1], &shadow, error);
    if (status == LKS_OK)
        status = lks_layer_trace(shadow, &trace, error);
    if (status == LKS_OK)
        status = lks_trace_add_digests(trace, error);
    if (status == LKS_OK)
        status = use_every_call(trace, error);
    lks_port_close(trace);
    lks_port_close(shadow);
    return status;
}

/* PORT-30 */
START_TEST(each_allocation_may_fail)
{
    lks_port *cpu = open_cpu(1, NULL);
    fail_each_allocation(use_shadow_and_digests, (lks_port *[]){cpu, cpu});
    lks_port_close(cpu);
}
END_TEST

/* PORT-30: on the port, and on the reference. */
START_TEST(each_call_may_fail)
{
    lks_port *cpu = open_cpu(1, NULL);
    long call = 1, failures = 0;
    for (bool failed = true; failed; call++) {
        lks_error error = {""};
        lks_port *ports[] = {cpu, cpu};
        ports[_i] = wrap_port(cpu, (port_mischief){.rank = 1, .fail_call = call});
        const lks_status status = use_shadow_and_digests(ports, &error);
        failed = wrapped_counts(ports[_i], 1)->failed;
        failures += status != LKS_OK;
        ck_assert(status == LKS_OK || strstr(error.message, "rank 1: " INJECTED_FAILURE));
        lks_port_close(ports[_i]);
    }
    /* Only the four calls with which a trace closes may fail unnoticed. */
    ck_assert(call > 15 && failures >= call - 2 - (_i == 0 ? 4 : 0));
    lks_port_close(cpu);
}
END_TEST

static void write_tensors(rig *on)
{
    lks_error error;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, LONG, "x");
    ASSERT_FAILS(lks_trace_add_digests(on->port, &error), LKS_BAD_INPUT, "no open device");
    lks_trace_set_step(on->port, on->host->rank, 7 + on->host->rank);
    ASSERT_OK(ON(on, annotate, on->compute, "span"));
    const lks_launch nan = {sizeof nan, LKS_OP_FILL, .scalars.real = {on->host->rank ? NAN : -NAN},
                            .operands = &x, .operand_count = 1};
    ASSERT_OK(ON(on, launch, on->compute, &nan));
    ASSERT_OK(ON(on, annotate, on->compute, NULL));
    ASSERT_OK(fill(on, on->compute, x, 1, &error));
    ASSERT_OK(fill(on, on->compute, part_of(x, LONG - 1, 1, LKS_WRITE), 2, &error));
    ASSERT_OK(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &x, &x));
    ASSERT_OK(fill(on, on->compute, x, 2, &error));
    const lks_transfer one = {1 - on->host->rank,
                              part_of(x, 0, LONG, on->host->rank ? LKS_WRITE : LKS_READ)};
    ASSERT_OK(ON(on, transfer, on->compute, all, &one, 1));
    ASSERT_OK(finish(on, on->compute, &error));
}

static const char *argument(const json_t *event, const char *key)
{
    return json_string_value(json_object_get(json_object_get(event, "args"), key));
}

/* PORT-38 */
START_TEST(a_trace_digests_what_work_writes)
{
    lks_error error;
    lks_port *cpu = open_cpu(1, NULL), *trace = NULL;
    ASSERT_FAILS(lks_trace_add_digests(cpu, &error), LKS_BAD_INPUT, "need a trace layer");
    lks_trace_set_step(cpu, 0, 1);
    ASSERT_OK(lks_layer_trace(cpu, &trace, &error));
    ASSERT_OK(lks_trace_add_digests(trace, &error));
    ASSERT_OK(run_rigs(trace, 2, write_tensors, NULL, &error));
    ASSERT_OK(lks_trace_write(trace, scratch_path("trace"), &error));
    json_t *root = json_load_file(scratch_path("trace"), 0, NULL), *event = NULL;
    const json_t *tensors[16] = {0};
    size_t i = 0, count = 0;
    json_array_foreach(json_object_get(root, "traceEvents"), i, event)
    {
        if (argument(event, "digest") && count < 16)
            tensors[count++] = event;
    }
    ck_assert_uint_eq(count, 5 + 6); /* only rank 1 receives */
    ck_assert_str_eq(argument(tensors[0], "in"), "span");
    ck_assert_str_eq(argument(tensors[3], "by"), "all_reduce");
    ck_assert_str_eq(argument(tensors[10], "by"), "transfer");
    ck_assert_int_eq(
        json_integer_value(json_object_get(json_object_get(tensors[5], "args"), "step")), 8);
    ck_assert_str_eq(argument(tensors[0], "digest"), argument(tensors[5], "digest"));
    ck_assert_str_ne(argument(tensors[3], "digest"), argument(tensors[4], "digest"));
    ck_assert_str_eq(argument(tensors[4], "digest"), argument(tensors[10], "digest"));
    json_decref(root);
    lks_port_close(trace);
    lks_port_close(cpu);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_first_wrong_kernel_is_named_with_its_place, 0, 4);
    tcase_add_loop_test(tests, fast_kernels_get_the_tolerance_at_their_own_scale, 0, 6);
    tcase_add_test(tests, limits_are_refused_or_cut_short);
    tcase_add_test(tests, each_allocation_may_fail);
    tcase_add_loop_test(tests, each_call_may_fail, 0, 2);
    tcase_add_test(tests, a_trace_digests_what_work_writes);
}
