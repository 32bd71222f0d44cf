#include "meshes.h"

#include "call.h"

int32_t ranks_in(const trial *plan)
{
    const int32_t digits[] = {plan->pp, plan->config.replicas, plan->config.shards,
                              plan->config.context_ranks, plan->config.tensor_ranks};
    int32_t ranks = 1;
    for (size_t i = 0; i < LKS_COUNT(digits); i++)
        ranks *= digits[i] ? digits[i] : 1;
    return ranks;
}

trial random_mesh(trial plan, lks_offload_config *offload, uint64_t seed, bool has_experts)
{
    static const char *const schedules[] = {
        "1F1B",          "GPipe",           "DualPipeV",
        "ZBVZeroBubble", "Interleaved1F1B", "InterleavedZeroBubble",
        "LoopedBFS"};
    lks_job_config *config = &plan.config;
#define PICK(count) ((int32_t)(next_random(&seed) % (uint64_t)(count)))
    do {
        plan.pp = 1 + PICK(2);
        config->replicas = PICK(4) ? 1 : 2;
        config->shards = 1 + PICK(has_experts ? 4 : 2);
        config->context_ranks = 1 + PICK(3);
        config->tensor_ranks = 1 << PICK(3);
        config->expert_ranks = has_experts ? 2 + PICK(3) : 1;
    } while (ranks_in(&plan) > 16 ||
             config->shards * config->context_ranks % config->expert_ranks != 0 ||
             config->context_ranks * config->tensor_ranks * config->expert_ranks == 1);
    plan.schedule_name = schedules[PICK(LKS_COUNT(schedules))];
    plan.microbatches = 2 * (1 + PICK(2));
    config->wrap = (lks_wrap)PICK(2);
    config->recompute = (lks_recompute)PICK(3);
    config->no_overlap = PICK(4) == 0;
    config->reshard = PICK(3) ? -PICK(3) : config->context_ranks;
    *offload = (lks_offload_config){.level = (lks_offload_level)(PICK(2) ? 0 : 1 + PICK(2))};
    offload->pin = offload->level && PICK(2) ? (has_experts ? "*.experts" : "first_last") : NULL;
    plan.offload = offload;
    return plan;
}

/* For full rows: every rank's peak, and if `traffic_is_known` its counts too. */
static void assert_as_planned(const trial *plan, const outcome *run, bool traffic_is_known)
{
    const outcome planned = must_plan(plan);
    for (int32_t rank = 0; rank < ranks_in(plan); rank++) {
        const lks_usage *got = &run->usage[rank], *wanted = &planned.usage[rank];
        ck_assert_uint_eq(got->peak_bytes, wanted->peak_bytes);
        ck_assert_uint_eq(got->launches, wanted->launches);
        if (traffic_is_known) {
            ck_assert_uint_eq(got->sent_bytes, wanted->sent_bytes);
            ck_assert_uint_eq(got->flops, wanted->flops);
        }
    }
}

void sweep_meshes(mesh_sweep sweep)
{
    for (uint64_t i = 0; i < sweep.count; i++) {
        lks_offload_config offload;
        trial plan = {.model = sweep.model,
                      .ragged = i % 3 == 1,
                      .packed = i % 4 == 2,
                      .evaluates = i % 7 == 6};
        plan.config.compute_type = i % 2 ? LKS_BF16 : LKS_F32;
        plan.config.frozen = i % 5 == 2 ? sweep.frozen : (lks_globs){0};
        const outcome alone = single_rank(&plan);
        plan = random_mesh(plan, &offload, sweep.first + i * sweep.step, sweep.has_experts);
        assert_same_bits(&alone, &plan);
        if (i % 3 == 0) {
            const outcome run = must_run(&plan);
            assert_as_planned(&plan, &run, !sweep.has_experts);
        }
    }
}

static hidden_exchanges count_hidden_exchanges(const lks_engine *engine)
{
    const lks_program *program = &engine->kept.at[0]->program;
    hidden_exchanges found = {0};
    size_t segment = 0, last_computing = 0, awaited = 0;
    bool overlaps = false, in_block = false;
    for (size_t c = 0; c < program->commands.count; c++) {
        const lks_command *command = &program->commands.at[c];
        if (command->kind == LKS_DO_BEGIN_ACTION)
            overlaps = strstr(command->label, "OVERLAP_F_B");
        found.actions += command->kind == LKS_DO_BEGIN_ACTION && overlaps;
        if (command->kind == LKS_DO_BEGIN_SEGMENT) {
            segment = c + 1;
            in_block = strstr(command->label, "block") || strstr(command->label, "layers");
        }
        if (command->kind == LKS_DO_LAUNCH && command->stream == LKS_ON_COMPUTE)
            last_computing = segment;
        if (command->stream != LKS_ON_EXCHANGE)
            continue;
        awaited = (size_t)lks_max((int64_t)awaited, (int64_t)command->waits[LKS_ON_COMPUTE]);
        if (command->kind == LKS_DO_TRANSFER && overlaps && in_block) {
            found.overlapped++;
            found.hidden += awaited < last_computing;
        }
    }
    return found;
}

lks_status step_and_count_hidden(const trial *plan, lks_engine *engine, outcome *result,
                                 lks_error *error)
{
    LKS_TRY(take_steps(plan, engine, result, error));
    if (engine->rank.number == 0)
        *(hidden_exchanges *)plan->context = count_hidden_exchanges(engine);
    return LKS_OK;
}
