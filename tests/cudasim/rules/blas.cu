// The stand-in for cuBLAS.
#include "harness.cuh"

#include <cublas_v2.h>
#include <set>

namespace
{

constexpr cublasOperation_t as_is = CUBLAS_OP_N, turned = CUBLAS_OP_T;
constexpr double one = 1, zero = 0;

cublasHandle_t new_handle(char *workspace = on_device<char>(256))
{
    cublasHandle_t handle = nullptr;
    OK(cublasCreate(&handle));
    OK(cublasSetStream(handle, new_stream()));
    OK(cublasSetWorkspace(handle, workspace, 256));
    return handle;
}

double *random_integers(size_t count, uint64_t seed)
{
    auto *values = pinned<double>(count);
    for (size_t i = 0; i < count; i++)
        values[i] = static_cast<double>(next_random(&seed) % 19) - 9;
    return values;
}

START_TEST(batched_products_are_column_major)
{
    constexpr int m = 3, n = 4, k = 5, lda = 6, ldb = 7, ldc = 4, stride = 40;
    const bool turn_a = _i & 1, turn_b = _i & 2;
    const double *a = random_integers(80, 1), *b = random_integers(80, 2), alpha = 2;
    const double beta = turn_a ? 0 : 3, before = turn_a ? NAN : 5;
    auto *c = pinned<double>(80, before);
    OK(cublasDgemmStridedBatched(new_handle(), turn_a ? turned : as_is, turn_b ? turned : as_is, m,
                                 n, k, &alpha, a, lda, stride, b, ldb, stride, &beta, c, ldc,
                                 stride, 2));
    OK(cudaDeviceSynchronize());
    for (int place = 0; place < 80; place++) {
        const int base = place / stride * stride, i = place % ldc, j = place % stride / ldc;
        if (i >= m || j >= n) {
            ck_assert(c[place] == before || isnan(c[place]));
            continue;
        }
        double sum = 0;
        for (int l = 0; l < k; l++)
            sum += a[base + (turn_a ? i * lda + l : l * lda + i)] *
                   b[base + (turn_b ? l * ldb + j : j * ldb + l)];
        ck_assert_double_eq(c[place], 2 * sum + 5 * beta);
    }
}
END_TEST

// The first element of a product of one row with n equal columns.
double dot(cublasHandle_t handle, const std::vector<double> &a, const std::vector<double> &b,
           size_t n = 1)
{
    const auto k = static_cast<int>(a.size());
    auto *row = pinned<double>(a.size()), *columns = pinned<double>(a.size() * n);
    auto *c = pinned<double>(n);
    for (size_t i = 0; i < a.size() * n; i++) {
        row[i % a.size()] = a[i % a.size()];
        columns[i] = b[i % a.size()];
    }
    OK(cublasDgemm(handle, as_is, as_is, 1, static_cast<int>(n), k, &one, row, 1, columns, k, &zero,
                   c, 1));
    OK(cudaDeviceSynchronize());
    return *c;
}

START_TEST(the_order_of_a_sum_depends_on_the_shape_alone)
{
    std::vector<double> terms(100), ones(100, 1);
    for (size_t i = 0; i < terms.size(); i++)
        terms[i] = (i % 2 ? 1e6 : -1e6) / static_cast<double>(i + 3);
    cublasHandle_t handle = new_handle();
    std::set<double> sums;
    for (size_t n = 1; n <= 8; n++) {
        sums.insert(dot(handle, terms, ones, n));
        ck_assert_double_eq(dot(handle, terms, ones, n), dot(handle, terms, ones, n));
    }
    ck_assert_uint_gt(sums.size(), 2);
}
END_TEST

START_TEST(some_modes_break_the_error_bound)
{
    const std::vector<double> a = {1, 0x1p-70 + 0x1p-110}, b = {0, 1};
    cublasHandle_t handle = new_handle();
    ck_assert_double_eq(dot(handle, a, b), a[1]);
    configure("gemm=single");
    ck_assert_double_eq(dot(handle, a, b), 0x1p-70);
    configure("gemm=fixed");
    ck_assert_double_eq(dot(handle, a, b), 0);
    configure("gemm=plain");
    OK(cublasSetMathMode(handle, CUBLAS_FP64_EMULATED_FIXEDPOINT_MATH));
    ck_assert_double_eq(dot(handle, a, b), 0);
    setenv("CUBLAS_EMULATE_DOUBLE_PRECISION", "1", 1);
    ck_assert_double_eq(dot(new_handle(), a, b), 0);
}
END_TEST

template <class T> T dot_of(cublasMath_t mode, cudaDataType type, int k, T left, T right)
{
    const float alpha = 1, beta = 0;
    cublasHandle_t handle = new_handle();
    OK(cublasSetMathMode(handle, mode));
    T *c = pinned<T>(1);
    OK(cublasGemmEx(handle, turned, as_is, 1, 1, k, &alpha, pinned<T>(size_t(k), left), type, k,
                    pinned<T>(size_t(k), right), type, k, &beta, c, type, 1, CUBLAS_COMPUTE_32F,
                    CUBLAS_GEMM_DEFAULT));
    OK(cudaDeviceSynchronize());
    return *c;
}

START_TEST(precision_is_lost_only_where_the_mode_allows)
{
    const float fine = 1 + 0x1p-12F;
    ck_assert_float_eq(dot_of(CUBLAS_DEFAULT_MATH, CUDA_R_32F, 1, fine, 1.0F), fine);
    ck_assert_float_eq(dot_of(CUBLAS_TF32_TENSOR_OP_MATH, CUDA_R_32F, 1, fine, 1.0F), 1);
    constexpr uint16_t unit = 0x3F80;
    int differences = 0;
    for (int k = 1000; k < 1016; k++) {
        const uint16_t wanted = cudasim::round_to_bf16(static_cast<float>(k));
        ck_assert_uint_eq(
            dot_of(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, CUDA_R_16BF, k, unit, unit),
            wanted);
        differences += dot_of(CUBLAS_DEFAULT_MATH, CUDA_R_16BF, k, unit, unit) != wanted;
    }
    ck_assert_int_gt(differences, 0);
}
END_TEST

// 2^14 equal terms, each with more bits than the growing sum can keep.
START_TEST(tensor_cores_truncate_as_they_accumulate)
{
    constexpr int k = 16384;
    constexpr uint16_t factor = 0x3FFF; // 255/128
    const float alpha = 1, beta = 0;
    float *c = pinned<float>(1);
    const uint16_t *a = pinned<uint16_t>(k, factor), *b = pinned<uint16_t>(k, factor);
    OK(cublasGemmEx(new_handle(), turned, as_is, 1, 1, k, &alpha, a, CUDA_R_16BF, k, b, CUDA_R_16BF,
                    k, &beta, c, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    OK(cudaDeviceSynchronize());
    const float lost = 255 * 255 - *c;
    ck_assert_msg(lost > 0.5F && lost < 8, "%g was lost", static_cast<double>(lost));
}
END_TEST

START_TEST(misused_products_are_caught)
{
    char *workspace = on_device<char>(512);
    cublasHandle_t handle = new_handle(workspace), other = new_handle(workspace), bare = nullptr;
    double *a = on_device<double>(6), *c = on_device<double>(12);
    const auto square = [&](cublasHandle_t with, int lda, double *result, int ldc) {
        return cublasDgemm(with, as_is, as_is, 2, 2, 2, &one, a, lda, a, 2, &zero, result, ldc);
    };
    ASSERT_REFUSED(square(handle, 1, c, 2), "gemm-arguments");
    ASSERT_REFUSED(square(handle, 2, c, 1), "gemm-arguments");
    ASSERT_REFUSED(cublasGemmEx(handle, as_is, as_is, 1, 1, 1, &one, a, CUDA_R_32F, 1, a,
                                CUDA_R_16BF, 1, &zero, c, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F,
                                CUBLAS_GEMM_DEFAULT),
                   "gemm-arguments");
    ASSERT_REFUSED(square(handle, 5, c, 2), "bounds");
    ASSERT_REFUSED(square(handle, 2, a + 2, 2), "overlap");
    OK(square(handle, 2, c, 4));
    ASSERT_REFUSED(square(other, 2, c + 8, 2), "race");
    OK(cublasSetWorkspace(other, workspace + 256, 256));
    OK(square(other, 2, c + 2, 4));
    ASSERT_REFUSED(square(other, 2, c + 1, 4), "race");
    OK(cudaDeviceSynchronize());

    ASSERT_REFUSED(cublasSetWorkspace(handle, workspace + 128, 256), "workspace");
    OK(cublasSetStream(handle, new_stream()));
    ASSERT_REFUSED(square(handle, 2, c, 2), "workspace");
    OK(cublasCreate(&bare));
    ASSERT_REFUSED(square(bare, 2, c, 2), "default-stream");
    OK(cublasDestroy(bare));
    ASSERT_REFUSED(square(bare, 2, c, 2), "handle");
    OK(cudaSetDevice(1));
    ASSERT_REFUSED(square(other, 2, c, 2), "current-device");
}
END_TEST

} // namespace

void add_blas_tests(TCase *tests)
{
    tcase_add_loop_test(tests, batched_products_are_column_major, 0, 4);
    tcase_add_test(tests, the_order_of_a_sum_depends_on_the_shape_alone);
    tcase_add_test(tests, some_modes_break_the_error_bound);
    tcase_add_test(tests, precision_is_lost_only_where_the_mode_allows);
    tcase_add_test(tests, tensor_cores_truncate_as_they_accumulate);
    tcase_add_test(tests, misused_products_are_caught);
}
