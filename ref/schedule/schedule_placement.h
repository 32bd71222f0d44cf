/* Which stages a rank holds, in the schedules that Lockstep makes itself. */
#ifndef LKS_SCHEDULE_PLACEMENT_H
#define LKS_SCHEDULE_PLACEMENT_H

#include "schedule_table.h"

typedef enum lks_placement {
    LKS_PLACE_LOOP, /* 0 1 2 0 1 2 */
    LKS_PLACE_V,    /* 0 1 2 2 1 0 */
    LKS_PLACE_BLOCK /* 0 0 1 1 2 2 */
} lks_placement;

typedef struct lks_pipeline {
    int32_t ranks, stages_per_rank, microbatches;
    lks_placement placement;
} lks_pipeline;

/* A rank's stages ascend with `local`. */
static inline int32_t lks_pipeline_stage(const lks_pipeline *pipeline, int32_t rank, int32_t local)
{
    if (pipeline->placement == LKS_PLACE_BLOCK)
        return rank * pipeline->stages_per_rank + local;
    const bool back = pipeline->placement == LKS_PLACE_V && local % 2 == 1;
    return local * pipeline->ranks + (back ? pipeline->ranks - 1 - rank : rank);
}

/* Refuses counts that are not positive, or too large to make a schedule of. */
lks_status lks_pipeline_check(const lks_pipeline *pipeline, lks_error *error);

#endif
