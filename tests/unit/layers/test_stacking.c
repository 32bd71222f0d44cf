/* The meta layer, and what holds for every layer. */
#include "allocation.h"
#include "layer.h"
#include "port_rig.h"
#include "sizes.h"
#include "wrapped_port.h"

#include <lockstep/operand.h>

typedef lks_status (*layer_maker)(const lks_port *inner, lks_port **port, lks_error *error);

static const layer_maker makers[] = {lks_layer_meta, lks_layer_trace, lks_layer_validate};

static uint64_t product_scratch(const lks_port *port)
{
    lks_error error;
    const lks_operand operands[] = {lks_operand_dense(LKS_F32, LKS_READ, (int64_t[]){1, 9, 8}, 3),
                                    lks_operand_dense(LKS_F32, LKS_READ, (int64_t[]){7, 8}, 2),
                                    {.type = LKS_NO_TYPE},
                                    lks_operand_dense(LKS_F32, LKS_WRITE, (int64_t[]){1, 9, 7}, 3)};
    const lks_launch launch = {sizeof launch, LKS_OP_LINEAR, LKS_EXACT, .operands = operands,
                               .operand_count = 4};
    uint64_t bytes = 0;
    ASSERT_OK(
        lks_port_functions(port)->scratch_bytes(lks_port_instance(port), &launch, &bytes, &error));
    return bytes;
}

/* PORT-30 */
START_TEST(a_layer_answers_queries_as_its_port_does)
{
    lks_error error;
    lks_port *cpu = open_cpu(3, NULL);
    lks_port *layer = NULL;
    lks_port *again = NULL;
    ASSERT_OK(makers[_i](cpu, &layer, &error));
    const lks_port_table *calls = lks_port_functions(layer);
    ck_assert_str_eq(calls->name, "cpu");
    ck_assert(calls->supports(lks_port_instance(layer), LKS_FAST, LKS_BF16));
    ck_assert(!calls->supports(lks_port_instance(layer), LKS_FAST, LKS_U8));
    ck_assert_uint_gt(product_scratch(cpu), 0);
    ck_assert_uint_eq(product_scratch(layer), product_scratch(cpu));
    ASSERT_FAILS(lks_port_open_table(calls, NULL, &again, &error), LKS_BAD_INPUT, "wrap an open");
    lks_port_close(layer);
    lks_port_close(cpu);
}
END_TEST

/* PORT-31 */
START_TEST(meta_touches_no_host_no_device_and_no_memory)
{
    lks_error error;
    lks_port *cpu = open_cpu(1, NULL);
    lks_port *counted = wrap_port(cpu, (port_mischief){0});
    lks_port *meta = NULL;
    ASSERT_OK(lks_layer_meta(counted, &meta, &error));
    ASSERT_OK(use_every_call(meta, &error));

    const lks_host no_functions = {.size = sizeof no_functions, .rank = 5, .ranks = 64};
    rig on = {.port = meta, .host = &no_functions};
    const lks_port_table *calls = lks_port_functions(meta);
    ASSERT_OK(calls->device_open(lks_port_instance(meta), on.host, &on.device, &error));
    ASSERT_OK(ON(&on, stream_open, "compute", &on.compute));
    ASSERT_OK(ON(&on, event_open, &on.event));
    const lks_operand x = new_tensor(&on, LKS_MEMORY_DEVICE, LKS_F32, (int64_t)1 << 46, "x");
    const lks_operand y = new_tensor(&on, LKS_MEMORY_DEVICE, LKS_F32, (int64_t)1 << 46, "y");
    ck_assert(x.buffer && y.buffer && x.buffer != y.buffer);
    ASSERT_OK(ON(&on, collective, on.compute, join_all(&on), LKS_ALL_REDUCE, &x, &y));
    ASSERT_OK(ON(&on, host_call, on.compute, fail_call, "it ran", NULL, 0));
    ASSERT_OK(finish(&on, on.compute, &error));
    calls->device_abort(on.device);
    calls->device_close(on.device);
    ck_assert(wrapped_counts(counted, 0)->total == 0 && wrapped_counts(counted, 5)->total == 0);
    lks_port_close(meta);
    lks_port_close(counted);
    lks_port_close(cpu);
}
END_TEST

/* Layers over `port`, from the inside out; a NULL maker ends them. */
typedef struct stack {
    const lks_port *port;
    const layer_maker *layers;
} stack;

static const layer_maker stacks[][3] = {{lks_layer_meta},
                                        {lks_layer_trace},
                                        {lks_layer_trace, lks_layer_validate},
                                        {lks_layer_validate, lks_layer_trace}};

static lks_status use_stack(void *context, lks_error *error)
{
    const stack *plan = context;
    lks_port *first = NULL;
    lks_port *second = NULL;
    lks_status status = plan->layers[0](plan->port, &first, error);
    if (status == LKS_OK && plan->layers[1])
        status = plan->layers[1](first, &second, error);
    if (status == LKS_OK)
        status = use_every_call(second ? second : first, error);
    lks_port_close(second);
    lks_port_close(first);
    return status;
}

/* PORT-30 */
START_TEST(each_allocation_may_fail)
{
    lks_port *cpu = open_cpu(1, NULL);
    fail_each_allocation(use_stack, &(stack){cpu, stacks[_i]});
    lks_port_close(cpu);
}
END_TEST

/* PORT-30 */
START_TEST(each_call_on_the_inner_port_may_fail)
{
    lks_port *cpu = open_cpu(1, NULL);
    bool failed = true;
    long call = 1;
    for (; failed; call++) {
        lks_error error = {""};
        lks_port *faulty = wrap_port(cpu, (port_mischief){.rank = 1, .fail_call = call});
        const lks_status status = use_stack(&(stack){faulty, stacks[_i]}, &error);
        const port_counts *counts = wrapped_counts(faulty, 1);
        failed = counts->failed;
        /* A trace's last waits come while it closes, after all the work. */
        const bool in_closing = counts->calls[CALL_TRANSFER] == 1 && counts->total == call;
        if (status != LKS_OK || (failed && !in_closing))
            ck_assert_str_eq(error.message, "rank 1: " INJECTED_FAILURE);
        lks_port_close(faulty);
    }
    ck_assert_int_gt(call, 20);
    lks_port_close(cpu);
}
END_TEST

static lks_status open_plain_device(lks_port_state *layer, const lks_host *host,
                                    lks_device **device, lks_error *error)
{
    return lks_layer_device_open(layer, host, sizeof(lks_layer_device), device, error);
}

/* PORT-30 */
START_TEST(a_layer_that_replaces_nothing_passes_every_call_on)
{
    lks_error error;
    lks_port *cpu = open_cpu(1, NULL);
    lks_port *counted = wrap_port(cpu, (port_mischief){0});
    lks_port *plain = NULL;
    ASSERT_OK(lks_layer_open(counted, sizeof(lks_layer), &plain, &error));
    plain->table.device_open = open_plain_device;
    ASSERT_OK(use_every_call(plain, &error));
    for (int call = 0; call < CALL_KINDS; call++)
        ck_assert_int_gt(wrapped_counts(counted, 0)->calls[call], 0);
    lks_port_close(plain);
    lks_port_close(counted);
    lks_port_close(cpu);
}
END_TEST

START_TEST(the_test_wrapper_counts_calls_and_drops_a_wait)
{
    lks_error error;
    lks_port *cpu = open_cpu(1, NULL);
    lks_port *validate = NULL;
    ASSERT_OK(lks_layer_validate(cpu, &validate, &error));
    lks_port *wrapped = wrap_port(validate, (port_mischief){.rank = 1, .drop_wait = 2});
    ASSERT_OK(use_every_call(wrapped, &error));
    const port_counts *counts = wrapped_counts(wrapped, 1);
    ck_assert(counts->launches[LKS_OP_FILL] == 2 && counts->collectives[LKS_ALL_REDUCE] == 1);
    ck_assert(counts->sends == 1 && counts->receives == 0 && !counts->dropped);
    ASSERT_FAILS(use_every_call(wrapped, &error), LKS_REJECTED,
                 "rank 1: race: copy on stream upload");
    ck_assert(counts->dropped);
    lks_port_close(wrapped);
    lks_port_close(validate);
    lks_port_close(cpu);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_layer_answers_queries_as_its_port_does, 0, LKS_COUNT(makers));
    tcase_add_test(tests, meta_touches_no_host_no_device_and_no_memory);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, LKS_COUNT(stacks));
    tcase_add_loop_test(tests, each_call_on_the_inner_port_may_fail, 1, LKS_COUNT(stacks));
    tcase_add_test(tests, a_layer_that_replaces_nothing_passes_every_call_on);
    tcase_add_test(tests, the_test_wrapper_counts_calls_and_drops_a_wait);
}
