/* What `lockstep train --json` printed. */
#ifndef LKS_TEST_PRINTED_RUN_H
#define LKS_TEST_PRINTED_RUN_H

#include "program.h"

enum { PRINTED_STEPS = 64 };

typedef struct printed_run {
    int steps;
    float losses[PRINTED_STEPS], norms[PRINTED_STEPS];
    char digest[65];
} printed_run;

/* Expects a run that succeeded. */
printed_run read_printed_run(outcome result);

#endif
