/* Operations that move or add bits of any type. */
#include "operations.h"

enum { ITEM_ELEMENTS = 1 << 16 };

static lks_range range_of(const lks_kernel_call *call, int64_t item)
{
    const int64_t end = lks_min((item + 1) * ITEM_ELEMENTS, lks_operand_elements(call->operands));
    return (lks_range){item * ITEM_ELEMENTS, end};
}

static void for_ranges(const lks_kernel_call *call, lks_item_function function)
{
    const int64_t count = lks_operand_elements(call->operands);
    lks_for_items(call, function, NULL, lks_ceil_div(count, ITEM_ELEMENTS),
                  lks_lanes_for(call, (double)count));
}

/* NUM-21 */
static void fill(const lks_kernel_call *call, const void *plan, int64_t item, void *scratch)
{
    (void)plan, (void)scratch;
    union {
        float f32;
        uint16_t bf16;
        int32_t i32;
        int64_t i64;
        uint8_t u8;
    } value = {.i64 = 0};
    const lks_type type = call->operands[0].type;
    if (type == LKS_F32)
        value.f32 = call->real[0];
    else if (type == LKS_BF16)
        value.bf16 = lks_bf16_from_float(call->real[0]);
    else if (type == LKS_I32)
        value.i32 = (int32_t)call->whole[0];
    else if (type == LKS_U8)
        value.u8 = (uint8_t)call->whole[0];
    else
        value.i64 = call->whole[0];

    const lks_range range = range_of(call, item);
    if (value.i64 == 0) {
        lks_store_zeros(call, 0, range.begin, range.end - range.begin);
        return;
    }
    const size_t size = lks_type_bytes(type), bytes = (size_t)(range.end - range.begin) * size;
    char *to = (char *)call->data[0] + (size_t)range.begin * size;
    memcpy(to, &value, size);
    for (size_t done = size; done < bytes; done *= 2)
        memcpy(to + done, to, done < bytes - done ? done : bytes - done);
}

void lks_run_fill(const lks_kernel_call *call)
{
    for_ranges(call, fill);
}

/* NUM-22, from a type to itself. */
static void copy(const lks_kernel_call *call, const void *plan, int64_t item, void *scratch)
{
    (void)plan, (void)scratch;
    const lks_operand *x = &call->operands[0];
    const lks_range range = range_of(call, item);
    const size_t size = lks_type_bytes(x->type);
    for (int64_t i = range.begin, run; i < range.end; i += run) {
        run = range.end - i;
        if (!call->dense[0]) {
            const int64_t width = x->shape[x->rank - 1];
            run = x->strides[x->rank - 1] == 1 ? lks_min(run, width - i % width) : 1;
        }
        memcpy((char *)call->data[1] + (size_t)i * size,
               (const char *)call->data[0] + (size_t)lks_strided_place(x, i) * size,
               (size_t)run * size);
    }
}

/* NUM-22, between types: loading and storing do it all. */
static void convert(const lks_piece *piece)
{
    memcpy(piece->at[1], piece->at[0], (size_t)piece->count * sizeof(float));
}

void lks_run_convert(const lks_kernel_call *call)
{
    static const lks_piece_kernel convert_kernel = {convert, convert};
    if (call->operands[0].type == call->operands[1].type)
        for_ranges(call, copy);
    else
        lks_for_elements(call, &convert_kernel);
}

/* NUM-24. Unsigned, so that integers wrap. */
static void accumulate(const lks_kernel_call *call, const void *plan, int64_t item, void *scratch)
{
    (void)plan, (void)scratch;
    const lks_range range = range_of(call, item);
    if (call->operands[0].type == LKS_I64) {
        const uint64_t *x = call->data[0];
        uint64_t *y = call->data[1];
        for (int64_t i = range.begin; i < range.end; i++)
            y[i] += x[i];
    } else {
        const float *x = call->data[0];
        float *y = call->data[1];
        for (int64_t i = range.begin; i < range.end; i++)
            y[i] += x[i];
    }
}

void lks_run_accumulate(const lks_kernel_call *call)
{
    for_ranges(call, accumulate);
}
