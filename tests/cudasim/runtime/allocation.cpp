#include "memory.h"

#include "sanitizer.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace cudasim
{

constexpr size_t alignment = 256;

static size_t page_bytes()
{
    return static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

// -1 where there are none, which pkey_mprotect takes for no key.
static int protection_key()
{
    static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key;
}

DeviceAccess::DeviceAccess()
{
    if (protection_key() >= 0)
        pkey_set(protection_key(), 0);
}

DeviceAccess::~DeviceAccess()
{
    if (protection_key() >= 0)
        pkey_set(protection_key(), PKEY_DISABLE_ACCESS);
}

Allocation::Allocation(size_t size, int owner, bool on_host)
    : bytes(size), device(owner), pinned(on_host)
{
    const size_t page = page_bytes();
    usable = (bytes + page - 1) / page * page;
    void *mapping = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        throw Refusal{cudaErrorMemoryAllocation};
    pages = static_cast<unsigned char *>(mapping) + page;
    if (pkey_mprotect(pages, usable, PROT_READ | PROT_WRITE, pinned ? -1 : protection_key())) {
        munmap(mapping, usable + 2 * page);
        throw Refusal{cudaErrorMemoryAllocation};
    }
    data = pages + (usable - bytes) / alignment * alignment;
    const DeviceAccess access;
    memset(pages, poison, usable);
    forbid(pages, static_cast<size_t>(data - pages));
    forbid(data + bytes, static_cast<size_t>(pages + usable - data) - bytes);
}

Allocation::~Allocation()
{
    allow(pages, usable);
    munmap(pages - page_bytes(), usable + 2 * page_bytes());
}

bool Allocation::margins_intact() const
{
    const DeviceAccess access;
    allow(pages, usable);
    const auto intact = [](unsigned char byte) { return byte == poison; };
    return std::all_of(pages, data, intact) && std::all_of(data + bytes, pages + usable, intact);
}

size_t Region::span() const
{
    return bytes == 0 || rows == 0 ? 0 : (rows - 1) * pitch + bytes;
}

bool Region::overlaps(const Region &other) const
{
    auto mine = reinterpret_cast<uintptr_t>(start);
    auto theirs = reinterpret_cast<uintptr_t>(other.start);
    if (std::max(mine, theirs) >= std::min(mine + span(), theirs + other.span()))
        return false;
    for (size_t i = 0, j = 0; i < rows && j < other.rows;) {
        if (mine + bytes <= theirs)
            i++, mine += pitch;
        else if (theirs + other.bytes <= mine)
            j++, theirs += other.pitch;
        else
            return true;
    }
    return false;
}

Allocation *allocation_at(const void *address)
{
    const auto number = reinterpret_cast<uintptr_t>(address);
    auto next = world().allocations.upper_bound(number);
    if (next == world().allocations.begin())
        return nullptr;
    const auto &[start, allocation] = *--next;
    return number - start <= allocation->bytes ? allocation.get() : nullptr;
}

Allocation &reachable(const Call &call, int device, const void *address)
{
    Allocation *allocation = allocation_at(address);
    if (!allocation)
        violate("address", text("%s is given %p, which is neither device nor pinned memory",
                                call.name, address));
    if (!allocation->pinned && allocation->device != device)
        violate("address", text("%s on device %d is given memory of device %d", call.name, device,
                                allocation->device));
    return *allocation;
}

void check_region(const Call &call, int device, const Region &region)
{
    if (region.span() == 0)
        return;
    const Allocation &allocation = reachable(call, device, region.start);
    const auto offset =
        static_cast<size_t>(static_cast<const unsigned char *>(region.start) - allocation.data);
    if (region.span() > allocation.bytes - offset)
        violate("bounds", text("%s reaches %zu bytes from offset %zu of an allocation of %zu",
                               call.name, region.span(), offset, allocation.bytes));
}

static bool comes_before(const Point &point, const Stream &stream)
{
    return point.stream.get() == &stream ||
           std::any_of(stream.waited.begin(), stream.waited.end(), [&](const Point &waited) {
               return waited.stream == point.stream && waited.count >= point.count;
           });
}

void note_access(const Call &call, Stream &stream, const Region &region, bool writes)
{
    if (region.span() == 0)
        return;
    std::vector<Access> &accesses = allocation_at(region.start)->accesses;
    // Whatever would race with one of these races with the new access too, or cannot any more.
    const auto redundant = [&](const Access &old) {
        return old.point.count <= old.point.stream->observed ||
               (old.region.start == region.start && region.rows == 1 &&
                old.region.span() <= region.bytes && (writes || !old.writes) &&
                comes_before(old.point, stream));
    };
    accesses.erase(std::remove_if(accesses.begin(), accesses.end(), redundant), accesses.end());
    for (const Access &old : accesses) {
        if ((writes || old.writes) && region.overlaps(old.region) &&
            !comes_before(old.point, stream))
            violate("race", text("%s on stream %d %s what %s on stream %d %s, in no set order",
                                 call.name, stream.number, writes ? "writes" : "reads", old.call,
                                 old.point.stream->number, old.writes ? "writes" : "reads"));
    }
    accesses.push_back({region, writes, call.name, {stream.shared_from_this(), stream.issued + 1}});
}

} // namespace cudasim
