/* A float32 product for AVX2 and FMA, after Goto and van de Geijn.
 *
 * A microbatch uses each weight only a few hundred times, so the wait for memory while sgemm packs
 * them counts. Here each panel of b is packed just before its use, and the
 * next is fetched during the arithmetic. */
#include "fast_product.h"
#include "sizes.h"

enum {
    ROWS = 6,     /* of the tile of results that the registers hold */
    COLUMNS = 16, /* likewise: two vectors */
    DEPTH = 256,  /* of a block: a panel of b fills half the first cache */
    BLOCK_ROWS = 258
};

static int64_t packed_a_floats(int64_t rows, int64_t depth)
{
    return lks_round_up(lks_round_up(lks_min(rows, BLOCK_ROWS), ROWS) * lks_min(depth, DEPTH),
                        COLUMNS);
}

uint64_t lks_multiply_avx2_bytes(int64_t rows, int64_t depth)
{
    return (uint64_t)(packed_a_floats(rows, depth) + COLUMNS * lks_min(depth, DEPTH)) *
           sizeof(float);
}

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR __attribute__((target("avx2,fma")))

/* Lines that are ROWS or COLUMNS in number, or fewer at an edge, and one block deep. */
typedef struct panel {
    const float *data;
    int64_t line_stride, depth_stride;
    int64_t lines, depth;
} panel;

static inline panel panel_of(lks_matrix matrix, int64_t line, int64_t lines, int64_t first,
                             int64_t depth)
{
    return (panel){lks_matrix_from(matrix, line, first).data, matrix.line_stride,
                   matrix.depth_stride, lines, depth};
}

/* to[k * width + i] = element k of line i, for k from `first` on; missing lines are zero. */
static void pack_slowly(float *to, int64_t width, const panel *from, int64_t first)
{
    for (int64_t k = first; k < from->depth; k++) {
        for (int64_t i = 0; i < width; i++)
            to[k * width + i] =
                i < from->lines ? from->data[i * from->line_stride + k * from->depth_stride] : 0.0F;
    }
}

/* Four elements of each of eight lines become four vectors. */
static inline VECTOR void turn(float *to, const float *from, int64_t stride)
{
    const __m256 r0 = _mm256_loadu2_m128(from + 4 * stride, from);
    const __m256 r1 = _mm256_loadu2_m128(from + 5 * stride, from + stride);
    const __m256 r2 = _mm256_loadu2_m128(from + 6 * stride, from + 2 * stride);
    const __m256 r3 = _mm256_loadu2_m128(from + 7 * stride, from + 3 * stride);
    const __m256 low01 = _mm256_unpacklo_ps(r0, r1), high01 = _mm256_unpackhi_ps(r0, r1);
    const __m256 low23 = _mm256_unpacklo_ps(r2, r3), high23 = _mm256_unpackhi_ps(r2, r3);
    _mm256_store_ps(to, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_store_ps(to + COLUMNS, _mm256_shuffle_ps(low01, low23, 0xee));
    _mm256_store_ps(to + 2 * COLUMNS, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_store_ps(to + 3 * COLUMNS, _mm256_shuffle_ps(high01, high23, 0xee));
}

static VECTOR void pack_b(float *to, const panel *from)
{
    int64_t k = 0;
    if (from->lines == COLUMNS && from->line_stride == 1) {
        for (; k < from->depth; k++) {
            const float *run = from->data + k * from->depth_stride;
            _mm256_store_ps(to + k * COLUMNS, _mm256_loadu_ps(run));
            _mm256_store_ps(to + k * COLUMNS + 8, _mm256_loadu_ps(run + 8));
        }
    } else if (from->lines == COLUMNS) {
        for (int64_t half = 0; half < COLUMNS; half += 8) {
            for (k = 0; k + 4 <= from->depth; k += 4)
                turn(to + k * COLUMNS + half, from->data + half * from->line_stride + k,
                     from->line_stride);
        }
    }
    pack_slowly(to, COLUMNS, from, k);
}

/* Packs all of a block's panels of a, each ROWS * depth floats, and describes the first. Lines
 * that are dense stay so; otherwise a panel's elements at one depth stay together. */
static VECTOR panel pack_a(float *to, const panel *from)
{
    const int64_t depth = from->depth;
    if (from->depth_stride == 1) {
        for (int64_t i = 0; i < from->lines; i++)
            memcpy(to + i * depth, from->data + i * from->line_stride, (size_t)depth * sizeof *to);
        memset(to + from->lines * depth, 0,
               (size_t)((lks_round_up(from->lines, ROWS) - from->lines) * depth) * sizeof *to);
        return (panel){to, depth, 1, ROWS, depth};
    }
    const int64_t whole = from->lines / ROWS * ROWS;
    for (int64_t first = 0; first < depth; first += 8) {
        for (int64_t i = 0; i < whole; i += ROWS) {
            for (int64_t k = first; k < lks_min(first + 8, depth); k++)
                memcpy(to + i * depth + k * ROWS, from->data + k * from->depth_stride + i,
                       ROWS * sizeof *to);
        }
    }
    if (whole < from->lines) {
        const panel edge = {from->data + whole, 1, from->depth_stride, from->lines - whole, depth};
        pack_slowly(to + whole * depth, ROWS, &edge, 0);
    }
    return (panel){to, 1, ROWS, ROWS, depth};
}

static inline VECTOR void put(float *out, __m256 left, __m256 right, bool add)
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

/* A whole tile of results, from one packed panel of each matrix. */
static VECTOR __attribute__((noinline)) void multiply_tile(float *out, int64_t stride, bool add,
                                                           const panel *rows, const float *b)
{
    const float *a = rows->data;
    const int64_t line_stride = rows->line_stride, depth_stride = rows->depth_stride;
    __m256 left0 = _mm256_setzero_ps(), left1 = left0, left2 = left0, left3 = left0, left4 = left0,
           left5 = left0, right0 = left0, right1 = left0, right2 = left0, right3 = left0,
           right4 = left0, right5 = left0;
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

/* Asks for cache lines `begin` to `end` of a panel, which has one for each unit of depth. */
static inline void fetch(const panel *next, int64_t begin, int64_t end)
{
    for (int64_t n = begin; n < lks_min(end, next->depth); n++) {
        const int64_t place =
            next->line_stride == 1
                ? n * next->depth_stride + next->lines - 1
                : lks_min(n % COLUMNS, next->lines - 1) * next->line_stride + n / COLUMNS * COLUMNS;
        __builtin_prefetch(next->data + place, 0, 2);
    }
}

/* One packed panel of b against all the packed panels of a. */
static VECTOR void multiply_panel(const lks_product *part, panel a, const float *b,
                                  const panel *next)
{
    const int64_t share = lks_ceil_div(next->depth, lks_ceil_div(part->rows, ROWS));
    for (int64_t row = 0, fetched = 0; row < part->rows; row += ROWS, fetched += share) {
        float *out = part->out + row * part->out_stride;
        fetch(next, fetched, fetched + share);
        if (row + ROWS <= part->rows && part->columns == COLUMNS) {
            multiply_tile(out, part->out_stride, part->add, &a, b);
        } else {
            float edge[ROWS * COLUMNS];
            multiply_tile(edge, COLUMNS, false, &a, b);
            for (int64_t i = 0; i < lks_min(ROWS, part->rows - row); i++, out += part->out_stride) {
                for (int64_t j = 0; j < part->columns; j++)
                    out[j] = part->add ? out[j] + edge[i * COLUMNS + j] : edge[i * COLUMNS + j];
            }
        }
        a.data += ROWS * a.depth;
    }
}

/* The panel of b at a column of a block, or else the first of the next block, or else none. */
static panel b_panel(const lks_product *product, int64_t column, int64_t first)
{
    if (column >= product->columns) {
        column = 0;
        first += DEPTH;
    }
    if (first >= product->depth)
        return (panel){0};
    return panel_of(product->b, column, lks_min(COLUMNS, product->columns - column), first,
                    lks_min(DEPTH, product->depth - first));
}

VECTOR void lks_multiply_avx2(const lks_product *product, void *scratch)
{
    float *packed_a = scratch,
          *packed_b = packed_a + packed_a_floats(product->rows, product->depth);
    for (int64_t row = 0; row < product->rows; row += BLOCK_ROWS) {
        lks_product part = {.rows = lks_min(BLOCK_ROWS, product->rows - row),
                            .out_stride = product->out_stride};
        for (int64_t first = 0; first < product->depth; first += DEPTH) {
            const panel block =
                panel_of(product->a, row, part.rows, first, lks_min(DEPTH, product->depth - first));
            const panel a = pack_a(packed_a, &block);
            part.add = product->add || first > 0;
            for (int64_t column = 0; column < product->columns; column += COLUMNS) {
                const panel b = b_panel(product, column, first);
                const panel next = b_panel(product, column + COLUMNS, first);
                pack_b(packed_b, &b);
                part.columns = b.lines;
                part.out = product->out + row * product->out_stride + column;
                multiply_panel(&part, a, packed_b, &next);
            }
        }
    }
}
#endif
