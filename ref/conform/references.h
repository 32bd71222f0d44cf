/* The CPU port, opened twice. Its plain kernels are the authority, and its tuned ones may stand in
 * where a case's digest will confirm their result (CNF-28). */
#ifndef LKS_CONFORM_REFERENCES_H
#define LKS_CONFORM_REFERENCES_H

#include "trial.h"

/* Zeroed, it is closed. It points into itself, so it cannot be copied. */
typedef struct lks_references {
    lks_port *plain, *tuned;
    lks_target plain_target, tuned_target;
} lks_references;

/* Close them whether or not this succeeds. */
lks_status lks_references_open(lks_references *references, lks_error *error);
lks_target *lks_reference_for(lks_references *references, const lks_case *what);
/* Frees the memory that their devices keep from case to case. */
void lks_references_trim(lks_references *references);
void lks_references_close(lks_references *references);

#endif
