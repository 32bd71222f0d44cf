/* The clock behind time limits and timelines. */
#ifndef LKS_CPU_MONOTONIC_H
#define LKS_CPU_MONOTONIC_H

#include <stdint.h>
#include <time.h>

#define LKS_MICROSECOND INT64_C(1000)
#define LKS_MILLISECOND INT64_C(1000000)
#define LKS_SECOND INT64_C(1000000000)

/* In nanoseconds. */
static inline int64_t lks_monotonic_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * LKS_SECOND + now.tv_nsec;
}

#endif
