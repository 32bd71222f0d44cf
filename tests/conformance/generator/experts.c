/* The operations of a mixture of experts (CNF-75). */
#include "sized.h"

#include <lockstep/operations.h>

/* clang-format off */
static const variant all_tied = {"all_tied", "{'logits':{'values':'zeros','mean':3}}", "{'whole':[1]}"};
static const variant many_ties = {"many_ties", "{'logits':{'values':'counts'}}", NULL, "NUM-106"};
static const variant near_ties = {"near_ties", "{'logits':{'values':'normal','scale':1e-3,'mean':5}}", NULL, "NUM-106"};
static const variant far_apart = {"far_apart", "{'logits':{'values':'spread'}}"};
static const variant bare = {"bare", .other_options = true};

/* R x T x E x K. The large ones are Mixtral's, Qwen3's and DeepSeek-V3's. */
static const sized routing[] = {
    {0, "3x5x7x2", BOTH_TYPES, RAGGED, NULL, QUICK},
    {0, "3x5x7x2", BOTH_TYPES, RAGGED, &normalised, QUICK},
    {0, "0x3x4x2", F32}, {0, "2x0x4x2", F32}, {0, "1x1x1x1", BOTH_TYPES},
    {0, "2x3x5x5", BOTH_TYPES, ALL_LIVE, &normalised},
    {0, "2x3x33x1", BOTH_TYPES},
    {0, "2x9x128x8", BOTH_TYPES, RAGGED, &all_tied, QUICK},
    {0, "2x9x128x8", BOTH_TYPES, RAGGED, &many_ties},
    {0, "2x9x128x8", F32, RAGGED, &near_ties},
    {0, "2x9x128x8", BOTH_TYPES, RAGGED, &far_apart},
    {0, "2x4100x8x2", BF16, UNEVEN, &normalised},
    {0, "2x1030x128x8", BOTH_TYPES, UNEVEN, &normalised},
    {0, "1x259x256x8", BF16},
    {0, "1x66000x4x2", BF16},
    {0, "2x35x384x8", BOTH_TYPES}, {0, "2x35x512x10", BF16, RAGGED, &normalised}, {0, "1x35x1030x33", BF16},
    {0, "8x33000x8x2", BF16, RAGGED}, {0, "66000x1x4x2", BF16}};

static const variant few_experts = {"overfull", "{'choices':{'values':'distinct','bound':8}}"};
static const variant uneven_load = {"uneven_load", "{'choices':{'values':'tokens'}}"};
static const variant bad_choices = {"bad_choices", "{'choices':{'values':'bad_ids'}}", NULL, "PORT-14"};

/* R x T x E x K x the runs to spare. */
static const sized sorting[] = {
    {0, "3x5x7x2x0", F32, RAGGED, NULL, QUICK},
    {0, "3x5x7x2x2", F32, RAGGED, &bad_choices, QUICK},
    {0, "0x3x4x2x0", F32}, {0, "0x3x4x2x3", F32}, {0, "2x0x4x2x1", F32}, {0, "1x1x1x1x0", F32},
    {0, "5x1024x8x2x0", F32, UNEVEN}, {0, "5x1025x8x2x1", F32, RAGGED},
    {0, "2x4100x128x8x0", F32, UNEVEN}, {0, "2x2100x128x8x3", F32, ALL_LIVE, &few_experts},
    {0, "1x2100x256x8x0", F32, ALL_LIVE, &uneven_load}, {0, "1x66000x8x2x0", F32, RAGGED},
    /* Over 2^16 and 2^20 lines for one expert, and many experts or rows. */
    {0, "8x35000x8x2x0", F32}, {0, "9x120000x2x2x0", F32}, {0, "2x1030x512x10x0", F32, RAGGED},
    {0, "1x259x1030x33x0", F32}, {0, "1030x5x8x2x0", F32, RAGGED}};

static const variant no_labels = {"no_labels", "{'labels':{'run':4096,'run_value':-100,'axis':1}}"};
static const variant prompts = {"prompts", "{'labels':{'run':700,'run_value':-100,'axis':1}}"};
static const variant long_turns = {"long_turns", "{'labels':{'run':1024,'every':3,'run_value':-100,'axis':1}}"};

/* R x T x E x 0 x the runs to spare. */
static const sized balancing[] = {
    {0, "3x5x7x0x0", BOTH_TYPES, RAGGED, NULL, QUICK},
    {0, "3x5x7x0x2", BOTH_TYPES, RAGGED, &bare},
    {0, "0x3x4x0x0", F32}, {0, "2x0x4x0x1", F32}, {0, "1x1x1x0x0", BOTH_TYPES},
    {0, "2x9x7x0x0", BF16, ALL_LIVE, &no_labels},
    {0, "2x9x128x0x0", BOTH_TYPES, ALL_LIVE, &far_apart},
    {0, "5x2100x8x0x1", BF16, UNEVEN, &prompts}, {0, "2x5200x8x0x0", BF16, ALL_LIVE, &long_turns},
    {0, "2x1030x128x0x0", BOTH_TYPES, RAGGED},
    {0, "2x35x1030x0x0", BF16}, {0, "8x33000x8x0x0", BF16, RAGGED}, {0, "1030x5x8x0x0", BF16, RAGGED}};

static const variant gaps = {"gaps", "{'places':{'values':'bad_ids'},'sources':{'values':'bad_ids'}}"};

/* R x T x K x W, for dispatching, combining and that one's gradient. */
static const sized moving[] = {
    {0, "3x5x2x37", BOTH_TYPES, ALL_LIVE, NULL, QUICK},
    {0, "3x5x2x37", BOTH_TYPES, ALL_LIVE, &gaps, QUICK},
    {0, "3x5x2x37", BOTH_TYPES, ALL_LIVE, &bare},
    {0, "0x3x2x4", F32}, {0, "2x0x2x4", F32}, {0, "2x3x2x0", F32}, {0, "1x1x1x1", BOTH_TYPES},
    {0, "2x3x9x257", BOTH_TYPES},
    {0, "2x9x8x2048", BOTH_TYPES, ALL_LIVE, &twice, ONLY_FAST},
    {0, "1x131x8x2048", BF16, ALL_LIVE, &gaps},
    {0, "1x259x2x4096", BF16, ALL_LIVE, &bare},
    {0, "1x9000x8x8", BF16},
    {0, "1x35x2x6144", BOTH_TYPES}, {0, "1x19x8x7168", BF16, ALL_LIVE, &bare}, {0, "1x9x6x5123", BF16},
    {0, "1x5x2x16392", BF16}, {0, "1x2x2x65545", F32}, {0, "1x35x33x72", BF16}, {0, "4x33000x8x2", BF16}};

static const variant with_tail = {"tail", "{'counts':{'bound':2}}", NULL, "NUM-102"};
static const variant idle = {"idle", "{'counts':{'values':'zeros'}}", NULL, "NUM-102"};
static const variant bad_counts = {"bad_counts", "{'counts':{'values':'bad_ids','bound':4}}", NULL, "NUM-102"};
static const variant most_empty = {"most_empty", "{'counts':{'axis':1,'run':100,'bound':80}}"};
static const variant overfull = {"overfull", "{'counts':{'axis':1,'run':127,'bound':2049}}"};
/* One expert gets nine tenths of the lines. */
static const variant favoured = {"favoured", "{'counts':{'values':'ascending','bound':21,'axis':1,'run':1,'every':1000,'run_value':1}}"};
static const variant most_favoured = {"favoured", "{'counts':{'values':'ascending','bound':45,'axis':1,'run':1,'every':1000,'run_value':1}}"};
static const variant long_runs = {"long_runs", "{'counts':{'bound':3000}}", NULL, "NUM-20"};
static const variant few_units = {"few_units", "{'dy':{'scale':1e-14}}", NULL, "NUM-20", EXACT};
static const variant limited = {"limit", "{'dy':{'values':'ordinary'}}", "{'whole':[422212465065984]}", "NUM-20", EXACT};

/* Empty experts between others, long ones that begin or end with a tile or do both, and one with over half the lines. */
static const variant jagged = {"jagged", "{'counts':{'values':'listed','list':[100,0,1180,1024,5,0,0,4901,214,0,256,1,127,300,0,150]}}", NULL, "CNF-68"};
/* Runs at and next to a block, and a tile. */
static const variant full_runs = {"full_runs", "{'counts':{'values':'listed','list':[1024,0,1023,1,128,127,129,256]}}", NULL, "CNF-68"};
/* Each rank's lines for an expert end with a tile, or one line before or after. */
static const variant near_tiles = {"near_tiles", "{'counts':{'values':'listed','list':[257,1,256,513,255,129,127,257,0,65,1025,33]}}", NULL, "CNF-68"};
/* The next step has other counts at the same address. */
static const variant rerouted = {"rerouted", NULL, "{'reuse':'launch','earlier':'moved'}", "NUM-46 CNF-38"};

/* M x S x E x C x K x N. The large ones are Qwen3 30B's, both ways, and a rank's part of Mixtral's. */
static const sized multiplying[] = {
    {0, "40x2x3x2x19x11", BOTH_TYPES, ALL_LIVE, NULL, QUICK},
    {0, "40x2x3x2x19x11", BOTH_TYPES, ALL_LIVE, &with_tail, QUICK},
    {0, "40x2x3x2x19x11", BOTH_TYPES, ALL_LIVE, &idle},
    {0, "40x2x3x2x19x11", BOTH_TYPES, ALL_LIVE, &bad_counts},
    {0, "0x1x3x2x5x4", F32}, {0, "6x1x0x2x5x4", F32}, {0, "6x1x3x0x5x4", F32}, {0, "6x1x2x1x0x4", F32},
    {0, "6x1x2x1x4x0", F32}, {0, "3x1x1x1x1x1", BOTH_TYPES},
    {0, "300x3x2x3x70x129", BOTH_TYPES},
    {0, "1030x1x128x2x16x16", BF16, ALL_LIVE, &most_empty},
    {0, "4100x1x128x4x16x16", BF16, ALL_LIVE, &overfull},
    {0, "40000x1x128x32x16x16", BF16, ALL_LIVE, &favoured},
    /* Over 2^16 and 2^20 lines for one expert, from one rank or from eight. */
    {0, "76000x1x128x32x16x16", BF16, ALL_LIVE, &most_favoured},
    {0, "150000x8x1x17x64x64", BOTH_TYPES}, {0, "1300000x8x1x160x8x8", BF16},
    {0, "4100x1x2x2x8x8", BOTH_TYPES, ALL_LIVE, &long_runs},
    {0, "70000x8x16x9x8x8", BF16},
    /* Many ranks, over 2^12 and 2^16 runs, and the widths of larger models. */
    {0, "4100x16x8x2x64x64", BOTH_TYPES}, {0, "9000x64x2x3x16x16", BF16}, {0, "40000x1x128x65x16x16", BOTH_TYPES},
    {0, "140000x33x16x130x8x8", BF16}, {0, "2100x1x520x1x16x16", BF16},
    {0, "19x1x2x1x16392x24", BOTH_TYPES}, {0, "19x1x2x1x24x16392", BOTH_TYPES},
    {0, "520x2x4x2x64x64", BF16, ALL_LIVE, &twice, ONLY_FAST},
    {0, "260x1x128x1x2048x768", BF16, ALL_LIVE, NULL, ONLY_FAST},
    {0, "260x8x16x1x768x2048", BF16},
    {0, "40x4x1x1x4096x14336", BF16, ALL_LIVE, NULL, ONLY_FAST},
    {0, "16516x1x32x1x256x256", BOTH_TYPES, ALL_LIVE, &jagged},
    {0, "8258x1x16x1x1024x1024", BF16, ALL_LIVE, &jagged, ONLY_FAST},
    {0, "8192x1x8x2x1024x1024", F32, ALL_LIVE, NULL, ONLY_FAST},
    {0, "2688x1x4x2x1024x1024", BF16, ALL_LIVE, &full_runs},
    {0, "2918x4x3x1x1024x1024", BF16, ALL_LIVE, &near_tiles},
    {0, "16400x1x8x4x256x256", BF16, ALL_LIVE, &rerouted}};

/* All the best experts lie in one lane of a warp, or in one block (CNF-68). */
#define BEST(name, run, every) {name, "{'logits':{'mean':9,'run':" #run ",'every':" #every "}}", NULL, "CNF-68"}
static const variant lane_of_8 = BEST("lane_of_8", 1, 8), lane_of_16 = BEST("lane_of_16", 1, 16),
                     lane_of_32 = BEST("lane_of_32", 1, 32), one_block = BEST("one_block", 8, 64);
/* An expert that hundreds of neighbouring positions choose. */
#define BURSTS "{'sources':{'values':'ascending','axis':1,'bound':2,'cycle':2200}}"
static const variant bursts = {"bursts", BURSTS, NULL, "CNF-68"}, bare_bursts = {"bursts-bare", BURSTS, NULL, "CNF-68", .other_options = true};
static const variant opposed_lines = OPPOSED("'dy':{", "'lines':{"), opposed_x = OPPOSED("'x':{", "'weight':{"),
                     opposed_dy = OPPOSED("'dy':{", "'weight':{'axis':1,");
/* A router's own weights, of which the first may be all but 1. */
static const variant saturated = {"saturated", "{'weights':{'values':'shares'}}", NULL, "CNF-68"};
static const variant many_blocks = {"many_blocks", "{'dy':{'scale':1e-12}}", "{'whole':[17592186044415]}", "NUM-20 CNF-68", EXACT};

static const sized particular[] = {
    {LKS_OP_ROUTE, "1x1100x128x8", BOTH_TYPES, ALL_LIVE, &lane_of_8}, {LKS_OP_ROUTE, "1x1100x128x8", BF16, ALL_LIVE, &lane_of_16},
    {LKS_OP_ROUTE, "1x259x256x8", BF16, ALL_LIVE, &lane_of_32}, {LKS_OP_ROUTE, "1x1100x128x8", BF16, ALL_LIVE, &one_block},
    {LKS_OP_DISPATCH, "1x1100x2x2048", BF16, ALL_LIVE, &bursts}, {LKS_OP_DISPATCH, "1x1100x2x2048", BF16, ALL_LIVE, &bare_bursts},
    {LKS_OP_COMBINE_GRAD_WEIGHTS, "1x259x2x4096", F32, ALL_LIVE, &opposed_lines},
    {LKS_OP_GROUPED_LINEAR, "130x1x2x1x2048x256", F32, ALL_LIVE, &opposed_x},
    {LKS_OP_GROUPED_LINEAR_GRAD_INPUT, "130x1x2x1x256x2048", F32, ALL_LIVE, &opposed_dy},
    {LKS_OP_COMBINE, "1x2100x2x4096", BOTH_TYPES, ALL_LIVE, &saturated}, {LKS_OP_COMBINE, "1x1100x8x2048", BF16, ALL_LIVE, &saturated},
    {LKS_OP_DISPATCH, "1x2100x2x4096", BF16, ALL_LIVE, &saturated}, {LKS_OP_DISPATCH, "1x1100x8x2048", BF16, ALL_LIVE, &saturated},
    {LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT, "1100x2x4x2x256x256", BF16, ALL_LIVE, &many_blocks},
    {LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT, "40x2x3x2x19x11", BOTH_TYPES, ALL_LIVE, &few_units, QUICK},
    {LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT, "40x2x3x2x19x11", F32, ALL_LIVE, &limited},
    /* Lines so many that the summed axis repeats (CNF-35). */
    {LKS_OP_GROUPED_LINEAR, "4100x1x128x4x2048x16", BF16},
    {LKS_OP_GROUPED_LINEAR_GRAD_INPUT, "4100x1x128x4x16x2048", BF16},
    {LKS_OP_COMBINE_GRAD_WEIGHTS, "1x520x8x2048", BF16}};

#define ROWS(table) {table, LKS_COUNT(table)}
static const struct {
    const sized *rows;
    size_t count;
} tables[LKS_OP_END] = {
    [LKS_OP_ROUTE] = ROWS(routing), [LKS_OP_ROUTE_GRAD] = ROWS(routing), [LKS_OP_SORT_CHOICES] = ROWS(sorting),
    [LKS_OP_BALANCE_LOSS] = ROWS(balancing), [LKS_OP_DISPATCH] = ROWS(moving), [LKS_OP_COMBINE] = ROWS(moving),
    [LKS_OP_COMBINE_GRAD_WEIGHTS] = ROWS(moving), [LKS_OP_GROUPED_LINEAR] = ROWS(multiplying),
    [LKS_OP_GROUPED_LINEAR_GRAD_INPUT] = ROWS(multiplying), [LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT] = ROWS(multiplying)};
/* clang-format on */

void add_expert_cases(generator *g)
{
    const lks_op op = section_op(g);
    add_sized_rows(g, tables[op].rows, tables[op].count);
    add_sized_rows(g, particular, LKS_COUNT(particular));
    add_patchwork_cases(g);
    add_crossed_cases(g);
    add_drawn_cases(g);
    add_queues(g, tables[op].rows->size);
    add_placed_and_reused(g, tables[op].rows->size);
    if (op == LKS_OP_SORT_CHOICES) /* it has no reals */
        return;
    sized first = {op, tables[op].rows->size, BOTH_TYPES, RAGGED};
    for (first.changed = hard_values; first.changed < hard_values + HARD_VALUES; first.changed++)
        add_sized(g, first);
}
