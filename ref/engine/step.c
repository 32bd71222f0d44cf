/* Schedule calls: each rank writes its program, the ranks agree, and then they run. */
#include "call.h"
#include "sizes.h"

#include <stdlib.h>

static lks_status write_program(lks_schedule_call *call, bool by_plan, lks_readout *readout,
                                lks_error *error)
{
    lks_engine *engine = call->engine;
    lks_program *program = &call->program;
    lks_driver_begin(&engine->driver, program);
    lks_residency_begin(&call->residency, engine, program, call->training, by_plan);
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
        lks_sums_collect(engine, program, call->sums, readout);
    LKS_TRY(lks_program_finish(program, error));
    return lks_driver_admit(&engine->driver, program, error);
}

static void forget_program(lks_schedule_call *call)
{
    lks_free_shapes(call);
    lks_program_free(&call->program);
    *call = (lks_schedule_call){.engine = call->engine,
                                .batch = call->batch,
                                .training = call->training,
                                .totals = call->totals};
}

/* Gives every rank the message of the one that refused. */
static lks_status share_refusal(const lks_host *host, int32_t refuser, lks_error *error)
{
    lks_error *all = calloc((size_t)host->ranks, sizeof *all);
    if (!all)
        return lks_fail_memory(error);
    const lks_error mine = *error;
    const lks_status status = host->all_gather(host->context, &mine, sizeof mine, all, error);
    if (status == LKS_OK)
        *error = all[refuser];
    free(all);
    return status == LKS_OK ? LKS_BAD_INPUT : status;
}

/* Input that one rank refuses, all refuse, before any has started. `alike` says whether the ranks
 * that share shards will communicate in one order (SHD-8). */
static lks_status agree(const lks_schedule_call *call, lks_status mine, bool *alike,
                        lks_error *error)
{
    typedef struct ballot {
        uint64_t refuses, signature;
    } ballot;
    const lks_host *host = call->engine->driver.host;
    const int32_t shards = call->engine->job->config.shards;
    *alike = true;
    if (host->ranks == 1 || call->engine->driver.planning || (mine && mine != LKS_BAD_INPUT))
        return mine;
    const ballot own = {mine != LKS_OK, mine ? 0 : lks_program_signature(&call->program)};
    ballot *all = calloc((size_t)host->ranks, sizeof *all);
    if (!all)
        return lks_fail_memory(error);
    if (mine == LKS_OK)
        *error = (lks_error){""};
    lks_status status = host->all_gather(host->context, &own, sizeof own, all, error);
    for (int32_t rank = 0; rank < host->ranks && status == LKS_OK; rank++) {
        if (all[rank].refuses)
            status = share_refusal(host, rank, error);
        *alike = *alike && all[rank].signature == all[rank / shards * shards].signature;
    }
    free(all);
    return status;
}

static lks_status run_call(lks_schedule_call *call, lks_readout *readout, lks_usage *traffic,
                           lks_error *error)
{
    lks_engine *engine = call->engine;
    bool alike = true;
    lks_status status = agree(call, write_program(call, false, readout, error), &alike, error);
    if (status == LKS_OK && !alike) {
        forget_program(call);
        status = agree(call, write_program(call, true, readout, error), &alike, error);
    }
    if (status == LKS_OK && !alike)
        status = lks_fail(error, LKS_BAD_INPUT,
                          "ranks that share shards ran segments in different orders: a runner must "
                          "choose alike on all of them");
    if (status == LKS_OK)
        status = lks_driver_run(&engine->driver, &call->program, error);
    else if (status != LKS_BAD_INPUT)
        lks_driver_check(&engine->driver, status, error);
    if (status == LKS_OK) {
        lks_program_count_traffic(&call->program, traffic);
        traffic->uploaded_bytes += call->residency.uploaded_bytes;
    } else {
        engine->carry.count = 0;
    }
    forget_program(call);
    return status;
}

lks_status lks_engine_begin(lks_engine *engine, lks_totals totals, lks_error *error)
{
    LKS_TRY(lks_engine_ready(engine, true, error));
    if (engine->job->config.evaluate_only)
        return lks_fail(error, LKS_BAD_INPUT, "this job only evaluates, and cannot take a step");
    if (totals.labelled < 0 || totals.blocks < 0)
        return lks_fail(error, LKS_BAD_INPUT, "a step's totals cannot be negative");
    engine->in_step = true;
    engine->has_gradients = false;
    engine->declared = totals;
    engine->seen = (lks_totals){0};
    engine->calls = 0;
    engine->traffic = (lks_usage){0};
    return LKS_OK;
}

lks_status lks_engine_accumulate(lks_engine *engine, const lks_batch *batch, lks_error *error)
{
    lks_batch whole;
    lks_totals seen = engine->seen;
    LKS_TRY(lks_engine_ready(engine, true, error));
    if (!engine->in_step)
        return lks_fail(error, LKS_BAD_INPUT, "no step is open: call lks_engine_begin first");
    LKS_TRY(lks_batch_read(&whole, batch, !engine->driver.planning, error));
    LKS_TRY(lks_batch_count(&whole, &seen, error));
    if (seen.labelled > engine->declared.labelled || seen.blocks > engine->declared.blocks)
        return lks_fail(error, LKS_BAD_INPUT,
                        "this batch goes beyond the step's totals: count every batch with "
                        "lks_batch_count before lks_engine_begin");
    lks_schedule_call call = {
        .engine = engine, .batch = &whole, .training = true, .totals = engine->declared};
    LKS_TRY(run_call(&call, NULL, &engine->traffic, error));
    engine->seen = seen;
    engine->calls++;
    return LKS_OK;
}

lks_status lks_engine_step(lks_engine *engine, const lks_batch *batch, const lks_adamw *adamw,
                           lks_step_result *result, lks_error *error)
{
    lks_totals totals = {0};
    LKS_TRY(lks_batch_count(batch, &totals, error));
    LKS_TRY(lks_engine_begin(engine, totals, error));
    LKS_TRY(lks_engine_accumulate(engine, batch, error));
    return lks_engine_update(engine, adamw, result, error);
}

lks_status lks_engine_evaluate(lks_engine *engine, const lks_batch *batch, lks_step_result *result,
                               lks_error *error)
{
    lks_batch whole;
    lks_schedule_call call = {.engine = engine, .batch = &whole};
    lks_readout readout;
    lks_usage traffic = {0};
    lks_step_result found;
    LKS_TRY(lks_engine_ready(engine, true, error));
    LKS_TRY(lks_batch_read(&whole, batch, !engine->driver.planning, error));
    LKS_TRY(lks_batch_count(&whole, &call.totals, error));
    LKS_TRY(run_call(&call, &readout, &traffic, error));
    lks_engine_publish(engine, &traffic);
    const lks_status status = lks_sums_judge(engine, &readout, call.totals.labelled, &found, error);
    lks_sized_write(result, &found, sizeof found);
    return status;
}
