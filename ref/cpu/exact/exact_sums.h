/* Sums that are the real result rounded once (NUM-5).
 *
 * The definition is the wide total of wide.h. Nearly every sum is settled sooner: a float64 sum
 * comes with a bound on its error, and if both ends of that interval round to one float, so does
 * the real result. */
#ifndef LKS_CPU_EXACT_SUMS_H
#define LKS_CPU_EXACT_SUMS_H

#include "kernels/arithmetic.h"

#include <lockstep/scalar.h>

/* The relative error of one float64 addition, and an eighth more for the errors of the bound. */
#define LKS_ERROR_OF_AN_ADDITION 0x1.2p-53

/* The float nearest to every number within `bound` of `sum`, or NaN if there is no such float. */
static inline float lks_certified(double sum, double bound)
{
    const float low = (float)(sum - bound), high = (float)(sum + bound);
    return lks_select(low == high, low + 0.0F, NAN);
}

void lks_exact_product(const lks_product *product, void *scratch);
void lks_exact_product_avx2(const lks_product *product, void *scratch);
void lks_exact_product_avx512(const lks_product *product, void *scratch);

#endif
