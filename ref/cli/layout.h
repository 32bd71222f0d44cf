/* From the flags to a schedule and a job. */
#ifndef LKS_CLI_LAYOUT_H
#define LKS_CLI_LAYOUT_H

#include "setup.h"

/* Needs the model and `training`. */
int lks_layout_job(lks_setup *setup);

#endif
