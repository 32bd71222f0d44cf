/* The innermost loops of the tuned float64 estimate. Each fills a tile of sums, held in registers,
 * from packed panels of the two matrices. */
#ifndef LKS_TUNED_EXACT_TILES_H
#define LKS_TUNED_EXACT_TILES_H

#include "panels.h"

/* The lines in a panel of a, and in a panel of b. In both, those at one depth lie together. */
enum { LKS_EXACT_ROWS = 12, LKS_EXACT_COLUMNS = 8 };

/* A block's sums start from zero, and meet the earlier blocks' once, as the bound assumes. */
typedef void lks_exact_tile(double *out, int64_t stride, bool add, const double *a, const double *b,
                            int64_t depth, const lks_slabs *next);

/* Half a panel of a against a panel of b, on AVX2. */
lks_exact_tile lks_exact_tile_6x8;
/* A panel of a against two consecutive panels of b, on AVX-512. */
lks_exact_tile lks_exact_tile_12x16;

#endif
