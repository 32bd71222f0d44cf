/* Building a schedule, and reading its rows and its extent. */
#include "schedule_table.h"

#include <stdlib.h>

lks_status lks_schedule_begin(int32_t ranks, lks_schedule **schedule, lks_error *error)
{
    lks_schedule *made = calloc(1, sizeof *made);
    if (!made)
        return lks_fail_memory(error);
    made->pool.fault = &made->fault;
    made->rows.at = LKS_NEW(&made->pool, lks_row, (size_t)ranks);
    if (!made->rows.at) {
        lks_schedule_free(made);
        return lks_fail_memory(error);
    }
    made->rows.count = made->rows.capacity = (size_t)ranks;
    *schedule = made;
    return LKS_OK;
}

void lks_schedule_append(lks_schedule *schedule, int32_t rank, lks_action action)
{
    if (action.part_count)
        action.parts =
            lks_pool_copy(&schedule->pool, action.parts, action.part_count, sizeof action);
    if (schedule->fault.status == LKS_OK)
        (void)LKS_PUSH(&schedule->pool, &schedule->rows.at[rank].actions, &action);
}

/* What the actions say about one stage. */
typedef struct tally {
    bool named;
    int32_t rank, lead; /* a majority vote, so that a stray action is the one that is blamed */
    int32_t forwards, backwards;
} tally;

static void count_leaf(tally *stage, int32_t rank, lks_action_kind kind)
{
    stage->named = true;
    if (stage->lead == 0)
        stage->rank = rank;
    stage->lead += stage->rank == rank ? 1 : -1;
    if (lks_direction(kind) > 0)
        stage->forwards++;
    else if (lks_direction(kind) < 0)
        stage->backwards++;
}

static void count_row(lks_schedule *schedule, int32_t rank, tally *tallies, size_t room)
{
    const lks_row *row = &schedule->rows.at[rank];
    for (size_t i = 0; i < row->actions.count; i++) {
        const lks_action *action = &row->actions.at[i];
        schedule->has_transfers |= lks_is_transfer(action->kind);
        schedule->has_residency |=
            action->kind == LKS_ACTION_UNSHARD || action->kind == LKS_ACTION_RESHARD;
        for (const lks_action *leaf = lks_leaves(action); leaf < lks_leaves_end(action); leaf++) {
            if ((size_t)leaf->stage < room)
                count_leaf(&tallies[leaf->stage], rank, leaf->kind);
        }
    }
}

/* Stages are numbered without gaps, so there are no more of them than leaves. */
static size_t most_stages(const lks_schedule *schedule)
{
    size_t leaves = 0, beyond = 0;
    for (size_t rank = 0; rank < schedule->rows.count; rank++) {
        const lks_row *row = &schedule->rows.at[rank];
        for (size_t i = 0; i < row->actions.count; i++) {
            const lks_action *action = &row->actions.at[i];
            for (const lks_action *leaf = lks_leaves(action); leaf < lks_leaves_end(action);
                 leaf++, leaves++) {
                if ((size_t)leaf->stage >= beyond)
                    beyond = (size_t)leaf->stage + 1;
            }
        }
    }
    return leaves < beyond ? leaves : beyond;
}

static int compare_counts(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* SCH-5. The median keeps stages x microbatches within the number of leaves, whatever one cell
 * claims, and so bounds every table that the passes make. */
static void measure(lks_schedule *schedule, lks_pool *scratch)
{
    const size_t room = most_stages(schedule);
    tally *tallies = LKS_NEW(scratch, tally, room + 1);
    int32_t *counts = LKS_NEW(scratch, int32_t, 2 * room + 1);
    schedule->stage_rank = LKS_NEW(&schedule->pool, int32_t, room);
    if (!tallies || !counts || !schedule->stage_rank)
        return;
    for (int32_t rank = 0; rank < lks_schedule_ranks(schedule); rank++)
        count_row(schedule, rank, tallies, room);
    size_t stages = 0;
    for (; tallies[stages].named; stages++) {
        schedule->stage_rank[stages] = tallies[stages].rank;
        counts[2 * stages] = tallies[stages].forwards;
        counts[2 * stages + 1] = tallies[stages].backwards;
    }
    qsort(counts, 2 * stages, sizeof *counts, compare_counts);
    schedule->stages = (int32_t)stages;
    schedule->microbatches = counts[stages] > 0 ? counts[stages] : 1;
}

lks_status lks_schedule_finish(lks_schedule *built, lks_schedule **schedule, lks_error *error)
{
    lks_pool scratch = {.fault = &built->fault};
    if (built->fault.status == LKS_OK)
        measure(built, &scratch);
    lks_pool_free(&scratch);
    if (built->fault.status == LKS_OK) {
        *schedule = built;
        return LKS_OK;
    }
    const lks_status status = built->fault.status;
    *error = built->fault.error;
    lks_schedule_free(built);
    return status;
}

void lks_schedule_free(lks_schedule *schedule)
{
    if (schedule)
        lks_pool_free(&schedule->pool);
    free(schedule);
}

int32_t lks_schedule_ranks(const lks_schedule *schedule)
{
    return (int32_t)schedule->rows.count;
}

int32_t lks_schedule_stages(const lks_schedule *schedule)
{
    return schedule->stages;
}

int32_t lks_schedule_microbatches(const lks_schedule *schedule)
{
    return schedule->microbatches;
}

int32_t lks_schedule_stage_rank(const lks_schedule *schedule, int32_t stage)
{
    return stage >= 0 && stage < schedule->stages ? schedule->stage_rank[stage] : -1;
}

const lks_action *lks_schedule_row(const lks_schedule *schedule, int32_t rank, size_t *count)
{
    const bool exists = rank >= 0 && rank < lks_schedule_ranks(schedule);
    *count = exists ? schedule->rows.at[rank].actions.count : 0;
    return exists ? schedule->rows.at[rank].actions.at : NULL;
}

bool lks_is_remote(const lks_schedule *schedule, int32_t stage, int32_t other)
{
    const int32_t rank = lks_schedule_stage_rank(schedule, other);
    return rank >= 0 && rank != schedule->stage_rank[stage];
}

lks_action lks_transfer_partner(const lks_action *transfer)
{
    const int32_t stage = transfer->stage, microbatch = transfer->microbatch;
    switch (transfer->kind) {
    case LKS_ACTION_SEND_F:
        return lks_leaf(LKS_ACTION_RECV_F, stage + 1, microbatch);
    case LKS_ACTION_RECV_F:
        return lks_leaf(LKS_ACTION_SEND_F, stage - 1, microbatch);
    case LKS_ACTION_SEND_B:
        return lks_leaf(LKS_ACTION_RECV_B, stage - 1, microbatch);
    default:
        return lks_leaf(LKS_ACTION_SEND_B, stage + 1, microbatch);
    }
}
