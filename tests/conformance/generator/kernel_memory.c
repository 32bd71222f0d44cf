/* Cases about where operands lie: at odd addresses, far into a buffer, across more bytes than 32
 * bits count, and where other values lay a launch ago. None needs 7 GiB of a device. */
#include "sized.h"

/* clang-format off */
static const variant placements[] = {
    {"shifted", .fields = "{'shift':1}", .rules = "NUM-46"},
    {"across_2g", .fields = "{'offset':2147479552}", .rules = "PORT-9 CNF-37"},
    {"across_4g", .fields = "{'offset':4294963200}", .rules = "PORT-9 CNF-37"},
    {"beyond_6g", .fields = "{'offset':6442455040}", .rules = "PORT-9 CNF-37"}};

static const variant by_copy = {"reused", .fields = "{'reuse':'copy'}", .rules = "NUM-46 CNF-38"};
static const variant by_launch = {"rewritten", .fields = "{'reuse':'launch'}", .rules = "NUM-46 CNF-38"};

/* Weights and tables that are large enough for a port to keep them packed. */
static const sized kept[] = {
    {LKS_OP_LINEAR, "1x136x1024x1024", BOTH_TYPES}, {LKS_OP_LINEAR, "1x2x4096x4104", BOTH_TYPES},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x136x1024x1024", BF16}, {LKS_OP_LINEAR_GRAD_INPUT, "1x2x4096x4104", BOTH_TYPES},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1030x1024x40", BOTH_TYPES},
    {LKS_OP_EMBEDDING, "1x1030x8192x131", BF16},
    {LKS_OP_CONVERT, "4096x4104", BF16}, {LKS_OP_ROTARY, "1x8192x1x128", BF16},
    {LKS_OP_ATTENTION, "1x1030x1x1x64", BF16}, {LKS_OP_ATTENTION_GRAD, "1x1030x1x1x32", BF16}};

static const variant sampled = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36"};
static const variant sampled_exact = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36", EXACT};
static const variant sampled_fast = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36", FAST};
static const variant losses_alone = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36",
                                     .other_options = true};
static const variant cleared = {"zero", .fields = "{'sampled':true,'real':[0],'whole':[0]}", .rules = "CNF-36"};
static const variant exact = {.profiles = EXACT};
static const variant fast = {.profiles = FAST};
static const variant counted_fast = {"counted", "{'gradient':{'values':'counts','scale':'0x1p-20'}}",
                                     .rules = "CNF-35", FAST};

/* Where one operand is large, it has over 2^31 elements and 2^32 bytes. Where two or three are, each
 * has over 2^31 bytes. */
static const sized huge[] = {
    {LKS_OP_FILL, "4294971401", U8, ALL_LIVE, &sampled},
    {LKS_OP_FILL, "2147487753", BF16, ALL_LIVE, &sampled},
    {LKS_OP_FILL, "1073745929", F32, ALL_LIVE, &cleared},
    {LKS_OP_FILL, "536875017", I64, ALL_LIVE, &cleared},
    {LKS_OP_CONVERT, "2147487753", U8, ALL_LIVE, &sampled},
    {LKS_OP_CONVERT, "1073745929", BF16, ALL_LIVE, &sampled},
    {LKS_OP_ACCUMULATE, "536875017", F32, ALL_LIVE, &sampled_fast},
    {LKS_OP_ACCUMULATE, "268439561", I64, ALL_LIVE, &sampled},
    {LKS_OP_ADD, "1x32777x16384", F32, ALL_LIVE, &sampled},
    {LKS_OP_MULTIPLY, "1x32777x16384", F32, ALL_LIVE, &sampled},
    {LKS_OP_EMBEDDING, "1x67x16384x131101", BF16},
    {LKS_OP_EMBEDDING, "9x16400x16384x19", BF16, SHORT, &sampled},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x67x4200x128256", BF16, ALL_LIVE, &exact},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x67x8400x128256", BF16, ALL_LIVE, &fast},
    {LKS_OP_LINEAR, "1x16750x1x128256", BF16, ALL_LIVE, &sampled},
    {LKS_OP_LINEAR, "1x1x16384x131101", BF16},
    {LKS_OP_LINEAR, "1x40400x53248x1", BF16, ALL_LIVE, &sampled},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x16750x1x128256", BF16, ALL_LIVE, &sampled},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "9x2100x1x128256", BF16, SHORT, &sampled},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1x4200x128256", BF16, ALL_LIVE, &exact},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1x8400x128256", BF16, ALL_LIVE, &fast},
    {LKS_OP_LINEAR_GRAD_BIAS, "9x16400x16384", BF16, SHORT, &sampled},
    {LKS_OP_RMSNORM, "1x32777x16384", F32, ALL_LIVE, &sampled},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x32777x16384", F32, ALL_LIVE, &sampled},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "9x8200x16384", BF16, SHORT, &sampled},
    {LKS_OP_ROTARY, "1x32777x128x128", F32, ALL_LIVE, &sampled},
    {LKS_OP_ATTENTION, "9x8200x8x16x128", BF16, SHORT, &sampled},
    {LKS_OP_SWIGLU, "1x10100x53248", F32, ALL_LIVE, &sampled},
    {LKS_OP_CROSS_ENTROPY, "9x2100x128256", BF16, SHORT, &losses_alone},
    {LKS_OP_CROSS_ENTROPY, "9x1050x128256", BF16, SHORT, &sampled},
    {LKS_OP_SUM_SQUARES, "536875017", F32, ALL_LIVE, &exact},
    {LKS_OP_SUM_SQUARES, "1073745929", F32, ALL_LIVE, &counted_fast},
    {LKS_OP_SWIGLU_PACKED, "1x10100x53248", BF16, ALL_LIVE, &sampled},
    {LKS_OP_ADAMW_CLIPPED, "268439561", BF16, ALL_LIVE, &sampled_exact},
    {LKS_OP_ADAMW, "268439561", F32, ALL_LIVE, &sampled_exact}};
/* clang-format on */

void add_memory_cases(generator *g)
{
    const lks_op op = section_op(g);
    for (size_t i = 0; i < LKS_COUNT(placements); i++)
        add_sized(g, (sized){op, real_size(op), BOTH_TYPES, RAGGED, &placements[i]});
    add_sized(g, (sized){op, real_size(op), BOTH_TYPES, RAGGED, &by_copy});
    add_sized(g, (sized){op, real_size(op), BOTH_TYPES, ALL_LIVE, &by_launch});
    for (size_t i = 0; i < LKS_COUNT(kept); i++) {
        sized row = kept[i];
        row.changed = &by_copy;
        add_sized(g, row);
        row.changed = &by_launch;
        add_sized(g, row);
    }
}

/* They run one after another, so that a host whose fresh pages are dear pays for them once. */
void make_gigabyte_cases(generator *g)
{
    begin_section(g, "numerics/gigabytes");
    for (size_t i = 0; i < LKS_COUNT(huge); i++)
        add_sized_anywhere(g, huge[i]);
}
