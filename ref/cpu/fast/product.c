/* Brings a product of any types and strides to one of float32 matrices. */
#include "fast_product.h"
#include "sizes.h"

#include <cblas.h>

enum { TILE_ROWS = 256, TILE_COLUMNS = 768, BLOCK = 256 };

typedef struct product_scratch {
    float *a, *b;
    void *multiply;
} product_scratch;

static product_scratch carve(lks_carver *carver, int64_t rows, int64_t columns, int64_t depth)
{
    const int64_t block = lks_min(depth, BLOCK);
    product_scratch scratch;
    scratch.multiply = lks_carve(carver, (int64_t)lks_multiply_tuned_bytes(rows, depth), 1);
    scratch.a = lks_carve(carver, lks_min(rows, TILE_ROWS) * block, sizeof(float));
    scratch.b = lks_carve(carver, lks_min(columns, TILE_COLUMNS) * block, sizeof(float));
    return scratch;
}

uint64_t lks_fast_product_bytes(int64_t rows, int64_t columns, int64_t depth)
{
    lks_carver carver = {0};
    (void)carve(&carver, rows, columns, depth);
    return carver.used;
}

/* The stride that BLAS asks for, which must cover a whole line even if there is only one. */
static blasint leading(lks_matrix matrix, int64_t depth)
{
    return (blasint)(matrix.depth_stride == 1 ? lks_max(matrix.line_stride, depth)
                                              : matrix.depth_stride);
}

static void multiply(const lks_product *product, void *scratch, lks_vectors vectors)
{
#ifdef __x86_64__
    if (vectors != LKS_PORTABLE) {
        lks_multiply_tuned(product, scratch, vectors);
        return;
    }
#endif
    (void)scratch, (void)vectors;
    cblas_sgemm(CblasRowMajor, product->a.depth_stride == 1 ? CblasNoTrans : CblasTrans,
                product->b.depth_stride == 1 ? CblasTrans : CblasNoTrans, (blasint)product->rows,
                (blasint)product->columns, (blasint)product->depth, 1.0F, product->a.data,
                leading(product->a, product->depth), product->b.data,
                leading(product->b, product->depth), product->add ? 1.0F : 0.0F, product->out,
                (blasint)product->out_stride);
}

/* Whether a matrix can be multiplied where it lies. BLAS takes 32-bit strides. */
static bool is_ready(lks_matrix matrix)
{
    return matrix.type == LKS_F32 && lks_max(matrix.line_stride, matrix.depth_stride) <= INT32_MAX;
}

static lks_matrix made_ready(lks_matrix from, int64_t lines, int64_t depth, float *to)
{
    if (is_ready(from))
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

static inline void run(const lks_product *product, void *memory, lks_vectors vectors)
{
    if (product->rows == 0 || product->columns == 0 || product->depth == 0) {
        lks_product_clear(product);
        return;
    }
    lks_carver carver = lks_carver_on(memory);
    const product_scratch scratch = carve(&carver, product->rows, product->columns, product->depth);
    if (is_ready(product->a) && is_ready(product->b) && product->out_stride <= INT32_MAX) {
        multiply(product, scratch.multiply, vectors);
        return;
    }
    /* Rows that lie too far apart for BLAS go one at a time. */
    const int64_t tile_rows = product->out_stride <= INT32_MAX ? TILE_ROWS : 1;
    for (int64_t row = 0; row < product->rows; row += tile_rows) {
        for (int64_t column = 0; column < product->columns; column += TILE_COLUMNS) {
            lks_product tile = {.rows = lks_min(tile_rows, product->rows - row),
                                .columns = lks_min(TILE_COLUMNS, product->columns - column),
                                .out = product->out + row * product->out_stride + column,
                                .out_stride = lks_min(product->out_stride, INT32_MAX)};
            for (int64_t first = 0; first < product->depth; first += BLOCK) {
                tile.depth = lks_min(BLOCK, product->depth - first);
                tile.add = product->add || first > 0;
                tile.a = made_ready(lks_matrix_from(product->a, row, first), tile.rows, tile.depth,
                                    scratch.a);
                tile.b = made_ready(lks_matrix_from(product->b, column, first), tile.columns,
                                    tile.depth, scratch.b);
                multiply(&tile, scratch.multiply, vectors);
            }
        }
    }
}

void lks_fast_product(const lks_product *product, void *scratch)
{
    run(product, scratch, LKS_PORTABLE);
}

LKS_AVX2 void lks_fast_product_avx2(const lks_product *product, void *scratch)
{
    run(product, scratch, LKS_WITH_AVX2);
}

LKS_AVX2 void lks_fast_product_avx512(const lks_product *product, void *scratch)
{
    run(product, scratch, LKS_WITH_AVX512);
}
