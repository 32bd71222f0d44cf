/* A kernel case: one launch on seeded operands (CNF-8). This makes its inputs, and judges it. */
#include "kernel_launch.h"
#include "process_group.h"
#include "repeats.h"
#include "seeded.h"
#include "sizes.h"
#include "tolerance.h"

#include <inttypes.h>
#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <lockstep/visible.h>
#include <lockstep/wide.h>
#include <stdio.h>
#include <string.h>

/* ---- Inputs ---- */

/* NUM-19: padding holds what would do most harm if it were read. */
static void spoil_padding(lks_array *array, const lks_launch *launch)
{
    const int64_t *extent = array->shape.extent;
    if (!launch->lengths || array->shape.rank != 3 || array->count == 0 ||
        extent[0] != launch->operands[0].shape[0])
        return;
    for (int64_t position = 0; position < extent[0] * extent[1]; position++) {
        if (position % extent[1] < launch->lengths[position / extent[1]])
            continue;
        for (int64_t i = position * extent[2]; i < (position + 1) * extent[2]; i++) {
            if (array->type == LKS_I32)
                lks_array_set_bits(array, i, position % 2 ? INT32_MAX : 0);
            else
                lks_array_set(array, i, NAN);
        }
    }
}

/* Its `mean`, or else 1.5 in words that are not canonical (NUM-7). */
static void fill_total(lks_array *array, const json_t *described)
{
    const float value = (float)lks_field_real(described, "mean", 1.5);
    if (array->type == LKS_F32) {
        lks_array_set(array, 0, value);
    } else if (json_object_get(described, "mean")) {
        lks_wide_add(array->data, value);
    } else {
        lks_array_set_bits(array, 9, (uint64_t) - (1LL << 31));
        lks_array_set_bits(array, 10, 2);
    }
}

static void fill_input(lks_trial *trial, const lks_case_launch *core, uint32_t i, lks_array *array)
{
    if (core->roles[i] == LKS_ROLE_TOTAL) {
        fill_total(array, core->described[i]);
        return;
    }
    lks_seeded_fill(&trial->fault, array, core->described[i], trial->what->seed);
    /* Both profiles read a gradient alike. */
    if (core->roles[i] == LKS_ROLE_GRADIENT && array->type == LKS_F32) {
        float *values = array->data;
        for (int64_t j = 0; j < array->count; j++) {
            int64_t units = 0;
            (void)lks_fixed_from_float(values[j], INT64_MAX, &units);
            values[j] = lks_fixed_to_float(units);
        }
    }
    spoil_padding(array, &core->launch);
}

/* Runs attention on the q, k and v of its gradient's launch, and on its starts. The last `kept` of
 * o and stats replace those inputs. */
static lks_status attend_first(lks_trial *trial, const lks_case_launch *core, lks_profile profile,
                               size_t kept, lks_target *target, lks_error *error)
{
    enum { RESULTS = 2 };
    static const uint32_t places[] = {1, 2, 3, 4, 5, 9, 10}; /* in the gradient's operands */
    lks_case_launch forward = *core;
    forward.launch.op =
        core->launch.op == LKS_OP_ATTENTION_GRAD ? LKS_OP_ATTENTION : LKS_OP_LOCAL_ATTENTION;
    forward.launch.profile = profile;
    forward.launch.operands = forward.operands;
    forward.launch.operand_count = lks_operation_operand_count(lks_operation_of(forward.launch.op));
    for (uint32_t i = 0; i < forward.launch.operand_count; i++) {
        const lks_operand *given = &core->operands[places[i]];
        const lks_access access = lks_operation_of(forward.launch.op)->operands[i].access;
        const bool has_rows = given->name && given->access == LKS_READ &&
                              given->shape[0] == core->operands[0].shape[0];
        if (places[i] >= core->launch.operand_count || (places[i] <= 5 && !has_rows))
            return lks_fail(error, LKS_BAD_INPUT,
                            "attention_grad reads q, k, v, o and stats, with the rows of do");
        forward.operands[i] = *given;
        forward.described[i] = core->described[places[i]];
        forward.roles[i] = core->roles[places[i]];
        if (access == LKS_WRITE)
            forward.operands[i].access = access;
    }
    lks_arrays results = {.unbounded = trial->outputs.unbounded};
    LKS_TRY(lks_case_launch_run(trial, &forward, &forward, &results, target, error));
    for (size_t i = RESULTS - kept; i < RESULTS; i++) {
        lks_array *input = lks_array_find(&trial->inputs, results.list.at[i]->name);
        *input = *results.list.at[i];
        spoil_padding(input, &core->launch);
    }
    return LKS_OK;
}

static lks_status prepare(lks_trial *trial, lks_target *reference, lks_error *error)
{
    lks_case_launch core;
    lks_case_launch_core(trial, &core);
    for (uint32_t i = 0; i < core.launch.operand_count; i++) {
        if (core.roles[i] == LKS_ROLE_ABSENT || core.operands[i].access == LKS_WRITE)
            continue;
        lks_array *array = lks_case_launch_add(trial, &trial->inputs, &core, i);
        const lks_array *made =
            array && trial->same_inputs ? lks_array_find(trial->same_inputs, array->name) : NULL;
        /* Gradients and totals have other types in each profile. */
        if (made && made->type == array->type)
            *array = *made;
        else if (array)
            fill_input(trial, &core, i, array);
    }
    if (!lks_is_attention_grad(core.launch.op) || trial->same_inputs)
        return LKS_OK;
    return attend_first(trial, &core, LKS_EXACT, 2, reference, error);
}

/* NUM-44, CNF-52 */
static lks_status run_again(lks_trial *trial, const lks_case_launch *core,
                            lks_case_launch *launched, lks_target *target, lks_error *error)
{
    lks_arrays again = {0};
    LKS_TRY(lks_case_launch_run(trial, core, launched, &again, target, error));
    const lks_array *changed = lks_arrays_changed(&trial->outputs, &again);
    if (changed)
        return lks_fail(error, LKS_REJECTED,
                        "%s has other bits when the same launch runs again (NUM-44)",
                        changed->name);
    return LKS_OK;
}

/* CNF-52 */
static bool runs_twice(const lks_trial *trial, lks_op op)
{
    enum { MOST_COST = 1 << 25 };
    const json_t *description = trial->what->description;
    const bool cheap = trial->what->cost > 0 && trial->what->cost <= MOST_COST &&
                       !json_object_get(description, "queued");
    const bool rounds_freely = lks_operation_of(op)->tolerance > LKS_TOLERANCE_ONE_ROUNDING;
    return trial->profile == LKS_FAST && !json_object_get(description, "times") &&
           (lks_field_flag(description, "twice") || (cheap && rounds_freely));
}

static lks_status run_on_its_inputs(lks_trial *trial, lks_case_launch *core, lks_target *target,
                                    lks_error *error)
{
    lks_case_launch whole;
    if (core->repeats)
        lks_case_launch_whole(trial, core, &whole);
    lks_case_launch *launched = core->repeats && !trial->by_reference ? &whole : core;
    LKS_TRY(lks_case_launch_run(trial, core, launched, &trial->outputs, target, error));
    if (runs_twice(trial, core->launch.op) && lks_process_group_leads(target->processes))
        return run_again(trial, core, launched, target, error);
    return LKS_OK;
}

static lks_status run(lks_trial *trial, lks_target *target, lks_error *error)
{
    enum { STATS = 5 };
    lks_case_launch core;
    lks_case_launch_core(trial, &core);
    if (!lks_is_attention_grad(core.launch.op) || trial->profile != LKS_FAST ||
        trial->spec == LKS_SPEC_1_0)
        return run_on_its_inputs(trial, &core, target, error);
    /* A fast port may split its stats in its own way, so its gradient gets its own. */
    lks_array *stats = lks_array_find(&trial->inputs, core.operands[STATS].name);
    const lks_array of_the_reference = *stats;
    LKS_TRY(attend_first(trial, &core, LKS_FAST, 1, target, error));
    LKS_TRY(run_on_its_inputs(trial, &core, target, error));
    *stats = of_the_reference;
    return LKS_OK;
}

/* ---- Judging ---- */

static void to_float32(lks_array *array, int role)
{
    if (!array)
        return;
    const lks_array words = *array;
    array->type = LKS_F32;
    if (role == LKS_ROLE_TOTAL) {
        array->count = 1;
        array->shape = lks_vector_shape(1);
        lks_array_set(array, 0, lks_wide_to_float(words.data));
        return;
    }
    /* In place: each float lands at or before the word that it came from. */
    for (int64_t j = 0; j < array->count; j++)
        lks_array_set(array, j, lks_fixed_to_float((int64_t)lks_array_bits(&words, j)));
}

static void to_fast_types(lks_trial *exact)
{
    lks_case_launch core;
    lks_case_launch_core(exact, &core);
    for (uint32_t i = 0; i < core.launch.operand_count; i++) {
        if (core.roles[i] != LKS_ROLE_GRADIENT && core.roles[i] != LKS_ROLE_TOTAL)
            continue;
        to_float32(lks_array_find(&exact->inputs, core.operands[i].name), core.roles[i]);
        to_float32(lks_array_find(&exact->outputs, core.operands[i].name), core.roles[i]);
    }
}

/* As spec 1.0 has it. */
static lks_allowance allowance(const lks_trial *trial, const lks_array *expected)
{
    lks_trial reading;
    lks_trial_start(&reading, trial->what, trial->profile);
    lks_case_launch core;
    lks_case_launch_core(&reading, &core);
    uint32_t i = 0;
    while (core.roles[i] == LKS_ROLE_ABSENT || strcmp(core.operands[i].name, expected->name) != 0)
        i++;
    const lks_allowance allowed =
        lks_launch_allowance(&core.launch, i, lks_largest_magnitude(expected), 1);
    lks_trial_free(&reading);
    return allowed;
}

/* NULL if there is no such tensor. */
static const void *data_of(const lks_arrays *arrays, const char *name)
{
    const lks_array *array = name ? lks_array_find(arrays, name) : NULL;
    return array ? array->data : NULL;
}

static const void *extreme_copies(lks_trial *trial, const char *name, bool highest)
{
    return data_of(
        &trial->outputs,
        lks_pool_print(&trial->pool, highest ? LKS_HIGHEST_COPIES : LKS_LOWEST_COPIES, name));
}

/* CNF-34: the lowest and the highest copy of each element stand for all the others. */
static lks_status judge_copies(lks_trial *trial, const lks_case_launch *core,
                               lks_finished_launch *finished, uint32_t i, lks_error *error)
{
    enum { ADAMW_COPY = 2 }; /* the weight follows it */
    const char *name = core->operands[i].name;
    const int64_t *furthest =
        data_of(&trial->outputs, lks_pool_print(&trial->pool, LKS_FURTHEST_COPY, name));
    if (!furthest)
        return LKS_OK;
    memset(finished->got, 0, sizeof finished->got);
    lks_status status = LKS_OK;
    for (int highest = 0; highest < 2 && status == LKS_OK; highest++) {
        finished->got[i] = extreme_copies(trial, name, highest);
        /* AdamW's copy is held to the port's own weight, and rounding keeps their order. */
        if (core->launch.op == LKS_OP_ADAMW_CLIPPED && i == ADAMW_COPY)
            finished->got[i + 1] = extreme_copies(trial, core->operands[i + 1].name, highest);
        status = lks_launch_judge(finished, error);
    }
    if (status == LKS_REJECTED) {
        lks_case_launch whole;
        lks_case_launch_whole(trial, core, &whole);
        lks_error_prefix(error, "%s%s is furthest from an element with the same inputs. Of copies",
                         name, lks_index_format(&whole.operands[i], *furthest).text);
        if (!core->repeats) /* CNF-61 */
            lks_error_prefix(error, "launch %" PRId64,
                             *furthest / lks_operand_elements(&whole.operands[i]) + 1);
    }
    return status;
}

static lks_status judge(lks_trial *trial, lks_trial *expected, lks_target *reference,
                        lks_error *error)
{
    (void)reference;
    lks_case_launch core;
    lks_case_launch_core(trial, &core);
    LKS_TRY(lks_fault_report(&trial->fault, error));
    lks_finished_launch finished = {.launch = &core.launch, .features = trial->features};
    for (uint32_t i = 0; i < core.launch.operand_count; i++) {
        const char *name = core.operands[i].name;
        finished.before[i] = data_of(&expected->inputs, name);
        finished.expected[i] = data_of(&expected->outputs, name);
        finished.got[i] = finished.expected[i] ? data_of(&trial->outputs, name) : NULL;
    }
    LKS_TRY(lks_launch_judge(&finished, error));
    for (uint32_t i = 0; i < core.launch.operand_count; i++) {
        if (finished.expected[i])
            LKS_TRY(judge_copies(trial, &core, &finished, i, error));
    }
    return lks_fault_report(&trial->fault, error);
}

const lks_case_kind *lks_kernel_kind(void)
{
    static const lks_case_kind kind = {.name = "kernel",
                                       .prepare = prepare,
                                       .run = run,
                                       .to_fast_types = to_fast_types,
                                       .allowance = allowance,
                                       .judge = judge};
    return &kind;
}
