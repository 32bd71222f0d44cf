/* What a verdict leaves out: features, types and sizes that a port lacks; and failures on replay.
 */
#include "flawed.h"
#include "sizes.h"

#include <stdio.h>

#define FILL(name, count, more)                                                                    \
    "{'name':'chapter/topic/" name "','kind':'kernel','profiles':['exact'],'op':'fill'" more       \
    ",'operands':[{'name':'y','access':'write','shape':[" count "]}]}\n"

static const char *page_of(const lks_report *report, bool junit)
{
    lks_error error;
    ASSERT_OK((junit ? lks_report_write_junit : lks_report_write_html)(report, scratch_path("page"),
                                                                       &error));
    return file_contents(scratch_path("page"), NULL);
}

/* CNF-30, CNF-28: none of these cases has a digest. */
START_TEST(a_case_of_a_feature_that_is_not_declared_is_not_applicable)
{
    lks_conform_options options = flawed_options(DECLARES_TF32_ONLY, NULL);
    options.fixtures = own_fixtures(FILL("a", "3", ",'features':['tf32']")
                                        FILL("b", "3", ",'features':['fused']"));
    lks_report *report = must_report(options);
    assert_first(report, LKS_NOT_APPLICABLE, "/b", "a feature that is not declared: fused");
    ck_assert(report->total.conformant && report->complete && report->features == LKS_FEATURE_TF32);
    assert_holds(report->proves, "TF32 products are declared");
    assert_holds(page_of(report, false),
                 "declared</dt><dd>tf32</dd><dt>Features absent</dt><dd>fused");
    assert_holds(page_of(report, true), "\"absent_features\" value=\"fused");
    lks_report_free(report);

    assert_holds(run_lockstep("fixtures export out --fixtures own --feature tf32").out, "lists 1 ");
    assert_holds(run_lockstep("conform --fixtures own --results out/expected").out,
                 "Features declared: tf32; absent: fused");
    assert_holds(run_lockstep("conform --fixtures own --results out/expected --json").out,
                 "\"features\": [\"tf32\"], \"absent_features\": [\"fused\"");
    assert_refused(run_lockstep("fixtures export out --fixtures own"), "needs a --feature");
    assert_refused(run_lockstep("fixtures export out --feature fast"), "no feature \"fast\"");
    own_fixtures(FILL("a", "3", ",'features':['fuse']"));
    assert_refused(run_lockstep("conform --fixtures own"), "not a list of some of: tf32, fused");
}
END_TEST

/* CNF-30, CNF-24 */
START_TEST(a_port_of_bf16_alone_gets_only_what_a_bf16_run_launches)
{
    lks_conform_options options = flawed_options(IS_BF16_ONLY, NULL);
    options.fixtures = own_fixtures(FILL("a", "3", "") FILL("b", "3", ",'needs':'f32'"));
    options.spec = _i ? "1.0" : NULL;
    lks_report *report = must_report(options);
    ck_assert_int_eq(report->results[0].verdict, LKS_PASSED);
    ck_assert_int_eq(report->results[1].verdict, _i ? LKS_PASSED : LKS_NOT_APPLICABLE);
    lks_report_free(report);
}
END_TEST

/* CNF-26 */
START_TEST(a_small_device_is_certified_up_to_its_size)
{
    own_fixtures(FILL("small", "3", "") FILL("large", "20000000", ",'cost':80000000")
                     FILL("after", "5", ""));
    const char *flags = "conform --fixtures own --port-option device_bytes=70000000";
    outcome result = run_lockstep("%s --html r.html --junit r.xml", flags);
    ck_assert_int_eq(result.status, 0);
    assert_holds(result.out, "Too large for the device:\n  chapter/topic/large (exact)\n");
    assert_holds(result.out, "2 passed, 0 failed, 0 skipped, 0 fell back, 1 not applicable");
    assert_holds(result.out, "Verdict: conformant, up to the device's size\n");
    assert_holds(file_contents(scratch_path("r.html"), NULL),
                 "device (1)</h2>\n<div class=\"case\"><p><strong>chapter/topic/large");
    assert_holds(file_contents(scratch_path("r.xml"), NULL), "not_applicable: too large for the");
    result = run_lockstep("%s --json --in-process", flags);
    assert_holds(result.out, "\"too_large\": true}");
    assert_holds(result.out, "\"too_large\": [\"chapter/topic/large\"]");
    assert_holds(result.out, "The device cannot hold 800");
}
END_TEST

/* CNF-26 */
START_TEST(a_port_cannot_dodge_a_case_by_refusing_memory)
{
    static const char *const settings[] = {"device_bytes=1000000"};
    lks_conform_options options = flawed_options(REFUSES_A_FEW_SIZES, NULL);
    options.fixtures = own_fixtures(FILL("dear", "300000", ",'cost':1200000"));
    lks_report *report = must_report(options);
    assert_first(report, LKS_WRONG, "dear", "so the device is not too small");
    lks_report_free(report);

    options = flawed_options(NO_FLAW, NULL);
    options.fixtures =
        own_fixtures(FILL("dear", "300000", ",'cost':1200000") FILL("free", "300000", ""));
    options.settings = settings;
    options.setting_count = 1;
    report = must_report(options);
    assert_first(report, LKS_SKIPPED, "dear", "must hold 64 MiB");
    assert_first(report, LKS_WRONG, "free", "allocate");
    ck_assert(report->details[0].too_large && !report->details[1].too_large);
    lks_report_free(report);
}
END_TEST

static lks_report *run_launches(flaw which, int count)
{
    char lines[8192] = "";
    for (int i = 1; i <= count; i++)
        (void)snprintf(
            lines + strlen(lines), sizeof lines - strlen(lines),
            "{'name':'c/%d','kind':'kernel','profiles':['exact'],'op':'swiglu','operands':"
            "[{'name':'gate','shape':[5]},{'name':'up','shape':[5]},"
            "{'name':'y','access':'write','shape':[5]}]}\n",
            i);
    lks_conform_options options = flawed_options(which, NULL);
    options.fixtures = own_fixtures(lines);
    options.whole_command = "all again";
    return must_report(options);
}

static const struct {
    flaw which;
    int cases;
    lks_recurrence recurrence;
    const char *message, *replay;
} replays[] = {{ZEROES_AN_ELEMENT, 1, LKS_RECURS_ALONE, "y[2]",
                "lockstep conform --numerics exact --filter c/1"},
               {ZEROES_IN_ITS_SECOND_LAUNCH, 3, LKS_RECURS_AFTER_OTHERS,
                "but it did after the earlier cases", "lockstep conform --filter c/1 --filter c/2"},
               {ZEROES_IN_ITS_20TH_LAUNCH, 20, LKS_RECURS_AFTER_OTHERS, "did not recur on replay",
                "all again"},
               {ZEROES_IN_ONE_PROCESS, 2, LKS_DID_NOT_RECUR, "so it depends on timing",
                "lockstep conform --numerics exact --filter c/1"}};

/* CNF-27 */
START_TEST(a_failure_says_whether_it_recurs_and_how)
{
    lks_report *report = run_launches(replays[_i].which, replays[_i].cases);
    const lks_case_result *failed = assert_first(report, LKS_WRONG, "c/", replays[_i].message);
    ck_assert_int_eq(report->details[failed - report->results].recurrence, replays[_i].recurrence);
    ck_assert_str_eq(failed->replay, replays[_i].replay);
    ck_assert(report->total.count[LKS_WRONG] == 1 && !report->total.conformant);
    lks_report_free(report);
}
END_TEST

/* CNF-27 */
START_TEST(only_the_first_failures_of_a_section_are_replayed)
{
    lks_report *report = run_launches(ZEROES_AN_ELEMENT, 4);
    ck_assert_int_eq(report->details[2].recurrence, LKS_RECURS_ALONE);
    ck_assert_int_eq(report->details[3].recurrence, LKS_NOT_REPLAYED);
    lks_report_free(report);
}
END_TEST

/* CNF-7. Spec 1.0 judges a run as a whole, and at this rate any rounding grows. */
START_TEST(rounding_is_not_blamed_on_streams)
{
    lks_conform_options options = options_for(NULL);
    options.fixtures = own_fixtures(
        "{'name':'a','kind':'training','profiles':['fast'],'steps':10,'rows':2,'positions':9,"
        "'config':{'hidden_size':32,'intermediate_size':40,'num_hidden_layers':1,"
        "'num_attention_heads':2,'num_key_value_heads':2,'head_dim':16,'rms_norm_eps':1e-5,"
        "'initializer_range':0.2,'rope_parameters':{'rope_theta':100},'vocab_size':21},"
        "'optimizer':{'lr':3,'beta1':0.5,'beta2':0.5,'eps':1e-12}}");
    options.spec = "1.0";
    lks_report *report = must_report(options);
    const lks_case_result *failed = assert_first(report, LKS_WRONG, "a", "only rounding");
    ck_assert(!strstr(failed->message, "stream") && !strstr(failed->message, "cop"));
    lks_report_free(report);
}
END_TEST

/* CNF-7 */
START_TEST(a_run_that_does_not_repeat_is_not_put_down_to_rounding)
{
    lks_conform_options options = flawed_options(ZEROES_IN_ONE_PROCESS, "training/features/plain");
    options.without_fast = true;
    lks_report *report = must_report(options);
    assert_first(report, LKS_WRONG, "plain", "gives other bits and shows nothing wrong");
    lks_report_free(report);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, rounding_is_not_blamed_on_streams);
    tcase_add_test(tests, a_run_that_does_not_repeat_is_not_put_down_to_rounding);
    tcase_add_test(tests, a_case_of_a_feature_that_is_not_declared_is_not_applicable);
    tcase_add_loop_test(tests, a_port_of_bf16_alone_gets_only_what_a_bf16_run_launches, 0, 2);
    tcase_add_test(tests, a_small_device_is_certified_up_to_its_size);
    tcase_add_test(tests, a_port_cannot_dodge_a_case_by_refusing_memory);
    tcase_add_loop_test(tests, a_failure_says_whether_it_recurs_and_how, 0, LKS_COUNT(replays));
    tcase_add_test(tests, only_the_first_failures_of_a_section_are_replayed);
}
