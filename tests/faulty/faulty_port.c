#include "defects.h"

#include "cpu_device.h"
#include "cpu_port.h"
#include "plain.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <lockstep/scalar.h>
#include <stdio.h>
#include <stdlib.h>

/* The loader has copied the table before `open` hears of a defect, so each call looks here. */
static const defect *chosen = &(const defect){0};
#define CALL(name) (chosen->calls.name ? chosen->calls.name : lks_cpu_port()->name)

static _Thread_local bool updated, in_weight_pass;

const defect *defect_at(int index)
{
    const defect *const lists[] = {
        kernel_defects(),   rounding_defects(),      size_defects(),   value_defects(),
        model_defects(),    fused_defects(),         local_defects(),  expert_defects(),
        runtime_defects(),  communication_defects(), memory_defects(), timing_defects(),
        soak_defects(),     engine_defects(),        mesh_defects(),   history_defects(),
        shortcut_defects(),
    };
    for (size_t list = 0; list < LKS_COUNT(lists); list++) {
        for (const defect *one = lists[list]; one->name; one++) {
            if (index-- == 0)
                return one;
        }
    }
    return NULL;
}

/* ---- For defects ---- */

bool has_updated(void)
{
    return updated;
}

void run_right(call *c)
{
    const lks_arithmetic *math = lks_plain_arithmetic(c->launch.profile);
    void *scratch = malloc(lks_plain_scratch_bytes(&c->launch, math) + 1);
    lks_plain_run(&c->launch, c->data, scratch, math);
    free(scratch);
}

int64_t count_of(const call *c, int operand)
{
    return lks_operand_elements(&c->operands[operand]);
}

float get(const call *c, int operand, int64_t i)
{
    const void *data = c->data[operand];
    if (c->operands[operand].type == LKS_I64)
        return lks_fixed_to_float(((const int64_t *)data)[i]);
    return c->operands[operand].type == LKS_BF16 ? lks_bf16_to_float(((const uint16_t *)data)[i])
                                                 : ((const float *)data)[i];
}

void put(call *c, int operand, int64_t i, float value)
{
    if (c->operands[operand].type == LKS_I64)
        (void)lks_fixed_from_float(value, INT64_MAX, (int64_t *)c->data[operand] + i);
    else if (c->operands[operand].type == LKS_BF16)
        ((uint16_t *)c->data[operand])[i] = lks_bf16_from_float(value);
    else
        ((float *)c->data[operand])[i] = value;
}

void run_changed(call *c, int operand, float (*change)(const call *c, int64_t i))
{
    call changed = *c;
    changed.data[operand] =
        malloc((size_t)lks_max((int64_t)lks_operand_span_bytes(&c->operands[operand]), 1));
    for (int64_t i = 0; i < count_of(c, operand); i++)
        put(&changed, operand, i, change(c, i));
    run_right(&changed);
    free(changed.data[operand]);
}

typedef struct faulty_item {
    lks_cpu_item item;
    void (*kernel)(call *c);
    call work;
    int64_t lengths[];
} faulty_item;

static lks_status run_item(lks_cpu_item *item, lks_stream *stream, lks_error *error)
{
    (void)stream, (void)error;
    ((faulty_item *)item)->kernel(&((faulty_item *)item)->work);
    return LKS_OK;
}

lks_status queue_kernel(lks_stream *stream, const lks_launch *launch, void (*kernel)(call *c))
{
    const size_t length_bytes = lks_length_count(launch) * sizeof(int64_t);
    faulty_item *made = calloc(1, sizeof *made + length_bytes);
    if (!made)
        abort();
    call *c = &made->work;
    *c = (call){*launch, .scratch = lks_cpu_address(&launch->scratch), .after_update = updated,
                .in_weight_pass = in_weight_pass};
    c->launch.operands = c->operands;
    c->launch.lengths = length_bytes ? memcpy(made->lengths, launch->lengths, length_bytes) : NULL;
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        c->operands[i] = launch->operands[i];
        c->data[i] = lks_cpu_address(&launch->operands[i]);
    }
    (void)snprintf(c->first_name, sizeof c->first_name, "%s", lks_tensor_name(launch->operands));
    made->item.run = run_item;
    made->kernel = kernel;
    lks_cpu_queue(stream, &made->item);
    return LKS_OK;
}

lks_status change_later(lks_stream *stream, const lks_operand *tensor, int64_t number,
                        void (*change)(call *c))
{
    const lks_launch launch = {.scalars.whole = {number}, .operands = tensor, .operand_count = 1};
    return queue_kernel(stream, &launch, change);
}

void spoil(call *c)
{
    memset(c->data[0], 0, lks_operand_span_bytes(&c->operands[0]));
}

/* ---- The table ---- */

static lks_status open_port(const lks_port_options *options, lks_port_state **port,
                            lks_error *error)
{
    lks_port_options rest = *options;
    for (int i = 0; defect_at(i) && options->setting_count == 1; i++) {
        char setting[128];
        (void)snprintf(setting, sizeof setting, "defect=%s", defect_at(i)->name);
        if (strcmp(options->settings[0], setting) == 0) {
            chosen = defect_at(i);
            rest.setting_count = 0;
        }
    }
    return lks_cpu_port()->open(&rest, port, error);
}

/* Only the feature of the defect's operation, so that a run issues the parts of fused ones. */
static uint64_t features(const lks_port_state *port)
{
    (void)port;
    return chosen->features | (chosen->kernel ? lks_operation_of(chosen->op)->feature : 0);
}

static lks_status device_open(lks_port_state *port, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    updated = in_weight_pass = false;
    return CALL(device_open)(port, host, device, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    const lks_status status = chosen->kernel && launch->op == chosen->op
                                  ? queue_kernel(stream, launch, chosen->kernel)
                                  : CALL(launch)(device, stream, launch, error);
    updated |= launch->op == LKS_OP_ADAMW;
    return status;
}

/* The engine labels a segment with its action: "3W1 model.layers.7". */
static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    (void)device, (void)error;
    if (strcmp(stream->name, "compute") == 0)
        in_weight_pass = label && label[strspn(label, "0123456789")] == 'W';
    return LKS_OK;
}

static void device_abort(lks_device *device)
{
    CALL(device_abort)(device);
}

static lks_status scratch_bytes(const lks_port_state *port, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    return CALL(scratch_bytes)(port, launch, bytes, error);
}

static lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                           lks_buffer **buffer, lks_error *error)
{
    return CALL(allocate)(device, memory, bytes, buffer, error);
}

static void release(lks_device *device, lks_buffer *buffer)
{
    CALL(release)(device, buffer);
}

static lks_status stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    return CALL(stream_open)(device, name, stream, error);
}

static lks_status event_open(lks_device *device, lks_event **event, lks_error *error)
{
    return CALL(event_open)(device, event, error);
}

static lks_status event_record(lks_device *device, lks_stream *stream, lks_event *event,
                               lks_error *error)
{
    return CALL(event_record)(device, stream, event, error);
}

static lks_status stream_wait(lks_device *device, lks_stream *stream, lks_event *event,
                              lks_error *error)
{
    return CALL(stream_wait)(device, stream, event, error);
}

static lks_status event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                             lks_error *error)
{
    return CALL(event_wait)(device, event, milliseconds, error);
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    return CALL(copy)(device, stream, from, to, error);
}

static lks_status host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                            void *context, const lks_operand *operands, uint32_t count,
                            lks_error *error)
{
    return CALL(host_call)(device, stream, function, context, operands, count, error);
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    return CALL(transfer)(device, stream, communicator, transfers, count, error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    return CALL(collective)(device, stream, communicator, kind, from, to, error);
}

const lks_port_table *lks_port_v1(void)
{
    static lks_port_table table;
    table = *lks_cpu_port();
    table.name = "faulty";
    table.open = open_port;
    table.features = features;
    table.device_open = device_open;
    table.device_abort = device_abort;
    table.scratch_bytes = scratch_bytes;
    table.allocate = allocate;
    table.release = release;
    table.stream_open = stream_open;
    table.event_open = event_open;
    table.event_record = event_record;
    table.stream_wait = stream_wait;
    table.event_wait = event_wait;
    table.launch = launch;
    table.copy = copy;
    table.host_call = host_call;
    table.annotate = annotate;
    table.transfer = transfer;
    table.collective = collective;
    return &table;
}
