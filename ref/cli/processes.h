/* What the processes of `--transport mpi` settle among themselves, so that they end with one
 * status and one message. Every process makes each call, and gets the same exit status. */
#ifndef LKS_CLI_PROCESSES_H
#define LKS_CLI_PROCESSES_H

#include "flags.h"

#include <lockstep/runtime.h>

/* Also checks that all processes run one command of one release. Close `*mpi` in either case. */
int lks_processes_open(lks_mpi **mpi, const char *command);
/* Whether this process prints for the job. These two take NULL for a job of threads. */
bool lks_processes_leads(const lks_mpi *mpi);
/* Turns a run's result into an exit status, with one complaint. */
int lks_processes_conclude(const lks_mpi *mpi, lks_status status, const lks_error *error);

/* Has each process do `work`, and makes the complaint of the lowest rank that it fails on. With
 * NULL it only does the work. */
int lks_processes_each(lks_mpi *mpi, int (*work)(void *context), void *context);

/* This process's cores, over the number of processes that may run on any of them. */
int lks_processes_share_cores(lks_mpi *mpi, int32_t *cores);

enum { LKS_MOST_FACTS = 96 };

/* What must be the same in all processes. Zeroed, it is empty. */
typedef struct lks_facts {
    struct {
        char name[48], value[80];
    } at[LKS_MOST_FACTS];
    size_t count;
} lks_facts;

/* A long value is kept as its start and a hash. */
void lks_facts_add(lks_facts *facts, const char *name, const char *value);
/* Adds every flag but those that `own` lists, as in " model data ". */
int lks_facts_add_flags(lks_facts *facts, const lks_flag_group *groups, const void *options,
                        const char *own);
/* Names the first fact in which a rank differs from rank 0. */
int lks_processes_compare(lks_mpi *mpi, const lks_facts *facts);

#endif
