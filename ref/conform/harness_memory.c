/* A harness's tensors: where they lie, their way to the device and back, and the check of what
 * should not have changed. */
#include "harness.h"

#include "sizes.h"

#include <inttypes.h>
#include <lockstep/operand.h>
#include <string.h>

enum {
    CHUNK_BYTES = 1 << 20,
    LEAST_AREA_BYTES = 1 << 16,
    MOST_POISONED_BYTES = 1 << 28,
    /* A port may ask for far more scratch than a launch touches. This much of it is poisoned, and
     * as much again as the operands have, up to MOST_POISONED_BYTES. */
    POISONED_SCRATCH_BYTES = 1 << 18
};

/* A larger buffer serves one use. Such cases touch only a part of it, but each another part. */
#define MOST_KEPT_BYTES ((uint64_t)7 << 30)

static uint64_t length_of(lks_span span)
{
    return span.end - span.start;
}

static lks_span overlap(lks_span a, lks_span b)
{
    const uint64_t start = a.start > b.start ? a.start : b.start;
    const uint64_t end = a.end < b.end ? a.end : b.end;
    return (lks_span){start, end > start ? end : start};
}

/* ---- Laying out ---- */

void lks_harness_clear(lks_harness *harness)
{
    harness->region_count = 0;
    for (size_t i = 0; i < LKS_HARNESS_AREAS; i++)
        harness->areas[i].used = 0;
}

void lks_harness_skip(lks_harness *harness, lks_memory memory, uint64_t bytes)
{
    harness->areas[memory].used += (uint64_t)lks_round_up((int64_t)bytes, LKS_GUARD_BYTES);
}

lks_operand *lks_harness_place_contents(lks_harness *harness, lks_operand operand,
                                        lks_contents contents, lks_memory memory, int64_t shift)
{
    const uint64_t start = harness->areas[memory].used;
    operand.offset = start + LKS_GUARD_BYTES + (uint64_t)shift * lks_type_bytes(operand.type);
    lks_harness_skip(harness, memory,
                     operand.offset - start + lks_operand_span_bytes(&operand) + LKS_GUARD_BYTES);
    lks_region *region = &harness->regions[harness->region_count++];
    *region = (lks_region){operand, contents, memory, start, harness->areas[memory].used};
    return &region->operand;
}

static void make_from_array(void *context, lks_span bytes, void *to)
{
    const lks_array *array = context;
    memcpy(to, (const char *)array->data + bytes.start, length_of(bytes));
}

static void take_into_array(void *context, lks_span bytes, const void *from)
{
    const lks_array *array = context;
    memcpy((char *)array->data + bytes.start, from, length_of(bytes));
}

lks_operand *lks_harness_place(lks_harness *harness, lks_array *array, lks_memory memory,
                               lks_access access, int64_t shift)
{
    lks_operand operand =
        lks_operand_dense(array->type, access, array->shape.extent, array->shape.rank);
    operand.name = array->name;
    const lks_contents contents = {array, make_from_array, take_into_array, NULL, 0};
    return lks_harness_place_contents(harness, operand, contents, memory, shift);
}

static void make_pattern(void *context, lks_span bytes, void *to)
{
    (void)context;
    memset(to, 0x5a, length_of(bytes));
}

/* CNF-37, where those bytes lie before every tensor. */
static void guard_wrapped(lks_harness *harness, lks_operand scratch)
{
    scratch.offset = (uint32_t)scratch.offset;
    scratch.shape[0] = (int64_t)harness->poisoned_scratch.end;
    scratch.access = LKS_READ;
    scratch.name = "the memory at the scratch's offset modulo 2^32";
    const uint64_t end = scratch.offset + harness->poisoned_scratch.end;
    if (end <= harness->regions[0].start)
        harness->regions[harness->region_count++] =
            (lks_region){scratch, {.make = make_pattern}, LKS_MEMORY_DEVICE, scratch.offset, end};
}

lks_operand *lks_harness_scratch(lks_harness *harness, uint64_t bytes)
{
    int64_t operand_bytes = 0;
    for (size_t i = 0; i < harness->region_count; i++)
        operand_bytes += (int64_t)lks_operand_span_bytes(&harness->regions[i].operand);
    const int64_t poisoned = POISONED_SCRATCH_BYTES + lks_min(operand_bytes, MOST_POISONED_BYTES);
    harness->poisoned_scratch = (lks_span){0, (uint64_t)lks_min((int64_t)bytes, poisoned)};
    lks_operand operand = lks_operand_dense(LKS_U8, LKS_WRITE, &(int64_t){(int64_t)bytes}, 1);
    operand.name = "scratch";
    const lks_contents contents = {.sample = &harness->poisoned_scratch, .sample_count = 1};
    lks_operand *placed =
        lks_harness_place_contents(harness, operand, contents, LKS_MEMORY_DEVICE, 0);
    guard_wrapped(harness, *placed);
    return placed;
}

/* A region's bytes within its area, without the guards. */
static lks_span tensor_of(const lks_region *region)
{
    const uint64_t offset = region->operand.offset;
    return (lks_span){offset, offset + lks_operand_span_bytes(&region->operand)};
}

/* ---- Allocating ---- */

static void release(lks_harness *harness, lks_area *area)
{
    if (area->buffer)
        harness->calls->release(harness->device, area->buffer);
    area->buffer = NULL;
    area->capacity = 0;
}

static lks_status grow(lks_harness *harness, lks_area *area, lks_memory memory, lks_error *error)
{
    if (area->used <= area->capacity && area->capacity <= MOST_KEPT_BYTES)
        return LKS_OK;
    release(harness, area);
    const uint64_t capacity = (uint64_t)lks_round_up((int64_t)area->used, LEAST_AREA_BYTES);
    LKS_TRY(LKS_HARNESS_CALL(harness, allocate, error, memory, capacity, &area->buffer));
    area->capacity = capacity;
    return LKS_OK;
}

/* Chunks end at multiples of their size, so they hold whole elements. Neighbours share one. */
static bool add_chunks(lks_harness *harness, lks_memory memory, lks_span bytes)
{
    while (bytes.start < bytes.end) {
        const uint64_t boundary = (bytes.start / CHUNK_BYTES + 1) * CHUNK_BYTES;
        const lks_staged_chunk chunk = {harness, memory, overlap(bytes, (lks_span){0, boundary})};
        const size_t count = harness->chunks.count;
        lks_staged_chunk *last = count > 0 ? &harness->chunks.at[count - 1] : NULL;
        if (last && last->memory == memory && last->bytes.end == bytes.start &&
            bytes.start % CHUNK_BYTES != 0)
            last->bytes.end = chunk.bytes.end;
        else if (!LKS_PUSH(&harness->pool, &harness->chunks, &chunk))
            return false;
        bytes.start = chunk.bytes.end;
    }
    return true;
}

static bool add_region_chunks(lks_harness *harness, const lks_region *region)
{
    const lks_contents *contents = &region->contents;
    const lks_span tensor = tensor_of(region);
    if (!contents->sample)
        return add_chunks(harness, region->memory, (lks_span){region->start, region->end});
    bool added = add_chunks(harness, region->memory, (lks_span){region->start, tensor.start});
    for (size_t i = 0; i < contents->sample_count; i++) {
        const lks_span part = contents->sample[i];
        added &= add_chunks(harness, region->memory,
                            (lks_span){tensor.start + part.start, tensor.start + part.end});
    }
    return added && add_chunks(harness, region->memory, (lks_span){tensor.end, region->end});
}

lks_status lks_harness_allocate(lks_harness *harness, lks_error *error)
{
    for (size_t memory = 0; memory < LKS_HARNESS_AREAS; memory++)
        LKS_TRY(grow(harness, &harness->areas[memory], (lks_memory)memory, error));
    lks_pool_free(&harness->pool);
    memset(&harness->chunks, 0, sizeof harness->chunks);
    for (size_t i = 0; i < harness->region_count; i++) {
        lks_region *region = &harness->regions[i];
        region->operand.buffer = harness->areas[region->memory].buffer;
        if (!add_region_chunks(harness, region))
            return lks_fail_memory(error);
    }
    int64_t largest = 0;
    for (size_t i = 0; i < harness->chunks.count; i++)
        largest = lks_max(largest, (int64_t)length_of(harness->chunks.at[i].bytes));
    harness->sent = lks_pool_take(&harness->pool, (size_t)largest, 1);
    if (!harness->sent)
        return lks_fail_memory(error);
    /* A half for each way, with room to keep a chunk's alignment. */
    harness->staging.used = 2 * (uint64_t)lks_round_up(largest + LKS_GUARD_BYTES, LKS_GUARD_BYTES);
    return grow(harness, &harness->staging, LKS_MEMORY_LOCKED, error);
}

/* ---- What a chunk holds ---- */

/* Each region has its own signalling NaN, in float32 and bf16 alike, so that a stray store shows
 * even if it stores what a stray load read. `to` is the first of those bytes. */
static void poison(unsigned char *to, lks_span bytes, size_t region)
{
    const uint64_t count = length_of(bytes);
    for (uint64_t i = 0; i < count && i < 2; i++)
        to[i] = (bytes.start + i) % 2 ? 0xff : (unsigned char)(0x81 + region % 0x3f);
    for (uint64_t done = 2; done < count; done *= 2)
        memcpy(to + done, to, done < count - done ? done : count - done);
}

/* The part of a chunk in a region's tensor, in the guard before it, and in the one behind it. */
enum { TENSOR, BEFORE, BEHIND, PARTS };

static lks_span part_of(const lks_staged_chunk *chunk, const lks_region *region, int part)
{
    const lks_span tensor = tensor_of(region);
    const lks_span parts[] = {tensor, {region->start, tensor.start}, {tensor.end, region->end}};
    return region->memory == chunk->memory ? overlap(chunk->bytes, parts[part]) : (lks_span){0, 0};
}

static lks_span within_tensor(const lks_region *region, lks_span bytes)
{
    return (lks_span){bytes.start - region->operand.offset, bytes.end - region->operand.offset};
}

typedef void part_function(lks_harness *harness, size_t index, int part, lks_span bytes,
                           unsigned char *data);

/* `data` is the chunk's first byte in host memory. */
static void each_part(const lks_staged_chunk *chunk, unsigned char *data, part_function *function)
{
    for (size_t i = 0; i < chunk->harness->region_count; i++) {
        for (int part = 0; part < PARTS; part++) {
            const lks_span bytes = part_of(chunk, &chunk->harness->regions[i], part);
            if (length_of(bytes) > 0)
                function(chunk->harness, i, part, bytes, data + (bytes.start - chunk->bytes.start));
        }
    }
}

static void make_part(lks_harness *harness, size_t index, int part, lks_span bytes,
                      unsigned char *to)
{
    const lks_region *region = &harness->regions[index];
    if (part == TENSOR && region->operand.access != LKS_WRITE)
        region->contents.make(region->contents.context, within_tensor(region, bytes), to);
    else
        poison(to, bytes, index);
}

static lks_status send_chunk(void *context, void *const *data, lks_error *error)
{
    (void)error;
    each_part(context, data[0], make_part);
    return LKS_OK;
}

static void report_damage(lks_fault *damage, const lks_region *region, int part, uint64_t at)
{
    const lks_span tensor = tensor_of(region);
    const char *name = region->operand.name;
    if (part == BEHIND)
        lks_fault_set(damage, LKS_REJECTED,
                      "wrote out of bounds, at byte %" PRIu64 " of %s, which has %" PRIu64
                      " (PORT-9)",
                      at - tensor.start, name, length_of(tensor));
    else if (part == BEFORE)
        lks_fault_set(damage, LKS_REJECTED,
                      "wrote out of bounds, %" PRIu64 " bytes before the start of %s (PORT-9)",
                      tensor.start - at, name);
    else
        lks_fault_set(damage, LKS_REJECTED,
                      "changed byte %" PRIu64 " of %s, which it may only read (PORT-9)",
                      at - tensor.start, name);
}

static void receive_part(lks_harness *harness, size_t index, int part, lks_span bytes,
                         unsigned char *from)
{
    const lks_region *region = &harness->regions[index];
    if (part == TENSOR && region->operand.access != LKS_READ) {
        if (region->contents.take)
            region->contents.take(region->contents.context, within_tensor(region, bytes), from);
        return;
    }
    make_part(harness, index, part, bytes, harness->sent);
    if (memcmp(harness->sent, from, length_of(bytes)) == 0)
        return;
    uint64_t same = 0;
    while (harness->sent[same] == from[same])
        same++;
    report_damage(&harness->damage, region, part, bytes.start + same);
}

static lks_status receive_chunk(void *context, void *const *data, lks_error *error)
{
    (void)error;
    each_part(context, data[0], receive_part);
    return LKS_OK;
}

/* ---- There and back ---- */

static lks_operand bytes_of(const lks_area *area, uint64_t offset, uint64_t count, bool written)
{
    lks_operand operand =
        lks_operand_dense(LKS_U8, written ? LKS_WRITE : LKS_READ, &(int64_t){(int64_t)count}, 1);
    operand.buffer = area->buffer;
    operand.offset = offset;
    operand.name = "the case's memory";
    return operand;
}

/* The stream's order lets every chunk pass through the same staging bytes. */
static lks_status travel(lks_harness *harness, lks_staged_chunk *chunk, bool back, lks_error *error)
{
    const uint64_t count = length_of(chunk->bytes);
    const lks_host_function function = back ? receive_chunk : send_chunk;
    const lks_operand there =
        bytes_of(&harness->areas[chunk->memory], chunk->bytes.start, count, !back);
    lks_stream *stream = harness->stream;
    if (chunk->memory != LKS_MEMORY_DEVICE)
        return LKS_HARNESS_CALL(harness, host_call, error, stream, function, chunk, &there, 1);
    const uint64_t offset =
        (back ? harness->staging.used / 2 : 0) + chunk->bytes.start % LKS_GUARD_BYTES;
    const lks_operand filled = bytes_of(&harness->staging, offset, count, true);
    const lks_operand read = bytes_of(&harness->staging, offset, count, false);
    if (back) {
        LKS_TRY(LKS_HARNESS_CALL(harness, copy, error, stream, &there, &filled));
        return LKS_HARNESS_CALL(harness, host_call, error, stream, function, chunk, &read, 1);
    }
    LKS_TRY(LKS_HARNESS_CALL(harness, host_call, error, stream, function, chunk, &filled, 1));
    return LKS_HARNESS_CALL(harness, copy, error, stream, &read, &there);
}

lks_status lks_harness_upload(lks_harness *harness, lks_error *error)
{
    for (size_t i = 0; i < harness->chunks.count; i++)
        LKS_TRY(travel(harness, &harness->chunks.at[i], false, error));
    return LKS_OK;
}

lks_status lks_harness_download(lks_harness *harness, lks_error *error)
{
    harness->damage.status = LKS_OK;
    for (size_t i = 0; i < harness->chunks.count; i++)
        LKS_TRY(travel(harness, &harness->chunks.at[i], true, error));
    lks_harness_release(harness);
    LKS_TRY(lks_harness_finish(harness, harness->stream, error));
    return lks_fault_report(&harness->damage, error);
}
