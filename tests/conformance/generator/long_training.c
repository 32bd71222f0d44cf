/* Training runs that are long: thousands of steps of a tiny model, or a few steps that fill a
 * device's queues or its caches. */
#include "pairwise.h"

typedef struct long_run {
    const char *name, *layout;
    int layers, steps;
} long_run;

static json_t *describe(const long_run *run)
{
    enum { STEP_COST = 2000000 }; /* of its pieces of work, on each rank */
    json_t *description = plain_run(run->layers);
    extend(description, "{'since':'1.1','rows':2,'positions':3,'layout':{%s}}", run->layout);
    count_ranks(description);
    extend(description, "{'cost':%" PRId64 "}",
           (int64_t)lks_field_real(description, "ranks", 1) * run->steps * STEP_COST);
    return description;
}

static void add_whole(generator *g, const long_run *run)
{
    json_t *description = describe(run);
    extend(description,
           "{'steps':%d,'optimizer':{'lr':0.003,'beta1':0.9,'beta2':0.999,'eps':1e-8,"
           "'weight_decay':0.1,'clip':1.0}}",
           run->steps);
    add_case(g, description, EXACT, "TRN-1 TRN-6", "%s", run->name);
}

static void add_repeated(generator *g, const long_run *run, lks_type type, unsigned profiles)
{
    enum { STEPS = 7 }; /* which shares no factor with a ring's length */
    json_t *description = describe(run);
    (void)json_object_del(description, "optimizer");
    extend(description, "{'kind':'repeated_training','steps':%d,'runs':%d,%s}", STEPS,
           (int)lks_ceil_div(run->steps, STEPS),
           type == LKS_BF16 ? "'dtype':'bf16'" : "'needs':'f32'");
    add_case(g, description, profiles, "NUM-44", "%s-repeated-%s", run->name, lks_type_name(type));
}

/* Weights that a port may keep packed, though a gather or an upload replaces them; and a step with
 * thousands of launches in the queue, on rows of many lengths. */
static void add_large_steps(generator *g)
{
#define WIDE                                                                                       \
    "'dtype':'bf16','rows':2,'positions':9,'config':{'hidden_size':256,'intermediate_size':1024,'" \
    "head_dim':64,'initializer_range':0.02}"
    static const char *const runs[][2] = {
        {"wide_sharded", "{" WIDE ",'layout':{'dp':2}}"},
        {"wide_offloaded", "{" WIDE ",'layout':{'offload':{'level':'block'}}}"},
        {"many_microbatches", "{'rows':130,'ragged':true,'layout':{'microbatches':130}}"}};
#undef WIDE
    for (size_t i = 0; i < LKS_COUNT(runs); i++) {
        json_t *description = plain_run(4);
        merge(description, runs[i][1]);
        count_ranks(description);
        extend(description, "{'since':'1.1','cost':500000000}");
        add_case(g, description, EXACT | FAST, "TRN-1 TRN-10", "%s", runs[i][0]);
    }
}

/* Hundreds of launches on gradients of 2^20 elements, which a port may tune by the clock. */
static void add_tuned_by_the_clock(generator *g)
{
    json_t *description =
        describe(&(long_run){.layout = "'microbatches':70", .layers = 1, .steps = 500});
    (void)json_object_del(description, "optimizer");
    merge(description,
          "{'kind':'repeated_training','steps':1,'runs':3,'dtype':'bf16','rows':140,"
          "'cost':20000000000,'config':{'hidden_size':1024,'intermediate_size':1024}}");
    add_case(g, description, FAST, "NUM-44", "wide-repeated-bf16");
}

void make_long_training_cases(generator *g)
{
    static const long_run alone = {"one_rank", "", 1, 4200};
    static const long_run sharded = {"sharded_and_offloaded", "'dp':2,'offload':{'level':'block'}",
                                     1, 1100};
    static const long_run pipelined = {"pipelined", "'pp':2,'microbatches':2", 2, 1100};
    begin_section(g, "training/soak");
    add_large_steps(g);
    add_tuned_by_the_clock(g);
    add_whole(g, &alone);
    add_repeated(g, &alone, LKS_F32, FAST);
    add_repeated(g, &alone, LKS_BF16, EXACT | FAST);
    add_whole(g, &sharded);
    add_repeated(g, &sharded, LKS_BF16, FAST);
    add_repeated(g, &pipelined, LKS_F32, EXACT | FAST);
}
