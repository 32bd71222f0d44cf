/* Verdicts, and the report that they add up to (CNF-15 to CNF-17). */
#include "suite.h"

#include "job_cases.h"
#include "process_group.h"

#include <inttypes.h>
#include <lockstep/text.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define DEFAULT_TIMEOUT_MS 60000
#define COST_PER_TIMEOUT 5e9

const char *lks_case_profile_name(lks_case_profile profile)
{
    static const char *const names[] = {"exact", "fast", "any"};
    return (size_t)profile < LKS_CASE_PROFILES ? names[profile] : "unknown";
}

const char *lks_verdict_name(lks_verdict verdict)
{
    static const char *const names[] = {"not_run", "passed",    "failed",
                                        "skipped", "fell_back", "not_applicable"};
    return (size_t)verdict < LKS_VERDICTS ? names[verdict] : "unknown";
}

double lks_suite_clock(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

const char *lks_suite_text(lks_suite *suite, const char *text)
{
    char *copy = lks_pool_print(&suite->pool, "%s", text);
    if (copy)
        lks_make_printable(copy, ' ');
    return copy ? copy : "";
}

void lks_suite_remark(lks_suite *suite, const char *format, ...)
{
    lks_error sentence;
    va_list arguments;
    va_start(arguments, format);
    lks_error_set_list(&sentence, format, arguments);
    va_end(arguments);
    const char *before = suite->report.proves;
    const char *joined = lks_pool_print(&suite->pool, "%s%s%s", before, before[0] ? " " : "",
                                        lks_suite_text(suite, sentence.message));
    suite->report.proves = joined ? joined : before;
}

const char *lks_suite_command(const lks_suite *suite)
{
    return suite->options.command ? suite->options.command : "lockstep conform";
}

size_t lks_suite_next(const lks_suite *suite, size_t index)
{
    while (index < suite->results.count &&
           (suite->stopped || suite->results.at[index].verdict != LKS_NOT_RUN))
        index++;
    return index;
}

lks_profile lks_suite_profile(const lks_suite *suite, size_t index)
{
    const lks_case_profile profile = suite->results.at[index].profile;
    if (profile != LKS_CASE_ANY)
        return (lks_profile)profile;
    return suite->offered[LKS_FAST] && !suite->offered[LKS_EXACT] ? LKS_FAST : LKS_EXACT;
}

uint32_t lks_suite_timeout_ms(const lks_suite *suite, int64_t cost)
{
    const double base = suite->options.timeout_ms ? suite->options.timeout_ms : DEFAULT_TIMEOUT_MS;
    return (uint32_t)fmin(base * (1 + (double)cost / COST_PER_TIMEOUT), INT32_MAX);
}

char *lks_suite_result_path(const lks_suite *suite, const char *folder, size_t index,
                            lks_pool *pool)
{
    return lks_pool_print(pool, "%s%s%s/%s.%s", folder ? folder : "", folder ? "/" : "",
                          lks_case_profile_name(suite->results.at[index].profile),
                          suite->results.at[index].name,
                          suite->cases.at[index].kind->gives_document ? "json" : "safetensors");
}

static void report_progress(lks_suite *suite)
{
    const size_t total = suite->results.count;
    for (; suite->reported < total && suite->results.at[suite->reported].verdict != LKS_NOT_RUN;
         suite->reported++) {
        const lks_conform_options *options = &suite->options;
        const size_t at = suite->reported;
        if (options->progress)
            options->progress(options->context, &suite->results.at[at], at + 1, total);
        if (options->detailed_progress)
            options->detailed_progress(options->context, &suite->results.at[at],
                                       &suite->details.at[at], at + 1, total);
    }
}

void lks_suite_settle(lks_suite *suite, size_t index, lks_verdict verdict, const char *message,
                      double seconds)
{
    lks_case_result *result = &suite->results.at[index];
    result->verdict = verdict;
    result->seconds = seconds;
    if (verdict != LKS_PASSED)
        result->message = lks_suite_text(suite, message);
    if (verdict == LKS_WRONG && !result->replay[0]) {
        const char *replay = lks_pool_print(
            &suite->pool, "%s --numerics %s --filter %s", lks_suite_command(suite),
            lks_case_profile_name((lks_case_profile)lks_suite_profile(suite, index)), result->name);
        result->replay = replay ? lks_suite_text(suite, replay) : "";
    }
    if (verdict == LKS_WRONG)
        suite->stopped = suite->options.stop_at_first_failure;
    report_progress(suite);
}

static void count(lks_tally *tally, lks_verdict verdict)
{
    const size_t *counts = tally->count;
    tally->count[verdict]++;
    tally->conformant =
        counts[LKS_PASSED] > 0 &&
        counts[LKS_WRONG] + counts[LKS_SKIPPED] + counts[LKS_FELL_BACK] + counts[LKS_NOT_RUN] == 0;
}

void lks_suite_tally(lks_suite *suite)
{
    lks_report *report = &suite->report;
    LKS_LIST(lks_tally) chapters = {0};
    report->total.profile = LKS_CASE_ANY;
    report->profiles[LKS_FAST].profile = LKS_CASE_FAST;
    for (size_t i = 0; i < suite->results.count; i++) {
        const lks_case_result *result = &suite->results.at[i];
        size_t at = 0;
        while (at < chapters.count && (chapters.at[at].profile != result->profile ||
                                       strcmp(chapters.at[at].chapter, result->chapter) != 0))
            at++;
        const lks_tally fresh = {.chapter = result->chapter, .profile = result->profile};
        if (at == chapters.count && !LKS_PUSH(&suite->pool, &chapters, &fresh))
            return;
        count(&chapters.at[at], result->verdict);
        count(&report->total, result->verdict);
        for (lks_case_profile profile = 0; profile < LKS_CASE_ANY; profile++) {
            if (result->profile == profile ||
                (result->profile == LKS_CASE_ANY && suite->offered[profile]))
                count(&report->profiles[profile], result->verdict);
        }
    }
    report->results = suite->results.at;
    report->result_count = suite->results.count;
    report->details = suite->details.at;
    report->spec = lks_spec_name(suite->spec);
    report->chapters = chapters.at;
    report->chapter_count = chapters.count;
    report->complete = !suite->partial && report->total.count[LKS_NOT_RUN] == 0;
}

static lks_status load(const lks_conform_options *options, bool over_processes, lks_suite **loaded,
                       lks_error *error)
{
    LKS_TRY(lks_suite_open(options, loaded, error));
    lks_suite *suite = *loaded;
    const lks_conform_options *given = &suite->options;
    if (!given->job) {
        if (given->results)
            LKS_TRY(lks_suite_read_declaration(suite, error));
        return lks_suite_select(suite, error);
    }
    if (given->results || given->quick || given->spec)
        return lks_fail(error, LKS_BAD_INPUT,
                        "a job's cases run on a port, by the newest spec, and none is quick: "
                        "leave out --results, --spec and --quick");
    if (!given->batch || !given->adamw)
        return lks_fail(error, LKS_BAD_INPUT, "a job's cases need `batch` and `adamw` too");
    uint64_t features = 0;
    LKS_TRY(lks_suite_ask_features(suite, over_processes || given->in_process, &features, error));
    return lks_suite_select_job(suite, features, error);
}

static lks_status hand_over(lks_suite *suite, lks_status status, lks_report **report,
                            lks_error *error)
{
    if (status == LKS_OK) {
        lks_suite_tally(suite);
        status = lks_fault_report(&suite->fault, error);
    }
    *report = status == LKS_OK ? &suite->report : NULL;
    if (status != LKS_OK)
        lks_report_free((lks_report *)suite);
    return status;
}

lks_status lks_conform_list(const lks_conform_options *options, lks_report **report,
                            lks_error *error)
{
    lks_suite *suite = NULL;
    const lks_status status = load(options, false, &suite, error);
    return hand_over(suite, status, report, error);
}

static lks_status run_suite(const lks_conform_options *options, lks_process_group *processes,
                            lks_report **report, lks_error *error)
{
    const double start = lks_suite_clock();
    lks_suite *suite = NULL;
    lks_status status = load(options, processes != NULL, &suite, error);
    if (processes && status == LKS_OK && suite->options.results)
        status = lks_fail(error, LKS_BAD_INPUT, "results are judged by one process, without MPI");
    if (processes)
        status = lks_process_group_start(processes, suite, status, error);
    if (status == LKS_OK) {
        suite->processes = processes;
        status = suite->options.results ? lks_suite_judge_results(suite, error)
                                        : lks_suite_run_port(suite, error);
        suite->processes = NULL;
        suite->report.seconds = lks_suite_clock() - start;
    }
    if (status == LKS_OK && suite->report.features & LKS_FEATURE_TF32)
        lks_suite_remark(suite,
                         "TF32 products are declared: in fast numerics, float32 products are "
                         "held only to TF32's precision.");
    if (status == LKS_OK && suite->options.offset > 0 && !suite->options.results)
        lks_suite_remark(suite,
                         "The kernel cases lay at least %" PRIu64
                         " bytes into their buffer, unless they have a place of their own.",
                         suite->options.offset);
    if (status == LKS_OK)
        report_progress(suite);
    return hand_over(suite, status, report, error);
}

lks_status lks_conform_run(const lks_conform_options *options, lks_report **report,
                           lks_error *error)
{
    return run_suite(options, NULL, report, error);
}

lks_status lks_conform_run_mpi(lks_mpi *mpi, const lks_conform_options *options,
                               lks_report **report, lks_error *error)
{
    lks_process_group processes = {.mpi = mpi};
    const lks_status status = run_suite(options, &processes, report, error);
    lks_process_group_free(&processes);
    return status;
}
