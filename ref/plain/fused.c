/* The fused operations (spec/fused.md), whose plain kernels are their parts. */
#include "parts.h"
#include "plain.h"

#include <lockstep/fused.h>

static double total_of(const lks_launch *launch, const void *total)
{
    return launch->profile == LKS_EXACT ? lks_wide_to_double(total) : *(const float *)total;
}

/* NUM-62, which has no parts. */
static void clip_factor(const lks_launch *launch, void *const *data)
{
    enum { LOSSES, SQUARES, FLAGS, FACTOR };
    const int64_t *whole = launch->scalars.whole;
    bool flagged = false;
    for (int64_t i = 0; i < launch->operands[FLAGS].shape[0]; i++)
        flagged = flagged || ((const int32_t *)data[FLAGS])[i] != 0;
    *(float *)data[FACTOR] =
        lks_clip_factor(total_of(launch, data[LOSSES]), total_of(launch, data[SQUARES]), flagged,
                        whole[0], lks_double_from_whole(whole[1]));
}

uint64_t lks_parts_scratch_bytes(const lks_launch *fused, const lks_part_kernels *kernels)
{
    lks_parts parts;
    lks_parts_of(fused, 1, &parts);
    uint64_t most = 0;
    for (uint32_t i = 0; i < parts.count; i++) {
        const lks_launch part = lks_part_launch(&parts, i);
        const uint64_t bytes = kernels->scratch_bytes(&part, kernels->context);
        most = bytes > most ? bytes : most;
    }
    const uint64_t bytes = parts.intermediate_bytes + most;
    return bytes > 0 ? bytes + LKS_CACHE_LINE : 0; /* with room to align it */
}

/* Parts name memory by buffer and offset, so here a buffer is an address. */
static void *address_of(const lks_operand *operand)
{
    return operand->buffer ? (char *)operand->buffer + operand->offset : NULL;
}

void lks_run_parts(const lks_launch *fused, void *const *data, void *scratch,
                   const lks_part_kernels *kernels)
{
    if (fused->op == LKS_OP_CLIP_FACTOR) {
        clip_factor(fused, data);
        return;
    }
    lks_operand operands[LKS_MAX_OPERANDS] = {0};
    for (uint32_t i = 0; i < fused->operand_count; i++) {
        operands[i] = fused->operands[i];
        operands[i].buffer = data[i];
        operands[i].offset = 0;
    }
    lks_launch by_address = *fused;
    by_address.operands = operands;
    by_address.scratch =
        (lks_operand){scratch ? (void *)lks_next_cache_line(scratch) : NULL, .type = LKS_U8};
    lks_parts parts;
    lks_parts_of(&by_address, fused->op == LKS_OP_ADAMW_CLIPPED ? *(const float *)data[1] : 1,
                 &parts);
    for (uint32_t i = 0; i < parts.count; i++) {
        const lks_launch part = lks_part_launch(&parts, i);
        void *part_data[LKS_MAX_PART_OPERANDS];
        for (uint32_t j = 0; j < part.operand_count; j++)
            part_data[j] = address_of(&part.operands[j]);
        kernels->run(&part, part_data, address_of(&part.scratch), kernels->context);
    }
}

/* ---- On the plain kernels ---- */

static uint64_t plain_scratch_bytes(const lks_launch *part, const void *math)
{
    return lks_plain_unfused_scratch_bytes(part, math);
}

static void run_plain(const lks_launch *part, void *const *data, void *scratch, const void *math)
{
    lks_plain_run_unfused(part, data, scratch, math);
}

uint64_t lks_plain_scratch_bytes(const lks_launch *launch, const lks_arithmetic *math)
{
    if (!lks_is_fused(launch))
        return lks_plain_unfused_scratch_bytes(launch, math);
    return lks_parts_scratch_bytes(launch,
                                   &(lks_part_kernels){plain_scratch_bytes, run_plain, math});
}

void lks_plain_run(const lks_launch *launch, void *const *data, void *scratch,
                   const lks_arithmetic *math)
{
    if (lks_is_fused(launch))
        lks_run_parts(launch, data, scratch,
                      &(lks_part_kernels){plain_scratch_bytes, run_plain, math});
    else
        lks_plain_run_unfused(launch, data, scratch, math);
}
