/* The processes that run the suite together over MPI (CNF-23). All go through the same cases. Those
 * that a case needs run it, rank 0 judges it, and all take one answer. */
#ifndef LKS_CONFORM_PROCESS_GROUP_H
#define LKS_CONFORM_PROCESS_GROUP_H

#include "worker.h"

/* With `mpi` set and the rest zeroed, it is ready to start. */
typedef struct lks_process_group {
    lks_mpi *mpi;
    struct lks_process_state *states; /* what each process said when they last met */
    lks_fault fault;                  /* of an exchange, after which there is none */
} lks_process_group;

/* Fails in every process unless all have `loaded` one selection of cases. Free the group in any
 * case. */
lks_status lks_process_group_start(lks_process_group *processes, const lks_suite *suite,
                                   lks_status loaded, lks_error *error);
void lks_process_group_free(lks_process_group *processes);

/* These take NULL for a process that is alone. */
bool lks_process_group_leads(const lks_process_group *processes);
bool lks_process_group_takes_part(const lks_process_group *processes, const lks_case *what);
/* Replaces this process's answer, to an opening or to a case, by the gravest of all. */
lks_status lks_process_group_agree(lks_process_group *processes, lks_answer *answer,
                                   lks_error *error);

/* Runs a case's ranks: as the first processes of the target's group, or else as threads.
 * `scattered`, which may be NULL, are zeroed tensors that one rank each fills in; rank 0 gets them
 * all. */
lks_status lks_target_run(const lks_target *target, int32_t ranks, lks_rank_function function,
                          void *context, const lks_arrays *scattered, lks_error *error);
/* Returns when all of a case's ranks have called it. */
lks_status lks_barrier(const lks_host *host, lks_error *error);

#endif
