#include "ferry.h"

#include "sizes.h"

#include <lockstep/operand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW_BYTES = 32 << 10, DESK_ALIGNMENT = 256 };

/* ---- Routes ---- */

lks_status lks_ferry_open(lks_device *device, lks_error *error)
{
    lks_ferry *ferry = (lks_ferry *)device;
    return LKS_INNER(device, allocate, LKS_MEMORY_LOCKED, LKS_FERRY_STREAMS * WINDOW_BYTES,
                     &ferry->windows, error);
}

static void drop_first_errand(lks_route *route)
{
    lks_errand *errand = route->first;
    route->first = errand->next;
    free(errand);
}

void lks_ferry_close(lks_device *device)
{
    lks_ferry *ferry = (lks_ferry *)device;
    ferry->inner.calls->device_close(ferry->inner.device);
    for (uint32_t i = 0; i < ferry->route_count; i++) {
        while (ferry->routes[i]->first)
            drop_first_errand(ferry->routes[i]);
        free(ferry->routes[i]->desk);
        free(ferry->routes[i]);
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

lks_status lks_ferry_stream_open(lks_device *device, const char *name, lks_stream **stream,
                                 lks_error *error)
{
    lks_ferry *ferry = (lks_ferry *)device;
    if (ferry->route_count == LKS_FERRY_STREAMS)
        return lks_fail(error, LKS_UNSUPPORTED,
                        "shadowing, fallback and digests follow at most %d streams a device",
                        LKS_FERRY_STREAMS);
    LKS_TRY(LKS_INNER(device, stream_open, name, stream, error));
    lks_route *route = calloc(1, sizeof *route);
    if (!route)
        return lks_fail_memory(error);
    const lks_operand windows = {.buffer = ferry->windows, .name = "a layer's window"};
    route->device = device;
    route->stream = *stream;
    route->window =
        bytes_of(&windows, ferry->route_count * WINDOW_BYTES, WINDOW_BYTES, LKS_ACCUMULATE);
    (void)snprintf(route->name, sizeof route->name, "%s", name ? name : "unnamed");
    ferry->routes[ferry->route_count++] = route;
    return LKS_OK;
}

lks_status lks_ferry_route(lks_device *device, lks_stream *stream, lks_route **route,
                           lks_error *error)
{
    const lks_ferry *ferry = (const lks_ferry *)device;
    for (uint32_t i = 0; i < ferry->route_count; i++) {
        *route = ferry->routes[i];
        if ((*route)->stream == stream)
            return LKS_OK;
    }
    return lks_fail(error, LKS_BAD_INPUT, "the stream is not one of this device's");
}

lks_status lks_ferry_annotate(lks_device *device, lks_stream *stream, const char *label,
                              lks_error *error)
{
    lks_route *route = NULL;
    LKS_TRY(lks_ferry_route(device, stream, &route, error));
    LKS_TRY(LKS_INNER(device, annotate, stream, label, error));
    if (label && route->depth < LKS_FERRY_SPANS)
        (void)snprintf(route->spans[route->depth], LKS_LABEL_BYTES, "%s", label);
    if (label)
        route->depth++;
    else if (route->depth > 0)
        route->depth--;
    return LKS_OK;
}

void lks_route_spans(const lks_route *route, char *text, size_t capacity)
{
    text[0] = '\0';
    for (size_t i = 0, used = 0; i < route->depth && i < LKS_FERRY_SPANS && used < capacity; i++)
        used +=
            (size_t)snprintf(text + used, capacity - used, "%s%s", i ? " > " : "", route->spans[i]);
}

/* ---- Errands ---- */

static lks_status widen_desk(lks_route *route, uint64_t bytes, lks_error *error)
{
    if (route->desk && bytes <= route->desk_bytes)
        return LKS_OK;
    unsigned char *desk = realloc(route->desk, 2 * bytes + 1);
    if (!desk)
        return lks_fail_memory(error);
    route->desk = desk;
    route->desk_bytes = 2 * bytes;
    return LKS_OK;
}

static lks_status run_errand(void *context, void *const *data, lks_error *error)
{
    lks_errand *errand = context;
    errand->window = data[0];
    lks_status status = widen_desk(errand->route, errand->desk_bytes, error);
    if (status == LKS_OK)
        status = errand->run(errand, errand->route->desk, error);
    errand->done = true;
    return status;
}

lks_status lks_ferry_send(lks_route *route, lks_errand *errand, lks_error *error)
{
    if (!errand)
        return lks_fail_memory(error);
    while (route->first && route->first->done)
        drop_first_errand(route);
    errand->route = route;
    *(route->first ? &route->last->next : &route->first) = errand;
    route->last = errand;
    return LKS_INNER(route->device, host_call, route->stream, run_errand, errand, &route->window, 1,
                     error);
}

/* ---- Carrying ---- */

static uint64_t span_of(const lks_operand *operand)
{
    return operand->type == LKS_NO_TYPE ? 0 : lks_operand_span_bytes(operand);
}

lks_operand lks_desk_place(const lks_operand *operand, uint64_t *end)
{
    lks_operand placed = *operand;
    placed.buffer = NULL;
    placed.name = NULL;
    placed.offset = *end;
    *end += (uint64_t)lks_round_up((int64_t)span_of(operand), DESK_ALIGNMENT);
    return placed;
}

/* One load of the window: these bytes of the desk. */
typedef struct crossing {
    lks_errand errand;
    uint64_t first, count;
    bool to_desk;
} crossing;

static lks_status cross(lks_errand *errand, unsigned char *desk, lks_error *error)
{
    (void)error;
    const crossing *load = (const crossing *)errand;
    if (load->to_desk)
        memcpy(desk + load->first, errand->window, load->count);
    else
        memcpy(errand->window, desk + load->first, load->count);
    return LKS_OK;
}

static lks_status send_crossing(lks_route *route, uint64_t first, uint64_t count, bool to_desk,
                                lks_error *error)
{
    crossing *load = calloc(1, sizeof *load);
    if (load)
        *load = (crossing){{.run = cross, .desk_bytes = first + count}, first, count, to_desk};
    return lks_ferry_send(route, (lks_errand *)load, error);
}

/* Copies between the window and what the operands have in desk bytes `first` to `end`. */
static lks_status copy_pieces(lks_route *route, lks_cargo cargo, lks_access access, int64_t first,
                              int64_t end, bool to_desk, lks_error *error)
{
    for (uint32_t i = 0; i < cargo.count; i++) {
        const int64_t place = (int64_t)cargo.placed[i].offset;
        const int64_t from = lks_max(first, place);
        const int64_t count = lks_min(end, place + (int64_t)span_of(&cargo.placed[i])) - from;
        if (count <= 0 || !(cargo.placed[i].access & access))
            continue;
        const lks_operand tensor = bytes_of(&cargo.operands[i], (uint64_t)(from - place),
                                            (uint64_t)count, to_desk ? LKS_READ : LKS_WRITE);
        const lks_operand window = bytes_of(&route->window, (uint64_t)(from - first),
                                            (uint64_t)count, to_desk ? LKS_WRITE : LKS_READ);
        LKS_TRY(LKS_INNER(route->device, copy, route->stream, to_desk ? &tensor : &window,
                          to_desk ? &window : &tensor, error));
    }
    return LKS_OK;
}

static lks_status carry(lks_route *route, lks_cargo cargo, lks_access access, uint64_t shift,
                        bool to_desk, lks_error *error)
{
    int64_t first = INT64_MAX, end = 0;
    for (uint32_t i = 0; i < cargo.count; i++) {
        const lks_operand *placed = &cargo.placed[i];
        if (span_of(placed) > 0 && (placed->access & access)) {
            first = lks_min(first, (int64_t)placed->offset);
            end = (int64_t)(placed->offset + span_of(placed));
        }
    }
    for (; first < end; first += WINDOW_BYTES) {
        const int64_t count = lks_min(end - first, WINDOW_BYTES);
        if (to_desk)
            LKS_TRY(copy_pieces(route, cargo, access, first, first + count, true, error));
        LKS_TRY(send_crossing(route, (uint64_t)first + shift, (uint64_t)count, to_desk, error));
        if (!to_desk)
            LKS_TRY(copy_pieces(route, cargo, access, first, first + count, false, error));
    }
    return LKS_OK;
}

lks_status lks_ferry_fetch(lks_route *route, lks_cargo cargo, lks_access access, uint64_t shift,
                           lks_error *error)
{
    return carry(route, cargo, access, shift, true, error);
}

lks_status lks_ferry_deliver(lks_route *route, lks_cargo cargo, lks_error *error)
{
    return carry(route, cargo, LKS_WRITE, 0, false, error);
}
