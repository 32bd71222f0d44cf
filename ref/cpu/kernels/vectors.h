/* The vector instructions that the kernels may use. */
#ifndef LKS_CPU_VECTORS_H
#define LKS_CPU_VECTORS_H

/* Each includes the one before it. AVX2 comes with FMA. Only the products' innermost loops use
 * AVX-512, and they add in AVX2's order, so those two give the same bits in fast numerics too. */
typedef enum lks_vectors { LKS_PORTABLE, LKS_WITH_AVX2, LKS_WITH_AVX512 } lks_vectors;

static inline lks_vectors lks_widest_vectors(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512f") ? LKS_WITH_AVX512 : LKS_WITH_AVX2;
#endif
    return LKS_PORTABLE;
}

#endif
