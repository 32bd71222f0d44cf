/* The verifier's checks of what each row lists, and in what order (SCH-14 to SCH-19). */
#include "schedule_replay.h"

/* Where a leaf stands in its row: its index plus one, or 0 if the row does not list it. */
typedef uint32_t position;

typedef struct pair_record {
    position of[LKS_ACTION_RECV_B + 1];
} pair_record;

typedef struct stage_record {
    position unshard, reshard; /* at most one is set: the latest so far */
    position reduce;
} stage_record;

typedef struct checker {
    const lks_schedule *schedule;
    pair_record *pairs;
    stage_record *stages;
    lks_error *error;
    int32_t rank; /* the action under scrutiny */
    size_t index;
} checker;

LKS_PRINTF(2) static void blame(const checker *check, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    lks_error_set_list(check->error, format, arguments);
    va_end(arguments);
    lks_error_prefix(check->error, "%s",
                     lks_schedule_place(check->schedule, check->rank, check->index).text);
}

#define REJECT(check, ...) (blame(check, __VA_ARGS__), LKS_REJECTED)

static size_t column(const checker *check, position at)
{
    return lks_schedule_column(check->schedule, check->rank, at - 1);
}

static position *position_of(const checker *check, lks_action leaf)
{
    return &check->pairs[lks_pair_index(check->schedule, leaf.stage, leaf.microbatch)]
                .of[leaf.kind];
}

static lks_action sibling(const lks_action *leaf, lks_action_kind kind)
{
    return lks_leaf(kind, leaf->stage, leaf->microbatch);
}

/* The I of that stage and microbatch if there is one, or else its B. */
static lks_action backward_of(const checker *check, int32_t stage, int32_t microbatch)
{
    const lks_action split = lks_leaf(LKS_ACTION_I, stage, microbatch);
    return *position_of(check, split) ? split : sibling(&split, LKS_ACTION_B);
}

/* SCH-14 */
static lks_status check_range(checker *check, const lks_action *leaf)
{
    const lks_schedule *schedule = check->schedule;
    if (leaf->stage >= schedule->stages)
        return REJECT(check,
                      "stage %d is out of range: stages count from 0, and no row has stage %d",
                      leaf->stage, schedule->stages);
    if (leaf->microbatch >= schedule->microbatches)
        return REJECT(check, "microbatch %d is out of range: the stages run microbatches 0 to %d",
                      leaf->microbatch, schedule->microbatches - 1);
    if (schedule->stage_rank[leaf->stage] != check->rank)
        return REJECT(check, "stage %d is on rank %d, and this row is rank %d; a stage has one row",
                      leaf->stage, schedule->stage_rank[leaf->stage], check->rank);
    return LKS_OK;
}

/* SCH-15 */
static lks_status record_leaf(checker *check, const lks_action *leaf)
{
    LKS_TRY(check_range(check, leaf));
    if (!lks_has_microbatch(leaf->kind))
        return LKS_OK;
    lks_action same = *leaf;
    if (lks_direction(leaf->kind) < 0)
        same = backward_of(check, leaf->stage, leaf->microbatch);
    const position earlier = *position_of(check, same);
    if (earlier)
        return REJECT(check, "%s is repeated: column %zu has %s", lks_cell_of(*leaf).text,
                      column(check, earlier), lks_cell_of(same).text);
    *position_of(check, *leaf) = (position)check->index + 1;
    return LKS_OK;
}

static lks_status expect_listed(checker *check, const lks_action *leaf, lks_action other)
{
    if (*position_of(check, other))
        return LKS_OK;
    const char *form = other.kind == LKS_ACTION_B ? " (or its I and W)" : "";
    return REJECT(check, "%s needs %s%s, which is missing", lks_cell_of(*leaf).text,
                  lks_cell_of(other).text, form);
}

/* SCH-16, SCH-17. `needed` belongs to this row. */
static lks_status expect_earlier(checker *check, const lks_action *leaf, lks_action needed)
{
    LKS_TRY(expect_listed(check, leaf, needed));
    const position at = *position_of(check, needed);
    if (at - 1 == check->index)
        return REJECT(check, "%s needs the result of %s, so the two cannot overlap",
                      lks_cell_of(*leaf).text, lks_cell_of(needed).text);
    if (at - 1 > check->index)
        return REJECT(check, "wrong order: %s must come after %s, which is in column %zu",
                      lks_cell_of(*leaf).text, lks_cell_of(needed).text, column(check, at));
    return LKS_OK;
}

/* What an F, B or I takes from one neighbouring stage and owes to the other. */
static lks_status check_neighbours(checker *check, const lks_action *leaf)
{
    const lks_schedule *schedule = check->schedule;
    const bool forward = leaf->kind == LKS_ACTION_F;
    const int32_t source = leaf->stage - lks_direction(leaf->kind);
    const int32_t target = leaf->stage + lks_direction(leaf->kind);
    if (lks_schedule_stage_rank(schedule, source) == check->rank)
        LKS_TRY(expect_earlier(check, leaf,
                               forward ? lks_leaf(LKS_ACTION_F, source, leaf->microbatch)
                                       : backward_of(check, source, leaf->microbatch)));
    if (!schedule->has_transfers)
        return LKS_OK;
    if (lks_is_remote(schedule, leaf->stage, source))
        LKS_TRY(expect_earlier(check, leaf,
                               sibling(leaf, forward ? LKS_ACTION_RECV_F : LKS_ACTION_RECV_B)));
    if (lks_is_remote(schedule, leaf->stage, target))
        LKS_TRY(expect_listed(check, leaf,
                              sibling(leaf, forward ? LKS_ACTION_SEND_F : LKS_ACTION_SEND_B)));
    return LKS_OK;
}

static lks_status check_compute(checker *check, const lks_action *leaf)
{
    const stage_record *stage = &check->stages[leaf->stage];
    if (stage->reshard)
        return REJECT(check, "stage %d was resharded in column %zu; put %dUNSHARD before this",
                      leaf->stage, column(check, stage->reshard), leaf->stage);
    if (stage->reduce)
        return REJECT(check, "wrong order: %dREDUCE_GRAD, in column %zu, must come after %s",
                      leaf->stage, column(check, stage->reduce), lks_cell_of(*leaf).text);
    const lks_action backward = backward_of(check, leaf->stage, leaf->microbatch);
    if (leaf->kind == LKS_ACTION_W)
        return expect_earlier(check, leaf, sibling(leaf, LKS_ACTION_I));
    if (leaf->kind == LKS_ACTION_F)
        LKS_TRY(expect_listed(check, leaf, backward));
    else
        LKS_TRY(expect_earlier(check, leaf, sibling(leaf, LKS_ACTION_F)));
    if (leaf->kind == LKS_ACTION_I)
        LKS_TRY(expect_listed(check, leaf, sibling(leaf, LKS_ACTION_W)));
    return check_neighbours(check, leaf);
}

/* SCH-18 */
static lks_status check_transfer(checker *check, const lks_action *leaf)
{
    const lks_action partner = lks_transfer_partner(leaf);
    const int32_t peer = lks_schedule_stage_rank(check->schedule, partner.stage);
    if (peer < 0)
        return REJECT(check, "unmatched transfer: there is no stage %d", partner.stage);
    if (peer == check->rank)
        return REJECT(check, "stages %d and %d share a rank, so they need no transfer", leaf->stage,
                      partner.stage);
    if (!*position_of(check, partner))
        return REJECT(check, "unmatched transfer: %s is missing from rank %d",
                      lks_cell_of(partner).text, peer);
    if (leaf->kind == LKS_ACTION_SEND_F)
        return expect_earlier(check, leaf, sibling(leaf, LKS_ACTION_F));
    if (leaf->kind == LKS_ACTION_SEND_B)
        return expect_earlier(check, leaf, backward_of(check, leaf->stage, leaf->microbatch));
    return LKS_OK;
}

/* SCH-19 */
static lks_status check_stage_action(checker *check, const lks_action *leaf)
{
    stage_record *stage = &check->stages[leaf->stage];
    const position here = (position)check->index + 1;
    if (leaf->kind == LKS_ACTION_RESHARD) {
        if (!stage->unshard)
            return REJECT(check, "stage %d is not gathered: this has no %dUNSHARD to undo",
                          leaf->stage, leaf->stage);
        stage->unshard = 0;
        stage->reshard = here;
        return LKS_OK;
    }
    position *earlier = leaf->kind == LKS_ACTION_UNSHARD ? &stage->unshard : &stage->reduce;
    if (*earlier)
        return REJECT(check, "%s is repeated: column %zu has it", lks_cell_of(*leaf).text,
                      column(check, *earlier));
    *earlier = here;
    if (leaf->kind == LKS_ACTION_UNSHARD)
        stage->reshard = 0;
    return LKS_OK;
}

static lks_status check_leaf(checker *check, const lks_action *leaf)
{
    if (lks_is_compute(leaf->kind))
        return check_compute(check, leaf);
    return lks_is_transfer(leaf->kind) ? check_transfer(check, leaf)
                                       : check_stage_action(check, leaf);
}

static lks_status each_leaf(checker *check, lks_status (*visit)(checker *, const lks_action *))
{
    for (check->rank = 0; check->rank < lks_schedule_ranks(check->schedule); check->rank++) {
        const lks_row *row = &check->schedule->rows.at[check->rank];
        for (check->index = 0; check->index < row->actions.count; check->index++) {
            const lks_action *action = &row->actions.at[check->index];
            for (const lks_action *leaf = lks_leaves(action); leaf < lks_leaves_end(action); leaf++)
                LKS_TRY(visit(check, leaf));
        }
    }
    return LKS_OK;
}

/* Every other missing action is needed by one that is listed. */
static lks_status check_forwards(checker *check)
{
    const lks_schedule *schedule = check->schedule;
    for (int32_t stage = 0; stage < schedule->stages; stage++) {
        check->rank = schedule->stage_rank[stage];
        check->index = schedule->rows.at[check->rank].actions.count - 1;
        for (int32_t microbatch = 0; microbatch < schedule->microbatches; microbatch++) {
            const lks_action forward = lks_leaf(LKS_ACTION_F, stage, microbatch);
            if (!*position_of(check, forward))
                return REJECT(check, "the row ends here, and %s is missing",
                              lks_cell_of(forward).text);
        }
    }
    return LKS_OK;
}

static lks_status check_all(checker *check)
{
    LKS_TRY(each_leaf(check, record_leaf));
    LKS_TRY(each_leaf(check, check_leaf));
    return check_forwards(check);
}

lks_status lks_schedule_check_rows(const lks_schedule *schedule, lks_error *error)
{
    lks_pool pool = {0};
    checker check = {.schedule = schedule, .error = error};
    check.pairs = LKS_NEW(&pool, pair_record, lks_pair_count(schedule));
    check.stages = LKS_NEW(&pool, stage_record, (size_t)schedule->stages);
    const lks_status status =
        check.pairs && check.stages ? check_all(&check) : (lks_status)lks_fail_memory(error);
    lks_pool_free(&pool);
    return status;
}

lks_status lks_schedule_verify(const lks_schedule *schedule, lks_error *error)
{
    LKS_TRY(lks_schedule_check_rows(schedule, error));
    return schedule->has_transfers ? lks_replay_transfers(schedule, error)
                                   : lks_replay_compute(schedule, NULL, NULL, error);
}
