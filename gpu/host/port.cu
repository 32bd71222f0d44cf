/* The CUDA port's table. Each call checks its arguments and queues work; none lets an exception
 * out. */
#include "../kernels/operations.cuh"
#include "device.cuh"

#include <cinttypes>
#include <nvtx3/nvToolsExt.h>
#include <random>
#include <string>

namespace lks::gpu
{
namespace
{

template <class Body> lks_status guarded(lks_error *error, Body body)
{
    try {
        body();
        return LKS_OK;
    } catch (...) {
        const Failure failure = caught_failure();
        *error = failure.error;
        return failure.status;
    }
}

lks_status port_open(const lks_port_options *options, lks_port_state **port, lks_error *error)
{
    return guarded(error, [&] {
        const Settings settings = read_settings(*options);
        std::random_device random;
        *port =
            new lks_port_state{settings, options->log, uint64_t{random()} << 32 | random(), {}, {}};
    });
}

void port_close(lks_port_state *port)
{
    delete port;
}

bool supports(const lks_port_state *, lks_profile profile, lks_type type)
{
    return (profile == LKS_EXACT || profile == LKS_FAST) && (type == LKS_F32 || type == LKS_BF16);
}

uint64_t features(const lks_port_state *)
{
    return port_features;
}

lks_status scratch_bytes(const lks_port_state *port, const lks_launch *launch, uint64_t *bytes,
                         lks_error *error)
{
    return guarded(error, [&] {
        check_launch(*launch);
        *bytes = measure_scratch(Call(*launch, port->settings));
    });
}

lks_status device_open(lks_port_state *port, const lks_host *host, lks_device **device,
                       lks_error *error)
{
    return guarded(error, [&] {
        const Rendezvous::Pause pause(port->rendezvous);
        *device = new lks_device(*port, *host);
    });
}

void device_close(lks_device *device)
{
    device->close();
    const Rendezvous::Pause pause(device->port.rendezvous);
    delete device;
}

void device_abort(lks_device *device)
{
    device->abort();
}

lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes, lks_buffer **buffer,
                    lks_error *error)
{
    return guarded(error, [&] {
        device->select();
        const Rendezvous::Pause pause(device->port.rendezvous);
        *buffer = &device->buffers.emplace_back(memory, bytes);
    });
}

void release(lks_device *device, lks_buffer *buffer)
{
    (void)cudaSetDevice(device->gpu.index);
    const Rendezvous::Pause pause(device->port.rendezvous);
    device->buffers.remove_if([buffer](const lks_buffer &owned) { return &owned == buffer; });
}

lks_status stream_open(lks_device *device, const char *name, lks_stream **stream, lks_error *error)
{
    return guarded(error, [&] {
        device->select();
        *stream = &device->streams.emplace_back(device->health, device->gpu.index,
                                                name ? name : "stream", false);
    });
}

lks_status event_open(lks_device *device, lks_event **event, lks_error *error)
{
    return guarded(error, [&] { *event = &device->events.emplace_back(); });
}

lks_status event_record(lks_device *, lks_stream *stream, lks_event *event, lks_error *error)
{
    return guarded(error, [&] { event->mark = stream->post_record(); });
}

lks_status stream_wait(lks_device *, lks_stream *stream, lks_event *event, lks_error *error)
{
    return guarded(error, [&] {
        if (event->mark)
            stream->post_wait(event->mark);
    });
}

lks_status event_wait(lks_device *device, lks_event *event, uint32_t milliseconds, lks_error *error)
{
    return guarded(error, [&] {
        if (event->mark && !device->await(*event->mark, std::chrono::milliseconds(milliseconds)))
            fail(LKS_TIMED_OUT, "the event was not reached in %u ms", milliseconds);
    });
}

lks_status queue_launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                        lks_error *error)
{
    return guarded(error, [&] {
        const bool takes_lengths = check_launch(*launch);
        Call call(*launch, device->port.settings);
        const uint64_t needed = measure_scratch(call);
        for (uint32_t i = 0; i < launch->operand_count; i++) {
            if (launch->operands[i].type != LKS_NO_TYPE)
                call.addresses[i] = address_of(launch->operands[i], {LKS_MEMORY_DEVICE});
        }
        Span scratch{nullptr, LKS_U8, 0};
        if (launch->scratch.type != LKS_NO_TYPE)
            scratch = span_of(launch->scratch, {LKS_MEMORY_DEVICE});
        if (scratch.bytes() < needed)
            fail(LKS_BAD_INPUT, "the launch needs %" PRIu64 " bytes of scratch, but has %zu",
                 needed, scratch.bytes());
        call.bind(stream->cuda(), device->blas, scratch.data);
        std::vector<int64_t> lengths;
        if (takes_lengths && launch->lengths)
            lengths.assign(launch->lengths, launch->lengths + launch->operands[0].shape[0]);
        stream->post([call, lengths]() mutable {
            call.lengths = lengths.empty() ? nullptr : lengths.data();
            run_operation(call);
        });
    });
}

lks_status queue_copy(lks_device *, lks_stream *stream, const lks_operand *from,
                      const lks_operand *to, lks_error *error)
{
    return guarded(error, [&] {
        const Span source = span_of(*from, {LKS_MEMORY_DEVICE, LKS_MEMORY_LOCKED});
        const Span target = span_of(*to, {LKS_MEMORY_DEVICE, LKS_MEMORY_LOCKED});
        if (source.bytes() != target.bytes())
            fail(LKS_BAD_INPUT, "copy: %s has %zu bytes, but %s has %zu", name_of(*from),
                 source.bytes(), name_of(*to), target.bytes());
        check_apart(source, target);
        stream->post([=] { copy_bytes(stream->cuda(), target.data, source.data, source.bytes()); });
    });
}

/* The stream's own thread runs the function, so nothing later starts if it fails. */
lks_status queue_host_call(lks_device *, lks_stream *stream, lks_host_function function,
                           void *context, const lks_operand *operands, uint32_t count,
                           lks_error *error)
{
    return guarded(error, [&] {
        std::vector<void *> data(count);
        for (uint32_t i = 0; i < count; i++) {
            if (operands[i].type != LKS_NO_TYPE)
                data[i] = address_of(operands[i], {LKS_MEMORY_LOCKED, LKS_MEMORY_PAGEABLE});
        }
        stream->post([=] {
            stream->drain();
            Failure failure{};
            failure.status = function(context, data.data(), &failure.error);
            if (failure.status != LKS_OK)
                throw Failure(failure);
        });
    });
}

/* NVTX nests ranges by thread, and profilers carry them over to the work that they enclose. */
lks_status annotate(lks_device *, lks_stream *stream, const char *label, lks_error *error)
{
    return guarded(error, [&] {
        if (label)
            stream->post([text = std::string(label)] { (void)nvtxRangePushA(text.c_str()); });
        else
            stream->post([] { (void)nvtxRangePop(); });
    });
}

lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                             lks_communicator **communicator, lks_error *error)
{
    return guarded(error, [&] { *communicator = open_communicator(*device, ranks, count); });
}

lks_status communicator_warm_up(lks_device *device, lks_communicator *communicator,
                                const int32_t *peers, int32_t count, lks_error *error)
{
    return guarded(error, [&] { warm_up(*device, *communicator, peers, count); });
}

lks_status queue_transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                          const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    return guarded(error, [&] { transfer(*device, *stream, *communicator, transfers, count); });
}

lks_status queue_collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                            lks_collective kind, const lks_operand *from, const lks_operand *to,
                            lks_error *error)
{
    return guarded(error, [&] { collective(*device, *stream, *communicator, kind, *from, *to); });
}

constexpr lks_port_table table = {sizeof(lks_port_table),
                                  LKS_PORT_VERSION,
                                  "cuda",
                                  port_open,
                                  port_close,
                                  supports,
                                  scratch_bytes,
                                  device_open,
                                  device_close,
                                  device_abort,
                                  allocate,
                                  release,
                                  stream_open,
                                  event_open,
                                  event_record,
                                  stream_wait,
                                  event_wait,
                                  queue_launch,
                                  queue_copy,
                                  queue_host_call,
                                  annotate,
                                  communicator_open,
                                  communicator_warm_up,
                                  queue_transfer,
                                  queue_collective,
                                  features};

} // namespace
} // namespace lks::gpu

const lks_port_table *lks_port_v1(void)
{
    return &lks::gpu::table;
}
