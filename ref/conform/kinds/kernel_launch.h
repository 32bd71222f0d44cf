/* The launch that a kernel case describes (CNF-8), and the smaller one that it repeats (CNF-34). */
#ifndef LKS_CONFORM_KERNEL_LAUNCH_H
#define LKS_CONFORM_KERNEL_LAUNCH_H

#include "trial.h"

/* An operand's `type`: one of lks_type, or one that the profile or the launch decides. */
enum { LKS_ROLE_GRADIENT = LKS_U8 + 1, LKS_ROLE_TOTAL, LKS_ROLE_ABSENT };

/* It points into itself, so it cannot be copied. */
typedef struct lks_case_launch {
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
    const json_t *described[LKS_MAX_OPERANDS];
    int roles[LKS_MAX_OPERANDS];
    bool repeats; /* some operand has a period */
} lks_case_launch;

/* The core: each operand has the shape of its period, as the trial's tensors do. Faults go to the
 * trial, and the lengths into its pool. */
void lks_case_launch_core(lks_trial *trial, lks_case_launch *core);
/* The launch that a port gets. */
void lks_case_launch_whole(lks_trial *trial, const lks_case_launch *core, lks_case_launch *whole);

/* 0 if there is none of that name. */
lks_op lks_op_named(const char *name);

/* In fast numerics the copies of a repeated result may differ. These formats name the tensors that
 * a run then adds to its outputs: see lks_repeats. The last is there only if some did. */
#define LKS_LOWEST_COPIES "%s/lowest"
#define LKS_HIGHEST_COPIES "%s/highest"
#define LKS_FURTHEST_COPY "%s/furthest"

/* Runs the launch on the target's device, from and into the tensors that `core` names: those of
 * the trial's inputs, and new ones in `outputs`. `launched` is the core, or the whole. */
lks_status lks_case_launch_run(lks_trial *trial, const lks_case_launch *core,
                               lks_case_launch *launched, lks_arrays *outputs, lks_target *target,
                               lks_error *error);
/* Adds a zeroed tensor for operand i. A strided operand's is the flat storage that it views. */
lks_array *lks_case_launch_add(lks_trial *trial, lks_arrays *side, const lks_case_launch *core,
                               uint32_t i);

#endif
