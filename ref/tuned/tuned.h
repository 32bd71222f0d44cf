/* The tuned kernels, which the CPU port runs unless it is told otherwise. They use threads, tiles
 * and vector instructions, and are held to the plain kernels as any port is. */
#ifndef LKS_TUNED_H
#define LKS_TUNED_H

#include <lockstep/port.h>

/* The families of kernels, by the instructions that they use. Each needs those of the one before.
 * Only the products' innermost loops use AVX-512, and they add in AVX2's order, so those two give
 * the same bits in fast numerics too. */
typedef enum lks_family_id { LKS_PORTABLE, LKS_WITH_AVX2, LKS_WITH_AVX512 } lks_family_id;

/* The last family that this processor can run, up to `allowed`. */
lks_family_id lks_best_family(lks_family_id allowed);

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

/* Runs a checked launch with the best family up to `allowed`; data[i] is operand i's first
 * element. Never allocates. */
void lks_kernel_run(const lks_launch *launch, void *const *data, void *scratch,
                    const lks_workers *workers, lks_family_id allowed);

#endif
