// NCCL's communicators, and the work that they queue.
#ifndef CUDASIM_COMMUNICATOR_H
#define CUDASIM_COMMUNICATOR_H

#include "memory.h"

#include <nccl.h>
#include <optional>

namespace cudasim
{

struct NcclGroup;
struct Communicator;

enum class Kind { send, receive, all_gather, reduce_scatter, all_reduce };

struct Operation {
    std::shared_ptr<Communicator> communicator;
    Kind kind;
    const void *from;
    void *to;
    size_t count;
    ncclDataType_t type;
    int peer; // -1 in a collective
    cudaStream_t stream;

    size_t element_bytes() const;
    Region source() const;
    Region target() const;
    std::string describe() const;
};

// The operations that complete together: a send and its receive, or a collective's, by rank.
struct Match {
    struct End {
        Operation operation{};
        const NcclGroup *group = nullptr; // null until it is queued, and after an abort
        // Of a buffered send, or an end that has started in another process: what it read, and
        // room for its result.
        std::optional<std::vector<unsigned char>> buffer;
    };
    std::vector<End> ends;
    bool done = false;
};

// The matches of one sequence that some member has yet to join.
struct Channel {
    std::map<uint64_t, std::shared_ptr<Match>> open;
    std::map<size_t, uint64_t> joined; // by end
};

// NCCL tells hosts apart by a hash of NCCL_HOSTID, and devices by their host and index.
struct Location {
    size_t host;
    int device;
    bool in_this_process;
};

// What the members of a communicator share.
struct Clique {
    int size = 0, destroying = 0;
    std::map<int, Location> locations; // by rank
    // By source and destination; the collectives' is (-1, -1).
    std::map<std::pair<int, int>, Channel> channels;
    std::set<std::tuple<int, int, int>> connecting; // a channel, and a rank that has asked for it
    size_t left = 0, elsewhere = 0; // members that have ended, and that are in other processes
    bool lost_member = false;
    int journal = -1;

    bool deserted() const
    {
        return left + elsewhere == locations.size();
    }
};

struct Communicator {
    std::shared_ptr<Clique> clique;
    int rank = 0, device = 0;
    bool blocking = true, aborted = false, dead = false, finalized = false;
    std::vector<std::shared_ptr<Match>> buffered_sends; // that may not have been delivered
    // A call that returned ncclInProgress. It returns true once it is complete.
    std::function<bool(Call &)> unfinished;
    ncclResult_t failure = ncclSuccess;
    bool in_call = false;
    std::shared_ptr<Communicator> self; // the handle's reference
};

ncclResult_t nccl_call(const char *name, const std::function<ncclResult_t(Call &)> &body,
                       Effect effect = Effect::ordinary);

// Checks the handle, and that no other call on it is going on.
std::shared_ptr<Communicator> find_communicator(const Call &call, ncclComm_t handle);

// Ends a call that waits for other ranks: it blocks until `attempt` returns true or, if one of the
// communicators does not block, leaves that to ncclCommGetAsyncError.
ncclResult_t complete(Call &call, const std::vector<std::shared_ptr<Communicator>> &communicators,
                      const std::function<bool(Call &)> &attempt);

// The calling thread's open group.
struct OpenGroup {
    int depth = 0;
    bool failed = false;
    std::vector<Operation> operations;
    std::vector<std::shared_ptr<Communicator>> starting;
};

OpenGroup &open_group();
void admit(Clique &clique, int size, int rank, Location location);
bool all_have_joined(const Communicator &communicator);

// Queues the operations as one piece of work on their stream.
void queue_group(Call &call, const std::vector<Operation> &operations);
// Forgets the buffered sends that have been delivered. True if none is left.
bool flush_sends(Communicator &communicator);
// Ends the unfinished work of a communicator that has been aborted, and loses its buffered sends.
void drop_work(Communicator &communicator);
// Moves the data of a match whose ends have all started.
void carry_out(const Match &match);

// Under the setting `journals`, these tell the members in other processes what one here does.
void create_journal(const ncclUniqueId &id);
void publish_joining(const Communicator &communicator, const ncclUniqueId &id);
void publish_connecting(const Communicator &communicator, int source, int target);
void publish_start(const Operation &operation);
// Pairs up an operation of such a member, which has read `data`.
void start_elsewhere(Operation operation, std::vector<unsigned char> data);

} // namespace cudasim

#endif
