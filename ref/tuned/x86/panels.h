/* What the tuned products share. They pack a matrix one panel at a time, and a panel one slab at a
 * time, so that each slab can be on its way from memory during some arithmetic. */
#ifndef LKS_TUNED_PANELS_H
#define LKS_TUNED_PANELS_H

#include "arithmetic.h"
#include "sizes.h"

/* The depth of a slab: a cache line of floats. */
enum { LKS_SLAB = 16 };

/* Some lines of a matrix, to some depth. */
typedef struct lks_panel {
    lks_matrix matrix;
    int64_t lines, depth;
} lks_panel;

/* At most `lines` by `depth` of a panel, from a line and a depth on. It is empty beyond the end. */
static inline lks_panel lks_panel_part(const lks_panel *whole, int64_t line, int64_t lines,
                                       int64_t first, int64_t depth)
{
    if (line >= whole->lines || first >= whole->depth)
        return (lks_panel){0};
    return (lks_panel){lks_matrix_from(whole->matrix, line, first),
                       lks_min(lines, whole->lines - line), lks_min(depth, whole->depth - first)};
}

/* The part that follows that one: further across, or else at the start of the next depths. */
static inline lks_panel lks_panel_next(const lks_panel *whole, int64_t line, int64_t lines,
                                       int64_t first, int64_t depth)
{
    return line + lines < whole->lines ? lks_panel_part(whole, line + lines, lines, first, depth)
                                       : lks_panel_part(whole, 0, lines, first + depth, depth);
}

/* Cache lines that will soon be needed: `count` of them, `step` bytes apart. */
typedef struct lks_fetch {
    const char *at;
    int64_t step, count;
} lks_fetch;

/* The slab at a depth, of a panel no wider than a cache line. Each run's start came with the run
 * before it, so only its end is asked for. */
static inline lks_fetch lks_slab_fetch(const lks_panel *panel, int64_t first)
{
    const int64_t depth = lks_min(LKS_SLAB, panel->depth - first);
    if (depth <= 0)
        return (lks_fetch){0};
    const lks_matrix *matrix = &panel->matrix;
    const bool dense = matrix->depth_stride == 1;
    const int64_t size = matrix->type == LKS_F32 ? 4 : 2;
    const int64_t last = first * matrix->depth_stride + (dense ? depth : panel->lines) - 1;
    return (lks_fetch){(const char *)matrix->data + size * last,
                       size * (dense ? matrix->line_stride : matrix->depth_stride),
                       dense ? panel->lines : depth};
}

/* gcc drops a call to a function that only prefetches, unless it is inlined first. */
static inline __attribute__((always_inline)) void lks_fetch_now(lks_fetch fetch)
{
    for (int64_t i = 0; i < fetch.count; i++)
        __builtin_prefetch(fetch.at + i * fetch.step);
}

/* The panels of b that one tile takes: one on AVX2, and up to two on AVX-512. */
typedef struct lks_strip {
    lks_panel panels[2];
    int64_t count, depth;
} lks_strip;

static inline lks_strip lks_strip_of(lks_panel part, int64_t lines)
{
    return (lks_strip){{lks_panel_part(&part, 0, lines, 0, part.depth),
                        lks_panel_part(&part, lines, lines, 0, part.depth)},
                       lks_ceil_div(part.lines, lines),
                       part.depth};
}

/* What a tile asks for while it works: a slab of each panel of the next strip. */
typedef struct lks_slabs {
    lks_fetch of[2];
} lks_slabs;

static inline lks_slabs lks_strip_slabs(const lks_strip *strip, int64_t first)
{
    return (lks_slabs){
        {lks_slab_fetch(&strip->panels[0], first), lks_slab_fetch(&strip->panels[1], first)}};
}

#endif
