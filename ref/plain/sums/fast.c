/* NUM-44. The sums of fast numerics, in float32 alone. */
#include "../plain.h"
#include "gemm.h"

/* Summing by halves makes the error grow only with the logarithm of the count. */
static float dot(const float *a, const float *b, int64_t count) /* NOLINT(misc-no-recursion) */
{
    if (count > 32) {
        const int64_t half = count / 2;
        return dot(a, b, half) + dot(a + half, b ? b + half : NULL, count - half);
    }
    float sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += b ? a[i] * b[i] : a[i];
    return sum;
}

/* Room for one part of each matrix. */
typedef struct buffers {
    float *a, *b;
} buffers;

static buffers take_buffers(lks_scratch *from, int64_t rows, int64_t columns, int64_t depth)
{
    const int64_t terms = lks_at_most(depth, LKS_GEMM_DEPTH);
    buffers room;
    room.a = lks_scratch_take(from, lks_at_most(rows, LKS_GEMM_ROWS) * terms, sizeof(float));
    room.b = lks_scratch_take(from, lks_at_most(columns, LKS_GEMM_COLUMNS) * terms, sizeof(float));
    return room;
}

static uint64_t product_bytes(int64_t rows, int64_t columns, int64_t depth)
{
    lks_scratch sizes = {0};
    (void)take_buffers(&sizes, rows, columns, depth);
    return sizes.used;
}

/* BLAS takes float32 and 32-bit strides. Any other matrix is copied, in the order of its memory. */
static lks_gemm_matrix as_floats(lks_matrix from, int64_t lines, int64_t depth, float *buffer)
{
    const bool transposed = from.depth_stride != 1;
    const int64_t stride = transposed ? from.depth_stride : from.line_stride;
    const int64_t runs = transposed ? depth : lines, length = transposed ? lines : depth;
    if (from.type == LKS_F32 && stride >= length && stride <= INT32_MAX)
        return (lks_gemm_matrix){from.data, (int)stride, transposed};
    for (int64_t run = 0; run < runs; run++) {
        for (int64_t i = 0; i < length; i++)
            buffer[run * length + i] = lks_matrix_element(from, run * stride + i);
    }
    return (lks_gemm_matrix){buffer, (int)length, transposed};
}

static void add_part(const lks_product *part, buffers room)
{
    for (int64_t k = 0; k < part->depth; k += LKS_GEMM_DEPTH) {
        const int64_t terms = lks_at_most(part->depth - k, LKS_GEMM_DEPTH);
        lks_sgemm(
            &(lks_gemm){as_floats(lks_matrix_from(part->a, 0, k), part->rows, terms, room.a),
                        as_floats(lks_matrix_from(part->b, 0, k), part->columns, terms, room.b),
                        (int)part->rows, (int)part->columns, (int)terms, part->out,
                        (int)lks_at_most(part->out_stride, INT32_MAX)});
    }
}

static void product(const lks_product *whole, void *scratch)
{
    if (whole->depth == 0) {
        lks_product_clear(whole);
        return;
    }
    lks_scratch memory = lks_scratch_at(scratch);
    const buffers room = take_buffers(&memory, whole->rows, whole->columns, whole->depth);
    /* Results that lie too far apart for BLAS go one row at a time. */
    const int64_t rows = whole->out_stride <= INT32_MAX ? LKS_GEMM_ROWS : 1;
    for (int64_t i = 0; i < whole->rows; i += rows) {
        for (int64_t j = 0; j < whole->columns; j += LKS_GEMM_COLUMNS) {
            const lks_product part = lks_product_part(whole, i, rows, j, LKS_GEMM_COLUMNS);
            lks_product_clear(&part);
            add_part(&part, room);
        }
    }
}

const lks_arithmetic lks_plain_fast = {lks_largest, dot, product, product_bytes, NULL};
