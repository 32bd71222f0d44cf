/* A schedule call: each rank writes its program, the ranks agree, and only then does any run. */
#include "call.h"

#include <stdlib.h>

/* Follow it with forget_program, whatever it returns. */
static lks_status write_program(lks_schedule_call *call, lks_engine *engine,
                                lks_call_request request, lks_error *error)
{
    lks_program *program = &call->program;
    *call =
        (lks_schedule_call){.engine = engine, .request = request, .training = !request.evaluation};
    lks_driver_begin(&engine->driver, program);
    lks_residency_begin(&call->residency, engine, program, call->training, request.whole_stages);
    LKS_TRY(lks_fault_report(&program->fault, error));
    call->sums = lks_sums_of(engine, program, call->training);
    if (!call->training || engine->calls == 0) {
        lks_program_zero(program, LKS_ON_COMPUTE, call->sums.totals);
        lks_program_zero(program, LKS_ON_COMPUTE, call->sums.status);
    }
    lks_split_batch(call);
    lks_execute_row(call);
    LKS_TRY(lks_fault_report(&program->fault, error));
    lks_residency_end(&call->residency);
    if (!call->training)
        lks_sums_collect(engine, program, call->sums, request.evaluation);
    return lks_program_finish(program, error);
}

static void forget_program(lks_schedule_call *call)
{
    lks_free_shapes(call);
    lks_program_free(&call->program);
}

/* What a rank says of its program. */
typedef struct proposal {
    uint64_t refuses, wants_padding, signature;
} proposal;

/* SHD-13. Shorter rows can need more: more of them fit in a chunk of the loss, and uneven sizes
 * leave gaps. That matters only to a program that would grow the arena. */
static lks_status compare_with_full(const lks_schedule_call *call, proposal *mine, lks_error *error)
{
    const uint64_t needed = call->program.arena_bytes[LKS_MEMORY_DEVICE];
    if (!call->ragged || needed <= call->engine->driver.arena_bytes[LKS_MEMORY_DEVICE])
        return LKS_OK;
    lks_schedule_call full;
    lks_call_request request = call->request;
    request.padded = true;
    const lks_status status = write_program(&full, call->engine, request, error);
    mine->wants_padding = status == LKS_OK && needed > full.program.arena_bytes[LKS_MEMORY_DEVICE];
    forget_program(&full);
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
    const int32_t shards = engine->job->config.shards;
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
        *alike = *alike && all[rank].signature == all[rank / shards * shards].signature;
    }
    free(all);
    return status;
}

/* Writes the program until all ranks accept it, which takes three tries at most. */
static lks_status settle(lks_schedule_call *call, lks_engine *engine, lks_call_request request,
                         lks_error *error)
{
    for (;;) {
        proposal mine = {0};
        bool alike = true;
        lks_status status = write_program(call, engine, request, error);
        if (status == LKS_OK)
            status = inspect(call, &mine, error);
        mine.refuses = status == LKS_BAD_INPUT;
        LKS_TRY(mine.refuses ? LKS_OK : status);
        LKS_TRY(agree(engine, &mine, &alike, error));
        engine->signature = mine.signature;
        if (alike && !mine.wants_padding)
            return LKS_OK;
        if (request.whole_stages && !mine.wants_padding)
            return lks_fail(error, LKS_BAD_INPUT,
                            "ranks that share shards ran segments in different orders: a runner "
                            "must choose alike on all of them");
        request.whole_stages = request.whole_stages || !mine.wants_padding;
        request.padded = request.padded || mine.wants_padding;
        forget_program(call);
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

lks_status lks_run_call(lks_engine *engine, lks_call_request request, lks_usage *traffic,
                        lks_error *error)
{
    lks_schedule_call call;
    request.whole_stages = engine->always_whole_stages;
    lks_status status = settle(&call, engine, request, error);
    if (status == LKS_OK && call.request.whole_stages && engine->driver.host->rank == 0)
        lks_log_write(&engine->job->config.log, LKS_LOG_WARNING,
                      "modules take different paths on ranks that share shards, so this call "
                      "gathers whole stages at once. The results are right, but it needs more "
                      "memory");
    if (status == LKS_OK)
        status = lks_driver_run(&engine->driver, &call.program,
                                count_preloaded(engine, &call.residency.first_uploads), error);
    else if (status != LKS_BAD_INPUT)
        lks_driver_check(&engine->driver, status, error);
    if (status == LKS_OK) {
        lks_program_count_traffic(&call.program, traffic);
        traffic->uploaded_bytes += call.residency.uploaded_bytes;
        engine->preloads = call.residency.first_uploads;
        engine->preloads.left_by = call.training ? 0 : engine->driver.runs;
    }
    forget_program(&call);
    return status;
}
