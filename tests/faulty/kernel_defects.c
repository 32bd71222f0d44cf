/* What kernels get wrong. Operands are numbered as port.h lists them. */
#include "defects.h"

#include <lockstep/operand.h>
#include <lockstep/wide.h>
#include <signal.h>
#include <unistd.h>

#define SHAPE(operand, axis) (c->operands[operand].shape[axis])
#define REAL(index) (c->launch.scalars.real[index])
#define WHOLE(index) (c->launch.scalars.whole[index])

static bool is_exact(const call *c)
{
    return c->launch.profile == LKS_EXACT;
}

/* ---- Only rounding ---- */

static void in_fast_numerics(call *c)
{
    c->launch.profile = LKS_FAST;
    run_right(c);
}

static void flushed_subnormals(call *c)
{
    run_right(c);
    for (int64_t i = 0; i < count_of(c, 2); i++) {
        if (fabsf(get(c, 2, i)) < 0x1p-126F)
            put(c, 2, i, copysignf(0, get(c, 2, i)));
    }
}

static void contracted_multiply_add(call *c)
{
    const int64_t size = SHAPE(1, 1), half = size / 2;
    run_right(c);
    for (int64_t i = 0; i < count_of(c, 0); i++) {
        const int64_t at = i / SHAPE(0, 2) % SHAPE(0, 1) * size + i % size;
        if (i % size < half && !WHOLE(0))
            put(c, 2, i,
                fmaf(get(c, 0, i), get(c, 1, at), -(get(c, 0, i + half) * get(c, 1, at + half))));
    }
}

static void libm_exp(call *c)
{
    for (int64_t i = 0; i < count_of(c, 0); i++)
        put(c, 2, i, (get(c, 0, i) * (1 / (1 + expf(-get(c, 0, i))))) * get(c, 1, i));
}

static void reassociated_norm(call *c)
{
    run_right(c);
    for (int64_t i = 0; i < count_of(c, 0); i++)
        put(c, 2, i, get(c, 0, i) * (get(c, 3, i / SHAPE(0, 2)) * get(c, 1, i % SHAPE(0, 2))));
}

static void float64_dot(call *c)
{
    run_right(c);
    for (int64_t i = 0, terms = SHAPE(1, 0), width = SHAPE(1, 1); i < count_of(c, 2); i++) {
        double sum = 0;
        for (int64_t n = 0; n < terms; n++)
            sum += (double)get(c, 0, i / width * terms + n) * get(c, 1, n * width + i % width);
        put(c, 2, i, (float)sum + 0.0F);
    }
}

/* ---- Rules of exact numerics alone ---- */

static void gradient_rounded_twice(call *c)
{
    run_right(c);
    const lks_operand *x = &c->operands[0];
    if (x->type != LKS_I64 || c->operands[1].type != LKS_F32 || !lks_operand_is_dense(x))
        return;
    for (int64_t i = 0; i < count_of(c, 0); i++) {
        const volatile double first = (double)((const int64_t *)c->data[0])[i];
        put(c, 1, i, (float)first * 0x1p-48F);
    }
}

static void rows_not_cut_into_blocks(call *c)
{
    if (!is_exact(c) || SHAPE(0, 1) <= LKS_BLOCK_POSITIONS) {
        run_right(c);
        return;
    }
    for (int64_t i = 0, width = SHAPE(0, 2); i < SHAPE(0, 0) * width; i++) {
        int64_t words[LKS_WIDE_WORDS] = {0}, units = 0, row = i / width;
        for (int64_t t = 0; t < (c->launch.lengths ? c->launch.lengths[row] : SHAPE(0, 1)); t++)
            lks_wide_add(words, get(c, 0, (row * SHAPE(0, 1) + t) * width + i % width));
        if (!lks_fixed_from_float(lks_wide_to_float(words), WHOLE(0), &units))
            *(int32_t *)c->data[2] = 1;
        ((uint64_t *)c->data[1])[i % width] += (uint64_t)units;
    }
}

static void limit_ignored(call *c)
{
    WHOLE(0) = INT64_MAX;
    run_right(c);
}

/* ---- Too few bits ---- */

static void to_bf16_adding(call *c, uint32_t nudge)
{
    run_right(c);
    const lks_operand *x = &c->operands[0];
    if (x->type != LKS_F32 || c->operands[1].type != LKS_BF16 || !lks_operand_is_dense(x))
        return;
    for (int64_t i = 0; i < count_of(c, 0); i++)
        ((uint16_t *)c->data[1])[i] = (uint16_t)((lks_canonical_bits(get(c, 0, i)) + nudge) >> 16);
}

static void truncation_to_bf16(call *c)
{
    to_bf16_adding(c, 0);
}

static void ties_away_from_zero(call *c)
{
    to_bf16_adding(c, 0x8000);
}

static float with_ten_bits(const call *c, int64_t i)
{
    return lks_float_from_bits((lks_canonical_bits(get(c, 0, i)) + 0x1000U) & ~0x1fffU);
}

static void tf32_inputs(call *c)
{
    run_changed(c, 0, with_ten_bits);
}

static void accumulation_in_bf16(call *c)
{
    run_right(c);
    for (int64_t i = 0; i < count_of(c, 1); i++)
        put(c, 1, i, lks_bf16_to_float(lks_bf16_from_float(get(c, 1, i))));
}

static float table_in_bf16(const call *c, int64_t i)
{
    return lks_bf16_to_float(lks_bf16_from_float(get(c, 1, i)));
}

static void rotary_table_in_bf16(call *c)
{
    run_changed(c, 1, table_in_bf16);
}

static void counter_of_32_bits(call *c)
{
    WHOLE(1) = (uint32_t)WHOLE(1);
    run_right(c);
}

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

#define NAMED(kernel, op, section, says, shows)                                                    \
    {                                                                                              \
#kernel, "numerics/" section, says, shows, LKS_OP_##op, kernel                             \
    }

const defect *kernel_defects(void)
{
    static const defect all[] = {
        {"float32_dot", "numerics/linear", "y[", ROUNDING, LKS_OP_LINEAR, in_fast_numerics},
        {"float32_attention", "numerics/attention", "o[", ROUNDING, LKS_OP_ATTENTION,
         in_fast_numerics},
        NAMED(float64_dot, LINEAR_GRAD_INPUT, "linear_grad_input", "dx[", ROUNDING),
        NAMED(flushed_subnormals, MULTIPLY, "multiply", "y[", ROUNDING),
        NAMED(contracted_multiply_add, ROTARY, "rotary", "y[", ROUNDING),
        NAMED(libm_exp, SWIGLU, "swiglu", "y[", ROUNDING),
        NAMED(reassociated_norm, RMSNORM, "rmsnorm", "y[", ROUNDING),
        NAMED(gradient_rounded_twice, CONVERT, "convert", "1 ulp apart", EXACT),
        NAMED(rows_not_cut_into_blocks, LINEAR_GRAD_BIAS, "linear_grad_bias", "gradient[", EXACT),
        NAMED(limit_ignored, LINEAR_GRAD_WEIGHT, "linear_grad_weight", "gradient[", EXACT),
        NAMED(truncation_to_bf16, CONVERT, "convert", "1 ulp apart", BOTH),
        NAMED(ties_away_from_zero, CONVERT, "convert", "1 ulp apart", BOTH),
        NAMED(tf32_inputs, LINEAR, "linear", "y[", BOTH),
        NAMED(accumulation_in_bf16, LINEAR_GRAD_BIAS, "linear_grad_bias", "gradient[", BOTH),
        NAMED(rotary_table_in_bf16, ROTARY, "rotary", "y[", BOTH),
        NAMED(counter_of_32_bits, RANDOM_NORMAL, "random_normal", "y[", BOTH),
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
