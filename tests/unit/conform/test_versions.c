/* Earlier versions of the suite, and the cost of cases. */
#include "flawed.h"

/* Release 0.1.0 made it: a few lines of its fixtures, and its export's expected results. */
#define RELEASED LKS_SOURCE_DIR "/tests/unit/conform/released"
#define TABLE "'kind':'schedule','profiles':['any'],'question':'table','schedule':'gpipe'"

/* CNF-24 */
START_TEST(fixtures_and_results_of_1_0_are_judged_as_1_0)
{
    lks_conform_options options = options_for(NULL);
    options.fixtures = RELEASED "/fixtures";
    options.results = _i ? RELEASED "/results" : NULL;
    lks_report *report = must_report(options);
    ck_assert(report->total.conformant && report->complete);
    ck_assert_uint_eq(report->total.count[LKS_PASSED], 6);
    ck_assert_str_eq(report->spec, "1.0");
    lks_report_free(report);
}
END_TEST

/* CNF-24, CNF-4: the count is that of release 0.1.0, so a new case must say that it is new. */
START_TEST(todays_fixtures_still_hold_the_suite_of_1_0)
{
    lks_error error;
    lks_report *report = NULL;
    lks_conform_options options = options_for(NULL);
    options.results = RELEASED "/results";
    ASSERT_OK(lks_conform_list(&options, &report, &error));
    ck_assert_msg(report->result_count == 9317, "%zu runs lack \"since\"", report->result_count);
    lks_report_free(report);
    options = options_for("numerics/sum_squares/2x3x37-f32-ordinary");
    options.results = RELEASED "/results";
    report = must_report(options);
    ck_assert(report->total.conformant && strcmp(report->spec, "1.0") == 0);
    lks_report_free(report);
}
END_TEST

static size_t count_listed(lks_conform_options options)
{
    lks_error error;
    lks_report *report = NULL;
    ASSERT_OK(lks_conform_list(&options, &report, &error));
    const size_t count = report->result_count;
    lks_report_free(report);
    return count;
}

/* CNF-24 */
START_TEST(an_earlier_version_may_be_asked_for)
{
    lks_error error;
    lks_report *report = NULL;
    lks_conform_options options = options_for(NULL);
    options.fixtures = own_fixtures("{'name':'a'," TABLE "}\n{'name':'b','since':'1.1'," TABLE "}");
    ck_assert_uint_eq(count_listed(options), 2);
    options.spec = "1.0";
    ck_assert_uint_eq(count_listed(options), 1);
    options.spec = "9.9";
    ASSERT_FAILS(lks_conform_list(&options, &report, &error), LKS_BAD_INPUT, "has no spec 9.9");
    const char *add = "numerics/add/1x1x1-f32-tiny";
    ck_assert_int_eq(run_lockstep("fixtures export out --spec 1.0 --filter %s", add).status, 0);
    assert_holds(run_lockstep("conform --results out/expected --filter %s", add).out,
                 "Spec    1.0");
}
END_TEST

/* CNF-25 */
START_TEST(a_costly_case_may_be_left_out_and_gets_more_time)
{
    lks_conform_options options = flawed_options(HANGS, NULL);
    options.fixtures =
        some_fixtures("numerics/swiglu/2x3x37-f32-ordinary numerics/add/1x1x1-f32-tiny");
    ck_assert_int_eq(run_shell("sed -i '1s/{/{\"cost\":20000000000,/' own/chapter/*").status, 0);
    options.without_fast = true;
    options.max_cost = 20000000000;
    options.timeout_ms = 100;
    options.stop_at_first_failure = true;
    lks_report *report = must_report(options);
    assert_first(report, LKS_WRONG, "swiglu", "no answer within 0.5 s");
    lks_report_free(report);
    options.max_cost--;
    options.timeout_ms = 0;
    report = must_report(options);
    ck_assert(report->result_count == 1 && report->total.conformant && !report->complete);
    lks_report_free(report);
    ck_assert_str_eq(run_lockstep("conform --fixtures own --list --max-cost 0").out,
                     "numerics/add/1x1x1-f32-tiny\n");
    assert_holds(run_lockstep("conform --fixtures own --list --json --max-cost 2e10").out,
                 "\"cost\": 20000000000");
}
END_TEST

/* CNF-25 */
START_TEST(the_costly_cases_can_be_dealt_to_parts)
{
    own_fixtures("{'name':'a','cost':5," TABLE "}\n{'name':'b'," TABLE "}\n"
                 "{'name':'c','cost':5," TABLE "}\n{'name':'d','cost':6," TABLE "}");
    const char *costly = "conform --fixtures own --list --min-cost 5 --part";
    ck_assert_str_eq(run_lockstep("%s 1,2", costly).out, "a\nd\n");
    ck_assert_str_eq(run_lockstep("%s 2,2", costly).out, "c\n");
    assert_refused(run_lockstep("%s 3,2", costly), "such as 1,2");
    assert_refused(run_lockstep("%s 3", costly), "such as 1,2");
}
END_TEST

/* CNF-54 */
START_TEST(threads_are_for_a_port_alone)
{
    ck_assert_int_eq(run_lockstep("conform --quick --filter numerics/add --threads 3").status, 0);
    assert_refused(run_lockstep("conform --results . --threads 3"), "opens no port");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, threads_are_for_a_port_alone);
    tcase_add_test(tests, the_costly_cases_can_be_dealt_to_parts);
    tcase_add_loop_test(tests, fixtures_and_results_of_1_0_are_judged_as_1_0, 0, 2);
    tcase_add_test(tests, todays_fixtures_still_hold_the_suite_of_1_0);
    tcase_add_test(tests, an_earlier_version_may_be_asked_for);
    tcase_add_test(tests, a_costly_case_may_be_left_out_and_gets_more_time);
}
