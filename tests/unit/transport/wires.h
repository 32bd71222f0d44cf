/* Processes that are really threads, on wires in memory, so that sanitizers and failed allocations
 * reach all of the protocol. Messages from different senders arrive in a seeded, shuffled order. */
#ifndef LKS_TEST_WIRES_H
#define LKS_TEST_WIRES_H

#include "link.h"

/* Check's own assertions allocate even when they hold, and a test may be failing allocations. */
#define REQUIRE(condition) ((condition) ? (void)0 : ck_abort_msg("%s is false", #condition))

/* Ranks of one parity share a machine. */
enum { MOST_PROCESSES = 16 };

typedef lks_status (*process_function)(lks_link *link, void *context, lks_error *error);

/* As a launcher does, it ends the job when a process leaves with a broken link, and gives that
 * one's result. Otherwise all must have the same result. */
lks_status run_processes(int32_t count, process_function function, void *context, lks_error *error);
/* The same with one run in each process, as lks_run_threads. */
lks_status run_on_wires(int32_t ranks, lks_rank_function function, void *context, lks_error *error);

#endif
