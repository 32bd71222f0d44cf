/* Float32 dot products, for loops.h: in vectors within a run of terms and pairwise between runs, so
 * that the error grows with the logarithm of the length. Where `b` is NULL, it stands for ones. */
#ifndef LKS_TUNED_FAST_SUMS_H
#define LKS_TUNED_FAST_SUMS_H

#include "sizes.h"

#include <string.h>

typedef float floats __attribute__((vector_size(8 * sizeof(float))));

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

static inline float dot_of_run(const float *a, const float *b, int64_t i, int64_t end)
{
    enum { WIDTH = sizeof(floats) / sizeof(float) };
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
    enum { RUN = 512 };
    /* A stack of sums of 2^n runs, which merge as the digits of a counter carry. */
    float waiting[64];
    int depth = 0;
    for (int64_t run = 0; run * RUN < count; run++) {
        float sum = dot_of_run(a, b, run * RUN, lks_min((run + 1) * RUN, count));
        for (int64_t digits = run; depth > 0 && digits % 2 == 1; digits /= 2)
            sum += waiting[--depth];
        waiting[depth++] = sum;
    }
    float sum = 0.0F;
    while (depth > 0)
        sum += waiting[--depth];
    return sum;
}

#endif
