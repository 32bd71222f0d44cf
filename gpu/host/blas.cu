#include "blas.cuh"

#include "failure.cuh"
#include "memory.cuh"
#include "rendezvous.cuh"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <cublas_v2.h>
#include <lockstep/scalar.h>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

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

/* These override the handle's math mode, perhaps only in products larger than the self-test's. The
 * port cannot reset them: other threads may be reading the environment. */
void check_environment()
{
    for (const char *name : {"CUBLAS_EMULATE_DOUBLE_PRECISION", "CUBLAS_EMULATE_SINGLE_PRECISION",
                             "NVIDIA_TF32_OVERRIDE"}) {
        const char *value = getenv(name);
        if (value && strcmp(value, "0") != 0)
            fail(LKS_BAD_INPUT, "%s would change cuBLAS's arithmetic: unset it, or set it to 0",
                 name);
    }
}

/* All that cuBLAS may choose a kernel by. */
using Signature = std::array<int64_t, 16>;

Signature signature_of(const BlasProduct &p)
{
    const auto misalignment = [](const void *address) {
        return static_cast<int64_t>(reinterpret_cast<uintptr_t>(address) % 256);
    };
    return {p.items,
            p.m,
            p.n,
            p.depth,
            p.factor_type,
            p.c_type,
            p.accumulates,
            p.a.transposed,
            p.a.row_stride,
            p.a.item_stride,
            misalignment(p.a.data),
            p.b.transposed,
            p.b.row_stride,
            p.b.item_stride,
            misalignment(p.b.data),
            misalignment(p.c)};
}

/* Of the warm-up's and the self-test's matrices, which are followed by a workspace. */
constexpr int64_t test_edge = 64, test_count = test_edge * test_edge;
constexpr size_t test_bytes = test_count * sizeof(double), test_workspace_bytes = 16384;

BlasProduct test_product(char *memory, cudaDataType factor_type, cudaDataType c_type)
{
    const BlasFactor a{memory, false, test_edge, test_count};
    const BlasFactor b{memory + test_bytes, false, test_edge, test_count};
    return {1,
            test_edge,
            test_edge,
            test_edge,
            a,
            b,
            memory + 2 * test_bytes,
            factor_type,
            c_type,
            false,
            memory + 3 * test_bytes,
            test_workspace_bytes};
}

} // namespace

struct Blas::Handle {
    explicit Handle(Rendezvous &of_process) : rendezvous(of_process)
    {
    }

    Rendezvous &rendezvous;
    std::set<Signature> seen;
    std::mutex mutex;
    std::unique_ptr<cublasContext, cublasStatus_t (*)(cublasHandle_t)> cublas{nullptr,
                                                                              cublasDestroy};
};

Blas::Blas(cudaStream_t stream, Rendezvous &rendezvous)
{
    check_environment();
    auto made = std::make_unique<Handle>(rendezvous);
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
    /* cuBLAS loads each of its many kernels at its first use, which no warm-up can foresee. */
    std::optional<Rendezvous::Pause> pause;
    if (handle->seen.insert(signature_of(p)).second)
        pause.emplace(handle->rendezvous);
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

/* Starts cuBLAS's code for each of fast numerics' types. The results are not used. */
void Blas::warm_up(cudaStream_t stream, char *memory)
{
    multiply(stream, test_product(memory, CUDA_R_32F, CUDA_R_32F));
    multiply(stream, test_product(memory, CUDA_R_16BF, CUDA_R_32F));
    multiply(stream, test_product(memory, CUDA_R_16BF, CUDA_R_16BF));
}

/* Multiplies matrices whose sums are integers of up to 52 bits, although the sizes within a line
 * lie far apart. True float64 gets every one right in any order; narrower sums and fixed-point
 * emulation do not. */
void Blas::test(cudaStream_t stream)
{
    constexpr int64_t edge = test_edge, count = test_count;
    constexpr size_t bytes = test_bytes;
    const lks_buffer locked(LKS_MEMORY_LOCKED, 3 * bytes);
    const lks_buffer device(LKS_MEMORY_DEVICE, 3 * bytes + test_workspace_bytes);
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
        warm_up(stream, device.data);
        multiply(stream, test_product(device.data, CUDA_R_64F, CUDA_R_64F));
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
