#include "gemm.h"

#include <cblas.h>

/* BLAS multiplies lines of a by columns of b, so a line of b is a column of its transpose. */

void lks_sgemm(const lks_gemm *gemm)
{
    cblas_sgemm(CblasRowMajor, gemm->a.transposed ? CblasTrans : CblasNoTrans,
                gemm->b.transposed ? CblasNoTrans : CblasTrans, gemm->rows, gemm->columns,
                gemm->depth, 1, gemm->a.data, gemm->a.stride, gemm->b.data, gemm->b.stride, 1,
                gemm->out, gemm->out_stride);
}

void lks_dgemm(const lks_gemm *gemm)
{
    cblas_dgemm(CblasRowMajor, gemm->a.transposed ? CblasTrans : CblasNoTrans,
                gemm->b.transposed ? CblasNoTrans : CblasTrans, gemm->rows, gemm->columns,
                gemm->depth, 1, gemm->a.data, gemm->a.stride, gemm->b.data, gemm->b.stride, 1,
                gemm->out, gemm->out_stride);
}
