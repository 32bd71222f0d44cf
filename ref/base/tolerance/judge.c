/* Holds each result of a launch to its bits, or to the bounds of its operation (NUM-45). */
#include "fail.h"
#include "judgement.h"

#include <inttypes.h>
#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <string.h>

/* For the operations whose class of tolerance is neither bits nor one rounding. */
static lks_bound_function *const bounds[LKS_OP_END] = {
    [LKS_OP_EMBEDDING_GRAD_WEIGHT] = lks_bound_embedding_grad_weight,
    [LKS_OP_LINEAR] = lks_bound_linear,
    [LKS_OP_LINEAR_GRAD_INPUT] = lks_bound_linear_grad_input,
    [LKS_OP_LINEAR_GRAD_WEIGHT] = lks_bound_linear_grad_weight,
    [LKS_OP_LINEAR_GRAD_BIAS] = lks_bound_linear_grad_bias,
    [LKS_OP_RMSNORM] = lks_bound_rmsnorm,
    [LKS_OP_RMSNORM_GRAD_INPUT] = lks_bound_rmsnorm_grad_input,
    [LKS_OP_RMSNORM_GRAD_WEIGHT] = lks_bound_rmsnorm_grad_weight,
    [LKS_OP_ROTARY] = lks_bound_rotary,
    [LKS_OP_ATTENTION] = lks_bound_attention,
    [LKS_OP_ATTENTION_GRAD] = lks_bound_attention_grad,
    [LKS_OP_SWIGLU] = lks_bound_swiglu,
    [LKS_OP_SWIGLU_GRAD] = lks_bound_swiglu_grad,
    [LKS_OP_CROSS_ENTROPY] = lks_bound_cross_entropy,
    [LKS_OP_SUM] = lks_bound_sum,
    [LKS_OP_SUM_SQUARES] = lks_bound_sum_squares,
    [LKS_OP_ADAMW] = lks_bound_adamw,
    [LKS_OP_CLIP_FACTOR] = lks_bound_clip_factor,
    [LKS_OP_ADAMW_CLIPPED] = lks_bound_adamw_clipped,
    [LKS_OP_LINEAR_GRAD_WEIGHT_SET] = lks_bound_linear_grad_weight,
    [LKS_OP_ADD_RMSNORM] = lks_bound_add_rmsnorm,
    [LKS_OP_RMSNORM_GRAD] = lks_bound_rmsnorm_grad,
    [LKS_OP_ROTARY_SPLIT] = lks_bound_rotary_split,
    [LKS_OP_ROTARY_SPLIT_GRAD] = lks_bound_rotary_split_grad,
    [LKS_OP_SWIGLU_PACKED] = lks_bound_swiglu_packed,
    [LKS_OP_SWIGLU_PACKED_GRAD] = lks_bound_swiglu_packed_grad,
    [LKS_OP_LOCAL_ATTENTION] = lks_bound_attention,
    [LKS_OP_LOCAL_ATTENTION_GRAD] = lks_bound_attention_grad,
    [LKS_OP_ROTARY_AT] = lks_bound_rotary_at,
    [LKS_OP_HEAD_RMSNORM] = lks_bound_rmsnorm,
    [LKS_OP_HEAD_RMSNORM_GRAD_INPUT] = lks_bound_rmsnorm_grad_input,
    [LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT] = lks_bound_rmsnorm_grad_weight,
    [LKS_OP_ROUTE] = lks_bound_route,
    [LKS_OP_ROUTE_GRAD] = lks_bound_route_grad,
    [LKS_OP_BALANCE_LOSS] = lks_bound_balance_loss,
    [LKS_OP_COMBINE] = lks_bound_combine,
    [LKS_OP_COMBINE_GRAD_WEIGHTS] = lks_bound_combine_grad_weights,
    [LKS_OP_GROUPED_LINEAR] = lks_bound_grouped_linear,
    [LKS_OP_GROUPED_LINEAR_GRAD_INPUT] = lks_bound_grouped_linear_grad_input,
    [LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT] = lks_bound_grouped_linear_grad_weight,
};

double lks_product_error(const lks_judgement *self, int first, int second)
{
    const bool has_f32 =
        self->operands[first].type == LKS_F32 || self->operands[second].type == LKS_F32;
    const bool tf32 = self->finished->features & LKS_FEATURE_TF32;
    return has_f32 && tf32 ? LKS_TF32_ERROR : LKS_F32_ERROR;
}

/* ---- Elements ---- */

void lks_refuse(lks_judgement *self, int operand, int64_t index, double allowed)
{
    lks_comparison *found = &self->findings[operand].comparison;
    if (found->wrong++ > 0 && index > found->shown)
        return;
    found->shown = index;
    found->allowed.absolute = allowed;
}

/* The distance from x to the next bf16 of greater magnitude. */
static double bf16_spacing(float x)
{
    return 0x1p-7 * lks_float_from_bits(lks_float_bits(x) & 0x7f800000U);
}

/* NUM-51. A run of equal elements tips as one, so only its first counts. */
static void count_tipping(lks_judgement *self, int operand, int64_t index, double error)
{
    const float expected = lks_expected(self, operand, index);
    const bool repeats = index > 0 && expected == lks_expected(self, operand, index - 1);
    if (repeats || !isfinite(expected) || !(error < bf16_spacing(expected) / 16))
        return;
    self->findings[operand].settled++;
    self->findings[operand].tipped += lks_got(self, operand, index) != expected;
}

static bool may_tip(const lks_judgement *self, int operand, double error)
{
    return self->operands[operand].type == LKS_BF16 && error > 0;
}

/* How far the stored element may be from the expected one. */
static double allowed_as_stored(const lks_judgement *self, int operand, int64_t index, double error)
{
    const float got = lks_got(self, operand, index), expected = lks_expected(self, operand, index);
    const double places = bf16_spacing(isfinite(got) ? got : expected) + bf16_spacing(expected);
    return error + (may_tip(self, operand, error) ? places / 2 : 0) + 2 * LKS_SMALLEST_NORMAL;
}

bool lks_is_within(const lks_judgement *self, int operand, int64_t index, double error)
{
    const float got = lks_got(self, operand, index);
    const float expected = lks_expected(self, operand, index);
    if (got == expected || (isnan(got) && isnan(expected)))
        return true;
    /* Whether a sum that is not finite is an infinity or a NaN depends on its order. */
    if (!isfinite(expected))
        return !isfinite(got) && error != 0;
    if (!isfinite(got))
        return error == INFINITY;
    return !(fabs((double)got - expected) > allowed_as_stored(self, operand, index, error));
}

void lks_allow(lks_judgement *self, int operand, int64_t index, double error)
{
    if (may_tip(self, operand, error))
        count_tipping(self, operand, index, error);
    if (!lks_is_within(self, operand, index, error))
        lks_refuse(self, operand, index, allowed_as_stored(self, operand, index, error));
}

void lks_allow_range(lks_judgement *self, int operand, int64_t first, int64_t count, double error)
{
    for (int64_t i = first; i < first + count; i++)
        lks_allow(self, operand, i, error);
}

void lks_allow_only_flushing(lks_judgement *self, int operand)
{
    lks_allow_range(self, operand, 0, lks_operand_elements(&self->operands[operand]), 0);
}

/* ---- Results ---- */

static bool is_judged(const lks_finished_launch *finished, uint32_t i)
{
    const lks_operand *operand = &finished->launch->operands[i];
    return operand->type != LKS_NO_TYPE && (operand->access & LKS_WRITE) && finished->got[i];
}

static bool has_expected_bytes(const lks_finished_launch *finished, uint32_t i)
{
    const uint64_t bytes = lks_operand_span_bytes(&finished->launch->operands[i]);
    return bytes == 0 || memcmp(finished->got[i], finished->expected[i], bytes) == 0;
}

static const char *name_of(const lks_launch *launch, uint32_t i)
{
    const char *name = launch->operands[i].name;
    return name ? name : lks_operation_of(launch->op)->operands[i].name;
}

static lks_status compare_bits(const lks_finished_launch *finished, uint32_t i, lks_error *error)
{
    const lks_operand *operand = &finished->launch->operands[i];
    lks_comparison comparison = {.type = operand->type};
    lks_compare_more(&comparison, finished->got[i], finished->expected[i],
                     lks_operand_elements(operand));
    return lks_compare_verdict(&comparison, name_of(finished->launch, i), operand->shape,
                               operand->rank, error);
}

static lks_status report_findings(lks_judgement *self, uint32_t i, lks_error *error)
{
    const lks_operand *operand = &self->operands[i];
    lks_findings *found = &self->findings[i];
    lks_comparison *comparison = &found->comparison;
    if (comparison->wrong > 0) {
        comparison->type = operand->type;
        comparison->allowed.by_value = lks_type_is_float(operand->type);
        comparison->seen = lks_operand_elements(operand);
        comparison->got_bits =
            lks_element_bits(operand->type, self->finished->got[i], comparison->shown);
        comparison->expected_bits =
            lks_element_bits(operand->type, self->finished->expected[i], comparison->shown);
        (void)lks_compare_verdict(comparison, name_of(self->launch, i), operand->shape,
                                  operand->rank, error);
        if (found->measure)
            lks_error_append(error, ", judged by %s", found->measure);
        return LKS_REJECTED;
    }
    if (found->tipped > found->settled / 8 + 8)
        return lks_fail(error, LKS_REJECTED,
                        "%s is not rounded to the nearest bf16, or not only once: of %" PRId64
                        " elements that have little other error, %" PRId64
                        " differ, and NUM-51 allows one in eight",
                        name_of(self->launch, i), found->settled, found->tipped);
    return LKS_OK;
}

lks_status lks_launch_judge(const lks_finished_launch *finished, lks_error *error)
{
    const lks_launch *launch = finished->launch;
    bool identical = true;
    for (uint32_t i = 0; i < launch->operand_count; i++)
        identical = identical && (!is_judged(finished, i) || has_expected_bytes(finished, i));
    if (identical)
        return LKS_OK;

    const lks_tolerance_class tolerance = lks_operation_of(launch->op)->tolerance;
    const bool by_value = launch->profile == LKS_FAST && tolerance != LKS_TOLERANCE_BITS;
    lks_bound_function *bound = by_value ? bounds[launch->op] : NULL;
    lks_judgement self = {.finished = finished, .launch = launch, .operands = launch->operands};
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const bool read = launch->operands[i].access & LKS_READ;
        self.inputs[i] = read ? finished->before[i] : finished->expected[i];
    }
    if (bound && !bound(&self))
        return lks_fail_memory(error);
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        if (!is_judged(finished, i))
            continue;
        const bool measured =
            lks_type_is_float(launch->operands[i].type) || self.findings[i].measure;
        if (!by_value || !measured) {
            LKS_TRY(compare_bits(finished, i, error));
            continue;
        }
        if (!bound)
            lks_allow_only_flushing(&self, (int)i);
        LKS_TRY(report_findings(&self, i, error));
    }
    return LKS_OK;
}
