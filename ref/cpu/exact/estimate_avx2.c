/* The float64 product of float32 or bf16 matrices, for AVX2 and FMA.
 *
 * dgemm needs its operands widened in one pass, and packs them in another. Here one pass does both
 * and finds the squares, and the next panel of b is packed between the tiles of this one. */
#include "estimate.h"
#include "kernels/panels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR __attribute__((target("avx2,fma")))

enum {
    WIDTH = 4,                 /* of a vector */
    ROWS = 6,                  /* of the tile of sums that the registers hold */
    COLUMNS = 2 * WIDTH,       /* likewise, and the lines in a panel of b */
    PANEL_ROWS = 2 * ROWS,     /* in a panel of a: whole vectors */
    BLOCK = LKS_ESTIMATE_BLOCK /* deep, so that a's panels together fill half the second cache */
};

static inline const char *address(const lks_matrix *matrix, int64_t place)
{
    return (const char *)matrix->data + place * (matrix->type == LKS_F32 ? 4 : 2);
}

static inline VECTOR __m128 four_floats(const lks_matrix *matrix, int64_t place)
{
    const void *at = address(matrix, place);
    if (matrix->type == LKS_F32)
        return _mm_loadu_ps(at);
    return _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(at)));
}

static inline VECTOR void widen(double *to, __m128 floats)
{
    _mm256_storeu_pd(to, _mm256_cvtps_pd(floats));
}

/* Four elements of each of four lines become four vectors. */
static inline VECTOR void turn(double *to, int64_t width, const lks_matrix *from, int64_t place)
{
    __m128 r0 = four_floats(from, place), r1 = four_floats(from, place + from->line_stride),
           r2 = four_floats(from, place + 2 * from->line_stride),
           r3 = four_floats(from, place + 3 * from->line_stride);
    _MM_TRANSPOSE4_PS(r0, r1, r2, r3);
    widen(to, r0);
    widen(to + width, r1);
    widen(to + 2 * width, r2);
    widen(to + 3 * width, r3);
}

/* to[k * width + i] = element k of line i, for the slab at depth k; missing lines are zero. */
static inline VECTOR void pack_slab(double *restrict to, int64_t width, const lks_panel *panel,
                                    int64_t k)
{
    const lks_matrix from = panel->matrix;
    const int64_t end = lks_min(k + LKS_SLAB, panel->depth);
    if (panel->lines == width && from.line_stride == 1) {
        for (; k < end; k++) {
            for (int64_t i = 0; i < width; i += WIDTH)
                widen(to + k * width + i, four_floats(&from, k * from.depth_stride + i));
        }
    } else if (panel->lines == width) {
        for (; k + WIDTH <= end; k += WIDTH) {
            for (int64_t i = 0; i < width; i += WIDTH)
                turn(to + k * width + i, width, &from, i * from.line_stride + k);
        }
    }
    for (; k < end; k++) {
        for (int64_t i = 0; i < width; i++) {
            const int64_t place = i * from.line_stride + k * from.depth_stride;
            to[k * width + i] = i < panel->lines ? lks_matrix_element(from, place) : 0.0;
        }
    }
}

static inline VECTOR void put(double *out, __m256d sums, bool add)
{
    _mm256_store_pd(out, add ? _mm256_add_pd(sums, _mm256_load_pd(out)) : sums);
}

static inline VECTOR void find_squares(double *squares, const double *packed, int64_t width,
                                       int64_t depth, bool add)
{
    __m256d sums[PANEL_ROWS / WIDTH] = {0};
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t i = 0; i < width / WIDTH; i++) {
            const __m256d x = _mm256_load_pd(packed + k * width + i * WIDTH);
            sums[i] = _mm256_fmadd_pd(x, x, sums[i]);
        }
    }
    for (int64_t i = 0; i < width / WIDTH; i++)
        put(squares + i * WIDTH, sums[i], add);
}

static inline VECTOR void pack_slab_of_a(double *to, const lks_panel *block, int64_t row, int64_t k)
{
    const lks_panel panel = lks_panel_part(block, row, PANEL_ROWS, 0, BLOCK);
    const lks_panel ahead = lks_panel_part(block, row + 2 * PANEL_ROWS, PANEL_ROWS, 0, BLOCK);
    lks_panel_fetch(&ahead, k);
    pack_slab(to + row * block->depth, PANEL_ROWS, &panel, k);
}

/* Slabs are taken in the order in which they lie in memory. */
static VECTOR void pack_a(const lks_estimate_side *a, const lks_panel *block, bool add)
{
    const bool dense = block->matrix.depth_stride == 1;
    for (int64_t k = 0; !dense && k < block->depth; k += LKS_SLAB) {
        for (int64_t row = 0; row < block->lines; row += PANEL_ROWS)
            pack_slab_of_a(a->block, block, row, k);
    }
    for (int64_t row = 0; row < block->lines; row += PANEL_ROWS) {
        for (int64_t k = 0; dense && k < block->depth; k += LKS_SLAB)
            pack_slab_of_a(a->block, block, row, k);
        find_squares(a->squares + row, a->block + row * block->depth, PANEL_ROWS, block->depth,
                     add);
    }
}

#define MULTIPLY_ROW(i)                                                                            \
    do {                                                                                           \
        const __m256d factor = _mm256_broadcast_sd(a + (i));                                       \
        left##i = _mm256_fmadd_pd(factor, left, left##i);                                          \
        right##i = _mm256_fmadd_pd(factor, right, right##i);                                       \
    } while (0)

#define PUT_ROW(i) put(out + (i)*stride, left##i, add), put(out + (i)*stride + WIDTH, right##i, add)

/* A block's sums start from zero, and meet the earlier blocks' once, as the bound assumes. */
static VECTOR __attribute__((noinline)) void multiply_tile(double *out, int64_t stride, bool add,
                                                           const double *a, const double *b,
                                                           int64_t depth)
{
    __m256d left0 = _mm256_setzero_pd(), left1 = left0, left2 = left0, left3 = left0, left4 = left0,
            left5 = left0, right0 = left0, right1 = left0, right2 = left0, right3 = left0,
            right4 = left0, right5 = left0;
    for (int64_t i = 0; i < ROWS; i++)
        __builtin_prefetch(out + i * stride);
#pragma GCC unroll 4
    for (; depth > 0; depth--, a += PANEL_ROWS, b += COLUMNS) {
        const __m256d left = _mm256_load_pd(b), right = _mm256_load_pd(b + WIDTH);
        MULTIPLY_ROW(0);
        MULTIPLY_ROW(1);
        MULTIPLY_ROW(2);
        MULTIPLY_ROW(3);
        MULTIPLY_ROW(4);
        MULTIPLY_ROW(5);
    }
    PUT_ROW(0), PUT_ROW(1), PUT_ROW(2), PUT_ROW(3), PUT_ROW(4), PUT_ROW(5);
}

static VECTOR void pack_rest_of_b(double *to, const lks_panel *panel, int64_t k)
{
    for (; k < panel->depth; k += LKS_SLAB)
        pack_slab(to, COLUMNS, panel, k);
}

VECTOR void lks_estimate_avx2(const lks_estimate *estimate)
{
    const lks_panel a = {estimate->a.matrix, estimate->a.lines, estimate->depth};
    const lks_panel b = {estimate->b.matrix, estimate->b.lines, estimate->depth};
    double *packed = estimate->b.block, *packing = packed + COLUMNS * lks_min(BLOCK, b.depth);
    lks_panel next = lks_panel_part(&b, 0, COLUMNS, 0, BLOCK);
    pack_rest_of_b(packed, &next, 0);
    for (int64_t first = 0; first < a.depth; first += BLOCK) {
        const lks_panel block = lks_panel_part(&a, 0, a.lines, first, BLOCK);
        pack_a(&estimate->a, &block, first > 0);
        for (int64_t column = 0, k = 0; column < b.lines; column += COLUMNS, k = 0) {
            next = lks_panel_next(&b, column, COLUMNS, first, BLOCK);
            find_squares(estimate->b.squares + column, packed, COLUMNS, block.depth, first > 0);
            for (int64_t row = 0; row < a.lines; row += ROWS, k += LKS_SLAB) {
                const int64_t within = row % PANEL_ROWS;
                lks_panel_fetch(&next, k);
                multiply_tile(estimate->sums + row * estimate->stride + column, estimate->stride,
                              first > 0, estimate->a.block + (row - within) * block.depth + within,
                              packed, block.depth);
                pack_slab(packing, COLUMNS, &next, k);
            }
            pack_rest_of_b(packing, &next, k);
            double *const used = packed;
            packed = packing;
            packing = used;
        }
    }
}
#else
void lks_estimate_avx2(const lks_estimate *estimate)
{
    lks_estimate_dgemm(estimate);
}
#endif
