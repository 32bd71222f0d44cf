/* NUM-36. Causal attention. */
#include "heads.h"

enum { Q, K, V, O, STATS };

int64_t lks_attention_floats(const lks_launch *launch)
{
    const int64_t positions = launch->operands[Q].shape[1], size = launch->scalars.whole[0];
    return lks_at_most(positions, LKS_HEAD_LINES) * (positions + size);
}

/* Turns a query's dots with the `count` keys that it sees into p, by way of s and e, in place. */
static void softmax(const lks_kernel_call *call, float *dots, int64_t count, float *stats)
{
    const float scale = call->real[0];
    float *s = dots, *e = dots, *p = dots;
    for (int64_t j = 0; j < count; j++)
        s[j] = dots[j] * scale;
    const float m = call->math->largest(s, count);
    for (int64_t j = 0; j < count; j++)
        e[j] = lks_expf(s[j] - m);
    const float l = lks_sum(call, e, count);
    for (int64_t j = 0; j < count; j++)
        p[j] = e[j] / l;
    stats[0] = m;
    stats[1] = l;
}

/* Head h, at some live positions of one row. */
static void attend(const lks_kernel_call *call, int64_t row, int64_t h, lks_range queries)
{
    const int64_t size = call->whole[0], g = h / lks_heads_in_a_group(call->launch, Q);
    const lks_matrix q = lks_head_lines(call, Q, row, h);
    const lks_matrix k = lks_head_lines(call, K, row, g), v = lks_head_lines(call, V, row, g);
    const int64_t lines = lks_range_size(queries), keys = queries.end;
    float *p = call->scratch, *o = p + lines * keys;
    lks_range seen[LKS_HEAD_LINES];

    lks_multiply(call, (lks_product){lks_matrix_from(q, queries.begin, 0), k, lines, keys,
                                     .depth = size, .out = p});
    for (int64_t i = 0, t = queries.begin; i < lines; i++, t++) {
        float *stats = (float *)call->data[STATS] + lks_place(call, STATS, row, t) + 2 * h;
        softmax(call, p + i * keys, t + 1, stats);
        seen[i] = (lks_range){0, t + 1};
        for (int64_t j = t + 1; j < keys; j++)
            p[i * keys + j] = 0;
    }
    lks_multiply(call, (lks_product){lks_float_lines(p, keys), lks_matrix_transposed(v), lines,
                                     size, .depth = keys, .ranges = seen, .out = o});
    for (int64_t i = 0, t = queries.begin; i < lines; i++, t++)
        lks_store(call, O, lks_place(call, O, row, t) + h * size, size, o + i * size);
}

void lks_plain_attention(const lks_kernel_call *call)
{
    const int64_t heads = lks_width(&call->operands[Q]) / call->whole[0];
    for (int64_t row = 0; row < call->operands[Q].shape[0]; row++) {
        const int64_t live = lks_live(call, row);
        for (int64_t h = 0; h < heads; h++) {
            for (int64_t t = 0; t < live; t += LKS_HEAD_LINES)
                attend(call, row, h, lks_range_from(t, LKS_HEAD_LINES, live));
        }
        lks_clear_padding(call, O, row);
        lks_clear_padding(call, STATS, row);
    }
}
