#include "conform_view.h"

#include <jansson.h>
#include <lockstep/operations.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_SHOWN_IN_SECTION = 3 };

static void print_json(json_t *line)
{
    (void)json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
    (void)putchar('\n');
    json_decref(line);
}

static json_t *case_json(const lks_case_result *result)
{
    return json_pack("{ss ss ss ss ss si}", "case", result->name, "profile",
                     lks_case_profile_name(result->profile), "chapter", result->chapter, "tests",
                     result->tests, "rules", result->rules, "ranks", result->ranks);
}

static void clear_progress(lks_conform_view *view)
{
    if (view->progress_shown)
        (void)fputs("\r\033[K", stderr);
    view->progress_shown = false;
}

/* The first few of each section are enough to start on, and one cause is shown once. */
static void show_failure(lks_conform_view *view, const lks_case_result *result)
{
    view->in_section = result->section == view->section ? view->in_section + 1 : 1;
    view->section = result->section;
    if (view->in_section > MOST_SHOWN_IN_SECTION ||
        (view->message && strcmp(view->message, result->message) == 0))
        return;
    view->message = result->message;
    clear_progress(view);
    (void)printf("FAILED %s (%s; %s)\n  %s\n  replay: %s\n\n", result->name,
                 lks_case_profile_name(result->profile), result->rules, result->message,
                 result->replay);
    (void)fflush(stdout);
}

void lks_conform_show_result(void *context, const lks_case_result *result,
                             const lks_case_details *details, size_t done, size_t total)
{
    lks_conform_view *view = context;
    if (view->json) {
        json_t *line = case_json(result);
        json_object_update_new(
            line, json_pack("{ss ss* ss* sf}", "verdict", lks_verdict_name(result->verdict),
                            "message", result->message[0] ? result->message : NULL, "replay",
                            result->replay[0] ? result->replay : NULL, "seconds", result->seconds));
        if (details->too_large)
            json_object_set_new(line, "too_large", json_true());
        if (details->recurrence != LKS_NOT_REPLAYED)
            json_object_set_new(line, "recurs",
                                json_boolean(details->recurrence == LKS_RECURS_ALONE));
        print_json(line);
        (void)fflush(stdout);
        return;
    }
    if (result->verdict == LKS_WRONG)
        show_failure(view, result);
    const double part = (double)done / (double)total;
    if ((part >= view->progress_part + 0.002 || !view->progress_shown) && isatty(STDERR_FILENO)) {
        (void)fprintf(stderr, "\r\033[K%3.0f%%  %zu of %zu  %s", 100 * part, done, total,
                      result->section);
        view->progress_shown = true;
        view->progress_part = part;
    }
}

static void print_tally_json(json_t *line, const lks_tally *tally, const lks_report *whole)
{
    static const lks_verdict order[] = {LKS_NOT_RUN, LKS_FELL_BACK, LKS_PASSED,
                                        LKS_WRONG,   LKS_SKIPPED,   LKS_NOT_APPLICABLE};
    for (size_t i = 0; i < LKS_VERDICTS; i++)
        json_object_set_new(line, lks_verdict_name(order[i]),
                            json_integer((json_int_t)tally->count[order[i]]));
    if (whole)
        json_object_set_new(line, "complete", json_boolean(whole->complete));
    json_object_set_new(line, "conformant", json_boolean(tally->conformant));
    print_json(line);
}

static json_t *features_json(uint64_t features)
{
    json_t *names = json_array();
    for (uint64_t bit = 1; lks_feature_name(bit); bit <<= 1) {
        if (features & bit)
            json_array_append_new(names, json_string(lks_feature_name(bit)));
    }
    return names;
}

static json_t *too_large_json(const lks_report *report)
{
    json_t *names = json_array();
    for (size_t i = 0; i < report->result_count; i++) {
        if (report->details[i].too_large)
            json_array_append_new(names, json_string(report->results[i].name));
    }
    return names;
}

static void show_summary_json(const lks_report *report)
{
    for (size_t i = 0; i < report->chapter_count + 2; i++) {
        const lks_tally *tally = i < report->chapter_count
                                     ? &report->chapters[i]
                                     : &report->profiles[i - report->chapter_count];
        print_tally_json(json_pack("{ss* ss}", "chapter", tally->chapter, "profile",
                                   lks_case_profile_name(tally->profile)),
                         tally, NULL);
    }
    print_tally_json(json_pack("{ss ss ss ss ss so so so sf}", "port", report->port, "device",
                               report->device, "spec", report->spec, "proves", report->proves,
                               "fell_back_on", report->fell_back, "features",
                               features_json(report->features), "absent_features",
                               features_json(~report->features), "too_large",
                               too_large_json(report), "seconds", report->seconds),
                     &report->total, report);
}

static void show_row(const lks_tally *tally)
{
    const size_t *count = tally->count;
    size_t applicable = 0;
    for (lks_verdict verdict = 0; verdict < LKS_NOT_APPLICABLE; verdict++)
        applicable += count[verdict];
    if (applicable + count[LKS_NOT_APPLICABLE] == 0)
        return;
    (void)printf("%-15s %-7s %7zu %7zu %8zu %10zu %6zu  %s\n",
                 tally->chapter ? tally->chapter : "all chapters",
                 lks_case_profile_name(tally->profile), count[LKS_PASSED], count[LKS_WRONG],
                 count[LKS_SKIPPED], count[LKS_FELL_BACK], count[LKS_NOT_APPLICABLE],
                 tally->conformant                  ? "conformant"
                 : applicable == 0                  ? "not applicable"
                 : applicable == count[LKS_NOT_RUN] ? "not run"
                                                    : "not conformant");
}

/* A line for each section that has such cases, with the first one's reason if they were skipped. */
static void show_sections(const lks_report *report, lks_verdict verdict, const char *heading)
{
    if (report->total.count[verdict] > 0)
        (void)printf("\n%s\n", heading);
    for (size_t i = 0; i < report->result_count;) {
        const char *section = report->results[i].section, *reason = NULL;
        size_t count = 0;
        for (; i < report->result_count && report->results[i].section == section; i++) {
            if (report->results[i].verdict == verdict && count++ == 0)
                reason = verdict == LKS_SKIPPED ? report->results[i].message : "";
        }
        if (count > 0)
            (void)printf("  %-34s %5zu%s%s\n", section, count, *reason ? "  " : "", reason);
    }
}

static void show_too_large(const lks_report *report)
{
    if (report->too_large > 0)
        (void)puts("\nToo large for the device:");
    for (size_t i = 0; i < report->result_count; i++) {
        const lks_case_result *result = &report->results[i];
        if (report->details[i].too_large)
            (void)printf("  %s (%s)\n", result->name, lks_case_profile_name(result->profile));
    }
}

static void show_verdict(const lks_report *report)
{
    if (!report->total.conformant) {
        const size_t inapplicable = report->total.count[LKS_NOT_APPLICABLE];
        (void)printf("Verdict: not conformant%s\n",
                     inapplicable == report->result_count
                         ? ", since none of the selected cases applies to this port"
                         : "");
        return;
    }
    (void)printf("Verdict: conformant%s%s%s\n", report->complete ? "" : " on these cases",
                 report->too_large > 0 ? ", up to the device's size" : "",
                 report->complete ? "" : "; only the complete suite certifies");
}

void lks_conform_show_summary(lks_conform_view *view, const lks_report *report)
{
    clear_progress(view);
    if (view->json) {
        show_summary_json(report);
        return;
    }
    (void)printf("Port    %s\nDevice  %s\nSpec    %s\n", report->port, report->device,
                 report->spec);
    (void)printf("Features declared: %s; absent: %s\n\n", report->declared_features,
                 report->absent_features);
    (void)puts("chapter         profile  passed  failed  skipped  fell back    n/a  verdict");
    for (size_t i = 0; i < report->chapter_count; i++)
        show_row(&report->chapters[i]);
    show_row(&report->profiles[LKS_EXACT]);
    show_row(&report->profiles[LKS_FAST]);
    show_sections(report, LKS_WRONG, "Failed:");
    show_sections(report, LKS_SKIPPED, "Skipped:");
    show_sections(report, LKS_FELL_BACK, "Fell back to the reference:");
    if (report->fell_back[0])
        (void)printf("The reference ran: %s\n", report->fell_back);
    show_too_large(report);
    const size_t *count = report->total.count;
    (void)printf("\n%s\n%zu passed, %zu failed, %zu skipped, %zu fell back, %zu not applicable",
                 report->proves, count[LKS_PASSED], count[LKS_WRONG], count[LKS_SKIPPED],
                 count[LKS_FELL_BACK], count[LKS_NOT_APPLICABLE]);
    if (count[LKS_NOT_RUN] > 0)
        (void)printf(", %zu not run", count[LKS_NOT_RUN]);
    (void)printf(", in %.1f s.\n", report->seconds);
    show_verdict(report);
}

void lks_conform_show_list(const lks_conform_view *view, const lks_report *report)
{
    for (size_t i = 0; i < report->result_count; i++) {
        const lks_case_result *result = &report->results[i];
        if (view->json) {
            json_t *line = case_json(result);
            if (report->details[i].cost > 0)
                json_object_set_new(line, "cost", json_integer(report->details[i].cost));
            print_json(line);
        } else if (i == 0 || result->name != result[-1].name) { /* once, for all its profiles */
            (void)puts(result->name);
        }
    }
}
