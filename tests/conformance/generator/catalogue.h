/* What the generator knows of each arithmetic operation: its operands, its boundary sizes, and the
 * inputs that are aimed at its likely faults. */
#ifndef LKS_GENERATOR_CATALOGUE_H
#define LKS_GENERATOR_CATALOGUE_H

#include <stdbool.h>
#include <stddef.h>

/* Rows, positions, and up to three widths, which `operands` calls A, B and C. */
typedef struct extents {
    int rows, positions, a, b, c;
} extents;

/* `inputs` gives some operands a recipe of their own, as in "x:opposed@2 weight:ordinary*-9": after
 * "@" comes the recipe's axis, and after "*" the power of two that scales it. */
typedef struct aim {
    const char *name, *inputs;
    const char *rules;
    bool fast;          /* it stays within NUM-45's range */
    const char *fields; /* JSON to add to the case, or NULL */
} aim;

typedef struct operation {
    const char *name, *rules;
    /* Each is a name, an access (< read, > written, + accumulated), a type, and a letter for each
     * axis. Types: f either float, o the same but optional, F float32, p positive float32,
     * g gradient, t total, s status, i id, l label. Axes: R, T, A, B, C and 1; K is A C, Q is A B
     * C, S is 2 A B, and N is R T A. */
    const char *operands;
    bool takes_lengths;
    /* The first size is the quick suite's. The large ones get fewer cases. Lists end with -1 rows.
     */
    const extents *sizes, *large;
    /* JSON with the scalars, and the same for the variant; %s stands for attention's scale. */
    const char *scalars, *variant;
    aim aims[7];
} operation;

/* NULL after the last. */
const operation *operation_at(size_t index);

#endif
