/* Reading an exact total as a float64, which the host does and a kernel need not. wide.h includes
 * this unless LKS_NO_FLOAT64 is defined. Compiles as C, C++ and CUDA. */
#ifndef LOCKSTEP_WIDE_DOUBLE_H
#define LOCKSTEP_WIDE_DOUBLE_H

#include "wide.h"

/* 2^exponent, for an exponent from -1022 to 1023. */
LKS_INLINE double lks_power_of_two(int32_t exponent)
{
    const uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* The value of lks_wide_cut. */
LKS_INLINE double lks_wide_leading(const int64_t *words, uint32_t kept)
{
    if (!lks_wide_is_finite(words))
        return (double)lks_wide_to_float(words);
    const lks_wide_bits cut = lks_wide_cut(words, kept);
    const double magnitude = (double)cut.magnitude * lks_power_of_two(cut.exponent);
    return cut.negative ? -magnitude : magnitude;
}

/* Rounds once, to nearest with ties to even, and a zero is +0. The total need not be canonical. */
LKS_INLINE double lks_wide_to_double(const int64_t *words)
{
    return lks_wide_leading(words, 64);
}

#endif
