/* What tempts a large kernel to a shortcut (CNF-68): parts that are faint beside the rest of their
 * tensor, values that nearly are 0 or 1 or each other, and sums that only nearly fit a float64. */
#include "sized.h"

/* clang-format off */
/* Whole tiles are 2^-24 times as large as the rest, yet each decides results of its own. */
#define FAINT "'run':256,'faint':'0x1p-24'"
static const variant faint_positions = {"faint_positions", "{'dy':{'axis':1," FAINT "},'do':{'axis':1," FAINT "}}", NULL, "CNF-68"};
#define FAINT_CASE(name, operands) {name, "{" operands "}", NULL, "CNF-68", FAST}
static const variant faint_outputs = FAINT_CASE("faint_outputs",
    "'dy':{'period':[1,136,521]," FAINT "},'x':{'period':[1,136,11]},'gradient':{'period':[521,11],'values':'zeros'}");
static const variant faint_set_outputs = FAINT_CASE("faint_outputs",
    "'dy':{'period':[1,136,521]," FAINT "},'x':{'period':[1,136,11]},'gradient':{'period':[521,11]}");
static const variant faint_inputs = FAINT_CASE("faint_inputs",
    "'dy':{'period':[1,136,11]},'x':{'period':[1,136,521]," FAINT "},'gradient':{'period':[11,521],'values':'zeros'}");
static const variant faint_x = FAINT_CASE("faint_positions",
    "'x':{'period':[1,521,1024],'axis':1," FAINT "},'weight':{'period':[11,1024]},'y':{'period':[1,521,11]}");
static const variant faint_weights = FAINT_CASE("faint_outputs",
    "'x':{'period':[1,11,1024]},'weight':{'period':[521,1024],'axis':0," FAINT "},'y':{'period':[1,11,521]}");
#define OF_A_HEAD(keys) "'dy':{'period':[1,263,33000],'axis':1,'run':128" keys "},'weight':{'period':[33000,3]},'dx':{'period':[1,263,3]}"
static const variant faint_dy = FAINT_CASE("faint_positions", OF_A_HEAD(",'faint':'0x1p-24'"));
static const variant prompt_dy = {"prompts", "{" OF_A_HEAD("") "}", NULL, "CNF-68"};
static const variant faint_f32_dy = FAINT_CASE("faint_positions",
    "'dy':{'period':[1,521,2048],'axis':1," FAINT "},'weight':{'period':[2048,11]},'dx':{'period':[1,521,11]}");
static const variant faint_f32_x = FAINT_CASE("faint_positions",
    "'x':{'period':[1,521,2048],'axis':1," FAINT "},'weight':{'period':[11,2048]},'y':{'period':[1,521,11]}");
static const variant faint_gradient = FAINT_CASE("faint_tiles",
    "'*':{'period':[65521]},'copy':{'period':[65521]},'factor':{},'gradient':{'period':[65521],'run':20000,'faint':'0x1p-24'}");
static const variant faint_values = FAINT_CASE("faint_values", "'v':{'values':'normal','axis':1," FAINT "}");

/* A chat: short answers within a tile, between prompts that are longer than any. */
#define ANSWERS "{'axis':1,'run':40,'every':16}"
static const variant short_answers = {"short_answers", "{'dy':" ANSWERS ",'do':" ANSWERS "}", NULL, "CNF-68"};
static const variant turns = {"turns", "{'logits':{'period':[1,263,33000]},'dlogits':{'period':[1,263,33000]},"
    "'losses':{'period':[1,263,1]},'labels':{'period':[1,263,1],'axis':1,'run':7,'every':99,'run_value':-100}}", NULL, "CNF-68"};
/* A part of the head's positions may have no label at all. */
static const variant no_dy = {"no_dy", "{'dy':{'values':'zeros'}}", NULL, "CNF-68"};
static const variant no_labels = {"no_labels", "{'labels':{'run':1,'every':99999,'run_value':-100}}", NULL, "CNF-68"};
/* The start of a tensor says nothing of the rest. */
static const variant prompt_first = FAINT_CASE("prompt_first",
    "'dy':{'period':[1,521,1024],'axis':1,'run':260},'weight':{'period':[1024,11]},'dx':{'period':[1,521,11]}");
/* The rows of tokens that have not yet come. */
#define UNSEEN "{'period':[65521],'run':20000}"
static const variant unseen = {"unseen", "{'*':{'period':[65521]},'copy':{'period':[65521]},'factor':{},"
    "'gradient':" UNSEEN ",'first_moment':" UNSEEN ",'second_moment':" UNSEEN "}", NULL, "CNF-68", FAST};
/* A thousand ids that are all frequent. */
static const variant many_frequent = {"many_frequent", "{'ids':{'values':'ascending','bound':31,'cycle':31930}}", NULL, "CNF-68"};
/* Positions count up, and start again after so many, within a tile in the second row. */
#define PACKED(length) {"packed" #length, "{'x':" WHOLE ",'y':" WHOLE ",'positions':{'period':null,'values':'ascending','bound':1,'cycle':" #length "}}", NULL, "CNF-68"}
static const variant packed_97 = PACKED(97), packed_256 = PACKED(256), packed_1024 = PACKED(1024);
static const variant ends_alike = {"ends_alike", "{'x':" WHOLE ",'y':" WHOLE ",'positions':{'period':null,'axis':1,'run':1400,'every':3}}", NULL, "CNF-68"};
static const variant all_faint = FAINT_CASE("all_faint", "'dy':{'scale':1e-10},'gradient':{'scale':1e-10}");
/* A document outlasts the window, and then ends within a tile. */
#define OUTLASTING(end) {"outlasting", "{'starts':{'values':'two_documents','axis':1,'bound':" #end "}}", NULL, "CNF-68", FAST}
static const variant outlasts_1024 = OUTLASTING(1300), outlasts_4096 = OUTLASTING(4370);

/* Rows that differ only within each page of 32 positions, as those with one prompt may. */
#define IN_PAGES "{'axis':1,'run':8,'every':4}"
static const variant rows_alike = {"rows_alike", "{'q':" IN_PAGES ",'k':" IN_PAGES ",'v':" IN_PAGES "}", NULL, "CNF-68"};

/* A norm's weights in the first steps, which are all 1 in bf16. */
static const variant early_weight = {"early_weight", "{'weight':{'values':'ordinary','scale':5e-4,'mean':1}}", NULL, "CNF-68"};
/* The floats next to 1, as a small rate times a small decay gives. */
static const variant next_to_one = {"next_to_one", "{'factor':{'mean':'0x1.fffffep-1'}}",
    "{'real':['0x1.fffffep-1','0x1.fffffep-1',0.1,0.95,0.05,5e-6,'0x1.fffffep-1',1e-8]}", "CNF-68", EXACT};
/* Of a token that was last seen long ago, only the second moment is left. */
#define FORGOTTEN "{'gradient':{'values':'zeros'},'first_moment':{'values':'zeros'}}"
static const variant forgotten = {"forgotten", FORGOTTEN, NULL, "CNF-68"};
static const variant forgotten_undecayed = {"forgotten-no_decay", FORGOTTEN, "{'real':[1,1,0.1,0.95,0.05,3e-4,1,1e-8]}", "CNF-68"};
/* The label ties with one other token, far above the rest. */
static const variant tied_at_the_top = {"tied_at_the_top",
    "{'logits':{'values':'zeros','mean':17,'run':1,'every':25000},'labels':{'values':'listed','list':[1,25001,7]}}", NULL, "CNF-68"};
/* The limit of a step of very many blocks, whose seed makes its contributions small. */
static const variant many_blocks = {"many_blocks", "{'dy':{'scale':1e-12}}", "{'whole':[17592186044415,-1]}", "NUM-20 CNF-68", EXACT};

/* Terms that a float64, or a fixed number of slices, would drop decide how these sums round. */
static const variant lopsided = {"lopsided", "{'logits':{'values':'lopsided'}}", NULL, "NUM-5 CNF-68", EXACT};
static const variant tipping = {"tipping", "{'x':{'values':'tipping'},'a':{'values':'tipping'},'b':{'values':'zeros'}}",
                                NULL, "NUM-5 CNF-68", EXACT};
static const variant opposed_x = OPPOSED("'x':{", "'weight':{");
static const variant opposed_dy = OPPOSED("'dy':{", "'weight':{'axis':0,");
/* The large terms of each line meet only zeros. */
#define UNUSED_PEAKS(first, second) {"unused_peaks", "{" first "'run':64,'faint':'0x1p30'}," second "'run':64}}", NULL, "NUM-5 CNF-68", EXACT}
static const variant wide_x = UNUSED_PEAKS("'x':{", "'weight':{");
static const variant wide_dy = UNUSED_PEAKS("'dy':{", "'weight':{'axis':0,");

static const sized rows[] = {
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x136x128x33000", BF16, ALL_LIVE, &faint_outputs, NOT_FUSED},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, "1x136x128x33000", BF16, ALL_LIVE, &faint_set_outputs},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x136x8192x1024", BF16, ALL_LIVE, &faint_inputs, NOT_FUSED},
    {LKS_OP_LINEAR, "1x1024x1024x1024", BOTH_TYPES, ALL_LIVE, &faint_x},
    {LKS_OP_LINEAR, "1x136x1024x8192", BOTH_TYPES, ALL_LIVE, &faint_weights},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x263x128x33000", BF16, ALL_LIVE, &faint_dy},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x263x128x33000", BF16, ALL_LIVE, &prompt_dy},
    {LKS_OP_ATTENTION_GRAD, "1x2100x1x1x64", BF16, ALL_LIVE, &faint_positions, ONLY_FAST},
    {LKS_OP_LOCAL_ATTENTION_GRAD, "1x4200x1x1x64x256", BF16, ALL_LIVE, &faint_positions, ONLY_FAST},
    {LKS_OP_ATTENTION, "1x2100x1x1x64", BF16, ALL_LIVE, &faint_values},
    {LKS_OP_LOCAL_ATTENTION, "1x4200x1x1x64x128", BF16, ALL_LIVE, &faint_values},
    {LKS_OP_ADAMW, "4206592", BF16, ALL_LIVE, &faint_gradient},
    {LKS_OP_LINEAR, "1x1024x2048x2176", F32, ALL_LIVE, &faint_f32_x},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x1024x2176x2048", F32, ALL_LIVE, &faint_f32_dy},
    {LKS_OP_ATTENTION_GRAD, "1x2100x1x1x64", BF16, ALL_LIVE, &short_answers},
    {LKS_OP_LOCAL_ATTENTION_GRAD, "1x4200x1x1x64x256", BF16, ALL_LIVE, &short_answers},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x2100x1024x1024", BF16, ALL_LIVE, &short_answers},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "1x2100x1024", BF16, ALL_LIVE, &short_answers},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "1x2100x512x32000", BF16, ALL_LIVE, &short_answers},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x264x128x33000", BF16, ALL_LIVE, &no_dy},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x264x128x33000", BF16, ALL_LIVE, &no_dy},
    {LKS_OP_CROSS_ENTROPY, "1x1100x33000", BF16, ALL_LIVE, &turns},
    {LKS_OP_CROSS_ENTROPY, "1x1100x33000", BF16, ALL_LIVE, &no_labels},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x2100x1024x1024", F32, ALL_LIVE, &prompt_first},
    {LKS_OP_ROTARY_AT, "2x4200x2x64x8192", BF16, ALL_LIVE, &ends_alike},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x2100x1024x1024", F32, ALL_LIVE, &all_faint},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x2100x1024x1024", F32, ALL_LIVE, &all_faint},
    /* A context rank's part of a short row is empty. */
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x1100x1024x2048", BF16, EMPTY_FIRST},
    {LKS_OP_LINEAR_GRAD_BIAS, "2x2100x4096", BF16, EMPTY_FIRST},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "2x2100x4096", BF16, EMPTY_FIRST},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x2100x512x16400", BF16, EMPTY_FIRST},
    {LKS_OP_CROSS_ENTROPY, "2x520x33000", BF16, EMPTY_FIRST},
    {LKS_OP_ADAMW, "16781321", BF16, ALL_LIVE, &unseen},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "8x8200x64x32000", BF16, ALL_LIVE, &many_frequent},
    {LKS_OP_ROTARY_AT, "2x1100x2x128x2048", BF16, ALL_LIVE, &packed_97},
    {LKS_OP_ROTARY_AT, "2x1100x2x128x2048", BF16, ALL_LIVE, &packed_256},
    {LKS_OP_ROTARY_AT, "2x2100x2x64x2048", BF16, ALL_LIVE, &packed_1024},
    {LKS_OP_LOCAL_ATTENTION, "1x1500x1x1x128x1024", BF16, ALL_LIVE, &outlasts_1024},
    {LKS_OP_LOCAL_ATTENTION, "1x4500x1x1x64x4096", BF16, ALL_LIVE, &outlasts_4096},
    {LKS_OP_LOCAL_ATTENTION_GRAD, "1x1500x1x1x128x1024", BF16, ALL_LIVE, &outlasts_1024},
    {LKS_OP_LOCAL_ATTENTION_GRAD, "1x4500x1x1x64x4096", BF16, ALL_LIVE, &outlasts_4096},
    /* Thousands of keys, each faint beside the first. */
    {LKS_OP_ATTENTION, "1x4230x1x1x64", BF16, ALL_LIVE, &sink, ONLY_FAST},
    {LKS_OP_ATTENTION_GRAD, "1x4230x1x1x64", BF16, ALL_LIVE, &sink, ONLY_FAST},
    {LKS_OP_ATTENTION, "2x1100x1x1x64", BF16, ALL_LIVE, &rows_alike},
    {LKS_OP_RMSNORM, "2x259x4096", F32, ALL_LIVE, &early_weight},
    {LKS_OP_RMSNORM_GRAD_INPUT, "2x259x4096", F32, ALL_LIVE, &early_weight},
    {LKS_OP_RMSNORM_GRAD, "2x133x4096", F32, ALL_LIVE, &early_weight},
    {LKS_OP_HEAD_RMSNORM, "2x259x32x128", F32, ALL_LIVE, &early_weight},
    {LKS_OP_HEAD_RMSNORM_GRAD_INPUT, "2x259x32x128", F32, ALL_LIVE, &early_weight},
    {LKS_OP_ADAMW, "4206592", BF16, ALL_LIVE, &next_to_one},
    {LKS_OP_ADAMW, "4206592", BF16, ALL_LIVE, &forgotten},
    {LKS_OP_ADAMW, "4206592", BF16, ALL_LIVE, &forgotten_undecayed},
    {LKS_OP_CROSS_ENTROPY, "1x33x49152", BOTH_TYPES, ALL_LIVE, &tied_at_the_top},
    {LKS_OP_CROSS_ENTROPY, "1x33x151936", BF16, ALL_LIVE, &tied_at_the_top},
    {LKS_OP_LINEAR_GRAD_BIAS, "2x259x4096", BF16, ALL_LIVE, &many_blocks},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "2x256x1024x1024", BF16, ALL_LIVE, &many_blocks},
    {LKS_OP_RMSNORM_GRAD_WEIGHT, "2x133x4096", BF16, ALL_LIVE, &many_blocks},
    {LKS_OP_HEAD_RMSNORM_GRAD_WEIGHT, "1x259x32x128", BF16, ALL_LIVE, &many_blocks},
    {LKS_OP_EMBEDDING_GRAD_WEIGHT, "2x520x512x32000", BF16, ALL_LIVE, &many_blocks},
    {LKS_OP_CROSS_ENTROPY, "1x11x49152", F32, ALL_LIVE, &lopsided},
    {LKS_OP_CROSS_ENTROPY, "1x11x151936", F32, ALL_LIVE, &lopsided},
    {LKS_OP_RMSNORM, "1x130x8192", BOTH_TYPES, ALL_LIVE, &tipping},
    {LKS_OP_LINEAR, "1x512x512x512", F32, ALL_LIVE, &opposed_x},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x512x512x512", F32, ALL_LIVE, &opposed_dy},
    {LKS_OP_LINEAR, "1x128x8192x512", F32, ALL_LIVE, &wide_x},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x128x512x8192", F32, ALL_LIVE, &wide_dy}};
/* clang-format on */

void add_shortcut_cases(generator *g)
{
    add_sized_rows(g, rows, LKS_COUNT(rows));
}
