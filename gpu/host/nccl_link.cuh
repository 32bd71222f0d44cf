/* Communicators among ranks that each have a GPU. */
#pragma once

#include "communicator.cuh"

#include <nccl.h>
#include <optional>

namespace lks::gpu
{

/* All of a device's NCCL communicators. Only the communication stream's thread touches them, or
 * the caller once that has ended. */
struct NcclHandles {
    /* Throws an error that NCCL has met in the background. */
    void watch() const;
    /* Ends them all, with their kernels, without waiting for any peer. */
    void abort();

    std::deque<ncclComm_t> all;
    std::deque<Mark> unfinished; /* after each operation that the GPU may still hold */
};

ncclUniqueId new_nccl_id();
/* If all members are in this process, `ticket` names the communicator at the turnstile. */
std::unique_ptr<lks_communicator> link_by_nccl(lks_device &device, const ncclUniqueId &id,
                                               std::optional<uint64_t> ticket, int32_t place,
                                               int32_t members);

} // namespace lks::gpu
