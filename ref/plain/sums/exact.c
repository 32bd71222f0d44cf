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

/* One of a product's two matrices: some of its elements, and the sizes of its lines. */
typedef struct side {
    double *elements;
    double *norms; /* of each line; until all is read, their squares */
    double *least; /* each line's least magnitude but 0 */
} side;

/* Room for one part of a product. */
typedef struct buffers {
    side a, b;
    double *sums, *partial_sums;
} buffers;

static side take_side(lks_scratch *from, int64_t lines, int64_t depth)
{
    side room;
    room.elements =
        lks_scratch_take(from, lines * lks_at_most(depth, LKS_GEMM_DEPTH), sizeof(double));
    room.norms = lks_scratch_take(from, lines, sizeof(double));
    room.least = lks_scratch_take(from, lines, sizeof(double));
    return room;
}

static buffers take_buffers(lks_scratch *from, int64_t rows, int64_t columns, int64_t depth)
{
    rows = lks_at_most(rows, LKS_GEMM_ROWS);
    columns = lks_at_most(columns, LKS_GEMM_COLUMNS);
    buffers room;
    room.a = take_side(from, rows, depth);
    room.b = take_side(from, columns, depth);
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

static void start_side(const side *room, int64_t lines)
{
    for (int64_t i = 0; i < lines; i++) {
        room->norms[i] = 0;
        room->least[i] = INFINITY;
    }
}

static inline double measured(double x, double *squares, double *least)
{
    const double magnitude = x == 0 ? INFINITY : fabs(x);
    *squares += x * x;
    *least = magnitude < *least ? magnitude : *least;
    return x;
}

/* Copies a matrix in the order of its memory, and measures its lines. */
static lks_gemm_matrix as_doubles(lks_matrix from, int64_t lines, int64_t depth, const side *room)
{
    double *restrict to = room->elements, *restrict squares = room->norms,
                     *restrict least = room->least;
    if (from.depth_stride == 1) {
        for (int64_t i = 0; i < lines; i++) {
            double line_squares = squares[i], line_least = least[i];
            for (int64_t k = 0; k < depth; k++)
                to[i * depth + k] = measured(lks_matrix_element(from, i * from.line_stride + k),
                                             &line_squares, &line_least);
            squares[i] = line_squares;
            least[i] = line_least;
        }
        return (lks_gemm_matrix){to, (int)depth, false};
    }
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t i = 0; i < lines; i++)
            to[k * lines + i] = measured(lks_matrix_element(from, k * from.depth_stride + i),
                                         &squares[i], &least[i]);
    }
    return (lks_gemm_matrix){to, (int)lines, true};
}

static void finish_side(const side *room, int64_t lines)
{
    for (int64_t i = 0; i < lines; i++)
        room->norms[i] = sqrt(room->norms[i]);
}

/* Fills the sums and measures the lines, and returns n. Adding up the partial sums here, and not
 * in dgemm, keeps n far below the depth. */
static int64_t estimate(const lks_product *part, const buffers *room)
{
    const int64_t rows = part->rows, columns = part->columns;
    start_side(&room->a, rows);
    start_side(&room->b, columns);
    for (int64_t k = 0; k < part->depth; k += LKS_GEMM_DEPTH) {
        const int64_t terms = lks_at_most(part->depth - k, LKS_GEMM_DEPTH);
        double *out = k == 0 ? room->sums : room->partial_sums;
        memset(out, 0, (size_t)(rows * columns) * sizeof *out);
        lks_dgemm(&(lks_gemm){as_doubles(lks_matrix_from(part->a, 0, k), rows, terms, &room->a),
                              as_doubles(lks_matrix_from(part->b, 0, k), columns, terms, &room->b),
                              (int)rows, (int)columns, (int)terms, out, (int)columns});
        for (int64_t i = 0; k > 0 && i < rows * columns; i++)
            room->sums[i] += out[i];
    }
    finish_side(&room->a, rows);
    finish_side(&room->b, columns);
    return lks_at_most(part->depth, LKS_GEMM_DEPTH) + part->depth / LKS_GEMM_DEPTH + 1;
}

/* Every element of a line is a multiple of the last place of its least one, and this is less. */
static double below_last_place(lks_matrix matrix, double least)
{
    return least * (matrix.type == LKS_BF16 ? 0x1p-8 : 0x1p-24);
}

/* Element [i, j], which the bound did not settle. */
static float settle(const lks_product *part, const buffers *room, int64_t i, int64_t j)
{
    const double sum = room->sums[i * part->columns + j];
    /* A NaN is the result, unless it may have come from one of the zeros outside the range. */
    if (isnan(sum) && !part->ranges)
        return NAN;
    /* If every partial sum is under 2^53 of the terms' common last place, no addition rounded.
     * That settles most ties, which are common among products of bf16. */
    const double place =
        below_last_place(part->a, room->a.least[i]) * below_last_place(part->b, room->b.least[j]);
    if (room->a.norms[i] * room->b.norms[j] * LKS_ERROR_OF_AN_ADDITION < place)
        return (float)sum + 0.0F;
    const lks_range terms = part->ranges ? part->ranges[i] : (lks_range){0, part->depth};
    return dot_of_lines(lks_matrix_from(part->a, i, terms.begin),
                        lks_matrix_from(part->b, j, terms.begin), lks_range_size(terms));
}

static void multiply_part(const lks_product *part, const buffers *room)
{
    const double error = (double)estimate(part, room) * LKS_ERROR_OF_AN_ADDITION;
    for (int64_t i = 0; i < part->rows; i++) {
        const double *sums = room->sums + i * part->columns;
        float *out = part->out + i * part->out_stride;
        for (int64_t j = 0; j < part->columns; j++)
            out[j] = lks_certified(sums[j], (error * room->a.norms[i]) * room->b.norms[j]);
        for (int64_t j = 0; j < part->columns; j++) {
            if (lks_is_nan(out[j]))
                out[j] = settle(part, room, i, j);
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
