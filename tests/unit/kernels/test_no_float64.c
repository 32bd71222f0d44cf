/* NUM-75. The inline headers that a kernel needs compile where float64 may not even be named. */
#include "testing.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wdouble-promotion"
#pragma GCC diagnostic error "-Wfloat-conversion"
#pragma GCC poison double double_t
#define LKS_NO_FLOAT64
#include <lockstep/launch_check.h>
#include <lockstep/scalar.h>
#include <lockstep/wide.h>
#pragma GCC diagnostic pop

/* The bits of a * b + c * d, rounded once. */
static uint32_t rounded(float a, float b, float c, float d)
{
    int64_t total[LKS_WIDE_WORDS] = {0};
    lks_wide_add_product(total, a, b);
    lks_wide_add_product(total, c, d);
    return lks_canonical_bits(lks_wide_to_float(total));
}

/* NUM-5, NUM-7 */
START_TEST(a_total_rounds_to_float32_by_integers_at_every_edge)
{
    const float least = 0x1p-149F, most = 0x1.fffffep127F;
    ck_assert_uint_eq(rounded(1, 1, 0x1p-24F, 1), 0x3f800000); /* a tie, down to even */
    ck_assert_uint_eq(rounded(1, 1, 0x3p-24F, 1), 0x3f800002); /* and up */
    ck_assert_uint_eq(rounded(0x1.001p0F, 0x1.001p0F, least, least), 0x3f801001); /* over a tie */
    ck_assert_uint_eq(rounded(-2, 1, 0x1p-25F, 1), 0xc0000000); /* into the next binade */
    ck_assert_uint_eq(rounded(least, -0.5F, 0, 0), 0);          /* an underflow is +0 */
    ck_assert_uint_eq(rounded(least, -0.5F, -least, least), 0x80000001);
    ck_assert_uint_eq(rounded(least, 1.5F, 0, 0), 2);
    ck_assert_uint_eq(rounded(least, least, 0, 0), 0);
    ck_assert_uint_eq(rounded(0x1p-126F, 1, least, -0.5F), 0x00800000); /* up to the least normal */
    ck_assert_uint_eq(rounded(most, 1, 0x1.fffffep102F, 1), 0x7f7fffff);
    ck_assert_uint_eq(rounded(most, 1, 0x1p103F, 1), 0x7f800000);
    ck_assert_uint_eq(rounded(most, -most, 0, 0), 0xff800000);
    ck_assert_uint_eq(rounded(INFINITY, 1, INFINITY, -1), 0x7fc00000);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_total_rounds_to_float32_by_integers_at_every_edge);
}
