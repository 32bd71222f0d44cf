/* Starting the program under mpirun. */
#ifndef LKS_TEST_LAUNCH_H
#define LKS_TEST_LAUNCH_H

#include "cli/runs.h"
#include "testing.h"

/* For run_shell: MPIRUN "-n 2" TRAIN "..." */
#define MPIRUN "'" MPIEXEC "' "
#define LOCKSTEP " '" LKS_PROGRAM "' "
#define TRAIN LOCKSTEP "train --transport mpi --json "

/* prepare_runs, and an environment in which mpirun keeps to this machine and needs no cores. */
void prepare_launches(void);
/* Later launches send over TCP on the loopback interface, and not through shared memory. */
void use_tcp(void);

/* True under a sanitizer, unless the run is long. Its processes are slow to start, so few are. */
bool brief_run(void);

/* Expects the status, and one complaint from the program, which holds `text`. */
void assert_one_complaint(outcome result, int status, const char *text);

#endif
