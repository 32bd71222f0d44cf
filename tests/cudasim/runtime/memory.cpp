// The runtime's allocations, copies and fills.
#include "memory.h"

#include <cstring>

namespace cudasim
{

static void allocate(Call &call, void **address, size_t bytes, bool pinned)
{
    require_no_nccl(call, caller().device);
    Device &device = current_device();
    const auto capacity = static_cast<size_t>(world().settings.memory);
    if (bytes > capacity || (!pinned && device.allocated > capacity - bytes))
        throw Refusal{cudaErrorMemoryAllocation};
    *address = nullptr;
    if (bytes == 0)
        return;
    const auto allocation = std::make_shared<Allocation>(bytes, caller().device, pinned);
    device.allocated += pinned ? 0 : bytes;
    *address = allocation->data;
    world().allocations[reinterpret_cast<uintptr_t>(*address)] = allocation;
}

static void release(Call &call, void *address, bool pinned)
{
    if (!address)
        return;
    const Allocation *allocation = allocation_at(address);
    if (!allocation || allocation->data != address || allocation->pinned != pinned)
        violate("handle", text("%s is given %p, which is not its to free", call.name, address));
    synchronize_device(call, allocation->device);
    if (!allocation->margins_intact())
        report("bounds", text("something wrote outside an allocation of %zu", allocation->bytes));
    world().devices[allocation->device].allocated -= pinned ? 0 : allocation->bytes;
    world().allocations.erase(reinterpret_cast<uintptr_t>(address));
}

// A copy may reach any device's memory. Returns whether this end is on the host.
static bool check_copy_end(const Call &call, const Region &region)
{
    const Allocation *allocation = allocation_at(region.start);
    if (!allocation)
        violate("pageable-copy", text("%s is given %p, which is neither device nor pinned memory",
                                      call.name, region.start));
    check_region(call, allocation->device, region);
    return allocation->pinned;
}

static void queue_copy(Call &call, const Region &to, const Region &from, cudaMemcpyKind kind,
                       cudaStream_t handle)
{
    Stream &stream = find_stream(call, handle);
    if (to.span() == 0)
        return;
    const bool to_host = check_copy_end(call, to), from_host = check_copy_end(call, from);
    const cudaMemcpyKind real = from_host ? to_host ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice
                                : to_host ? cudaMemcpyDeviceToHost
                                          : cudaMemcpyDeviceToDevice;
    if (kind != cudaMemcpyDefault && kind != real)
        violate("copy-direction", text("%s is told kind %d for kind %d", call.name, kind, real));
    if (to.overlaps(from))
        violate("overlap", text("the ends of %s overlap", call.name));
    note_access(call, stream, from, false);
    note_access(call, stream, to, true);
    const auto run = [=] {
        for (size_t row = 0; row < to.rows; row++)
            memcpy(static_cast<char *>(const_cast<void *>(to.start)) + row * to.pitch,
                   static_cast<const char *>(from.start) + row * from.pitch, to.bytes);
    };
    enqueue(stream, {Work::device, run, {}, {}});
    after_issue(call);
}

} // namespace cudasim

using namespace cudasim;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMalloc(void **address, size_t bytes)
{
    return runtime_call(__func__, [&](Call &call) { allocate(call, address, bytes, false); });
}

cudaError_t cudaMallocHost(void **address, size_t bytes)
{
    return runtime_call(__func__, [&](Call &call) { allocate(call, address, bytes, true); });
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned)
{
    return runtime_call(__func__, [&](Call &call) { allocate(call, address, bytes, true); });
}

cudaError_t cudaFree(void *address)
{
    const auto free = [&](Call &call) { release(call, address, false); };
    return runtime_call(__func__, free, Effect::frees);
}

cudaError_t cudaFreeHost(void *address)
{
    const auto free = [&](Call &call) { release(call, address, true); };
    return runtime_call(__func__, free, Effect::frees);
}

cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned)
{
    return runtime_call(__func__, [&](Call &call) {
        reachable(call, -1, on_host);
        *on_device = on_host;
    });
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    return runtime_call(__func__, [&](Call &) {
        *total = static_cast<size_t>(world().settings.memory);
        *free = *total - std::min(*total, current_device().allocated);
    });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return runtime_call(__func__, [&](Call &call) {
        queue_copy(call, {to, bytes}, {from, bytes}, kind, stream);
    });
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t bytes, size_t rows, cudaMemcpyKind kind, cudaStream_t stream)
{
    return runtime_call(__func__, [&](Call &call) {
        if (bytes > to_pitch || bytes > from_pitch)
            violate("bounds", "a row of cudaMemcpy2DAsync is longer than its pitch");
        queue_copy(call, {to, bytes, rows, to_pitch}, {from, bytes, rows, from_pitch}, kind,
                   stream);
    });
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t handle)
{
    return runtime_call(__func__, [&](Call &call) {
        Stream &stream = find_stream(call, handle);
        if (bytes == 0)
            return;
        check_region(call, stream.device, {to, bytes});
        note_access(call, stream, {to, bytes}, true);
        enqueue(stream, {Work::device, [=] { memset(to, value, bytes); }, {}, {}});
        after_issue(call);
    });
}

// These two use the default stream, so they are refused.

cudaError_t cudaMemcpy(void *, const void *, size_t, cudaMemcpyKind)
{
    return runtime_call(__func__, [](Call &call) { find_stream(call, nullptr); });
}

cudaError_t cudaMemset(void *, int, size_t)
{
    return runtime_call(__func__, [](Call &call) { find_stream(call, nullptr); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
