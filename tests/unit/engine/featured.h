/* Trials on the CPU port, made to declare chosen features, with rank 0's calls counted. */
#ifndef LKS_TEST_FEATURED_H
#define LKS_TEST_FEATURED_H

#include "trial.h"
#include "wrapped_port.h"

enum { RELEASED = 0, FUSED = LKS_FEATURE_FUSED, LIKE_A_GPU = FUSED | LKS_FEATURE_BANDWIDTH_BOUND };

typedef struct counted_outcome {
    outcome result;
    port_counts counts;
} counted_outcome;

/* A script finds the counting layer in its trial's `port`. */
counted_outcome run_with_features(trial plan, uint64_t features);
outcome plan_with_features(trial plan, uint64_t features);

#endif
