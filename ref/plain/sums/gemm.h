/* All that the plain sums ask of a matrix library. openblas.c is the reference's, and
 * docs/sample_port has its own. The terms may be added in any order, with fused multiply-adds. */
#ifndef LKS_PLAIN_GEMM_H
#define LKS_PLAIN_GEMM_H

#include <stdbool.h>

/* Element k of line i is data[i * stride + k], or data[k * stride + i] if it is transposed. */
typedef struct lks_gemm_matrix {
    const void *data;
    int stride;
    bool transposed;
} lks_gemm_matrix;

/* out[i * out_stride + j] += dot(line i of a, line j of b). No extent is 0. */
typedef struct lks_gemm {
    lks_gemm_matrix a, b;
    int rows, columns, depth;
    void *out;
    int out_stride;
} lks_gemm;

/* Callers cut products into parts no larger than this: see exact.c and fast.c. */
enum { LKS_GEMM_ROWS = 256, LKS_GEMM_COLUMNS = 512, LKS_GEMM_DEPTH = 256 };

void lks_sgemm(const lks_gemm *gemm); /* float32 */
void lks_dgemm(const lks_gemm *gemm); /* float64 */

#endif
