/* NUM-60. Runs a fused launch as its parts, on whichever kernels the caller has. */
#ifndef LKS_PLAIN_PARTS_H
#define LKS_PLAIN_PARTS_H

#include <lockstep/operations.h>

/* Kernels for the operations of spec 1.0, as plain.h describes them. */
typedef struct lks_part_kernels {
    uint64_t (*scratch_bytes)(const lks_launch *part, const void *context);
    void (*run)(const lks_launch *part, void *const *data, void *scratch, const void *context);
    const void *context;
} lks_part_kernels;

static inline bool lks_is_fused(const lks_launch *launch)
{
    return lks_operation_of(launch->op)->feature == LKS_FEATURE_FUSED;
}

uint64_t lks_parts_scratch_bytes(const lks_launch *fused, const lks_part_kernels *kernels);
void lks_run_parts(const lks_launch *fused, void *const *data, void *scratch,
                   const lks_part_kernels *kernels);

#endif
