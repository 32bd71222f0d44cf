/* Glob patterns, split from the values of flags. */
#ifndef LKS_CLI_PATTERNS_H
#define LKS_CLI_PATTERNS_H

#include "flags.h"

#include <lockstep/job.h>

/* The storage that a job's config points into. Zeroed, it is empty. */
typedef struct lks_patterns {
    char text[1 << 16];
    const char *at[4 * LKS_FLAG_MAX_VALUES];
    size_t used, count;
} lks_patterns;

/* Splits values at the commas that are not inside brackets. Returns an exit status. */
int lks_patterns_split(lks_patterns *patterns, const char *const *values, size_t count,
                       lks_globs *globs);

#endif
