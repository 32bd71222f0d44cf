/* Tensor and context parallelism on the decoder. */
#include "featured.h"
#include "meshes.h"
#include "toy.h"

/* No width but the heads' divides evenly. */
#define SMALL                                                                                      \
    "'vocab_size':21,'hidden_size':6,'intermediate_size':7,'num_attention_heads':8,"               \
    "'num_key_value_heads':4,'head_dim':2,'initializer_range':0.3,'pad_token_id':17,"

static const char *const families[] = {
    "{" SMALL "'model_type':'llama','num_hidden_layers':4,'attention_bias':true,'mlp_bias':true,"
    "'tie_word_embeddings':true}",
    "{" SMALL "'model_type':'qwen3','num_hidden_layers':4}",
    "{" SMALL "'model_type':'mistral','num_hidden_layers':4,'sliding_window':3}"};

/* PAR-1, PAR-2, PAR-3, PAR-7, PAR-9, PAR-10, SHD-13. Hazard 35: norms and tied weights, clipped. */
START_TEST(every_mesh_has_one_ranks_bits_and_the_plans_peaks)
{
    lks_model *model = make_decoder(families[_i]);
    sweep_meshes(
        (mesh_sweep){.model = model,
                     .frozen = GLOBS("embed_tokens", "layers.0.input_layernorm", "up_proj"),
                     .first = (uint64_t)_i,
                     .step = 3,
                     .count = long_run() ? 60 : 3});
    lks_model_free(model);
}
END_TEST

/* PAR-4, PAR-6. Hazard 36: a rank has only padding, documents cross ranks, the last block is short,
 * and rotary positions do not restart. */
START_TEST(long_rows_are_divided_in_blocks)
{
    lks_model *model =
        make_decoder("{" SMALL "'model_type':'qwen3','num_hidden_layers':1,"
                     "'use_sliding_window':true,'sliding_window':9,'max_window_layers':0}");
    const lks_job_config meshes[] = {{.context_ranks = 2},
                                     {.context_ranks = 3, .tensor_ranks = 2},
                                     {.tensor_ranks = 4, .recompute = LKS_RECOMPUTE_FULL},
                                     {.context_ranks = 5}};
    trial plan = {.model = model,
                  .steps = 1,
                  .rows = 2,
                  .positions = 2100,
                  .ragged = _i == 1,
                  .packed = _i == 2};
    const outcome alone = single_rank(&plan);
    for (size_t i = 0; i < 4; i++) {
        plan.config = meshes[i];
        if (long_run() || i == 1 || i == (_i ? (size_t)_i + 1 : 0))
            assert_same_bits(&alone, &plan);
    }
    lks_model_free(model);
}
END_TEST

/* PAR-8 */
START_TEST(fast_numerics_adds_partial_sums)
{
    lks_model *model = make_decoder(families[_i]);
    trial plan = {.model = model, .ragged = _i == 1, .packed = _i == 2, .positions = 7};
    const outcome exact = single_rank(&plan);
    plan.config = (lks_job_config){
        .profile = LKS_FAST, .tensor_ranks = _i ? 4 : 2, .context_ranks = 1 + _i % 2};
    const outcome fast = must_run(&plan);
    for (size_t step = 0; step < 2; step++) {
        ck_assert_float_eq_tol(fast.loss[step], exact.loss[step], 1e-5F * exact.loss[step]);
        ck_assert_float_eq_tol(fast.norm[step], exact.norm[step], 1e-4F * exact.norm[step]);
    }
    lks_model_free(model);
}
END_TEST

/* PAR-7: they need nothing that a released port lacks. */
START_TEST(a_released_port_runs_them)
{
    lks_model *model = make_decoder(families[0]);
    trial plan = {.model = model};
    const outcome alone = single_rank(&plan);
    plan.config = (lks_job_config){.tensor_ranks = 2, .context_ranks = 2};
    const counted_outcome released = run_with_features(plan, RELEASED);
    ck_assert(same_bits(&alone, &released.result));
    lks_model_free(model);
}
END_TEST

static lks_usage planned(const lks_model *model, lks_job_config config, int32_t rank)
{
    lks_error error;
    lks_job *job = NULL;
    lks_port *port = NULL;
    lks_plan *plan = NULL;
    const lks_input inputs[] = {{LKS_INPUT_IDS, LKS_I32, false, 1, NULL},
                                {LKS_LABELS, LKS_I32, false, 1, NULL}};
    const lks_batch batch = {sizeof batch, 1, 32768, NULL, inputs, 2};
    config.size = sizeof config;
    config.profile = LKS_FAST;
    config.compute_type = LKS_BF16;
    ASSERT_OK(
        lks_port_open("cpu", &(lks_port_options){.size = sizeof(lks_port_options)}, &port, &error));
    ASSERT_OK(lks_job_create(model, &config, &job, &error));
    ASSERT_OK(lks_plan_create(job, port, &batch, &plan, &error));
    const lks_usage usage = *lks_plan_usage(plan, rank);
    lks_plan_free(plan);
    lks_job_free(job);
    lks_port_close(port);
    return usage;
}

/* PAR-8, PAR-10. Megatron's sequence parallelism moves a layer's input or output ten times. */
START_TEST(llama_3_8b_is_really_divided)
{
    lks_model *model = make_decoder("{'model_type':'llama','vocab_size':128256,'hidden_size':4096,"
                                    "'intermediate_size':14336,'num_hidden_layers':32,'num_"
                                    "attention_heads':32,'num_key_value_heads':8}");
    const lks_usage alone = planned(model, (lks_job_config){0}, 0);
    const lks_usage split[] = {planned(model, (lks_job_config){.tensor_ranks = 8}, 0),
                               planned(model, (lks_job_config){.context_ranks = 8}, 7)};
    for (size_t i = 0; i < 2; i++) {
        ck_assert_double_le((double)split[i].peak_bytes, 0.2 * (double)alone.peak_bytes);
        ck_assert_uint_eq(8 * split[i].flops, alone.flops);
    }
    ck_assert_uint_le(split[0].sent_bytes, 32ULL * 10 * 32768 * 4096 * 2 * 7 / 8);
    lks_model_free(model);
}
END_TEST

/* PAR-1 */
START_TEST(an_impossible_mesh_is_refused)
{
    lks_error error;
    lks_job *job = NULL;
    trial plan = {.model = make_decoder(families[0]), .config.tensor_ranks = 3};
    ASSERT_FAILS(make_job(&plan, &job, &error), LKS_BAD_INPUT,
                 "k_proj.bias: they must divide its 4 heads");
    plan.config.tensor_ranks = 32;
    ASSERT_FAILS(make_job(&plan, &job, &error), LKS_BAD_INPUT,
                 "32 tensor ranks cannot share model.embed_tokens.weight");
    plan.config = (lks_job_config){.shards = 3, .expert_ranks = 2};
    ASSERT_FAILS(make_job(&plan, &job, &error), LKS_BAD_INPUT, "must divide the 3 sharding ranks");
    plan.config.context_ranks = 2;
    ASSERT_FAILS(make_job(&plan, &job, &error), LKS_BAD_INPUT, "has no experts");
    lks_model_free((lks_model *)plan.model);
    plan = (trial){.model = make_toy(1, plain_block, NULL), .config.context_ranks = 2};
    ASSERT_FAILS(make_job(&plan, &job, &error), LKS_BAD_INPUT,
                 "stem does not say how it splits over context");
    lks_model_free((lks_model *)plan.model);
}
END_TEST

/* PAR-1 */
START_TEST(a_ranks_number_has_the_axes_for_digits)
{
    lks_error error;
    lks_job *job = NULL;
    const trial plan = {
        .model = make_decoder(families[0]),
        .pp = 2,
        .config = {.replicas = 3, .shards = 5, .context_ranks = 3, .tensor_ranks = 2}};
    const int32_t rank = (((1 * 3 + 2) * 5 + 3) * 3 + 1) * 2 + 1;
    const int32_t places[] = {0, 1, 2, 3, 1, 1, 13, 10, 10, 0, 0},
                  sizes[] = {1, 2, 3, 5, 3, 2, 15, 15, 15, 1, 0};
    ASSERT_OK(make_job(&plan, &job, &error));
    ck_assert_int_eq(lks_job_ranks(job), 180);
    for (size_t axis = 0; axis < sizeof places / sizeof *places; axis++) {
        ck_assert_int_eq(lks_job_place_along(job, rank, (lks_axis)axis), places[axis]);
        ck_assert_int_eq(lks_job_ranks_along(job, (lks_axis)axis), sizes[axis]);
    }
    lks_job_free(job);
    lks_model_free((lks_model *)plan.model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_mesh_has_one_ranks_bits_and_the_plans_peaks, 0, 3);
    tcase_add_loop_test(tests, long_rows_are_divided_in_blocks, 0, 3);
    tcase_add_loop_test(tests, fast_numerics_adds_partial_sums, 0, 3);
    tcase_add_test(tests, a_released_port_runs_them);
    tcase_add_test(tests, llama_3_8b_is_really_divided);
    tcase_add_test(tests, an_impossible_mesh_is_refused);
    tcase_add_test(tests, a_ranks_number_has_the_axes_for_digits);
}
