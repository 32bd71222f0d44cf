/* Impossible jobs are refused before any rank starts. */
#include "toy.h"

static void assert_refused(trial plan, const char *text)
{
    lks_error error;
    lks_job *job = NULL;
    ASSERT_FAILS(make_job(&plan, &job, &error), LKS_BAD_INPUT, text);
    ck_assert_ptr_null(job);
}

#define REFUSED(text, ...) assert_refused((trial){.model = model, __VA_ARGS__}, text)
#define SPLIT(count, ...)                                                                          \
    .config = {.blocks_per_stage = (int32_t[]){__VA_ARGS__}, .blocks_per_stage_count = (count)}
#define GROUPS(count, ...)                                                                         \
    .config = {.groups = (lks_shard_group[]){__VA_ARGS__}, .group_count = (count)}
#define OFFLOAD(...) (&(lks_offload_config){__VA_ARGS__})

/* SHP-7 */
START_TEST(an_impossible_layout_is_named)
{
    lks_model *model = make_llama(tiny_llama(3, false));
    REFUSED("4 stages are more than the model's 3 layers", .pp = 4);
    REFUSED("given for 3 stages, but the schedule has 2", .pp = 2, SPLIT(3, 1, 1, 1));
    REFUSED("add up to 4, but the model has 3", .pp = 2, SPLIT(2, 2, 2));
    REFUSED("stage 0 has a negative", .pp = 2, SPLIT(2, -1, 4));
    REFUSED("stage 1 would hold nothing", .pp = 3, SPLIT(3, 2, 0, 1));
    REFUSED("cannot be negative", .config.shards = -1);
    REFUSED("cannot be negative", .config.replicas = -1);
    REFUSED("at most 1048576 ranks", .config = {.shards = INT32_MAX, .replicas = INT32_MAX});
    REFUSED("f32 or bf16", .config.compute_type = LKS_I32);
    REFUSED("is unknown", .config.profile = (lks_profile)2);
    REFUSED("is unknown", .config.wrap = (lks_wrap)2);
    REFUSED("is unknown", .config.recompute = (lks_recompute)3);
    lks_model_free(model);
}
END_TEST

/* SHD-2, SHD-4, SHD-5 */
START_TEST(a_bad_grouping_is_named)
{
    lks_model *model = make_llama(tiny_llama(3, true));
    REFUSED("cannot freeze \"layer.1\"", .config.frozen = GLOBS("norm", "layer.1"));
    REFUSED("must divide the 4 sharding ranks", .config = {.shards = 4, .reshard = 3});
    REFUSED("cannot reshard", GROUPS(1, {GLOBS("norm"), -3}));
    REFUSED("\"layers.3\" matches no module", GROUPS(1, {GLOBS("layers.2", "layers.3"), 0}));
    REFUSED("model.layers.1 is put in two shard groups",
            GROUPS(2, {GLOBS("layers.[01]"), 0}, {GLOBS("layers.[12]"), 0}));
    const char *tie = "model.embed_tokens.weight is tied between model.embed_tokens and lm_head";
    REFUSED(tie, GROUPS(1, {GLOBS("norm", "lm_head"), 0}));
    REFUSED(tie, .pp = 2, GROUPS(2, {GLOBS("embed_tokens"), 0}, {GLOBS("lm_head"), 0}));
    lks_model_free(model);
}
END_TEST

/* OFF-1, OFF-5 */
START_TEST(bad_offloading_is_named)
{
    lks_model *model = make_toy(2, plain_block, NULL);
    REFUSED(
        "cannot pin \"first\": choose none, first_last, all, or a glob that matches a module or "
        "weight of these groups: stem, block0 to block1, head",
        .offload = OFFLOAD(.level = LKS_OFFLOAD_BLOCK, .blocks_per_group = 2, .pin = "head,first"));
    REFUSED("need offloading", .offload = OFFLOAD(.pin = "all"));
    REFUSED("need offloading", .offload = OFFLOAD(.directory = "."));
    REFUSED("is invalid", .offload = OFFLOAD(.level = (lks_offload_level)3));
    REFUSED("is invalid", .offload = OFFLOAD(.level = LKS_OFFLOAD_LEAF, .blocks_per_group = -1));
    REFUSED("at most 16", .offload = OFFLOAD(.level = LKS_OFFLOAD_LEAF, .prefetch = 17));
    REFUSED("block module \"blocks\"",
            .offload = OFFLOAD(.level = LKS_OFFLOAD_BLOCK, .block_modules = GLOBS("blocks")));
    lks_model_free(model);
}
END_TEST

static lks_tensors passes_on(lks_recorder *recorder, const void *state, lks_tensors in)
{
    (void)recorder, (void)state;
    return in;
}

/* SHP-7, SHD-2, OFF-1, OFF-5 */
START_TEST(units_between_blocks_and_without_parameters_have_their_places)
{
    static const char *const names[] = {"empty", "first", "between", "second", "idle"};
    lks_error error;
    lks_model *model = NULL;
    ASSERT_OK(lks_model_create(&model, &error));
    for (size_t i = 0; i < 5; i++) {
        lks_module *module = lks_module_add(model, NULL, names[i]);
        if (i % 4 != 0)
            lks_parameter_add(model, module, "w", (lks_shape){1, {16 << i}}, (lks_initial){0});
        lks_module_define(model, module, passes_on, NULL, 0);
        lks_model_append(model, module, i % 2 ? LKS_UNIT_BLOCK : LKS_UNIT_PLAIN);
    }
    REFUSED("not finished", .pp = 1);
    ASSERT_OK(lks_model_finish(model, &error));
    const outcome split = must_run(&(trial){.model = model, .pp = 2});
    ck_assert_uint_eq(split.usage[0].by_kind[LKS_KIND_WEIGHTS], (32 + 64) * sizeof(float));
    const outcome pinned = must_run(&(trial){
        .model = model, .offload = OFFLOAD(.level = LKS_OFFLOAD_BLOCK, .pin = "first_last")});
    ck_assert_uint_eq(pinned.usage[0].pinned_bytes, (32 + 128) * sizeof(float));
    ck_assert(same_bits(&split, &pinned));
    REFUSED("cannot pin \"empty\"", .offload = OFFLOAD(.level = LKS_OFFLOAD_BLOCK, .pin = "empty"));
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, an_impossible_layout_is_named);
    tcase_add_test(tests, a_bad_grouping_is_named);
    tcase_add_test(tests, bad_offloading_is_named);
    tcase_add_test(tests, units_between_blocks_and_without_parameters_have_their_places);
}
