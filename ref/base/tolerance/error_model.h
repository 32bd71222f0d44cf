/* The error model of spec/tolerances.md: how far real hardware may be from an exact sum or exp. */
#ifndef LKS_TOLERANCE_ERROR_MODEL_H
#define LKS_TOLERANCE_ERROR_MODEL_H

#include <lockstep/scalar.h>
#include <math.h>

/* NUM-47 */
#define LKS_ROUNDOFF 0x1p-24         /* u */
#define LKS_F32_ERROR 0x1p-19        /* of a short formula, or of one product on a matrix unit */
#define LKS_TF32_ERROR 0x1p-10       /* of a product of factors that were cut to TF32 */
#define LKS_BF16_ERROR 0x1p-8        /* of a factor that was rounded to bf16 */
#define LKS_SMALLEST_NORMAL 0x1p-126 /* anything less may be flushed */
#define LKS_LONGEST_CHAIN 0x1p17     /* of additions to one accumulator */
#define LKS_EXACT_QUANTA 0x1p22      /* a sum of fewer has no error in any order */

/* These compile to one instruction, which fmin and fmax do not. A NaN in `b` is kept. */
static inline double lks_smaller(double a, double b)
{
    return a < b ? a : b;
}

static inline double lks_larger(double a, double b)
{
    return a > b ? a : b;
}

/* The relative error of an exp whose argument is made of numbers as large as `magnitude`. */
static inline double lks_exp_error(double magnitude)
{
    return LKS_F32_ERROR + 4 * LKS_ROUNDOFF * magnitude;
}

/* The largest power of two that divides x, and infinity for a zero. */
static inline double lks_quantum(float x)
{
    const uint32_t bits = lks_float_bits(fabsf(x));
    if (bits == 0)
        return INFINITY;
    const bool power_of_two = (bits & 0x7fffffU) == 0;
    return power_of_two ? fabsf(x) : fabsf(x) - lks_float_from_bits(bits & (bits - 1));
}

/* Whether every partial sum is a float, if the terms' magnitudes add up to `magnitude`. */
static inline bool lks_sum_is_exact(double magnitude, double quantum)
{
    return magnitude < LKS_EXACT_QUANTA * quantum && quantum >= LKS_SMALLEST_NORMAL;
}

/* NUM-48. A sum's error is at most `of_value` times its magnitude, for what all its roundings have
 * in common, plus `of_terms` times the L2 norm of its terms, for what they do not. */
typedef struct lks_sum_error {
    double of_value, of_terms;
} lks_sum_error;

static inline lks_sum_error lks_sum_error_of(double term_error, double terms)
{
    const double truncation = lks_smaller(terms, LKS_LONGEST_CHAIN) * LKS_ROUNDOFF;
    return (lks_sum_error){term_error + truncation, 3 * term_error + 1.5 * truncation};
}

/* NUM-49. What adding a positive term to a part of `total` may lose. */
static inline double lks_lost_of_term(double term, double total)
{
    return lks_smaller(term, 2 * LKS_ROUNDOFF * total);
}

/* The error of a sum of positive terms, from the sum of the above. */
static inline double lks_positive_sum_error(double lost, double total)
{
    return lks_smaller(lost, 2 * LKS_ROUNDOFF * LKS_LONGEST_CHAIN * total);
}

/* The sizes of a vector's elements: a sum's terms, or one factor of a dot product. */
typedef struct lks_moments {
    double nonzero, squares, fourth_powers, largest, quantum;
} lks_moments;

#define LKS_NO_MOMENTS ((lks_moments){.quantum = INFINITY})

static inline void lks_moments_add(lks_moments *moments, double value, double quantum)
{
    moments->nonzero += value != 0;
    moments->squares += value * value;
    moments->fourth_powers += (value * value) * (value * value);
    moments->largest = lks_larger(moments->largest, fabs(value));
    moments->quantum = lks_smaller(moments->quantum, quantum);
}

/* The same as norms, which are what a bound on a dot product multiplies. */
typedef struct lks_norms {
    double nonzero, l2, l4, largest, quantum;
} lks_norms;

static inline lks_norms lks_norms_of(const lks_moments *moments)
{
    return (lks_norms){moments->nonzero, sqrt(moments->squares), sqrt(sqrt(moments->fourth_powers)),
                       moments->largest, moments->quantum};
}

/* NUM-50. A bound on the L2 norm of the terms a[i] * b[i], by Hölder's inequality. */
static inline double lks_terms_norm(const lks_norms *a, const lks_norms *b)
{
    return lks_smaller(lks_smaller(a->largest * b->l2, a->l2 * b->largest), a->l4 * b->l4);
}

#endif
