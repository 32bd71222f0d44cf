// Streams, events, memory and injected failures.
#include "harness.cuh"

#include <fenv.h>
#include <semaphore.h>
#include <set>
#include <sys/mman.h>

namespace
{

using lks::gpu::launch;

const char *const stream_orders[] = {"streams=late", "streams=early", "streams=random"};

__global__ void append_digit(int *number, int digit)
{
    *number = *number * 10 + digit;
}

void append(cudaStream_t stream, int *number, int digit)
{
    OK(launch(append_digit, 1, 1, 0, stream, number, digit));
}

cudaError_t copy(void *to, const void *from, size_t bytes, cudaStream_t stream)
{
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

// Keeps a stream's later work from starting, so that a test does not depend on timing.
struct Gate {
    sem_t open{};
    cudaEvent_t passed = new_event();

    explicit Gate(std::initializer_list<cudaStream_t> streams)
    {
        sem_init(&open, 0, 0);
        cudaStream_t holder = new_stream();
        const auto wait = [](void *gate) { sem_wait(static_cast<sem_t *>(gate)); };
        OK(cudaLaunchHostFunc(holder, wait, &open));
        OK(cudaEventRecord(passed, holder));
        for (cudaStream_t stream : streams)
            OK(cudaStreamWaitEvent(stream, passed));
    }

    void finish()
    {
        sem_post(&open);
        OK(cudaDeviceSynchronize());
    }
};

int two_streams_append(bool ordered)
{
    cudaStream_t first = new_stream(), second = new_stream();
    cudaEvent_t event = new_event();
    int *number = pinned<int>(1);
    Gate gate({first});
    append(first, number, 1);
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(second, ordered ? event : gate.passed));
    append(second, number, 2);
    gate.finish();
    return *number;
}

START_TEST(events_order_streams_in_every_mode)
{
    configure(stream_orders[_i]);
    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(two_streams_append(true), 12);
}
END_TEST

START_TEST(a_missing_wait_changes_the_result)
{
    ck_assert_int_eq(two_streams_append(false), 21);
    configure("streams=random");
    std::set<int> results;
    for (int i = 0; i < 30; i++)
        results.insert(two_streams_append(false));
    ck_assert_uint_eq(results.size(), 2);
}
END_TEST

START_TEST(a_wait_keeps_what_the_event_held_at_the_call)
{
    cudaStream_t free_one = new_stream(), held = new_stream(), waiter = new_stream();
    cudaEvent_t event = new_event();
    Gate gate({held});
    OK(cudaEventRecord(event, free_one));
    OK(cudaStreamWaitEvent(waiter, event));
    OK(cudaEventRecord(event, held));
    OK(cudaStreamSynchronize(waiter));
    ck_assert_int_eq(cudaEventQuery(event), cudaErrorNotReady);
    ck_assert_int_eq(cudaStreamQuery(held), cudaErrorNotReady);
    OK(cudaGetLastError());
    gate.finish();
    OK(cudaEventQuery(event));
}
END_TEST

START_TEST(a_copy_reads_late_and_a_launch_copies_its_arguments)
{
    cudaStream_t stream = new_stream();
    int *source = pinned<int>(1, 1), *target = pinned<int>(1), digit = 3;
    Gate gate({stream});
    OK(copy(target, source, sizeof(int), stream));
    void *arguments[] = {&target, &digit};
    OK(cudaLaunchKernel(append_digit, 1, 1, arguments, 0, stream));
    *source = 2;
    digit = 4;
    OK(cudaStreamDestroy(stream));
    gate.finish();
    ck_assert_int_eq(*target, 23);
}
END_TEST

START_TEST(work_runs_although_nobody_waits)
{
    sem_t called;
    sem_init(&called, 0, 0);
    cudaStream_t stream = new_stream();
    int *number = pinned<int>(1);
    append(stream, number, 7);
    const auto post = [](void *semaphore) { sem_post(static_cast<sem_t *>(semaphore)); };
    OK(cudaLaunchHostFunc(stream, post, &called));
    sem_wait(&called);
    ck_assert_int_eq(*number, 7);
}
END_TEST

START_TEST(elapsed_time_needs_two_finished_timed_events)
{
    cudaStream_t stream = new_stream();
    cudaEvent_t start = new_event(0), end = new_event(0), untimed = new_event();
    float time = -1;
    ck_assert_int_eq(cudaEventElapsedTime(&time, start, end), cudaErrorInvalidResourceHandle);
    Gate gate({stream});
    for (cudaEvent_t event : {start, end, untimed})
        OK(cudaEventRecord(event, stream));
    ck_assert_int_eq(cudaEventElapsedTime(&time, start, end), cudaErrorNotReady);
    gate.finish();
    ck_assert_int_eq(cudaEventElapsedTime(&time, start, untimed), cudaErrorInvalidResourceHandle);
    OK(cudaEventElapsedTime(&time, start, end));
    ck_assert_float_ge(time, 0);
}
END_TEST

START_TEST(misused_streams_and_events_are_caught)
{
    cudaStream_t stream = new_stream(), gone = new_stream();
    cudaEvent_t event = new_event(), ended = new_event();
    int *number = pinned<int>(2);
    ASSERT_REFUSED(cudaStreamWaitEvent(stream, event), "unrecorded-event");
    ASSERT_REFUSED(cudaEventQuery(event), "unrecorded-event");
    ASSERT_REFUSED(launch(append_digit, 1, 1, 0, nullptr, number, 1), "default-stream");
    ASSERT_REFUSED(cudaEventRecord(event, cudaStreamPerThread), "default-stream");
    ASSERT_REFUSED(cudaMemcpy(number, number + 1, 4, cudaMemcpyDefault), "default-stream");
    ASSERT_REFUSED(cudaMemset(number, 0, 4), "default-stream");
    OK(cudaStreamDestroy(gone));
    OK(cudaEventDestroy(ended));
    ASSERT_REFUSED(cudaEventRecord(event, gone), "handle");
    ASSERT_REFUSED(cudaEventRecord(ended, stream), "handle");
    OK(cudaLaunchHostFunc(
        stream, [](void *) { cudaSetDevice(0); }, nullptr));
    OK(cudaStreamSynchronize(stream));
    ASSERT_CAUGHT("host-function");
    OK(cudaSetDevice(1));
    ASSERT_REFUSED(launch(append_digit, 1, 1, 0, stream, number, 1), "current-device");
    ASSERT_REFUSED(cudaEventRecord(new_event(), stream), "current-device");
    int value = 0;
    ASSERT_REFUSED(cudaDeviceGetAttribute(&value, cudaDevAttrMaxPitch, 0), "unsimulated");
}
END_TEST

START_TEST(misused_memory_is_caught)
{
    cudaStream_t stream = new_stream();
    char pageable[8], *device = on_device<char>(100), *host = pinned<char>(100);
    ASSERT_REFUSED(copy(device, pageable, 8, stream), "pageable-copy");
    ASSERT_REFUSED(copy(device + 1, host, 100, stream), "bounds");
    ASSERT_REFUSED(cudaMemsetAsync(device, 0, 101, stream), "bounds");
    ASSERT_REFUSED(copy(device, device + 9, 10, stream), "overlap");
    ASSERT_REFUSED(cudaMemcpyAsync(device, host, 1, cudaMemcpyDeviceToHost, stream),
                   "copy-direction");
    ASSERT_REFUSED(cudaFree(host), "handle");
    ASSERT_REFUSED(cudaFree(device + 1), "handle");
    OK(cudaFree(device));
    ASSERT_REFUSED(cudaFree(device), "handle");
}
END_TEST

START_TEST(races_are_caught_whatever_the_timing)
{
    configure(stream_orders[_i]);
    cudaStream_t first = new_stream(), second = new_stream(), third = new_stream();
    cudaEvent_t event = new_event();
    char *data = on_device<char>(100), *host = pinned<char>(100);
    OK(copy(data, host, 50, first));
    OK(copy(data + 50, host, 50, second));
    ASSERT_REFUSED(cudaMemsetAsync(data + 49, 0, 1, second), "race");
    ASSERT_REFUSED(copy(host + 50, data, 1, second), "race");
    ASSERT_REFUSED(cudaMemsetAsync(host, 0, 1, second), "race");
    // An order may pass through a third stream, or through the host.
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(third, event));
    OK(cudaEventRecord(event, third));
    OK(cudaStreamWaitEvent(second, event));
    OK(cudaMemsetAsync(data, 0, 100, second));
    OK(cudaStreamSynchronize(second));
    OK(cudaMemsetAsync(data, 0, 100, first));
}
END_TEST

START_TEST(new_memory_is_poisoned_aligned_and_limited)
{
    configure("memory=1000");
    auto *data = on_device<float>(200);
    ck_assert_uint_eq(reinterpret_cast<uintptr_t>(data) % 256, 0);
    auto *host = pinned<float>(200);
    OK(copy(host, data, 800, new_stream()));
    OK(cudaDeviceSynchronize());
    ck_assert(isnan(host[0]) && isnan(host[199]));
    void *more = nullptr;
    ck_assert_int_eq(cudaMalloc(&more, 201), cudaErrorMemoryAllocation);
    ck_assert_int_eq(cudaGetLastError(), cudaErrorMemoryAllocation);
    OK(cudaGetLastError());
    OK(cudaFree(data));
    OK(cudaMalloc(&more, 1000));
}
END_TEST

START_TEST(the_host_cannot_touch_device_memory)
{
    const bool has_keys = pkey_alloc(0, 0) >= 0;
    ck_assert(crashes([] { *on_device<char>(1) = 1; }) == has_keys);
    ck_assert(!crashes([] { *pinned<char>(1) = 1; }));
}
END_TEST

__global__ void divide_by_three(float *value)
{
    *value /= 3;
}

START_TEST(kernels_ignore_the_hosts_rounding_mode)
{
    float *value = pinned<float>(1, 1);
    fesetround(FE_DOWNWARD);
    OK(run(divide_by_three, 1, 1, 0, value));
    ck_assert_int_eq(fegetround(), FE_DOWNWARD);
    ck_assert_uint_eq(__float_as_uint(*value), 0x3EAAAAAB);
}
END_TEST

START_TEST(failures_can_be_injected)
{
    configure("fail_call=2,fail_name=cudaMalloc");
    void *first = nullptr, *second = nullptr;
    cudaStream_t stream = new_stream();
    OK(cudaMalloc(&first, 1));
    ck_assert_int_eq(cudaMalloc(&second, 1), cudaErrorUnknown);
    ck_assert(cudasim_count("failures") == 1 && cudasim_count("live") == 2);
    configure("fail_call=1,fail_name=");
    ck_assert_int_eq(cudaFree(first), cudaErrorUnknown);
    ck_assert_int_eq(cudasim_count("live"), 1);

    configure("fail_call=0,fail_launch=2");
    int *number = pinned<int>(1);
    Gate gate({stream});
    for (int digit = 1; digit <= 3; digit++)
        append(stream, number, digit);
    OK(cudaLaunchHostFunc(
        stream, [](void *at) { *static_cast<int *>(at) = 0; }, number));
    sem_post(&gate.open);
    ck_assert_int_eq(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
    ck_assert_int_eq(*number, 1);
}
END_TEST

START_TEST(settings_describe_the_machine)
{
    int count = -1, version = -1;
    configure("devices=2,capability=80");
    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 1));
    ck_assert_int_eq(properties.major, 8);
    ck_assert_int_eq(cudaSetDevice(2), cudaErrorInvalidDevice);
    for (const char *wrong : {"devices=x", "devices=-1", "threads=up", "colour=red", "seed,a=1"})
        ck_assert(!cudasim_configure(wrong));
    configure("devices=0");
    ck_assert_int_eq(cudaGetDeviceCount(&count), cudaErrorNoDevice);
    configure("driver=no");
    ck_assert_int_eq(cudaGetDeviceCount(&count), cudaErrorInsufficientDriver);
    OK(cudaDriverGetVersion(&version));
    ck_assert(count == -1 && version == 0 && cudasim_count("nothing") == -1);
}
END_TEST

} // namespace

void add_runtime_tests(TCase *tests)
{
    tcase_add_loop_test(tests, events_order_streams_in_every_mode, 0, 3);
    tcase_add_test(tests, a_missing_wait_changes_the_result);
    tcase_add_test(tests, a_wait_keeps_what_the_event_held_at_the_call);
    tcase_add_test(tests, a_copy_reads_late_and_a_launch_copies_its_arguments);
    tcase_add_test(tests, work_runs_although_nobody_waits);
    tcase_add_test(tests, elapsed_time_needs_two_finished_timed_events);
    tcase_add_test(tests, misused_streams_and_events_are_caught);
    tcase_add_test(tests, misused_memory_is_caught);
    tcase_add_loop_test(tests, races_are_caught_whatever_the_timing, 0, 3);
    tcase_add_test(tests, new_memory_is_poisoned_aligned_and_limited);
    tcase_add_test(tests, the_host_cannot_touch_device_memory);
    tcase_add_test(tests, kernels_ignore_the_hosts_rounding_mode);
    tcase_add_test(tests, failures_can_be_injected);
    tcase_add_test(tests, settings_describe_the_machine);
}
