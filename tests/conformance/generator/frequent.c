/* An operation that a device has seen often: a port may count its launches, tune or record a shape
 * that keeps coming, run out of room for the plans of all its sizes, or take one launch's plan for
 * another's (CNF-61, CNF-38, CNF-63, CNF-65). */
#include "kinds/kernel_describe.h"
#include "sized.h"

#include <ctype.h>
#include <lockstep/operations.h>
#include <string.h>

/* clang-format off */
static const variant often = {"often", .fields = "{'times':1100}", .rules = "CNF-61"};
static const variant very_often = {"very_often", NULL, "{'times':66000}", "CNF-61", FAST};
static const variant recorded = {"recorded", NULL, "{'reuse':'copy','first_times':1100}", "CNF-65"};
static const variant after_ones = {"after_ones", NULL, "{'reuse':'copy','earlier':'ones','first_times':1100}", "CNF-65", FAST};
static const variant many_sizes = {"many_sizes", NULL, "{'reuse':'copy','earlier':'coarse','sizes':1100}", "CNF-38", FAST};
/* Earlier results are all different, so a grid that is too small shows. */
#define EVICTED(sizes) {"evicted", NULL, "{'reuse':'copy','earlier':'coarse','sizes':" #sizes "}", "CNF-38", FAST}
static const variant after_1100 = EVICTED(1100), after_4400 = EVICTED(4400);
#define OFTEN(times) {"often", "{'*':" WHOLE ",'ids':" WHOLE ",'counts':" WHOLE "}", "{'times':" #times "}", "CNF-61", FAST}
static const variant times_70 = OFTEN(70), times_1100 = OFTEN(1100);
#define TUNED(times) {"tuned", NULL, "{'reuse':'copy','earlier':'coarse','first_times':" #times "}", "CNF-65", FAST}
static const variant tuned_35 = TUNED(35), tuned_130 = TUNED(130), tuned_300 = TUNED(300), tuned_1100 = TUNED(1100);

/* A port tunes or plans only what is worth it. The larger the launch, the fewer a case can afford.
 * Those that accumulate would show a trial on their operands. */
static const sized worthwhile[] = {
    {LKS_OP_LINEAR, "1x4600x16x16", BF16, ALL_LIVE, &after_4400},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x4600x16x16", BF16, ALL_LIVE, &after_4400},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x4600x16x16", BF16, ALL_LIVE, &after_4400},
    {LKS_OP_LINEAR, "1x1300x128x128", BF16, ALL_LIVE, &after_1100},
    {LKS_OP_SWIGLU, "1x2200x64", BF16, ALL_LIVE, &after_1100},
    {LKS_OP_SWIGLU_GRAD, "1x2200x64", BF16, ALL_LIVE, &after_1100},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x16x512x512", BF16, ALL_LIVE, &times_1100, NOT_FUSED},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x16x1024x1024", BF16, ALL_LIVE, &times_70, NOT_FUSED},
    {LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT, "16x1x4x1x512x512", BF16, ALL_LIVE, &times_70},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x128x512x2050", BF16, ALL_LIVE, &times_70},
    {LKS_OP_LINEAR, "1x1024x2048x512", BF16, ALL_LIVE, &tuned_35},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x1024x512x2048", BF16, ALL_LIVE, &tuned_35},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x2048x1024x512", BF16, ALL_LIVE, &tuned_35},
    {LKS_OP_LINEAR, "1x128x2048x256", F32, ALL_LIVE, &tuned_130},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x128x256x2048", F32, ALL_LIVE, &tuned_130},
    {LKS_OP_LINEAR, "1x256x1024x1024", F32, ALL_LIVE, &tuned_300},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x256x1024x1024", F32, ALL_LIVE, &tuned_300},
    {LKS_OP_LINEAR, "1x128x2048x128", BF16, ALL_LIVE, &tuned_1100},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x128x128x2048", BF16, ALL_LIVE, &tuned_1100}};

/* Operations that one kernel may serve, with a flag. The larger gradient is as a real layer's. */
#define AFTER(op, fields) {"after_" #op, NULL, "{'reuse':'copy','changed':'" #op "'" fields "}", "CNF-63"}
static const variant after_set = AFTER(linear_grad_weight_set, ",'features':['fused']"), after_sum = AFTER(linear_grad_weight, "");
static const variant after_add = AFTER(add, ""), after_multiply = AFTER(multiply, "");
static const variant after_convert = AFTER(convert, ""), after_accumulate = AFTER(accumulate, "");
static const sized siblings[] = {
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1040x1024x1024", BF16, ALL_LIVE, &after_set, NOT_FUSED},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x16x4096x4096", BF16, ALL_LIVE, &after_set, NOT_FUSED},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, "1x1040x1024x1024", BF16, ALL_LIVE, &after_sum},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, "1x16x4096x4096", BF16, ALL_LIVE, &after_sum, ONLY_FAST},
    {LKS_OP_MULTIPLY, "1x1100x1024", BF16, ALL_LIVE, &after_add}, {LKS_OP_ADD, "1x1100x1024", BF16, ALL_LIVE, &after_multiply},
    {LKS_OP_ACCUMULATE, "1126400", F32, ALL_LIVE, &after_convert}, {LKS_OP_CONVERT, "1126400", F32, ALL_LIVE, &after_accumulate}};

/* Launches that are worth a plan, and the axes that can be halved alone: the letters of operations.h. */
static const struct halving {
    lks_op ops[6];
    const char *size, *axes[4];
} halvings[] = {
    {{LKS_OP_EMBEDDING, LKS_OP_EMBEDDING_GRAD_WEIGHT}, "2x4100x256x4100", {"R", "W", "V"}},
    {{LKS_OP_LINEAR, LKS_OP_LINEAR_GRAD_INPUT, LKS_OP_LINEAR_GRAD_WEIGHT, LKS_OP_LINEAR_GRAD_WEIGHT_SET}, "2x520x1024x1024", {"R", "K", "N"}},
    {{LKS_OP_LINEAR_GRAD_BIAS}, "2x4100x256", {"R", "N"}},
    {{LKS_OP_RMSNORM, LKS_OP_RMSNORM_GRAD_INPUT, LKS_OP_RMSNORM_GRAD_WEIGHT, LKS_OP_ADD_RMSNORM, LKS_OP_RMSNORM_GRAD}, "2x520x2048", {"R", "W"}},
    {{LKS_OP_SWIGLU_PACKED, LKS_OP_SWIGLU_PACKED_GRAD}, "2x520x2048", {"R", "PW"}},
    {{LKS_OP_ROTARY}, "2x4100x2x128", {"R", "W", "D"}},
    {{LKS_OP_ROTARY_AT}, "2x4100x2x128x4096", {"R", "W", "V"}},
    {{LKS_OP_ROTARY_SPLIT, LKS_OP_ROTARY_SPLIT_GRAD}, "2x2056x2x1x128", {"R", "PQK"}},
    {{LKS_OP_HEAD_RMSNORM, LKS_OP_HEAD_RMSNORM_GRAD_INPUT, LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT}, "2x4100x2x128", {"R", "WH", "WD"}},
    {{LKS_OP_ATTENTION, LKS_OP_ATTENTION_GRAD}, "2x260x2x2x64", {"R", "QS", "K"}},
    {{LKS_OP_LOCAL_ATTENTION, LKS_OP_LOCAL_ATTENTION_GRAD}, "2x1030x2x2x64x48", {"R", "QS", "K"}},
    {{LKS_OP_CROSS_ENTROPY}, "2x70x32000", {"R", "V"}},
    {{LKS_OP_ROUTE}, "2x4100x128x8x0", {"R", "E", "K"}}, {{LKS_OP_ROUTE_GRAD}, "2x4100x128x8x0", {"R", "K"}},
    {{LKS_OP_COMBINE, LKS_OP_COMBINE_GRAD_WEIGHTS, LKS_OP_DISPATCH}, "2x260x2x2048", {"W"}},
    {{LKS_OP_GROUPED_LINEAR, LKS_OP_GROUPED_LINEAR_GRAD_INPUT, LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT}, "1200x2x4x2x512x512", {"E", "K", "N"}}};

/* By the operation's axes: whole tiles, as a tuned kernel wants them; a launch that is worth a plan;
 * and a long narrow one. The positions of a router's sorted lines cannot change alone. */
static const struct sizes {
    const char *axes, *tiles, *large, *narrow;
} sizes[] = {
    {"RTW", "1x4x4096", "1x1100x1024", "1x1101x64"},
    {"RTWV", "1x16x576x19", "1x1100x512x4100", "1x1101x32x19"},
    {"RTKN", "1x128x128x128", "1x1040x1536x1536", "1x1101x16x16"},
    {"RTN", "1x32x896", "1x1100x1024", "1x1101x32"},
    {"RTHD", "1x8x8x128", "1x1100x8x128", "1x1101x1x32"},
    {"RTHDV", "1x8x8x128x8", "1x1100x8x128x2048", "1x1101x1x32x8"},
    {"RTGHD", "1x128x1x1x64", "1x600x1x1x64", "1x1101x1x1x2"},
    {"RTGHDL", "1x128x1x1x64x48", "1x600x1x1x64x256", "1x1101x1x1x8x8"},
    {"RTV", "1x1x32000", "1x150x32000", "1x1101x32"},
    {"MSECKN", "64x1x2x1x128x128", "1200x1x4x2x512x512", "1101x1x2x2x16x16"},
    {"RTEKL", "1x32x128x8x0", "1x1100x128x8x0"},
    {"RTKW", "1x4x2x2048", "1x260x2x2048"},
    {"N", "291", "291"}};
/* clang-format on */

/* `base` has a prefix of the name, and further fields without their braces. */
static void add_changed(generator *g, const char *size, const char *changed, variant base)
{
    /* The shapes fix the first two, and the others would not show. */
    if (!changed || strstr("head size, chosen, limit, ignored", changed))
        return;
    lks_error name, fields;
    lks_error_set(&name, "%schanged_%s", base.name, lks_with_underscores(changed).message);
    lks_error_set(&fields, "{'reuse':'copy','changed':'%s'%s}", changed, base.fields);
    for (char *letter = name.message; *letter; letter++)
        *letter = (char)tolower(*letter);
    base.name = name.message;
    base.fields = fields.message;
    add_sized(g, (sized){section_op(g), size, BF16, ALL_LIVE, &base});
}

static void add_changed_scalars(generator *g, const char *size, variant base)
{
    const lks_operation *operation = lks_operation_of(section_op(g));
    for (size_t i = 0; i < LKS_COUNT(operation->real); i++)
        add_changed(g, size, operation->real[i], base);
    for (size_t i = 0; i < LKS_COUNT(operation->whole); i++)
        add_changed(g, size, operation->whole[i], base);
}

static void add_halved_axes(generator *g, const struct halving *row)
{
    static const variant halved = {"", NULL, "", "CNF-63", FAST};
    for (const lks_op *op = row->ops; *op; op++) {
        for (const char *const *axes = row->axes; *op == section_op(g) && *axes; axes++)
            add_changed(g, row->size, *axes, halved);
    }
}

static void add_each_change(generator *g, const struct sizes *row)
{
    static const variant once = {"", NULL, "", "CNF-63"};
    static const variant other = {"other_options-", NULL, "", "CNF-63", .other_options = true};
    static const variant late = {"recorded-", NULL, ",'first_times':1100", "CNF-63 CNF-65", FAST};
    const lks_operation *operation = lks_operation_of(section_op(g));
    add_changed(g, row->large, row->narrow ? "extent" : NULL, once);
    add_changed(g, row->large, "addresses", once);
    add_changed_scalars(g, row->large, once);
    for (uint32_t i = 0; i < lks_operation_operand_count(operation); i++) {
        const lks_operand_form *form = &operation->operands[i];
        if (!lks_is_optional(form->types))
            continue;
        add_changed(g, row->large, form->name, once);
        add_changed(g, row->large, form->name, other);
    }
    add_changed_scalars(g, row->tiles, late);
    for (size_t i = 0; i < LKS_COUNT(halvings); i++)
        add_halved_axes(g, &halvings[i]);
}

static const struct sizes *sizes_of(lks_op op)
{
    const struct sizes *row = sizes;
    while (strcmp(row->axes, axes_of(op)) != 0)
        row++;
    return row;
}

const char *planned_size(lks_op op)
{
    return sizes_of(op)->large;
}

void add_frequent(generator *g, const char *small)
{
    const lks_op op = section_op(g);
    const struct sizes *of = sizes_of(op);
    add_sized(g, (sized){op, small, BF16, RAGGED, &very_often});
    add_sized_rows(g, worthwhile, LKS_COUNT(worthwhile));
    add_sized_rows(g, siblings, LKS_COUNT(siblings));
    add_sized(g, (sized){op, of->tiles, BF16, ALL_LIVE, &often});
    sized whole_row = {op, of->tiles, BF16, LISTED, &recorded};
    whole_row.listed[0] = extent_of(&whole_row, 'T');
    add_sized(g, whole_row);
    add_sized(g, (sized){op, of->tiles, BF16, ALL_LIVE, &after_ones});
    add_each_change(g, of);
    if (of->narrow)
        add_sized(g, (sized){op, of->narrow, BF16, ALL_LIVE, &many_sizes});
}
