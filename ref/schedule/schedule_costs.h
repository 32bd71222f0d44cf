/* The costs that the simulator and the search share. */
#ifndef LKS_SCHEDULE_COSTS_H
#define LKS_SCHEDULE_COSTS_H

#include <lockstep/simulate.h>

/* Copies a caller's costs, and refuses those that no pipeline could have. */
lks_status lks_costs_read(const lks_costs *given, lks_costs *costs, lks_error *error);

/* Of an F, B, I or W. */
static inline double lks_leaf_cost(const lks_costs *costs, lks_action_kind kind)
{
    if (kind == LKS_ACTION_F)
        return costs->forward;
    return (kind == LKS_ACTION_W ? 0 : costs->input_grad) +
           (kind == LKS_ACTION_I ? 0 : costs->weight_grad);
}

#endif
