/* The versions of the specification that fixtures and results may have (CNF-24). */
#ifndef LKS_CONFORM_VERSIONS_H
#define LKS_CONFORM_VERSIONS_H

#include "fields.h"

typedef enum lks_spec { LKS_SPEC_1_0, LKS_SPEC_1_1, LKS_SPEC_NEWEST = LKS_SPEC_1_1 } lks_spec;

/* For lks_field_choice. */
#define LKS_SPEC_NAMES "1.0|1.1"

const char *lks_spec_name(lks_spec spec);
/* False unless that is the name of `newest` or of an earlier version. */
bool lks_spec_find(const char *name, lks_spec newest, lks_spec *spec);
/* Checks a document's `format`, and lowers `*spec` to its `spec`. A refusal advises `format`. */
lks_status lks_spec_read(const json_t *document, int format, lks_spec *spec, lks_error *error);

#endif
