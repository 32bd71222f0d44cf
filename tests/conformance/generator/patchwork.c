/* Large launches whose inputs are a patchwork (CNF-77). A kernel that a port keeps for large sizes
 * may look at the values of each line or tile, and one such launch shows it hundreds of kinds. */
#include "sized.h"

#include "sizes.h"

#include <ctype.h>
#include <lockstep/operations.h>
#include <string.h>

/* A prime, with room for each kind at each scale. A vector's patch holds a whole tile. */
enum { PATCHES = 263, VECTOR_PATCH = 8192 };

/* clang-format off */
/* The scale of an operand's largest patches. One that is not named keeps its values. */
static const struct { const char *operands, *scale; } largest[] = {
    {" x a b up v qkv lines ", "0x1p14"},
    {" gate gate_up logits ", "0x1p7"},
    {" q weight bias ", "4"}, {" k ", "1"},
    {" dy do dq dk dv addend dweights gradient first_moment ", "0x1p-8"},
    {" second_moment ", "0x1p-18"}};

#define ALONG(letter, op, size, types) {LKS_OP_##op, size, types, .patched = (letter)}
static const sized rows[] = {
    ALONG('T', CONVERT, "1x4200x4096", BF16 | WIDENED), ALONG('T', ACCUMULATE, "1x4200x4096", F32),
    ALONG('T', ADD, "1x4200x4096", BOTH_TYPES), ALONG('T', MULTIPLY, "1x4200x4096", BF16),
    ALONG('T', EMBEDDING_GRAD_WEIGHT, "1x4200x1024x32000", BF16),
    ALONG('T', LINEAR, "1x1100x2048x2048", BF16), ALONG('T', LINEAR, "1x300x8320x1024", BOTH_TYPES),
    ALONG('N', LINEAR, "1x300x1024x8320", BOTH_TYPES), ALONG('K', LINEAR, "1x300x4096x1024", BOTH_TYPES),
    ALONG('T', LINEAR_GRAD_INPUT, "1x1100x2048x2048", BF16), ALONG('T', LINEAR_GRAD_INPUT, "1x300x1024x8320", BOTH_TYPES),
    ALONG('K', LINEAR_GRAD_INPUT, "1x300x8320x1024", BOTH_TYPES), ALONG('N', LINEAR_GRAD_INPUT, "1x300x1024x4096", BOTH_TYPES),
    /* Routers; a bias; and a deep sum in more tiles than a chip has cores. */
    ALONG('T', LINEAR, "1x4200x4096x8", BOTH_TYPES), ALONG('T', LINEAR, "1x4200x2048x128", BOTH_TYPES),
    ALONG('T', LINEAR_GRAD_INPUT, "1x4200x4096x8", BF16), ALONG('K', LINEAR_GRAD_WEIGHT, "1x4200x4096x8", BF16),
    {LKS_OP_LINEAR, "1x4200x896x1152", BOTH_TYPES, ALL_LIVE, &with_bias, .patched = 'T'},
    ALONG('T', LINEAR, "1x1536x8192x1536", F32), ALONG('T', LINEAR_GRAD_INPUT, "1x1536x1536x8192", F32),
    ALONG('T', LINEAR_GRAD_WEIGHT, "1x2100x1024x1024", BOTH_TYPES),
    ALONG('N', LINEAR_GRAD_WEIGHT, "1x520x1024x4096", BOTH_TYPES), ALONG('K', LINEAR_GRAD_WEIGHT, "1x520x4096x1024", BF16),
    ALONG('N', LINEAR_GRAD_BIAS, "1x2100x4096", BOTH_TYPES),
    ALONG('T', RMSNORM, "1x4200x4096", BOTH_TYPES), ALONG('T', RMSNORM_GRAD_INPUT, "1x4200x4096", BOTH_TYPES),
    ALONG('T', RMSNORM_GRAD_WEIGHT, "1x1024x4096", BOTH_TYPES), ALONG('W', RMSNORM_GRAD_WEIGHT, "1x1024x4096", BF16),
    ALONG('T', ROTARY, "1x4200x32x128", BF16), ALONG('T', ROTARY_AT, "1x4200x32x128x8192", BF16),
    ALONG('T', ROTARY_SPLIT, "1x4200x8x4x128", BF16), ALONG('T', ROTARY_SPLIT_GRAD, "1x4200x8x4x128", BF16),
    ALONG('T', ATTENTION, "1x2100x1x1x128", BF16), ALONG('T', ATTENTION, "1x1100x1x2x64", F32),
    ALONG('T', ATTENTION_GRAD, "1x2100x1x1x64", BF16), ALONG('T', ATTENTION_GRAD, "1x1100x1x1x128", F32),
    ALONG('T', LOCAL_ATTENTION, "1x4200x1x1x128x1024", BF16), ALONG('T', LOCAL_ATTENTION_GRAD, "1x4200x1x1x64x1024", BF16),
    ALONG('T', SWIGLU, "1x2100x8192", BOTH_TYPES), ALONG('T', SWIGLU_GRAD, "1x2100x8192", BOTH_TYPES),
    ALONG('T', CROSS_ENTROPY, "1x520x32000", BOTH_TYPES), ALONG('T', CROSS_ENTROPY, "1x263x128256", BF16),
    ALONG('n', SUM_SQUARES, "16785408", F32), ALONG('n', ADAMW, "16785408", BF16),
    ALONG('T', HEAD_RMSNORM, "1x4200x32x128", BF16), ALONG('T', HEAD_RMSNORM_GRAD_INPUT, "1x4200x32x128", BF16),
    ALONG('T', HEAD_RMSNORM_GRAD_WEIGHT, "1x1100x16x128", BF16),
    ALONG('T', ROUTE, "1x4200x128x8", BF16), ALONG('T', ROUTE, "1x8300x8x2", BOTH_TYPES),
    ALONG('T', ROUTE_GRAD, "1x4200x128x8", BF16), ALONG('T', ROUTE_GRAD, "1x8300x8x2", BOTH_TYPES),
    ALONG('T', BALANCE_LOSS, "1x4200x128x0x0", BF16),
    ALONG('T', DISPATCH, "1x2100x2x4096", BF16), ALONG('M', COMBINE, "1x2100x2x4096", BF16),
    ALONG('M', COMBINE_GRAD_WEIGHTS, "1x520x2x4032", BF16),
    ALONG('M', GROUPED_LINEAR, "2100x1x8x2x1024x1024", BF16), ALONG('M', GROUPED_LINEAR_GRAD_INPUT, "2100x1x8x2x1024x1024", BF16),
    ALONG('N', GROUPED_LINEAR_GRAD_WEIGHT, "2100x1x8x2x1024x1024", BF16)};
/* clang-format on */

/* The axis of an operand that has the letter, or -1. One that takes any shape has R, T and W. */
static int axis_of(const lks_operand_form *form, char letter)
{
    const char *letters = *form->shape == '=' ? "RTW" : form->shape, *at = strchr(letters, letter);
    return at ? (int)(at - letters) : -1;
}

static const char *scale_of(lks_op op, const char *name)
{
    /* An exact gradient's contributions must stay within their limit. */
    if (strcmp(name, "x") == 0 && (lks_operation_of(op)->flags & LKS_TAKES_LIMIT))
        return "0x1p6";
    lks_error word;
    lks_error_set(&word, " %s ", name);
    for (size_t i = 0; i < LKS_COUNT(largest); i++) {
        if (strstr(largest[i].operands, word.message))
            return largest[i].scale;
    }
    return NULL;
}

void patch(json_t *description, const sized *row)
{
    const lks_operation *operation = lks_operation_of(row->op);
    const int64_t places = row->patched == 'n' ? VECTOR_PATCH + 1 : 1;
    for (uint32_t i = 0; i < lks_operation_operand_count(operation); i++) {
        json_t *operand = json_array_get(json_object_get(description, "operands"), i);
        const int axis = axis_of(&operation->operands[i], row->patched);
        if (axis < 0)
            continue;
        const json_t *period = json_object_get(operand, "period");
        json_t *extent = json_array_get(period, (size_t)axis);
        if (extent)
            json_integer_set(extent, lks_max(json_integer_value(extent), PATCHES * places));
        const char *scale = scale_of(row->op, lks_field_text(operand, "name", ""));
        if (!scale || !json_object_get(operand, "values"))
            continue;
        (void)json_object_del(operand, "mean");
        extend(operand, "{'values':'patchwork','axis':%d,'bound':%" PRId64 ",'scale':'%s'}", axis,
               places, scale);
    }
}

void add_patchwork_cases(generator *g)
{
    for (size_t i = 0; i < LKS_COUNT(rows); i++) {
        lks_error name;
        lks_error_set(&name, "patchwork_%c", tolower(rows[i].patched));
        add_sized_parts(g, rows[i], (variant){name.message, .rules = "CNF-77"}, &rows[i].changed,
                        rows[i].changed != NULL);
    }
}
