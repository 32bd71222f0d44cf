/* Seeded histories of engine calls, in seeded layouts, on the strictest port that PORT-20 allows.
 */
#include "fail.h"
#include "featured.h"
#include "layer.h"
#include "sizes.h"
#include "tree.h"

#include <stdlib.h>

/* ---- A layer that runs all of a device's communication in the order of issue ---- */

typedef struct serial_device {
    lks_layer_device inner;
    lks_event *latest;
} serial_device;

static lks_status open_serial(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(serial_device), device, error));
    return LKS_INNER(*device, event_open, &((serial_device *)*device)->latest, error);
}

static lks_status transfer_in_turn(lks_device *device, lks_stream *stream,
                                   lks_communicator *communicator, const lks_transfer *transfers,
                                   uint32_t count, lks_error *error)
{
    lks_event *latest = ((serial_device *)device)->latest;
    LKS_TRY(LKS_INNER(device, stream_wait, stream, latest, error));
    LKS_TRY(LKS_INNER(device, transfer, stream, communicator, transfers, count, error));
    return LKS_INNER(device, event_record, stream, latest, error);
}

static lks_status collective_in_turn(lks_device *device, lks_stream *stream,
                                     lks_communicator *communicator, lks_collective kind,
                                     const lks_operand *from, const lks_operand *to,
                                     lks_error *error)
{
    lks_event *latest = ((serial_device *)device)->latest;
    LKS_TRY(LKS_INNER(device, stream_wait, stream, latest, error));
    LKS_TRY(LKS_INNER(device, collective, stream, communicator, kind, from, to, error));
    return LKS_INNER(device, event_record, stream, latest, error);
}

static outcome run_serially(trial plan, uint64_t features)
{
    lks_error error;
    lks_port *cpu = NULL, *serial = NULL;
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    ASSERT_OK(lks_layer_open(cpu, sizeof(lks_layer), &serial, &error));
    serial->table.device_open = open_serial;
    serial->table.transfer = transfer_in_turn;
    serial->table.collective = collective_in_turn;
    lks_port *featured = wrap_port_with_features(serial, features);
    plan.port = featured;
    const outcome result = must_run(&plan);
    lks_port_close(featured);
    lks_port_close(serial);
    lks_port_close(cpu);
    return result;
}

/* ---- Histories ---- */

enum { STEPS = 6, MOST_CALLS = 3, ROWS = 5, POSITIONS = 4 };

static int32_t below(uint64_t *seed, size_t count)
{
    return (int32_t)(next_random(seed) % count);
}

/* Few patterns of lengths, so that programs are used again, with new ids. One has nothing live. */
static token_batch *next_tokens(uint64_t *seed)
{
    const int32_t pattern = below(seed, 5);
    token_batch *tokens = make_tokens((uint64_t)pattern, ROWS, POSITIONS, pattern < 2);
    for (size_t i = 0; i < ROWS * POSITIONS; i++)
        tokens->ids[i] = below(seed, VOCABULARY);
    if (pattern == 2)
        memset(tokens->lengths, 0, sizeof tokens->lengths);
    return tokens;
}

/* Now and then, an evaluation or new weights. */
static lks_status interrupt(lks_engine *engine, uint64_t *seed, outcome *result, lks_error *error)
{
    const int32_t choice = below(seed, 12);
    if (choice > 2)
        return LKS_OK;
    if (choice == 0)
        return lks_engine_initialize(engine, next_random(seed), error);
    lks_step_result got = {.size = sizeof got};
    token_batch *tokens = next_tokens(seed);
    const lks_status status = lks_engine_evaluate(engine, &tokens->batch, &got, error);
    free(tokens);
    result->loss[1] += got.loss;
    return status;
}

static lks_status accumulate_all(lks_engine *engine, uint64_t *seed, bool spoilt, outcome *result,
                                 lks_error *error)
{
    token_batch *batches[MOST_CALLS];
    lks_totals totals = {0};
    const int32_t calls = 1 + below(seed, MOST_CALLS);
    for (int32_t c = 0; c < calls; c++) {
        batches[c] = next_tokens(seed);
        if (spoilt) {
            batches[c]->lengths[0] = POSITIONS;
            batches[c]->labels[0] = VOCABULARY;
        }
        ck_assert_int_eq(lks_batch_count(&batches[c]->batch, &totals, error), LKS_OK);
    }
    lks_status status = lks_engine_begin(engine, totals, error);
    for (int32_t c = 0; c < calls; c++) {
        if (status == LKS_OK)
            status = lks_engine_accumulate(engine, &batches[c]->batch, error);
        free(batches[c]);
        if (status == LKS_OK)
            status = interrupt(engine, seed, result, error);
    }
    return status;
}

/* Some steps are dropped for a wild label, and some are begun again without an update. */
static lks_status play_history(const trial *plan, lks_engine *engine, outcome *result,
                               lks_error *error)
{
    uint64_t seed = *(const uint64_t *)plan->context;
    for (int64_t step = 1; step <= STEPS; step++) {
        const int32_t fate = below(&seed, 6);
        const bool spoilt = fate == 0, abandoned = fate == 1;
        const lks_adamw adamw = adamw_at(step);
        lks_step_result got = {.size = sizeof got};
        LKS_TRY(accumulate_all(engine, &seed, spoilt, result, error));
        if (abandoned)
            continue;
        const lks_status status = lks_engine_update(engine, &adamw, &got, error);
        if (status != (spoilt ? LKS_BAD_INPUT : LKS_OK))
            return lks_fail(error, LKS_FAILED, "step %d ended with %d", (int)step, (int)status);
        result->loss[0] += spoilt ? 0 : got.loss;
        result->norm[0] += spoilt ? 0 : got.grad_norm;
        LKS_TRY(interrupt(engine, &seed, result, error));
    }
    return LKS_OK;
}

/* Schedules and offloading take turns, so that a few seeds meet them all. */
static trial layout_of(int turn, uint64_t *seed)
{
    static const char *const schedules[] = {"1F1B", "GPipe", "ZBVZeroBubble", "DualPipeV",
                                            "InterleavedZeroBubble"};
    static const char *const frozen[] = {"*k_proj*", "*layers.0", "*norm*"};
    static const lks_offload_config offloads[] = {{.level = LKS_OFFLOAD_BLOCK},
                                                  {.level = LKS_OFFLOAD_LEAF}};
    trial plan = {.schedule_name = schedules[(size_t)turn % LKS_COUNT(schedules)],
                  .pp = turn % 5 == 1 ? 1 : 2,
                  .microbatches = 4,
                  .unvalidated = !long_run(),
                  .script = play_history,
                  .config.replicas = 2};
    plan.config.shards = 1 + below(seed, 2);
    plan.config.recompute = (lks_recompute)below(seed, 3);
    if (turn % 7 >= 5)
        plan.offload = &offloads[turn % 7 - 5];
    if (below(seed, 2) == 0)
        plan.config.frozen = (lks_globs){&frozen[below(seed, LKS_COUNT(frozen))], 1};
    return plan;
}

/* SHP-11, SHD-7, SCH-21, PORT-20: against one rank that keeps nothing and fuses nothing. */
START_TEST(any_history_has_the_bits_of_one_rank)
{
    uint64_t seed = (uint64_t)_i;
    lks_model *model = make_llama(tiny_llama(4, _i % 3 != 1));
    trial plan = layout_of(_i, &seed);
    plan.model = model;
    plan.context = &seed;
    const outcome got = run_serially(plan, _i % 4 ? FUSED : RELEASED);
    model->is_static = false;
    const trial alone = {.model = model,
                         .config.frozen = plan.config.frozen,
                         .unvalidated = true,
                         .script = play_history,
                         .context = &seed};
    const outcome expected = run_serially(alone, RELEASED);
    ck_assert(same_bits(&expected, &got));
    lks_model_free(model);
}
END_TEST

/* SHD-14 */
START_TEST(rounded_weights_follow_any_history)
{
    uint64_t seed = (uint64_t)_i;
    lks_model *model = make_llama(tiny_llama(4, _i % 2 == 0));
    trial plan = layout_of(_i, &seed);
    plan.model = model;
    plan.context = &seed;
    plan.offload = NULL;
    plan.config.recompute = LKS_RECOMPUTE_NONE;
    plan.config.profile = LKS_FAST;
    plan.config.compute_type = LKS_BF16;
    const uint64_t features = _i % 3 ? FUSED : RELEASED;
    const outcome cast = run_serially(plan, features);
    const outcome kept = run_serially(plan, features | LKS_FEATURE_BANDWIDTH_BOUND);
    ck_assert(same_bits(&cast, &kept));
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_history_has_the_bits_of_one_rank, 0, long_run() ? 70 : 6);
    tcase_add_loop_test(tests, rounded_weights_follow_any_history, 0, long_run() ? 12 : 2);
}
