/* The loops of lks_loops. One file for each instruction set includes this, and is compiled for that
 * set. The compiler contracts nothing, so every build gives the same bits. */
#ifndef LKS_TUNED_LOOPS_H
#define LKS_TUNED_LOOPS_H

#include "exact_sums.h"
#include "families.h"
#include "fast_sums.h"
#include "packed.h"

/* NUM-4. It compares integers that are ordered as the floats are, since compilers vectorise that
 * maximum. */
static inline float largest_of(const float *x, int64_t count)
{
    int32_t best = -0x7f800000;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t bits = lks_float_bits(x[i]);
        const int32_t magnitude = (int32_t)(bits & 0x7fffffffU);
        const bool low = (bits >> 31 != 0) | (magnitude > 0x7f800000); /* negative, or NaN */
        const int32_t key = low ? -magnitude : magnitude;
        best = key > best ? key : best;
    }
    return best < 0 ? -lks_float_from_bits((uint32_t)-best) : lks_float_from_bits((uint32_t)best);
}

/* NUM-36 */
static inline void softmax(const lks_kernel_call *call, float *x, int64_t count, float *stats)
{
    const float scale = call->real[0];
    const int64_t room = lks_score_room(count);
    for (int64_t j = 0; j < room; j++)
        x[j] *= scale;
    const float largest = largest_of(x, count);
    for (int64_t j = 0; j < room; j++)
        x[j] = lks_expf(x[j] - largest);
    const float sum = lks_sum(call, x, count);
    for (int64_t j = 0; j < room; j++)
        x[j] /= sum;
    stats[0] = largest;
    stats[1] = sum;
}

/* NUM-37 */
static inline void score_grad(float *p, float *ds, float scale, float largest, float sum,
                              float delta)
{
    const float probability = lks_expf(*p * scale - largest) / sum;
    *ds = (probability * (*ds - delta)) * scale;
    *p = probability;
}

static inline void query_scores(float *p, float *ds, int64_t count, float scale,
                                lks_query_stats query)
{
    const float largest = *query.largest, sum = *query.sum, delta = *query.delta;
    for (int64_t j = 0; j < lks_score_room(count); j++)
        score_grad(p + j, ds + j, scale, largest, sum, delta);
}

static inline void key_scores(float *p, float *ds, lks_range queries, float scale,
                              lks_query_stats each)
{
    for (int64_t i = queries.begin / 8 * 8; i < lks_score_room(queries.end); i++)
        score_grad(p + i, ds + i, scale, each.largest[i], each.sum[i], each.delta[i]);
}

#define LKS_LOOPS_OF_THIS_BUILD                                                                    \
    {                                                                                              \
        element_formulas, position_formula, largest_of, exact_dot, fast_dot, contribute, softmax,  \
            query_scores, key_scores                                                               \
    }

#endif
