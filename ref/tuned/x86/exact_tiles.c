#include "exact_tiles.h"

#include <immintrin.h>

#define AVX512 __attribute__((target("avx512f")))

enum {
    ROWS = LKS_EXACT_ROWS,
    COLUMNS = LKS_EXACT_COLUMNS,
    WIDTH = 4,
    DEPTHS_AHEAD = 8,
    DEPTHS_A_FETCH = 2
};

static inline void put(double *out, __m256d sums, bool add)
{
    _mm256_store_pd(out, add ? _mm256_add_pd(sums, _mm256_load_pd(out)) : sums);
}

#define MULTIPLY_ROW(i)                                                                            \
    do {                                                                                           \
        const __m256d factor = _mm256_broadcast_sd(a + (i));                                       \
        left##i = _mm256_fmadd_pd(factor, left, left##i);                                          \
        right##i = _mm256_fmadd_pd(factor, right, right##i);                                       \
    } while (0)

#define PUT_ROW(i) put(out + (i)*stride, left##i, add), put(out + (i)*stride + WIDTH, right##i, add)

void lks_exact_tile_6x8(double *out, int64_t stride, bool add, const double *a, const double *b,
                        int64_t depth, const lks_slabs *next)
{
    __m256d left0 = _mm256_setzero_pd(), left1 = left0, left2 = left0, left3 = left0, left4 = left0,
            left5 = left0, right0 = left0, right1 = left0, right2 = left0, right3 = left0,
            right4 = left0, right5 = left0;
    lks_fetch_now(next->of[0]);
    lks_fetch_now(next->of[1]);
    for (int64_t i = 0; i < ROWS / 2; i++)
        __builtin_prefetch(out + i * stride);
#pragma GCC unroll 4
    for (; depth > 0; depth--, a += ROWS, b += COLUMNS) {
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

/* ---- AVX-512. Loops over rows are unrolled whole, so that the arrays become registers. ---- */

static inline AVX512 void put_wide(double *out, __m512d sums, bool add)
{
    _mm512_store_pd(out, add ? _mm512_add_pd(sums, _mm512_load_pd(out)) : sums);
}

typedef struct wide_sums {
    __m512d lefts[ROWS], rights[ROWS];
    const double *a, *b; /* the places reached in a's panel, and in b's first */
} wide_sums;

static inline AVX512 __attribute__((always_inline)) void add_one_depth(wide_sums *sums,
                                                                       int64_t depth)
{
    const __m512d left = _mm512_load_pd(sums->b), right = _mm512_load_pd(sums->b + COLUMNS * depth);
    __builtin_prefetch(sums->a + ROWS * DEPTHS_AHEAD);
    __builtin_prefetch(sums->a + ROWS * DEPTHS_AHEAD + ROWS / 2);
#pragma GCC unroll 12
    for (int64_t i = 0; i < ROWS; i++) {
        const __m512d factor = _mm512_set1_pd(sums->a[i]);
        sums->lefts[i] = _mm512_fmadd_pd(factor, left, sums->lefts[i]);
        sums->rights[i] = _mm512_fmadd_pd(factor, right, sums->rights[i]);
    }
    sums->a += ROWS;
    sums->b += COLUMNS;
}

/* A burst of requests to memory would stall the core, so they are spread among the arithmetic. */
AVX512 void lks_exact_tile_12x16(double *out, int64_t stride, bool add, const double *a,
                                 const double *b, int64_t depth, const lks_slabs *next)
{
    const int64_t row_bytes = stride * (int64_t)sizeof *out;
    const lks_fetch fetches[] = {next->of[0],
                                 next->of[1],
                                 {(const char *)out, row_bytes, ROWS},
                                 {(const char *)(out + COLUMNS), row_bytes, ROWS}};
    wide_sums sums = {.a = a, .b = b};
    int64_t left = depth;
    for (size_t f = 0; f < LKS_COUNT(fetches); f++) {
        const lks_fetch fetch = fetches[f];
        const int64_t count = lks_min(fetch.count, left / DEPTHS_A_FETCH);
        for (int64_t i = 0; i < count; i++) {
            __builtin_prefetch(fetch.at + i * fetch.step, 0, 2);
            for (int k = 0; k < DEPTHS_A_FETCH; k++)
                add_one_depth(&sums, depth);
        }
        left -= count * DEPTHS_A_FETCH;
    }
    for (; left > 0; left--)
        add_one_depth(&sums, depth);
#pragma GCC unroll 12
    for (int64_t i = 0; i < ROWS; i++) {
        put_wide(out + i * stride, sums.lefts[i], add);
        put_wide(out + i * stride + COLUMNS, sums.rights[i], add);
    }
}
