/* The kernel case that tests a given launch, of any size, on values as training has them. */
#ifndef LKS_CONFORM_KERNEL_DESCRIBE_H
#define LKS_CONFORM_KERNEL_DESCRIBE_H

#include "fields.h"

#include <lockstep/port.h>

/* A case that costs no more than this is never given a period. */
#define LKS_WHOLE_CASE_COST ((int64_t)1 << 22)

/* A new object with all the keys of a well-formed launch's case, but for its name, rules, profiles
 * and seed. Operands get periods where that spares the reference work (CNF-34). NULL if memory ran
 * out. */
json_t *lks_kernel_describe(const lks_launch *given);

/* Sets `dtype`, `needs` and `features` in a kernel case's description, from its operands (CNF-39).
 * False if memory ran out. */
bool lks_kernel_describe_needs(json_t *description);

/* A name from operations.h, as cases spell it. */
lks_error lks_with_underscores(const char *name);

/* Whether any case's description has an operand with a period, and so cannot be exported. */
bool lks_kernel_repeats(const json_t *description);

#endif
