/* Cases that are large along one axis: at the sizes of published models, and on both sides of the
 * powers of two at which grids, counters and floats run out. */
#include "sized.h"

#include <string.h>

enum {
    HIDDEN = 1,
    FEED_FORWARD = 2,
    VOCABULARY = 4,
    LENGTH = 8,
    AT_16 = 16, /* and at 2^15 */
    AT_20 = 32,
    BELOW_24 = 64,
    PAST_24 = 128,
    SUMMED = 256,  /* results are sums along the axis */
    ALIGNED = 512, /* with HIDDEN or FEED_FORWARD */
    WIDTH = HIDDEN | FEED_FORWARD,
    TO_20 = AT_16 | AT_20,
    TO_24 = TO_20 | PAST_24
};

/* clang-format off */
/* Each ends with 0. SmolLM2, Qwen2 and 3, Gemma, Phi-3, Mistral, GPT-2, and Llama up to 405B. */
static const struct list {
    unsigned kind;
    int extents[16];
} lists[] = {
    {HIDDEN, {576, 896, 960, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 12288, 16384}},
    {FEED_FORWARD, {4864, 5632, 8960, 11008, 13824, 14336, 18944, 28672, 29568, 53248}},
    {VOCABULARY, {32000, 49152, 50257, 128256, 151936, 256000}},
    {LENGTH, {512, 1024, 2048, 4096, 8192, 16384, 32768}},
    {AT_16, {32767, 32768, 32777, 65535, 65536, 65545}},
    {AT_20, {(1 << 20) - 1, (1 << 20) + 1032}},
    {BELOW_24, {(1 << 24) - 1}},
    {PAST_24, {(1 << 24) + 4105}},
    /* Odd multiples of the powers of two that no list above has, as tensor ranks leave them. */
    {ALIGNED, {4098, 4100, 4112, 4128, 8256, 8320}}};

/* The swept extent goes where the size has a "?". */
static const struct sweep {
    lks_op op;
    const char *size;
    unsigned kinds;
} sweeps[] = {
    {LKS_OP_FILL, "?", TO_24 | BELOW_24},
    {LKS_OP_CONVERT, "?", TO_24 | BELOW_24},
    {LKS_OP_CONVERT, "?x8", TO_20},
    {LKS_OP_ACCUMULATE, "?", TO_24 | BELOW_24},
    {LKS_OP_RANDOM_NORMAL, "?", TO_24},
    {LKS_OP_ADD, "1x1x?", TO_24 | BELOW_24},
    {LKS_OP_ADD, "1x9x?", HIDDEN},
    {LKS_OP_ADD, "1x?x8", TO_20},
    {LKS_OP_ADD, "?x2x8", AT_16},
    {LKS_OP_MULTIPLY, "1x1x?", TO_24 | BELOW_24},
    {LKS_OP_MULTIPLY, "1x?x8", TO_20},
    {LKS_OP_MULTIPLY, "?x2x8", AT_16},
    {LKS_OP_EMBEDDING, "2x5x?x19", HIDDEN | AT_16},
    {LKS_OP_EMBEDDING, "2x67x2x?", VOCABULARY | TO_20},
    {LKS_OP_EMBEDDING, "1x67x1x?", PAST_24},
    {LKS_OP_EMBEDDING, "2x?x8x1031", LENGTH | TO_20},
    {LKS_OP_EMBEDDING, "1x?x1x1031", PAST_24},
    {LKS_OP_EMBEDDING, "?x2x8x1031", AT_16},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x9x?x11", HIDDEN | AT_16},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x67x2x?", VOCABULARY | TO_20},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x67x1x?", PAST_24},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x?x2x1031", LENGTH | AT_16 | SUMMED},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x?x1x131", AT_20 | SUMMED},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "?x1x2x31", AT_16 | SUMMED},
    {LKS_OP_LINEAR, "1x5x?x8", WIDTH | AT_16 | SUMMED},
    {LKS_OP_LINEAR, "1x1x?x2", AT_20 | SUMMED},
    {LKS_OP_LINEAR, "1x1x?x1", PAST_24 | SUMMED},
    {LKS_OP_LINEAR, "1x17x24x?", WIDTH | VOCABULARY | AT_16},
    {LKS_OP_LINEAR, "1x2x2x?", AT_20 | PAST_24},
    {LKS_OP_LINEAR, "1x?x24x16", LENGTH | AT_16},
    {LKS_OP_LINEAR, "1x?x2x1", AT_20 | PAST_24},
    {LKS_OP_LINEAR, "?x1x8x8", AT_16},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x5x8x?", WIDTH | AT_16 | SUMMED},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x2x2x?", VOCABULARY | SUMMED},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x1x2x?", AT_20 | SUMMED},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x17x?x24", WIDTH | AT_16},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x1x?x2", AT_20 | PAST_24},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x?x16x24", LENGTH | AT_16},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x?x1x2", AT_20 | PAST_24},
    {LKS_OP_LINEAR_GRAD_INPUT, "?x1x8x8", AT_16},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x9x?x16", WIDTH | AT_16},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x2x?x1", AT_20 | PAST_24},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x9x16x?", WIDTH | VOCABULARY | AT_16},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x2x1x?", AT_20 | PAST_24},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x?x8x3", LENGTH | SUMMED},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x?x1x2", TO_20 | SUMMED},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "?x1x2x3", AT_16 | SUMMED},
    {LKS_OP_LINEAR_GRAD_BIAS, "2x5x?", HIDDEN | AT_16},
    {LKS_OP_LINEAR_GRAD_BIAS, "1x2x?", AT_20 | PAST_24},
    {LKS_OP_LINEAR_GRAD_BIAS, "2x?x8", LENGTH | SUMMED},
    {LKS_OP_LINEAR_GRAD_BIAS, "1x?x1", TO_24 | SUMMED},
    {LKS_OP_LINEAR_GRAD_BIAS, "?x1x3", AT_16 | SUMMED},
    {LKS_OP_RMSNORM, "1x3x?", HIDDEN | AT_16 | SUMMED},
    {LKS_OP_RMSNORM, "1x1x?", AT_20 | SUMMED},
    {LKS_OP_RMSNORM, "1x?x8", LENGTH | TO_20},
    {LKS_OP_RMSNORM, "1x?x1", PAST_24},
    {LKS_OP_RMSNORM, "?x1x8", AT_16},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x3x?", HIDDEN | AT_16},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x3x?", HIDDEN | SUMMED},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x1x?", AT_20 | SUMMED},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x?x8", LENGTH | TO_20},
    {LKS_OP_RMSNORM_GRAD_INPUT, "?x1x8", AT_16},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "2x3x?", HIDDEN},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "1x2x?", TO_20},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "2x?x4", LENGTH | SUMMED},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "1x?x1", TO_20 | SUMMED},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "?x1x3", AT_16 | SUMMED},
    {LKS_OP_ROTARY, "2x?x2x128", LENGTH},
    {LKS_OP_ROTARY, "1x?x1x8", TO_20},
    {LKS_OP_ROTARY, "?x2x1x8", AT_16},
    {LKS_OP_ROTARY, "1x2x?x8", AT_16},
    {LKS_OP_ROTARY_SPLIT, "2x?x1x1x64", LENGTH},
    {LKS_OP_ROTARY_SPLIT, "1x?x1x1x16", AT_16},
    {LKS_OP_ROTARY_SPLIT, "?x2x1x1x4", AT_16},
    {LKS_OP_ROTARY_SPLIT_GRAD, "2x?x1x1x64", LENGTH},
    {LKS_OP_ROTARY_SPLIT_GRAD, "1x?x1x1x16", AT_16},
    {LKS_OP_ROTARY_SPLIT_GRAD, "?x2x1x1x4", AT_16},
    {LKS_OP_ROTARY_AT, "1x?x1x4x512", TO_20},
    {LKS_OP_ROTARY_AT, "?x2x1x8x3", AT_16},
    {LKS_OP_HEAD_RMSNORM, "1x?x2x2", TO_20},
    {LKS_OP_HEAD_RMSNORM, "?x1x2x4", AT_16},
    {LKS_OP_HEAD_RMSNORM_GRAD_INPUT, "1x?x2x2", TO_20},
    {LKS_OP_HEAD_RMSNORM_GRAD_INPUT, "?x1x2x4", AT_16},
    {LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT, "1x?x2x1", TO_20 | SUMMED},
    {LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT, "?x1x2x3", AT_16 | SUMMED},
    {LKS_OP_LOCAL_ATTENTION, "?x2x1x1x4x0", AT_16},
    {LKS_OP_LOCAL_ATTENTION_GRAD, "?x2x1x1x4x0", AT_16},
    {LKS_OP_ATTENTION, "?x2x1x1x4", AT_16},
    {LKS_OP_ATTENTION, "1x2x?x1x4", AT_16},
    {LKS_OP_ATTENTION_GRAD, "?x2x1x1x4", AT_16},
    {LKS_OP_ATTENTION_GRAD, "1x2x?x1x4", AT_16},
    {LKS_OP_SWIGLU, "1x5x?", FEED_FORWARD},
    {LKS_OP_SWIGLU, "1x1x?", TO_20},
    {LKS_OP_SWIGLU, "1x?x8", TO_20},
    {LKS_OP_SWIGLU, "?x2x8", AT_16},
    {LKS_OP_SWIGLU_GRAD, "1x5x?", FEED_FORWARD},
    {LKS_OP_SWIGLU_GRAD, "1x1x?", TO_20},
    {LKS_OP_SWIGLU_GRAD, "1x?x8", TO_20},
    {LKS_OP_SWIGLU_GRAD, "?x2x8", AT_16},
    {LKS_OP_CROSS_ENTROPY, "1x4x?", VOCABULARY | AT_16},
    {LKS_OP_CROSS_ENTROPY, "1x1x?", AT_20 | PAST_24},
    {LKS_OP_CROSS_ENTROPY, "2x?x24", LENGTH},
    {LKS_OP_CROSS_ENTROPY, "1x?x4", TO_20},
    {LKS_OP_CROSS_ENTROPY, "?x1x8", AT_16},
    {LKS_OP_SUM, "2x?", LENGTH | SUMMED},
    {LKS_OP_SUM, "1x?", TO_24 | SUMMED},
    {LKS_OP_SUM, "?x2", AT_16 | SUMMED},
    {LKS_OP_SUM_SQUARES, "?", TO_24 | BELOW_24 | SUMMED},
    {LKS_OP_ADAMW, "?", TO_24 | BELOW_24}};
/* clang-format on */

/* Beyond this, whole numbers would no longer sum exactly in float32. */
enum { MOST_COUNTED = 1 << 21 };

static const variant at_the_edges = {
    "edges", "{'*':{'values':'counts'},'x':{'values':'edges'},"
             "'dy':{'values':'edges','scale':'0x1p-20'},'gradient':{'values':'zeros'}}"};
static const variant at_edge_positions = {
    "edges", "{'x':{'values':'edges','axis':1},'dy':{'values':'edges','axis':1,'scale':'0x1p-20'},"
             "'gradient':{'values':'zeros'}}"};

/* `uneven` extents leave a partial tile, and there a lost term matters more than rounding. */
static void add_extent(generator *g, const struct sweep *sweep, int extent, unsigned types,
                       bool uneven, unsigned flags)
{
    char size[64];
    const int before = (int)strcspn(sweep->size, "?");
    (void)snprintf(size, sizeof size, "%.*s%d%s", before, sweep->size, extent,
                   sweep->size + before + 1);
    sized row = {sweep->op, size, types, uneven && *sweep->size == '2' ? RAGGED : ALL_LIVE};
    if ((sweep->kinds & SUMMED) && uneven) {
        /* The sum of squares spreads a short vector over a long one (CNF-35). */
        if (extent <= MOST_COUNTED || sweep->op == LKS_OP_SUM_SQUARES)
            row.changed = &counted;
        else
            row.changed = before == 2 ? &at_edge_positions : &at_the_edges;
    }
    row.flags = flags;
    add_sized(g, row);
}

/* A model's extent comes in both types. Its partial tiles, of whole vectors or not, and the other
 * extents take the types in turn, but the last of a list has both. */
static void add_list(generator *g, const struct sweep *sweep, const struct list *list)
{
    for (int i = 0; list->extents[i]; i++) {
        const int extent = list->extents[i];
        const bool last = !list->extents[i + 1];
        const unsigned types = last ? BOTH_TYPES : i % 2 ? F32 : BF16;
        /* A fused operation shares its loops with its main part, and gets fewer partial tiles. */
        const bool fused = list->kind < AT_20 ? last || i % 4 == 0 : sweep->op == LKS_OP_ADAMW;
        const unsigned flags = fused ? 0 : NOT_FUSED;
        if (list->kind == ALIGNED) {
            add_extent(g, sweep, extent, BOTH_TYPES, false, 0);
            continue;
        }
        if (list->kind >= AT_16) {
            const unsigned cheaper = (sweep - sweeps) % 2 ? F32 : BF16;
            add_extent(g, sweep, extent, list->kind >= BELOW_24 ? cheaper : types, true, flags);
            continue;
        }
        add_extent(g, sweep, extent, BOTH_TYPES, false, 0);
        if (last || i / 2 % 2 == 0)
            add_extent(g, sweep, extent + 8, types, true, flags);
        if (last || i / 2 % 2 == 1)
            add_extent(g, sweep, extent + 3, types, true, flags);
    }
}

void add_swept_sizes(generator *g)
{
    for (const struct sweep *sweep = sweeps; sweep < sweeps + LKS_COUNT(sweeps); sweep++) {
        for (const struct list *list = lists; list < lists + LKS_COUNT(lists); list++) {
            if (sweep->kinds & (list->kind == ALIGNED ? WIDTH : list->kind))
                add_list(g, sweep, list);
        }
    }
}
