#include "turnstile.cuh"

#include <algorithm>

namespace lks::gpu
{

bool Turnstile::are_met(const Needs &needs)
{
    return std::all_of(needs.begin(), needs.end(),
                       [this](const auto &need) { return arrivals[need.first] >= need.second; });
}

void Turnstile::pass(Stream &stream, uint64_t communicator, int32_t place,
                     const std::vector<Message> &messages, const Stream::Work &launch)
{
    std::unique_lock lock(mutex);
    Needs needs;
    for (const auto &[peer, sends, span] : messages)
        needs[{communicator, peer, place, !sends}] = ++arrivals[{communicator, place, peer, sends}];
    const auto mine = unlaunched.insert(unlaunched.end(), std::move(needs));
    changed.notify_all();
    std::exception_ptr failure;
    try {
        while (!are_met(*mine)) {
            changed.wait_for(lock, nap);
            stream.attend();
        }
        lock.unlock();
        launch();
    } catch (...) {
        failure = std::current_exception();
    }
    if (!lock)
        lock.lock();
    unlaunched.erase(mine);
    changed.notify_all();
    if (failure)
        std::rethrow_exception(failure);
}

std::unique_lock<std::mutex> Turnstile::hold()
{
    std::unique_lock lock(mutex);
    while (std::any_of(unlaunched.begin(), unlaunched.end(),
                       [this](const Needs &needs) { return are_met(needs); }))
        changed.wait(lock);
    return lock;
}

} // namespace lks::gpu
