/* The matrix products for AVX2 and AVX-512: see lks_arithmetic. */
#ifndef LKS_TUNED_PRODUCTS_H
#define LKS_TUNED_PRODUCTS_H

#include "families.h"

void lks_exact_product_avx2(const lks_product *product, void *scratch);
void lks_exact_product_avx512(const lks_product *product, void *scratch);
uint64_t lks_exact_product_bytes(int64_t rows, int64_t columns, int64_t depth);

void lks_fast_product_avx2(const lks_product *product, void *scratch);
void lks_fast_product_avx512(const lks_product *product, void *scratch);
uint64_t lks_fast_product_bytes(int64_t rows, int64_t columns, int64_t depth);

/* The fast product of LKS_F32 matrices with no empty extent. */
void lks_multiply_floats(const lks_product *product, void *scratch, lks_family_id family);
uint64_t lks_multiply_floats_bytes(int64_t rows, int64_t depth);

#endif
