#include "blas.cuh"

#include "failure.cuh"
#include "memory.cuh"

#include <algorithm>
#include <cublas_v2.h>
#include <lockstep/scalar.h>
#include <memory>
#include <mutex>

namespace lks::gpu
{
namespace
{

void check_blas(cublasStatus_t status, const char *doing)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        fail(status == CUBLAS_STATUS_ALLOC_FAILED ? LKS_NO_MEMORY : LKS_FAILED,
             "cuBLAS failed to %s: %s", doing, cublasGetStatusString(status));
}

} // namespace

struct Blas::Handle {
    std::mutex mutex;
    std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> cublas{nullptr,
                                                                              cublasDestroy};
};

Blas::Blas(cudaStream_t stream)
{
    auto made = std::make_unique<Handle>();
    cublasHandle_t cublas = nullptr;
    check_blas(cublasCreate(&cublas), "start");
    made->cublas.reset(cublas);
    /* Neither TF32 nor emulation, and partial sums stay float32 even if the result is bf16. */
    check_blas(cublasSetMathMode(cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "set its math mode");
    handle = made.get();
    test(stream);
    handle = made.release();
}

Blas::~Blas()
{
    delete handle;
}

/* cuBLAS is column-major, so it is asked for the transpose of c, with the factors swapped. */
void Blas::multiply(cudaStream_t stream, const BlasProduct &p)
{
    const std::lock_guard lock(handle->mutex);
    cublasHandle_t cublas = handle->cublas.get();
    check_blas(cublasSetStream(cublas, stream), "take a stream"); /* which drops the workspace */
    check_blas(cublasSetWorkspace(cublas, p.workspace, p.workspace_bytes), "take a workspace");
    const cublasOperation_t first = p.b.transposed ? CUBLAS_OP_N : CUBLAS_OP_T;
    const cublasOperation_t second = p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int m = static_cast<int>(p.m), n = static_cast<int>(p.n);
    const int depth = static_cast<int>(p.depth), items = static_cast<int>(p.items);
    const int a_stride = static_cast<int>(p.a.row_stride);
    const int b_stride = static_cast<int>(p.b.row_stride);
    if (p.c_type == CUDA_R_64F) {
        const double one = 1, kept = p.accumulates;
        check_blas(cublasDgemmStridedBatched(cublas, first, second, n, m, depth, &one,
                                             static_cast<const double *>(p.b.data), b_stride,
                                             p.b.item_stride, static_cast<const double *>(p.a.data),
                                             a_stride, p.a.item_stride, &kept,
                                             static_cast<double *>(p.c), n, p.m * p.n, items),
                   "multiply in float64");
    } else {
        const float one = 1, kept = p.accumulates;
        check_blas(cublasGemmStridedBatchedEx(
                       cublas, first, second, n, m, depth, &one, p.b.data, p.factor_type, b_stride,
                       p.b.item_stride, p.a.data, p.factor_type, a_stride, p.a.item_stride, &kept,
                       p.c, p.c_type, n, p.m * p.n, items, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                   "multiply");
    }
}

/* Multiplies matrices whose sums are integers of up to 52 bits, although the sizes within a line
 * lie far apart. True float64 gets every one right in any order; narrower sums and fixed-point
 * emulation do not. */
void Blas::test(cudaStream_t stream)
{
    constexpr int64_t edge = 64, count = edge * edge;
    constexpr size_t bytes = count * sizeof(double), workspace_bytes = 16384;
    const lks_buffer locked(LKS_MEMORY_LOCKED, 3 * bytes);
    const lks_buffer device(LKS_MEMORY_DEVICE, 3 * bytes + workspace_bytes);
    double *a = reinterpret_cast<double *>(locked.data), *b = a + count, *c = b + count;
    for (int64_t i = 0; i < count; i++) {
        const lks_word_pair random = lks_threefry(0, static_cast<uint64_t>(i));
        const double scale = i % 2 == 0 ? 0x1p60 : 0x1p-60;
        a[i] = (random.low >> 9) * scale;
        b[i] = (random.high >> 9) / scale;
    }

    char *product = device.data + 2 * bytes;
    try {
        check(cudaMemcpyAsync(device.data, a, 2 * bytes, cudaMemcpyDefault, stream), "copy");
        multiply(stream, {1, edge, edge, edge, BlasFactor{device.data, false, edge, count},
                          BlasFactor{device.data + bytes, false, edge, count}, product, CUDA_R_64F,
                          CUDA_R_64F, false, product + bytes, workspace_bytes});
        check(cudaMemcpyAsync(c, product, bytes, cudaMemcpyDefault, stream), "copy");
        check(cudaStreamSynchronize(stream), "test cuBLAS");
    } catch (const Failure &) {
        (void)cudaStreamSynchronize(stream); /* before the buffers go */
        throw;
    }

    for (int64_t i = 0; i < count; i++) {
        double sum = 0;
        for (int64_t k = 0; k < edge; k++)
            sum += a[i / edge * edge + k] * b[i % edge * edge + k];
        if (c[i] != sum)
            fail(LKS_REJECTED,
                 "cuBLAS does not multiply in true float64 here (it gave %a for %a), which exact "
                 "numerics needs: turn its emulation off",
                 c[i], sum);
    }
}

} // namespace lks::gpu
