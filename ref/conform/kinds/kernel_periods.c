#include "kernel_periods.h"

#include "kernel_describe.h"
#include "kernel_views.h"
#include "sizes.h"

#include <lockstep/operations.h>
#include <lockstep/visible.h>
#include <math.h>
#include <string.h>

int64_t lks_launch_extent(const lks_launch *launch, char letter)
{
    const lks_operand_form *forms = lks_operations[launch->op - 1].operands;
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const char *at = strchr(forms[i].shape, letter);
        if (at && launch->operands[i].type != LKS_NO_TYPE)
            return launch->operands[i].shape[at - forms[i].shape];
    }
    return 0;
}

/* The axes along which a result depends only on inputs at the same index (CNF-34). */
static const char *independent_axes(lks_op op)
{
    static const char *const axes[LKS_OP_END] = {
        [LKS_OP_EMBEDDING] = "RTW",
        [LKS_OP_EMBEDDING_GRAD_WEIGHT] = "W",
        [LKS_OP_LINEAR] = "RTN",
        [LKS_OP_LINEAR_GRAD_INPUT] = "RTK",
        [LKS_OP_LINEAR_GRAD_WEIGHT] = "NK",
        [LKS_OP_LINEAR_GRAD_BIAS] = "N",
        [LKS_OP_RMSNORM] = "RT",
        [LKS_OP_RMSNORM_GRAD_INPUT] = "RT",
        [LKS_OP_RMSNORM_GRAD_WEIGHT] = "W",
        [LKS_OP_ROTARY] = "RTW",
        [LKS_OP_ATTENTION] = "RQKS",
        [LKS_OP_ATTENTION_GRAD] = "RQKS",
        [LKS_OP_CROSS_ENTROPY] = "RT",
        [LKS_OP_LINEAR_GRAD_WEIGHT_SET] = "NK",
        [LKS_OP_ADD_RMSNORM] = "RT",
        [LKS_OP_ROTARY_SPLIT] = "RT",
        [LKS_OP_ROTARY_SPLIT_GRAD] = "RT",
        [LKS_OP_SWIGLU_PACKED] = "RT",
        [LKS_OP_SWIGLU_PACKED_GRAD] = "RT",
        [LKS_OP_LOCAL_ATTENTION] = "RQKS",
        [LKS_OP_LOCAL_ATTENTION_GRAD] = "RQKS",
        [LKS_OP_ROTARY_AT] = "RTW",
        [LKS_OP_HEAD_RMSNORM] = "RT",
        [LKS_OP_HEAD_RMSNORM_GRAD_INPUT] = "RT",
        [LKS_OP_DISPATCH] = "W",
        [LKS_OP_COMBINE] = "W",
        [LKS_OP_GROUPED_LINEAR] = "N",
        [LKS_OP_GROUPED_LINEAR_GRAD_INPUT] = "K",
        [LKS_OP_GROUPED_LINEAR_GRAD_WEIGHT] = "NK",
    };
    return axes[op] ? axes[op] : "";
}

bool lks_sums_along_lines(lks_op op)
{
    return op == LKS_OP_GROUPED_LINEAR || op == LKS_OP_GROUPED_LINEAR_GRAD_INPUT ||
           op == LKS_OP_COMBINE_GRAD_WEIGHTS;
}

static bool is_attention(const lks_launch *launch)
{
    return lks_operation_of(launch->op)->tolerance == LKS_TOLERANCE_ATTENTION;
}

static int64_t longest_row(const lks_launch *launch)
{
    int64_t longest = 0;
    for (int64_t row = 0; row < launch->operands[0].shape[0]; row++)
        longest = lks_max(longest, launch->lengths[row]);
    return longest;
}

/* Beyond these, a core repeats along an axis that is summed (CNF-35). */
enum { MOST_NORM_ELEMENTS = 1 << 22, MOST_GROUP_ELEMENTS = 1 << 23, MOST_LINE_ELEMENTS = 1 << 22 };
enum { LEAST_SUMMED = 16 };

static int64_t halved(int64_t extent, int64_t most)
{
    while (extent > most && extent % 2 == 0)
        extent /= 2;
    return extent;
}

/* Whole groups, or at the least a part of one. */
static int64_t shortened_heads(const lks_launch *launch, char letter, int64_t extent, int64_t count)
{
    const int64_t size = launch->scalars.whole[0];
    const int64_t key_heads = lks_max(lks_launch_extent(launch, 'K') / size, 1);
    const int64_t of_a_group = extent / key_heads;
    if (count > 1 || letter == 'K')
        return of_a_group * lks_min(key_heads, count);
    const int64_t group = lks_max(lks_launch_extent(launch, 'Q') / size / key_heads, 1);
    const int64_t of_a_head = lks_max(launch->operands[0].shape[1] * size, 1);
    return of_a_group / group * halved(group, MOST_GROUP_ELEMENTS / of_a_head);
}

/* An axis's extent in a core that has `count` of its heads, or of its elements. */
static int64_t shortened(const lks_launch *launch, char letter, int64_t extent, int64_t count)
{
    const lks_operation *operation = lks_operation_of(launch->op);
    if (operation->feature == LKS_FEATURE_EXPERTS && launch->lengths) /* a router's are small */
        return extent;
    if (lks_sums_along_lines(launch->op) && letter == operation->operands[0].shape[2] &&
        lks_launch_extent(launch, 'M') * extent > MOST_LINE_ELEMENTS)
        return halved(extent, lks_max(count, LEAST_SUMMED));
    if (letter == 'R' && launch->lengths && extent > count) {
        for (int64_t row = count; row < extent; row++) {
            if (launch->lengths[row] != launch->lengths[row - count])
                return extent;
        }
    }
    /* Where only padding would repeat, the positions need not be independent. */
    if (letter == 'T' && launch->lengths)
        extent = lks_min(extent, longest_row(launch) + 1);
    if (launch->op == LKS_OP_RMSNORM_GRAD && letter == 'W' &&
        lks_operand_elements(launch->operands) > MOST_NORM_ELEMENTS)
        return halved(extent, lks_max(count, LEAST_SUMMED));
    if (letter != '=' && letter != 'n' && !strchr(independent_axes(launch->op), letter))
        return extent;
    if (is_attention(launch) && letter != 'R')
        return shortened_heads(launch, letter, extent, count);
    const bool turns = launch->op == LKS_OP_ROTARY || launch->op == LKS_OP_ROTARY_AT;
    const int64_t head = turns && letter == 'W' ? lks_launch_extent(launch, 'D') : 1;
    return lks_min(extent, count * head);
}

/* Gives `core` the launch's operands, with axes of at most `count` where they may repeat. */
static void shorten(const lks_launch *launch, int64_t count, lks_operand *core)
{
    const lks_operand_form *forms = lks_operations[launch->op - 1].operands;
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        core[i] = launch->operands[i];
        const char *letters = forms[i].shape;
        for (uint32_t axis = 0; axis < core[i].rank && *letters != '.'; axis++)
            core[i].shape[axis] =
                shortened(launch, letters[letters[1] ? axis : 0], core[i].shape[axis], count);
    }
}

static double multiply_adds(const lks_launch *launch)
{
    const int64_t *shape = launch->operands[0].shape;
    if (!is_attention(launch)) {
        const double weights =
            (double)lks_launch_extent(launch, 'N') * (double)lks_launch_extent(launch, 'K');
        return (double)(shape[0] * shape[1]) * weights;
    }
    const double window = (double)lks_window_of(launch->op, &launch->scalars);
    double scores = 0;
    for (int64_t row = 0; row < shape[0]; row++) {
        const double length =
            (double)lks_min(launch->lengths ? launch->lengths[row] : INT64_MAX, shape[1]);
        const double most = window > 0 ? fmin(window, length) : length;
        scores += most * (2 * length - most + 1) / 2;
    }
    /* A score's exp and division count as 32 more, and the gradient's case has a forward pass. */
    const double size = (double)launch->scalars.whole[0], heads = (double)shape[2] / size;
    return scores * heads * (lks_is_attention_grad(launch->op) ? 9 * size + 96 : 2 * size + 32);
}

static double elements_of(const lks_launch *launch, bool in_bytes)
{
    double sum = 0;
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const lks_operand *operand = &launch->operands[i];
        sum += (double)lks_operand_elements(operand) *
               (in_bytes ? (double)lks_type_bytes(operand->type) : 1);
    }
    return sum;
}

int64_t lks_launch_case_cost(const lks_launch *launch)
{
    return (int64_t)fmin(1 + multiply_adds(launch) + elements_of(launch, true), 0x1p62);
}

/* Periods are primes that divide no usual tile, so that an index which wraps meets other values.
 * The longest is taken that leaves the core small; the last few allow it more. */
void lks_choose_periods(const lks_launch *launch, lks_operand *core)
{
    static const struct {
        int64_t period;
        double elements, multiply_adds;
    } choices[] = {{65521, 0x1p17, 0x1p22}, {4093, 0x1p17, 0x1p22}, {509, 0x1p17, 0x1p22},
                   {127, 0x1p17, 0x1p22},   {61, 0x1p17, 0x1p22},   {31, 0x1p17, 0x1p22},
                   {11, 0x1p22, 0x1p27},    {3, 0x1p24, 0x1p32},    {1, INFINITY, INFINITY}};
    bool may_repeat = true;
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        core[i] = launch->operands[i];
        may_repeat &=
            lks_operand_is_dense(&core[i]) || lks_viewed_by(&core[i], core[i].shape).nested;
    }
    lks_launch small = *launch;
    small.operands = core;
    for (size_t i = 0; may_repeat && lks_launch_case_cost(launch) > LKS_WHOLE_CASE_COST; i++) {
        shorten(launch, choices[i].period, core);
        if (elements_of(&small, false) <= choices[i].elements &&
            multiply_adds(&small) <= choices[i].multiply_adds)
            return;
    }
}
