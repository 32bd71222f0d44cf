#include "operand.h"

#include "sizes.h"

#include <inttypes.h>
#include <stdio.h>

lks_shape_text lks_shape_format(const int64_t *shape, uint32_t rank)
{
    lks_shape_text out = {"["};
    size_t used = 1;
    for (uint32_t axis = 0; axis < rank && axis < LKS_MAX_RANK; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 axis ? ", " : "", shape[axis]);
    out.text[used] = ']';
    return out;
}

const char *lks_type_name(lks_type type)
{
    static const char *const names[] = {"none", "f32", "bf16", "i32", "i64", "u8"};
    return (size_t)type < LKS_COUNT(names) ? names[type] : "unknown";
}

const char *lks_op_name(lks_op op)
{
    static const char *const names[] = {
        [LKS_OP_FILL] = "fill",
        [LKS_OP_CONVERT] = "convert",
        [LKS_OP_ADD] = "add",
        [LKS_OP_MULTIPLY] = "multiply",
        [LKS_OP_ACCUMULATE] = "accumulate",
        [LKS_OP_RANDOM_NORMAL] = "random_normal",
        [LKS_OP_EMBEDDING] = "embedding",
        [LKS_OP_EMBEDDING_GRAD_WEIGHT] = "embedding_grad_weight",
        [LKS_OP_LINEAR] = "linear",
        [LKS_OP_LINEAR_GRAD_INPUT] = "linear_grad_input",
        [LKS_OP_LINEAR_GRAD_WEIGHT] = "linear_grad_weight",
        [LKS_OP_LINEAR_GRAD_BIAS] = "linear_grad_bias",
        [LKS_OP_RMSNORM] = "rmsnorm",
        [LKS_OP_RMSNORM_GRAD_INPUT] = "rmsnorm_grad_input",
        [LKS_OP_RMSNORM_GRAD_WEIGHT] = "rmsnorm_grad_weight",
        [LKS_OP_ROTARY] = "rotary",
        [LKS_OP_ATTENTION] = "attention",
        [LKS_OP_ATTENTION_GRAD] = "attention_grad",
        [LKS_OP_SWIGLU] = "swiglu",
        [LKS_OP_SWIGLU_GRAD] = "swiglu_grad",
        [LKS_OP_CROSS_ENTROPY] = "cross_entropy",
        [LKS_OP_SUM] = "sum",
        [LKS_OP_SUM_SQUARES] = "sum_squares",
        [LKS_OP_ADAMW] = "adamw",
    };
    return (size_t)op < LKS_COUNT(names) ? names[op] : NULL;
}

lks_operand lks_operand_dense(lks_type type, lks_access access, const int64_t *shape, uint32_t rank)
{
    lks_operand operand = {.type = type, .access = access, .rank = rank};
    uint64_t stride = 1; /* unsigned: an empty tensor's other extents may multiply to anything */
    for (uint32_t axis = rank; axis-- > 0;) {
        operand.shape[axis] = shape[axis];
        operand.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)shape[axis];
    }
    return operand;
}

bool lks_operand_is_dense(const lks_operand *operand)
{
    const lks_operand dense =
        lks_operand_dense(operand->type, operand->access, operand->shape, operand->rank);
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        if (operand->shape[axis] > 1 && operand->strides[axis] != dense.strides[axis])
            return lks_operand_elements(operand) == 0;
    }
    return true;
}

int64_t lks_operand_elements(const lks_operand *operand)
{
    return lks_element_count(operand->shape, operand->rank);
}

uint64_t lks_operand_span_bytes(const lks_operand *operand)
{
    if (operand->rank > LKS_MAX_RANK || lks_operand_elements(operand) < 0)
        return UINT64_MAX;
    if (lks_operand_elements(operand) == 0)
        return 0;
    int64_t last = 0;
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        const int64_t reach[] = {operand->shape[axis] - 1, operand->strides[axis]};
        if (lks_element_count(reach, 2) < 0)
            return UINT64_MAX;
        last += reach[0] * reach[1];
    }
    return (uint64_t)(last + 1) * lks_type_bytes(operand->type);
}
