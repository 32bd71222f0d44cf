/* The tolerances of single launches: what they must allow, and how little more. */
#include "allocation.h"
#include "tolerance.h"
#include "trial.h"

#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <math.h>

/* One launch before it ran, and as two sets of kernels left it. */
typedef struct pair {
    trial before, expected, got;
    uint64_t features;
} pair;

static void make_inputs(pair *p, lks_op op, sizes size, flavour values, storage types, bool variant)
{
    p->features = 0;
    trial_make(&p->before, (recipe){op, LKS_FAST, size, values, types, size.rows > 1, variant, 7});
}

static void run_both(pair *p)
{
    trial_copy(&p->expected, &p->before);
    trial_copy(&p->got, &p->before);
    trial_run_plain(&p->expected);
    trial_run(&p->got, 1, false);
}

static void free_pair(pair *p)
{
    trial_free(&p->before);
    trial_free(&p->expected);
    trial_free(&p->got);
}

static lks_status judge(void *context, lks_error *error)
{
    const pair *p = context;
    lks_finished_launch finished = {.launch = &p->before.launch, .features = p->features};
    for (uint32_t i = 0; i < p->before.launch.operand_count; i++) {
        finished.before[i] = p->before.data[i];
        finished.got[i] = p->got.data[i];
        finished.expected[i] = p->expected.data[i];
    }
    return lks_launch_judge(&finished, error);
}

static bool is_float_result(const pair *p, int i)
{
    const lks_operand *operand = &p->before.operands[i];
    return lks_type_is_float(operand->type) && (operand->access & LKS_WRITE);
}

static int64_t largest_element(const pair *p, int operand)
{
    int64_t largest = 0;
    for (int64_t i = 0; i < lks_operand_elements(&p->got.operands[operand]); i++) {
        if (fabsf(trial_get(&p->got, operand, i)) > fabsf(trial_get(&p->got, operand, largest)))
            largest = i;
    }
    return largest;
}

static const sizes small = {2, 9, 8, 3, 4};

/* NUM-44, NUM-45, NUM-61: also with subnormals, NaNs and infinities. */
START_TEST(other_correct_kernels_pass)
{
    static const flavour flavours[] = {ORDINARY, TIES, CANCELLING, TINY, SPARSE, SPECIAL};
    for (size_t i = 0; i < 2 * STORAGES * sizeof flavours / sizeof *flavours; i++) {
        lks_error error = {""};
        pair p;
        make_inputs(&p, (lks_op)_i, small, flavours[i / 2 / STORAGES], i / 2 % STORAGES, i % 2);
        run_both(&p);
        ck_assert_msg(judge(&p, &error) == LKS_OK, "%s, input %zu: %s", lks_op_name((lks_op)_i), i,
                      error.message);
        free_pair(&p);
    }
}
END_TEST

/* NUM-45, NUM-52, NUM-53, NUM-54, NUM-61, NUM-86: by one part in 4,096, or by 16 places of a bf16.
 */
START_TEST(a_small_error_in_any_result_fails)
{
    for (int attempt = 0; attempt < 4; attempt++) {
        pair p;
        make_inputs(&p, (lks_op)_i, small, ORDINARY, attempt / 2 ? ALL_BF16 : ALL_F32, attempt % 2);
        run_both(&p);
        for (int i = 0; i < (int)p.got.launch.operand_count; i++) {
            if (!is_float_result(&p, i))
                continue;
            lks_error error = {""};
            const int64_t at = largest_element(&p, i);
            const float right = trial_get(&p.got, i, at);
            const float errors[] = {attempt / 2 ? 0x1p-3F : 0x1p-12F, NAN, INFINITY};
            for (size_t k = 0; k < 3 && isnormal(right); k++) {
                trial_set(&p.got, i, at, right * (1 + errors[k]));
                ck_assert_msg(judge(&p, &error) == LKS_REJECTED, "%s, operand %d, attempt %d",
                              lks_op_name((lks_op)_i), i, attempt);
            }
            trial_set(&p.got, i, at, right);
        }
        free_pair(&p);
    }
}
END_TEST

static void scale(trial *t, int operand, float factor)
{
    for (int64_t i = 0; i < lks_operand_elements(&t->operands[operand]); i++)
        trial_set(t, operand, i, trial_get(t, operand, i) * factor);
}

/* NUM-45, NUM-50: one row's outlier hides nothing in another row, however small that is. */
START_TEST(each_row_of_a_product_has_its_own_scale)
{
    enum { DY, WEIGHT, DX };
    lks_error error;
    pair p;
    make_inputs(&p, LKS_OP_LINEAR_GRAD_INPUT, small, ORDINARY, ALL_F32, false);
    scale(&p.before, DY, 1e-8F);
    trial_set(&p.before, DY, 0, 1e6F);
    run_both(&p);
    ASSERT_OK(judge(&p, &error));
    trial_set(&p.got, DX, 8, trial_get(&p.got, DX, 8) * 1.001F);
    ASSERT_FAILS(judge(&p, &error), LKS_REJECTED, "[0, 1, 0] is");
    p.features = LKS_FEATURE_TF32; /* NUM-47 */
    ASSERT_OK(judge(&p, &error));
    free_pair(&p);
}
END_TEST

/* NUM-48, NUM-49 */
START_TEST(a_sum_of_small_whole_numbers_has_no_error)
{
    static const lks_op sums[] = {LKS_OP_LINEAR, LKS_OP_SUM_SQUARES};
    lks_error error;
    pair p;
    make_inputs(&p, sums[_i], (sizes){1, 1, 128256, 1, 2}, ORDINARY, ALL_F32, true);
    const int result = (int)p.before.launch.operand_count - 1;
    for (int i = 0; i < 2; i++) {
        for (int64_t j = 0; j < lks_operand_elements(&p.before.operands[i]); j++)
            trial_set(&p.before, i, j, trial_get(&p.before, i, j) < 0 ? -1 : 2);
    }
    run_both(&p);
    ASSERT_OK(judge(&p, &error));
    trial_set(&p.got, result, 0, trial_get(&p.got, result, 0) - 1);
    ASSERT_FAILS(judge(&p, &error), LKS_REJECTED, "allows an error of 2.35e-38");
    free_pair(&p);
}
END_TEST

/* NUM-54: of a short row, and of one that is long enough to be spared its scores. */
START_TEST(stats_count_by_their_logarithm)
{
    enum { STATS = 4 };
    lks_error error;
    pair p;
    make_inputs(&p, LKS_OP_ATTENTION, (sizes){1, _i ? 200 : 5, 1, 1, 8}, ORDINARY, ALL_F32, false);
    run_both(&p);
    const int64_t last = lks_operand_elements(&p.got.operands[STATS]) - 2;
    const float log_sum = trial_get(&p.got, STATS, last) + logf(trial_get(&p.got, STATS, last + 1));
    trial_set(&p.got, STATS, last, log_sum);
    trial_set(&p.got, STATS, last + 1, 1);
    ASSERT_OK(judge(&p, &error));
    trial_set(&p.got, STATS, last + 1, 1.001F);
    ASSERT_FAILS(judge(&p, &error), LKS_REJECTED, "judged by max + log(sum)");
    free_pair(&p);
}
END_TEST

/* NUM-54 */
START_TEST(a_long_row_s_gradients_are_judged_closely)
{
    lks_error error;
    pair p;
    make_inputs(&p, LKS_OP_ATTENTION_GRAD, (sizes){1, 200, 1, 1, 8}, ORDINARY, ALL_F32, false);
    run_both(&p);
    const int64_t late = 190 * (int64_t)8;
    const float right = trial_get(&p.got, _i, late);
    trial_set(&p.got, _i, late, right * 1.000001F);
    ASSERT_OK(judge(&p, &error));
    trial_set(&p.got, _i, late, right * 1.02F);
    ASSERT_FAILS(judge(&p, &error), LKS_REJECTED, "[0, 190, 0] is");
    free_pair(&p);
}
END_TEST

/* NUM-51: a NaN equals nothing, but it has not tipped. */
START_TEST(results_that_are_not_finite_do_not_count_as_rounded_wrongly)
{
    enum { Y = 2, LINES = 40, WIDTH = 4 };
    lks_error error;
    pair p;
    make_inputs(&p, LKS_OP_SWIGLU, (sizes){1, LINES, WIDTH, 1, 1}, ORDINARY, ALL_BF16, false);
    for (int64_t i = 1; i < lks_operand_elements(&p.before.operands[Y]); i++)
        trial_set(&p.before, 1, i, i % 2 ? INFINITY : NAN);
    run_both(&p);
    for (int64_t i = 1; i < lks_operand_elements(&p.got.operands[Y]); i++)
        trial_set(&p.got, Y, i, NAN);
    ASSERT_OK(judge(&p, &error));
    free_pair(&p);
}
END_TEST

static const lks_op allocating[] = {LKS_OP_LINEAR,
                                    LKS_OP_LINEAR_GRAD_BIAS,
                                    LKS_OP_RMSNORM_GRAD_WEIGHT,
                                    LKS_OP_EMBEDDING_GRAD_WEIGHT,
                                    LKS_OP_SUM,
                                    LKS_OP_ATTENTION};

START_TEST(each_allocation_may_fail)
{
    pair p;
    make_inputs(&p, allocating[_i], small, ORDINARY, ALL_F32, false);
    run_both(&p);
    int result = 0;
    while (!is_float_result(&p, result))
        result++;
    const int64_t at = largest_element(&p, result);
    trial_set(&p.got, result, at, nextafterf(trial_get(&p.expected, result, at), 0));
    fail_each_allocation(judge, &p);
    free_pair(&p);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, other_correct_kernels_pass, 1, LKS_OP_END);
    tcase_add_loop_test(tests, a_small_error_in_any_result_fails, 1, LKS_OP_END);
    tcase_add_test(tests, each_row_of_a_product_has_its_own_scale);
    tcase_add_loop_test(tests, a_sum_of_small_whole_numbers_has_no_error, 0, 2);
    tcase_add_loop_test(tests, stats_count_by_their_logarithm, 0, 2);
    tcase_add_loop_test(tests, a_long_row_s_gradients_are_judged_closely, 6, 9);
    tcase_add_test(tests, results_that_are_not_finite_do_not_count_as_rounded_wrongly);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, sizeof allocating / sizeof *allocating);
}
