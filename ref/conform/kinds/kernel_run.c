/* A kernel case's operands on a device: what they hold, where they lie, and what comes back (CNF-8,
 * CNF-34 to CNF-38). */
#include "kernel_beside.h"
#include "kernel_earlier.h"
#include "kernel_others.h"
#include "kernel_sample.h"
#include "kernel_views.h"
#include "sizes.h"

#include <inttypes.h>
#include <lockstep/operations.h>
#include <lockstep/scalar.h>
#include <lockstep/visible.h>
#include <string.h>

enum { MOST_SHIFT = 64, MOST_LAUNCHES = 1 << 17, MOST_FACTOR = 1 << 30 };
enum { MOST_UNRELAYED_COST = 1 << 25, END_BYTES = 1 << 16 }; /* CNF-67 */

/* ---- Contents ---- */

/* Random numbers do not repeat, so those beyond the core are held to NUM-25 itself. */
static void take_random(void *context, lks_span bytes, const void *from)
{
    const lks_issued_tensor *self = context;
    const lks_array *core = self->repeats.core;
    const int64_t *whole = self->launch->scalars.whole;
    for (uint64_t first = bytes.start / 4, i = first; i < bytes.end / 4; i++) {
        const float got = ((const float *)from)[i - first];
        if (i < (uint64_t)core->count) {
            ((float *)core->data)[i] = got;
            continue;
        }
        const float expected = lks_random_normal((uint64_t)whole[0], (uint64_t)whole[1] + i) *
                               self->launch->scalars.real[0];
        if (lks_canonical_bits(got) != lks_canonical_bits(expected)) {
            lks_fault_set(self->repeats.fault, LKS_REJECTED, "%s[%" PRIu64 "] is %a, expected %a",
                          core->name, i, (double)got, (double)expected);
            return;
        }
    }
}

/* The tensor that is sent, or that gets the result. NULL after a fault. */
static lks_array *core_of(lks_issuer *self, lks_arrays *outputs, uint32_t i)
{
    const lks_operand *operand = &self->core->operands[i];
    lks_array *given = lks_array_find(&self->trial->inputs, operand->name);
    if (operand->access == LKS_READ)
        return given;
    lks_array *result = lks_case_launch_add(self->trial, outputs, self->core, i);
    if (result && operand->access == LKS_ACCUMULATE)
        memcpy(result->data, given->data, lks_array_bytes(result));
    return result;
}

/* The dense tensor that lies on the device, and the core in the shape of its period. */
static lks_operand stored(const lks_issuer *self, uint32_t i, lks_array *core)
{
    const lks_operand *operand = &self->launched->launch.operands[i];
    const json_t *described = self->core->described[i];
    lks_shape whole = core->shape;
    if (self->times > 1 && operand->access != LKS_READ) {
        whole = (lks_shape){.rank = 2, .extent = {self->times, core->count}};
        core->shape = (lks_shape){.rank = 2, .extent = {1, core->count}};
    } else if (!json_object_get(described, "strides")) {
        return *operand;
    } else if (self->launched != self->core && json_object_get(described, "period")) {
        const lks_viewed viewed = lks_viewed_by(operand, self->core->operands[i].shape);
        whole = viewed.whole;
        core->shape = viewed.core;
    }
    lks_operand dense = lks_operand_dense(operand->type, operand->access, whole.extent, whole.rank);
    dense.name = core->name;
    return dense;
}

static void fill_in(lks_issuer *self, lks_arrays *outputs, uint32_t i, const lks_array *core)
{
    lks_issued_tensor *one = &self->tensors[i];
    const lks_launch *launch = &self->launched->launch;
    one->core = *core;
    const lks_operand whole = stored(self, i, &one->core);
    one->repeats = (lks_repeats){.whole = whole, .core = &one->core, .fault = &self->wrong};
    one->contents = lks_repeats_contents(&one->repeats);
    one->launch = launch;
    one->holds_starts = (int)i == lks_starts_operand(launch);
    if (lks_operand_elements(&whole) == core->count)
        return;
    /* The dx of RMSNORM_GRAD ignores the lengths (NUM-66), so it repeats to the end of each row. */
    const bool padded = (lks_operation_of(launch->op)->flags & LKS_TAKES_LENGTHS) &&
                        launch->op != LKS_OP_RMSNORM_GRAD;
    if (padded && whole.rank == 3 && core->shape.extent[1] < whole.shape[1])
        one->repeats.lengths = launch->lengths;
    const bool once = self->times == 1; /* so what repeats is a period, which CNF-35 may redefine */
    if (once && launch->op == LKS_OP_SUM_SQUARES &&
        !json_object_get(self->core->described[1], "factor")) {
        one->contents = lks_stretched_contents(&one->repeats);
    } else if (once && launch->op == LKS_OP_RANDOM_NORMAL) {
        one->contents = (lks_contents){.context = one, .take = take_random};
    } else if (launch->profile == LKS_FAST && whole.access != LKS_READ &&
               lks_type_is_float(whole.type)) {
        lks_pool *pool = &self->trial->pool;
        one->repeats.lowest =
            lks_array_add(pool, outputs, core->type, core->shape, LKS_LOWEST_COPIES, core->name);
        one->repeats.highest =
            lks_array_add(pool, outputs, core->type, core->shape, LKS_HIGHEST_COPIES, core->name);
    }
}

/* ---- Laying out ---- */

/* Neighbours lie differently, but a shift of whole vectors stays one. */
static int64_t shift_of(int64_t shift, uint32_t operand)
{
    const int64_t further = shift % 8 == 0 ? 2 * shift : 2;
    return shift + operand % 2 * further;
}

/* CNF-37. The unused bytes before operand `i`, which has `bytes`. */
static uint64_t gap_before(const lks_issuer *self, uint32_t i, const char *name, uint64_t bytes)
{
    if (!self->across)
        return i == 0 ? self->offset : 0;
    const uint64_t reached = self->harness->areas[LKS_MEMORY_DEVICE].used + bytes * 3 / 7;
    /* The gap is rounded up to a guard's size, and a guard follows it. */
    const int64_t gap = (int64_t)self->offset - (int64_t)reached - 2 * (int64_t)LKS_GUARD_BYTES;
    return strcmp(name, self->across) == 0 ? (uint64_t)lks_max(gap, 0) : 0;
}

static void place_operands(lks_issuer *self, lks_arrays *outputs)
{
    lks_trial *trial = self->trial;
    const json_t *description = trial->what->description;
    const int64_t shift = lks_field_count(&trial->fault, description, "shift", MOST_SHIFT, 0);
    const bool sampled = self->launched != self->core && lks_field_flag(description, "sampled");
    const lks_sample sample =
        sampled ? lks_sample_choose(trial, self->core, self->launched) : (lks_sample){0};
    for (uint32_t i = 0; i < self->core->launch.operand_count; i++) {
        lks_issued_tensor *one = &self->tensors[i];
        lks_array *core =
            self->core->roles[i] == LKS_ROLE_ABSENT ? NULL : core_of(self, outputs, i);
        if (!core)
            continue;
        fill_in(self, outputs, i, core);
        if (sampled)
            lks_sample_apply(trial, &sample, self->launched, i, &one->contents);
        const uint64_t bytes = lks_operand_span_bytes(&one->repeats.whole);
        lks_harness_skip(self->harness, LKS_MEMORY_DEVICE, gap_before(self, i, core->name, bytes));
        one->placed = lks_harness_place_contents(self->harness, one->repeats.whole, one->contents,
                                                 LKS_MEMORY_DEVICE, shift_of(shift, i));
        lks_harness_skip(self->harness, LKS_MEMORY_DEVICE, i == 0 ? self->apart : 0);
    }
}

static void place_sources(lks_issuer *self)
{
    for (lks_issued_tensor *one = self->tensors; one < self->tensors + LKS_MAX_OPERANDS; one++) {
        if (!one->placed || one->placed->access == LKS_WRITE)
            continue;
        /* Placed as accumulated into and never taken: a result's core changes before they return.
         */
        lks_operand source = one->repeats.whole;
        source.access = LKS_ACCUMULATE;
        lks_contents contents = one->contents;
        contents.take = NULL;
        one->last =
            lks_harness_place_contents(self->harness, source, contents, LKS_MEMORY_DEVICE, 0);
        one->differs = (lks_earlier)lks_field_choice(
            &self->trial->fault, self->trial->what->description, "earlier", LKS_EARLIER_INPUTS);
        contents.context = one;
        contents.make = lks_make_earlier;
        one->earlier =
            lks_harness_place_contents(self->harness, source, contents, LKS_MEMORY_DEVICE, 0);
    }
}

static void place_spare_results(lks_issuer *self)
{
    for (lks_issued_tensor *one = self->tensors; one < self->tensors + LKS_MAX_OPERANDS; one++) {
        if (!one->placed || one->placed->access == LKS_READ)
            continue;
        lks_operand spare = one->repeats.whole;
        lks_contents contents = one->contents;
        contents.take = NULL;
        if (self->relayed) {
            const int64_t bytes = lks_min((int64_t)lks_operand_span_bytes(&spare), END_BYTES);
            spare = lks_operand_dense(LKS_U8, LKS_WRITE, &bytes, 1);
            spare.name = "the copy of a result's end";
            contents = (lks_contents){0};
        }
        one->spare =
            lks_harness_place_contents(self->harness, spare, contents, LKS_MEMORY_DEVICE, 0);
    }
}

/* ---- Results ---- */

static void divide(lks_array *array, int64_t factor)
{
    for (int64_t i = 0; array && i < array->count; i++)
        lks_array_set(array, i, (float)lks_array_value(array, i) / (float)factor);
}

/* CNF-35: a sum over copies of the core's terms is a multiple of the core's sum. */
static void remove_factors(lks_issuer *self)
{
    lks_fault *fault = &self->trial->fault;
    for (uint32_t i = 0; i < self->core->launch.operand_count; i++) {
        const lks_repeats *result = &self->tensors[i].repeats;
        const int64_t factor =
            lks_field_count(fault, self->core->described[i], "factor", MOST_FACTOR, 1);
        if (factor == 1)
            continue;
        if (!lks_type_is_float(result->whole.type) || __builtin_popcountll((uint64_t)factor) != 1) {
            lks_fault_set(fault, LKS_BAD_INPUT, "a factor is a power of two, of a float operand");
            return;
        }
        divide(result->core, factor);
        divide(result->lowest, factor);
        divide(result->highest, factor);
    }
}

/* Notes which copies differed, for the judge. */
static void note_differences(const lks_issuer *self, lks_arrays *outputs)
{
    for (const lks_issued_tensor *one = self->tensors; one < self->tensors + LKS_MAX_OPERANDS;
         one++) {
        if (!one->repeats.differed)
            continue;
        lks_array *note = lks_array_add(&self->trial->pool, outputs, LKS_I64, lks_vector_shape(1),
                                        LKS_FURTHEST_COPY, one->repeats.core->name);
        if (note)
            lks_array_set_bits(note, 0, (uint64_t)one->repeats.furthest);
    }
}

static void read_issuing(lks_issuer *self)
{
    lks_trial *trial = self->trial;
    const json_t *description = trial->what->description;
    self->reuse = (lks_rewrite)lks_field_choice(&trial->fault, description, "reuse", LKS_REWRITES);
    self->sizes = lks_field_count(&trial->fault, description, "sizes", MOST_LAUNCHES, 0);
    self->first_times =
        lks_field_count(&trial->fault, description, "first_times", MOST_LAUNCHES, 1);
    self->changed = lks_field_text(description, "changed", NULL);
    self->queued = lks_field_count(&trial->fault, description, "queued", MOST_LAUNCHES, 0);
    self->times = lks_field_count(&trial->fault, description, "times", MOST_LAUNCHES, 1);
    if (self->times != 1 &&
        (self->times == 0 || self->core->repeats || self->reuse || self->queued))
        lks_fault_set(&trial->fault, LKS_BAD_INPUT,
                      "times is at least 1, and goes with no period, reuse or queued");
    self->two_streams = lks_field_flag(description, "two_streams");
    if (self->two_streams && self->times < 2)
        lks_fault_set(&trial->fault, LKS_BAD_INPUT, "two_streams needs times of at least 2");
    if (self->first_times == 0)
        lks_fault_set(&trial->fault, LKS_BAD_INPUT, "first_times is at least 1");
    if ((self->changed || self->sizes || self->first_times > 1) && !self->reuse)
        lks_fault_set(&trial->fault, LKS_BAD_INPUT, "changed, sizes and first_times need reuse");
    self->relayed = trial->what->cost > MOST_UNRELAYED_COST && trial->what->seed % 2 == 1 &&
                    !self->reuse && !self->queued && self->times == 1;
    self->apart =
        (uint64_t)lks_field_count(&trial->fault, description, "apart", LKS_CASE_MOST_OFFSET, 0);
    self->offset =
        (uint64_t)lks_field_count(&trial->fault, description, "offset", LKS_CASE_MOST_OFFSET, 0);
    if (self->offset == 0 && self->apart == 0 && !trial->what->alone)
        self->offset = trial->what->usual_offset;
    self->across = lks_field_text(description, "across", NULL);
    bool is_operand = false;
    for (uint32_t i = 0; self->across && i < self->core->launch.operand_count; i++)
        is_operand |=
            self->core->roles[i] != LKS_ROLE_ABSENT &&
            strcmp(lks_field_text(self->core->described[i], "name", ""), self->across) == 0;
    if (self->across && !is_operand)
        lks_fault_set(&trial->fault, LKS_BAD_INPUT, "across names no operand of the case");
}

/* The reference's results depend on no way of issuing (NUM-46), so it is spared them. */
static bool is_the_port_s_own_launch(const lks_trial *trial, const lks_arrays *outputs)
{
    return !trial->by_reference && outputs == &trial->outputs;
}

/* `beside` may be NULL. */
static lks_status launch_on(lks_issuer *self, lks_arrays *outputs, lks_beside *beside,
                            lks_error *error)
{
    lks_trial *trial = self->trial;
    lks_harness_clear(self->harness);
    if (is_the_port_s_own_launch(trial, outputs))
        read_issuing(self);
    place_operands(self, outputs);
    if (self->reuse != LKS_NO_REUSE)
        place_sources(self);
    if (self->queued > 0 || self->relayed)
        place_spare_results(self);
    if (beside)
        lks_beside_place(beside);
    LKS_TRY(lks_fault_report(&trial->fault, error));
    if (self->reuse != LKS_NO_REUSE)
        LKS_TRY(lks_prepare_others(self, error));
    LKS_TRY(lks_issuer_allocate(self, error));
    LKS_TRY(lks_harness_upload(self->harness, error));
    if (beside)
        LKS_TRY(lks_beside_begin(beside, error));
    LKS_TRY(lks_issuer_issue(self, error));
    if (beside)
        LKS_TRY(lks_beside_end(beside, error));
    LKS_TRY(lks_harness_download(self->harness, error));
    if (self->launched != self->core)
        remove_factors(self);
    note_differences(self, outputs);
    LKS_TRY(lks_fault_report(&trial->fault, error));
    return lks_fault_report(&self->wrong, error);
}

static lks_status launch_beside(lks_beside *beside, void *issuer, lks_error *error)
{
    lks_issuer *self = issuer;
    self->harness = &beside->harness;
    return launch_on(self, &self->trial->outputs, beside, error);
}

lks_status lks_case_launch_run(lks_trial *trial, const lks_case_launch *core,
                               lks_case_launch *launched, lks_arrays *outputs, lks_target *target,
                               lks_error *error)
{
    lks_issuer self = {.trial = trial,
                       .core = core,
                       .launched = launched,
                       .harness = &target->harness,
                       .times = 1};
    if (is_the_port_s_own_launch(trial, outputs) &&
        json_object_get(trial->what->description, "beside"))
        return lks_beside_run(trial, target, launch_beside, &self, error);
    lks_status status = lks_fault_report(&trial->fault, error);
    if (status == LKS_OK && !target->harness.calls) {
        lks_single_rank_start(&target->single_rank);
        status = lks_harness_open(&target->harness, target->port, &target->single_rank.host, error);
    }
    if (status == LKS_OK)
        status = launch_on(&self, outputs, NULL, error);
    if (status != LKS_OK)
        lks_harness_close(&target->harness, true);
    return status;
}
