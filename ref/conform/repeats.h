/* A tensor that repeats a small one, its core, along some axes (CNF-34). The host holds only the
 * core: this makes the whole a chunk at a time, and folds a whole result back into a core. */
#ifndef LKS_CONFORM_REPEATS_H
#define LKS_CONFORM_REPEATS_H

#include "harness.h"

#include <lockstep/operand.h>

typedef struct lks_repeats {
    lks_operand whole;
    lks_array *core; /* of a result, it gets the first copy of each element */
    /* Each row's live positions, if the core has fewer positions than the whole; otherwise NULL. */
    const int64_t *lengths;
    /* Where copies may differ, these get the lowest and the highest copy of each element. If they
     * are NULL, a copy that differs from the first is a fault. */
    lks_array *lowest, *highest;
    bool differed;
    int64_t furthest; /* the copy that is furthest from its first, by its index in the whole */
    uint64_t distance;
    lks_fault *fault;
} lks_repeats;

lks_contents lks_repeats_contents(lks_repeats *repeats);
/* CNF-35: a vector in which the core's elements lie evenly apart, with zeros between them. */
lks_contents lks_stretched_contents(lks_repeats *repeats);

/* "[0, 65536, 3]" */
lks_shape_text lks_index_format(const lks_operand *operand, int64_t index);

#endif
