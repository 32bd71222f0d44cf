/* What a port or a folder of results declares, and which cases then apply (CNF-15, CNF-30). */
#ifndef LKS_CONFORM_CLAIM_H
#define LKS_CONFORM_CLAIM_H

#include "suite.h"

typedef struct lks_claim {
    bool supports[2][2];    /* by lks_profile; then float32, bf16 */
    uint64_t features;      /* bits of lks_feature */
    const json_t *chapters; /* chapters and sections; NULL is all */
} lks_claim;

/* Marks the cases that lie outside the claim or need too many ranks, and names the features. */
void lks_suite_claim(lks_suite *suite, const lks_claim *claim);

#endif
