// The stand-in for NCCL: messages, collectives and groups.
#include "ranks.cuh"

#include <set>
#include <thread>

namespace
{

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
}
