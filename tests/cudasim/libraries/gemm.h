// The arithmetic of a cuBLAS product.
#ifndef CUDASIM_GEMM_H
#define CUDASIM_GEMM_H

#include "memory.h"

#include <library_types.h>

namespace cudasim
{

// A batch of column-major matrices, as they are stored.
struct Matrices {
    const void *data;
    cudaDataType type;
    int64_t rows, columns, leading, stride;
    bool transposed;
    size_t element_bytes() const;
    Region region(int64_t index) const;
};

enum class Rounding {
    prescribed,
    single,    // float64 sums are rounded to float32
    fixed,     // float64 is emulated in fixed point, scaled to each row's largest magnitude
    tf32,      // float32 operands keep 10 bits
    bf16_parts // the parts of a split sum are rounded to bf16
};

struct Gemm {
    Matrices a, b, c;
    int64_t batch;
    double alpha, beta;
    Rounding rounding;
    uint64_t seed;
};

// c = alpha a b + beta c. The order of each sum depends on the shape and the seed.
void multiply(const Gemm &gemm);

} // namespace cudasim

#endif
