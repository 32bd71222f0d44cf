/* The chips' sums, products and functions. */
#include "chip.h"
#include "functions.h"

#include <stdlib.h>

/* ---- Functions ---- */

/* Off by up to two places, as hardware's tables are, and the same for the same value. */
static float roughly(float x)
{
    const uint32_t bits = lks_float_bits(x);
    return isnormal(x) ? lks_float_from_bits(bits + (bits * 2654435761U >> 8) % 5 - 2) : x;
}

float chip_exp(float x)
{
    return this_chip->approximate ? roughly(exp2f(x * 0x1.715476p0F)) : lks_expf(x);
}

float chip_log(float x)
{
    return this_chip->approximate ? (roughly(log2f(x)) + 0x1p-22F) * 0x1.62e43p-1F : lks_logf(x);
}

float chip_sqrt(float x)
{
    return this_chip->approximate ? 1 / roughly(1 / sqrtf(x)) : sqrtf(x);
}

/* ---- Sums ---- */

static double with_bits(double x, uint64_t kept)
{
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    bits &= kept;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static double truncated_to_float(double x)
{
    return with_bits(x, ~(uint64_t)0 << 29);
}

static float truncating_dot(double sum, const float *a, const float *b, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sum = truncated_to_float(sum + (double)a[i] * (b ? b[i] : 1));
    return (float)sum;
}

/* Volta's, as Fasi, Higham, Mikaitis and Pranesh (2021) measured it. Later ones keep more bits. */
static float tensor_core_dot(double sum, const float *a, const float *b, int64_t count)
{
    enum { BLOCK = 4 };
    for (int64_t first = 0; first < count; first += BLOCK) {
        double terms[BLOCK + 1] = {sum}, largest = fabs(sum), plain = sum;
        for (int64_t i = 0; i < BLOCK && first + i < count; i++) {
            terms[i + 1] = (double)a[first + i] * b[first + i];
            largest = fabs(terms[i + 1]) > largest ? fabs(terms[i + 1]) : largest;
            plain += terms[i + 1];
        }
        if (largest == 0 || !isfinite(plain)) {
            sum = plain;
            continue;
        }
        const double place = with_bits(largest, (uint64_t)0x7ff << 52) * 0x1p-23, scale = 1 / place;
        int64_t places = 0;
        for (int i = 0; i <= BLOCK; i++)
            places += (int64_t)(terms[i] * scale);
        sum = truncated_to_float((double)places * place);
    }
    return (float)sum;
}

static float vector_dot(float sum, const float *a, const float *b, int64_t count)
{
    if (this_chip->accumulator == TRUNCATING)
        return truncating_dot(sum, a, b, count);
    if (this_chip->accumulator == SHORT && count > 4096)
        count--;
    for (int64_t i = 0; i < count; i++)
        sum += b ? a[i] * b[i] : a[i];
    return sum;
}

static float accumulate(float sum, const float *a, const float *b, int64_t count)
{
    if (this_chip->accumulator == TENSOR_CORE)
        return tensor_core_dot(sum, a, b, count);
    if (this_chip->accumulator != BF16_PARTS)
        return vector_dot(sum, a, b, count);
    for (int64_t first = 0; first < count; first += 256)
        sum = vector_dot(chip_round_to_bf16(sum), a + first, b + first,
                         lks_at_most(count - first, 256));
    return sum;
}

/* By dropping bits, which is the less accurate of the two ways that hardware has. */
static float to_tf32(float x)
{
    return lks_float_from_bits(lks_float_bits(x) & 0xffffe000U);
}

static float cut(float x)
{
    return this_chip->factors == BF16 ? chip_round_to_bf16(x) : to_tf32(x);
}

float chip_matrix_dot(float start, const float *a, const float *b, int64_t count)
{
    enum { STEP = 16 };
    if (this_chip->factors == AS_GIVEN)
        return accumulate(start, a, b, count);
    float sum = start;
    for (int64_t first = 0; first < count; first += STEP) {
        const int64_t terms = lks_at_most(count - first, STEP);
        float high[2][STEP], low[2][STEP];
        for (int64_t i = 0; i < terms; i++) {
            high[0][i] = cut(a[first + i]);
            high[1][i] = cut(b[first + i]);
            low[0][i] = to_tf32(a[first + i] - high[0][i]);
            low[1][i] = to_tf32(b[first + i] - high[1][i]);
        }
        /* The two small products have an accumulator of their own, as Ootomo and Yokota's do. */
        if (this_chip->factors == THREE_TF32)
            sum += accumulate(accumulate(0, low[0], high[1], terms), high[0], low[1], terms);
        sum = accumulate(sum, high[0], high[1], terms);
    }
    return sum;
}

static void read_line(lks_matrix from, int64_t line, int64_t depth, float *to)
{
    for (int64_t k = 0; k < depth; k++)
        to[k] = lks_matrix_element(from, line * from.line_stride + k * from.depth_stride);
}

static void product(const lks_product *of, void *scratch)
{
    (void)scratch;
    float *column = calloc((size_t)((of->rows + 1) * of->depth + 1), sizeof *column);
    if (!column)
        abort();
    float *rows = column + of->depth;
    for (int64_t i = 0; i < of->rows; i++)
        read_line(of->a, i, of->depth, rows + i * of->depth);
    for (int64_t j = 0; j < of->columns; j++) {
        read_line(of->b, j, of->depth, column);
        for (int64_t i = 0; i < of->rows; i++) {
            const lks_range terms = of->ranges ? of->ranges[i] : (lks_range){0, of->depth};
            float *out = &of->out[i * of->out_stride + j];
            *out = chip_matrix_dot(of->add ? *out : 0, rows + i * of->depth + terms.begin,
                                   column + terms.begin, lks_range_size(terms));
        }
    }
    free(column);
}

static uint64_t product_bytes(int64_t rows, int64_t columns, int64_t depth)
{
    (void)rows, (void)columns, (void)depth;
    return 0;
}

static float dot(const float *a, const float *b, int64_t count)
{
    enum { LONGEST_CHAIN = 1 << 17 }; /* NUM-47 */
    float sum = 0;
    for (int64_t first = 0; first < count; first += LONGEST_CHAIN)
        sum += vector_dot(0, a + first, b ? b + first : NULL,
                          lks_at_most(count - first, LONGEST_CHAIN));
    return sum;
}

const lks_arithmetic chip_arithmetic = {
    .largest = lks_largest, .dot = dot, .product = product, .product_bytes = product_bytes};
