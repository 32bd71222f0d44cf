/* Three ranks: over NCCL on three GPUs, and by copies on two GPUs or on one. */
#include "simulated.h"
#include "sizes.h"

#include <stdlib.h>

enum { RANKS = 3 };

static const int gpu_counts[] = {3, 2, 1};

/* Element i of a rank's terms. Sums of these are exact as floats, and wrap as integers. */
static void put(void *values, lks_type type, int64_t i, int64_t rank_sum, int64_t ranks)
{
    const int64_t small = i % 1000 * ranks + 7 * rank_sum;
    if (type == LKS_F32)
        ((float *)values)[i] = (float)small;
    else if (type == LKS_I32)
        ((uint32_t *)values)[i] = (uint32_t)(small + ranks * 0x70000000);
    else
        ((uint64_t *)values)[i] = (uint64_t)small + (uint64_t)ranks * 0x7000000000000000U;
}

static void sum_and_gather(rig *on, lks_communicator *all, lks_type type, int64_t each)
{
    lks_error error;
    const int64_t count = RANKS * each;
    const size_t bytes = (size_t)count * lks_type_bytes(type);
    char *mine = malloc(bytes + 1), *wanted = malloc(bytes + 1), *got = malloc(bytes + 1);
    for (int64_t i = 0; i < count; i++) {
        put(mine, type, i, on->host->rank, 1);
        put(wanted, type, i, 0 + 1 + 2, RANKS);
    }
    const lks_operand from = new_tensor(on, LKS_MEMORY_DEVICE, type, count, "from");
    const lks_operand share = new_tensor(on, LKS_MEMORY_DEVICE, type, each, "share");
    const lks_operand to = new_tensor(on, LKS_MEMORY_DEVICE, type, count, "to");
    write_tensor(on, from, mine);
    ASSERT_OK(ON(on, collective, on->upload, all, LKS_REDUCE_SCATTER, &from, &share));
    order_after(on, on->compute, on->upload);
    ASSERT_OK(ON(on, collective, on->compute, all, LKS_ALL_GATHER, &share, &to));
    /* In place, and uneven. */
    const lks_operand most = part_of(from, 0, lks_max(count - 1, 0), LKS_ACCUMULATE);
    ASSERT_OK(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &most, &most));
    ASSERT_OK(finish(on, on->compute, &error));
    read_tensor(on, to, got);
    ck_assert(memcmp(got, wanted, bytes) == 0);
    read_tensor(on, from, got);
    if (count > 0)
        put(wanted, type, count - 1, on->host->rank, 1);
    ck_assert(memcmp(got, wanted, bytes) == 0);
    free(mine), free(wanted), free(got);
}

/* PORT-22, PORT-23 */
static void collectives(rig *on)
{
    lks_communicator *all = join_all(on);
    sum_and_gather(on, all, LKS_I32, 5);
    sum_and_gather(on, all, LKS_I64, 1);
    sum_and_gather(on, all, LKS_I64, 0);
    sum_and_gather(on, all, LKS_F32, on->context ? 140000 : 9); /* more than is staged at once */
}

/* PORT-21. A value goes round from rank 0 while that rank's one group both sends it and awaits it,
 * more times than the GPU is given operations at once. */
static void transfers(rig *on)
{
    lks_error error;
    const int32_t rank = on->host->rank;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 4, "x");
    write_tensor(on, x, (int32_t[]){10 + rank, 0, 0, 0});
    const lks_transfer round[] = {{(rank + 2) % RANKS, part_of(x, 1, 1, LKS_WRITE)},
                                  {(rank + 1) % RANKS, part_of(x, rank > 0, 1, LKS_READ)}};
    for (int i = 0; i < 18; i++) {
        ASSERT_OK(ON(on, transfer, on->compute, all, round, rank == 0 ? 2 : 1));
        ASSERT_OK(ON(on, transfer, on->compute, all, round + 1, rank == 0 ? 0 : 1));
    }
    const lks_transfer to_itself[] = {{rank, part_of(x, 0, 0, LKS_READ)},
                                      {rank, part_of(x, 0, 1, LKS_READ)},
                                      {rank, part_of(x, 3, 0, LKS_WRITE)},
                                      {rank, part_of(x, 2, 1, LKS_WRITE)}};
    ASSERT_OK(ON(on, transfer, on->compute, all, to_itself, 4));
    ASSERT_OK(finish(on, on->compute, &error));
    int32_t got[4];
    read_tensor(on, x, got);
    ck_assert(got[1] == 10 && got[2] == 10 + rank && got[3] == 0);
}

START_TEST(data_arrives)
{
    lks_error error;
    const int gpus = gpu_counts[_i % 3];
    simulate("devices=%d,streams=%s", gpus, _i / 3 % 2 ? "random" : "late");
    lks_port *port = open_gpu(NULL);
    ASSERT_OK(
        run_rigs(port, RANKS, _i < 6 ? collectives : transfers, _i == 1 ? port : NULL, &error));
    lks_port_close(port);
    ck_assert((simulated_count("groups") > 0) == (gpus == RANKS));
    ck_assert_int_eq(simulated_count("live"), 0);
}
END_TEST

/* PORT-18, PORT-21, PORT-22 */
static void misuse(rig *on)
{
    lks_error error;
    lks_communicator *all = NULL;
    const int32_t lists[][2] = {{1, 0}, {0, 2}, {0, 1}};
    for (int i = 0; i < 2; i++)
        ASSERT_FAILS(ON(on, communicator_open, lists[on->host->rank ? i : 2], 2, &all),
                     LKS_BAD_INPUT, "rank 1 must list ascending ranks");
    ASSERT_FAILS(ON(on, communicator_open, lists[2], 1 + on->host->rank, &all), LKS_BAD_INPUT,
                 "neither equal nor disjoint");
    all = join_all(on);
    ASSERT_FAILS(ON(on, warm_up, all, (int32_t[]){-1}, 1), LKS_BAD_INPUT, "peer -1 is not a place");

    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 8, "x");
    const lks_operand two = part_of(x, 0, 2, LKS_READ), four = part_of(x, 1, 4, LKS_WRITE);
    const lks_transfer bad[] = {
        {2, two}, {0, part_of(x, 0, 1, LKS_ACCUMULATE)}, {0, two}, {0, four}};
    ASSERT_FAILS(ON(on, transfer, on->compute, all, bad, 1), LKS_BAD_INPUT, "peer 2");
    ASSERT_FAILS(ON(on, transfer, on->compute, all, bad + 1, 1), LKS_BAD_INPUT, "LKS_READ to send");
    ASSERT_FAILS(ON(on, transfer, on->compute, all, bad + 2, 2), LKS_BAD_INPUT, "overlaps");
    lks_operand halves = two;
    halves.type = LKS_BF16;
    const struct {
        int kind;
        const lks_operand *from, *to;
        const char *text;
    } cases[] = {{0, &two, &two, "not a collective"},
                 {LKS_ALL_GATHER, &two, &x, "does not fit"},
                 {LKS_ALL_REDUCE, &two, &halves, "does not fit"},
                 {LKS_ALL_REDUCE, &halves, &halves, "cannot be summed"},
                 {LKS_ALL_GATHER, &two, &four, "overlaps"}};
    for (size_t i = 0; i < LKS_COUNT(cases); i++)
        ASSERT_FAILS(ON(on, collective, on->compute, all, (lks_collective)cases[i].kind,
                        cases[i].from, cases[i].to),
                     LKS_BAD_INPUT, cases[i].text);
    ASSERT_OK(finish(on, on->compute, &error));
}

START_TEST(misuse_is_refused_and_the_device_goes_on)
{
    run_on_gpus(2, NULL, misuse);
}
END_TEST

static void disagree(rig *on)
{
    lks_error error;
    const int32_t rank = on->host->rank;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 3, "x");
    const lks_transfer one = {1 - rank, part_of(x, 0, 2 + rank, rank ? LKS_WRITE : LKS_READ)};
    (void)ON(on, transfer, on->compute, all, &one, 1);
    ck_assert_int_ne(finish(on, on->compute, &error), LKS_OK);
}

/* PORT-24 */
START_TEST(ranks_that_share_a_gpu_notice_a_mismatch)
{
    lks_error error;
    ASSERT_FAILS(try_on_gpus(2, "device=5", disagree, &error), LKS_BAD_INPUT,
                 "2 elements were sent, and 3 awaited");
}
END_TEST

static void sum_between_processes(rig *on)
{
    lks_error error;
    lks_communicator *both = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 1, "x");
    int32_t value = 3 + on->host->rank;
    write_tensor(on, x, &value);
    ASSERT_OK(ON(on, collective, on->compute, both, LKS_ALL_REDUCE, &x, &x));
    ASSERT_OK(finish(on, on->compute, &error));
    read_tensor(on, x, &value);
    ck_assert_int_eq(value, 7);
}

static void share_between_processes(rig *on)
{
    lks_error error;
    lks_communicator *both = NULL;
    ASSERT_FAILS(ON(on, communicator_open, (int32_t[]){0, 1}, 2, &both), LKS_UNSUPPORTED,
                 "different processes share a GPU");
}

START_TEST(processes_need_a_gpu_or_a_host_id_each)
{
    run_as_processes(NULL, sum_between_processes);
    simulate("devices=1");
    run_as_processes(NULL, share_between_processes);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, data_arrives, 0, 12);
    tcase_add_test(tests, misuse_is_refused_and_the_device_goes_on);
    tcase_add_test(tests, ranks_that_share_a_gpu_notice_a_mismatch);
    tcase_add_test(tests, processes_need_a_gpu_or_a_host_id_each);
}
