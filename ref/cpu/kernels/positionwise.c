/* Operations on each position alone. */
#include "operations.h"

/* NUM-32 */
static void rmsnorm(const lks_piece *piece)
{
    const float *x = piece->at[0], *weight = piece->at[1];
    float *y = piece->at[2];
    const int64_t width = piece->count;
    const float mean_square = piece->call->math.dot(x, x, width) / (float)width;
    const float rstd = 1.0F / sqrtf(mean_square + piece->call->real[0]);
    for (int64_t i = 0; i < width; i++)
        y[i] = (x[i] * rstd) * weight[i];
    *piece->at[3] = rstd;
}
LKS_PIECE_KERNEL(rmsnorm);

void lks_run_rmsnorm(const lks_kernel_call *call)
{
    lks_for_positions(call, &rmsnorm_kernel);
}

/* NUM-33 */
static void rmsnorm_grad_input(const lks_piece *piece)
{
    const float *dy = piece->at[0], *x = piece->at[1], rstd = *piece->at[2], *weight = piece->at[3];
    float *dx = piece->at[4], *g = dx, *normed = piece->spare;
    const int64_t width = piece->count;
    for (int64_t i = 0; i < width; i++) {
        g[i] = dy[i] * weight[i];
        normed[i] = x[i] * rstd;
    }
    const float mean = piece->call->math.dot(g, normed, width) / (float)width;
    for (int64_t i = 0; i < width; i++)
        dx[i] = (g[i] - normed[i] * mean) * rstd;
}
LKS_PIECE_KERNEL(rmsnorm_grad_input);

void lks_run_rmsnorm_grad_input(const lks_kernel_call *call)
{
    lks_for_positions(call, &rmsnorm_grad_input_kernel);
}

static inline void rotate_head(float *restrict y, const float *restrict x,
                               const float *restrict table, int64_t half, float turn)
{
    for (int64_t i = 0; i < half; i++)
        y[i] = x[i] * table[i] - x[half + i] * (table[half + i] * turn);
    for (int64_t i = 0; i < half; i++)
        y[half + i] = x[half + i] * table[i] + x[i] * (table[half + i] * turn);
}

/* NUM-35 */
static void rotary(const lks_piece *piece)
{
    const int64_t size = piece->call->operands[1].shape[1];
    const float turn = piece->call->whole[0] ? -1.0F : 1.0F;
    for (int64_t head = 0; head < piece->count; head += size)
        rotate_head(piece->at[2] + head, piece->at[0] + head, piece->at[1], size / 2, turn);
}
LKS_PIECE_KERNEL(rotary);

void lks_run_rotary(const lks_kernel_call *call)
{
    lks_for_positions(call, &rotary_kernel);
}

/* NUM-40 */
static void cross_entropy(const lks_piece *piece)
{
    const lks_kernel_call *call = piece->call;
    const float *logits = piece->at[0], seed = call->real[0];
    float *loss = piece->at[2], *dlogits = piece->at[3], *e = dlogits ? dlogits : piece->spare;
    const int64_t vocabulary = piece->count, positions = call->operands[0].shape[1];
    const bool live = piece->index % positions < lks_live(call, piece->index / positions);
    const int32_t label = live ? ((const int32_t *)call->data[1])[piece->index] : LKS_IGNORED_LABEL;
    if (label < 0 || label >= vocabulary) {
        if (label != LKS_IGNORED_LABEL)
            lks_raise_status(call);
        *loss = 0.0F;
        memset(e, 0, (size_t)vocabulary * sizeof *e);
        return;
    }
    const float largest = lks_largest(logits, vocabulary);
    for (int64_t i = 0; i < vocabulary; i++)
        e[i] = lks_expf(logits[i] - largest);
    const float sum = call->math.sum(e, vocabulary);
    *loss = lks_logf(sum) - (logits[label] - largest);
    if (!dlogits)
        return;
    const float at_label = (e[label] / sum - 1.0F) * seed;
    for (int64_t i = 0; i < vocabulary; i++)
        dlogits[i] = (e[i] / sum) * seed;
    dlogits[label] = at_label;
}
LKS_PIECE_KERNEL(cross_entropy);

void lks_run_cross_entropy(const lks_kernel_call *call)
{
    lks_for_positions(call, &cross_entropy_kernel);
}
