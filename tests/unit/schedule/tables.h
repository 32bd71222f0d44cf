/* Schedules to and from text, for tests that expect success. */
#ifndef LKS_TEST_TABLES_H
#define LKS_TEST_TABLES_H

#include "testing.h"

#include <lockstep/schedule.h>

#define FIXTURES LKS_SOURCE_DIR "/fixtures/schedules/"

lks_schedule *parsed(const char *text);
lks_schedule *generated(const char *name, int32_t ranks, int32_t stages_per_rank,
                        int32_t microbatches);
/* Frees `schedule`. */
lks_schedule *lowered(lks_schedule *schedule);

/* Compares with CSV whose rows are separated by \n, and frees `schedule`. */
void assert_table(lks_schedule *schedule, const char *expected);
/* Compares with the text of a file less its empty cells, and frees `schedule`. */
void assert_table_in_file(lks_schedule *schedule, const char *path);

#endif
