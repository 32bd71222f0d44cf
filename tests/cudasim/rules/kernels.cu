// Thread blocks: that right kernels give right answers in every order, and wrong ones are caught.
#include "harness.cuh"

#include <instructions.cuh>
#include <set>
#include <string>

namespace
{

const char *const orders[] = {"threads=forward", "threads=reverse", "threads=random"};

template <int Threads> __global__ void sum_blocks(const int *values, int *total, bool barrier)
{
    __shared__ int of_warp[Threads / 32];
    int sum = values[blockIdx.x * Threads + threadIdx.x];
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
    if (threadIdx.x % 32 == 0)
        of_warp[threadIdx.x / 32] = sum;
    if (barrier)
        __syncthreads();
    for (int warp = 0; threadIdx.x == 0 && warp < Threads / 32; warp++)
        atomicAdd(total, of_warp[warp]);
}

int sum_of_ones(bool barrier)
{
    int *total = pinned<int>(1);
    OK(run(sum_blocks<256>, 5, 256, 0, pinned<int>(1280, 1), total, barrier));
    return *total;
}

START_TEST(a_reduction_is_right_in_every_order)
{
    configure(orders[_i]);
    ck_assert_int_eq(sum_of_ones(true), 1280);
}
END_TEST

START_TEST(a_missing_barrier_shows_in_some_order_and_so_by_default)
{
    configure("threads=reverse");
    ck_assert_int_eq(sum_of_ones(false), 1280);
    configure("threads=forward");
    ck_assert_int_ne(sum_of_ones(false), 1280);
    configure("threads=mixed");
    std::set<int> sums;
    for (int i = 0; i < 12; i++)
        sums.insert(sum_of_ones(false));
    ck_assert_uint_gt(sums.size(), 1);
}
END_TEST

__global__ void count_visits(int *visits)
{
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    visits[((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x +
           threadIdx.x]++;
}

START_TEST(every_thread_of_three_dimensions_runs_once)
{
    configure(orders[_i]);
    constexpr int threads = 2 * 3 * 4 * 5 * 7 * 3;
    int *visits = pinned<int>(threads);
    OK(run(count_visits, {2, 3, 4}, {5, 7, 3}, 0, visits));
    for (int i = 0; i < threads; i++)
        ck_assert_int_eq(visits[i], 1);
}
END_TEST

__global__ void add_in_turn(float *total)
{
    atomicAdd(total, 1.0F / static_cast<float>(1 + threadIdx.x + 64 * blockIdx.x));
}

START_TEST(float_atomics_add_in_varying_orders)
{
    std::set<float> totals;
    for (const char *order : orders) {
        configure(order);
        float *total = pinned<float>(1);
        OK(run(add_in_turn, 64, 64, 0, total));
        totals.insert(*total);
    }
    ck_assert_uint_gt(totals.size(), 1);
}
END_TEST

struct Exchanged {
    int index, up, down, butterfly, count, any, all;
    unsigned ballot;
};

__global__ void exchange(Exchanged *results)
{
    const auto me = static_cast<int>(threadIdx.x);
    Exchanged &mine = results[me];
    mine.index = __shfl_sync(~0U, me, 3, 8);
    mine.up = __shfl_up_sync(~0U, me, 2, 16);
    mine.down = __shfl_down_sync(~0U, me, 5);
    mine.butterfly = __shfl_xor_sync(me % 2 ? 0xAAAAAAAAU : 0x55555555U, me, 6);
    mine.ballot = __ballot_sync(~0U, me % 3 == 0);
    mine.any = __any_sync(~0U, me == 33);
    mine.all = __all_sync(~0U, me != 33);
    __syncwarp();
    mine.count = __syncthreads_count(me < 10);
}

START_TEST(shuffles_and_votes_follow_the_manual)
{
    configure(orders[_i]);
    auto *results = pinned<Exchanged>(40);
    OK(run(exchange, 1, 40, 0, results));
    for (int me = 0; me < 40; me++) {
        const Exchanged &got = results[me];
        ck_assert_int_eq(got.index, me / 8 * 8 + 3);
        ck_assert_int_eq(got.up, me % 16 < 2 ? me : me - 2);
        ck_assert_int_eq(got.down, me % 32 > 26 ? me : me + 5 < 40 ? me + 5 : -1);
        ck_assert_int_eq(got.butterfly, me ^ 6);
        ck_assert_uint_eq(got.ballot, me < 32 ? 0x49249249U : 0x92U);
        ck_assert_int_eq(got.any, me >= 32);
        ck_assert_int_eq(got.all, me < 32);
        ck_assert_int_eq(got.count, 10);
    }
}
END_TEST

__global__ void read_before_writing(unsigned *seen)
{
    __shared__ unsigned fixed[3];
    auto *dynamic = static_cast<unsigned *>(lks::gpu::dynamic_shared());
    seen[2 * blockIdx.x] = std::exchange(fixed[blockIdx.x % 2], 0);
    seen[2 * blockIdx.x + 1] = std::exchange(dynamic[4], 0);
}

START_TEST(every_block_finds_shared_memory_poisoned)
{
    auto *seen = pinned<unsigned>(8);
    for (int launch = 0; launch < 2; launch++) {
        OK(run(read_before_writing, 4, 1, 20, seen));
        for (int i = 0; i < 8; i++)
            ck_assert_uint_eq(seen[i], ~0U);
    }
}
END_TEST

enum Mistake { skip_barrier, split_barrier, skip_shuffle, foreign_mask, split_shuffle, odd_width };

__global__ void synchronize_badly(Mistake mistake)
{
    const bool low = threadIdx.x % 32 < 16;
    if ((mistake == skip_barrier || mistake == split_barrier) && threadIdx.x < 32)
        __syncthreads();
    if (mistake == split_barrier && threadIdx.x >= 32)
        __syncthreads();
    if ((mistake == skip_shuffle || mistake == split_shuffle) && low)
        __shfl_xor_sync(~0U, 1, 1);
    if (mistake == split_shuffle && !low)
        __shfl_xor_sync(~0U, 1, 1);
    if (mistake == foreign_mask)
        __syncwarp(0xFFFF);
    if (mistake == odd_width)
        __shfl_xor_sync(~0U, 1, 1, 12);
}

START_TEST(divergent_barriers_and_shuffles_are_caught)
{
    configure(orders[_i]);
    for (const Mistake mistake : {skip_barrier, split_barrier})
        ASSERT_REFUSED(run(synchronize_badly, 2, 64, 0, mistake), "barrier");
    for (const Mistake mistake : {skip_shuffle, foreign_mask, split_shuffle, odd_width})
        ASSERT_REFUSED(run(synchronize_badly, 2, 64, 0, mistake), "warp-mask");
    ck_assert_int_eq(sum_of_ones(true), 1280);
}
END_TEST

__global__ void give_up(int)
{
    __trap();
}

START_TEST(a_failed_kernel_is_named_and_its_error_sticks)
{
    ck_assert_int_eq(run(give_up, 1, 1, 0, 0), cudaErrorLaunchFailure);
    ck_assert_ptr_nonnull(strstr(cudasim_violation(), "give_up(int)"));
    void *data = nullptr;
    ck_assert_int_eq(cudaGetLastError(), cudaErrorLaunchFailure);
    ck_assert_int_eq(cudaMalloc(&data, 1), cudaErrorLaunchFailure);
    ASSERT_CAUGHT("trap");
}
END_TEST

__global__ void write_at(char *data, long place)
{
    (data ? data : static_cast<char *>(lks::gpu::dynamic_shared()))[place] = 1;
}

struct Huge {
    char bytes[4100];
};

__global__ void take_much(Huge)
{
}

START_TEST(launch_limits_are_enforced)
{
    char *data = on_device<char>(1);
    for (const dim3 block : {dim3(0), dim3(1025), dim3(32, 33), dim3(1, 1, 65), dim3(1, 1, 0)})
        ASSERT_REFUSED(run(write_at, 1, block, 0, data, 0), "launch-limits");
    for (const dim3 grid : {dim3(0), dim3(1U << 31), dim3(1, 65536), dim3(1, 1, 65536)})
        ASSERT_REFUSED(run(write_at, grid, 1, 0, data, 0), "launch-limits");
    ASSERT_REFUSED(run(take_much, 1, 1, 0, Huge{}), "launch-limits");
    OK(run(write_at, {1, 65535}, 1, 0, data, 0));
    OK(run(write_at, 1, {16, 1, 64}, 0, data, 0));
}
END_TEST

START_TEST(shared_memory_has_limits)
{
    char *none = nullptr;
    long place = 0;
    void *arguments[] = {&none, &place};
    ASSERT_REFUSED(cudaLaunchKernel(write_at, 1, 1, arguments, 49153, new_stream()),
                   "shared-limit");
    OK(run(write_at, 1, 1, 227 << 10, none, (227 << 10) - 1));
    ck_assert_int_eq(run(write_at, 1, 1, (227 << 10) + 1, none, 0), cudaErrorInvalidValue);
    ASSERT_REFUSED(run(write_at, 1, 1, 100 << 10, none, 0), "shared-limit");
    configure("capability=86");
    ck_assert_int_eq(run(write_at, 1, 1, 100 << 10, none, 0), cudaErrorInvalidValue);
    ASSERT_REFUSED(run(read_before_writing, 1, 1, 99 << 10, pinned<unsigned>(2)), "shared-limit");
}
END_TEST

START_TEST(a_kernel_gets_only_memory_of_its_device)
{
    char on_stack = 0, *foreign = on_device<char>(1), *freed = on_device<char>(1);
    OK(cudaFree(freed));
    ASSERT_REFUSED(run(write_at, 1, 1, 0, &on_stack, 0), "address");
    ASSERT_REFUSED(run(write_at, 1, 1, 0, freed, 0), "address");
    OK(cudaSetDevice(1));
    ASSERT_REFUSED(run(write_at, 1, 1, 0, foreign, 0), "address");
}
END_TEST

template <long Place> void write_and_free()
{
    configure("violations=abort");
    char *data = on_device<char>(1000);
    (void)run(write_at, 1, 1, 0, data, Place);
    (void)cudaFree(data);
}

template <long Place> void write_shared()
{
    configure("violations=abort");
    (void)run(write_at, 1, 1, 1000, nullptr, Place);
}

START_TEST(overruns_end_the_process)
{
    ck_assert(!crashes(write_and_free<999>));
    ck_assert(crashes(write_and_free<1000>));
    ck_assert(crashes(write_and_free<1024>));
    ck_assert(crashes(write_and_free<-1>));
    ck_assert(!crashes(write_shared<999>));
    ck_assert(crashes(write_shared<1000>));
}
END_TEST

__global__ void move_vector(float *data, int from, int to)
{
    const float4 vector = *reinterpret_cast<const float4 *>(data + from);
    *reinterpret_cast<float4 *>(data + to) = {vector.w, vector.z, vector.y, vector.x};
}

template <int From, int To> void move_vector_at()
{
    configure("violations=abort");
    (void)run(move_vector, 1, 1, 0, on_device<float>(8), From, To);
}

START_TEST(vectors_must_be_aligned)
{
    ck_assert(!crashes(move_vector_at<0, 4>));
    ck_assert(crashes(move_vector_at<2, 4>));
    ck_assert(crashes(move_vector_at<0, 1>));
#ifndef CUDASIM_ASAN // the sanitizers would end this process first
    ASSERT_REFUSED(run(move_vector, 1, 1, 0, on_device<float>(8), 2, 4), "alignment");
    ASSERT_REFUSED(run(move_vector, 1, 1, 0, on_device<float>(8), 0, 1), "alignment");
#endif
}
END_TEST

#ifdef CUDASIM_ASAN
__global__ void copy_vector(float *data, int from, int to)
{
    __shared__ float4 tile[2];
    float4 *anywhere = tile;
    anywhere[to] = *reinterpret_cast<const float4 *>(data + from);
    data[0] = tile[1].x;
}

template <int From, int To> void copy_vector_at()
{
    (void)run(copy_vector, 1, 1, 0, on_device<float>(8), From, To);
}

START_TEST(the_sanitizers_see_into_kernels)
{
    ck_assert(!crashes(copy_vector_at<4, 1>));
    ck_assert(crashes(copy_vector_at<8, 1>));
    ck_assert(crashes(copy_vector_at<4, 2>));
}
END_TEST
#endif

} // namespace

void add_kernel_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_reduction_is_right_in_every_order, 0, 3);
    tcase_add_test(tests, a_missing_barrier_shows_in_some_order_and_so_by_default);
    tcase_add_loop_test(tests, every_thread_of_three_dimensions_runs_once, 0, 3);
    tcase_add_test(tests, float_atomics_add_in_varying_orders);
    tcase_add_loop_test(tests, shuffles_and_votes_follow_the_manual, 0, 3);
    tcase_add_test(tests, every_block_finds_shared_memory_poisoned);
    tcase_add_loop_test(tests, divergent_barriers_and_shuffles_are_caught, 0, 3);
    tcase_add_test(tests, a_failed_kernel_is_named_and_its_error_sticks);
    tcase_add_test(tests, launch_limits_are_enforced);
    tcase_add_test(tests, shared_memory_has_limits);
    tcase_add_test(tests, a_kernel_gets_only_memory_of_its_device);
    tcase_add_test(tests, overruns_end_the_process);
    tcase_add_test(tests, vectors_must_be_aligned);
#ifdef CUDASIM_ASAN
    tcase_add_test(tests, the_sanitizers_see_into_kernels);
#endif
}
