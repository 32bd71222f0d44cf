/* What an engine would get wrong, as changes to what a right engine issues. */
#include "runtime_defects.h"

/* Each microbatch counts alike, however few of its positions have labels. */
static void mean_of_means(call *c)
{
    int64_t labelled = 0;
    for (int64_t i = 0; i < count_of(c, 1); i++)
        labelled += ((const int32_t *)c->data[1])[i] != LKS_IGNORED_LABEL;
    if (labelled > 0)
        c->launch.scalars.real[0] *= (float)count_of(c, 1) / (float)labelled;
    run_right(c);
}

static void never_clipped(call *c)
{
    c->launch.scalars.real[LKS_ADAMW_CLIP_FACTOR] = 1;
    run_right(c);
}

static void no_weight_decay(call *c)
{
    c->launch.scalars.real[LKS_ADAMW_DECAY_FACTOR] = 1;
    run_right(c);
}

static void moments_forgotten(call *c)
{
    memset(c->data[2], 0, lks_operand_span_bytes(&c->operands[2]));
    run_right(c);
}

static void gradients_never_cleared(call *c)
{
    if (!c->after_update || !strstr(c->first_name, "gradient"))
        run_right(c);
}

static void weight_pass_lost(call *c)
{
    if (!c->in_weight_pass)
        run_right(c);
}

/* Only a run has an update before a product, and one element is within any run's tolerance. */
static void corner_stale_after_update(call *c)
{
    const float was = get(c, 2, 0);
    run_right(c);
    if (c->after_update && c->launch.profile == LKS_FAST && c->operands[0].type == LKS_BF16)
        put(c, 2, 0, was);
}

static _Thread_local bool after_a_launch;

static void clear_a_corner(call *c)
{
    put(c, 0, 0, 0);
}

/* A product is fused with the launch before it, unless a copy comes between them. */
static lks_status fused_neighbour_loses_a_corner(lks_device *device, lks_stream *stream,
                                                 const lks_launch *launch, lks_error *error)
{
    const bool fused = after_a_launch && launch->op == LKS_OP_LINEAR_GRAD_INPUT &&
                       launch->profile == LKS_FAST && launch->operands[0].type == LKS_BF16;
    after_a_launch = true;
    LKS_TRY(lks_cpu_launch(device, stream, launch, error));
    return fused ? change_later(stream, &launch->operands[2], 0, clear_a_corner) : LKS_OK;
}

COPY(copy_parts_launches)
{
    after_a_launch = false;
    return RIGHT_COPY;
}

static void shards_start_alike(call *c)
{
    c->launch.scalars.whole[1] = 0;
    run_right(c);
}

COLLECTIVE(norm_of_one_rank)
{
    if (!is_named(to, "totals"))
        return RIGHT_COLLECTIVE;
    const lks_operand loss = retyped(to, to->type, lks_operand_elements(to) / 2);
    return lks_cpu_collective(device, stream, group, kind, &loss, &loss, error);
}

COLLECTIVE(copies_not_summed)
{
    return kind == LKS_ALL_REDUCE && is_named(to, "gradient") ? LKS_OK : RIGHT_COLLECTIVE;
}

COLLECTIVE(not_gathered_again)
{
    return kind == LKS_ALL_GATHER && has_updated() ? LKS_OK : RIGHT_COLLECTIVE;
}

COPY(moment_not_written_home)
{
    const bool lost = has_updated() && to->buffer->extent.memory == LKS_MEMORY_LOCKED &&
                      strcmp(stream->name, "download") == 0 && is_named(to, "second moment");
    return lost ? LKS_OK : lks_cpu_copy(device, stream, from, to, error);
}

const defect *engine_defects(void)
{
#define BY(op, kernel, section, says) #kernel, section, says, BOTH, LKS_OP_##op, kernel
#define IN(part, function, section, says) #function, section, says, .calls.part = function
    static const defect all[] = {
        {BY(CROSS_ENTROPY, mean_of_means, "training/features", "step1/gradient/")},
        {BY(ADAMW, never_clipped, "training/features", "shadow: adamw is wrong")},
        {BY(ADAMW, no_weight_decay, "training/features", "shadow: adamw is wrong")},
        {BY(ADAMW, moments_forgotten, "training/features", "weight/")},
        {BY(FILL, gradients_never_cleared, "training/features", "step2/grad")},
        {BY(LINEAR_GRAD_WEIGHT, weight_pass_lost, "training/pairs", "step1/grad")},
        {"corner_stale_after_update", "training/features",
         "(CNF-69) at step 2: shadow: linear_grad_weight is wrong", FAST, LKS_OP_LINEAR_GRAD_WEIGHT,
         corner_stale_after_update},
        {"fused_neighbour_loses_a_corner", "training/features", "parts its launches (CNF-69)", FAST,
         .calls = {.launch = fused_neighbour_loses_a_corner, .copy = copy_parts_launches},
         .features = LKS_FEATURE_FUSED},
        {BY(RANDOM_NORMAL, shards_start_alike, "initialisation/weights", "weight/")},
        {IN(collective, norm_of_one_rank, "training/features", "step1/grad_norm")},
        {IN(collective, copies_not_summed, "training/pairs", "step1/grad")},
        {"gradients_averaged", "training/features", "step1/gradient/",
         .calls.collective = average_for_a_sum},
        {IN(collective, not_gathered_again, "training/features", "step")},
        {IN(copy, moment_not_written_home, "training/pairs", " is 0x")},
        {0}};
    return all;
}
