#include "layer.h"

#include "fail.h"

#include <stdlib.h>

static const lks_port *inner_of(const lks_port_state *layer)
{
    return ((const lks_layer *)layer)->inner;
}

static lks_status refuse_open(const lks_port_options *options, lks_port_state **layer,
                              lks_error *error)
{
    (void)options, (void)layer;
    return lks_fail(error, LKS_BAD_INPUT, "a layer's table cannot be opened: wrap an open port");
}

static void close_layer(lks_port_state *layer)
{
    free(layer);
}

static bool supports(const lks_port_state *layer, lks_profile profile, lks_type compute_type)
{
    return inner_of(layer)->table.supports(inner_of(layer)->state, profile, compute_type);
}

static uint64_t features(const lks_port_state *layer)
{
    return lks_port_features(((const lks_layer *)layer)->inner);
}

static lks_status scratch_bytes(const lks_port_state *layer, const lks_launch *work,
                                uint64_t *bytes, lks_error *error)
{
    return inner_of(layer)->table.scratch_bytes(inner_of(layer)->state, work, bytes, error);
}

lks_status lks_layer_device_open(const lks_port_state *layer, const lks_host *host, size_t bytes,
                                 lks_device **device, lks_error *error)
{
    lks_layer_device *made = calloc(1, bytes);
    if (!made)
        return lks_fail_memory(error);
    made->calls = &inner_of(layer)->table;
    const lks_status status =
        made->calls->device_open(inner_of(layer)->state, host, &made->device, error);
    if (status == LKS_OK)
        *device = (lks_device *)made;
    else
        free(made);
    return status;
}

void lks_layer_device_close(lks_device *device)
{
    lks_layer_device *self = (lks_layer_device *)device;
    self->calls->device_close(self->device);
    free(self);
}

static void device_abort(lks_device *device)
{
    const lks_layer_device *self = (const lks_layer_device *)device;
    self->calls->device_abort(self->device);
}

static void release(lks_device *device, lks_buffer *buffer)
{
    LKS_INNER(device, release, buffer);
}

static lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                           lks_buffer **buffer, lks_error *error)
{
    return LKS_INNER(device, allocate, memory, bytes, buffer, error);
}

static lks_status stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    return LKS_INNER(device, stream_open, name, stream, error);
}

static lks_status event_open(lks_device *device, lks_event **event, lks_error *error)
{
    return LKS_INNER(device, event_open, event, error);
}

static lks_status event_record(lks_device *device, lks_stream *stream, lks_event *event,
                               lks_error *error)
{
    return LKS_INNER(device, event_record, stream, event, error);
}

static lks_status stream_wait(lks_device *device, lks_stream *stream, lks_event *event,
                              lks_error *error)
{
    return LKS_INNER(device, stream_wait, stream, event, error);
}

static lks_status event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                             lks_error *error)
{
    return LKS_INNER(device, event_wait, event, milliseconds, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *work,
                         lks_error *error)
{
    return LKS_INNER(device, launch, stream, work, error);
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    return LKS_INNER(device, copy, stream, from, to, error);
}

static lks_status host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                            void *context, const lks_operand *operands, uint32_t count,
                            lks_error *error)
{
    return LKS_INNER(device, host_call, stream, function, context, operands, count, error);
}

static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    return LKS_INNER(device, annotate, stream, label, error);
}

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    return LKS_INNER(device, communicator_open, ranks, count, communicator, error);
}

static lks_status warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    return LKS_INNER(device, warm_up, communicator, peers, count, error);
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    return LKS_INNER(device, transfer, stream, communicator, transfers, count, error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    return LKS_INNER(device, collective, stream, communicator, kind, from, to, error);
}

lks_status lks_layer_open(const lks_port *inner, size_t state_bytes, lks_port **port,
                          lks_error *error)
{
    lks_port *made = calloc(1, sizeof *made);
    lks_layer *layer = calloc(1, state_bytes);
    if (!made || !layer) {
        free(made);
        free(layer);
        return lks_fail_memory(error);
    }
    layer->inner = inner;
    made->hosted = inner->hosted;
    made->state = (lks_port_state *)layer;
    made->table = (lks_port_table){
        .size = LKS_RELEASED_TABLE_BYTES,
        .version = LKS_PORT_VERSION,
        .name = inner->table.name,
        .open = refuse_open,
        .close = close_layer,
        .supports = supports,
        .scratch_bytes = scratch_bytes,
        .device_close = lks_layer_device_close,
        .device_abort = device_abort,
        .release = release,
        .allocate = allocate,
        .stream_open = stream_open,
        .event_open = event_open,
        .event_record = event_record,
        .stream_wait = stream_wait,
        .event_wait = event_wait,
        .launch = launch,
        .copy = copy,
        .host_call = host_call,
        .annotate = annotate,
        .communicator_open = communicator_open,
        .warm_up = warm_up,
        .transfer = transfer,
        .collective = collective,
        .features = features,
    };
    *port = made;
    return LKS_OK;
}
