// cuBLAS's handles and products.
#include "gemm.h"

#include <cstring>
#include <cublas_v2.h>

using namespace cudasim;

struct cublasContext {
    int device = 0;
    cudaStream_t stream = nullptr;
    Region workspace{nullptr, 0};
    unsigned math = CUBLAS_DEFAULT_MATH;
    bool emulates_double = false;
};

namespace
{

cublasStatus_t blas_call(const char *name, const std::function<void(Call &)> &body,
                         Effect effect = Effect::ordinary)
{
    switch (enter(name, effect, body)) {
    case cudaSuccess:
        return CUBLAS_STATUS_SUCCESS;
    case cudaErrorInvalidValue:
        return CUBLAS_STATUS_INVALID_VALUE;
    case cudaErrorInsufficientDriver:
    case cudaErrorNoDevice:
        return CUBLAS_STATUS_NOT_INITIALIZED;
    default:
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
}

cublasContext &find_handle(const Call &call, cublasHandle_t handle)
{
    if (!world().blas_handles.count(handle))
        violate("handle", text("%s on a handle that does not exist", call.name));
    if (handle->device != caller().device)
        violate("current-device", text("%s on a handle of device %d, while device %d is current",
                                       call.name, handle->device, caller().device));
    return *handle;
}

Rounding rounding_of(const cublasContext &handle, const Gemm &gemm, cublasComputeType_t compute)
{
    const unsigned mode = handle.math & ~unsigned{CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION};
    const GemmMode setting = world().settings.gemm;
    if (gemm.a.type == CUDA_R_64F) {
        const bool emulated = setting == GemmMode::fixed || handle.emulates_double ||
                              mode == CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH;
        return setting == GemmMode::single ? Rounding::single
               : emulated                  ? Rounding::fixed
                                           : Rounding::prescribed;
    }
    if (gemm.c.type == CUDA_R_16BF && mode == handle.math)
        return Rounding::bf16_parts;
    const bool tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH || compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    return tf32 ? Rounding::tf32 : Rounding::prescribed;
}

void check_types(const Gemm &gemm, cublasComputeType_t compute)
{
    const cudaDataType in = gemm.a.type, out = gemm.c.type;
    const bool single = compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC ||
                        compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const bool known = single ? (in == CUDA_R_16BF && out == CUDA_R_16BF) ||
                                    ((in == CUDA_R_16BF || in == CUDA_R_32F) && out == CUDA_R_32F)
                              : compute == CUBLAS_COMPUTE_64F && in == CUDA_R_64F && out == in;
    if (!known || gemm.b.type != in)
        violate("gemm-arguments", text("a product of types %d and %d to %d, computed as %d", in,
                                       gemm.b.type, out, compute));
}

void check_layout(const Matrices &matrices, char name)
{
    if (matrices.rows < 0 || matrices.columns < 0 || matrices.stride < 0 ||
        matrices.leading < std::max<int64_t>(1, matrices.rows))
        violate("gemm-arguments", text("%c is %ld by %ld, with a leading dimension of %ld", name,
                                       matrices.rows, matrices.columns, matrices.leading));
    if (reinterpret_cast<uintptr_t>(matrices.data) % matrices.element_bytes() != 0)
        violate("gemm-arguments", text("%c is misaligned", name));
}

bool is_contiguous(const Matrices &batch)
{
    return batch.leading == batch.rows && batch.stride == batch.rows * batch.columns;
}

void check_memory(const Call &call, Stream &stream, Gemm gemm)
{
    // Noting accesses takes time quadratic in their number, so a contiguous batch counts as one.
    if (is_contiguous(gemm.a) && is_contiguous(gemm.b) && is_contiguous(gemm.c)) {
        for (Matrices *batch : {&gemm.a, &gemm.b, &gemm.c})
            batch->columns *= gemm.batch;
        gemm.batch = 1;
    }
    for (int64_t i = 0; i < gemm.batch; i++) {
        const Region a = gemm.a.region(i), b = gemm.b.region(i), c = gemm.c.region(i);
        for (const Region &region : {a, b, c})
            check_region(call, stream.device, region);
        if (c.overlaps(a) || c.overlaps(b) || (i > 0 && c.overlaps(gemm.c.region(0))))
            violate("overlap", text("%s writes over another of its matrices", call.name));
        note_access(call, stream, a, false);
        note_access(call, stream, b, false);
        note_access(call, stream, c, true);
    }
}

Matrices factor(const void *data, cudaDataType type, cublasOperation_t operation, int64_t rows,
                int64_t columns, int64_t leading, int64_t stride)
{
    const bool transposed = operation != CUBLAS_OP_N;
    return {data,   type,      transposed ? columns : rows, transposed ? rows : columns, leading,
            stride, transposed};
}

double scalar_at(const void *address, cudaDataType type)
{
    return type == CUDA_R_64F ? *static_cast<const double *>(address)
                              : *static_cast<const float *>(address);
}

// cuBLAS chooses among many kernels, and loads each at its first use.
void load_blas_code(const Call &call, const Gemm &gemm)
{
    std::vector<int64_t> shape{gemm.batch};
    for (const Matrices &one : {gemm.a, gemm.b, gemm.c}) {
        const auto misalignment = static_cast<int64_t>(reinterpret_cast<uintptr_t>(one.data) % 16);
        shape.insert(shape.end(),
                     {one.type, one.transposed, one.rows, one.columns, one.leading, misalignment});
    }
    if (!current_device().blas_shapes.count(shape))
        require_no_half_launched_nccl(call, "lazy-loading");
    current_device().blas_shapes.insert(shape);
}

void issue(Call &call, const cublasContext &handle, Gemm gemm, cublasComputeType_t compute)
{
    Stream &stream = find_own_stream(call, handle.stream);
    if (current_device().failure != cudaSuccess)
        throw Refusal{current_device().failure};
    check_types(gemm, compute);
    check_layout(gemm.a, 'A');
    check_layout(gemm.b, 'B');
    check_layout(gemm.c, 'C');
    if (gemm.c.rows == 0 || gemm.c.columns == 0)
        return;
    check_memory(call, stream, gemm);
    const Region workspace = handle.workspace;
    if (!workspace.start)
        violate("workspace", text("%s has no workspace; cublasSetStream drops it", call.name));
    check_region(call, stream.device, workspace);
    note_access(call, stream, workspace, true);
    load_blas_code(call, gemm);
    gemm.rounding = rounding_of(handle, gemm, compute);
    gemm.seed = static_cast<uint64_t>(world().settings.seed);
    const auto run = [=] {
        memset(const_cast<void *>(workspace.start), poison,
               std::min<size_t>(workspace.bytes, 4096));
        multiply(gemm);
    };
    enqueue(stream, {Work::device, run, {}, {}});
    after_issue(call);
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    return blas_call(__func__, [&](Call &call) {
        require_no_nccl(call, caller().device);
        const char *emulate = getenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
        *handle = new cublasContext;
        (*handle)->device = caller().device;
        (*handle)->emulates_double = emulate && strcmp(emulate, "1") == 0;
        world().blas_handles.insert(*handle);
    });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    const auto destroy = [&](Call &call) {
        if (!world().blas_handles.count(handle))
            violate("handle", "cublasDestroy on a handle that does not exist");
        synchronize_device(call, handle->device);
        world().blas_handles.erase(handle);
        delete handle;
    };
    return blas_call(__func__, destroy, Effect::frees);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    unsigned bits; // an or of two modes is no value of the enumeration
    memcpy(&bits, &mode, sizeof bits);
    return blas_call(__func__, [&](Call &call) { find_handle(call, handle).math = bits; });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    return blas_call(__func__, [&](Call &call) {
        find_handle(call, handle).stream = stream;
        handle->workspace = {nullptr, 0};
    });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes)
{
    return blas_call(__func__, [&](Call &call) {
        check_region(call, find_handle(call, handle).device, {workspace, bytes});
        if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0)
            violate("workspace", "the workspace is not aligned to 256 bytes");
        handle->workspace = {workspace, bytes};
    });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t on_a,
                                          cublasOperation_t on_b, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType a_type,
                                          int lda, long long a_stride, const void *b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void *beta, void *c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch,
                                          cublasComputeType_t compute, cublasGemmAlgo_t)
{
    return blas_call(__func__, [&](Call &call) {
        issue(call, find_handle(call, handle),
              {factor(a, a_type, on_a, m, k, lda, a_stride),
               factor(b, b_type, on_b, k, n, ldb, b_stride),
               factor(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride), batch, scalar_at(alpha, a_type),
               scalar_at(beta, a_type), Rounding::prescribed, 0},
              compute);
    });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm)
{
    return cublasGemmStridedBatchedEx(handle, on_a, on_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                      b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute,
                                      algorithm);
}

cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t handle, cublasOperation_t on_a,
                                         cublasOperation_t on_b, int m, int n, int k,
                                         const double *alpha, const double *a, int lda,
                                         long long a_stride, const double *b, int ldb,
                                         long long b_stride, const double *beta, double *c, int ldc,
                                         long long c_stride, int batch)
{
    return cublasGemmStridedBatchedEx(handle, on_a, on_b, m, n, k, alpha, a, CUDA_R_64F, lda,
                                      a_stride, b, CUDA_R_64F, ldb, b_stride, beta, c, CUDA_R_64F,
                                      ldc, c_stride, batch, CUBLAS_COMPUTE_64F,
                                      CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasDgemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                           int m, int n, int k, const double *alpha, const double *a, int lda,
                           const double *b, int ldb, const double *beta, double *c, int ldc)
{
    return cublasDgemmStridedBatched(handle, on_a, on_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta,
                                     c, ldc, 0, 1);
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS           ? "success"
           : status == CUBLAS_STATUS_NOT_INITIALIZED ? "the library was not initialized"
           : status == CUBLAS_STATUS_INVALID_VALUE   ? "an unsupported value was passed"
                                                     : "the function failed to launch on the GPU";
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
