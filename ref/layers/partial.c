/* A hosted port is one without a runtime. It lives on a device of the CPU port, whose streams call
 * its launches, transfers and collectives when they get there, on the host's addresses. */
#include "partial.h"

#include "cpu_device.h"
#include "cpu_port.h"
#include "sizes.h"

#include <stdlib.h>
#include <string.h>

/* ---- Declining ---- */

/* NOLINTBEGIN(readability-non-const-parameter): the table's signature */
static lks_status no_scratch(const lks_port_state *port, const lks_launch *launch, uint64_t *bytes,
                             lks_error *error)
{
    (void)port, (void)bytes;
    return lks_fail(error, LKS_UNSUPPORTED, "the port has no %s kernel", lks_launch_name(launch));
}
/* NOLINTEND(readability-non-const-parameter) */

static lks_status no_launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                            lks_error *error)
{
    (void)device, (void)stream;
    return no_scratch(NULL, launch, NULL, error);
}

static lks_status no_communicator(lks_device *device, const int32_t *ranks, int32_t count,
                                  lks_communicator **communicator, lks_error *error)
{
    (void)device, (void)ranks, (void)count, (void)communicator;
    return lks_fail(error, LKS_UNSUPPORTED, "the port has no communication");
}

static uint64_t no_features(const lks_port_state *port)
{
    (void)port;
    return 0;
}

/* The other calls of communication stay unset: nobody has a communicator to give them. */
void lks_table_decline_unset(lks_port_table *table)
{
    if (!table->launch) {
        table->scratch_bytes = no_scratch;
        table->launch = no_launch;
    }
    if (!table->communicator_open)
        table->communicator_open = no_communicator;
    if (!table->features)
        table->features = no_features;
}

/* ---- A hosted port's work ---- */

typedef struct hosting {
    lks_layer layer;
    lks_port *cpu;
    lks_port_table hosted;
    lks_port_state *state;
} hosting;

typedef struct hosted_device {
    lks_layer_device inner;
    const hosting *port;
    lks_device *own;
    lks_event last_message;
} hosted_device;

typedef struct hosted_item {
    lks_cpu_item item;
    const hosted_device *device;
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
    lks_communicator *communicator;
    lks_collective kind;
    uint32_t count;
    lks_transfer transfers[]; /* or a launch's lengths */
} hosted_item;

static lks_operand on_host(lks_operand operand)
{
    operand.buffer = operand.type == LKS_NO_TYPE ? NULL : (lks_buffer *)operand.buffer->data;
    operand.name = NULL;
    return operand;
}

static lks_status run_item(lks_cpu_item *item, lks_stream *stream, lks_error *error)
{
    (void)stream;
    const hosted_item *work = (const hosted_item *)item;
    const lks_port_table *hosted = &work->device->port->hosted;
    lks_device *own = work->device->own;
    lks_error_set(error, "a call of the port failed, and gave no cause");
    if (work->launch.size)
        return hosted->launch(own, NULL, &work->launch, error);
    if (work->kind)
        return hosted->collective(own, NULL, work->communicator, work->kind, &work->operands[0],
                                  &work->operands[1], error);
    return hosted->transfer(own, NULL, work->communicator, work->transfers, work->count, error);
}

static hosted_item *new_item(lks_device *device, size_t extra_bytes)
{
    hosted_item *work = calloc(1, sizeof *work + extra_bytes);
    if (work) {
        work->item.run = run_item;
        work->device = (const hosted_device *)device;
    }
    return work;
}

static lks_status scratch_bytes(const lks_port_state *layer, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    const hosting *port = (const hosting *)layer;
    LKS_TRY(lks_cpu_scratch_bytes(port->cpu->state, launch, bytes, error)); /* NUM-17 */
    return port->hosted.scratch_bytes(port->state, launch, bytes, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    uint64_t bytes = 0;
    LKS_TRY(scratch_bytes((const lks_port_state *)((hosted_device *)device)->port, launch, &bytes,
                          error));
    LKS_TRY(lks_check_launch_memory(launch, error));
    const size_t length_bytes = lks_length_count(launch) * sizeof(int64_t);
    hosted_item *work = new_item(device, length_bytes);
    if (!work)
        return lks_fail_memory(error);
    for (uint32_t i = 0; i < launch->operand_count; i++)
        work->operands[i] = on_host(launch->operands[i]);
    work->launch = *launch;
    work->launch.operands = work->operands;
    work->launch.scratch = on_host(launch->scratch);
    work->launch.lengths =
        length_bytes ? memcpy(work->transfers, launch->lengths, length_bytes) : NULL;
    lks_cpu_queue(stream, &work->item);
    return LKS_OK;
}

/* One piece at a time, in the order of issue (PORT-20). */
static void queue_message(lks_device *device, lks_stream *stream, hosted_item *work)
{
    hosted_device *self = (hosted_device *)device;
    work->item.after = self->last_message;
    self->last_message = lks_cpu_queue(stream, &work->item);
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    hosted_item *work = new_item(device, count * sizeof *transfers);
    if (!work)
        return lks_fail_memory(error);
    work->communicator = communicator;
    work->count = count;
    for (uint32_t i = 0; i < count; i++)
        work->transfers[i] = (lks_transfer){transfers[i].peer, on_host(transfers[i].operand)};
    queue_message(device, stream, work);
    return LKS_OK;
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    if (!lks_collective_name(kind))
        return lks_fail(error, LKS_BAD_INPUT, "%d is not a kind of collective", kind);
    hosted_item *work = new_item(device, 0);
    if (!work)
        return lks_fail_memory(error);
    work->communicator = communicator;
    work->kind = kind;
    work->operands[0] = on_host(*from);
    work->operands[1] = on_host(*to);
    queue_message(device, stream, work);
    return LKS_OK;
}

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    const hosted_device *self = (const hosted_device *)device;
    return self->port->hosted.communicator_open(self->own, ranks, count, communicator, error);
}

static lks_status warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    const hosted_device *self = (const hosted_device *)device;
    return self->port->hosted.warm_up(self->own, communicator, peers, count, error);
}

/* ---- A hosted port's life ---- */

static bool supports(const lks_port_state *layer, lks_profile profile, lks_type compute_type)
{
    const hosting *port = (const hosting *)layer;
    return port->hosted.supports(port->state, profile, compute_type);
}

static uint64_t features(const lks_port_state *layer)
{
    const hosting *port = (const hosting *)layer;
    return port->hosted.features(port->state);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    const hosting *port = (const hosting *)layer;
    lks_device *made = NULL;
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(hosted_device), &made, error));
    hosted_device *self = (hosted_device *)made;
    self->port = port;
    const lks_status status = port->hosted.device_open
                                  ? port->hosted.device_open(port->state, host, &self->own, error)
                                  : LKS_OK;
    if (status == LKS_OK)
        *device = made;
    else
        lks_layer_device_close(made);
    return status;
}

static void device_close(lks_device *device)
{
    const hosted_device self = *(hosted_device *)device;
    if (!lks_cpu_reached(self.inner.device, self.last_message)) /* PORT-7 */
        self.inner.calls->device_abort(self.inner.device);
    lks_layer_device_close(device);
    if (self.port->hosted.device_close)
        self.port->hosted.device_close(self.own);
}

static void close_hosting(lks_port_state *layer)
{
    hosting *port = (hosting *)layer;
    if (port->hosted.close)
        port->hosted.close(port->state);
    lks_port_close(port->cpu);
    free(port);
}

static lks_status open_hosted(hosting *port, const lks_port_table *table,
                              const lks_port_options *options, lks_error *error)
{
    if (table->open)
        LKS_TRY(table->open(options, &port->state, error));
    else if (options->setting_count > 0) /* PORT-3 */
        return lks_fail(error, LKS_BAD_INPUT, "the port %s has no setting \"%.*s\"", table->name,
                        (int)strcspn(options->settings[0], "="), options->settings[0]);
    port->hosted = *table;
    lks_table_decline_unset(&port->hosted);
    return LKS_OK;
}

lks_status lks_hosted_open(const lks_port_table *table, const lks_port_options *options,
                           lks_port **port, lks_error *error)
{
    lks_port *cpu = NULL, *made = NULL;
    LKS_TRY(lks_port_open_table(lks_cpu_port(), NULL, &cpu, error));
    lks_status status = lks_layer_open(cpu, sizeof(hosting), &made, error);
    if (status != LKS_OK) {
        lks_port_close(cpu);
        return status;
    }
    ((hosting *)made->state)->cpu = cpu;
    made->hosted = true;
    made->table.name = table->name;
    made->table.close = close_hosting;
    made->table.supports = supports;
    made->table.features = features;
    made->table.scratch_bytes = scratch_bytes;
    made->table.device_open = device_open;
    made->table.device_close = device_close;
    made->table.launch = launch;
    made->table.communicator_open = communicator_open;
    made->table.warm_up = warm_up;
    made->table.transfer = transfer;
    made->table.collective = collective;
    status = open_hosted((hosting *)made->state, table, options, error);
    if (status == LKS_OK)
        *port = made;
    else
        lks_port_close(made);
    return status;
}
