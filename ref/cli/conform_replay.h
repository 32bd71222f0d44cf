/* The commands that replay a failure of `lockstep conform`: the user's own, less some flags. */
#ifndef LKS_CLI_CONFORM_REPLAY_H
#define LKS_CLI_CONFORM_REPLAY_H

#include <stdbool.h>

/* A command for a shell, which the caller frees; NULL if memory ran out. It asks for no report,
 * and selects no cases unless it is `whole`. With `mpi_ranks` above 0 it starts with mpirun. */
char *lks_conform_replay(int count, char *const *words, bool whole, int mpi_ranks);

#endif
