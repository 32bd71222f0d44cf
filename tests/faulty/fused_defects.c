/* Fused kernels that get wrong what their parts did not have to do. */
#include "kernel_defects.h"

static void dropped_step_is_taken(call *c)
{
    float one = 1;
    if (isnan(get(c, 1, 0)))
        c->data[1] = &one;
    run_right(c);
}

static void copy_of_the_old_weight(call *c)
{
    const bool copies = c->operands[2].type != LKS_NO_TYPE && count_of(c, 3) > 0;
    const float old = copies ? get(c, 3, 0) : 0;
    run_right(c);
    if (copies)
        put(c, 2, 0, old);
}

static void gradient_not_set_without_positions(call *c)
{
    if (!c->launch.lengths || c->launch.lengths[0] > 0)
        run_right(c);
}

static void addend_left_out(call *c)
{
    c->operands[4].type = LKS_NO_TYPE;
    c->data[4] = NULL;
    run_right(c);
}

static void flags_ignored(call *c)
{
    SHAPE(2, 0) = 0;
    run_right(c);
}

static float other_half(const call *c, int64_t i)
{
    const int64_t width = SHAPE(0, 2);
    return get(c, 0, i - i % width + (i + width / 2) % width);
}

static void gate_and_up_swapped(call *c)
{
    run_changed(c, 0, other_half);
}

const defect *fused_defects(void)
{
    /* clang-format off */
    static const defect all[] = {
        AT_REAL(dropped_step_is_taken, ADAMW_CLIPPED, "adamw_clipped", "4099-*-dropped", "["),
        AT_REAL(copy_of_the_old_weight, ADAMW_CLIPPED, "adamw_clipped", "37-f32", "copy[0]"),
        AT_REAL(gradient_not_set_without_positions, LINEAR_GRAD_WEIGHT_SET, "linear_grad_weight_set", "*-none_live", "gradient["),
        AT_REAL(addend_left_out, RMSNORM_GRAD, "rmsnorm_grad", "3x5x37-bf16-ragged", "dx["),
        AT_REAL(flags_ignored, CLIP_FACTOR, "clip_factor", "*-flagged", "factor["),
        AT_REAL(gate_and_up_swapped, SWIGLU_PACKED, "swiglu_packed", "3x5x37-bf16", "y["),
        {0}};
    /* clang-format on */
    return all;
}
