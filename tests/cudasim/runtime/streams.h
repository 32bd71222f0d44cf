// Streams as queues of work, and the scheduler that runs them in hostile but legal orders.
#ifndef CUDASIM_STREAMS_H
#define CUDASIM_STREAMS_H

#include "world.h"

namespace cudasim
{

// The first `count` pieces of a stream's work.
struct Point {
    std::shared_ptr<Stream> stream;
    uint64_t count = 0;
    bool reached() const;
};

// A vector clock: all the work that is known to come before some moment.
using Clock = std::vector<Point>;
void merge(Clock &into, const Clock &from);
// Notes that the host has seen this work end, so that it comes before all that is issued later.
void observe(const Clock &clock);

// Work that waits for other ranks. It holds its stream until it is done.
struct Group {
    virtual ~Group() = default;
    // Does what can be done now, at the head of its stream. Returns whether anything changed.
    virtual bool advance() = 0;
    // The groups that must have started before this can end, and ended before it can start.
    virtual std::vector<const Group *> partners() const = 0;
    virtual std::vector<const Group *> predecessors() const = 0;
    // Whether it needs work that a rank of this process has yet to queue.
    virtual bool awaits_this_process() const = 0;
    virtual std::string describe() const = 0;
    bool done = false;
};

// Thrown by work that breaks a rule while it runs. It fails the device.
struct Fault {
    const char *rule; // or null, for an injected one
    std::string what;
};

struct Work {
    enum Place { bookkeeping, device, host } place = bookkeeping;
    std::function<void()> run;
    Point after;
    std::shared_ptr<Group> group;
    uint64_t serial = 0; // the order of issue, across streams
};

struct Stream : std::enable_shared_from_this<Stream> {
    int device = 0, number = 0;
    std::deque<Work> queue;
    uint64_t issued = 0, done = 0, observed = 0;
    bool running = false;
    int unlaunched_groups = 0; // NCCL calls that name this stream and have not been queued yet
    Clock waited;
    Point end();
    Clock now();
};

// Checks the handle, and that no NCCL call on it is still to be queued.
Stream &find_stream(const Call &call, cudaStream_t handle);
// The same, and that the stream is of the current device.
Stream &find_own_stream(const Call &call, cudaStream_t handle);

void enqueue(Stream &stream, Work work);
// Gives the scheduler its turn after a call has queued something.
void after_issue(Call &call);

// Runs work on this thread until `wanted` holds, or for a moment. Returns whether it holds.
bool poll(Call &call, const std::function<bool()> &wanted);
void wait_until(Call &call, const std::function<bool()> &wanted);

// The streams that have unfinished work.
const std::vector<std::shared_ptr<Stream>> &busy_streams();

// Refuses a call that may wait for every device and hold up the process's launches meanwhile, if
// NCCL work waits for one of those launches.
void require_no_half_launched_nccl(const Call &call, const char *rule);
// The same, and also while this device has any NCCL work.
void require_no_nccl(const Call &call, int device);
void synchronize_device(Call &call, int device);
// Notes the first use of a kernel on the current device, which loads it.
void load_code(const Call &call, const void *kernel);

// Describes the NCCL work that can never end, whatever is issued later; or returns "".
std::string find_deadlock();

} // namespace cudasim

#endif
