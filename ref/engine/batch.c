/* Checking and counting a batch. */
#include "rank.h"
#include "sizes.h"

#include <string.h>

static lks_status check_input(const lks_batch *batch, const lks_input *input, bool needs_data,
                              lks_error *error)
{
    const int64_t shape[] = {batch->rows, batch->positions, input->width};
    if (!input->name)
        return lks_fail(error, LKS_BAD_INPUT, "an input of the batch has no name");
    if ((input->type != LKS_I32 && input->type != LKS_F32) || input->width < 1 ||
        lks_element_count(shape, 3) < 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "the input %s must be i32 or f32, at least 1 wide, and under 2^48 elements",
                        input->name);
    if (strcmp(input->name, LKS_LABELS) == 0 && (input->type != LKS_I32 || input->width != 1))
        return lks_fail(error, LKS_BAD_INPUT, "the labels must be i32, of width 1");
    if (needs_data && !input->data)
        return lks_fail(error, LKS_BAD_INPUT, "the input %s has no data", input->name);
    return LKS_OK;
}

lks_status lks_batch_read(lks_batch *batch, const lks_batch *given, bool needs_data,
                          lks_error *error)
{
    LKS_TRY(lks_sized_read(batch, sizeof *batch, given, "lks_batch", error));
    const int64_t shape[] = {batch->rows, batch->positions};
    if (lks_element_count(shape, 2) <= 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "a batch needs rows and positions, under 2^48 in all, not %lld by %lld",
                        (long long)batch->rows, (long long)batch->positions);
    for (int64_t row = 0; batch->lengths && row < batch->rows; row++) {
        if (batch->lengths[row] < 0 || batch->lengths[row] > batch->positions)
            return lks_fail(error, LKS_BAD_INPUT, "row %lld has length %lld, outside 0 to %lld",
                            (long long)row, (long long)batch->lengths[row],
                            (long long)batch->positions);
    }
    for (size_t i = 0; i < batch->input_count; i++)
        LKS_TRY(check_input(batch, &batch->inputs[i], needs_data, error));
    return LKS_OK;
}

static int64_t count_labelled(const lks_batch *batch, const lks_input *labels, int64_t row,
                              int64_t length)
{
    if (!labels || !labels->data)
        return length;
    const int64_t stride = labels->per_sequence ? 1 : batch->positions;
    const int32_t *values = (const int32_t *)labels->data + row * stride;
    int64_t labelled = 0;
    for (int64_t position = 0; position < lks_min(length, stride); position++)
        labelled += values[position] != LKS_IGNORED_LABEL;
    return labelled;
}

/* TRN-3 */
lks_status lks_batch_count(const lks_batch *batch, lks_totals *totals, lks_error *error)
{
    lks_batch whole;
    const lks_input *labels = NULL;
    LKS_TRY(lks_batch_read(&whole, batch, false, error));
    for (size_t i = 0; i < whole.input_count && !labels; i++)
        labels = strcmp(whole.inputs[i].name, LKS_LABELS) == 0 ? &whole.inputs[i] : NULL;
    for (int64_t row = 0; row < whole.rows; row++) {
        const int64_t length = lks_batch_length(&whole, row);
        totals->labelled += count_labelled(&whole, labels, row, length);
        totals->blocks += lks_ceil_div(length, LKS_BLOCK_POSITIONS);
    }
    return LKS_OK;
}
