/* The float32 product, on which the plain kernels' fast sums are built. */
typedef float real;
#include "gemm_loops.h"

void lks_sgemm(const lks_gemm *gemm)
{
    multiply(gemm);
}
