/* ceilings N: what the GPU gives without Lockstep, on matrices of N by N. Prints the bytes a second
 * that a copy reads and writes, then cuBLAS's operations a second in bf16 and in float64. */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORKSPACE_BYTES = 32 << 20, ROUNDS = 6 };
typedef enum job { COPY, BF16_PRODUCT, F64_PRODUCT } job;

typedef struct gpu {
    int n;
    size_t bytes;
    void *host, *factor, *result, *workspace;
    cudaStream_t stream;
    cudaEvent_t start, end;
    cublasHandle_t blas;
} gpu;

#define MUST(call) must((int)(call), #call)

static void must(int status, const char *call)
{
    if (status != 0) {
        (void)fprintf(stderr, "ceilings: %s failed with status %d\n", call, status);
        exit(2);
    }
}

/* Random digits and signs, because a GPU that multiplies zeros stays cool and runs faster. Every
 * 16 bits are a bf16 below 1, and every 64 a normal double. */
static void fill_factor(const gpu *on)
{
    uint64_t state = 1;
    for (size_t i = 0; i < on->bytes / sizeof state; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        ((uint64_t *)on->host)[i] = (state & 0x807F807F807F807FU) | 0x3F003F003F003F00U;
    }
    MUST(cudaMemcpyAsync(on->factor, on->host, on->bytes, cudaMemcpyDefault, on->stream));
}

static void issue(const gpu *on, job what)
{
    const int n = on->n;
    const float single[] = {1, 0};
    const double wide[] = {1, 0};
    if (what == COPY)
        MUST(cudaMemcpyAsync(on->result, on->factor, on->bytes, cudaMemcpyDefault, on->stream));
    else if (what == BF16_PRODUCT)
        MUST(cublasGemmEx(on->blas, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &single[0], on->factor,
                          CUDA_R_16BF, n, on->factor, CUDA_R_16BF, n, &single[1], on->result,
                          CUDA_R_16BF, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    else
        MUST(cublasDgemm(on->blas, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &wide[0], on->factor, n,
                         on->factor, n, &wide[1], on->result, n));
}

static double best_rate(const gpu *on, job what, double amount)
{
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        float milliseconds = 0;
        MUST(cudaEventRecord(on->start, on->stream));
        issue(on, what);
        MUST(cudaEventRecord(on->end, on->stream));
        MUST(cudaEventSynchronize(on->end));
        MUST(cudaEventElapsedTime(&milliseconds, on->start, on->end));
        if (1e3 * amount / milliseconds > best)
            best = 1e3 * amount / milliseconds;
    }
    return best;
}

int main(int argc, char **argv)
{
    const long n = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (n < 1 || n > 32768) {
        (void)fputs("usage: ceilings N, from 1 to 32768\n", stderr);
        return 2;
    }
    gpu on = {.n = (int)n, .bytes = (size_t)(n * n) * sizeof(double)};
    MUST(cudaMallocHost(&on.host, on.bytes));
    MUST(cudaMalloc(&on.factor, on.bytes));
    MUST(cudaMalloc(&on.result, on.bytes));
    MUST(cudaMalloc(&on.workspace, WORKSPACE_BYTES));
    MUST(cudaStreamCreateWithFlags(&on.stream, cudaStreamNonBlocking));
    MUST(cudaEventCreateWithFlags(&on.start, cudaEventDefault));
    MUST(cudaEventCreateWithFlags(&on.end, cudaEventDefault));
    MUST(cublasCreate(&on.blas));
    MUST(cublasSetStream(on.blas, on.stream));
    MUST(cublasSetWorkspace(on.blas, on.workspace, WORKSPACE_BYTES));
    fill_factor(&on);
    const double operations = 2.0 * (double)(n * n * n);
    printf("%.4g", best_rate(&on, COPY, 2.0 * (double)on.bytes));
    printf(" %.4g", best_rate(&on, BF16_PRODUCT, operations));
    printf(" %.4g\n", best_rate(&on, F64_PRODUCT, operations));
    return 0;
}
