/* A case's `groups`: the ranks of each communicator that one communicator_open makes (CNF-10). */
#ifndef LKS_CONFORM_RANK_GROUPS_H
#define LKS_CONFORM_RANK_GROUPS_H

#include "trial.h"

/* The ranks that share a communicator with one rank, and its place among them. */
typedef struct lks_rank_group {
    int32_t ranks[LKS_CASE_MOST_RANKS];
    int32_t count, place;
} lks_rank_group;

/* For a rank that `groups` does not list, all the ranks are one group. */
lks_rank_group lks_rank_group_of(const json_t *groups, int32_t ranks, int32_t rank);

#endif
