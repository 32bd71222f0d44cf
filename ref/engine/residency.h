/* Residency: the one mechanism behind sharding and offloading.
 *
 * A group reaches the device through its fetch chain (read, upload, cast, gather), and its gradient
 * goes home through the mirror of that. Nothing here frees memory: a group leaves when its slot is
 * forgotten, and the program finds the last reader. */
#ifndef LKS_ENGINE_RESIDENCY_H
#define LKS_ENGINE_RESIDENCY_H

#include "rank.h"

/* A group, during one schedule call. A ref with slot 0 is absent. */
typedef struct lks_group_state {
    lks_ref held;     /* whole weights that outlast a pass */
    lks_ref slice;    /* what a partial reshard kept */
    lks_ref gradient; /* whole, and not yet reduced */
    bool home_has_gradient;
    int64_t in_flight; /* microbatches between their forward pass and their input gradient */
} lks_group_state;

/* Where in the program a fetch was first needed, and its group's elements a rank. */
typedef struct lks_fetch {
    size_t position;
    int64_t elements;
} lks_fetch;

typedef struct lks_residency {
    lks_engine *engine;
    lks_program *program;
    bool training;
    bool
        whole_stages; /* every pass uses all of its stage's groups, whatever was recorded (SHD-8) */
    lks_group_state *groups;
    LKS_LIST(lks_fetch) fetches;
    lks_preloads first_uploads;
    uint32_t first_slots[LKS_DEEPEST_PREFETCH];
    uint64_t uploaded_bytes;
} lks_residency;

/* A group, during one pass. */
typedef struct lks_group_use {
    lks_ref weights;
    size_t unit;          /* that used them last */
    size_t gradients_due; /* launches yet to add to its gradient */
} lks_group_use;

/* One stage's F, B, I or W on one microbatch. */
typedef struct lks_pass {
    int32_t stage;
    lks_action_kind kind;
    lks_group_use *uses; /* for each group; the executor counts `gradients_due` */
} lks_pass;

void lks_residency_begin(lks_residency *residency, lks_engine *engine, lks_program *program,
                         bool training, bool whole_stages);
/* Reduces what is left, or after an evaluation starts the next call's first uploads. */
void lks_residency_end(lks_residency *residency);
/* UNSHARD, RESHARD or REDUCE_GRAD. */
void lks_residency_apply(lks_residency *residency, const lks_action *action);

void lks_pass_begin(lks_residency *residency, lks_pass *pass);
void lks_pass_end(lks_residency *residency, lks_pass *pass);
/* A group's whole weights in the compute type, and its whole gradient. */
lks_ref lks_pass_weights(lks_residency *residency, lks_pass *pass, size_t group, size_t unit);
lks_ref lks_pass_gradient(lks_residency *residency, size_t group);
/* Follows each launch that added to the group's gradient. */
void lks_pass_added(lks_residency *residency, lks_pass *pass, size_t group);

/* Ends a program with the uploads that the next schedule call will start with (OFF-2). */
void lks_preload_next(lks_engine *engine, lks_program *program, const lks_preloads *preloads,
                      const size_t *positions);

#endif
