/* Launches that are like a kernel case's own, and come before or behind it (CNF-38, CNF-51,
 * CNF-63).
 */
#ifndef LKS_CONFORM_KERNEL_OTHERS_H
#define LKS_CONFORM_KERNEL_OTHERS_H

#include "kernel_issue.h"

/* It points into itself, so it cannot be copied. */
typedef struct lks_other_launch {
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
} lks_other_launch;

/* For a case with `reuse`: checks its `changed`, and lays out any operand that only an earlier
 * launch has. */
lks_status lks_prepare_others(lks_issuer *self, lks_error *error);
/* The case's launch with half of each real and of each length. Faults go to the trial. */
void lks_halved_launch(const lks_issuer *self, lks_other_launch *other);
/* The nth of those that come before a launch with `reuse`, or false if there are no more. */
bool lks_earlier_launch(const lks_issuer *self, int64_t n, lks_other_launch *other);

#endif
