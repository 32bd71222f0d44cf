/* Layout cases: inferred shapes, who owns which shard, and what offloading moves. */
#include "pairwise.h"

/* One choice among several: its part of a name, JSON to merge into the case, and its rules. */
typedef struct option {
    const char *name, *fields, *rules;
} option;

enum { AXES = 3 };

/* A case for every combination of the three lists, which end with a NULL name. The quick suite gets
 * enough of them to have each option. */
static void add_product(generator *g, const char *question, const char *rules,
                        const option *const axes[AXES])
{
    size_t counts[AXES] = {0};
    for (size_t axis = 0; axis < AXES; axis++) {
        while (axes[axis][counts[axis]].name)
            counts[axis]++;
    }
    const size_t longest =
        (size_t)lks_max((int64_t)counts[0], lks_max((int64_t)counts[1], (int64_t)counts[2]));
    for (size_t i = 0; i < counts[0] * counts[1] * counts[2]; i++) {
        const size_t picks[] = {i / counts[2] / counts[1], i / counts[2] % counts[1],
                                i % counts[2]};
        const option *chosen[] = {&axes[0][picks[0]], &axes[1][picks[1]], &axes[2][picks[2]]};
        json_t *description =
            parse("{'kind':'layout','question':'%s','lengths':[3,3,3,3],'layout':{}}", question);
        json_object_set_new(description, "config", tiny_config(4));
        for (size_t axis = 0; axis < AXES; axis++)
            merge(description, chosen[axis]->fields);
        count_ranks(description);
        bool quick = false;
        for (size_t turn = 0; turn < longest; turn++)
            quick |= picks[0] == turn % counts[0] && picks[1] == turn % counts[1] &&
                     picks[2] == turn % counts[2];
        char cited[128];
        (void)snprintf(cited, sizeof cited, "%s %s %s %s", rules, chosen[0]->rules,
                       chosen[1]->rules, chosen[2]->rules);
        add_case(g, description, ANY | ENGINE | (quick ? QUICK : 0), cited, "%s-%s-%s",
                 chosen[0]->name, chosen[1]->name, chosen[2]->name);
    }
}

#define TIED "{'config':{'tie_word_embeddings':true}}"
#define BIASED "{'config':{'attention_bias':true,'mlp_bias':true}}"

static void make_shapes(generator *g)
{
    static const option heads[] = {
        {"grouped", "{}", ""},
        {"ungrouped", "{'config':{'num_key_value_heads':2}}", ""},
        {"wide_heads", "{'config':{'num_attention_heads':6,'num_key_value_heads':3,'head_dim':10}}",
         ""},
        {NULL}};
    static const option biases[] = {{"unbiased", "{}", ""},
                                    {"attention_bias", "{'config':{'attention_bias':true}}", ""},
                                    {"mlp_bias", "{'config':{'mlp_bias':true}}", ""},
                                    {NULL}};
    static const option ties[] = {{"untied", "{}", ""}, {"tied", TIED, ""}, {NULL}};
    begin_section(g, "shapes/parameters");
    add_product(g, "parameters", "TRN-8 INI-1", (const option *[]){heads, biases, ties});

    static const option pipelines[] = {
        {"gpipe", "{'layout':{'schedule':'GPipe','pp':2,'microbatches':2}}", ""},
        {"1f1b", "{'layout':{'schedule':'1F1B','pp':3,'microbatches':3}}", ""},
        {"sharded", "{'layout':{'schedule':'1F1B','pp':2,'microbatches':2,'dp':2}}", ""},
        {"looped",
         "{'layout':{'schedule':'Interleaved1F1B','pp':2,'stages_per_rank':2,'microbatches':2}}",
         ""},
        {"v", "{'layout':{'schedule':'ZBVZeroBubble','pp':2,'stages_per_rank':2,'microbatches':3}}",
         ""},
        {NULL}};
    /* Equal rows, since short ones may be padded to the batch's positions (SHD-13). */
    static const option batches[] = {{"even", "{}", ""},
                                     {"uneven", "{'lengths':[5,5,5,5,5,5,5]}", "SHP-6"},
                                     {"one_row", "{'lengths':[4]}", "SHP-6"},
                                     {NULL}};
    static const option runs[] = {{"f32", "{}", ""},
                                  {"bf16", "{'dtype':'bf16'}", "SHD-11"},
                                  {"evaluation", "{'evaluate':true}", "EXE-1"},
                                  {NULL}};
    begin_section(g, "shapes/boundaries");
    add_product(g, "boundaries", "SHP-5 SHP-1", (const option *[]){pipelines, batches, runs});
}

static void make_shards(generator *g)
{
    static const option meshes[] = {
        {"dp2", "{'layout':{'dp':2}}", ""},
        {"dp3", "{'layout':{'dp':3}}", ""},
        {"dp8", "{'layout':{'dp':8}}", ""},
        {"replicas2_dp2", "{'layout':{'replicas':2,'dp':2}}", ""},
        {"pp3", "{'layout':{'pp':3}}", "SHP-7"},
        {"pp2_split_dp2", "{'layout':{'pp':2,'dp':2,'layers_per_stage':[1,3]}}", "SHP-7"},
        {"v_dp2", "{'layout':{'schedule':'DualPipeV','pp':2,'stages_per_rank':2,'dp':2}}", "SHP-7"},
        {NULL}};
    static const option groups[] = {
        {"grouped", "{}", "SHD-2"},
        {"root", "{'layout':{'wrap':'root'}}", "SHD-2"},
        {"explicit",
         "{'layout':{'shard_groups':[['layers.1.mlp'],['layers.3.self_attn','model.norm']]}}",
         "SHD-2"},
        {"leaves", "{'layout':{'offload':{'level':'leaf'}}}", "OFF-1"},
        {NULL}};
    static const option models[] = {{"plain", "{}", ""},
                                    {"tied", TIED, "SHD-4"},
                                    {"biased", BIASED, ""},
                                    {"frozen", "{'frozen':['*.q_proj.*','model.norm.*']}", ""},
                                    {NULL}};
    begin_section(g, "sharding/shards");
    add_product(g, "shards", "SHD-1 INI-4", (const option *[]){meshes, groups, models});
}

static void make_uploads(generator *g)
{
    static const option levels[] = {
        {"block", "{'layout':{'offload':{'level':'block'}}}", ""},
        {"three_blocks", "{'layout':{'offload':{'level':'block','blocks_per_group':3}}}", ""},
        {"leaf", "{'layout':{'offload':{'level':'leaf'}}}", ""},
        {"no_streams", "{'layout':{'offload':{'level':'block','no_streams':true}}}", "OFF-2"},
        {NULL}};
    static const option pins[] = {
        {"unpinned", "{}", ""},
        {"first_last", "{'layout':{'offload':{'pin':'first_last'}}}", "OFF-5"},
        {"all", "{'layout':{'offload':{'pin':'all'}}}", "OFF-5"},
        {"glob", "{'layout':{'offload':{'pin':'layers.1,*.o_proj'}}}", "OFF-5"},
        {NULL}};
    static const option runs[] = {
        {"evaluation", "{'evaluate':true}", ""},
        {"tied", "{'evaluate':true,'config':{'tie_word_embeddings':true}}", ""},
        {"training", "{}", "OFF-9"},
        {"pp2", "{'evaluate':true,'layout':{'pp':2}}", ""},
        {"dp2", "{'evaluate':true,'layout':{'dp':2}}", ""},
        {NULL}};
    begin_section(g, "offloading/uploads");
    add_product(g, "uploads", "OFF-8 OFF-1", (const option *[]){levels, pins, runs});
}

void make_layout_cases(generator *g)
{
    make_shapes(g);
    make_shards(g);
    make_uploads(g);
}
