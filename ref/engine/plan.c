/* Planning: the real engine, one rank at a time, on the meta layer (SHD-13). */
#include "rank.h"
#include "sizes.h"

#include <stdlib.h>

/* Ranks whose keys are equal write the same programs, and are planned once. */
typedef struct rank_key {
    int32_t pipeline;
    bool counts_norm;
    int64_t first_row, rows;
    uint64_t shards; /* a hash of how much of each shard is trained, and uploaded */
} rank_key;

typedef struct planned {
    rank_key key;
    lks_usage usage;
    uint64_t signature;
    const lks_memory_sample *timeline;
    size_t samples;
} planned;

struct lks_plan {
    lks_pool pool;
    LKS_LIST(planned) kinds;
    size_t *kind_of; /* each rank */
    int32_t ranks;
    bool by_plan;
};

static rank_key key_of(const lks_job *job, const lks_batch *batch, int32_t rank)
{
    const lks_mesh_place place = lks_job_place(job, rank);
    rank_key key = {.pipeline = place.pipeline, .counts_norm = place.replica == 0};
    lks_job_rows(job, place, batch->rows, &key.first_row, &key.rows);
    key.first_row = batch->lengths ? key.first_row : 0;
    for (size_t g = 0; g < job->groups.count; g++) {
        const lks_group *group = &job->groups.at[g];
        key.shards = lks_mix(key.shards, (uint64_t)lks_group_trained(group, place.shard));
        if (job->offload.level != LKS_OFFLOAD_NONE)
            key.shards = lks_mix(key.shards, (uint64_t)lks_group_payload(job, group, place.shard));
    }
    return key;
}

static bool same_key(rank_key a, rank_key b)
{
    return a.pipeline == b.pipeline && a.counts_norm == b.counts_norm &&
           a.first_row == b.first_row && a.rows == b.rows && a.shards == b.shards;
}

/* The second step is the one that repeats: the first also uploads the pinned groups. */
static lks_status run_twice(lks_engine *engine, const lks_batch *batch, lks_error *error)
{
    const lks_adamw adamw = {.size = sizeof adamw, .step = 1};
    lks_step_result result = {.size = sizeof result};
    for (int step = 0; step < 2; step++) {
        engine->driver.timeline.count = 0;
        LKS_TRY(engine->job->config.evaluate_only
                    ? lks_engine_evaluate(engine, batch, &result, error)
                    : lks_engine_step(engine, batch, &adamw, &result, error));
    }
    return LKS_OK;
}

static lks_status plan_rank(lks_plan *plan, const lks_job *job, const lks_port *meta,
                            const lks_batch *batch, int32_t rank, lks_error *error)
{
    planned kind = {.key = key_of(job, batch, rank)};
    size_t *known = &plan->kind_of[rank];
    for (*known = 0; *known < plan->kinds.count; ++*known) {
        if (same_key(plan->kinds.at[*known].key, kind.key))
            return LKS_OK;
    }
    const lks_host alone = {.size = sizeof alone, .rank = rank, .ranks = plan->ranks};
    lks_engine *engine = NULL;
    LKS_TRY(lks_engine_open(job, meta, &alone, true, &engine, error));
    engine->always_by_plan = plan->by_plan;
    lks_status status = run_twice(engine, batch, error);
    if (status == LKS_OK) {
        kind.usage = engine->driver.usage;
        kind.signature = engine->signature;
        kind.samples = engine->driver.timeline.count;
        kind.timeline = lks_pool_copy(&plan->pool, engine->driver.timeline.at, kind.samples,
                                      sizeof(lks_memory_sample));
        if (!kind.timeline || !LKS_PUSH(&plan->pool, &plan->kinds, &kind))
            status = lks_fail_memory(error);
    }
    lks_engine_free(engine);
    return status;
}

/* Like a run, it starts again by the layout alone if ranks that share shards differ (SHD-8). */
static lks_status plan_mesh(lks_plan *plan, const lks_job *job, const lks_port *meta,
                            const lks_batch *batch, lks_error *error)
{
    for (int32_t rank = 0; rank < plan->ranks; rank++) {
        LKS_TRY(plan_rank(plan, job, meta, batch, rank, error));
        const size_t first = plan->kind_of[rank - rank % job->config.shards];
        if (!plan->by_plan &&
            plan->kinds.at[plan->kind_of[rank]].signature != plan->kinds.at[first].signature) {
            plan->by_plan = true;
            plan->kinds.count = 0;
            rank = -1;
        }
    }
    return LKS_OK;
}

static lks_status plan_ranks(lks_plan *plan, const lks_job *job, const lks_port *port,
                             const lks_batch *given, lks_error *error)
{
    lks_batch batch;
    lks_port *meta = NULL;
    LKS_TRY(lks_batch_read(&batch, given, false, error));
    plan->ranks = lks_job_ranks(job);
    plan->kind_of = LKS_NEW(&plan->pool, size_t, (size_t)plan->ranks);
    if (!plan->kind_of)
        return lks_fail_memory(error);
    lks_status status = lks_layer_meta(port, &meta, error);
    if (status == LKS_OK)
        status = plan_mesh(plan, job, meta, &batch, error);
    lks_port_close(meta);
    return status;
}

lks_status lks_plan_create(const lks_job *job, const lks_port *port, const lks_batch *batch,
                           lks_plan **plan, lks_error *error)
{
    *plan = calloc(1, sizeof **plan);
    if (!*plan)
        return lks_fail_memory(error);
    const lks_status status = plan_ranks(*plan, job, port, batch, error);
    if (status != LKS_OK) {
        lks_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

void lks_plan_free(lks_plan *plan)
{
    if (plan)
        lks_pool_free(&plan->pool);
    free(plan);
}

static const planned *kind_at(const lks_plan *plan, int32_t rank)
{
    return rank >= 0 && rank < plan->ranks ? &plan->kinds.at[plan->kind_of[rank]] : NULL;
}

const lks_usage *lks_plan_usage(const lks_plan *plan, int32_t rank)
{
    const planned *kind = kind_at(plan, rank);
    return kind ? &kind->usage : NULL;
}

const lks_memory_sample *lks_plan_timeline(const lks_plan *plan, int32_t rank, size_t *count)
{
    const planned *kind = kind_at(plan, rank);
    *count = kind ? kind->samples : 0;
    return kind ? kind->timeline : NULL;
}
