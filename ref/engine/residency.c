#include "residency.h"

static const lks_group *group_at(const lks_residency *residency, size_t group)
{
    return &residency->engine->job->groups.at[group];
}

static bool is_held(const lks_group *group)
{
    return group->reshard == LKS_RESHARD_NO || group->reshard == LKS_RESHARD_DEFAULT;
}

void lks_residency_begin(lks_residency *residency, lks_engine *engine, lks_program *program,
                         bool training, bool by_plan)
{
    const size_t groups = engine->job->groups.count;
    *residency = (lks_residency){.engine = engine,
                                 .program = program,
                                 .training = training,
                                 .by_plan = by_plan,
                                 .groups = LKS_NEW(&program->pool, lks_presence, groups)};
    for (size_t g = 0; residency->groups && g < groups; g++)
        residency->groups[g].home_has_gradient = engine->calls > 0;
}

/* ---- Weights come ---- */

/* Uploads entry `index` of a carry to the place that it has in every program. */
static lks_ref upload_carried(lks_engine *engine, lks_program *program, const lks_carry *carry,
                              size_t index, lks_slot_life life)
{
    uint64_t offset = 0;
    for (size_t earlier = 0; earlier < index; earlier++)
        offset += lks_slot_bytes(LKS_F32, engine->job->groups.at[carry->groups[earlier]].shard);
    lks_home *home = &engine->holdings[carry->groups[index]].homes[LKS_STATE_WEIGHT];
    const lks_ref shard = lks_home_read(program, home, 0, home->count, LKS_MEMORY_DEVICE);
    if (shard.slot) {
        lks_slot_of(program, shard)->life = life;
        lks_slot_of(program, shard)->offset = offset;
    }
    return shard;
}

void lks_carry_out(lks_engine *engine, lks_program *program, const lks_carry *carry,
                   const size_t *positions)
{
    for (size_t i = 0; i < carry->count; i++) {
        program->hoist_to = positions ? positions[i] : LKS_NOWHERE;
        upload_carried(engine, program, carry, i, LKS_SLOT_CARRIED_OUT);
    }
    program->hoist_to = LKS_NOWHERE;
}

static lks_ref fetch_shard(lks_residency *residency, size_t group, bool comes_first)
{
    lks_engine *engine = residency->engine;
    lks_program *program = residency->program;
    lks_home *home = &engine->holdings[group].homes[LKS_STATE_WEIGHT];
    if (!lks_home_on_device(home))
        residency->uploaded_bytes += engine->holdings[group].weight_bytes;
    if (lks_home_on_device(home) || !comes_first)
        return lks_home_read(program, home, 0, home->count, LKS_MEMORY_DEVICE);

    lks_carry *firsts = &residency->first_uploads;
    const size_t index = firsts->count++;
    firsts->groups[index] = group;
    program->carried = engine->carry.left_by == engine->driver.runs && index < engine->carry.count;
    for (size_t i = 0; i <= index; i++)
        program->carried = program->carried && engine->carry.groups[i] == firsts->groups[i];
    const lks_ref shard = upload_carried(engine, program, firsts, index, LKS_SLOT_CARRIED_IN);
    program->carried = false;
    residency->first_slots[index] = shard.slot;
    return shard;
}

static lks_ref gathered_slot(lks_residency *residency, size_t group, int64_t count)
{
    return lks_slot_new(residency->program, LKS_MEMORY_DEVICE, LKS_KIND_GATHERED,
                        residency->engine->job->config.compute_type, count,
                        group_at(residency, group)->name);
}

static lks_ref gather(lks_residency *residency, size_t group, const lks_team *team, lks_ref part)
{
    if (team->size == 1)
        return part;
    const lks_ref whole = gathered_slot(residency, group, part.operand.shape[0] * team->size);
    lks_program_collective(residency->program, LKS_ON_GATHER, team, LKS_ALL_GATHER, part, whole);
    return whole;
}

static lks_ref converted(lks_residency *residency, size_t group, lks_ref from)
{
    const lks_ref to = gathered_slot(residency, group, from.operand.shape[0]);
    lks_program_apply(residency->program, LKS_ON_GATHER, LKS_OP_CONVERT, from, to);
    return to;
}

static lks_ref fetch(lks_residency *residency, size_t group, bool is_forward, bool comes_first)
{
    const lks_engine *engine = residency->engine;
    const lks_team *slices = engine->holdings[group].slices;
    lks_presence *presence = &residency->groups[group];
    if (presence->slice.slot && !is_forward)
        return gather(residency, group, slices, presence->slice);
    lks_ref shard = fetch_shard(residency, group, comes_first);
    if (engine->job->config.compute_type != LKS_F32)
        shard = converted(residency, group, shard);
    const lks_ref whole = gather(residency, group, engine->shards, shard);
    if (slices && is_forward && residency->training && !presence->slice.slot) {
        const int64_t count = whole.operand.shape[0] / slices->size;
        const int64_t first = engine->place.shard % slices->size * count;
        presence->slice = converted(residency, group, lks_ref_range(whole, first, count));
    }
    return whole;
}

/* Where to issue a fetch of `elements` that is needed now: up to `depth` visits back, as far as the
 * budget goes. 0 is before them all. */
static size_t earliest_position(const lks_residency *residency, size_t depth, int64_t elements)
{
    size_t position = residency->program->commands.count;
    for (size_t visit = residency->arrivals.count; depth > 0; depth--) {
        if (visit-- == 0)
            return 0;
        elements += residency->arrivals.at[visit].elements;
        if (elements > residency->engine->job->prefetch_budget)
            break;
        position = residency->arrivals.at[visit].position;
    }
    return position;
}

/* SHD-6. The order is that of this very call, so no earlier run has to predict it. */
static lks_ref prefetch(lks_residency *residency, size_t group, bool is_forward)
{
    lks_program *program = residency->program;
    const lks_arrival arrival = {program->commands.count, group_at(residency, group)->shard};
    const size_t position =
        earliest_position(residency, (size_t)residency->engine->job->prefetch, arrival.elements);
    LKS_PUSH(&program->pool, &residency->arrivals, &arrival);
    program->hoist_to = position;
    const lks_ref whole = fetch(residency, group, is_forward, position == 0);
    program->hoist_to = LKS_NOWHERE;
    return whole;
}

lks_ref lks_pass_weights(lks_residency *residency, lks_pass *pass, size_t group, size_t unit)
{
    const lks_job *job = residency->engine->job;
    lks_home *home = &residency->engine->holdings[group].homes[LKS_STATE_WEIGHT];
    lks_presence *presence = &residency->groups[group];
    lks_visit *visit = &pass->visits[group];
    if (lks_home_on_device(home) && job->config.shards == 1 && job->config.compute_type == LKS_F32)
        return lks_home_room(residency->program, home, 0, home->count, LKS_MEMORY_DEVICE);
    if (presence->held.slot)
        return presence->held;
    /* An offloaded weight, tied at both ends of a stage, leaves the device in between. */
    const bool was_away = !lks_home_on_device(home) && !residency->by_plan &&
                          (unit > visit->unit + 1 || visit->unit > unit + 1);
    if (!visit->weights.slot || was_away)
        visit->weights = prefetch(residency, group, pass->kind == LKS_ACTION_F);
    visit->unit = unit;
    if (is_held(group_at(residency, group)))
        presence->held = visit->weights;
    return visit->weights;
}

/* ---- Gradients go ---- */

lks_ref lks_pass_gradient(lks_residency *residency, size_t group)
{
    const lks_engine *engine = residency->engine;
    lks_program *program = residency->program;
    lks_home *home = &engine->holdings[group].homes[LKS_STATE_GRADIENT];
    lks_presence *presence = &residency->groups[group];
    if (lks_home_on_device(home) && engine->shards->size == 1) {
        const lks_ref own = lks_home_room(program, home, 0, home->count, LKS_MEMORY_DEVICE);
        if (!presence->home_has_gradient)
            lks_program_zero(program, LKS_ON_COMPUTE, own);
        presence->home_has_gradient = true;
        return own;
    }
    if (!presence->gradient.slot) {
        const int64_t count = group_at(residency, group)->shard * engine->shards->size;
        presence->gradient = lks_slot_new(program, LKS_MEMORY_DEVICE, LKS_KIND_GRADIENTS,
                                          home->type, count, home->name);
        lks_program_zero(program, LKS_ON_COMPUTE, presence->gradient);
    }
    return presence->gradient;
}

static lks_ref scatter(lks_residency *residency, size_t group, lks_ref whole)
{
    lks_program *program = residency->program;
    lks_home *home = &residency->engine->holdings[group].homes[LKS_STATE_GRADIENT];
    const int64_t count = group_at(residency, group)->shard;
    if (residency->engine->shards->size == 1)
        return whole;
    const bool straight_home = !residency->groups[group].home_has_gradient && home->count == count;
    const lks_ref shard = straight_home
                              ? lks_home_room(program, home, 0, count, LKS_MEMORY_DEVICE)
                              : lks_slot_new(program, LKS_MEMORY_DEVICE, LKS_KIND_GRADIENTS,
                                             home->type, count, home->name);
    lks_program_collective(program, LKS_ON_REDUCE, residency->engine->shards, LKS_REDUCE_SCATTER,
                           whole, shard);
    return shard;
}

static void reduce(lks_residency *residency, size_t group)
{
    lks_program *program = residency->program;
    lks_home *home = &residency->engine->holdings[group].homes[LKS_STATE_GRADIENT];
    lks_presence *presence = &residency->groups[group];
    if (!presence->gradient.slot)
        return;
    lks_ref sum = lks_ref_range(scatter(residency, group, presence->gradient), 0, home->count);
    presence->gradient = (lks_ref){0};
    if (home->count == 0)
        return;
    if (presence->home_has_gradient) {
        const lks_ref so_far = lks_home_read(program, home, 0, home->count, LKS_MEMORY_DEVICE);
        lks_program_apply(program, LKS_ON_REDUCE, LKS_OP_ACCUMULATE, sum, so_far);
        sum = so_far;
    }
    lks_home_write(program, home, 0, sum);
    presence->home_has_gradient = true;
}

/* SHD-6: only a pipeline's held groups wait for REDUCE_GRAD. */
static void end_of_gradient(lks_residency *residency, size_t group)
{
    if (residency->engine->job->stages == 1 || !is_held(group_at(residency, group)))
        reduce(residency, group);
}

void lks_pass_added(lks_residency *residency, lks_pass *pass, size_t group)
{
    if (--pass->visits[group].gradients_due == 0 && !residency->by_plan)
        end_of_gradient(residency, group);
}

/* ---- Passes, actions and calls ---- */

void lks_pass_begin(lks_residency *residency, lks_pass *pass)
{
    for (size_t g = 0; residency->by_plan && g < residency->engine->job->groups.count; g++) {
        if (group_at(residency, g)->on_stage[pass->stage])
            lks_pass_weights(residency, pass, g, 0);
    }
}

void lks_pass_end(lks_residency *residency, lks_pass *pass)
{
    for (size_t g = 0; g < residency->engine->job->groups.count; g++) {
        lks_presence *presence = &residency->groups[g];
        if (!group_at(residency, g)->on_stage[pass->stage])
            continue;
        if (pass->kind == LKS_ACTION_F)
            presence->in_flight++;
        else if (pass->kind != LKS_ACTION_W && --presence->in_flight == 0)
            presence->slice = (lks_ref){0};
        if (pass->kind != LKS_ACTION_F && residency->by_plan &&
            group_at(residency, g)->trained > 0) {
            lks_pass_gradient(residency, g);
            end_of_gradient(residency, g);
        }
    }
}

void lks_residency_apply(lks_residency *residency, const lks_action *action)
{
    for (size_t g = 0; g < residency->engine->job->groups.count; g++) {
        const lks_group *group = group_at(residency, g);
        lks_presence *presence = &residency->groups[g];
        if (!group->on_stage[action->stage])
            continue;
        if (action->kind == LKS_ACTION_REDUCE_GRAD)
            reduce(residency, g);
        else if (action->kind == LKS_ACTION_RESHARD && group->reshard == LKS_RESHARD_DEFAULT)
            presence->held = (lks_ref){0};
        /* An evaluation fetches on demand, since some UNSHARDs are only for the backward pass. */
        else if (action->kind == LKS_ACTION_UNSHARD && group->reshard == LKS_RESHARD_DEFAULT &&
                 residency->training && !presence->held.slot)
            presence->held = fetch(residency, g, true, false);
    }
}

/* The next call's first visits are prefetched as if they followed this call's last. */
static void wrap_round(lks_residency *residency)
{
    lks_program *program = residency->program;
    const size_t depth = (size_t)residency->engine->job->prefetch;
    size_t positions[LKS_DEEPEST_PREFETCH];
    size_t earliest = 0;
    int64_t elements = 0;
    for (size_t i = 0; i < residency->first_uploads.count; i++) {
        elements += group_at(residency, residency->first_uploads.groups[i])->shard;
        const size_t vacant = program->slots.at[residency->first_slots[i]].last + 1;
        const size_t due = earliest_position(residency, depth - i, elements);
        earliest = vacant > earliest ? vacant : earliest;
        positions[i] = earliest = due > earliest ? due : earliest;
    }
    lks_carry_out(residency->engine, program, &residency->first_uploads, positions);
}

void lks_residency_end(lks_residency *residency)
{
    lks_engine *engine = residency->engine;
    lks_program *program = residency->program;
    if (!residency->training) {
        wrap_round(residency);
        return;
    }
    for (size_t g = 0; g < engine->job->groups.count; g++) {
        lks_home *home = &engine->holdings[g].homes[LKS_STATE_GRADIENT];
        reduce(residency, g);
        if (home->count == 0 || residency->groups[g].home_has_gradient)
            continue;
        const lks_ref zeros = lks_home_room(program, home, 0, home->count, LKS_MEMORY_DEVICE);
        lks_program_zero(program, LKS_ON_COMPUTE, zeros);
        lks_home_write(program, home, 0, zeros);
    }
}
