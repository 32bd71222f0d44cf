/* Making a communicator: the ranks agree on its members and on a lane of the host's exchange. */
#include "cpu_device.h"

#include <stdlib.h>

/* What each rank tells the others. */
typedef struct claim {
    uint64_t list_hash; /* 0 if the list is malformed */
    uint64_t lane;
} claim;

static uint64_t hash_list(const lks_host *host, const int32_t *ranks, int32_t count)
{
    uint64_t hash = 0xcbf29ce484222325U;
    bool is_member = false;
    for (int32_t place = 0; place < count; place++) {
        if (ranks[place] <= (place ? ranks[place - 1] : -1) || ranks[place] >= host->ranks)
            return 0;
        is_member |= ranks[place] == host->rank;
        hash = (hash ^ (uint64_t)ranks[place]) * 0x100000001b3U;
    }
    return is_member ? hash | 1 : 0;
}

static lks_status agree(lks_device *device, lks_communicator *group, claim *claims,
                        lks_error *error)
{
    const lks_host *host = &device->host;
    /* Lanes are counted by port, so that two devices of one rank never share one. */
    const claim mine = {hash_list(host, group->ranks, group->count), ++device->port->lanes};
    LKS_TRY(host->all_gather(host->context, &mine, sizeof mine, claims, error));
    if (mine.list_hash == 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "a communicator's ranks must ascend, stay below %d and include rank %d",
                        host->ranks, host->rank);
    for (int32_t place = 0; place < group->count; place++) {
        const int32_t rank = group->ranks[place];
        if (claims[rank].list_hash != mine.list_hash)
            return lks_fail(error, LKS_BAD_INPUT,
                            "rank %d lists rank %d in a communicator, but their lists differ",
                            host->rank, rank);
        if (rank == host->rank)
            group->place = place;
    }
    group->lane = (uint32_t)claims[0].lane;
    return LKS_OK;
}

lks_status lks_cpu_communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                     lks_communicator **communicator, lks_error *error)
{
    lks_communicator *made = LKS_NEW(&device->pool, lks_communicator, 1);
    const int32_t *members =
        lks_pool_copy(&device->pool, ranks, count > 0 ? (size_t)count : 0, sizeof *ranks);
    claim *claims = made && members ? calloc((size_t)device->host.ranks, sizeof *claims) : NULL;
    if (!claims)
        return lks_fail_memory(error);
    *made = (lks_communicator){.ranks = members, .count = count, .next = device->communicators};
    const lks_status status = agree(device, made, claims, error);
    free(claims);
    if (status == LKS_OK)
        *communicator = device->communicators = made;
    return status;
}

/* There are no connections to make. */
lks_status lks_cpu_warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                           int32_t count, lks_error *error)
{
    (void)device;
    for (int32_t i = 0; i < count; i++)
        LKS_TRY(lks_check_peer(peers[i], communicator->count, error));
    return LKS_OK;
}
