/* Planning for tools that want to see a job's calls, and not only its plan. */
#ifndef LKS_ENGINE_PLANNING_H
#define LKS_ENGINE_PLANNING_H

#include <lockstep/plan.h>

/* Runs each distinct rank of the job in turn, as a plan does: initialisation, then two steps or
 * evaluations. `meta` must run nothing, as lks_layer_meta and any layer above it. */
lks_status lks_plan_issue(const lks_job *job, const lks_port *meta, const lks_batch *batch,
                          const lks_adamw *adamw, lks_error *error);

#endif
