/* The differentiable functions (TRN-1), each with its I and W beside it. The port checks every
 * launch's operands before anything runs, so only what shapes a result is checked here. */
#include "compose.h"

#include <math.h>

static void embedding_weight(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    lks_record_weight_gradient(recorder, LKS_OP_EMBEDDING_GRAD_WEIGHT, &d->scalars,
                               (lks_tensors){2, {dy.at[0], d->inputs.at[0]}}, d->parameters[0]);
}

lks_tensor lks_embedding(lks_recorder *recorder, lks_tensor ids, const lks_parameter *weight,
                         int64_t padding)
{
    const lks_tensor table = lks_weight(recorder, weight);
    const lks_tensor y = with_width(recorder, "y", lks_compute_type(recorder), ids,
                                    lks_shape_of(recorder, table).extent[1]);
    LAUNCH(recorder, LKS_OP_EMBEDDING, NULL, READS(ids), READS(table), WRITES(y),
           ADDS_TO(lks_index_status(recorder)));
    DERIVE(recorder, .weight = embedding_weight, .inputs = {1, {ids}}, .outputs = {1, {y}},
           .parameters = {weight}, .scalars.whole = {0, padding});
    return y;
}

static void linear_input(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    const lks_tensor dx = gradient_for(recorder, "dx", d->inputs.at[0]);
    LAUNCH(recorder, LKS_OP_LINEAR_GRAD_INPUT, NULL, READS(dy.at[0]),
           READS(lks_weight(recorder, d->parameters[0])), WRITES(dx));
    lks_add_gradient(recorder, d->inputs.at[0], dx);
}

static void linear_weight(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    lks_record_weight_gradient(recorder, LKS_OP_LINEAR_GRAD_WEIGHT, NULL,
                               (lks_tensors){2, {dy.at[0], d->inputs.at[0]}}, d->parameters[0]);
    lks_record_weight_gradient(recorder, LKS_OP_LINEAR_GRAD_BIAS, NULL, dy, d->parameters[1]);
}

lks_tensor lks_linear(lks_recorder *recorder, lks_tensor x, const lks_parameter *weight,
                      const lks_parameter *bias)
{
    const int64_t width = weight_shape(recorder, x, weight, 2).extent[0];
    const lks_tensor y = with_width(recorder, "y", lks_compute_type(recorder), x, width);
    const lks_tensor w = lks_weight(recorder, weight);
    LAUNCH(recorder, LKS_OP_LINEAR, NULL, READS(x), READS(w), READS(lks_weight(recorder, bias)),
           WRITES(y));
    DERIVE(recorder, .input = linear_input, .weight = linear_weight, .inputs = {1, {x}},
           .outputs = {1, {y}}, .parameters = {weight, bias});
    return y;
}

static void rmsnorm_input(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    const lks_tensor x = d->inputs.at[0], rstd = d->saved.at[0];
    const lks_tensor dx = gradient_for(recorder, "dx", x);
    LAUNCH(recorder, LKS_OP_RMSNORM_GRAD_INPUT, NULL, READS(dy.at[0]), READS(x), READS(rstd),
           READS(lks_weight(recorder, d->parameters[0])), WRITES(dx));
    lks_add_gradient(recorder, x, dx);
}

static void rmsnorm_weight(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    lks_record_weight_gradient(recorder, LKS_OP_RMSNORM_GRAD_WEIGHT, NULL,
                               (lks_tensors){3, {dy.at[0], d->inputs.at[0], d->saved.at[0]}},
                               d->parameters[0]);
}

lks_tensor lks_rmsnorm(lks_recorder *recorder, lks_tensor x, const lks_parameter *weight,
                       float epsilon)
{
    weight_shape(recorder, x, weight, 1);
    const lks_tensor y = result_like(recorder, "y", x);
    const lks_tensor rstd = with_width(recorder, "rstd", LKS_F32, x, 1);
    LAUNCH(recorder, LKS_OP_RMSNORM, &(lks_scalars){.real = {epsilon}}, READS(x),
           READS(lks_weight(recorder, weight)), WRITES(y), WRITES(rstd));
    DERIVE(recorder, .input = rmsnorm_input, .weight = rmsnorm_weight, .inputs = {1, {x}},
           .outputs = {1, {y}}, .saved = {1, {rstd}}, .parameters = {weight});
    return y;
}

static void rotary_input(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    const lks_tensor dx = gradient_for(recorder, "dunturned", d->inputs.at[0]);
    LAUNCH(recorder, LKS_OP_ROTARY, &(lks_scalars){.whole = {1}}, READS(dy.at[0]),
           READS(d->saved.at[0]), WRITES(dx));
    lks_add_gradient(recorder, d->inputs.at[0], dx);
}

lks_tensor lks_rotary(lks_recorder *recorder, lks_tensor x, lks_tensor table)
{
    const lks_tensor y = result_like(recorder, "turned", x);
    LAUNCH(recorder, LKS_OP_ROTARY, NULL, READS(x), READS(table), WRITES(y));
    DERIVE(recorder, .input = rotary_input, .inputs = {1, {x}}, .outputs = {1, {y}},
           .saved = {1, {table}});
    return y;
}

static void attention_input(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    const lks_tensor q = d->inputs.at[0], k = d->inputs.at[1], v = d->inputs.at[2];
    const lks_tensor dq = gradient_for(recorder, "dq", q);
    const lks_tensor dk = gradient_for(recorder, "dk", k);
    const lks_tensor dv = gradient_for(recorder, "dv", v);
    LAUNCH(recorder, LKS_OP_ATTENTION_GRAD, &d->scalars, READS(dy.at[0]), READS(q), READS(k),
           READS(v), READS(d->outputs.at[0]), READS(d->saved.at[0]), WRITES(dq), WRITES(dk),
           WRITES(dv));
    lks_add_gradient(recorder, q, dq);
    lks_add_gradient(recorder, k, dk);
    lks_add_gradient(recorder, v, dv);
}

lks_tensor lks_attention(lks_recorder *recorder, lks_tensor q, lks_tensor k, lks_tensor v,
                         int64_t head_size)
{
    const int64_t width = lks_shape_of(recorder, q).extent[2];
    if (head_size <= 0 || width % head_size != 0) {
        lks_record_fail(recorder, "heads of size %lld do not divide a width of %lld",
                        (long long)head_size, (long long)width);
        return (lks_tensor){0};
    }
    const lks_scalars scalars = {.real = {(float)(1.0 / sqrt((double)head_size))},
                                 .whole = {head_size}};
    const lks_tensor o = result_like(recorder, "attended", q);
    const lks_tensor stats = with_width(recorder, "stats", LKS_F32, q, 2 * (width / head_size));
    LAUNCH(recorder, LKS_OP_ATTENTION, &scalars, READS(q), READS(k), READS(v), WRITES(o),
           WRITES(stats));
    DERIVE(recorder, .input = attention_input, .inputs = {3, {q, k, v}}, .outputs = {1, {o}},
           .saved = {1, {stats}}, .scalars = scalars);
    return o;
}

static void swiglu_input(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    const lks_tensor gate = d->inputs.at[0], up = d->inputs.at[1];
    const lks_tensor dgate = gradient_for(recorder, "dgate", gate);
    const lks_tensor dup = gradient_for(recorder, "dup", up);
    LAUNCH(recorder, LKS_OP_SWIGLU_GRAD, NULL, READS(dy.at[0]), READS(gate), READS(up),
           WRITES(dgate), WRITES(dup));
    lks_add_gradient(recorder, gate, dgate);
    lks_add_gradient(recorder, up, dup);
}

lks_tensor lks_swiglu(lks_recorder *recorder, lks_tensor gate, lks_tensor up)
{
    const lks_tensor y = result_like(recorder, "gated", gate);
    LAUNCH(recorder, LKS_OP_SWIGLU, NULL, READS(gate), READS(up), WRITES(y));
    DERIVE(recorder, .input = swiglu_input, .inputs = {2, {gate, up}}, .outputs = {1, {y}});
    return y;
}

/* Records `op` on a and the broadcast b, which it saves. */
static lks_tensor elementwise(lks_recorder *recorder, lks_op op, lks_backward input, lks_tensor a,
                              lks_tensor b)
{
    const lks_shape shape = lks_shape_of(recorder, a), own = lks_shape_of(recorder, b);
    const lks_tensor stretched = lks_broadcast(recorder, b, shape);
    if (lks_needs_gradient(recorder, b) &&
        lks_element_count(own.extent, own.rank) != lks_element_count(shape.extent, shape.rank))
        lks_record_fail(recorder, "cannot broadcast a tensor that needs a gradient");
    const lks_tensor y = result_like(recorder, op == LKS_OP_ADD ? "sum" : "product", a);
    LAUNCH(recorder, op, NULL, READS(a), READS(stretched), WRITES(y));
    DERIVE(recorder, .input = input, .inputs = {2, {a, b}}, .outputs = {1, {y}},
           .saved = {1, {stretched}});
    return y;
}

static void add_input(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    lks_add_gradient(recorder, d->inputs.at[0], dy.at[0]);
    lks_add_gradient(recorder, d->inputs.at[1], dy.at[0]);
}

lks_tensor lks_add(lks_recorder *recorder, lks_tensor a, lks_tensor b)
{
    return elementwise(recorder, LKS_OP_ADD, add_input, a, b);
}

static void multiply_input(lks_recorder *recorder, lks_derivative *d, lks_tensors dy)
{
    const lks_tensor others[] = {d->saved.at[0], d->inputs.at[0]};
    for (size_t i = 0; i < 2; i++) {
        if (!lks_needs_gradient(recorder, d->inputs.at[i]))
            continue;
        const lks_tensor dx = gradient_for(recorder, "dfactor", d->inputs.at[i]);
        LAUNCH(recorder, LKS_OP_MULTIPLY, NULL, READS(dy.at[0]), READS(others[i]), WRITES(dx));
        lks_add_gradient(recorder, d->inputs.at[i], dx);
    }
}

lks_tensor lks_multiply(lks_recorder *recorder, lks_tensor a, lks_tensor b)
{
    return elementwise(recorder, LKS_OP_MULTIPLY, multiply_input, a, b);
}
