/* NUM-7. The exact total: LKS_WIDE_WORDS integers that hold any sum of floats, or of products of
 * two floats, with no rounding.
 *
 * Word i of the first LKS_WIDE_LIMBS counts units of 2^(32 i - 320). The last three count the
 * terms that were NaN, +infinity and -infinity. All zero is 0, and totals add word by word.
 * It needs no float64 (NUM-75). Compiles as C, C++ and CUDA. */
#ifndef LOCKSTEP_WIDE_H
#define LOCKSTEP_WIDE_H

#include "port.h"
#include "scalar.h"

enum {
    LKS_WIDE_LIMBS = 21,
    LKS_WIDE_NANS = 21,
    LKS_WIDE_POSITIVE_INFINITIES = 22,
    LKS_WIDE_NEGATIVE_INFINITIES = 23,
    LKS_WIDE_LOWEST_EXPONENT = -320,
    LKS_WIDE_TERMS = 1 << 30 /* that may be added between two calls of lks_wide_carry */
};

/* Adds or subtracts magnitude * 2^exponent, for an exponent from -320 to 287. */
LKS_INLINE void lks_wide_add_scaled(int64_t *words, bool negative, uint64_t magnitude,
                                    int32_t exponent)
{
    const uint32_t place = (uint32_t)(exponent - LKS_WIDE_LOWEST_EXPONENT), shift = place % 32U;
    const uint64_t above = magnitude >> (32U - shift);
    const int64_t sign = negative ? -1 : 1;
    int64_t *limb = words + place / 32U;
    limb[0] += sign * (int64_t)((magnitude << shift) & 0xffffffffU);
    limb[1] += sign * (int64_t)(above & 0xffffffffU);
    limb[2] += sign * (int64_t)(above >> 32);
}

/* The magnitude of a finite x is the result times 2^*exponent. */
LKS_INLINE uint32_t lks_float_significand(float x, int32_t *exponent)
{
    const uint32_t bits = lks_float_bits(x), biased = (bits >> 23) & 0xffU;
    *exponent = biased ? (int32_t)biased - 150 : -149;
    return (bits & 0x7fffffU) | (biased ? 0x800000U : 0U);
}

LKS_INLINE void lks_wide_add_product(int64_t *words, float a, float b)
{
    const bool negative = ((lks_float_bits(a) ^ lks_float_bits(b)) >> 31) != 0;
    if (fabsf(a) < INFINITY && fabsf(b) < INFINITY) {
        int32_t a_exponent, b_exponent;
        const uint64_t a_significand = lks_float_significand(a, &a_exponent);
        const uint64_t b_significand = lks_float_significand(b, &b_exponent);
        lks_wide_add_scaled(words, negative, a_significand * b_significand,
                            a_exponent + b_exponent);
    } else if (lks_is_nan(a * b)) {
        words[LKS_WIDE_NANS]++;
    } else {
        words[negative ? LKS_WIDE_NEGATIVE_INFINITIES : LKS_WIDE_POSITIVE_INFINITIES]++;
    }
}

LKS_INLINE void lks_wide_add(int64_t *words, float x)
{
    lks_wide_add_product(words, x, 1.0F);
}

/* Makes the total canonical: every limb but the last lies in [0, 2^32). */
LKS_INLINE void lks_wide_carry(int64_t *words)
{
    for (int i = 0; i + 1 < LKS_WIDE_LIMBS; i++) {
        const int64_t low = (int64_t)((uint64_t)words[i] & 0xffffffffU);
        words[i + 1] += (words[i] - low) / 0x100000000;
        words[i] = low;
    }
}

LKS_INLINE bool lks_wide_is_finite(const int64_t *words)
{
    return words[LKS_WIDE_NANS] == 0 && words[LKS_WIDE_POSITIVE_INFINITIES] == 0 &&
           words[LKS_WIDE_NEGATIVE_INFINITIES] == 0;
}

/* magnitude * 2^exponent, and its sign. */
typedef struct lks_wide_bits {
    bool negative;
    uint64_t magnitude;
    int32_t exponent;
} lks_wide_bits;

/* The finite part cut to its first `kept` bits, from 32 to 64, of which the last is set if any that
 * were cut are. Rounding that to two bits fewer, or less, equals rounding the total. */
LKS_INLINE lks_wide_bits lks_wide_cut(const int64_t *words, uint32_t kept)
{
    int64_t limbs[LKS_WIDE_LIMBS];
    memcpy(limbs, words, sizeof limbs);
    lks_wide_carry(limbs);
    const bool negative = limbs[LKS_WIDE_LIMBS - 1] < 0;
    if (negative) {
        for (int i = 0; i < LKS_WIDE_LIMBS; i++)
            limbs[i] = -limbs[i];
        lks_wide_carry(limbs);
    }
    uint64_t leading = (uint64_t)limbs[LKS_WIDE_LIMBS - 1], cut = 0;
    int32_t exponent = LKS_WIDE_LOWEST_EXPONENT + 32 * (LKS_WIDE_LIMBS - 1);
    for (int i = LKS_WIDE_LIMBS - 2; i >= 0; i--) {
        uint32_t taken = 32;
        while (taken > 0 && leading >> (kept - taken) != 0)
            taken = leading >> (kept - 1) != 0 ? 0 : taken - 1;
        const uint64_t limb = (uint64_t)limbs[i];
        leading = leading << taken | limb >> (32U - taken);
        cut |= (limb << taken) & 0xffffffffU;
        exponent -= (int32_t)taken;
    }
    const lks_wide_bits bits = {negative, leading | (uint64_t)(cut != 0), exponent};
    return bits;
}

/* Rounds once, to nearest with ties to even, and a zero is +0. The total need not be canonical. */
LKS_INLINE float lks_wide_to_float(const int64_t *words)
{
    const bool above = words[LKS_WIDE_POSITIVE_INFINITIES] != 0;
    const bool below = words[LKS_WIDE_NEGATIVE_INFINITIES] != 0;
    if (words[LKS_WIDE_NANS] != 0 || (above && below))
        return NAN;
    if (above || below)
        return above ? INFINITY : -INFINITY;

    const lks_wide_bits cut = lks_wide_cut(words, 32);
    const int32_t first_bit = cut.exponent + 31; /* its exponent */
    if (first_bit > 127)
        return cut.negative ? -INFINITY : INFINITY;
    if (first_bit < -150)
        return 0.0F;
    /* A normal float keeps 24 of the 32 bits, and a subnormal fewer. */
    const int32_t exponent = first_bit < -126 ? -126 : first_bit;
    const uint32_t dropped = (uint32_t)(8 + exponent - first_bit);
    const uint64_t half = (uint64_t)1 << (dropped - 1), odd = (cut.magnitude >> dropped) & 1U;
    const uint32_t significand = (uint32_t)((cut.magnitude + (half - 1) + odd) >> dropped);
    /* The significand's leading 1, and any carry out of it, add to the exponent's field. */
    const uint32_t bits = ((uint32_t)(exponent + 126) << 23) + significand;
    return lks_float_from_bits(cut.negative && bits != 0 ? bits | 0x80000000U : bits);
}

#ifndef LKS_NO_FLOAT64
#include "wide_double.h"
#endif

#endif
