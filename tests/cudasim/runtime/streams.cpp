// The runtime's streams, events and host functions.
#include "streams.h"

#include <algorithm>

namespace cudasim
{

using Time = std::chrono::steady_clock::time_point;

struct Event {
    int device = 0;
    bool timed = false;
    Point point;
    Clock clock;
    std::shared_ptr<Time> time;
};

bool Point::reached() const
{
    return !stream || stream->done >= count;
}

Point Stream::end()
{
    return {shared_from_this(), issued};
}

Clock Stream::now()
{
    Clock clock = {end()};
    merge(clock, waited);
    return clock;
}

void merge(Clock &into, const Clock &from)
{
    for (const Point &point : from) {
        const auto same = std::find_if(into.begin(), into.end(),
                                       [&](const Point &p) { return p.stream == point.stream; });
        if (same != into.end())
            same->count = std::max(same->count, point.count);
        else if (point.count > point.stream->observed)
            into.push_back(point);
    }
}

void observe(const Clock &clock)
{
    for (const Point &point : clock)
        point.stream->observed = std::max(point.stream->observed, point.count);
}

Stream &find_stream(const Call &call, cudaStream_t handle)
{
    if (!handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread)
        violate("default-stream", text("%s on the default stream", call.name));
    const auto found = world().streams.find(handle);
    if (found == world().streams.end())
        violate("handle", text("%s on a stream that does not exist", call.name));
    if (found->second->unlaunched_groups != 0)
        violate("open-group", text("%s on a stream whose NCCL work is not queued yet", call.name));
    return *found->second;
}

Stream &find_own_stream(const Call &call, cudaStream_t handle)
{
    Stream &stream = find_stream(call, handle);
    if (stream.device != caller().device)
        violate("current-device", text("%s on a stream of device %d, while device %d is current",
                                       call.name, stream.device, caller().device));
    return stream;
}

void require_no_half_launched_nccl(const Call &call, const char *rule)
{
    if (world().settings.process_per_device)
        return;
    for (const auto &[index, device] : world().devices) {
        for (const Group *group : device.groups) {
            if (group->awaits_this_process())
                violate(rule, text("%s may wait for device %d, where %s waits for this process",
                                   call.name, index, group->describe().c_str()));
        }
    }
}

void require_no_nccl(const Call &call, int device)
{
    require_no_half_launched_nccl(call, "device-wait");
    const auto &groups = world().devices[device].groups;
    if (!groups.empty())
        violate("device-wait", text("%s may wait for device %d, which has yet to finish %s",
                                    call.name, device, groups.front()->describe().c_str()));
}

static void wait_for(Call &call, const Clock &clock)
{
    wait_until(call, [&] {
        return std::all_of(clock.begin(), clock.end(), [](const Point &p) { return p.reached(); });
    });
    observe(clock);
}

void synchronize_device(Call &call, int device)
{
    require_no_nccl(call, device);
    Clock clock;
    for (const auto &stream : busy_streams()) {
        if (stream->device == device)
            merge(clock, stream->now());
    }
    for (const auto &[handle, stream] : world().streams) {
        if (stream->device == device)
            merge(clock, stream->now());
    }
    wait_for(call, clock);
}

void load_code(const Call &call, const void *kernel)
{
    Device &device = current_device();
    if (device.loaded.count(kernel))
        return;
    require_no_half_launched_nccl(call, "lazy-loading");
    if (!device.groups.empty())
        violate("lazy-loading", text("%s loads a kernel, which may wait for %s", call.name,
                                     device.groups.front()->describe().c_str()));
    device.loaded.insert(kernel);
}

static Event &find_event(const Call &call, cudaEvent_t handle)
{
    const auto found = world().events.find(handle);
    if (found == world().events.end())
        violate("handle", text("%s on an event that does not exist", call.name));
    return *found->second;
}

// A copy, since the event may be recorded again while the caller waits.
static Event recorded_event(const Call &call, cudaEvent_t handle)
{
    const Event &event = find_event(call, handle);
    if (!event.point.stream)
        violate("unrecorded-event", text("%s on an event that was never recorded", call.name));
    return event;
}

static void query(Call &call, const Point &point, const Clock &clock)
{
    const bool reached = poll(call, [&] { return point.reached(); });
    const cudaError_t failure = world().devices[point.stream->device].failure;
    if (!reached || failure != cudaSuccess)
        throw Refusal{failure != cudaSuccess ? failure : cudaErrorNotReady};
    observe(clock);
}

static cudaError_t create_stream(const char *name, cudaStream_t *handle)
{
    return runtime_call(name, [&](Call &) {
        static int made;
        const auto stream = std::make_shared<Stream>();
        stream->device = caller().device;
        stream->number = ++made;
        *handle = reinterpret_cast<cudaStream_t>(stream.get());
        world().streams[*handle] = stream;
    });
}

} // namespace cudasim

using namespace cudasim;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned)
{
    return create_stream(__func__, handle);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned, int)
{
    return create_stream(__func__, handle);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle)
{
    const auto destroy = [&](Call &call) {
        find_stream(call, handle).waited.clear();
        world().streams.erase(handle);
    };
    return runtime_call(__func__, destroy, Effect::frees);
}

cudaError_t cudaStreamQuery(cudaStream_t handle)
{
    return runtime_call(__func__, [&](Call &call) {
        Stream &stream = find_stream(call, handle);
        query(call, stream.end(), stream.now());
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle)
{
    const auto wait = [&](Call &call) { wait_for(call, find_stream(call, handle).now()); };
    return runtime_call(__func__, wait, Effect::frees);
}

cudaError_t cudaDeviceSynchronize(void)
{
    const auto wait = [&](Call &call) { synchronize_device(call, caller().device); };
    return runtime_call(__func__, wait, Effect::frees);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned)
{
    return runtime_call(__func__, [&](Call &call) {
        Stream &stream = find_stream(call, handle);
        const Event event = recorded_event(call, awaited);
        merge(stream.waited, event.clock);
        Work work;
        work.after = event.point;
        enqueue(stream, std::move(work));
        after_issue(call);
    });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void *context)
{
    return runtime_call(__func__, [&](Call &call) {
        enqueue(find_stream(call, handle), {Work::host, [=] { function(context); }, {}, {}});
        after_issue(call);
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *handle, unsigned flags)
{
    return runtime_call(__func__, [&](Call &) {
        const auto event = std::make_shared<Event>();
        event->device = caller().device;
        event->timed = !(flags & cudaEventDisableTiming);
        *handle = reinterpret_cast<cudaEvent_t>(event.get());
        world().events[*handle] = event;
    });
}

cudaError_t cudaEventDestroy(cudaEvent_t handle)
{
    const auto destroy = [&](Call &call) {
        find_event(call, handle);
        world().events.erase(handle);
    };
    return runtime_call(__func__, destroy, Effect::frees);
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t on)
{
    return runtime_call(__func__, [&](Call &call) {
        Event &event = find_event(call, handle);
        Stream &stream = find_stream(call, on);
        if (event.device != stream.device)
            violate("current-device", text("an event of device %d is recorded on device %d",
                                           event.device, stream.device));
        Work work;
        if (event.timed) {
            event.time = std::make_shared<Time>();
            work.run = [time = event.time] { *time = std::chrono::steady_clock::now(); };
        }
        enqueue(stream, std::move(work));
        event.point = stream.end();
        event.clock = stream.now();
        after_issue(call);
    });
}

cudaError_t cudaEventQuery(cudaEvent_t handle)
{
    return runtime_call(__func__, [&](Call &call) {
        const Event event = recorded_event(call, handle);
        query(call, event.point, event.clock);
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle)
{
    return runtime_call(__func__,
                        [&](Call &call) { wait_for(call, recorded_event(call, handle).clock); });
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    return runtime_call(__func__, [&](Call &call) {
        const Event &first = find_event(call, start), &last = find_event(call, end);
        if (!first.time || !last.time)
            throw Refusal{cudaErrorInvalidResourceHandle};
        if (!first.point.reached() || !last.point.reached())
            throw Refusal{cudaErrorNotReady};
        *milliseconds = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
    });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
