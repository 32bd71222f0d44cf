/* The verifier against a second, naive judge, on seeded schedules and damaged copies of them. */
#include "random_schedule.h"
#include "tables.h"

#include <stdlib.h>

enum { RANKS = 4, STAGES = 7, MICROBATCHES = 5, KINDS = LKS_ACTION_REDUCE_GRAD + 1 };

/* Runs the rows as an executor would, holding each value at the stage that has it. */
typedef struct machine {
    const lks_schedule *schedule;
    int32_t stages, microbatches;
    bool transfers;
    int32_t home[STAGES + 1]; /* the rank plus one */
    size_t next[RANKS];
    bool did[KINDS][STAGES + 1][MICROBATCHES + 1];
    int holding[STAGES + 1]; /* 1 after UNSHARD, -1 after RESHARD */
} machine;

static const lks_action *head(const machine *m, int32_t rank)
{
    size_t count = 0;
    const lks_action *row = lks_schedule_row(m->schedule, rank, &count);
    return m->next[rank] < count ? &row[m->next[rank]] : NULL;
}

static const lks_action *leaf_at(const lks_action *action, uint32_t index)
{
    if (action->part_count)
        return index < action->part_count ? &action->parts[index] : NULL;
    return index == 0 ? action : NULL;
}

static bool survey(machine *m)
{
    for (int32_t rank = 0; rank < lks_schedule_ranks(m->schedule); m->next[rank++] = 0) {
        for (; head(m, rank); m->next[rank]++) {
            for (uint32_t i = 0; leaf_at(head(m, rank), i); i++) {
                const lks_action *leaf = leaf_at(head(m, rank), i);
                if (m->home[leaf->stage] && m->home[leaf->stage] != rank + 1)
                    return false;
                m->home[leaf->stage] = rank + 1;
                m->stages = leaf->stage < m->stages ? m->stages : leaf->stage + 1;
                if (leaf->microbatch >= m->microbatches)
                    m->microbatches = leaf->microbatch + 1;
                m->transfers |= leaf->kind >= LKS_ACTION_SEND_F && leaf->kind <= LKS_ACTION_RECV_B;
            }
        }
    }
    return true;
}

static bool did_backward(const machine *m, int32_t s, int32_t b)
{
    return m->did[LKS_ACTION_B][s][b] || m->did[LKS_ACTION_I][s][b];
}

static bool can_compute(const machine *m, const lks_action *leaf)
{
    const int32_t s = leaf->stage, b = leaf->microbatch;
    if (m->did[leaf->kind][s][b] || m->holding[s] < 0 || m->did[LKS_ACTION_REDUCE_GRAD][s][0])
        return false;
    if (leaf->kind == LKS_ACTION_W)
        return m->did[LKS_ACTION_I][s][b];
    const bool forward = leaf->kind == LKS_ACTION_F;
    if (!forward && (!m->did[LKS_ACTION_F][s][b] || did_backward(m, s, b)))
        return false;
    const int32_t from = forward ? s - 1 : s + 1;
    if (from < 0 || from == m->stages)
        return true;
    if (m->transfers && m->home[from] != m->home[s])
        return m->did[forward ? LKS_ACTION_RECV_F : LKS_ACTION_RECV_B][s][b];
    return forward ? m->did[LKS_ACTION_F][from][b] : did_backward(m, from, b);
}

static bool compute(machine *m, const lks_action *action)
{
    for (uint32_t i = 0; leaf_at(action, i); i++) {
        if (!can_compute(m, leaf_at(action, i)))
            return false;
    }
    machine after = *m;
    for (uint32_t i = 0; leaf_at(action, i); i++) {
        const lks_action *leaf = leaf_at(action, i);
        if (!can_compute(&after, leaf))
            return false; /* two parts are one and the same */
        after.did[leaf->kind][leaf->stage][leaf->microbatch] = true;
    }
    *m = after;
    return true;
}

static bool send(machine *m, const lks_action *action)
{
    const bool forward = action->kind == LKS_ACTION_SEND_F;
    const int32_t s = action->stage, b = action->microbatch, to = forward ? s + 1 : s - 1;
    if (to < 0 || to == m->stages || !m->home[to] || m->did[action->kind][s][b] ||
        !(forward ? m->did[LKS_ACTION_F][s][b] : did_backward(m, s, b)))
        return false;
    const lks_action *receive = head(m, m->home[to] - 1);
    if (!receive || receive->kind != (forward ? LKS_ACTION_RECV_F : LKS_ACTION_RECV_B) ||
        receive->stage != to || receive->microbatch != b)
        return false;
    m->did[action->kind][s][b] = m->did[receive->kind][to][b] = true;
    m->next[m->home[to] - 1]++;
    return true;
}

static bool step(machine *m, const lks_action *action)
{
    const int32_t s = action->stage;
    switch (action->kind) {
    case LKS_ACTION_RECV_F:
    case LKS_ACTION_RECV_B:
        return false; /* ended by its send */
    case LKS_ACTION_SEND_F:
    case LKS_ACTION_SEND_B:
        return send(m, action);
    case LKS_ACTION_UNSHARD:
    case LKS_ACTION_RESHARD:
        if ((m->holding[s] > 0) != (action->kind == LKS_ACTION_RESHARD))
            return false;
        m->holding[s] = m->holding[s] > 0 ? -1 : 1;
        return true;
    case LKS_ACTION_REDUCE_GRAD:
        if (m->did[action->kind][s][0])
            return false;
        m->did[action->kind][s][0] = true;
        return true;
    default:
        return compute(m, action);
    }
}

static bool runs_to_completion(const lks_schedule *schedule)
{
    machine m = {.schedule = schedule};
    if (!survey(&m))
        return false;
    for (bool moved = true; moved;) {
        moved = false;
        for (int32_t rank = 0; rank < RANKS; rank++) {
            for (; head(&m, rank) && step(&m, head(&m, rank)); moved = true)
                m.next[rank]++;
        }
    }
    bool complete = true;
    for (int32_t rank = 0; rank < RANKS; rank++)
        complete &= !head(&m, rank);
    for (int32_t s = 0; s < m.stages; s++) {
        for (int32_t b = 0; b < m.microbatches; b++)
            complete &= m.did[LKS_ACTION_B][s][b] || m.did[LKS_ACTION_W][s][b];
    }
    return complete;
}

/* SCH-24, SCH-25 */
START_TEST(any_valid_schedule_lowers_to_one_that_runs_unbuffered)
{
    for (uint64_t seed = 0; seed < (long_run() ? 100000U : 2000U); seed++) {
        lks_schedule *schedule = random_schedule(seed, RANKS, STAGES, MICROBATCHES);
        ck_assert_msg(runs_to_completion(schedule), "seed %lu", (unsigned long)seed);
        schedule = lowered(schedule);
        ck_assert_msg(runs_to_completion(schedule), "seed %lu, lowered", (unsigned long)seed);
        lks_schedule_free(schedule);
    }
}
END_TEST

/* SCH-14 to SCH-21 */
START_TEST(a_damaged_schedule_is_accepted_exactly_if_it_runs)
{
    int accepted = 0, deadlocked = 0, mispaired = 0;
    for (uint64_t seed = 0; seed < (long_run() ? 500000U : 10000U); seed++) {
        lks_schedule *schedule = random_schedule(seed, RANKS, STAGES, MICROBATCHES);
        if (seed % 2 == 1)
            schedule = lowered(schedule);
        char *text = corrupt_schedule(schedule, ~seed);
        lks_schedule *damaged = parsed(text), *result = NULL;
        lks_error error = {""};
        const lks_status status = lks_schedule_lower(damaged, &result, &error);
        ck_assert_msg(status == (runs_to_completion(damaged) ? LKS_OK : LKS_REJECTED),
                      "seed %lu: %s\n%.1500s", (unsigned long)seed, error.message, text);
        ck_assert(result ? runs_to_completion(result) : strstr(error.message, ", column ") != NULL);
        accepted += status == LKS_OK;
        deadlocked += strstr(error.message, "deadlock") != NULL;
        mispaired += strstr(error.message, "is paired with") != NULL;
        free(text);
        lks_schedule_free(schedule);
        lks_schedule_free(damaged);
        lks_schedule_free(result);
    }
    ck_assert_msg(accepted > 500 && deadlocked > 20 && mispaired > 20, "%d, %d, %d", accepted,
                  deadlocked, mispaired);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, any_valid_schedule_lowers_to_one_that_runs_unbuffered);
    tcase_add_test(tests, a_damaged_schedule_is_accepted_exactly_if_it_runs);
}
