/* The workload cases (CNF-40) that test a given copy, group of transfers or collective. Each gives
 * a new object, or NULL if memory ran out. Its `name` is a topic, a slash and the sizes. */
#ifndef LKS_CONFORM_JOB_MESSAGES_H
#define LKS_CONFORM_JOB_MESSAGES_H

#include "arrays.h"

/* A rank's place in a communicator. */
typedef struct lks_membership {
    int32_t members, place;
} lks_membership;

json_t *lks_copy_describe(const lks_operand *from, lks_memory source, lks_memory target);
json_t *lks_transfers_describe(lks_membership mine, const lks_transfer *transfers, uint32_t count);
json_t *lks_collective_describe(lks_membership mine, lks_collective kind, const lks_operand *from,
                                const lks_operand *to);

#endif
