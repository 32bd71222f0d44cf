/* A rank's compute threads. The thread that asks for a parallel loop works on it too, as worker 0,
 * so streams that share the pool never wait for each other. */
#ifndef LKS_CPU_WORKER_POOL_H
#define LKS_CPU_WORKER_POOL_H

#include "tuned.h"

#include <pthread.h>

typedef struct lks_worker_pool lks_worker_pool;

/* `neighbours` is the number of pools on this machine: workers spin only if all fit its cores. */
lks_status lks_worker_pool_open(int32_t threads, int32_t neighbours, lks_worker_pool **pool,
                                lks_error *error);
void lks_worker_pool_close(lks_worker_pool *pool);
lks_workers lks_worker_pool_workers(lks_worker_pool *pool);

/* Starts a thread in the default floating-point environment, whatever the caller's is. */
lks_status lks_cpu_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                                lks_error *error);

#endif
