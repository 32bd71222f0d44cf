/* NUM-5. The sums of exact numerics: the real result, rounded once.
 *
 * The definition is the exact total of wide.h. Nearly every sum is settled sooner, in float64. */
#include "../plain.h"
#include "certify.h"
#include "gemm.h"

#include <lockstep/wide.h>

/* ---- One sum: of the first lines of two matrices ---- */

/* NUM-7 */
static void add_terms(int64_t *total, lks_matrix a, lks_matrix b, int64_t count)
{
    for (int64_t k = 0; k < count; k++) {
        if (k % LKS_WIDE_TERMS == 0)
            lks_wide_carry(total);
        lks_wide_add_product(total, lks_line_element(a, k), lks_line_element(b, k));
    }
    lks_wide_carry(total);
}

/* Knuth's two-sum gives what each addition lost. If none lost anything, even a tie is settled. */
static float dot_of_lines(lks_matrix a, lks_matrix b, int64_t count)
{
    double sum = 0, lost = 0;
    for (int64_t k = 0; k < count; k++) {
        const double product = (double)lks_line_element(a, k) * (double)lks_line_element(b, k);
        const double next = sum + product, taken = next - sum;
        lost += fabs((sum - (next - taken)) + (product - taken));
        sum = next;
    }
    const double bound = lost == 0 ? 0 : 2 * lost + fabs(sum) * LKS_ERROR_OF_AN_ADDITION;
    const float result = lks_certified(sum, bound);
    if (!lks_is_nan(result))
        return result;
    int64_t total[LKS_WIDE_WORDS] = {0};
    add_terms(total, a, b, count);
    return lks_wide_to_float(total);
}

static float dot(const float *a, const float *b, int64_t count)
{
    return dot_of_lines(lks_line_or_ones(a), lks_line_or_ones(b), count);
}

static void add_to_total(int64_t *total, const float *a, const float *b, int64_t count)
{
    add_terms(total, lks_line_or_ones(a), lks_line_or_ones(b), count);
}

/* ---- Many sums, on dgemm ----
 *
 * In whatever order dgemm adds, an element errs by at most n 2^-53 |a| |b|, where no term passes
 * through more than n additions, and |a| and |b| are the Euclidean norms of its two lines. */

/* Room for one part of a product. */
typedef struct buffers {
    double *a, *b;
    double *a_norms, *b_norms;
    double *sums, *partial_sums;
} buffers;

static buffers take_buffers(lks_scratch *from, int64_t rows, int64_t columns, int64_t depth)
{
    rows = lks_at_most(rows, LKS_GEMM_ROWS);
    columns = lks_at_most(columns, LKS_GEMM_COLUMNS);
    buffers room;
    room.a = lks_scratch_take(from, rows * lks_at_most(depth, LKS_GEMM_DEPTH), sizeof(double));
    room.b = lks_scratch_take(from, columns * lks_at_most(depth, LKS_GEMM_DEPTH), sizeof(double));
    room.a_norms = lks_scratch_take(from, rows, sizeof(double));
    room.b_norms = lks_scratch_take(from, columns, sizeof(double));
    room.sums = lks_scratch_take(from, rows * columns, sizeof(double));
    room.partial_sums =
        lks_scratch_take(from, depth > LKS_GEMM_DEPTH ? rows * columns : 0, sizeof(double));
    return room;
}

static uint64_t product_bytes(int64_t rows, int64_t columns, int64_t depth)
{
    lks_scratch sizes = {0};
    (void)take_buffers(&sizes, rows, columns, depth);
    return sizes.used;
}

/* Copies a matrix in the order of its memory, and adds each line's squares to `squares`. */
static lks_gemm_matrix as_doubles(lks_matrix from, int64_t lines, int64_t depth, double *buffer,
                                  double *squares)
{
    if (from.depth_stride != 1) {
        for (int64_t k = 0; k < depth; k++) {
            for (int64_t i = 0; i < lines; i++) {
                const double x = lks_matrix_element(from, k * from.depth_stride + i);
                buffer[k * lines + i] = x;
                squares[i] += x * x;
            }
        }
        return (lks_gemm_matrix){buffer, (int)lines, true};
    }
    for (int64_t i = 0; i < lines; i++) {
        double sum = 0;
        for (int64_t k = 0; k < depth; k++) {
            const double x = lks_matrix_element(from, i * from.line_stride + k);
            buffer[i * depth + k] = x;
            sum += x * x;
        }
        squares[i] += sum;
    }
    return (lks_gemm_matrix){buffer, (int)depth, false};
}

static void take_roots(double *squares, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        squares[i] = sqrt(squares[i]);
}

/* Fills the sums and the norms, and returns n. Adding up the partial sums here, and not in dgemm,
 * keeps n far below the depth. */
static int64_t estimate(const lks_product *part, const buffers *room)
{
    const int64_t rows = part->rows, columns = part->columns;
    memset(room->a_norms, 0, (size_t)rows * sizeof(double));
    memset(room->b_norms, 0, (size_t)columns * sizeof(double));
    for (int64_t k = 0; k < part->depth; k += LKS_GEMM_DEPTH) {
        const int64_t terms = lks_at_most(part->depth - k, LKS_GEMM_DEPTH);
        double *out = k == 0 ? room->sums : room->partial_sums;
        memset(out, 0, (size_t)(rows * columns) * sizeof *out);
        lks_dgemm(&(lks_gemm){
            as_doubles(lks_matrix_from(part->a, 0, k), rows, terms, room->a, room->a_norms),
            as_doubles(lks_matrix_from(part->b, 0, k), columns, terms, room->b, room->b_norms),
            (int)rows, (int)columns, (int)terms, out, (int)columns});
        for (int64_t i = 0; k > 0 && i < rows * columns; i++)
            room->sums[i] += out[i];
    }
    take_roots(room->a_norms, rows);
    take_roots(room->b_norms, columns);
    return lks_at_most(part->depth, LKS_GEMM_DEPTH) + part->depth / LKS_GEMM_DEPTH + 1;
}

static void multiply_part(const lks_product *part, const buffers *room)
{
    const double error = (double)estimate(part, room) * LKS_ERROR_OF_AN_ADDITION;
    for (int64_t i = 0; i < part->rows; i++) {
        const double *sums = room->sums + i * part->columns;
        float *out = part->out + i * part->out_stride;
        for (int64_t j = 0; j < part->columns; j++)
            out[j] = lks_certified(sums[j], (error * room->a_norms[i]) * room->b_norms[j]);
        /* The few that are left are summed again. A NaN is the result, unless it may have come
         * from one of the zeros outside the range. */
        const lks_range terms = part->ranges ? part->ranges[i] : (lks_range){0, part->depth};
        for (int64_t j = 0; j < part->columns; j++) {
            if (lks_is_nan(out[j]) && (part->ranges || !isnan(sums[j])))
                out[j] =
                    dot_of_lines(lks_matrix_from(part->a, i, terms.begin),
                                 lks_matrix_from(part->b, j, terms.begin), lks_range_size(terms));
        }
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
    for (int64_t i = 0; i < whole->rows; i += LKS_GEMM_ROWS) {
        for (int64_t j = 0; j < whole->columns; j += LKS_GEMM_COLUMNS) {
            const lks_product part = lks_product_part(whole, i, LKS_GEMM_ROWS, j, LKS_GEMM_COLUMNS);
            multiply_part(&part, &room);
        }
    }
}

const lks_arithmetic lks_plain_exact = {lks_largest, dot, product, product_bytes, add_to_total};
