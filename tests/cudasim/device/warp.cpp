// The instructions that a warp executes together. The fragments' layouts are those of the PTX ISA,
// in which a lane is place t of the group g of four.
#include "block.h"
#include "shared_memory.h"

#include <cmath>
#include <cstring>

namespace cudasim
{
namespace
{

template <class Operands> Operands &of_lane(void *const *operands, int lane)
{
    if (!operands[lane])
        trap("warp-mask", "a matrix instruction runs in a warp without lane %d", lane);
    return *static_cast<Operands *>(operands[lane]);
}

struct Shuffled {
    uint64_t value, result;
    int source;
};

void run_shuffle(void *const *operands)
{
    for (int lane = 0; lane < warp_size; lane++) {
        if (auto *mine = static_cast<Shuffled *>(operands[lane])) {
            // What comes from an absent lane is undefined, and legal if it is not used.
            const auto *theirs = static_cast<const Shuffled *>(operands[mine->source]);
            mine->result = theirs ? theirs->value : ~uint64_t{0};
        }
    }
}

void run_ballot(void *const *operands)
{
    uint32_t votes = 0;
    for (int lane = 0; lane < warp_size; lane++)
        votes |= operands[lane] ? *static_cast<uint32_t *>(operands[lane]) << lane : 0;
    for (int lane = 0; lane < warp_size; lane++) {
        if (operands[lane])
            *static_cast<uint32_t *>(operands[lane]) = votes;
    }
}

float half_of(uint32_t pair, int half)
{
    const uint32_t bits = half ? pair & 0xFFFF0000U : pair << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

struct Bf16Fragments {
    float *sums;
    const uint32_t *a, *b;
};

void run_mma_bf16(void *const *operands)
{
    double a[16][16], b[16][8], products[16][8] = {};
    for (int lane = 0; lane < warp_size; lane++) {
        const auto &mine = of_lane<Bf16Fragments>(operands, lane);
        const int g = lane / 4, t = lane % 4;
        for (int i = 0; i < 8; i++)
            a[g + 8 * (i / 2 % 2)][2 * t + i % 2 + 8 * (i / 4)] = half_of(mine.a[i / 2], i % 2);
        for (int i = 0; i < 4; i++)
            b[2 * t + i % 2 + 8 * (i / 2)][g] = half_of(mine.b[i / 2], i % 2);
    }
    for (int m = 0; m < 16; m++) {
        for (int k = 0; k < 16; k++) {
            for (int n = 0; n < 8; n++)
                products[m][n] += a[m][k] * b[k][n];
        }
    }
    for (int lane = 0; lane < warp_size; lane++) {
        float *sums = of_lane<Bf16Fragments>(operands, lane).sums;
        for (int i = 0; i < 4; i++)
            sums[i] = round_toward_zero(sums[i] +
                                        products[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2]);
    }
}

struct MatrixRows {
    uint32_t *fragments;
    int count;
    bool transposed;
    const void *row;
};

void run_load_matrices(void *const *operands)
{
    for (int j = 0; j < of_lane<MatrixRows>(operands, 0).count; j++) {
        uint16_t matrix[8][8];
        for (int r = 0; r < 8; r++) {
            const void *row = of_lane<MatrixRows>(operands, 8 * j + r).row;
            if (reinterpret_cast<uintptr_t>(row) % 16 != 0 || !in_shared_memory(row, 16))
                trap("matrix-row", "lane %d gives ldmatrix no aligned row of shared memory",
                     8 * j + r);
            memcpy(matrix[r], row, sizeof matrix[r]);
        }
        for (int lane = 0; lane < warp_size; lane++) {
            const auto &mine = of_lane<MatrixRows>(operands, lane);
            const int g = lane / 4, t = lane % 4;
            const uint32_t low = mine.transposed ? matrix[2 * t][g] : matrix[g][2 * t];
            const uint32_t high = mine.transposed ? matrix[2 * t + 1][g] : matrix[g][2 * t + 1];
            mine.fragments[j] = low | high << 16;
        }
    }
}

int source_lane(Shuffle::Kind kind, int lane, int other, int width)
{
    const int first = lane & -width, last = first + width - 1;
    other &= warp_size - 1;
    switch (kind) {
    case Shuffle::index:
        return first + (other & (width - 1));
    case Shuffle::up:
        return lane - other < first ? lane : lane - other;
    case Shuffle::down:
        return lane + other > last ? lane : lane + other;
    default:
        return (lane ^ other) > last ? lane : lane ^ other;
    }
}

} // namespace

extern "C" [[gnu::flatten]] uint64_t cudasim_shuffle_body(Shuffle how, uint32_t mask,
                                                          uint64_t value, Site site)
{
    if (how.width < 1 || how.width > warp_size || (how.width & (how.width - 1)) != 0)
        trap("warp-mask", "a shuffle has the width %d at %s:%d", how.width, site.file, site.line);
    const auto mine = static_cast<int>(thread_number() % warp_size);
    Shuffled operands{value, 0, source_lane(how.kind, mine, how.lane, how.width)};
    meet_warp(mask, run_shuffle, &operands, site);
    return operands.result;
}

#ifdef __x86_64__
// One lane calls from a shuffle, and the next returns to the shuffle before it. The processor would
// mispredict each such return, but it learns a jump.
asm(R"(
    .pushsection .text
    .globl cudasim_shuffle
    .hidden cudasim_shuffle
    .type cudasim_shuffle, @function
cudasim_shuffle:
    pushq %rax
    call cudasim_shuffle_body
    popq %rcx
    popq %rcx
    jmpq *%rcx
    .size cudasim_shuffle, . - cudasim_shuffle
    .popsection
)");
#else
uint64_t cudasim_shuffle(Shuffle how, uint32_t mask, uint64_t value, Site site)
{
    return cudasim_shuffle_body(how, mask, value, site);
}
#endif

uint32_t ballot(uint32_t mask, bool vote, Site site)
{
    uint32_t votes = vote;
    meet_warp(mask, run_ballot, &votes, site);
    return votes;
}

// NOLINTBEGIN(readability-non-const-parameter)

void mma_bf16_m16n8k16(float *sums, const uint32_t *a, const uint32_t *b, Site site)
{
    Bf16Fragments operands{sums, a, b};
    meet_warp(~0U, run_mma_bf16, &operands, site);
}

void load_matrices(uint32_t *fragments, int count, bool transposed, const void *row, Site site)
{
    MatrixRows operands{fragments, count, transposed, row};
    meet_warp(~0U, run_load_matrices, &operands, site);
}

// NOLINTEND(readability-non-const-parameter)

uint16_t round_to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return static_cast<uint16_t>(std::isnan(value) ? 0x7FFF
                                                   : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

float approximate(float exact)
{
    uint32_t bits;
    memcpy(&bits, &exact, sizeof bits);
    // Powers of two stay, so that exp(0) is 1 as on a GPU.
    if (std::isnormal(exact) && (bits & 0x7FFFFFU) != 0)
        bits ^= 1;
    memcpy(&exact, &bits, sizeof bits);
    return exact;
}

} // namespace cudasim
