/* The first half of the exact product: float64 sums of a tile, and what bounds their errors. */
#ifndef LKS_TUNED_ESTIMATE_H
#define LKS_TUNED_ESTIMATE_H

#include "families.h"
#include "sizes.h"

/* A block's terms are summed in any order, and then the blocks' sums one after another. */
enum { LKS_ESTIMATE_BLOCK = 128 };

typedef struct lks_estimate_side {
    lks_matrix matrix;
    int64_t lines;
    double *squares; /* gets the sum of the squares of each line */
    double *block;   /* room for one block of every line */
} lks_estimate_side;

/* sums[i * stride + j] gets dot(line i of a, line j of b). No extent is empty. Arrays start on
 * cache lines, and have room for lks_estimate_room lines of each side. */
typedef struct lks_estimate {
    lks_estimate_side a, b;
    int64_t depth, stride;
    double *sums;
} lks_estimate;

/* A whole number of the tuned product's panels, of either matrix. */
static inline int64_t lks_estimate_room(int64_t lines)
{
    return lks_round_up(lines, 24);
}

void lks_estimate_sums(const lks_estimate *estimate, lks_family_id family);

#endif
