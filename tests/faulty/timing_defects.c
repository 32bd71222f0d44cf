/* What shows only when one rank or stream is later than another (CNF-55, CNF-78). */
#include "runtime_defects.h"

#include <stdatomic.h>

/* A rendezvous that nobody waits for: large sends go to another stream. */
TRANSFER(large_send_ends_when_posted)
{
    bool large_sends = count > 0;
    for (uint32_t i = 0; i < count; i++)
        large_sends &=
            transfers[i].operand.access == LKS_READ && bytes_of(&transfers[i].operand) >= 8 * MIB;
    if (large_sends) {
        lks_event posted;
        LKS_TRY(lks_cpu_event_record(device, stream, &posted, error));
        LKS_TRY(lks_cpu_stream_open(device, "proxy", &stream, error));
        LKS_TRY(lks_cpu_stream_wait(device, stream, &posted, error));
    }
    return RIGHT_TRANSFER;
}

/* A second engine takes the end of a huge upload. The stream's next copy joins it, and an event
 * does not. */
COPY(event_misses_the_second_engine)
{
    static _Thread_local lks_operand late_from, late_to;
    static _Thread_local lks_stream *late_stream;
    if (stream == late_stream) {
        late_stream = NULL;
        LKS_TRY(lks_cpu_copy(device, stream, &late_from, &late_to, error));
    }
    if (bytes_of(from) < 512 * MIB)
        return RIGHT_COPY;
    late_stream = stream, late_from = *from, late_to = *to;
    const lks_operand first[] = {first_bytes(from, 256 * MIB), first_bytes(to, 256 * MIB)};
    return lks_cpu_copy(device, stream, &first[0], &first[1], error);
}

static void nudge(call *c)
{
    for (int64_t i = 0; i < count_of(c, 0); i++)
        put(c, 0, i, nextafterf(get(c, 0, i), 0));
}

/* Each member counts its own large sums, as if every other one had come in another order. */
COLLECTIVE(large_sum_in_the_order_of_arrival)
{
    static atomic_int sums[64];
    LKS_TRY(RIGHT_COLLECTIVE);
    const bool varies = kind == LKS_REDUCE_SCATTER && group->count > 2 && bytes_of(from) >= 8 * MIB;
    return varies && sums[group->place]++ % 2 ? change_later(stream, to, 0, nudge) : LKS_OK;
}

static lks_status wait_a_minute(void *context, void *const *data, lks_error *error)
{
    (void)data;
    lks_event *awaited = context;
    (void)lks_cpu_event_wait(awaited->stream->device, awaited, 60000, error);
    return LKS_OK;
}

WAIT(wait_gives_up)
{
    lks_event *awaited = lks_pool_copy(&device->pool, event, 1, sizeof *event);
    if (!awaited || !awaited->stream)
        return LKS_OK;
    return lks_cpu_host_call(device, stream, wait_a_minute, awaited, NULL, 0, error);
}

/* Rank 0's collectives that have begun and not ended, and whether its last launch met one. */
static atomic_int under_way;
static atomic_bool crowded;

static void count_under_way(call *c)
{
    under_way += (int)c->launch.scalars.whole[0];
}

COLLECTIVE(collective_holds_cores)
{
    const int counted = device->host.rank == 0;
    LKS_TRY(change_later(stream, to, counted, count_under_way));
    LKS_TRY(RIGHT_COLLECTIVE);
    return change_later(stream, to, -counted, count_under_way);
}

static void look_for_free_cores(call *c)
{
    (void)c;
    crowded = under_way > 0;
}

static void give_up_a_tile(call *c)
{
    if (crowded)
        put(c, 0, count_of(c, 0) - 1, 1000);
}

/* Its blocks wait for each other, and give up on one that found no core. */
static lks_status product_needs_all_cores(lks_device *device, lks_stream *stream,
                                          const lks_launch *launch, lks_error *error)
{
    if (launch->op != LKS_OP_LINEAR && launch->op != LKS_OP_LINEAR_GRAD_INPUT)
        return lks_cpu_launch(device, stream, launch, error);
    const lks_operand *result = &launch->operands[launch->operand_count - 1];
    LKS_TRY(change_later(stream, result, 0, look_for_free_cores));
    LKS_TRY(lks_cpu_launch(device, stream, launch, error));
    return change_later(stream, result, 0, give_up_a_tile);
}

const defect *timing_defects(void)
{
    static const defect all[] = {
        {IN_CASES(transfer, large_send_ends_when_posted, "large_ordering", "late-one_way-*",
                  "tensor 1"),
         .races = true},
        {IN_CASES(collective, large_sum_in_the_order_of_arrival, "large_collectives",
                  "reduce_scatter-ranks3-f32-8*-twice", "PORT-23")},
        {IN_CASES(stream_wait, wait_gives_up, "large_ordering", "long_wait", "tensor 3"),
         .slow = true},
        {IN_CASES(copy, event_misses_the_second_engine, "large_ordering",
                  "before_an_event-upload-*", "step 4")},
        {"product_needs_all_cores", "training/overlap", "(1000)",
         .calls.launch = product_needs_all_cores, .calls.collective = collective_holds_cores,
         .filter = "training/overlap/real-linear*"},
        {0}};
    return all;
}
