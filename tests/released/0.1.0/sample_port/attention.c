/* Causal attention with grouped heads (NUM-36), and its gradient (NUM-37). */
#include "sample_kernels.h"

enum { Q, K, V, O, STATS };
enum { DO, GRAD_Q, GRAD_K, GRAD_V, GRAD_O, GRAD_STATS, DQ, DK, DV };

/* One head at position `at`. */
static vector head(const kernel_job *k, int operand, int64_t at, int64_t h)
{
    return slice(k, operand, at * k->operands[operand].shape[2] + h * k->scalars.whole[0], 1);
}

/* Element d of one head, at the positions from `at` on. */
static vector column(const kernel_job *k, int operand, int64_t at, int64_t h, int64_t d)
{
    const int64_t width = k->operands[operand].shape[2];
    return slice(k, operand, at * width + h * k->scalars.whole[0] + d, width);
}

static void clear(const kernel_job *k, int operand, int64_t at)
{
    for (int64_t i = 0; i < k->operands[operand].shape[2]; i++)
        put(position(k, operand, at), i, 0);
}

static void attend(const kernel_job *k, int64_t at, int64_t h)
{
    const int64_t size = k->scalars.whole[0], g = h / (k->width / k->operands[K].shape[2]);
    const int64_t seen = at % k->positions + 1, start = at - (seen - 1);
    float *p = k->scratch;
    for (int64_t j = 0; j < seen; j++)
        p[j] = dot(k, head(k, Q, at, h), head(k, K, start + j, g), size) * k->scalars.real[0];
    const float m = largest(floats(p), seen);
    for (int64_t j = 0; j < seen; j++)
        p[j] = lks_expf(p[j] - m);
    const float l = sum(k, floats(p), seen);
    for (int64_t j = 0; j < seen; j++)
        p[j] = p[j] / l;
    for (int64_t d = 0; d < size; d++)
        put(head(k, O, at, h), d, dot(k, floats(p), column(k, V, start, g, d), seen));
    put(position(k, STATS, at), 2 * h, m);
    put(position(k, STATS, at), 2 * h + 1, l);
}

void attention(const kernel_job *k)
{
    for (int64_t at = 0; at < k->rows * k->positions; at++) {
        clear(k, O, at);
        clear(k, STATS, at);
        for (int64_t h = 0; is_live(k, at) && h < k->width / k->scalars.whole[0]; h++)
            attend(k, at, h);
    }
}

static int64_t heads_to_a_key(const kernel_job *k)
{
    return k->width / k->operands[GRAD_K].shape[2];
}

/* Gives ds for head h's query at `at` and its key at `key`, and sets p. */
static float score_gradient(const kernel_job *k, int64_t at, int64_t key, int64_t h, float *p)
{
    const int64_t size = k->scalars.whole[0], g = h / heads_to_a_key(k);
    const float scale = k->scalars.real[0];
    const vector stats = position(k, GRAD_STATS, at), d_out = head(k, DO, at, h);
    const float s = dot(k, head(k, GRAD_Q, at, h), head(k, GRAD_K, key, g), size) * scale;
    const float delta = dot(k, d_out, head(k, GRAD_O, at, h), size);
    *p = lks_expf(s - get(stats, 2 * h)) / get(stats, 2 * h + 1);
    return (*p * (dot(k, d_out, head(k, GRAD_V, key, g), size) - delta)) * scale;
}

static void query_gradient(const kernel_job *k, int64_t at, int64_t h)
{
    const int64_t seen = at % k->positions + 1, start = at - (seen - 1);
    float *ds = k->scratch, p = 0;
    for (int64_t j = 0; j < seen; j++)
        ds[j] = score_gradient(k, at, start + j, h, &p);
    for (int64_t d = 0; d < k->scalars.whole[0]; d++)
        put(head(k, DQ, at, h), d,
            dot(k, floats(ds), column(k, GRAD_K, start, h / heads_to_a_key(k), d), seen));
}

/* Each element is one sum, with a term for every later position and every head that shares g. */
static void key_gradient(const kernel_job *k, int64_t key, int64_t g)
{
    const int64_t group = heads_to_a_key(k);
    const int64_t terms = (k->lengths[key / k->positions] - key % k->positions) * group;
    float *ds = k->scratch, *p = ds + terms, *q = p + terms, *d_out = q + terms;
    for (int64_t i = 0; i < terms; i++)
        ds[i] = score_gradient(k, key + i / group, key, g * group + i % group, &p[i]);
    for (int64_t d = 0; d < k->scalars.whole[0]; d++) {
        for (int64_t h = 0; h < group; h++) {
            const vector queries = column(k, GRAD_Q, key, g * group + h, d);
            const vector outputs = column(k, DO, key, g * group + h, d);
            for (int64_t t = 0; t * group < terms; t++) {
                q[t * group + h] = get(queries, t);
                d_out[t * group + h] = get(outputs, t);
            }
        }
        put(head(k, DK, key, g), d, dot(k, floats(ds), floats(q), terms));
        put(head(k, DV, key, g), d, dot(k, floats(p), floats(d_out), terms));
    }
}

void attention_grad(const kernel_job *k)
{
    const int64_t heads = k->width / k->scalars.whole[0];
    for (int64_t at = 0; at < k->rows * k->positions; at++) {
        for (int operand = DQ; operand <= DV; operand++)
            clear(k, operand, at);
        for (int64_t h = 0; is_live(k, at) && h < heads; h++)
            query_gradient(k, at, h);
        for (int64_t g = 0; is_live(k, at) && g < heads / heads_to_a_key(k); g++)
            key_gradient(k, at, g);
    }
}
