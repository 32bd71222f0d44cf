/* Brings a product of any types and strides to one of float32 matrices. */
#include "products.h"
#include "sizes.h"

enum { TILE_ROWS = 256, TILE_COLUMNS = 768, BLOCK = 256 };

typedef struct product_scratch {
    float *a, *b;
    void *multiply;
} product_scratch;

static product_scratch take_scratch(lks_scratch *arrays, int64_t rows, int64_t columns,
                                    int64_t depth)
{
    const int64_t block = lks_min(depth, BLOCK);
    product_scratch scratch;
    scratch.multiply = lks_scratch_take(arrays, (int64_t)lks_multiply_floats_bytes(rows, depth), 1);
    scratch.a = lks_scratch_take(arrays, lks_min(rows, TILE_ROWS) * block, sizeof(float));
    scratch.b = lks_scratch_take(arrays, lks_min(columns, TILE_COLUMNS) * block, sizeof(float));
    return scratch;
}

uint64_t lks_fast_product_bytes(int64_t rows, int64_t columns, int64_t depth)
{
    lks_scratch arrays = {0};
    (void)take_scratch(&arrays, rows, columns, depth);
    return arrays.used;
}

static lks_matrix as_floats(lks_matrix from, int64_t lines, int64_t depth, float *to)
{
    if (from.type == LKS_F32)
        return from;
    const bool by_lines = from.depth_stride == 1;
    const lks_matrix runs = by_lines ? from : lks_matrix_transposed(from);
    const int64_t count = by_lines ? lines : depth, length = by_lines ? depth : lines;
    for (int64_t i = 0; i < count; i++) {
        const lks_matrix run = lks_matrix_from(runs, i, 0);
        for (int64_t j = 0; j < length; j++)
            to[i * length + j] = lks_matrix_element(run, j);
    }
    return by_lines ? (lks_matrix){to, LKS_F32, length, 1} : (lks_matrix){to, LKS_F32, 1, length};
}

static inline void run(const lks_product *product, void *memory, lks_family_id family)
{
    if (product->rows == 0 || product->columns == 0 || product->depth == 0) {
        lks_product_clear(product);
        return;
    }
    lks_scratch arrays = lks_scratch_at(memory);
    const product_scratch scratch =
        take_scratch(&arrays, product->rows, product->columns, product->depth);
    if (product->a.type == LKS_F32 && product->b.type == LKS_F32) {
        lks_multiply_floats(product, scratch.multiply, family);
        return;
    }
    for (int64_t row = 0; row < product->rows; row += TILE_ROWS) {
        for (int64_t column = 0; column < product->columns; column += TILE_COLUMNS) {
            const lks_product tile =
                lks_product_part(product, row, TILE_ROWS, column, TILE_COLUMNS);
            for (int64_t first = 0; first < tile.depth; first += BLOCK) {
                lks_product part = tile;
                part.depth = lks_min(BLOCK, tile.depth - first);
                part.add = tile.add || first > 0;
                part.a =
                    as_floats(lks_matrix_from(tile.a, 0, first), tile.rows, part.depth, scratch.a);
                part.b = as_floats(lks_matrix_from(tile.b, 0, first), tile.columns, part.depth,
                                   scratch.b);
                lks_multiply_floats(&part, scratch.multiply, family);
            }
        }
    }
}

void lks_fast_product_avx2(const lks_product *product, void *scratch)
{
    run(product, scratch, LKS_WITH_AVX2);
}

void lks_fast_product_avx512(const lks_product *product, void *scratch)
{
    run(product, scratch, LKS_WITH_AVX512);
}
