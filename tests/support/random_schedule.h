/* Seeded schedules for sweeps: valid ones of any form, and damaged copies. */
#ifndef LKS_TEST_RANDOM_SCHEDULE_H
#define LKS_TEST_RANDOM_SCHEDULE_H

#include <lockstep/schedule.h>

/* A valid compute-only schedule, with any placement, order of microbatches, mix of B with I and W,
 * and overlaps of two or three parts of any kind. `max_stages` counts the stages of all ranks. */
lks_schedule *random_schedule(uint64_t seed, int32_t max_ranks, int32_t max_stages,
                              int32_t max_microbatches);

/* The schedule as CSV, with one action swapped, dropped, repeated, renumbered or moved. The result
 * may still be valid. The caller frees it. */
char *corrupt_schedule(const lks_schedule *schedule, uint64_t seed);

#endif
