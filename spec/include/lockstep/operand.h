/* Making, measuring and naming operands (PORT-9). Inline, for any port; C11 and C++. */
#ifndef LOCKSTEP_OPERAND_H
#define LOCKSTEP_OPERAND_H

#include <inttypes.h>
#include <lockstep/port.h>
#include <stdio.h>

/* No tensor has more elements, so that bytes and sums of a few thousand sizes cannot overflow. */
#define LKS_MAX_ELEMENTS ((int64_t)1 << 48)

static inline bool lks_type_is_float(lks_type type)
{
    return type == LKS_F32 || type == LKS_BF16;
}

static inline const char *lks_type_name(lks_type type)
{
    static const char *const names[] = {"none", "f32", "bf16", "i32", "i64", "u8"};
    return (size_t)type < sizeof names / sizeof *names ? names[type] : "unknown";
}

typedef struct lks_shape_text {
    char text[96];
} lks_shape_text;

/* "[70, 36]" */
static inline lks_shape_text lks_shape_format(const int64_t *shape, uint32_t rank)
{
    lks_shape_text out = {"["};
    size_t used = 1;
    for (uint32_t axis = 0; axis < rank && axis < LKS_MAX_RANK; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 axis ? ", " : "", shape[axis]);
    out.text[used] = ']';
    return out;
}

/* The product of the extents, or -1 if one is negative or it exceeds LKS_MAX_ELEMENTS. */
static inline int64_t lks_element_count(const int64_t *shape, uint32_t rank)
{
    int64_t count = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || __builtin_mul_overflow(count, shape[axis], &count) ||
            count > LKS_MAX_ELEMENTS)
            return -1;
    }
    return count;
}

static inline int64_t lks_operand_elements(const lks_operand *operand)
{
    return lks_element_count(operand->shape, operand->rank);
}

/* A row-major operand with no buffer yet. */
static inline lks_operand lks_operand_dense(lks_type type, lks_access access, const int64_t *shape,
                                            uint32_t rank)
{
    lks_operand operand = {NULL, 0, type, access, rank, {0}, {0}, NULL};
    uint64_t stride = 1; /* unsigned: an empty tensor's other extents may multiply to anything */
    for (uint32_t axis = rank; axis-- > 0;) {
        operand.shape[axis] = shape[axis];
        operand.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)shape[axis];
    }
    return operand;
}

static inline bool lks_operand_is_dense(const lks_operand *operand)
{
    const lks_operand dense =
        lks_operand_dense(operand->type, operand->access, operand->shape, operand->rank);
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        if (operand->shape[axis] > 1 && operand->strides[axis] != dense.strides[axis])
            return lks_operand_elements(operand) == 0;
    }
    return true;
}

/* From the first element to the end of the last; UINT64_MAX if the operand is malformed. */
static inline uint64_t lks_operand_span_bytes(const lks_operand *operand)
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

#endif
