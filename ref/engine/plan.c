/* Planning: the real engine, one rank at a time, on the meta layer (SHD-13). */
#include "call.h"
#include "plan_watcher.h"
#include "planning.h"
#include "sizes.h"

#include <stdlib.h>

/* Ranks whose keys are equal write the same programs, and are planned once. */
typedef struct rank_key {
    int32_t pipeline;
    int64_t first_row, rows;
    uint64_t shards; /* a hash of how much of each shard is trained, uploaded and in the norm */
    uint64_t parts;  /* one of the sizes of its tensors */
} rank_key;

typedef struct planned {
    rank_key key;
    lks_usage usage;
    uint64_t balanced_peak;
    lks_signature signature;
    const lks_memory_sample *samples;
    size_t sample_count;
} planned;

struct lks_plan {
    lks_pool pool;
    LKS_LIST(planned) kinds;
    size_t *kind_of; /* each rank */
    uint64_t *parts; /* for each rank of the first replica */
    int32_t ranks;
    bool whole_stages;
    bool lacks_memory; /* to make a key */
};

/* What is planned. `meta` runs nothing. */
typedef struct plan_request {
    const lks_job *job;
    const lks_port *meta;
    lks_batch batch;
    lks_adamw adamw;
    bool issues; /* all that a run would, from its start */
    const lks_plan_watcher *watcher;
} plan_request;

/* Most ranks along the axes that divide a microbatch get tensors of the same sizes. What a model
 * refuses here, the plan of the rank will report. */
static uint64_t hash_parts(lks_plan *plan, const lks_job *job, const lks_batch *batch,
                           lks_mesh_rank rank)
{
    lks_recording_request request = lks_request_for(job, rank, batch);
    lks_recording recording;
    lks_error ignored;
    request.rows = request.largest_microbatch / lks_max(batch->positions, 1);
    request.positions = batch->positions;
    request.training = !job->config.evaluate_only;
    const lks_status status = batch->lengths ? LKS_OK : lks_record(&request, &recording, &ignored);
    const bool is_known = !batch->lengths && status == LKS_OK;
    plan->lacks_memory = plan->lacks_memory || status == LKS_NO_MEMORY;
    uint64_t hash = is_known ? 0 : (uint64_t)rank.number;
    for (size_t s = 0; is_known && s < recording.storages.count; s++)
        hash = lks_mix(hash, (uint64_t)recording.storages.at[s].elements);
    if (!batch->lengths)
        lks_recording_free(&recording);
    return hash | 1U << 31;
}

/* Ranks that differ only in their rows or their stages divide a microbatch alike. */
static uint64_t parts_of(lks_plan *plan, const lks_job *job, const lks_batch *batch,
                         lks_mesh_rank rank)
{
    const lks_job_config *config = &job->config;
    if (config->context_ranks * config->tensor_ranks * config->expert_ranks == 1)
        return 0;
    lks_mesh_rank first = lks_job_rank(job, rank.number - lks_first_of_replica(rank));
    if (config->expert_ranks == 1)
        first = lks_rank_moved(first, LKS_AXIS_DATA, 0);
    else if (config->context_ranks == 1)
        first = lks_rank_moved(first, LKS_AXIS_EXPERT_SHARD, 0);
    if (plan->parts[first.number] == 0)
        plan->parts[first.number] = hash_parts(plan, job, batch, first);
    return plan->parts[first.number];
}

static rank_key key_of(lks_plan *plan, const lks_job *job, const lks_batch *batch, int32_t rank)
{
    const lks_mesh_rank place = lks_job_rank(job, rank);
    const lks_index_range rows = lks_rows_of(place, batch->rows);
    rank_key key = {.pipeline = lks_rank_place(place, LKS_AXIS_PIPELINE),
                    .first_row = batch->lengths ? rows.first : 0,
                    .rows = rows.count,
                    .parts = parts_of(plan, job, batch, place)};
    for (size_t g = 0; g < job->groups.count; g++) {
        const lks_group *group = &job->groups.at[g];
        if (!lks_group_on_rank(job, group, key.pipeline))
            continue;
        key.shards = lks_mix(key.shards, (uint64_t)lks_group_trained(group, place));
        key.shards = lks_mix(key.shards, lks_group_counts_on(job, group, place));
        if (job->offload.level != LKS_OFFLOAD_NONE)
            key.shards = lks_mix(key.shards, (uint64_t)lks_group_payload(job, group, place));
    }
    return key;
}

static bool same_key(rank_key a, rank_key b)
{
    return a.pipeline == b.pipeline && a.parts == b.parts && a.first_row == b.first_row &&
           a.rows == b.rows && a.shards == b.shards;
}

static lks_status run_step(lks_engine *engine, const plan_request *request, lks_error *error)
{
    lks_step_result result = {.size = sizeof result};
    return engine->job->config.evaluate_only
               ? lks_engine_evaluate(engine, &request->batch, &result, error)
               : lks_engine_step(engine, &request->batch, &request->adamw, &result, error);
}

/* The second step is the one that repeats. The first has the same programs, but also counts the
 * upload of the pinned groups, and finds nothing preloaded (OFF-2). */
static lks_status run_second_step(lks_engine *engine, const plan_request *request, lks_error *error)
{
    const lks_plan_watcher *watcher = request->watcher;
    engine->pins_used = true;
    engine->driver.only_measures = !request->issues;
    engine->driver.keeps_waits = watcher != NULL;
    if (request->issues)
        LKS_TRY(lks_engine_initialize(engine, 0, error));
    if (request->issues || (watcher && engine->job->offload.level != LKS_OFFLOAD_NONE))
        LKS_TRY(run_step(engine, request, error));
    if (watcher) {
        LKS_TRY(watcher->begin_rank(watcher->programs.context, engine->rank.number, error));
        engine->driver.watcher = watcher->programs;
    }
    return run_step(engine, request, error);
}

static lks_status run_rank(lks_plan *plan, const plan_request *request, int32_t rank, bool balanced,
                           planned *kind, lks_error *error)
{
    const lks_host alone = {.size = sizeof alone, .rank = rank, .ranks = plan->ranks};
    lks_engine *engine = NULL;
    LKS_TRY(lks_engine_open(request->job, request->meta, &alone, true, &engine, error));
    engine->always_whole_stages = plan->whole_stages;
    engine->assumes_balance = balanced;
    lks_status status = run_second_step(engine, request, error);
    kind->balanced_peak = engine->driver.usage.peak_bytes;
    if (status == LKS_OK && !balanced) {
        kind->usage = engine->driver.usage;
        kind->signature = engine->signature;
        kind->sample_count = engine->driver.samples.count;
        kind->samples = lks_pool_copy(&plan->pool, engine->driver.samples.at, kind->sample_count,
                                      sizeof(lks_memory_sample));
        status = kind->samples ? LKS_OK : lks_fail_memory(error);
    }
    lks_engine_free(engine);
    return status;
}

static lks_status plan_rank(lks_plan *plan, const plan_request *request, int32_t rank,
                            lks_error *error)
{
    planned kind = {.key = key_of(plan, request->job, &request->batch, rank)};
    if (plan->lacks_memory)
        return lks_fail_memory(error);
    size_t known = 0;
    while (known < plan->kinds.count && !same_key(plan->kinds.at[known].key, kind.key))
        known++;
    plan->kind_of[rank] = known;
    if (known < plan->kinds.count)
        return LKS_OK;
    LKS_TRY(run_rank(plan, request, rank, false, &kind, error));
    if (request->job->config.expert_ranks > 1 && !request->watcher)
        LKS_TRY(run_rank(plan, request, rank, true, &kind, error));
    return LKS_PUSH(&plan->pool, &plan->kinds, &kind) ? LKS_OK : lks_fail_memory(error);
}

static bool is_alike(const lks_plan *plan, lks_mesh_rank rank)
{
    const planned *kinds = plan->kinds.at;
    return lks_signature_agrees(kinds[plan->kind_of[rank.number]].signature,
                                kinds[plan->kind_of[lks_first_of_tensor(rank)]].signature,
                                kinds[plan->kind_of[lks_first_of_replica(rank)]].signature);
}

/* Like a run, it starts again with whole stages if ranks that share shards differ (SHD-8). */
static lks_status plan_ranks(lks_plan *plan, const plan_request *request, lks_error *error)
{
    plan->ranks = lks_job_ranks(request->job);
    plan->kind_of = LKS_NEW(&plan->pool, size_t, (size_t)plan->ranks);
    plan->parts =
        LKS_NEW(&plan->pool, uint64_t, (size_t)request->job->mesh.axes[LKS_AXIS_REPLICA].stride);
    if (!plan->kind_of || !plan->parts)
        return lks_fail_memory(error);
    for (int32_t rank = 0; rank < plan->ranks; rank++) {
        LKS_TRY(plan_rank(plan, request, rank, error));
        if (!plan->whole_stages && !is_alike(plan, lks_job_rank(request->job, rank))) {
            plan->whole_stages = true;
            plan->kinds.count = 0;
            rank = -1;
        }
    }
    return LKS_OK;
}

lks_status lks_plan_issue(const lks_job *job, const lks_port *meta, const lks_batch *batch,
                          const lks_adamw *adamw, lks_error *error)
{
    lks_plan plan = {0};
    plan_request request = {.job = job, .meta = meta, .adamw = *adamw, .issues = true};
    LKS_TRY(lks_batch_read(&request.batch, batch, false, error));
    const lks_status status = plan_ranks(&plan, &request, error);
    lks_pool_free(&plan.pool);
    return status;
}

static lks_status plan_on_meta(lks_plan *plan, const lks_job *job, const lks_port *port,
                               const lks_batch *batch, const lks_plan_watcher *watcher,
                               lks_error *error)
{
    plan_request request = {
        .job = job, .adamw = {.size = sizeof(lks_adamw), .step = 1}, .watcher = watcher};
    lks_port *meta = NULL;
    LKS_TRY(lks_batch_read(&request.batch, batch, false, error));
    LKS_TRY(lks_layer_meta(port, &meta, error));
    request.meta = meta;
    const lks_status status = plan_ranks(plan, &request, error);
    lks_port_close(meta);
    return status;
}

lks_status lks_plan_watch(const lks_job *job, const lks_port *port, const lks_batch *batch,
                          const lks_plan_watcher *watcher, lks_plan **plan, lks_error *error)
{
    *plan = calloc(1, sizeof **plan);
    if (!*plan)
        return lks_fail_memory(error);
    const lks_status status = plan_on_meta(*plan, job, port, batch, watcher, error);
    if (status != LKS_OK) {
        lks_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

lks_status lks_plan_create(const lks_job *job, const lks_port *port, const lks_batch *batch,
                           lks_plan **plan, lks_error *error)
{
    return lks_plan_watch(job, port, batch, NULL, plan, error);
}

size_t lks_plan_kind(const lks_plan *plan, int32_t rank)
{
    return plan->kind_of[rank];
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

uint64_t lks_plan_balanced_peak(const lks_plan *plan, int32_t rank)
{
    const planned *kind = kind_at(plan, rank);
    return kind ? kind->balanced_peak : 0;
}

const lks_memory_sample *lks_plan_timeline(const lks_plan *plan, int32_t rank, size_t *count)
{
    const planned *kind = kind_at(plan, rank);
    *count = kind ? kind->sample_count : 0;
    return kind ? kind->samples : NULL;
}
