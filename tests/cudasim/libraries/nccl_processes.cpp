// Members of a communicator that are in other processes. Its id names a journal, a file to which
// each process appends what its own members do. A thread replays what the others have done.
#include "communicator.h"

#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace cudasim
{
namespace
{

// An entry that starts an operation is followed by the bytes that the operation reads.
struct Entry {
    enum What { joins, connects, starts } what;
    int rank;
    int size = 0; // of one that joins
    Location location{};
    int source = 0, target = 0; // of the channel that it connects
    Kind kind = Kind::send;
    ncclDataType_t type = ncclUint8;
    int peer = 0;
    size_t count = 0, bytes = 0;
    pid_t process = getpid();
};

std::string journal_path(const ncclUniqueId &id)
{
    return world().settings.journals + "/" +
           std::string(id.internal, strnlen(id.internal, sizeof id.internal));
}

// In one write, so that the entries of two processes never mingle.
void append(const Clique &clique, const Entry &entry, const void *data = nullptr)
{
    if (clique.journal < 0)
        return;
    std::vector<unsigned char> whole(sizeof entry + entry.bytes);
    memcpy(whole.data(), &entry, sizeof entry);
    if (data)
        memcpy(whole.data() + sizeof entry, data, entry.bytes);
    if (write(clique.journal, whole.data(), whole.size()) != static_cast<ssize_t>(whole.size()))
        report("unsimulated", "a journal cannot be written");
}

bool read_whole(int file, void *to, size_t bytes, size_t at)
{
    return pread(file, to, bytes, static_cast<off_t>(at)) == static_cast<ssize_t>(bytes);
}

void replay(const std::shared_ptr<Clique> &clique, const Entry &entry,
            std::vector<unsigned char> data)
{
    if (entry.what == Entry::joins) {
        admit(*clique, entry.size, entry.rank, {entry.location.host, entry.location.device, false});
        clique->elsewhere++;
    } else if (entry.what == Entry::connects) {
        clique->connecting.emplace(entry.source, entry.target, entry.rank);
    } else {
        const auto member = std::make_shared<Communicator>();
        member->clique = clique;
        member->rank = entry.rank;
        start_elsewhere(
            {member, entry.kind, nullptr, nullptr, entry.count, entry.type, entry.peer, nullptr},
            std::move(data));
    }
}

void follow_journal(const std::shared_ptr<Clique> &clique)
{
    Lock lock(world().mutex);
    for (size_t at = 0; !clique->deserted();) {
        Entry entry{};
        const bool begun = read_whole(clique->journal, &entry, sizeof entry, at);
        std::vector<unsigned char> data(begun ? entry.bytes : 0);
        if (!begun || !read_whole(clique->journal, data.data(), data.size(), at + sizeof entry)) {
            lock.unlock();
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
            lock.lock();
            continue;
        }
        at += sizeof entry + entry.bytes;
        try {
            if (entry.process != getpid())
                replay(clique, entry, std::move(data));
        } catch (const Refusal &) {
            clique->lost_member = true;
        }
        world().changed.notify_all();
    }
    (void)close(std::exchange(clique->journal, -1));
}

} // namespace

void create_journal(const ncclUniqueId &id)
{
    if (world().settings.journals.empty())
        return;
    const int file = open(journal_path(id).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0)
        violate("unsimulated", "no journal can be made in " + world().settings.journals);
    (void)close(file);
}

void publish_joining(const Communicator &communicator, const ncclUniqueId &id)
{
    Clique &clique = *communicator.clique;
    if (clique.journal < 0 && !world().settings.journals.empty()) {
        clique.journal = open(journal_path(id).c_str(), O_RDWR | O_APPEND | O_CLOEXEC);
        if (clique.journal < 0)
            violate("membership", "no process has made this id");
        std::thread(follow_journal, communicator.clique).detach();
    }
    append(clique,
           {Entry::joins, communicator.rank, clique.size, clique.locations[communicator.rank]});
}

void publish_connecting(const Communicator &communicator, int source, int target)
{
    append(*communicator.clique, {Entry::connects, communicator.rank, 0, {}, source, target});
}

void publish_start(const Operation &operation)
{
    const Communicator &communicator = *operation.communicator;
    append(*communicator.clique,
           {Entry::starts,
            communicator.rank,
            0,
            {},
            0,
            0,
            operation.kind,
            operation.type,
            operation.peer,
            operation.count,
            operation.source().bytes},
           operation.from);
}

} // namespace cudasim
