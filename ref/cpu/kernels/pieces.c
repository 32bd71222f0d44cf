/* Cuts a launch into stretches of elements or into positions, and hands each to a kernel as
 * float32. */
#include "kernel_call.h"

enum { STRETCH = 1024, ITEM_ELEMENTS = 16 * STRETCH, WORK_FOR_AN_ELEMENT = 4 };

typedef struct part {
    int64_t first, count;
    float *buffer;
} part;

static bool holds_reals(const lks_operand *operand)
{
    return operand->type != LKS_NO_TYPE && operand->type != LKS_I32;
}

static void run_piece(const lks_piece_kernel *kernel, lks_piece *piece, const part *parts,
                      int count)
{
    const lks_kernel_call *call = piece->call;
    for (int i = 0; i < count; i++) {
        if (!holds_reals(&call->operands[i]))
            continue;
        if (call->operands[i].access == LKS_READ)
            piece->at[i] =
                (float *)lks_load(call, i, parts[i].first, parts[i].count, parts[i].buffer);
        else
            piece->at[i] = lks_target(call, i, parts[i].first, parts[i].buffer);
    }
    (call->avx2 ? kernel->avx2 : kernel->portable)(piece);
    for (int i = 0; i < count; i++) {
        if (call->operands[i].type == LKS_BF16 && call->operands[i].access == LKS_WRITE)
            lks_store(call, i, parts[i].first, parts[i].count, piece->at[i]);
    }
}

static void run_elements(const lks_kernel_call *call, const void *kernel, int64_t item,
                         void *scratch)
{
    (void)scratch;
    float buffers[LKS_PIECE_OPERANDS][STRETCH];
    const int operands = (int)call->launch->operand_count;
    const int64_t end = lks_min((item + 1) * ITEM_ELEMENTS, lks_operand_elements(call->operands));
    for (int64_t first = item * ITEM_ELEMENTS; first < end; first += STRETCH) {
        lks_piece piece = {.call = call, .index = first, .count = lks_min(STRETCH, end - first)};
        part parts[LKS_PIECE_OPERANDS];
        for (int i = 0; i < operands; i++)
            parts[i] = (part){first, piece.count, buffers[i]};
        run_piece(kernel, &piece, parts, operands);
    }
}

void lks_for_elements(const lks_kernel_call *call, const lks_piece_kernel *kernel)
{
    const int64_t count = lks_operand_elements(call->operands);
    lks_for_items(call, run_elements, kernel, lks_ceil_div(count, ITEM_ELEMENTS),
                  lks_lanes_for(call, (double)count * WORK_FOR_AN_ELEMENT));
}

/* Returns the spare room, after a buffer for each operand that needs one. */
static float *carve_position(lks_carver *carver, const lks_launch *launch, part *parts)
{
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const lks_operand *operand = &launch->operands[i];
        parts[i].count = holds_reals(operand) ? operand->shape[operand->rank - 1] : 0;
        parts[i].buffer =
            lks_carve(carver, operand->type == LKS_BF16 ? parts[i].count : 0, sizeof(float));
    }
    return lks_carve(carver, lks_max(launch->operands[0].shape[2], 1), sizeof(float));
}

lks_scratch_needs lks_position_needs(const lks_launch *launch)
{
    lks_carver carver = {0};
    part parts[LKS_PIECE_OPERANDS];
    (void)carve_position(&carver, launch, parts);
    return (lks_scratch_needs){.lane = carver.used};
}

static int64_t positions_in_an_item(const lks_kernel_call *call)
{
    return lks_ceil_div(ITEM_ELEMENTS, lks_max(call->operands[0].shape[2], 1));
}

static void run_positions(const lks_kernel_call *call, const void *kernel, int64_t item,
                          void *scratch)
{
    const int operands = (int)call->launch->operand_count;
    const int64_t *shape = call->operands[0].shape, step = positions_in_an_item(call);
    lks_carver carver = lks_carver_on(scratch);
    part parts[LKS_PIECE_OPERANDS] = {0};
    lks_piece piece = {.call = call, .count = shape[2]};
    piece.spare = carve_position(&carver, call->launch, parts);
    const int64_t end = lks_min((item + 1) * step, shape[0] * shape[1]);
    for (piece.index = item * step; piece.index < end; piece.index++) {
        for (int i = 0; i < operands; i++) {
            const uint32_t rank = call->operands[i].rank;
            const int64_t line = rank == 3 ? piece.index : rank == 2 ? piece.index % shape[1] : 0;
            parts[i].first = line * parts[i].count;
        }
        run_piece(kernel, &piece, parts, operands);
    }
}

void lks_for_positions(const lks_kernel_call *call, const lks_piece_kernel *kernel)
{
    const int64_t *shape = call->operands[0].shape;
    lks_for_items(
        call, run_positions, kernel, lks_ceil_div(shape[0] * shape[1], positions_in_an_item(call)),
        lks_lanes_for(call, (double)lks_operand_elements(call->operands) * WORK_FOR_AN_ELEMENT));
}
