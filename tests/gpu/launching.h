/* Runs the trials of the reference's kernel tests on a port's device. */
#ifndef LKS_TEST_LAUNCHING_H
#define LKS_TEST_LAUNCHING_H

#include "kernels/trial.h"
#include "simulated.h"

/* If `shifted`, every operand starts one element past an aligned address. */
void run_on_port(rig *on, trial *t, bool shifted);
/* A fused operation as the launches of its parts (NUM-60). */
void run_parts_on_port(rig *on, trial *t);
/* NUM-46: the reference's bits. Frees the trial. */
void expect_reference(rig *on, trial *t, bool shifted);

#endif
