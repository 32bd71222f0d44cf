/* Matching users' shell patterns against dotted names (SHD-2). */
#ifndef LKS_ENGINE_GLOBS_H
#define LKS_ENGINE_GLOBS_H

#include "tree.h"

#include <lockstep/job.h>

/* True if the pattern matches the name, or what follows one of its dots. */
bool lks_glob_matches(const char *pattern, const char *name);
bool lks_globs_match(lks_globs globs, const char *name);
/* True if the pattern matches one of the parameter's names, or a module above it. */
bool lks_glob_selects(const char *pattern, const lks_parameter *parameter);

#endif
