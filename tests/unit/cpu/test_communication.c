#include "port_rig.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <stdlib.h>

/* ---- Collectives ---- */

/* The bits of element `index` on `rank`. Floats are small whole numbers, so any order sums them
 * exactly; integers are large, so their sums wrap. */
static uint64_t term(lks_type type, int32_t rank, int64_t index)
{
    uint64_t state = (uint64_t)rank * 1000003 + (uint64_t)index;
    const uint64_t bits = next_random(&state);
    return type == LKS_F32 ? bits % 1000 : bits;
}

static void store(void *values, lks_type type, int64_t index, uint64_t value)
{
    if (type == LKS_F32)
        ((float *)values)[index] = (float)value;
    else
        memcpy((char *)values + (uint64_t)index * lks_type_bytes(type), &value,
               lks_type_bytes(type));
}

static uint64_t expected(const rig *on, lks_collective kind, lks_type type, int64_t count,
                         int64_t index)
{
    if (kind == LKS_ALL_GATHER)
        return term(type, (int32_t)(index / count), index % count);
    uint64_t sum = 0;
    for (int32_t rank = 0; rank < on->host->ranks; rank++)
        sum += term(type, rank, index + (kind == LKS_REDUCE_SCATTER ? on->host->rank * count : 0));
    return sum;
}

/* The output lies between two poisoned elements, and all of it is compared. */
static void check_collective(rig *on, lks_communicator *all, lks_collective kind, lks_type type,
                             int64_t count, bool in_place)
{
    lks_error error;
    const int64_t inputs = count * (kind == LKS_REDUCE_SCATTER ? on->host->ranks : 1);
    const int64_t outputs = count * (kind == LKS_ALL_GATHER ? on->host->ranks : 1);
    const size_t bytes = (size_t)(lks_max(inputs, outputs) + 2) * 8;
    char *values = malloc(2 * bytes);
    ck_assert_ptr_nonnull(values);
    for (int64_t i = 0; i < inputs; i++)
        store(values, type, i, term(type, on->host->rank, i));
    const lks_operand padded = new_tensor(on, LKS_MEMORY_DEVICE, type, outputs + 2, "to");
    const lks_operand to = part_of(padded, 1, outputs, LKS_WRITE);
    const lks_operand from =
        in_place ? to : new_tensor(on, LKS_MEMORY_DEVICE, type, inputs, "from");
    write_tensor(on, from, values);
    ASSERT_OK(ON(on, collective, on->compute, all, kind, &from, &to));
    ASSERT_OK(finish(on, on->compute, &error));
    read_tensor(on, padded, values);
    char *wanted = memset(values + bytes, 0xFF, bytes);
    for (int64_t i = 0; i < outputs; i++)
        store(wanted, type, i + 1, expected(on, kind, type, count, i));
    ck_assert_msg(memcmp(values, wanted, lks_operand_span_bytes(&padded)) == 0,
                  "collective %d of %s[%d]", kind, lks_type_name(type), (int)count);
    free(values);
}

static void sweep_collectives(rig *on)
{
    static const int64_t counts[] = {0, 1, 2, 3, 7, 16, 33, 1025};
    static const lks_type sums[] = {LKS_F32, LKS_I32, LKS_I64};
    lks_communicator *all = join_all(on);
    for (size_t i = 0; i < LKS_COUNT(counts); i++) {
        for (lks_type type = LKS_F32; type <= LKS_U8; type++)
            check_collective(on, all, LKS_ALL_GATHER, type, counts[i], false);
        for (size_t j = 0; j < LKS_COUNT(sums); j++) {
            check_collective(on, all, LKS_REDUCE_SCATTER, sums[j], counts[i], false);
            check_collective(on, all, LKS_ALL_REDUCE, sums[j], counts[i], false);
            check_collective(on, all, LKS_ALL_REDUCE, sums[j], counts[i], true);
        }
    }
}

static void one_of_each(rig *on)
{
    lks_communicator *all = join_all(on);
    check_collective(on, all, LKS_ALL_GATHER, LKS_BF16, 3, false);
    check_collective(on, all, LKS_REDUCE_SCATTER, LKS_I64, 5, false);
    check_collective(on, all, LKS_ALL_REDUCE, LKS_F32, 100, true);
}

/* PORT-22, PORT-23 */
START_TEST(collectives_give_every_element_at_many_lengths)
{
    for (int32_t ranks = 1; ranks <= (long_run() ? 9 : 3); ranks++)
        run_on_cpu(ranks, "poison=1", sweep_collectives);
    run_on_cpu(64, "poison=1", one_of_each);
}
END_TEST

/* 2^24 + 1 + 1 loses both ones, and 1 + 1 + 2^24 keeps them. */
static void sum_in_order(rig *on)
{
    lks_error error;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 3, "x");
    for (int round = 0; round < 20; round++) {
        float sums[3];
        ASSERT_OK(fill(on, on->compute, x, on->host->rank == 2 ? 0x1p24F : 1, &error));
        ASSERT_OK(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &x, &x));
        ASSERT_OK(finish(on, on->compute, &error));
        read_tensor(on, x, sums);
        ck_assert(sums[0] == 0x1p24F + 2 && sums[1] == 0x1p24F + 2 && sums[2] == 0x1p24F);
    }
}

/* PORT-23 */
START_TEST(float_sums_do_not_depend_on_timing)
{
    run_on_cpu(3, "delay_seed=3", sum_in_order);
}
END_TEST

/* Rank 0's first collective is held up, while its second is free to start. */
static void use_two_streams(rig *on)
{
    lks_error error;
    sem_t gate;
    lks_communicator *all = join_all(on);
    const lks_operand both = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 2, "both");
    const lks_operand first = part_of(both, 0, 1, LKS_WRITE);
    const lks_operand second = part_of(both, 1, 1, LKS_WRITE);
    int32_t values[] = {1, 100};
    write_tensor(on, both, values);
    if (on->host->rank == 0)
        hold_stream(on, on->compute, &gate);
    ASSERT_OK(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &first, &first));
    ASSERT_OK(ON(on, collective, on->upload, all, LKS_ALL_REDUCE, &second, &second));
    ASSERT_OK(ON(on, event_record, on->upload, on->event));
    if (on->host->rank == 0) {
        ASSERT_FAILS(ON(on, event_wait, on->event, 20), LKS_TIMED_OUT, "upload");
        sem_post(&gate);
    }
    ASSERT_OK(ON(on, event_wait, on->event, FOREVER));
    read_tensor(on, both, values);
    ck_assert(values[0] == 2 && values[1] == 200);
}

/* PORT-20 */
START_TEST(a_communicator_pairs_work_in_the_order_of_issue)
{
    run_on_cpu(2, NULL, use_two_streams);
}
END_TEST

/* ---- Communicators and transfers ---- */

/* Ranks 0 and 2 form one communicator, 1 and 3 another, and 4 stays out. */
static void swap_within_halves(rig *on)
{
    lks_error error;
    const int32_t rank = on->host->rank;
    const int32_t half[] = {rank == 4 ? 4 : rank % 2, rank % 2 + 2};
    const int32_t peer = rank == 4 ? 0 : 1 - rank / 2;
    lks_communicator *group = NULL;
    ASSERT_OK(ON(on, communicator_open, half, rank == 4 ? 1 : 2, &group));
    ASSERT_OK(ON(on, warm_up, group, &peer, 1));
    int32_t values[] = {10 + rank, 20 + rank, 0, 0};
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 4, "x");
    write_tensor(on, x, values);
    const lks_transfer swap[] = {{peer, part_of(x, 0, 1, LKS_READ)},
                                 {peer, part_of(x, 1, 1, LKS_READ)},
                                 {peer, part_of(x, 2, 1, LKS_WRITE)},
                                 {peer, part_of(x, 3, 1, LKS_WRITE)}};
    ASSERT_OK(ON(on, transfer, on->compute, group, swap, 0));
    ASSERT_OK(ON(on, transfer, on->compute, group, swap, 4));
    ASSERT_OK(finish(on, on->compute, &error));
    read_tensor(on, x, values);
    ck_assert(values[2] == 10 + half[peer] && values[3] == 20 + half[peer]);
}

/* Rank 0's receive can finish only after its send has gone round the ring. */
static void pass_round(rig *on)
{
    lks_error error;
    const int32_t rank = on->host->rank;
    const int32_t ranks = on->host->ranks;
    lks_communicator *all = join_all(on);
    int32_t values[] = {rank + 42, 0};
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 2, "x");
    write_tensor(on, x, values);
    const lks_transfer hops[] = {{(rank + ranks - 1) % ranks, part_of(x, 1, 1, LKS_WRITE)},
                                 {(rank + 1) % ranks, part_of(x, rank > 0, 1, LKS_READ)}};
    ASSERT_OK(ON(on, transfer, on->compute, all, hops, rank == 0 ? 2 : 1));
    if (rank > 0)
        ASSERT_OK(ON(on, transfer, on->compute, all, &hops[1], 1));
    ASSERT_OK(finish(on, on->compute, &error));
    read_tensor(on, x, values);
    ck_assert_int_eq(values[1], 42);
}

/* PORT-18, PORT-19, PORT-21 */
START_TEST(transfers_pair_in_order_and_advance_independently)
{
    run_on_cpu(5, NULL, swap_within_halves);
    run_on_cpu(64, "delay_seed=1", pass_round);
}
END_TEST

static void list_badly(rig *on)
{
    lks_error error;
    lks_communicator *group = NULL;
    const int32_t rank = on->host->rank;
    const int32_t lists[][2] = {{1, 0}, {0, 0}, {-1, rank}, {rank, 2}};
    for (size_t i = 0; i < LKS_COUNT(lists); i++)
        ASSERT_FAILS(ON(on, communicator_open, lists[i], 2, &group), LKS_BAD_INPUT, "must ascend");
    ASSERT_FAILS(ON(on, communicator_open, &lists[0][rank], 1, &group), LKS_BAD_INPUT, "include");
    ASSERT_FAILS(ON(on, communicator_open, NULL, 0, &group), LKS_BAD_INPUT, "include");
    const int32_t both[] = {0, 1};
    if (rank == 0)
        ASSERT_OK(ON(on, communicator_open, both, 1, &group));
    else
        ASSERT_FAILS(ON(on, communicator_open, both, 2, &group), LKS_BAD_INPUT, "lists differ");
}

static void call_badly(rig *on)
{
    lks_error error;
    lks_communicator *all = join_all(on);
    lks_stream *stream = on->compute;
    ASSERT_FAILS(ON(on, warm_up, all, &(int32_t){2}, 1), LKS_BAD_INPUT, "peer 2 is not a place");
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 8, "x");
    const lks_operand low = part_of(x, 0, 4, LKS_READ);
    const lks_operand middle = part_of(x, 2, 4, LKS_WRITE);
    const lks_operand whole = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 8, "whole");
    const lks_operand half = new_tensor(on, LKS_MEMORY_DEVICE, LKS_BF16, 8, "half");
    const lks_operand bytes = new_tensor(on, LKS_MEMORY_DEVICE, LKS_U8, 8, "bytes");
    const lks_operand host = new_tensor(on, LKS_MEMORY_LOCKED, LKS_F32, 8, "host");
    const struct {
        lks_collective kind;
        const lks_operand *from, *to;
        const char *text;
    } collectives[] = {
        {9, &x, &x, "9 is not a collective"},
        {LKS_ALL_GATHER, &x, &x, "x, f32[8], does not fit x, f32[8]"},
        {LKS_ALL_REDUCE, &x, &whole, "does not fit whole, i32[8]"},
        {LKS_ALL_REDUCE, &half, &half, "sums are of f32, i32 or i64"},
        {LKS_ALL_REDUCE, &bytes, &bytes, "sums are of"},
        {LKS_ALL_GATHER, &low, &x, "overlaps"},
        {LKS_ALL_REDUCE, &low, &middle, "overlaps"},
        {LKS_ALL_REDUCE, &host, &x, "host may not be in locked memory"},
        {LKS_ALL_REDUCE, &x, &host, "host may not be in locked memory"},
    };
    for (size_t i = 0; i < LKS_COUNT(collectives); i++)
        ASSERT_FAILS(ON(on, collective, stream, all, collectives[i].kind, collectives[i].from,
                        collectives[i].to),
                     LKS_BAD_INPUT, collectives[i].text);
    const struct {
        lks_transfer group[2];
        const char *text;
    } transfers[] = {{{{0, low}, {-1, low}}, "peer -1"},
                     {{{0, low}, {0, host}}, "locked"},
                     {{{0, low}, {0, middle}}, "overlaps"},
                     {{{0, middle}, {0, low}}, "overlaps"},
                     {{{0, low}, {0, part_of(x, 4, 4, LKS_ACCUMULATE)}}, "LKS_READ to send"}};
    for (size_t i = 0; i < LKS_COUNT(transfers); i++)
        ASSERT_FAILS(ON(on, transfer, stream, all, transfers[i].group, 2), LKS_BAD_INPUT,
                     transfers[i].text);
    check_collective(on, all, LKS_ALL_REDUCE, LKS_I32, 5, true);
}

/* PORT-2, PORT-18, PORT-19, PORT-21, PORT-22 */
START_TEST(bad_calls_are_refused_and_change_nothing)
{
    run_on_cpu(2, NULL, list_badly);
    run_on_cpu(2, "poison=1", call_badly);
}
END_TEST

/* What rank 1 does, where rank 0 uses f32[4]. Kind 0 is a transfer. */
typedef struct mismatch {
    lks_collective kinds[2];
    lks_type type;
    int64_t count;
    const char *text;
} mismatch;

static const mismatch mismatches[] = {
    {{0, 0},
     LKS_F32,
     3,
     "transfer of x on stream compute: rank 0 sends 16 bytes, but rank 1 expects 12"},
    {{0, 0}, LKS_I32, 4, "transfer of i32[4] here, but transfer of f32[4] on rank 0"},
    {{0, 0}, LKS_BF16, 8, "bf16[8]"},
    {{LKS_ALL_REDUCE, LKS_ALL_REDUCE}, LKS_I32, 4, "all_reduce of i32[4]"},
    {{LKS_ALL_REDUCE, LKS_ALL_REDUCE}, LKS_F32, 6, "bytes, but rank"},
    {{LKS_ALL_REDUCE, LKS_REDUCE_SCATTER}, LKS_F32, 4, "reduce_scatter of f32[4]"},
};

static void disagree(rig *on)
{
    lks_error error;
    const mismatch *wrong = on->context;
    const int32_t rank = on->host->rank;
    const lks_collective kind = wrong->kinds[rank];
    const lks_type type = rank ? wrong->type : LKS_F32;
    const int64_t count = rank ? wrong->count : 4;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, type, count, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, type,
                                     kind == LKS_REDUCE_SCATTER ? count / 2 : count, "y");
    const lks_transfer one = {1 - rank, part_of(x, 0, count, rank ? LKS_WRITE : LKS_READ)};
    ASSERT_OK(kind ? ON(on, collective, on->compute, all, kind, &x, &y)
                   : ON(on, transfer, on->compute, all, &one, 1));
    const lks_status status = finish(on, on->compute, &error);
    ck_assert(rank == 0 || status != LKS_OK);
}

/* PORT-24 */
START_TEST(ends_that_disagree_fail_the_job)
{
    lks_error error;
    mismatch wrong = mismatches[_i];
    lks_port *port = open_cpu(1, "poison=1");
    ASSERT_FAILS(run_rigs(port, 2, disagree, &wrong, &error), LKS_BAD_INPUT, wrong.text);
    lks_port_close(port);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, collectives_give_every_element_at_many_lengths);
    tcase_add_test(tests, float_sums_do_not_depend_on_timing);
    tcase_add_test(tests, a_communicator_pairs_work_in_the_order_of_issue);
    tcase_add_test(tests, transfers_pair_in_order_and_advance_independently);
    tcase_add_test(tests, bad_calls_are_refused_and_change_nothing);
    tcase_add_loop_test(tests, ends_that_disagree_fail_the_job, 0, LKS_COUNT(mismatches));
}
