/* What a host decides in the same way, whether its ranks are threads or processes. */
#ifndef LKS_TRANSPORT_HOST_RULES_H
#define LKS_TRANSPORT_HOST_RULES_H

#include "fail.h"

static inline bool lks_is_send(const lks_parcel *parcel)
{
    return parcel->from != NULL;
}

lks_status lks_check_parcels(const lks_host *host, const lks_parcel *parcels, size_t count,
                             lks_error *error);
void lks_sizes_differ(lks_fault *fault, int32_t sender, uint64_t sent, int32_t receiver,
                      uint64_t expected);
lks_status lks_world_aborted(lks_error *error);
lks_status lks_world_peer_left(int32_t by, lks_error *error);

/* The failure that a job will end with. Zeroed, there is none. */
typedef struct lks_job_fault {
    lks_fault fault;
    int32_t rank;
} lks_job_fault;

/* Returns whether this failure took the place of the one that stood (PORT-28). */
bool lks_job_fault_offer(lks_job_fault *standing, int32_t rank, lks_status status,
                         const char *cause);
lks_status lks_job_fault_report(const lks_job_fault *standing, int32_t ranks, lks_error *error);

#endif
