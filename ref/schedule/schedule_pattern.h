/* Turns a repeating pattern into a schedule, fast enough to try thousands.
 *
 * A microbatch takes a chain of steps: F through every stage, then I back through them. A pattern
 * gives each step a time, and repeats once a period for each further microbatch. That puts each
 * rank's steps in an order that cannot deadlock. The dispatcher then runs those orders under the
 * real costs, and fills each wait with a later step or a W, as far as the limit allows. */
#ifndef LKS_SCHEDULE_PATTERN_H
#define LKS_SCHEDULE_PATTERN_H

#include "schedule_costs.h"
#include "schedule_placement.h"

enum { LKS_PATTERN_PERIOD = 1 << 16 };

typedef struct lks_schedule_pattern {
    lks_placement placement;
    int64_t *gaps;     /* [2 x stages]: from the step before, never negative */
    int32_t lookahead; /* how many periods ahead a waiting rank looks for work */
    double patience;   /* work fills a wait only if the wait is this fraction of its cost */
} lks_schedule_pattern;

typedef struct lks_score {
    double makespan;
    double mean_end; /* of the ranks; it tells patterns of one makespan apart */
} lks_score;

typedef struct lks_dispatcher lks_dispatcher;

/* Lives in the pool; NULL if memory ran out. */
lks_dispatcher *lks_dispatcher_new(lks_pool *pool, const lks_pipeline *pipeline,
                                   const lks_costs *costs, int32_t max_activations);
/* Puts the pattern's orders in place; false if they would exceed the limit. */
bool lks_dispatcher_load(lks_dispatcher *dispatcher, const lks_schedule_pattern *pattern);
/* Runs what was just loaded, and appends its actions to `out` unless that is NULL. */
lks_score lks_dispatcher_run(lks_dispatcher *dispatcher, lks_schedule *out);

#endif
