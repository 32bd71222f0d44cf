/* The rules of lks_host. Most tests run twice: on threads, and on processes (PORT-42). */
#include "allocation.h"
#include "fail.h"
#include "sizes.h"
#include "testing.h"
#include "wires.h"

#include <lockstep/runtime.h>
#include <time.h>

typedef struct transport {
    lks_status (*run)(int32_t ranks, lks_rank_function function, void *context, lks_error *error);
    int32_t many;
    const char *unequal_gather;
} transport;

static const transport transports[] = {{lks_run_threads, 64, "3 bytes on rank 0, but 4 on rank 2"},
                                       {run_on_wires, 13, "an all-gather's sizes differ: rank "}};

static void run_ok(int way, int32_t ranks, lks_rank_function function, void *context)
{
    lks_error error;
    ASSERT_OK(transports[way].run(ranks, function, context, &error));
}

static lks_status send_to(const lks_host *host, int32_t peer, uint32_t lane, int64_t value,
                          lks_error *error)
{
    const lks_parcel parcel = {.peer = peer, .lane = lane, .bytes = sizeof value, .from = &value};
    return host->exchange(host->context, &parcel, 1, error);
}

static lks_parcel receipt(int32_t peer, uint32_t lane, int64_t *value)
{
    return (lks_parcel){.peer = peer, .lane = lane, .bytes = sizeof *value, .to = value};
}

static lks_status receive_from(const lks_host *host, int32_t peer, lks_error *error)
{
    int64_t value = 0;
    const lks_parcel parcel = receipt(peer, 0, &value);
    return host->exchange(host->context, &parcel, 1, error);
}

static lks_status barrier(const lks_host *host, lks_error *error)
{
    return host->all_gather(host->context, NULL, 0, NULL, error);
}

/* ---- All-gather ---- */

static lks_status gather_rounds(const lks_host *host, void *context, lks_error *error)
{
    if (context)
        ck_assert(host->local_rank == host->rank && host->local_ranks == host->ranks);
    for (int32_t round = 0; round < 20; round++) {
        int32_t all[64];
        const int32_t mine = 100 * round + host->rank;
        LKS_TRY(host->all_gather(host->context, &mine, sizeof mine, all, error));
        for (int32_t rank = 0; rank < host->ranks; rank++) {
            if (all[rank] != 100 * round + rank)
                return lks_fail(error, LKS_FAILED, "round %d has %d", round, all[rank]);
        }
    }
    return barrier(host, error);
}

static lks_status gather_unequal(const lks_host *host, void *context, lks_error *error)
{
    (void)context;
    char all[16];
    return host->all_gather(host->context, "abcd", host->rank == 2 ? 4 : 3, all, error);
}

/* PORT-25 */
START_TEST(all_gather_gives_every_rank_all_bytes)
{
    lks_error error;
    run_ok(_i, 1, gather_rounds, NULL);
    run_ok(_i, transports[_i].many, gather_rounds, _i ? NULL : "on one machine");
    ASSERT_FAILS(transports[_i].run(3, gather_unequal, NULL, &error), LKS_BAD_INPUT,
                 transports[_i].unequal_gather);
}
END_TEST

/* ---- Exchange ---- */

static lks_status pair_up(const lks_host *host, void *context, lks_error *error)
{
    (void)context;
    const int64_t sent[] = {10 + host->rank, 20 + host->rank, 30 + host->rank};
    int64_t got[3] = {0};
    const int32_t next = (host->rank + 1) % host->ranks;
    const int32_t previous = (host->rank + host->ranks - 1) % host->ranks;
    const lks_parcel parcels[] = {{.peer = next, .lane = 1, .bytes = 8, .from = &sent[0]},
                                  {.peer = next, .lane = 2, .bytes = 8, .from = &sent[1]},
                                  {.peer = next, .lane = 1, .bytes = 8, .from = &sent[2]},
                                  receipt(previous, 2, &got[1]),
                                  receipt(previous, 1, &got[0]),
                                  receipt(previous, 1, &got[2])};
    LKS_TRY(host->exchange(host->context, parcels, LKS_COUNT(parcels), error));
    if (got[0] != 10 + previous || got[1] != 20 + previous || got[2] != 30 + previous)
        return lks_fail(error, LKS_FAILED, "messages were swapped");
    return host->exchange(host->context, NULL, 0, error);
}

/* Rank 0's first parcel can finish only after its second has. */
static lks_status relay(const lks_host *host, void *context, lks_error *error)
{
    (void)context;
    if (host->rank == 0) {
        int64_t got[2] = {0};
        const lks_parcel parcels[] = {receipt(2, 0, &got[0]), receipt(1, 0, &got[1])};
        LKS_TRY(host->exchange(host->context, parcels, 2, error));
        ck_assert(got[0] == 2 && got[1] == 1);
        return LKS_OK;
    }
    if (host->rank == 2)
        LKS_TRY(receive_from(host, 1, error));
    LKS_TRY(send_to(host, 0, 0, host->rank, error));
    return host->rank == 1 ? send_to(host, 2, 0, 0, error) : LKS_OK;
}

/* PORT-26 */
START_TEST(parcels_pair_up_by_lane_and_advance_independently)
{
    run_ok(_i, 1, pair_up, NULL);
    run_ok(_i, 2, pair_up, NULL);
    run_ok(_i, transports[_i].many, pair_up, NULL);
    run_ok(_i, 3, relay, NULL);
}
END_TEST

static void append_digit(void *to, const void *from, uint64_t bytes)
{
    ck_assert_uint_eq(bytes, 8);
    *(int64_t *)to = *(int64_t *)to * 10 + *(const int64_t *)from;
}

/* Rank 1 sends only once all of rank 2's parcels are posted. */
static lks_status combine_digits(const lks_host *host, void *context, lks_error *error)
{
    (void)context;
    int64_t values[3] = {0};
    if (host->rank == 1) {
        LKS_TRY(receive_from(host, 2, error));
        return send_to(host, 0, 0, 1, error);
    }
    if (host->rank == 2) {
        const int64_t digits[] = {2, 7, 8};
        const lks_parcel parcels[] = {{.peer = 0, .bytes = 8, .from = &digits[0]},
                                      {.peer = 0, .bytes = 8, .from = &digits[1]},
                                      {.peer = 0, .lane = 5, .bytes = 8, .from = &digits[2]},
                                      {.peer = 1, .bytes = 8, .from = &digits[2]}};
        return host->exchange(host->context, parcels, LKS_COUNT(parcels), error);
    }
    lks_parcel parcels[] = {receipt(1, 0, &values[0]), receipt(2, 0, &values[0]),
                            receipt(2, 0, &values[1]), receipt(2, 5, &values[2])};
    parcels[0].combine = parcels[1].combine = append_digit;
    LKS_TRY(host->exchange(host->context, parcels, LKS_COUNT(parcels), error));
    ck_assert(values[0] == 12 && values[1] == 7 && values[2] == 8);
    return LKS_OK;
}

/* PORT-26 */
START_TEST(combining_receives_keep_their_listed_order)
{
    for (int round = 0; round < 50; round++)
        run_ok(_i, 3, combine_digits, NULL);
}
END_TEST

static lks_status malformed(const lks_host *host, void *context, lks_error *failure)
{
    (void)context, (void)failure;
    lks_error error;
    int64_t value = 0;
    ASSERT_FAILS(send_to(host, 2, 0, 0, &error), LKS_BAD_INPUT, "names rank 2, of 2");
    ASSERT_FAILS(send_to(host, -1, 0, 0, &error), LKS_BAD_INPUT, "names rank -1");
    ASSERT_FAILS(send_to(host, host->rank, 0, 0, &error), LKS_BAD_INPUT, "both its ends");
    lks_parcel parcel = receipt(1 - host->rank, 0, &value);
    parcel.from = &value;
    ASSERT_FAILS(host->exchange(host->context, &parcel, 1, &error), LKS_BAD_INPUT, "one of");
    parcel = (lks_parcel){.peer = 0, .bytes = 4, .to = &value};
    ASSERT_FAILS(host->rank ? host->exchange(host->context, &parcel, 1, &error)
                            : send_to(host, 1, 0, -1, &error),
                 LKS_BAD_INPUT, "rank 0 sends 8 bytes, but rank 1 expects 4");
    ck_assert_int_eq(value, 0);
    return LKS_OK;
}

/* PORT-26 */
START_TEST(malformed_parcels_are_refused_at_both_ends)
{
    run_ok(_i, 2, malformed, NULL);
}
END_TEST

/* ---- Failure ---- */

static lks_status one_fails(const lks_host *host, void *context, lks_error *failure)
{
    (void)context;
    lks_error error;
    LKS_TRY(barrier(host, failure));
    if (host->rank == host->ranks - 1)
        return lks_fail(failure, LKS_IO_ERROR, "the disk is full");
    if (host->rank % 3 == 0)
        ASSERT_FAILS(barrier(host, &error), LKS_ABORTED, "aborted");
    if (host->rank % 3 == 1)
        ASSERT_FAILS(send_to(host, 0, 0, 1, &error), LKS_ABORTED, "aborted");
    ck_assert_int_eq(receive_from(host, host->ranks - 1, failure), LKS_ABORTED);
    ck_assert(host->aborted(host->context));
    return LKS_ABORTED;
}

/* PORT-27, PORT-28 */
START_TEST(a_failure_stops_every_rank_and_is_named)
{
    lks_error error;
    ASSERT_FAILS(transports[_i].run(13, one_fails, NULL, &error), LKS_IO_ERROR, "");
    ck_assert_str_eq(error.message, "rank 12: the disk is full");
    ASSERT_FAILS(transports[_i].run(1, one_fails, NULL, &error), LKS_IO_ERROR, "");
    ck_assert_str_eq(error.message, "the disk is full");
}
END_TEST

START_TEST(a_process_has_only_so_many_threads)
{
    lks_error error;
    ASSERT_FAILS(lks_run_threads(0, one_fails, NULL, &error), LKS_BAD_INPUT, "0 ranks");
    ASSERT_FAILS(lks_run_threads(1 << 20, one_fails, NULL, &error), LKS_BAD_INPUT, "1 to 4096");
}
END_TEST

typedef struct verdict {
    lks_status status;
    const char *text;
} verdict;

/* Rank 1 aborts, and then one rank returns. */
typedef struct ending {
    verdict aborted;
    int32_t rank;
    verdict returned, result;
} ending;

static const ending endings[] = {
    {{LKS_IO_ERROR, "first"}, 0, {LKS_FAILED, "first too"}, {LKS_IO_ERROR, "rank 1: first"}},
    {{LKS_IO_ERROR, "first"}, 1, {LKS_FAILED, "second"}, {LKS_IO_ERROR, "rank 1: first"}},
    {{LKS_FAILED, "first"}, 1, {LKS_FAILED, "0F1: first"}, {LKS_FAILED, "rank 1: 0F1: first"}},
    {{LKS_ABORTED, "stopped"}, 0, {LKS_NO_MEMORY, "real"}, {LKS_NO_MEMORY, "rank 0: real"}},
    {{LKS_ABORTED, "stopped"}, 0, {LKS_ABORTED, "too"}, {LKS_ABORTED, "rank 1: stopped"}},
    {{LKS_OK, NULL}, 0, {LKS_OK, ""}, {LKS_FAILED, "rank 1: no cause was given"}},
};

static lks_status end_so(const lks_host *host, void *context, lks_error *error)
{
    const ending *end = context;
    if (host->rank == 1)
        host->abort(host->context, end->aborted.status, end->aborted.text);
    else
        ck_assert_int_eq(barrier(host, error), LKS_ABORTED);
    if (host->rank != end->rank)
        return LKS_OK;
    return lks_fail(error, end->returned.status, "%s", end->returned.text);
}

/* PORT-28 */
START_TEST(the_first_real_cause_is_the_result)
{
    lks_error error;
    ending end = endings[_i / 2];
    ck_assert_int_eq(transports[_i % 2].run(2, end_so, &end, &error), end.result.status);
    ck_assert_str_eq(error.message, end.result.text);
}
END_TEST

static lks_status leave_early(const lks_host *host, void *context, lks_error *error)
{
    if (host->rank == 0)
        return LKS_OK;
    const int way = *(int *)context;
    return way == 0   ? barrier(host, error)
           : way == 1 ? send_to(host, 0, 0, 1, error)
                      : receive_from(host, 0, error);
}

/* PORT-29 */
START_TEST(waiting_for_a_finished_rank_is_an_error)
{
    lks_error error;
    for (int way = 0; way < 3; way++)
        ASSERT_FAILS(transports[_i].run(2, leave_early, &way, &error), LKS_FAILED,
                     "rank 1: waits for rank 0, which has finished");
}
END_TEST

typedef struct slow_reader {
    const lks_host *host;
    bool finished;
} slow_reader;

static void abort_and_linger(void *to, const void *from, uint64_t bytes)
{
    (void)from, (void)bytes;
    slow_reader *reader = to;
    reader->host->abort(reader->host->context, LKS_FAILED, "in mid-copy");
    nanosleep(&(struct timespec){.tv_nsec = 20 * 1000 * 1000}, NULL);
    reader->finished = true;
}

static lks_status abort_in_copy(const lks_host *host, void *context, lks_error *error)
{
    slow_reader *reader = context;
    if (host->rank == 1) {
        reader->host = host;
        const lks_parcel parcel = {.bytes = 8, .to = reader, .combine = abort_and_linger};
        return host->exchange(host->context, &parcel, 1, error);
    }
    const int64_t value = 0;
    const lks_parcel parcels[] = {{.peer = 1, .bytes = 8, .from = &value},
                                  {.peer = 1, .bytes = 8, .from = &value}};
    const lks_status status = host->exchange(host->context, parcels, 2, error);
    ck_assert(reader->finished);
    return status;
}

/* PORT-27 */
START_TEST(an_aborted_sender_outlasts_its_reader)
{
    lks_error error;
    slow_reader reader = {0};
    ASSERT_FAILS(lks_run_threads(2, abort_in_copy, &reader, &error), LKS_FAILED, "in mid-copy");
}
END_TEST

static lks_status run_ring(void *context, lks_error *error)
{
    return lks_run_threads(3, pair_up, context, error);
}

START_TEST(each_allocation_may_fail)
{
    fail_each_allocation(run_ring, NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, all_gather_gives_every_rank_all_bytes, 0, 2);
    tcase_add_loop_test(tests, parcels_pair_up_by_lane_and_advance_independently, 0, 2);
    tcase_add_loop_test(tests, combining_receives_keep_their_listed_order, 0, 2);
    tcase_add_loop_test(tests, malformed_parcels_are_refused_at_both_ends, 0, 2);
    tcase_add_loop_test(tests, a_failure_stops_every_rank_and_is_named, 0, 2);
    tcase_add_loop_test(tests, the_first_real_cause_is_the_result, 0, 2 * LKS_COUNT(endings));
    tcase_add_loop_test(tests, waiting_for_a_finished_rank_is_an_error, 0, 2);
    tcase_add_test(tests, a_process_has_only_so_many_threads);
    tcase_add_test(tests, an_aborted_sender_outlasts_its_reader);
    tcase_add_test(tests, each_allocation_may_fail);
}
