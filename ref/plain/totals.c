/* The sums that end in a total: the loss, and the squared norm of the gradient. */
#include "plain_kernels.h"

#include <lockstep/wide.h>

enum { X, TOTAL };

/* NUM-41 */
void lks_plain_sum(const lks_kernel_call *call)
{
    const int64_t rows = call->operands[X].shape[0], positions = call->operands[X].shape[1];
    const bool exact = call->launch->profile == LKS_EXACT;
    float sum = 0;
    for (int64_t row = 0; row < rows && positions > 0; row++) {
        const float *x = (const float *)call->data[X] + row * positions;
        if (exact)
            call->math->add_to_total(call->data[TOTAL], x, NULL, lks_live(call, row));
        else
            sum += lks_sum(call, x, lks_live(call, row));
    }
    if (exact)
        lks_wide_carry(call->data[TOTAL]); /* canonical even with no terms (NUM-7) */
    else
        *(float *)call->data[TOTAL] += sum;
}

/* NUM-42 */
void lks_plain_sum_squares(const lks_kernel_call *call)
{
    enum { STEP = 1024 };
    const int64_t elements = lks_operand_elements(&call->operands[X]);
    if (call->launch->profile == LKS_FAST) {
        *(float *)call->data[TOTAL] += lks_dot(call, call->data[X], call->data[X], elements);
        return;
    }
    for (int64_t first = 0; first < elements; first += STEP) {
        float g[STEP];
        const int64_t count = lks_at_most(elements - first, STEP);
        lks_load_copy(call, X, first, count, g);
        call->math->add_to_total(call->data[TOTAL], g, g, count);
    }
    lks_wide_carry(call->data[TOTAL]);
}
