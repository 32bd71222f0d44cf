// What device code, compiled for the host, asks of the simulator.
#ifndef CUDASIM_CORE_H
#define CUDASIM_CORE_H

#include <stddef.h>
#include <stdint.h>
#include <vector_types.h>

// One block runs at a time in the whole process, so these are plain variables.
#pragma GCC visibility push(hidden)
extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace cudasim
{

constexpr int warp_size = 32;

// A place in the source. As a default argument, it is the caller's.
struct Site {
    Site(const char *in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at)
    {
    }
    const char *file;
    int line;
};

struct Parameter {
    size_t bytes;
    bool pointer;
};

struct KernelType {
    // Runs one thread. `arguments` has the address of each.
    void (*run)(const void *kernel, void *const *arguments);
    const Parameter *parameters;
    size_t count;
};

// cudaLaunchKernel, for a kernel of known type. Returns a cudaError_t.
int launch(const void *kernel, const KernelType &type, dim3 grid, dim3 block, void **arguments,
           size_t shared_bytes, void *handle);

// Reports a violation by the running thread, and ends its kernel.
[[noreturn]] void trap(const char *rule, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// The block's barrier. Returns how many threads voted yes.
int meet_block(bool vote, Site site);

// Waits for the lanes in `mask`. The last to arrive calls `instruction` on all their `operands`,
// where those of absent lanes are null.
using WarpInstruction = void (*)(void *const *operands);
void meet_warp(uint32_t mask, WarpInstruction instruction, void *operands, Site site);

struct Shuffle {
    enum Kind : uint16_t { index, up, down, butterfly } kind;
    uint16_t lane;
    int width;
};
extern "C" uint64_t cudasim_shuffle(Shuffle how, uint32_t mask, uint64_t value, Site site);
uint32_t ballot(uint32_t mask, bool vote, Site site);

void *dynamic_shared();

// The tensor-core instructions, on one lane's fragments.
void mma_bf16_m16n8k16(float *sums, const uint32_t *a, const uint32_t *b, Site site);
void load_matrices(uint32_t *fragments, int count, bool transposed, const void *row, Site site);

// cp.async of `bytes`, with zeros after the first `source_bytes`.
void copy_async(void *to, const void *from, size_t bytes, size_t source_bytes);
void commit_copies();
void wait_for_copies(size_t groups_left);

// The result of an approximate instruction, which is `exact` with an error in its last bits.
float approximate(float exact);

// Tensor cores add a few exact products to their float32 sum at once, and round that toward zero.
inline float round_toward_zero(double sum)
{
    constexpr uint64_t beyond_float = (uint64_t{1} << 29) - 1;
    uint64_t bits;
    __builtin_memcpy(&bits, &sum, sizeof bits);
    bits &= ~beyond_float; // a quiet NaN stays one
    __builtin_memcpy(&sum, &bits, sizeof sum);
    return static_cast<float>(sum);
}

// To nearest, with ties to even. A NaN becomes 0x7FFF.
uint16_t round_to_bf16(float value);

// dlopen, dlsym and dlerror, on a machine whose only library is the simulator's NCCL.
void *open_library(const char *name, int flags);
void *find_symbol(void *library, const char *name);
const char *loader_error();

} // namespace cudasim
#pragma GCC visibility pop

#endif
