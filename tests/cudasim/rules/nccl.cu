// The stand-in for NCCL. Its communicators here do not block, so one thread can play every rank.
#include "harness.cuh"

#include <cublas_v2.h>
#include <nccl.h>
#include <set>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace
{

ncclResult_t state_of(ncclComm_t communicator)
{
    ncclResult_t state = ncclSuccess;
    OK(ncclCommGetAsyncError(communicator, &state));
    return state;
}

ncclResult_t settle(ncclComm_t communicator, ncclResult_t result = ncclInProgress)
{
    while (result == ncclInProgress)
        result = state_of(communicator);
    return result;
}

ncclResult_t start(ncclComm_t *communicator, int size, ncclUniqueId id, int rank, int device)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    OK(cudaSetDevice(device));
    return ncclCommInitRankConfig(communicator, size, id, rank, &config);
}

struct Rank {
    ncclComm_t communicator = nullptr;
    cudaStream_t stream = nullptr;
    int *data = nullptr; // 16 numbers, from 100 times the rank

    ncclResult_t send(int peer, size_t count = 1, int first = 0) const
    {
        return ncclSend(data + first, count, ncclInt32, peer, communicator, stream);
    }
    ncclResult_t receive(int peer, size_t count = 1, int first = 8) const
    {
        return ncclRecv(data + first, count, ncclInt32, peer, communicator, stream);
    }
    ncclResult_t sum(size_t count, int from = 0, int to = 8) const
    {
        return ncclAllReduce(data + from, data + to, count, ncclInt32, ncclSum, communicator,
                             stream);
    }
    ncclResult_t settled(ncclResult_t result) const
    {
        return settle(communicator, result);
    }
};

using Team = std::vector<Rank>;

void finish(const Team &team)
{
    for (const Rank &rank : team)
        OK(settle(rank.communicator));
    for (const Rank &rank : team)
        OK(cudaStreamSynchronize(rank.stream));
}

Team cold_team(int size)
{
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    Team team;
    for (int r = 0; r < size; r++) {
        Rank &rank = team.emplace_back();
        start(&rank.communicator, size, id, r, r);
        rank.stream = new_stream();
        rank.data = pinned<int>(16);
        for (int i = 0; i < 16; i++)
            rank.data[i] = 100 * r + i;
    }
    OK(cudaSetDevice(0));
    finish(team);
    return team;
}

// With every connection made.
Team warm_team(int size = 2)
{
    Team team = cold_team(size);
    for (const Rank &rank : team) {
        OK(ncclGroupStart());
        OK(rank.sum(0));
        for (int peer = 0; peer < size; peer++) {
            OK(rank.send(peer, 0));
            OK(rank.receive(peer, 0));
        }
        ncclGroupEnd();
    }
    finish(team);
    return team;
}

START_TEST(messages_pair_in_order_and_are_not_buffered)
{
    const Team team = warm_team();
    const Rank &a = team[0], &b = team[1];
    OK(a.settled(a.send(1, 1, 3)));
    OK(a.settled(a.send(1, 1, 5)));
    ck_assert_int_eq(cudaStreamQuery(a.stream), cudaErrorNotReady);
    OK(ncclGroupStart());
    OK(b.receive(0, 1, 9));
    OK(b.receive(0, 1, 8));
    OK(b.send(1, 1, 2));
    OK(b.receive(1, 1, 10));
    ncclGroupEnd();
    finish(team);
    ck_assert(b.data[9] == 3 && b.data[8] == 5 && b.data[10] == 102);
}
END_TEST

START_TEST(collectives_work_in_place)
{
    const Team team = warm_team(3);
    for (size_t r = 0; r < 3; r++) {
        const Rank &rank = team[r];
        int *data = rank.data;
        rank.settled(ncclAllGather(data + r, data, 1, ncclInt32, rank.communicator, rank.stream));
        rank.settled(ncclReduceScatter(data + 3, data + 3 + r, 1, ncclInt32, ncclSum,
                                       rank.communicator, rank.stream));
        data[7] = INT32_MAX;
        rank.settled(rank.sum(2, 6, 6));
    }
    finish(team);
    for (int r = 0; r < 3; r++) {
        const int *data = team[size_t(r)].data;
        ck_assert(data[0] == 0 && data[1] == 101 && data[2] == 202);
        ck_assert_int_eq(data[3 + r], 300 + 3 * (3 + r));
        ck_assert(data[6] == 318 && data[7] == INT32_MAX - 2);
    }
}
END_TEST

START_TEST(float_sums_vary_by_element_and_agree_across_ranks)
{
    const Team team = warm_team(3);
    float *data[] = {pinned<float>(32, 1), pinned<float>(32, 1e30F), pinned<float>(32, -1e30F)};
    for (size_t r = 0; r < 3; r++)
        ncclAllReduce(data[r], data[r], 32, ncclFloat32, ncclSum, team[r].communicator,
                      team[r].stream);
    finish(team);
    ck_assert_mem_eq(data[0], data[2], 128);
    ck_assert(std::set<float>(data[0], data[0] + 32) == std::set<float>({0, 1}));
}
END_TEST

START_TEST(ends_that_disagree_are_caught)
{
    const Team team = warm_team();
    const Rank &a = team[0], &b = team[1];
    OK(a.settled(_i < 2 ? a.send(1, 2) : a.sum(2)));
    const ncclResult_t result =
        _i == 0   ? b.receive(0, 3)
        : _i == 1 ? ncclRecv(b.data, 2, ncclFloat32, 0, b.communicator, b.stream)
        : _i == 2 ? b.sum(3)
                  : ncclAllGather(b.data, b.data + 8, 2, ncclInt32, b.communicator, b.stream);
    ASSERT_REFUSED(b.settled(result), "mismatch");
}
END_TEST

void await_deadlock()
{
    while (cudasim_count("violations") == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    ASSERT_CAUGHT("deadlock");
}

START_TEST(two_sends_before_their_receives_are_a_deadlock)
{
    const Team team = warm_team();
    for (int r = 0; r < 2; r++) {
        const Rank &rank = team[size_t(r)];
        OK(rank.settled(rank.send(1 - r)));
        OK(rank.settled(rank.receive(1 - r)));
    }
    await_deadlock();
}
END_TEST

START_TEST(communicators_in_opposite_orders_are_a_deadlock)
{
    configure(_i == 0 ? "nccl=serial" : "nccl=parallel");
    const Team first = warm_team(), second = warm_team();
    for (const Rank &rank : {first[0], second[0], second[1], first[1]})
        OK(rank.settled(rank.sum(1)));
    if (_i == 0)
        return await_deadlock();
    finish(first);
    finish(second);
}
END_TEST

START_TEST(misused_groups_are_caught)
{
    const Team team = warm_team();
    const Rank &a = team[0];
    Rank elsewhere = a;
    elsewhere.stream = new_stream();
    ncclComm_t another = nullptr;
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    ASSERT_REFUSED(ncclGroupEnd(), "open-group");
    OK(ncclGroupStart());
    OK(a.send(1));
    ASSERT_REFUSED(cudaEventRecord(new_event(), a.stream), "open-group");
    ASSERT_REFUSED(cudaStreamSynchronize(a.stream), "open-group");
    ASSERT_REFUSED(start(&another, 1, id, 0, 0), "open-group");
    std::thread([&] { elsewhere.send(1); }).join();
    ASSERT_CAUGHT("one-thread");
    ASSERT_REFUSED(elsewhere.receive(1), "open-group");
    ck_assert_int_eq(ncclGroupEnd(), ncclInvalidUsage);
    OK(cudaStreamSynchronize(a.stream));
}
END_TEST

START_TEST(misused_buffers_and_ranks_are_caught)
{
    const Team team = warm_team();
    Rank a = team[0];
    ASSERT_REFUSED(a.sum(2, 0, 1), "overlap");
    ASSERT_REFUSED(ncclAllGather(a.data + 1, a.data, 1, ncclInt32, a.communicator, a.stream),
                   "overlap");
    ASSERT_REFUSED(
        ncclReduceScatter(a.data, a.data + 1, 1, ncclInt32, ncclSum, a.communicator, a.stream),
        "overlap");
    ASSERT_REFUSED(ncclAllGather(a.data, a.data + 8, 5, ncclInt32, a.communicator, a.stream),
                   "bounds");
    ASSERT_REFUSED(a.send(2), "membership");
    ASSERT_REFUSED(a.settled(a.send(0)), "self-send");
    OK(ncclGroupStart());
    OK(a.send(1, 2, 0));
    OK(a.receive(1, 2, 1));
    ASSERT_REFUSED(a.settled(ncclGroupEnd()), "overlap");
    OK(cudaMemsetAsync(a.data, 0, 4, new_stream()));
    ASSERT_REFUSED(a.settled(a.send(1)), "race");
    ASSERT_REFUSED(ncclSend(a.data, 1, ncclInt32, 1, a.communicator, team[1].stream),
                   "current-device");
    OK(cudaSetDevice(1));
    a.data = on_device<int>(1);
    ASSERT_REFUSED(a.send(1), "address");

    ncclUniqueId id;
    ncclComm_t communicator = nullptr;
    OK(ncclGetUniqueId(&id));
    ck_assert_int_eq(start(&communicator, 2, id, 0, 3), ncclInProgress);
    ASSERT_REFUSED(start(&communicator, 2, id, 1, 3), "membership");
    ASSERT_REFUSED(start(&communicator, 3, id, 1, 4), "membership");
}
END_TEST

START_TEST(a_first_message_waits_on_the_host_for_its_peer)
{
    const Team team = cold_team(2);
    const Rank &a = team[0], &b = team[1];
    ck_assert_int_eq(a.send(1), ncclInProgress);
    for (int i = 0; i < 8; i++)
        ck_assert_int_eq(state_of(a.communicator), ncclInProgress);
    ASSERT_REFUSED(a.send(1), "in-progress");
    ASSERT_REFUSED(cudaEventRecord(new_event(), a.stream), "open-group");
    b.receive(0);
    finish(team);
    std::set<ncclResult_t> results;
    for (int i = 0; i < 16; i++) {
        results.insert(a.send(1));
        b.receive(0);
        finish(team);
    }
    ck_assert(results == std::set<ncclResult_t>({ncclSuccess, ncclInProgress}));
}
END_TEST

__global__ void do_nothing(int)
{
}

START_TEST(nothing_may_wait_for_a_device_that_waits_for_a_peer)
{
    const Team team = warm_team();
    cudaFuncAttributes attributes;
    if (_i == 1)
        OK(cudaFuncGetAttributes(&attributes, do_nothing));
    void *data = on_device<char>(1);
    cublasHandle_t handle = nullptr;
    OK(cublasCreate(&handle));
    OK(team[0].settled(team[0].send(1)));
    ASSERT_REFUSED(cudaFree(data), "device-wait");
    ASSERT_REFUSED(cudaFreeHost(team[0].data), "device-wait");
    ASSERT_REFUSED(cudaMalloc(&data, 1), "device-wait");
    ASSERT_REFUSED(cudaMallocHost(&data, 1), "device-wait");
    ASSERT_REFUSED(cudaDeviceSynchronize(), "device-wait");
    ASSERT_REFUSED(cublasDestroy(handle), "device-wait");
    if (_i == 1)
        OK(run(do_nothing, 1, 1, 0, 0));
    else
        ASSERT_REFUSED(run(do_nothing, 1, 1, 0, 0), "lazy-loading");
    team[1].receive(0);
    finish(team);
    OK(run(do_nothing, 1, 1, 0, 0));
    OK(cudaFree(data));
}
END_TEST

START_TEST(nothing_may_wait_for_a_process_that_nccl_waits_for)
{
    const Team team = warm_team();
    OK(cudaSetDevice(2));
    cublasHandle_t blas = nullptr;
    OK(cublasCreate(&blas));
    OK(cublasSetStream(blas, new_stream()));
    OK(cublasSetWorkspace(blas, on_device<char>(256), 256));
    const double one = 1, *factor = on_device<double>(2);
    double *product = on_device<double>(1);
    const auto multiply = [&](int depth) {
        return cublasDgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, depth, &one, factor, 2, factor, 2,
                           &one, product, 1);
    };
    OK(multiply(1));
    OK(team[0].settled(_i == 0 ? team[0].send(1) : team[0].sum(1)));
    void *data = nullptr;
    ASSERT_REFUSED(cudaMalloc(&data, 1), "device-wait");
    ASSERT_REFUSED(run(do_nothing, 1, 1, 0, 0), "lazy-loading");
    ASSERT_REFUSED(multiply(2), "lazy-loading");
    OK(multiply(1));
    OK(team[1].settled(_i == 0 ? team[1].receive(0) : team[1].sum(1)));
    OK(multiply(2));
    OK(cudaMalloc(&data, 1));
}
END_TEST

START_TEST(a_buffered_send_is_delivered_by_finalize_and_lost_by_abort)
{
    const Team team = warm_team();
    const Rank &a = team[0], &b = team[1];
    configure("buffer=4");
    OK(a.settled(a.send(1, 1, 3)));
    OK(cudaStreamSynchronize(a.stream));
    a.data[3] = -1;
    ck_assert_int_eq(ncclCommFinalize(a.communicator), ncclInProgress);
    for (int i = 0; i < 8; i++)
        ck_assert_int_eq(state_of(a.communicator), ncclInProgress);
    if (_i == 1)
        OK(ncclCommAbort(a.communicator));
    OK(b.settled(b.receive(0)));
    if (_i == 1) {
        ck_assert_int_eq(cudaStreamQuery(b.stream), cudaErrorNotReady);
        return;
    }
    finish(team);
    ck_assert_int_eq(b.data[8], 3);
    ASSERT_REFUSED(a.send(1), "handle");
    OK(ncclCommDestroy(a.communicator));
}
END_TEST

// Two processes on device 0, with host ids that are equal and then different.
START_TEST(processes_share_a_device_only_under_different_host_ids)
{
    OK(chdir(scratch_path(".")));
    configure("journals=.");
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    const pid_t child = fork();
    setenv("NCCL_HOSTID", child == 0 && _i == 1 ? "second" : "first", 1);
    ncclComm_t communicator = nullptr;
    const ncclResult_t started = start(&communicator, 2, id, child == 0, 0);
    const ncclResult_t result = settle(communicator, started);
    if (child == 0)
        _exit(0);
    ck_assert_int_eq(waitpid(child, nullptr, 0), child);
    if (_i == 0)
        ASSERT_REFUSED(result, "membership");
    else
        OK(result);
}
END_TEST

START_TEST(work_with_a_dead_peer_ends_only_by_abort)
{
    const Team team = warm_team();
    const Rank &a = team[0], &b = team[1];
    configure("kill_group=2");
    OK(a.settled(a.sum(1)));
    b.settled(b.sum(1));
    ck_assert_int_eq(cudaStreamQuery(a.stream), cudaErrorNotReady);
    ck_assert_int_eq(state_of(a.communicator), ncclRemoteError);
    OK(ncclGroupStart());
    OK(ncclCommAbort(a.communicator));
    OK(ncclGroupEnd());
    OK(cudaStreamSynchronize(a.stream));
    ck_assert_int_eq(a.data[8], 8);
    ck_assert_int_eq(cudaStreamQuery(b.stream), cudaErrorNotReady);
    ASSERT_REFUSED(a.sum(1), "handle");
    OK(ncclCommAbort(b.communicator));
}
END_TEST

START_TEST(blocking_ranks_meet_as_threads)
{
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    const auto play = [&](int r) {
        OK(cudaSetDevice(r));
        Rank rank{nullptr, new_stream(), pinned<int>(16, r + 1)};
        OK(ncclCommInitRank(&rank.communicator, 2, id, r));
        OK(rank.sum(1));
        OK(cudaStreamSynchronize(rank.stream));
        ck_assert_int_eq(rank.data[8], 3);
        OK(ncclCommDestroy(rank.communicator));
        OK(cudaFreeHost(rank.data));
        OK(cudaStreamDestroy(rank.stream));
    };
    std::thread other(play, 1);
    play(0);
    other.join();
    ck_assert_int_eq(cudasim_count("live"), 0);
}
END_TEST

} // namespace

void add_nccl_tests(TCase *tests)
{
    tcase_add_test(tests, messages_pair_in_order_and_are_not_buffered);
    tcase_add_test(tests, collectives_work_in_place);
    tcase_add_test(tests, float_sums_vary_by_element_and_agree_across_ranks);
    tcase_add_loop_test(tests, ends_that_disagree_are_caught, 0, 4);
    tcase_add_test(tests, two_sends_before_their_receives_are_a_deadlock);
    tcase_add_loop_test(tests, communicators_in_opposite_orders_are_a_deadlock, 0, 2);
    tcase_add_test(tests, misused_groups_are_caught);
    tcase_add_test(tests, misused_buffers_and_ranks_are_caught);
    tcase_add_test(tests, a_first_message_waits_on_the_host_for_its_peer);
    tcase_add_loop_test(tests, nothing_may_wait_for_a_device_that_waits_for_a_peer, 0, 2);
    tcase_add_loop_test(tests, nothing_may_wait_for_a_process_that_nccl_waits_for, 0, 2);
    tcase_add_loop_test(tests, a_buffered_send_is_delivered_by_finalize_and_lost_by_abort, 0, 2);
    tcase_add_loop_test(tests, processes_share_a_device_only_under_different_host_ids, 0, 2);
    tcase_add_test(tests, work_with_a_dead_peer_ends_only_by_abort);
    tcase_add_test(tests, blocking_ranks_meet_as_threads);
}
