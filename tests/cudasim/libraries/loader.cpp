// The dynamic loader, for the one library that the port opens by name.
#include "world.h"

#include <cstring>
#include <cudasim_core.h>
#include <nccl.h>

namespace cudasim
{

void *open_library(const char *name, int)
{
    const Lock lock(world().mutex);
    const bool found = strcmp(name, "libnccl.so.2") == 0 && world().settings.nccl_version != 0;
    return found ? &world() : nullptr;
}

void *find_symbol(void *, const char *name)
{
#define SYMBOL(function)                                                                           \
    {                                                                                              \
#function, reinterpret_cast < void *>(function)                                            \
    }
    const std::map<std::string, void *> symbols = {SYMBOL(ncclGetVersion),
                                                   SYMBOL(ncclGetErrorString),
                                                   SYMBOL(ncclGetUniqueId),
                                                   SYMBOL(ncclCommInitRankConfig),
                                                   SYMBOL(ncclCommGetAsyncError),
                                                   SYMBOL(ncclCommFinalize),
                                                   SYMBOL(ncclCommDestroy),
                                                   SYMBOL(ncclCommAbort),
                                                   SYMBOL(ncclGroupStart),
                                                   SYMBOL(ncclGroupEnd),
                                                   SYMBOL(ncclSend),
                                                   SYMBOL(ncclRecv),
                                                   SYMBOL(ncclAllGather),
                                                   SYMBOL(ncclReduceScatter),
                                                   SYMBOL(ncclAllReduce)};
#undef SYMBOL
    const auto found = symbols.find(name);
    return found == symbols.end() ? nullptr : found->second;
}

const char *loader_error()
{
    return "libnccl.so.2: cannot open shared object file: No such file or directory";
}

} // namespace cudasim
