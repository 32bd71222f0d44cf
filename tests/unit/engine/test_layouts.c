/* The promise: the same bits in every layout. */
#include "toy.h"

#include <math.h>
#include <stdlib.h>

/* TRN-10, SHP-6, SHP-7, SHD-1, SHD-7, INI-2 */
START_TEST(every_mesh_gives_the_bits_of_one_rank)
{
    lks_model *model = make_llama(tiny_llama(5, _i % 2));
    trial plan = {.model = model, .rows = 13, .ragged = _i / 2};
    const outcome expected = single_rank(&plan);
    ck_assert(isfinite(expected.loss[1]) && expected.norm[0] > 0.5F); /* so it clips */
    for (plan.pp = 1; plan.pp <= 4; plan.pp++) {
        for (plan.config.shards = 1; plan.config.shards <= 4; plan.config.shards++) {
            for (int variant = 0; variant < (long_run() ? 12 : 1); variant++) {
                const int pick = variant + _i + plan.pp + plan.config.shards;
                plan.schedule_name = pick % 2 ? "GPipe" : "1F1B";
                plan.microbatches = 1 + (pick / 2 + plan.pp) % 6;
                plan.threads = 1 + pick % 3;
                assert_same_bits(&expected, &plan);
            }
        }
    }
    lks_model_free(model);
}
END_TEST

/* SHP-7 */
START_TEST(any_split_of_the_layers_runs_each_once)
{
    static const int32_t splits[][3] = {{3, 1, 1}, {0, 5, 0}, {1, 4, 0}, {0, 1, 4}};
    lks_model *model = make_llama(tiny_llama(5, true));
    trial plan = {.model = model, .pp = 3, .microbatches = 3, .config.blocks_per_stage_count = 3};
    const outcome expected = single_rank(&plan);
    for (size_t i = 0; i < 4; i++) {
        plan.config.blocks_per_stage = splits[i];
        assert_same_bits(&expected, &plan);
    }
    lks_model_free(model);
    model = make_llama(tiny_llama(30, false));
    plan = (trial){.model = model, .pp = 4, .microbatches = 2, .rows = 2, .steps = 1};
    const outcome deep = single_rank(&plan);
    assert_same_bits(&deep, &plan);
    lks_model_free(model);
}
END_TEST

/* SHP-6, SHD-8: ranks and microbatches without a row still take part. */
START_TEST(a_batch_may_have_fewer_rows_than_places)
{
    lks_model *model = make_llama(tiny_llama(2, true));
    trial plan = {.model = model, .rows = 3, .pp = 2, .microbatches = 2, .config.shards = 4};
    for (int evaluates = 0; evaluates < 2; evaluates++) {
        plan.evaluates = evaluates;
        const outcome expected = single_rank(&plan);
        assert_same_bits(&expected, &plan);
    }
    lks_model_free(model);
}
END_TEST

static lks_status step_on_lengths(const trial *plan, lks_engine *engine, outcome *result,
                                  lks_error *error)
{
    token_batch *tokens = make_tokens(5, plan->rows, plan->positions, false);
    const lks_adamw adamw = adamw_at(1);
    lks_step_result got = {.size = sizeof got}, after = got;
    tokens->batch.lengths = plan->context;
    lks_status status = lks_engine_step(engine, &tokens->batch, &adamw, &got, error);
    status = status ? status : lks_engine_evaluate(engine, &tokens->batch, &after, error);
    free(tokens);
    result->loss[0] = got.loss;
    result->loss[1] = after.loss;
    return status;
}

/* SHD-10, TRN-4: chunks of whole rows, and blocks of long rows, each with its own lengths. With a
 * row a microbatch nothing is padded. */
START_TEST(the_loss_is_the_same_in_any_chunks)
{
    static int64_t lengths[][5] = {{500, 3, 0, 490, 77}, {1030, 2100, 9, 1024, 2049}};
    lks_model *model = make_toy(1, plain_block, NULL);
    trial plan = {.model = model,
                  .script = step_on_lengths,
                  .context = lengths[_i],
                  .rows = 5,
                  .positions = _i ? 2100 : 500};
    const outcome expected = single_rank(&plan);
    plan.schedule_name = "InterleavedZeroBubble";
    plan.stages_per_rank = 1;
    plan.microbatches = 2;
    assert_same_bits(&expected, &plan);
    plan.microbatches = 5;
    assert_same_bits(&expected, &plan);
    lks_model_free(model);
}
END_TEST

START_TEST(fast_numerics_repeats_and_stays_near_exact)
{
    lks_model *model = make_llama(tiny_llama(4, true));
    trial plan = {.model = model, .ragged = true};
    const outcome exact = single_rank(&plan);
    plan.config = (lks_job_config){.profile = LKS_FAST, .shards = 2, .replicas = 2};
    plan.schedule_name = "ZBVZeroBubble";
    plan.pp = plan.microbatches = 2;
    const outcome fast = must_run(&plan);
    for (size_t step = 0; step < 2; step++) {
        ck_assert_float_eq_tol(fast.loss[step], exact.loss[step], 1e-5F * exact.loss[step]);
        ck_assert_float_eq_tol(fast.norm[step], exact.norm[step], 1e-5F * exact.norm[step]);
    }
    plan.port_setting = "delay_seed=3";
    assert_same_bits(&fast, &plan);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_mesh_gives_the_bits_of_one_rank, 0, 4);
    tcase_add_test(tests, any_split_of_the_layers_runs_each_once);
    tcase_add_test(tests, a_batch_may_have_fewer_rows_than_places);
    tcase_add_loop_test(tests, the_loss_is_the_same_in_any_chunks, 0, 2);
    tcase_add_test(tests, fast_numerics_repeats_and_stays_near_exact);
}
