/* The cases of one job, in place of those of the fixtures (CNF-31). */
#ifndef LKS_CONFORM_JOB_CASES_H
#define LKS_CONFORM_JOB_CASES_H

#include "suite.h"

/* Adds those that the options select, for a port with these bits of lks_feature. */
lks_status lks_suite_select_job(lks_suite *suite, uint64_t features, lks_error *error);

#endif
