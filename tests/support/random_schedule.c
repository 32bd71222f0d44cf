#include "random_schedule.h"

#include "testing.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_PARTS = 3 };

/* A table as one list. A rank's row is its cells, in the order of the list. */
typedef struct cell {
    int32_t rank;
    uint32_t count;
    lks_action leaves[LKS_MAX_ACTION_PARTS];
} cell;

static int32_t below(uint64_t *random, int64_t limit)
{
    if (limit < 1)
        abort();
    return (int32_t)(next_random(random) % (uint64_t)limit);
}

static void *take(int64_t count, size_t size)
{
    void *memory = calloc((size_t)count, size);
    if (!memory)
        abort();
    return memory;
}

static char *csv_of(const cell *cells, int32_t count, int32_t ranks)
{
    char *text = take((int64_t)count * LKS_ACTION_TEXT_BYTES + ranks + 1, 1), *end = text;
    for (int32_t rank = 0; rank < ranks; rank++) {
        const char *row = end;
        for (const cell *at = cells; at < cells + count; at++) {
            if (at->rank != rank)
                continue;
            const lks_action overlap = {LKS_ACTION_OVERLAP_F_B, -1, -1, at->count, at->leaves};
            if (end > row)
                *end++ = ',';
            lks_action_text(at->count > 1 ? &overlap : at->leaves, end, LKS_ACTION_TEXT_BYTES - 1);
            end += strlen(end);
        }
        *end++ = '\n';
    }
    return text;
}

/* Any order in which each action follows its inputs is valid, so one is drawn step by step. */
typedef struct draw {
    uint64_t random;
    int32_t ranks, stages;
    int32_t split_quarters, overlap_quarters; /* how often a backward is split, an action joined */
    int32_t *stage_rank;
    lks_action *ready;
    int32_t ready_count;
} draw;

static void place_stages(draw *state)
{
    for (int32_t stage = 0; stage < state->stages; stage++) {
        const int32_t rank = stage < state->ranks ? stage : below(&state->random, state->ranks);
        const int32_t other = below(&state->random, stage + 1);
        state->stage_rank[stage] = state->stage_rank[other];
        state->stage_rank[other] = rank;
    }
}

static void make_ready(draw *state, lks_action_kind kind, int32_t stage, int32_t microbatch)
{
    if (kind == LKS_ACTION_B && below(&state->random, 4) < state->split_quarters)
        kind = LKS_ACTION_I;
    state->ready[state->ready_count++] = (lks_action){kind, stage, microbatch, 0, NULL};
}

static void release_successors(draw *state, const lks_action *leaf)
{
    if (leaf->kind == LKS_ACTION_I)
        make_ready(state, LKS_ACTION_W, leaf->stage, leaf->microbatch);
    if (leaf->kind == LKS_ACTION_F && leaf->stage + 1 < state->stages)
        make_ready(state, LKS_ACTION_F, leaf->stage + 1, leaf->microbatch);
    else if (leaf->kind == LKS_ACTION_F)
        make_ready(state, LKS_ACTION_B, leaf->stage, leaf->microbatch);
    else if (leaf->kind != LKS_ACTION_W && leaf->stage > 0)
        make_ready(state, LKS_ACTION_B, leaf->stage - 1, leaf->microbatch);
}

/* Moves a ready leaf into the cell, if one is on the cell's rank. */
static void add_leaf(draw *state, cell *to)
{
    const int32_t start = below(&state->random, state->ready_count);
    for (int32_t i = 0; i < state->ready_count; i++) {
        lks_action *leaf = &state->ready[(start + i) % state->ready_count];
        if (to->count == 0 || state->stage_rank[leaf->stage] == to->rank) {
            to->rank = state->stage_rank[leaf->stage];
            to->leaves[to->count++] = *leaf;
            *leaf = state->ready[--state->ready_count];
            return;
        }
    }
}

static void draw_cell(draw *state, cell *to)
{
    add_leaf(state, to);
    for (int part = 1; part < MOST_PARTS && state->ready_count > 0; part++) {
        if (below(&state->random, part == 1 ? 4 : 16) >= state->overlap_quarters)
            break;
        add_leaf(state, to);
    }
    for (uint32_t i = 0; i < to->count; i++)
        release_successors(state, &to->leaves[i]);
}

lks_schedule *random_schedule(uint64_t seed, int32_t max_ranks, int32_t max_stages,
                              int32_t max_microbatches)
{
    draw state = {.random = seed};
    state.ranks = 1 + below(&state.random, max_ranks < max_stages ? max_ranks : max_stages);
    state.stages = state.ranks + below(&state.random, max_stages - state.ranks + 1);
    state.split_quarters = below(&state.random, 5);
    state.overlap_quarters = below(&state.random, 4);
    const int32_t microbatches = 1 + below(&state.random, max_microbatches);
    const int32_t most_leaves = 3 * state.stages * microbatches;
    state.stage_rank = take(state.stages, sizeof *state.stage_rank);
    state.ready = take(most_leaves, sizeof *state.ready);
    cell *cells = take(most_leaves, sizeof *cells);

    place_stages(&state);
    for (int32_t microbatch = 0; microbatch < microbatches; microbatch++)
        make_ready(&state, LKS_ACTION_F, 0, microbatch);
    int32_t count = 0;
    while (state.ready_count > 0)
        draw_cell(&state, &cells[count++]);

    lks_error error;
    lks_schedule *schedule = NULL;
    char *text = csv_of(cells, count, state.ranks);
    const lks_status parsed = lks_schedule_parse(text, strlen(text), &schedule, &error);
    free(text);
    free(cells);
    free(state.ready);
    free(state.stage_rank);
    ASSERT_OK(parsed);
    return schedule;
}

/* Leaves room for one more cell. */
static cell *cells_of(const lks_schedule *schedule, int32_t *count)
{
    size_t total = 0, length = 0;
    for (int32_t rank = 0; rank < lks_schedule_ranks(schedule); rank++, total += length)
        (void)lks_schedule_row(schedule, rank, &length);
    cell *cells = take((int64_t)total + 1, sizeof *cells), *to = cells;
    for (int32_t rank = 0; rank < lks_schedule_ranks(schedule); rank++) {
        const lks_action *row = lks_schedule_row(schedule, rank, &length);
        for (size_t i = 0; i < length; i++, to++) {
            to->rank = rank;
            to->count = row[i].part_count ? row[i].part_count : 1;
            memcpy(to->leaves, row[i].part_count ? row[i].parts : &row[i], to->count * sizeof *row);
        }
    }
    *count = (int32_t)total;
    return cells;
}

static void drop(cell *cells, int32_t *count, int32_t index)
{
    memmove(&cells[index], &cells[index + 1], (size_t)(--*count - index) * sizeof *cells);
}

/* The cell joins the row of the one whose place it takes. */
static void insert(cell *cells, int32_t *count, int32_t index, cell inserted, int32_t rank)
{
    memmove(&cells[index + 1], &cells[index], (size_t)((*count)++ - index) * sizeof *cells);
    cells[index] = inserted;
    cells[index].rank = rank;
}

static void renumber(const lks_schedule *schedule, cell *victim, uint64_t *random)
{
    lks_action *leaf = &victim->leaves[below(random, victim->count)];
    const bool stage = leaf->microbatch < 0 || below(random, 2) == 0;
    int32_t *number = stage ? &leaf->stage : &leaf->microbatch;
    /* Any other number, up to the first that is out of range. */
    const int32_t end = stage ? lks_schedule_stages(schedule) : lks_schedule_microbatches(schedule);
    *number = (*number + 1 + below(random, end)) % (end + 1);
}

char *corrupt_schedule(const lks_schedule *schedule, uint64_t seed)
{
    enum { SWAP, DROP, REPEAT, RENUMBER, MOVE, KINDS };
    int32_t count = 0;
    cell *cells = cells_of(schedule, &count);
    ck_assert_int_ge(count, 2);
    /* The second place is usually near, since those are the changes that may pass the verifier. */
    const int32_t reach = below(&seed, 4) == 0 || count < 4 ? count - 1 : 3;
    const int32_t one = below(&seed, count), other = (one + 1 + below(&seed, reach)) % count;
    const cell first = cells[one], second = cells[other];
    switch (below(&seed, KINDS)) {
    case SWAP:
        cells[one] = second;
        cells[one].rank = first.rank;
        cells[other] = first;
        cells[other].rank = second.rank;
        break;
    case DROP:
        drop(cells, &count, one);
        break;
    case REPEAT:
        insert(cells, &count, other, first, second.rank);
        break;
    case RENUMBER:
        renumber(schedule, &cells[one], &seed);
        break;
    default:
        drop(cells, &count, other);
        insert(cells, &count, one, second, first.rank);
    }
    char *text = csv_of(cells, count, lks_schedule_ranks(schedule));
    free(cells);
    return text;
}
