/* What streams, events and copies get wrong. */
#include "runtime_defects.h"

lks_status copy_changed(lks_stream *stream, const lks_operand *from, const lks_operand *to,
                        operand_change change, lks_error *error)
{
    const lks_operand ends[] = {change(from), change(to)};
    return lks_cpu_copy(stream->device, stream, &ends[0], &ends[1], error);
}

WAIT(ignored_wait)
{
    (void)device, (void)stream, (void)event, (void)error;
    return LKS_OK;
}

WAIT(wait_for_later_work_too)
{
    lks_event all = {event->stream, event->stream ? event->stream->issued : 0};
    return lks_cpu_stream_wait(device, stream, &all, error);
}

static lks_status timeout_taken_for_done(lks_device *device, lks_event *event,
                                         uint32_t milliseconds, lks_error *error)
{
    const lks_status status = lks_cpu_event_wait(device, event, milliseconds, error);
    return status == LKS_TIMED_OUT ? LKS_OK : status;
}

static lks_status failure_without_its_cause(lks_device *device, lks_event *event,
                                            uint32_t milliseconds, lks_error *error)
{
    const lks_status status = lks_cpu_event_wait(device, event, milliseconds, error);
    return status == LKS_OK || status == LKS_TIMED_OUT ? status
                                                       : lks_fail(error, LKS_FAILED, "error 700");
}

HOST_CALL(host_call_blocks_its_caller)
{
    (void)device, (void)stream, (void)operands, (void)count;
    void *data[LKS_MAX_OPERANDS];
    if (count == 0)
        return function(context, memset(data, 0, sizeof data), error);
    return lks_cpu_host_call(device, stream, function, context, operands, count, error);
}

COPY(copy_in_whole_words)
{
    (void)device;
    return copy_changed(stream, from, to, whole_words, error);
}

COPY(offset_lost_within_the_device)
{
    lks_operand source = *from;
    if (from->buffer->extent.memory + to->buffer->extent.memory == LKS_MEMORY_DEVICE)
        source.offset -= source.offset % 256;
    return lks_cpu_copy(device, stream, &source, to, error);
}

/* ---- Only in large copies ---- */

static lks_operand whole_chunks(const lks_operand *operand)
{
    const uint64_t bytes = bytes_of(operand);
    return first_bytes(operand, bytes > 32 * MIB ? bytes / (4 * MIB) * (4 * MIB) : bytes);
}

COPY(large_copy_drops_its_last_chunk)
{
    (void)device;
    return copy_changed(stream, from, to, whole_chunks, error);
}

static lks_operand without_a_full_last_chunk(const lks_operand *operand)
{
    const uint64_t bytes = bytes_of(operand), chunk = 16 * MIB;
    return first_bytes(operand, bytes > chunk && bytes % chunk == 0 ? bytes - chunk : bytes);
}

COPY(full_last_chunk_is_taken_for_empty)
{
    (void)device;
    return copy_changed(stream, from, to, without_a_full_last_chunk, error);
}

static lks_operand counted_in_float32(const lks_operand *operand)
{
    const int64_t count = lks_operand_elements(operand);
    return retyped(operand, operand->type, (int64_t)fmin((double)count, (float)count));
}

COPY(copy_counts_in_float32)
{
    (void)device;
    return copy_changed(stream, from, to, counted_in_float32, error);
}

static lks_operand whole_lines(const lks_operand *operand)
{
    const uint64_t bytes = bytes_of(operand);
    return first_bytes(operand, bytes > 2 * MIB ? (bytes + 63) / 64 * 64 : bytes);
}

COPY(large_copy_writes_whole_lines)
{
    (void)device;
    return copy_changed(stream, from, to, whole_lines, error);
}

COPY(large_upload_aligns_its_source)
{
    lks_operand source = *from;
    if (bytes_of(from) > 8 * MIB && from->buffer->extent.memory == LKS_MEMORY_LOCKED)
        source.offset -= source.offset % 16;
    return lks_cpu_copy(device, stream, &source, to, error);
}

COPY(large_upload_reads_at_the_call)
{
    if (bytes_of(from) < 4 * MIB || from->buffer->extent.memory != LKS_MEMORY_LOCKED)
        return RIGHT_COPY;
    memcpy(lks_cpu_address(to), lks_cpu_address(from), bytes_of(from));
    return LKS_OK;
}

/* It runs on another queue, and nothing waits for it. So that the race is always lost, it starts
 * only once the stream has run two more pieces of work. */
COPY(large_copy_is_not_waited_for)
{
    if (bytes_of(from) < 64 * MIB)
        return RIGHT_COPY;
    lks_event start = {stream, stream->issued + 2};
    LKS_TRY(lks_cpu_stream_open(device, "large copies", &stream, error));
    LKS_TRY(lks_cpu_stream_wait(device, stream, &start, error));
    return RIGHT_COPY;
}

const defect *runtime_defects(void)
{
    static const defect all[] = {
        {IN_PORT(stream_wait, ignored_wait, "streams", "PORT-11"), .races = true},
        {IN_PORT(stream_wait, wait_for_later_work_too, "streams", "the port hung"), .hangs = true},
        {IN_PORT(event_wait, timeout_taken_for_done, "streams", "PORT-11")},
        {IN_PORT(event_wait, failure_without_its_cause, "device", "PORT-13")},
        {"abort_stays_local", "port/device", "PORT-6", .calls.device_abort = lks_cpu_stop},
        {IN_PORT(host_call, host_call_blocks_its_caller, "device", "PORT-10")},
        {IN_PORT(copy, copy_in_whole_words, "copies", "b[")},
        {IN_PORT(copy, offset_lost_within_the_device, "copies", "b[")},
        {IN_CASES(copy, large_copy_drops_its_last_chunk, "large_copies", "download-bf16-16777217*",
                  "tensor 1")},
        {IN_CASES(copy, full_last_chunk_is_taken_for_empty, "large_copies", "upload-bf16-16777216",
                  "tensor 1")},
        {IN_CASES(copy, copy_counts_in_float32, "large_copies", "on_device-u8-1677721*",
                  "element 16777216 ")},
        {IN_CASES(copy, large_copy_writes_whole_lines, "large_copies", "download-f32-10485*",
                  "out of bounds")},
        {IN_CASES(copy, large_upload_aligns_its_source, "large_copies", "upload-u8-1677721*",
                  "tensor 1")},
        {IN_CASES(copy, large_upload_reads_at_the_call, "large_ordering", "upload-5*", "tensor 1")},
        {IN_CASES(copy, large_copy_is_not_waited_for, "large_ordering", "download-7*", "tensor 1")},
        {0}};
    return all;
}
