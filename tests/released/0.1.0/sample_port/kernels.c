/* Launches, and every kernel but attention. Operands are numbered as lockstep/port.h lists them.
 * Launches come well formed (NUM-17), so the kernels check no shapes. */
#include "sample_kernels.h"

#include <stdlib.h>

#define ALL(operand) slice(k, operand, 0, 1)
#define COUNT elements_of(&k->operands[0])
#define PLACES (k->rows * k->positions)

static int32_t *integers(const kernel_job *k, int operand)
{
    return (int32_t *)address_of(&k->operands[operand]);
}

/* ---- Element by element ---- */

/* Element i, in row-major order, of an operand with any strides. */
static vector strided(const kernel_job *k, int operand, int64_t i)
{
    const lks_operand *view = &k->operands[operand];
    int64_t offset = 0;
    for (uint32_t axis = view->rank; axis-- > 0; i /= view->shape[axis])
        offset += i % view->shape[axis] * view->strides[axis];
    return slice(k, operand, offset, 1);
}

/* NUM-21 */
static void fill(const kernel_job *k)
{
    const vector y = ALL(0);
    for (int64_t i = 0, count = COUNT; i < count; i++) {
        if (y.type == LKS_I64)
            ((int64_t *)y.data)[i] = k->scalars.whole[0];
        else if (y.type == LKS_I32)
            ((int32_t *)y.data)[i] = (int32_t)k->scalars.whole[0];
        else if (y.type == LKS_U8)
            ((uint8_t *)y.data)[i] = (uint8_t)k->scalars.whole[0];
        else
            put(y, i, k->scalars.real[0]);
    }
}

/* NUM-22 */
static void convert(const kernel_job *k)
{
    for (int64_t i = 0, count = COUNT; i < count; i++) {
        const vector x = strided(k, 0, i), y = slice(k, 1, i, 1);
        if (x.type == y.type)
            memcpy(y.data, x.data, lks_type_bytes(y.type));
        else
            put(y, 0, get(x, 0));
    }
}

/* NUM-23 */
static void add_or_multiply(const kernel_job *k)
{
    for (int64_t i = 0, count = COUNT; i < count; i++) {
        const float a = get(strided(k, 0, i), 0), b = get(strided(k, 1, i), 0);
        put(ALL(2), i, k->op == LKS_OP_ADD ? a + b : a * b);
    }
}

/* NUM-24 */
static void accumulate(const kernel_job *k)
{
    const vector x = ALL(0), y = ALL(1);
    for (int64_t i = 0, count = COUNT; i < count; i++) {
        if (y.type == LKS_I64)
            ((uint64_t *)y.data)[i] += ((const uint64_t *)x.data)[i];
        else
            put(y, i, get(y, i) + get(x, i));
    }
}

/* NUM-25 */
static void random_normal(const kernel_job *k)
{
    const uint64_t key = (uint64_t)k->scalars.whole[0], first = (uint64_t)k->scalars.whole[1];
    for (int64_t i = 0, count = COUNT; i < count; i++)
        put(ALL(0), i, lks_random_normal(key, first + (uint64_t)i) * k->scalars.real[0]);
}

/* NUM-38 */
static void swiglu(const kernel_job *k)
{
    for (int64_t i = 0, count = COUNT; i < count; i++) {
        const float gate = get(ALL(0), i), s = 1 / (1 + lks_expf(-gate));
        put(ALL(2), i, (gate * s) * get(ALL(1), i));
    }
}

/* NUM-39 */
static void swiglu_grad(const kernel_job *k)
{
    for (int64_t i = 0, count = COUNT; i < count; i++) {
        const float dy = get(ALL(0), i), gate = get(ALL(1), i), s = 1 / (1 + lks_expf(-gate));
        put(ALL(3), i, (dy * get(ALL(2), i)) * (s * (1 + (gate * (1 - s)))));
        put(ALL(4), i, dy * (gate * s));
    }
}

/* NUM-43 */
static void adamw(const kernel_job *k)
{
    const float *real = k->scalars.real;
    float *w = ALL(1).data, *m = ALL(2).data, *v = ALL(3).data;
    for (int64_t i = 0, count = COUNT; i < count; i++) {
        const float g = get(ALL(0), i) * real[LKS_ADAMW_CLIP_FACTOR];
        m[i] = m[i] + ((g - m[i]) * real[LKS_ADAMW_ONE_MINUS_BETA1]);
        v[i] = (v[i] * real[LKS_ADAMW_BETA2]) + ((real[LKS_ADAMW_ONE_MINUS_BETA2] * g) * g);
        const float root = sqrtf(v[i]) / real[LKS_ADAMW_ROOT_CORRECTION];
        w[i] = (w[i] * real[LKS_ADAMW_DECAY_FACTOR]) -
               ((real[LKS_ADAMW_STEP_SIZE] * m[i]) / (root + real[LKS_ADAMW_EPSILON]));
    }
}

/* ---- Position by position ---- */

/* NUM-26 */
static void embedding(const kernel_job *k)
{
    const int64_t vocabulary = k->operands[1].shape[0], width = k->operands[1].shape[1];
    for (int64_t at = 0; at < PLACES; at++) {
        const int64_t id = integers(k, 0)[at];
        const bool known = is_live(k, at) && id >= 0 && id < vocabulary;
        if (is_live(k, at) && !known)
            *integers(k, 3) = 1;
        for (int64_t i = 0; i < width; i++)
            put(position(k, 2, at), i, known ? get(ALL(1), id * width + i) : 0);
    }
}

/* NUM-28 */
static void linear(const kernel_job *k)
{
    for (int64_t at = 0; at < PLACES; at++) {
        for (int64_t n = 0; n < k->operands[1].shape[0]; n++) {
            const float y = dot(k, position(k, 0, at), slice(k, 1, n * k->width, 1), k->width);
            put(position(k, 3, at), n, k->operands[2].type ? y + get(ALL(2), n) : y);
        }
    }
}

/* NUM-29 */
static void linear_grad_input(const kernel_job *k)
{
    const int64_t inputs = k->operands[1].shape[1];
    for (int64_t at = 0; at < PLACES; at++) {
        for (int64_t i = 0; i < inputs; i++)
            put(position(k, 2, at), i,
                dot(k, position(k, 0, at), slice(k, 1, i, inputs), k->width));
    }
}

/* NUM-32 */
static void rmsnorm(const kernel_job *k)
{
    for (int64_t at = 0; at < PLACES; at++) {
        const vector x = position(k, 0, at);
        const float rstd =
            1 / sqrtf((dot(k, x, x, k->width) / (float)k->width) + k->scalars.real[0]);
        for (int64_t i = 0; i < k->width; i++)
            put(position(k, 2, at), i, (get(x, i) * rstd) * get(ALL(1), i));
        put(ALL(3), at, rstd);
    }
}

/* NUM-33 */
static void rmsnorm_grad_input(const kernel_job *k)
{
    float *n = k->scratch, *g = n + k->width;
    for (int64_t at = 0; at < PLACES; at++) {
        const float rstd = get(ALL(2), at);
        for (int64_t i = 0; i < k->width; i++) {
            n[i] = get(position(k, 1, at), i) * rstd;
            g[i] = get(position(k, 0, at), i) * get(ALL(3), i);
        }
        const float mean = dot(k, floats(g), floats(n), k->width) / (float)k->width;
        for (int64_t i = 0; i < k->width; i++)
            put(position(k, 4, at), i, (g[i] - (n[i] * mean)) * rstd);
    }
}

/* NUM-35 */
static void rotary(const kernel_job *k)
{
    const int64_t size = k->operands[1].shape[1], half = size / 2;
    for (int64_t first = 0; first < PLACES * k->width; first += size) {
        const vector table = slice(k, 1, first / k->width % k->positions * size, 1);
        for (int64_t i = 0; i < half; i++) {
            const float a = get(ALL(0), first + i), b = get(ALL(0), first + i + half);
            const float c = get(table, i), sine = get(table, i + half);
            const float s = k->scalars.whole[0] ? -sine : sine;
            put(ALL(2), first + i, (a * c) - (b * s));
            put(ALL(2), first + i + half, (b * c) + (a * s));
        }
    }
}

/* NUM-40 */
static void cross_entropy(const kernel_job *k)
{
    float *e = k->scratch;
    for (int64_t at = 0; at < PLACES; at++) {
        const vector x = position(k, 0, at);
        const int64_t label = is_live(k, at) ? integers(k, 1)[at] : LKS_IGNORED_LABEL;
        const bool known = label >= 0 && label < k->width;
        if (!known && label != LKS_IGNORED_LABEL)
            *integers(k, 4) = 1;
        const float m = largest(x, k->width);
        for (int64_t i = 0; i < k->width; i++)
            e[i] = lks_expf(get(x, i) - m);
        const float l = sum(k, floats(e), k->width);
        put(ALL(2), at, known ? lks_logf(l) - (get(x, label) - m) : 0);
        for (int64_t i = 0; k->operands[3].type && i < k->width; i++) {
            const float share = i == label ? (e[i] / l) - 1 : e[i] / l;
            put(position(k, 3, at), i, known ? share * k->scalars.real[0] : 0);
        }
    }
}

/* ---- Weight gradients: each takes one block of `count` positions from `at` (NUM-20) ---- */

/* Element i of an operand [R,T,W], at the positions from `at` on. */
static vector column(const kernel_job *k, int operand, int64_t at, int64_t i)
{
    const int64_t width = k->operands[operand].shape[2];
    return slice(k, operand, at * width + i, width);
}

/* NUM-27 */
static void embedding_grad_weight(const kernel_job *k, int64_t at, int64_t count)
{
    const int32_t *ids = integers(k, 1) + at;
    for (int64_t t = 0; t < count; t++) {
        bool adds = ids[t] >= 0 && ids[t] < k->operands[2].shape[0];
        if (!adds)
            *integers(k, 3) = 1;
        for (int64_t earlier = 0; earlier < t; earlier++)
            adds = adds && ids[earlier] != ids[t];
        for (int64_t i = 0; adds && ids[t] != k->scalars.whole[1] && i < k->width; i++) {
            int64_t terms = 0;
            for (int64_t later = t; later < count; later++) {
                if (ids[later] == ids[t])
                    k->scratch[terms++] = get(column(k, 0, at, i), later);
            }
            contribute(k, 2, ids[t] * k->width + i, sum(k, floats(k->scratch), terms));
        }
    }
}

/* NUM-30 */
static void linear_grad_weight(const kernel_job *k, int64_t at, int64_t count)
{
    const int64_t inputs = k->operands[1].shape[2];
    for (int64_t n = 0; n < k->width; n++) {
        for (int64_t i = 0; i < inputs; i++)
            contribute(k, 2, n * inputs + i,
                       dot(k, column(k, 0, at, n), column(k, 1, at, i), count));
    }
}

/* NUM-31 */
static void linear_grad_bias(const kernel_job *k, int64_t at, int64_t count)
{
    for (int64_t n = 0; n < k->width; n++)
        contribute(k, 1, n, sum(k, column(k, 0, at, n), count));
}

/* NUM-34 */
static void rmsnorm_grad_weight(const kernel_job *k, int64_t at, int64_t count)
{
    for (int64_t i = 0; i < k->width; i++) {
        for (int64_t t = 0; t < count; t++)
            k->scratch[t] = get(column(k, 1, at, i), t) * get(ALL(2), at + t);
        contribute(k, 3, i, dot(k, column(k, 0, at, i), floats(k->scratch), count));
    }
}

/* ---- Totals ---- */

/* NUM-41 */
static void sum_positions(const kernel_job *k)
{
    add_to_total(k, ones(), ones(), 0); /* canonical even with no rows (NUM-7) */
    for (int64_t row = 0; row < k->rows; row++)
        add_to_total(k, position(k, 0, row * k->positions), ones(), k->lengths[row]);
}

/* NUM-42 */
static void sum_squares(const kernel_job *k)
{
    add_to_total(k, ALL(0), ALL(0), COUNT);
}

/* ---- Launching ---- */

static const struct kernel {
    void (*whole)(const kernel_job *k);
    void (*block)(const kernel_job *k, int64_t at, int64_t count);
    bool takes_lengths;
} kernels[] = {
    [LKS_OP_FILL] = {.whole = fill},
    [LKS_OP_CONVERT] = {.whole = convert},
    [LKS_OP_ADD] = {.whole = add_or_multiply},
    [LKS_OP_MULTIPLY] = {.whole = add_or_multiply},
    [LKS_OP_ACCUMULATE] = {.whole = accumulate},
    [LKS_OP_RANDOM_NORMAL] = {.whole = random_normal},
    [LKS_OP_EMBEDDING] = {.whole = embedding, .takes_lengths = true},
    [LKS_OP_EMBEDDING_GRAD_WEIGHT] = {.block = embedding_grad_weight, .takes_lengths = true},
    [LKS_OP_LINEAR] = {.whole = linear},
    [LKS_OP_LINEAR_GRAD_INPUT] = {.whole = linear_grad_input},
    [LKS_OP_LINEAR_GRAD_WEIGHT] = {.block = linear_grad_weight, .takes_lengths = true},
    [LKS_OP_LINEAR_GRAD_BIAS] = {.block = linear_grad_bias, .takes_lengths = true},
    [LKS_OP_RMSNORM] = {.whole = rmsnorm},
    [LKS_OP_RMSNORM_GRAD_INPUT] = {.whole = rmsnorm_grad_input},
    [LKS_OP_RMSNORM_GRAD_WEIGHT] = {.block = rmsnorm_grad_weight, .takes_lengths = true},
    [LKS_OP_ROTARY] = {.whole = rotary},
    [LKS_OP_ATTENTION] = {.whole = attention, .takes_lengths = true},
    [LKS_OP_ATTENTION_GRAD] = {.whole = attention_grad, .takes_lengths = true},
    [LKS_OP_SWIGLU] = {.whole = swiglu},
    [LKS_OP_SWIGLU_GRAD] = {.whole = swiglu_grad},
    [LKS_OP_CROSS_ENTROPY] = {.whole = cross_entropy, .takes_lengths = true},
    [LKS_OP_SUM] = {.whole = sum_positions, .takes_lengths = true},
    [LKS_OP_SUM_SQUARES] = {.whole = sum_squares},
    [LKS_OP_ADAMW] = {.whole = adamw},
};

static int64_t scratch_floats(const lks_launch *launch)
{
    const int64_t *shape = launch->operands[0].shape;
    switch (launch->op) {
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
    case LKS_OP_RMSNORM_GRAD_WEIGHT:
    case LKS_OP_ATTENTION:
        return shape[1];
    case LKS_OP_RMSNORM_GRAD_INPUT:
        return 2 * shape[2];
    case LKS_OP_ATTENTION_GRAD:
        return 4 * shape[1] * (shape[2] / launch->operands[2].shape[2]);
    case LKS_OP_CROSS_ENTROPY:
        return shape[2];
    default:
        return 0;
    }
}

/* PORT-4. Decline here what you have not ported yet, and the reference runs it (PORT-41). */
lks_status sample_scratch_bytes(const lks_port_state *port, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    (void)port;
    const size_t op = launch->op;
    if (op >= sizeof kernels / sizeof *kernels || !(kernels[op].whole || kernels[op].block))
        return FAIL(error, LKS_UNSUPPORTED, "the sample port has no operation %zu", op);
    if (launch->profile != LKS_FAST && !(SAMPLE_EXACT && launch->profile == LKS_EXACT))
        return FAIL(error, LKS_UNSUPPORTED, "the sample port lacks these numerics");
    /* One float more, since the scratch may start at any byte. */
    const int64_t count = scratch_floats(launch);
    *bytes = count > 0 ? (uint64_t)(count + 1) * sizeof(float) : 0;
    return LKS_OK;
}

static lks_status run_kernel(job *self, const lks_host *host, lks_error *error)
{
    (void)host, (void)error;
    const kernel_job *k = (const kernel_job *)self;
    const struct kernel *kernel = &kernels[k->op];
    if (kernel->whole)
        kernel->whole(k);
    for (int64_t row = 0; kernel->block && row < k->rows; row++) {
        for (int64_t t = 0; t < k->lengths[row]; t += LKS_BLOCK_POSITIONS) {
            const int64_t left = k->lengths[row] - t;
            kernel->block(k, row * k->positions + t,
                          left < LKS_BLOCK_POSITIONS ? left : LKS_BLOCK_POSITIONS);
        }
    }
    return LKS_OK;
}

/* PORT-14. The launch lives only during this call, so the job copies all that it needs (PORT-2). */
lks_status sample_launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    (void)device;
    uint64_t scratch_bytes = 0;
    const lks_status status = sample_scratch_bytes(NULL, launch, &scratch_bytes, error);
    if (status != LKS_OK)
        return status;
    const int64_t *shape = launch->operands[0].shape;
    const size_t lengths = kernels[launch->op].takes_lengths ? (size_t)shape[0] : 0;
    kernel_job *k = calloc(1, sizeof *k + lengths * sizeof(int64_t));
    if (!k)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue a launch");
    k->head.run = run_kernel;
    k->exact = launch->profile == LKS_EXACT;
    k->op = launch->op;
    k->scalars = launch->scalars;
    memcpy(k->operands, launch->operands, launch->operand_count * sizeof(lks_operand));
    if (scratch_bytes > 0)
        k->scratch = (float *)launch->scratch.buffer->data + (launch->scratch.offset + 3) / 4;
    k->rows = shape[0];
    k->positions = shape[1];
    k->width = shape[2];
    for (size_t row = 0; row < lengths; row++)
        k->lengths[row] = launch->lengths ? launch->lengths[row] : k->positions;
    enqueue(stream, &k->head);
    return LKS_OK;
}
