/* The open port, and one rank's device with all that it owns. */
#pragma once

#include "blas.cuh"
#include "mailboxes.cuh"
#include "nccl_link.cuh"
#include "settings.cuh"
#include "turnstile.cuh"

#include <list>

struct lks_port_state {
    lks::gpu::Settings settings;
    lks_log log;
    uint64_t process; /* random: it tells whether two ranks share an address space */
    lks::gpu::PostOffice post_office;
    lks::gpu::Turnstile turnstile;
};

struct lks_stream : lks::gpu::Stream {
    using Stream::Stream;
};

struct lks_event {
    lks::gpu::SharedMark mark; /* null until it is recorded */
};

namespace lks::gpu
{

struct Gpu {
    int index;
    cudaUUID_t uuid;
};

} // namespace lks::gpu

struct lks_device {
    lks_device(lks_port_state &open_port, const lks_host &link);
    ~lks_device();

    /* Makes the GPU the calling thread's current one. */
    void select() const;
    /* PORT-6. Once this returns, nothing runs. */
    void stop(bool raise_flag);
    /* PORT-12. False if the time passes first. */
    bool await(lks::gpu::Mark &mark, lks::gpu::Clock::duration limit);

    /* Queues work on the communication stream, in the order of `stream`. */
    void communicate(lks::gpu::Stream &stream, lks::gpu::Stream::Work work);
    /* Runs work on the communication stream, and waits for it. */
    void communicate_now(lks::gpu::Stream::Work work);

    lks_port_state &port;
    const lks_host &host;
    const lks::gpu::Gpu gpu;
    lks::gpu::Health health;
    lks::gpu::NcclHandles nccl;
    lks::gpu::Stream communication;
    lks::gpu::SharedMark last_communication;
    lks::gpu::Blas blas;
    const lks_buffer spare; /* what warming up sends and receives */
    std::list<lks_buffer> buffers;
    std::list<lks_stream> streams;
    std::list<lks_event> events;
    std::vector<std::unique_ptr<lks_communicator>> communicators;
};
