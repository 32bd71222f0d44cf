#include "memory.cuh"

#include "failure.cuh"

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <lockstep/launch_check.h>

using namespace lks::gpu;

namespace
{

constexpr const char *memory_names[] = {"device", "locked", "pageable"};
constexpr uint64_t most_bytes = uint64_t{1} << 56;

} // namespace

lks_buffer::lks_buffer(lks_memory kind, uint64_t size) : memory(kind), bytes(size)
{
    const size_t taken = std::max<uint64_t>(bytes, 1);
    void *address = nullptr;
    cudaError_t status = cudaErrorMemoryAllocation;
    if (static_cast<unsigned>(memory) > LKS_MEMORY_PAGEABLE)
        fail(LKS_BAD_INPUT, "%d is not a kind of memory", memory);
    if (bytes <= most_bytes) {
        if (memory == LKS_MEMORY_DEVICE)
            status = cudaMalloc(&address, taken);
        else if (memory == LKS_MEMORY_LOCKED)
            status = cudaMallocHost(&address, taken);
        else if (posix_memalign(&address, 256, taken) == 0)
            status = cudaSuccess;
    }
    if (status == cudaErrorMemoryAllocation) {
        (void)cudaGetLastError(); /* which clears it, so that the device can go on */
        fail(LKS_NO_MEMORY, "out of %s memory: cannot allocate %" PRIu64 " bytes",
             memory_names[memory], bytes);
    }
    check(status, "allocate memory");
    data = static_cast<char *>(address);
}

/* Freeing fails only once the GPU has, and then every other call reports it. */
lks_buffer::~lks_buffer()
{
    if (memory == LKS_MEMORY_DEVICE)
        (void)cudaFree(data);
    else if (memory == LKS_MEMORY_LOCKED)
        (void)cudaFreeHost(data);
    else
        free(data);
}

namespace lks::gpu
{

const char *name_of(const lks_operand &operand)
{
    return operand.name ? operand.name : "an unnamed tensor";
}

char *address_of(const lks_operand &operand, std::initializer_list<lks_memory> allowed)
{
    if (lks_type_bytes(operand.type) == 0 || !lks_operand_is_sound(&operand))
        fail(LKS_BAD_INPUT, "%s has a malformed type, shape or stride", name_of(operand));
    const lks_buffer *buffer = operand.buffer;
    const char *name = name_of(operand);
    const uint64_t unit = lks_type_bytes(operand.type);
    if (!buffer)
        fail(LKS_BAD_INPUT, "%s has no buffer", name);
    if (std::find(allowed.begin(), allowed.end(), buffer->memory) == allowed.end())
        fail(LKS_BAD_INPUT, "%s may not be in %s memory", name, memory_names[buffer->memory]);
    if (operand.offset % unit != 0)
        fail(LKS_BAD_INPUT, "%s is not aligned for its type", name);
    const uint64_t reach = lks_operand_span_bytes(&operand);
    if (operand.offset > buffer->bytes || reach > buffer->bytes - operand.offset)
        fail(LKS_BAD_INPUT, "%s leaves its buffer of %" PRIu64 " bytes", name, buffer->bytes);
    return buffer->data + operand.offset;
}

Span span_of(const lks_operand &operand, std::initializer_list<lks_memory> allowed)
{
    char *data = address_of(operand, allowed);
    if (!lks_operand_is_dense(&operand))
        fail(LKS_BAD_INPUT, "%s must be dense", name_of(operand));
    return {data, operand.type, lks_operand_elements(&operand)};
}

void check_apart(const Span &a, const Span &b)
{
    if (std::max(a.data, b.data) < std::min(a.data + a.bytes(), b.data + b.bytes()))
        fail(LKS_BAD_INPUT, "what is written overlaps another operand");
}

} // namespace lks::gpu
