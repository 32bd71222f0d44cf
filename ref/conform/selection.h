/* Which cases a run or an export takes (CNF-2, CNF-25), as flags give it and as a file keeps it. */
#ifndef LKS_CONFORM_SELECTION_H
#define LKS_CONFORM_SELECTION_H

#include "trial.h"

/* Zeroed, it takes every case. */
typedef struct lks_selection {
    bool quick;
    lks_globs filters;
    int64_t max_cost;
    bool without[LKS_CASE_PROFILES];
} lks_selection;

lks_selection lks_selection_of(const lks_conform_options *options);
bool lks_selection_takes(const lks_selection *selection, const lks_case *what,
                         lks_case_profile profile);
/* False if the filters' plain beginnings rule out every case of the section. */
bool lks_selection_may_take(const lks_selection *selection, const char *section);

/* A new object (CNF-29). The selection that is read from one borrows its texts. */
json_t *lks_selection_json(const lks_selection *selection);
lks_status lks_selection_read(lks_pool *pool, const json_t *object, lks_selection *selection,
                              lks_error *error);

#endif
