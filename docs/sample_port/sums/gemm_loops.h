/* A matrix product of type `real`, which the including file defines. Put your library's here. */
#ifndef SAMPLE_GEMM_LOOPS_H
#define SAMPLE_GEMM_LOOPS_H

#include "arithmetic.h"
#include "sums/gemm.h"

/* Results are summed this many columns at a time, which the compiler keeps in vector registers. */
enum { COLUMNS = 128 / sizeof(real) };

static inline real element(lks_gemm_matrix matrix, int64_t line, int64_t k)
{
    const real *data = matrix.data;
    return matrix.transposed ? data[k * matrix.stride + line] : data[line * matrix.stride + k];
}

static inline void multiply(const lks_gemm *gemm)
{
    real b[LKS_GEMM_DEPTH][COLUMNS];
    for (int64_t first = 0; first < gemm->columns; first += COLUMNS) {
        const int64_t columns = lks_at_most(gemm->columns - first, COLUMNS);
        for (int64_t k = 0; k < gemm->depth; k++) {
            for (int64_t j = 0; j < COLUMNS; j++)
                b[k][j] = j < columns ? element(gemm->b, first + j, k) : 0;
        }
        for (int64_t i = 0; i < gemm->rows; i++) {
            real sums[COLUMNS] = {0};
            for (int64_t k = 0; k < gemm->depth; k++) {
                const real a = element(gemm->a, i, k);
#pragma GCC unroll 32
                for (int64_t j = 0; j < COLUMNS; j++)
                    sums[j] += a * b[k][j];
            }
            for (int64_t j = 0; j < columns; j++)
                ((real *)gemm->out)[i * gemm->out_stride + first + j] += sums[j];
        }
    }
}

#endif
