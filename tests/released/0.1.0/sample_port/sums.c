/* Sums: exact ones, which need float64 and 64-bit integers, and fast ones, which need neither. */
#include "sample_kernels.h"

#if SAMPLE_EXACT
#include <lockstep/wide.h>

/* NUM-5. Products of floats are exact in float64, and the error of their sum has a bound. If all
 * values within it round to one float, that is the answer; the few others take the slow way. */
static float exact_dot(vector a, vector b, int64_t count)
{
    double total = 0, magnitude = 0;
    for (int64_t i = 0; i < count; i++) {
        const double product = (double)get(a, i) * (double)get(b, i);
        total += product;
        magnitude += fabs(product);
    }
    const double bound = magnitude * (double)(count + 2) * 0x1p-52;
    if ((float)(total - bound) == (float)(total + bound))
        return (float)total + 0.0F; /* a zero is +0 */
    int64_t words[LKS_WIDE_WORDS] = {0};
    for (int64_t i = 0; i < count; i++) {
        lks_wide_add_product(words, get(a, i), get(b, i));
        if (i % LKS_WIDE_TERMS == LKS_WIDE_TERMS - 1)
            lks_wide_carry(words);
    }
    return lks_wide_to_float(words);
}
#endif

/* NUM-44. Summing short runs first keeps a long sum's error small. */
static float fast_dot(vector a, vector b, int64_t count)
{
    enum { RUN = 64 };
    float total = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        float run = 0;
        for (int64_t i = first; i < first + RUN && i < count; i++)
            run += get(a, i) * get(b, i);
        total += run;
    }
    return total;
}

float dot(const kernel_job *k, vector a, vector b, int64_t count)
{
#if SAMPLE_EXACT
    if (k->exact)
        return exact_dot(a, b, count);
#endif
    (void)k;
    return fast_dot(a, b, count);
}

vector ones(void)
{
    static const float one = 1;
    return (vector){(void *)&one, LKS_F32, 0};
}

float sum(const kernel_job *k, vector x, int64_t count)
{
    return dot(k, x, ones(), count);
}

float largest(vector x, int64_t count)
{
    float most = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        most = get(x, i) > most ? get(x, i) : most;
    return most + 0.0F;
}

void contribute(const kernel_job *k, int gradient, int64_t element, float value)
{
    void *data = address_of(&k->operands[gradient]);
#if SAMPLE_EXACT
    if (k->exact) {
        int64_t units = 0;
        if (!lks_fixed_from_float(value, k->scalars.whole[0], &units))
            *(int32_t *)address_of(&k->operands[gradient + 1]) = 1;
        ((uint64_t *)data)[element] += (uint64_t)units;
        return;
    }
#endif
    ((float *)data)[element] += value;
}

void add_to_total(const kernel_job *k, vector a, vector b, int64_t count)
{
    void *total = address_of(&k->operands[1]);
#if SAMPLE_EXACT
    if (k->exact) {
        for (int64_t i = 0; i < count; i++) {
            if (i % LKS_WIDE_TERMS == 0)
                lks_wide_carry(total);
            lks_wide_add_product(total, get(a, i), get(b, i));
        }
        lks_wide_carry(total);
        return;
    }
#endif
    *(float *)total += fast_dot(a, b, count);
}
