/* Kernel cases that repeat a core, or are sampled. */
#include "changed_port.h"
#include "cpu_port.h"
#include "kinds/kernel_describe.h"
#include "sizes.h"

#include <lockstep/operations.h>
#include <string.h>

/* clang-format off */
#define RANDOM CASE("random_normal", "'real':[1],'whole':[5,6],", \
    OPERAND("y", "write", "f32", SHAPES("[1000]", "[7]")))
#define SUM_SQUARES CASE("sum_squares", "", \
    OPERAND("gradient", "read", "gradient", SHAPES("[300007]", "[61]") ",'values':'counts'") "," \
    OPERAND("total", "accumulate", "total", "'mean':0"))
#define DENSE_SQUARES(factor) CASE("sum_squares", "", \
    OPERAND("gradient", "read", "gradient", SHAPES("[244]", "[61]") ",'values':'counts'") "," \
    OPERAND("total", "accumulate", "total", "'mean':0,'factor':" factor))
#define HEADS(name, access, width, period, rest) \
    OPERAND(name, access, "f32", SHAPES("[1,5," width "]", "[1,5," period "]") "" rest)
#define GROUP(factor) CASE("attention_grad", "'real':[0.5],'whole':[3],", \
    HEADS("do", "read", "24", "6", "") "," HEADS("q", "read", "24", "6", "") "," \
    HEADS("k", "read", "6", "3", "") "," HEADS("v", "read", "6", "3", "") "," \
    HEADS("o", "read", "24", "6", "") "," HEADS("stats", "read", "16", "4", "") "," \
    HEADS("dq", "write", "24", "6", "") "," HEADS("dk", "write", "6", "3", ",'factor':" factor) "," \
    HEADS("dv", "write", "6", "3", ",'factor':2"))
#define BROADCAST(strides) CASE("convert", "'sampled':true,", \
    OPERAND("x", "read", "f32", SHAPES("[50,9]", "[3,9]") ",'strides':" strides) "," \
    OPERAND("y", "write", "bf16", SHAPES("[50,9]", "[3,9]")))
#define VIEW(strides) CASE("convert", "", \
    OPERAND("x", "read", "f32", SHAPES("[4,1,20,9]", "[3,1,7,5]") ",'strides':" strides) "," \
    OPERAND("y", "write", "f32", SHAPES("[4,1,20,9]", "[3,1,7,5]")))
/* clang-format on */

/* CNF-34 */
START_TEST(every_element_of_a_repeated_result_is_judged)
{
    const lks_conform_options options = changed_options(LINEAR("'shift':1,", "0"));
    expect_profiles(options, NULL, NULL);
    port.does = SPOILS;
    for (port.element = 0; port.element < 84; port.element++)
        expect_profiles(options, "is 0x429a0000 (77)", "is 0x429a0000 (77)");
    port.element = 83;
    expect_profiles(options,
                    "y[2, 3, 6] is 0x429a0000 (77), but y[0, 0, 0], which has the same inputs, is",
                    "y[2, 3, 6] is furthest");
}
END_TEST

START_TEST(copies_may_round_differently_in_fast_numerics_alone)
{
    port.does = NUDGES;
    port.element = 83;
    expect_profiles(changed_options(LINEAR("", "4e-6")), "has the same inputs", NULL);
    expect_profiles(changed_options(LINEAR("", "-4e-6")), "has the same inputs", NULL);
    expect_profiles(changed_options(LINEAR("", "-0.01")), "has the same inputs",
                    "y[2, 3, 6] is furthest");
}
END_TEST

static const struct {
    const char *line;
    int64_t element;
    const char *says;
} spoiled[] = {
    /* CNF-34 */
    {EMBEDDING(""), (3 * 3000 + 8) * 67 + 66, "y[3, 8, 66] is"},
    {EMBEDDING(""), (3 * 3000 + 9) * 67, "y[3, 9, 0] is 0x429a (77), but padding gets +0"},
    {ACCUMULATE(""), 280000, "y[280000] is"},
    {FILL("", SHAPES("[5,3]", "[2,2]")), 14, "y[4, 2] is 0x4d (77), but y[0, 0]"},
    /* CNF-35 */
    {RANDOM, 6, "y[6] is"},
    {RANDOM, 999, "y[999] is 0x1.34p+6, expected"},
    /* CNF-36 */
    {EMBEDDING("'sampled':true,"), (3 * 3000 + 8) * 67, "y[3, 8, 0] is"},
    {EMBEDDING("'sampled':true,"), 4 * 3000 * 67 - 1, "y[3, 2999, 66] is"},
    {FILL("'sampled':true,", SHAPES("[70000000]", "[7]")), (1 << 24) - 1, "y[16777215] is"},
    {LINEAR("'sampled':true,", "0"), 83, "y[2, 3, 6] is"},
    {BROADCAST("[0,1]"), 449, "y[49, 8] is"},
    /* CNF-59: dense, with axes swapped, with gaps, and repeating one element. */
    {VIEW("[180,0,9,1]"), 719, "y[3, 0, 19, 8] is"},
    {VIEW("[9,5,36,1]"), 719, "y[3, 0, 19, 8] is"},
    {VIEW("[1,5,120,6]"), 719, "y[3, 0, 19, 8] is"},
    {VIEW("[0,0,0,0]"), 719, "y[3, 0, 19, 8] is"}};

START_TEST(a_wrong_element_is_named_wherever_it_lies)
{
    const lks_conform_options options = changed_options(spoiled[_i].line);
    expect_profiles(options, NULL, NULL);
    port.does = SPOILS;
    port.element = spoiled[_i].element;
    expect_profiles(options, spoiled[_i].says, spoiled[_i].says);
}
END_TEST

/* CNF-36: what the memory held must not be taken for ids. */
START_TEST(a_sample_passes_whatever_new_memory_holds)
{
    lks_conform_options options = changed_options(EMBEDDING_OF("'sampled':true,"));
    options.settings = (const char *[]){"poison=1"};
    options.setting_count = 1;
    expect_profiles(options, NULL, NULL);
}
END_TEST

/* CNF-35 */
START_TEST(a_long_sum_of_squares_needs_its_last_element)
{
    const lks_conform_options options = changed_options(SUM_SQUARES);
    expect_profiles(options, NULL, NULL);
    port.does = DROPS_THE_LAST;
    expect_profiles(options, "total[", "total[");
}
END_TEST

/* CNF-35 */
START_TEST(a_sum_over_copies_is_a_multiple_of_the_core_s)
{
    expect_profiles(changed_options(GROUP("2")), NULL, NULL);
    expect_profiles(changed_options(GROUP("1")), "dk[", "dk[");
    expect_profiles(changed_options(GROUP("3")), "a power of two", "a power of two");
    expect_profiles(changed_options(DENSE_SQUARES("4")), "of a float operand", NULL);
    expect_profiles(changed_options(DENSE_SQUARES("2")), "of a float operand", "total[");
}
END_TEST

static const char *const malformed[][2] = {
    {FILL("", SHAPES("[5]", "[6]")), "the period of y does not fit its shape"},
    {FILL("", SHAPES("[5]", "[0]")), "the period of y does not fit its shape"},
    {FILL("", SHAPES("[5,5]", "[5]")), "the period of y does not fit its shape"},
    {FILL("", SHAPES("[2000000,2000000]", "[5,5]")), "the period of y does not fit its shape"},
    {BROADCAST("[8,1]"), "its strides be those of a dense tensor"},
    {BROADCAST("[18,2]"), "its strides be those of a dense tensor"},
    {VIEW("[1,0,10,4]"), "its strides be those of a dense tensor"},
    {CASE("convert", "",
          OPERAND("x", "read", "f32", SHAPES("[0,9]", "[0,5]") ",'strides':[9,1]") "," OPERAND(
              "y", "write", "f32", SHAPES("[0,9]", "[0,5]"))),
     "its strides be those of a dense tensor"},
    {FILL("'times':0,", "'shape':[5]"), "times is at least 1"},
    {FILL("'times':2,", SHAPES("[9]", "[5]")), "goes with no period"},
    {FILL("'times':2,'queued':1,", "'shape':[5]"), "goes with no period"},
    {FILL("'times':2,'reuse':'copy',", "'shape':[5]"), "goes with no period"},
    {FILL("'changed':'value',", "'shape':[5]"), "changed, sizes and first_times need reuse"},
    {FILL("'offset':4096,'across':'x',", "'shape':[5]"), "across names no operand"},
    {CASE("linear", "'offset':4096,'across':'bias',",
          OPERAND("x", "read", "f32", "'shape':[1,2,3]") "," OPERAND(
              "w", "read", "f32", "'shape':[4,3]") ","
                                                   "{'name':'bias','type':'absent'}," OPERAND(
                                                       "y", "write", "f32", "'shape':[1,2,4]")),
     "across names no operand"},
    {FILL("'two_streams':true,", "'shape':[5]"), "two_streams needs times"},
    {FILL("'first_times':2,", "'shape':[5]"), "changed, sizes and first_times need reuse"},
    {FILL("'reuse':'copy','first_times':0,", "'shape':[5]"), "first_times is at least 1"},
    {FILL("'reuse':'copy','changed':'y',", "'shape':[5]"),
     "names no scalar or optional operand of fill"},
    {FILL("", SHAPES("[-5]", "[5]")), "is not a list of at most 4 extents"},
    {FILL("", "'shape':[1,1,1,1,1]"), "is not a list of at most 4 extents"},
    {FILL("'lengths':['a'],", "'shape':[5]"), "is not a list of"},
    {FILL("'lengths':[1],", SHAPES("[70000000]", "[5]")), "at most 2^26 rows"},
    {FILL("'whole':[300],", SHAPES("[9]", "[5]")), "300 does not fit in u8"},
    {FILL("'reuse':'twice',", "'shape':[5]"), "not one of none|copy|launch"}};

START_TEST(a_malformed_size_fails_its_case)
{
    expect_profiles(changed_options(malformed[_i][0]), malformed[_i][1], malformed[_i][1]);
}
END_TEST

/* ---- Every result of every operation ---- */

static uint32_t spoiled_operand;

static lks_status spoil_the_last_element(lks_device *device, lks_stream *stream,
                                         const lks_launch *given, lks_error *error)
{
    LKS_TRY(lks_cpu_port()->launch(device, stream, given, error));
    if (spoiled_operand >= given->operand_count) /* the attention before its gradient */
        return LKS_OK;
    const lks_operand *result = &given->operands[spoiled_operand];
    const lks_operand last = element_of(result, LKS_WRITE, lks_operand_elements(result) - 1);
    const lks_launch fill = {sizeof fill,  LKS_OP_FILL,       given->profile,
                             {{777}, {0}}, .operands = &last, .operand_count = 1};
    return lks_cpu_port()->launch(device, stream, &fill, error);
}

/* Just large enough to repeat. */
static json_t *describe_repeating(lks_op op)
{
    static const lks_type types[] = {LKS_BF16, LKS_BF16, LKS_F32, LKS_I32, LKS_F32,
                                     LKS_F32,  LKS_F32,  LKS_I32, LKS_F32};
    const int64_t extents[128] = {
        ['R'] = 260,
        ['T'] = 2,
        ['W'] = 2048,
        ['Q'] = 2048,
        ['K'] = op >= LKS_OP_DISPATCH && op < LKS_OP_GROUPED_LINEAR ? 2 : 1024,
        ['P'] = 4096,
        ['N'] = 16,
        ['D'] = 128,
        ['S'] = 32,
        ['V'] = op == LKS_OP_CROSS_ENTROPY ? 2100 : 600,
        ['H'] = 16,
        ['M'] = 520,
        ['E'] = 2,
        ['C'] = 1,
        ['1'] = 1,
        ['.'] = 1,
        ['='] = 1100000,
        ['n'] = 1100000};
    const lks_operation *operation = lks_operation_of(op);
    lks_operand operands[LKS_MAX_OPERANDS];
    lks_launch made = {sizeof made,
                       op,
                       LKS_FAST,
                       {{0.5F, 0.5F, 0.5F, 0.5F, 0.5F, 0.5F, 0.5F, 0.5F}, {0}},
                       .operands = operands,
                       .operand_count = lks_operation_operand_count(operation)};
    if (operation->flags & LKS_TAKES_LIMIT)
        made.scalars.whole[0] = INT64_MAX;
    else if (operation->tolerance == LKS_TOLERANCE_ATTENTION)
        made.scalars.whole[0] = extents['D'];
    else if (op == LKS_OP_DISPATCH)
        made.scalars.whole[0] = extents['K'];
    for (uint32_t i = 0; i < made.operand_count; i++) {
        const lks_operand_form *form = &operation->operands[i];
        int64_t shape[LKS_MAX_RANK] = {0};
        for (size_t axis = 0; form->shape[axis]; axis++)
            shape[axis] = extents[(int)form->shape[axis]];
        operands[i] = lks_operand_dense(types[form->types], form->access, shape,
                                        (uint32_t)strlen(form->shape));
    }
    return lks_kernel_describe(&made);
}

/* CNF-34: no bound may leave a result's later copies unjudged. */
START_TEST(each_repeated_result_is_judged_to_its_end_in_fast_numerics)
{
    json_t *description = describe_repeating((lks_op)_i);
    json_object_update_new(description, json_pack("{ss s[s] s[s]}", "name", "chapter/topic/a",
                                                  "profiles", "fast", "rules", "CNF-34"));
    char line[4096] = "";
    (void)json_dumpb(description, line, sizeof line - 1, JSON_COMPACT);
    lks_port_table table = *lks_cpu_port();
    table.launch = spoil_the_last_element;
    const lks_conform_options options = options_with(&table, line);
    const json_t *operands = json_object_get(description, "operands");
    for (spoiled_operand = 0; spoiled_operand < json_array_size(operands); spoiled_operand++) {
        const json_t *operand = json_array_get(operands, spoiled_operand);
        if (!json_object_get(operand, "period") ||
            strcmp(lks_field_text(operand, "access", ""), "read") == 0)
            continue;
        lks_report *report = must_report(options);
        assert_first(report, LKS_WRONG, "a",
                     _i == LKS_OP_RANDOM_NORMAL ? "0x1.848p+9" : " is furthest");
        assert_holds(report->results[0].message, lks_field_text(operand, "name", ""));
        lks_report_free(report);
    }
    json_decref(description);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_element_of_a_repeated_result_is_judged);
    tcase_add_test(tests, copies_may_round_differently_in_fast_numerics_alone);
    tcase_add_loop_test(tests, a_wrong_element_is_named_wherever_it_lies, 0, LKS_COUNT(spoiled));
    tcase_add_test(tests, a_sample_passes_whatever_new_memory_holds);
    tcase_add_test(tests, a_long_sum_of_squares_needs_its_last_element);
    tcase_add_test(tests, a_sum_over_copies_is_a_multiple_of_the_core_s);
    tcase_add_loop_test(tests, each_repeated_result_is_judged_to_its_end_in_fast_numerics,
                        LKS_OP_FILL, LKS_OP_END);
    tcase_add_loop_test(tests, a_malformed_size_fails_its_case, 0, LKS_COUNT(malformed));
}
