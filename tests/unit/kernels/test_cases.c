/* Cases whose answers can be worked by hand, and inputs that random ones would not find. */
#include "oracle.h"
#include "sizes.h"

#include <float.h>
#include <lockstep/operand.h>
#include <lockstep/wide.h>

static void fill_with(trial *t, int operand, float value)
{
    for (int64_t i = lks_operand_elements(&t->operands[operand]); i-- > 0;)
        trial_set(t, operand, i, value);
}

/* NUM-1, NUM-5 */
START_TEST(a_dot_product_rounds_once)
{
    static const struct {
        float a[4], b[4], result;
    } cases[] = {
        {{1, 0x1p-24F}, {1, 1}, 1},                                         /* a tie */
        {{1, 0x3p-24F}, {1, 1}, 0x1.000004p0F},                             /* to even */
        {{1, 0x1p-24F, 0x1p-149F}, {1, 1, 0x1p-149F}, 0x1.000002p0F},       /* just above */
        {{1, 0x3p-24F, -0x1p-149F}, {1, 1, 0x1p-149F}, 0x1.000002p0F},      /* just below */
        {{FLT_MAX, 3, FLT_MAX}, {FLT_MAX, 0x1p-149F, -FLT_MAX}, 0x3p-149F}, /* cancellation */
        {{0x1p-75F, 0x1p-100F}, {0x1p-75F, 0x1p-100F}, 0x1p-149F},          /* barely not 0 */
        {{-0x1p-75F}, {0x1p-75F}, 0.0F},                                    /* never -0 */
        {{-0.0F, -0.0F, -0.0F, -0.0F}, {1, 1, 1, 1}, 0.0F},
        {{FLT_MAX, 0x1p103F}, {1, 1}, INFINITY},
        {{FLT_MAX, 0x1p103F, -1}, {1, 1, 1}, FLT_MAX},
        {{-INFINITY, FLT_MAX}, {1, FLT_MAX}, -INFINITY},
        {{INFINITY, 1}, {0, 1}, NAN},
        {{INFINITY, INFINITY}, {1, -1}, NAN},
    };
    for (size_t i = 0; i < LKS_COUNT(cases); i++) {
        trial t;
        trial_make(&t, (recipe){LKS_OP_LINEAR, .size = {1, 1, 4, 1, 0}, .variant = true});
        memcpy(t.data[0], cases[i].a, sizeof cases[i].a);
        memcpy(t.data[1], cases[i].b, sizeof cases[i].b);
        trial_run(&t, 1, _i);
        ck_assert_msg(lks_canonical_bits(trial_get(&t, 3, 0)) ==
                          lks_canonical_bits(cases[i].result),
                      "case %zu gives %a", i, trial_get(&t, 3, 0));
        trial_free(&t);
    }
}
END_TEST

/* NUM-5. The first terms fall a little short of a tie. Each of the rest is too small to move a
 * float64 sum, but together they pass the tie: a bound that ignores their number would miss it. */
START_TEST(many_lost_terms_can_decide_the_rounding)
{
    enum { TERMS = 128 };
    for (int64_t step = 1; step <= 4; step += 3) {
        trial t;
        const recipe product = {LKS_OP_LINEAR_GRAD_WEIGHT, .size = {1, TERMS, 16, 12, 0}};
        const recipe sum = {LKS_OP_LINEAR_GRAD_BIAS, .size = {1, TERMS, 12, 0, 0}};
        trial_make(&t, _i ? product : sum);
        fill_with(&t, 1, _i ? 1 : 0);
        for (int64_t i = 0; i < TERMS * 12; i++) {
            const float first[] = {1, 0x1p-24F, -0x1p-52F * (step == 1 ? 42.0F : 10.0F)};
            const int64_t term = i / 12;
            trial_set(&t, 0, i,
                      term % step       ? 0
                      : term / step < 3 ? first[term / step]
                                        : 0x1.fp-54F);
        }
        const int gradient = _i ? 2 : 1;
        fill_with(&t, gradient, 0);
        trial_run(&t, 1, false);
        ck_assert(trial_get(&t, gradient, 0) == 0x1.000002p0F);
        trial_free(&t);
    }
}
END_TEST

/* NUM-5, with the cancellation in each part of a long line in turn. */
START_TEST(cancellation_anywhere_in_a_long_line_is_seen)
{
    enum { TERMS = 1100 };
    for (int64_t place = 0; place + 3 <= TERMS; place += 137) {
        trial t;
        const recipe along = {LKS_OP_LINEAR, .size = {1, 1, TERMS, 2, 0}, .variant = true};
        const recipe across = {LKS_OP_LINEAR_GRAD_INPUT, .size = {1, 1, 2, TERMS, 0}};
        trial_make(&t, _i ? along : across);
        fill_with(&t, 0, 0);
        fill_with(&t, 1, 1);
        memcpy((float *)t.data[0] + place, (float[]){0x1p60F, 3, -0x1p60F}, 3 * sizeof(float));
        trial_run(&t, 1, false);
        ck_assert(trial_get(&t, _i ? 3 : 2, 0) == 3);
        trial_free(&t);
    }
}
END_TEST

/* NUM-20 */
START_TEST(each_block_is_rounded_apart_and_added_as_an_integer)
{
    trial t;
    trial_make(&t, (recipe){LKS_OP_LINEAR_GRAD_BIAS, .size = {2, 1026, 1, 0, 0}});
    fill_with(&t, 0, 0);
    fill_with(&t, 1, 0);
    trial_set(&t, 0, 0, 256);
    trial_set(&t, 0, 1023, 0x1p-30F); /* lost beside 256 */
    trial_set(&t, 0, 1024, 0x1p-40F);
    trial_set(&t, 0, 1026, 1);        /* the second row's blocks start afresh */
    trial_set(&t, 0, 2049, 0x1p-35F); /* so this is lost beside 1 */
    trial_run(&t, 1, false);
    ck_assert_int_eq(*(int64_t *)t.data[1], (257LL << 48) + (1 << 8));
    trial_free(&t);
}
END_TEST

/* NUM-20 */
START_TEST(only_a_contribution_over_the_limit_is_refused)
{
    static const float values[] = {0x1p-10F, 0x1.fffffep2F, 8, 0x1.fffffep14F};
    for (size_t i = 0; i < 2 * LKS_COUNT(values); i++) {
        const float x = values[i / 2];
        const int64_t units = (int64_t)ldexp(x, 48), refused = (int64_t)(i % 2);
        trial t;
        trial_make(&t, (recipe){LKS_OP_LINEAR_GRAD_BIAS, .size = {1, 1, 2, 0, 0}});
        t.launch.scalars.whole[0] = units - refused;
        memcpy(t.data[0], (float[]){-x, 0x2.8p-48F}, 2 * sizeof x);
        int64_t *gradient = memcpy(t.data[1], (int64_t[]){7, INT64_MAX}, 2 * sizeof units);
        trial_run(&t, 1, _i);
        ck_assert_int_eq(gradient[0], refused ? 7 : 7 - units);
        ck_assert_int_eq(gradient[1], INT64_MIN + 1);
        ck_assert_int_eq(*(int32_t *)t.data[2], refused);
        trial_free(&t);
    }
}
END_TEST

/* NUM-44 */
START_TEST(a_fast_gradient_has_no_limit_and_keeps_its_nans)
{
    trial t;
    trial_make(&t, (recipe){LKS_OP_LINEAR_GRAD_BIAS, LKS_FAST, .size = {1, 1, 2, 0, 0}});
    t.launch.scalars.whole[0] = 1;
    memcpy(t.data[0], (float[]){1e30F, NAN}, 2 * sizeof(float));
    trial_run(&t, 1, false);
    ck_assert(trial_get(&t, 1, 0) == 1e30F && isnan(trial_get(&t, 1, 1)));
    ck_assert_int_eq(*(int32_t *)t.data[2], 0);
    trial_free(&t);
}
END_TEST

/* NUM-4, seen in the statistics of the third query. */
START_TEST(the_maximum_skips_nans_and_is_never_minus_zero)
{
    static const float cases[][4] = {{NAN, -3, -2, -2},
                                     {-NAN, NAN, NAN, -INFINITY},
                                     {-1, -0x1p-149F, -5, 0.0F},
                                     {1, INFINITY, NAN, INFINITY}};
    for (size_t i = 0; i < LKS_COUNT(cases); i++) {
        trial t;
        trial_make(&t, (recipe){LKS_OP_ATTENTION, .size = {1, 3, 1, 1, 1}});
        t.launch.scalars.real[0] = 0.25F;
        fill_with(&t, 0, 1);
        memcpy(t.data[1], cases[i], 3 * sizeof(float));
        trial_run(&t, 1, false);
        ck_assert_uint_eq(lks_float_bits(trial_get(&t, 4, 4)), lks_float_bits(cases[i][3] * 0.25F));
        trial_free(&t);
    }
}
END_TEST

/* NUM-36 */
START_TEST(a_later_position_cannot_reach_an_earlier_one)
{
    trial clean, spoilt;
    trial_make(&clean, (recipe){LKS_OP_ATTENTION, .size = {1, 9, 1, 2, 4}});
    trial_copy(&spoilt, &clean);
    trial_set(&spoilt, 1, 8 * 4, NAN);
    trial_set(&spoilt, 2, 8 * 4 + 1, INFINITY);
    trial_run(&clean, 1, false);
    trial_run(&spoilt, 1, false);
    ck_assert(memcmp(clean.data[3], spoilt.data[3], sizeof(float) * 8 * 8) == 0);
    ck_assert(isnan(trial_get(&spoilt, 3, 8 * 8)));
    trial_free(&clean);
    trial_free(&spoilt);
}
END_TEST

/* NUM-42, NUM-45: enough equal squares to make a running float32 sum drift, and to overflow a
 * 64-bit sum of significands. */
START_TEST(a_long_sum_of_squares_keeps_its_accuracy)
{
    const int64_t count = 1 << 23;
    const float x = _i == LKS_EXACT ? 0x1.fffffep14F : 0.3F;
    trial t;
    trial_start(&t, LKS_OP_SUM_SQUARES, (lks_profile)_i);
    const lks_type type = _i == LKS_EXACT ? LKS_I64 : LKS_F32;
    char *gradient = trial_add(&t, type, LKS_READ, 1, &count);
    void *total =
        trial_add(&t, type, LKS_ACCUMULATE, 1, (int64_t[]){_i == LKS_EXACT ? LKS_WIDE_WORDS : 1});
    trial_set(&t, 0, 0, x);
    for (size_t done = lks_type_bytes(type); done < lks_operand_span_bytes(t.operands); done *= 2)
        memcpy(gradient + done, gradient, done);
    fill_with(&t, 1, 0);
    trial_run(&t, 3, false);
    const double wanted = (double)x * x * (double)count;
    if (_i == LKS_EXACT)
        ck_assert(lks_wide_to_double(total) == wanted);
    else
        ck_assert_double_eq_tol(*(float *)total, wanted, 0x1p-17 * wanted);
    trial_free(&t);
}
END_TEST

/* NUM-46. Wide enough for every lane to have work, and so too slow for the oracle. */
START_TEST(threads_and_instruction_sets_change_no_bit)
{
    static const recipe recipes[] = {
        {LKS_OP_LINEAR, .size = {2, 150, 70, 210, 0}},
        {LKS_OP_LINEAR_GRAD_INPUT, .size = {1, 100, 300, 130, 0}, .types = ALL_BF16},
        {LKS_OP_LINEAR_GRAD_WEIGHT, .size = {2, 70, 170, 170, 0}, .ragged = true},
        {LKS_OP_RMSNORM_GRAD_WEIGHT, .size = {1, 400, 150, 0, 0}},
        {LKS_OP_EMBEDDING_GRAD_WEIGHT, .size = {1, 400, 150, 50, 0}, .values = SPECIAL},
        {LKS_OP_CROSS_ENTROPY, .size = {2, 10, 0, 6000, 0}, .types = ALL_BF16},
        {LKS_OP_LINEAR, .size = {1, 8, 14336, 4, 0}},
        {LKS_OP_ATTENTION_GRAD, .size = {1, 60, 1, 1, 128}},
        {LKS_OP_SWIGLU, .size = {1, 1, 80000, 0, 0}},
        {LKS_OP_ATTENTION, .size = {1, 400, 1, 2, 4}, .types = ALL_BF16},
        {LKS_OP_ATTENTION_GRAD, .size = {1, 400, 1, 2, 4}},
        {LKS_OP_ATTENTION_GRAD, .size = {2, 70, 2, 2, 16}, .types = ALL_BF16, .ragged = true},
    };
    trial start, alone, shared;
    trial_make(&start, recipes[_i]);
    trial_copy(&alone, &start);
    trial_run(&alone, 1, true);
    for (int32_t threads = 2; threads <= 7; threads += 5) {
        trial_copy(&shared, &start);
        trial_run(&shared, threads, false);
        assert_same_bits(&shared, &alone);
        trial_free(&shared);
    }
    if (recipes[_i].values == ORDINARY)
        judge_fast(recipes[_i]);
    trial_free(&start);
    trial_free(&alone);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_dot_product_rounds_once, 0, 2);
    tcase_add_loop_test(tests, many_lost_terms_can_decide_the_rounding, 0, 2);
    tcase_add_loop_test(tests, cancellation_anywhere_in_a_long_line_is_seen, 0, 2);
    tcase_add_test(tests, each_block_is_rounded_apart_and_added_as_an_integer);
    tcase_add_loop_test(tests, only_a_contribution_over_the_limit_is_refused, 0, 2);
    tcase_add_test(tests, a_fast_gradient_has_no_limit_and_keeps_its_nans);
    tcase_add_test(tests, the_maximum_skips_nans_and_is_never_minus_zero);
    tcase_add_test(tests, a_later_position_cannot_reach_an_earlier_one);
    tcase_add_loop_test(tests, a_long_sum_of_squares_keeps_its_accuracy, 0, 2);
    tcase_add_loop_test(tests, threads_and_instruction_sets_change_no_bit, 0, 12);
}
