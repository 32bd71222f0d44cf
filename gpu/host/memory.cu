#include "memory.cuh"

#include "failure.cuh"

#include <algorithm>
#include <cinttypes>
#include <cstdlib>

using namespace lks::gpu;

namespace
{

constexpr const char *memory_names[] = {"device", "locked", "pageable"};
constexpr int64_t most_elements = int64_t{1} << 56;

} // namespace

lks_buffer::lks_buffer(lks_memory kind, uint64_t size) : memory(kind), bytes(size)
{
    const size_t taken = std::max<uint64_t>(bytes, 1);
    void *address = nullptr;
    cudaError_t status = cudaErrorMemoryAllocation;
    if (static_cast<unsigned>(memory) > LKS_MEMORY_PAGEABLE)
        fail(LKS_BAD_INPUT, "%d is not a kind of memory", memory);
    if (bytes <= most_elements) {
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

void check_form(const lks_operand &operand)
{
    bool sound = lks_type_bytes(operand.type) != 0 && operand.rank <= LKS_MAX_RANK;
    int64_t count = 1;
    for (uint32_t axis = 0; sound && axis < operand.rank; axis++) {
        const int64_t extent = std::max<int64_t>(operand.shape[axis], 1);
        sound = operand.shape[axis] >= 0 && operand.strides[axis] >= 0 &&
                std::max(count, operand.strides[axis]) <= most_elements / extent;
        count *= sound ? extent : 1;
    }
    if (!sound)
        fail(LKS_BAD_INPUT, "%s has a malformed type, shape or stride", name_of(operand));
}

int64_t elements(const lks_operand &operand)
{
    int64_t count = 1;
    for (uint32_t axis = 0; axis < operand.rank; axis++)
        count *= operand.shape[axis];
    return count;
}

bool is_dense(const lks_operand &operand)
{
    int64_t stride = 1;
    for (uint32_t axis = operand.rank; axis-- > 0; stride *= operand.shape[axis]) {
        if (operand.shape[axis] != 1 && operand.strides[axis] != stride)
            return elements(operand) == 0;
    }
    return true;
}

char *address_of(const lks_operand &operand, std::initializer_list<lks_memory> allowed)
{
    check_form(operand);
    const lks_buffer *buffer = operand.buffer;
    const char *name = name_of(operand);
    const uint64_t unit = lks_type_bytes(operand.type);
    if (!buffer)
        fail(LKS_BAD_INPUT, "%s has no buffer", name);
    if (std::find(allowed.begin(), allowed.end(), buffer->memory) == allowed.end())
        fail(LKS_BAD_INPUT, "%s may not be in %s memory", name, memory_names[buffer->memory]);
    if (operand.offset % unit != 0)
        fail(LKS_BAD_INPUT, "%s is not aligned for its type", name);
    int64_t last = 0;
    for (uint32_t axis = 0; axis < operand.rank; axis++)
        last += (operand.shape[axis] - 1) * operand.strides[axis];
    const uint64_t reach = elements(operand) == 0 ? 0 : static_cast<uint64_t>(last + 1) * unit;
    if (operand.offset > buffer->bytes || reach > buffer->bytes - operand.offset)
        fail(LKS_BAD_INPUT, "%s leaves its buffer of %" PRIu64 " bytes", name, buffer->bytes);
    return buffer->data + operand.offset;
}

Span span_of(const lks_operand &operand, std::initializer_list<lks_memory> allowed)
{
    char *data = address_of(operand, allowed);
    if (!is_dense(operand))
        fail(LKS_BAD_INPUT, "%s must be dense", name_of(operand));
    return {data, operand.type, elements(operand)};
}

void check_apart(const Span &a, const Span &b)
{
    if (std::max(a.data, b.data) < std::min(a.data + a.bytes(), b.data + b.bytes()))
        fail(LKS_BAD_INPUT, "what is written overlaps another operand");
}

} // namespace lks::gpu
