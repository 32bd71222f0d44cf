#include "stream.cuh"

#include <algorithm>
#include <cfenv>
#include <cstdio>
#include <pthread.h>

namespace lks::gpu
{

void Health::check()
{
    if (!failed && host.aborted(host.context))
        fail({LKS_ABORTED, {"stopped, because another rank failed"}}, false);
    if (failed) {
        const std::lock_guard lock(mutex);
        throw failure;
    }
}

void Health::fail(const Failure &cause, bool announce)
{
    const std::lock_guard lock(mutex);
    if (failed)
        return;
    failure = cause;
    failed = true;
    if (announce)
        host.abort(host.context, cause.status, cause.error.message);
}

bool poll(const std::function<bool()> &done, Clock::duration limit)
{
    using std::chrono::microseconds;
    const Clock::time_point start = Clock::now();
    while (!done()) {
        const Clock::duration waited = Clock::now() - start;
        if (waited >= limit)
            return false;
        /* Long waits back off further, or hundreds of ranks would spend their cores on polling. */
        const auto longest =
            std::clamp<Clock::duration>(waited / 256, microseconds(500), health_interval);
        std::this_thread::sleep_for(
            std::clamp<Clock::duration>(waited / 32, microseconds(5), longest));
    }
    return true;
}

Mark::~Mark()
{
    if (event)
        (void)cudaEventDestroy(event);
}

void Mark::record(cudaStream_t stream)
{
    cudaEvent_t made = nullptr;
    check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming), "create an event");
    const cudaError_t status = cudaEventRecord(made, stream);
    if (status != cudaSuccess)
        (void)cudaEventDestroy(made);
    check(status, "record an event");
    const std::lock_guard lock(mutex);
    event = made;
    changed.notify_all();
}

cudaEvent_t Mark::recorded(Clock::duration limit)
{
    std::unique_lock lock(mutex);
    if (!event && limit > Clock::duration::zero())
        changed.wait_for(lock, limit);
    return event;
}

bool Mark::reached()
{
    cudaEvent_t known = recorded(Clock::duration::zero());
    const cudaError_t status = known ? cudaEventQuery(known) : cudaErrorNotReady;
    if (status == cudaErrorNotReady)
        return false;
    check(status, "finish the device's work");
    return true;
}

Stream::Stream(Health &device_health, int gpu, const char *name, bool urgent, Work watch)
    : health(device_health), watcher(std::move(watch)), handle(nullptr, cudaStreamDestroy)
{
    cudaStream_t made = nullptr;
    check(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, urgent ? -1 : 0),
          "create a stream");
    handle.reset(made);
    thread = std::thread(&Stream::serve, this, gpu);
    char short_name[16]; /* profilers show a stream's NVTX ranges under its thread's name */
    (void)snprintf(short_name, sizeof short_name, "%s", name);
    (void)pthread_setname_np(thread.native_handle(), short_name);
}

Stream::~Stream()
{
    stop();
}

void Stream::post(Work work)
{
    const std::lock_guard lock(mutex);
    queue.push_back(std::move(work));
    changed.notify_one();
}

SharedMark Stream::post_record()
{
    SharedMark mark = std::make_shared<Mark>();
    post([this, mark] { mark->record(cuda()); });
    return mark;
}

void Stream::post_wait(const SharedMark &mark)
{
    post([this, mark] { wait_for(*mark); });
}

void Stream::stop()
{
    {
        const std::lock_guard lock(mutex);
        stopping = true;
        changed.notify_one();
    }
    if (thread.joinable())
        thread.join();
    queue.clear();
}

void Stream::check_health()
{
    health.check();
    if (watcher)
        watcher();
}

cudaEvent_t Stream::await_record(Mark &mark)
{
    cudaEvent_t event = nullptr;
    while (!(event = mark.recorded(health_interval)))
        check_health();
    return event;
}

void Stream::wait_for(Mark &mark)
{
    check(cudaStreamWaitEvent(cuda(), await_record(mark), 0), "make a stream wait");
}

bool Stream::await(Mark &mark, Clock::duration limit)
{
    return poll(
        [&] {
            check_health();
            return mark.reached();
        },
        limit);
}

bool Stream::drain(Clock::duration limit)
{
    Mark mark;
    mark.record(cuda());
    return await(mark, limit);
}

/* False when the stream stops. Leaves `work` empty if none comes for a while. */
bool Stream::take(Work &work)
{
    std::unique_lock lock(mutex);
    if (queue.empty() && !stopping)
        changed.wait_for(lock, watcher ? health_interval : 100 * health_interval);
    if (!queue.empty()) {
        work = std::move(queue.front());
        queue.pop_front();
    }
    return !stopping;
}

void Stream::serve(int gpu)
{
    (void)std::fesetenv(FE_DFL_ENV); /* PORT-5 */
    try {
        check(cudaSetDevice(gpu), "select the GPU");
        for (Work work; take(work); work = nullptr) {
            if (work) {
                health.check();
                work();
            } else {
                check_health();
            }
        }
    } catch (...) {
        health.fail(caught_failure());
    }
}

} // namespace lks::gpu
