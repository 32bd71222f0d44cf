/* Shard groups: their bits, their collectives and their order. */
#include "issued.h"
#include "toy.h"
#include "wrapped_port.h"

/* SHD-5, SHD-7, SHD-9, SHD-11 */
START_TEST(every_grouping_gives_the_bits_of_one_rank)
{
    static const int32_t reshards[] = {LKS_RESHARD_DEFAULT, LKS_RESHARD_YES, LKS_RESHARD_NO, 2};
    lks_model *model = make_llama(tiny_llama(2, _i % 2));
    trial plan = {.model = model, .ragged = true, .microbatches = 2, .rows = 16};
    plan.config.compute_type = _i / 2 ? LKS_BF16 : LKS_F32;
    const outcome expected = single_rank(&plan);
    /* All 96 cases in a long run, and otherwise a spread that differs with _i. */
    for (int pick = long_run() ? 0 : _i; pick < 96; pick += long_run() ? 1 : 19) {
        plan.config.reshard = reshards[pick % 4];
        plan.config.recompute = (lks_recompute)(pick / 4 % 3);
        plan.config.wrap = (lks_wrap)(pick / 12 % 2);
        plan.config.replicas = 1 + pick / 24 % 2;
        plan.config.shards = plan.config.reshard == 2 ? 4 : 3;
        plan.pp = 1 + pick / 48;
        assert_same_bits(&expected, &plan);
    }
    lks_model_free(model);
}
END_TEST

static void assert_collectives(trial plan, long gathers, long scatters, long reduces)
{
    lks_error error;
    lks_port *cpu = NULL;
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    lks_port *counted = wrap_port(cpu, (port_mischief){0});
    plan.port = counted;
    plan.steps = 1;
    const outcome result = must_run(&plan), expected = single_rank(&plan);
    const long *counts = wrapped_counts(counted, 0)->collectives;
    ck_assert(same_bits(&expected, &result));
    ck_assert_int_eq(counts[LKS_ALL_GATHER], gathers);
    ck_assert_int_eq(counts[LKS_REDUCE_SCATTER], scatters);
    ck_assert_int_eq(counts[LKS_ALL_REDUCE], reduces + 2); /* the totals, and the status words */
    ck_assert_int_eq((long)result.usage[0].all_gathers, gathers);
    ck_assert_int_eq((long)result.usage[0].reduce_scatters, scatters);
    ck_assert_int_eq((long)result.usage[0].all_reduces, reduces + 2);
    lks_port_close(counted);
    lks_port_close(cpu);
}

/* SHD-2, SHD-3, SHD-5, SHD-6, SHD-7. Three layers; the embedding's backward needs no weights. */
START_TEST(each_grouping_issues_its_collectives)
{
    lks_model *model = make_llama(tiny_llama(3, false));
    trial plan = {.model = model, .config.shards = 4};
    assert_collectives(plan, 1 + 2 * 3 + 1, 1 + 3 + 1, 0);
    plan.microbatches = 2; /* norm and head stay gathered; every backward reduces */
    assert_collectives(plan, 2 * (1 + 2 * 3) + 1, 2 * 5, 0);
    plan.config.reshard = 1;
    assert_collectives(plan, 5, 2 * 5, 0);
    plan = (trial){.model = model, .config = {.shards = 4, .reshard = 2}};
    assert_collectives(plan, 8, 5, 0);
    plan.config = (lks_job_config){.shards = 2, .replicas = 2, .wrap = LKS_WRAP_ROOT, .reshard = 2};
    assert_collectives(plan, 1 + 2 * 3, 1 + 3, 4);

    const lks_shard_group groups[] = {{GLOBS("layers.0", "layers.1"), LKS_RESHARD_NO},
                                      {GLOBS("layers.2.mlp*"), 0}};
    plan.config = (lks_job_config){.shards = 2, .groups = groups, .group_count = 2};
    assert_collectives(plan, 1 + 1 + 2 + 2 + 1, 5, 0);
    /* Rank 0 has the embedding and two layers, held from UNSHARD to REDUCE_GRAD. */
    plan = (trial){.model = model, .pp = 2, .microbatches = 3, .config.shards = 2};
    assert_collectives(plan, 3, 3, 0);
    plan.config.reshard = LKS_RESHARD_YES;
    assert_collectives(plan, 3 * (1 + 2 * 2), 3 * 3, 0);
    lks_model_free(model);
}
END_TEST

/* SHD-5: a partial reshard gathers half as much from one rank, not a quarter from three. */
START_TEST(a_partial_reshard_sends_less)
{
    lks_model *model = make_toy(1, plain_block, NULL);
    trial plan = {.model = model, .steps = 1, .config.shards = 4};
    const uint64_t fully = must_run(&plan).usage[0].sent_bytes;
    plan.config.reshard = 2;
    ck_assert_uint_eq(fully - must_run(&plan).usage[0].sent_bytes, (3 * 16 - 32) * sizeof(float));
    /* Three forward passes, then three backward passes that all find the slice. */
    plan.microbatches = 3;
    const uint64_t partly = must_run(&plan).usage[0].sent_bytes;
    plan.config.reshard = LKS_RESHARD_YES;
    ck_assert_uint_eq(must_run(&plan).usage[0].sent_bytes - partly,
                      3 * (3 * 16 - 32) * sizeof(float));
    lks_model_free(model);
}
END_TEST

/* SHD-4, SHD-7 */
START_TEST(a_tied_weight_is_summed_once)
{
    lks_model *model = make_llama(tiny_llama(4, true));
    trial plan = {.model = model, .config.shards = 2};
    assert_collectives(plan, 1 + 2 * 4 + 1, 1 + 4 + 1, 0);
    const lks_shard_group ends = {GLOBS("embed_tokens", "norm", "lm_head"), LKS_RESHARD_NO};
    plan.config.groups = &ends;
    plan.config.group_count = 1;
    assert_collectives(plan, 1 + 2 * 4, 1 + 4, 0);
    plan.pp = 2;
    assert_collectives(plan, 3, 3, 1);
    plan = (trial){.model = model, .pp = 2, .schedule_name = "ZBVZeroBubble", .microbatches = 2};
    assert_collectives(plan, 0, 0, 0);
    lks_model_free(model);
}
END_TEST

/* SHD-6 */
START_TEST(gathers_run_one_group_ahead_in_both_directions)
{
    lks_model *model = make_toy(3, plain_block, NULL);
    const char *issued =
        issued_by(0, (trial){.model = model, .steps = 1, .config.shards = 2}, NULL);
    assert_before(issued, "linear stem:y", "gather all-gather block2");
    assert_before(issued, "gather all-gather block2", "linear block0:sum");
    issued = strstr(issued, "0B0 head");
    assert_before(issued, "gather all-gather block1", "linear_grad_input head:dx");
    assert_before(issued, "reduce reduce-scatter block2", "0B0 block1");
    lks_model_free(model);
}
END_TEST

/* Block 0 skips `b`, and block 1 runs `b`, `a` and `b` again. Blocks after them are plain. */
static lks_tensors irregular_block(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const toy_block *self = state;
    if (self->index == 0)
        return just(lks_linear(recorder, in.at[0], self->a_weight, NULL));
    return plain_block(recorder, state, self->index == 1 ? lks_call(recorder, self->b, in) : in);
}

/* SHD-3, TRN-4 */
START_TEST(a_member_may_be_skipped_or_run_twice)
{
    lks_model *model = make_toy(3, irregular_block, NULL);
    kept_log log = {0};
    const lks_shard_group groups[] = {{GLOBS("block0.*"), 0}, {GLOBS("block1.a", "block1.b"), 0}};
    trial plan = {
        .model = model,
        .config = {.shards = 2, .groups = groups, .group_count = 2, .log = {keep_message, &log}}};
    const outcome expected = single_rank(&plan);
    assert_same_bits(&expected, &plan);
    ck_assert_int_eq(log.count, 2 * 2); /* on each rank, in each step */
    ck_assert_ptr_nonnull(
        strstr(log.first, "1 of the 2 modules of a shard group did not run: block0.b."));
    assert_collectives(plan, 1 + 2 * 3 + 1, 5, 0);
    lks_model_free(model);
}
END_TEST

/* Runs only on rows of odd length, and so only on some ranks. */
static lks_tensors fickle_block(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const int64_t positions = lks_shape_of(recorder, in.at[0]).extent[1];
    const toy_block *self = state;
    if (positions == 64) /* or SHD-13 might pad the rows, and change their path */
        lks_record_fail(recorder, "too long");
    return (positions + self->index) % 2 ? plain_block(recorder, state, in) : in;
}

/* SHD-8. With a row a microbatch, each row takes the same path in every layout. */
START_TEST(ranks_may_use_different_parameters)
{
    static const lks_offload_config offload = {.level = LKS_OFFLOAD_LEAF};
    lks_model *model = make_toy(4, fickle_block, NULL);
    trial plan = {.model = model, .ragged = true, .positions = 64, .microbatches = 8};
    const outcome expected = must_run(&plan);
    plan.microbatches = 4;
    plan.config.replicas = 2; /* SHD-7: they sum in one order, though their launches differ */
    assert_same_bits(&expected, &plan);
    plan.microbatches = plan.config.shards = 2;
    assert_same_bits(&expected, &plan);
    plan.microbatches = 4;
    plan.config.replicas = 1;
    assert_same_bits(&expected, &plan);
    plan.pp = 2;
    plan.schedule_name = "DualPipeV";
    assert_same_bits(&expected, &plan);
    plan.offload = &offload;
    assert_same_bits(&expected, &plan);
    lks_model_free(model);
}
END_TEST

static lks_status compare_frozen(const trial *plan, lks_engine *engine, outcome *result,
                                 lks_error *error)
{
    float before[2][TOY_WIDTH * TOY_WIDTH] = {0}, after[2][TOY_WIDTH * TOY_WIDTH] = {0};
    const char *const names[] = {"block1.a.weight", "block1.b.weight"};
    lks_status status = LKS_OK;
    for (size_t i = 0; i < 2 && status == LKS_OK; i++)
        status = read_values(engine, LKS_STATE_WEIGHT, names[i], before[i], error);
    status = status ? status : take_steps(plan, engine, result, error);
    for (size_t i = 0; i < 2 && status == LKS_OK; i++)
        status = read_values(engine, LKS_STATE_WEIGHT, names[i], after[i], error);
    for (size_t i = 0; lks_engine_host(engine)->rank == 0 && i < 25; i++)
        ck_assert(before[0][i] == after[0][i] && before[1][i] != after[1][i]);
    ck_assert_int_eq(read_values(engine, LKS_STATE_FIRST_MOMENT, names[0], after[0], error),
                     LKS_BAD_INPUT);
    return status;
}

/* TRN-6, SHD-1, SHD-8 */
START_TEST(a_frozen_weight_has_no_decay_and_no_state)
{
    lks_model *model = make_toy(2, plain_block, NULL);
    trial plan = {.model = model, .script = compare_frozen};
    plan.config.frozen = GLOBS("stem", "block0*", "a.weight");
    const outcome expected = single_rank(&plan);
    /* block1.b and the head, padded to 16 elements */
    ck_assert_uint_eq(expected.usage[0].by_kind[LKS_KIND_OPTIMIZER],
                      2 * sizeof(float) * (32 + 112));
    plan.config.shards = 3;
    assert_collectives(plan, 4, 2, 0); /* no input gradient needs a weight again */
    plan.pp = plan.microbatches = 2;
    assert_same_bits(&expected, &plan);
    lks_model_free(model);
}
END_TEST

static void assert_launches(trial plan, lks_recompute recompute, size_t products, size_t attentions)
{
    plan.config.recompute = recompute;
    const char *issued = issued_by(0, plan, NULL);
    ck_assert_uint_eq(occurrences(issued, "\nlinear "), products);
    ck_assert_uint_eq(occurrences(issued, "\nattention "), attentions);
}

/* SHD-9: k, o and up are repeated, or all but down, whose result the backward pass never reads. */
START_TEST(recomputation_repeats_what_it_does_not_keep)
{
    lks_model *model = make_llama(tiny_llama(1, false));
    const trial plan = {.model = model, .steps = 1};
    assert_launches(plan, LKS_RECOMPUTE_NONE, 7 + 1, 1);
    assert_launches(plan, LKS_RECOMPUTE_SELECTIVE, 7 + 1 + 3, 1);
    assert_launches(plan, LKS_RECOMPUTE_FULL, 7 + 1 + 6, 2);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_grouping_gives_the_bits_of_one_rank, 0, 4);
    tcase_add_test(tests, each_grouping_issues_its_collectives);
    tcase_add_test(tests, a_partial_reshard_sends_less);
    tcase_add_test(tests, a_tied_weight_is_summed_once);
    tcase_add_test(tests, gathers_run_one_group_ahead_in_both_directions);
    tcase_add_test(tests, a_member_may_be_skipped_or_run_twice);
    tcase_add_test(tests, ranks_may_use_different_parameters);
    tcase_add_test(tests, a_frozen_weight_has_no_decay_and_no_state);
    tcase_add_test(tests, recomputation_repeats_what_it_does_not_keep);
}
