/* All that depends on the processor. A family is a build of loops.h and a pair of products. */
#ifndef LKS_TUNED_FAMILIES_H
#define LKS_TUNED_FAMILIES_H

#include "chunks.h"
#include "tuned.h"

/* What NUM-37 needs of each query: NUM-36's m and l, and delta. */
typedef struct lks_query_stats {
    const float *largest, *sum, *delta;
} lks_query_stats;

/* Loops that the compiler vectorises. Lines of scores have room for lks_score_room floats. */
typedef struct lks_loops {
    /* An operation's formula, or NULL if it has none of that kind. */
    lks_formula *const *element_formulas;
    lks_formula *(*position_formula)(lks_op op);
    float (*largest)(const float *x, int64_t count);
    float (*exact_dot)(const float *a, const float *b, int64_t count);
    float (*fast_dot)(const float *a, const float *b, int64_t count);
    /* As lks_contribute. */
    void (*contribute)(const lks_kernel_call *call, int64_t first, const float *values,
                       int64_t count);
    /* Turns one query's `count` dots with keys into probabilities, in place. */
    void (*softmax)(const lks_kernel_call *call, float *x, int64_t count, float *stats);
    /* Turn dot(q, k) into p, and dot(do, v) into ds: for one query, and for one key. */
    void (*query_scores)(float *p, float *ds, int64_t count, float scale, lks_query_stats query);
    void (*key_scores)(float *p, float *ds, lks_range queries, float scale, lks_query_stats each);
} lks_loops;

extern const lks_loops lks_portable_loops, lks_avx2_loops;

/* Room for whole vectors, so that loops over scores need no tail. */
static inline int64_t lks_score_room(int64_t count)
{
    return (count + 7) / 8 * 8;
}

/* For a family that lks_best_family has given. */
const lks_loops *lks_family_loops(lks_family_id family);
lks_arithmetic lks_family_arithmetic(lks_family_id family, lks_profile profile);

/* The scratch of any product up to this size, in any family. */
uint64_t lks_tuned_product_bytes(lks_profile profile, int64_t rows, int64_t columns, int64_t depth);

#endif
