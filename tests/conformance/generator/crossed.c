/* Large launches in which all that a library may dispatch on varies at once: sizes and their tails,
 * the type, the profile, the lengths, an option, the values, and how the launch is issued (CNF-56).
 * Each is as large as its budget allows, so it is past every lower threshold too. */
#include "covering.h"
#include "sized.h"

#include <inttypes.h>
#include <lockstep/operations.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* How a budget gives the positions. */
typedef enum growth {
    PER_POSITION, /* it bounds the positions times the widths */
    PER_SCORE,    /* attention: times half a row again */
    MOSTLY_DEAD,  /* as PER_POSITION, but few positions are live, so that a job's shape is cheap */
    FLAT,         /* as PER_POSITION, for an operation that takes one count */
    LINES         /* the same, for one that takes lines in place of rows and positions */
} growth;

/* clang-format off */
/* The size after the rows and positions. Each list ends with NULL. An extent after a "/" costs
 * nothing for each position. The widest comes last, and an odd count of heads first. */
static const char *const hidden[] = {"576", "896", "2048", "3584", "4096", "8192", "16384", NULL};
static const char *const feed_forward[] = {"1536", "4864", "8192", "11008", "14336", "28672", NULL};
static const char *const vocabularies[] = {"32000", "49152", "50257", "128256", "151936", NULL};
static const char *const tables[] = {"64/151936", "136/49152", "576/16400", "2048/4099", "4096/2051", NULL};
static const char *const weights[] = {"576x1536", "576x192", "896x128", "1024x1024", "2048x512", "512x2048",
                                      "8200x136", "1024x4096", "1544x1160", "1027x2051", "128x8192", "4096x1024", NULL};
static const char *const whole_weights[] = {"2048x8192", "4096x4096", "4864x896", "3584x4608", NULL};
static const char *const rotated[] = {"9x64", "14x64", "28x128", "32x96", "8x256", "128x128", NULL};
static const char *const heads[] = {"3x3x64", "5x3x64", "2x7x64", "8x4x64", "2x6x128", "4x7x128", "8x4x128",
                                    "8x5x128", "32x1x96", "1x8x256", NULL};
static const char *const few_heads[] = {"3x1x64", "1x3x64", "1x2x128", "3x2x128", "2x4x64", "5x1x96", NULL};
static const char *const windows[] = {"3x3x64/0", "2x7x64/48", "8x2x128/0", "8x4x128/4096", "4x7x128/100", NULL};
static const char *const few_windows[] = {"3x1x64/0", "1x3x64/256", "1x2x128/512", "3x2x128/100", NULL};
static const char *const rotated_at[] = {"9x64/8192", "14x64/32768", "32x128/4096", "8x128/8192", "128x128/2048", NULL};
static const char *const normed[] = {"8x128", "16x128", "40x128", "64x128", NULL};
static const char *const small_windows[] = {"3x1x64/48", "1x1x128/128", "1x2x64/33", "1x2x128/64", NULL};
static const char *const routers[] = {"8/2", "60/4", "128/8", "256/8", NULL};
static const char *const balanced[] = {"8/0", "60/0", "128/0", "256/0", NULL};
static const char *const dispatched[] = {"4x896", "2x4096", "8x2048", NULL};
static const char *const experts[] = {"/1/8/2x1024x768", "/8/16/2x768x256", "/2/128/1x256x192", "/4/2/3x2048x1024", NULL};

static const variant plain = {0};
static const variant sampled = {.fields = "{'sampled':true}"};

static const struct crossing {
    lks_op op;
    const char *const *widths;
    int budget; /* as a power of two */
    int cases;
    const variant *option;
    growth grows;
    bool own_values; /* its core needs those of its description (CNF-35) */
} crossings[] = {
    {LKS_OP_ADD, hidden, 25, 8},
    {LKS_OP_MULTIPLY, hidden, 24, 6},
    {LKS_OP_EMBEDDING, tables, 24, 8},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, tables, 23, 12, &padded},
    {LKS_OP_LINEAR, weights, 31, 24, &with_bias},
    {LKS_OP_LINEAR_GRAD_INPUT, weights, 31, 18},
    {LKS_OP_LINEAR_GRAD_WEIGHT, weights, 31, 16},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, weights, 31, 14},
    {LKS_OP_LINEAR_GRAD_WEIGHT, whole_weights, 36, 4, NULL, MOSTLY_DEAD},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, whole_weights, 36, 4, NULL, MOSTLY_DEAD},
    {LKS_OP_LINEAR_GRAD_BIAS, hidden, 24, 8},
    {LKS_OP_RMSNORM, hidden, 25, 12},
    {LKS_OP_ADD_RMSNORM, hidden, 25, 10},
    {LKS_OP_RMSNORM_GRAD_INPUT, hidden, 25, 12},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, hidden, 24, 8},
    {LKS_OP_RMSNORM_GRAD, hidden, 21, 8, &others},
    {LKS_OP_RMSNORM_GRAD, hidden, 24, 6, &others, .own_values = true},
    {LKS_OP_ROTARY, rotated, 25, 12, &backwards},
    {LKS_OP_ROTARY_SPLIT, heads, 24, 10},
    {LKS_OP_ROTARY_SPLIT_GRAD, heads, 24, 10},
    {LKS_OP_ATTENTION, few_heads, 29, 14, NULL, PER_SCORE},
    {LKS_OP_ATTENTION_GRAD, few_heads, 27, 14, NULL, PER_SCORE},
    {LKS_OP_ATTENTION, heads, 26, 20, NULL, MOSTLY_DEAD},
    {LKS_OP_ATTENTION_GRAD, heads, 26, 20, NULL, MOSTLY_DEAD},
    {LKS_OP_SWIGLU, feed_forward, 25, 10},
    {LKS_OP_SWIGLU_GRAD, feed_forward, 25, 10},
    {LKS_OP_SWIGLU_PACKED, feed_forward, 25, 8},
    {LKS_OP_SWIGLU_PACKED_GRAD, feed_forward, 25, 8},
    {LKS_OP_CROSS_ENTROPY, vocabularies, 25, 14, &others},
    {LKS_OP_LOCAL_ATTENTION, few_windows, 28, 10, &others, PER_SCORE},
    {LKS_OP_LOCAL_ATTENTION_GRAD, few_windows, 27, 10, &others, PER_SCORE},
    {LKS_OP_LOCAL_ATTENTION, windows, 26, 10, &others, MOSTLY_DEAD},
    {LKS_OP_LOCAL_ATTENTION_GRAD, windows, 26, 10, &others, MOSTLY_DEAD},
    {LKS_OP_LOCAL_ATTENTION, small_windows, 21, 8, &others},
    {LKS_OP_LOCAL_ATTENTION_GRAD, small_windows, 20, 8, &others},
    {LKS_OP_ROTARY_AT, rotated_at, 23, 8, &backwards},
    {LKS_OP_HEAD_RMSNORM, normed, 24, 8},
    {LKS_OP_HEAD_RMSNORM_GRAD_INPUT, normed, 24, 8},
    {LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT, normed, 22, 6},
    {LKS_OP_ROUTE, routers, 20, 8, &normalised},
    {LKS_OP_ROUTE_GRAD, routers, 20, 8, &normalised},
    {LKS_OP_SORT_CHOICES, routers, 22, 8},
    {LKS_OP_BALANCE_LOSS, balanced, 20, 8, &others},
    {LKS_OP_DISPATCH, dispatched, 24, 8, &others},
    {LKS_OP_COMBINE, dispatched, 24, 8, &others},
    {LKS_OP_COMBINE_GRAD_WEIGHTS, dispatched, 23, 8},
    {LKS_OP_GROUPED_LINEAR, experts, 30, 10, NULL, LINES},
    {LKS_OP_GROUPED_LINEAR_GRAD_INPUT, experts, 30, 10, NULL, LINES},
    {LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT, experts, 30, 8, NULL, LINES},
    {LKS_OP_ADAMW, hidden, 24, 12, NULL, FLAT},
    {LKS_OP_ADAMW_CLIPPED, hidden, 24, 12, &others, FLAT}};

/* With `reuse` a case launches three times, on three copies of its inputs. */
static const struct handling {
    variant changed;
    int dearer;
} handlings[] = {
    {{"twice", .fields = "{'twice':true}", .rules = "CNF-52", .profiles = FAST}, 1},
    {{"twice", .fields = "{'twice':true}", .rules = "CNF-52", .profiles = FAST}, 1},
    {{"shifted", .fields = "{'shift':1}", .rules = "NUM-46"}, 1},
    {{"shifted_8", .fields = "{'shift':8}", .rules = "NUM-46"}, 1},
    {{"across_4g", .fields = "{'offset':4290000000}", .rules = "CNF-37"}, 1},
    {{"rewritten", .fields = "{'reuse':'launch'}", .rules = "CNF-38"}, 4},
    {{"gathered", .fields = "{'reuse':'all_gather'}", .rules = "CNF-38"}, 4}};
static const struct handling once = {{0}, 1}, *const repeated = &handlings[0], *const rewritten = &handlings[5];

/* Fast bf16 comes twice, since most runs are that. */
static const struct numerics {
    const char *name;
    unsigned profiles, type;
} numerics[] = {{"fast", FAST, BF16}, {"fast", FAST, BF16}, {"fast", FAST, F32}, {"exact", EXACT, BF16}, {"exact", EXACT, F32}},
  in_both = {"both", EXACT | FAST, BF16};
/* clang-format on */

static const int64_t row_counts[] = {1, 2, 3, 5}, tails[] = {0, 0, 72, 37};
static const liveness livenesses[] = {ALL_LIVE, RAGGED, UNEVEN};

enum { TILE = 128, MOST_POSITIONS = 32768, MANY_ROWS = 67 };

typedef struct combination {
    const char *widths;
    int64_t rows, tail;
    const struct numerics *numerics;
    liveness lengths;
    const variant *option, *values;
    const struct handling *handling;
} combination;

/* ---- One case ---- */

static int64_t cost_of_a_position(const char *widths)
{
    int64_t product = 1;
    for (char *end = NULL; *widths; widths = end) {
        const int64_t extent = strtoll(widths + strspn(widths, "x/"), &end, 10);
        product *= *widths == '/' ? 1 : extent;
    }
    return product;
}

/* Whole tiles, where there is room for one, and the tail. */
static int64_t positions_for(const struct crossing *crossing, const combination *c)
{
    /* Exact sums take longer, and float32 has more bytes. */
    const bool dearer = crossing->budget > 26 ? c->numerics->profiles & EXACT
                                              : crossing->budget > 24 && c->numerics->type == F32;
    const int64_t budget =
        ((int64_t)1 << crossing->budget) / c->handling->dearer / (dearer ? 2 : 1);
    int64_t positions = budget / c->rows / cost_of_a_position(c->widths);
    if (crossing->grows == PER_SCORE)
        positions = (int64_t)sqrt(2 * (double)positions);
    positions = lks_min(positions, MOST_POSITIONS);
    return positions < TILE ? positions + 1 : positions / TILE * TILE + c->tail;
}

static lks_error size_of(const struct crossing *crossing, const combination *c)
{
    const int64_t positions = positions_for(crossing, c);
    lks_error size;
    if (crossing->grows == FLAT)
        lks_error_set(&size, "%" PRId64,
                      c->rows * positions * cost_of_a_position(c->widths) + c->tail);
    else if (crossing->grows == LINES)
        lks_error_set(&size, "%" PRId64 "%s", c->rows * positions, c->widths);
    else
        lks_error_set(&size, "%" PRId64 "x%" PRId64 "x%s", c->rows, positions, c->widths);
    for (char *slash = size.message; (slash = strchr(slash, '/'));)
        *slash = 'x';
    return size;
}

/* Where other cases of the size judge every element, and no result needs another position. */
static bool is_sampled(const struct crossing *crossing, const combination *c)
{
    const lks_operation *operation = lks_operation_of(crossing->op);
    const bool each_alone = !(operation->flags & LKS_TAKES_LENGTHS) &&
                            operation->tolerance != LKS_TOLERANCE_PRODUCT &&
                            operation->feature != LKS_FEATURE_EXPERTS;
    return c->handling->dearer == 1 && (each_alone || crossing->grows == MOSTLY_DEAD);
}

static void add_combination(generator *g, const struct crossing *crossing, const combination *c)
{
    const variant *handled = &c->handling->changed;
    const bool applies = !handled->profiles || (handled->profiles & c->numerics->profiles);
    const variant *const parts[] = {c->values, c->option, applies ? handled : &plain,
                                    is_sampled(crossing, c) ? &sampled : &plain};
    lks_error name;
    lks_error_set(&name, "crossed_%s", c->numerics->name);
    const lks_error size = size_of(crossing, c);
    add_sized_parts(g, (sized){crossing->op, size.message, c->numerics->type, c->lengths},
                    (variant){name.message, .rules = "CNF-56", c->numerics->profiles}, parts,
                    LKS_COUNT(parts));
}

/* ---- Choosing them ---- */

static int64_t width_count(const struct crossing *crossing)
{
    int64_t count = 0;
    while (crossing->widths[count])
        count++;
    return count;
}

static bool has_live_rows(const struct crossing *crossing)
{
    return (lks_operation_of(crossing->op)->flags & LKS_TAKES_LENGTHS) &&
           crossing->grows != MOSTLY_DEAD;
}

/* Those with `reuse`, or the others. */
static void add_pairs(generator *g, const struct crossing *crossing, bool reused)
{
    enum { WIDTHS, ROWS, TAIL, NUMERICS, LENGTHS, OPTION, VALUES, HANDLING, FACTORS };
    covering cover = {FACTORS,
                      {width_count(crossing), LKS_COUNT(row_counts), LKS_COUNT(tails),
                       LKS_COUNT(numerics), has_live_rows(crossing) ? LKS_COUNT(livenesses) : 1,
                       crossing->option ? 2 : 1, 1, LKS_COUNT(handlings)},
                      .random = (uint64_t)crossing->op * 64 + (uint64_t)crossing->budget};
    while (!crossing->own_values && cover.counts[VALUES] < MOST_VALUES &&
           training_values_of(crossing->op, cover.counts[VALUES] - 1))
        cover.counts[VALUES]++;
    for (int i = 0; i < crossing->cases && next_combination(&cover); i++) {
        const int64_t *at = cover.chosen;
        const combination c = {crossing->widths[at[WIDTHS]],
                               row_counts[at[ROWS]],
                               tails[at[TAIL]],
                               &numerics[at[NUMERICS]],
                               crossing->grows == MOSTLY_DEAD ? BEGUN : livenesses[at[LENGTHS]],
                               at[OPTION] ? crossing->option : &plain,
                               at[VALUES] ? training_values_of(crossing->op, at[VALUES] - 1)
                                          : &plain,
                               &handlings[at[HANDLING]]};
        if ((c.handling->dearer > 1) == reused)
            add_combination(g, crossing, &c);
    }
}

/* A few pairs cannot be left to chance: the option at the greatest width, odd heads in odd rows,
 * rows that are empty or many, and one long row that is run again. */
static void add_corners(generator *g, const struct crossing *crossing)
{
    const bool dead = crossing->grows == MOSTLY_DEAD;
    const bool attends = lks_operation_of(crossing->op)->tolerance == LKS_TOLERANCE_ATTENTION;
    const char *first = crossing->widths[0], *widest = crossing->widths[width_count(crossing) - 1];
    if (crossing->option && !dead)
        add_combination(
            g, crossing,
            &(combination){widest, 2, 37, &in_both, ALL_LIVE, crossing->option, &plain, &once});
    if (attends && dead)
        add_combination(g, crossing,
                        &(combination){first, 3, 37, &in_both, BEGUN, &plain, &plain, &once});
    if (!has_live_rows(crossing))
        return;
    add_combination(g, crossing,
                    &(combination){first, 2, 0, &in_both, EMPTY_FIRST, &plain, &plain, repeated});
    add_combination(g, crossing,
                    &(combination){widest, 1, 0, &in_both, EMPTY_FIRST, &plain, &plain, &once});
    add_combination(
        g, crossing,
        &(combination){first, MANY_ROWS, 0, &in_both, RAGGED, &plain, &plain, rewritten});
    if (!attends)
        return;
    add_combination(g, crossing,
                    &(combination){first, 1, 37, &in_both, ALL_LIVE, &plain, &plain, rewritten});
    add_combination(g, crossing,
                    &(combination){first, 1, 37, &in_both, ALL_LIVE, &plain, &plain, repeated});
}

/* A case with `reuse` gets a new device, so the others come first and share one buffer. */
void add_crossed_cases(generator *g)
{
    for (const struct crossing *one = crossings; one < crossings + LKS_COUNT(crossings); one++) {
        if (one->op != section_op(g))
            continue;
        add_pairs(g, one, false);
        add_corners(g, one);
        add_pairs(g, one, true);
    }
}
