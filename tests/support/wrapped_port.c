#include "wrapped_port.h"

#include "fail.h"
#include "layer.h"
#include "testing.h"

#include <lockstep/operand.h>

enum { MAX_RANKS = 64, MAX_LAST_EVENTS = 16 };

typedef struct tally {
    port_mischief mischief;
    port_counts counts;
    const lks_event *last_events[MAX_LAST_EVENTS]; /* recorded since the last work */
    size_t last_event_count;
} tally;

typedef struct wrapper {
    lks_layer layer;
    uint64_t features;
    tally ranks[MAX_RANKS];
} wrapper;

typedef struct wrapped_device {
    lks_layer_device inner;
    tally *tally;
} wrapped_device;

static tally *tally_of(lks_device *device)
{
    return ((wrapped_device *)device)->tally;
}

static lks_status admit(tally *rank, port_call call, lks_error *error)
{
    rank->counts.calls[call]++;
    if (call == CALL_LAUNCH || call == CALL_COPY || call == CALL_HOST_CALL ||
        call == CALL_TRANSFER || call == CALL_COLLECTIVE)
        rank->last_event_count = 0;
    if (++rank->counts.total != rank->mischief.fail_call)
        return LKS_OK;
    rank->counts.failed = true;
    return lks_fail(error, LKS_FAILED, INJECTED_FAILURE);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    if (host->rank >= MAX_RANKS)
        return lks_fail(error, LKS_UNSUPPORTED, "the wrapper counts %d ranks", MAX_RANKS);
    tally *rank = &((wrapper *)layer)->ranks[host->rank];
    LKS_TRY(admit(rank, CALL_DEVICE_OPEN, error));
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(wrapped_device), device, error));
    ((wrapped_device *)*device)->tally = rank;
    return LKS_OK;
}

static lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                           lks_buffer **buffer, lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_ALLOCATE, error));
    return LKS_INNER(device, allocate, memory, bytes, buffer, error);
}

static lks_status stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_STREAM_OPEN, error));
    return LKS_INNER(device, stream_open, name, stream, error);
}

static lks_status event_open(lks_device *device, lks_event **event, lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_EVENT_OPEN, error));
    return LKS_INNER(device, event_open, event, error);
}

static lks_status event_record(lks_device *device, lks_stream *stream, lks_event *event,
                               lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_EVENT_RECORD, error));
    tally *rank = tally_of(device);
    if (rank->last_event_count < MAX_LAST_EVENTS)
        rank->last_events[rank->last_event_count++] = event;
    return LKS_INNER(device, event_record, stream, event, error);
}

static lks_status stream_wait(lks_device *device, lks_stream *stream, lks_event *event,
                              lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_STREAM_WAIT, error));
    tally *rank = tally_of(device);
    if (rank->counts.calls[CALL_STREAM_WAIT] == rank->mischief.drop_wait) {
        rank->counts.dropped = true;
        return LKS_OK;
    }
    return LKS_INNER(device, stream_wait, stream, event, error);
}

static lks_status event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                             lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_EVENT_WAIT, error));
    tally *rank = tally_of(device);
    for (size_t i = 0; i < rank->last_event_count; i++) {
        if (rank->last_events[i] == event) {
            rank->counts.stops++;
            rank->last_event_count = 0;
        }
    }
    return LKS_INNER(device, event_wait, event, milliseconds, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *work,
                         lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_LAUNCH, error));
    if (lks_operation_of(work->op))
        tally_of(device)->counts.launches[work->op]++;
    for (const lks_operand *at = work->operands; at < work->operands + work->operand_count; at++)
        tally_of(device)->counts.operand_bytes +=
            lks_operand_span_bytes(at) * (at->access == LKS_ACCUMULATE ? 2 : 1);
    return LKS_INNER(device, launch, stream, work, error);
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_COPY, error));
    return LKS_INNER(device, copy, stream, from, to, error);
}

static lks_status host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                            void *context, const lks_operand *operands, uint32_t count,
                            lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_HOST_CALL, error));
    return LKS_INNER(device, host_call, stream, function, context, operands, count, error);
}

static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_ANNOTATE, error));
    return LKS_INNER(device, annotate, stream, label, error);
}

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_COMMUNICATOR_OPEN, error));
    return LKS_INNER(device, communicator_open, ranks, count, communicator, error);
}

static lks_status warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_WARM_UP, error));
    return LKS_INNER(device, warm_up, communicator, peers, count, error);
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_TRANSFER, error));
    port_counts *counts = &tally_of(device)->counts;
    for (uint32_t i = 0; i < count; i++)
        ++*(transfers[i].operand.access == LKS_READ ? &counts->sends : &counts->receives);
    return LKS_INNER(device, transfer, stream, communicator, transfers, count, error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    LKS_TRY(admit(tally_of(device), CALL_COLLECTIVE, error));
    if (kind <= LKS_ALL_REDUCE)
        tally_of(device)->counts.collectives[kind]++;
    return LKS_INNER(device, collective, stream, communicator, kind, from, to, error);
}

lks_port *wrap_port(const lks_port *inner, port_mischief mischief)
{
    lks_error error;
    lks_port *port = NULL;
    ck_assert(mischief.rank >= 0 && mischief.rank < MAX_RANKS);
    ASSERT_OK(lks_layer_open(inner, sizeof(wrapper), &port, &error));
    ((wrapper *)port->state)->ranks[mischief.rank].mischief = mischief;
    port->table.device_open = device_open;
    port->table.allocate = allocate;
    port->table.stream_open = stream_open;
    port->table.event_open = event_open;
    port->table.event_record = event_record;
    port->table.stream_wait = stream_wait;
    port->table.event_wait = event_wait;
    port->table.launch = launch;
    port->table.copy = copy;
    port->table.host_call = host_call;
    port->table.annotate = annotate;
    port->table.communicator_open = communicator_open;
    port->table.warm_up = warm_up;
    port->table.transfer = transfer;
    port->table.collective = collective;
    return port;
}

static uint64_t declared_features(const lks_port_state *layer)
{
    return ((const wrapper *)layer)->features;
}

lks_port *wrap_port_with_features(const lks_port *inner, uint64_t features)
{
    lks_port *port = wrap_port(inner, (port_mischief){0});
    ((wrapper *)port->state)->features = features;
    port->table.features = declared_features;
    return port;
}

port_counts *wrapped_counts(const lks_port *wrapped, int32_t rank)
{
    return &((wrapper *)wrapped->state)->ranks[rank].counts;
}
