#include "failure.cuh"

#include <cstdarg>
#include <cstdio>
#include <exception>

namespace lks::gpu
{

void fail(lks_status status, const char *format, ...)
{
    Failure failure{status, {}};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(failure.error.message, sizeof failure.error.message, format, arguments);
    va_end(arguments);
    throw Failure(failure);
}

void check(cudaError_t status, const char *doing)
{
    if (status != cudaSuccess)
        fail(status == cudaErrorMemoryAllocation ? LKS_NO_MEMORY : LKS_FAILED,
             "CUDA failed to %s: %s", doing, cudaGetErrorString(status));
}

Failure caught_failure()
{
    try {
        throw;
    } catch (const Failure &failure) {
        return failure;
    } catch (const std::exception &) {
        return {LKS_NO_MEMORY, {"the cuda port is out of host memory or threads"}};
    }
}

} // namespace lks::gpu
