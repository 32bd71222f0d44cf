/* Running a schedule's rows symbolically, to order its actions or to find its deadlock. Both
 * replays expect rows that have passed lks_schedule_check_rows. */
#ifndef LKS_SCHEDULE_REPLAY_H
#define LKS_SCHEDULE_REPLAY_H

#include "schedule_table.h"

/* Every rule of the verifier that can be judged without running the rows (SCH-14 to SCH-19). */
lks_status lks_schedule_check_rows(const lks_schedule *schedule, lks_error *error);

typedef void lks_action_visitor(void *context, int32_t rank, const lks_action *action);

/* Visits every action after those whose results it needs, in the sweeps of SCH-24. Transfers wait
 * for nothing here. `visit` may be NULL. */
lks_status lks_replay_compute(const lks_schedule *schedule, lks_action_visitor *visit,
                              void *context, lks_error *error);

/* Runs the written transfers with no buffering (SCH-20, SCH-21). */
lks_status lks_replay_transfers(const lks_schedule *schedule, lks_error *error);

#endif
