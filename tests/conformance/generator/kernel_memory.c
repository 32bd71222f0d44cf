/* Cases about where operands lie: at odd addresses, far into a buffer, across more bytes than 32
 * bits count, and where other values lay a launch ago. */
#include "kinds/kernel_describe.h"
#include "sized.h"

#include <lockstep/operations.h>
#include <string.h>

/* clang-format off */
static const variant placements[] = {
    {"shifted", .fields = "{'shift':1}", .rules = "NUM-46"},
    {"shifted_8", .fields = "{'shift':8}", .rules = "NUM-46"},
    {"across_2g", .fields = "{'offset':2147479552}", .rules = "PORT-9 CNF-37"},
    {"across_4g", .fields = "{'offset':4294963200}", .rules = "PORT-9 CNF-37"},
    {"beyond_6g", .fields = "{'offset':6442455040}", .rules = "PORT-9 CNF-37"}};

static const variant apart = {"apart", NULL, "{'apart':8590000000}", "PORT-9 CNF-37", FAST};
/* Large work may go to another engine, whose offsets are narrower. */
static const variant far = {"far", NULL, "{'offset':4563402752}", "PORT-9 CNF-37", FAST};
static const variant far_zeros = {"far_zeros", NULL, "{'offset':4563402752,'real':[0],'whole':[0]}", "PORT-9 CNF-37"};

static const variant by_copy = {"reused", .fields = "{'reuse':'copy'}", .rules = "NUM-46 CNF-38"};
static const variant by_launch = {"rewritten", .fields = "{'reuse':'launch'}", .rules = "NUM-46 CNF-38"};

static const variant by_messages[] = {
    {"gathered", .fields = "{'reuse':'all_gather'}", .rules = "NUM-46 CNF-38 PORT-22"},
    {"received", .fields = "{'reuse':'transfer'}", .rules = "NUM-46 CNF-38 PORT-21"}};
/* Every element of a large weight is replaced, in each way that a job replaces one. */
#define REPLACED(way) {"replaced_by_" way, NULL, "{'reuse':'" way "','earlier':'moved'}", "NUM-46 CNF-38"}
static const variant replaced[] = {REPLACED("copy"), REPLACED("launch"), REPLACED("all_gather"), REPLACED("transfer")};
static const variant queued = {"queued", .fields = "{'queued':1100}", .rules = "PORT-10 CNF-51"};
static const variant queued_few = {"queued", .fields = "{'queued':9}", .rules = "PORT-10 CNF-51"};
static const variant queued_deep = {"queued_deep", NULL, "{'queued':17000}", "PORT-10 CNF-51", FAST};
static const variant queued_long = {"queued_long", .fields = "{'queued':66000}", .rules = "PORT-10 CNF-51"};

/* Weights and tables that are large enough for a port to keep them packed. */
static const sized kept[] = {
    {LKS_OP_LINEAR, "1x136x1024x1024", BOTH_TYPES}, {LKS_OP_LINEAR, "1x2x4096x4104", BOTH_TYPES},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x136x1024x1024", BF16}, {LKS_OP_LINEAR_GRAD_INPUT, "1x2x4096x4104", BOTH_TYPES},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1030x1024x40", BOTH_TYPES},
    {LKS_OP_EMBEDDING, "1x1030x8192x131", BF16},
    {LKS_OP_CONVERT, "4096x4104", BF16}, {LKS_OP_ROTARY, "1x8192x1x128", BF16},
    {LKS_OP_ATTENTION, "1x1030x1x1x64", BF16}, {LKS_OP_ATTENTION_GRAD, "1x1030x1x1x32", BF16}};

/* What the engine launches on several streams at once. Each result is judged whole. */
#define TWO_STREAMS(times) "{'two_streams':true,'times':" #times "}", "PORT-10 CNF-66"
static const variant on_two = {"two_streams", "{'x':" WHOLE ",'a':" WHOLE ",'b':" WHOLE ",'y':" WHOLE "}", TWO_STREAMS(12)};
static const variant often_on_two = {"two_streams", NULL, TWO_STREAMS(600)};
static const variant joined_on_two = {"joined_widths-two_streams",
    "{'x':{'type':'bf16','period':null,'strides':[266240,1024,532480,1]},'y':" WHOLE "}", TWO_STREAMS(12)};
static const sized concurrent[] = {
    {LKS_OP_FILL, "2100003", F32, ALL_LIVE, &on_two}, {LKS_OP_FILL, "16411", F32, ALL_LIVE, &often_on_two},
    {LKS_OP_CONVERT, "2100003", BF16 | WIDENED, ALL_LIVE, &on_two}, {LKS_OP_CONVERT, "16411", BF16, ALL_LIVE, &often_on_two},
    {LKS_OP_CONVERT, "2x260x2x1024", BF16, ALL_LIVE, &joined_on_two},
    {LKS_OP_ACCUMULATE, "2100003", F32 | I64, ALL_LIVE, &on_two}, {LKS_OP_ACCUMULATE, "16411", F32, ALL_LIVE, &often_on_two},
    {LKS_OP_ADD, "1x520x4096", BOTH_TYPES, ALL_LIVE, &on_two}, {LKS_OP_ADD, "1x4x4096", BF16, ALL_LIVE, &often_on_two}};

static const variant sampled = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36"};
static const variant sampled_exact = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36", EXACT};
static const variant sampled_fast = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36", FAST};
static const variant losses_alone = {"sampled", .fields = "{'sampled':true}", .rules = "CNF-36",
                                     .other_options = true};
static const variant cleared = {"zero", .fields = "{'sampled':true,'real':[0],'whole':[0]}", .rules = "CNF-36"};
static const variant exact = {.profiles = EXACT};
static const variant fast = {.profiles = FAST};
/* Counts that reach the last line, and the last expert. */
#define COUNTS(lines) "{'counts':{'run':1000,'run_value':" #lines "}}"
static const variant filled = {NULL, COUNTS(8194), .profiles = FAST};
static const variant one_each = {NULL, COUNTS(1), .profiles = FAST}, one_each_exact = {NULL, COUNTS(1), .profiles = EXACT};
static const variant long_sum = {"dense", "{'gradient':{'period':[262145],'scale':1e-8,'mean':1.2e-6},"
                                 "'total':{'factor':4096}}", "{'needs':'any_feature'}", "NUM-47 CNF-35", FAST};
static const variant counted_fast = {"counted", "{'gradient':{'values':'counts','scale':'0x1p-20'}}",
                                     .rules = "CNF-35", FAST};

/* Where one operand is large, it has over 2^31 elements and 2^32 bytes. Where several are, each
 * has over 2^31 bytes, or 2^29 elements. Fast numerics has the type of real runs. The first needs nearly
 * 7 GiB, so that its buffer serves all but the last few, which need more but touch less. */
static const sized huge[] = {
    {LKS_OP_SWIGLU, "1x10100x53248", F32, ALL_LIVE, &sampled_exact},
    {LKS_OP_SWIGLU, "1x20200x53248", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_FILL, "4294971401", U8, ALL_LIVE, &sampled},
    {LKS_OP_FILL, "2147487753", BF16, ALL_LIVE, &sampled},
    {LKS_OP_FILL, "1073745929", F32, ALL_LIVE, &cleared},
    {LKS_OP_FILL, "536875017", I64, ALL_LIVE, &cleared},
    {LKS_OP_CONVERT, "2147487753", U8, ALL_LIVE, &sampled},
    {LKS_OP_CONVERT, "1073745929", BF16, ALL_LIVE, &sampled},
    {LKS_OP_ACCUMULATE, "536875017", F32, ALL_LIVE, &sampled_fast},
    {LKS_OP_ACCUMULATE, "268439561", I64, ALL_LIVE, &sampled},
    {LKS_OP_ADD, "1x32777x16384", F32, ALL_LIVE, &sampled_exact},
    {LKS_OP_ADD, "1x65545x16384", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_MULTIPLY, "1x32777x16384", F32, ALL_LIVE, &sampled_exact},
    {LKS_OP_MULTIPLY, "1x65545x16384", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_EMBEDDING, "1x67x16384x131101", BF16},
    {LKS_OP_EMBEDDING, "9x16400x16384x19", BF16, SHORT, &sampled},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x67x4200x128256", BF16, ALL_LIVE, &exact},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x67x8400x128256", BF16, ALL_LIVE, &fast},
    {LKS_OP_LINEAR, "1x16750x1x128256", BF16, ALL_LIVE, &sampled},
    {LKS_OP_LINEAR, "1x1x16384x131101", BF16, ALL_LIVE, &fast},
    {LKS_OP_LINEAR, "1x40400x53248x1", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x16750x1x128256", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "9x2100x1x128256", BF16, SHORT, &sampled},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1x4200x128256", BF16, ALL_LIVE, &exact},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1x8400x128256", BF16, ALL_LIVE, &fast},
    {LKS_OP_LINEAR_GRAD_BIAS, "9x16400x16384", BF16, SHORT, &sampled},
    {LKS_OP_RMSNORM, "1x32777x16384", F32, ALL_LIVE, &sampled_exact},
    {LKS_OP_RMSNORM, "1x65545x16384", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x32777x16384", F32, ALL_LIVE, &sampled_exact},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x65545x16384", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "9x8200x16384", BF16, SHORT, &sampled},
    {LKS_OP_ROTARY, "1x32777x128x128", F32, ALL_LIVE, &sampled_exact},
    {LKS_OP_ROTARY, "1x65545x128x128", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_ATTENTION, "9x8200x8x16x128", BF16, SHORT, &sampled},
    {LKS_OP_CROSS_ENTROPY, "9x2100x128256", BF16, SHORT, &losses_alone},
    {LKS_OP_CROSS_ENTROPY, "9x1050x128256", BF16, SHORT, &sampled},
    {LKS_OP_SUM_SQUARES, "536875017", F32, ALL_LIVE, &exact},
    {LKS_OP_SUM_SQUARES, "1073745929", F32, ALL_LIVE, &counted_fast},
    {LKS_OP_SUM_SQUARES, "1073745920", F32, ALL_LIVE, &long_sum},
    {LKS_OP_SUM, "9x67108900", F32, SHORT, &sampled},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, "9x2100x1x128256", BF16, SHORT, &sampled},
    {LKS_OP_ROTARY_SPLIT, "1x58300x8x16x128", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_ROTARY_SPLIT_GRAD, "1x58300x8x16x128", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_SWIGLU_PACKED, "1x20200x53248", BF16, ALL_LIVE, &sampled},
    {LKS_OP_SWIGLU_GRAD, "1x10100x53248", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_ADD_RMSNORM, "1x32777x16384", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_RMSNORM_GRAD, "9x4100x16384", BF16, SHORT, &sampled_fast},
    {LKS_OP_ATTENTION_GRAD, "9x4100x8x16x128", BF16, SHORT, &sampled_fast},
    {LKS_OP_SWIGLU_PACKED_GRAD, "1x10100x53248", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_LOCAL_ATTENTION, "9x8200x8x16x128x3", BF16, SHORT, &sampled_fast},
    {LKS_OP_LOCAL_ATTENTION_GRAD, "9x4100x8x16x128x3", BF16, SHORT, &sampled_fast},
    {LKS_OP_ROTARY_AT, "1x65545x128x128x512", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_HEAD_RMSNORM, "1x65545x128x128", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT, "9x8200x128x128", BF16, SHORT, &sampled_fast},
    {LKS_OP_HEAD_RMSNORM_GRAD_INPUT, "2x32777x128x128", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "9x16400x16384x19", BF16, SHORT, &sampled_fast},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "9x4500x53248x1", BF16, SHORT, &sampled_fast},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, "9x4500x53248x1", BF16, SHORT, &sampled_fast},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, "1x1x8400x128256", BF16, ALL_LIVE, &fast},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x40400x53248x1", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x1x16384x65600", BF16, ALL_LIVE, &fast},
    {LKS_OP_DISPATCH, "2x32777x8x4096", BF16, ALL_LIVE, &fast},
    {LKS_OP_COMBINE, "2x32777x8x4096", BF16, ALL_LIVE, &fast},
    {LKS_OP_COMBINE_GRAD_WEIGHTS, "2x32777x8x4096", BF16, ALL_LIVE, &fast},
    {LKS_OP_GROUPED_LINEAR, "131101x1x8x2x1x16384", BF16, ALL_LIVE, &filled},
    {LKS_OP_GROUPED_LINEAR_GRAD_INPUT, "131101x1x8x2x1x16384", BF16, ALL_LIVE, &filled},
    {LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT, "131101x1x8x2x1x16384", BF16, ALL_LIVE, &filled},
    {LKS_OP_GROUPED_LINEAR, "160x1x160x1x6144x1100", BF16, ALL_LIVE, &one_each},
    {LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT, "160x1x160x1x3072x1100", BF16, ALL_LIVE, &one_each_exact},
    {LKS_OP_ADAMW_CLIPPED, "268439561", BF16, ALL_LIVE, &sampled},
    {LKS_OP_ADAMW, "268439561", F32, ALL_LIVE, &sampled},
    {LKS_OP_RANDOM_NORMAL, "536875017", F32, ALL_LIVE, &sampled_fast},
    {LKS_OP_SWIGLU_GRAD, "1x20200x53248", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_ADD_RMSNORM, "1x65545x16384", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_RMSNORM_GRAD, "9x8200x16384", BF16, SHORT, &sampled_fast},
    {LKS_OP_ATTENTION_GRAD, "9x8200x8x16x128", BF16, SHORT, &sampled_fast},
    {LKS_OP_SWIGLU_PACKED_GRAD, "1x20200x53248", BF16, ALL_LIVE, &sampled_fast},
    {LKS_OP_CROSS_ENTROPY, "9x1870x128256", BF16, SHORT, &sampled_fast},
    {LKS_OP_ADAMW, "536875017", F32, ALL_LIVE, &sampled_fast}};
/* clang-format on */

static void add_with_rows(generator *g, int rows, sized row)
{
    char size[32];
    (void)snprintf(size, sizeof size, "%d%s", rows, strchr(row.size, 'x'));
    row.size = size;
    add_sized(g, row);
}

/* What a launch takes beside its operands must last until its turn: behind it come a thousand
 * more; with lengths or reals, over 2^14; and for one operation with lengths and one with scalars,
 * over 2^16. */
void add_queues(generator *g, const char *size)
{
    const lks_op op = section_op(g);
    add_sized(g, (sized){op, size, BOTH_TYPES, RAGGED, &queued});
    if ((lks_operation_of(op)->flags & LKS_TAKES_LENGTHS) || lks_operation_of(op)->real[0])
        add_sized(g, (sized){op, size, BF16, RAGGED, &queued_deep});
    /* A kernel that tiles its rows may take their lengths in another way. */
    add_sized(g, (sized){LKS_OP_ATTENTION, "2x140x1x1x64", BF16, RAGGED, &queued});
    add_sized(g, (sized){LKS_OP_ATTENTION_GRAD, "2x140x1x1x64", BF16, RAGGED, &queued});
    /* The lengths of many rows do not fit among a kernel's arguments. */
    for (int rows = 67; (lks_operation_of(op)->flags & LKS_TAKES_LENGTHS) && rows < 2000;
         rows *= 16)
        add_with_rows(g, rows, (sized){op, size, BF16, RAGGED, &queued_few});
    /* Nor may a ring of them come round. */
    for (int rows = 11; op == LKS_OP_SUM && rows < 2000; rows *= 6)
        add_with_rows(g, rows, (sized){op, size, F32, RAGGED, rows < 100 ? &queued_long : &queued});
    if (op == LKS_OP_SUM || op == LKS_OP_ADAMW)
        add_sized(g, (sized){op, size, F32, RAGGED, &queued_long});
    add_frequent(g, size);
}

/* The first operand has its turn among the placements. */
static void add_each_across(generator *g, const char *size)
{
    const lks_operation *operation = lks_operation_of(section_op(g));
    for (uint32_t i = 1; i < lks_operation_operand_count(operation); i++) {
        const lks_operand_form *form = &operation->operands[i];
        const lks_error operand = lks_with_underscores(form->name);
        lks_error name, fields;
        lks_error_set(&name, "%s_across_4g", operand.message);
        lks_error_set(&fields, "{'offset':4294967296,'across':'%s'}", operand.message);
        const variant across = {name.message,   NULL,
                                fields.message, "PORT-9 CNF-37",
                                FAST,           .other_options = strcmp(form->name, "bias") == 0};
        if (strlen(form->shape) > 1 || strchr("=n", *form->shape) || across.other_options)
            add_sized(g, (sized){section_op(g), size, BF16, ALL_LIVE, &across});
    }
}

void add_placed_and_reused(generator *g, const char *size)
{
    const lks_op op = section_op(g);
    add_each_across(g, size);
    for (size_t i = 0; i < LKS_COUNT(placements); i++)
        add_sized(g, (sized){op, size, BOTH_TYPES, RAGGED, &placements[i]});
    add_sized(g, (sized){op, size, BF16, ALL_LIVE, &apart});
    add_sized(g, (sized){op, planned_size(op), BF16, ALL_LIVE, &far});
    add_sized(g, (sized){LKS_OP_FILL, "1x4200x4096", F32 | I64, ALL_LIVE, &far_zeros});
    for (const variant *way = replaced; way < replaced + LKS_COUNT(replaced); way++) {
        add_sized(g, (sized){LKS_OP_LINEAR, "1x16x4096x4096", BF16, ALL_LIVE, way});
        add_sized(g, (sized){LKS_OP_LINEAR_GRAD_INPUT, "1x16x4096x4096", BF16, ALL_LIVE, way});
    }
    add_sized(g, (sized){op, size, BOTH_TYPES, RAGGED, &by_copy});
    add_sized(g, (sized){op, size, BOTH_TYPES, ALL_LIVE, &by_launch});
    for (size_t m = 0; m < LKS_COUNT(by_messages); m++)
        add_sized(g, (sized){op, size, BOTH_TYPES, ALL_LIVE, &by_messages[m]});
}

static const char *small_size(lks_op op)
{
    static const char *const small[] = {"5", "2x4", "2x4x8", "2x4x2x8", "2x4x1x1x8", "2x4x1x1x8x3"};
    size_t axes = 0;
    for (const char *at = strchr(real_size(op), 'x'); at; at = strchr(at + 1, 'x'))
        axes++;
    return op == LKS_OP_ROTARY_AT ? "2x4x2x8x3" : small[axes];
}

void add_memory_cases(generator *g)
{
    const lks_op op = section_op(g);
    add_placed_and_reused(g, real_size(op));
    for (size_t i = 0; i < LKS_COUNT(kept); i++) {
        sized row = kept[i];
        row.changed = &by_copy;
        add_sized(g, row);
        row.changed = &by_launch;
        add_sized(g, row);
        row.types = BF16;
        row.flags = ONLY_FAST;
        for (size_t m = 0; m < LKS_COUNT(by_messages); m++) {
            row.changed = &by_messages[m];
            add_sized(g, row);
        }
    }
    add_queues(g, small_size(op));
    add_sized_rows(g, concurrent, LKS_COUNT(concurrent));
}

/* They run one after another, so that a host whose fresh pages are dear pays for them once. */
void make_gigabyte_cases(generator *g)
{
    begin_section(g, "numerics/gigabytes");
    g->alone = true;
    for (size_t i = 0; i < LKS_COUNT(huge); i++)
        add_sized_anywhere(g, huge[i]);
    add_huge_views(g);
}
