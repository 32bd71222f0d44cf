/* One real size of each operation, and on it the values that training brings and small tests do
 * not. */
#include "sized.h"

#include <lockstep/operations.h>
#include <string.h>

/* clang-format off */
static const char *const real_sizes[LKS_OP_END] = {
    [LKS_OP_FILL] = "576x1536", [LKS_OP_CONVERT] = "576x1536", [LKS_OP_ACCUMULATE] = "576x1536",
    [LKS_OP_RANDOM_NORMAL] = "576x1536", [LKS_OP_ADD] = "2x33x4096", [LKS_OP_MULTIPLY] = "2x33x4096",
    [LKS_OP_EMBEDDING] = "2x67x64x49152", [LKS_OP_EMBEDDING_GRAD_WEIGHT] = "2x1030x24x32000",
    [LKS_OP_LINEAR] = "2x68x576x192", [LKS_OP_LINEAR_GRAD_INPUT] = "2x68x192x576",
    [LKS_OP_LINEAR_GRAD_WEIGHT] = "2x132x576x192", [LKS_OP_LINEAR_GRAD_BIAS] = "2x1030x896",
    [LKS_OP_RMSNORM] = "2x9x4096", [LKS_OP_RMSNORM_GRAD_INPUT] = "2x9x4096",
    [LKS_OP_RMSNORM_GRAD_WEIGHT] = "2x67x4096", [LKS_OP_ROTARY] = "2x35x32x128",
    [LKS_OP_ATTENTION] = "2x133x1x4x128", [LKS_OP_ATTENTION_GRAD] = "2x133x1x4x64",
    [LKS_OP_SWIGLU] = "2x3x14336", [LKS_OP_SWIGLU_GRAD] = "2x3x14336",
    [LKS_OP_CROSS_ENTROPY] = "2x3x49152", [LKS_OP_SUM] = "8x2048", [LKS_OP_SUM_SQUARES] = "576x192",
    [LKS_OP_ADAMW] = "576x192", [LKS_OP_CLIP_FACTOR] = "3", [LKS_OP_ADAMW_CLIPPED] = "576x192",
    [LKS_OP_LINEAR_GRAD_WEIGHT_SET] = "2x132x576x192", [LKS_OP_ADD_RMSNORM] = "2x9x4096",
    [LKS_OP_RMSNORM_GRAD] = "2x9x4096", [LKS_OP_ROTARY_SPLIT] = "2x9x8x4x128",
    [LKS_OP_ROTARY_SPLIT_GRAD] = "2x9x8x4x128", [LKS_OP_SWIGLU_PACKED] = "2x3x14336",
    [LKS_OP_SWIGLU_PACKED_GRAD] = "2x3x14336", [LKS_OP_LOCAL_ATTENTION] = "2x133x1x2x128x24",
    [LKS_OP_LOCAL_ATTENTION_GRAD] = "2x133x1x2x64x24", [LKS_OP_ROTARY_AT] = "2x9x32x128x256",
    [LKS_OP_HEAD_RMSNORM] = "2x9x32x128", [LKS_OP_HEAD_RMSNORM_GRAD_INPUT] = "2x9x32x128",
    [LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT] = "2x35x16x128"};

/* Over 2^20 elements, where a port has other kernels again. A fused operation that has none here has
 * its main part's. */
static const char *const large_sizes[LKS_OP_END] = {
    [LKS_OP_ADD] = "2x259x4096", [LKS_OP_MULTIPLY] = "2x259x4096", [LKS_OP_EMBEDDING] = "2x2051x512x32000",
    [LKS_OP_EMBEDDING_GRAD_WEIGHT] = "2x2051x512x32000", [LKS_OP_LINEAR] = "2x256x1024x1024",
    [LKS_OP_LINEAR_GRAD_INPUT] = "2x256x1024x1024", [LKS_OP_LINEAR_GRAD_WEIGHT] = "2x256x1024x1024",
    [LKS_OP_LINEAR_GRAD_BIAS] = "2x259x4096", [LKS_OP_RMSNORM] = "2x259x4096",
    [LKS_OP_RMSNORM_GRAD_INPUT] = "2x259x4096", [LKS_OP_RMSNORM_GRAD_WEIGHT] = "2x133x4096",
    [LKS_OP_ROTARY] = "2x259x32x128", [LKS_OP_ATTENTION] = "1x1030x1x2x128", [LKS_OP_ATTENTION_GRAD] = "1x520x1x1x128",
    [LKS_OP_SWIGLU] = "2x133x14336", [LKS_OP_SWIGLU_GRAD] = "2x133x14336", [LKS_OP_CROSS_ENTROPY] = "2x67x32000",
    [LKS_OP_ADAMW] = "1027x4096", [LKS_OP_ROTARY_SPLIT] = "2x259x8x4x128", [LKS_OP_ROTARY_SPLIT_GRAD] = "2x259x8x4x128"};

#define OPERAND(name, json) "{'" name "':" json "}"
#define ADAMW_STATE(gradient, first, second)                                                       \
    "{'gradient':{'scale':" gradient "},'first_moment':{'scale':" first "},"                       \
    "'second_moment':{'scale':" second "}}"

/* A variant is for the operations that have an operand named `with`. */
static const struct values {
    const char *with;
    variant changed;
} values[] = {
    /* Gradients are small, and activations may be far beyond the range of fp16. */
    {"dy", {"small_dy", "{'dy':{'scale':1e-8},'gradient':{'scale':1e-8},'addend':{'scale':1e-8}}"}},
    {"dy", {"from_zero", "{'gradient':{'values':'zeros'},'dy':{'mean':1e-6}}"}},
    {"x", {"large_x", "{'x':{'values':'normal','scale':3e5},'rstd':{'scale':1e-6,'mean':3e-6}}"}},
    {"x", {"small_x", "{'x':{'values':'normal','scale':1e-8},'dy':{'scale':0.1}}"}},
    {"x", {"one_sign", "{'x':{'values':'normal','mean':3},'weight':{'mean':0.05}}"}},
    {"weight", {"large_weight", OPERAND("weight", "{'values':'normal','scale':3e5}")}},
    {"weight", {"small_weight", OPERAND("weight", "{'values':'normal','scale':1e-8}")}},
    {"a", {"wide", OPERAND("*", "{'values':'wide'}")}},
    {"table", {"wide", "{'*':{'values':'wide'},'table':{}}"}},
    {"up", {"large_gate", "{'gate':{'scale':40},'up':{'scale':3e5}}"}},
    {"up", {"small_gate", "{'gate':{'scale':1e-5},'up':{'scale':1e-3}}"}},
    {"gate_up", {"large_gate", OPERAND("gate_up", "{'scale':40}")}},
    {"ids", {"one_id", OPERAND("ids", "{'values':'zeros'}")}},
    {"ids", {"uniform_ids", OPERAND("ids", "{'values':'ids'}")}},
    {"labels", {"large_logits", OPERAND("logits", "{'scale':12}")}},
    {"labels", {"high_logits", OPERAND("logits", "{'mean':200}")}},
    {"labels", {"low_logits", OPERAND("logits", "{'mean':-200}")}},
    {"labels", {"flat_logits", OPERAND("logits", "{'values':'normal','scale':0.1}")}},
    {"labels", {"first_label", OPERAND("labels", "{'values':'zeros'}")}},
    {"labels", {"unit_seed", .fields = "{'real':[1]}"}},
    {"status", {"status_kept", OPERAND("status", "{'values':'bits'}"), .rules = "PORT-14"}},
    {"first moment", {"small_state", ADAMW_STATE("1e-8", "3e-9", "1e-16")}},
    {"first moment", {"tiny_state", ADAMW_STATE("1e-11", "3e-12", "1e-22")}},
    {"first moment", {"large_state", ADAMW_STATE("1e-2", "3e-3", "1e-4")}},
    {"first moment", {"spike", ADAMW_STATE("100", "1e-6", "1e-12")}},
    {"first moment", {"no_gradient", OPERAND("gradient", "{'values':'zeros'}")}},
    {"first moment", {"first_step", "{'first_moment':{'values':'zeros'},'second_moment':{'values':'zeros'}}",
                      "{'real':[1,0.99997,0.1,0.999,0.001,3e-3,0.0316227766,1e-8]}"}},
    {"first moment", {"late_step", .fields = "{'real':[1,0.9999999,0.1,0.999,0.001,1e-6,0.9999,1e-8]}"}},
    {"first moment", {"clipped_hard", .fields = "{'real':[1e-3,1,0.1,0.95,0.05,3e-4,1,1e-15]}"}},
    {"stats", {"high_scores", "{'q':{'scale':4},'k':{'scale':4}}"}},
    {"stats", {"low_scores", "{'q':{'values':'normal','mean':4},'k':{'values':'normal','mean':-4}}"}},
    {"stats", {"far_scores", "{'q':{'values':'normal','mean':48},'k':{'values':'normal','scale':0.05,'mean':-48}}"}},
    {"stats", {"random_scores", "{'q':{'values':'outliers','scale':0.5},'k':{'values':'normal','scale':2}}"}},
    {"stats", {"large_v", OPERAND("v", "{'scale':3e5}")}},
    {"stats", {"small_v", OPERAND("v", "{'values':'normal','scale':1e-8}")}},
    {"stats", {"large_q", "{'q':{'scale':3e5},'k':{'scale':2e-6}}"}},
    {"stats", {"large_k", "{'q':{'scale':2e-6},'k':{'scale':3e5}}"}},
    {"do", {"small_do", OPERAND("do", "{'scale':1e-9}")}},
    {"do", {"large_do", OPERAND("do", "{'scale':3e5}")}},
    /* Factors so near 1 that a kernel might take them for it, yet further than any tolerance. */
    {"first moment", {"near_one", "{'factor':{'mean':'0x1.fffep-1'}}",
                      "{'real':['0x1.fffep-1','0x1.ffffep-1',0.1,0.95,0.05,1e-5,1,1e-8]}"}},
    {"first moment", {"nearly_corrected", .fields = "{'real':[1,0.999998,0.1,0.9999,1e-4,2e-2,'0x1.fffp-1',1e-8]}"}},
    /* Positions without a label have no gradient, and a kernel may skip what is all zeros. */
    {"dy", {"no_dy", OPERAND("dy", "{'values':'zeros'}")}},
    {"do", {"no_do", OPERAND("do", "{'values':'zeros'}")}},
    {"labels", {"no_labels", OPERAND("labels", "{'run':1,'run_value':-100}")}},
    {"stats", {"level_scores", OPERAND("q", "{'values':'zeros'}"), .rules = "NUM-76"}}};

static const variant limited = {"limit", NULL, "{'whole':[3000000000,-1]}", "NUM-20", EXACT};

static const variant large_dy = {"large_dy", "{'dy':{'scale':3e5},'x':{'values':'normal','scale':1e-7}}"};
static const variant flat = {"flat", "{'q':{'values':'normal','scale':0.3},'do':{'mean':1e-6}}"};
static const variant high = {"high_scores", "{'q':{'scale':6},'k':{'scale':6}}"};
static const variant wide = {"wide", OPERAND("*", "{'values':'wide'}")};
static const variant small = {"small", OPERAND("gradient", "{'scale':1e-9}")};
static const variant large = {"large", OPERAND("gradient", "{'scale':300}")};
static const variant one_sign = {"one_sign", "{'x':{'values':'normal','mean':3},'dy':{'mean':3e-6},"
                                             "'weight':{'mean':0.06}}"};
static const variant near_epsilon = {"near_epsilon", OPERAND("*", "{'values':'normal','scale':1e-3}"),
                                     "{'real':[1e-6]}"};
static const variant padding_id = {"padding_id", .fields = "{'whole':[576460752303423487,128255]}"};
static const variant bad_ids = {"bad_ids", "{'ids':{'values':'bad_ids'},'labels':{'values':'bad_ids'}}",
                                .rules = "PORT-14"};

/* Long runs of one value, as data has them: unseen tokens' gradients, a prompt's labels and the
 * gradients of its positions, and a token that fills most of a batch. */
#define PERIOD "'period':[65521]"
static const variant unseen_tokens = {"runs", "{'*':{" PERIOD "},'copy':{" PERIOD "},'factor':{},"
                                              "'gradient':{" PERIOD ",'run':20000}}"};
#define LOGITS "{'period':[1,131,32000]}"
static const variant prompts = {"runs", "{'logits':" LOGITS ",'dlogits':" LOGITS ",'losses':{'period':[1,131,1]},"
                                        "'labels':{'period':[1,131,1],'axis':1,'run':128,'run_value':-100}}"};
static const variant idle = {"runs", "{'dy':{'axis':1,'run':1100},'ids':{'axis':1,'run':700,'run_value':13}}"};
static const variant idle_queries = {"runs", OPERAND("do", "{'axis':1,'run':260}")};
/* Contributions of a few units (NUM-20). */
static const variant few_units = {"few_units", OPERAND("dy", "{'scale':1e-12}"), NULL, "NUM-20", EXACT};

/* Each id comes again when a count of rows, blocks or positions wraps. */
#define RECURRING(count) {"recurring", OPERAND("ids", "{'values':'ascending','bound':1,'cycle':" #count "}")}
static const variant after_2_to_8 = RECURRING(256), after_2_to_16 = RECURRING(65536);

static const variant halfway = {"halfway", OPERAND("x", "{'values':'halfway'}"), .rules = "NUM-3"};

static const sized particular[] = {
    {LKS_OP_CONVERT, "16781321", BF16, ALL_LIVE, &halfway},
    {LKS_OP_CONVERT, "16781312", BF16 | WIDENED, ALL_LIVE, &wide},
    {LKS_OP_ACCUMULATE, "16781312", F32, ALL_LIVE, &wide},
    {LKS_OP_SUM_SQUARES, "16781312", F32, ALL_LIVE, &small},
    {LKS_OP_SUM_SQUARES, "16781312", F32, ALL_LIVE, &large},
    {LKS_OP_ADAMW, "4206592", BF16, ALL_LIVE, &unseen_tokens},
    {LKS_OP_CROSS_ENTROPY, "1x300x32000", BF16, ALL_LIVE, &prompts},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x4099x512x32000", BF16, ALL_LIVE, &idle},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x2304x256x256", BF16, ALL_LIVE, &idle},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "2x2304x256", BF16, ALL_LIVE, &idle},
    {LKS_OP_ATTENTION_GRAD, "1x1030x1x1x64", BF16, ALL_LIVE, &idle_queries},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x128x1024x1024", BOTH_TYPES, ALL_LIVE, &few_units},
    /* Sums over thousands of keys, or of terms of one sign, where a narrow accumulator stalls. */
    {LKS_OP_ATTENTION, "1x2100x1x1x16", BOTH_TYPES, ALL_LIVE, &flat},
    {LKS_OP_ATTENTION, "1x1030x1x1x32", BOTH_TYPES, ALL_LIVE, &high},
    {LKS_OP_ATTENTION_GRAD, "1x2100x1x1x16", BOTH_TYPES, ALL_LIVE, &flat},
    {LKS_OP_ATTENTION_GRAD, "1x1030x1x1x32", BOTH_TYPES, ALL_LIVE, &high},
    {LKS_OP_LINEAR, "1x5x14336x8", BOTH_TYPES, ALL_LIVE, &one_sign},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x5x8x14336", BOTH_TYPES, ALL_LIVE, &one_sign},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x8192x8x3", BOTH_TYPES, ALL_LIVE, &one_sign},
    {LKS_OP_LINEAR_GRAD_BIAS, "2x8192x8", BOTH_TYPES, ALL_LIVE, &one_sign},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "2x8192x8", BOTH_TYPES, ALL_LIVE, &one_sign},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x8192x8x5", BOTH_TYPES, ALL_LIVE, &one_sign},
    {LKS_OP_CONVERT, "65545", BOTH_TYPES | WIDENED, ALL_LIVE, &wide},
    {LKS_OP_ACCUMULATE, "65545", F32, ALL_LIVE, &wide},
    {LKS_OP_SUM_SQUARES, "4099", F32, ALL_LIVE, &small},
    {LKS_OP_SUM_SQUARES, "4099", F32, ALL_LIVE, &large},
    {LKS_OP_RMSNORM, "2x9x4096", BOTH_TYPES, ALL_LIVE, &near_epsilon},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x67x2x128256", BOTH_TYPES, ALL_LIVE, &padding_id},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x67x2x128256", BOTH_TYPES, ALL_LIVE, &bad_ids},
    {LKS_OP_EMBEDDING, "2x67x2x128256", BOTH_TYPES, ALL_LIVE, &bad_ids},
    {LKS_OP_CROSS_ENTROPY, "1x7x65545", BOTH_TYPES, ALL_LIVE, &bad_ids},
    {LKS_OP_CROSS_ENTROPY, "2x3x128256", BOTH_TYPES, RAGGED, &others},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "300x1x64x32000", BF16, ALL_LIVE, &after_2_to_8},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "66000x1x8x128256", BF16, ALL_LIVE, &after_2_to_16},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x66000x8x128256", BF16, ALL_LIVE, &after_2_to_16},
    /* What only a trained model has. */
    {LKS_OP_CROSS_ENTROPY, "2x33x1027", BOTH_TYPES, RAGGED, &confident},
    {LKS_OP_CROSS_ENTROPY, "1x11x32000", BOTH_TYPES, ALL_LIVE, &confident},
    {LKS_OP_CROSS_ENTROPY, "1x11x128256", BOTH_TYPES, ALL_LIVE, &confident},
    {LKS_OP_ATTENTION, "1x1030x1x1x64", BOTH_TYPES, ALL_LIVE, &sink},
    {LKS_OP_ATTENTION_GRAD, "1x1030x1x1x64", BOTH_TYPES, ALL_LIVE, &sink}};
/* clang-format on */

static bool reads(lks_op op, const char *name)
{
    const lks_operation *operation = lks_operation_of(op);
    for (uint32_t i = 0; i < lks_operation_operand_count(operation); i++) {
        /* The stats stand for attention, which writes them. */
        if (strcmp(operation->operands[i].name, name) == 0)
            return operation->operands[i].access != LKS_WRITE || strcmp(name, "stats") == 0;
    }
    return false;
}

const variant *training_values_of(lks_op op, int64_t index)
{
    for (size_t i = 0; i < LKS_COUNT(values); i++) {
        if (reads(op, values[i].with) && index-- == 0)
            return &values[i].changed;
    }
    return NULL;
}

const char *real_size(lks_op op)
{
    return real_sizes[op] ? real_sizes[op] : real_sizes[LKS_OP_ADD];
}

/* A kernel for large sizes meets the same values. */
static void add_large(generator *g, const variant *changed, unsigned types, unsigned flags)
{
    for (lks_op op = LKS_OP_FILL; lks_operation_of(op); op++) {
        if (large_sizes[op])
            add_sized(g, (sized){op, large_sizes[op], types, ALL_LIVE, changed, flags});
    }
}

void add_training_values(generator *g)
{
    const lks_op op = section_op(g);
    add_sized(g, (sized){op, real_size(op), BOTH_TYPES, RAGGED, NULL, QUICK});
    for (size_t i = 0; i < LKS_COUNT(values); i++) {
        if (!reads(op, values[i].with))
            continue;
        add_sized(g, (sized){op, real_size(op), BOTH_TYPES, i % 2 ? RAGGED : ALL_LIVE,
                             &values[i].changed});
        add_large(g, &values[i].changed, BF16, ONLY_FAST);
    }
    /* A kernel for large sizes must keep the exact rules too. */
    for (size_t i = 0; i < HARD_VALUES - 2; i++)
        add_sized(g, (sized){op, real_size(op), i % 2 ? F32 : BOTH_TYPES, RAGGED, &hard_values[i]});
    add_large(g, &hard_values[0], BOTH_TYPES, 0);
    if (lks_operation_of(op)->flags & LKS_TAKES_LIMIT)
        add_sized(g, (sized){op, real_size(op), BOTH_TYPES, RAGGED, &limited});
    /* A sum of dy alone would pass the range of an exact gradient. */
    if (reads(op, "dy") && (reads(op, "x") || !reads(op, "gradient")))
        add_sized(g, (sized){op, real_size(op), BOTH_TYPES, ALL_LIVE, &large_dy});
    add_sized_rows(g, particular, LKS_COUNT(particular));
}
