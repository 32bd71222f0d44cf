/* The end of a step: the last sums, the norm, clipping and AdamW (TRN-5 to TRN-7). */
#include "residency.h"
#include "sizes.h"
#include "sums.h"

#include <lockstep/host_math.h>
#include <math.h>

/* Offloaded state visits the device in pieces of this size. Every rank cuts alike, pinned or not,
 * so that their sums pair up. */
enum { PIECE_ELEMENTS = 1 << 21 };

double lks_learning_rate(double peak, int64_t warmup, lks_decay decay, int64_t decay_steps,
                         int64_t step)
{
    const double pi = 0x1.921fb54442d18p+1;
    if (step <= warmup)
        return (peak * (double)step) / (double)warmup;
    const double progress =
        fmin(1.0, (double)(step - warmup - 1) / (double)lks_max(1, decay_steps - warmup));
    double sine = 0, cosine = 0;
    lks_sincos(pi * progress, &sine, &cosine);
    if (decay == LKS_DECAY_COSINE)
        return peak * (0.5 * (1.0 + cosine));
    return decay == LKS_DECAY_LINEAR ? peak * (1.0 - progress) : peak;
}

static lks_scalars adamw_scalars(const lks_adamw *adamw, float norm)
{
    const double clip = adamw->clip > 0 ? fmin(1.0, adamw->clip / ((double)norm + 1e-6)) : 1.0;
    const double first_correction = 1.0 - lks_power(adamw->beta1, adamw->step);
    const double second_correction = 1.0 - lks_power(adamw->beta2, adamw->step);
    return (lks_scalars){
        .real = {[LKS_ADAMW_CLIP_FACTOR] = (float)clip,
                 [LKS_ADAMW_DECAY_FACTOR] = (float)(1.0 - adamw->lr * adamw->weight_decay),
                 [LKS_ADAMW_ONE_MINUS_BETA1] = (float)(1.0 - adamw->beta1),
                 [LKS_ADAMW_BETA2] = (float)adamw->beta2,
                 [LKS_ADAMW_ONE_MINUS_BETA2] = (float)(1.0 - adamw->beta2),
                 [LKS_ADAMW_STEP_SIZE] = (float)(adamw->lr / first_correction),
                 [LKS_ADAMW_ROOT_CORRECTION] = (float)sqrt(second_correction),
                 [LKS_ADAMW_EPSILON] = (float)adamw->eps}};
}

typedef struct piece {
    lks_engine *engine;
    lks_program *program;
    lks_local_group *local;
    int64_t first, count;
} piece;

static lks_ref visit(piece at, lks_state state, lks_access access)
{
    return lks_ref_with(
        lks_home_read(at.program, &at.local->homes[state], at.first, at.count, LKS_MEMORY_DEVICE),
        access);
}

static void for_each_piece(lks_engine *engine, lks_program *program, const char *verb,
                           void (*work)(piece at, const void *argument), const void *argument)
{
    for (size_t g = 0; g < engine->job->groups.count; g++) {
        lks_local_group *local = &engine->local_groups[g];
        const int64_t count = local->homes[LKS_STATE_GRADIENT].count;
        for (int64_t first = 0; first < count && program->fault.status == LKS_OK;
             first += PIECE_ELEMENTS) {
            lks_program_span(program, LKS_DO_BEGIN_SEGMENT,
                             lks_pool_print(&program->pool, "%s %s", verb, local->group->name));
            work((piece){engine, program, local, first, lks_min(count - first, PIECE_ELEMENTS)},
                 argument);
            lks_program_span(program, LKS_DO_END_SEGMENT, NULL);
        }
    }
}

/* SHD-7: every copy of a shard gets the sum of all, and one of them counts it in the norm. */
static void complete_gradient(piece at, const void *squared_norm)
{
    const lks_mesh_place place = at.engine->place;
    const lks_comm *copies = at.local->copies;
    const lks_ref refs[] = {visit(at, LKS_STATE_GRADIENT, LKS_READ),
                            lks_ref_with(*(const lks_ref *)squared_norm, LKS_ACCUMULATE)};
    if (copies->size > 1) {
        lks_program_collective(at.program, LKS_ON_REDUCE, copies, LKS_ALL_REDUCE, refs[0], refs[0]);
        lks_home_write(at.program, &at.local->homes[LKS_STATE_GRADIENT], at.first, refs[0]);
    }
    const lks_command command = {.label = "norm", .launch.op = LKS_OP_SUM_SQUARES};
    if (place.replica == 0 &&
        place.pipeline == lks_group_first_rank(at.engine->job, at.local->group))
        lks_program_launch(at.program, command, refs, 2);
}

static void update_weights(piece at, const void *scalars)
{
    static const lks_state states[] = {LKS_STATE_GRADIENT, LKS_STATE_WEIGHT, LKS_STATE_FIRST_MOMENT,
                                       LKS_STATE_SECOND_MOMENT};
    lks_ref refs[LKS_STATE_COUNT];
    for (size_t i = 0; i < LKS_STATE_COUNT; i++)
        refs[i] = visit(at, states[i], i == 0 ? LKS_READ : LKS_ACCUMULATE);
    const lks_command command = {.label = "update",
                                 .launch = {LKS_OP_ADAMW, *(const lks_scalars *)scalars, NULL}};
    lks_program_launch(at.program, command, refs, LKS_STATE_COUNT);
    for (size_t i = 1; i < LKS_STATE_COUNT; i++)
        lks_home_write(at.program, &at.local->homes[states[i]], at.first, refs[i]);
}

static bool within(double value, double least, double beyond)
{
    return value >= least && value < beyond;
}

static lks_status check_update(const lks_engine *engine, const lks_adamw *adamw, lks_error *error)
{
    if (!engine->in_step || engine->calls == 0)
        return lks_fail(error, LKS_BAD_INPUT, "an update needs an open step with a batch in it");
    const lks_totals declared = engine->declared, seen = engine->seen;
    if (seen.labelled != declared.labelled || seen.blocks != declared.blocks)
        return lks_fail(error, LKS_BAD_INPUT,
                        "the step declared %lld labelled positions and %lld blocks, but its "
                        "batches have %lld and %lld",
                        (long long)declared.labelled, (long long)declared.blocks,
                        (long long)seen.labelled, (long long)seen.blocks);
    if (adamw->step < 1 || !within(adamw->beta1, 0, 1) || !within(adamw->beta2, 0, 1))
        return lks_fail(error, LKS_BAD_INPUT, "AdamW needs a step from 1, and betas in [0, 1)");
    const double rates[] = {adamw->lr, adamw->eps, adamw->weight_decay, adamw->clip};
    for (size_t i = 0; i < LKS_COUNT(rates); i++) {
        if (!within(rates[i], 0, INFINITY))
            return lks_fail(
                error, LKS_BAD_INPUT,
                "AdamW's lr, eps, weight decay and clip must be finite and not negative");
    }
    return LKS_OK;
}

lks_status lks_engine_update(lks_engine *engine, const lks_adamw *adamw, lks_step_result *result,
                             lks_error *error)
{
    lks_adamw whole;
    lks_program program;
    lks_readout readout;
    lks_step_result found;
    LKS_TRY(lks_engine_ready(engine, true, error));
    LKS_TRY(lks_sized_read(&whole, sizeof whole, adamw, "lks_adamw", error));
    LKS_TRY(lks_result_check(result, error));
    LKS_TRY(check_update(engine, &whole, error));
    engine->in_step = false;

    lks_driver_begin(&engine->driver, &program);
    const lks_sums sums = lks_sums_of(engine, &program, true);
    const lks_ref squared_norm = lks_sums_squared_norm(sums);
    for_each_piece(engine, &program, "norm", complete_gradient, &squared_norm);
    lks_sums_collect(engine, &program, sums, &readout);
    LKS_TRY(lks_driver_submit(&engine->driver, &program, &engine->traffic, error));
    lks_engine_publish(engine, &engine->traffic);
    const lks_status status =
        lks_sums_judge(engine, &readout, engine->declared.labelled, &found, error);
    lks_sized_write(result, &found, sizeof found);
    LKS_TRY(status);
    engine->has_gradients = true;

    const lks_scalars scalars = adamw_scalars(&whole, found.grad_norm);
    lks_driver_begin(&engine->driver, &program);
    for_each_piece(engine, &program, "update", update_weights, &scalars);
    lks_preload_next(engine, &program, &engine->preloads, NULL);
    LKS_TRY(lks_driver_submit(&engine->driver, &program, NULL, error));
    engine->preloads.left_by = engine->driver.runs;
    return LKS_OK;
}
