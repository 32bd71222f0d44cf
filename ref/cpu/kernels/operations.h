/* One kernel for each lks_op, and the scratch of those that need some. */
#ifndef LKS_CPU_OPERATIONS_H
#define LKS_CPU_OPERATIONS_H

#include "kernel_call.h"

void lks_run_fill(const lks_kernel_call *call);
void lks_run_convert(const lks_kernel_call *call);
void lks_run_add(const lks_kernel_call *call);
void lks_run_multiply(const lks_kernel_call *call);
void lks_run_accumulate(const lks_kernel_call *call);
void lks_run_random_normal(const lks_kernel_call *call);
void lks_run_swiglu(const lks_kernel_call *call);
void lks_run_swiglu_grad(const lks_kernel_call *call);
void lks_run_adamw(const lks_kernel_call *call);

void lks_run_rmsnorm(const lks_kernel_call *call);
void lks_run_rmsnorm_grad_input(const lks_kernel_call *call);
void lks_run_rotary(const lks_kernel_call *call);
void lks_run_cross_entropy(const lks_kernel_call *call);

void lks_run_embedding(const lks_kernel_call *call);
void lks_run_embedding_grad_weight(const lks_kernel_call *call);
void lks_run_linear_grad_bias(const lks_kernel_call *call);
void lks_run_rmsnorm_grad_weight(const lks_kernel_call *call);
lks_scratch_needs lks_column_needs(const lks_launch *launch);

void lks_run_linear(const lks_kernel_call *call);
void lks_run_linear_grad_input(const lks_kernel_call *call);
void lks_run_linear_grad_weight(const lks_kernel_call *call);
lks_scratch_needs lks_linear_needs(const lks_launch *launch);

void lks_run_attention(const lks_kernel_call *call);
void lks_run_attention_grad(const lks_kernel_call *call);
lks_scratch_needs lks_attention_needs(const lks_launch *launch);
lks_scratch_needs lks_attention_grad_needs(const lks_launch *launch);

void lks_run_sum(const lks_kernel_call *call);
void lks_run_sum_squares(const lks_kernel_call *call);

/* NUM-4. The largest that is not NaN, or -infinity; a zero is +0. It compares integers that are
 * ordered as the floats are, since compilers vectorise that maximum. */
static inline float lks_largest(const float *x, int64_t count)
{
    int32_t best = -0x7f800000;
    for (int64_t i = 0; i < count; i++) {
        const uint32_t bits = lks_float_bits(x[i]);
        const int32_t magnitude = (int32_t)(bits & 0x7fffffffU);
        const bool low = (bits >> 31 != 0) | (magnitude > 0x7f800000); /* negative, or NaN */
        const int32_t key = low ? -magnitude : magnitude;
        best = key > best ? key : best;
    }
    return best < 0 ? -lks_float_from_bits((uint32_t)-best) : lks_float_from_bits((uint32_t)best);
}

#endif
