/* What the operations that widen attention, the rotation and the norm add to theirs: documents,
 * windows, positions and heads (CNF-70). Attention's size ends in its window. */
#include "sized.h"

#include <lockstep/operations.h>

/* clang-format off */
#define STARTS(recipe, length) "{'starts':{'values':'" recipe "','axis':1,'bound':" #length "}}"
#define EVERY(length) {"every_" #length, STARTS("even_documents", length), NULL, "NUM-80"}

static const variant window_alone = {"window_alone", .rules = "NUM-80", .other_options = true};
static const variant exact_window = {"window_alone", NULL, NULL, "NUM-80", EXACT, true};
static const variant single_tokens = EVERY(1), one_document = EVERY(100000);
/* Documents that end before, at and after the borders of tiles and of blocks. */
static const variant every_63 = EVERY(63), every_64 = EVERY(64), every_65 = EVERY(65);
static const variant every_128 = EVERY(128), every_1023 = EVERY(1023), every_1024 = EVERY(1024);
static const variant short_ones = {"short_documents", STARTS("documents", 5), NULL, "NUM-80"};
static const variant long_ones = {"long_documents", STARTS("documents", 700), NULL, "NUM-80"};
/* Lengths at and next to whole tiles, from starts that are not. */
static const variant near_tiles = {"near_tiles", "{'starts':{'values':'listed_documents','axis':1,"
    "'list':[77,513,512,511,129,128,127,1025,65,64,63,257,256,255,1024,1023,2049,1]}}", NULL, "NUM-80"};
static const variant late = {"late_document", STARTS("two_documents", 77), NULL, "NUM-80"};
static const variant late_exact = {"late_document", STARTS("two_documents", 77), NULL, "NUM-80", EXACT};
static const variant out_of_range = {"bad_starts", STARTS("bad_ids", 5), NULL, "NUM-80 PORT-14"};
static const variant too_late = {"late_starts", "{'starts':{'values':'even_documents','axis':1,'bound':4,"
                                 "'run':1,'run_value':36}}", NULL, "NUM-80 PORT-14"};
static const variant falling = {"falling_starts", "{'starts':{'values':'even_documents','axis':1,'bound':4,"
                                "'run':300}}", NULL, "NUM-80 PORT-14"};
/* A key that is not seen is left out, whatever it holds, and however high its score. */
static const variant unseen_nans = {"unseen_nans", "{'*':{'values':'special'},"
                                    "'starts':{'values':'even_documents','axis':1,'bound':2}}", NULL, "NUM-80", EXACT};
/* Each query also favours the key that many positions before it, so one key too many or too few at
 * the far end of a long window is no small error. */
#define ECHO(distance) {"echo_" #distance, "{'q':{'cycle':" #distance "},'k':{'cycle':" #distance "}}", NULL, "NUM-80", .other_options = true}
/* The same within a document that is longer than the window. */
#define PACKED_ECHO(distance) {"packed_echo", "{'q':{'cycle':" #distance "},'k':{'cycle':" #distance "}," \
                               "'starts':{'values':'even_documents','axis':1,'bound':4200}}", NULL, "NUM-80"}
static const variant packed_1024 = PACKED_ECHO(1024), packed_4096 = PACKED_ECHO(4096);
static const variant echo_1023 = ECHO(1023), echo_1024 = ECHO(1024), echo_4095 = ECHO(4095), echo_4096 = ECHO(4096);

/* For the forward operation and for its gradient. */
static const sized attending[] = {
    {0, "2x37x1x2x8x1", BOTH_TYPES, RAGGED, &window_alone, QUICK},
    {0, "2x37x1x2x8x2", BOTH_TYPES, RAGGED, &window_alone},
    {0, "2x37x1x2x8x36", BOTH_TYPES, ALL_LIVE, &window_alone},
    {0, "2x37x1x2x8x37", BOTH_TYPES, ALL_LIVE, &window_alone},
    {0, "2x37x1x2x8x4096", BOTH_TYPES, RAGGED},
    {0, "2x37x1x2x8x4294967298", BOTH_TYPES, RAGGED},
    {0, "2x37x1x2x8x9223372036854775807", BOTH_TYPES, RAGGED},
    {0, "2x37x1x2x8x0", BOTH_TYPES, RAGGED, &window_alone},
    {0, "5x37x1x2x8x0", BOTH_TYPES, RAGGED, NULL, QUICK},
    {0, "2x37x1x2x8x0", BOTH_TYPES, RAGGED, &single_tokens},
    {0, "2x37x1x2x8x9", BOTH_TYPES, RAGGED, &one_document},
    {0, "5x37x1x2x8x9", BOTH_TYPES, RAGGED, &out_of_range, QUICK},
    {0, "1x37x1x2x8x0", BOTH_TYPES, ALL_LIVE, &too_late},
    {0, "1x610x1x1x8x16", BOTH_TYPES, ALL_LIVE, &falling},
    {0, "2x37x1x1x2x0", BOTH_TYPES, RAGGED, &unseen_nans},
    {0, "2x37x1x1x2x1", BOTH_TYPES, RAGGED, &unseen_nans},
    /* Windows on both sides of a tile. */
    {0, "1x330x1x2x32x63", BOTH_TYPES, ALL_LIVE, &window_alone},
    {0, "1x330x1x2x32x64", BOTH_TYPES, ALL_LIVE, &window_alone},
    {0, "1x330x1x2x32x65", BOTH_TYPES, ALL_LIVE, &window_alone},
    {0, "2x520x1x1x64x129", BF16, UNEVEN, &window_alone},
    {0, "1x1030x1x1x128x1", BF16, ALL_LIVE, &window_alone},
    {0, "1x330x1x2x32x0", BOTH_TYPES, ALL_LIVE, &every_63},
    {0, "1x330x1x2x32x0", BOTH_TYPES, ALL_LIVE, &every_64},
    {0, "1x330x1x2x32x0", BOTH_TYPES, ALL_LIVE, &every_65},
    {0, "2x520x1x1x128x100", BF16, UNEVEN, &every_128},
    {0, "1x2100x1x1x16x0", BF16, ALL_LIVE, &every_1023},
    {0, "1x2100x1x1x16x0", F32, ALL_LIVE, &every_1024},
    {0, "1x8200x1x1x64x0", BF16, ALL_LIVE, &near_tiles},
    {0, "1x8200x1x2x128x0", BF16, ALL_LIVE, &short_ones},
    {0, "3x1030x1x3x64x0", BF16, UNEVEN, &short_ones},
    {0, "1x2100x1x1x32x300", BOTH_TYPES, RAGGED, &long_ones},
    /* Rows whose positions pass 2^15 and 2^16. */
    {0, "1x66000x1x1x8x0", BF16, ALL_LIVE, &short_ones},
    {0, "1x33000x1x1x8x24", F32, RAGGED, &window_alone},
    /* Rows of several windows, for which a port has a kernel that visits only the band. */
    {0, "1x8300x1x1x64x4096", BF16, ALL_LIVE, &echo_4095}, {0, "1x4300x1x1x128x1024", BF16, ALL_LIVE, &echo_1024},
    {0, "1x16500x1x1x8x4096", BF16, ALL_LIVE, &exact_window}, {0, "1x33000x1x1x8x2048", BF16, ALL_LIVE, &exact_window},
    /* A long document that starts within a tile. */
    {0, "1x2200x1x2x128x0", BF16, ALL_LIVE, &late}, {0, "1x8300x1x1x64x0", BF16, ALL_LIVE, &late_exact},
    {0, "1x8300x1x1x8x0", BF16, ALL_LIVE, &late, ONLY_FAST}, {0, "1x16500x1x1x8x0", BF16, ALL_LIVE, &late_exact},
    /* Mistral's window, and packed rows of SmolLM2, Qwen2.5 0.5B, Qwen3 0.6B and Mistral. */
    {0, "1x4230x1x1x8x4096", F32, ALL_LIVE, &window_alone},
    {0, "1x1160x1x2x128x1024", BOTH_TYPES, ALL_LIVE, &echo_1024},
    {0, "1x1160x1x1x64x1024", BF16, ALL_LIVE, &echo_1023},
    {0, "1x4400x1x1x128x4096", BF16, ALL_LIVE, &echo_4096},
    {0, "1x1160x1x1x64x1024", BOTH_TYPES, ALL_LIVE, &packed_1024},
    {0, "1x4230x1x1x128x4096", BF16, ALL_LIVE, &packed_4096},
    {0, "1x4200x1x1x64x4096", BF16, ALL_LIVE, &echo_4095},
    {0, "1x8192x2x2x128x0", BF16, ALL_LIVE, &long_ones, ONLY_FAST},
    {0, "1x2100x1x2x128x0", BF16, RAGGED, &long_ones},
    {0, "2x1024x3x3x64x0", BF16, UNEVEN, &twice, ONLY_FAST},
    {0, "1x1024x2x7x64x256", BF16, RAGGED, NULL, ONLY_FAST},
    {0, "1x1030x8x2x128x0", BF16, ALL_LIVE, NULL, ONLY_FAST},
    {0, "1x1030x8x4x128x4096", BF16, ALL_LIVE, NULL, ONLY_FAST}};

/* Mistral 7B's window and its groups of heads at once, which is too dear for the gradient. */
static const sized mistral = {LKS_OP_LOCAL_ATTENTION, "1x4230x2x4x128x4096", BF16, ALL_LIVE, &window_alone, ONLY_FAST};
/* A document of over 2^15 positions, with a head for which a chip has its real kernel. */
static const sized longest = {LKS_OP_LOCAL_ATTENTION_GRAD, "1x32900x1x1x64x0", BF16, ALL_LIVE, &late_exact};

static const variant bad_positions = {"bad_positions", "{'positions':{'values':'bad_ids'}}", .rules = "PORT-14"};
static const variant restarts = {"first_line", "{'positions':{'values':'zeros'}}"};

/* A table may be longer than the rows, or shorter. */
static const sized turning[] = {
    {LKS_OP_ROTARY_AT, "3x5x3x6x7", BOTH_TYPES, RAGGED, &backwards, QUICK},
    {LKS_OP_ROTARY_AT, "3x5x3x6x7", BOTH_TYPES, RAGGED, &bad_positions, QUICK},
    {LKS_OP_ROTARY_AT, "2x35x2x64x1", BOTH_TYPES, RAGGED, &restarts},
    {LKS_OP_ROTARY_AT, "2x35x32x128x4096", BOTH_TYPES, RAGGED, &backwards},
    {LKS_OP_ROTARY_AT, "2x35x2x8x131072", BOTH_TYPES, ALL_LIVE},
    {LKS_OP_ROTARY_AT, "2x35x8x128x32768", BOTH_TYPES, ALL_LIVE},
    {LKS_OP_ROTARY_AT, "1x1030x2x128x131072", BF16, ALL_LIVE, &backwards},
    {LKS_OP_ROTARY_AT, "1x1030x2x64x131072", BF16, ALL_LIVE},
    {LKS_OP_ROTARY_AT, "2x1030x9x64x2048", BF16, UNEVEN},
    {LKS_OP_ROTARY_AT, "2x1030x32x128x2048", BOTH_TYPES, ALL_LIVE},
    {LKS_OP_ROTARY_AT, "1x66000x1x16x512", BF16, ALL_LIVE, &backwards}};

static const variant qwen_epsilon = {"near_epsilon", "{'x':{'values':'normal','scale':1e-3}}", "{'real':[1e-6]}"};

/* For all three: the queries and keys of Qwen3 0.6B, 8B, 14B and 32B, and more than 2^16 heads. */
static const sized norming[] = {
    {0, "2x9x16x128", BOTH_TYPES, ALL_LIVE, &qwen_epsilon},
    {0, "2x1030x8x128", BOTH_TYPES, UNEVEN},
    {0, "2x259x32x128", BF16, ALL_LIVE, &twice, ONLY_FAST},
    {0, "1x259x40x128", BF16, RAGGED},
    {0, "1x133x64x128", BF16, ALL_LIVE, NULL, ONLY_FAST},
    {0, "2x4100x16x128", BF16, ALL_LIVE, NULL, ONLY_FAST}, {0, "2x8211x8x128", BF16},
    {0, "1x33000x40x16", BF16}, /* an index that a short reciprocal would divide wrongly */
    {0, "1x2100x32x8", BF16, RAGGED, &counted}};

/* NUM-85: each head's contribution is rounded, and limited, by itself. */
static const variant few_units = {"few_units", "{'dy':{'scale':1e-14}}", NULL, "NUM-20", EXACT};
static const variant limited = {"limit", "{'dy':{'values':'ordinary'}}", "{'whole':[422212465065984]}", "NUM-20", EXACT};
static const sized contributing[] = {
    {LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT, "2x9x16x128", BOTH_TYPES, ALL_LIVE, &few_units, QUICK},
    {LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT, "3x5x3x7", BOTH_TYPES, RAGGED, &limited}};
/* clang-format on */

void add_widened_cases(generator *g)
{
    const lks_operation *operation = lks_operation_of(section_op(g));
    if (operation->feature == LKS_FEATURE_HEAD_NORM)
        add_sized_rows(g, norming, LKS_COUNT(norming));
    if (operation->feature && operation->tolerance == LKS_TOLERANCE_ATTENTION)
        add_sized_rows(g, attending, LKS_COUNT(attending));
    add_sized(g, mistral);
    add_sized(g, longest);
    add_sized_rows(g, turning, LKS_COUNT(turning));
    add_sized_rows(g, contributing, LKS_COUNT(contributing));
}
