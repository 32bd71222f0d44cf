/* The order in which one rank issues its work, as text that a test can search. */
#ifndef LKS_TEST_ISSUED_H
#define LKS_TEST_ISSUED_H

#include "trial.h"

/* Runs the trial. Each line is "<stream> <span label>", or "<operation> <first operand's name>"
 * for a launch. The text lives until the next call. */
const char *issued_by(int32_t rank, trial plan, outcome *result);

/* Asserts that the first `earlier` comes before the first `later`, and that both come. */
void assert_before(const char *issued, const char *earlier, const char *later);
size_t occurrences(const char *issued, const char *text);

#endif
