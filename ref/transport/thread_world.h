/* What ranks share when they are threads of one process. One lock guards all of it, and is not
 * held while a parcel is copied. */
#ifndef LKS_TRANSPORT_THREAD_WORLD_H
#define LKS_TRANSPORT_THREAD_WORLD_H

#include "host_rules.h"

#include <lockstep/runtime.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct lks_world lks_world;

typedef struct lks_thread_rank {
    lks_host host;
    lks_world *world;
    pthread_t thread;
    pthread_cond_t wake; /* every thread of this rank waits here */
    bool returned;
    struct lks_posting **inbox; /* for each sender, its unmatched sends in order */
    /* The arguments of the all-gather that this rank is in. */
    const void *mine;
    void *all;
    uint64_t bytes;
} lks_thread_rank;

struct lks_world {
    pthread_mutex_t lock;
    int32_t count;
    lks_thread_rank *ranks;
    lks_rank_function function;
    void *context;

    atomic_bool aborted;
    lks_job_fault failure;

    int32_t gathering; /* ranks inside the current all-gather */
    uint64_t gathers;  /* all-gathers completed */
};

/* lks_host.exchange; `context` is the lks_thread_rank. */
lks_status lks_world_exchange(void *context, const lks_parcel *parcels, size_t count,
                              lks_error *error);

#endif
