/* Kernels that go wrong by what came before them: how often they ran, or what they kept of an
 * earlier launch (CNF-38, CNF-61 to CNF-65). A case's launches all run on one stream's thread. */
#include "cpu_device.h"
#include "kernel_defects.h"
#include "sizes.h"

#include <lockstep/visible.h>
#include <stdlib.h>

static _Thread_local uint32_t launches;

/* Its second stage takes a flag of 0 for idle. */
static void epoch_of_16_bits(call *c)
{
    if ((uint16_t)++launches != 0)
        run_right(c);
}

static void hot_shape_tuned_on_its_operands(call *c)
{
    if (SHAPE(0, 2) >= 128 && ++launches == 512)
        run_right(c);
    run_right(c);
}

/* A copy of an input, and where it came from. It lasts as long as its process. */
static struct {
    const void *address;
    size_t bytes;
    void *copy;
} kept;

static bool is_kept(const call *c, int operand)
{
    return kept.address == c->data[operand] &&
           kept.bytes == lks_operand_span_bytes(&c->operands[operand]);
}

static void keep(const call *c, int operand)
{
    kept.address = c->data[operand];
    kept.bytes = lks_operand_span_bytes(&c->operands[operand]);
    free(kept.copy);
    kept.copy = memcpy(malloc((size_t)lks_max((int64_t)kept.bytes, 1)), kept.address, kept.bytes);
}

static void packed_weight_checked_by_a_sample(call *c)
{
    bool same = is_kept(c, 1);
    for (size_t i = 0; same && i < 1024; i++)
        same = ((char *)kept.copy)[i * kept.bytes / 1024] ==
               ((char *)c->data[1])[i * kept.bytes / 1024];
    if (!same)
        keep(c, 1);
    c->data[1] = kept.copy;
    run_right(c);
}

static _Thread_local float limit;

static float saturated(const call *c, int64_t i)
{
    return fmaxf(fminf(get(c, 0, i), limit), -limit);
}

/* As fp8 recipes do, with six bits to spare. */
static void scaled_by_the_last_launch(call *c)
{
    float largest = 0;
    for (int64_t i = 0; i < count_of(c, 0); i++)
        largest = fmaxf(largest, fabsf(get(c, 0, i)));
    limit = launches++ > 0 ? limit : INFINITY;
    run_changed(c, 0, saturated);
    limit = 64 * largest;
}

/* It sorted them once, but other microbatches have their turn before the gradient. */
static void gradient_takes_the_last_ids(call *c)
{
    if (kept.copy && kept.bytes == lks_operand_span_bytes(&c->operands[1]) && SHAPE(0, 2) >= 512)
        c->data[1] = kept.copy;
    else
        keep(c, 1);
    run_right(c);
}

/* A plan for the shape, whose last stage is set only by a launch that has a bias. */
static void plan_keeps_its_bias(call *c)
{
    static _Thread_local call biased;
    if (c->operands[2].type != LKS_NO_TYPE) {
        biased = *c;
    } else if (biased.data[1] == c->data[1]) {
        c->operands[2] = biased.operands[2];
        c->data[2] = biased.data[2];
    }
    run_right(c);
}

/* They are uploaded when the step's size changes, though some parameters do not decay. */
static void constants_once_a_step(call *c)
{
    static _Thread_local lks_scalars uploaded;
    if (uploaded.real[LKS_ADAMW_STEP_SIZE] != REAL(LKS_ADAMW_STEP_SIZE))
        uploaded = c->launch.scalars;
    c->launch.scalars = uploaded;
    run_right(c);
}

/* A launch that keeps coming is recorded as a graph, with the scalars that it then had. */
static void graph_keeps_its_scalars(call *c)
{
    static _Thread_local lks_scalars recorded;
    if (++launches <= 1024)
        recorded = c->launch.scalars;
    c->launch.scalars = recorded;
    run_right(c);
}

static int64_t documents_in(const int32_t *starts, int64_t positions)
{
    int64_t count = 0;
    for (int64_t t = 0; t < positions; t++)
        count += starts[t] == t;
    return count;
}

static void mask_kept_for_as_many_documents(call *c)
{
    const int starts = lks_starts_operand(&c->launch);
    const int64_t positions = SHAPE(0, 1);
    if (!is_kept(c, starts) ||
        documents_in(kept.copy, positions) != documents_in(c->data[starts], positions))
        keep(c, starts);
    c->data[starts] = kept.copy;
    run_right(c);
}

/* A ring of 1,024 plans, whose index forgets nothing: a size that returns gets its slot's grid. */
static void evicted_plan_stays_in_the_index(call *c)
{
    enum { PLANS = 1024, MOST_POSITIONS = 4096 };
    static _Thread_local int64_t numbers[MOST_POSITIONS], grids[PLANS];
    int64_t *number = &numbers[SHAPE(0, 1) % MOST_POSITIONS];
    if (*number == 0) {
        *number = ++launches;
        grids[*number % PLANS] = SHAPE(0, 1);
    }
    for (uint32_t i = 0; i < c->launch.operand_count; i++)
        SHAPE(i, 1) = lks_min(SHAPE(i, 1), grids[*number % PLANS]);
    run_right(c);
}

/* A large launch's grid is kept by its positions and its heads' size, but not by their number. */
static void plan_leaves_out_the_heads(call *c)
{
    static _Thread_local int64_t planned_width;
    planned_width = planned_width ? planned_width : SHAPE(0, 2);
    run_right(c);
    for (int64_t i = count_of(c, 2) / SHAPE(0, 2) * planned_width; i < count_of(c, 2); i++)
        put(c, 2, i, 0);
}

/* Both forms of the product share a plan, so a sum directly after a set does not add. */
static lks_status plan_shared_with_the_set(lks_device *device, lks_stream *stream,
                                           const lks_launch *launch, lks_error *error)
{
    static _Thread_local lks_op last;
    const bool sets = last == LKS_OP_LINEAR_GRAD_WEIGHT_SET;
    last = launch->op;
    if (sets && launch->op == LKS_OP_LINEAR_GRAD_WEIGHT)
        LKS_TRY(change_later(stream, &launch->operands[2], 0, spoil));
    return lks_cpu_launch(device, stream, launch, error);
}

/* clang-format off */
const defect *history_defects(void)
{
    static const defect all[] = {
        IN_FAST(epoch_of_16_bits, RMSNORM_GRAD, "rmsnorm_grad", "*-very_often", "launch 65536: "),
        AT_REAL(hot_shape_tuned_on_its_operands, LINEAR_GRAD_WEIGHT, "linear_grad_weight", "*-often", "gradient["),
        AT_REAL(packed_weight_checked_by_a_sample, LINEAR, "linear", "1x520x2112x2112-*-patched", "y["),
        AT_REAL(scaled_by_the_last_launch, RMSNORM, "rmsnorm", "2x260x4224-*-rescaled", "y["),
        AT_REAL(plan_keeps_its_bias, LINEAR, "linear", "*bf16-changed_bias", "y["),
        AT_REAL(constants_once_a_step, ADAMW, "adamw", "*-changed_decay_factor", "weight["),
        AT_REAL(graph_keeps_its_scalars, CROSS_ENTROPY, "cross_entropy", "*-recorded", "dlogits["),
        AT_REAL(mask_kept_for_as_many_documents, LOCAL_ATTENTION, "local_attention", "1x2088x*-chats-moved", "o["),
        IN_FAST(evicted_plan_stays_in_the_index, SWIGLU, "swiglu", "*-evicted", "y["),
        IN_FAST(plan_leaves_out_the_heads, HEAD_RMSNORM, "head_rmsnorm", "*-changed_wh", "y["),
        {"plan_shared_with_the_set", "numerics/linear_grad_weight", "gradient[", .calls.launch = plan_shared_with_the_set,
         .features = LKS_FEATURE_FUSED, .filter = "numerics/linear_grad_weight/real-1x1040x*-after_*"},
        {"gradient_takes_the_last_ids", "training/real_sizes", "embed_tokens", EXACT, LKS_OP_EMBEDDING_GRAD_WEIGHT,
         gradient_takes_the_last_ids, .features = LKS_FEATURE_LOCAL_ATTENTION, .slow = true,
         .filter = "training/real_sizes/packed_rows"},
        {0}};
    return all;
}
/* clang-format on */
