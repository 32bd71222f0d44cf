/* A schedule call: each rank writes its program, the ranks agree, and only then does any run. */
#include "call.h"

#include <stdlib.h>

/* The batch's shape, which outlives the caller's. */
static lks_batch copy_shape(lks_pool *pool, lks_batch batch)
{
    lks_input *inputs = LKS_NEW(pool, lks_input, batch.input_count);
    for (size_t i = 0; inputs && i < batch.input_count; i++) {
        inputs[i] = batch.inputs[i];
        inputs[i].name = lks_pool_print(pool, "%s", inputs[i].name);
        inputs[i].data = NULL;
    }
    batch.inputs = inputs;
    if (batch.lengths)
        batch.lengths = lks_pool_copy(pool, batch.lengths, (size_t)batch.rows, sizeof(int64_t));
    return batch;
}

static lks_status write_program(lks_schedule_call *call, lks_error *error)
{
    lks_engine *engine = call->engine;
    lks_program *program = &call->program;
    const lks_call_kind kind = call->request.kind;
    lks_driver_begin(&engine->driver, program);
    call->request.batch = copy_shape(&program->pool, call->request.batch);
    call->reads_input = LKS_NEW(&program->pool, bool, call->request.batch.input_count);
    call->input_rows = LKS_NEW(&program->pool, char *, call->request.batch.input_count);
    lks_residency_begin(&call->residency, engine, program, kind);
    LKS_TRY(lks_fault_report(&program->fault, error));
    call->sums = lks_sums_of(engine, program, kind.training);
    if (!kind.training || kind.starts_step) {
        lks_program_zero(program, LKS_ON_COMPUTE, call->sums.totals);
        lks_program_zero(program, LKS_ON_COMPUTE, call->sums.words);
    }
    lks_split_batch(call);
    lks_execute_row(call);
    LKS_TRY(lks_fault_report(&program->fault, error));
    lks_residency_end(&call->residency);
    if (!kind.training)
        lks_sums_collect(engine, program, call->sums);
    return lks_program_finish(program, error);
}

static lks_status write_call(lks_engine *engine, const lks_call_request *request,
                             lks_schedule_call **call, lks_error *error)
{
    *call = calloc(1, sizeof **call);
    if (!*call)
        return lks_fail_memory(error);
    (*call)->engine = engine;
    (*call)->request = *request;
    const lks_status status = write_program(*call, error);
    if (status != LKS_OK) {
        lks_call_free(*call);
        *call = NULL;
    }
    return status;
}

/* The engine owns the call. */
static lks_status find_or_write(lks_engine *engine, const lks_call_request *request,
                                lks_schedule_call **call, lks_error *error)
{
    *call = lks_find_call(engine, request);
    if (*call)
        return LKS_OK;
    LKS_TRY(write_call(engine, request, call, error));
    return lks_keep_call(engine, *call, error);
}

/* What a rank says of its program. */
typedef struct proposal {
    uint64_t refuses, wants_padding;
    lks_signature signature;
} proposal;

/* SHD-13. Shorter rows can need more: more of them fit in a chunk of the loss, and uneven sizes
 * leave gaps. That matters only to a program that would grow the arena. */
static lks_status compare_with_full(const lks_schedule_call *call, proposal *mine, lks_error *error)
{
    const uint64_t needed = call->program.arena_bytes[LKS_MEMORY_DEVICE];
    if (!call->ragged || needed <= call->engine->driver.arena_bytes[LKS_MEMORY_DEVICE])
        return LKS_OK;
    lks_schedule_call *full = NULL;
    lks_call_request request = call->request;
    request.padded = true;
    const lks_status status = write_call(call->engine, &request, &full, error);
    mine->wants_padding = full && needed > full->program.arena_bytes[LKS_MEMORY_DEVICE];
    lks_call_free(full);
    return status == LKS_BAD_INPUT ? LKS_OK : status; /* a model may refuse the full shape */
}

static lks_status inspect(const lks_schedule_call *call, proposal *mine, lks_error *error)
{
    LKS_TRY(compare_with_full(call, mine, error));
    mine->signature = lks_program_signature(&call->program);
    return mine->wants_padding ? LKS_OK
                               : lks_driver_admit(&call->engine->driver, &call->program, error);
}

/* Gives every rank the message of the one that refused. */
static lks_status share_refusal(const lks_host *host, int32_t refuser, lks_error *error)
{
    lks_error *all = calloc((size_t)host->ranks, sizeof *all);
    if (!all)
        return lks_fail_memory(error);
    const lks_error mine = host->rank == refuser ? *error : (lks_error){""};
    const lks_status status = host->all_gather(host->context, &mine, sizeof mine, all, error);
    if (status == LKS_OK)
        *error = all[refuser];
    free(all);
    return status == LKS_OK ? LKS_BAD_INPUT : status;
}

/* Input that one rank refuses, all refuse (SHP-2). `mine` leaves with what any rank wants, and
 * `alike` says whether the ranks that share shards will communicate in one order (SHD-8). */
static lks_status agree(const lks_engine *engine, proposal *mine, bool *alike, lks_error *error)
{
    const lks_host *host = engine->driver.host;
    if (host->ranks == 1 || engine->driver.planning)
        return mine->refuses ? LKS_BAD_INPUT : LKS_OK;
    proposal *all = calloc((size_t)host->ranks, sizeof *all);
    if (!all)
        return lks_fail_memory(error);
    lks_status status = host->all_gather(host->context, mine, sizeof *mine, all, error);
    for (int32_t rank = 0; rank < host->ranks && status == LKS_OK; rank++) {
        if (all[rank].refuses)
            status = share_refusal(host, rank, error);
        mine->wants_padding |= all[rank].wants_padding;
        const lks_mesh_rank other = lks_job_rank(engine->job, rank);
        *alike &=
            lks_signature_agrees(all[rank].signature, all[lks_first_of_tensor(other)].signature,
                                 all[lks_first_of_replica(other)].signature);
    }
    free(all);
    return status;
}

/* Writes the program until all ranks accept it, which takes three tries at most. */
static lks_status settle(lks_engine *engine, lks_call_request request, lks_schedule_call **call,
                         lks_error *error)
{
    for (;;) {
        proposal mine = {0};
        bool alike = true;
        lks_status status = find_or_write(engine, &request, call, error);
        if (status == LKS_OK)
            status = inspect(*call, &mine, error);
        mine.refuses = status == LKS_BAD_INPUT;
        if (status != LKS_OK && (!mine.refuses || engine->driver.failed))
            return status;
        LKS_TRY(agree(engine, &mine, &alike, error));
        engine->signature = mine.signature;
        if (alike && !mine.wants_padding)
            return status;
        if (request.kind.whole_stages && !mine.wants_padding)
            return lks_fail(error, LKS_BAD_INPUT,
                            "ranks that share shards ran segments or exchanges in different "
                            "orders: a runner, and a module that exchanges, "
                            "must choose alike on all of them");
        if (mine.wants_padding)
            request.padded = true;
        else
            request.kind.whole_stages = true;
    }
}

/* OFF-2: how many of the call's first uploads the program before has left on the device. */
static size_t count_preloaded(const lks_engine *engine, const lks_preloads *wanted)
{
    const lks_preloads *left = &engine->preloads;
    size_t count = 0;
    while (left->left_by == engine->driver.runs && count < left->count && count < wanted->count &&
           left->groups[count] == wanted->groups[count])
        count++;
    return count;
}

static lks_status queue(lks_schedule_call *call, const lks_batch *batch, lks_usage *counts,
                        lks_error *error)
{
    lks_engine *engine = call->engine;
    lks_driver *driver = &engine->driver;
    const lks_call_kind kind = call->request.kind;
    if (kind.whole_stages && driver->host->rank == 0)
        lks_log_write(&engine->job->config.log, LKS_LOG_WARNING,
                      "modules take different paths on ranks that share shards, so this call "
                      "gathers whole stages at once. The results are right, but it needs more "
                      "memory");
    if (!driver->planning)
        LKS_TRY(lks_take_host_data(call, batch, error));
    lks_activations_begin(&engine->activations, batch, call->request.seed_shift);
    const size_t preloaded = count_preloaded(engine, &call->residency.first_uploads);
    LKS_TRY(lks_driver_queue(driver, &call->program, preloaded, error));
    call->last_run = driver->runs;
    lks_program_count(&call->program, counts);
    counts->uploaded_bytes += call->residency.uploaded_bytes;
    engine->preloads = call->residency.first_uploads;
    engine->preloads.left_by = kind.training ? 0 : driver->runs;
    return lks_trim_calls(engine, error);
}

lks_status lks_run_call(lks_engine *engine, lks_call_request request, lks_usage *counts,
                        lks_error *error)
{
    lks_driver *driver = &engine->driver;
    lks_schedule_call *call = NULL;
    /* The latest program keeps the device busy meanwhile. */
    if (driver->runs > 0)
        LKS_TRY(lks_driver_wait(driver, driver->runs - 1, error));
    request.kind.whole_stages = engine->always_whole_stages;
    request.watched = engine->activations.watching;
    const lks_status status = settle(engine, request, &call, error);
    if (status != LKS_OK)
        return status == LKS_BAD_INPUT ? status : lks_driver_check(driver, status, error);
    return lks_driver_check(driver, queue(call, &request.batch, counts, error), error);
}
