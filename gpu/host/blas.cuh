/* A device's cuBLAS handle, which its streams share. Matrices are row-major here. */
#pragma once

#include <cstdint>
#include <cuda_runtime.h>

namespace lks::gpu
{

class Rendezvous;

/* `items` matrices of lines by depth. A line is a row, or a column if `transposed`. */
struct BlasFactor {
    const void *data;
    bool transposed;
    int64_t row_stride, item_stride;
};

/* For each item, c[i, j] is the dot product of a's line i and b's line j. c is dense. */
struct BlasProduct {
    int64_t items, m, n, depth;
    BlasFactor a, b;
    void *c;
    /* Doubles throughout; otherwise sums are float32, and factors or c may be bf16. */
    cudaDataType factor_type, c_type;
    bool accumulates;
    /* Aligned to 256 bytes. It comes from the launch, so that streams never share one. */
    void *workspace;
    size_t workspace_bytes;
};

class Blas
{
  public:
    /* On the current GPU. Warms cuBLAS up, and refuses one that would break exact numerics' error
     * bound. */
    Blas(cudaStream_t stream, Rendezvous &rendezvous);
    Blas(const Blas &) = delete;
    ~Blas();

    void multiply(cudaStream_t stream, const BlasProduct &product);

  private:
    struct Handle;
    void warm_up(cudaStream_t stream, char *memory);
    void test(cudaStream_t stream);

    Handle *handle;
};

} // namespace lks::gpu
