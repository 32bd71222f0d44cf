/* What the sample port's kernels share. They are plain loops, to be read beside spec/numerics.md.
 */
#ifndef SAMPLE_KERNELS_H
#define SAMPLE_KERNELS_H

#include "sample.h"

#include <lockstep/scalar.h>

/* A launch, when its stream gets there. */
typedef struct kernel_job {
    job head;
    bool exact;
    lks_op op;
    lks_scalars scalars;
    lks_operand operands[LKS_MAX_OPERANDS];
    float *scratch;
    int64_t rows, positions, width; /* of the first operand, where it is [R,T,W] */
    int64_t lengths[];              /* for operations marked L */
} kernel_job;

/* Floats at even steps in memory. */
typedef struct vector {
    void *data;
    lks_type type;
    int64_t step;
} vector;

/* Elements first, first + step and so on of an operand. */
static inline vector slice(const kernel_job *k, int operand, int64_t first, int64_t step)
{
    const lks_operand *from = &k->operands[operand];
    const uint64_t offset = from->offset + (uint64_t)first * lks_type_bytes(from->type);
    return (vector){from->buffer->data + offset, from->type, step};
}

/* Position `at` of an operand [R,T,W], counted over all rows. */
static inline vector position(const kernel_job *k, int operand, int64_t at)
{
    return slice(k, operand, at * k->operands[operand].shape[2], 1);
}

static inline vector floats(float *data) /* NOLINT(readability-non-const-parameter) */
{
    return (vector){data, LKS_F32, 1};
}

/* NUM-18: loads widen, and stores round. An exact gradient is read by NUM-6. */
static inline float get(vector v, int64_t i)
{
    if (v.type == LKS_F32)
        return ((const float *)v.data)[i * v.step];
    if (v.type == LKS_BF16)
        return lks_bf16_to_float(((const uint16_t *)v.data)[i * v.step]);
    return lks_fixed_to_float(((const int64_t *)v.data)[i * v.step]);
}

static inline void put(vector v, int64_t i, float value)
{
    if (v.type == LKS_F32)
        ((float *)v.data)[i * v.step] = value;
    else
        ((uint16_t *)v.data)[i * v.step] = lks_bf16_from_float(value);
}

static inline bool is_live(const kernel_job *k, int64_t at)
{
    return at % k->positions < k->lengths[at / k->positions];
}

/* sums.c: all that differs between exact and fast numerics. */
float dot(const kernel_job *k, vector a, vector b, int64_t count);
float sum(const kernel_job *k, vector x, int64_t count);
/* NUM-4 */
float largest(vector x, int64_t count);
/* NUM-20. The status is the operand after the gradient. */
void contribute(const kernel_job *k, int gradient, int64_t element, float value);
/* Adds the products of `a` and `b` to the total, which is operand 1. */
void add_to_total(const kernel_job *k, vector a, vector b, int64_t count);
vector ones(void);

/* attention.c */
void attention(const kernel_job *k);
void attention_grad(const kernel_job *k);

#endif
