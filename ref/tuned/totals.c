/* The squared norm of the gradient. */
#include "tuned_call.h"

#include <lockstep/wide.h>

enum {
    PARTS = 64, /* fixed, so that a fast total does not depend on the threads */
    LEAST_PART = 1 << 16,
    BATCH = 1 << 16,     /* squares of 48 bits that fit in 64 */
    LEAST_EXPONENT = -71 /* of the significand of one unit; that of 2^63 units is 63 higher */
};

typedef struct parts {
    int64_t size, elements;
    int64_t (*exact)[LKS_WIDE_WORDS];
    float *fast;
} parts;

/* Squares with one exponent add as integers, which is much cheaper than a wide addition each. */
static void add_squares(int64_t *total, const int64_t *gradient, int64_t count)
{
    uint64_t bins[64] = {0};
    for (int64_t i = 0; i < count; i++) {
        int32_t exponent;
        const uint64_t significand =
            lks_float_significand(lks_fixed_to_float(gradient[i]), &exponent);
        /* A zero adds nothing, whichever bin it falls in. */
        bins[(uint32_t)(exponent - LEAST_EXPONENT) % 64] += significand * significand;
    }
    for (int32_t bin = 0; bin < 64; bin++)
        lks_wide_add_scaled(total, false, bins[bin], 2 * (bin + LEAST_EXPONENT));
    lks_wide_carry(total);
}

static void square_part(const lks_kernel_call *call, const void *argument, int64_t part,
                        void *scratch)
{
    (void)scratch;
    const parts *plan = argument;
    const int64_t begin = part * plan->size, end = lks_min(begin + plan->size, plan->elements);
    if (call->launch->profile == LKS_FAST) {
        const float *gradient = (const float *)call->data[0] + begin;
        plan->fast[part] = lks_dot(call, gradient, gradient, end - begin);
        return;
    }
    memset(plan->exact[part], 0, sizeof plan->exact[part]);
    for (int64_t i = begin; i < end; i += BATCH)
        add_squares(plan->exact[part], (const int64_t *)call->data[0] + i, lks_min(BATCH, end - i));
}

/* NUM-42 */
void lks_tuned_sum_squares(const lks_kernel_call *call)
{
    int64_t exact[PARTS][LKS_WIDE_WORDS];
    float fast[PARTS];
    const int64_t elements = lks_operand_elements(call->operands);
    const parts plan = {lks_max(lks_ceil_div(elements, PARTS), LEAST_PART), elements, exact, fast};
    const int64_t count = lks_ceil_div(elements, plan.size);
    lks_for_items(call, square_part, &plan, count, lks_threads_for(call, (double)elements));
    if (call->launch->profile == LKS_FAST) {
        *(float *)call->data[1] += lks_sum(call, fast, count);
        return;
    }
    int64_t *total = call->data[1];
    for (int64_t part = 0; part < count; part++) {
        for (int i = 0; i < LKS_WIDE_LIMBS; i++)
            total[i] += exact[part][i];
    }
    lks_wide_carry(total);
}
