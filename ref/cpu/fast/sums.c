/* Float32 sums, in lanes within a block and pairwise between blocks, so that their error grows
 * with the logarithm of the length. Where `b` is NULL, it stands for ones. */
#include "fast_product.h"
#include "sizes.h"

enum { WIDTH = 8, BLOCK = 512 };

typedef float floats __attribute__((vector_size(WIDTH * sizeof(float))));

static inline void add_terms(floats *sums, const float *a, const float *b, int64_t at)
{
    floats terms, factors;
    memcpy(&terms, a + at, sizeof terms);
    if (b) {
        memcpy(&factors, b + at, sizeof factors);
        terms *= factors;
    }
    *sums += terms;
}

static inline float block_dot(const float *a, const float *b, int64_t i, int64_t end)
{
    floats even = {0}, odd = {0};
    for (; i + 2 * WIDTH <= end; i += 2 * WIDTH) {
        add_terms(&even, a, b, i);
        add_terms(&odd, a, b, i + WIDTH);
    }
    if (i + WIDTH <= end) {
        add_terms(&even, a, b, i);
        i += WIDTH;
    }
    float tail = 0.0F;
    for (; i < end; i++)
        tail += b ? a[i] * b[i] : a[i];
    const floats x = even + odd;
    return (((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))) + tail;
}

static inline float fast_dot(const float *a, const float *b, int64_t count)
{
    /* A stack of sums of 2^n blocks, which merge as the digits of a counter carry. */
    float waiting[64];
    int depth = 0;
    for (int64_t block = 0; block * BLOCK < count; block++) {
        float sum = block_dot(a, b, block * BLOCK, lks_min((block + 1) * BLOCK, count));
        for (int64_t digits = block; depth > 0 && digits % 2 == 1; digits /= 2)
            sum += waiting[--depth];
        waiting[depth++] = sum;
    }
    float sum = 0.0F;
    while (depth > 0)
        sum += waiting[--depth];
    return sum;
}

static float fast_sum(const float *x, int64_t count)
{
    return fast_dot(x, NULL, count);
}

static bool contribute(void *gradient, int64_t first, const float *values, int64_t count,
                       int64_t limit)
{
    (void)limit;
    float *to = (float *)gradient + first;
    for (int64_t i = 0; i < count; i++)
        to[i] += values[i];
    return true;
}

static LKS_AVX2 float sum_avx2(const float *x, int64_t count)
{
    return fast_sum(x, count);
}

static LKS_AVX2 float dot_avx2(const float *a, const float *b, int64_t count)
{
    return fast_dot(a, b, count);
}

lks_arithmetic lks_fast_arithmetic(lks_vectors vectors)
{
    if (vectors == LKS_PORTABLE)
        return (lks_arithmetic){fast_sum, fast_dot, lks_fast_product, contribute};
    return (lks_arithmetic){
        sum_avx2, dot_avx2,
        vectors == LKS_WITH_AVX512 ? lks_fast_product_avx512 : lks_fast_product_avx2, contribute};
}
