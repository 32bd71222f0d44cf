// What NCCL's operations read, write and compute.
#include "communicator.h"

#include <cstring>

namespace cudasim
{

size_t Operation::element_bytes() const
{
    switch (type) {
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
        return 8;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
        return 4;
    case ncclFloat16:
    case ncclBfloat16:
        return 2;
    default:
        return 1;
    }
}

static size_t ranks_of(const Operation &operation)
{
    return static_cast<size_t>(operation.communicator->clique->size);
}

Region Operation::source() const
{
    const size_t parts = kind == Kind::reduce_scatter ? ranks_of(*this) : kind != Kind::receive;
    return {from, parts * count * element_bytes()};
}

Region Operation::target() const
{
    const size_t parts = kind == Kind::all_gather ? ranks_of(*this) : kind != Kind::send;
    return {to, parts * count * element_bytes()};
}

std::string Operation::describe() const
{
    const char *const names[] = {"send", "receive", "all-gather", "reduce-scatter", "all-reduce"};
    return text("rank %d's %s of %zu elements of type %d%s", communicator->rank,
                names[static_cast<int>(kind)], count, type,
                peer < 0 ? "" : text(" with rank %d", peer).c_str());
}

// The order of the ranks is shuffled by the count, the place and the seed, but not by timing.
template <class Number> static void sum(const Match &match, unsigned char *result, size_t count)
{
    constexpr size_t run = 7;
    Random random{static_cast<uint64_t>(world().settings.seed) + count};
    const std::vector<size_t> order = random.permutation(match.ends.size());
    for (size_t i = 0; i < count; i++) {
        Number total{};
        for (size_t n = 0; n < order.size(); n++) {
            const void *from = match.ends[order[(n + i / run) % order.size()]].operation.from;
            const Number term = static_cast<const Number *>(from)[i];
            total = n == 0 ? term : total + term;
        }
        memcpy(result + i * sizeof total, &total, sizeof total);
    }
}

static std::vector<unsigned char> combine(const Match &match)
{
    const Operation &first = match.ends[0].operation;
    const size_t bytes = first.source().bytes, count = bytes / first.element_bytes();
    std::vector<unsigned char> whole(std::max(bytes, first.target().bytes));
    if (first.kind == Kind::all_gather) {
        for (size_t rank = 0; rank < match.ends.size(); rank++)
            memcpy(&whole[rank * bytes], match.ends[rank].operation.from, bytes);
    } else if (first.type == ncclFloat32) {
        sum<float>(match, whole.data(), count);
    } else if (first.type == ncclFloat64) {
        sum<double>(match, whole.data(), count);
    } else if (first.element_bytes() == 4) {
        sum<uint32_t>(match, whole.data(), count);
    } else {
        sum<uint64_t>(match, whole.data(), count);
    }
    return whole;
}

void carry_out(const Match &match)
{
    const Operation &first = match.ends[0].operation;
    if (first.count == 0)
        return;
    if (first.kind == Kind::send) {
        memcpy(match.ends[1].operation.to, first.from, first.source().bytes);
        return;
    }
    const std::vector<unsigned char> whole = combine(match);
    const size_t bytes = first.target().bytes;
    for (size_t rank = 0; rank < match.ends.size(); rank++)
        memcpy(match.ends[rank].operation.to,
               &whole[first.kind == Kind::reduce_scatter ? rank * bytes : 0], bytes);
}

} // namespace cudasim
