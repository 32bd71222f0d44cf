/* Operations that set, move or add elements of any type. */
#include "chunks.h"
#include "plain_kernels.h"

/* NUM-21 */
void lks_plain_fill(const lks_kernel_call *call, lks_range elements)
{
    void *y = call->data[0];
    const float real = call->real[0];
    const int64_t whole = call->whole[0];
    const lks_type type = call->operands[0].type;
    if (lks_type_is_float(type) ? lks_float_bits(real) == 0 : whole == 0) {
        lks_store_zeros(call, 0, elements.begin, lks_range_size(elements));
        return;
    }
    for (int64_t i = elements.begin; i < elements.end; i++) {
        if (type == LKS_F32)
            ((float *)y)[i] = real;
        else if (type == LKS_BF16)
            ((uint16_t *)y)[i] = lks_bf16_from_float(real);
        else if (type == LKS_I32)
            ((int32_t *)y)[i] = (int32_t)whole;
        else if (type == LKS_I64)
            ((int64_t *)y)[i] = whole;
        else
            ((uint8_t *)y)[i] = (uint8_t)whole;
    }
}

/* Copies as many elements at a time as lie together in x. */
static void copy_bits(const lks_kernel_call *call, lks_range elements)
{
    const lks_operand *x = &call->operands[0];
    const size_t size = lks_type_bytes(x->type);
    for (int64_t i = elements.begin, run; i < elements.end; i += run) {
        if (call->dense[0])
            run = elements.end - i;
        else if (x->strides[x->rank - 1] == 1)
            run = lks_at_most(elements.end - i, lks_width(x) - i % lks_width(x));
        else
            run = 1;
        memcpy((char *)call->data[1] + (size_t)i * size,
               (const char *)call->data[0] + (size_t)lks_strided_place(x, i) * size,
               (size_t)run * size);
    }
}

static void copy_values(const lks_chunk *chunk)
{
    memcpy(chunk->at[1], chunk->at[0], (size_t)chunk->count * sizeof(float));
}

/* NUM-22. Between types, loading and storing do it all. */
void lks_plain_convert(const lks_kernel_call *call, lks_range elements)
{
    if (call->operands[0].type == call->operands[1].type)
        copy_bits(call, elements);
    else
        lks_apply_to_elements(call, copy_values, elements);
}

/* NUM-24. Unsigned, so that integers wrap. */
void lks_plain_accumulate(const lks_kernel_call *call, lks_range elements)
{
    if (call->operands[0].type == LKS_I64) {
        const uint64_t *x = call->data[0];
        uint64_t *y = call->data[1];
        for (int64_t i = elements.begin; i < elements.end; i++)
            y[i] = y[i] + x[i];
    } else {
        const float *x = call->data[0];
        float *y = call->data[1];
        for (int64_t i = elements.begin; i < elements.end; i++)
            y[i] = y[i] + x[i];
    }
}
