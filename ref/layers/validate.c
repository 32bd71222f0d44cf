/* The validate layer's table. Each call is checked, entered in the clocks and passed on with the
 * inner port's handles. */
#include "sizes.h"
#include "validator.h"

#include <string.h>

typedef struct checked_event {
    lks_event *inner;
    bool recorded;
    lks_vector_clock clock;
} checked_event;

typedef struct checked_communicator {
    lks_communicator *inner;
    int32_t members;
    bool warmed;
    bool warm_peers[];
} checked_communicator;

static lks_validator *validator_of(lks_device *device)
{
    return (lks_validator *)device;
}

static lks_checked_stream *stream_of(lks_stream *stream)
{
    return (lks_checked_stream *)stream;
}

/* Every call but closing starts here. */
static lks_status enter(lks_device *device, lks_error *error)
{
    validator_of(device)->operands.count = 0;
    return lks_fault_report(&validator_of(device)->fault, error);
}

/* ---- The device ---- */

static void device_close(lks_device *device)
{
    lks_races_forget(validator_of(device), true);
    lks_pool pool = validator_of(device)->pool; /* host calls may use it until the inner closes */
    lks_layer_device_close(device);
    lks_pool_free(&pool);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    lks_host link;
    lks_device *made = NULL;
    LKS_TRY(lks_sized_read(&link, sizeof link, host, "lks_host", error));
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(lks_validator), &made, error));
    validator_of(made)->host = link;
    const lks_status status = lks_guards_open(validator_of(made), error);
    if (status == LKS_OK)
        *device = made;
    else
        device_close(made);
    return status;
}

static void device_abort(lks_device *device)
{
    lks_validator *self = validator_of(device);
    lks_fault_set(&self->fault, LKS_ABORTED, "the device was aborted: it can only be closed");
    self->inner.calls->device_abort(self->inner.device);
}

/* ---- Streams and events ---- */

static lks_status stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    lks_validator *self = validator_of(device);
    LKS_TRY(enter(device, error));
    if (self->stream_count == LKS_VALIDATED_STREAMS)
        return lks_fail(error, LKS_UNSUPPORTED, "the validate layer follows %d streams at most",
                        LKS_VALIDATED_STREAMS);
    lks_checked_stream *made = &self->streams[self->stream_count];
    made->name = lks_pool_print(&self->pool, "%s", name ? name : "unnamed");
    if (!made->name)
        return lks_fail_memory(error);
    LKS_TRY(LKS_INNER(device, stream_open, name, &made->inner, error));
    made->index = self->stream_count++;
    *stream = (lks_stream *)made;
    return LKS_OK;
}

static lks_status event_open(lks_device *device, lks_event **event, lks_error *error)
{
    LKS_TRY(enter(device, error));
    checked_event *made = LKS_NEW(&validator_of(device)->pool, checked_event, 1);
    if (!made)
        return lks_fail_memory(error);
    LKS_TRY(LKS_INNER(device, event_open, &made->inner, error));
    *event = (lks_event *)made;
    return LKS_OK;
}

static lks_status event_record(lks_device *device, lks_stream *stream, lks_event *event,
                               lks_error *error)
{
    checked_event *checked = (checked_event *)event;
    LKS_TRY(enter(device, error));
    LKS_TRY(LKS_INNER(device, event_record, stream_of(stream)->inner, checked->inner, error));
    checked->recorded = true;
    checked->clock = stream_of(stream)->clock;
    return LKS_OK;
}

static lks_status stream_wait(lks_device *device, lks_stream *stream, lks_event *event,
                              lks_error *error)
{
    const checked_event *checked = (const checked_event *)event;
    LKS_TRY(enter(device, error));
    if (!checked->recorded)
        return lks_fail(error, LKS_REJECTED, "stream %s waits for an event that was never recorded",
                        stream_of(stream)->name);
    LKS_TRY(LKS_INNER(device, stream_wait, stream_of(stream)->inner, checked->inner, error));
    lks_clock_join(&stream_of(stream)->clock, &checked->clock);
    return LKS_OK;
}

static lks_status event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                             lks_error *error)
{
    lks_validator *self = validator_of(device);
    const checked_event *checked = (const checked_event *)event;
    if (self->probe_failed) /* only the inner port knows which events were reached in time */
        return LKS_INNER(device, event_wait, checked->inner, milliseconds, error);
    LKS_TRY(enter(device, error));
    if (!checked->recorded)
        return lks_fail(error, LKS_REJECTED, "the host waits for an event that was never recorded");
    LKS_TRY(LKS_INNER(device, event_wait, checked->inner, milliseconds, error));
    lks_clock_join(&self->host_clock, &checked->clock);
    lks_races_forget(self, false);
    return lks_guards_check(self, error);
}

static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    lks_checked_stream *checked = stream_of(stream);
    LKS_TRY(enter(device, error));
    const size_t before = checked->spans.count;
    if (label) {
        for (const char *letter = label, *end = strchr(label, '\0'); letter <= end; letter++) {
            if (!LKS_PUSH(&validator_of(device)->pool, &checked->spans, letter)) {
                checked->spans.count = before;
                return lks_fail_memory(error);
            }
        }
    } else if (before == 0) {
        return lks_fail(error, LKS_BAD_INPUT, "stream %s has no open span to close", checked->name);
    } else {
        do
            checked->spans.count--;
        while (checked->spans.count > 0 && checked->spans.at[checked->spans.count - 1] != '\0');
    }
    return LKS_INNER(device, annotate, checked->inner, label, error);
}

/* ---- Work ---- */

/* Adds an operand to the current call. */
static lks_status take(lks_device *device, const lks_operand *operand, lks_access access,
                       lks_error *error)
{
    lks_validator *self = validator_of(device);
    lks_operand taken = *operand;
    taken.access = access;
    return LKS_PUSH(&self->pool, &self->operands, &taken) ? LKS_OK : lks_fail_memory(error);
}

/* Checks the current call, and turns its operands into the inner port's. */
static lks_status admit(lks_device *device, lks_stream *stream, const char *call, lks_error *error)
{
    lks_validator *self = validator_of(device);
    LKS_TRY(lks_races_admit(self, stream_of(stream), call, error));
    for (size_t i = 0; i < self->operands.count; i++) {
        lks_operand *operand = &self->operands.at[i];
        if (operand->type != LKS_NO_TYPE) {
            operand->buffer = ((const lks_checked_buffer *)operand->buffer)->inner;
            operand->offset += LKS_GUARD_BYTES;
        }
    }
    return LKS_OK;
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *work,
                         lks_error *error)
{
    lks_validator *self = validator_of(device);
    lks_launch given;
    LKS_TRY(enter(device, error));
    LKS_TRY(lks_sized_read(&given, sizeof given, work, "lks_launch", error));
    LKS_TRY(lks_check_launch_memory(&given, error));
    for (uint32_t i = 0; i < given.operand_count; i++)
        LKS_TRY(take(device, &given.operands[i], given.operands[i].access, error));
    given.scratch.name = given.scratch.name ? given.scratch.name : "its scratch";
    LKS_TRY(take(device, &given.scratch, LKS_WRITE, error));
    LKS_TRY(lks_races_check_overlap(self, lks_launch_name(&given), error));
    LKS_TRY(admit(device, stream, lks_launch_name(&given), error));
    given.operands = self->operands.at;
    given.scratch = self->operands.at[given.operand_count];
    return LKS_INNER(device, launch, stream_of(stream)->inner, &given, error);
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    LKS_TRY(enter(device, error));
    LKS_TRY(lks_check_copy(from, to, error));
    LKS_TRY(take(device, from, LKS_READ, error));
    LKS_TRY(take(device, to, LKS_WRITE, error));
    LKS_TRY(admit(device, stream, "copy", error));
    const lks_operand *inner = validator_of(device)->operands.at;
    return LKS_INNER(device, copy, stream_of(stream)->inner, &inner[0], &inner[1], error);
}

static lks_status host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                            void *context, const lks_operand *operands, uint32_t count,
                            lks_error *error)
{
    LKS_TRY(enter(device, error));
    LKS_TRY(lks_check_host_call(operands, count, error));
    for (uint32_t i = 0; i < count; i++)
        LKS_TRY(take(device, &operands[i], operands[i].access, error));
    LKS_TRY(admit(device, stream, "host_call", error));
    return LKS_INNER(device, host_call, stream_of(stream)->inner, function, context,
                     validator_of(device)->operands.at, count, error);
}

/* ---- Communication ---- */

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    lks_communicator *inner = NULL;
    LKS_TRY(enter(device, error));
    LKS_TRY(LKS_INNER(device, communicator_open, ranks, count, &inner, error));
    checked_communicator *made =
        lks_pool_take(&validator_of(device)->pool, 1, sizeof *made + (size_t)count * sizeof(bool));
    if (!made)
        return lks_fail_memory(error);
    made->inner = inner;
    made->members = count;
    *communicator = (lks_communicator *)made;
    return LKS_OK;
}

static lks_status warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    checked_communicator *group = (checked_communicator *)communicator;
    LKS_TRY(enter(device, error));
    for (int32_t i = 0; i < count; i++) {
        LKS_TRY(lks_check_peer(peers[i], group->members, error));
        group->warm_peers[peers[i]] = true;
    }
    group->warmed = true;
    return LKS_INNER(device, warm_up, group->inner, peers, count, error);
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    lks_validator *self = validator_of(device);
    const checked_communicator *group = (const checked_communicator *)communicator;
    LKS_TRY(enter(device, error));
    LKS_TRY(lks_check_transfers(transfers, count, group->members, error));
    for (uint32_t i = 0; i < count; i++) {
        if (!group->warm_peers[transfers[i].peer])
            return lks_fail(error, LKS_REJECTED, "transfer of %s: warm_up did not list peer %d",
                            lks_tensor_name(&transfers[i].operand), transfers[i].peer);
        LKS_TRY(take(device, &transfers[i].operand, transfers[i].operand.access, error));
    }
    LKS_TRY(admit(device, stream, "transfer", error));
    self->transfers.count = 0;
    for (uint32_t i = 0; i < count; i++) {
        const lks_transfer inner = {transfers[i].peer, self->operands.at[i]};
        if (!LKS_PUSH(&self->pool, &self->transfers, &inner))
            return lks_fail_memory(error);
    }
    return LKS_INNER(device, transfer, stream_of(stream)->inner, group->inner, self->transfers.at,
                     count, error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    const checked_communicator *group = (const checked_communicator *)communicator;
    LKS_TRY(enter(device, error));
    LKS_TRY(lks_check_collective(kind, from, to, group->members, error));
    if (!group->warmed)
        return lks_fail(error, LKS_REJECTED, "%s of %s comes before its communicator's warm_up",
                        lks_collective_name(kind), lks_tensor_name(from));
    LKS_TRY(take(device, from, LKS_READ, error));
    LKS_TRY(take(device, to, LKS_WRITE, error));
    LKS_TRY(admit(device, stream, lks_collective_name(kind), error));
    const lks_operand *inner = validator_of(device)->operands.at;
    return LKS_INNER(device, collective, stream_of(stream)->inner, group->inner, kind, &inner[0],
                     &inner[1], error);
}

lks_status lks_layer_validate(const lks_port *inner, lks_port **port, lks_error *error)
{
    LKS_TRY(lks_layer_open(inner, sizeof(lks_layer), port, error));
    lks_port_table *table = &(*port)->table;
    table->device_open = device_open;
    table->device_close = device_close;
    table->device_abort = device_abort;
    table->allocate = lks_guards_allocate;
    table->release = lks_guards_release;
    table->stream_open = stream_open;
    table->event_open = event_open;
    table->event_record = event_record;
    table->stream_wait = stream_wait;
    table->event_wait = event_wait;
    table->launch = launch;
    table->copy = copy;
    table->host_call = host_call;
    table->annotate = annotate;
    table->communicator_open = communicator_open;
    table->warm_up = warm_up;
    table->transfer = transfer;
    table->collective = collective;
    return LKS_OK;
}
