#include "nccl_link.cuh"

#include "device.cuh"

#include <cinttypes>

namespace lks::gpu
{
namespace
{

/* True if NCCL is done, and false if it is still at work in the background. */
bool check_nccl(ncclResult_t result, const char *doing)
{
    if (result != ncclSuccess && result != ncclInProgress)
        fail(LKS_FAILED, "NCCL failed to %s: %s", doing, ncclGetErrorString(result));
    return result == ncclSuccess;
}

bool is_settled(ncclComm_t handle, const char *doing)
{
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(handle, &state), "report its state");
    return check_nccl(state, doing);
}

/* Communicators do not block, so that no call outlasts a time-out or an abort. */
class NcclLink final : public lks_communicator
{
  public:
    NcclLink(lks_device &owner, const ncclUniqueId &unique, std::optional<uint64_t> own_ticket,
             int32_t own_place, int32_t count)
        : lks_communicator(own_place, count), device(owner), stream(owner.communication),
          id(unique), ticket(own_ticket)
    {
    }

    void connect() override
    {
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = 0;
        ncclComm_t &made = device.nccl.all.emplace_back();
        const ncclResult_t result = ncclCommInitRankConfig(&made, members, id, place, &config);
        handle = made;
        settle(result, "set up a communicator");
    }

    /* NCCL connects on first use, and to each peer in each direction apart. */
    void warm_up(const std::vector<int32_t> &peers) override
    {
        const Span spare{device.spare.data, LKS_I32, 2 * int64_t{members}};
        const Span one = spare.part(0, 1), each = spare.part(members, members);
        std::vector<Message> messages;
        for (const int32_t peer : peers) {
            messages.push_back({peer, true, one});
            messages.push_back({peer, false, each.part(peer, 1)});
        }
        launch_transfer(messages);
        launch_collective(LKS_ALL_GATHER, one, each);
        launch_collective(LKS_REDUCE_SCATTER, each, one);
        launch_collective(LKS_ALL_REDUCE, one, one);
        if (!stream.drain(limit()))
            give_up("warm up a communicator");
    }

    void transfer(const std::vector<Message> &messages) override
    {
        take_turn(messages, [&] { launch_transfer(messages); });
    }

    void collective(lks_collective kind, Span from, Span to) override
    {
        std::vector<Message> everyone;
        for (int32_t peer = 0; peer < members; peer++)
            everyone.insert(everyone.end(), {{peer, true, {}}, {peer, false, {}}});
        if (from.count > 0)
            take_turn(everyone, [&] { launch_collective(kind, from, to); });
    }

  private:
    /* Behind a kernel that waits for a dead peer, CUDA's queue would fill, and then hold this
     * thread in a call that nothing can interrupt. So the GPU is given only so many at a time. */
    void take_turn(const std::vector<Message> &messages, const Stream::Work &launch)
    {
        constexpr size_t most_unfinished = 32;
        if (ticket)
            device.port.turnstile.pass(stream, *ticket, place, messages, launch);
        else
            launch();
        std::deque<Mark> &unfinished = device.nccl.unfinished;
        unfinished.emplace_back().record(stream.cuda());
        if (unfinished.size() > most_unfinished) {
            stream.await(unfinished.front());
            unfinished.pop_front();
        }
    }

    void launch_transfer(const std::vector<Message> &messages)
    {
        check_nccl(ncclGroupStart(), "start a group");
        ncclResult_t refusal = ncclSuccess;
        for (const auto &[peer, sends, span] : messages) {
            if (span.count == 0 || refusal != ncclSuccess)
                continue;
            const ncclResult_t result =
                sends ? ncclSend(span.data, span.bytes(), ncclUint8, peer, handle, stream.cuda())
                      : ncclRecv(span.data, span.bytes(), ncclUint8, peer, handle, stream.cuda());
            refusal = result == ncclInProgress ? ncclSuccess : result;
        }
        const ncclResult_t result = ncclGroupEnd();
        check_nccl(refusal, "queue a transfer");
        settle(result, "queue a transfer");
    }

    void launch_collective(lks_collective kind, Span from, Span to)
    {
        const size_t count = static_cast<size_t>(to.count);
        const ncclDataType_t type = to.type == LKS_F32   ? ncclFloat32
                                    : to.type == LKS_I32 ? ncclInt32
                                                         : ncclInt64;
        if (kind == LKS_ALL_GATHER)
            settle(
                ncclAllGather(from.data, to.data, from.bytes(), ncclUint8, handle, stream.cuda()),
                "queue an all-gather");
        else if (kind == LKS_REDUCE_SCATTER)
            settle(
                ncclReduceScatter(from.data, to.data, count, type, ncclSum, handle, stream.cuda()),
                "queue a reduce-scatter");
        else
            settle(ncclAllReduce(from.data, to.data, count, type, ncclSum, handle, stream.cuda()),
                   "queue an all-reduce");
    }

    Clock::duration limit() const
    {
        return std::chrono::milliseconds(device.port.settings.connect_ms);
    }

    [[noreturn]] void give_up(const char *doing) const
    {
        fail(LKS_FAILED,
             "NCCL did not %s in %" PRId64 " ms: run with NCCL_DEBUG=INFO to see why, or raise the "
             "cuda port's connect_ms",
             doing, device.port.settings.connect_ms);
    }

    /* Until this returns, the stream may not have been given the operation. */
    void settle(ncclResult_t result, const char *doing)
    {
        const auto settled = [&] {
            device.health.check();
            return is_settled(handle, doing);
        };
        check_nccl(result, doing);
        if (!poll(settled, limit()))
            give_up(doing);
    }

    lks_device &device;
    Stream &stream;
    const ncclUniqueId id;
    const std::optional<uint64_t> ticket;
    ncclComm_t handle = nullptr;
};

} // namespace

void NcclHandles::watch() const
{
    for (ncclComm_t handle : all)
        is_settled(handle, "communicate");
}

/* In one group: by itself, each abort would wait for the kernels of the other communicators.
 * Closing ends here too, because ncclCommDestroy waits for peers (PORT-7). */
void NcclHandles::abort()
{
    if (all.empty())
        return;
    (void)ncclGroupStart();
    for (ncclComm_t handle : all) {
        if (handle)
            (void)ncclCommAbort(handle);
    }
    (void)ncclGroupEnd();
    all.clear();
}

ncclUniqueId new_nccl_id()
{
    ncclUniqueId id;
    check_nccl(ncclGetUniqueId(&id), "name a communicator");
    return id;
}

std::unique_ptr<lks_communicator> link_by_nccl(lks_device &device, const ncclUniqueId &id,
                                               std::optional<uint64_t> ticket, int32_t place,
                                               int32_t members)
{
    return std::make_unique<NcclLink>(device, id, ticket, place, members);
}

} // namespace lks::gpu
