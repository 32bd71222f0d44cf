#include "workload_tensors.h"

#include "sizes.h"

#include <string.h>

enum {
    GUARD = LKS_WORKLOAD_GUARD_BYTES,
    CHUNK_BYTES = 1 << 19, /* so that the staging buffer stays in the processor's cache */
    COMPARED_BYTES = 1 << 12,
    WINDOW_BYTES = 1 << 16,
    LEAST_WINDOW_SPACING = 1 << 20,
    WINDOW_SPACING = 1 << 26
};

/* The context of one host call, on `count` bytes of a tensor from `start`. */
typedef struct lks_workload_task {
    const lks_workload *workload;
    lks_patterned contents;
    size_t tensor, step;
    int64_t turn, start, count;
    unsigned char guard;
    int runs;
    struct lks_workload_task *next;
} host_task;

/* ---- Buffers ---- */

lks_status lks_tensors_start(lks_workload_tensors *all, lks_error *error)
{
    /* NOLINTNEXTLINE(bugprone-sizeof-expression): the items are pointers */
    all->buffers = LKS_NEW(all->pool, lks_buffer *, all->workload->tensors.count);
    return all->buffers ? LKS_OK : lks_fail_memory(error);
}

lks_status lks_tensors_allocate_staging(lks_workload_tensors *all, lks_workload_stream *stream,
                                        lks_error *error)
{
    const int64_t bytes = lks_min(GUARD + all->workload->largest + GUARD, CHUNK_BYTES);
    return LKS_HARNESS_CALL(all->harness, allocate, error, LKS_MEMORY_LOCKED, (uint64_t)bytes,
                            &stream->staging);
}

lks_status lks_tensors_allocate(lks_workload_tensors *all, int64_t more, lks_error *error)
{
    const size_t count = all->workload->tensors.count;
    const lks_workload_tensor *tensors = all->workload->tensors.at;
    all->more = more;
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && tensors[last + 1].follows)
            last++;
        const int64_t bytes = tensors[last].at + tensors[last].bytes + GUARD + more;
        LKS_TRY(LKS_HARNESS_CALL(all->harness, allocate, error, tensors[first].memory,
                                 (uint64_t)bytes, &all->buffers[first]));
        for (size_t i = first; i <= last; i++)
            all->buffers[i] = all->buffers[first];
    }
    return LKS_OK;
}

void lks_tensors_release(lks_workload_tensors *all)
{
    for (size_t i = 0; i < all->workload->tensors.count; i++) {
        if (!all->workload->tensors.at[i].follows)
            all->harness->calls->release(all->harness->device, all->buffers[i]);
    }
}

static lks_operand vector_in(lks_buffer *buffer, int64_t offset, lks_type type, int64_t count,
                             lks_access access)
{
    lks_operand operand = lks_operand_dense(type, access, &count, 1);
    operand.buffer = buffer;
    operand.offset = (uint64_t)offset;
    operand.name = "the case's memory";
    return operand;
}

lks_operand lks_tensors_operand(const lks_workload_tensors *all, size_t tensor, int64_t part,
                                lks_access access)
{
    const lks_workload_tensor *given = &all->workload->tensors.at[tensor];
    lks_operand operand = vector_in(all->buffers[tensor], all->more + given->at, given->type,
                                    given->count / part, access);
    if (given->rows > 1 && part == 1) {
        operand.rank = 2;
        operand.shape[0] = given->rows;
        operand.shape[1] = operand.strides[0] = given->count / given->rows;
        operand.strides[1] = 1;
    }
    return operand;
}

/* ---- Host functions ---- */

static void task_bytes(const host_task *task, int64_t skipped, int64_t count, unsigned char *bytes)
{
    lks_patterned_bytes(&task->contents, task->workload->tensors.at[task->tensor].bytes,
                        task->guard, task->start + skipped, count, bytes);
}

static lks_status fill(void *context, void *const *data, lks_error *error)
{
    (void)error;
    host_task *task = context;
    task->runs++;
    task_bytes(task, 0, task->count, data[0]);
    return LKS_OK;
}

static lks_status name_step(const host_task *task, lks_error *error)
{
    if (task->step == task->workload->steps.count)
        lks_error_prefix(error, "after the last step");
    else
        lks_error_prefix(error, "step %zu, run %" PRId64, task->step, task->turn + 1);
    return LKS_REJECTED;
}

/* Byte `wrong` of the task's bytes is the first that differs. */
static lks_status reject(const host_task *task, const unsigned char *got, int64_t wrong,
                         lks_error *error)
{
    const lks_workload_tensor *tensor = &task->workload->tensors.at[task->tensor];
    const int64_t at = task->start + wrong;
    if (at < 0 || at >= tensor->bytes) {
        lks_error_set(error,
                      "wrote out of bounds, at byte %" PRId64 " of tensor %zu, which has %" PRId64
                      " (PORT-9)",
                      at, task->tensor, tensor->bytes);
        return name_step(task, error);
    }
    const int64_t size = tensor->bytes / tensor->count;
    const int64_t first = lks_max(wrong - at % size, 0);
    const int64_t count = lks_min(size, task->count - first);
    uint64_t bits[2] = {0};
    memcpy(&bits[0], got + first, (size_t)count);
    task_bytes(task, first, count, (unsigned char *)&bits[1]);
    lks_error_set(error,
                  "element %" PRId64 " of tensor %zu, %s[%" PRId64 "] at offset %" PRId64
                  ", has the bits 0x%0*" PRIx64 ", expected 0x%0*" PRIx64,
                  at / size, task->tensor, lks_type_name(tensor->type), tensor->count, tensor->at,
                  2 * (int)size, bits[0], 2 * (int)size, bits[1]);
    return name_step(task, error);
}

static lks_status check(void *context, void *const *data, lks_error *error)
{
    host_task *task = context;
    const unsigned char *got = data[0];
    unsigned char expected[COMPARED_BYTES];
    task->runs++;
    for (int64_t at = 0; at < task->count; at += COMPARED_BYTES) {
        const int64_t count = lks_min(task->count - at, COMPARED_BYTES);
        task_bytes(task, at, count, expected);
        if (memcmp(got + at, expected, (size_t)count) == 0)
            continue;
        int64_t same = 0;
        while (same + 1 < count && got[at + same] == expected[same])
            same++;
        return reject(task, got, at + same, error);
    }
    return LKS_OK;
}

static lks_status copy(void *context, void *const *data, lks_error *error)
{
    (void)error;
    host_task *task = context;
    task->runs++;
    memcpy(data[1], data[0], (size_t)task->count);
    return LKS_OK;
}

/* ---- Queueing them ---- */

static lks_status call_host(lks_workload_tensors *all, lks_stream *stream,
                            lks_host_function function, host_task task, const lks_operand *operands,
                            uint32_t count, lks_error *error)
{
    task.workload = all->workload;
    task.step = all->step;
    task.turn = all->turn;
    task.next = all->tasks;
    host_task *kept = lks_pool_copy(all->pool, &task, 1, sizeof task);
    if (!kept)
        return lks_fail_memory(error);
    all->tasks = kept;
    return LKS_HARNESS_CALL(all->harness, host_call, error, stream, function, kept, operands,
                            count);
}

static lks_status visit_chunk(lks_workload_tensors *all, const lks_workload_stream *stream,
                              host_task task, lks_access access, lks_error *error)
{
    const lks_workload_tensor *tensor = &all->workload->tensors.at[task.tensor];
    const lks_host_function function = access == LKS_WRITE ? fill : check;
    const lks_operand there = vector_in(
        all->buffers[task.tensor], all->more + tensor->at + task.start, LKS_U8, task.count, access);
    if (tensor->memory != LKS_MEMORY_DEVICE)
        return call_host(all, stream->handle, function, task, &there, 1, error);
    const lks_operand written = vector_in(stream->staging, 0, LKS_U8, task.count, LKS_WRITE);
    const lks_operand read = vector_in(stream->staging, 0, LKS_U8, task.count, LKS_READ);
    if (access == LKS_READ) {
        LKS_TRY(LKS_HARNESS_CALL(all->harness, copy, error, stream->handle, &there, &written));
        return call_host(all, stream->handle, function, task, &read, 1, error);
    }
    LKS_TRY(call_host(all, stream->handle, function, task, &written, 1, error));
    return LKS_HARNESS_CALL(all->harness, copy, error, stream->handle, &read, &there);
}

/* Bytes [start, end) of a tensor, with a guard that they touch. The last bytes come first, since a
 * large move that the stream does not wait for reaches them last. */
static lks_status visit_range(lks_workload_tensors *all, const lks_workload_stream *stream,
                              host_task task, int64_t start, int64_t end, lks_access access,
                              lks_error *error)
{
    const lks_workload_tensor *tensor = &all->workload->tensors.at[task.tensor];
    if (start == 0)
        start -= lks_min(tensor->at, GUARD);
    if (end == tensor->bytes)
        end += GUARD;
    for (; end > start; end = task.start) {
        task.start = end - start <= CHUNK_BYTES ? start : (end - 1) / CHUNK_BYTES * CHUNK_BYTES;
        task.count = end - task.start;
        LKS_TRY(visit_chunk(all, stream, task, access, error));
    }
    return LKS_OK;
}

/* CNF-42. The first of a library's chunks ends at a power of two. -1 before the first window. */
static int64_t window_before(int64_t middle)
{
    if (middle > WINDOW_SPACING)
        return (middle - 1) / WINDOW_SPACING * WINDOW_SPACING;
    int64_t power = WINDOW_SPACING;
    while (power >= middle && power >= LEAST_WINDOW_SPACING)
        power /= 2;
    if (power >= LEAST_WINDOW_SPACING)
        return power;
    return middle > 0 ? 0 : -1;
}

lks_status lks_tensors_visit(lks_workload_tensors *all, const lks_workload_stream *stream,
                             size_t tensor, const lks_patterned *contents, lks_access access,
                             lks_error *error)
{
    /* Guards differ, so that a move which overruns both of its ends still changes one. */
    const unsigned char guard = (unsigned char)(0x80 + (tensor + 61 * (size_t)all->rank) % 127);
    const host_task task = {.contents = *contents, .tensor = tensor, .guard = guard};
    const int64_t bytes = all->workload->tensors.at[tensor].bytes;
    if (!all->workload->sampled || bytes == 0)
        return visit_range(all, stream, task, 0, bytes, access, error);
    /* Each part of a collective's whole has the windows of the tensor that holds one part. */
    const int64_t smallest = all->workload->smallest;
    const bool has_parts = bytes % smallest == 0 && bytes / smallest <= all->workload->ranks;
    const int64_t part = has_parts ? smallest : bytes;
    for (int64_t first = bytes - part; first >= 0; first -= part) {
        for (int64_t middle = part; middle >= 0; middle = window_before(middle)) {
            LKS_TRY(visit_range(all, stream, task, first + lks_max(middle - WINDOW_BYTES, 0),
                                first + lks_min(middle + WINDOW_BYTES, part), access, error));
        }
    }
    return LKS_OK;
}

lks_status lks_tensors_copy_on_host(lks_workload_tensors *all, lks_stream *stream, size_t from,
                                    size_t to, int64_t part, lks_error *error)
{
    const lks_operand ends[] = {lks_tensors_operand(all, from, part, LKS_READ),
                                lks_tensors_operand(all, to, part, LKS_WRITE)};
    const host_task task = {.tensor = to, .count = all->workload->tensors.at[to].bytes / part};
    return call_host(all, stream, copy, task, ends, 2, error);
}

lks_status lks_tensors_check_calls(const lks_workload_tensors *all, lks_error *error)
{
    for (const host_task *task = all->tasks; task; task = task->next) {
        if (task->runs != 1) {
            lks_error_set(error, "a host function ran %d times, not once (PORT-16)", task->runs);
            return name_step(task, error);
        }
    }
    return LKS_OK;
}
