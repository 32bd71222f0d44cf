/* From the flags to a schedule and a job. */
#ifndef LKS_CLI_LAYOUT_H
#define LKS_CLI_LAYOUT_H

#include "setup.h"

/* The number of ranks that the job will have, from the flags alone. */
int lks_layout_ranks(const lks_options *options, int32_t *ranks);
/* Needs the model and `training`. */
int lks_layout_job(lks_setup *setup);

#endif
