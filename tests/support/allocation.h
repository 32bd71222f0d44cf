/* Fails one of the library's allocations on purpose. */
#ifndef LKS_TEST_ALLOCATION_H
#define LKS_TEST_ALLOCATION_H

#include <lockstep/port.h>

/* Lets `count` allocations pass, on any thread, and fails the next. A negative count disarms. */
void fail_allocation_after(long count);
/* The same for the calling thread's allocations alone, whose order does not vary between runs. */
void fail_own_allocation_after(long count);
/* Whether a failure has happened since the last call of fail_allocation_after. */
bool allocation_failed(void);

/* Runs `attempt` with each of its allocations failed in turn, and expects LKS_NO_MEMORY each time
 * and LKS_OK at the end. The attempt frees what it makes, so a sanitizer sees any leak. */
void fail_each_allocation(lks_status (*attempt)(void *context, lks_error *error), void *context);

#endif
