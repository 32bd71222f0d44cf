/* The check that the processes of train or eval have one job (PORT-45). */
#ifndef LKS_CLI_SAME_JOB_H
#define LKS_CLI_SAME_JOB_H

#include "setup.h"

/* Refuses a job on which the processes disagree. */
int lks_check_same_job(lks_setup *setup);

#endif
