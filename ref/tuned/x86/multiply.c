/* The tuned float32 product, after Goto and van de Geijn.
 *
 * A microbatch uses each weight only a few hundred times, so the wait for memory while sgemm packs
 * them counts. Here the next panel of b is packed between the tiles of this one. */
#include "fast_tiles.h"
#include "panels.h"
#include "products.h"

#include <immintrin.h>

enum {
    ROWS = LKS_FAST_ROWS,
    COLUMNS = LKS_FAST_COLUMNS,
    DEPTH = 256, /* of a block: a panel of b fills half the first cache */
    BLOCK_ROWS = 258,
    LINES_AHEAD = 2
};

static int64_t packed_a_floats(int64_t rows, int64_t depth)
{
    return lks_round_up(lks_round_up(lks_min(rows, BLOCK_ROWS), ROWS) * lks_min(depth, DEPTH),
                        COLUMNS);
}

uint64_t lks_multiply_floats_bytes(int64_t rows, int64_t depth)
{
    return (uint64_t)(packed_a_floats(rows, depth) + 4 * COLUMNS * lks_min(depth, DEPTH)) *
           sizeof(float);
}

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
static inline void transpose(float *to, const float *from, int64_t stride)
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

static inline void pack_slab_of_b(float *to, const lks_panel *panel, int64_t k)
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
            transpose(to + k * COLUMNS, from + k, matrix.line_stride);
            transpose(to + k * COLUMNS + 8, from + 8 * matrix.line_stride + k, matrix.line_stride);
        }
    }
    if (k < end)
        pack_slowly(to, COLUMNS, panel, k, end);
}

static void pack_rest_of_b(float *to, const lks_strip *strip, int64_t first)
{
    for (int64_t i = 0; i < strip->count; i++) {
        for (int64_t k = first; k < strip->depth; k += LKS_SLAB)
            pack_slab_of_b(to + i * COLUMNS * strip->depth, &strip->panels[i], k);
    }
}

/* Lines that are dense stay so. */
static lks_packed_rows pack_dense_a(float *to, const lks_panel *block)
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
    return (lks_packed_rows){to, depth, 1, depth};
}

/* A panel's elements at one depth stay together. */
static lks_packed_rows pack_transposed_a(float *to, const lks_panel *block)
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
    return (lks_packed_rows){to, 1, ROWS, depth};
}

/* A tile that reaches beyond the results is made elsewhere. */
static void multiply_edge(lks_fast_tile *multiply, const lks_product *part,
                          const lks_packed_rows *a, const float *b, const lks_slabs *next)
{
    float edge[2 * ROWS][2 * COLUMNS];
    multiply(edge[0], 2 * COLUMNS, false, a, b, next);
    for (int64_t i = 0; i < part->rows; i++) {
        float *out = part->out + i * part->out_stride;
        for (int64_t j = 0; j < part->columns; j++)
            out[j] = part->add ? out[j] + edge[i][j] : edge[i][j];
    }
}

/* One packed strip of b against all the packed panels of a. */
static void multiply_strip(lks_product part, lks_packed_rows a, const float *b,
                           const lks_strip *next, float *packing)
{
    const bool wide = part.columns > COLUMNS, whole = part.columns % COLUMNS == 0;
    int64_t k = 0;
    for (int64_t left = part.rows; left > 0; k += LKS_SLAB) {
        const int64_t height = wide && left > ROWS ? 2 * ROWS : ROWS;
        lks_fast_tile *multiply = !wide            ? lks_fast_tile_6x16
                                  : height == ROWS ? lks_fast_tile_6x32
                                                   : lks_fast_tile_12x32;
        part.rows = lks_min(height, left);
        const lks_slabs slabs = lks_strip_slabs(next, k);
        if (whole && part.rows == height)
            multiply(part.out, part.out_stride, part.add, &a, b, &slabs);
        else
            multiply_edge(multiply, &part, &a, b, &slabs);
        for (int64_t i = 0; i < next->count; i++)
            pack_slab_of_b(packing + i * COLUMNS * next->depth, &next->panels[i], k);
        a.data += height * a.depth;
        left -= height;
        if (left > 0)
            part.out += height * part.out_stride;
    }
    pack_rest_of_b(packing, next, k);
}

void lks_multiply_floats(const lks_product *product, void *scratch, lks_family_id family)
{
    const int64_t width = family == LKS_WITH_AVX512 ? 2 * COLUMNS : COLUMNS;
    const lks_panel a = {product->a, product->rows, product->depth};
    const lks_panel b = {product->b, product->columns, product->depth};
    float *packed_a = scratch, *packed_b = packed_a + packed_a_floats(a.lines, a.depth);
    float *packing = packed_b + width * lks_min(DEPTH, b.depth);
    for (int64_t row = 0; row < a.lines; row += BLOCK_ROWS) {
        lks_strip next = lks_strip_of(lks_panel_part(&b, 0, width, 0, DEPTH), COLUMNS);
        pack_rest_of_b(packed_b, &next, 0);
        for (int64_t first = 0; first < a.depth; first += DEPTH) {
            const lks_panel block = lks_panel_part(&a, row, BLOCK_ROWS, first, DEPTH);
            const lks_packed_rows rows = a.matrix.depth_stride == 1
                                             ? pack_dense_a(packed_a, &block)
                                             : pack_transposed_a(packed_a, &block);
            for (int64_t column = 0; column < b.lines; column += width) {
                const lks_product part = {.rows = block.lines,
                                          .columns = lks_min(width, b.lines - column),
                                          .out = product->out + row * product->out_stride + column,
                                          .out_stride = product->out_stride,
                                          .add = product->add || first > 0};
                next = lks_strip_of(lks_panel_next(&b, column, width, first, DEPTH), COLUMNS);
                multiply_strip(part, rows, packed_b, &next, packing);
                float *const used = packed_b;
                packed_b = packing;
                packing = used;
            }
        }
    }
}
