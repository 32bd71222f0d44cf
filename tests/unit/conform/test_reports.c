/* Reports, and the commands that print them. */
#include "flawed.h"
#include "sizes.h"
#include "suite.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#define SWIGLU "numerics/swiglu/2x3x37-f32-ordinary"
#define PAIR "port/transfers/exchange-f32-37"
#define ESCAPED "&#60;script&#62;&#38;&#34;&#39;?[31m?\xc3\xa9"

/* Writes both files, and gives the page. */
static const char *write_reports(lks_conform_options options)
{
    lks_error error;
    lks_report *report = must_report(options);
    ASSERT_OK(lks_report_write_junit(report, scratch_path("r.xml"), &error));
    ASSERT_OK(lks_report_write_html(report, scratch_path("r.html"), &error));
    ck_assert_int_ne(lks_report_write_html(report, scratch_path("no/r.html"), &error), LKS_OK);
    lks_report_free(report);
    return file_contents(scratch_path("r.html"), NULL);
}

/* CNF-21, CNF-17 */
START_TEST(what_a_port_says_stays_text)
{
    lks_conform_options options = flawed_options(MISREPORTS, NULL);
    options.fixtures = some_fixtures(SWIGLU " " PAIR " schedules/verdicts/deadlock");
    options.max_ranks = 1;
    const char *page = write_reports(options), *junit = file_contents(scratch_path("r.xml"), NULL);
    for (int i = 0; i < 2; i++) {
        const char *text = i ? junit : page;
        assert_holds(text, "name " ESCAPED);
        assert_holds(text, "device " ESCAPED);
        assert_holds(text, "launch: error " ESCAPED);
        assert_holds(text, "--filter " SWIGLU);
        assert_holds(text, "more ranks than --max-ranks allows");
        ck_assert(!strstr(text, "<script") && !strstr(text, "http"));
    }
    assert_holds(junit, "tests=\"4\" failures=\"2\" errors=\"0\" skipped=\"1\"");
    assert_holds(page, "<span class=\"bad\">not conformant");
    assert_holds(page, "<dt>Specification</dt><dd>" LKS_SPEC_VERSION);
    assert_holds(page, "certifies the port on the port cases");
}
END_TEST

/* CNF-18 */
START_TEST(what_a_port_prints_goes_to_standard_error)
{
    ck_assert(freopen(scratch_path("out"), "w", stdout) &&
              freopen(scratch_path("err"), "w", stderr));
    (void)fputs("pending", stdout);
    lks_report_free(must_report(flawed_options(MISREPORTS, PAIR)));
    ck_assert_str_eq(file_contents(scratch_path("out"), NULL), "pending");
    assert_holds(file_contents(scratch_path("err"), NULL), "chatter");
}
END_TEST

/* CNF-21 */
START_TEST(only_printable_utf8_survives)
{
    static const char *const texts[][2] = {
        {"a\xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82", "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x99\x82"},
        {"\t\x7f\xc2\x9b", "????"},             /* controls */
        {"\xc0\xbc\xe0\x80\xbc", "?????"},      /* overlong */
        {"\xed\xa0\x80\xef\xbf\xbe", "??????"}, /* a surrogate, and U+FFFE */
        {"\xf4\x90\x80\x80\xff", "?????"},
        {"\xe2\x82", "??"}};
    lks_suite suite = {0};
    for (size_t i = 0; i < LKS_COUNT(texts); i++)
        ck_assert_str_eq(lks_suite_text(&suite, texts[i][0]), texts[i][1]);
    lks_pool_free(&suite.pool);
    ck_assert_str_eq(lks_verdict_name(LKS_VERDICTS), "unknown");
    ck_assert_str_eq(lks_case_profile_name(LKS_CASE_PROFILES), "unknown");
}
END_TEST

/* CNF-21 */
START_TEST(a_page_gives_each_verdict_and_stays_short)
{
    const char *page = write_reports(flawed_options(IS_FAST_F32_ONLY, SWIGLU));
    assert_holds(page, "flawed: <span class=\"good\">conformant");
    assert_holds(page, ">not applicable<");
    assert_holds(page, "a selection only");
    assert_holds(write_reports(flawed_options(DECLINES, SWIGLU)), "<dt>Fell back</dt><dd>swiglu");
    page = write_reports(flawed_options(HAS_ANOTHER_VERSION, "numerics/linear"));
    assert_holds(page, "more in the same sections");
    ck_assert_uint_lt(strlen(page), 10000);
}
END_TEST

/* Every line must be an object. The caller releases the list. */
static json_t *lines_of(outcome result)
{
    json_t *lines = json_array();
    for (const char *at = result.out; *at; at += strcspn(at, "\n") + 1) {
        json_t *line = json_loadb(at, strcspn(at, "\n"), 0, NULL);
        ck_assert_msg(json_is_object(line), "%s", at);
        json_array_append_new(lines, line);
    }
    return lines;
}

/* CNF-22, CNF-15, CNF-16 */
START_TEST(json_ends_with_the_verdict_and_the_status_follows_it)
{
    some_fixtures(SWIGLU " " PAIR);
    static const struct {
        const char *flags, *ending;
        int status;
        size_t lines;
    } runs[] = {
        {"",
         "\"passed\": 3, \"failed\": 0, \"skipped\": 0, \"not_applicable\": 0, \"complete\": true, "
         "\"conformant\": true}\n",
         0, 9},
        {"--quick --numerics fast --in-process",
         "\"passed\": 2, \"failed\": 0, \"skipped\": 0, \"not_applicable\": 0, \"complete\": "
         "false, \"conformant\": true}\n",
         0, 7},
        {"--max-ranks 1 --transport threads",
         "\"skipped\": 1, \"not_applicable\": 0, \"complete\": true, \"conformant\": false}\n", 1,
         9},
        {"--filter nothing", "\"complete\": false, \"conformant\": false}\n", 1, 3},
        {"--results .", "\"passed\": 0, \"failed\": 3,", 1, 9},
        {"--list", "\"tests\": \"port\", \"rules\": \"PORT-21, PORT-19\", \"ranks\": 2}\n", 0, 3}};
    for (size_t i = 0; i < LKS_COUNT(runs); i++) {
        const outcome result = run_lockstep("conform --fixtures own --json %s", runs[i].flags);
        json_t *lines = lines_of(result);
        ck_assert_msg(result.status == runs[i].status, "%s: %s", runs[i].flags, result.err);
        ck_assert_uint_eq(json_array_size(lines), runs[i].lines);
        assert_holds(result.out, runs[i].ending);
        json_decref(lines);
    }
    ck_assert_str_eq(run_lockstep("conform --fixtures own --list").out, SWIGLU "\n" PAIR "\n");
    assert_holds(run_lockstep("--version").out, "spec " LKS_SPEC_VERSION);
}
END_TEST

/* CNF-7, CNF-19, CNF-20 */
START_TEST(the_replay_command_runs_the_failed_case_alone)
{
    assert_holds(
        run_lockstep("fixtures export \"it's here\" --filter 'numerics/swiglu/2x3x37-*'").out,
        "cases.jsonl lists");
    ck_assert_int_eq(run_shell("rm it*/expected/fast/" SWIGLU ".safetensors").status, 0);
    const outcome all =
        run_lockstep("conform --results \"it's here/expected\" --filter 'numerics/swiglu/2x3x37-*' "
                     "--timeout 5 --junit r.xml --html r.html");
    ck_assert_int_eq(all.status, 1);
    assert_holds(all.out, "FAILED " SWIGLU " (fast; NUM-38)");
    assert_holds(all.out, "Verdict: not conformant");
    assert_holds(file_contents(scratch_path("r.xml"), NULL), "failures=\"1\"");
    const char *replay = strstr(all.out, "replay: ") + strlen("replay: ");
    const outcome alone = run_shell("%.*s", (int)strcspn(replay, "\n"), replay);
    assert_holds(alone.out, "0 passed, 1 failed");
}
END_TEST

/* CNF-22, CNF-18 */
START_TEST(the_summary_lists_what_kept_a_port_from_conforming)
{
    some_fixtures(SWIGLU " " PAIR);
    assert_holds(run_lockstep("conform --fixtures own --port-option poison=1").out,
                 "Verdict: conformant\n");
    assert_holds(run_lockstep("conform --filter " PAIR " --max-ranks 1").out,
                 "1  it needs more ranks");
    assert_holds(
        run_lockstep("conform --filter " SWIGLU " --port " LKS_BINARY_DIR "/ports/sample_fast.so")
            .out,
        "1  not applicable");
    scratch_text("text.so", "not a library");
    outcome result =
        run_lockstep("conform --port text.so --port-option a=1 --filter numerics/fill");
    ck_assert_int_eq(result.status, 1);
    assert_holds(result.out, " conform --port text.so --port-option a=1 --numerics exact");
    ck_assert_ptr_null(strstr(strstr(result.out, "FAILED") + 1, "FAILED")); /* one cause, once */
    result = run_lockstep("conform --fixtures own --results . --stop-at-first-failure");
    assert_holds(result.out, "1 failed, 0 skipped, 0 fell back, 0 not applicable, 2 not run");
}
END_TEST

START_TEST(a_terminal_shows_progress)
{
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    ck_assert(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    ck_assert_int_eq(run_lockstep("conform --filter " SWIGLU " 2>%s", ptsname(terminal)).status, 0);
    char shown[256] = "";
    FILE *from = fdopen(terminal, "r");
    ck_assert_uint_gt(fread(shown, 1, sizeof shown - 1, from), 0);
    (void)fclose(from);
    assert_holds(shown, "100%  2 of 2  numerics/swiglu\r\033[K");
}
END_TEST

/* CNF-22 */
START_TEST(bad_input_is_refused)
{
    static const char *const commands[][2] = {
        {"conform --transport mpi --list", "leave out --transport"},
        {"conform --results . --port cpu", "opens no port"},
        {"conform --results . --port-option a=1", "opens no port"},
        {"conform --html no/r.html", "cannot write no/r.html"},
        {"conform --numerics quick", "exact"},
        {"conform --fixtures nowhere", "nowhere/suite.json"},
        {"conform --filter " SWIGLU " --port nowhere.so", "there is no port"},
        {"conform --filter " SWIGLU " --port-option colour=red", "no setting \"colour\""},
        {"conform --filter " SWIGLU " --port " LKS_BINARY_DIR
         "/ports/sample.so --port-option colour=red",
         "colour"},
        {"fixtures", "fixtures export DIR"},
        {"fixtures import x", "fixtures export DIR"},
        {"fixtures export x --port cpu", "--port"},
        {"fixtures export x --filter nothing", "no case is selected"}};
    for (size_t i = 0; i < LKS_COUNT(commands); i++)
        assert_refused(run_lockstep("%s", commands[i][0]), commands[i][1]);
    ck_assert_int_ne(run_lockstep("conform --filter " SWIGLU " --junit .").status, 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, what_a_port_says_stays_text);
    tcase_add_test(tests, what_a_port_prints_goes_to_standard_error);
    tcase_add_test(tests, only_printable_utf8_survives);
    tcase_add_test(tests, a_page_gives_each_verdict_and_stays_short);
    tcase_add_test(tests, json_ends_with_the_verdict_and_the_status_follows_it);
    tcase_add_test(tests, the_replay_command_runs_the_failed_case_alone);
    tcase_add_test(tests, the_summary_lists_what_kept_a_port_from_conforming);
    tcase_add_test(tests, a_terminal_shows_progress);
    tcase_add_test(tests, bad_input_is_refused);
}
