/* A strided operand as a view of a dense tensor, which can then repeat a core (CNF-59). */
#ifndef LKS_CONFORM_KERNEL_VIEWS_H
#define LKS_CONFORM_KERNEL_VIEWS_H

#include "arrays.h"

typedef struct lks_viewed {
    bool nested;     /* the strides are those of some dense tensor; if not, the rest is unset */
    lks_shape whole; /* that tensor: the view's axes by falling stride, with any gaps */
    lks_shape core;  /* the period's extents, in that order */
    int64_t core_strides[LKS_MAX_RANK]; /* the view of that core */
} lks_viewed;

/* `period` has an extent for each of the view's axes. */
lks_viewed lks_viewed_by(const lks_operand *view, const int64_t *period);

#endif
