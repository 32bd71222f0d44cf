#include "staging.h"

#include "sizes.h"

#include <lockstep/operand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HOST_BUFFER_ALIGNMENT = 256 };

/* ---- Streams ---- */

lks_status lks_staging_open(lks_device *device, uint64_t window_bytes, lks_error *error)
{
    lks_staging *staging = (lks_staging *)device;
    staging->window_bytes = window_bytes;
    return LKS_INNER(device, allocate, LKS_MEMORY_LOCKED, LKS_STAGING_STREAMS * window_bytes,
                     &staging->windows, error);
}

static void drop_first_task(lks_staged_stream *staged)
{
    lks_host_task *task = staged->first;
    staged->first = task->next;
    free(task);
}

void lks_staging_close(lks_device *device)
{
    lks_staging *staging = (lks_staging *)device;
    staging->inner.calls->device_close(staging->inner.device);
    for (uint32_t i = 0; i < staging->stream_count; i++) {
        while (staging->streams[i]->first)
            drop_first_task(staging->streams[i]);
        free(staging->streams[i]->host_buffer);
        free(staging->streams[i]);
    }
}

static lks_operand bytes_of(const lks_operand *operand, uint64_t first, uint64_t count,
                            lks_access access)
{
    const int64_t shape = (int64_t)count;
    lks_operand bytes = lks_operand_dense(LKS_U8, access, &shape, 1);
    bytes.buffer = operand->buffer;
    bytes.offset = operand->offset + first;
    bytes.name = operand->name;
    return bytes;
}

lks_status lks_staging_stream_open(lks_device *device, const char *name, lks_stream **stream,
                                   lks_error *error)
{
    lks_staging *staging = (lks_staging *)device;
    if (staging->stream_count == LKS_STAGING_STREAMS)
        return lks_fail(error, LKS_UNSUPPORTED,
                        "shadowing, fallback and digests follow at most %d streams a device",
                        LKS_STAGING_STREAMS);
    LKS_TRY(LKS_INNER(device, stream_open, name, stream, error));
    lks_staged_stream *staged = calloc(1, sizeof *staged);
    if (!staged)
        return lks_fail_memory(error);
    const lks_operand windows = {.buffer = staging->windows, .name = "a layer's window"};
    staged->device = device;
    staged->index = staging->stream_count;
    staged->stream = *stream;
    staged->window = bytes_of(&windows, staging->stream_count * staging->window_bytes,
                              staging->window_bytes, LKS_ACCUMULATE);
    (void)snprintf(staged->name, sizeof staged->name, "%s", name ? name : "unnamed");
    staging->streams[staging->stream_count++] = staged;
    return LKS_OK;
}

lks_status lks_staged_stream_of(lks_device *device, lks_stream *stream, lks_staged_stream **staged,
                                lks_error *error)
{
    const lks_staging *staging = (const lks_staging *)device;
    for (uint32_t i = 0; i < staging->stream_count; i++) {
        *staged = staging->streams[i];
        if ((*staged)->stream == stream)
            return LKS_OK;
    }
    return lks_fail(error, LKS_BAD_INPUT, "the stream is not one of this device's");
}

lks_status lks_staging_annotate(lks_device *device, lks_stream *stream, const char *label,
                                lks_error *error)
{
    lks_staged_stream *staged = NULL;
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    LKS_TRY(LKS_INNER(device, annotate, stream, label, error));
    if (label && staged->depth < LKS_STAGING_SPANS)
        (void)snprintf(staged->spans[staged->depth], LKS_LABEL_BYTES, "%s", label);
    if (label)
        staged->depth++;
    else if (staged->depth > 0)
        staged->depth--;
    return LKS_OK;
}

void lks_staged_stream_spans(const lks_staged_stream *staged, char *text, size_t capacity)
{
    text[0] = '\0';
    for (size_t i = 0, used = 0; i < staged->depth && i < LKS_STAGING_SPANS && used < capacity; i++)
        used += (size_t)snprintf(text + used, capacity - used, "%s%s", i ? " > " : "",
                                 staged->spans[i]);
}

/* ---- Host tasks ---- */

static lks_status grow_host_buffer(lks_staged_stream *staged, uint64_t bytes, lks_error *error)
{
    if (staged->host_buffer && bytes <= staged->host_bytes)
        return LKS_OK;
    unsigned char *host_buffer = realloc(staged->host_buffer, 2 * bytes + 1);
    if (!host_buffer)
        return lks_fail_memory(error);
    staged->host_buffer = host_buffer;
    staged->host_bytes = 2 * bytes;
    return LKS_OK;
}

static lks_status run_task(void *context, void *const *data, lks_error *error)
{
    lks_host_task *task = context;
    task->window = data[0];
    lks_status status = grow_host_buffer(task->staged, task->host_bytes, error);
    if (status == LKS_OK)
        status = task->run(task, task->staged->host_buffer, error);
    task->done = true;
    return status;
}

lks_status lks_staging_queue(lks_staged_stream *staged, lks_host_task *task, lks_error *error)
{
    if (!task)
        return lks_fail_memory(error);
    while (staged->first && staged->first->done)
        drop_first_task(staged);
    task->staged = staged;
    *(staged->first ? &staged->last->next : &staged->first) = task;
    staged->last = task;
    return LKS_INNER(staged->device, host_call, staged->stream, run_task, task, &staged->window, 1,
                     error);
}

/* ---- Moving operands ---- */

static uint64_t span_of(const lks_operand *operand)
{
    return operand->type == LKS_NO_TYPE ? 0 : lks_operand_span_bytes(operand);
}

lks_operand lks_host_buffer_place(const lks_operand *operand, uint64_t *end)
{
    lks_operand placed = *operand;
    placed.buffer = NULL;
    placed.name = NULL;
    placed.offset = *end;
    *end += (uint64_t)lks_round_up((int64_t)span_of(operand), HOST_BUFFER_ALIGNMENT);
    return placed;
}

/* One load of the window: these bytes of the host buffer. */
typedef struct chunk {
    lks_host_task task;
    uint64_t first, count;
    bool to_host;
} chunk;

static lks_status move_chunk(lks_host_task *task, unsigned char *host_buffer, lks_error *error)
{
    (void)error;
    const chunk *load = (const chunk *)task;
    if (load->to_host)
        memcpy(host_buffer + load->first, task->window, load->count);
    else
        memcpy(task->window, host_buffer + load->first, load->count);
    return LKS_OK;
}

static lks_status queue_chunk(lks_staged_stream *staged, uint64_t first, uint64_t count,
                              bool to_host, lks_error *error)
{
    chunk *load = calloc(1, sizeof *load);
    if (load)
        *load = (chunk){{.run = move_chunk, .host_bytes = first + count}, first, count, to_host};
    return lks_staging_queue(staged, (lks_host_task *)load, error);
}

/* Copies between the window and what the operands have in host bytes `first` to `end`. */
static lks_status copy_pieces(lks_staged_stream *staged, lks_placed_operands moved,
                              lks_access access, int64_t first, int64_t end, bool to_host,
                              lks_error *error)
{
    for (uint32_t i = 0; i < moved.count; i++) {
        const int64_t place = (int64_t)moved.placed[i].offset;
        const int64_t from = lks_max(first, place);
        const int64_t count = lks_min(end, place + (int64_t)span_of(&moved.placed[i])) - from;
        if (count <= 0 || !(moved.placed[i].access & access))
            continue;
        const lks_operand tensor = bytes_of(&moved.operands[i], (uint64_t)(from - place),
                                            (uint64_t)count, to_host ? LKS_READ : LKS_WRITE);
        const lks_operand window = bytes_of(&staged->window, (uint64_t)(from - first),
                                            (uint64_t)count, to_host ? LKS_WRITE : LKS_READ);
        LKS_TRY(LKS_INNER(staged->device, copy, staged->stream, to_host ? &tensor : &window,
                          to_host ? &window : &tensor, error));
    }
    return LKS_OK;
}

static lks_status move_operands(lks_staged_stream *staged, lks_placed_operands moved,
                                lks_access access, uint64_t shift, bool to_host, lks_error *error)
{
    int64_t first = INT64_MAX, end = 0;
    for (uint32_t i = 0; i < moved.count; i++) {
        const lks_operand *placed = &moved.placed[i];
        if (span_of(placed) > 0 && (placed->access & access)) {
            first = lks_min(first, (int64_t)placed->offset);
            end = (int64_t)(placed->offset + span_of(placed));
        }
    }
    const int64_t window_bytes = staged->window.shape[0];
    for (; first < end; first += window_bytes) {
        const int64_t count = lks_min(end - first, window_bytes);
        if (to_host)
            LKS_TRY(copy_pieces(staged, moved, access, first, first + count, true, error));
        LKS_TRY(queue_chunk(staged, (uint64_t)first + shift, (uint64_t)count, to_host, error));
        if (!to_host)
            LKS_TRY(copy_pieces(staged, moved, access, first, first + count, false, error));
    }
    return LKS_OK;
}

lks_status lks_staging_download(lks_staged_stream *staged, lks_placed_operands moved,
                                lks_access access, uint64_t shift, lks_error *error)
{
    return move_operands(staged, moved, access, shift, true, error);
}

lks_status lks_staging_upload(lks_staged_stream *staged, lks_placed_operands moved,
                              lks_error *error)
{
    return move_operands(staged, moved, LKS_WRITE, 0, false, error);
}
