#include "host_rules.h"

#include <inttypes.h>
#include <string.h>

lks_status lks_check_parcels(const lks_host *host, const lks_parcel *parcels, size_t count,
                             lks_error *error)
{
    for (const lks_parcel *parcel = parcels; parcel < parcels + count; parcel++) {
        if (parcel->peer < 0 || parcel->peer >= host->ranks)
            return lks_fail(error, LKS_BAD_INPUT, "a parcel names rank %d, of %d ranks",
                            parcel->peer, host->ranks);
        if (lks_is_send(parcel) == (parcel->to != NULL))
            return lks_fail(error, LKS_BAD_INPUT, "a parcel must set one of `from` and `to`");
        if (parcel->peer != host->rank)
            continue;
        int64_t unmatched = 0;
        for (const lks_parcel *other = parcels; other < parcels + count; other++) {
            if (other->peer == host->rank && other->lane == parcel->lane)
                unmatched += lks_is_send(other) ? 1 : -1;
        }
        if (unmatched != 0)
            return lks_fail(error, LKS_BAD_INPUT,
                            "a message from a rank to itself needs both its ends in one call");
    }
    return LKS_OK;
}

void lks_sizes_differ(lks_fault *fault, int32_t sender, uint64_t sent, int32_t receiver,
                      uint64_t expected)
{
    lks_fault_set(fault, LKS_BAD_INPUT,
                  "rank %d sends %" PRIu64 " bytes, but rank %d expects %" PRIu64, sender, sent,
                  receiver, expected);
}

lks_status lks_world_aborted(lks_error *error)
{
    return lks_fail(error, LKS_ABORTED, "stopped, because the job was aborted");
}

lks_status lks_world_peer_left(int32_t by, lks_error *error)
{
    return lks_fail(error, LKS_FAILED,
                    "waits for rank %d, which has finished: all ranks must make the same calls",
                    by);
}

/* The first failure stands, unless it only says "aborted" or its rank now adds to it. */
static bool replaces(const lks_job_fault *standing, int32_t rank, lks_status status,
                     const char *cause)
{
    if (standing->fault.status == LKS_OK)
        return true;
    if (status == LKS_ABORTED)
        return false;
    return standing->fault.status == LKS_ABORTED ||
           (rank == standing->rank && strstr(cause, standing->fault.error.message));
}

bool lks_job_fault_offer(lks_job_fault *standing, int32_t rank, lks_status status,
                         const char *cause)
{
    if (!cause)
        cause = "no cause was given";
    if (!replaces(standing, rank, status, cause))
        return false;
    standing->fault.status = status == LKS_OK ? LKS_FAILED : status;
    lks_error_set(&standing->fault.error, "%s", cause);
    standing->rank = rank;
    return true;
}

lks_status lks_job_fault_report(const lks_job_fault *standing, int32_t ranks, lks_error *error)
{
    const lks_status status = lks_fault_report(&standing->fault, error);
    if (status != LKS_OK && ranks > 1)
        lks_error_prefix(error, "rank %d", standing->rank);
    return status;
}
