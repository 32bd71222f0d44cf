/* What goes wrong only on a device that has done much: counters and rings that wrap, and leaks
 * (CNF-44). */
#include "cpu_port.h"
#include "runtime_defects.h"

#define LAUNCH(name)                                                                               \
    static lks_status name(lks_device *device, lks_stream *stream, const lks_launch *launch,       \
                           lks_error *error)
#define RIGHT_LAUNCH lks_cpu_launch(device, stream, launch, error)

/* Whatever the defect counts, on the device that this thread opened last. */
static _Thread_local uint64_t counted;

static lks_status open_at_zero(lks_port_state *port, const lks_host *host, lks_device **device,
                               lks_error *error)
{
    counted = 0;
    return lks_cpu_port()->device_open(port, host, device, error);
}

/* Counts, and says whether a counter of that many bits has just wrapped. */
static bool wraps(int bits)
{
    return ++counted % ((uint64_t)1 << bits) == 0;
}

/* ---- Work ---- */

LAUNCH(launch_lost_at_2_to_16)
{
    return wraps(16) ? LKS_OK : RIGHT_LAUNCH;
}

LAUNCH(launch_runs_twice_at_2_to_12)
{
    if (wraps(12))
        LKS_TRY(RIGHT_LAUNCH);
    return RIGHT_LAUNCH;
}

LAUNCH(launches_leak_a_handle_each)
{
    return wraps(15) ? lks_fail(error, LKS_FAILED, "out of handles") : RIGHT_LAUNCH;
}

COPY(copy_lost_at_2_to_16)
{
    return wraps(16) ? LKS_OK : RIGHT_COPY;
}

COPY(copied_bytes_counted_in_32_bits)
{
    const uint64_t before = counted;
    counted += bytes_of(from);
    return before >> 32 == counted >> 32 ? RIGHT_COPY : LKS_OK;
}

/* Units of 16 bytes, and the copy within which their count wraps ends there. */
COPY(uploaded_beats_counted_in_32_bits)
{
    const uint64_t room = 64 * GIB - counted % (64 * GIB);
    if (from->buffer->extent.memory != LKS_MEMORY_LOCKED)
        return RIGHT_COPY;
    counted += bytes_of(from);
    if (bytes_of(from) <= room)
        return RIGHT_COPY;
    const lks_operand ends[] = {first_bytes(from, room), first_bytes(to, room)};
    return lks_cpu_copy(device, stream, &ends[0], &ends[1], error);
}

COLLECTIVE(gathered_words_counted_in_32_bits)
{
    const uint64_t before = counted;
    counted += bytes_of(to) / 4;
    return before >> 32 == counted >> 32 ? RIGHT_COLLECTIVE : LKS_OK;
}

HOST_CALL(host_call_runs_twice_at_2_to_14)
{
    if (wraps(14))
        LKS_TRY(lks_cpu_host_call(device, stream, function, context, operands, count, error));
    return lks_cpu_host_call(device, stream, function, context, operands, count, error);
}

/* The ring has no room for it, and nobody looks. */
LAUNCH(full_queue_drops_launches)
{
    const lks_event oldest = {stream, stream->issued > 4096 ? stream->issued - 4096 : 0};
    return lks_cpu_reached(device, oldest) ? RIGHT_LAUNCH : LKS_OK;
}

/* Each launch's lengths lie in a ring, whose slots are taken again without waiting. */
static int64_t ring[1024][2];

static void read_lengths_late(call *c)
{
    c->launch.lengths = ring[c->launch.scalars.whole[3]];
    run_right(c);
}

LAUNCH(lengths_pass_through_a_ring)
{
    if (!launch->lengths || launch->operands[0].shape[0] != 2)
        return RIGHT_LAUNCH;
    lks_launch changed = *launch;
    changed.scalars.whole[3] = (int64_t)(counted++ % 1024);
    memcpy(ring[changed.scalars.whole[3]], launch->lengths, sizeof *ring);
    return queue_kernel(stream, &changed, read_lengths_late);
}

/* ---- Events and streams ---- */

/* Once it has wrapped, the value that an event waits for looks long past. */
WAIT(event_counts_in_16_bits)
{
    LKS_TRY(lks_cpu_event_record(device, stream, event, error));
    event->items %= 1 << 16;
    return LKS_OK;
}

WAIT(waits_ignored_after_2_to_12)
{
    return ++counted > 1 << 12 ? LKS_OK : lks_cpu_stream_wait(device, stream, event, error);
}

static lks_status events_share_1024_slots(lks_device *device, lks_event **event, lks_error *error)
{
    static _Thread_local lks_event *slots[1024];
    if (counted < 1024)
        LKS_TRY(lks_cpu_event_open(device, &slots[counted], error));
    *event = slots[counted++ % 1024];
    return LKS_OK;
}

/* ---- Communication ---- */

/* The sequence number wraps within a group, so its second message sorts first. */
TRANSFER(messages_reordered_at_2_to_10)
{
    if (!wraps(10) || count < 4 || group->place > 0)
        return RIGHT_TRANSFER;
    lks_transfer changed[MOST_TRANSFERS];
    memcpy(changed, transfers, count * sizeof *changed);
    changed[0] = transfers[2];
    changed[2] = transfers[0];
    return lks_cpu_transfer(device, stream, group, changed, count, error);
}

COLLECTIVE(collective_lost_at_2_to_12)
{
    return wraps(12) ? LKS_OK : RIGHT_COLLECTIVE;
}

/* ---- Training ---- */

/* Far too little for a tolerance to see. */
LAUNCH(norm_drifts_after_2_to_10_launches)
{
    lks_launch changed = *launch;
    if (launch->op == LKS_OP_RMSNORM && ++counted > 1 << 10)
        changed.scalars.real[0] *= 1.01F;
    return lks_cpu_launch(device, stream, &changed, error);
}

/* It leaves out a wait that an earlier one implies, and compares 20 bits of the counts. */
WAIT(waits_stamped_in_20_bits)
{
    const uint64_t stamp = event->items % (1 << 20);
    if (stamp < counted)
        return LKS_OK;
    counted = stamp;
    return lks_cpu_stream_wait(device, stream, event, error);
}

/* The same by the sign of a difference of 24 bits, which survives a wrap but not a long gap. */
WAIT(waits_compared_in_24_bits)
{
    if ((event->items - counted) % (1 << 24) >= 1 << 23)
        return LKS_OK;
    counted = event->items;
    return lks_cpu_stream_wait(device, stream, event, error);
}

WAIT(ninth_wait_in_a_row_lost)
{
    static _Thread_local uint64_t issued;
    counted = stream->issued == issued ? counted + 1 : 1;
    if (counted != 9)
        LKS_TRY(lks_cpu_stream_wait(device, stream, event, error));
    issued = stream->issued;
    return LKS_OK;
}

/* A result's buffer is registered under a key of 8 bits, which a later one takes over. */
COLLECTIVE(buffer_keys_of_8_bits)
{
    static _Thread_local lks_buffer *registered[4096];
    uint64_t key = 0;
    while (key < counted && registered[key] != to->buffer)
        key++;
    if (key == counted)
        registered[counted++] = to->buffer;
    lks_operand keyed = *to;
    keyed.buffer = registered[key + (counted - 1 - key) / 256 * 256];
    return lks_cpu_collective(device, stream, group, kind, from, &keyed, error);
}

const defect *soak_defects(void)
{
#define SOAK(call, function, cases, says)                                                          \
    IN_CASES(call, function, "soak", cases, says), .calls.device_open = open_at_zero
    static const defect all[] = {
        {SOAK(launch, launch_lost_at_2_to_16, "launches", "run 66: element")},
        {SOAK(launch, launch_runs_twice_at_2_to_12, "launches", "run 5: element")},
        {SOAK(launch, launches_leak_a_handle_each, "launches", "out of handles")},
        {SOAK(copy, copy_lost_at_2_to_16, "copies_on_device", "tensor 6")},
        {SOAK(copy, copied_bytes_counted_in_32_bits, "bytes_copied", "tensor 2")},
        {SOAK(copy, uploaded_beats_counted_in_32_bits, "circuit-copies", "after the last step"),
         .slow = true},
        {SOAK(collective, gathered_words_counted_in_32_bits, "words-all_gather",
              "run 1024: element"),
         .slow = true},
        {SOAK(host_call, host_call_runs_twice_at_2_to_14, "host_calls", "ran 2 times")},
        {SOAK(launch, full_queue_drops_launches, "deep_queue-5000", "tensor 1")},
        {SOAK(event_record, event_counts_in_16_bits, "one_event_recorded_again", "step ")},
        {SOAK(stream_wait, waits_ignored_after_2_to_12, "one_event_recorded_again", "step ")},
        {SOAK(stream_wait, waits_stamped_in_20_bits, "waits_further_apart", "step ")},
        {SOAK(stream_wait, waits_compared_in_24_bits, "waits_furthest_apart", "step "),
         .slow = true},
        {SOAK(stream_wait, ninth_wait_in_a_row_lost, "waits_in_a_row", "run 9")},
        {IN_CASES(collective, buffer_keys_of_8_bits, "memory", "many_shards-all_gather",
                  "run 2101"),
         .calls.device_open = open_at_zero},
        {SOAK(event_open, events_share_1024_slots, "old_event", "PORT-11")},
        {SOAK(transfer, messages_reordered_at_2_to_10, "messages", "run 1024: element")},
        {SOAK(collective, collective_lost_at_2_to_12, "all_gather-ranks2", "run 4096: element")},
        {"norm_drifts_after_2_to_10_launches", "training/soak", "first run",
         .filter = "training/soak/one_rank-repeated-bf16",
         .calls.launch = norm_drifts_after_2_to_10_launches, .calls.device_open = open_at_zero},
        {"lengths_pass_through_a_ring", "numerics/sum", "total[", .filter = "numerics/sum/*-queued",
         .calls.launch = lengths_pass_through_a_ring},
        {0}};
#undef SOAK
    return all;
}
