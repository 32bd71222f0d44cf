/* The fallback layer. What the port declines is carried to the desk, done there by the reference,
 * and carried back, all in the stream's order. */
#include "call_checks.h"
#include "sizes.h"
#include "stand_in.h"

#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Calls are counted by operation, and after those by collective, with transfers as kind 0. */
enum { COUNTS = LKS_OP_END + LKS_ALL_REDUCE + 1 };

typedef struct fallback {
    lks_layer layer;
    const lks_port *reference;
    _Atomic uint64_t calls[COUNTS];
} fallback;

typedef struct fallback_device {
    lks_ferry ferry;
    fallback *layer;
    lks_stand_in computer, talker; /* two, so that no launch waits for another rank */
    lks_event *last_talk;          /* set if the port declines communicators */
    bool has_talked;
    atomic_long unfinished_talks;
} fallback_device;

/* ---- Launches ---- */

static lks_status scratch_bytes(const lks_port_state *layer, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    const fallback *self = (const fallback *)layer;
    const lks_port *inner = self->layer.inner, *reference = self->reference;
    const lks_status status = inner->table.scratch_bytes(inner->state, launch, bytes, error);
    if (status != LKS_UNSUPPORTED)
        return status;
    uint64_t on_host = 0;
    *bytes = 0;
    return reference->table.scratch_bytes(reference->state, launch, &on_host, error);
}

/* Takes the errand. */
static lks_status run_on_desk(lks_route *route, lks_cargo cargo, lks_errand *errand,
                              lks_error *error)
{
    const lks_status status = lks_ferry_fetch(route, cargo, LKS_READ, 0, error);
    if (status != LKS_OK) {
        free(errand);
        return status;
    }
    return lks_ferry_send(route, errand, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    fallback_device *self = (fallback_device *)device;
    const lks_port *inner = self->layer->layer.inner;
    uint64_t bytes = 0;
    if (inner->table.scratch_bytes(inner->state, launch, &bytes, error) != LKS_UNSUPPORTED) {
        const lks_status status = LKS_INNER(device, launch, stream, launch, error);
        if (status != LKS_UNSUPPORTED)
            return status;
    }
    lks_route *route = NULL;
    lks_desk_launch *work = NULL;
    lks_operand placed[LKS_MAX_OPERANDS];
    LKS_TRY(lks_ferry_route(device, stream, &route, error));
    LKS_TRY(lks_desk_launch_new(&self->computer, launch, sizeof *work, &work, error));
    memcpy(placed, work->operands, sizeof placed);
    const lks_cargo cargo = {launch->operands, placed, launch->operand_count};
    self->layer->calls[launch->op]++;
    LKS_TRY(run_on_desk(route, cargo, &work->errand, error));
    return lks_ferry_deliver(route, cargo, error);
}

/* ---- Communication ---- */

typedef struct talk {
    lks_errand errand;
    fallback_device *device;
    lks_communicator *communicator;
    lks_collective kind; /* 0 in a transfer */
    uint32_t count;
    lks_transfer transfers[]; /* or a collective's two operands */
} talk;

static lks_status issue_talk(lks_stand_in *talker, lks_errand *errand, lks_error *error)
{
    talk *work = (talk *)errand;
    for (uint32_t i = 0; i < work->count; i++)
        work->transfers[i].operand.buffer = talker->memory;
    if (work->kind)
        return LKS_INNER(talker, collective, talker->stream, work->communicator, work->kind,
                         &work->transfers[0].operand, &work->transfers[1].operand, error);
    return LKS_INNER(talker, transfer, talker->stream, work->communicator, work->transfers,
                     work->count, error);
}

static lks_status run_talk(lks_errand *errand, unsigned char *desk, /* NOLINT: an errand's */
                           lks_error *error)
{
    (void)desk;
    fallback_device *device = ((talk *)errand)->device;
    LKS_TRY(lks_stand_in_run(&device->talker, errand, errand->desk_bytes, 0, issue_talk, error));
    device->unfinished_talks--;
    return LKS_OK;
}

/* `operands` has room for each transfer's operand, and then for each one's place. */
static lks_status send_talk(lks_route *route, const talk *head, const lks_transfer *transfers,
                            lks_operand *operands, lks_error *error)
{
    fallback_device *self = head->device;
    /* PORT-20 allows one piece at a time, in the order of issue. */
    if (self->has_talked)
        LKS_TRY(LKS_INNER(self, stream_wait, route->stream, self->last_talk, error));
    talk *work = calloc(1, sizeof *work + head->count * sizeof *transfers);
    if (!work)
        return lks_fail_memory(error);
    memcpy(work, head, sizeof *work);
    lks_operand *placed = operands + head->count;
    for (uint32_t i = 0; i < head->count; i++) {
        operands[i] = transfers[i].operand;
        placed[i] = lks_desk_place(&operands[i], &work->errand.desk_bytes);
        work->transfers[i] = (lks_transfer){transfers[i].peer, placed[i]};
    }
    const lks_cargo cargo = {operands, placed, head->count};
    self->layer->calls[LKS_OP_END + head->kind]++;
    self->unfinished_talks++;
    LKS_TRY(run_on_desk(route, cargo, &work->errand, error));
    LKS_TRY(LKS_INNER(self, event_record, route->stream, self->last_talk, error));
    self->has_talked = true;
    return lks_ferry_deliver(route, cargo, error);
}

static lks_status talk_on_desk(lks_device *device, lks_stream *stream,
                               lks_communicator *communicator, lks_collective kind,
                               const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    const talk head = {{.run = run_talk}, (fallback_device *)device, communicator, kind, count};
    lks_route *route = NULL;
    LKS_TRY(lks_ferry_route(device, stream, &route, error));
    for (uint32_t i = 0; i < count; i++) {
        const lks_operand *operand = &transfers[i].operand;
        if (lks_operand_span_bytes(operand) == UINT64_MAX || !lks_operand_is_dense(operand))
            return lks_fail(error, LKS_BAD_INPUT, "%s must be dense", lks_tensor_name(operand));
    }
    lks_operand *operands = calloc(2 * (size_t)count + 1, sizeof *operands);
    if (!operands)
        return lks_fail_memory(error);
    const lks_status status = send_talk(route, &head, transfers, operands, error);
    free(operands);
    return status;
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    if (!((fallback_device *)device)->last_talk)
        return LKS_INNER(device, transfer, stream, communicator, transfers, count, error);
    return talk_on_desk(device, stream, communicator, 0, transfers, count, error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    if (!((fallback_device *)device)->last_talk)
        return LKS_INNER(device, collective, stream, communicator, kind, from, to, error);
    if (!lks_collective_name(kind))
        return lks_fail(error, LKS_BAD_INPUT, "%d is not a kind of collective", kind);
    lks_transfer ends[] = {{0, *from}, {0, *to}};
    ends[0].operand.access = LKS_READ;
    ends[1].operand.access = LKS_WRITE;
    return talk_on_desk(device, stream, communicator, kind, ends, 2, error);
}

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    fallback_device *self = (fallback_device *)device;
    if (!self->last_talk) {
        const lks_status status =
            LKS_INNER(device, communicator_open, ranks, count, communicator, error);
        if (status != LKS_UNSUPPORTED)
            return status;
        LKS_TRY(lks_stand_in_open(&self->talker, error));
        LKS_TRY(LKS_INNER(device, event_open, &self->last_talk, error));
    }
    return LKS_INNER(&self->talker, communicator_open, ranks, count, communicator, error);
}

static lks_status warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    const fallback_device *self = (const fallback_device *)device;
    const lks_layer_device *owner = self->last_talk ? &self->talker.inner : &self->ferry.inner;
    return LKS_INNER(owner, warm_up, communicator, peers, count, error);
}

/* ---- The layer ---- */

static void device_close(lks_device *device)
{
    fallback_device *self = (fallback_device *)device;
    if (self->unfinished_talks > 0) /* PORT-7 */
        self->ferry.inner.calls->device_abort(self->ferry.inner.device);
    lks_ferry_close(device);
    lks_stand_in_close(&self->computer);
    lks_stand_in_close(&self->talker);
    free(self);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    lks_device *made = NULL;
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(fallback_device), &made, error));
    fallback_device *self = (fallback_device *)made;
    self->layer = (fallback *)layer;
    lks_stand_in_start(&self->computer, self->layer->reference, host);
    lks_stand_in_start(&self->talker, self->layer->reference, host);
    const lks_status status = lks_ferry_open(made, error);
    if (status == LKS_OK)
        *device = made;
    else
        device_close(made);
    return status;
}

lks_status lks_layer_fallback(const lks_port *inner, const lks_port *reference, lks_port **port,
                              lks_error *error)
{
    LKS_TRY(lks_layer_open(inner, sizeof(fallback), port, error));
    ((fallback *)(*port)->state)->reference = reference;
    lks_port_table *table = &(*port)->table;
    table->scratch_bytes = scratch_bytes;
    table->device_open = device_open;
    table->device_close = device_close;
    table->stream_open = lks_ferry_stream_open;
    table->launch = launch;
    table->communicator_open = communicator_open;
    table->warm_up = warm_up;
    table->transfer = transfer;
    table->collective = collective;
    return LKS_OK;
}

static const char *name_of_count(int place)
{
    if (place < LKS_OP_END)
        return lks_op_name((lks_op)place);
    return place == LKS_OP_END ? "transfer"
                               : lks_collective_name((lks_collective)(place - LKS_OP_END));
}

lks_status lks_fallback_take(const lks_port *port, lks_fallen_back *record, lks_error *error)
{
    if (port->table.launch != launch)
        return lks_fail(error, LKS_BAD_INPUT, "only a port from lks_layer_fallback has a record");
    fallback *self = (fallback *)port->state;
    lks_fallen_back found = {.size = sizeof found, .runtime = port->hosted};
    size_t used = 0;
    for (int place = 0; place < COUNTS; place++) {
        const uint64_t calls = atomic_exchange(&self->calls[place], 0);
        if (calls > 0)
            used += (size_t)snprintf(found.names + used, sizeof found.names - used, "%s%s",
                                     used ? ", " : "", name_of_count(place));
        found.calls += calls;
    }
    lks_sized_write(record, &found, sizeof found);
    return LKS_OK;
}
