/* A float32 product for AVX2 and FMA, after Goto and van de Geijn.
 *
 * A microbatch uses each weight only a few hundred times, so the wait for memory while sgemm packs
 * them counts. Here the next panel of b is packed between the tiles of this one. */
#include "fast_product.h"
#include "kernels/panels.h"

enum {
    ROWS = 6,     /* of the tile of results that the registers hold */
    COLUMNS = 16, /* likewise: two vectors */
    DEPTH = 256,  /* of a block: a panel of b fills half the first cache */
    BLOCK_ROWS = 258,
    LINES_AHEAD = 2
};

static int64_t packed_a_floats(int64_t rows, int64_t depth)
{
    return lks_round_up(lks_round_up(lks_min(rows, BLOCK_ROWS), ROWS) * lks_min(depth, DEPTH),
                        COLUMNS);
}

uint64_t lks_multiply_avx2_bytes(int64_t rows, int64_t depth)
{
    return (uint64_t)(packed_a_floats(rows, depth) + 2 * COLUMNS * lks_min(depth, DEPTH)) *
           sizeof(float);
}

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR __attribute__((target("avx2,fma")))

/* A block of a, packed as panels of ROWS lines, each ROWS * depth floats. */
typedef struct packed_rows {
    const float *data;
    int64_t line_stride, depth_stride, depth;
} packed_rows;

/* to[k * width + i] = element k of line i, for k from `first` to `end`; missing lines are zero. */
static void pack_slowly(float *to, int64_t width, const lks_panel *panel, int64_t first,
                        int64_t end)
{
    const lks_matrix from = panel->matrix;
    for (int64_t k = first; k < end; k++) {
        for (int64_t i = 0; i < width; i++) {
            const int64_t place = i * from.line_stride + k * from.depth_stride;
            to[k * width + i] = i < panel->lines ? ((const float *)from.data)[place] : 0.0F;
        }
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

static inline VECTOR void pack_slab_of_b(float *to, const lks_panel *panel, int64_t k)
{
    const lks_matrix matrix = panel->matrix;
    const float *from = matrix.data;
    const int64_t end = lks_min(k + LKS_SLAB, panel->depth);
    if (panel->lines == COLUMNS && matrix.line_stride == 1) {
        for (; k < end; k++) {
            const float *run = from + k * matrix.depth_stride;
            _mm256_store_ps(to + k * COLUMNS, _mm256_loadu_ps(run));
            _mm256_store_ps(to + k * COLUMNS + 8, _mm256_loadu_ps(run + 8));
        }
    } else if (panel->lines == COLUMNS) {
        for (; k + 4 <= end; k += 4) {
            turn(to + k * COLUMNS, from + k, matrix.line_stride);
            turn(to + k * COLUMNS + 8, from + 8 * matrix.line_stride + k, matrix.line_stride);
        }
    }
    if (k < end)
        pack_slowly(to, COLUMNS, panel, k, end);
}

static VECTOR void pack_rest_of_b(float *to, const lks_panel *panel, int64_t k)
{
    for (; k < panel->depth; k += LKS_SLAB)
        pack_slab_of_b(to, panel, k);
}

/* Lines that are dense stay so. */
static VECTOR packed_rows pack_dense_a(float *to, const lks_panel *block)
{
    const int64_t depth = block->depth, stride = block->matrix.line_stride;
    for (int64_t i = 0; i < block->lines; i++) {
        const float *from = (const float *)block->matrix.data + i * stride;
        const float *ahead = i + LINES_AHEAD < block->lines ? from + LINES_AHEAD * stride : from;
        int64_t k = 0;
        for (; k + LKS_SLAB <= depth; k += LKS_SLAB) {
            __builtin_prefetch(ahead + k);
            _mm256_storeu_ps(to + i * depth + k, _mm256_loadu_ps(from + k));
            _mm256_storeu_ps(to + i * depth + k + 8, _mm256_loadu_ps(from + k + 8));
        }
        for (; k < depth; k++)
            to[i * depth + k] = from[k];
    }
    memset(to + block->lines * depth, 0,
           (size_t)((lks_round_up(block->lines, ROWS) - block->lines) * depth) * sizeof *to);
    return (packed_rows){to, depth, 1, depth};
}

/* A panel's elements at one depth stay together. */
static VECTOR packed_rows pack_transposed_a(float *to, const lks_panel *block)
{
    const float *from = block->matrix.data;
    const int64_t depth = block->depth, stride = block->matrix.depth_stride;
    const int64_t whole = block->lines / ROWS * ROWS;
    for (int64_t first = 0; first < depth; first += 8) {
        const int64_t end = lks_min(first + 8, depth), ahead = lks_min(8, depth - end) * stride;
        for (int64_t i = 0; i < whole; i += ROWS) {
            for (int64_t k = first; k < end; k++) {
                __builtin_prefetch(from + k * stride + i + ahead, 0, 2);
                memcpy(to + i * depth + k * ROWS, from + k * stride + i, ROWS * sizeof *to);
            }
        }
    }
    const lks_panel edge = lks_panel_part(block, whole, ROWS, 0, depth);
    pack_slowly(to + whole * depth, ROWS, &edge, 0, edge.depth);
    return (packed_rows){to, 1, ROWS, depth};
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
                                                           const packed_rows *rows, const float *b)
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

/* One packed panel of b against all the packed panels of a. */
static VECTOR void multiply_panel(const lks_product *part, packed_rows a, const float *b,
                                  const lks_panel *next, float *packing)
{
    int64_t k = 0;
    for (int64_t row = 0; row < part->rows; row += ROWS, k += LKS_SLAB) {
        float *out = part->out + row * part->out_stride;
        lks_panel_fetch(next, k);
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
        pack_slab_of_b(packing, next, k);
        a.data += ROWS * a.depth;
    }
    pack_rest_of_b(packing, next, k);
}

VECTOR void lks_multiply_avx2(const lks_product *product, void *scratch)
{
    const lks_panel a = {product->a, product->rows, product->depth};
    const lks_panel b = {product->b, product->columns, product->depth};
    float *packed_a = scratch, *packed_b = packed_a + packed_a_floats(a.lines, a.depth);
    float *packing = packed_b + COLUMNS * lks_min(DEPTH, b.depth);
    for (int64_t row = 0; row < a.lines; row += BLOCK_ROWS) {
        lks_panel next = lks_panel_part(&b, 0, COLUMNS, 0, DEPTH);
        pack_rest_of_b(packed_b, &next, 0);
        for (int64_t first = 0; first < a.depth; first += DEPTH) {
            const lks_panel block = lks_panel_part(&a, row, BLOCK_ROWS, first, DEPTH);
            const packed_rows rows = a.matrix.depth_stride == 1
                                         ? pack_dense_a(packed_a, &block)
                                         : pack_transposed_a(packed_a, &block);
            for (int64_t column = 0; column < b.lines; column += COLUMNS) {
                const lks_product part = {.rows = block.lines,
                                          .columns = next.lines,
                                          .out = product->out + row * product->out_stride + column,
                                          .out_stride = product->out_stride,
                                          .add = product->add || first > 0};
                next = lks_panel_next(&b, column, COLUMNS, first, DEPTH);
                multiply_panel(&part, rows, packed_b, &next, packing);
                float *const used = packed_b;
                packed_b = packing;
                packing = used;
            }
        }
    }
}
#endif
