#include "gemm.h"

#include <algorithm>
#include <cblas.h>
#include <cmath>
#include <cstring>
#include <cudasim_core.h>

namespace cudasim
{

size_t Matrices::element_bytes() const
{
    return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

Region Matrices::region(int64_t index) const
{
    const size_t size = element_bytes();
    return {static_cast<const char *>(data) + static_cast<size_t>(index * stride) * size,
            static_cast<size_t>(rows) * size, static_cast<size_t>(columns),
            static_cast<size_t>(leading) * size};
}

namespace
{

float keep_bits(uint32_t bits, uint32_t mask)
{
    float value;
    bits &= mask;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float widen(uint16_t bf16)
{
    return keep_bits(uint32_t{bf16} << 16, ~0U);
}

template <class Real> Real load(const Matrices &from, int64_t place)
{
    if constexpr (sizeof(Real) == 8)
        return static_cast<const double *>(from.data)[place];
    else if (from.type == CUDA_R_32F)
        return static_cast<const float *>(from.data)[place];
    else
        return widen(static_cast<const uint16_t *>(from.data)[place]);
}

template <class Real> void store(const Matrices &to, int64_t place, Real value)
{
    void *data = const_cast<void *>(to.data);
    if (to.type == CUDA_R_16BF)
        static_cast<uint16_t *>(data)[place] = round_to_bf16(static_cast<float>(value));
    else
        static_cast<Real *>(data)[place] = value;
}

void degrade(double *line, int64_t depth, Rounding rounding)
{
    double largest = 0;
    for (int64_t i = 0; rounding == Rounding::fixed && i < depth; i++)
        largest = std::fmax(largest, std::fabs(line[i]));
    const int shift = std::isnormal(largest) ? 54 - std::ilogb(largest) : 0;
    for (int64_t i = 0; rounding == Rounding::fixed && i < depth; i++)
        line[i] = std::ldexp(std::rint(std::ldexp(line[i], shift)), -shift);
}

void degrade(float *line, int64_t depth, Rounding rounding)
{
    for (int64_t i = 0; rounding == Rounding::tf32 && i < depth; i++) {
        uint32_t bits;
        memcpy(&bits, &line[i], sizeof bits);
        line[i] = keep_bits(bits, ~0U << 13);
    }
}

// One line of `depth` terms for each row of a, or each column of b, with the terms in `order`.
template <class Real>
std::vector<Real> pack(const Matrices &from, int64_t index, bool terms_adjacent,
                       const std::vector<size_t> &order, Rounding rounding)
{
    const auto depth = static_cast<int64_t>(order.size());
    const int64_t lines = terms_adjacent ? from.columns : from.rows;
    const int64_t term_step = terms_adjacent ? 1 : from.leading;
    const int64_t line_step = terms_adjacent ? from.leading : 1;
    std::vector<Real> packed(static_cast<size_t>(lines * depth));
    for (int64_t i = 0; i < lines; i++) {
        Real *line = packed.data() + i * depth;
        for (int64_t k = 0; k < depth; k++)
            line[k] = load<Real>(from, index * from.stride + i * line_step +
                                           static_cast<int64_t>(order.data()[k]) * term_step);
        degrade(line, depth, rounding);
    }
    return packed;
}

template <class Real>
void add_part(int m, int n, int terms, const Real *a, const Real *b, int depth, Real *sums)
{
    if constexpr (sizeof(Real) == 8)
        cblas_dgemm(CblasColMajor, CblasTrans, CblasNoTrans, m, n, terms, 1, a, depth, b, depth, 1,
                    sums, m);
    else
        cblas_sgemm(CblasColMajor, CblasTrans, CblasNoTrans, m, n, terms, 1, a, depth, b, depth, 1,
                    sums, m);
}

// As the tensor cores of an A100 do, which take 8 terms at a time.
void add_truncating(int m, int n, int terms, const float *a, const float *b, int depth, float *sums)
{
    constexpr int step = 8;
    std::vector<double> columns(static_cast<size_t>(step * m));
    double *const turned = columns.data();
    for (int first = 0; first < terms; first += step) {
        for (int k = 0; k < step; k++) {
            for (int64_t i = 0; i < m; i++)
                turned[k * int64_t{m} + i] = first + k < terms ? a[i * depth + first + k] : 0;
        }
        for (int64_t j = 0; j < n; j++) {
            double line[step];
            for (int k = 0; k < step; k++)
                line[k] = first + k < terms ? b[j * depth + first + k] : 0;
            for (int64_t i = 0; i < m; i++) {
                double sum = sums[j * m + i];
#pragma GCC unroll 8
                for (int k = 0; k < step; k++)
                    sum += turned[k * int64_t{m} + i] * line[k];
                sums[j * m + i] = round_toward_zero(sum);
            }
        }
    }
}

template <class Real> void round_part(std::vector<Real> &sums, Rounding rounding)
{
    if (rounding != Rounding::single && rounding != Rounding::bf16_parts)
        return;
    for (Real &sum : sums) {
        const auto single = static_cast<float>(sum);
        sum = rounding == Rounding::single ? single : widen(round_to_bf16(single));
    }
}

template <class Real> void multiply_as(const Gemm &gemm)
{
    const auto m = static_cast<int>(gemm.c.rows), n = static_cast<int>(gemm.c.columns);
    const auto depth = static_cast<int>(gemm.a.transposed ? gemm.a.rows : gemm.a.columns);
    Random random{gemm.seed ^ static_cast<uint64_t>((int64_t{m} << 40) + (int64_t{n} << 20) +
                                                    gemm.batch * 977 + depth)};
    const std::vector<size_t> order = random.permutation(static_cast<size_t>(depth));
    const int part = depth / static_cast<int>(2 + random.below(2)) + 1;
    const auto alpha = static_cast<Real>(gemm.alpha), beta = static_cast<Real>(gemm.beta);
    auto add = add_part<Real>;
    if constexpr (sizeof(Real) == 4) {
        if (gemm.a.type == CUDA_R_16BF || gemm.rounding == Rounding::tf32)
            add = add_truncating;
    }
    for (int64_t index = 0; index < gemm.batch; index++) {
        const auto a = pack<Real>(gemm.a, index, gemm.a.transposed, order, gemm.rounding);
        const auto b = pack<Real>(gemm.b, index, !gemm.b.transposed, order, gemm.rounding);
        std::vector<Real> sums(static_cast<size_t>(m) * static_cast<size_t>(n));
        for (int k = 0; k < depth; k += part) {
            add(m, n, std::min(part, depth - k), a.data() + k, b.data() + k, depth, sums.data());
            round_part(sums, gemm.rounding);
        }
        for (int64_t j = 0; j < n; j++) {
            for (int64_t i = 0; i < m; i++) {
                const int64_t place = index * gemm.c.stride + j * gemm.c.leading + i;
                const Real sum = alpha * sums.data()[j * m + i];
                store(gemm.c, place, beta == 0 ? sum : sum + beta * load<Real>(gemm.c, place));
            }
        }
    }
}

} // namespace

void multiply(const Gemm &gemm)
{
    // OpenBLAS's own threads have no key to device memory, but they see only packed copies.
    if (gemm.c.type == CUDA_R_64F)
        multiply_as<double>(gemm);
    else
        multiply_as<float>(gemm);
}

} // namespace cudasim
