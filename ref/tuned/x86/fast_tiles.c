#include "fast_tiles.h"

#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f")))

enum { ROWS = LKS_FAST_ROWS, COLUMNS = LKS_FAST_COLUMNS, DEPTHS_AHEAD = 8, DEPTHS_A_FETCH = 4 };

static inline void put(float *out, __m256 left, __m256 right, bool add)
{
    if (add) {
        left = _mm256_add_ps(left, _mm256_loadu_ps(out));
        right = _mm256_add_ps(right, _mm256_loadu_ps(out + 8));
    }
    _mm256_storeu_ps(out, left);
    _mm256_storeu_ps(out + 8, right);
}

#define MULTIPLY_ROW(i)                                                                            \
    do {                                                                                           \
        const __m256 factor = _mm256_broadcast_ss(a + (i)*line_stride);                            \
        left##i = _mm256_fmadd_ps(factor, left, left##i);                                          \
        right##i = _mm256_fmadd_ps(factor, right, right##i);                                       \
    } while (0)

void lks_fast_tile_6x16(float *out, int64_t stride, bool add, const lks_packed_rows *rows,
                        const float *b, const lks_slabs *next)
{
    const float *a = rows->data;
    const int64_t line_stride = rows->line_stride, depth_stride = rows->depth_stride;
    __m256 left0 = _mm256_setzero_ps(), left1 = left0, left2 = left0, left3 = left0, left4 = left0,
           left5 = left0, right0 = left0, right1 = left0, right2 = left0, right3 = left0,
           right4 = left0, right5 = left0;
    lks_fetch_now(next->of[0]);
    lks_fetch_now(next->of[1]);
    for (int64_t i = 0; i < ROWS; i++) {
        __builtin_prefetch(out + i * stride);
        __builtin_prefetch(out + i * stride + COLUMNS - 1);
    }
#pragma GCC unroll 4
    for (int64_t k = rows->depth; k > 0; k--) {
        const __m256 left = _mm256_load_ps(b), right = _mm256_load_ps(b + 8);
        MULTIPLY_ROW(0);
        MULTIPLY_ROW(1);
        MULTIPLY_ROW(2);
        MULTIPLY_ROW(3);
        MULTIPLY_ROW(4);
        MULTIPLY_ROW(5);
        a += depth_stride;
        b += COLUMNS;
    }
    put(out, left0, right0, add);
    put(out + stride, left1, right1, add);
    put(out + 2 * stride, left2, right2, add);
    put(out + 3 * stride, left3, right3, add);
    put(out + 4 * stride, left4, right4, add);
    put(out + 5 * stride, left5, right5, add);
}

/* ---- AVX-512. Loops over rows are unrolled whole, so that the arrays become registers. ---- */

static inline AVX512 void put_wide(float *out, __m512 sums, bool add)
{
    _mm512_storeu_ps(out, add ? _mm512_add_ps(sums, _mm512_loadu_ps(out)) : sums);
}

typedef struct wide_sums {
    __m512 lefts[2 * ROWS], rights[2 * ROWS];
    const float *upper, *lower, *b; /* the places reached in a's two panels, and in b's first */
} wide_sums;

/* Two panels of b outgrow the first cache, so they are asked for ahead. */
static inline AVX512 __attribute__((always_inline)) void
add_one_depth(wide_sums *sums, int64_t height, lks_packed_rows rows)
{
    const float *b = sums->b;
    const __m512 left = _mm512_load_ps(b), right = _mm512_load_ps(b + COLUMNS * rows.depth);
    __builtin_prefetch(b + COLUMNS * DEPTHS_AHEAD);
    __builtin_prefetch(b + COLUMNS * (rows.depth + DEPTHS_AHEAD));
#pragma GCC unroll 12
    for (int64_t i = 0; i < height; i++) {
        const float *a = i < ROWS ? sums->upper : sums->lower;
        const __m512 factor = _mm512_set1_ps(a[i % ROWS * rows.line_stride]);
        sums->lefts[i] = _mm512_fmadd_ps(factor, left, sums->lefts[i]);
        sums->rights[i] = _mm512_fmadd_ps(factor, right, sums->rights[i]);
    }
    sums->upper += rows.depth_stride;
    sums->lower += rows.depth_stride;
    sums->b += COLUMNS;
}

/* A burst of requests to memory would stall the core, so they are spread among the arithmetic. */
static inline AVX512 __attribute__((always_inline)) void
wide_tile(int64_t height, float *out, int64_t stride, bool add, lks_packed_rows rows,
          const float *b, const lks_slabs *next)
{
    const int64_t row_bytes = stride * (int64_t)sizeof *out;
    const lks_fetch fetches[] = {next->of[0],
                                 next->of[1],
                                 {(const char *)(out + COLUMNS - 1), row_bytes, height},
                                 {(const char *)(out + 2 * COLUMNS - 1), row_bytes, height}};
    wide_sums sums = {
        .upper = rows.data, .lower = rows.data + (height - ROWS) * rows.depth, .b = b};
    int64_t left = rows.depth;
    for (size_t f = 0; f < LKS_COUNT(fetches); f++) {
        const lks_fetch fetch = fetches[f];
        const int64_t count = lks_min(fetch.count, left / DEPTHS_A_FETCH);
        for (int64_t i = 0; i < count; i++) {
            __builtin_prefetch(fetch.at + i * fetch.step, 0, 2);
#pragma GCC unroll 1
            for (int k = 0; k < DEPTHS_A_FETCH; k++)
                add_one_depth(&sums, height, rows);
        }
        left -= count * DEPTHS_A_FETCH;
    }
    for (; left > 0; left--)
        add_one_depth(&sums, height, rows);
#pragma GCC unroll 12
    for (int64_t i = 0; i < height; i++) {
        put_wide(out + i * stride, sums.lefts[i], add);
        put_wide(out + i * stride + COLUMNS, sums.rights[i], add);
    }
}

AVX512 void lks_fast_tile_6x32(float *out, int64_t stride, bool add, const lks_packed_rows *rows,
                               const float *b, const lks_slabs *next)
{
    wide_tile(ROWS, out, stride, add, *rows, b, next);
}

AVX512 void lks_fast_tile_12x32(float *out, int64_t stride, bool add, const lks_packed_rows *rows,
                                const float *b, const lks_slabs *next)
{
    wide_tile(2 * ROWS, out, stride, add, *rows, b, next);
}
