/* NUM-5 by way of float64, in which a product of two floats is exact and only additions err. If
 * all numbers within a sum's error bound round to one float, so does the real sum. */
#ifndef LKS_PLAIN_CERTIFY_H
#define LKS_PLAIN_CERTIFY_H

#include <lockstep/scalar.h>

/* The relative error of one float64 addition, and an eighth more for the errors of the bound. */
#define LKS_ERROR_OF_AN_ADDITION 0x1.2p-53

/* The float nearest to every number within `bound` of `sum`, or NaN if there is no such float. The
 * bound must allow for one more addition: the one that applies it. */
static inline float lks_certified(double sum, double bound)
{
    const float low = (float)(sum - bound), high = (float)(sum + bound);
    return lks_select(low == high, low + 0.0F, NAN);
}

#endif
