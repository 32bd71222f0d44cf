/* PyTorch's seven schedules (SCH-6 to SCH-13). Each generator writes one rank's row. */
#include "plain_text.h"
#include "schedule_placement.h"
#include "sizes.h"

/* A rank's first and second stage in a V. */
enum { DOWN, UP };

typedef struct progress {
    int32_t forwards, backwards;
} progress;

/* A row being written. Each stage takes its microbatches in ascending order. */
typedef struct maker {
    lks_schedule *schedule;
    lks_pipeline pipeline;
    int32_t rank;
    progress *local;
    lks_action *pending; /* a queue of the W actions that are due */
    size_t oldest, newest;
} maker;

static int32_t stage_of(const maker *row, int32_t local)
{
    return lks_pipeline_stage(&row->pipeline, row->rank, local);
}

/* The V schedules are laid out for enough microbatches to fill them, and the surplus is dropped. */
static bool wanted(const maker *row, lks_action leaf)
{
    return leaf.microbatch < row->pipeline.microbatches;
}

static void put(maker *row, lks_action leaf)
{
    if (wanted(row, leaf))
        lks_schedule_append(row->schedule, row->rank, leaf);
}

static lks_action next(maker *row, lks_action_kind kind, int32_t local)
{
    progress *done = &row->local[local];
    return lks_leaf(kind, stage_of(row, local),
                    kind == LKS_ACTION_F ? done->forwards++ : done->backwards++);
}

static void forward(maker *row, int32_t local)
{
    put(row, next(row, LKS_ACTION_F, local));
}

/* A B, or with `split` an I whose W joins the queue. */
static void backward(maker *row, int32_t local, bool split)
{
    const lks_action leaf = next(row, split ? LKS_ACTION_I : LKS_ACTION_B, local);
    put(row, leaf);
    if (split)
        row->pending[row->newest++] = lks_leaf(LKS_ACTION_W, leaf.stage, leaf.microbatch);
}

static void oldest_weight(maker *row)
{
    if (row->oldest < row->newest)
        put(row, row->pending[row->oldest++]);
}

static void remaining_weights(maker *row)
{
    while (row->oldest < row->newest)
        oldest_weight(row);
}

static void input_then_weight(maker *row, int32_t local)
{
    backward(row, local, true);
    put(row, row->pending[--row->newest]);
}

static void overlap(maker *row, int32_t forward_local, int32_t backward_local)
{
    const lks_action parts[] = {next(row, LKS_ACTION_F, forward_local),
                                next(row, LKS_ACTION_B, backward_local)};
    if (wanted(row, parts[0]) && wanted(row, parts[1])) {
        lks_schedule_append(row->schedule, row->rank, lks_overlap(parts, 2));
    } else {
        put(row, parts[0]);
        put(row, parts[1]);
    }
}

/* SCH-7 */
static void gpipe(maker *row)
{
    for (int32_t i = 0; i < row->pipeline.microbatches; i++)
        forward(row, 0);
    for (int32_t i = 0; i < row->pipeline.microbatches; i++)
        backward(row, 0, false);
    put(row, lks_leaf(LKS_ACTION_REDUCE_GRAD, row->rank, -1));
}

/* SCH-8 */
static void one_forward_one_backward(maker *row)
{
    for (int32_t i = 0; i < row->pipeline.ranks - row->rank && i < row->pipeline.microbatches; i++)
        forward(row, 0);
    for (int32_t i = 0; i < row->pipeline.microbatches; i++) {
        backward(row, 0, false);
        forward(row, 0);
    }
}

/* SCH-9 */
static void looped_bfs(maker *row)
{
    for (int32_t local = 0; local < row->pipeline.stages_per_rank; local++) {
        for (int32_t i = 0; i < row->pipeline.microbatches; i++)
            forward(row, local);
    }
    for (int32_t local = row->pipeline.stages_per_rank - 1; local >= 0; local--) {
        for (int32_t i = row->pipeline.microbatches - 1; i >= 0; i--)
            put(row, lks_leaf(LKS_ACTION_B, stage_of(row, local), i));
    }
}

static int64_t round_count(const lks_pipeline *pipeline)
{
    return lks_max(1, pipeline->microbatches / pipeline->ranks);
}

/* The local stage of a rank's k-th forward. The larger rounds come first. */
static int32_t interleaved_local(const lks_pipeline *pipeline, int64_t k)
{
    const int64_t rounds = round_count(pipeline), stages = pipeline->stages_per_rank;
    const int64_t small = pipeline->microbatches / rounds;
    const int64_t in_large = pipeline->microbatches % rounds * (small + 1) * stages;
    return (int32_t)((k < in_large ? k / (small + 1) : (k - in_large) / small) % stages);
}

static void interleaved(maker *row, bool split)
{
    const lks_pipeline *pipeline = &row->pipeline;
    const int32_t last = pipeline->stages_per_rank - 1;
    const int64_t total = pipeline->microbatches * pipeline->stages_per_rank;
    const int64_t round = lks_ceil_div(pipeline->microbatches, round_count(pipeline));
    const int64_t later_ranks = pipeline->ranks - 1 - row->rank;
    const int64_t warm_up = lks_min(total, last * round + (split ? 1 : 2) * later_ranks);
    for (int64_t k = 0; k < warm_up; k++)
        forward(row, interleaved_local(pipeline, k));
    for (int64_t k = 0; k < total; k++) {
        if (warm_up + k < total)
            forward(row, interleaved_local(pipeline, warm_up + k));
        backward(row, last - interleaved_local(pipeline, k), split);
        if (k >= row->rank)
            oldest_weight(row);
    }
    remaining_weights(row);
}

/* SCH-10 */
static void interleaved_1f1b(maker *row)
{
    interleaved(row, false);
}

/* SCH-11 */
static void interleaved_zero_bubble(maker *row)
{
    interleaved(row, true);
}

/* SCH-12 */
static void zbv_zero_bubble(maker *row)
{
    const int32_t rank = row->rank, to_end = row->pipeline.ranks - rank;
    const int64_t laid_out = lks_max(row->pipeline.microbatches, 2 * row->pipeline.ranks - 1);
    for (int32_t i = 0; i < 2 * to_end - 1; i++)
        forward(row, DOWN);
    for (int32_t i = 0; i < rank; i++) {
        forward(row, UP);
        forward(row, DOWN);
    }
    for (int32_t i = 0; i < to_end; i++) {
        forward(row, UP);
        input_then_weight(row, UP);
    }
    while (row->local[UP].forwards < laid_out) {
        forward(row, DOWN);
        input_then_weight(row, DOWN);
        forward(row, UP);
        input_then_weight(row, UP);
    }
    /* From here each stage has its own queue of W actions. */
    int32_t weights[] = {row->local[DOWN].backwards, row->local[UP].backwards};
    for (int32_t i = 0; i < rank; i++) {
        put(row, next(row, LKS_ACTION_I, DOWN));
        put(row, next(row, LKS_ACTION_I, UP));
    }
    for (int32_t i = 0; i < to_end; i++) {
        put(row, next(row, LKS_ACTION_I, DOWN));
        put(row, lks_leaf(LKS_ACTION_W, stage_of(row, DOWN), weights[DOWN]++));
    }
    for (int32_t local = UP; local >= DOWN; local--) {
        while (weights[local] < laid_out)
            put(row, lks_leaf(LKS_ACTION_W, stage_of(row, local), weights[local]++));
    }
}

/* SCH-13 */
static void dualpipe_v(maker *row)
{
    const int32_t rank = row->rank, ranks = row->pipeline.ranks, later_ranks = ranks - 1 - rank;
    const int64_t laid_out = lks_max(row->pipeline.microbatches, 2 * ranks);
    for (int32_t i = 0; i < 2 * later_ranks; i++)
        forward(row, DOWN);
    for (int32_t i = 0; i <= rank; i++) {
        forward(row, DOWN);
        forward(row, UP);
    }
    for (int32_t i = 0; i < later_ranks; i++) {
        input_then_weight(row, UP);
        forward(row, UP);
    }
    for (int64_t i = 0; i <= laid_out - 2 * ranks + rank; i++) {
        if (i == 0 && later_ranks == 0) {
            forward(row, DOWN);
            backward(row, UP, false);
        } else {
            overlap(row, DOWN, UP);
        }
        overlap(row, UP, DOWN);
    }
    for (int32_t i = 0; i < later_ranks; i++) {
        backward(row, UP, false);
        overlap(row, UP, DOWN);
    }
    /* Of these 2 (rank + 1) backward passes, the second half is split. */
    for (int32_t i = 0; i < 2 * (rank + 1); i++)
        backward(row, i % 2 == 0 ? UP : DOWN, i > rank);
    for (int32_t i = 0; i < later_ranks; i++) {
        oldest_weight(row);
        backward(row, DOWN, true);
    }
    remaining_weights(row);
}

typedef struct generator {
    const char *name;
    void (*write_row)(maker *row);
    lks_placement placement;
    int32_t usual_stages;
    bool any_stages;
} generator;

static const generator generators[] = {
    {"GPipe", gpipe, LKS_PLACE_LOOP, 1, false},
    {"1F1B", one_forward_one_backward, LKS_PLACE_LOOP, 1, false},
    {"LoopedBFS", looped_bfs, LKS_PLACE_LOOP, 2, true},
    {"Interleaved1F1B", interleaved_1f1b, LKS_PLACE_LOOP, 2, true},
    {"InterleavedZeroBubble", interleaved_zero_bubble, LKS_PLACE_LOOP, 2, true},
    {"ZBVZeroBubble", zbv_zero_bubble, LKS_PLACE_V, 2, false},
    {"DualPipeV", dualpipe_v, LKS_PLACE_V, 2, false},
};

static const generator *find_generator(const char *name)
{
    for (size_t i = 0; i < LKS_COUNT(generators); i++) {
        if (lks_same_word(name, generators[i].name))
            return &generators[i];
    }
    return NULL;
}

const char *lks_schedule_name(size_t index)
{
    return index < LKS_COUNT(generators) ? generators[index].name : NULL;
}

int32_t lks_schedule_usual_stages(const char *name)
{
    const generator *named = find_generator(name);
    return named ? named->usual_stages : 0;
}

lks_status lks_pipeline_check(const lks_pipeline *pipeline, lks_error *error)
{
    if (pipeline->ranks < 1 || pipeline->ranks > LKS_SCHEDULE_MAX_RANKS)
        return lks_fail(error, LKS_BAD_INPUT, "a schedule has 1 to %d ranks, not %d",
                        LKS_SCHEDULE_MAX_RANKS, pipeline->ranks);
    if (pipeline->stages_per_rank < 1)
        return lks_fail(error, LKS_BAD_INPUT, "a rank needs at least 1 stage, not %d",
                        pipeline->stages_per_rank);
    if (pipeline->microbatches < 1)
        return lks_fail(error, LKS_BAD_INPUT, "a schedule needs at least 1 microbatch, not %d",
                        pipeline->microbatches);
    const int64_t stages = (int64_t)pipeline->ranks * pipeline->stages_per_rank;
    if (stages > LKS_SCHEDULE_MAX_FORWARDS / pipeline->microbatches)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%lld stages x %d microbatches is more than %d; use fewer of either",
                        (long long)stages, pipeline->microbatches, LKS_SCHEDULE_MAX_FORWARDS);
    return LKS_OK;
}

static void write_row(const generator *named, const lks_pipeline *pipeline, int32_t rank,
                      lks_schedule *schedule)
{
    const size_t stages = (size_t)pipeline->stages_per_rank;
    const int32_t surplus = named->placement == LKS_PLACE_V ? 2 * pipeline->ranks : 0;
    lks_pool scratch = {.fault = &schedule->fault};
    maker row = {.schedule = schedule, .pipeline = *pipeline, .rank = rank};
    row.local = LKS_NEW(&scratch, progress, stages);
    row.pending =
        LKS_NEW(&scratch, lks_action, stages * (size_t)(pipeline->microbatches + surplus));
    if (row.local && row.pending)
        named->write_row(&row);
    lks_pool_free(&scratch);
}

/* SCH-6 */
lks_status lks_schedule_generate(const char *name, int32_t ranks, int32_t stages_per_rank,
                                 int32_t microbatches, lks_schedule **schedule, lks_error *error)
{
    *schedule = NULL;
    const generator *named = find_generator(name);
    if (!named) {
        lks_error_set(error, "no schedule is named \"%s\"; use one of", name);
        for (size_t i = 0; i < LKS_COUNT(generators); i++)
            lks_error_append(error, "%s %s", i > 0 ? "," : "", generators[i].name);
        return LKS_BAD_INPUT;
    }
    const lks_pipeline pipeline = {ranks, stages_per_rank ? stages_per_rank : named->usual_stages,
                                   microbatches, named->placement};
    LKS_TRY(lks_pipeline_check(&pipeline, error));
    if (!named->any_stages && pipeline.stages_per_rank != named->usual_stages)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s has %s a rank, not %d; LoopedBFS, Interleaved1F1B and "
                        "InterleavedZeroBubble take any number",
                        named->name, named->usual_stages == 1 ? "1 stage" : "2 stages",
                        stages_per_rank);
    lks_schedule *built = NULL;
    LKS_TRY(lks_schedule_begin(ranks, &built, error));
    for (int32_t rank = 0; rank < ranks; rank++)
        write_row(named, &pipeline, rank, built);
    return lks_schedule_finish(built, schedule, error);
}
