/* The conformance suite on processes, which here are on wires in memory. */
#include "allocation.h"
#include "process_group.h"
#include "sizes.h"
#include "testing.h"
#include "wires.h"

/* An lks_mpi is a link and nothing more. */
static lks_mpi *mpi_of(lks_link *link)
{
    return (lks_mpi *)link;
}

static lks_conform_options options_for(const char *const *filters, size_t count)
{
    return (lks_conform_options){.size = sizeof(lks_conform_options),
                                 .fixtures = LKS_SOURCE_DIR "/fixtures",
                                 .quick = true,
                                 .max_cost = 1, /* only the small cases */
                                 .filters = {filters, count}};
}

static lks_status run_some_of_each_kind(lks_link *link, void *context, lks_error *error)
{
    (void)context;
    const char *const filters[] = {"port", "numerics/add", "initialisation", "sharding"};
    const lks_conform_options options = options_for(filters, LKS_COUNT(filters));
    lks_report *report = NULL;
    LKS_TRY(lks_conform_run_mpi(mpi_of(link), &options, &report, error));
    size_t shared = 0;
    for (const lks_case_result *result = report->results;
         result < report->results + report->result_count; result++) {
        const bool fits = result->ranks <= 3 || strcmp(result->chapter, "sharding") == 0;
        ck_assert_msg(result->verdict == (fits ? LKS_PASSED : LKS_SKIPPED), "%s: %s", result->name,
                      result->message);
        shared += fits && result->ranks > 1 && strcmp(result->chapter, "port") == 0;
    }
    ck_assert(shared > 0 && report->total.count[LKS_SKIPPED] > 0);
    ck_assert(strstr(report->proves, "ranks were processes"));
    lks_report_free(report);
    return LKS_OK;
}

/* CNF-23 */
START_TEST(every_process_gets_the_verdicts)
{
    lks_error error;
    ASSERT_OK(run_processes(3, run_some_of_each_kind, NULL, &error));
}
END_TEST

static const struct {
    lks_conform_options rank_1;
    const char *complaint;
} odd_ones[] = {{{.fixtures = "nowhere"}, "rank 1: cannot open nowhere/suite.json"},
                {{.without_fast = true}, "rank 1 would run other cases"},
                {{.results = "."}, "rank 1: results are judged by one process"},
                {{.port = "nowhere.so"}, "on rank 1: there is no port"},
                {{.port = LKS_BINARY_DIR "/ports/sample_fast.so"}, "the port of rank 1 (sample"}};

static lks_status start_with_one_odd(lks_link *link, void *rank_1, lks_error *error)
{
    const char *const filter = "numerics/add";
    const lks_conform_options *odd = rank_1;
    lks_conform_options options = options_for(&filter, 1);
    if (link->wire.rank == 1) {
        options.fixtures = odd->fixtures ? odd->fixtures : options.fixtures;
        options.without_fast = odd->without_fast;
        options.results = odd->results;
        options.port = odd->port;
    }
    lks_report *report = NULL;
    const lks_status status = lks_conform_run_mpi(mpi_of(link), &options, &report, error);
    ck_assert_ptr_null(report);
    return status;
}

/* CNF-23 */
START_TEST(processes_that_differ_are_refused)
{
    lks_error error;
    lks_conform_options odd = odd_ones[_i].rank_1;
    ck_assert_int_ne(run_processes(2, start_with_one_odd, &odd, &error), LKS_OK);
    ck_assert_msg(strstr(error.message, odd_ones[_i].complaint), "%s", error.message);
}
END_TEST

static lks_status do_nothing(const lks_host *host, void *context, lks_error *error)
{
    (void)host, (void)context, (void)error;
    return LKS_OK;
}

/* Rank 1 never comes to a run of `*ranks`. Gives the case's cause as the error. */
static lks_status lose_rank_1(lks_link *link, void *ranks, lks_error *error)
{
    lks_process_group processes = {.mpi = mpi_of(link)};
    lks_answer answer = {.verdict = LKS_WRONG, .cause = {"no inputs"}};
    lks_status status = lks_process_group_start(&processes, &(lks_suite){0}, LKS_OK, error);
    if (status == LKS_OK && link->wire.rank != 1)
        (void)lks_target_run(&(lks_target){.processes = &processes}, *(int32_t *)ranks, do_nothing,
                             NULL, NULL, &answer.cause);
    if (status == LKS_OK)
        status = lks_process_group_agree(&processes, &answer, error);
    if (status == LKS_OK)
        *error = answer.cause;
    lks_process_group_free(&processes);
    return status == LKS_OK ? LKS_REJECTED : status;
}

static lks_status lose_rank_1_quietly(void *context, lks_error *error)
{
    (void)context;
    const lks_status status = run_processes(2, lose_rank_1, &(int32_t){2}, error);
    return status == LKS_REJECTED ? LKS_OK : status;
}

/* CNF-23 */
START_TEST(nobody_waits_for_a_process_that_fails_before_its_rank_starts)
{
    lks_error error;
    ASSERT_FAILS(run_processes(3, lose_rank_1, &(int32_t){3}, &error), LKS_REJECTED,
                 "rank 1 did not start: no inputs");
    ASSERT_FAILS(run_processes(3, lose_rank_1, &(int32_t){1}, &error), LKS_REJECTED,
                 "layout has 1 ranks, not 2");
    fail_each_allocation(lose_rank_1_quietly, NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_process_gets_the_verdicts);
    tcase_add_loop_test(tests, processes_that_differ_are_refused, 0, LKS_COUNT(odd_ones));
    tcase_add_test(tests, nobody_waits_for_a_process_that_fails_before_its_rank_starts);
}
