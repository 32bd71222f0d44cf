#include "kernel_describe.h"

#include "kernel_launch.h"
#include "kernel_periods.h"
#include "plain_text.h"
#include "sizes.h"

#include <lockstep/operations.h>
#include <lockstep/visible.h>
#include <stdio.h>
#include <string.h>

static bool set(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0;
}

/* ---- Values ---- */

/* The first row that has an operand's name, and its operation or none, gives its recipe. */
static const struct training_values {
    const char *operand, *values;
    const char *scale, *mean; /* NULL for 1 and for 0 */
    lks_op op;
    bool positive;
} training_values[] = {{"x", "normal", "2", "6", LKS_OP_SUM, true},
                       {"x", "outliers", NULL, NULL, 0, false},
                       {"a", "outliers", NULL, NULL, 0, false},
                       {"weight", "normal", "0.25", "1", LKS_OP_RMSNORM, false},
                       {"weight", "normal", "0.25", "1", LKS_OP_RMSNORM_GRAD_INPUT, false},
                       {"weight", "normal", "0.25", "1", LKS_OP_ADD_RMSNORM, false},
                       {"weight", "normal", "0.25", "1", LKS_OP_RMSNORM_GRAD, false},
                       {"weight", "normal", "0.25", "1", LKS_OP_HEAD_RMSNORM, false},
                       {"weight", "normal", "0.25", "1", LKS_OP_HEAD_RMSNORM_GRAD_INPUT, false},
                       {"weight", "normal", "0.02", NULL, 0, false},
                       {"rstd", "normal", "0.25", "1", 0, true},
                       {"table", "normal", "0.28", NULL, 0, false},
                       {"q", "aligned", NULL, NULL, 0, false},
                       {"k", "aligned", "0.75", NULL, 0, false},
                       {"v", "normal", NULL, "0.5", 0, false},
                       {"gate", "normal", "4", NULL, 0, false},
                       {"gate_up", "normal", "4", NULL, 0, false},
                       {"logits", "normal", "2", NULL, LKS_OP_ROUTE, false},
                       {"logits", "normal", "2", NULL, LKS_OP_ROUTE_GRAD, false},
                       {"logits", "normal", "2", NULL, LKS_OP_BALANCE_LOSS, false},
                       {"choices", "distinct", NULL, NULL, 0, false},
                       {"places", "ids", NULL, NULL, 0, false},
                       {"sources", "ids", NULL, NULL, 0, false},
                       {"counts", "ids", NULL, NULL, 0, false},
                       {"load", "ids", NULL, NULL, 0, false},
                       {"weights", "normal", "0.1", "0.2", 0, true},
                       {"dweights", "normal", "1e-6", NULL, 0, false},
                       {"logits", "peaked", NULL, NULL, 0, false},
                       {"ids", "tokens", NULL, NULL, 0, false},
                       {"positions", "tokens", NULL, NULL, 0, false},
                       {"starts", "documents", NULL, NULL, 0, false},
                       {"labels", "targets", NULL, NULL, 0, false},
                       {"status", "zeros", NULL, NULL, 0, false},
                       {"flags", "zeros", NULL, NULL, 0, false},
                       {"total", "zeros", NULL, "0", 0, false},
                       {"losses", "zeros", NULL, "40000", 0, false},
                       {"squares", "zeros", NULL, "7.3", 0, false},
                       {"factor", "zeros", NULL, "0.37", 0, false},
                       {"first moment", "normal", "3e-7", NULL, 0, false},
                       {"second moment", "normal", "1e-12", NULL, 0, true},
                       {"gradient", "normal", "1e-6", NULL, 0, false},
                       {"addend", "normal", "1e-6", NULL, 0, false},
                       {"dy", "normal", "1e-6", NULL, 0, false},
                       {"do", "normal", "1e-6", NULL, 0, false},
                       {"dq", "normal", "1e-6", NULL, 0, false},
                       {"dk", "normal", "1e-6", NULL, 0, false},
                       {"dv", "normal", "1e-6", NULL, 0, false},
                       {NULL, "normal", NULL, NULL, 0, false}};

/* CNF-35: where a width that is summed repeats, these keep every sum from rounding. */
static const struct training_values whole_numbers[] = {
    {"dy", "counts", "0x1p-20", NULL, 0, false},
    {"addend", "counts", "0x1p-20", NULL, 0, false},
    {"gradient", "counts", "0x1p-20", NULL, 0, false},
    {"rstd", "zeros", NULL, "1", 0, false},
    {NULL, "counts", NULL, NULL, 0, false}};

/* What the integers of an operand lie below. A grouped product's counts about fill its lines. */
static int64_t bound_of(const lks_launch *launch, uint32_t i)
{
    const char *name = lks_operation_of(launch->op)->operands[i].name;
    const int64_t lines = lks_launch_extent(launch, 'M');
    if (strcmp(name, "choices") == 0)
        return lks_launch_extent(launch, 'E');
    if (strcmp(name, "counts") == 0 && launch->op == LKS_OP_BALANCE_LOSS)
        return lks_min(lks_launch_extent(launch, 'T'), LKS_BLOCK_POSITIONS) + 1;
    if (strcmp(name, "counts") == 0)
        return 2 * lines / lks_max(lks_operand_elements(&launch->operands[i]), 1) + 1;
    return lks_max(lines, lks_launch_extent(launch, 'V'));
}

static bool describe_values(json_t *operand, const lks_launch *launch, const lks_operand *core,
                            uint32_t i)
{
    const lks_operand_form *form = &lks_operation_of(launch->op)->operands[i];
    if (form->types == LKS_IS_ANY && !lks_type_is_float(launch->operands[i].type))
        return set(operand, "values", json_string("bits"));
    const bool counted = (launch->op == LKS_OP_RMSNORM_GRAD || lks_sums_along_lines(launch->op)) &&
                         launch->operands[i].type != LKS_I32 &&
                         core[0].shape[2] < launch->operands[0].shape[2];
    const struct training_values *row = counted ? whole_numbers : training_values;
    while (row->operand &&
           (strcmp(row->operand, form->name) != 0 || (row->op && row->op != launch->op)))
        row++;
    bool made = set(operand, "values", json_string(row->values));
    made &= !row->scale || set(operand, "scale", json_string(row->scale));
    made &= !row->mean || set(operand, "mean", json_string(row->mean));
    made &= !row->positive || set(operand, "positive", json_true());
    if (strcmp(row->values, "aligned") == 0) {
        made &= set(operand, "axis", json_integer(1));
        made &= set(operand, "bound", json_integer(launch->scalars.whole[0]));
    }
    if (strcmp(row->values, "documents") == 0) {
        made &= set(operand, "axis", json_integer(1));
        made &= set(operand, "bound", json_integer(launch->operands[i].shape[1] / 8 + 2));
    }
    if (form->types == LKS_IS_I32 && strcmp(row->values, "zeros") != 0)
        made &= set(operand, "bound", json_integer(bound_of(launch, i)));
    return made;
}

/* ---- The description ---- */

static json_t *list_of(const int64_t *numbers, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(list, json_integer(numbers[i])) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* CNF-35: dk and dv are sums over a group's heads, and other results over a width, of which the
 * core may have only some. */
static int64_t factor_of(const lks_launch *launch, const lks_operand *core, uint32_t i)
{
    const lks_operand *whole = launch->operands;
    if (lks_sums_along_lines(launch->op) && whole[i].access == LKS_WRITE)
        return whole[0].shape[2] / lks_max(core[0].shape[2], 1);
    if (!lks_is_attention_grad(launch->op) || whole[i].access != LKS_WRITE ||
        whole[i].shape[2] == 0)
        return 1;
    return whole[0].shape[2] / whole[i].shape[2] / lks_max(core[0].shape[2] / core[i].shape[2], 1);
}

static json_t *describe_operand(const lks_launch *launch, const lks_operand *core, uint32_t i)
{
    static const char *const accesses[] = {"", "read", "write", "accumulate"};
    const lks_operand_form *form = &lks_operation_of(launch->op)->operands[i];
    const lks_operand *operand = &launch->operands[i];
    const lks_error spelt = lks_with_underscores(form->name);
    const char *name = spelt.message;
    if (operand->type == LKS_NO_TYPE)
        return json_pack("{ss ss}", "name", name, "type", "absent");
    const char *type = form->types == LKS_IS_TOTAL ? "total" : lks_type_name(operand->type);
    json_t *described = json_pack("{ss ss ss}", "name", name, "access", accesses[operand->access],
                                  "type", form->types == LKS_IS_GRADIENT ? "gradient" : type);
    bool made = described;
    if (made && form->types != LKS_IS_TOTAL)
        made = set(described, "shape", list_of(operand->shape, operand->rank));
    if (made && !lks_operand_is_dense(operand))
        made = set(described, "strides", list_of(operand->strides, operand->rank));
    if (made && lks_operand_elements(&core[i]) != lks_operand_elements(operand))
        made = set(described, "period", list_of(core[i].shape, operand->rank));
    if (made && operand->access != LKS_WRITE)
        made = describe_values(described, launch, core, i);
    if (made && factor_of(launch, core, i) > 1)
        made = set(described, "factor", json_integer(factor_of(launch, core, i)));
    if (!made)
        json_decref(described);
    return made ? described : NULL;
}

/* Reals are text, which has room for all their bits and for infinities. */
static bool describe_scalars(json_t *description, const lks_launch *launch)
{
    const lks_operation *operation = lks_operation_of(launch->op);
    size_t wholes = 0;
    while (wholes < LKS_COUNT(operation->whole) && operation->whole[wholes])
        wholes++;
    bool made = wholes == 0 || set(description, "whole", list_of(launch->scalars.whole, wholes));
    made = made && (!operation->real[0] || set(description, "real", json_array()));
    for (size_t i = 0; made && i < LKS_COUNT(operation->real) && operation->real[i]; i++) {
        const locale_t before = lks_plain_locale_begin();
        json_t *real = json_sprintf("%.9g", (double)launch->scalars.real[i]);
        lks_plain_locale_end(before);
        made = json_array_append_new(json_object_get(description, "real"), real) == 0;
    }
    return made;
}

static json_t *describe(const lks_launch *launch)
{
    const lks_operation *operation = lks_operation_of(launch->op);
    lks_operand core[LKS_MAX_OPERANDS] = {0};
    lks_choose_periods(launch, core);
    json_t *description = json_pack("{ss ss sI}", "kind", "kernel", "op", operation->name, "cost",
                                    (json_int_t)lks_launch_case_cost(launch));
    bool made = description && describe_scalars(description, launch);
    if (made && launch->lengths && core[0].shape[0] > 0)
        made = set(description, "lengths", list_of(launch->lengths, (size_t)core[0].shape[0]));
    if (made && launch->op == LKS_OP_RANDOM_NORMAL && launch->operands[0].shape[0] > 1 << 25)
        made = set(description, "sampled", json_true());
    made = made && set(description, "operands", json_array());
    for (uint32_t i = 0; made && i < launch->operand_count; i++)
        made = json_array_append_new(json_object_get(description, "operands"),
                                     describe_operand(launch, core, i)) == 0;
    if (made && lks_kernel_describe_needs(description))
        return description;
    json_decref(description);
    return NULL;
}

json_t *lks_kernel_describe(const lks_launch *given)
{
    const lks_operation *operation = lks_operation_of(given->op);
    lks_operand operands[LKS_MAX_OPERANDS] = {0};
    lks_launch launch = *given;
    launch.operands = operands;
    if (!(operation->flags & LKS_TAKES_LENGTHS))
        launch.lengths = NULL;
    for (uint32_t i = 0; i < launch.operand_count; i++) {
        const int64_t count = lks_operand_elements(&given->operands[i]);
        operands[i] = given->operands[i];
        if (*operation->operands[i].shape == 'n')
            operands[i] = lks_operand_dense(operands[i].type, operands[i].access, &count, 1);
    }
    return describe(&launch);
}

bool lks_kernel_describe_needs(json_t *description)
{
    const lks_operation *operation =
        lks_operation_of(lks_op_named(lks_field_text(description, "op", "")));
    const json_t *operands = json_object_get(description, "operands");
    bool made = true;
    for (uint32_t i = 0; i < lks_operation_operand_count(operation); i++) {
        const char *type = lks_field_text(json_array_get(operands, i), "type", "f32");
        const lks_operand_types types = operation->operands[i].types;
        if (strcmp(type, "bf16") == 0)
            made &= set(description, "dtype", json_string("bf16"));
        if (strcmp(type, "f32") == 0 && (types == LKS_IS_FLOAT || types == LKS_IS_OPTIONAL_FLOAT))
            made &= set(description, "needs", json_string("f32"));
    }
    if (operation->feature)
        made &=
            set(description, "features", json_pack("[s]", lks_feature_name(operation->feature)));
    return made;
}

bool lks_kernel_repeats(const json_t *description)
{
    const json_t *operands = json_object_get(description, "operands");
    bool repeats = false;
    for (size_t i = 0; i < json_array_size(operands); i++)
        repeats |= json_object_get(json_array_get(operands, i), "period") != NULL;
    return repeats;
}

lks_error lks_with_underscores(const char *name)
{
    lks_error spelt;
    lks_error_set(&spelt, "%s", name);
    for (char *space = strchr(spelt.message, ' '); space; space = strchr(space, ' '))
        *space = '_';
    return spelt;
}
