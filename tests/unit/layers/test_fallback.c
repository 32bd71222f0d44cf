/* Partial ports, and the fallback layer that completes them. */
#include "allocation.h"
#include "cpu_port.h"
#include "fail.h"
#include "partial_ports.h"
#include "wrapped_port.h"

#include <lockstep/operand.h>
#include <stdlib.h>

enum { LONG = 20011 };

/* ---- A hosted port with communication alone, between two ranks ---- */

static lks_status open_for_messages(const lks_port_options *options, lks_port_state **port,
                                    lks_error *error)
{
    *port = options->setting_count ? NULL : malloc(1);
    return *port ? LKS_OK : lks_fail(error, LKS_NO_MEMORY, "the for_messages did not open");
}

static void close_for_messages(lks_port_state *port)
{
    free(port);
}

static lks_status open_device(lks_port_state *port, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    const lks_host **made = port ? malloc(sizeof(const lks_host *)) : NULL;
    if (!made)
        return lks_fail_memory(error);
    *made = host;
    *device = (lks_device *)made;
    return LKS_OK;
}

static void close_device(lks_device *device)
{
    free(device);
}

static lks_status open_pair(lks_device *device, const int32_t *ranks, int32_t count,
                            lks_communicator **communicator, lks_error *error)
{
    (void)ranks, (void)count, (void)error;
    *communicator = (lks_communicator *)device;
    return LKS_OK;
}

static lks_status warm_pair(lks_device *device, lks_communicator *communicator,
                            const int32_t *peers, int32_t count, lks_error *error)
{
    (void)peers, (void)count, (void)error;
    return (void *)device == communicator ? LKS_OK : LKS_FAILED;
}

static lks_parcel parcel_of(const lks_host *host, const lks_operand *operand, bool sends)
{
    char *data = (char *)operand->buffer + operand->offset;
    return (lks_parcel){
        1 - host->rank,      1,   lks_operand_span_bytes(operand), sends ? data : NULL,
        sends ? NULL : data, NULL};
}

static lks_status pass_one(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    (void)stream, (void)communicator;
    const lks_host *host = *(const lks_host **)device;
    const lks_parcel parcel =
        parcel_of(host, &transfers->operand, transfers->operand.access == LKS_READ);
    return host->exchange(host->context, &parcel, count, error);
}

/* An all-reduce in place. */
static lks_status sum_pair(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           lks_collective kind, const lks_operand *from, const lks_operand *to,
                           lks_error *error)
{
    (void)stream, (void)communicator, (void)kind;
    const lks_host *host = *(const lks_host **)device;
    float theirs[LONG];
    lks_parcel parcels[] = {parcel_of(host, from, true), parcel_of(host, to, false)};
    float *mine = parcels[1].to;
    parcels[1].to = theirs;
    LKS_TRY(host->exchange(host->context, parcels, 2, error));
    for (int64_t i = 0; i < lks_operand_elements(to); i++)
        mine[i] += theirs[i];
    return LKS_OK;
}

static const lks_port_table *for_messages(void)
{
    static lks_port_table table = {sizeof table,
                                   LKS_PORT_VERSION,
                                   "for_messages",
                                   open_for_messages,
                                   close_for_messages,
                                   .device_open = open_device,
                                   .device_close = close_device,
                                   .communicator_open = open_pair,
                                   .warm_up = warm_pair,
                                   .transfer = pass_one,
                                   .collective = sum_pair};
    table.supports = lks_cpu_port()->supports;
    return &table;
}

/* ---- The tests ---- */

static const struct partial {
    const lks_port_table *(*table)(void);
    const char *fell_back;
    uint64_t calls;
    bool runtime;
} partials[] = {{two_kernels, "fill, transfer, all_reduce", 8, true},
                {for_messages, "fill, accumulate", 6, true},
                {runtime_alone, "fill, accumulate, transfer, all_reduce", 10, false},
                {lks_cpu_port, "", 0, false}};

static void compute_and_message(rig *on)
{
    lks_error error;
    const int32_t rank = on->host->rank;
    (void)join_all(on);
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, LONG, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, LONG, "y");
    sem_t gate;
    hold_stream(on, on->compute, &gate); /* no call may wait for it */
    ASSERT_OK(fill(on, on->compute, x, (float)(1 + rank), &error));
    ASSERT_OK(fill(on, on->compute, y, 10, &error));
    ASSERT_OK(accumulate(on, LKS_EXACT, x, y, 0, &error));
    ASSERT_OK(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &y, &y));
    order_after(on, on->upload, on->compute);
    const lks_transfer one = {1 - rank, rank ? part_of(y, 1, LONG - 2, LKS_WRITE)
                                             : part_of(x, 0, LONG - 2, LKS_READ)};
    ASSERT_OK(ON(on, transfer, on->upload, all, &one, 1));
    sem_post(&gate);
    ASSERT_OK(finish(on, on->upload, &error));
    float values[LONG];
    read_tensor(on, y, values);
    int wrong = 0;
    for (int i = 0; i < LONG; i++)
        wrong += values[i] != (rank == 1 && i > 0 && i < LONG - 1 ? 1.0F : 23.0F);
    ck_assert_int_eq(wrong, 0);
}

/* PORT-40, PORT-41 */
START_TEST(the_reference_does_the_rest_and_it_is_recorded)
{
    lks_error error;
    const backed ports = open_backed(partials[_i].table());
    lks_port *validate = NULL;
    ASSERT_OK(lks_layer_validate(ports.fallback, &validate, &error));
    ASSERT_OK(run_rigs(validate, 2, compute_and_message, NULL, &error));
    lks_fallen_back record = {.size = sizeof record};
    ASSERT_OK(lks_fallback_take(ports.fallback, &record, &error));
    ck_assert_str_eq(record.names, partials[_i].fell_back);
    ck_assert(record.calls == partials[_i].calls && record.runtime == partials[_i].runtime);
    ASSERT_OK(lks_fallback_take(ports.fallback, &record, &error));
    ck_assert(record.calls == 0 && record.names[0] == '\0');
    ASSERT_FAILS(lks_fallback_take(validate, &record, &error), LKS_BAD_INPUT, "only a port from");
    lks_port_close(validate);
    close_backed(ports);
}
END_TEST

static void be_declined(rig *on)
{
    lks_error error;
    lks_communicator *alone = NULL;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 1, "x");
    ASSERT_FAILS(fill(on, on->compute, x, 1, &error), LKS_UNSUPPORTED, "has no fill kernel");
    ASSERT_FAILS(ON(on, communicator_open, &on->host->rank, 1, &alone), LKS_UNSUPPORTED,
                 "has no communication");
}

/* PORT-39 */
START_TEST(a_table_leaves_whole_parts_or_none)
{
    lks_error error;
    lks_port *port = NULL;
    ASSERT_OK(lks_port_open_table(runtime_alone(), NULL, &port, &error));
    ASSERT_OK(run_rigs(port, 1, be_declined, NULL, &error));
    lks_port_close(port);
    lks_port_table table = *two_kernels();
    table.copy = lks_cpu_port()->copy;
    ASSERT_FAILS(lks_port_open_table(&table, NULL, &port, &error), LKS_BAD_INPUT, "`open` unset");
    table.copy = NULL;
    table.launch = NULL;
    ASSERT_FAILS(lks_port_open_table(&table, NULL, &port, &error), LKS_BAD_INPUT, "`launch` unset");
    const lks_port_options options = {sizeof options, 1, (const char *[]){"speed=9"}, 1, {0}};
    ASSERT_FAILS(lks_port_open_table(two_kernels(), &options, &port, &error), LKS_BAD_INPUT,
                 "two kernels has no setting \"speed\"");
    ASSERT_FAILS(lks_port_open_table(for_messages(), &options, &port, &error), LKS_NO_MEMORY,
                 "did not");
}
END_TEST

static void misuse_and_break(rig *on)
{
    lks_error error;
    const lks_port_table *calls = lks_port_functions(on->port);
    ck_assert(!calls->supports(lks_port_instance(on->port), LKS_FAST, LKS_BF16));
    lks_communicator *all = join_all(on);
    lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "y");
    lks_launch launch = {sizeof launch, LKS_OP_FILL, .operands = &x, .operand_count = 1};
    uint64_t bytes = 1;
    ASSERT_OK(calls->scratch_bytes(lks_port_instance(on->port), &launch, &bytes, &error));
    ck_assert_uint_eq(bytes, 0);
    launch.op = (lks_op)99;
    ASSERT_FAILS(ON(on, launch, on->compute, &launch), LKS_UNSUPPORTED, "99 is unknown");
    ASSERT_FAILS(fill(on, (lks_stream *)on, x, 1, &error), LKS_BAD_INPUT, "not one of this");
    ASSERT_FAILS(ON(on, transfer, (lks_stream *)on, all, NULL, 0), LKS_BAD_INPUT, "not one of");
    ASSERT_FAILS(ON(on, collective, on->compute, all, (lks_collective)9, &x, &x), LKS_BAD_INPUT,
                 "9 is not a kind");
    ASSERT_FAILS(accumulate(on, LKS_EXACT, part_of(x, 1, 4, LKS_READ), y, 0, &error), LKS_BAD_INPUT,
                 "leaves its buffer");
    x.strides[0] = 0;
    ASSERT_FAILS(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &x, &x), LKS_BAD_INPUT,
                 "x must be dense");
    x.strides[0] = 1;
    ASSERT_OK(accumulate(on, LKS_EXACT, x, y, -1, &error));
    ASSERT_FAILS(finish(on, on->compute, &error), LKS_FAILED, "the kernel broke");
}

/* PORT-40 */
START_TEST(bad_calls_are_refused_and_a_hosted_port_may_fail_its_device)
{
    lks_error error;
    const backed ports = open_backed(two_kernels());
    ASSERT_FAILS(run_rigs(ports.fallback, 1, misuse_and_break, NULL, &error), LKS_FAILED, "broke");
    close_backed(ports);
}
END_TEST

static void leave_a_transfer_unfinished(rig *on)
{
    lks_error error;
    lks_communicator *all = join_all(on);
    const lks_transfer receive = {1 - on->host->rank,
                                  new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "x")};
    ASSERT_FAILS(ON(on, collective, on->compute, all, 0, &receive.operand, &receive.operand),
                 LKS_BAD_INPUT, "0 is not a kind");
    ASSERT_OK(ON(on, transfer, on->compute, all, &receive, 1));
    if (on->host->rank == 1)
        ck_assert_int_eq(finish(on, on->compute, &error), LKS_ABORTED);
}

/* PORT-7 */
START_TEST(closing_with_communication_unfinished_stops_the_peer)
{
    lks_error error;
    const backed ports = open_backed(partials[_i].table());
    ck_assert_int_eq(run_rigs(ports.fallback, 2, leave_a_transfer_unfinished, NULL, &error),
                     LKS_ABORTED);
    close_backed(ports);
}
END_TEST

static lks_status use_fallback(const lks_port *port, const lks_port *reference, lks_error *error)
{
    lks_port *fallback = NULL;
    LKS_TRY(lks_layer_fallback(port, reference, &fallback, error));
    const lks_status status = use_every_call(fallback, error);
    lks_port_close(fallback);
    return status;
}

static lks_status open_and_use(void *context, lks_error *error)
{
    const struct partial *which = context;
    lks_port *port = NULL, *reference = NULL;
    lks_status status = lks_port_open("cpu", NULL, &reference, error);
    if (status == LKS_OK)
        status = lks_port_open_table(which->table(), NULL, &port, error);
    if (status == LKS_OK)
        status = use_fallback(port, reference, error);
    lks_port_close(port);
    lks_port_close(reference);
    return status;
}

/* PORT-30 */
START_TEST(each_allocation_may_fail)
{
    fail_each_allocation(open_and_use, (void *)&partials[_i]);
}
END_TEST

/* PORT-30 */
START_TEST(each_call_on_the_port_may_fail)
{
    const backed ports = open_backed(runtime_alone());
    long call = 1;
    for (bool failed = true; failed; call++) {
        lks_error error = {""};
        lks_port *faulty = wrap_port(ports.port, (port_mischief){.rank = 1, .fail_call = call});
        (void)use_fallback(faulty, ports.reference, &error);
        failed = wrapped_counts(faulty, 1)->failed;
        if (failed)
            ck_assert_str_eq(error.message, "rank 1: " INJECTED_FAILURE);
        lks_port_close(faulty);
    }
    ck_assert_int_gt(call, 25);
    close_backed(ports);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_reference_does_the_rest_and_it_is_recorded, 0, 4);
    tcase_add_test(tests, a_table_leaves_whole_parts_or_none);
    tcase_add_test(tests, bad_calls_are_refused_and_a_hosted_port_may_fail_its_device);
    tcase_add_loop_test(tests, closing_with_communication_unfinished_stops_the_peer, 0, 3);
    tcase_add_loop_test(tests, each_allocation_may_fail, 1, 3);
    tcase_add_test(tests, each_call_on_the_port_may_fail);
}
