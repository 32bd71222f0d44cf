/* Kernels that are right on values near 1, and wrong on some that training brings. */
#include "kernel_defects.h"

#include <float.h>
#include <stdlib.h>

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

static _Thread_local float largest;

static float unless_faint(const call *c, int64_t i)
{
    const int64_t first = i - i % SHAPE(0, 2) % 128;
    const float ends = fmaxf(fabsf(get(c, 0, first)), fabsf(get(c, 0, i)));
    return ends < largest * 0x1p-20F ? 0 : get(c, 0, i);
}

/* A part of dy that is negligible beside the rest still is all that its own results have. */
static void faint_gradients_filtered(call *c)
{
    largest = 0;
    for (int64_t i = 0; i < count_of(c, 0); i++)
        largest = fmaxf(largest, fabsf(get(c, 0, i)));
    run_changed(c, 0, unless_faint);
}

static float one_if_it_is_in_bf16(const call *c, int64_t i)
{
    for (int64_t j = 0; j < count_of(c, 1); j++) {
        if (lks_bf16_from_float(get(c, 1, j)) != lks_bf16_from_float(1))
            return get(c, 1, i);
    }
    return 1;
}

static void early_weights_taken_for_ones(call *c)
{
    run_changed(c, 1, one_if_it_is_in_bf16);
}

static void decay_next_to_one_dropped(call *c)
{
    if (fabsf(REAL(LKS_ADAMW_DECAY_FACTOR) - 1) < FLT_EPSILON)
        REAL(LKS_ADAMW_DECAY_FACTOR) = 1;
    run_right(c);
}

/* Each of 16 lanes keeps its first five experts that could be among the best. */
static float unless_its_lane_is_full(const call *c, int64_t i)
{
    int before = 0;
    for (int64_t j = i - 16; j >= i - i % SHAPE(0, 2); j -= 16)
        before += get(c, 0, j) > 5;
    return before < 5 ? get(c, 0, i) : 0;
}

static void lanes_keep_five_experts(call *c)
{
    run_changed(c, 0, unless_its_lane_is_full);
}

/* Only its kernel for many positions looks for lines of dead neurons. */
static void dead_lines_skipped(call *c)
{
    run_right(c);
    const int64_t width = SHAPE(0, 2);
    for (int64_t line = 0; SHAPE(0, 1) >= 2048 && line < SHAPE(0, 1); line++) {
        int64_t dead = 0;
        while (dead < width && get(c, 0, line * width + dead) < -8)
            dead++;
        for (int64_t i = 0; dead == width && i < width; i++)
            put(c, 2, line * width + i, 0);
    }
}

static void saturated_router_drops_the_rest(call *c)
{
    float *weights = calloc((size_t)count_of(c, 2), sizeof *weights);
    for (int64_t i = 0; weights && i < count_of(c, 2); i++)
        weights[i] = get(c, 2, i - i % SHAPE(2, 2)) > 0.998F && i % SHAPE(2, 2) ? 0 : get(c, 2, i);
    c->data[2] = weights;
    run_right(c);
    free(weights);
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
        IN_FAST(faint_gradients_filtered, LINEAR_GRAD_WEIGHT, "linear_grad_weight", "*-faint_outputs", "gradient["),
        AT_REAL(early_weights_taken_for_ones, RMSNORM, "rmsnorm", "*-early_weight", "y["),
        FOUND_BY(decay_next_to_one_dropped, ADAMW, "adamw", "*-next_to_one", "weight[", EXACT),
        AT_REAL(lanes_keep_five_experts, ROUTE, "route", "*-lane_of_16", "["),
        AT_REAL(dead_lines_skipped, SWIGLU, "swiglu", "*-bf16-patchwork_t", "y["),
        AT_REAL(saturated_router_drops_the_rest, COMBINE, "combine", "*-f32-saturated", "y["),
        {0}};
    /* clang-format on */
    return all;
}
