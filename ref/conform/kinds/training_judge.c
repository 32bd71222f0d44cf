/* Judging a fast run step by step (NUM-55 to NUM-57). The reference takes each step from the
 * weights that the run had before it, so no step's rounding reaches the next one's verdict. */
#include "near_ties.h"
#include "sizes.h"
#include "tolerance/error_model.h"
#include "training_run.h"

#include <inttypes.h>
#include <lockstep/host_math.h>
#include <stdio.h>
#include <string.h>

/* NUM-56. All are relative. */
typedef struct step_tolerances {
    double loss, norm, tensor;
} step_tolerances;

static step_tolerances tolerances_of(const lks_training *t, uint64_t features)
{
    const lks_llama_config *config = &t->made.config->options.llama;
    const int64_t widest = lks_max(config->hidden_size, config->intermediate_size);
    const double terms =
        (double)lks_max(lks_max(t->rows * t->positions, config->vocab_size), widest);
    if (t->trial->what->compute_type == LKS_BF16)
        return (step_tolerances){2 * LKS_BF16_ERROR, 8 * LKS_BF16_ERROR, 64 * LKS_BF16_ERROR};
    if (features & LKS_FEATURE_TF32)
        return (step_tolerances){2 * LKS_TF32_ERROR, 64 * LKS_TF32_ERROR, 256 * LKS_TF32_ERROR};
    const double of_sum = lks_sum_error_of(LKS_F32_ERROR, terms).of_value;
    return (step_tolerances){2 * of_sum, 32 * of_sum, 128 * of_sum};
}

/* AdamW's moments for the run's own gradients, and the first moment of their magnitudes. */
typedef struct moments {
    double first, second, magnitude;
} moments;

typedef struct judging {
    const lks_trial *run;
    step_tolerances allowed;
    lks_arrays initial, gradients; /* the reference's */
    lks_near_ties ties;
    int64_t step;
    moments *moments; /* of every element, parameter after parameter */
} judging;

/* A run's weights and gradients are float32. */
static double float_at(const lks_array *array, int64_t index)
{
    return ((const float *)array->data)[index];
}

static const lks_array *state_in(const lks_training *t, const lks_arrays *arrays, lks_state state,
                                 int64_t step, const lks_parameter *parameter)
{
    char name[256];
    (void)snprintf(name, sizeof name, "%s/%s", lks_training_state_name(t, state, step).text,
                   lks_parameter_name(parameter, 0));
    return lks_array_find(arrays, name);
}

static const lks_array *weights_before(const lks_training *t, const lks_parameter *parameter)
{
    const judging *self = t->context;
    return state_in(t, self->step == 1 ? &self->initial : &self->run->outputs, LKS_STATE_WEIGHT,
                    self->step - 1, parameter);
}

static lks_status give_weights(void *context, const lks_parameter *parameter, int64_t first,
                               int64_t count, float *values, lks_error *error)
{
    (void)error;
    const float *weights = weights_before(context, parameter)->data;
    memcpy(values, weights + first, (size_t)count * sizeof *values);
    return LKS_OK;
}

static double number_in(const judging *self, const char *what)
{
    char name[64];
    (void)snprintf(name, sizeof name, "step%d/%s", (int)self->step, what);
    return lks_array_value(lks_array_find(&self->run->outputs, name), 0);
}

static lks_status check_number(const judging *self, const char *what, const char *source,
                               double expected, double relative, lks_error *error)
{
    const double got = number_in(self, what);
    if (fabs(got - expected) <= relative * fabs(expected))
        return LKS_OK;
    return lks_fail(error, LKS_REJECTED,
                    "step%d/%s[0] is %.9g, but %s %.9g; NUM-56 allows a relative error of %.3g",
                    (int)self->step, what, got, source, expected, relative);
}

/* NUM-56 */
static lks_status check_gradients(const lks_training *t, double norm, lks_error *error)
{
    const judging *self = t->context;
    double squares = 0, elements = 0;
    for (size_t i = 0; i < lks_model_parameter_count(t->made.model); i++) {
        const lks_parameter *parameter = lks_model_parameter(t->made.model, i);
        if (!lks_job_trains(t->made.job, parameter))
            continue;
        const lks_array *got =
            state_in(t, &self->run->outputs, LKS_STATE_GRADIENT, self->step, parameter);
        const lks_array *expected =
            state_in(t, &self->gradients, LKS_STATE_GRADIENT, self->step, parameter);
        lks_comparison comparison = {.type = LKS_F32,
                                     .allowed = {.by_value = true, .norm = self->allowed.tensor}};
        lks_compare_more(&comparison, got->data, expected->data, got->count);
        /* A tensor whose terms cancel has the error of its terms. */
        comparison.squared_values = fmax(comparison.squared_values, norm * norm * 0x1p-16);
        LKS_TRY(
            lks_compare_verdict(&comparison, got->name, got->shape.extent, got->shape.rank, error));
        for (int64_t j = 0; j < got->count; j++)
            squares += float_at(got, j) * float_at(got, j);
        elements += (double)got->count;
    }
    const double of_sum = lks_sum_error_of(LKS_F32_ERROR, elements).of_value;
    LKS_TRY(
        check_number(self, "grad_norm", "the step's gradients have", sqrt(squares), of_sum, error));
    return check_number(self, "grad_norm", "the reference has", norm, self->allowed.norm, error);
}

/* NUM-57. A weight, after the update of NUM-43 and TRN-6, and the error that it may have. */
typedef struct updated {
    double weight, error;
} updated;

/* What the moments are divided by in one step. */
typedef struct corrections {
    double first, second;
} corrections;

static updated update(const lks_adamw *adamw, corrections by, double weight, double gradient,
                      moments *of)
{
    of->first += (gradient - of->first) * (1 - adamw->beta1);
    of->magnitude += (fabs(gradient) - of->magnitude) * (1 - adamw->beta1);
    of->second += (gradient * gradient - of->second) * (1 - adamw->beta2);
    const double rate = adamw->lr / by.first / (sqrt(of->second / by.second) + adamw->eps);
    return (updated){weight * (1 - adamw->lr * adamw->weight_decay) - rate * of->first,
                     8 * LKS_ROUNDOFF * fabs(weight) +
                         (double)(adamw->step + 1) * LKS_F32_ERROR * rate * of->magnitude};
}

static lks_status check_update(const lks_training *t, lks_error *error)
{
    const judging *self = t->context;
    lks_adamw adamw;
    LKS_TRY(lks_training_adamw(t, self->step, &adamw, error));
    const double clip_factor =
        adamw.clip > 0 ? fmin(1, adamw.clip / (number_in(self, "grad_norm") + 1e-6)) : 1;
    const corrections by = {1 - lks_power(adamw.beta1, adamw.step),
                            1 - lks_power(adamw.beta2, adamw.step)};
    moments *next = self->moments;
    for (size_t i = 0; i < lks_model_parameter_count(t->made.model); i++) {
        const lks_parameter *parameter = lks_model_parameter(t->made.model, i);
        const lks_arrays *outputs = &self->run->outputs;
        const lks_array *before = weights_before(t, parameter);
        const lks_array *after = state_in(t, outputs, LKS_STATE_WEIGHT, self->step, parameter);
        const lks_array *gradient = state_in(t, outputs, LKS_STATE_GRADIENT, self->step, parameter);
        const bool trains = lks_job_trains(t->made.job, parameter);
        for (int64_t j = 0; j < after->count; j++, next++) {
            const double was = float_at(before, j), is = float_at(after, j);
            const updated expected =
                trains ? update(&adamw, by, was, float_at(gradient, j) * clip_factor, next)
                       : (updated){was, 0};
            if (!(fabs(is - expected.weight) <= expected.error))
                return lks_fail(error, LKS_REJECTED,
                                "%s[%" PRId64
                                "] changed by %.9g in step %d, but the run's own gradients change "
                                "it by %.9g; NUM-57 allows an error of %.3g",
                                after->name, j, is - was, (int)self->step, expected.weight - was,
                                expected.error);
        }
    }
    return LKS_OK;
}

/* The reference's step, and how the run's compares with it. */
typedef struct attempt {
    lks_fault verdict;
    double distance; /* squared, between the gradients */
} attempt;

static double distance_of(const judging *self)
{
    double distance = 0;
    for (size_t i = 0; i < self->gradients.list.count; i++) {
        const lks_array *expected = self->gradients.list.at[i];
        const lks_array *got = lks_array_find(&self->run->outputs, expected->name);
        for (int64_t j = 0; j < expected->count; j++) {
            const double apart = float_at(got, j) - float_at(expected, j);
            distance += apart * apart;
        }
    }
    return distance;
}

/* Fails only if the reference does. */
static lks_status take_step(const lks_training *t, lks_engine *engine, attempt *made,
                            lks_error *error)
{
    judging *self = t->context;
    lks_step_result result;
    self->gradients = (lks_arrays){0};
    self->ties.routings = 0;
    self->ties.met.count = 0;
    if (!t->evaluates)
        LKS_TRY(lks_engine_load(engine, LKS_STATE_WEIGHT, give_weights, (void *)t, error));
    LKS_TRY(lks_training_step(t, engine, self->step, &result, error));
    if (!t->evaluates)
        LKS_TRY(
            lks_training_keep(t, engine, LKS_STATE_GRADIENT, self->step, &self->gradients, error));
    lks_fault *verdict = &made->verdict;
    verdict->status = check_number(self, "loss", "the reference has", result.loss,
                                   self->allowed.loss, &verdict->error);
    if (verdict->status == LKS_OK && !t->evaluates)
        verdict->status = check_gradients(t, result.grad_norm, &verdict->error);
    made->distance = distance_of(self);
    return LKS_OK;
}

static bool at_one_position(lks_tie a, lks_tie b)
{
    return a.routing == b.routing && a.position == b.position;
}

/* NUM-107. Tips the near ties of one position after another, and keeps the one that brings the two
 * steps closest, if any brings them closer. That may bring up other ties in later layers, which are
 * then tried too. */
static lks_status try_near_ties(const lks_training *t, lks_engine *engine, attempt *best,
                                lks_error *error)
{
    lks_near_ties *ties = &((judging *)t->context)->ties;
    lks_ties untried = ties->met, after_kept = {0};
    const lks_tie *kept = NULL;
    size_t next = 0;
    for (int tries = 0;
         tries < LKS_MOST_TIES && next < untried.count && best->verdict.status != LKS_OK; tries++) {
        attempt other;
        const lks_tie *tie = &untried.at[next++];
        ties->tipped.at[ties->tipped.count++] = *tie;
        LKS_TRY(take_step(t, engine, &other, error));
        ties->tipped.count--;
        if (other.verdict.status == LKS_OK || other.distance < best->distance) {
            *best = other;
            kept = tie;
            after_kept = ties->met;
        }
        if (kept && (next == untried.count || !at_one_position(*kept, untried.at[next]))) {
            ties->tipped.at[ties->tipped.count++] = *kept;
            untried = after_kept;
            kept = NULL;
            next = 0;
        }
    }
    ties->tipped.count = 0;
    if (best->verdict.status != LKS_OK && ties->routings > 0)
        lks_error_append(&best->verdict.error,
                         "; the routers' near ties do not explain it (NUM-107)");
    return LKS_OK;
}

static lks_status judge_steps(const lks_training *t, lks_engine *engine, lks_error *error)
{
    judging *self = t->context;
    self->allowed = tolerances_of(t, self->run->features);
    self->ties.chosen = t->made.config->mixture.chosen;
    self->ties.nearness = self->allowed.norm;
    LKS_TRY(lks_training_keep(t, engine, LKS_STATE_WEIGHT, 0, &self->initial, error));
    self->moments = LKS_NEW(&t->trial->pool, moments, (size_t)self->initial.elements);
    LKS_TRY(lks_fault_report(&t->trial->fault, error));
    for (self->step = 1; self->step <= t->steps; self->step++) {
        attempt best;
        LKS_TRY(take_step(t, engine, &best, error));
        if (!t->evaluates)
            LKS_TRY(try_near_ties(t, engine, &best, error));
        LKS_TRY(lks_fault_report(&best.verdict, error));
        if (!t->evaluates)
            LKS_TRY(check_update(t, error));
    }
    return LKS_OK;
}

/* Initial weights are the same in both numerics (INI-2). */
static lks_status compare_bits(const lks_arrays *got, const lks_arrays *expected, lks_error *error)
{
    for (size_t i = 0; i < expected->list.count; i++) {
        const lks_array *wanted = expected->list.at[i];
        lks_comparison comparison = {.type = wanted->type};
        lks_compare_more(&comparison, lks_array_find(got, wanted->name)->data, wanted->data,
                         wanted->count);
        LKS_TRY(lks_compare_verdict(&comparison, wanted->name, wanted->shape.extent,
                                    wanted->shape.rank, error));
    }
    return LKS_OK;
}

bool lks_training_lacks_steps(const lks_trial *trial)
{
    const json_t *description = trial->what->description;
    const double steps = lks_field_real(description, "steps", 1);
    char prefix[64];
    const int length = snprintf(prefix, sizeof prefix, "step%.0f/gradient/", steps);
    bool lacks = steps > 0 && !lks_field_flag(description, "evaluate");
    for (size_t i = 0; lacks && i < trial->outputs.list.count; i++)
        lacks = strncmp(trial->outputs.list.at[i]->name, prefix, (size_t)length) != 0;
    return lacks;
}

lks_status lks_training_judge(lks_trial *trial, lks_trial *expected, lks_target *reference,
                              lks_error *error)
{
    judging self = {.run = trial};
    const lks_training t = lks_training_read(expected, reference, judge_steps, &self);
    if (t.steps == 0)
        return compare_bits(&trial->outputs, &expected->outputs, error);
    expected->profile = LKS_EXACT;
    expected->logits_hook = (lks_logits_hook){lks_tip_near_ties, &self.ties};
    const lks_status status = lks_training_run(t, error);
    expected->profile = LKS_FAST;
    expected->logits_hook = (lks_logits_hook){0};
    return status;
}
