/* Which cases were exported for a folder of results (CNF-29). */
#ifndef LKS_CONFORM_EXPORTED_H
#define LKS_CONFORM_EXPORTED_H

#include "suite.h"

/* Drops from the suite the cases that the export did not have. */
lks_status lks_suite_keep_exported(lks_suite *suite, lks_error *error);

#endif
