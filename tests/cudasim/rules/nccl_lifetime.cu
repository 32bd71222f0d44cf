// The stand-in for NCCL: how communicators start and end, and what may not happen while they wait.
#include "ranks.cuh"

#include <cublas_v2.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace
{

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

void add_nccl_lifetime_tests(TCase *tests)
{
    tcase_add_loop_test(tests, nothing_may_wait_for_a_device_that_waits_for_a_peer, 0, 2);
    tcase_add_loop_test(tests, nothing_may_wait_for_a_process_that_nccl_waits_for, 0, 2);
    tcase_add_loop_test(tests, a_buffered_send_is_delivered_by_finalize_and_lost_by_abort, 0, 2);
    tcase_add_loop_test(tests, processes_share_a_device_only_under_different_host_ids, 0, 2);
    tcase_add_test(tests, work_with_a_dead_peer_ends_only_by_abort);
    tcase_add_test(tests, blocking_ranks_meet_as_threads);
}
