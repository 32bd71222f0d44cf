/* Meta init, loading and reading back. */
#include "fail.h"
#include "toy.h"

#include <lockstep/scalar.h>
#include <stdatomic.h>
#include <stdlib.h>

static lks_status check_initial(const trial *plan, lks_engine *engine, outcome *result,
                                lks_error *error)
{
    float head[VOCABULARY * 6], up[2][7 * 6], norm[6], bias[8], moment[6];
    LKS_TRY(read_values(engine, LKS_STATE_WEIGHT, "lm_head.weight", head, error));
    LKS_TRY(
        read_values(engine, LKS_STATE_WEIGHT, "model.layers.0.mlp.up_proj.weight", up[0], error));
    LKS_TRY(
        read_values(engine, LKS_STATE_WEIGHT, "model.layers.1.mlp.up_proj.weight", up[1], error));
    LKS_TRY(read_values(engine, LKS_STATE_WEIGHT, "model.norm.weight", norm, error));
    LKS_TRY(read_values(engine, LKS_STATE_SECOND_MOMENT, "model.norm.weight", moment, error));
    LKS_TRY(
        read_values(engine, LKS_STATE_WEIGHT, "model.layers.1.self_attn.q_proj.bias", bias, error));
    const uint64_t key = lks_random_key(7, "model.embed_tokens.weight");
    for (uint64_t i = 0; lks_engine_host(engine)->rank == 0 && i < VOCABULARY * 6; i++) {
        ck_assert(head[i] == lks_random_normal(key, i) * 0.3F);
        ck_assert(up[0][i % 42] != up[1][i % 42]);
        ck_assert(norm[i % 6] == 1 && bias[i % 8] == 0 && moment[i % 6] == 0);
    }
    return take_steps(plan, engine, result, error);
}

/* INI-1, INI-2, INI-3, INI-5. The validate layer fills new memory with NaN. */
START_TEST(initial_weights_follow_the_seed_and_the_name)
{
    lks_model *model = make_llama(tiny_llama(2, true));
    const trial plan = {.model = model, .script = check_initial, .pp = 2, .config.shards = 5};
    const outcome whole = single_rank(&plan), sharded = must_run(&plan);
    ck_assert(same_bits(&whole, &sharded));
    ck_assert_uint_le(sharded.usage[0].by_kind[LKS_KIND_WEIGHTS],
                      whole.usage[0].by_kind[LKS_KIND_WEIGHTS] / 6);
    lks_model_free(model);
}
END_TEST

enum { BIG_ROWS = 1100, BIG_WIDTH = 2000, PIECE = 1 << 20 };

typedef struct traffic {
    atomic_long asked, next;
    bool fails;
} traffic;

static lks_status give_indices(void *context, const lks_parameter *parameter, int64_t first,
                               int64_t count, float *values, lks_error *error)
{
    (void)parameter;
    traffic *seen = context;
    seen->asked += count;
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(first + i);
    return seen->fails || count > PIECE ? lks_fail(error, LKS_IO_ERROR, "no file") : LKS_OK;
}

static lks_status take_indices(void *context, const float *values, int64_t count, lks_error *error)
{
    traffic *seen = context;
    const long first = atomic_fetch_add(&seen->next, count);
    for (int64_t i = 0; i < count; i++) {
        if (values[i] != (float)(first + i) || count > PIECE)
            return lks_fail(error, LKS_FAILED, "element %ld is wrong", first + (long)i);
    }
    return LKS_OK;
}

static lks_status load_and_read(const trial *plan, lks_engine *engine, outcome *result,
                                lks_error *error)
{
    (void)result;
    const lks_status status =
        lks_engine_load(engine, LKS_STATE_WEIGHT, give_indices, plan->context, error);
    if (status != LKS_OK) {
        lks_error later;
        ck_assert(lks_engine_failed(engine));
        ck_assert_int_eq(lks_engine_initialize(engine, 0, &later), LKS_ABORTED);
        return status;
    }
    return lks_engine_read(engine, LKS_STATE_WEIGHT, lks_model_parameter(plan->model, 0),
                           take_indices, plan->context, error);
}

/* INI-4 */
START_TEST(each_element_is_loaded_once_and_read_in_order)
{
    lks_error error;
    outcome result;
    lks_model *model = NULL;
    ASSERT_OK(lks_model_create(&model, &error));
    const lks_module *module = lks_module_add(model, NULL, "big");
    lks_parameter_add(model, module, "w", (lks_shape){2, {BIG_ROWS, BIG_WIDTH}}, (lks_initial){0});
    lks_model_append(model, module, LKS_UNIT_BLOCK);
    ASSERT_OK(lks_model_finish(model, &error));
    traffic seen = {0};
    const lks_offload_config disk = {.level = LKS_OFFLOAD_LEAF, .directory = scratch_path("")};
    const trial plan = {.model = model,
                        .offload = _i ? &disk : NULL,
                        .evaluates = true,
                        .config.shards = 2,
                        .script = load_and_read,
                        .context = &seen};
    must_run(&plan);
    ck_assert(seen.asked == BIG_ROWS * BIG_WIDTH && seen.next == BIG_ROWS * BIG_WIDTH);
    seen.fails = true;
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_IO_ERROR, "no file");
    lks_model_free(model);
}
END_TEST

typedef struct bare {
    const lks_job *job;
    const lks_port *port;
} bare;

static lks_status use_too_soon(const lks_host *host, void *context, lks_error *failure)
{
    const bare *parts = context;
    lks_error error;
    lks_engine *engine = NULL;
    char digest[LKS_DIGEST_CHARS];
    LKS_TRY(lks_engine_create(parts->job, parts->port, host, &engine, failure));
    ASSERT_FAILS(lks_engine_digest(engine, digest, &error), LKS_BAD_INPUT, "not materialised");
    ASSERT_FAILS(take_steps(&(trial){.evaluates = true}, engine, &(outcome){0}, &error),
                 LKS_BAD_INPUT, "not materialised");
    ASSERT_OK(lks_engine_initialize(engine, 0, &error));
    ASSERT_FAILS(lks_engine_begin(engine, (lks_totals){0}, &error), LKS_BAD_INPUT,
                 "only evaluates");
    lks_engine_free(engine);
    return LKS_OK;
}

static bool only_fast(const lks_port_state *port, lks_profile profile, lks_type type)
{
    (void)port, (void)type;
    return profile == LKS_FAST;
}

/* INI-5 */
START_TEST(an_engine_needs_its_weights_its_ranks_and_its_numerics)
{
    lks_error error;
    lks_job *job = NULL;
    lks_port *cpu = NULL, *fast = NULL;
    lks_model *model = make_toy(1, plain_block, NULL);
    ASSERT_OK(make_job(&(trial){.model = model, .evaluates = true}, &job, &error));
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    ASSERT_OK(lks_run_threads(1, use_too_soon, &(bare){job, cpu}, &error));
    ASSERT_FAILS(lks_run_threads(2, use_too_soon, &(bare){job, cpu}, &error), LKS_BAD_INPUT,
                 "the job has 1 ranks, but 2 were started");
    lks_port_table table = *lks_port_functions(cpu);
    table.supports = only_fast;
    ASSERT_OK(lks_port_open_table(&table, NULL, &fast, &error));
    ASSERT_FAILS(lks_run_threads(1, use_too_soon, &(bare){job, fast}, &error), LKS_BAD_INPUT,
                 "does not offer exact numerics in f32");
    ck_assert(!lks_job_trains(job, lks_model_parameter(model, 0)));
    lks_port_close(fast);
    lks_port_close(cpu);
    lks_job_free(job);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, initial_weights_follow_the_seed_and_the_name);
    tcase_add_loop_test(tests, each_element_is_loaded_once_and_read_in_order, 0, 2);
    tcase_add_test(tests, an_engine_needs_its_weights_its_ranks_and_its_numerics);
}
