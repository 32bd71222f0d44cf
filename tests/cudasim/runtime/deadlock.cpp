// Plays the queues forward, supposing that every call which a peer still owes will come in time.
// What is left over waits in a cycle.
#include "streams.h"

#include <algorithm>

namespace cudasim
{
namespace
{

struct DryRun {
    std::map<const Stream *, uint64_t> done;
    std::set<const Group *> unstarted, unfinished;

    bool passes(const Work &work)
    {
        if (!work.group)
            return work.after.reached() || done[work.after.stream.get()] >= work.after.count;
        const auto any_in = [](const std::set<const Group *> &set, const auto &groups) {
            return std::any_of(groups.begin(), groups.end(),
                               [&](const Group *group) { return set.count(group) != 0; });
        };
        if (any_in(unfinished, work.group->predecessors()))
            return false;
        unstarted.erase(work.group.get());
        if (any_in(unstarted, work.group->partners()))
            return false;
        unfinished.erase(work.group.get());
        return true;
    }

    const Work *head(const Stream &stream)
    {
        const uint64_t place = done[&stream] - stream.done;
        return place < stream.queue.size() ? &stream.queue[place] : nullptr;
    }
};

} // namespace

std::string find_deadlock()
{
    DryRun dry_run;
    for (const auto &[index, device] : world().devices)
        dry_run.unfinished.insert(device.groups.begin(), device.groups.end());
    dry_run.unstarted = dry_run.unfinished;
    for (const auto &stream : busy_streams())
        dry_run.done[stream.get()] = stream->done;

    for (bool moved = !dry_run.unfinished.empty(); moved;) {
        const size_t unstarted = dry_run.unstarted.size();
        moved = false;
        for (const auto &stream : busy_streams()) {
            while (dry_run.head(*stream) && dry_run.passes(*dry_run.head(*stream))) {
                dry_run.done[stream.get()]++;
                moved = true;
            }
        }
        moved = moved || dry_run.unstarted.size() != unstarted;
    }

    std::string stuck;
    for (const auto &stream : busy_streams()) {
        const Work *work = dry_run.head(*stream);
        if (work && work->group && dry_run.unfinished.count(work->group.get()))
            stuck += text("%sdevice %d, stream %d is held by %s", stuck.empty() ? "" : "; ",
                          stream->device, stream->number, work->group->describe().c_str());
    }
    return stuck;
}

} // namespace cudasim
