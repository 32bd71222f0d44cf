/* What each tensor of each rank must hold, as a workload's steps are issued (CNF-41). Every rank
 * follows all the ranks, since it cannot ask them. */
#ifndef LKS_CONFORM_WORKLOAD_EXPECTED_H
#define LKS_CONFORM_WORKLOAD_EXPECTED_H

#include "patterns.h"
#include "workload.h"

typedef struct lks_expected {
    const lks_workload *workload;
    lks_pool *pool;
    uint64_t random;
    lks_patterned *held; /* by tensor, then by rank */
} lks_expected;

lks_status lks_expected_start(lks_expected *expected, const lks_workload *workload, lks_pool *pool,
                              lks_error *error);

static inline lks_patterned *lks_expected_of(const lks_expected *expected, size_t tensor,
                                             int32_t rank)
{
    return &expected->held[tensor * (size_t)expected->workload->ranks + (size_t)rank];
}

/* Gives the tensor a new pattern on every rank. A bound of 0 gives zeros. */
void lks_expected_renew(lks_expected *expected, size_t tensor, int64_t bound);
/* Changes a few of the tensor's words on every rank. LKS_BAD_INPUT unless it holds one pattern. */
lks_status lks_expected_touch(lks_expected *expected, size_t tensor, lks_error *error);
/* Follows a step that moves or sums data, in its run number `turn`. LKS_BAD_INPUT if its tensors do
 * not fit each other, or if the result is no pattern. */
lks_status lks_expected_follow(lks_expected *expected, const lks_workload_step *step, int64_t turn,
                               lks_error *error);

#endif
