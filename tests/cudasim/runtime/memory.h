// Device and pinned memory: who owns each byte, and which work touches it in what order.
#ifndef CUDASIM_MEMORY_H
#define CUDASIM_MEMORY_H

#include "streams.h"

namespace cudasim
{

// A NaN in every float type.
constexpr unsigned char poison = 0xFF;

// `rows` runs of `bytes`, which start `pitch` apart.
struct Region {
    const void *start;
    size_t bytes, rows = 1, pitch = 0;
    size_t span() const;
    bool overlaps(const Region &other) const;
};

struct Access {
    Region region;
    bool writes;
    const char *call;
    Point point;
};

// Pages of its own between two that fault, with the data as near their end as alignment allows.
struct Allocation {
    Allocation(size_t size, int owner, bool on_host);
    Allocation(const Allocation &) = delete;
    Allocation &operator=(const Allocation &) = delete;
    ~Allocation();
    bool margins_intact() const;

    size_t bytes;
    int device;
    bool pinned;
    unsigned char *data = nullptr;
    std::vector<Access> accesses; // those that later work could still race with

  private:
    unsigned char *pages = nullptr;
    size_t usable = 0;
};

// Device memory faults on a thread that holds none of these, where the processor has protection
// keys.
class DeviceAccess
{
  public:
    DeviceAccess();
    DeviceAccess(const DeviceAccess &) = delete;
    DeviceAccess &operator=(const DeviceAccess &) = delete;
    ~DeviceAccess();
};

// The allocation that holds this address or ends at it, or null.
Allocation *allocation_at(const void *address);
// Checks that the address is in pinned memory or that device's.
Allocation &reachable(const Call &call, int device, const void *address);
// Checks that the region is in one allocation that the device can reach.
void check_region(const Call &call, int device, const Region &region);

// Checks the next work on this stream for races with earlier work, and notes it for later work.
void note_access(const Call &call, Stream &stream, const Region &region, bool writes);

} // namespace cudasim

#endif
