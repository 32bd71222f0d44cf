/* A training case: a few steps of a small Llama, in some layout (CNF-12). */
#include "case_job.h"
#include "process_group.h"
#include "seeded.h"
#include "sizes.h"

#include <lockstep/engine.h>
#include <string.h>

enum { MOST_STEPS = 8192, MOST_ROWS = 256, MOST_POSITIONS = 4096 };

typedef struct training {
    lks_trial *trial;
    const lks_target *target;
    lks_case_job made;
    int64_t steps, calls, rows, positions;
    bool evaluates;
    /* Only rank 0 adds to this, and to the trial's pool. */
    lks_arrays *results;
} training;

static training read_training(lks_trial *trial, const lks_target *target, lks_arrays *results)
{
    const json_t *description = trial->what->description;
    lks_fault *fault = &trial->fault;
    return (training){.trial = trial,
                      .target = target,
                      .steps = lks_field_count(fault, description, "steps", MOST_STEPS, 1),
                      .calls = lks_field_count(fault, description, "calls", MOST_ROWS, 1),
                      .rows = lks_field_count(fault, description, "rows", MOST_ROWS, 1),
                      .positions =
                          lks_field_count(fault, description, "positions", MOST_POSITIONS, 1),
                      .evaluates = lks_field_flag(description, "evaluate"),
                      .results = results};
}

static lks_status append_values(void *context, const float *values, int64_t count, lks_error *error)
{
    (void)error;
    float **next = context;
    memcpy(*next, values, (size_t)count * sizeof *values);
    *next += count;
    return LKS_OK;
}

static lks_status read_state(const training *t, lks_engine *engine, lks_state state,
                             const char *prefix, lks_error *error)
{
    for (size_t i = 0; i < lks_model_parameter_count(t->made.model); i++) {
        const lks_parameter *parameter = lks_model_parameter(t->made.model, i);
        if (state == LKS_STATE_GRADIENT && !lks_job_trains(t->made.job, parameter))
            continue;
        float *next = NULL;
        if (lks_engine_host(engine)->rank == 0) {
            const lks_array *array =
                lks_array_add(&t->trial->pool, t->results, LKS_F32, lks_parameter_shape(parameter),
                              "%s/%s", prefix, lks_parameter_name(parameter, 0));
            if (!array)
                return lks_fault_report(&t->trial->fault, error);
            next = array->data;
        }
        LKS_TRY(lks_engine_read(engine, state, parameter, append_values, &next, error));
    }
    return LKS_OK;
}

static void keep_number(const training *t, const lks_engine *engine, int64_t step, const char *name,
                        float value)
{
    lks_array *array = lks_engine_host(engine)->rank == 0
                           ? lks_array_add(&t->trial->pool, t->results, LKS_F32,
                                           lks_vector_shape(1), "step%d/%s", (int)step, name)
                           : NULL;
    if (array)
        lks_array_set(array, 0, value);
}

/* One schedule call's rows of a step, which is counted from 1. */
static lks_batch batch_of(const training *t, int64_t step, int64_t call, lks_input inputs[2])
{
    lks_array *const *given = t->trial->inputs.list.at;
    const int64_t start = lks_share_start(t->rows, t->calls, call);
    const int64_t rows = lks_share_start(t->rows, t->calls, call + 1) - start;
    const int64_t first = (step - 1) * t->rows + start;
    for (size_t i = 0; i < 2; i++)
        inputs[i] = (lks_input){given[i]->name, LKS_I32, false, 1,
                                (const int32_t *)given[i]->data + first * t->positions};
    return (lks_batch){
        sizeof(lks_batch), rows, t->positions, (const int64_t *)given[2]->data + first, inputs, 2};
}

static lks_status adamw_of(const training *t, int64_t step, lks_adamw *adamw, lks_error *error)
{
    const json_t *given = json_object_get(t->trial->what->description, "optimizer");
    lks_fault fault = {0};
    const double rate = lks_learning_rate(
        lks_field_real(given, "lr", 0), lks_field_count(&fault, given, "warmup", MOST_STEPS, 0),
        (lks_decay)lks_field_choice(&fault, given, "lr_decay", "none|linear|cosine"), t->steps,
        step);
    *adamw = (lks_adamw){sizeof *adamw,
                         step,
                         rate,
                         lks_field_real(given, "beta1", 0),
                         lks_field_real(given, "beta2", 0),
                         lks_field_real(given, "eps", 0),
                         lks_field_real(given, "weight_decay", 0),
                         lks_field_real(given, "clip", 0)};
    return lks_fault_report(&fault, error);
}

static lks_status train_step(const training *t, lks_engine *engine, int64_t step,
                             lks_step_result *result, lks_error *error)
{
    lks_input inputs[2];
    lks_totals totals = {0};
    lks_adamw adamw;
    LKS_TRY(adamw_of(t, step, &adamw, error));
    for (int64_t call = 0; call < t->calls; call++) {
        const lks_batch batch = batch_of(t, step, call, inputs);
        LKS_TRY(lks_batch_count(&batch, &totals, error));
    }
    LKS_TRY(lks_engine_begin(engine, totals, error));
    for (int64_t call = 0; call < t->calls; call++) {
        const lks_batch batch = batch_of(t, step, call, inputs);
        LKS_TRY(lks_engine_accumulate(engine, &batch, error));
    }
    return lks_engine_update(engine, &adamw, result, error);
}

static lks_status take_steps(const training *t, lks_engine *engine, lks_error *error)
{
    /* NUM-45 has no tolerance for the tensors of a bf16 run. */
    const bool tensors = t->trial->profile == LKS_EXACT || t->trial->what->compute_type == LKS_F32;
    LKS_TRY(lks_engine_initialize(engine, t->trial->what->seed, error));
    for (int64_t step = 1; step <= t->steps; step++) {
        lks_input inputs[2];
        lks_step_result result = {.size = sizeof result};
        const lks_batch batch = batch_of(t, step, 0, inputs);
        if (lks_engine_host(engine)->rank == 0)
            t->trial->step = step;
        const lks_status status = t->evaluates ? lks_engine_evaluate(engine, &batch, &result, error)
                                               : train_step(t, engine, step, &result, error);
        if (status != LKS_OK) {
            lks_error_prefix(error, "step %d", (int)step);
            return status;
        }
        keep_number(t, engine, step, "loss", result.loss);
        if (step == 1 && tensors && !t->evaluates)
            LKS_TRY(read_state(t, engine, LKS_STATE_GRADIENT, "step1/gradient", error));
        if (!t->evaluates)
            keep_number(t, engine, step, "grad_norm", result.grad_norm);
    }
    if (t->steps == 0 || (tensors && !t->evaluates))
        return read_state(t, engine, LKS_STATE_WEIGHT, "weight", error);
    return LKS_OK;
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    const training *t = context;
    lks_engine *engine = NULL;
    lks_status status = lks_engine_create(t->made.job, t->target->port, host, &engine, error);
    if (status == LKS_OK)
        status = take_steps(t, engine, error);
    lks_engine_free(engine);
    return status;
}

static lks_status train(training t, lks_error *error)
{
    if (t.calls == 0)
        return lks_fail(error, LKS_BAD_INPUT, "a step needs a schedule call");
    lks_status status = lks_case_job_make(t.trial, !t.trial->by_reference, &t.made, error);
    if (status == LKS_OK)
        status = lks_target_run(t.target, lks_job_ranks(t.made.job), run_rank, &t, NULL, error);
    lks_case_job_free(&t.made);
    return status;
}

static void draw_tokens(training *t)
{
    lks_trial *trial = t->trial;
    const json_t *description = trial->what->description;
    const lks_shape shape = {3, {t->steps, t->rows, t->positions}};
    lks_array *ids = LKS_TRIAL_ADD(trial, inputs, LKS_I32, shape, LKS_INPUT_IDS);
    lks_array *labels = LKS_TRIAL_ADD(trial, inputs, LKS_I32, shape, LKS_LABELS);
    lks_array *lengths =
        LKS_TRIAL_ADD(trial, inputs, LKS_I64, ((lks_shape){2, {t->steps, t->rows}}), "lengths");
    const int64_t vocabulary = lks_field_count(
        &trial->fault, json_object_get(description, "config"), "vocab_size", INT32_MAX, 1);
    const bool ragged = lks_field_flag(description, "ragged");
    uint64_t random = trial->what->seed;
    for (int64_t row = 0; lengths && row < lengths->count; row++) {
        const int64_t drawn = lks_seeded_below(&random, t->positions + 1);
        const int64_t length = ragged && row % t->rows > 0 ? drawn : t->positions;
        lks_array_set_bits(lengths, row, (uint64_t)length);
        for (int64_t i = 0; i < t->positions; i++) {
            const int64_t id = lks_seeded_below(&random, vocabulary);
            const int64_t label = lks_seeded_below(&random, vocabulary);
            const bool ignored = i >= length || (ragged && lks_seeded_below(&random, 4) == 0);
            lks_array_set_bits(ids, row * t->positions + i, (uint64_t)id);
            lks_array_set_bits(labels, row * t->positions + i,
                               (uint64_t)(ignored ? LKS_IGNORED_LABEL : label));
        }
    }
}

static lks_status prepare(lks_trial *trial, lks_target *reference, lks_error *error)
{
    training t = read_training(trial, reference, &trial->inputs);
    if (t.steps == 0)
        return LKS_OK;
    draw_tokens(&t);
    t.steps = 0; /* which leaves only the initial weights */
    return trial->exported ? train(t, error) : LKS_OK;
}

/* NUM-44: a fast run repeats bit for bit. */
static lks_status repeat(lks_trial *trial, const lks_target *target, lks_error *error)
{
    lks_arrays again = {0};
    LKS_TRY(train(read_training(trial, target, &again), error));
    for (size_t i = 0; i < again.list.count; i++) {
        const lks_array *second = again.list.at[i];
        if (memcmp(second->data, trial->outputs.list.at[i]->data, lks_array_bytes(second)) != 0)
            return lks_fail(error, LKS_REJECTED, "a second run gave other bits in %s (NUM-44)",
                            second->name);
    }
    return LKS_OK;
}

static lks_status run(lks_trial *trial, lks_target *target, lks_error *error)
{
    LKS_TRY(train(read_training(trial, target, &trial->outputs), error));
    LKS_TRY(lks_fault_report(&trial->fault, error));
    const bool repeats = lks_field_flag(trial->what->description, "repeat");
    return repeats && trial->profile == LKS_FAST ? repeat(trial, target, error) : LKS_OK;
}

static bool is_number(const lks_array *array)
{
    return lks_path_ends_with(array->name, "/loss") ||
           lks_path_ends_with(array->name, "/grad_norm");
}

static bool is_initialisation(const lks_trial *trial)
{
    return lks_field_real(trial->what->description, "steps", 1) == 0;
}

static void to_fast_types(lks_trial *exact)
{
    if (exact->what->compute_type == LKS_F32 || is_initialisation(exact))
        return;
    size_t kept = 0;
    for (size_t i = 0; i < exact->outputs.list.count; i++) {
        if (is_number(exact->outputs.list.at[i]))
            exact->outputs.list.at[kept++] = exact->outputs.list.at[i];
    }
    exact->outputs.list.count = kept;
}

/* NUM-45's rows for runs. Initial weights are the same in both numerics (INI-2). */
static lks_allowance allowance(const lks_trial *trial, const lks_array *expected)
{
    lks_allowance allowed = {.by_value = trial->profile == LKS_FAST && !is_initialisation(trial)};
    if (!is_number(expected))
        allowed.norm = LKS_RUN_TENSOR_TOLERANCE;
    else if (trial->what->compute_type == LKS_F32)
        allowed.relative = 1e-5;
    else
        allowed.relative = lks_path_ends_with(expected->name, "/loss") ? 2e-3 : 2e-2;
    return allowed;
}

const lks_case_kind *lks_training_kind(void)
{
    static const lks_case_kind kind = {.name = "training",
                                       .prepare = prepare,
                                       .run = run,
                                       .to_fast_types = to_fast_types,
                                       .allowance = allowance};
    return &kind;
}
