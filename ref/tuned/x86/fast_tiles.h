/* The innermost loops of the tuned float32 product. Each fills a tile of results, held in
 * registers, from packed panels of the two matrices. */
#ifndef LKS_TUNED_FAST_TILES_H
#define LKS_TUNED_FAST_TILES_H

#include "panels.h"

/* The lines in a panel of a, and in a panel of b, where those at one depth lie together. */
enum { LKS_FAST_ROWS = 6, LKS_FAST_COLUMNS = 16 };

/* Panels of a, one after another, each of LKS_FAST_ROWS * depth floats. */
typedef struct lks_packed_rows {
    const float *data;
    int64_t line_stride, depth_stride, depth;
} lks_packed_rows;

typedef void lks_fast_tile(float *out, int64_t stride, bool add, const lks_packed_rows *rows,
                           const float *b, const lks_slabs *next);

/* One panel of each matrix, on AVX2. */
lks_fast_tile lks_fast_tile_6x16;
/* One or two panels of a against two consecutive panels of b, on AVX-512. */
lks_fast_tile lks_fast_tile_6x32, lks_fast_tile_12x32;

#endif
