/* The search among repeating patterns (schedule_pattern.h). */
#ifndef LKS_SCHEDULE_CLIMB_H
#define LKS_SCHEDULE_CLIMB_H

#include "schedule_costs.h"
#include "schedule_placement.h"

/* The fastest schedule that it meets, in any placement. The limit is at least a rank's stages. */
lks_status lks_climb_patterns(const lks_pipeline *pipeline, const lks_costs *costs,
                              int32_t max_activations, lks_schedule **schedule, lks_error *error);

#endif
