/* Each operation as published models launch it: all their widths, heads and options together, on as
 * many positions as a case can afford. A library chooses its kernel by all of these at once. */
#include "sized.h"

#include <inttypes.h>

typedef struct model {
    int64_t hidden, feed_forward, key_heads, group, head_size, vocabulary;
    int64_t rows, tail; /* a row's positions are whole tiles, and this many more */
    liveness lengths;
    unsigned type;
    bool other_options; /* a bias, a padding id, no addend, and a trained model's values */
} model;

/* clang-format off */
static const model models[] = {
    {576, 1536, 3, 3, 64, 49152, 4, 79, UNEVEN, BF16},            /* SmolLM2 135M */
    {768, 3072, 12, 1, 64, 50257, 2, 0, ALL_LIVE, F32, true},     /* GPT-2 */
    {896, 4864, 2, 7, 64, 151936, 2, 0, UNEVEN, BF16, true},      /* Qwen2.5 0.5B */
    {1536, 8960, 2, 6, 128, 151936, 1, 37, ALL_LIVE, BF16, true}, /* Qwen2.5 1.5B */
    {2048, 8192, 8, 4, 64, 128256, 2, 0, ALL_LIVE, BF16},         /* Llama 3.2 1B */
    {2048, 16384, 1, 8, 256, 256000, 1, 8, RAGGED, BF16, true},   /* Gemma 2B */
    {3072, 8192, 32, 1, 96, 32064, 3, 127, RAGGED, BF16},         /* Phi-3 mini */
    {3584, 18944, 4, 7, 128, 152064, 3, 1, UNEVEN, BF16, true},   /* Qwen2.5 7B */
    {4096, 11008, 32, 1, 128, 32000, 1, 0, ALL_LIVE, F32},        /* Llama 2 7B */
    {4096, 14336, 8, 4, 128, 128256, 1, 0, ALL_LIVE, BF16},       /* Llama 3 8B */
    {5120, 27648, 8, 5, 128, 152064, 2, 72, RAGGED, BF16},        /* Qwen2.5 32B */
    {8192, 28672, 8, 8, 128, 128256, 2, 0, UNEVEN, BF16, true},   /* Llama 3 70B */
    {16384, 53248, 8, 16, 128, 128256, 1, 64, ALL_LIVE, BF16}};   /* Llama 3 405B */

/* clang-format on */

/* What one case may take: elements of an operand, multiply-adds of a product, and attention's
 * scores times the head size. */
#define ELEMENTS ((int64_t)1 << 23)
#define MULTIPLY_ADDS ((int64_t)1 << 31)
#define SCORE_TERMS ((int64_t)1 << 28)

enum { TILE = 128, MOST_TOKENS = 8192, LEAST_LOGITS = 384 };

/* `rest` is the size after the rows and positions, of which there are about `tokens` in all. */
LKS_PRINTF(5)
static void add_launch(generator *g, const model *m, int64_t tokens, const variant *changed,
                       const char *rest, ...)
{
    const int64_t tiles = lks_max(lks_min(tokens, MOST_TOKENS) / m->rows / TILE, 1);
    char size[96];
    const int used =
        snprintf(size, sizeof size, "%" PRId64 "x%" PRId64 "x", m->rows, tiles * TILE + m->tail);
    va_list arguments;
    va_start(arguments, rest);
    (void)vsnprintf(size + used, sizeof size - (size_t)used, rest, arguments);
    va_end(arguments);
    add_sized(g, (sized){section_op(g), size, m->type, m->lengths, changed, ONLY_FAST});
}

static void add_product(generator *g, const model *m, int64_t inputs, int64_t outputs,
                        const variant *changed)
{
    const int64_t tokens = MULTIPLY_ADDS / inputs / outputs;
    if (tokens >= m->rows * (TILE + m->tail))
        add_launch(g, m, tokens, changed, "%" PRId64 "x%" PRId64, inputs, outputs);
}

/* Those of the weights, alone and merged (NUM-73), that leave room for a tile of positions. */
static void add_products(generator *g, const model *m)
{
    const int64_t keys = m->key_heads * m->head_size, queries = keys * m->group;
    const bool biased = m->other_options && section_op(g) == LKS_OP_LINEAR;
    add_product(g, m, m->hidden, keys, biased ? &with_bias : &twice);
    add_product(g, m, m->hidden, biased ? queries : queries + 2 * keys, biased ? &with_bias : NULL);
    add_product(g, m, m->hidden, 2 * m->feed_forward, NULL);
    add_product(g, m, m->feed_forward, m->hidden, NULL);
}

static void add_attention(generator *g, const model *m)
{
    const int64_t key_heads = lks_min(m->key_heads, lks_max(8 / m->group, 2));
    const int64_t width = key_heads * m->group * m->head_size;
    int64_t positions = TILE;
    while (m->rows * positions * positions / 2 * width < SCORE_TERMS)
        positions += TILE;
    add_launch(g, m, m->rows * positions, m->other_options ? &sink : &twice,
               "%" PRId64 "x%" PRId64 "x%" PRId64, key_heads, m->group, m->head_size);
}

static void add_embedding(generator *g, const model *m)
{
    const bool sums = section_op(g) == LKS_OP_EMBEDDING_GRAD_WEIGHT;
    const variant *changed = m->other_options ? &padded : &twice;
    add_launch(g, m, 2 * ELEMENTS / m->hidden, sums ? changed : NULL, "%" PRId64 "x%" PRId64,
               m->hidden, lks_min(m->vocabulary, ELEMENTS / m->hidden));
}

static void add_model(generator *g, const model *m, lks_op op)
{
    const int64_t heads = m->key_heads * m->group, tokens = ELEMENTS / m->hidden;
    switch (op) {
    case LKS_OP_LINEAR:
    case LKS_OP_LINEAR_GRAD_INPUT:
    case LKS_OP_LINEAR_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_WEIGHT_SET:
        add_products(g, m);
        break;
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
        add_attention(g, m);
        break;
    case LKS_OP_EMBEDDING:
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
        add_embedding(g, m);
        break;
    case LKS_OP_LINEAR_GRAD_BIAS:
    case LKS_OP_RMSNORM_GRAD_WEIGHT:
        add_launch(g, m, tokens, &twice, "%" PRId64, m->hidden);
        break;
    case LKS_OP_RMSNORM:
    case LKS_OP_ADD_RMSNORM:
    case LKS_OP_RMSNORM_GRAD_INPUT:
        add_launch(g, m, tokens, NULL, "%" PRId64, m->hidden);
        break;
    case LKS_OP_RMSNORM_GRAD:
        add_launch(g, m, 3 * tokens, m->other_options ? &others : NULL, "%" PRId64, m->hidden);
        break;
    case LKS_OP_ROTARY:
        add_launch(g, m, tokens, m->other_options ? &backwards : NULL, "%" PRId64 "x%" PRId64,
                   heads, m->head_size);
        break;
    case LKS_OP_ROTARY_SPLIT:
    case LKS_OP_ROTARY_SPLIT_GRAD:
        add_launch(g, m, tokens, NULL, "%" PRId64 "x%" PRId64 "x%" PRId64, m->key_heads, m->group,
                   m->head_size);
        break;
    case LKS_OP_SWIGLU:
    case LKS_OP_SWIGLU_GRAD:
    case LKS_OP_SWIGLU_PACKED:
    case LKS_OP_SWIGLU_PACKED_GRAD:
        add_launch(g, m, ELEMENTS / m->feed_forward, NULL, "%" PRId64, m->feed_forward);
        break;
    case LKS_OP_CROSS_ENTROPY:
        add_launch(g, m, m->vocabulary < 1 << 17 ? LEAST_LOGITS : 0,
                   m->other_options ? &confident : NULL, "%" PRId64, m->vocabulary);
        break;
    default:
        break;
    }
}

/* Float atomics would show here, in the sums that the rows above do not repeat. */
static const sized repeated[] = {
    {LKS_OP_RMSNORM_GRAD, "2x1024x1024", BF16, ALL_LIVE, &twice},
    {LKS_OP_RMSNORM, "1x259x16384", F32, ALL_LIVE, &twice},
    {LKS_OP_LINEAR, "1x128x14336x128", F32, ALL_LIVE, &twice},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x128x128x128256", BF16, ALL_LIVE, &twice},
    {LKS_OP_ATTENTION_GRAD, "1x2048x1x2x128", BF16, ALL_LIVE, &twice},
    {LKS_OP_CROSS_ENTROPY, "1x33x128256", BF16, ALL_LIVE, &twice},
    {LKS_OP_SUM, "8x32768", F32, ALL_LIVE, &twice},
    {LKS_OP_SUM_SQUARES, "16781321", F32, ALL_LIVE, &twice}};

void add_model_sizes(generator *g)
{
    for (size_t i = 0; i < LKS_COUNT(models); i++)
        add_model(g, &models[i], section_op(g));
    for (size_t i = 0; i < LKS_COUNT(repeated); i++) {
        sized row = repeated[i];
        row.types = BOTH_TYPES;
        row.flags = ONLY_FAST | NOT_FUSED;
        add_sized(g, row);
    }
}
