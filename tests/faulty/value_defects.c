/* Kernels that are right on values near 1, and wrong on some that training brings. */
#include "kernel_defects.h"

/* The least and the largest magnitude of fp16. */
#define FP16_LEAST 0x1p-24F
#define FP16_MOST 65504.0F

/* The cases of spec 1.0 have values beyond fp16's range only in exact numerics. */
static bool is_fast(const call *c)
{
    return c->launch.profile == LKS_FAST;
}

static float unless_small(const call *c, int64_t i)
{
    return is_fast(c) && fabsf(get(c, 0, i)) < FP16_LEAST ? 0 : get(c, 0, i);
}

static void small_gradients_flushed(call *c)
{
    run_changed(c, 0, unless_small);
}

static void small_attention_gradients_flushed(call *c)
{
    run_changed(c, 0, unless_small);
}

static float saturated(const call *c, int64_t i)
{
    const float x = get(c, 0, i);
    return is_fast(c) && fabsf(x) > FP16_MOST ? copysignf(FP16_MOST, x) : x;
}

static void bf16_taken_through_fp16(call *c)
{
    run_changed(c, 0, saturated);
}

/* Makes o of each head whose largest score passes the test what the faulty softmax would. */
static void spoil_heads(call *c, bool (*fails)(float largest), float result)
{
    run_right(c);
    for (int64_t i = 0; is_fast(c) && i < count_of(c, 3); i++) {
        if (fails(get(c, 4, i / WHOLE(0) * 2)))
            put(c, 3, i, result);
    }
}

static bool overflows(float score)
{
    return score > 89;
}

static void attention_without_its_maximum(call *c)
{
    spoil_heads(c, overflows, NAN);
}

static bool underflows(float score)
{
    return score < -104;
}

static void maximum_that_starts_at_zero(call *c)
{
    spoil_heads(c, underflows, NAN);
}

static bool is_masked(float score)
{
    return score < -10000;
}

static void mask_of_minus_10000(call *c)
{
    spoil_heads(c, is_masked, 0);
}

static void small_second_moments_flushed(call *c)
{
    for (int64_t i = 0; is_fast(c) && i < count_of(c, 3); i++) {
        if (get(c, 3, i) < 1e-14F)
            put(c, 3, i, 0);
    }
    run_right(c);
}

static float among_the_first_255_repeats(const call *c, int64_t i)
{
    const int32_t *ids = c->data[1];
    const int64_t at = i / SHAPE(0, 2);
    int64_t repeats = 0;
    for (int64_t earlier = at - at % SHAPE(0, 1); earlier < at; earlier++)
        repeats += ids[earlier] == ids[at];
    return repeats < 255 || SHAPE(2, 0) < 1000 ? get(c, 0, i) : 0;
}

static void repeats_counted_in_a_byte(call *c)
{
    run_changed(c, 0, among_the_first_255_repeats);
}

const defect *value_defects(void)
{
    /* clang-format off */
    static const defect all[] = {
        IN_FAST(small_gradients_flushed, LINEAR_GRAD_WEIGHT, "linear_grad_weight", "*-small_dy", "gradient["),
        IN_FAST(small_attention_gradients_flushed, ATTENTION_GRAD, "attention_grad", "*-small_do", "dq["),
        IN_FAST(bf16_taken_through_fp16, LINEAR, "linear", "*-bf16-large_x", "y["),
        IN_FAST(attention_without_its_maximum, ATTENTION, "attention", "2x*-high_scores", "o["),
        IN_FAST(maximum_that_starts_at_zero, ATTENTION, "attention", "*-low_scores", "o["),
        IN_FAST(mask_of_minus_10000, ATTENTION, "attention", "*-far_scores", "o["),
        IN_FAST(small_second_moments_flushed, ADAMW, "adamw", "*-small_state", "["),
        AT_REAL(repeats_counted_in_a_byte, EMBEDDING_GRAD_WEIGHT, "embedding_grad_weight", "*-one_id", "gradient["),
        {0}};
    /* clang-format on */
    return all;
}
