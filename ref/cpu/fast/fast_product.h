/* The float32 matrix product of fast numerics. */
#ifndef LKS_CPU_FAST_PRODUCT_H
#define LKS_CPU_FAST_PRODUCT_H

#include "kernels/arithmetic.h"

/* On OpenBLAS's sgemm. */
void lks_fast_product(const lks_product *product, void *scratch);
/* On the tuned product below. */
void lks_fast_product_avx2(const lks_product *product, void *scratch);
void lks_fast_product_avx512(const lks_product *product, void *scratch);

/* A product of LKS_F32 matrices with no empty extent, on AVX2 or AVX-512. */
void lks_multiply_tuned(const lks_product *product, void *scratch, lks_vectors vectors);
uint64_t lks_multiply_tuned_bytes(int64_t rows, int64_t depth);

#endif
