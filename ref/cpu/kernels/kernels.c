/* From a launch to its kernel, and from a kernel's items to threads. */
#include "operations.h"

#include <stdatomic.h>

/* Beyond this much scratch, fewer lanes run than there are threads. */
#define LANE_SCRATCH_BUDGET ((uint64_t)1 << 30)
/* About the simple operations that one thread does while another wakes. */
#define WORK_FOR_A_LANE 1.5e5

static const struct kernel {
    void (*run)(const lks_kernel_call *call);
    lks_scratch_needs (*needs)(const lks_launch *launch);
} kernels[] = {
    [LKS_OP_FILL] = {lks_run_fill, NULL},
    [LKS_OP_CONVERT] = {lks_run_convert, NULL},
    [LKS_OP_ADD] = {lks_run_add, NULL},
    [LKS_OP_MULTIPLY] = {lks_run_multiply, NULL},
    [LKS_OP_ACCUMULATE] = {lks_run_accumulate, NULL},
    [LKS_OP_RANDOM_NORMAL] = {lks_run_random_normal, NULL},
    [LKS_OP_EMBEDDING] = {lks_run_embedding, NULL},
    [LKS_OP_EMBEDDING_GRAD_WEIGHT] = {lks_run_embedding_grad_weight, lks_column_needs},
    [LKS_OP_LINEAR] = {lks_run_linear, lks_linear_needs},
    [LKS_OP_LINEAR_GRAD_INPUT] = {lks_run_linear_grad_input, lks_linear_needs},
    [LKS_OP_LINEAR_GRAD_WEIGHT] = {lks_run_linear_grad_weight, lks_linear_needs},
    [LKS_OP_LINEAR_GRAD_BIAS] = {lks_run_linear_grad_bias, lks_column_needs},
    [LKS_OP_RMSNORM] = {lks_run_rmsnorm, lks_position_needs},
    [LKS_OP_RMSNORM_GRAD_INPUT] = {lks_run_rmsnorm_grad_input, lks_position_needs},
    [LKS_OP_RMSNORM_GRAD_WEIGHT] = {lks_run_rmsnorm_grad_weight, lks_column_needs},
    [LKS_OP_ROTARY] = {lks_run_rotary, lks_position_needs},
    [LKS_OP_ATTENTION] = {lks_run_attention, lks_attention_needs},
    [LKS_OP_ATTENTION_GRAD] = {lks_run_attention_grad, lks_attention_grad_needs},
    [LKS_OP_SWIGLU] = {lks_run_swiglu, NULL},
    [LKS_OP_SWIGLU_GRAD] = {lks_run_swiglu_grad, NULL},
    [LKS_OP_CROSS_ENTROPY] = {lks_run_cross_entropy, lks_position_needs},
    [LKS_OP_SUM] = {lks_run_sum, NULL},
    [LKS_OP_SUM_SQUARES] = {lks_run_sum_squares, NULL},
    [LKS_OP_ADAMW] = {lks_run_adamw, NULL},
};

static lks_scratch_needs needs_of(const lks_launch *launch)
{
    const struct kernel *kernel = &kernels[launch->op];
    return kernel->needs ? kernel->needs(launch) : (lks_scratch_needs){0, 0};
}

/* The scratch of all lanes together. */
static uint64_t lanes_bytes(uint64_t lane, int32_t threads)
{
    if (lane >= LANE_SCRATCH_BUDGET)
        return lane;
    const uint64_t wanted = lane * (uint64_t)lks_max(threads, 1);
    return wanted < LANE_SCRATCH_BUDGET ? wanted : LANE_SCRATCH_BUDGET;
}

uint64_t lks_kernel_scratch_bytes(const lks_launch *launch, int32_t threads)
{
    const lks_scratch_needs needs = needs_of(launch);
    const uint64_t bytes = needs.shared + lanes_bytes(needs.lane, threads);
    return bytes ? bytes + LKS_CACHE_LINE : 0; /* with room to align it */
}

void lks_kernel_run(const lks_launch *launch, void *const *data, void *scratch,
                    const lks_workers *workers, lks_vectors allowed)
{
    const lks_vectors vectors = allowed < lks_widest_vectors() ? allowed : lks_widest_vectors();
    const lks_scratch_needs needs = needs_of(launch);
    lks_kernel_call call = {
        .launch = launch,
        .operands = launch->operands,
        .data = data,
        .real = launch->scalars.real,
        .whole = launch->scalars.whole,
        .math = launch->profile == LKS_EXACT ? lks_exact_arithmetic(vectors)
                                             : lks_fast_arithmetic(vectors),
        .avx2 = vectors != LKS_PORTABLE,
        .workers = workers,
        .lanes = lks_max(workers->count, 1),
        .lane_bytes = needs.lane,
    };
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const lks_operand *operand = &launch->operands[i];
        call.dense[i] = operand->type == LKS_NO_TYPE || lks_operand_is_dense(operand);
    }
    if (needs.lane > 0) {
        call.lanes = (int64_t)(lanes_bytes(needs.lane, workers->count) / needs.lane);
        call.shared_scratch = (char *)scratch + (0U - (uintptr_t)scratch) % LKS_CACHE_LINE;
        call.lane_scratch = call.shared_scratch + needs.shared;
    }
    kernels[launch->op].run(&call);
}

int64_t lks_lanes_for(const lks_kernel_call *call, double work)
{
    const double worth = work / WORK_FOR_A_LANE;
    return worth >= (double)call->lanes ? call->lanes : lks_max((int64_t)worth, 1);
}

typedef struct queue {
    const lks_kernel_call *call;
    lks_item_function function;
    const void *plan;
    int64_t items;
    _Atomic int64_t next;
} queue;

/* Lanes take items as they become free. No result depends on which lane took an item. */
static void run_lane(void *argument, int64_t lane, int32_t worker)
{
    (void)worker;
    queue *shared = argument;
    const lks_kernel_call *call = shared->call;
    void *scratch =
        call->lane_bytes ? call->lane_scratch + (uint64_t)lane * call->lane_bytes : NULL;
    for (int64_t item; (item = atomic_fetch_add(&shared->next, 1)) < shared->items;)
        shared->function(call, shared->plan, item, scratch);
}

void lks_for_items(const lks_kernel_call *call, lks_item_function function, const void *plan,
                   int64_t items, int64_t lanes)
{
    queue shared = {call, function, plan, items, 0};
    lanes = lks_min(lanes, items);
    if (lanes > 1)
        call->workers->run(call->workers->context, run_lane, &shared, lanes);
    else
        run_lane(&shared, 0, 0);
}
