#include "testing.h"

#include <lockstep/compare.h>
#include <lockstep/operand.h>
#include <math.h>

/* In two pieces, as a file would be. The message is "" if they pass. */
static lks_error judge(lks_type type, lks_allowance allowed, const void *got, const void *expected)
{
    lks_error error = {""};
    lks_comparison comparison = {.type = type, .allowed = allowed};
    const uint64_t size = lks_type_bytes(type);
    lks_compare_more(&comparison, got, expected, 0);
    lks_compare_more(&comparison, got, expected, 1);
    lks_compare_more(&comparison, (const char *)got + size, (const char *)expected + size, 3);
    const lks_status status = lks_compare_verdict(&comparison, "t", (int64_t[]){2, 2}, 2, &error);
    ck_assert_int_eq(status, error.message[0] ? LKS_REJECTED : LKS_OK);
    return error;
}

#define SAYS(text, ...)                                                                            \
    do {                                                                                           \
        const lks_error said = judge(__VA_ARGS__);                                                 \
        ck_assert_str_eq(said.message, text);                                                      \
    } while (0)

/* NUM-2 */
START_TEST(bits_are_compared_with_one_nan_and_two_zeros)
{
    const lks_allowance bits = {0};
    SAYS("", LKS_F32, bits, (float[]){NAN, 1, 2, 3}, (float[]){-NAN, 1, 2, 3});
    SAYS("t[1, 0] is 0x80000000 (-0), expected 0x00000000 (0), 0 ulps apart; 2 of 4 elements are "
         "wrong",
         LKS_F32, bits, (float[]){1, 1, -0.0F, 3}, (float[]){1, 1, 0, 4});
    SAYS("t[0, 1] is 0x7fc0 (nan), expected 0x3f80 (1); 1 of 4 elements is wrong", LKS_BF16, bits,
         (uint16_t[]){0xff81, 0xffff, 0, 0}, (uint16_t[]){0x7fc0, 0x3f80, 0, 0});
    SAYS("t[1, 1] is 0x8001 (-9.18354962e-41), expected 0x0001 (9.18354962e-41), 2 ulps apart; 1 "
         "of 4 elements is wrong",
         LKS_BF16, bits, (uint16_t[]){0, 0, 0, 0x8001}, (uint16_t[]){0, 0, 0, 1});
    const lks_allowance ignored = {true, 100, 0, 0};
    SAYS("t[0, 0] is 0xffffffff (-1), expected 0x00000000 (0), 1 unit apart; 1 of 4 elements is "
         "wrong",
         LKS_I32, ignored, (int32_t[]){-1, 0, 0, 0}, (int32_t[4]){0});
    SAYS("t[0, 1] is 0x0000000000000007 (7), expected 0x0000000000000000 (0), 7 units apart; 1 of "
         "4 elements is wrong",
         LKS_I64, ignored, (int64_t[]){0, 7, 0, 0}, (int64_t[4]){0});
    SAYS("t[0, 1] is 0xff (255), expected 0x00 (0), 255 units apart; 1 of 4 elements is wrong",
         LKS_U8, bits, (uint8_t[]){0, 255, 0, 0}, (uint8_t[4]){0});
}
END_TEST

/* NUM-45 */
START_TEST(values_are_compared_by_element_or_by_norm)
{
    const lks_allowance near = {true, 0.5, 0.125, 0}, norm = {true, 0, 0, 0.25};
    const float expected[] = {0, 4, INFINITY, 3};
    SAYS("", LKS_F32, near, (float[]){-0.5F, 5, INFINITY, 3}, expected);
    SAYS("t[1, 0] is 0x3f800000 (1), expected 0x7f800000 (inf), 1073741824 ulps apart; NUM-45 "
         "allows an error of 0.5; 2 of 4 elements are wrong",
         LKS_F32, near, (float[]){0, 4, 1, NAN}, expected);
    SAYS("", LKS_F32, norm, (float[]){0.75F, 5, INFINITY, 3}, expected);
    SAYS("t[0, 1] is 0x40c00000 (6), expected 0x40800000 (4), 4194304 ulps apart; the tensor's "
         "relative error is 0.49, and NUM-45 allows 0.25",
         LKS_F32, norm, (float[]){1, 6, INFINITY, 4}, expected);
    ck_assert(strstr(judge(LKS_F32, norm, (float[]){0, 0, 0, 1}, (float[4]){0}).message, "is inf"));
}
END_TEST

/* NUM-58, for a first operand of [4, 25, 400]. */
START_TEST(each_launch_has_its_row_of_the_table)
{
    static const struct {
        lks_op op;
        lks_type type;
        double largest, unit, absolute, relative;
    } rows[] = {{LKS_OP_ADD, LKS_BF16, 8, 1, 0x1p-126, 0},
                {LKS_OP_ROTARY, LKS_F32, 0.5, 1, 0x1p-19, 0},
                {LKS_OP_SWIGLU, LKS_BF16, 8, 1, 0x1p-16, 0x1p-7},
                {LKS_OP_LINEAR, LKS_F32, 8, 1, 20 * 0x1p-17, 0},
                {LKS_OP_LINEAR, LKS_F32, 8, 0.25, 0x1p-14, 0},
                {LKS_OP_SUM, LKS_F32, 8, 1, 10 * 0x1p-17, 0},
                {LKS_OP_SUM_SQUARES, LKS_F32, 8, 1, 200 * 0x1p-17, 0},
                {LKS_OP_ATTENTION, LKS_F32, 8, 1, 0x1p-13, 0},
                {LKS_OP_ATTENTION_GRAD, LKS_BF16, 8, 1, 0x1p-3, 0x1p-7}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        const lks_operand operands[] = {
            lks_operand_dense(rows[i].type, LKS_READ, (int64_t[]){4, 25, 400}, 3),
            {.type = rows[i].type, .access = LKS_WRITE}};
        lks_launch launch = {sizeof launch, rows[i].op, LKS_FAST, .operands = operands};
        const lks_allowance got = lks_launch_allowance(&launch, 1, rows[i].largest, rows[i].unit);
        ck_assert_msg(got.by_value && got.absolute == rows[i].absolute &&
                          got.relative == rows[i].relative,
                      "row %zu", i);
        launch.profile = LKS_EXACT;
        ck_assert(!lks_launch_allowance(&launch, 1, 1, 1).by_value);
    }
    const lks_launch draw = {sizeof draw, LKS_OP_RANDOM_NORMAL, LKS_FAST, .operand_count = 1};
    ck_assert(!lks_launch_allowance(&draw, 0, 1, 1).by_value);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, bits_are_compared_with_one_nan_and_two_zeros);
    tcase_add_test(tests, values_are_compared_by_element_or_by_norm);
    tcase_add_test(tests, each_launch_has_its_row_of_the_table);
}
