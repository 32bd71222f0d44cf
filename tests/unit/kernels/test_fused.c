/* NUM-60. The fused operations: the plain kernels against parts that are put together by hand, and
 * the tuned kernels against the plain ones. */
#include "sizes.h"
#include "trial.h"

#include <lockstep/fused.h>

/* NUM-64, NUM-66, NUM-67, NUM-68, NUM-69, NUM-70, NUM-71. The packed operations and
 * LINEAR_GRAD_WEIGHT_SET have tuned kernels that do not run the parts. */
START_TEST(the_tuned_kernels_have_the_bits_of_the_parts)
{
    static const sizes list[] = {{1, 1, 1, 1, 2}, {4, 3, 5, 7, 6}, {2, 7, 3, 2, 34},
                                 {0, 3, 4, 5, 2}, {2, 0, 4, 5, 2}, {2, 3, 0, 5, 2},
                                 {2, 3, 4, 0, 2}};
    for (size_t i = 0; i < LKS_COUNT(list); i++)
        judge_sizes((lks_op)_i, list[i]);
    const bool product = _i == LKS_OP_LINEAR_GRAD_WEIGHT_SET;
    judge_large((lks_op)_i, product ? (sizes){2, 1030, 9, 270, 0} : (sizes){2, 1030, 20, 1, 2});
}
END_TEST

/* Runs one operation on some of a trial's operands. */
static void run_part(const trial *whole, lks_op op, const int operands[LKS_MAX_OPERANDS])
{
    trial part = *whole;
    const lks_operation *operation = lks_operation_of(op);
    part.launch.op = op;
    part.launch.operands = part.operands;
    part.launch.operand_count = lks_operation_operand_count(operation);
    for (uint32_t i = 0; i < part.launch.operand_count; i++) {
        part.operands[i] = whole->operands[operands[i]];
        part.operands[i].access = operation->operands[i].access;
        part.data[i] = whole->data[operands[i]];
    }
    trial_run_plain(&part);
}

static void run_and_compare(trial *fused, trial *by_hand)
{
    trial_run_plain(fused);
    assert_same_bits(fused, by_hand);
    trial_free(fused);
    trial_free(by_hand);
}

/* NUM-65 */
START_TEST(a_norm_reads_the_sum_as_it_was_stored)
{
    trial fused, by_hand;
    trial_make(&fused, (recipe){LKS_OP_ADD_RMSNORM, .size = {2, 3, 37, 0, 0}, .types = ALL_BF16});
    trial_copy(&by_hand, &fused);
    run_part(&by_hand, LKS_OP_ADD, (int[LKS_MAX_OPERANDS]){0, 1, 3});
    run_part(&by_hand, LKS_OP_RMSNORM, (int[LKS_MAX_OPERANDS]){3, 2, 4, 5});
    run_and_compare(&fused, &by_hand);
}
END_TEST

/* NUM-63 */
START_TEST(an_update_takes_its_factor_from_memory_and_a_nan_drops_it)
{
    const float factor = _i ? NAN : 0.25F;
    trial fused, by_hand;
    trial_make(&fused, (recipe){LKS_OP_ADAMW_CLIPPED, .size = {1, 1, 37, 0, 0}, .types = ALL_BF16});
    trial_set(&fused, 1, 0, factor);
    trial_copy(&by_hand, &fused);
    by_hand.launch.scalars.real[LKS_ADAMW_CLIP_FACTOR] = factor;
    if (!isnan(factor))
        run_part(&by_hand, LKS_OP_ADAMW, (int[LKS_MAX_OPERANDS]){0, 3, 4, 5});
    run_part(&by_hand, LKS_OP_CONVERT, (int[LKS_MAX_OPERANDS]){3, 2});
    run_and_compare(&fused, &by_hand);
}
END_TEST

static float clip_factor(lks_profile profile, float losses, float squares, int32_t flag)
{
    trial t;
    trial_make(&t, (recipe){LKS_OP_CLIP_FACTOR, profile, .size = {.other = 3}});
    const float totals[] = {losses, squares};
    for (int i = 0; i < 2; i++) {
        memset(t.data[i], 0, lks_operand_span_bytes(&t.operands[i]));
        if (profile == LKS_EXACT)
            lks_wide_add(t.data[i], totals[i]);
        else
            trial_set(&t, i, 0, totals[i]);
    }
    ((int32_t *)t.data[2])[1] = flag;
    t.launch.scalars = (lks_scalars){.whole = {10, lks_whole_from_double(2)}};
    trial_run(&t, 1, false);
    const float factor = trial_get(&t, 3, 0);
    trial_free(&t);
    return factor;
}

/* NUM-62 */
START_TEST(the_clip_factor_follows_the_norm_and_is_nan_for_a_dropped_step)
{
    const lks_profile profile = (lks_profile)_i;
    ck_assert_float_eq(clip_factor(profile, 5, 16, 0), (float)(2 / (4 + 1e-6)));
    ck_assert_float_eq(clip_factor(profile, 5, 1, 0), 1);
    ck_assert_float_nan(clip_factor(profile, 5, 16, 1));
    ck_assert_float_nan(clip_factor(profile, INFINITY, 16, 0));
    ck_assert_float_nan(clip_factor(profile, 5, NAN, 0));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_tuned_kernels_have_the_bits_of_the_parts, LKS_OP_ADAMW_CLIPPED,
                        LKS_OP_SWIGLU_PACKED_GRAD + 1);
    tcase_add_test(tests, a_norm_reads_the_sum_as_it_was_stored);
    tcase_add_loop_test(tests, an_update_takes_its_factor_from_memory_and_a_nan_drops_it, 0, 2);
    tcase_add_loop_test(tests, the_clip_factor_follows_the_norm_and_is_nan_for_a_dropped_step, 0,
                        2);
}
