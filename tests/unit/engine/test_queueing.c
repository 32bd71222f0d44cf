/* The host runs ahead of the device, and keeps its programs. */
#include "fail.h"
#include "featured.h"
#include "issued.h"
#include "layer.h"
#include "toy.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* One step of `calls` batches of 4 rows. Each batch is spoilt as soon as its call returns. */
static lks_status step_in_calls(lks_engine *engine, int64_t step, int64_t calls, outcome *result,
                                lks_error *error)
{
    const lks_adamw adamw = adamw_at(step + 1);
    lks_step_result got = {.size = sizeof got};
    LKS_TRY(lks_engine_begin(engine, (lks_totals){calls * 4 * 5, calls * 4}, error));
    for (int64_t call = 0; call < calls; call++) {
        token_batch *tokens = make_tokens((uint64_t)(step * calls + call), 4, 5, false);
        const lks_status status = lks_engine_accumulate(engine, &tokens->batch, error);
        for (size_t i = 0; i < 4 * 5; i++)
            ((volatile int32_t *)tokens->ids)[i] = -1;
        free(tokens);
        LKS_TRY(status);
    }
    LKS_TRY(lks_engine_update(engine, &adamw, &got, error));
    result->loss[step] = got.loss;
    return LKS_OK;
}

/* Leaves in the context how often rank 0's device stopped in three steps, after a first. */
static lks_status count_stops(const trial *plan, lks_engine *engine, outcome *result,
                              lks_error *error)
{
    const int32_t rank = lks_engine_host(engine)->rank;
    port_counts *counts = wrapped_counts(plan->port, rank);
    LKS_TRY(step_in_calls(engine, 0, plan->steps, result, error));
    counts->stops = 0;
    for (int64_t step = 1; step < MOST_STEPS; step++)
        LKS_TRY(step_in_calls(engine, step, plan->steps, result, error));
    if (rank == 0)
        *(long *)plan->context = counts->stops;
    return LKS_OK;
}

/* EXE-9 */
START_TEST(the_device_always_has_work_queued)
{
    static const lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK};
    const trial layouts[] = {{.steps = 1},
                             {.steps = 5, .config.shards = 2},
                             {.steps = 2, .pp = 2, .microbatches = 2, .config.replicas = 2},
                             {.steps = 2, .offload = &offload}};
    lks_model *model = make_llama(tiny_llama(2, true));
    long stops = -1;
    trial plan = layouts[_i];
    plan.model = model;
    plan.script = count_stops;
    plan.context = &stops;
    plan.unvalidated = true; /* that layer waits too, to check its guards */
    const counted_outcome parts = run_with_features(plan, RELEASED);
    ck_assert_int_eq(stops, MOST_STEPS - 1); /* for the norm */
    const counted_outcome fused = run_with_features(plan, FUSED);
    ck_assert_int_eq(stops, 0);
    plan.unvalidated = false;
    plan.port_setting = "delay_seed=3";
    const counted_outcome validated = run_with_features(plan, FUSED);
    ck_assert(same_bits(&parts.result, &fused.result) &&
              same_bits(&parts.result, &validated.result));
    lks_model_free(model);
}
END_TEST

static lks_status step_after_a_dropped_one(const trial *plan, lks_engine *engine, outcome *result,
                                           lks_error *failure)
{
    lks_error error;
    lks_step_result got = {.size = sizeof got};
    const lks_adamw adamw = adamw_at(1);
    token_batch *wild = make_tokens(0, 8, 5, false);
    wild->labels[7] = VOCABULARY;
    ASSERT_FAILS(lks_engine_step(engine, &wild->batch, &adamw, &got, &error), LKS_BAD_INPUT,
                 "outside the vocabulary");
    free(wild);
    return take_steps(plan, engine, result, failure);
}

/* TRN-5, NUM-62, NUM-63: the update is queued before the host knows that it must do nothing. */
START_TEST(a_dropped_step_changes_nothing)
{
    lks_model *model = make_toy(1, plain_block, NULL);
    const uint64_t features = _i ? LIKE_A_GPU : RELEASED;
    trial plan = {.model = model,
                  .config = {.profile = LKS_FAST, .compute_type = LKS_BF16, .shards = 2}};
    const counted_outcome expected = run_with_features(plan, features);
    plan.script = step_after_a_dropped_one;
    const counted_outcome got = run_with_features(plan, features);
    ck_assert(same_bits(&expected.result, &got.result));
    lks_model_free(model);
}
END_TEST

/* ---- A device that fails after one operation, and from another on refuses work ---- */

typedef struct breakdown {
    lks_op breaks, refuses;
    const char *message;
    int32_t rank;
} breakdown;

typedef struct breaking {
    lks_layer layer;
    breakdown plot;
} breaking;

typedef struct breaking_device {
    lks_layer_device inner;
    const lks_host *host;
    breakdown plot;
    bool broken;
} breaking_device;

static lks_status open_breaking(lks_port_state *layer, const lks_host *host, lks_device **device,
                                lks_error *error)
{
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(breaking_device), device, error));
    ((breaking_device *)*device)->host = host;
    ((breaking_device *)*device)->plot = ((breaking *)layer)->plot;
    return LKS_OK;
}

static lks_status break_down(void *context, void *const *data, lks_error *error)
{
    (void)context, (void)data;
    usleep(20000); /* so that a host that does not wait has gone on */
    return lks_fail(error, LKS_FAILED, "it broke");
}

static lks_status launch_and_break(lks_device *device, lks_stream *stream, const lks_launch *launch,
                                   lks_error *error)
{
    breaking_device *self = (breaking_device *)device;
    if (self->broken && launch->op == self->plot.refuses) {
        while (!self->host->aborted(self->host->context))
            sched_yield();
        return break_down(NULL, NULL, error);
    }
    LKS_TRY(LKS_INNER(device, launch, stream, launch, error));
    if (launch->op != self->plot.breaks || self->host->rank != self->plot.rank)
        return LKS_OK;
    self->broken = true;
    return LKS_INNER(device, host_call, stream, break_down, NULL, NULL, 0, error);
}

static lks_status run_until_it_breaks(trial plan, breakdown plot, lks_error *error)
{
    outcome result;
    lks_port *cpu = NULL, *port = NULL;
    lks_model *model = make_toy(1, plain_block, NULL);
    LKS_TRY(lks_port_open("cpu", NULL, &cpu, error));
    LKS_TRY(lks_layer_open(cpu, sizeof(breaking), &port, error));
    ((breaking *)port->state)->plot = plot;
    port->table.device_open = open_breaking;
    port->table.launch = launch_and_break;
    plan.model = model;
    plan.port = port;
    plan.unvalidated = true;
    const lks_status status = run_trial(&plan, &result, error);
    lks_port_close(port);
    lks_port_close(cpu);
    lks_model_free(model);
    return status;
}

/* EXE-6, EXE-9: a later call reports the failure, and blames an action only if it was in one. */
START_TEST(a_failure_of_queued_work_is_traced_to_its_place)
{
    static const breakdown plots[] = {
        {LKS_OP_CROSS_ENTROPY, (lks_op)0, "0B0, at step 3 of its row: it broke", 0},
        {LKS_OP_CROSS_ENTROPY, LKS_OP_SUM_SQUARES, "0B0, at step 3 of its row: it broke", 0},
        {LKS_OP_ADAMW_CLIPPED, LKS_OP_EMBEDDING, "it broke", 0}};
    lks_error error;
    ck_assert_int_eq(run_until_it_breaks((trial){0}, plots[_i], &error), LKS_FAILED);
    error.message[strcspn(error.message, "\n")] = '\0';
    ck_assert_str_eq(error.message, plots[_i].message);
}
END_TEST

static lks_status step_and_read(const trial *plan, lks_engine *engine, outcome *result,
                                lks_error *error)
{
    LKS_TRY(take_steps(plan, engine, result, error));
    const lks_status status = lks_engine_digest(engine, result->digest, error);
    ck_assert_int_ne(status, LKS_OK);
    return status;
}

/* EXE-9: a replica gives no values to a read, but its failure must come before the digest. */
START_TEST(a_failure_of_the_last_update_ends_the_next_read)
{
    lks_error error;
    const breakdown plot = {.breaks = LKS_OP_ADAMW_CLIPPED, .rank = 1};
    const trial plan = {.steps = 1, .config.replicas = 2, .script = step_and_read};
    ASSERT_FAILS(run_until_it_breaks(plan, plot, &error), LKS_FAILED, "it broke");
}
END_TEST

/* ---- A model that counts its recordings and its constant's fills ---- */

typedef struct tallies {
    atomic_int recordings, fills;
} tallies;

typedef struct counting {
    const lks_parameter *words;
    tallies *seen;
} counting;

static void fill_halves(const void *state, lks_shape shape, float *values)
{
    ((const counting *)state)->seen->fills++;
    for (int64_t i = 0; i < shape.extent[1]; i++)
        values[i] = 0.5F * (float)i;
}

static lks_tensors counting_forward(lks_recorder *recorder, const void *state, lks_tensors in)
{
    (void)in;
    const counting *self = state;
    self->seen->recordings++;
    const lks_tensor x =
        lks_embedding(recorder, lks_batch_input(recorder, LKS_INPUT_IDS), self->words, -1);
    const lks_shape shape = {3, {1, lks_shape_of(recorder, x).extent[1], 1}};
    const lks_tensor halves = lks_constant(recorder, "halves", shape, fill_halves, self);
    lks_linear_cross_entropy(recorder, lks_add(recorder, x, halves), self->words,
                             lks_batch_input(recorder, LKS_LABELS));
    return (lks_tensors){0};
}

static lks_model *make_counting(tallies *seen, bool is_static)
{
    lks_error error;
    lks_model *model = NULL;
    ASSERT_OK(lks_model_create(&model, &error));
    lks_module *module = lks_module_add(model, NULL, "all");
    const counting self = {lks_parameter_add(model, module, "words",
                                             (lks_shape){2, {VOCABULARY, 3}},
                                             (lks_initial){.deviation = 1}),
                           seen};
    lks_module_define(model, module, counting_forward, &self, sizeof self);
    lks_model_append(model, module, LKS_UNIT_BLOCK);
    if (is_static)
        lks_model_declare_static(model);
    ASSERT_OK(lks_model_finish(model, &error));
    return model;
}

/* The context has a letter for each step. A digit is its positions; after 5 positions, "l" has a
 * label less, "s" a shorter row and as many labels as "l", and "o" its inputs in the other order.
 */
static lks_status spelt_steps(const trial *plan, lks_engine *engine, outcome *result,
                              lks_error *error)
{
    const char *letters = plan->context;
    for (int64_t step = 0; letters[step]; step++) {
        const char letter = letters[step];
        token_batch *tokens =
            make_tokens((uint64_t)step, 2, letter <= '9' ? letter - '0' : 5, false);
        const lks_input swapped[] = {tokens->inputs[1], tokens->inputs[0]};
        const lks_adamw adamw = adamw_at(step + 1);
        lks_step_result got = {.size = sizeof got};
        if (letter == 'l')
            tokens->labels[0] = LKS_IGNORED_LABEL;
        if (letter == 's')
            tokens->lengths[1] = 4;
        if (letter == 'o')
            tokens->batch.inputs = swapped;
        const lks_status status = lks_engine_step(engine, &tokens->batch, &adamw, &got, error);
        free(tokens);
        LKS_TRY(status);
        result->loss[step % MOST_STEPS] += got.loss;
    }
    return LKS_OK;
}

/* SHP-1, SHP-11 */
START_TEST(a_static_model_is_recorded_once_for_each_shape)
{
    struct {
        char steps[12];
        int recordings, fills;
    } cases[] = {
        {"555", 1, 1}, {"54545", 2, 2}, {"5lsol5", 4, 1}, {"1234561", 6, 6}, {"12345671", 8, 8}};
    tallies anew = {0}, kept = {0};
    lks_model *changing = make_counting(&anew, false), *fixed = make_counting(&kept, true);
    trial plan = {.model = changing, .script = spelt_steps, .context = cases[_i].steps};
    const outcome expected = must_run(&plan);
    ck_assert(anew.recordings == (int)strlen(cases[_i].steps) && anew.fills == anew.recordings);
    plan.model = fixed;
    assert_same_bits(&expected, &plan);
    ck_assert_int_eq(kept.recordings, cases[_i].recordings);
    ck_assert_int_eq(kept.fills, cases[_i].fills);
    lks_model_free(changing);
    lks_model_free(fixed);
}
END_TEST

/* SHP-11: a program of 40,000 commands is kept while it is the latest, and no longer. */
START_TEST(long_programs_are_not_hoarded)
{
    lks_error error;
    tallies seen = {0};
    lks_port *cpu = NULL, *meta = NULL;
    lks_model *model = make_counting(&seen, true);
    char steps[] = "5545";
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    ASSERT_OK(lks_layer_meta(cpu, &meta, &error));
    must_run(&(trial){.model = model,
                      .port = meta,
                      .unvalidated = true,
                      .microbatches = 5000,
                      .script = spelt_steps,
                      .context = steps});
    ck_assert_int_eq(seen.recordings, 3 * 2); /* a row, and the empty microbatches */
    lks_port_close(meta);
    lks_port_close(cpu);
    lks_model_free(model);
}
END_TEST

/* SHD-7, SCH-21 */
START_TEST(replicas_sum_each_group_during_the_last_backward_pass)
{
    lks_model *model = make_toy(3, plain_block, NULL);
    trial plan = {.model = model, .steps = 1, .microbatches = 2, .config.replicas = 2};
    const char *issued = issued_by(0, plan, NULL);
    ck_assert_uint_eq(occurrences(issued, "all-reduce "), 5 + 2);
    assert_before(issued, "0B1 block2", "reduce all-reduce block2");
    assert_before(issued, "reduce all-reduce block2", "0B1 block1");
    /* In a pipeline, at the stage's REDUCE_GRAD. */
    plan.schedule_name = "LoopedBFS";
    plan.stages_per_rank = 2;
    issued = issued_by(0, plan, NULL);
    assert_before(issued, "1B0 block2", "reduce all-reduce block2");
    assert_before(issued, "reduce all-reduce block2", "0B0 block1");
    lks_model_free(model);
}
END_TEST

static lks_status end_with_an_empty_batch(const trial *plan, lks_engine *engine, outcome *result,
                                          lks_error *error)
{
    (void)plan;
    token_batch *tokens = make_tokens(0, 8, 5, false);
    const lks_adamw adamw = adamw_at(1);
    lks_step_result got = {.size = sizeof got};
    lks_status status = lks_engine_begin(engine, (lks_totals){40, 8}, error);
    status |= lks_engine_accumulate(engine, &tokens->batch, error);
    memset(tokens->lengths, 0, sizeof tokens->lengths);
    status |= lks_engine_accumulate(engine, &tokens->batch, error);
    status |= lks_engine_update(engine, &adamw, &got, error);
    result->norm[0] = got.grad_norm;
    free(tokens);
    return status;
}

/* SHD-7, SHD-8: once only, and in one order though one shard has nothing to train. */
START_TEST(replicas_are_summed_once)
{
    kept_log log = {0};
    lks_model *model = make_toy(2, plain_block, NULL);
    const trial plan = {
        .model = model,
        .script = end_with_an_empty_batch,
        .config = {
            .replicas = 2, .shards = 2, .frozen = GLOBS("block0.b"), .log = {keep_message, &log}}};
    const outcome expected = single_rank(&plan);
    assert_same_bits(&expected, &plan);
    ck_assert_int_eq(log.count, 0);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_device_always_has_work_queued, 0, 4);
    tcase_add_loop_test(tests, a_dropped_step_changes_nothing, 0, 2);
    tcase_add_loop_test(tests, a_failure_of_queued_work_is_traced_to_its_place, 0, 3);
    tcase_add_test(tests, a_failure_of_the_last_update_ends_the_next_read);
    tcase_add_loop_test(tests, a_static_model_is_recorded_once_for_each_shape, 0, 5);
    tcase_add_test(tests, long_programs_are_not_hoarded);
    tcase_add_test(tests, replicas_sum_each_group_during_the_last_backward_pass);
    tcase_add_test(tests, replicas_are_summed_once);
}
