/* The sample of a kernel case that is too large to travel whole (CNF-36). */
#ifndef LKS_CONFORM_KERNEL_SAMPLE_H
#define LKS_CONFORM_KERNEL_SAMPLE_H

#include "kernel_launch.h"

/* Ascending ranges of positions, counted through all the rows, or of the elements of a vector. */
typedef LKS_LIST(lks_span) lks_sample;

/* Both put their lists into the trial's pool, and leave a failure in its fault. */
lks_sample lks_sample_choose(lks_trial *trial, const lks_case_launch *core,
                             const lks_case_launch *whole);
/* Limits the operand's contents to the sample, if it has those positions or elements. */
void lks_sample_apply(lks_trial *trial, const lks_sample *sample, const lks_case_launch *whole,
                      uint32_t operand, lks_contents *contents);

#endif
