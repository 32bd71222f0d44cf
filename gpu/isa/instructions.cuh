/* Single instructions of sm_80 and later. The simulator has a twin of this file.
 *
 * Below, g is lane / 4 and t is lane % 4. A register of two bf16 has the first in its low half. */
#pragma once

#include <cstdint>
#include <cuda_runtime.h>

namespace lks::gpu
{

/* The block's dynamic shared memory, aligned to 16 bytes. */
__device__ inline void *dynamic_shared()
{
    extern __shared__ uint4 dynamic_shared_memory[];
    return dynamic_shared_memory;
}

/* c[16,8] += a[16,16] b[8,16]^T, by the whole warp. A lane holds:
 *   a[i]  row g + 8 (i % 2), columns 2t + 8 (i / 2) and the next
 *   b0    row g, columns 2t and the next; b1 is 8 columns on
 *   c[i]  row g + 8 (i / 2), column 2t + i % 2 */
__device__ inline void mma_bf16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* The whole warp loads four 8 by 8 matrices of 16-bit elements from shared memory. Lane 8j + i
 * names row i of matrix j, aligned to 16 bytes. to[j] gets (g, 2t) and (g, 2t + 1) of matrix j. */
__device__ inline void load_matrices(uint32_t (&to)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
                 : "memory");
}

/* The same, but to[j] gets (2t, g) and (2t + 1, g). */
__device__ inline void load_matrices_transposed(uint32_t (&to)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
                 : "memory");
}

/* Starts to copy 16 bytes from global to shared memory, both aligned to 16. Unless `present`, it
 * reads nothing and writes zeros. */
__device__ inline void copy_async(void *to, const void *from, bool present)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
                   "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
                 : "memory");
}

/* Waits for all the copies that this thread has started. Other threads see them after a barrier. */
__device__ inline void await_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Two floats, each rounded to the nearest bf16 with ties to even. NaN gives 0x7fff. */
__device__ inline uint32_t pack_bf16(float first, float second)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

/* 2^x within 2 units in the last place, with subnormals flushed. -infinity gives +0, and 0 gives 1.
 * For fast numerics only. */
__device__ inline float approximate_exp2(float x)
{
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

} // namespace lks::gpu
