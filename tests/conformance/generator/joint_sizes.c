/* Cases that are large along several axes at once, where a library changes to another kernel. */
#include "sized.h"

/* With small heads, only large q and k give single keys weight among thousands. */
static const variant peaked = {"peaked", "{'q':{'scale':2},'k':{'scale':1.5}}"};
static const variant peaked_exact = {"peaked_exact", "{'q':{'scale':2},'k':{'scale':1.5}}",
                                     .profiles = EXACT};
/* Atomics come with long rows (CNF-52). */
static const variant repeated = {NULL, .fields = "{'twice':true}"};
/* Every element is seeded, where a long vector would be mostly zeros (CNF-35). */
static const variant dense = {"dense", "{'gradient':{'period':null}}"};
/* Whole numbers, as many as sum exactly: at every element, or at every 17th. */
static const variant dense_counted = {
    "dense_counted", "{'gradient':{'values':'counts','scale':'0x1p-20','period':null}}"};
static const variant thick_counted = {
    "thick_counted", "{'gradient':{'values':'counts','scale':'0x1p-20','period':[987137]}}"};

/* clang-format off */
/* Nearly equal terms, whose roundings do not cancel once an accumulator has taken millions. */
static const variant long_sum = {"dense", "{'gradient':{'period':[262145],'scale':1e-8,'mean':1.2e-6},"
                                 "'total':{'factor':128}}", .rules = "NUM-47 CNF-35", FAST};
/* The core has one query head of the group's four (CNF-35). */
#define ONE_HEAD "{'period':[1,8261,128]}"
static const variant one_head = {NULL, "{'do':" ONE_HEAD ",'q':" ONE_HEAD ",'o':" ONE_HEAD ",'dq':" ONE_HEAD ","
                                 "'stats':{'period':[1,8261,2]},'dk':{'period':null,'factor':4},"
                                 "'dv':{'period':null,'factor':4}}", .rules = "CNF-35"};
/* A second rounding shows only in float32 results, and only in some of them. */
static const variant rounded = {"rounded", .rules = "NUM-5", EXACT};
static const variant distinct = {"distinct", "{'*':" WHOLE ",'x':" WHOLE ",'y':" WHOLE ",'rstd':" WHOLE ",'dx':" WHOLE "}",
                                 NULL, "NUM-5", EXACT};
static const variant zero = {"zero", .fields = "{'real':[0],'whole':[0]}"};
static const variant running = {"running", "{'total':{'mean':1e6}}"};
static const variant running_squares = {"running", "{'total':{'mean':1e-7}}"};
/* Few terms with all their bits, where the rounding of many would hide a short mantissa. */
static const variant sparse = {"sparse", "{'x':{'values':'edges'},'dy':{'values':'edges','scale':1e-6}}",
                               .profiles = FAST};
/* So many results that float64 cannot settle that a list of them would overflow. */
static const variant cancelling = {"cancelling", "{'*':{'values':'cancelling'},'dy':{'values':'cancelling',"
                                   "'scale':'0x1p-12'},'gradient':{}}", NULL, "NUM-5", EXACT};
/* A line whose largest element is 2^45 times the others, which alone make the result. */
static const variant opposed_x = {"opposed", "{'x':{'values':'opposed'},'weight':{'values':'mirrored'}}", NULL, "NUM-5", EXACT};
static const variant opposed_dy = {"opposed", "{'dy':{'values':'opposed'},'weight':{'values':'mirrored','axis':0}}",
                                   NULL, "NUM-5", EXACT};
static const variant transposed = {"transposed", "{'x':{'strides':[1,1027],'period':null},'y':{'period':null}}",
                                   .rules = "PORT-9"};
static const variant strided = {"strided", "{'a':{'strides':[1100000,4200,1],'period':null},"
                                "'b':{'strides':[0,0,1],'period':null},'y':{'period':null}}", .rules = "PORT-9"};

/* Rows x positions x inputs x outputs, for the product and for both its gradients. */
static const sized products[] = {
    {0, "1x128x128x128", BOTH_TYPES},
    {0, "1x129x131x133", BOTH_TYPES, RAGGED},
    {0, "2x128x256x256", BOTH_TYPES},
    {0, "2x132x264x280", BOTH_TYPES, RAGGED, &counted},
    {0, "1x256x576x192", BOTH_TYPES},
    {0, "2x256x512x512", BOTH_TYPES},
    {0, "1x521x515x523", BOTH_TYPES, ALL_LIVE, &counted},
    {0, "1x1024x1024x1024", BOTH_TYPES},
    {0, "1x1040x1032x1048", BF16, ALL_LIVE, &counted},
    {0, "1x1027x1031x1029", F32, .flags = NOT_FUSED},
    {0, "1x2056x2064x2072", BF16, ALL_LIVE, &counted, ONLY_FAST},
    {0, "1x264x136x264", F32, ALL_LIVE, &cancelling},
    {0, "1x9x4104x9", BOTH_TYPES, ALL_LIVE, &cancelling},
    {0, "1x9x9x4104", BOTH_TYPES, ALL_LIVE, &cancelling},
    /* A partial tile along one axis alone. */
    {0, "1x261x256x256", BOTH_TYPES}, {0, "1x256x261x256", BOTH_TYPES}, {0, "1x256x256x261", BOTH_TYPES},
    {0, "2x515x512x512", BF16, RAGGED}, {0, "1x512x544x512", BF16},
    {0, "1x512x512x544", BF16},
    /* One axis of a model, and whole tiles along the others. */
    {0, "1x128x4096x128", BOTH_TYPES},
    {0, "1x128x128x4096", BOTH_TYPES},
    {0, "1x4096x128x128", BOTH_TYPES},
    {0, "1x136x16392x136", BF16, ALL_LIVE, &counted},
    {0, "1x136x136x16392", BF16, ALL_LIVE, &counted},
    {0, "2x8200x136x136", BF16, ALL_LIVE, &counted},
    {0, "1x129x8195x131", F32, ALL_LIVE, &counted},
    {0, "1x129x131x8195", F32, ALL_LIVE, &counted},
    {0, "2x4099x129x131", F32, RAGGED, &counted},
    {0, "1x33x64x128256", BF16},
    {0, "1x128x128x65544", BF16, ALL_LIVE, &counted},
    {0, "1x128x32776x128", BF16, ALL_LIVE, &counted},
    {0, "2x32772x128x128", BF16, ALL_LIVE, &counted},
    {0, "1x128x14336x128", F32, ALL_LIVE, &sparse},
    {0, "1x128x128x14336", F32, ALL_LIVE, &sparse, NOT_FUSED},
    {0, "1x128x32776x128", F32, ALL_LIVE, &rounded}, {0, "1x128x128x65544", F32, ALL_LIVE, &rounded, NOT_FUSED},
    {0, "1x128x512x128256", BF16, ALL_LIVE, &counted, ONLY_FAST},
    /* Rows that end within a block (NUM-20), whether full or not. */
    {0, "2x1536x64x64", BOTH_TYPES}, {0, "3x1152x128x128", BOTH_TYPES}, {0, "2x1536x512x512", BF16, UNEVEN},
    /* Whole weights. */
    {0, "1x9x576x1536", BOTH_TYPES},
    {0, "1x8x2048x2048", BOTH_TYPES},
    {0, "1x3x4096x4096", BOTH_TYPES},
    {0, "1x2x4099x4107", F32},
    {0, "1x2x4096x14336", BF16, .flags = ONLY_FAST},
    {0, "1x2x14336x4096", BF16, .flags = NOT_FUSED},
    /* Many tiles along all three axes. */
    {0, "1x4224x4224x4224", BF16, .flags = ONLY_FAST},
    /* Many rows, each with its length. */
    {0, "1030x5x24x16", BOTH_TYPES, RAGGED},
    {0, "5x2100x128x64", BOTH_TYPES, UNEVEN}, {0, "5x2048x256x256", BF16, UNEVEN, &counted},
    {0, "67x1027x8x3", BF16, RAGGED, &counted}};

/* Rows x positions x key heads x heads to each x head size, for attention and its gradient. */
static const sized attentions[] = {
    /* The heads of published models. */
    {0, "2x67x3x3x64", BOTH_TYPES, RAGGED}, {0, "1x67x2x7x64", BOTH_TYPES},
    {0, "1x35x8x4x64", BOTH_TYPES}, {0, "1x35x32x1x80", BOTH_TYPES},
    {0, "1x35x32x1x96", BOTH_TYPES}, {0, "1x35x32x1x128", BOTH_TYPES},
    {0, "2x35x8x4x128", BOTH_TYPES, RAGGED}, {0, "1x19x8x3x128", BOTH_TYPES},
    {0, "1x19x8x5x128", BOTH_TYPES}, {0, "1x19x2x6x128", BOTH_TYPES},
    {0, "1x19x4x7x128", BOTH_TYPES}, {0, "1x19x8x8x128", BOTH_TYPES},
    {0, "1x19x8x12x128", BOTH_TYPES}, {0, "2x19x8x16x128", BOTH_TYPES, RAGGED},
    {0, "1x35x8x2x256", BOTH_TYPES}, {0, "1x35x1x8x256", BOTH_TYPES},
    {0, "1x19x2x32x64", BOTH_TYPES}, {0, "1x19x1x71x64", BOTH_TYPES},
    {0, "1x9x130x1x64", BOTH_TYPES},
    /* Groups, over several tiles of positions. */
    {0, "1x256x2x4x128", BOTH_TYPES}, {0, "1x133x2x16x64", BOTH_TYPES},
    {0, "1x520x2x8x32", BF16}, {0, "1x1030x2x4x16", BOTH_TYPES, RAGGED, &peaked},
    {0, "1x520x1x3x64", BF16}, {0, "1x520x1x5x128", BF16}, {0, "1x520x1x6x64", BF16},
    {0, "1x520x1x7x128", BF16, .flags = ONLY_FAST}, {0, "1x520x1x12x64", BF16, .flags = ONLY_FAST},
    /* One key head, as tensor ranks leave, and so few tiles that a kernel splits its group. */
    {0, "1x2056x1x4x32", BF16, ALL_LIVE, &rounded},
    {0, "1x256x1x16x128", F32, ALL_LIVE, &rounded}, {0, "1x520x1x4x64", F32, ALL_LIVE, &rounded},
    /* Lengths. */
    {0, "1x512x1x1x128", BOTH_TYPES}, {0, "5x515x1x2x64", BOTH_TYPES, RAGGED},
    {0, "1x1024x1x1x64", BOTH_TYPES}, {0, "1x1031x1x1x128", BF16},
    {0, "1x520x1x1x256", BF16}, {0, "1x1030x1x4x128", BF16, RAGGED},
    {0, "2x2310x2x2x8", BF16, RAGGED, &peaked}, {0, "1x2056x1x1x128", BF16, RAGGED},
    {0, "1x2048x1x1x64", BF16}, {0, "1x2053x1x1x32", F32, ALL_LIVE, &peaked},
    {0, "1x4096x1x1x16", F32, ALL_LIVE, &peaked}, {0, "1x4168x1x1x64", BF16},
    {0, "1x8261x1x1x8", F32, RAGGED, &peaked}, {0, "1x8192x1x2x64", BF16, ALL_LIVE, &repeated, ONLY_FAST},
    {0, "1x8261x1x4x128", BF16, ALL_LIVE, &one_head, ONLY_FAST},
    {0, "1x32837x1x1x8", BF16, RAGGED, &peaked, ONLY_FAST},
    {0, "5x1100x1x1x64", BF16, UNEVEN}, {0, "5x640x1x2x128", BF16, UNEVEN},
    {0, "2x2200x1x2x64", BF16, UNEVEN, NULL, ONLY_FAST}, {0, "2x4200x1x1x128", BF16, UNEVEN, &repeated, ONLY_FAST},
    /* Whole operands of a long context, of which little is live. */
    {0, "2x8192x2x4x128", BOTH_TYPES, SHORT}, {0, "2x32768x1x2x128", BF16, SHORT},
    {0, "2x65545x1x1x64", F32, SHORT},
    {0, "1030x5x1x2x16", BOTH_TYPES, RAGGED}, {0, "260x2x260x1x8", BF16}};

static const int head_sizes[] = {32, 40, 48, 64, 72, 80, 96, 112, 128, 160, 192, 256};

/* Rows x positions x width, for the operations that take any width. */
static const sized activations[] = {
    {0, "2x131x4096", BOTH_TYPES, RAGGED},
    {0, "1x1030x1027", BOTH_TYPES},
    {0, "1x259x16392", BF16},
    {0, "2x2051x4096", BF16, RAGGED},
    {0, "2x2051x4104", BF16, RAGGED, NULL, NOT_FUSED | ONLY_FAST},
    {0, "1x4101x4099", F32, .flags = NOT_FUSED},
    {0, "1030x5x24", BOTH_TYPES, RAGGED}, {0, "5x2100x128", BOTH_TYPES, UNEVEN}, {0, "2x1536x128", BOTH_TYPES},
    {0, "3x22000x72", BF16, RAGGED},
    /* A microbatch's positions, all live, at a width that gets the real kernel. */
    {0, "2x8211x1024", BF16}};

static const sized particular[] = {
    {LKS_OP_FILL, "16781321", I64 | U8 | BOTH_TYPES},
    {LKS_OP_CONVERT, "16781321", I64 | U8 | WIDENED | BOTH_TYPES},
    {LKS_OP_CONVERT, "65545", I64 | U8 | WIDENED},
    {LKS_OP_FILL, "16781321", I64 | BOTH_TYPES, ALL_LIVE, &zero},
    {LKS_OP_FILL, "65545", I64 | BOTH_TYPES, ALL_LIVE, &zero},
    {LKS_OP_CONVERT, "4099x4104", BF16},
    {LKS_OP_CONVERT, "1027x1031", BOTH_TYPES | WIDENED, ALL_LIVE, &transposed},
    {LKS_OP_ADD, "2x259x4104", BOTH_TYPES, ALL_LIVE, &strided},
    {LKS_OP_MULTIPLY, "2x259x4104", BOTH_TYPES, ALL_LIVE, &strided},
    {LKS_OP_ACCUMULATE, "65545", I64}, {LKS_OP_ACCUMULATE, "16781321", I64},
    {LKS_OP_EMBEDDING, "2x1030x576x49152", BOTH_TYPES, RAGGED},
    {LKS_OP_EMBEDDING, "1x4100x4104x1031", BOTH_TYPES},
    {LKS_OP_EMBEDDING, "1x259x264x128256", BF16},
    {LKS_OP_EMBEDDING, "1030x5x24x1031", BOTH_TYPES, RAGGED},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x1030x576x32000", BOTH_TYPES, RAGGED},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x2051x4104x259", BF16},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x4099x136x128256", BF16, ALL_LIVE, &counted},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1030x5x24x1031", BOTH_TYPES, RAGGED},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "5x2100x128x1031", BOTH_TYPES, UNEVEN, &padded},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x32777x64x32000", BF16, ALL_LIVE, &padded},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x1536x128x1031", BOTH_TYPES},
    {LKS_OP_RMSNORM, "1x259x16384", BF16, ALL_LIVE, &distinct},
    {LKS_OP_RMSNORM_GRAD_INPUT, "1x259x16384", F32, ALL_LIVE, &distinct},
    {LKS_OP_EMBEDDING, "5x2100x128x1031", BOTH_TYPES, UNEVEN},
    {LKS_OP_CROSS_ENTROPY, "5x2100x128", BOTH_TYPES, UNEVEN}, {LKS_OP_SUM, "5x2100", F32, UNEVEN, &counted},
    /* Whole tiles of float32 on a job's positions, where a library may turn to TF32 unasked. */
    {LKS_OP_LINEAR, "2x4096x1024x1024", F32, .flags = ONLY_FAST},
    {LKS_OP_LINEAR_GRAD_INPUT, "2x4096x1024x1024", F32, .flags = ONLY_FAST},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x4096x1024x1024", F32, .flags = ONLY_FAST},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x1024x2048x2048", F32, .flags = ONLY_FAST},
    {LKS_OP_LINEAR_GRAD_INPUT, "2x1024x2048x2048", F32, .flags = ONLY_FAST},
    {LKS_OP_ATTENTION, "1x4096x1x1x128", F32, .flags = ONLY_FAST},
    /* Long sums, of which neither factor fits a cache. */
    {LKS_OP_LINEAR, "2x1088x16512x2176", BF16, ALL_LIVE, &counted, ONLY_FAST},
    {LKS_OP_LINEAR_GRAD_INPUT, "2x1088x2176x16512", BF16, ALL_LIVE, &counted, ONLY_FAST},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x8256x2176x2176", BF16, ALL_LIVE, &counted, ONLY_FAST | NOT_FUSED},
    {LKS_OP_LINEAR, "1x8x4104x8", BOTH_TYPES, ALL_LIVE, &opposed_x},
    {LKS_OP_LINEAR, "1x8x53256x8", BOTH_TYPES, ALL_LIVE, &opposed_x},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x8x8x4104", BOTH_TYPES, ALL_LIVE, &opposed_dy},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x8x8x152064", BOTH_TYPES, ALL_LIVE, &opposed_dy},
    /* More tiles than a device has processors, and a last wave that is a quarter or over half full. */
    {LKS_OP_LINEAR, "1x1160x2112x2112", BOTH_TYPES, ALL_LIVE, &with_bias},
    {LKS_OP_LINEAR, "1x2560x2112x2112", BF16, ALL_LIVE, &with_bias, ONLY_FAST},
    {LKS_OP_LINEAR, "1x136x136x4104", BOTH_TYPES, ALL_LIVE, &with_bias},
    {LKS_OP_LINEAR, "1x264x3584x520", BF16, ALL_LIVE, &with_bias},
    {LKS_OP_LINEAR, "1x5x16392x24", BOTH_TYPES, ALL_LIVE, &with_bias},
    {LKS_OP_LINEAR, "1x3x8x151939", BOTH_TYPES, ALL_LIVE, &with_bias},
    {LKS_OP_LINEAR, "1x65545x8x24", BOTH_TYPES, ALL_LIVE, &with_bias},
    {LKS_OP_ROTARY, "2x35x128x128", BOTH_TYPES}, {LKS_OP_ROTARY, "1x4100x33x128", BOTH_TYPES},
    {LKS_OP_ROTARY, "2x35x128x128", BOTH_TYPES, ALL_LIVE, &backwards},
    {LKS_OP_ROTARY, "2x32777x1x64", BOTH_TYPES, ALL_LIVE, &backwards},
    {LKS_OP_ROTARY, "1x131080x1x64", BF16}, {LKS_OP_ROTARY, "2x8211x8x128", BF16, .flags = ONLY_FAST},
    {LKS_OP_ROTARY_SPLIT, "2x8211x2x4x128", BF16, .flags = ONLY_FAST}, {LKS_OP_ROTARY_SPLIT_GRAD, "2x8211x2x4x128", BF16, .flags = ONLY_FAST},
    {LKS_OP_ROTARY_SPLIT, "1x131080x1x1x64", BF16}, {LKS_OP_ROTARY_SPLIT_GRAD, "1x131080x1x1x64", BF16},
    {LKS_OP_ROTARY_SPLIT, "3x22001x1x1x128", BF16}, {LKS_OP_ROTARY_SPLIT_GRAD, "3x22001x1x1x128", BF16},
    {LKS_OP_ROTARY_SPLIT, "3x1027x8x4x128", BOTH_TYPES}, {LKS_OP_ROTARY_SPLIT_GRAD, "3x1027x8x4x128", BOTH_TYPES},
    {LKS_OP_ATTENTION, "1x16453x1x1x8", F32, ALL_LIVE, &peaked},
    {LKS_OP_ATTENTION, "1x32837x1x1x8", BF16, RAGGED, &peaked_exact},
    {LKS_OP_ATTENTION_GRAD, "1x16453x1x1x8", BF16, RAGGED, &peaked_exact},
    {LKS_OP_ATTENTION, "1x4104x1x1x128", BF16, RAGGED},
    {LKS_OP_ATTENTION, "1x16453x1x1x128", BF16, .flags = ONLY_FAST},
    {LKS_OP_ATTENTION_GRAD, "1x16453x1x1x64", BF16, ALL_LIVE, &repeated, ONLY_FAST},
    {LKS_OP_CROSS_ENTROPY, "2x259x32000", BOTH_TYPES, RAGGED},
    {LKS_OP_CROSS_ENTROPY, "1x133x128256", BF16}, {LKS_OP_CROSS_ENTROPY, "2x4100x1027", F32, RAGGED},
    {LKS_OP_CROSS_ENTROPY, "1030x5x24", BOTH_TYPES, RAGGED},
    {LKS_OP_SUM, "1030x67", F32, RAGGED, &counted},
    {LKS_OP_SUM, "8x32768", F32, RAGGED, &running},
    {LKS_OP_SUM_SQUARES, "16781321", F32, ALL_LIVE, &running_squares},
    {LKS_OP_SUM_SQUARES, "1049608", F32, ALL_LIVE, &dense},
    {LKS_OP_SUM_SQUARES, "1049608", F32, ALL_LIVE, &dense_counted},
    {LKS_OP_SUM_SQUARES, "16781321", F32, ALL_LIVE, &thick_counted},
    {LKS_OP_SUM_SQUARES, "33554560", F32, ALL_LIVE, &long_sum},
    {LKS_OP_SUM_SQUARES, "16781321", F32, ALL_LIVE, &dense}};
/* clang-format on */

static void add_for(generator *g, lks_op op, const sized *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        sized row = rows[i];
        row.op = op;
        add_sized(g, row);
    }
}

/* A library has other kernels for a product with a bias, and chooses among them by size too. */
static void add_biased_products(generator *g)
{
    for (const sized *row = products; row < products + LKS_COUNT(products); row++) {
        if (!row->changed && !row->flags)
            add_sized(
                g, (sized){LKS_OP_LINEAR, row->size, row->types, ALL_LIVE, &with_bias, ONLY_FAST});
    }
}

/* Each head size over whole tiles of positions, and with a partial one. */
static void add_head_size(generator *g, int head_size)
{
    char whole[32], partial[32], rotated[32];
    (void)snprintf(whole, sizeof whole, "1x128x1x2x%d", head_size);
    (void)snprintf(partial, sizeof partial, "2x133x1x1x%d", head_size);
    (void)snprintf(rotated, sizeof rotated, "2x35x5x%d", head_size);
    const sized rows[] = {{0, whole, BOTH_TYPES}, {0, partial, BOTH_TYPES, RAGGED}};
    add_for(g, LKS_OP_ATTENTION, rows, LKS_COUNT(rows));
    add_for(g, LKS_OP_ATTENTION_GRAD, rows, LKS_COUNT(rows));
    add_for(g, LKS_OP_ROTARY_SPLIT, rows, LKS_COUNT(rows));
    add_for(g, LKS_OP_ROTARY_SPLIT_GRAD, rows, LKS_COUNT(rows));
    add_sized(g, (sized){LKS_OP_ROTARY, rotated, BOTH_TYPES});
    add_sized(g, (sized){LKS_OP_ROTARY, rotated, BOTH_TYPES, ALL_LIVE, &backwards});
}

/* Tiles of 128 by 256, a few more than chips have cores: 108 to 114, 128 or 132, 142 or 148, and
 * 304. A port may split the sums of a last wave that is so nearly empty. */
static void add_waves(generator *g)
{
    static const int tiles[][2] = {{23, 5}, {19, 7}, {15, 10}, {61, 5}};
    for (size_t i = 0; i < LKS_COUNT(tiles); i++) {
        const int lines = 128 * tiles[i][0], columns = 256 * tiles[i][1];
        const int depth = i == 1 ? 2048 : 1024;
        char size[3][32];
        (void)snprintf(size[0], sizeof *size, "1x%dx%dx%d", lines, depth, columns);
        (void)snprintf(size[1], sizeof *size, "1x%dx%dx%d", lines, columns, depth);
        (void)snprintf(size[2], sizeof *size, "1x%dx%dx%d", depth, columns, lines);
        const sized rows[] = {
            {LKS_OP_LINEAR, size[0], BF16, ALL_LIVE, &with_bias, ONLY_FAST},
            {LKS_OP_LINEAR_GRAD_INPUT, size[1], BF16, ALL_LIVE, NULL, ONLY_FAST},
            {LKS_OP_LINEAR_GRAD_WEIGHT, size[2], BF16, ALL_LIVE, NULL, ONLY_FAST | NOT_FUSED}};
        add_sized_rows(g, rows, LKS_COUNT(rows));
    }
}

/* Each whole row is a block of its own (NUM-20), however many short ones a wide layer has. */
static void add_short_rows(generator *g)
{
    static const sized rows[] = {{LKS_OP_LINEAR_GRAD_WEIGHT, "64x16x512x512", BF16},
                                 {LKS_OP_LINEAR_GRAD_WEIGHT, "32x128x512x512", BF16},
                                 {LKS_OP_LINEAR_GRAD_BIAS, "64x128x1024", BF16},
                                 {LKS_OP_RMSNORM_GRAD_WEIGHT, "32x64x1024", BF16}};
    add_sized_rows(g, rows, LKS_COUNT(rows));
}

void add_joint_sizes(generator *g)
{
    static const lks_op of_any_width[] = {
        LKS_OP_ADD,     LKS_OP_MULTIPLY,           LKS_OP_LINEAR_GRAD_BIAS,
        LKS_OP_RMSNORM, LKS_OP_RMSNORM_GRAD_INPUT, LKS_OP_RMSNORM_GRAD_WEIGHT,
        LKS_OP_SWIGLU,  LKS_OP_SWIGLU_GRAD};
    for (size_t i = 0; i < LKS_COUNT(head_sizes); i++)
        add_head_size(g, head_sizes[i]);
    for (size_t i = 0; i < LKS_COUNT(of_any_width); i++)
        add_for(g, of_any_width[i], activations, LKS_COUNT(activations));
    add_for(g, LKS_OP_LINEAR, products, LKS_COUNT(products));
    add_biased_products(g);
    add_for(g, LKS_OP_LINEAR_GRAD_INPUT, products, LKS_COUNT(products));
    add_for(g, LKS_OP_LINEAR_GRAD_WEIGHT, products, LKS_COUNT(products));
    add_for(g, LKS_OP_ATTENTION, attentions, LKS_COUNT(attentions));
    add_for(g, LKS_OP_ATTENTION_GRAD, attentions, LKS_COUNT(attentions));
    enum { PUBLISHED_HEADS = 19 };
    add_for(g, LKS_OP_ROTARY_SPLIT, attentions, PUBLISHED_HEADS);
    add_for(g, LKS_OP_ROTARY_SPLIT_GRAD, attentions, PUBLISHED_HEADS);
    add_sized_rows(g, particular, LKS_COUNT(particular));
    add_waves(g);
    add_short_rows(g);
}
