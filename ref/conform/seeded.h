/* Seeded inputs. A case names a recipe for each tensor, and each recipe aims at one way in which
 * arithmetic goes wrong. */
#ifndef LKS_CONFORM_SEEDED_H
#define LKS_CONFORM_SEEDED_H

#include "arrays.h"

/* SplitMix64. */
uint64_t lks_seeded_next(uint64_t *state);
/* From 0 to bound - 1; 0 if the bound is not positive. */
int64_t lks_seeded_below(uint64_t *state, int64_t bound);

/* Fills the tensor as the description's `values`, `axis`, `bound`, `scale`, `mean` and `positive`
 * say. The stream of numbers comes from the seed and the tensor's name. A NULL tensor is left
 * alone. */
void lks_seeded_fill(lks_fault *fault, lks_array *array, const json_t *description, uint64_t seed);

#endif
