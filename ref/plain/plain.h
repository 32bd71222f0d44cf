/* The plain kernels: one for each rule of spec/numerics.md, written to be read beside it. They are
 * the authority: they make the fixtures' digests, and they judge in the shadow layer.
 *
 * Each serves both profiles, which differ only in the sums that it is given (sums/). This folder
 * needs nothing but the public headers, so a port can build it too, as docs/sample_port does. */
#ifndef LKS_PLAIN_H
#define LKS_PLAIN_H

#include "arithmetic.h"

/* For a launch that lks_launch_check accepts. It depends on types and shapes only, and never falls
 * as T grows. */
uint64_t lks_plain_scratch_bytes(const lks_launch *launch, const lks_arithmetic *math);

/* Runs it on this thread. data[i] is operand i's first element; scratch may start at any byte. */
void lks_plain_run(const lks_launch *launch, void *const *data, void *scratch,
                   const lks_arithmetic *math);

/* The same without fused.c, for a port that does not declare the fused operations. */
uint64_t lks_plain_unfused_scratch_bytes(const lks_launch *launch, const lks_arithmetic *math);
void lks_plain_run_unfused(const lks_launch *launch, void *const *data, void *scratch,
                           const lks_arithmetic *math);

/* sums/exact.c and sums/fast.c */
extern const lks_arithmetic lks_plain_exact, lks_plain_fast;

static inline const lks_arithmetic *lks_plain_arithmetic(lks_profile profile)
{
    return profile == LKS_EXACT ? &lks_plain_exact : &lks_plain_fast;
}

#endif
