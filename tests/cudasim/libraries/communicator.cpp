// Making and ending communicators, and the calls that complete later.
#include "communicator.h"

#include <algorithm>
#include <cstring>
#include <unistd.h>

namespace cudasim
{

ncclResult_t nccl_call(const char *name, const std::function<ncclResult_t(Call &)> &body,
                       Effect effect)
{
    ncclResult_t result = ncclSuccess;
    const cudaError_t error = enter(name, effect, [&](Call &call) { result = body(call); });
    return error == cudaSuccess             ? result
           : error == cudaErrorInvalidValue ? ncclInvalidUsage
                                            : ncclUnhandledCudaError;
}

static Communicator &existing(const Call &call, ncclComm_t handle)
{
    if (!world().communicators.count(handle))
        violate("handle", text("%s on a communicator that does not exist", call.name));
    return *reinterpret_cast<Communicator *>(handle);
}

std::shared_ptr<Communicator> find_communicator(const Call &call, ncclComm_t handle)
{
    const Communicator &communicator = existing(call, handle);
    if (communicator.in_call)
        violate("one-thread", text("%s while another thread is inside NCCL", call.name));
    if (communicator.unfinished)
        violate("in-progress", text("%s before the last call has completed", call.name));
    return communicator.self;
}

ncclResult_t complete(Call &call, const std::vector<std::shared_ptr<Communicator>> &communicators,
                      const std::function<bool(Call &)> &attempt)
{
    world().changed.notify_all();
    const auto blocks = [](const auto &communicator) { return communicator->blocking; };
    const auto mark = [&](bool in_call) {
        for (const auto &communicator : communicators)
            communicator->in_call = in_call;
    };
    if (std::all_of(communicators.begin(), communicators.end(), blocks)) {
        mark(true);
        try {
            wait_until(call, [&] { return attempt(call); });
        } catch (const Refusal &) {
            mark(false);
            throw;
        }
        mark(false);
        return ncclSuccess;
    }
    if (world().random.below(2) == 0 && attempt(call))
        return ncclSuccess;
    const auto finished = std::make_shared<bool>(false);
    for (const auto &communicator : communicators)
        communicator->unfinished = [=](Call &later) {
            return *finished || (*finished = attempt(later));
        };
    return ncclInProgress;
}

bool all_have_joined(const Communicator &communicator)
{
    return static_cast<int>(communicator.clique->locations.size()) == communicator.clique->size;
}

static std::shared_ptr<Clique> clique_of(const ncclUniqueId &id)
{
    static auto *const forming = new std::map<std::string, std::shared_ptr<Clique>>;
    for (auto entry = forming->begin(); entry != forming->end();)
        entry = entry->second.use_count() == 1 ? forming->erase(entry) : std::next(entry);
    auto &clique = (*forming)[std::string(id.internal, sizeof id.internal)];
    return clique ? clique : clique = std::make_shared<Clique>();
}

void admit(Clique &clique, int size, int rank, Location location)
{
    if (rank < 0 || rank >= size || clique.locations.count(rank) ||
        (clique.size != 0 && clique.size != size))
        violate("membership", text("rank %d of %d does not fit this id", rank, size));
    for (const auto &[other, its] : clique.locations) {
        if (its.host == location.host && its.device == location.device)
            violate("membership", text("ranks %d and %d share device %d, and have one NCCL_HOSTID",
                                       other, rank, location.device));
    }
    clique.size = size;
    clique.locations[rank] = location;
}

// NCCL reads it once a process.
static size_t host_hash()
{
    static const char *const id = getenv("NCCL_HOSTID");
    static const size_t hash = std::hash<std::string>{}(id ? id : "");
    return hash;
}

static ncclResult_t join(Call &call, ncclComm_t *handle, int size, const ncclUniqueId &id, int rank,
                         bool blocking)
{
    const int device = caller().device;
    require_no_nccl(call, device);
    if (!open_group().operations.empty())
        violate("open-group", "a communicator is made in a group that communicates");
    const std::shared_ptr<Clique> clique = clique_of(id);
    if (strncmp(id.internal, "cudasim", 7) != 0)
        violate("membership", "no process has made this id");
    admit(*clique, size, rank, {host_hash(), device, true});
    const auto made = std::make_shared<Communicator>();
    made->clique = clique;
    made->rank = rank;
    made->device = device;
    made->blocking = blocking;
    publish_joining(*made, id);
    made->self = made;
    *handle = reinterpret_cast<ncclComm_t>(made.get());
    world().communicators.insert(*handle);
    if (open_group().depth == 0)
        return complete(call, {made}, [&mine = *made](Call &) { return all_have_joined(mine); });
    open_group().starting.push_back(made);
    return ncclSuccess;
}

static ncclResult_t leave(Call &call, Communicator &communicator)
{
    communicator.aborted = true;
    // A call still in progress sees the abort, and lets go of its stream.
    if (const auto unfinished = std::exchange(communicator.unfinished, nullptr))
        unfinished(call);
    drop_work(communicator);
    world().communicators.erase(&communicator);
    world().changed.notify_all();
    const std::shared_ptr<Communicator> last = std::move(communicator.self);
    return ncclSuccess;
}

static ncclResult_t state_of(Call &call, Communicator &communicator)
{
    if (communicator.unfinished && world().random.below(4) != 0) {
        try {
            const auto attempt = communicator.unfinished;
            if (poll(call, [&] { return attempt(call); }))
                communicator.unfinished = nullptr;
        } catch (const Refusal &) {
            communicator.unfinished = nullptr;
            communicator.failure = ncclInvalidUsage;
        }
    }
    return communicator.clique->lost_member ? ncclRemoteError
           : communicator.unfinished        ? ncclInProgress
                                            : communicator.failure;
}

} // namespace cudasim

using namespace cudasim;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ncclResult_t ncclGetVersion(int *version)
{
    const Lock lock(world().mutex);
    const int64_t chosen = world().settings.nccl_version;
    *version = chosen < 0 ? NCCL_VERSION_CODE : static_cast<int>(chosen);
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    return nccl_call(__func__, [&](Call &) {
        static unsigned long made;
        *id = {};
        (void)snprintf(id->internal, sizeof id->internal, "cudasim-%d-%lu", getpid(), ++made);
        create_journal(*id);
        return ncclSuccess;
    });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return nccl_call(__func__, [&](Call &call) {
        return join(call, handle, size, id, rank, !config || config->blocking != 0);
    });
}

ncclResult_t ncclCommInitRank(ncclComm_t *handle, int size, ncclUniqueId id, int rank)
{
    return ncclCommInitRankConfig(handle, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state)
{
    return nccl_call(__func__, [&](Call &call) {
        const std::shared_ptr<Communicator> communicator = existing(call, handle).self;
        *state = state_of(call, *communicator);
        return ncclSuccess;
    });
}

ncclResult_t ncclCommAbort(ncclComm_t handle)
{
    const auto abort = [&](Call &call) {
        if (!handle)
            return ncclSuccess;
        Communicator &communicator = existing(call, handle);
        if (communicator.in_call)
            violate("one-thread", "ncclCommAbort while another thread is inside NCCL");
        return leave(call, communicator);
    };
    return nccl_call(__func__, abort, Effect::frees);
}

ncclResult_t ncclCommFinalize(ncclComm_t handle)
{
    return nccl_call(__func__, [&](Call &call) {
        const std::shared_ptr<Communicator> communicator = find_communicator(call, handle);
        return complete(call, {communicator}, [&mine = *communicator](Call &) {
            mine.finalized = world().devices[mine.device].groups.empty() && flush_sends(mine);
            return mine.finalized;
        });
    });
}

// After ncclCommFinalize it is local. Otherwise it waits for all the members.
ncclResult_t ncclCommDestroy(ncclComm_t handle)
{
    const auto destroy = [&](Call &call) {
        const std::shared_ptr<Communicator> communicator = find_communicator(call, handle);
        require_no_nccl(call, communicator->device);
        Clique &clique = *communicator->clique;
        if (!communicator->finalized && clique.elsewhere != 0)
            violate("unsimulated",
                    "ncclCommDestroy, not finalized, with members in other processes");
        clique.destroying++;
        world().changed.notify_all();
        wait_until(call,
                   [&] { return communicator->finalized || clique.destroying == clique.size; });
        return leave(call, *communicator);
    };
    return nccl_call(__func__, destroy, Effect::frees);
}

const char *ncclGetErrorString(ncclResult_t result)
{
    switch (result) {
    case ncclSuccess:
        return "no error";
    case ncclInvalidUsage:
        return "invalid usage (run with NCCL_DEBUG=WARN for details)";
    case ncclRemoteError:
        return "remote process exited or there was a network error";
    case ncclInProgress:
        return "NCCL operation in progress";
    default:
        return "unhandled cuda error (run with NCCL_DEBUG=INFO for details)";
    }
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
