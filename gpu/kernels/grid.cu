#include "grid.cuh"

namespace lks::gpu
{
namespace
{

const ListedKernel *first_kernel; /* constant once the library is loaded */

} // namespace

ListedKernel::ListedKernel(const void *kernel) noexcept : address(kernel), next(first_kernel)
{
    first_kernel = this;
}

/* Asking for a kernel's attributes makes CUDA load it. */
void load_kernels()
{
    cudaFuncAttributes attributes;
    for (const ListedKernel *kernel = first_kernel; kernel; kernel = kernel->next)
        check(cudaFuncGetAttributes(&attributes, kernel->address), "load a kernel");
}

} // namespace lks::gpu
