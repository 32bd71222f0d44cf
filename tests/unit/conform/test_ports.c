/* What the runner makes of ports that are wrong, partial or dangerous. */
#include "allocation.h"
#include "flawed.h"
#include "sizes.h"

#define SWIGLU "numerics/swiglu/2x3x37-f32-ordinary"
#define ADD "numerics/add/2x3x37-f32-ordinary"

static const struct {
    flaw which;
    const char *name, *message;
} findings[] = {
    /* CNF-18, CNF-8 */
    {CRASHES, SWIGLU, "the port crashed: Aborted"},
    {EXITS, SWIGLU, "ended the process, with status 0"},
    {WRITES_PAST_THE_END, SWIGLU, "out of bounds, at byte 888 of y, which has 888"},
    {WRITES_BEFORE_THE_START, SWIGLU, "out of bounds, 4 bytes before the start of y"},
    {WRITES_AN_INPUT, SWIGLU, "changed byte 8 of gate"},
    {WRITES_PAST_LARGE_SCRATCH, SWIGLU, "at byte 1048576 of scratch"},
    /* CNF-5, CNF-6, CNF-7 */
    {ZEROES_AN_ELEMENT, SWIGLU, "y[0, 0, 2] is 0x00000000 (0), expected 0x"},
    {DROPS_THE_LAUNCH, SWIGLU, "y[0, 0, 0] is 0x7fc00000 (nan)"},
    {ZEROES_AN_ELEMENT, "training/features/plain", "first goes wrong at step 1: shadow: swiglu"},
    {ZEROES_AN_ELEMENT, "training/features/sharded",
     "(stage 0, microbatch 0, module model.layers.0"},
    {DROPS_THE_LAUNCH, "training/features/plain", "shadow: swiglu is wrong"},
    {DROPS_A_SUM, "training/features/sharded", "step 1: shadow: reduce_scatter is wrong"},
    /* CNF-9 */
    {IGNORES_WAITS, "port/streams/wait-copies", "stream_wait"},
    {RUNS_HOST_CALLS_AT_ONCE, "port/streams/wait-copies", "(PORT-10)"},
    {HIDES_FAILURES, "port/device/host_failure", "(PORT-13)"},
    {ABORTS_SILENTLY, "port/device/abort_when_idle", "(PORT-6)"},
    {ABORTS_WHEN_CLOSED, "port/device/opens_and_closes", "(PORT-7)"},
    {NEVER_RUNS_OUT, "port/device/allocate-device-too_much", "(PORT-8)"},
    {ACCEPTS_ANY_OPERATION, "port/device/unknown_operation", "(PORT-4)"},
    {RESETS_ROUNDING, "port/streams/callers_rounding_mode", "(PORT-5)"},
    /* CNF-10, CNF-11 */
    {DROPS_A_SUM, "port/collectives/reduce_scatter-ranks3-f32-257-ordinary",
     "to0[0] is 0x00000000"},
    {SWAPS_MESSAGES, "port/transfers/two_in_a_group-f32-37", "message0[0] is"},
};

START_TEST(a_flaw_fails_its_case_in_every_profile_and_the_run_goes_on)
{
    char names[256];
    lks_conform_options options = flawed_options(findings[_i].which, NULL);
    strcat(strcpy(names, findings[_i].name), " schedules/verdicts/deadlock"); /* NOLINT: they fit */
    options.fixtures = some_fixtures(names);
    lks_report *report = must_report(options);
    const lks_case_result *failed =
        assert_first(report, LKS_WRONG, findings[_i].name, findings[_i].message);
    assert_holds(failed->replay, "lockstep conform --numerics exact --filter ");
    ck_assert_uint_eq(report->total.count[LKS_WRONG], report->result_count - 1);
    ck_assert_int_eq(report->results[report->result_count - 1].verdict, LKS_PASSED);
    ck_assert(!report->total.conformant && !report->profiles[LKS_FAST].conformant);
    lks_report_free(report);
}
END_TEST

/* CNF-5, CNF-6, CNF-16 */
START_TEST(rounding_alone_fails_exact_numerics_and_passes_fast)
{
    lks_report *report =
        must_report(flawed_options(COMPUTES_FAST_FOR_EXACT, "numerics/linear/3x5x19x11-f32-o*"));
    assert_first(report, LKS_WRONG, "linear", " apart; ");
    ck_assert(!report->profiles[LKS_EXACT].conformant && report->profiles[LKS_FAST].conformant);
    ck_assert(!report->total.conformant && !report->complete);
    lks_report_free(report);
}
END_TEST

/* CNF-18. No case here has to beat the clock: each one that runs hangs for ever. */
START_TEST(three_hangs_skip_the_rest_of_a_section)
{
    lks_conform_options options = flawed_options(HANGS, "numerics/swiglu/2x3x37-*");
    options.timeout_ms = 100;
    lks_report *report = must_report(options);
    assert_first(report, LKS_WRONG, "swiglu", "the port hung: no answer within 0.1 s");
    assert_first(report, LKS_SKIPPED, "swiglu", "three cases of its section have hung");
    ck_assert_uint_eq(report->total.count[LKS_WRONG], 3);
    ck_assert_uint_eq(report->total.count[LKS_SKIPPED], report->result_count - 3);
    lks_report_free(report);
}
END_TEST

/* CNF-18 */
START_TEST(a_port_that_does_not_start_fails_every_case)
{
    static const struct {
        flaw which;
        const char *message;
    } starts[] = {{HAS_ANOTHER_VERSION, "has interface version 2, but this Lockstep needs 1"},
                  {HAS_NO_DEVICE, "device_open: no device"},
                  {WANTS_ENDLESS_SCRATCH, "more than any device has"},
                  {CRASHES_IN_OPEN, "does not open (PORT-1, PORT-3): the port crashed"}};
    for (size_t i = 0; i < 2 * LKS_COUNT(starts) - 1; i++) {
        lks_conform_options options = flawed_options(starts[i / 2].which, ADD);
        options.in_process = i % 2;
        lks_report *report = must_report(options);
        assert_first(report, LKS_WRONG, ADD, starts[i / 2].message);
        ck_assert_uint_eq(report->total.count[LKS_WRONG], 2);
        lks_report_free(report);
    }
    lks_report *report = must_report(flawed_options(CRASHES_IN_CLOSE, ADD));
    assert_first(report, LKS_WRONG, ADD, "while it was being closed");
    lks_report_free(report);
}
END_TEST

/* CNF-15, CNF-16 */
START_TEST(what_is_not_declared_is_not_applicable)
{
    lks_conform_options options = flawed_options(IS_FAST_F32_ONLY, NULL);
    options.fixtures =
        some_fixtures(ADD " numerics/add/2x3x37-bf16-ordinary port/streams/wait-launches");
    lks_report *report = must_report(options);
    ck_assert_uint_eq(report->total.count[LKS_PASSED], 2);
    ck_assert_uint_eq(report->total.count[LKS_NOT_APPLICABLE], 3);
    ck_assert(report->total.conformant && report->complete);
    ck_assert(report->profiles[LKS_FAST].conformant && !report->profiles[LKS_EXACT].conformant);
    lks_report_free(report);
    options.without_fast = true; /* and so nothing runs, not even a case of any profile */
    report = must_report(options);
    ck_assert(report->total.count[LKS_PASSED] == 0 && !report->total.conformant);
    lks_report_free(report);
}
END_TEST

/* CNF-15, CNF-16 */
START_TEST(a_partial_port_falls_back_and_is_not_conformant)
{
    lks_conform_options options = flawed_options(DECLINES, NULL);
    options.fixtures = some_fixtures(ADD " " SWIGLU " training/features/plain");
    lks_report *report = must_report(options);
    assert_first(report, LKS_FELL_BACK, SWIGLU, "the reference ran: swiglu");
    ck_assert(report->total.count[LKS_PASSED] == 2 && report->total.count[LKS_FELL_BACK] == 4);
    ck_assert_str_eq(report->fell_back, "swiglu");
    ck_assert(!report->total.conformant);
    lks_report_free(report);

    const char *fixtures = some_fixtures("port/streams/wait-copies port/streams/wait-launches "
                                         "port/transfers/exchange-f32-37 " ADD);
    options = flawed_options(HAS_NO_KERNELS, NULL);
    options.fixtures = fixtures;
    report = must_report(options);
    assert_first(report, LKS_SKIPPED, "wait-launches", "the port declined");
    ck_assert_uint_eq(report->total.count[LKS_PASSED], 2);
    lks_report_free(report);
    options = flawed_options(HAS_KERNELS_ONLY, NULL);
    options.fixtures = fixtures;
    report = must_report(options);
    ck_assert_str_eq(report->fell_back, "runtime, transfer, add");
    ck_assert_uint_eq(report->total.count[LKS_PASSED], 0);
    lks_report_free(report);
}
END_TEST

/* CNF-53 */
START_TEST(one_node_is_enough_to_be_conformant)
{
    lks_conform_options options = options_for(NULL);
    options.fixtures = some_fixtures(ADD " port/large_collectives/all_gather-ranks12-f32-1027");
    options.max_ranks = 8;
    lks_report *report = must_report(options);
    assert_first(report, LKS_NOT_APPLICABLE, "ranks12", "more ranks than --max-ranks allows");
    ck_assert(report->total.conformant);
    lks_report_free(report);
    assert_holds(run_lockstep("conform --filter " ADD " --max-ranks 8").out, "more than 8 ranks");
    assert_holds(run_lockstep("conform --filter '*-ranks64-*' --max-ranks 8").out,
                 "not conformant, since none of the selected cases applies");
}
END_TEST

/* CNF-53. Spec 1.0 asked for no more, so such a port stays conformant with no new flag. */
START_TEST(a_port_may_have_only_eight_devices)
{
    lks_conform_options options = flawed_options(HAS_EIGHT_DEVICES, NULL);
    options.fixtures = some_fixtures("port/large_collectives/all_gather-ranks12-f32-1027 " ADD);
    lks_report *report = must_report(options);
    assert_first(report, LKS_NOT_APPLICABLE, "ranks12", "too few devices");
    ck_assert(report->total.conformant);
    assert_holds(report->proves, "too few devices for some cases of more than 8 ranks");
    lks_report_free(report);
}
END_TEST

/* CNF-16 */
START_TEST(a_run_can_stop_at_its_first_failure)
{
    lks_conform_options options = flawed_options(ZEROES_AN_ELEMENT, NULL);
    options.fixtures = some_fixtures(ADD " " SWIGLU " schedules/verdicts/deadlock");
    options.stop_at_first_failure = true;
    options.in_process = _i;
    lks_report *report = must_report(options);
    const size_t *count = report->total.count;
    ck_assert(count[LKS_PASSED] == 2 && count[LKS_WRONG] == 1 && count[LKS_NOT_RUN] == 2);
    ck_assert(!report->complete && !report->profiles[LKS_FAST].conformant);
    lks_report_free(report);
}
END_TEST

/* Memory that runs out ends the run or fails a case. It never makes a wrong port pass. */
START_TEST(each_allocation_may_fail)
{
    static const char *const cases[] = {SWIGLU,
                                        "numerics/attention_grad/1x1x1x1x1-bf16-ties-ragged",
                                        "port/streams/callers_rounding_mode",
                                        "port/collectives/all_reduce-ranks1-f32-37",
                                        "port/transfers/to_itself-f32-37",
                                        "schedules/lowered/gpipe-p2-v1-m2",
                                        "initialisation/weights/plain-one_rank",
                                        "shapes/parameters/grouped-unbiased-tied"};
    lks_conform_options options = flawed_options(ZEROES_AN_ELEMENT, NULL);
    options.fixtures = some_fixtures(cases[_i]);
    options.in_process = options.without_fast = true;
    bool failed = true;
    /* The engine's own allocations are many, and have their own tests. */
    for (long passing = 0; failed; passing += 1 + (long_run() ? 0 : passing / 64 * 7)) {
        lks_error error;
        lks_report *report = NULL;
        fail_allocation_after(passing);
        const lks_status status = lks_conform_run(&options, &report, &error);
        failed = allocation_failed();
        fail_allocation_after(-1);
        if (status != LKS_OK)
            ck_assert_msg(failed && status == LKS_NO_MEMORY, "%s", error.message);
        else if (!failed || _i == 0)
            ck_assert(report->total.conformant == (_i > 0));
        else if (!report->total.conformant)
            assert_holds(report->results[0].message, "memory");
        lks_report_free(report);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_flaw_fails_its_case_in_every_profile_and_the_run_goes_on, 0,
                        LKS_COUNT(findings));
    tcase_add_test(tests, rounding_alone_fails_exact_numerics_and_passes_fast);
    tcase_add_test(tests, three_hangs_skip_the_rest_of_a_section);
    tcase_add_test(tests, a_port_that_does_not_start_fails_every_case);
    tcase_add_test(tests, what_is_not_declared_is_not_applicable);
    tcase_add_test(tests, one_node_is_enough_to_be_conformant);
    tcase_add_test(tests, a_port_may_have_only_eight_devices);
    tcase_add_test(tests, a_partial_port_falls_back_and_is_not_conformant);
    tcase_add_loop_test(tests, a_run_can_stop_at_its_first_failure, 0, 2);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, 8);
}
