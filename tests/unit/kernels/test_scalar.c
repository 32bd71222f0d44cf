/* The float32 functions and the exact total, against the rules' text and against MPFR. */
#include "oracle.h"
#include "sizes.h"

#include <float.h>
#include <lockstep/wide.h>

#define ASSERT_BITS(got, wanted)                                                                   \
    ck_assert_uint_eq(lks_canonical_bits(got), lks_canonical_bits(wanted))

static const float edges[] = {0.0F,      -0.0F,   INFINITY,  -INFINITY,      NAN,
                              FLT_MAX,   FLT_MIN, 0x1p-149F, 0x1.6a09e6p-1F, 0x1.6a09e4p-1F,
                              1.0F,      89.0F,   -104.0F,   0x1.62e42ep6F,  0x1.62e43p6F,
                              -103.972F, -87.4F,  0x1p15F,   0x1.fffffep14F, -0x1p15F};

/* Calls `check` on the edges, and on floats that are spread evenly over all bit patterns. */
static void for_floats(bool (*check)(float x))
{
    for (size_t i = 0; i < LKS_COUNT(edges); i++)
        ck_assert_msg(check(edges[i]), "wrong at %a", edges[i]);
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += long_run() ? 31 : 8191) {
        if (!check(lks_float_from_bits((uint32_t)bits)))
            ck_abort_msg("wrong at %a", lks_float_from_bits((uint32_t)bits));
    }
}

/* The C library's float64 result is within 2^-28 of a float's last place. */
static bool is_near(float got, double wanted, double places)
{
    if (!isfinite((float)wanted) || wanted == 0)
        return lks_canonical_bits(got) == lks_canonical_bits((float)wanted);
    return fabs(got - wanted) <= places * fmax(ldexp(1, ilogb(wanted) - 23), 0x1p-149);
}

static bool exp_is_right(float x)
{
    return lks_canonical_bits(lks_expf(x)) == lks_canonical_bits(oracle_exp(x)) &&
           is_near(lks_expf(x), exp((double)x), 1.1);
}

static bool log_is_right(float x)
{
    return lks_canonical_bits(lks_logf(x)) == lks_canonical_bits(oracle_log(x)) &&
           is_near(lks_logf(x), log((double)x), 1);
}

/* NUM-8, NUM-9 */
START_TEST(exp_and_log_follow_their_rules_and_are_accurate)
{
    for_floats(exp_is_right);
    for_floats(log_is_right);
    ASSERT_BITS(lks_expf(0.0F), 1.0F);
    ASSERT_BITS(lks_logf(1.0F), 0.0F);
}
END_TEST

/* NUM-2 */
START_TEST(all_nans_compare_equal_and_zeros_do_not)
{
    ck_assert_uint_eq(lks_canonical_bits(lks_float_from_bits(0xff800001)), 0x7fc00000);
    ck_assert_uint_eq(lks_canonical_bits(-INFINITY), 0xff800000);
    ck_assert_uint_eq(lks_canonical_bits(-0.0F), 0x80000000);
}
END_TEST

/* NUM-3 */
START_TEST(every_bf16_and_its_ties_round_to_nearest_even)
{
    static const uint32_t tails[] = {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff};
    for (uint32_t high = 0; high <= 0xffff; high++) {
        bool right = lks_float_bits(lks_bf16_to_float((uint16_t)high)) == high << 16;
        for (size_t i = 0; i < LKS_COUNT(tails); i++) {
            const float x = lks_float_from_bits(high << 16 | tails[i]);
            right = right && lks_bf16_from_float(x) == oracle_bf16(x);
        }
        if (!right)
            ck_abort_msg("wrong near %#x", high);
    }
}
END_TEST

static bool units_are_right(float x)
{
    int64_t got, wanted;
    const int64_t limit = lks_float_bits(x) % 2 ? INT64_MAX : 1000;
    return lks_fixed_from_float(x, limit, &got) == oracle_units(x, limit, &wanted) && got == wanted;
}

/* NUM-6 */
START_TEST(fixed_point_rounds_to_nearest_even_both_ways)
{
    for_floats(units_are_right);
    int64_t units;
    ck_assert(lks_fixed_from_float(0x2.8p-48F, 2, &units) && units == 2);
    ck_assert(lks_fixed_from_float(-0x3.8p-48F, 4, &units) && units == -4);
    ck_assert(!lks_fixed_from_float(-0x3.8p-48F, 3, &units) && units == 0);
    /* Just above a tie, by less than float64 can hold. */
    ASSERT_BITS(lks_fixed_to_float((1LL << 62) + (1LL << 38) + 1), 0x1.000002p14F);
    ASSERT_BITS(lks_fixed_to_float((1LL << 62) + (1LL << 38)), 0x1p14F);
    ASSERT_BITS(lks_fixed_to_float(INT64_MIN), -0x1p15F);
}
END_TEST

/* NUM-10: the known answers of Random123. */
START_TEST(threefry_gives_the_published_answers)
{
    static const uint64_t known[][4] = {
        {0, 0, 0x6b200159, 0x99ba4efe},
        {UINT64_MAX, UINT64_MAX, 0x1cb996fc, 0xbb002be7},
        {0x0370734413198a2e, 0x85a308d3243f6a88, 0xc4923a9c, 0x483df7a0}};
    for (size_t i = 0; i < LKS_COUNT(known); i++) {
        const lks_word_pair x = lks_threefry(known[i][0], known[i][1]);
        ck_assert_uint_eq(x.low, known[i][2]);
        ck_assert_uint_eq(x.high, known[i][3]);
    }
}
END_TEST

/* NUM-11 */
START_TEST(a_key_is_threefry_of_the_names_hash)
{
    static const struct {
        const char *name;
        uint64_t hash;
    } known[] = {{"", 0xcbf29ce484222325},
                 {"foobar", 0x85944171f73967e8},
                 {"\xe9", (0xcbf29ce484222325 ^ 0xe9) * 0x100000001b3}};
    for (size_t i = 0; i < LKS_COUNT(known); i++) {
        const lks_word_pair x = lks_threefry(1ULL << 40 | 7, known[i].hash);
        ck_assert_uint_eq(lks_random_key(1ULL << 40 | 7, known[i].name),
                          x.low + ((uint64_t)x.high << 32));
    }
}
END_TEST

/* NUM-12. Each allowance is five standard errors. */
START_TEST(random_values_are_normal_and_independent)
{
    enum { COUNT = 200000 };
    const uint64_t key = lks_random_key(0, "layers.0"), other = lks_random_key(0, "layers.1");
    double under[7] = {0}, with_next = 0, with_other = 0;
    for (uint64_t i = 0; i < COUNT; i++) {
        const float x = lks_random_normal(key, i);
        if (x != oracle_normal(key, i))
            ck_abort_msg("element %d departs from the rule", (int)i);
        for (int bound = -3; bound <= 3; bound++)
            under[bound + 3] += x < (float)bound;
        with_next += x * lks_random_normal(key, i + 1);
        with_other += x * lks_random_normal(other, i);
    }
    for (int bound = -3; bound <= 3; bound++) {
        const double p = erfc(-bound / sqrt(2)) / 2;
        ck_assert_double_eq_tol(under[bound + 3], p * COUNT, 5 * sqrt(COUNT * p * (1 - p)));
    }
    ck_assert_double_eq_tol(with_next, 0, 5 * sqrt(COUNT));
    ck_assert_double_eq_tol(with_other, 0, 5 * sqrt(COUNT));
}
END_TEST

/* NUM-5, NUM-7. Terms go to three ranks, whose totals are then added word by word. */
START_TEST(totals_hold_sums_exactly_and_round_once)
{
    uint64_t random = 1;
    mpfr_t sum;
    mpfr_init2(sum, ORACLE_BITS);
    for (int round = 0; round < (long_run() ? 300000 : 3000); round++) {
        int64_t ranks[3][LKS_WIDE_WORDS] = {{0}}, all[LKS_WIDE_WORDS] = {0};
        int64_t wanted[LKS_WIDE_WORDS] = {0};
        float a[12], b[12];
        const int count = round % 12;
        mpfr_set_zero(sum, 1);
        for (int i = 0; i < count; i++) {
            a[i] = flavoured((flavour)(round % FLAVOURS), &random);
            b[i] = flavoured((flavour)(round % FLAVOURS), &random);
            lks_wide_add_product(ranks[i % 3], a[i], b[i]);
            lks_wide_carry(ranks[i % 3]);
            mpfr_add_d(sum, sum, (double)a[i] * b[i], MPFR_RNDN);
            oracle_term(a[i], b[i]);
        }
        oracle_result_into(wanted);
        for (int i = 0; i < LKS_WIDE_WORDS; i++)
            all[i] = ranks[0][i] + ranks[1][i] + ranks[2][i];
        ASSERT_BITS(lks_wide_to_float(all), mpfr_get_flt(sum, MPFR_RNDN) + 0.0F);
        const double rounded = lks_wide_to_double(all);
        ck_assert(mpfr_nan_p(sum) ? isnan(rounded) : rounded == mpfr_get_d(sum, MPFR_RNDN));
        lks_wide_carry(all);
        ck_assert_mem_eq(all, wanted, sizeof all);
    }
    mpfr_clear(sum);
}
END_TEST

/* NUM-7 */
START_TEST(the_least_bit_of_a_total_breaks_a_tie)
{
    int64_t total[LKS_WIDE_WORDS] = {0};
    lks_wide_add_product(total, -0x1p127F, 0x1p127F);
    lks_wide_add_product(total, -0x1p127F, 0x1p74F);
    ck_assert(lks_wide_to_double(total) == -0x1p254);
    lks_wide_add_product(total, -0x1p-149F, 0x1p-149F);
    ck_assert(lks_wide_to_double(total) == -0x1.0000000000001p254);
    lks_wide_add(total, INFINITY);
    ck_assert(lks_wide_to_double(total) == INFINITY);
    lks_wide_add(total, -INFINITY);
    ck_assert(isnan(lks_wide_to_double(total)));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, exp_and_log_follow_their_rules_and_are_accurate);
    tcase_add_test(tests, all_nans_compare_equal_and_zeros_do_not);
    tcase_add_test(tests, every_bf16_and_its_ties_round_to_nearest_even);
    tcase_add_test(tests, fixed_point_rounds_to_nearest_even_both_ways);
    tcase_add_test(tests, threefry_gives_the_published_answers);
    tcase_add_test(tests, a_key_is_threefry_of_the_names_hash);
    tcase_add_test(tests, random_values_are_normal_and_independent);
    tcase_add_test(tests, totals_hold_sums_exactly_and_round_once);
    tcase_add_test(tests, the_least_bit_of_a_total_breaks_a_tie);
}
