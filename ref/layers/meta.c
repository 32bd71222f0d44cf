/* The meta layer: a device that accepts everything and does nothing, for planning. */
#include "layer.h"
#include "pool.h"

#include <stdlib.h>

/* A device is a pool of handles, which only have to differ from each other. */
static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    (void)layer, (void)host;
    lks_pool *handles = calloc(1, sizeof *handles);
    *device = (lks_device *)handles;
    return handles ? LKS_OK : lks_fail_memory(error);
}

static void device_close(lks_device *device)
{
    lks_pool_free((lks_pool *)device);
    free(device);
}

static void *new_handle(lks_device *device)
{
    return lks_pool_take((lks_pool *)device, 1, 1);
}

static void device_abort(lks_device *device)
{
    (void)device;
}

static void release(lks_device *device, lks_buffer *buffer)
{
    (void)device, (void)buffer;
}

static lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                           lks_buffer **buffer, lks_error *error)
{
    (void)memory, (void)bytes;
    *buffer = new_handle(device);
    return *buffer ? LKS_OK : lks_fail_memory(error);
}

static lks_status stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    (void)name;
    *stream = new_handle(device);
    return *stream ? LKS_OK : lks_fail_memory(error);
}

static lks_status event_open(lks_device *device, lks_event **event, lks_error *error)
{
    *event = new_handle(device);
    return *event ? LKS_OK : lks_fail_memory(error);
}

static lks_status use_event(lks_device *device, lks_stream *stream, lks_event *event,
                            lks_error *error)
{
    (void)device, (void)stream, (void)event, (void)error;
    return LKS_OK;
}

static lks_status event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                             lks_error *error)
{
    (void)device, (void)event, (void)milliseconds, (void)error;
    return LKS_OK;
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *work,
                         lks_error *error)
{
    (void)device, (void)stream, (void)work, (void)error;
    return LKS_OK;
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    (void)device, (void)stream, (void)from, (void)to, (void)error;
    return LKS_OK;
}

static lks_status host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                            void *context, const lks_operand *operands, uint32_t count,
                            lks_error *error)
{
    (void)device, (void)stream, (void)function, (void)context, (void)operands, (void)count,
        (void)error;
    return LKS_OK;
}

static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    (void)device, (void)stream, (void)label, (void)error;
    return LKS_OK;
}

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    (void)ranks, (void)count;
    *communicator = new_handle(device);
    return *communicator ? LKS_OK : lks_fail_memory(error);
}

static lks_status warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    (void)device, (void)communicator, (void)peers, (void)count, (void)error;
    return LKS_OK;
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    (void)device, (void)stream, (void)communicator, (void)transfers, (void)count, (void)error;
    return LKS_OK;
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    (void)device, (void)stream, (void)communicator, (void)kind, (void)from, (void)to, (void)error;
    return LKS_OK;
}

lks_status lks_layer_meta(const lks_port *inner, lks_port **port, lks_error *error)
{
    LKS_TRY(lks_layer_open(inner, sizeof(lks_layer), port, error));
    lks_port_table *table = &(*port)->table;
    table->device_open = device_open;
    table->device_close = device_close;
    table->device_abort = device_abort;
    table->release = release;
    table->allocate = allocate;
    table->stream_open = stream_open;
    table->event_open = event_open;
    table->event_record = use_event;
    table->stream_wait = use_event;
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
