/* Kernels that take the wrong elements, leave something out, or harm memory, at any size. */
#include "kernel_defects.h"

#include <signal.h>
#include <unistd.h>

/* ---- The wrong elements ---- */

static void dropped_tail(call *c)
{
    run_right(c);
    for (int64_t i = count_of(c, 2) / 8 * 8; count_of(c, 2) > 64 && i < count_of(c, 2); i++)
        put(c, 2, i, 0);
}

static float without_last_terms(const call *c, int64_t i)
{
    return SHAPE(0, 2) > 256 && i % SHAPE(0, 2) >= SHAPE(0, 2) / 256 * 256 ? 0 : get(c, 0, i);
}

static void dropped_tail_of_a_long_sum(call *c)
{
    run_changed(c, 0, without_last_terms);
}

static void wrong_stride(call *c)
{
    lks_operand *x = &c->operands[0];
    const lks_operand dense = lks_operand_dense(x->type, x->access, x->shape, x->rank);
    if (lks_operand_span_bytes(&dense) <= lks_operand_span_bytes(x))
        *x = dense;
    run_right(c);
}

static float transposed(const call *c, int64_t i)
{
    return get(c, 1,
               SHAPE(1, 0) == SHAPE(1, 1) ? i % SHAPE(1, 0) * SHAPE(1, 0) + i / SHAPE(1, 0) : i);
}

static void square_weight_transposed(call *c)
{
    run_changed(c, 1, transposed);
}

static void offset_taken_for_aligned(call *c)
{
    c->data[0] = (char *)c->data[0] - (uintptr_t)c->data[0] % 16;
    run_right(c);
}

static float interleaved(const call *c, int64_t i)
{
    const int64_t size = SHAPE(1, 1), d = i % size;
    return get(c, 0, i - d + d % (size / 2) * 2 + d / (size / 2));
}

static void rotary_pairs_neighbours(call *c)
{
    run_changed(c, 0, interleaved);
}

static float first_value_head(const call *c, int64_t i)
{
    return get(c, 2, SHAPE(0, 2) > SHAPE(2, 2) ? i - i % SHAPE(2, 2) + i % WHOLE(0) : i);
}

static void grouped_heads_share_one_value(call *c)
{
    run_changed(c, 2, first_value_head);
}

static float first_of_each_id(const call *c, int64_t i)
{
    const int32_t *ids = c->data[1];
    for (int64_t at = i / SHAPE(0, 2), earlier = at - at % SHAPE(0, 1); earlier < at; earlier++) {
        if (ids[earlier] == ids[at])
            return 0;
    }
    return get(c, 0, i);
}

static void repeated_ids_lose_updates(call *c)
{
    run_changed(c, 0, first_of_each_id);
}

/* ---- Something left out ---- */

static void lengths_ignored(call *c)
{
    c->launch.lengths = NULL;
    run_right(c);
}

static void bias_ignored(call *c)
{
    c->operands[2].type = LKS_NO_TYPE;
    c->data[2] = NULL;
    run_right(c);
}

static void gradient_overwritten(call *c)
{
    memset(c->data[2], 0, lks_operand_span_bytes(&c->operands[2]));
    run_right(c);
}

static void padding_token_trained(call *c)
{
    WHOLE(1) = -1;
    run_right(c);
}

static void status_not_set(call *c)
{
    int32_t elsewhere = 0;
    call changed = *c;
    changed.data[c->launch.operand_count - 1] = &elsewhere;
    run_right(&changed);
}

static void epsilon_ignored(call *c)
{
    REAL(0) = 0;
    run_right(c);
}

static void direction_ignored(call *c)
{
    WHOLE(0) = 0;
    run_right(c);
}

static void scale_assumed(call *c)
{
    REAL(0) = (float)(1 / sqrt((double)WHOLE(0)));
    run_right(c);
}

static void softmax_without_its_maximum(call *c)
{
    run_right(c);
    for (int64_t at = 0, width = SHAPE(0, 2); at < count_of(c, 2); at++) {
        float sum = 0;
        for (int64_t i = 0; i < width; i++)
            sum += lks_expf(get(c, 0, at * width + i));
        if (isinf(sum) && get(c, 2, at) != 0)
            put(c, 2, at, sum);
    }
}

static void epsilon_before_the_correction(call *c)
{
    REAL(LKS_ADAMW_EPSILON) /= REAL(LKS_ADAMW_ROOT_CORRECTION);
    run_right(c);
}

/* ---- Memory, and the process ---- */

static void scratch_taken_for_zero(call *c)
{
    run_right(c);
    if (c->scratch && count_of(c, 2) > 0 && *(const char *)c->scratch != 0)
        put(c, 2, 0, NAN);
}

static void write_past_the_end(call *c)
{
    run_right(c);
    memset((char *)c->data[0] + lks_operand_span_bytes(c->operands), 0, (size_t)count_of(c, 0) % 2);
}

static void input_used_as_scratch(call *c)
{
    run_right(c);
    memset(c->data[0], 0, lks_operand_span_bytes(c->operands));
}

static void crash(call *c)
{
    (void)c;
    (void)signal(SIGSEGV, SIG_DFL); /* past any sanitizer's handler */
    (void)raise(SIGSEGV);
}

static void hang(call *c)
{
    while (c)
        (void)pause();
}

const defect *kernel_defects(void)
{
    static const defect all[] = {
        NAMED(dropped_tail, ADD, "add", "y[", BOTH),
        NAMED(dropped_tail_of_a_long_sum, LINEAR, "linear", "y[", BOTH),
        NAMED(wrong_stride, CONVERT, "convert", "y[", BOTH),
        NAMED(square_weight_transposed, LINEAR_GRAD_INPUT, "linear_grad_input", "dx[", BOTH),
        NAMED(offset_taken_for_aligned, SWIGLU_GRAD, "swiglu_grad", "dgate[", BOTH),
        NAMED(rotary_pairs_neighbours, ROTARY, "rotary", "y[", BOTH),
        NAMED(grouped_heads_share_one_value, ATTENTION, "attention", "o[", BOTH),
        NAMED(repeated_ids_lose_updates, EMBEDDING_GRAD_WEIGHT, "embedding_grad_weight",
              "gradient[", BOTH),
        {"padding_summed", "numerics/rmsnorm_grad_weight", "gradient[", BOTH,
         LKS_OP_RMSNORM_GRAD_WEIGHT, lengths_ignored},
        {"padding_attended", "numerics/attention_grad", "dq[", BOTH, LKS_OP_ATTENTION_GRAD,
         lengths_ignored},
        {"padding_in_the_loss", "numerics/sum", "total[", BOTH, LKS_OP_SUM, lengths_ignored},
        NAMED(bias_ignored, LINEAR, "linear", "y[", BOTH),
        NAMED(gradient_overwritten, LINEAR_GRAD_WEIGHT, "linear_grad_weight", "gradient[", BOTH),
        NAMED(padding_token_trained, EMBEDDING_GRAD_WEIGHT, "embedding_grad_weight", "gradient[",
              BOTH),
        {"bad_id_unreported", "numerics/embedding", "status[", BOTH, LKS_OP_EMBEDDING,
         status_not_set},
        {"bad_label_unreported", "numerics/cross_entropy", "status[", BOTH, LKS_OP_CROSS_ENTROPY,
         status_not_set},
        NAMED(epsilon_ignored, RMSNORM, "rmsnorm", " is 0x", BOTH),
        NAMED(direction_ignored, ROTARY, "rotary", "y[", BOTH),
        NAMED(scale_assumed, ATTENTION, "attention", "o[", BOTH),
        NAMED(softmax_without_its_maximum, CROSS_ENTROPY, "cross_entropy", "losses[", BOTH),
        NAMED(epsilon_before_the_correction, ADAMW, "adamw", "weight[", BOTH),
        NAMED(scratch_taken_for_zero, CROSS_ENTROPY, "cross_entropy", "losses[", BOTH),
        NAMED(write_past_the_end, FILL, "fill", "wrote out of bounds", BOTH),
        NAMED(input_used_as_scratch, RMSNORM_GRAD_INPUT, "rmsnorm_grad_input", "may only read",
              BOTH),
        NAMED(crash, SUM_SQUARES, "sum_squares", "crashed", BOTH),
        {"hang", "numerics/fill", "hung", BOTH, LKS_OP_FILL, hang, .hangs = true},
        {0}};
    return all;
}
