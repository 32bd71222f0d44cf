/* What the two profiles do differently: how they sum. Each operation is written once, in this
 * folder, on these functions; exact/ and fast/ supply them. */
#ifndef LKS_CPU_ARITHMETIC_H
#define LKS_CPU_ARITHMETIC_H

#include "vectors.h"

#include <lockstep/port.h>
#include <lockstep/scalar.h>

/* Builds a function, and all that it calls in its file, for AVX2. The compiler contracts nothing,
 * so a second build of the same source gives the same bits. */
#ifdef __x86_64__
#define LKS_AVX2 __attribute__((target("avx2,fma"), flatten))
#else
#define LKS_AVX2
#endif

/* Lines of `depth` elements, LKS_F32 or LKS_BF16. One of the two strides is 1. */
typedef struct lks_matrix {
    const void *data;
    lks_type type;
    int64_t line_stride, depth_stride;
} lks_matrix;

typedef struct lks_range {
    int64_t begin, end;
} lks_range;

/* out[i, j] = dot(line i of a, line j of b), for i < rows and j < columns. */
typedef struct lks_product {
    lks_matrix a, b;
    int64_t rows, columns, depth;
    /* If set, row i takes only the terms in ranges[i]; its line of `a` holds zeros elsewhere. */
    const lks_range *ranges;
    float *out;
    int64_t out_stride;
    bool add; /* adds to `out`; only in fast numerics */
} lks_product;

typedef struct lks_arithmetic {
    float (*sum)(const float *x, int64_t count);
    float (*dot)(const float *a, const float *b, int64_t count);
    void (*product)(const lks_product *product, void *scratch);
    /* Adds one contribution each to gradient[first] onwards. False if one was refused. */
    bool (*contribute)(void *gradient, int64_t first, const float *values, int64_t count,
                       int64_t limit);
} lks_arithmetic;

lks_arithmetic lks_exact_arithmetic(lks_vectors vectors);
lks_arithmetic lks_fast_arithmetic(lks_vectors vectors);

/* The scratch of any product up to this size. */
uint64_t lks_exact_product_bytes(int64_t rows, int64_t columns, int64_t depth);
uint64_t lks_fast_product_bytes(int64_t rows, int64_t columns, int64_t depth);

static inline uint64_t lks_product_bytes(lks_profile profile, int64_t rows, int64_t columns,
                                         int64_t depth)
{
    return profile == LKS_EXACT ? lks_exact_product_bytes(rows, columns, depth)
                                : lks_fast_product_bytes(rows, columns, depth);
}

/* The part of a matrix from a line and a depth onwards. */
static inline lks_matrix lks_matrix_from(lks_matrix matrix, int64_t line, int64_t depth)
{
    const int64_t skipped = line * matrix.line_stride + depth * matrix.depth_stride;
    matrix.data = (const char *)matrix.data + skipped * (int64_t)lks_type_bytes(matrix.type);
    return matrix;
}

/* The element that lies `place` elements after the first. */
static inline float lks_matrix_element(lks_matrix matrix, int64_t place)
{
    return matrix.type == LKS_BF16 ? lks_bf16_to_float(((const uint16_t *)matrix.data)[place])
                                   : ((const float *)matrix.data)[place];
}

static inline lks_matrix lks_matrix_transposed(lks_matrix matrix)
{
    return (lks_matrix){matrix.data, matrix.type, matrix.depth_stride, matrix.line_stride};
}

/* The product of no terms. */
static inline void lks_product_clear(const lks_product *product)
{
    for (int64_t i = 0; i < product->rows && !product->add; i++)
        memset(product->out + i * product->out_stride, 0, (size_t)product->columns * sizeof(float));
}

/* Scratch is cut into pieces that start on cache lines. One function lays out a kernel's pieces:
 * given no memory, it only measures them. */
typedef struct lks_carver {
    char *memory;
    uint64_t used;
} lks_carver;

enum { LKS_CACHE_LINE = 64 };

static inline __attribute__((nonnull)) lks_carver lks_carver_on(void *memory)
{
    return (lks_carver){.memory = memory};
}

static inline void *lks_carve(lks_carver *carver, int64_t count, size_t size)
{
    void *piece = carver->memory ? carver->memory + carver->used : NULL;
    carver->used += ((uint64_t)count * size + LKS_CACHE_LINE - 1) / LKS_CACHE_LINE * LKS_CACHE_LINE;
    return piece;
}

#endif
