/* NCCL's functions. The library is loaded when the first communicator needs it, so the port runs
 * without it wherever none does. */
#pragma once

#include <nccl.h>

namespace lks::gpu
{

struct NcclLibrary {
    int version; /* as in NCCL_VERSION_CODE */
    decltype(&ncclGetErrorString) error_string;
    decltype(&ncclGetUniqueId) unique_id;
    decltype(&ncclCommInitRankConfig) init_rank;
    decltype(&ncclCommGetAsyncError) async_error;
    decltype(&ncclCommFinalize) finalize;
    decltype(&ncclCommDestroy) destroy;
    decltype(&ncclCommAbort) abort;
    decltype(&ncclGroupStart) group_start;
    decltype(&ncclGroupEnd) group_end;
    decltype(&ncclSend) send;
    decltype(&ncclRecv) receive;
    decltype(&ncclAllGather) all_gather;
    decltype(&ncclReduceScatter) reduce_scatter;
    decltype(&ncclAllReduce) all_reduce;
};

/* From the loader's path. It is never unloaded, since NCCL's threads outlive its communicators. */
NcclLibrary load_nccl();

} // namespace lks::gpu
