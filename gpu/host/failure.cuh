/* Inside the port a failure is thrown. The table and the streams' threads catch it. */
#pragma once

#include <cuda_runtime.h>
#include <lockstep/port.h>

namespace lks::gpu
{

struct Failure {
    lks_status status;
    lks_error error;
};

[[noreturn]] void fail(lks_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* `doing` completes "CUDA failed to ...". */
void check(cudaError_t status, const char *doing);

/* In a handler: whatever was thrown, as a failure. */
Failure caught_failure();

} // namespace lks::gpu
