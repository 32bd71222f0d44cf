/* A report as JUnit XML, and as one HTML page that needs no other file (CNF-21). */
#include "suite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A page lists this many cases of each verdict but a pass; the JUnit file has them all. */
enum { MOST_LISTED = 200 };

/* Writes `markup`, with each "@" replaced by the next argument, a string, as escaped text. */
static void put(FILE *out, const char *markup, ...)
{
    va_list texts;
    va_start(texts, markup);
    for (; *markup; markup++) {
        if (*markup != '@') {
            (void)fputc(*markup, out);
            continue;
        }
        for (const char *text = va_arg(texts, const char *); *text; text++) {
            if (strchr("<>&\"'", *text))
                (void)fprintf(out, "&#%d;", *text);
            else
                (void)fputc(*text, out);
        }
    }
    va_end(texts);
}

static bool is_applicable(const lks_tally *tally)
{
    size_t applicable = 0;
    for (lks_verdict verdict = 0; verdict < LKS_NOT_APPLICABLE; verdict++)
        applicable += tally->count[verdict];
    return applicable > 0;
}

static const char *verdict_of(const lks_tally *tally)
{
    if (tally->conformant)
        return "conformant";
    return is_applicable(tally) ? "not conformant" : "not applicable";
}

static void put_counts(FILE *out, const lks_tally *tally)
{
    size_t all = 0;
    for (lks_verdict verdict = 0; verdict < LKS_VERDICTS; verdict++)
        all += tally->count[verdict];
    (void)fprintf(out, " tests=\"%zu\" failures=\"%zu\" errors=\"0\" skipped=\"%zu\"", all,
                  tally->count[LKS_WRONG],
                  all - tally->count[LKS_PASSED] - tally->count[LKS_WRONG]);
}

static void put_test_case(FILE *out, const lks_case_result *result)
{
    put(out, "    <testcase classname=\"@.@\" name=\"@\"", result->chapter,
        lks_case_profile_name(result->profile), result->name);
    /* By hand, since the caller's locale may have a decimal comma. */
    const long long microseconds = (long long)(result->seconds * 1e6);
    (void)fprintf(out, " time=\"%lld.%06lld\"", microseconds / 1000000, microseconds % 1000000);
    if (result->verdict == LKS_PASSED)
        put(out, "/>\n");
    else if (result->verdict == LKS_WRONG)
        put(out, "><failure message=\"@\">@\nrules: @\nreplay: @</failure></testcase>\n",
            result->message, result->message, result->rules, result->replay);
    else
        put(out, "><skipped message=\"@@@\"/></testcase>\n", lks_verdict_name(result->verdict),
            result->message[0] ? ": " : "", result->message);
}

static void put_properties(FILE *out, const lks_report *report, const lks_tally *tally)
{
    const char *const properties[][2] = {{"port", report->port},
                                         {"device", report->device},
                                         {"spec", report->spec},
                                         {"verdict", verdict_of(tally)},
                                         {"complete", report->complete ? "true" : "false"},
                                         {"features", report->declared_features},
                                         {"absent_features", report->absent_features},
                                         {"proves", report->proves}};
    put(out, "    <properties>");
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        put(out, "<property name=\"@\" value=\"@\"/>", properties[i][0], properties[i][1]);
    put(out, "</properties>\n");
}

static void put_junit(FILE *out, const lks_report *report)
{
    put(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"Lockstep: @\"",
        report->port);
    put_counts(out, &report->total);
    put(out, ">\n");
    for (size_t c = 0; c < report->chapter_count; c++) {
        const lks_tally *tally = &report->chapters[c];
        put(out, "  <testsuite name=\"@.@\"", tally->chapter,
            lks_case_profile_name(tally->profile));
        put_counts(out, tally);
        put(out, ">\n");
        put_properties(out, report, tally);
        for (size_t i = 0; i < report->result_count; i++) {
            const lks_case_result *result = &report->results[i];
            if (result->profile == tally->profile && strcmp(result->chapter, tally->chapter) == 0)
                put_test_case(out, result);
        }
        put(out, "  </testsuite>\n");
    }
    put(out, "</testsuites>\n");
}

static const char style[] =
    ":root{color-scheme:light dark;--good:#1a7f37;--bad:#cf222e;--faint:#6e7781;--line:#8884}"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}"
    "h1{margin:0;overflow-wrap:anywhere}h2{margin-top:2rem}"
    "table{border-collapse:collapse;width:100%}.scroll{overflow-x:auto}"
    "th,td{padding:.3rem .6rem;border-bottom:1px solid var(--line);text-align:left}"
    ".n{text-align:right;font-variant-numeric:tabular-nums}"
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:.2rem 1rem}"
    "dd{margin:0;overflow-wrap:anywhere}dt,.faint{color:var(--faint)}"
    ".good{color:var(--good)}.bad{color:var(--bad)}td.good,td.bad{font-weight:600}"
    ".case{border-left:3px solid var(--line);padding-left:.8rem;margin:1rem 0}"
    ".case p{margin:.2rem 0;overflow-wrap:anywhere}code{font-size:.9em}";

static void put_row(FILE *out, const char *label, const lks_tally *tally)
{
    put(out, "<tr><td>@</td><td>@</td>", label, lks_case_profile_name(tally->profile));
    for (lks_verdict verdict = LKS_PASSED; verdict < LKS_VERDICTS; verdict++) {
        const size_t count = tally->count[verdict];
        (void)fprintf(out, "<td class=\"n%s\">%zu</td>",
                      count == 0             ? " faint"
                      : verdict == LKS_WRONG ? " bad"
                                             : "",
                      count);
    }
    put(out, "<td class=\"@\">@</td></tr>\n",
        tally->conformant      ? "good"
        : is_applicable(tally) ? "bad"
                               : "faint",
        verdict_of(tally));
}

static void put_table(FILE *out, const char *heading, const lks_tally *tallies, size_t count)
{
    put(out,
        "<h2>@</h2>\n<div class=\"scroll\"><table><tr><th>Chapter</th><th>Profile</th>"
        "<th class=\"n\">Passed</th><th class=\"n\">Failed</th><th class=\"n\">Skipped</th>"
        "<th class=\"n\">Fell back</th><th class=\"n\">Not applicable</th><th>Verdict</th></tr>\n",
        heading);
    for (size_t i = 0; i < count; i++)
        put_row(out, tallies[i].chapter ? tallies[i].chapter : "all", &tallies[i]);
    put(out, "</table></div>\n");
}

static void put_case(FILE *out, const lks_case_result *result)
{
    put(out,
        "<div class=\"case\"><p><strong>@</strong> <span class=\"faint\">@ &middot; tests the "
        "@ &middot; @</span></p><p>@</p>",
        result->name, lks_case_profile_name(result->profile), result->tests, result->rules,
        result->message);
    put(out, result->replay[0] ? "<p><code>@</code></p></div>\n" : "</div>\n", result->replay);
}

static void put_too_large(FILE *out, const lks_report *report)
{
    if (report->too_large > 0)
        (void)fprintf(out, "<h2>Too large for the device (%zu)</h2>\n", report->too_large);
    for (size_t i = 0; i < report->result_count; i++) {
        if (report->details[i].too_large)
            put_case(out, &report->results[i]);
    }
}

/* Each section shows its first few, so that one broken kernel cannot hide another. */
static void put_cases(FILE *out, const lks_report *report, lks_verdict verdict, const char *heading)
{
    const size_t count = report->total.count[verdict];
    if (count == 0)
        return;
    (void)fprintf(out, "<h2>%s (%zu)</h2>\n", heading, count);
    const char *section = NULL;
    size_t listed = 0, in_section = 0;
    for (size_t i = 0; i < report->result_count; i++) {
        const lks_case_result *result = &report->results[i];
        if (result->verdict != verdict)
            continue;
        in_section = result->section == section ? in_section + 1 : 1;
        section = result->section;
        if (count > MOST_LISTED && in_section > 4)
            continue;
        listed++;
        put_case(out, result);
    }
    if (listed < count)
        (void)fprintf(out, "<p class=\"faint\">And %zu more in the same sections.</p>\n",
                      count - listed);
}

static void put_html(FILE *out, const lks_report *report)
{
    const bool conformant = report->total.conformant;
    put(out,
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" "
        "content=\"width=device-width\"><title>Lockstep conformance: @</title>\n",
        report->port);
    (void)fprintf(out, "<style>%s</style></head><body>\n", style);
    put(out,
        "<p class=\"faint\">Lockstep conformance report</p>\n<h1>@: <span "
        "class=\"@\">@</span>@</h1>\n"
        "<dl><dt>Port</dt><dd>@</dd><dt>Device</dt><dd>@</dd><dt>Specification</dt><dd>@</dd>"
        "<dt>Cases</dt><dd>@</dd><dt>A pass proves</dt><dd>@</dd>",
        report->port, conformant ? "good" : "bad", conformant ? "conformant" : "not conformant",
        conformant && report->too_large > 0 ? ", up to the device's size" : "", report->port,
        report->device, report->spec,
        report->complete ? "the complete suite" : "a selection only, which certifies nothing",
        report->proves);
    put(out, "<dt>Features declared</dt><dd>@</dd><dt>Features absent</dt><dd>@</dd>",
        report->declared_features, report->absent_features);
    if (report->fell_back[0])
        put(out, "<dt>Fell back</dt><dd>@</dd>", report->fell_back);
    put(out, "</dl>\n");
    put_table(out, "By profile", report->profiles, 2);
    put_table(out, "By chapter", report->chapters, report->chapter_count);
    put_cases(out, report, LKS_WRONG, "Failed");
    put_cases(out, report, LKS_SKIPPED, "Skipped");
    put_cases(out, report, LKS_FELL_BACK, "Fell back");
    put_too_large(out, report);
    put(out, "</body></html>\n");
}

static lks_status write_with(void (*compose)(FILE *, const lks_report *), const lks_report *report,
                             const char *path, lks_error *error)
{
    lks_bytes text = {0};
    FILE *out = open_memstream(&text.at, &text.count);
    if (!out)
        return lks_fail_memory(error);
    compose(out, report);
    const bool failed = ferror(out);
    const lks_status status =
        fclose(out) != 0 || failed ? lks_fail_memory(error) : lks_file_store(path, text, error);
    free(text.at);
    return status;
}

lks_status lks_report_write_junit(const lks_report *report, const char *path, lks_error *error)
{
    return write_with(put_junit, report, path, error);
}

lks_status lks_report_write_html(const lks_report *report, const char *path, lks_error *error)
{
    return write_with(put_html, report, path, error);
}
