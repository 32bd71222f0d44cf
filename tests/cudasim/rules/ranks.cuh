// Ranks for the tests of NCCL. Their communicators do not block, so one thread can play them all.
#pragma once

#include "harness.cuh"

#include <nccl.h>

inline ncclResult_t state_of(ncclComm_t communicator)
{
    ncclResult_t state = ncclSuccess;
    OK(ncclCommGetAsyncError(communicator, &state));
    return state;
}

inline ncclResult_t settle(ncclComm_t communicator, ncclResult_t result = ncclInProgress)
{
    while (result == ncclInProgress)
        result = state_of(communicator);
    return result;
}

inline ncclResult_t start(ncclComm_t *communicator, int size, ncclUniqueId id, int rank, int device)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(cudaSetDevice(device));
    return ncclCommInitRankConfig(communicator, size, id, rank, &config);
}

struct Rank {
    ncclComm_t communicator = nullptr;
    cudaStream_t stream = nullptr;
    int *data = nullptr; // 16 numbers, from 100 times the rank

    ncclResult_t send(int peer, size_t count = 1, int first = 0) const
    {
        return ncclSend(data + first, count, ncclInt32, peer, communicator, stream);
    }
    ncclResult_t receive(int peer, size_t count = 1, int first = 8) const
    {
        return ncclRecv(data + first, count, ncclInt32, peer, communicator, stream);
    }
    ncclResult_t sum(size_t count, int from = 0, int to = 8) const
    {
        return ncclAllReduce(data + from, data + to, count, ncclInt32, ncclSum, communicator,
                             stream);
    }
    ncclResult_t settled(ncclResult_t result) const
    {
        return settle(communicator, result);
    }
};

using Team = std::vector<Rank>;

inline void finish(const Team &team)
{
    for (const Rank &rank : team)
        OK(settle(rank.communicator));
    for (const Rank &rank : team)
        OK(cudaStreamSynchronize(rank.stream));
}

inline Team cold_team(int size)
{
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    Team team;
    for (int r = 0; r < size; r++) {
        Rank &rank = team.emplace_back();
        start(&rank.communicator, size, id, r, r);
        rank.stream = new_stream();
        rank.data = pinned<int>(16);
        for (int i = 0; i < 16; i++)
            rank.data[i] = 100 * r + i;
    }
    OK(cudaSetDevice(0));
    finish(team);
    return team;
}

// With every connection made.
inline Team warm_team(int size = 2)
{
    Team team = cold_team(size);
    for (const Rank &rank : team) {
        OK(ncclGroupStart());
        OK(rank.sum(0));
        for (int peer = 0; peer < size; peer++) {
            OK(rank.send(peer, 0));
            OK(rank.receive(peer, 0));
        }
        ncclGroupEnd();
    }
    finish(team);
    return team;
}
