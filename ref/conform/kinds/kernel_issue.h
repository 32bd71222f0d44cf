/* Issuing a kernel case's launch on operands that are laid out, with the work that the case puts
 * before and behind it (CNF-38, CNF-51, CNF-61, CNF-65 to CNF-67). */
#ifndef LKS_CONFORM_KERNEL_ISSUE_H
#define LKS_CONFORM_KERNEL_ISSUE_H

#include "kernel_earlier.h"
#include "kernel_launch.h"
#include "repeats.h"

/* How a case with `reuse` rewrites its inputs. */
#define LKS_REWRITES "none|copy|launch|all_gather|transfer"
typedef enum lks_rewrite {
    LKS_NO_REUSE,
    LKS_BY_COPY,
    LKS_BY_LAUNCH,
    LKS_BY_ALL_GATHER,
    LKS_BY_TRANSFER
} lks_rewrite;

/* One operand's way to the device and back. */
typedef struct lks_issued_tensor {
    lks_array core; /* the trial's tensor, in the shape in which it repeats */
    lks_repeats repeats;
    lks_contents contents;
    const lks_launch *launch;
    lks_earlier differs;
    bool holds_starts;
    const lks_operand *placed;  /* dense, even where the launch has a view of it */
    const lks_operand *earlier; /* with `reuse`, what the earlier launches read */
    const lks_operand *last;    /* and what the last one does */
    const lks_operand *spare;   /* with `queued`, the other launches' result; if relayed, its end */
} lks_issued_tensor;

/* Host calls point into it until the device is idle or closed. */
typedef struct lks_issuer {
    lks_trial *trial;
    const lks_case_launch *core;
    lks_case_launch *launched;
    lks_harness *harness;
    lks_rewrite reuse;
    int64_t sizes, first_times, queued, times;
    bool two_streams, relayed;
    uint64_t offset, apart; /* CNF-37 */
    const char *across;
    const char *changed;       /* the one thing in which an earlier launch differs, or NULL */
    const lks_operand *option; /* an operand that only that launch has */
    lks_issued_tensor tensors[LKS_MAX_OPERANDS];
    lks_fault wrong;                     /* what the host calls find */
    lks_operand scratch, second_scratch; /* the latter is the second stream's */
} lks_issuer;

/* Adds the scratch, allocates, and gives the launch's operands their places. */
lks_status lks_issuer_allocate(lks_issuer *self, lks_error *error);
/* It may leave the stream held, until lks_harness_download. */
lks_status lks_issuer_issue(lks_issuer *self, lks_error *error);

#endif
