/* A kernel case: one launch on seeded operands (CNF-8). */
#include "seeded.h"
#include "sizes.h"
#include "trial.h"

#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <lockstep/wide.h>
#include <string.h>

enum { MOST_ROWS = 64, MOST_SHIFT = 64, MOST_NAME_BYTES = 64 };

/* The types of lks_type, and three that the profile or the launch decides. */
#define ROLES "f32|bf16|i32|i64|u8|gradient|total|absent"
enum { GRADIENT = LKS_U8 + 1, TOTAL, ABSENT };

typedef struct kernel {
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
    const json_t *described[LKS_MAX_OPERANDS];
    int roles[LKS_MAX_OPERANDS];
    int64_t lengths[MOST_ROWS];
} kernel;

static lks_op op_of(const lks_trial *trial)
{
    const char *name = lks_field_text(trial->what->description, "op", "");
    lks_op op = LKS_OP_FILL;
    while (lks_op_name(op) && strcmp(lks_op_name(op), name) != 0)
        op++;
    return op;
}

static lks_operand read_operand(lks_trial *trial, const json_t *described, int role)
{
    if (role == ABSENT)
        return (lks_operand){0};
    const bool exact = trial->profile == LKS_EXACT;
    const lks_type type = role < GRADIENT ? (lks_type)role : exact ? LKS_I64 : LKS_F32;
    const int access =
        lks_field_choice(&trial->fault, described, "access", "read|write|accumulate");
    int64_t shape[LKS_MAX_RANK] = {exact ? LKS_WIDE_WORDS : 1};
    const uint32_t rank = role == TOTAL
                              ? 1
                              : lks_field_counts(&trial->fault, json_object_get(described, "shape"),
                                                 shape, LKS_MAX_RANK);
    lks_operand operand = lks_operand_dense(type, (lks_access)(LKS_READ + access), shape, rank);
    (void)lks_field_counts(&trial->fault, json_object_get(described, "strides"), operand.strides,
                           LKS_MAX_RANK);
    operand.name = lks_field_text(described, "name", "");
    return operand;
}

/* An operand's tensor is found by its name. */
static void check_name(lks_fault *fault, const kernel *k, uint32_t i)
{
    const char *name = k->operands[i].name;
    bool usable = strlen(name) <= MOST_NAME_BYTES;
    for (uint32_t before = 0; before < i; before++)
        usable &= k->roles[before] == ABSENT || strcmp(k->operands[before].name, name) != 0;
    if (!usable)
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "operand %u needs a name of its own, of at most %d bytes", i,
                      MOST_NAME_BYTES);
}

static void read_kernel(lks_trial *trial, kernel *k)
{
    const json_t *description = trial->what->description;
    const json_t *operands = json_object_get(description, "operands");
    const json_t *lengths = json_object_get(description, "lengths");
    *k = (kernel){.launch = {sizeof k->launch, op_of(trial), trial->profile,
                             .lengths = lengths ? k->lengths : NULL, .operands = k->operands}};
    (void)lks_field_counts(&trial->fault, lengths, k->lengths, MOST_ROWS);
    lks_scalars *scalars = &k->launch.scalars;
    for (size_t i = 0; i < LKS_COUNT(scalars->real); i++)
        scalars->real[i] =
            (float)lks_field_number(json_array_get(json_object_get(description, "real"), i), 0);
    for (size_t i = 0; i < LKS_COUNT(scalars->whole); i++)
        scalars->whole[i] =
            json_integer_value(json_array_get(json_object_get(description, "whole"), i));
    for (uint32_t i = 0; i < json_array_size(operands) && i < LKS_MAX_OPERANDS; i++) {
        k->described[i] = json_array_get(operands, i);
        k->roles[i] = LKS_F32 + lks_field_choice(&trial->fault, k->described[i], "type", ROLES);
        k->operands[k->launch.operand_count++] = read_operand(trial, k->described[i], k->roles[i]);
        if (k->roles[i] != ABSENT)
            check_name(&trial->fault, k, i);
    }
}

/* A strided operand's tensor is the flat storage that it views. */
static lks_array *add_storage(lks_trial *trial, lks_arrays *side, const kernel *k, uint32_t i)
{
    const lks_operand *operand = &k->operands[i];
    lks_shape shape = {.rank = operand->rank};
    memcpy(shape.extent, operand->shape, sizeof shape.extent);
    const uint64_t size = lks_type_bytes(operand->type);
    if (size > 0 && json_object_get(k->described[i], "strides"))
        shape = lks_vector_shape((int64_t)(lks_operand_span_bytes(operand) / size));
    return lks_array_add(&trial->pool, side, operand->type, shape, "%s", operand->name);
}

static lks_status launch_on(lks_harness *harness, lks_trial *trial, kernel *k, lks_error *error)
{
    const int64_t shift =
        lks_field_count(&trial->fault, trial->what->description, "shift", MOST_SHIFT, 0);
    const lks_operand *placed[LKS_MAX_OPERANDS] = {0};
    lks_harness_clear(harness);
    for (uint32_t i = 0; i < k->launch.operand_count; i++) {
        const lks_operand *operand = &k->operands[i];
        if (k->roles[i] == ABSENT)
            continue;
        lks_array *given = lks_array_find(&trial->inputs, operand->name);
        lks_array *array =
            operand->access == LKS_READ ? given : add_storage(trial, &trial->outputs, k, i);
        if (!array)
            return lks_fault_report(&trial->fault, error);
        if (operand->access == LKS_ACCUMULATE)
            memcpy(array->data, given->data, lks_array_bytes(array));
        placed[i] = lks_harness_place(harness, array, LKS_MEMORY_DEVICE, operand->access,
                                      shift ? shift + i % 2 * 2 : 0);
    }
    uint64_t bytes = 0;
    LKS_TRY(
        lks_harness_named(harness->calls->scratch_bytes(harness->state, &k->launch, &bytes, error),
                          "scratch_bytes", error));
    if (bytes > (uint64_t)LKS_MAX_ELEMENTS)
        return lks_fail(error, LKS_REJECTED, "scratch_bytes asks for more than any device has");
    const lks_operand *scratch = bytes ? lks_harness_scratch(harness, bytes) : NULL;
    LKS_TRY(lks_harness_allocate(harness, error));
    for (uint32_t i = 0; i < k->launch.operand_count; i++) {
        k->operands[i].buffer = placed[i] ? placed[i]->buffer : NULL;
        k->operands[i].offset = placed[i] ? placed[i]->offset : 0;
    }
    if (scratch)
        k->launch.scratch = *scratch;
    LKS_TRY(lks_harness_upload(harness, error));
    LKS_TRY(LKS_HARNESS_CALL(harness, launch, error, harness->stream, &k->launch));
    return lks_harness_download(harness, error);
}

static lks_status launch_kernel(lks_trial *trial, kernel *k, lks_target *target, lks_error *error)
{
    lks_status status = lks_fault_report(&trial->fault, error);
    if (status == LKS_OK && !target->harness.calls) {
        lks_single_rank_start(&target->single_rank);
        status = lks_harness_open(&target->harness, target->port, &target->single_rank.host, error);
    }
    if (status == LKS_OK)
        status = launch_on(&target->harness, trial, k, error);
    if (status != LKS_OK)
        lks_harness_close(&target->harness, true);
    return status;
}

static lks_status run(lks_trial *trial, lks_target *target, lks_error *error)
{
    kernel k;
    read_kernel(trial, &k);
    return launch_kernel(trial, &k, target, error);
}

/* NUM-19: padding holds what would do most harm if it were read. */
static void spoil_padding(lks_array *array, const kernel *k)
{
    const int64_t *extent = array->shape.extent;
    for (int64_t i = 0; i < array->count; i++) {
        const int64_t position = i / extent[2];
        if (position % extent[1] < k->lengths[position / extent[1] % MOST_ROWS])
            continue;
        if (array->type == LKS_I32)
            lks_array_set_bits(array, i, position % 2 ? INT32_MAX : 0);
        else
            lks_array_set(array, i, NAN);
    }
}

static void fill_input(lks_trial *trial, const kernel *k, uint32_t i, lks_array *array)
{
    const bool exact = trial->profile == LKS_EXACT;
    if (k->roles[i] == TOTAL) {
        /* 1.5, in words that are not canonical (NUM-7). */
        if (exact) {
            lks_array_set_bits(array, 9, (uint64_t) - (1LL << 31));
            lks_array_set_bits(array, 10, 2);
        } else {
            lks_array_set(array, 0, 1.5F);
        }
        return;
    }
    lks_seeded_fill(&trial->fault, array, k->described[i], trial->what->seed);
    /* Both profiles read a gradient alike. */
    for (int64_t j = 0; k->roles[i] == GRADIENT && !exact && j < array->count; j++) {
        int64_t units = 0;
        (void)lks_fixed_from_float((float)lks_array_value(array, j), INT64_MAX, &units);
        lks_array_set(array, j, lks_fixed_to_float(units));
    }
    if (k->launch.lengths && array->shape.rank == 3)
        spoil_padding(array, k);
}

/* The gradient of attention gets the o and stats of the reference's forward pass. */
static lks_status attend_first(lks_trial *trial, const kernel *k, lks_target *reference,
                               lks_error *error)
{
    enum { Q = 1, FORWARD_INPUTS = 3, FORWARD_OPERANDS = 5 };
    kernel forward = *k;
    forward.launch.op = LKS_OP_ATTENTION;
    forward.launch.profile = LKS_EXACT;
    forward.launch.operands = forward.operands;
    forward.launch.operand_count = FORWARD_OPERANDS;
    for (uint32_t i = 0; i < FORWARD_OPERANDS; i++) {
        if (!k->operands[Q + i].name || k->operands[Q + i].access != LKS_READ)
            return lks_fail(error, LKS_BAD_INPUT, "attention_grad reads q, k, v, o and stats");
        forward.operands[i] = k->operands[Q + i];
        forward.described[i] = k->described[Q + i];
        forward.roles[i] = k->roles[Q + i];
        forward.operands[i].access = i < FORWARD_INPUTS ? LKS_READ : LKS_WRITE;
    }
    LKS_TRY(launch_kernel(trial, &forward, reference, error));
    for (size_t i = 0; i < trial->outputs.list.count; i++) {
        const lks_array *made = trial->outputs.list.at[i];
        lks_array *input = lks_array_find(&trial->inputs, made->name);
        *input = *made;
        if (k->launch.lengths)
            spoil_padding(input, k);
    }
    trial->outputs.list.count = 0;
    return LKS_OK;
}

static lks_status prepare(lks_trial *trial, lks_target *reference, lks_error *error)
{
    kernel k;
    read_kernel(trial, &k);
    for (uint32_t i = 0; i < k.launch.operand_count; i++) {
        if (k.roles[i] == ABSENT || k.operands[i].access == LKS_WRITE)
            continue;
        lks_array *array = add_storage(trial, &trial->inputs, &k, i);
        if (array)
            fill_input(trial, &k, i, array);
    }
    return k.launch.op == LKS_OP_ATTENTION_GRAD ? attend_first(trial, &k, reference, error)
                                                : LKS_OK;
}

static void to_fast_types(lks_trial *exact)
{
    kernel k;
    read_kernel(exact, &k);
    for (uint32_t i = 0; i < k.launch.operand_count; i++) {
        if ((k.roles[i] != GRADIENT && k.roles[i] != TOTAL) || k.operands[i].access == LKS_READ)
            continue;
        lks_array *array = lks_array_find(&exact->outputs, k.operands[i].name);
        const lks_array words = *array;
        array->type = LKS_F32;
        if (k.roles[i] == TOTAL) {
            array->shape = lks_vector_shape(array->count = 1);
            lks_array_set(array, 0, lks_wide_to_float(words.data));
        }
        /* In place: each float lands at or before the word that it came from. */
        for (int64_t j = 0; k.roles[i] == GRADIENT && j < array->count; j++)
            lks_array_set(array, j, lks_fixed_to_float((int64_t)lks_array_bits(&words, j)));
    }
}

static lks_allowance allowance(const lks_trial *trial, const lks_array *expected)
{
    lks_trial reading = {.what = trial->what, .profile = trial->profile};
    kernel k;
    read_kernel(&reading, &k);
    uint32_t i = 0;
    while (k.roles[i] == ABSENT || strcmp(k.operands[i].name, expected->name) != 0)
        i++;
    return lks_launch_allowance(&k.launch, i, lks_largest_magnitude(expected), 1);
}

const lks_case_kind *lks_kernel_kind(void)
{
    static const lks_case_kind kind = {.name = "kernel",
                                       .prepare = prepare,
                                       .run = run,
                                       .to_fast_types = to_fast_types,
                                       .allowance = allowance};
    return &kind;
}
