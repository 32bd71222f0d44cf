/* The one place where a kernel is launched. */
#pragma once

#include <algorithm>
#include <cstddef>
#include <cuda_runtime.h>

namespace lks::gpu
{

/* Keeps a parameter out of template deduction, so that arguments convert as in a plain call. */
template <class T> struct Exactly {
    using Type = T;
};

/* A kernel's limit on dynamic shared memory is common to all threads, so it must never change. A
 * kernel may ask for any amount up to this, or always for one larger amount. */
constexpr size_t most_varying_shared_bytes = size_t{64} << 10;

template <class... Parameters>
[[nodiscard]] cudaError_t launch(void (*kernel)(Parameters...), dim3 grid, dim3 block,
                                 size_t shared_bytes, cudaStream_t stream,
                                 typename Exactly<Parameters>::Type... arguments)
{
    /* Needed only above 48 KiB, but the kernel's static shared memory counts towards that. */
    if (shared_bytes > 0) {
        const size_t limit = std::max(shared_bytes, most_varying_shared_bytes);
        const cudaError_t status = cudaFuncSetAttribute(
            kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(limit));
        if (status != cudaSuccess)
            return status;
    }
    void *addresses[] = {&arguments...};
    return cudaLaunchKernel(kernel, grid, block, addresses, shared_bytes, stream);
}

} // namespace lks::gpu
