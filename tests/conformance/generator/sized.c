#include "sized.h"

#include "kinds/kernel_describe.h"
#include "kinds/kernel_launch.h"

#include <lockstep/launch_check.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_RAGGED_ROWS = 2048, LETTERS = 128, LAUNCH_COST = 10000 };
enum { MESSAGE_COST = 24 }; /* for each element: the bytes of both ends, on two ranks */

/* A cheaper case is a small one, and states no cost. */
#define LEAST_COST (1 << 18)

const variant counted = {"counted",
                         "{'*':{'values':'counts'},'dy':{'values':'counts','scale':'0x1p-20'},"
                         "'gradient':{'values':'counts','scale':'0x1p-20'}}"};

const variant with_bias = {"bias", .other_options = true};
const variant others = {"other_options", .other_options = true};
const variant backwards = {"back", .fields = "{'whole':[1]}"};
const variant normalised = {"normalised", .fields = "{'whole':[1]}"};
const variant twice = {"twice", .fields = "{'twice':true}", .rules = "NUM-44 CNF-52"};
const variant padded = {"padded", .fields = "{'whole':[576460752303423487,0]}"};
const variant confident = {"confident",
                           "{'logits':{'values':'confident'},'labels':{'values':'predicted'}}"};
const variant sink = {"sink", "{'q':{'values':'normal','mean':1},"
                              "'k':{'values':'tipping','axis':1,'scale':1.25,'positive':true}}"};

/* clang-format off */
#define HARD(recipe) {recipe, "{'*':{'values':'" recipe "'},'factor':{}}", NULL, "NUM-1", EXACT}
/* clang-format on */
const variant hard_values[HARD_VALUES] = {HARD("ties"),    HARD("tiny"),   HARD("cancelling"),
                                          HARD("special"), HARD("sparse"), HARD("wild")};

const char *axes_of(lks_op op)
{
    switch (op) {
    case LKS_OP_EMBEDDING:
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
        return "RTWV";
    case LKS_OP_LINEAR:
    case LKS_OP_LINEAR_GRAD_INPUT:
    case LKS_OP_LINEAR_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_WEIGHT_SET:
        return "RTKN";
    case LKS_OP_LINEAR_GRAD_BIAS:
        return "RTN";
    case LKS_OP_ROTARY:
    case LKS_OP_HEAD_RMSNORM:
    case LKS_OP_HEAD_RMSNORM_GRAD_INPUT:
    case LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT:
        return "RTHD";
    case LKS_OP_ROTARY_AT:
        return "RTHDV";
    case LKS_OP_LOCAL_ATTENTION:
    case LKS_OP_LOCAL_ATTENTION_GRAD:
        return "RTGHDL";
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
    case LKS_OP_ROTARY_SPLIT:
    case LKS_OP_ROTARY_SPLIT_GRAD:
        return "RTGHD";
    case LKS_OP_ROUTE:
    case LKS_OP_ROUTE_GRAD:
    case LKS_OP_SORT_CHOICES:
    case LKS_OP_BALANCE_LOSS:
        return "RTEKL";
    case LKS_OP_DISPATCH:
    case LKS_OP_COMBINE:
    case LKS_OP_COMBINE_GRAD_WEIGHTS:
        return "RTKW";
    case LKS_OP_GROUPED_LINEAR:
    case LKS_OP_GROUPED_LINEAR_GRAD_INPUT:
    case LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT:
        return "MSECKN";
    case LKS_OP_CROSS_ENTROPY:
        return "RTV";
    case LKS_OP_CLIP_FACTOR:
        return "N";
    default:
        return "RTW";
    }
}

typedef struct size {
    int64_t listed[LKS_MAX_RANK + 2], of[LETTERS];
    uint32_t count;
} size;

static size read_size(lks_op op, const char *text)
{
    size read = {.of = {['1'] = 1}};
    for (char *end = NULL; *text; text = end + (*end == 'x')) {
        read.listed[read.count] = strtoll(text, &end, 10);
        read.of[(int)axes_of(op)[read.count]] = read.listed[read.count];
        read.count++;
    }
    int64_t *of = read.of;
    of['P'] = 2 * of['W'];
    if (*axes_of(op) == 'R') {
        of['M'] = of['R'] * of['T'] * of['K'];
        of['C'] = of['R'] * lks_runs_in_a_row(of['T']) + of['L'];
    }
    if (strncmp(axes_of(op), "RTHD", 4) == 0) {
        of['W'] = of['H'] * of['D'];
    } else if (of['G'] > 0) {
        of['K'] = of['G'] * of['D'];
        of['Q'] = of['H'] * of['K'];
        of['S'] = 2 * of['G'] * of['H'];
        of['P'] = of['Q'] + 2 * of['K'];
    }
    return read;
}

int64_t extent_of(const sized *row, char letter)
{
    return read_size(row->op, row->size).of[(int)letter];
}

static lks_type type_of(const sized *row, const lks_operand_form *form, lks_profile profile)
{
    const lks_type stored = row->types == BF16 ? LKS_BF16 : LKS_F32;
    const bool converted = row->op == LKS_OP_CONVERT && form->access == LKS_WRITE;
    const bool usual = strcmp(form->name, "bias") != 0;
    switch (form->types) {
    case LKS_IS_FLOAT:
        return stored;
    case LKS_IS_OPTIONAL_FLOAT:
        return usual != row->changed->other_options ? stored : LKS_NO_TYPE;
    case LKS_IS_OPTIONAL_F32:
        return row->changed->other_options ? LKS_NO_TYPE : LKS_F32;
    case LKS_IS_OPTIONAL_I32:
        return usual != row->changed->other_options ? LKS_I32 : LKS_NO_TYPE;
    case LKS_IS_I32:
        return LKS_I32;
    case LKS_IS_GRADIENT:
    case LKS_IS_TOTAL:
        return profile == LKS_EXACT ? LKS_I64 : LKS_F32;
    case LKS_IS_ANY:
        if (row->types == U8)
            return LKS_U8;
        if (row->types == I64 && !converted)
            return LKS_I64;
        if (row->types == WIDENED && !converted)
            return LKS_BF16;
        return form->access == LKS_WRITE ? stored : LKS_F32;
    default:
        return LKS_F32;
    }
}

static lks_operand make_operand(const lks_operand_form *form, lks_type type, const size *extents)
{
    int64_t shape[LKS_MAX_RANK] = {form->types == LKS_IS_TOTAL && type == LKS_I64 ? LKS_WIDE_WORDS
                                                                                  : 1};
    if (strchr("=n", *form->shape))
        return lks_operand_dense(type, form->access, extents->listed, extents->count);
    for (size_t axis = 0; *form->shape != '.' && form->shape[axis]; axis++)
        shape[axis] = extents->of[(int)form->shape[axis]];
    return lks_operand_dense(type, form->access, shape, (uint32_t)strlen(form->shape));
}

/* As in the middle of a large run. */
static lks_scalars scalars_of(lks_op op, const size *extents)
{
    switch (op) {
    case LKS_OP_FILL:
        return (lks_scalars){{0.02F}, {7}};
    case LKS_OP_RANDOM_NORMAL:
        return (lks_scalars){{0.02F}, {0x5eed5eed5eed, 4294960000}};
    case LKS_OP_RMSNORM:
    case LKS_OP_ADD_RMSNORM:
    case LKS_OP_HEAD_RMSNORM:
        return (lks_scalars){{1e-5F}};
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
    case LKS_OP_LOCAL_ATTENTION:
    case LKS_OP_LOCAL_ATTENTION_GRAD:
        return (lks_scalars){{(float)(1 / sqrt((double)extents->of['D']))},
                             {extents->of['D'], extents->of['L']}};
    case LKS_OP_CROSS_ENTROPY:
        return (lks_scalars){{1.0F / 4190000}};
    case LKS_OP_BALANCE_LOSS:
        return (lks_scalars){{0.02F, 1.0F / 4190000}};
    case LKS_OP_DISPATCH:
        return (lks_scalars){.whole = {extents->of['K']}};
    case LKS_OP_ADAMW:
    case LKS_OP_ADAMW_CLIPPED:
        return (lks_scalars){{0.37F, 0.99997F, 0.1F, 0.95F, 0.05F, 3e-4F, 1, 1e-8F}};
    case LKS_OP_CLIP_FACTOR:
        return (lks_scalars){.whole = {16381, 0x3ff0000000000000}}; /* the bits of 1.0 */
    default:
        if (lks_operation_of(op)->flags & LKS_TAKES_LIMIT)
            return (lks_scalars){.whole = {INT64_MAX / 16, -1}};
        return (lks_scalars){0};
    }
}

static void change_operand(json_t *operand, json_t *change)
{
    static const char *const recipe[] = {"scale", "mean", "positive", "axis"};
    for (size_t i = 0; json_object_get(change, "values") && i < LKS_COUNT(recipe); i++)
        json_object_del(operand, recipe[i]);
    for (void *at = json_object_iter(change); at; at = json_object_iter_next(change, at)) {
        if (json_is_null(json_object_iter_value(at)))
            json_object_del(operand, json_object_iter_key(at));
        else
            json_object_set(operand, json_object_iter_key(at), json_object_iter_value(at));
    }
}

static void change(json_t *description, const variant *changed)
{
    json_t *changes = parse("%s", changed->operands ? changed->operands : "{}");
    const json_t *operands = json_object_get(description, "operands");
    for (size_t i = 0; i < json_array_size(operands); i++) {
        json_t *operand = json_array_get(operands, i);
        const char *type = lks_field_text(operand, "type", "");
        json_t *named = json_object_get(changes, lks_field_text(operand, "name", ""));
        const bool input = json_object_get(operand, "values");
        if (named && (input || json_object_get(named, "type") || json_object_get(named, "period")))
            change_operand(operand, named);
        else if (input && strstr("f32 bf16 gradient", type))
            change_operand(operand, json_object_get(changes, "*"));
    }
    json_decref(changes);
    extend(description, "%s", changed->fields ? changed->fields : "{}");
    json_int_t cost = json_integer_value(json_object_get(description, "cost"));
    const json_int_t firsts = json_integer_value(json_object_get(description, "first_times"));
    cost = json_object_get(description, "reuse") ? 3 * cost + firsts * (cost + LAUNCH_COST) : cost;
    cost += cost * json_integer_value(json_object_get(description, "sizes")) / 6;
    cost *= json_object_get(description, "twice") ? 2 : 1;
    cost += (cost + LAUNCH_COST) * json_integer_value(json_object_get(description, "queued"));
    if (json_object_get(description, "times"))
        cost = (cost + LAUNCH_COST) * json_integer_value(json_object_get(description, "times"));
    cost += json_integer_value(json_object_get(description, "offset"));
    cost += json_integer_value(json_object_get(description, "apart"));
    const json_t *message = json_object_get(description, "beside");
    cost += MESSAGE_COST * json_integer_value(json_object_get(message, "count"));
    json_object_set_new(description, "cost", json_integer(cost));
    if (cost < LEAST_COST)
        json_object_del(description, "cost");
}

static json_t *describe(const sized *row, lks_profile profile)
{
    const lks_operation *operation = lks_operation_of(row->op);
    const size extents = read_size(row->op, row->size);
    lks_operand operands[LKS_MAX_OPERANDS];
    lks_launch launch = {sizeof launch,
                         row->op,
                         profile,
                         scalars_of(row->op, &extents),
                         NULL,
                         operands,
                         lks_operation_operand_count(operation)};
    for (uint32_t i = 0; i < launch.operand_count; i++) {
        const lks_operand_form *form = &operation->operands[i];
        operands[i] = make_operand(form, type_of(row, form, profile), &extents);
    }
    const int64_t all = extents.of['T'];
    /* A lone row stays nearly whole, since its length is what the case is about. */
    const int64_t cut = extents.of['R'] == 1 ? 2 : all / 7;
    const int64_t ragged[] = {lks_max(all - cut - (all > 1), 0), all, lks_min(all, 1), 0, all / 2};
    const int64_t uneven[] = {all / 5, all, 0, all / 256 * 128, all - all / 50};
    static const int64_t begun[] = {70, 133, 9, 0, 64};
    int64_t lengths[MOST_RAGGED_ROWS];
    for (size_t r = 0; r < LKS_COUNT(lengths); r++) {
        if (row->lengths == SHORT)
            lengths[r] = lks_min(all, 5 + (int64_t)r % 3);
        else if (row->lengths == EMPTY_FIRST)
            lengths[r] = r % 2 ? all : 0;
        else if (row->lengths == LISTED)
            lengths[r] = row->listed[r % LKS_COUNT(row->listed)];
        else if (row->lengths == BEGUN)
            lengths[r] = lks_min(all, begun[r % 5]);
        else
            lengths[r] = (row->lengths == UNEVEN ? uneven : ragged)[r % 5];
    }
    if (row->lengths != ALL_LIVE && extents.of['R'] <= MOST_RAGGED_ROWS)
        launch.lengths = lengths;
    lks_error error;
    require(lks_launch_check(&launch, UINT64_MAX, &error) == LKS_OK, row->size, error.message);
    json_t *description = lks_kernel_describe(&launch);
    require(description, row->size, "out of memory");
    if (row->patched)
        patch(description, row);
    change(description, row->changed);
    return description;
}

static void add_one(generator *g, const sized *row)
{
    static const char *const length_names[] = {"",       "-ragged",      "-short", "-uneven",
                                               "-begun", "-empty_first", "-ragged"};
    const variant *changed = row->changed;
    unsigned profiles = changed->profiles ? changed->profiles : EXACT | FAST;
    if (row->flags & ONLY_FAST)
        profiles = FAST;
    if (row->types == I64)
        profiles = EXACT;
    json_t *description = describe(row, profiles & EXACT ? LKS_EXACT : LKS_FAST);
    const bool bf16 = json_object_get(description, "dtype");
    const bool ragged = json_object_get(description, "lengths");
    const char *type = row->types == I64       ? "i64"
                       : row->types == U8      ? "u8"
                       : row->types == WIDENED ? "widened"
                       : bf16                  ? "bf16"
                                               : "f32";
    char rules[128];
    (void)snprintf(rules, sizeof rules, "%s %s %s %s %s", lks_operation_of(row->op)->rule,
                   changed->rules ? changed->rules : "", bf16 ? "NUM-18" : "",
                   ragged ? "NUM-19" : "", lks_kernel_repeats(description) ? "CNF-34" : "");
    const char *op = row->op == section_op(g) ? "" : lks_op_name(row->op);
    extend(description, "{'since':'1.1'}");
    /* Gigabytes are fresh pages, which a host may take far longer to map than to fill. */
    if (g->alone)
        extend(description, "{'cost':%lld}",
               4 * json_integer_value(json_object_get(description, "cost")));
    add_case(g, description, profiles | row->flags, rules, "real-%s%s%s-%s%s%s%s", op,
             *op ? "-" : "", row->size, type, ragged ? length_names[row->lengths] : "",
             changed->name ? "-" : "", changed->name ? changed->name : "");
}

static lks_op main_part(lks_op op)
{
    static const lks_op parts[LKS_OP_END] = {
        [LKS_OP_ADAMW_CLIPPED] = LKS_OP_ADAMW,
        [LKS_OP_LINEAR_GRAD_WEIGHT_SET] = LKS_OP_LINEAR_GRAD_WEIGHT,
        [LKS_OP_ADD_RMSNORM] = LKS_OP_RMSNORM,
        [LKS_OP_RMSNORM_GRAD] = LKS_OP_RMSNORM_GRAD_WEIGHT,
        [LKS_OP_SWIGLU_PACKED] = LKS_OP_SWIGLU,
        [LKS_OP_SWIGLU_PACKED_GRAD] = LKS_OP_SWIGLU_GRAD};
    return parts[op];
}

void add_sized_anywhere(generator *g, sized row)
{
    static const variant unchanged = {0};
    if (!row.changed)
        row.changed = &unchanged;
    const unsigned types = row.types;
    for (row.types = F32; row.types <= WIDENED; row.types *= 2) {
        if (row.types & types)
            add_one(g, &row);
    }
}

void add_sized(generator *g, sized row)
{
    const lks_op op = section_op(g);
    if (row.op && row.op != op && (row.op != main_part(op) || (row.flags & NOT_FUSED)))
        return;
    row.op = op;
    add_sized_anywhere(g, row);
}

void add_sized_rows(generator *g, const sized *rows, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_sized(g, rows[i]);
}

void add_sized_parts(generator *g, sized row, variant base, const variant *const *parts,
                     size_t count)
{
    lks_error name, rules;
    lks_error_set(&name, "%s", base.name);
    lks_error_set(&rules, "%s", base.rules);
    json_t *fields = parse("%s", base.fields ? base.fields : "{}");
    for (size_t i = 0; i < count; i++) {
        if (parts[i]->name)
            lks_error_append(&name, "-%s", parts[i]->name);
        if (parts[i]->operands)
            base.operands = parts[i]->operands;
        extend(fields, "%s", parts[i]->fields ? parts[i]->fields : "{}");
        lks_error_append(&rules, " %s", parts[i]->rules ? parts[i]->rules : "");
        base.other_options |= parts[i]->other_options;
    }
    char *text = json_dumps(fields, JSON_COMPACT);
    base.name = name.message;
    base.rules = rules.message;
    base.fields = text;
    row.changed = &base;
    add_sized(g, row);
    free(text);
    json_decref(fields);
}

lks_op section_op(const generator *g)
{
    return lks_op_named(strchr(g->section, '/') + 1);
}

void add_real_cases(generator *g)
{
    add_training_values(g);
    add_swept_sizes(g);
    add_joint_sizes(g);
    add_model_sizes(g);
    add_crossed_cases(g);
    add_memory_cases(g);
    add_widened_cases(g);
    add_large_views(g);
    add_drawn_cases(g);
    add_real_scalars(g);
    add_shortcut_cases(g);
    add_patchwork_cases(g);
}
