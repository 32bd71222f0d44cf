// Work runs on whichever thread asks for it: a caller that polls or waits, or a background thread
// once the callers have been quiet for a moment. Host functions get threads of their own.
#include "memory.h"

#include <algorithm>
#include <cfenv>
#include <thread>

namespace cudasim
{
namespace
{

constexpr std::chrono::milliseconds grace{2}, moment{1};

struct Scheduler {
    std::vector<std::shared_ptr<Stream>> busy;
    uint64_t issued = 0, checked_for_deadlock = 0;
    bool device_running = false; // kernels share their variables, so one runs at a time
    bool background_started = false;
    std::condition_variable needs_background, needs_host_thread;
    std::deque<std::shared_ptr<Stream>> host_calls;
    size_t idle_host_threads = 0;
};

Scheduler &scheduler()
{
    static auto *const only = new Scheduler;
    return *only;
}

void finish_head(const std::shared_ptr<Stream> &stream)
{
    stream->running = false;
    stream->queue.pop_front();
    stream->done++;
    auto &busy = scheduler().busy;
    if (stream->queue.empty())
        busy.erase(std::find(busy.begin(), busy.end(), stream));
    world().changed.notify_all();
}

void serve_host_calls()
{
    Scheduler &mine = scheduler();
    caller().in_host_function = true;
    Lock lock(world().mutex);
    for (;;) {
        mine.needs_host_thread.wait(lock, [&] { return !mine.host_calls.empty(); });
        const std::shared_ptr<Stream> stream = mine.host_calls.front();
        mine.host_calls.pop_front();
        const std::function<void()> &function = stream->queue.front().run;
        lock.unlock();
        function();
        lock.lock();
        world().devices[stream->device].in_host_function = false;
        mine.idle_host_threads++;
        finish_head(stream);
    }
}

// A device runs one host function at a time, as CUDA may.
bool start_host_call(const std::shared_ptr<Stream> &stream)
{
    Scheduler &mine = scheduler();
    if (std::exchange(world().devices[stream->device].in_host_function, true))
        return false;
    stream->running = true;
    mine.host_calls.push_back(stream);
    if (mine.idle_host_threads == 0) {
        std::thread(serve_host_calls).detach();
    } else {
        mine.idle_host_threads--;
        mine.needs_host_thread.notify_one();
    }
    return true;
}

// A device's arithmetic does not depend on the host thread's modes.
class DefaultArithmetic
{
  public:
    DefaultArithmetic()
    {
        fegetenv(&saved);
        fesetenv(FE_DFL_ENV);
    }
    ~DefaultArithmetic()
    {
        fesetenv(&saved);
    }

  private:
    fenv_t saved{};
};

bool run_on_device(Lock &lock, const std::shared_ptr<Stream> &stream)
{
    if (std::exchange(scheduler().device_running, true))
        return false;
    stream->running = true;
    const std::function<void()> &function = stream->queue.front().run;
    lock.unlock();
    try {
        const DefaultArithmetic arithmetic;
        const DeviceAccess access;
        function();
        lock.lock();
    } catch (const Fault &fault) {
        lock.lock();
        if (fault.rule)
            report(fault.rule, fault.what);
        world().devices[stream->device].failure = cudaErrorLaunchFailure;
    }
    scheduler().device_running = false;
    finish_head(stream);
    return true;
}

bool advance(Lock &lock, const std::shared_ptr<Stream> &stream)
{
    const Work &work = stream->queue.front();
    if (stream->running)
        return false;
    const bool dropped = world().devices[stream->device].failure != cudaSuccess;
    if (work.group) {
        const DefaultArithmetic arithmetic;
        const DeviceAccess access;
        const bool changed = work.group->advance();
        if (!work.group->done)
            return changed;
    } else if (!dropped) {
        if (!work.after.reached())
            return false;
        if (work.place == Work::host)
            return start_host_call(stream);
        if (work.place == Work::device)
            return run_on_device(lock, stream);
        if (work.run)
            work.run();
    }
    finish_head(stream);
    return true;
}

// Advances one stream, if any can. The newest work goes first, which is the order that a missing
// wait survives least.
bool step(Lock &lock)
{
    std::vector<std::shared_ptr<Stream>> streams = scheduler().busy;
    if (world().settings.streams == StreamOrder::random) {
        for (size_t i = streams.size(); i > 1; i--)
            std::swap(streams[i - 1], streams[world().random.below(i)]);
    } else {
        std::sort(streams.begin(), streams.end(), [](const auto &a, const auto &b) {
            return a->queue.front().serial > b->queue.front().serial;
        });
    }
    return std::any_of(streams.begin(), streams.end(),
                       [&](const auto &stream) { return advance(lock, stream); });
}

void check_for_deadlock()
{
    Scheduler &mine = scheduler();
    if (std::exchange(mine.checked_for_deadlock, mine.issued) == mine.issued)
        return;
    const std::string cycle = find_deadlock();
    if (!cycle.empty())
        report("deadlock", cycle);
}

void run_in_background()
{
    Scheduler &mine = scheduler();
    Lock lock(world().mutex);
    for (;;) {
        mine.needs_background.wait(lock, [&] { return !mine.busy.empty(); });
        const uint64_t issued = mine.issued;
        lock.unlock();
        std::this_thread::sleep_for(grace);
        lock.lock();
        while (mine.issued == issued && step(lock)) {
        }
        if (mine.issued == issued && !mine.busy.empty()) {
            check_for_deadlock();
            world().changed.wait(lock);
        }
    }
}

} // namespace

const std::vector<std::shared_ptr<Stream>> &busy_streams()
{
    return scheduler().busy;
}

void enqueue(Stream &stream, Work work)
{
    Scheduler &mine = scheduler();
    work.serial = ++mine.issued;
    if (stream.queue.empty())
        mine.busy.push_back(stream.shared_from_this());
    stream.queue.push_back(std::move(work));
    stream.issued++;
    if (!std::exchange(mine.background_started, true))
        std::thread(run_in_background).detach();
    mine.needs_background.notify_one();
    world().changed.notify_all();
}

void after_issue(Call &call)
{
    const StreamOrder order = world().settings.streams;
    while ((order == StreamOrder::early ||
            (order == StreamOrder::random && world().random.below(5) < 2)) &&
           step(call.lock)) {
    }
}

bool poll(Call &call, const std::function<bool()> &wanted)
{
    const auto deadline = std::chrono::steady_clock::now() + moment;
    while (!wanted()) {
        if (!step(call.lock))
            world().changed.wait_until(call.lock, deadline);
        if (std::chrono::steady_clock::now() >= deadline)
            return wanted();
    }
    return true;
}

void wait_until(Call &call, const std::function<bool()> &wanted)
{
    while (!wanted()) {
        if (!step(call.lock))
            world().changed.wait(call.lock);
    }
}

} // namespace cudasim
