#include "kernel_launch.h"

#include "kernel_views.h"
#include "sizes.h"

#include <lockstep/launch_check.h>
#include <string.h>

#define ROLES "f32|bf16|i32|i64|u8|gradient|total|absent"
#define MOST_ELEMENTS ((int64_t)1 << 40)

enum { MOST_NAME_BYTES = 64 };

lks_op lks_op_named(const char *name)
{
    for (lks_op op = LKS_OP_FILL; lks_op_name(op); op++) {
        if (strcmp(lks_op_name(op), name) == 0)
            return op;
    }
    return 0;
}

/* Like lks_field_counts, for numbers that no tensor in host memory bounds. */
static uint32_t read_extents(lks_fault *fault, const json_t *list, int64_t *extents, size_t room)
{
    bool sound = json_array_size(list) <= room;
    for (size_t i = 0; sound && i < json_array_size(list); i++)
        sound = lks_json_whole(json_array_get(list, i), &extents[i]) && extents[i] >= 0 &&
                extents[i] <= MOST_ELEMENTS;
    if (!sound)
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "%s is not a list of at most %zu extents from 0 to 2^40",
                      lks_json_quote(list).text, room);
    return sound ? (uint32_t)json_array_size(list) : 0;
}

/* `key` names the list that gives its shape. */
static lks_operand read_operand(lks_trial *trial, const json_t *described, int role,
                                const char *key)
{
    if (role == LKS_ROLE_ABSENT)
        return (lks_operand){0};
    const bool exact = trial->profile == LKS_EXACT;
    lks_type type = exact ? LKS_I64 : LKS_F32;
    if (role < LKS_ROLE_GRADIENT)
        type = (lks_type)role;
    const int access =
        lks_field_choice(&trial->fault, described, "access", "read|write|accumulate");
    int64_t shape[LKS_MAX_RANK] = {exact ? LKS_WIDE_WORDS : 1};
    uint32_t rank = 1;
    if (role != LKS_ROLE_TOTAL)
        rank = read_extents(&trial->fault, json_object_get(described, key), shape, LKS_MAX_RANK);
    lks_operand operand = lks_operand_dense(type, (lks_access)(LKS_READ + access), shape, rank);
    (void)read_extents(&trial->fault, json_object_get(described, "strides"), operand.strides,
                       LKS_MAX_RANK);
    operand.name = lks_field_text(described, "name", "");
    return operand;
}

/* An operand's tensor is found by its name. */
static void check_name(lks_fault *fault, const lks_case_launch *core, uint32_t i)
{
    const char *name = core->operands[i].name;
    bool usable = strlen(name) <= MOST_NAME_BYTES;
    for (uint32_t before = 0; before < i; before++)
        usable &= core->roles[before] == LKS_ROLE_ABSENT ||
                  strcmp(core->operands[before].name, name) != 0;
    if (!usable)
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "operand %u needs a name of its own, of at most %d bytes", i,
                      MOST_NAME_BYTES);
}

/* A length for each row of the first operand: the listed ones in turn, up to its positions. */
static void read_lengths(lks_trial *trial, lks_case_launch *read)
{
    const json_t *list = json_object_get(trial->what->description, "lengths");
    const size_t listed = json_array_size(list);
    const int64_t rows = read->operands[0].shape[0];
    if (listed == 0)
        return;
    if (rows > LKS_CASE_MOST_ELEMENTS) {
        lks_fault_set(&trial->fault, LKS_BAD_INPUT, "a case with lengths has at most 2^26 rows");
        return;
    }
    int64_t *lengths = LKS_NEW(&trial->pool, int64_t, listed + (size_t)rows);
    if (!lengths || read_extents(&trial->fault, list, lengths, listed) == 0)
        return;
    for (size_t row = listed; row < (size_t)rows; row++)
        lengths[row] = lengths[row - listed];
    for (int64_t row = 0; read->repeats && row < rows; row++)
        lengths[row] = lks_min(lengths[row], read->operands[0].shape[1]);
    read->launch.lengths = lengths;
}

/* CNF-59. A core is the same view of a tensor without gaps. */
static void read_core_strides(lks_trial *trial, lks_case_launch *core, uint32_t i)
{
    lks_operand *period = &core->operands[i];
    const lks_operand view = read_operand(trial, core->described[i], core->roles[i], "shape");
    const lks_viewed viewed = lks_viewed_by(&view, period->shape);
    if (viewed.nested)
        memcpy(period->strides, viewed.core_strides, sizeof period->strides);
    else
        lks_fault_set(&trial->fault, LKS_BAD_INPUT,
                      "%s has a period, so it must fit its shape, and its strides be those of a "
                      "dense tensor",
                      view.name);
}

void lks_case_launch_core(lks_trial *trial, lks_case_launch *core)
{
    const json_t *description = trial->what->description;
    const json_t *operands = json_object_get(description, "operands");
    *core = (lks_case_launch){.launch = {.size = sizeof core->launch,
                                         .op = lks_op_named(lks_field_text(description, "op", "")),
                                         .profile = trial->profile,
                                         .operands = core->operands}};
    lks_scalars *scalars = &core->launch.scalars;
    for (size_t i = 0; i < LKS_COUNT(scalars->real); i++)
        scalars->real[i] =
            (float)lks_field_number(json_array_get(json_object_get(description, "real"), i), 0);
    for (size_t i = 0; i < LKS_COUNT(scalars->whole); i++)
        scalars->whole[i] =
            json_integer_value(json_array_get(json_object_get(description, "whole"), i));
    for (uint32_t i = 0; i < json_array_size(operands) && i < LKS_MAX_OPERANDS; i++) {
        const json_t *described = core->described[i] = json_array_get(operands, i);
        const bool repeats = json_object_get(described, "period");
        core->repeats |= repeats;
        core->roles[i] = LKS_F32 + lks_field_choice(&trial->fault, described, "type", ROLES);
        core->operands[core->launch.operand_count++] =
            read_operand(trial, described, core->roles[i], repeats ? "period" : "shape");
        if (core->roles[i] == LKS_ROLE_ABSENT)
            continue;
        check_name(&trial->fault, core, i);
        if (repeats && json_object_get(described, "strides"))
            read_core_strides(trial, core, i);
    }
    read_lengths(trial, core);
}

static bool is_period_of(const lks_operand *period, const lks_operand *whole)
{
    bool fits = period->rank == whole->rank && lks_operand_elements(whole) >= 0 &&
                lks_operand_elements(whole) <= MOST_ELEMENTS;
    for (uint32_t axis = 0; fits && axis < whole->rank; axis++)
        fits = period->shape[axis] == whole->shape[axis] ||
               (period->shape[axis] > 0 && period->shape[axis] < whole->shape[axis]);
    return fits;
}

void lks_case_launch_whole(lks_trial *trial, const lks_case_launch *core, lks_case_launch *whole)
{
    *whole = *core;
    whole->launch.operands = whole->operands;
    for (uint32_t i = 0; i < core->launch.operand_count; i++) {
        whole->operands[i] = read_operand(trial, core->described[i], core->roles[i], "shape");
        if (!is_period_of(&core->operands[i], &whole->operands[i]))
            lks_fault_set(&trial->fault, LKS_BAD_INPUT, "the period of %s does not fit its shape",
                          whole->operands[i].name);
    }
    read_lengths(trial, whole);
    /* Repeats are found by rows and positions, which only a well-formed launch is sure to have. */
    lks_error cause;
    if (trial->fault.status == LKS_OK &&
        (lks_launch_check(&whole->launch, UINT64_MAX, &cause) != LKS_OK ||
         lks_launch_check(&core->launch, UINT64_MAX, &cause) != LKS_OK))
        lks_fault_set(&trial->fault, LKS_BAD_INPUT, "%s", cause.message);
}

lks_array *lks_case_launch_add(lks_trial *trial, lks_arrays *side, const lks_case_launch *core,
                               uint32_t i)
{
    const lks_operand *operand = &core->operands[i];
    lks_shape shape = {.rank = operand->rank};
    memcpy(shape.extent, operand->shape, sizeof shape.extent);
    const uint64_t size = lks_type_bytes(operand->type);
    if (size > 0 && json_object_get(core->described[i], "strides"))
        shape = lks_vector_shape((int64_t)(lks_operand_span_bytes(operand) / size));
    return lks_array_add(&trial->pool, side, operand->type, shape, "%s", operand->name);
}
