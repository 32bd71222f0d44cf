// What the simulator's own tests share. Each test runs in a process of its own.
#pragma once

extern "C" {
#include "testing.h"
}

#include <cudasim.h>
#include <initializer_list>
#include <launch.cuh>
#include <vector>

void add_kernel_tests(TCase *tests);
void add_instruction_tests(TCase *tests);
void add_runtime_tests(TCase *tests);
void add_blas_tests(TCase *tests);
void add_nccl_tests(TCase *tests);
void add_nccl_lifetime_tests(TCase *tests);

// Every status of the three libraries is 0 on success.
#define OK(call) ck_assert_int_eq(call, 0)

// Counts violations from here on, under these settings.
void configure(const char *settings);
// Expects that the first violation is of this rule, and starts afresh.
#define ASSERT_CAUGHT(rule) assert_caught(rule, __LINE__)
void assert_caught(const char *rule, int line);
// Expects that the call fails, and is caught.
#define ASSERT_REFUSED(call, rule)                                                                 \
    do {                                                                                           \
        ck_assert_int_ne(call, 0);                                                                 \
        ASSERT_CAUGHT(rule);                                                                       \
    } while (0)

cudaStream_t new_stream();
cudaEvent_t new_event(unsigned flags = cudaEventDisableTiming);

template <class T> T *on_device(size_t count)
{
    T *data = nullptr;
    OK(cudaMalloc(&data, count * sizeof(T)));
    return data;
}

// Pinned memory, which both kernels and the test can touch.
template <class T> T *pinned(size_t count, T value = {})
{
    T *data = nullptr;
    OK(cudaMallocHost(&data, count * sizeof(T)));
    for (size_t i = 0; i < count; i++)
        data[i] = value;
    return data;
}

// Launches on a new stream, waits, and returns the first error.
template <class Kernel, class... Arguments>
cudaError_t run(Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes, Arguments... arguments)
{
    cudaStream_t stream = new_stream();
    const cudaError_t error =
        lks::gpu::launch(kernel, grid, block, shared_bytes, stream, arguments...);
    return error != cudaSuccess ? error : cudaStreamSynchronize(stream);
}

// Whether `body`, in a child process, ends it by a signal or a sanitizer's report.
bool crashes(void (*body)());
