// cp.async. In half of the blocks the data lands at once. In the rest the destination is poisoned,
// and the source is read only at the wait.
#include "block.h"
#include "devices.h"
#include "memory.h"
#include "shared_memory.h"

#include <cstring>

namespace cudasim
{
namespace
{

struct Copy {
    void *to;
    const void *from;
    size_t bytes, source_bytes, group;
};

struct Copies {
    std::vector<Copy> pending;
    size_t committed = 0;
};

Copies of_thread[max_block_threads];
bool any_used;

void land(const Copy &copy)
{
    memset(copy.to, 0, copy.bytes);
    if (copy.source_bytes != 0)
        memcpy(copy.to, copy.from, copy.source_bytes);
}

} // namespace

void copy_async(void *to, const void *from, size_t bytes, size_t source_bytes)
{
    const uintptr_t both = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from);
    if ((bytes != 4 && bytes != 8 && bytes != 16) || source_bytes > bytes || both % bytes != 0)
        trap("async-copy", "cp.async of %zu in %zu bytes, from %p to %p, is misaligned",
             source_bytes, bytes, from, to);
    if (!in_shared_memory(to, bytes) || in_shared_memory(from, 1))
        trap("async-copy", "cp.async does not copy from global to shared memory");
    Copies &mine = of_thread[thread_number()];
    mine.pending.push_back({to, from, bytes, source_bytes, mine.committed});
    any_used = true;
    memset(to, poison, bytes);
    if (block_coin())
        land(mine.pending.back());
}

void commit_copies()
{
    of_thread[thread_number()].committed++;
}

void wait_for_copies(size_t groups_left)
{
    Copies &mine = of_thread[thread_number()];
    auto copy = mine.pending.begin();
    for (; copy != mine.pending.end() && copy->group + groups_left < mine.committed; ++copy) {
        if (!block_coin())
            land(*copy);
    }
    mine.pending.erase(mine.pending.begin(), copy);
}

bool forget_copies()
{
    bool any_pending = false;
    for (size_t i = 0; any_used && i < max_block_threads; i++) {
        any_pending = any_pending || !of_thread[i].pending.empty();
        of_thread[i].pending.clear();
    }
    any_used = false;
    return any_pending;
}

} // namespace cudasim
