/* Results that exclude single cases from their claim (CNF-20). */
#include "program.h"
#include "testing.h"

#include <lockstep/version.h>

#define KEPT "schedules/tables/gpipe-p2-v1-m2"
#define MISSING "schedules/tables/gpipe-p2-v1-m3"
#define BOTH "--filter " KEPT " --filter " MISSING

static outcome judge(const char *excluded, const char *selection)
{
    ck_assert_int_eq(run_lockstep("fixtures export cases --filter " KEPT).status, 0);
    const outcome written = run_shell("echo '{\"format\": 1, \"spec\": \"" LKS_SPEC_VERSION "\", "
                                      "\"excluded\": %s}' >cases/expected/results.json",
                                      excluded);
    ck_assert_int_eq(written.status, 0);
    return run_lockstep("conform --results cases/expected %s", selection);
}

START_TEST(an_excluded_case_is_reported_and_not_passed)
{
    const char *excluded = "{\"" MISSING "\": \"three is too many\"}";
    const outcome lines = judge(excluded, BOTH " --json");
    ck_assert_int_eq(lines.status, 0);
    ck_assert_ptr_nonnull(
        strstr(lines.out, "\"not_applicable\", \"message\": \"three is too many\""));
    ck_assert_ptr_nonnull(strstr(lines.out, "\"passed\": 1, \"failed\": 0"));
    ck_assert_ptr_nonnull(strstr(judge(excluded, BOTH).out, "excludes by name, uncertified: 1."));
    ck_assert_int_eq(judge(excluded, "--filter " MISSING).status, 1);
}
END_TEST

START_TEST(only_a_whole_name_excludes)
{
    const outcome result = judge("{\"schedules/tables\": \"no\", \"*\": \"no\"}", BOTH);
    ck_assert_int_eq(result.status, 1);
    ck_assert_ptr_nonnull(strstr(result.out, "FAILED " MISSING));
    ck_assert_ptr_null(strstr(result.out, "excludes"));
}
END_TEST

START_TEST(an_exclusion_needs_a_reason)
{
    assert_refused(judge("[\"" MISSING "\"]", BOTH), "a reason for each");
    assert_refused(judge("{\"" MISSING "\": \"\"}", BOTH), "a reason for each");
    assert_refused(judge("{\"" MISSING "\": true}", BOTH), "a reason for each");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, an_excluded_case_is_reported_and_not_passed);
    tcase_add_test(tests, only_a_whole_name_excludes);
    tcase_add_test(tests, an_exclusion_needs_a_reason);
}
