#include "estimate.h"

#include <cblas.h>

static bool lines_are_dense(const lks_estimate_side *side)
{
    return side->matrix.depth_stride == 1;
}

/* The block is laid out as the matrix is. */
static void widen_block(const lks_estimate_side *side, int64_t first, int64_t depth)
{
    const bool dense = lines_are_dense(side);
    const int64_t runs = dense ? side->lines : depth, length = dense ? depth : side->lines;
    for (int64_t run = 0; run < runs; run++) {
        const lks_matrix from =
            lks_matrix_from(side->matrix, dense ? run : 0, dense ? first : first + run);
        double *to = side->block + run * length;
        for (int64_t i = 0; i < length; i++) {
            to[i] = lks_matrix_element(from, i);
            side->squares[dense ? run : i] += to[i] * to[i];
        }
    }
}

/* Blocks are added here and not by dgemm, which could pass the earlier sum through every one of
 * its own additions. */
void lks_estimate_dgemm(const lks_estimate *estimate)
{
    const lks_estimate_side *a = &estimate->a, *b = &estimate->b;
    memset(a->squares, 0, (size_t)a->lines * sizeof(double));
    memset(b->squares, 0, (size_t)b->lines * sizeof(double));
    for (int64_t first = 0; first < estimate->depth; first += LKS_ESTIMATE_BLOCK) {
        const int64_t depth = lks_min(LKS_ESTIMATE_BLOCK, estimate->depth - first);
        widen_block(a, first, depth);
        widen_block(b, first, depth);
        double *to = first == 0 ? estimate->sums : estimate->block_sums;
        memset(to, 0, (size_t)(a->lines * estimate->stride) * sizeof *to);
        cblas_dgemm(CblasRowMajor, lines_are_dense(a) ? CblasNoTrans : CblasTrans,
                    lines_are_dense(b) ? CblasTrans : CblasNoTrans, (blasint)a->lines,
                    (blasint)b->lines, (blasint)depth, 1.0, a->block,
                    (blasint)(lines_are_dense(a) ? depth : a->lines), b->block,
                    (blasint)(lines_are_dense(b) ? depth : b->lines), 1.0, to,
                    (blasint)estimate->stride);
        for (int64_t i = 0; first > 0 && i < a->lines * estimate->stride; i++)
            estimate->sums[i] += to[i];
    }
}
