/* The fallback layer. What the port declines is carried to the host buffer, done there by the
 * reference, and carried back, all in the stream's order. */
#include "call_checks.h"
#include "reference_device.h"
#include "sizes.h"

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
    lks_staging staging;
    fallback *layer;
    lks_reference_device for_launches,
        for_messages;        /* two, so that no launch waits for another rank */
    lks_event *last_message; /* set if the port declines communicators */
    bool has_communicated;
    atomic_long unfinished_messages;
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

/* Takes the task. */
static lks_status run_on_host(lks_staged_stream *staged, lks_placed_operands moved,
                              lks_host_task *task, lks_error *error)
{
    const lks_status status = lks_staging_download(staged, moved, LKS_READ, 0, error);
    if (status != LKS_OK) {
        free(task);
        return status;
    }
    return lks_staging_queue(staged, task, error);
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
    lks_staged_stream *staged = NULL;
    lks_host_launch *work = NULL;
    lks_operand placed[LKS_MAX_OPERANDS];
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    LKS_TRY(lks_host_launch_new(&self->for_launches, launch, sizeof *work, &work, error));
    memcpy(placed, work->operands, sizeof placed);
    const lks_placed_operands moved = {launch->operands, placed, launch->operand_count};
    self->layer->calls[launch->op]++;
    LKS_TRY(run_on_host(staged, moved, &work->task, error));
    return lks_staging_upload(staged, moved, error);
}

/* ---- Communication ---- */

typedef struct message {
    lks_host_task task;
    fallback_device *device;
    lks_communicator *communicator;
    lks_collective kind; /* 0 in a transfer */
    uint32_t count;
    lks_transfer transfers[]; /* or a collective's two operands */
} message;

static lks_status issue_message(lks_reference_device *for_messages, lks_host_task *task,
                                lks_error *error)
{
    message *work = (message *)task;
    for (uint32_t i = 0; i < work->count; i++)
        work->transfers[i].operand.buffer = for_messages->memory;
    if (work->kind)
        return LKS_INNER(for_messages, collective, for_messages->stream, work->communicator,
                         work->kind, &work->transfers[0].operand, &work->transfers[1].operand,
                         error);
    return LKS_INNER(for_messages, transfer, for_messages->stream, work->communicator,
                     work->transfers, work->count, error);
}

static lks_status run_message(lks_host_task *task,
                              unsigned char *host_buffer, /* NOLINT: a task's */
                              lks_error *error)
{
    (void)host_buffer;
    fallback_device *device = ((message *)task)->device;
    LKS_TRY(lks_reference_device_run(&device->for_messages, task, task->host_bytes, 0,
                                     issue_message, error));
    device->unfinished_messages--;
    return LKS_OK;
}

/* `operands` has room for each transfer's operand, and then for each one's place. */
static lks_status queue_message(lks_staged_stream *staged, const message *head,
                                const lks_transfer *transfers, lks_operand *operands,
                                lks_error *error)
{
    fallback_device *self = head->device;
    /* PORT-20 allows one piece at a time, in the order of issue. */
    if (self->has_communicated)
        LKS_TRY(LKS_INNER(self, stream_wait, staged->stream, self->last_message, error));
    message *work = calloc(1, sizeof *work + head->count * sizeof *transfers);
    if (!work)
        return lks_fail_memory(error);
    memcpy(work, head, sizeof *work);
    lks_operand *placed = operands + head->count;
    for (uint32_t i = 0; i < head->count; i++) {
        operands[i] = transfers[i].operand;
        placed[i] = lks_host_buffer_place(&operands[i], &work->task.host_bytes);
        work->transfers[i] = (lks_transfer){transfers[i].peer, placed[i]};
    }
    const lks_placed_operands moved = {operands, placed, head->count};
    self->layer->calls[LKS_OP_END + head->kind]++;
    self->unfinished_messages++;
    LKS_TRY(run_on_host(staged, moved, &work->task, error));
    LKS_TRY(LKS_INNER(self, event_record, staged->stream, self->last_message, error));
    self->has_communicated = true;
    return lks_staging_upload(staged, moved, error);
}

static lks_status communicate_on_host(lks_device *device, lks_stream *stream,
                                      lks_communicator *communicator, lks_collective kind,
                                      const lks_transfer *transfers, uint32_t count,
                                      lks_error *error)
{
    const message head = {
        {.run = run_message}, (fallback_device *)device, communicator, kind, count};
    lks_staged_stream *staged = NULL;
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    for (uint32_t i = 0; i < count; i++) {
        const lks_operand *operand = &transfers[i].operand;
        if (lks_operand_span_bytes(operand) == UINT64_MAX || !lks_operand_is_dense(operand))
            return lks_fail(error, LKS_BAD_INPUT, "%s must be dense", lks_tensor_name(operand));
    }
    lks_operand *operands = calloc(2 * (size_t)count + 1, sizeof *operands);
    if (!operands)
        return lks_fail_memory(error);
    const lks_status status = queue_message(staged, &head, transfers, operands, error);
    free(operands);
    return status;
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    if (!((fallback_device *)device)->last_message)
        return LKS_INNER(device, transfer, stream, communicator, transfers, count, error);
    return communicate_on_host(device, stream, communicator, 0, transfers, count, error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    if (!((fallback_device *)device)->last_message)
        return LKS_INNER(device, collective, stream, communicator, kind, from, to, error);
    if (!lks_collective_name(kind))
        return lks_fail(error, LKS_BAD_INPUT, "%d is not a kind of collective", kind);
    lks_transfer ends[] = {{0, *from}, {0, *to}};
    ends[0].operand.access = LKS_READ;
    ends[1].operand.access = LKS_WRITE;
    return communicate_on_host(device, stream, communicator, kind, ends, 2, error);
}

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    fallback_device *self = (fallback_device *)device;
    if (!self->last_message) {
        const lks_status status =
            LKS_INNER(device, communicator_open, ranks, count, communicator, error);
        if (status != LKS_UNSUPPORTED)
            return status;
        LKS_TRY(lks_reference_device_open(&self->for_messages, error));
        LKS_TRY(LKS_INNER(device, event_open, &self->last_message, error));
    }
    return LKS_INNER(&self->for_messages, communicator_open, ranks, count, communicator, error);
}

static lks_status warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    const fallback_device *self = (const fallback_device *)device;
    const lks_layer_device *owner =
        self->last_message ? &self->for_messages.inner : &self->staging.inner;
    return LKS_INNER(owner, warm_up, communicator, peers, count, error);
}

/* ---- The layer ---- */

static void device_close(lks_device *device)
{
    fallback_device *self = (fallback_device *)device;
    if (self->unfinished_messages > 0) /* PORT-7 */
        self->staging.inner.calls->device_abort(self->staging.inner.device);
    lks_staging_close(device);
    lks_reference_device_close(&self->for_launches);
    lks_reference_device_close(&self->for_messages);
    free(self);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    lks_device *made = NULL;
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(fallback_device), &made, error));
    fallback_device *self = (fallback_device *)made;
    self->layer = (fallback *)layer;
    lks_reference_device_start(&self->for_launches, self->layer->reference, host);
    lks_reference_device_start(&self->for_messages, self->layer->reference, host);
    const lks_status status = lks_staging_open(made, LKS_SMALL_WINDOW_BYTES, error);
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
    table->stream_open = lks_staging_stream_open;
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
