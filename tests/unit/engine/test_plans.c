/* Plans against real runs, and the published shapes. */
#include "toy.h"

#define GIB 1073741824.0

static trial random_trial(const lks_model *model, lks_offload_config *offload, uint64_t seed)
{
    static const char *const schedules[] = {"1F1B", "GPipe", "DualPipeV", "InterleavedZeroBubble"};
#define PICK(count) ((int32_t)(next_random(&seed) % (count)))
    trial plan = {.model = model, .rows = 9};
    plan.schedule_name = schedules[PICK(4)];
    plan.pp = 1 + PICK(2);
    plan.microbatches = 1 + PICK(4);
    plan.threads = 1 + PICK(2);
    plan.evaluates = PICK(4) == 0;
    plan.config.profile = (lks_profile)PICK(2);
    plan.config.compute_type = PICK(3) ? LKS_F32 : LKS_BF16;
    plan.config.shards = 1 + PICK(3);
    plan.config.replicas = PICK(4) ? 1 : 2;
    plan.config.wrap = (lks_wrap)PICK(2);
    plan.config.recompute = (lks_recompute)PICK(3);
    *offload = (lks_offload_config){.level = (lks_offload_level)PICK(3)};
    offload->pin = offload->level && PICK(2) ? "first_last" : NULL;
    plan.offload = offload;
    return plan;
}

static int32_t ranks_of(const trial *plan)
{
    return plan->pp * plan->config.replicas * plan->config.shards;
}

/* SHD-12, SHD-13, OFF-8 */
START_TEST(a_plan_equals_the_run)
{
    lks_model *model = make_llama(tiny_llama(4, _i));
    for (uint64_t seed = 0; seed < (long_run() ? 200U : 6U); seed++) {
        lks_offload_config offload;
        trial plan = random_trial(model, &offload, 2 * seed + (uint64_t)_i);
        plan.config.frozen = seed % 3 == 0 ? GLOBS("q_proj", "layers.1") : (lks_globs){0};
        const outcome real = must_run(&plan), planned = must_plan(&plan);
        for (int32_t rank = 0; rank < ranks_of(&plan); rank++) {
            const lks_usage *a = &real.usage[rank], *b = &planned.usage[rank];
            uint64_t sum = 0;
            for (size_t kind = 0; kind < LKS_KIND_COUNT; kind++) {
                ck_assert(a->by_kind[kind] == b->by_kind[kind] &&
                          a->by_kind[kind] <= a->peak_bytes);
                sum += a->by_kind[kind];
            }
            ck_assert(a->peak_bytes == b->peak_bytes && a->peak_bytes == sum);
            ck_assert(a->uploaded_bytes == b->uploaded_bytes && a->sent_bytes == b->sent_bytes);
            ck_assert_str_eq(a->peak_place, b->peak_place);
        }
    }
    lks_model_free(model);
}
END_TEST

static lks_status step_on_short_rows(const trial *plan, lks_engine *engine, outcome *result,
                                     lks_error *error)
{
    static int32_t zeros[2 * 520];
    const lks_input inputs[] = {{LKS_INPUT_IDS, LKS_I32, false, 1, zeros},
                                {LKS_LABELS, LKS_I32, false, 1, zeros}};
    const lks_batch batch = {sizeof batch, 2, plan->positions, (int64_t[]){500, 499}, inputs, 2};
    const lks_adamw adamw = adamw_at(1);
    lks_step_result got = {.size = sizeof got};
    const lks_status status = lks_engine_step(engine, &batch, &adamw, &got, error);
    result->loss[0] = got.loss;
    return status;
}

/* SHD-13, SHD-10: two rows of 500 share a chunk of logits, where rows of 520 have one each. */
START_TEST(a_plan_bounds_short_rows_that_would_need_more)
{
    lks_llama_config config = tiny_llama(2, false);
    config.vocab_size = 1000;
    lks_model *model = make_llama(config);
    trial plan = {
        .model = model, .rows = 2, .positions = 500, .pp = 2, .script = step_on_short_rows};
    const outcome tight = must_run(&plan);
    plan.positions = 520;
    const outcome padded = must_run(&plan), planned = must_plan(&plan);
    ck_assert(same_bits(&tight, &padded));
    ck_assert_uint_gt(tight.usage[1].peak_bytes, planned.usage[1].peak_bytes);
    for (size_t rank = 0; rank < 2; rank++)
        ck_assert_uint_le(padded.usage[rank].peak_bytes, planned.usage[rank].peak_bytes);
    lks_model_free(model);
}
END_TEST

static lks_llama_config llama3(int64_t layers, int64_t hidden, int64_t intermediate)
{
    lks_llama_config config = tiny_llama(layers, false);
    config.vocab_size = 128256;
    config.hidden_size = hidden;
    config.intermediate_size = intermediate;
    config.head_dim = 128;
    config.heads = hidden / 128;
    config.kv_heads = 8;
    return config;
}

static lks_usage plan_big(trial setting, int64_t rows, int32_t rank)
{
    lks_error error;
    lks_job *job = NULL;
    lks_port *cpu = NULL;
    lks_plan *plan = NULL;
    size_t samples = 0;
    const lks_input inputs[] = {{LKS_INPUT_IDS, LKS_I32, false, 1, NULL},
                                {LKS_LABELS, LKS_I32, false, 1, NULL}};
    const lks_batch batch = {sizeof batch, rows, 8192, NULL, inputs, 2};
    ASSERT_OK(make_job(&setting, &job, &error));
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    ASSERT_OK(lks_plan_create(job, cpu, &batch, &plan, &error));
    const lks_usage usage = *lks_plan_usage(plan, rank);
    const lks_memory_sample *timeline = lks_plan_timeline(plan, rank, &samples);
    uint64_t highest = 0;
    for (size_t s = 0; s < samples; s++) {
        uint64_t total = 0;
        for (size_t kind = 0; kind < LKS_KIND_COUNT; kind++)
            total += timeline[s].by_kind[kind];
        highest = total > highest ? total : highest;
    }
    /* The arena's gaps are under 2% of the peak. */
    ck_assert(highest <= usage.peak_bytes && highest > usage.peak_bytes / 50 * 49);
    ck_assert(!lks_plan_usage(plan, lks_job_ranks(job)) && !lks_plan_timeline(plan, -1, &samples));
    lks_plan_free(plan);
    lks_port_close(cpu);
    lks_job_free(job);
    return usage;
}

/* SHD-2, SHD-9, SHD-10, SHD-13, INI-1 */
START_TEST(grouping_saves_memory_on_llama3_8b)
{
    lks_model *model = make_llama(llama3(32, 4096, 14336));
    trial setting = {.model = model,
                     .config = {.profile = LKS_FAST,
                                .compute_type = LKS_BF16,
                                .shards = 8,
                                .recompute = LKS_RECOMPUTE_SELECTIVE}};
    const lks_usage grouped = plan_big(setting, 16, 7);
    setting.config.wrap = LKS_WRAP_ROOT;
    const lks_usage root = plan_big(setting, 16, 7);
    ck_assert_uint_eq(grouped.by_kind[LKS_KIND_WEIGHTS], 8030261248U * 4 / 8);
    ck_assert((double)grouped.peak_bytes < 55 * GIB);
    ck_assert((double)root.peak_bytes - (double)grouped.peak_bytes >= 0.95 * GIB);
    lks_model_free(model);
}
END_TEST

/* SHD-10, SHD-13: one rank's microbatch is one chunk of the loss, and the other's is two. */
START_TEST(ranks_on_either_side_of_a_chunk_keep_to_the_plan)
{
    const lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK};
    kept_log log = {0};
    lks_model *model = make_toy(2, plain_block, NULL);
    const trial plan = {.model = model,
                        .rows = 3,
                        .positions = 600,
                        .schedule_name = "ZBVZeroBubble",
                        .offload = &offload,
                        .config = {.shards = 2, .log = {keep_message, &log}}};
    const outcome real = must_run(&plan), planned = must_plan(&plan);
    ck_assert_uint_eq(real.usage[0].peak_bytes, planned.usage[0].peak_bytes);
    ck_assert_int_eq(log.count, 0);
    lks_model_free(model);
}
END_TEST

static lks_tensors block_for_odd_rows(lks_recorder *recorder, const void *state, lks_tensors in)
{
    return lks_shape_of(recorder, in.at[0]).extent[0] % 2 ? plain_block(recorder, state, in) : in;
}

/* SHD-8, SHD-13 */
START_TEST(a_plan_knows_when_ranks_take_different_paths)
{
    kept_log log = {0};
    lks_model *model = make_toy(3, block_for_odd_rows, NULL);
    const trial plan = {
        .model = model, .rows = 3, .config = {.shards = 2, .log = {keep_message, &log}}};
    const outcome real = must_run(&plan);
    ck_assert(log.count == 2 && strstr(log.first, "different paths"));
    const outcome planned = must_plan(&plan);
    for (size_t rank = 0; rank < 2; rank++) {
        ck_assert_uint_eq(real.usage[rank].peak_bytes, planned.usage[rank].peak_bytes);
        ck_assert_uint_eq(real.usage[rank].sent_bytes, planned.usage[rank].sent_bytes);
    }
    lks_model_free(model);
}
END_TEST

/* OFF-2: groups of 250, 168 and 250 MiB, in a model of 4.1 GiB. */
START_TEST(prefetch_from_disk_keeps_to_a_budget)
{
    lks_llama_config config = llama3(22, 2048, 5632);
    config.vocab_size = 32000;
    config.kv_heads = 2;
    lks_model *model = make_llama(config);
    lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK, .directory = "unused"};
    const trial plan = {.model = model,
                        .offload = &offload,
                        .evaluates = true,
                        .unvalidated = true,
                        .config.profile = LKS_FAST};
    const double budgeted = (double)must_plan(&plan).usage[0].by_kind[LKS_KIND_GATHERED];
    ck_assert(budgeted > 0.4 * GIB && budgeted < 0.41 * GIB);
    offload.prefetch = 2;
    ck_assert((double)must_plan(&plan).usage[0].by_kind[LKS_KIND_GATHERED] > 0.65 * GIB);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_plan_equals_the_run, 0, 2);
    tcase_add_test(tests, a_plan_bounds_short_rows_that_would_need_more);
    tcase_add_test(tests, grouping_saves_memory_on_llama3_8b);
    tcase_add_test(tests, ranks_on_either_side_of_a_chunk_keep_to_the_plan);
    tcase_add_test(tests, a_plan_knows_when_ranks_take_different_paths);
    tcase_add_test(tests, prefetch_from_disk_keeps_to_a_budget);
}
