/* The float64 functions against MPFR. */
#include "oracle.h"
#include "sizes.h"

#include <float.h>
#include <lockstep/host_math.h>

typedef int (*true_function)(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t rounding);

/* The allowance is in units of the last place, or absolute if that is more. */
static void assert_near(double got, true_function function, double x, double places,
                        double absolute)
{
    mpfr_t truth;
    mpfr_init2(truth, 100);
    mpfr_set_d(truth, x, MPFR_RNDN);
    function(truth, truth, MPFR_RNDN);
    const double rounded = mpfr_get_d(truth, MPFR_RNDN);
    bool near = got == rounded || (isnan(got) && isnan(rounded));
    if (!near && isfinite(rounded) && rounded != 0) {
        mpfr_sub_d(truth, truth, got, MPFR_RNDN);
        near = fabs(mpfr_get_d(truth, MPFR_RNDN)) <=
               fmax(places * ldexp(1, ilogb(rounded) - 52), absolute);
    }
    mpfr_clear(truth);
    if (!near)
        ck_abort_msg("at %a: %a, not %a", x, got, rounded);
}

static double uniform(uint64_t *random)
{
    return (double)(int64_t)next_random(random) * 0x1p-63;
}

static int samples(void)
{
    return long_run() ? 2000000 : 10000;
}

/* NUM-13, NUM-14 */
START_TEST(exp_and_ln_are_accurate)
{
    static const double edges[] = {0,    -0.0, 1,      -1,     INFINITY, -INFINITY, NAN,      -746,
                                   -745, -720, 709.78, 709.79, DBL_MAX,  DBL_MIN,   0x1p-1074};
    uint64_t random = 2;
    for (int i = 0; i < samples(); i++) {
        const bool edge = i < (int)LKS_COUNT(edges);
        const double x = edge ? edges[i] : ldexp(uniform(&random), 9 - i % 16);
        const double y = edge ? edges[i] : ldexp(fabs(x), i % 2 ? i % 2000 - 1000 : 0);
        assert_near(lks_exp(x), mpfr_exp, x, 2, 0x1p-1074);
        assert_near(lks_ln(y), mpfr_log, y, 1, 0);
    }
}
END_TEST

/* NUM-15 */
START_TEST(sine_and_cosine_are_accurate_over_their_range)
{
    uint64_t random = 3;
    double sine, cosine;
    for (int i = 0; i < samples(); i++) {
        const double x = i % 5 ? ldexp(uniform(&random), 27 - i % 32) : i * (LKS_PI / 4);
        lks_sincos(x, &sine, &cosine);
        assert_near(sine, mpfr_sin, x, 0, 0x1p-51);
        assert_near(cosine, mpfr_cos, x, 0, 0x1p-51);
    }
    lks_sincos(0, &sine, &cosine);
    ck_assert(sine == 0 && cosine == 1);
    lks_sincos(LKS_PI, &sine, &cosine);
    ck_assert(cosine == -1);
    lks_sincos(0x1.000001p27, &sine, &cosine);
    ck_assert(isnan(sine) && isnan(cosine));
}
END_TEST

/* NUM-16 */
START_TEST(powers_square_and_multiply)
{
    const double b = 0.9, b2 = b * b, b4 = b2 * b2;
    ck_assert(lks_power(b, 7) == (b * b2) * b4);
    ck_assert(lks_power(b, -6) == 1 / (b2 * b4));
    ck_assert(lks_power(0, 0) == 1 && lks_power(0, 5) == 0 && lks_power(b, INT64_MAX) == 0);
    ck_assert(lks_power(-1, INT64_MIN) == 1);
}
END_TEST

/* NUM-13 to NUM-16 fix every bit. The digest comes from their text, worked in Python's floats. */
START_TEST(the_bits_are_those_of_the_rules)
{
    uint64_t digest = 0;
    for (int i = 1; i <= 2000; i++) {
        double values[] = {lks_exp((i - 1000) * 0.37), lks_ln(i * i * 0.013), 0, 0,
                           lks_power(0.999, i - 100)};
        lks_sincos((i - 1000) * 7919.3, &values[2], &values[3]);
        for (size_t j = 0; j < LKS_COUNT(values); j++) {
            uint64_t bits;
            memcpy(&bits, &values[j], sizeof bits);
            digest = (digest ^ bits) * 0x100000001b3;
            digest ^= digest >> 32;
        }
    }
    ck_assert_uint_eq(digest, 0x3910fef48ebab480);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, exp_and_ln_are_accurate);
    tcase_add_test(tests, sine_and_cosine_are_accurate_over_their_range);
    tcase_add_test(tests, powers_square_and_multiply);
    tcase_add_test(tests, the_bits_are_those_of_the_rules);
}
