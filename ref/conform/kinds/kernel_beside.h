/* The message that is under way while a kernel case's launch runs (CNF-78). */
#ifndef LKS_CONFORM_KERNEL_BESIDE_H
#define LKS_CONFORM_KERNEL_BESIDE_H

#include "trial.h"

enum { LKS_BESIDE_TRANSFER = 0 };

/* One rank's end. Host calls point into it until the device is idle or closed. */
typedef struct lks_beside {
    int kind; /* an lks_collective, or LKS_BESIDE_TRANSFER */
    int64_t count;
    const lks_host *host;
    lks_harness harness;
    lks_stream *stream;
    const lks_operand *from, *to;
    lks_fault wrong;
} lks_beside;

/* Rank 0's part, on the harness of `beside`. It places its own tensors, and makes the calls below.
 */
typedef lks_status (*lks_beside_work)(lks_beside *beside, void *context, lks_error *error);

/* Runs both ranks, each on a new device, and checks what the message brought them. */
lks_status lks_beside_run(lks_trial *trial, lks_target *target, lks_beside_work work, void *context,
                          lks_error *error);

/* Before lks_harness_allocate. */
void lks_beside_place(lks_beside *self);
/* After lks_harness_upload. On rank 0 it returns while the message waits for rank 1. */
lks_status lks_beside_begin(lks_beside *self, lks_error *error);
/* Before lks_harness_download. */
lks_status lks_beside_end(lks_beside *self, lks_error *error);

#endif
