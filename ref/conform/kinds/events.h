/* What a case's script asks of an event: the steps `reach` and `pending` (CNF-9). */
#ifndef LKS_CONFORM_EVENTS_H
#define LKS_CONFORM_EVENTS_H

#include "harness.h"

/* Waits without a limit, since the runner keeps the time. */
lks_status lks_event_reach(lks_harness *harness, lks_event *event, lks_error *error);
/* LKS_REJECTED if the event is reached, at once or within a short wait. */
lks_status lks_event_expect_pending(lks_harness *harness, lks_event *event, lks_error *error);

#endif
