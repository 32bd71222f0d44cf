/* The distinct launches and messages of a job, found by running it on the meta layer (CNF-31). */
#ifndef LKS_CONFORM_JOB_RECORDER_H
#define LKS_CONFORM_JOB_RECORDER_H

#include "fields.h"

#include <lockstep/conform.h>

/* Appends to `cases` the description of each, in the order of first issue, as the job in `options`
 * would issue it on a port with these features. */
lks_status lks_job_record(const lks_conform_options *options, uint64_t features, json_t *cases,
                          lks_error *error);

#endif
