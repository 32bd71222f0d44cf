/* Judging the results of one launch: by their bits in exact numerics (NUM-2), and in fast numerics
 * by the tolerances of spec/tolerances.md, which scale with the launch's own operands. */
#ifndef LKS_BASE_TOLERANCE_H
#define LKS_BASE_TOLERANCE_H

#include <lockstep/port.h>

/* A well-formed launch that has run. The pointers are to host memory, by the operand's place in the
 * launch, and in its type. */
typedef struct lks_finished_launch {
    const lks_launch *launch;
    uint64_t features;                      /* that the port declares (PORT-48) */
    const void *before[LKS_MAX_OPERANDS];   /* what was read or accumulated into, as it was */
    const void *got[LKS_MAX_OPERANDS];      /* the port's results; a NULL one is not judged */
    const void *expected[LKS_MAX_OPERANDS]; /* the reference's */
} lks_finished_launch;

/* LKS_REJECTED names the first wrong element, by its operand's name. */
lks_status lks_launch_judge(const lks_finished_launch *finished, lks_error *error);

#endif
