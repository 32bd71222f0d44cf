/* Communicators among ranks of one process that share GPUs, which NCCL refuses. A sender leaves an
 * offer in a mailbox, and the receiver copies straight from the sender's memory. */
#pragma once

#include "communicator.cuh"

#include <map>

namespace lks::gpu
{

struct Mailboxes;

/* Where a communicator's members find their mailboxes, by the ticket of the first of them. */
class PostOffice
{
  public:
    uint64_t new_ticket();
    std::shared_ptr<Mailboxes> find(uint64_t ticket);

  private:
    std::mutex mutex;
    uint64_t tickets = 0;
    std::map<uint64_t, std::weak_ptr<Mailboxes>> open;
};

std::unique_ptr<lks_communicator> link_by_copies(lks_device &device, uint64_t ticket, int32_t place,
                                                 int32_t members, bool one_gpu);

} // namespace lks::gpu
