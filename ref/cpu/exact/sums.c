/* Exact dot products, row sums and contributions. Where `b` is NULL, it stands for ones. */
#include "exact_sums.h"
#include "sizes.h"

#include <lockstep/wide.h>

enum { WIDTH = 4, BLOCK = 128 };

typedef double doubles __attribute__((vector_size(WIDTH * sizeof(double))));
typedef int64_t masks __attribute__((vector_size(WIDTH * sizeof(int64_t))));

/* NUM-5, as it is defined. */
static float wide_dot(const float *a, const float *b, int64_t count)
{
    int64_t total[LKS_WIDE_WORDS] = {0};
    for (int64_t i = 0; i < count; i++) {
        lks_wide_add_product(total, a[i], b ? b[i] : 1.0F);
        if ((i + 1) % LKS_WIDE_TERMS == 0)
            lks_wide_carry(total);
    }
    return lks_wide_to_float(total);
}

/* A sum that no bound settles is most often a true tie, which float64 holds exactly. Knuth's
 * two-sum shows whether any addition rounded. */
static __attribute__((noinline)) float careful_dot(const float *a, const float *b, int64_t count)
{
    double sum = 0.0;
    for (int64_t i = 0; i < count; i++) {
        const double term = b ? (double)a[i] * (double)b[i] : (double)a[i];
        const double next = sum + term, taken = next - sum;
        if ((sum - (next - taken)) + (term - taken) != 0.0)
            return wide_dot(a, b, count);
        sum = next;
    }
    return (float)sum + 0.0F;
}

/* Products of floats are exact in float64, so only the additions err. Blocks keep down how many
 * of them any term passes through. */
static inline float exact_dot(const float *a, const float *b, int64_t count)
{
    double sum = 0.0, magnitude = 0.0;
    int64_t i = 0;
    while (count - i >= WIDTH) {
        doubles sums = {0}, magnitudes = {0};
        for (const int64_t last = lks_min(i + BLOCK, count) - WIDTH; i <= last; i += WIDTH) {
            doubles terms = {a[i], a[i + 1], a[i + 2], a[i + 3]};
            if (b)
                terms *= (doubles){b[i], b[i + 1], b[i + 2], b[i + 3]};
            sums += terms;
            magnitudes += (doubles)((masks)terms & INT64_MAX);
        }
        sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
        magnitude += (magnitudes[0] + magnitudes[1]) + (magnitudes[2] + magnitudes[3]);
    }
    for (; i < count; i++) {
        const double term = b ? (double)a[i] * (double)b[i] : (double)a[i];
        sum += term;
        magnitude += fabs(term);
    }
    /* No finite terms overflow float64, so an infinity or a NaN is the result. */
    if (!isfinite(sum))
        return (float)sum;
    const int64_t additions = BLOCK / WIDTH + count / BLOCK + 2 * WIDTH;
    const float result =
        lks_certified(sum, magnitude * (double)additions * LKS_ERROR_OF_AN_ADDITION);
    return lks_is_nan(result) ? careful_dot(a, b, count) : result;
}

static float exact_sum(const float *x, int64_t count)
{
    return exact_dot(x, NULL, count);
}

/* NUM-20, as it is defined. Unsigned, so that the gradient wraps. */
static bool contribute_each(uint64_t *gradient, const float *values, int64_t count, int64_t limit)
{
    bool all = true;
    for (int64_t i = 0; i < count; i++) {
        int64_t units;
        all &= lks_fixed_from_float(values[i], limit, &units);
        gradient[i] += (uint64_t)units;
    }
    return all;
}

/* AVX2 cannot convert to int64. Under 2^51 units, adding 1.5 * 2^52 does it instead: the sum is
 * rounded to an integer, which its low bits hold. */
static bool contribute(void *gradient, int64_t first, const float *values, int64_t count,
                       int64_t limit)
{
    uint64_t *to = (uint64_t *)gradient + first;
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t magnitude = lks_float_bits(values[i]) & 0x7fffffffU;
        largest = magnitude > largest ? magnitude : largest;
    }
    int64_t units;
    if (!lks_fixed_from_float(lks_float_from_bits(largest), lks_min(limit, (1LL << 51) - 1),
                              &units))
        return contribute_each(to, values, count, limit);
    for (int64_t i = 0; i < count; i++) {
        const double shifted = (double)values[i] * 0x1p48 + 0x1.8p52;
        uint64_t bits;
        memcpy(&bits, &shifted, sizeof bits);
        to[i] += bits - 0x4338000000000000U;
    }
    return true;
}

static LKS_AVX2 float sum_avx2(const float *x, int64_t count)
{
    return exact_sum(x, count);
}

static LKS_AVX2 float dot_avx2(const float *a, const float *b, int64_t count)
{
    return exact_dot(a, b, count);
}

static LKS_AVX2 bool contribute_avx2(void *gradient, int64_t first, const float *values,
                                     int64_t count, int64_t limit)
{
    return contribute(gradient, first, values, count, limit);
}

lks_arithmetic lks_exact_arithmetic(lks_vectors vectors)
{
    if (vectors == LKS_PORTABLE)
        return (lks_arithmetic){exact_sum, exact_dot, lks_exact_product, contribute};
    return (lks_arithmetic){sum_avx2, dot_avx2,
                            vectors == LKS_WITH_AVX512 ? lks_exact_product_avx512
                                                       : lks_exact_product_avx2,
                            contribute_avx2};
}
