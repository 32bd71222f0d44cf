// The runtime's devices and errors.
#include "devices.h"

#include "world.h"

#include <cstdio>
#include <cstring>

using namespace cudasim;

size_t cudasim::max_shared_bytes()
{
    const int64_t capability = world().settings.capability;
    return size_t{capability == 80                            ? 163U
                  : capability / 10 == 9 || capability == 100 ? 227U
                                                              : 99U}
           << 10;
}

static void check_device(int device)
{
    if (device < 0 || device >= world().settings.devices)
        throw Refusal{cudaErrorInvalidDevice};
}

static cudaDeviceProp properties_of(int device)
{
    check_device(device);
    const Settings &settings = world().settings;
    cudaDeviceProp properties{};
    (void)snprintf(properties.name, sizeof properties.name, "cudasim (no GPU)");
    memcpy(properties.uuid.bytes, &device, sizeof device);
    properties.pciBusID = device;
    properties.major = static_cast<int>(settings.capability / 10);
    properties.minor = static_cast<int>(settings.capability % 10);
    properties.multiProcessorCount = static_cast<int>(settings.processors);
    properties.totalGlobalMem = static_cast<size_t>(settings.memory);
    properties.warpSize = 32;
    properties.maxThreadsPerBlock = max_block_threads;
    properties.maxThreadsPerMultiProcessor = 2 * max_block_threads;
    properties.sharedMemPerBlock = default_shared_bytes;
    properties.sharedMemPerBlockOptin = max_shared_bytes();
    properties.unifiedAddressing = properties.canMapHostMemory = 1;
    return properties;
}

static int attribute_of(const cudaDeviceProp &properties, cudaDeviceAttr attribute)
{
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
        return properties.major;
    case cudaDevAttrComputeCapabilityMinor:
        return properties.minor;
    case cudaDevAttrMultiProcessorCount:
        return properties.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerBlock:
        return properties.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
        return properties.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        return static_cast<int>(properties.sharedMemPerBlockOptin);
    default:
        violate("unsimulated", text("the device attribute %d", attribute));
    }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaDriverGetVersion(int *version)
{
    const Lock lock(world().mutex);
    *version = world().settings.driver ? CUDART_VERSION : 0;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return enter(__func__, Effect::ordinary,
                 [&](Call &) { *count = static_cast<int>(world().settings.devices); });
}

cudaError_t cudaSetDevice(int device)
{
    return enter(__func__, Effect::ordinary, [&](Call &) {
        check_device(device);
        caller().device = device;
    });
}

cudaError_t cudaGetDevice(int *device)
{
    return enter(__func__, Effect::ordinary, [&](Call &) { *device = caller().device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    return runtime_call(__func__, [&](Call &) { *properties = properties_of(device); });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device)
{
    return runtime_call(__func__,
                        [&](Call &) { *value = attribute_of(properties_of(device), attribute); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    return runtime_call(__func__, [&](Call &) { *least = 0, *greatest = -5; });
}

cudaError_t cudaGetLastError(void)
{
    const Lock lock(world().mutex);
    const cudaError_t last = std::exchange(caller().last_error, cudaSuccess);
    return current_device().failure != cudaSuccess ? current_device().failure : last;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorInvalidValue:
        return "invalid argument";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorLaunchFailure:
        return "unspecified launch failure";
    default:
        return "unknown error";
    }
}

const char *cudaGetErrorName(cudaError_t error)
{
    return cudaGetErrorString(error);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
