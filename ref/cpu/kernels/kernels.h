/* The operations of port.h on the CPU, in both profiles: what the port's streams call. */
#ifndef LKS_CPU_KERNELS_H
#define LKS_CPU_KERNELS_H

#include "vectors.h"

#include <lockstep/port.h>

/* The threads that a kernel may use. `run` returns when all tasks are done; worker < count. */
typedef struct lks_workers {
    int32_t count;
    void *context;
    void (*run)(void *context, void (*task)(void *argument, int64_t index, int32_t worker),
                void *argument, int64_t tasks);
} lks_workers;

/* For a checked launch on at most `threads` workers. Depends on types and shapes only, and never
 * falls as T grows. */
uint64_t lks_kernel_scratch_bytes(const lks_launch *launch, int32_t threads);

/* Runs a checked launch; data[i] is operand i's first element. Never allocates. It uses the widest
 * vectors that the processor has, up to `allowed`. */
void lks_kernel_run(const lks_launch *launch, void *const *data, void *scratch,
                    const lks_workers *workers, lks_vectors allowed);

#endif
