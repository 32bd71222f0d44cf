#include "nccl_library.cuh"

#include "failure.cuh"

#include <dlfcn.h>

namespace lks::gpu
{

NcclLibrary load_nccl()
{
    constexpr const char *need = "communication among GPUs needs NCCL 2.22 or later";
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library)
        fail(LKS_BAD_INPUT, "%s: add its folder to LD_LIBRARY_PATH (%s)", need, dlerror());
#define NCCL_FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))
    int version = 0;
    (void)NCCL_FUNCTION(ncclGetVersion)(&version);
    /* Earlier ones cannot abort several communicators at once. */
    if (version < NCCL_VERSION(2, 22, 0))
        fail(LKS_BAD_INPUT, "%s, but libnccl.so.2 has the version code %d", need, version);
    return {version,
            NCCL_FUNCTION(ncclGetErrorString),
            NCCL_FUNCTION(ncclGetUniqueId),
            NCCL_FUNCTION(ncclCommInitRankConfig),
            NCCL_FUNCTION(ncclCommGetAsyncError),
            NCCL_FUNCTION(ncclCommFinalize),
            NCCL_FUNCTION(ncclCommDestroy),
            NCCL_FUNCTION(ncclCommAbort),
            NCCL_FUNCTION(ncclGroupStart),
            NCCL_FUNCTION(ncclGroupEnd),
            NCCL_FUNCTION(ncclSend),
            NCCL_FUNCTION(ncclRecv),
            NCCL_FUNCTION(ncclAllGather),
            NCCL_FUNCTION(ncclReduceScatter),
            NCCL_FUNCTION(ncclAllReduce)};
#undef NCCL_FUNCTION
}

} // namespace lks::gpu
