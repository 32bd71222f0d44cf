/* Keeps the NCCL kernels of a process apart from its allocations.
 *
 * Allocating and freeing can wait for every GPU of the process, and hold up its launches meanwhile.
 * A kernel that was waiting for the rank that allocates would then never end. So an operation goes
 * to NCCL only once all its partners have come to it, and an allocation waits until each operation
 * that has got so far has been launched by all of them. */
#pragma once

#include "communicator.cuh"

#include <list>
#include <map>
#include <tuple>

namespace lks::gpu
{

class Turnstile
{
  public:
    /* Calls `launch` once the other end of each message has come too. A collective counts as
     * messages to and from every member. */
    void pass(Stream &stream, uint64_t communicator, int32_t place,
              const std::vector<Message> &messages, const Stream::Work &launch);
    /* Nothing passes while the lock is held. */
    std::unique_lock<std::mutex> hold();

  private:
    /* A communicator, a place, its peer, and whether the place sends. */
    using End = std::tuple<uint64_t, int32_t, int32_t, bool>;
    /* How many messages must have come to each end. */
    using Needs = std::map<End, uint64_t>;

    bool are_met(const Needs &needs);

    std::mutex mutex;
    std::condition_variable changed;
    std::map<End, uint64_t> arrivals;
    std::list<Needs> unlaunched;
};

} // namespace lks::gpu
