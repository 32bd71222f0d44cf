/* The processes that run the suite together over MPI (CNF-23). All go through the same cases. Those
 * that a case needs run it, rank 0 judges it, and all take one answer. */
#ifndef LKS_CONFORM_CREW_H
#define LKS_CONFORM_CREW_H

#include "examiner.h"

/* With `mpi` set and the rest zeroed, it is ready to start. */
typedef struct lks_crew {
    lks_mpi *mpi;
    struct lks_crew_word *words; /* what each process said when they last met */
    lks_fault fault;             /* of a meeting, after which there is none */
} lks_crew;

/* Fails in every process unless all have `loaded` one selection of cases. Free the crew in any
 * case. */
lks_status lks_crew_start(lks_crew *crew, const lks_suite *suite, lks_status loaded,
                          lks_error *error);
void lks_crew_free(lks_crew *crew);

/* These take NULL for a process that is alone. */
bool lks_crew_leads(const lks_crew *crew);
bool lks_crew_takes_part(const lks_crew *crew, const lks_case *what);
/* Replaces this process's answer, to an opening or to a case, by the gravest of all. */
lks_status lks_crew_agree(lks_crew *crew, lks_answer *answer, lks_error *error);

/* Runs a case's ranks: as the first processes of the bench's crew, or else as threads. `scattered`,
 * which may be NULL, are zeroed tensors that one rank each fills in; rank 0 gets them all. */
lks_status lks_bench_run(const lks_bench *bench, int32_t ranks, lks_rank_function function,
                         void *context, const lks_arrays *scattered, lks_error *error);

#endif
