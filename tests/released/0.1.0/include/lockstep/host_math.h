/* The specification's float64 functions, for what the host computes once: the rotary table, Adam's
 * bias terms and the learning rate. A C library's differ from machine to machine; these are fixed
 * sequences of IEEE operations, so build with -ffp-contract=off. The rules are in
 * spec/numerics.md. */
#ifndef LOCKSTEP_HOST_MATH_H
#define LOCKSTEP_HOST_MATH_H

#include "wide.h"

#define LKS_PI 0x1.921fb54442d18p1
#define LKS_LN2_HIGH 0x1.62e42feep-1
#define LKS_LN2_LOW 0x1.a39ef35793c76p-33

/* The nearest integer, with ties to even, for |x| under 2^51. */
static inline double lks_nearest(double x)
{
    return (x + 0x1.8p52) - 0x1.8p52;
}

/* NUM-13 */
static inline double lks_exp(double x)
{
    if (isnan(x))
        return x;
    x = x < -746.0 ? -746.0 : x > 710.0 ? 710.0 : x;
    const double n = lks_nearest(x * 0x1.71547652b82fep0);
    const double r = (x - n * LKS_LN2_HIGH) - n * LKS_LN2_LOW;
    double p = 1.0;
    for (int k = 14; k >= 1; k--)
        p = 1.0 + (r * p) / k;
    const int32_t half = (int32_t)n / 2;
    return (p * lks_power_of_two(half)) * lks_power_of_two((int32_t)n - half);
}

/* NUM-14. The natural logarithm; lks_log is the name of the log of messages. */
static inline double lks_ln(double x)
{
    if (x == 0.0)
        return -(double)INFINITY;
    if (!(x > 0.0 && x < (double)INFINITY))
        return x < 0.0 ? (double)NAN : x;
    int exponent;
    double m = frexp(x, &exponent);
    if (m < 0x1.6a09e667f3bcdp-1) {
        m *= 2.0;
        exponent--;
    }
    const double n = exponent, f = m - 1.0;
    const double s = f / (f + 2.0);
    const double z = s * s;
    double p = 0.0;
    for (int k = 11; k >= 1; k--)
        p = (p + 2.0 / (2 * k + 1)) * z;
    const double h = (f * f) * 0.5;
    const double small = s * (p + h) + n * LKS_LN2_LOW;
    return ((small - h) + f) + n * LKS_LN2_HIGH;
}

/* NUM-15. Both are NaN unless |x| <= 2^27. */
static inline void lks_sincos(double x, double *sine, double *cosine)
{
    if (!(fabs(x) <= 0x1p27)) {
        *sine = *cosine = (double)NAN;
        return;
    }
    /* pi/2 in four parts, of which the first three have exact products with n. */
    const double n = lks_nearest(x * 0x1.45f306dc9c883p-1);
    const double r = (((x - n * 0x1.921fb5p0) - n * 0x1.110b46p-26) - n * 0x1.1a6263p-54) -
                     n * 0x1.8a2e03707344ap-81;
    const double z = r * r;
    double s = 1.0, c = 1.0;
    for (int k = 9; k >= 1; k--) {
        s = 1.0 - (z * s) / (2 * k * (2 * k + 1));
        c = 1.0 - (z * c) / (2 * k * (2 * k - 1));
    }
    s *= r;
    const double turned[] = {s, c, -s, -c};
    const uint32_t quadrant = (uint32_t)(int32_t)n;
    *sine = turned[quadrant % 4U];
    *cosine = turned[(quadrant + 1U) % 4U];
}

/* NUM-16 */
static inline double lks_power(double base, int64_t n)
{
    double result = 1.0;
    for (uint64_t bits = n < 0 ? 0U - (uint64_t)n : (uint64_t)n; bits != 0; bits >>= 1) {
        if (bits & 1U)
            result *= base;
        base *= base;
    }
    return n < 0 ? 1.0 / result : result;
}

#endif
