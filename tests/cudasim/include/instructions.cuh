// Host twins of gpu/isa/instructions.cuh, which says what each does.
#pragma once

#include <cstdint>

namespace lks::gpu
{

inline void *dynamic_shared()
{
    return cudasim::dynamic_shared();
}

inline void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, CUDASIM_SITE)
{
    const uint32_t b[] = {b0, b1};
    cudasim::mma_bf16_m16n8k16(c, a, b, site);
}

inline void load_matrices(uint32_t (&to)[4], const void *row, CUDASIM_SITE)
{
    cudasim::load_matrices(to, 4, false, row, site);
}

inline void load_matrices_transposed(uint32_t (&to)[4], const void *row, CUDASIM_SITE)
{
    cudasim::load_matrices(to, 4, true, row, site);
}

inline void copy_async(void *to, const void *from, bool present)
{
    cudasim::copy_async(to, from, 16, present ? 16 : 0);
}

inline void await_copies()
{
    cudasim::commit_copies();
    cudasim::wait_for_copies(0);
}

inline uint32_t pack_bf16(float first, float second)
{
    return cudasim::round_to_bf16(first) | uint32_t{cudasim::round_to_bf16(second)} << 16;
}

inline float approximate_exp2(float x)
{
    return x < -126 ? 0 : cudasim::approximate(exp2f(x));
}

} // namespace lks::gpu
