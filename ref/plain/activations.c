/* The embedding, and the products of a linear layer that give activations. */
#include "plain_kernels.h"

int64_t lks_embedding_floats(const lks_launch *launch)
{
    return lks_width(&launch->operands[1]);
}

/* NUM-26 */
void lks_plain_embedding(const lks_kernel_call *call)
{
    enum { IDS, WEIGHT, Y };
    const int32_t *ids = call->data[IDS];
    const int64_t vocabulary = call->operands[WEIGHT].shape[0];
    const int64_t width = lks_width(&call->operands[WEIGHT]);
    for (int64_t t = 0; t < lks_positions(call->launch); t++) {
        if (!lks_is_live(call, t)) {
            lks_store_zeros(call, Y, t * width, width);
        } else if (ids[t] < 0 || ids[t] >= vocabulary) {
            lks_store_zeros(call, Y, t * width, width);
            lks_raise_status(call);
        } else {
            const float *line = lks_load(call, WEIGHT, ids[t] * width, width, call->scratch);
            lks_store(call, Y, t * width, width, line);
        }
    }
}

int64_t lks_linear_floats(const lks_launch *launch)
{
    const int64_t width = lks_width(&launch->operands[launch->operand_count - 1]);
    return lks_at_most(lks_positions(launch), lks_lines_at_once(width)) * width;
}

/* NUM-28 */
void lks_plain_linear(const lks_kernel_call *call)
{
    enum { X, WEIGHT, BIAS, Y };
    const lks_matrix x = lks_operand_matrix(call, X), weight = lks_operand_matrix(call, WEIGHT);
    const int64_t inputs = lks_width(&call->operands[X]), outputs = lks_width(&call->operands[Y]);
    const int64_t positions = lks_positions(call->launch), step = lks_lines_at_once(outputs);
    float *y = call->scratch;
    for (int64_t t = 0; t < positions; t += step) {
        const int64_t lines = lks_at_most(positions - t, step);
        lks_multiply(call, (lks_product){lks_matrix_from(x, t, 0), weight, lines, outputs,
                                         .depth = inputs, .out = y});
        for (int64_t i = 0; i < lines && call->operands[BIAS].type != LKS_NO_TYPE; i++) {
            for (int64_t n = 0; n < outputs; n++)
                y[i * outputs + n] += lks_get(call, BIAS, n);
        }
        lks_store(call, Y, t * outputs, lines * outputs, y);
    }
}

/* NUM-29 */
void lks_plain_linear_grad_input(const lks_kernel_call *call)
{
    enum { DY, WEIGHT, DX };
    const lks_matrix dy = lks_operand_matrix(call, DY), weight = lks_operand_matrix(call, WEIGHT);
    const int64_t inputs = lks_width(&call->operands[DX]), outputs = lks_width(&call->operands[DY]);
    const int64_t positions = lks_positions(call->launch), step = lks_lines_at_once(inputs);
    float *dx = call->scratch;
    for (int64_t t = 0; t < positions; t += step) {
        const int64_t lines = lks_at_most(positions - t, step);
        lks_multiply(call, (lks_product){lks_matrix_from(dy, t, 0), lks_matrix_transposed(weight),
                                         lines, inputs, .depth = outputs, .out = dx});
        lks_store(call, DX, t * inputs, lines * inputs, dx);
    }
}
