#include "harness.h"

#include "sizes.h"

#include <inttypes.h>
#include <lockstep/operand.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    GUARD_BYTES = 256,
    LEAST_AREA_BYTES = 1 << 16,
    /* A port may ask for far more scratch than a small launch touches. Only this much of it is
     * poisoned; the guard behind it is always checked. */
    POISONED_SCRATCH_BYTES = 1 << 18,
    GATE_PATIENCE_MS = 10000
};

static bool single_rank_aborted(void *context)
{
    return atomic_load(&((lks_single_rank *)context)->aborted);
}

static void single_rank_abort(void *context, lks_status status, const char *cause)
{
    (void)status, (void)cause; /* event_wait gives both (PORT-13) */
    atomic_store(&((lks_single_rank *)context)->aborted, true);
}

static lks_status single_rank_gather(void *context, const void *mine, uint64_t bytes, void *all,
                                     lks_error *error)
{
    (void)context, (void)error;
    if (bytes > 0)
        memmove(all, mine, bytes);
    return LKS_OK;
}

static lks_status single_rank_exchange(void *context, const lks_parcel *parcels, size_t count,
                                       lks_error *error)
{
    (void)context, (void)parcels;
    return count ? lks_fail(error, LKS_FAILED, "the port sent a message in a case that has none")
                 : LKS_OK;
}

void lks_single_rank_start(lks_single_rank *single_rank)
{
    single_rank->host = (lks_host){sizeof single_rank->host,
                                   single_rank,
                                   0,
                                   1,
                                   0,
                                   1,
                                   single_rank_aborted,
                                   single_rank_abort,
                                   single_rank_gather,
                                   single_rank_exchange};
    atomic_init(&single_rank->aborted, false);
}

lks_status lks_harness_named(lks_status status, const char *call, lks_error *error)
{
    if (status != LKS_OK) {
        error->message[sizeof error->message - 1] = '\0';
        lks_error_prefix(error, "%s", call);
    }
    return status;
}

lks_status lks_harness_open(lks_harness *harness, const lks_port *port, const lks_host *host,
                            lks_error *error)
{
    memset(harness, 0, sizeof *harness);
    const lks_port_table *calls = lks_port_functions(port);
    LKS_TRY(lks_harness_named(
        calls->device_open(lks_port_instance(port), host, &harness->device, error), "device_open",
        error));
    harness->calls = calls;
    harness->state = lks_port_instance(port);
    LKS_TRY(LKS_HARNESS_CALL(harness, stream_open, error, "case", &harness->stream));
    return LKS_HARNESS_CALL(harness, event_open, error, &harness->done);
}

void lks_harness_close(lks_harness *harness, bool abort)
{
    if (!harness->calls)
        return;
    lks_harness_release(harness);
    if (abort)
        harness->calls->device_abort(harness->device);
    harness->calls->device_close(harness->device);
    for (size_t i = 0; i < LKS_HARNESS_AREAS; i++)
        free(harness->areas[i].sent);
    memset(harness, 0, sizeof *harness);
}

void lks_harness_clear(lks_harness *harness)
{
    harness->region_count = 0;
    for (size_t i = 0; i < LKS_HARNESS_AREAS; i++)
        harness->areas[i].used = 0;
}

static lks_operand *place(lks_harness *harness, lks_region region, int64_t shift)
{
    lks_area *area = &harness->areas[region.memory];
    lks_operand *operand = &region.operand;
    region.start = area->used;
    operand->offset = region.start + GUARD_BYTES + (uint64_t)shift * lks_type_bytes(operand->type);
    const uint64_t end = operand->offset + lks_operand_span_bytes(operand) + GUARD_BYTES;
    area->used = region.end = (uint64_t)lks_round_up((int64_t)end, GUARD_BYTES);
    harness->regions[harness->region_count] = region;
    return &harness->regions[harness->region_count++].operand;
}

lks_operand *lks_harness_place(lks_harness *harness, lks_array *array, lks_memory memory,
                               lks_access access, int64_t shift)
{
    lks_region region = {.array = array, .memory = memory};
    region.operand = lks_operand_dense(array->type, access, array->shape.extent, array->shape.rank);
    region.operand.name = array->name;
    return place(harness, region, shift);
}

lks_operand *lks_harness_scratch(lks_harness *harness, uint64_t bytes)
{
    lks_region region = {.operand =
                             lks_operand_dense(LKS_U8, LKS_WRITE, &(int64_t){(int64_t)bytes}, 1)};
    region.operand.name = "scratch";
    return place(harness, region, 0);
}

static lks_status grow(lks_harness *harness, lks_area *area, lks_memory memory, lks_error *error)
{
    if (area->used <= area->capacity)
        return LKS_OK;
    if (area->buffer)
        harness->calls->release(harness->device, area->buffer);
    free(area->sent);
    *area = (lks_area){.used = area->used};
    const uint64_t capacity = (uint64_t)lks_round_up((int64_t)area->used, LEAST_AREA_BYTES);
    LKS_TRY(LKS_HARNESS_CALL(harness, allocate, error, memory, capacity, &area->buffer));
    if (area != &harness->staging) {
        area->sent = malloc(2 * capacity);
        if (!area->sent)
            return lks_fail_memory(error);
        area->returned = area->sent + capacity;
    }
    area->capacity = capacity;
    return LKS_OK;
}

typedef struct span {
    uint64_t start, end;
} span;

/* The parts of an area that travel: all of it, but for the bulk of a large scratch. */
static size_t travelling(const lks_harness *harness, const lks_area *area, span spans[2])
{
    const lks_region *last = &harness->regions[harness->region_count - 1];
    const uint64_t bytes = lks_operand_span_bytes(&last->operand);
    spans[0] = (span){0, area->used};
    if (last->array || area != &harness->areas[last->memory] || bytes <= POISONED_SCRATCH_BYTES)
        return 1;
    spans[0].end = last->operand.offset + POISONED_SCRATCH_BYTES;
    spans[1] = (span){last->operand.offset + bytes, area->used};
    return 2;
}

/* Each region has its own signalling NaN, in float32 and bf16 alike, so that a stray store shows
 * even if it stores what a stray load read. */
static void poison(unsigned char *bytes, uint64_t start, uint64_t end, size_t region)
{
    for (uint64_t i = start; i < end; i++)
        bytes[i] = i % 2 ? 0xff : (unsigned char)(0x81 + region % 0x3f);
}

lks_status lks_harness_allocate(lks_harness *harness, lks_error *error)
{
    for (size_t memory = 0; memory < LKS_HARNESS_AREAS; memory++)
        LKS_TRY(grow(harness, &harness->areas[memory], (lks_memory)memory, error));
    harness->staging.used = 2 * harness->areas[LKS_MEMORY_DEVICE].used;
    LKS_TRY(grow(harness, &harness->staging, LKS_MEMORY_LOCKED, error));
    for (size_t i = 0; i < harness->region_count; i++) {
        lks_region *region = &harness->regions[i];
        const lks_area *area = &harness->areas[region->memory];
        region->operand.buffer = area->buffer;
        span spans[2];
        for (size_t s = travelling(harness, area, spans); s-- > 0;)
            poison(area->sent, (uint64_t)lks_max((int64_t)region->start, (int64_t)spans[s].start),
                   (uint64_t)lks_min((int64_t)region->end, (int64_t)spans[s].end), i);
        if (region->array && region->operand.access != LKS_WRITE)
            memcpy(area->sent + region->operand.offset, region->array->data,
                   lks_array_bytes(region->array));
    }
    return LKS_OK;
}

static lks_status send_bytes(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const lks_host_copy *way = context;
    memcpy(data[0], way->host, way->bytes);
    return LKS_OK;
}

static lks_status return_bytes(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const lks_host_copy *way = context;
    memcpy(way->host, data[0], way->bytes);
    return LKS_OK;
}

static lks_operand bytes_of(const lks_area *area, uint64_t offset, uint64_t count, bool written)
{
    lks_operand operand =
        lks_operand_dense(LKS_U8, written ? LKS_WRITE : LKS_READ, &(int64_t){(int64_t)count}, 1);
    operand.buffer = area->buffer;
    operand.offset = offset;
    operand.name = "the case's memory";
    return operand;
}

static lks_status travel(lks_harness *harness, lks_area *area, span part, lks_host_copy *way,
                         bool back, lks_error *error)
{
    *way =
        (lks_host_copy){(back ? area->returned : area->sent) + part.start, part.end - part.start};
    const lks_host_function function = back ? return_bytes : send_bytes;
    const lks_operand there = bytes_of(area, part.start, way->bytes, !back);
    if (area != &harness->areas[LKS_MEMORY_DEVICE])
        return LKS_HARNESS_CALL(harness, host_call, error, harness->stream, function, way, &there,
                                1);
    const uint64_t offset = part.start + (back ? area->used : 0);
    const lks_operand filled = bytes_of(&harness->staging, offset, way->bytes, true);
    const lks_operand read = bytes_of(&harness->staging, offset, way->bytes, false);
    if (back) {
        LKS_TRY(LKS_HARNESS_CALL(harness, copy, error, harness->stream, &there, &filled));
        return LKS_HARNESS_CALL(harness, host_call, error, harness->stream, function, way, &read,
                                1);
    }
    LKS_TRY(
        LKS_HARNESS_CALL(harness, host_call, error, harness->stream, function, way, &filled, 1));
    return LKS_HARNESS_CALL(harness, copy, error, harness->stream, &read, &there);
}

static lks_status travel_all(lks_harness *harness, bool back, lks_error *error)
{
    for (lks_area *area = harness->areas; area < harness->areas + LKS_HARNESS_AREAS; area++) {
        span spans[2];
        const size_t count = area->used ? travelling(harness, area, spans) : 0;
        for (size_t s = 0; s < count; s++)
            LKS_TRY(travel(harness, area, spans[s], &area->ways[back][s], back, error));
    }
    return LKS_OK;
}

lks_status lks_harness_upload(lks_harness *harness, lks_error *error)
{
    return travel_all(harness, false, error);
}

lks_status lks_harness_finish(lks_harness *harness, lks_stream *stream, lks_error *error)
{
    LKS_TRY(LKS_HARNESS_CALL(harness, event_record, error, stream, harness->done));
    lks_status status = LKS_TIMED_OUT; /* the runner keeps the time */
    while (status == LKS_TIMED_OUT)
        status = LKS_HARNESS_CALL(harness, event_wait, error, harness->done, 1000);
    return status;
}

/* The first byte of [start, end) that changed, or `end`. */
static uint64_t first_change(const lks_area *area, uint64_t start, uint64_t end)
{
    if (memcmp(area->sent + start, area->returned + start, end - start) == 0)
        return end;
    while (area->sent[start] == area->returned[start])
        start++;
    return start;
}

static lks_status check_region(const lks_area *area, const lks_region *region, lks_error *error)
{
    const lks_operand *operand = &region->operand;
    const uint64_t bytes =
        region->array ? lks_array_bytes(region->array) : (uint64_t)operand->shape[0];
    const uint64_t first = operand->offset, end = first + bytes;
    uint64_t at = first_change(area, end, region->end);
    if (at < region->end)
        return lks_fail(error, LKS_REJECTED,
                        "wrote out of bounds, at byte %" PRIu64 " of %s, which has %" PRIu64
                        " (PORT-9)",
                        at - first, operand->name, bytes);
    at = first_change(area, region->start, first);
    if (at < first)
        return lks_fail(error, LKS_REJECTED,
                        "wrote out of bounds, %" PRIu64 " bytes before the start of %s (PORT-9)",
                        first - at, operand->name);
    at = operand->access == LKS_READ ? first_change(area, first, end) : end;
    if (at < end)
        return lks_fail(error, LKS_REJECTED,
                        "changed byte %" PRIu64 " of %s, which it may only read (PORT-9)",
                        at - first, operand->name);
    if (region->array)
        memcpy(region->array->data, area->returned + first, bytes);
    return LKS_OK;
}

lks_status lks_harness_download(lks_harness *harness, lks_error *error)
{
    LKS_TRY(travel_all(harness, true, error));
    lks_harness_release(harness);
    LKS_TRY(lks_harness_finish(harness, harness->stream, error));
    for (size_t i = 0; i < harness->region_count; i++)
        LKS_TRY(
            check_region(&harness->areas[harness->regions[i].memory], &harness->regions[i], error));
    return LKS_OK;
}

static lks_status wait_at_gate(void *context, void *const *data, lks_error *error)
{
    (void)data;
    lks_gate *gate = context;
    for (int tenths = 0; !atomic_load(&gate->open); tenths++) {
        if (pthread_equal(pthread_self(), gate->caller) || tenths == 10 * GATE_PATIENCE_MS)
            return lks_fail(error, LKS_REJECTED,
                            "a call waited for a host function that was still running, but streams "
                            "must advance apart from their caller and each other (PORT-10)");
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    return LKS_OK;
}

lks_status lks_harness_hold(lks_harness *harness, lks_stream *stream, lks_error *error)
{
    harness->gate.caller = pthread_self();
    atomic_store(&harness->gate.open, false);
    return LKS_HARNESS_CALL(harness, host_call, error, stream, wait_at_gate, &harness->gate, NULL,
                            0);
}

void lks_harness_release(lks_harness *harness)
{
    atomic_store(&harness->gate.open, true);
}
