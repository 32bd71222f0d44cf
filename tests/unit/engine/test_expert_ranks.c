/* Experts spread over ranks. */
#include "cpu_port.h"
#include "fail.h"
#include "meshes.h"
#include "toy.h"

#include <lockstep/experts.h>
#include <stdlib.h>

#define SMALL                                                                                      \
    "'vocab_size':21,'hidden_size':6,'intermediate_size':7,'num_attention_heads':4,"               \
    "'num_key_value_heads':4,'head_dim':2,'initializer_range':0.3,'num_hidden_layers':4,"

/* Neither count of experts divides evenly. */
static const char *const families[] = {
    "{" SMALL "'model_type':'mixtral','num_local_experts':5,'output_router_logits':true,"
    "'router_aux_loss_coef':0.1}",
    "{" SMALL "'model_type':'qwen3_moe','num_experts':7,'num_experts_per_tok':3,"
    "'moe_intermediate_size':5,'mlp_only_layers':[1],'tie_word_embeddings':true}"};

/* PAR-3, PAR-11, PAR-12. Hazard 34: the balance loss under other ranks and microbatches. */
START_TEST(every_mesh_has_one_ranks_bits_and_the_plans_peaks)
{
    lks_model *model = make_decoder(families[_i]);
    sweep_meshes((mesh_sweep){.model = model,
                              .has_experts = true,
                              .frozen = GLOBS("layers.0", "layers.2.*.experts", "embed_tokens"),
                              .first = (uint64_t)_i,
                              .step = 2,
                              .count = long_run() ? 40 : 3});
    lks_model_free(model);
}
END_TEST

/* PAR-11: a token keeps its block, from whichever rank it comes. */
START_TEST(long_rows_keep_their_blocks)
{
    lks_model *model = make_decoder(
        "{'model_type':'mixtral','vocab_size':21,'hidden_size':6,'intermediate_size':7,"
        "'num_attention_heads':2,'num_key_value_heads':2,'head_dim':2,'initializer_range':0.3,'num_"
        "hidden_layers':1,"
        "'sliding_window':3,'num_local_experts':3,'output_router_logits':true}");
    trial plan = {.model = model, .steps = 1, .rows = 2, .positions = 2100, .ragged = _i};
    const outcome alone = single_rank(&plan);
    plan.config = _i ? (lks_job_config){.context_ranks = 3, .expert_ranks = 3}
                     : (lks_job_config){.shards = 2, .tensor_ranks = 2, .expert_ranks = 2};
    assert_same_bits(&alone, &plan);
    lks_model_free(model);
}
END_TEST

static lks_status zeros(void *context, const lks_parameter *parameter, int64_t first, int64_t count,
                        float *values, lks_error *error)
{
    (void)context, (void)error;
    const bool is_router = strstr(lks_parameter_name(parameter, 0), ".gate.");
    for (int64_t i = 0; i < count; i++)
        values[i] = is_router ? 0 : (float)((first + i) % 7 - 3) / 8;
    return LKS_OK;
}

static lks_status step_with_tied_scores(const trial *plan, lks_engine *engine, outcome *result,
                                        lks_error *error)
{
    LKS_TRY(lks_engine_load(engine, LKS_STATE_WEIGHT, zeros, NULL, error));
    LKS_TRY(take_steps(plan, engine, result, error));
    const int32_t *load = lks_engine_expert_load(engine, lks_model_router(plan->model, 0));
    const bool as_ruled = load[0] == 40 && load[1] == 40 && load[2] + load[3] + load[4] == 0;
    return as_ruled
               ? LKS_OK
               : lks_fail(error, LKS_FAILED, "the load is %d, %d, %d", load[0], load[1], load[2]);
}

/* PAR-11, PAR-12. Hazard 33: every token goes to the first rank's two experts, which fills its
 * room, and the other ranks' experts get none. Arithmetic and traffic follow the tokens. */
START_TEST(one_rank_may_get_every_token)
{
    lks_model *model = make_decoder(families[0]);
    trial plan = {.model = model, .steps = 1, .script = step_with_tied_scores};
    const outcome alone = single_rank(&plan);
    plan.config = (lks_job_config){.shards = 4, .expert_ranks = 4};
    const outcome spread = must_run(&plan), balanced = must_plan(&plan);
    ck_assert(same_bits(&alone, &spread));
    const uint64_t experts =
        4ULL * 80 * 9 * 2 * 6 * 7; /* layers, lines, products, and their size */
    ck_assert_uint_eq(spread.usage[0].flops, spread.usage[3].flops + experts);
    ck_assert_uint_eq(spread.usage[0].flops + 3 * spread.usage[3].flops, alone.usage[0].flops);
    /* Each rank has 20 lines, which it would send four times a layer. */
    const uint64_t line = 4ULL * 6 * sizeof(float);
    ck_assert_uint_eq(spread.usage[3].sent_bytes - 2 * 20 * line,
                      balanced.usage[3].sent_bytes - 2 * (16 + 12) * line);
    lks_model_free(model);
}
END_TEST

/* PAR-12 */
START_TEST(the_plan_gives_the_balanced_peak_too)
{
    lks_error error;
    lks_job *job = NULL;
    lks_port *port = NULL;
    lks_plan *plan = NULL;
    const trial layout = {.model = make_decoder(families[0]),
                          .config = {.shards = 5, .expert_ranks = 5}};
    token_batch *tokens = make_tokens(0, 5, 500, false);
    ASSERT_OK(
        lks_port_open("cpu", &(lks_port_options){.size = sizeof(lks_port_options)}, &port, &error));
    ASSERT_OK(make_job(&layout, &job, &error));
    ASSERT_OK(lks_plan_create(job, port, &tokens->batch, &plan, &error));
    /* Room for 2,500 lines in place of 1,000, of which each layer keeps 6 + 3 * 7 floats. The peak
     * is in the last layer's attention. */
    const uint64_t spare = 3ULL * 1500 * (6 + 3 * 7) * sizeof(float);
    ck_assert_uint_ge(lks_plan_usage(plan, 2)->peak_bytes - lks_plan_balanced_peak(plan, 2), spare);
    ck_assert_uint_le(lks_plan_usage(plan, 2)->peak_bytes - lks_plan_balanced_peak(plan, 2),
                      2 * spare);
    ck_assert_uint_eq(lks_plan_balanced_peak(plan, 5), 0);
    lks_plan_free(plan);
    lks_job_free(job);
    lks_port_close(port);
    free(tokens);
    lks_model_free((lks_model *)layout.model);
}
END_TEST

/* EXE-10 */
START_TEST(an_overlap_hides_every_exchange_of_tokens)
{
    lks_model *model = make_decoder(families[0]);
    hidden_exchanges found;
    trial plan = {.model = model,
                  .steps = 1,
                  .schedule_name = "DualPipeV",
                  .pp = 1,
                  .microbatches = 4,
                  .config = {.shards = 2, .expert_ranks = 2},
                  .script = step_and_count_hidden,
                  .context = &found};
    must_run(&plan);
    ck_assert_uint_gt(found.actions, 0);
    ck_assert_uint_eq(found.overlapped, 10 * found.actions); /* two layers: counts, and four ways */
    ck_assert_uint_eq(found.hidden, found.overlapped);
    plan.config.no_overlap = true;
    must_run(&plan);
    ck_assert_uint_eq(found.hidden, 0);
    lks_model_free(model);
}
END_TEST

static int64_t wrong_count;

/* Sorts as the CPU port does, and then spoils the counts. */
static lks_status miscount(lks_device *device, lks_stream *stream, const lks_launch *launch,
                           lks_error *error)
{
    LKS_TRY(lks_cpu_port()->launch(device, stream, launch, error));
    if (launch->op != LKS_OP_SORT_CHOICES)
        return LKS_OK;
    const lks_launch fill = {.size = sizeof fill,
                             .op = LKS_OP_FILL,
                             .scalars.whole = {wrong_count},
                             .operands = &launch->operands[3],
                             .operand_count = 1};
    return lks_cpu_port()->launch(device, stream, &fill, error);
}

/* PAR-11: the host takes no count on trust, since it would become an address. */
START_TEST(impossible_counts_fail_the_step)
{
    lks_error error;
    outcome result;
    lks_port *port = NULL;
    lks_port_table table = *lks_cpu_port();
    table.launch = miscount;
    wrong_count = _i ? -1 : 1000;
    ASSERT_OK(lks_port_open_table(&table, &(lks_port_options){.size = sizeof(lks_port_options)},
                                  &port, &error));
    const trial plan = {.model = make_decoder(families[0]),
                        .port = port,
                        .unvalidated = true,
                        .config = {.shards = 2, .expert_ranks = 2}};
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_FAILED,
                 "counts that no choice of experts can give");
    lks_port_close(port);
    lks_model_free((lks_model *)plan.model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_mesh_has_one_ranks_bits_and_the_plans_peaks, 0, 2);
    tcase_add_loop_test(tests, long_rows_keep_their_blocks, 0, 2);
    tcase_add_test(tests, one_rank_may_get_every_token);
    tcase_add_loop_test(tests, impossible_counts_fail_the_step, 0, 2);
    tcase_add_test(tests, the_plan_gives_the_balanced_peak_too);
    tcase_add_test(tests, an_overlap_hides_every_exchange_of_tokens);
}
