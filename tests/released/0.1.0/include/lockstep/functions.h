/* The spec's operations as differentiable functions, for modules to compose. Results have the
 * compute type. spec/training.md gives each one's launches. */
#ifndef LOCKSTEP_FUNCTIONS_H
#define LOCKSTEP_FUNCTIONS_H

#include <lockstep/record.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `padding` is the id whose row gets no gradient, or -1. */
LKS_API lks_tensor lks_embedding(lks_recorder *recorder, lks_tensor ids,
                                 const lks_parameter *weight, int64_t padding);
/* `bias` may be NULL. */
LKS_API lks_tensor lks_linear(lks_recorder *recorder, lks_tensor x, const lks_parameter *weight,
                              const lks_parameter *bias);
LKS_API lks_tensor lks_rmsnorm(lks_recorder *recorder, lks_tensor x, const lks_parameter *weight,
                               float epsilon);
/* `table` is [positions, head size]: cosines, then sines. */
LKS_API lks_tensor lks_rotary(lks_recorder *recorder, lks_tensor x, lks_tensor table);
/* Causal, with as many heads as the widths hold. */
LKS_API lks_tensor lks_attention(lks_recorder *recorder, lks_tensor q, lks_tensor k, lks_tensor v,
                                 int64_t head_size);
LKS_API lks_tensor lks_swiglu(lks_recorder *recorder, lks_tensor gate, lks_tensor up);
/* `b` is broadcast to the shape of `a` if it needs no gradient. */
LKS_API lks_tensor lks_add(lks_recorder *recorder, lks_tensor a, lks_tensor b);
LKS_API lks_tensor lks_multiply(lks_recorder *recorder, lks_tensor a, lks_tensor b);

/* Losses. A model may have several, on any stages; the step's loss is their sum over N. */

/* The cross-entropy of x times the weight's transpose, a chunk of positions at a time. */
LKS_API void lks_linear_cross_entropy(lks_recorder *recorder, lks_tensor x,
                                      const lks_parameter *weight, lks_tensor labels);
/* Counts every live position of values[rows, positions, 1] as a loss. */
LKS_API void lks_sum_loss(lks_recorder *recorder, lks_tensor values);

#ifdef __cplusplus
}
#endif
#endif
