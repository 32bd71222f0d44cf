/* The case that is made for a launch of real size. */
#include "allocation.h"
#include "flawed.h"
#include "kinds/kernel_describe.h"
#include "sizes.h"

#include <lockstep/operations.h>
#include <stdlib.h>
#include <string.h>

typedef struct real_launch {
    lks_op op;
    const char *letters;
    int64_t extents[5];
    bool ragged;
    const char *has; /* a part of its description */
} real_launch;

/* clang-format off */
static const real_launch real_launches[] = {
    {LKS_OP_LINEAR, "RTKN", {4, 8192, 16384, 128256}, false, "\"period\":[4,11,11]"},
    {LKS_OP_LINEAR, "RTKN", {1, 8, 8, 8}, false, "\"cost\":913"},
    {LKS_OP_ATTENTION_GRAD, "RTQKS", {2, 8192, 4096, 1024, 64}, false, "\"period\":[1,8192,128]"},
    {LKS_OP_ATTENTION, "RTQKS", {64, 8192, 4096, 1024, 64}, true, "\"period\":[3,7,384]"},
    {LKS_OP_ROTARY, "RTWD", {1, 32768, 16384, 128}, false, "\"period\":[1,11,1408]"},
    {LKS_OP_EMBEDDING, "RTVW", {2, 8192, 128256, 4096}, false, "\"bound\":128256"},
    {LKS_OP_RMSNORM_GRAD, "RTW", {2, 32768, 16384}, false, "\"period\":[2,32768,16]"},
    {LKS_OP_RMSNORM_GRAD, "RTW", {4, 32768, 3584}, true, "\"values\":\"counts\""},
    {LKS_OP_ATTENTION_GRAD, "RTQKS", {1, 32768, 16384, 1024, 256}, false, "\"period\":[1,32768,128],\"factor\":8"},
    {LKS_OP_RANDOM_NORMAL, "n", {525336576}, false, "\"sampled\":true"},
    {LKS_OP_ADAMW_CLIPPED, "n", {525336576}, false, "\"features\":[\"fused\"]"},
    {LKS_OP_SUM_SQUARES, "n", {525336576}, false, "\"type\":\"total\""},
    {LKS_OP_CONVERT, "=", {525336576}, false, "\"values\":\"bits\""}};
/* clang-format on */

static lks_operand real_operand(const real_launch *real, const lks_operand_form *form)
{
    static const lks_type types[] = {LKS_BF16, LKS_BF16, LKS_F32, LKS_I32,
                                     LKS_I64,  LKS_I64,  LKS_I64};
    int64_t shape[LKS_MAX_RANK] = {0};
    const size_t rank = strlen(form->shape);
    for (size_t axis = 0; axis < rank; axis++) {
        const char *letter = strchr(real->letters, form->shape[axis]);
        shape[axis] = letter ? real->extents[letter - real->letters] : 1;
    }
    return lks_operand_dense(types[form->types], form->access, shape, (uint32_t)rank);
}

static json_t *describe(const real_launch *real)
{
    const lks_operation *operation = lks_operation_of(real->op);
    lks_operand operands[LKS_MAX_OPERANDS];
    int64_t lengths[64];
    for (size_t row = 0; row < LKS_COUNT(lengths); row++)
        lengths[row] = 4 + (int64_t)row % 3;
    const lks_launch made = {sizeof made,
                             real->op,
                             LKS_EXACT,
                             {{0.5F}, {128}},
                             real->ragged ? lengths : NULL,
                             operands,
                             lks_operation_operand_count(operation),
                             {0}};
    for (uint32_t i = 0; i < made.operand_count; i++)
        operands[i] = real_operand(real, &operation->operands[i]);
    return lks_kernel_describe(&made);
}

static lks_status describe_and_drop(void *real, lks_error *error)
{
    json_t *description = describe(real);
    json_decref(description);
    return description ? LKS_OK : lks_fail_memory(error);
}

/* Jansson's allocations can fail on purpose only if they pass through this program. */
static void *allocate(size_t bytes)
{
    return malloc(bytes);
}

START_TEST(a_real_launch_gets_a_small_core)
{
    char text[4096] = "";
    json_t *description = describe(&real_launches[_i]);
    (void)json_dumpb(description, text, sizeof text - 1, JSON_COMPACT);
    assert_holds(text, real_launches[_i].has);
    ck_assert(lks_kernel_repeats(description) == (strstr(text, "period") != NULL));
    json_decref(description);
    json_set_alloc_funcs(allocate, free);
    fail_each_allocation(describe_and_drop, (void *)&real_launches[_i]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_real_launch_gets_a_small_core, 0, LKS_COUNT(real_launches));
}
