/* Exact dot products and contributions, for loops.h. Where `b` is NULL, it stands for ones. */
#ifndef LKS_TUNED_EXACT_SUMS_H
#define LKS_TUNED_EXACT_SUMS_H

#include "plain.h"
#include "plain_kernels.h"
#include "sizes.h"
#include "sums/certify.h"

typedef double doubles __attribute__((vector_size(4 * sizeof(double))));
typedef int64_t masks __attribute__((vector_size(sizeof(doubles))));

/* Products of floats are exact in float64, so only the additions err. Partial sums keep down how
 * many of them any term passes through. */
static inline float exact_dot(const float *a, const float *b, int64_t count)
{
    enum { WIDTH = 4, RUN = 128 };
    double sum = 0.0, magnitude = 0.0;
    int64_t i = 0;
    while (count - i >= WIDTH) {
        doubles sums = {0}, magnitudes = {0};
        for (const int64_t last = lks_min(i + RUN, count) - WIDTH; i <= last; i += WIDTH) {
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
    const int64_t additions = RUN / WIDTH + count / RUN + 2 * WIDTH;
    const float result =
        lks_certified(sum, magnitude * (double)additions * LKS_ERROR_OF_AN_ADDITION);
    return lks_is_nan(result) ? lks_plain_exact.dot(a, b, count) : result;
}

/* NUM-20. AVX2 cannot convert to int64. Under 2^51 units, adding 1.5 * 2^52 does it instead: the
 * sum is rounded to an integer, which its low bits hold. Other cases go the plain way. */
static inline void contribute(const lks_kernel_call *call, int64_t first, const float *values,
                              int64_t count)
{
    uint32_t largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t magnitude = lks_float_bits(values[i]) & 0x7fffffffU;
        largest = magnitude > largest ? magnitude : largest;
    }
    int64_t units;
    const int64_t limit = lks_min(call->whole[0], (1LL << 51) - 1);
    if (call->launch->profile == LKS_FAST ||
        !lks_fixed_from_float(lks_float_from_bits(largest), limit, &units)) {
        lks_contribute(call, first, values, count);
        return;
    }
    uint64_t *gradient = (uint64_t *)call->data[call->launch->operand_count - 2] + first;
    for (int64_t i = 0; i < count; i++) {
        const double shifted = (double)values[i] * 0x1p48 + 0x1.8p52;
        uint64_t bits;
        memcpy(&bits, &shifted, sizeof bits);
        gradient[i] += bits - 0x4338000000000000U;
    }
}

#endif
