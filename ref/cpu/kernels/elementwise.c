/* Operations on each element alone. They have no sums, so both profiles run these definitions. */
#include "operations.h"

/* NUM-23 */
static void add(const lks_piece *piece)
{
    const float *a = piece->at[0], *b = piece->at[1];
    float *y = piece->at[2];
    for (int64_t i = 0; i < piece->count; i++)
        y[i] = a[i] + b[i];
}
LKS_PIECE_KERNEL(add);

void lks_run_add(const lks_kernel_call *call)
{
    lks_for_elements(call, &add_kernel);
}

/* NUM-23 */
static void multiply(const lks_piece *piece)
{
    const float *a = piece->at[0], *b = piece->at[1];
    float *y = piece->at[2];
    for (int64_t i = 0; i < piece->count; i++)
        y[i] = a[i] * b[i];
}
LKS_PIECE_KERNEL(multiply);

void lks_run_multiply(const lks_kernel_call *call)
{
    lks_for_elements(call, &multiply_kernel);
}

/* NUM-25 */
static void random_normal(const lks_piece *piece)
{
    const uint64_t key = (uint64_t)piece->call->whole[0];
    const uint64_t first = (uint64_t)piece->call->whole[1] + (uint64_t)piece->index;
    const float deviation = piece->call->real[0];
    float *y = piece->at[0];
    for (int64_t i = 0; i < piece->count; i++)
        y[i] = lks_random_normal(key, first + (uint64_t)i) * deviation;
}
LKS_PIECE_KERNEL(random_normal);

void lks_run_random_normal(const lks_kernel_call *call)
{
    lks_for_elements(call, &random_normal_kernel);
}

static inline float sigmoid(float x)
{
    return 1.0F / (1.0F + lks_expf(-x));
}

/* NUM-38 */
static void swiglu(const lks_piece *piece)
{
    const float *gate = piece->at[0], *up = piece->at[1];
    float *y = piece->at[2];
    for (int64_t i = 0; i < piece->count; i++)
        y[i] = (gate[i] * sigmoid(gate[i])) * up[i];
}
LKS_PIECE_KERNEL(swiglu);

void lks_run_swiglu(const lks_kernel_call *call)
{
    lks_for_elements(call, &swiglu_kernel);
}

/* NUM-39 */
static void swiglu_grad(const lks_piece *piece)
{
    const float *dy = piece->at[0], *gate = piece->at[1], *up = piece->at[2];
    float *dgate = piece->at[3], *dup = piece->at[4];
    for (int64_t i = 0; i < piece->count; i++) {
        const float g = gate[i], d = dy[i], s = sigmoid(g);
        dgate[i] = (d * up[i]) * (s * (1.0F + g * (1.0F - s)));
        dup[i] = d * (g * s);
    }
}
LKS_PIECE_KERNEL(swiglu_grad);

void lks_run_swiglu_grad(const lks_kernel_call *call)
{
    lks_for_elements(call, &swiglu_grad_kernel);
}

/* NUM-43 */
static void adamw(const lks_piece *piece)
{
    const lks_scalars scalars = piece->call->launch->scalars;
    const float *real = scalars.real, *gradient = piece->at[0];
    float *weight = piece->at[1], *first = piece->at[2], *second = piece->at[3];
    for (int64_t i = 0; i < piece->count; i++) {
        const float g = gradient[i] * real[LKS_ADAMW_CLIP_FACTOR];
        const float m = first[i] + (g - first[i]) * real[LKS_ADAMW_ONE_MINUS_BETA1];
        const float v =
            second[i] * real[LKS_ADAMW_BETA2] + (real[LKS_ADAMW_ONE_MINUS_BETA2] * g) * g;
        const float divisor = sqrtf(v) / real[LKS_ADAMW_ROOT_CORRECTION] + real[LKS_ADAMW_EPSILON];
        weight[i] =
            weight[i] * real[LKS_ADAMW_DECAY_FACTOR] - (real[LKS_ADAMW_STEP_SIZE] * m) / divisor;
        first[i] = m;
        second[i] = v;
    }
}
LKS_PIECE_KERNEL(adamw);

void lks_run_adamw(const lks_kernel_call *call)
{
    lks_for_elements(call, &adamw_kernel);
}
