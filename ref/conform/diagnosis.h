/* What a worker can find out about a case, beyond its result. */
#ifndef LKS_CONFORM_DIAGNOSIS_H
#define LKS_CONFORM_DIAGNOSIS_H

#include "process_group.h"
#include "refusal_watch.h"
#include "worker.h"

/* A training case's second run, under the shadow layer (CNF-7, CNF-69). */
typedef struct lks_shadowed_run {
    bool made, same_bits;
    bool found; /* a wrong launch or message, in this process */
    lks_status status;
    lks_error cause;
} lks_shadowed_run;

/* With `processes`, all the case's processes call it. Without, its ranks are threads. */
void lks_shadow_run(lks_worker *worker, lks_trial *first, lks_process_group *processes,
                    lks_shadowed_run *run);
/* For a case whose first run is right, on a port that declares `features`. */
lks_status lks_judge_shadowed(const lks_shadowed_run *run, uint64_t features, lks_error *cause);
/* Adds what that run shows to the cause of the case's failure. */
void lks_diagnose_run(const lks_shadowed_run *run, lks_profile profile, lks_error *cause);
/* The verdict on a case for which the port found too little memory (CNF-26). */
lks_verdict lks_diagnose_refusal(lks_worker *worker, lks_refusal refusal, lks_answer *answer);

#endif
