/* Whether a failure recurs in a new process, and which command then shows it (CNF-27). */
#ifndef LKS_CONFORM_REPLAY_H
#define LKS_CONFORM_REPLAY_H

#include "child.h"

/* Zeroed, it is ready. It keeps replays few, since a broken port may fail thousands of cases. */
typedef struct lks_replays {
    const char *section;
    int in_section;
    bool whole_run_tried;
} lks_replays;

/* Takes the child in which the case has just failed, before the case is settled. It sets the
 * case's `recurrence` and `replay`, and adds to `cause`. */
lks_status lks_replay_failure(lks_replays *replays, lks_suite *suite, lks_child *child,
                              size_t index, lks_error *cause, lks_error *error);

#endif
