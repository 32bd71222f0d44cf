/* The communicators of a job. Every rank opens them in one order, which follows from the job. */
#include "rank.h"

typedef struct opening {
    lks_engine *engine;
    int32_t *ranks; /* room for all of the job's */
    int32_t count;
    uint32_t opened;
} opening;

static void add_rank(opening *list, int32_t pipeline, int32_t replica, int32_t shard)
{
    list->ranks[list->count++] =
        lks_job_rank(list->engine->job, (lks_mesh_place){pipeline, replica, shard});
}

/* For the listed ranks. `peers` are the places that this rank transfers with. */
static lks_status open_comm(opening *list, const int32_t *peers, int32_t peer_count,
                            const lks_comm **comm, lks_error *error)
{
    const lks_driver *driver = &list->engine->driver;
    lks_comm *made = LKS_NEW(&list->engine->pool, lks_comm, 1);
    if (!made)
        return lks_fail_memory(error);
    *made = (lks_comm){.size = list->count, .id = list->opened++};
    *comm = made;
    list->count = 0;
    LKS_TRY(driver->table->communicator_open(driver->device, list->ranks, made->size,
                                             &made->communicator, error));
    return driver->table->warm_up(driver->device, made->communicator, peers, peer_count, error);
}

static bool are_neighbours(const lks_job *job, int32_t a, int32_t b)
{
    for (int32_t stage = 1; stage < job->stages; stage++) {
        const int32_t before = lks_schedule_stage_rank(job->schedule, stage - 1);
        const int32_t after = lks_schedule_stage_rank(job->schedule, stage);
        if ((before == a && after == b) || (before == b && after == a))
            return a != b;
    }
    return false;
}

static lks_status open_pipeline(opening *list, lks_error *error)
{
    lks_engine *engine = list->engine;
    int32_t *peers = LKS_NEW(&engine->pool, int32_t, (size_t)engine->job->pipeline_ranks);
    int32_t count = 0;
    if (!peers)
        return lks_fail_memory(error);
    for (int32_t p = 0; p < engine->job->pipeline_ranks; p++) {
        add_rank(list, p, engine->place.replica, engine->place.shard);
        if (are_neighbours(engine->job, p, engine->place.pipeline))
            peers[count++] = p;
    }
    return open_comm(list, peers, count, &engine->pipeline, error);
}

/* The run of `size` consecutive sharding ranks that this one lies in. */
static lks_status open_shards(opening *list, int32_t size, const lks_comm **comm, lks_error *error)
{
    const lks_mesh_place place = list->engine->place;
    for (int32_t i = 0; i < size; i++)
        add_rank(list, place.pipeline, place.replica, place.shard / size * size + i);
    return open_comm(list, NULL, 0, comm, error);
}

static lks_status open_slices(opening *list, size_t g, lks_error *error)
{
    const lks_job *job = list->engine->job;
    lks_local_group *local_groups = list->engine->local_groups;
    for (size_t earlier = 0; earlier < g; earlier++) {
        if (job->groups.at[earlier].reshard == job->groups.at[g].reshard) {
            local_groups[g].slices = local_groups[earlier].slices;
            return LKS_OK;
        }
    }
    return open_shards(list, job->groups.at[g].reshard, &local_groups[g].slices, error);
}

static bool is_on_several_ranks(const lks_job *job, const lks_group *group)
{
    const int32_t first = lks_group_first_rank(job, group);
    for (int32_t stage = 0; stage < job->stages; stage++) {
        if (group->on_stage[stage] && lks_schedule_stage_rank(job->schedule, stage) != first)
            return true;
    }
    return false;
}

/* One sum covers replicas and tied stages, so that every copy gets the same bits (SHD-7). */
static lks_status open_tied_copies(opening *list, lks_local_group *local, lks_error *error)
{
    const lks_job *job = list->engine->job;
    const lks_mesh_place place = list->engine->place;
    if (!local->group)
        add_rank(list, place.pipeline, place.replica, place.shard);
    for (int32_t p = 0; local->group && p < job->pipeline_ranks; p++) {
        for (int32_t r = 0; r < job->config.replicas && lks_group_on_rank(job, local->group, p);
             r++)
            add_rank(list, p, r, place.shard);
    }
    return open_comm(list, NULL, 0, &local->copies, error);
}

lks_status lks_open_communicators(lks_engine *engine, lks_error *error)
{
    const lks_job *job = engine->job;
    const lks_comm *replicas = NULL;
    opening list = {.engine = engine,
                    .ranks = LKS_NEW(&engine->pool, int32_t, (size_t)lks_job_ranks(job))};
    if (!list.ranks)
        return lks_fail_memory(error);
    for (; list.count < lks_job_ranks(job); list.count++)
        list.ranks[list.count] = list.count;
    LKS_TRY(open_comm(&list, NULL, 0, &engine->world, error));
    LKS_TRY(open_pipeline(&list, error));
    LKS_TRY(open_shards(&list, job->config.shards, &engine->shards, error));
    for (int32_t r = 0; r < job->config.replicas; r++)
        add_rank(&list, engine->place.pipeline, r, engine->place.shard);
    LKS_TRY(open_comm(&list, NULL, 0, &replicas, error));
    for (size_t g = 0; g < job->groups.count; g++) {
        engine->local_groups[g].copies = replicas;
        if (is_on_several_ranks(job, &job->groups.at[g]))
            LKS_TRY(open_tied_copies(&list, &engine->local_groups[g], error));
        if (job->groups.at[g].reshard > 0)
            LKS_TRY(open_slices(&list, g, error));
    }
    return LKS_OK;
}
