#include "communicator.cuh"

#include "device.cuh"
#include "mailboxes.cuh"
#include "nccl_link.cuh"

#include <algorithm>
#include <cstring>

namespace lks::gpu
{
namespace
{

/* Every rank's `count` values, by rank. */
template <class T> std::vector<T> gather(const lks_host &host, const T *mine, size_t count = 1)
{
    std::vector<T> all(count * static_cast<size_t>(host.ranks));
    Failure failure{};
    failure.status =
        host.all_gather(host.context, mine, count * sizeof(T), all.data(), &failure.error);
    if (failure.status != LKS_OK)
        throw Failure(failure);
    return all;
}

/* PORT-18. Every rank judges every list, so that all refuse together and none is left waiting. */
void check_lists(const lks_host &host, const int32_t *ranks, int32_t count)
{
    const size_t size = static_cast<size_t>(host.ranks);
    std::vector<uint8_t> listed(size);
    for (int32_t i = 0; i < count; i++) {
        if (ranks[i] <= (i > 0 ? ranks[i - 1] : -1) || ranks[i] >= host.ranks) {
            listed.assign(size, 0);
            break;
        }
        listed[static_cast<size_t>(ranks[i])] = 1;
    }
    const std::vector<uint8_t> all = gather(host, listed.data(), size);
    for (size_t a = 0; a < size; a++) {
        if (!all[a * size + a])
            fail(LKS_BAD_INPUT, "rank %zu must list ascending ranks of the job, itself among them",
                 a);
    }
    for (size_t a = 0; a < size; a++) {
        for (size_t b = 0; b < size; b++) {
            if (all[a * size + b] && memcmp(&all[a * size], &all[b * size], size) != 0)
                fail(LKS_BAD_INPUT, "the lists of ranks %zu and %zu are neither equal nor disjoint",
                     a, b);
        }
    }
}

/* Where a rank runs. */
struct Seat {
    uint64_t process, ticket;
    cudaUUID_t gpu;
};

bool share_a_gpu(std::vector<Seat> seats)
{
    while (!seats.empty()) {
        const Seat last = seats.back();
        seats.pop_back();
        for (const Seat &seat : seats) {
            if (memcmp(&seat.gpu, &last.gpu, sizeof last.gpu) == 0)
                return true;
        }
    }
    return false;
}

void check_peer(const lks_communicator &communicator, int32_t peer)
{
    if (peer < 0 || peer >= communicator.members)
        fail(LKS_BAD_INPUT, "peer %d is not a place in a communicator of %d", peer,
             communicator.members);
}

} // namespace

lks_communicator *open_communicator(lks_device &device, const int32_t *ranks, int32_t count)
{
    const lks_host &host = device.host;
    check_lists(host, ranks, count);
    const Seat mine{device.port.process, device.port.post_office.new_ticket(), device.gpu.uuid};
    const std::vector<Seat> everyone = gather(host, &mine);
    const bool shared = share_a_gpu(everyone);
    const auto is_here = [&](const Seat &seat) { return seat.process == mine.process; };
    /* All ranks decline or none does, since they then turn to the reference together (PORT-41). */
    if (shared && !std::all_of(everyone.begin(), everyone.end(), is_here))
        fail(LKS_UNSUPPORTED, "ranks in different processes share a GPU: give each process its own "
                              "GPU, or run the ranks as threads");
    bool one_process = true, one_gpu = true;
    for (int32_t i = 0; i < count; i++) {
        const Seat &seat = everyone[static_cast<size_t>(ranks[i])];
        one_process &= is_here(seat);
        one_gpu &= memcmp(&seat.gpu, &mine.gpu, sizeof mine.gpu) == 0;
    }
    const auto place = static_cast<int32_t>(std::find(ranks, ranks + count, host.rank) - ranks);

    /* If any two ranks of the job share a GPU, no communicator needs to use NCCL, and none does:
     * its kernels wait on the GPU, where they could hold up the other rank's. */
    const bool by_copies = count == 1 || shared;
    const ncclUniqueId id = by_copies || place > 0 ? ncclUniqueId{} : new_nccl_id();
    const std::vector<ncclUniqueId> ids = gather(host, &id);

    const uint64_t ticket = everyone[static_cast<size_t>(ranks[0])].ticket;
    device.select();
    device.communicators.push_back(
        by_copies ? link_by_copies(device, ticket, place, count, one_gpu)
                  : link_by_nccl(device, ids[static_cast<size_t>(ranks[0])],
                                 one_process ? std::optional(ticket) : std::nullopt, place, count));
    lks_communicator *made = device.communicators.back().get();
    device.communicate_now([made] { made->connect(); });
    return made;
}

void warm_up(lks_device &device, lks_communicator &communicator, const int32_t *peers,
             int32_t count)
{
    std::vector<int32_t> places;
    for (int32_t i = 0; i < count; i++) {
        check_peer(communicator, peers[i]);
        places.push_back(peers[i]);
    }
    device.communicate_now([&communicator, places] { communicator.warm_up(places); });
}

void transfer(lks_device &device, Stream &stream, lks_communicator &communicator,
              const lks_transfer *transfers, uint32_t count)
{
    std::vector<Message> messages;
    for (uint32_t i = 0; i < count; i++) {
        const lks_operand &operand = transfers[i].operand;
        check_peer(communicator, transfers[i].peer);
        if (operand.access != LKS_READ && operand.access != LKS_WRITE)
            fail(LKS_BAD_INPUT, "%s must be LKS_READ to send or LKS_WRITE to receive",
                 name_of(operand));
        const Message message{transfers[i].peer, operand.access == LKS_READ,
                              span_of(operand, {LKS_MEMORY_DEVICE})};
        for (const Message &earlier : messages) {
            if (!earlier.sends || !message.sends)
                check_apart(earlier.span, message.span);
        }
        messages.push_back(message);
    }
    if (count > 0)
        device.communicate(stream, [&communicator, messages] { communicator.transfer(messages); });
}

/* PORT-22 */
void collective(lks_device &device, Stream &stream, lks_communicator &communicator,
                lks_collective kind, const lks_operand &from, const lks_operand &to)
{
    if (kind < LKS_ALL_GATHER || kind > LKS_ALL_REDUCE)
        fail(LKS_BAD_INPUT, "%d is not a collective", kind);
    const Span given = span_of(from, {LKS_MEMORY_DEVICE}), taken = span_of(to, {LKS_MEMORY_DEVICE});
    const int64_t members = communicator.members;
    if (given.type != taken.type || given.count * (kind == LKS_ALL_GATHER ? members : 1) !=
                                        taken.count * (kind == LKS_REDUCE_SCATTER ? members : 1))
        fail(LKS_BAD_INPUT, "among %d ranks, %s does not fit %s", communicator.members,
             name_of(from), name_of(to));
    if (kind != LKS_ALL_GATHER && (given.type == LKS_BF16 || given.type == LKS_U8))
        fail(LKS_BAD_INPUT, "%s cannot be summed: sums are of f32, i32 or i64", name_of(from));
    if (kind != LKS_ALL_REDUCE || given.data != taken.data)
        check_apart(given, taken);
    device.communicate(stream, [&communicator, kind, given, taken] {
        communicator.collective(kind, given, taken);
    });
}

} // namespace lks::gpu
