/* Reading the case files, and selecting from them (CNF-1, CNF-2). */
#include "sizes.h"
#include "suite.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SECTIONS = 1024 };

static const char *join_rules(lks_suite *suite, const json_t *rules)
{
    lks_error joined = {""};
    for (size_t i = 0; json_is_string(json_array_get(rules, i)); i++)
        lks_error_append(&joined, "%s%s", i ? ", " : "",
                         json_string_value(json_array_get(rules, i)));
    return lks_suite_text(suite, joined.message);
}

static bool is_selected(lks_suite *suite, const lks_case *what)
{
    const lks_conform_options *options = &suite->options;
    if (!lks_selection_takes(&suite->selection, what, LKS_CASE_ANY) ||
        what->cost < options->min_cost)
        return false;
    return options->parts <= 1 || suite->dealt++ % options->parts == options->part;
}

static void add_results(lks_suite *suite, const lks_case *what, lks_case_result result)
{
    const lks_case_details details = {.cost = what->cost,
                                      .timeout_ms = lks_suite_timeout_ms(suite, what->cost)};
    result.name = what->name;
    result.tests = what->tests_engine ? "engine" : "port";
    result.rules = join_rules(suite, json_object_get(what->description, "rules"));
    result.ranks = what->ranks;
    for (result.profile = 0; result.profile < LKS_CASE_PROFILES; result.profile++) {
        if (what->in_profile[result.profile] && !suite->selection.without[result.profile]) {
            (void)LKS_PUSH(&suite->pool, &suite->cases, what);
            (void)LKS_PUSH(&suite->pool, &suite->results, &result);
            (void)LKS_PUSH(&suite->pool, &suite->details, &details);
        }
    }
}

lks_case_result lks_suite_begin_section(lks_suite *suite, const char *section)
{
    const char *name = lks_suite_text(suite, section);
    const char *chapter = lks_pool_print(&suite->pool, "%.*s", (int)strcspn(name, "/"), name);
    return (lks_case_result){.chapter = chapter, .section = name, .message = "", .replay = ""};
}

/* Unique names also keep a suite from growing beyond its files, by listing one many times. */
lks_status lks_suite_add_case(lks_suite *suite, const json_t *description, lks_case_result blank,
                              lks_error *error)
{
    lks_case what;
    LKS_TRY(lks_case_read(description, &what, error));
    if (json_object_get(suite->names, what.name))
        return lks_fail(error, LKS_BAD_INPUT, "there is a case called %s already", what.name);
    if (json_object_set_new(suite->names, what.name, json_null()) != 0)
        return lks_fail_memory(error);
    what.spec = suite->spec;
    what.of_a_job = suite->options.job;
    if (what.since > suite->spec)
        return LKS_OK;
    if (is_selected(suite, &what))
        add_results(suite, &what, blank);
    else
        suite->partial = true;
    return LKS_OK;
}

static lks_status read_lines(lks_suite *suite, lks_bytes text, lks_case_result blank,
                             lks_error *error)
{
    int64_t number = 1;
    for (char *line = text.at, *end; line < text.at + text.count; line = end + 1, number++) {
        const lks_bytes whole = {line, strcspn(line, "\r\n")};
        end = line + whole.count + (strncmp(line + whole.count, "\r\n", 2) == 0);
        line[whole.count] = '\0';
        /* Parsing every line would take most of a quick run's start. */
        if (lks_is_blank(whole) || (suite->options.quick && !strstr(line, "\"quick\"")))
            continue;
        json_t *description = NULL;
        LKS_TRY(lks_json_parse(whole, number, 0, &description, error));
        if (json_array_append_new(suite->kept, description) != 0)
            return lks_fail_memory(error);
        const lks_status status = lks_suite_add_case(suite, description, blank, error);
        if (status != LKS_OK) {
            lks_error_prefix(error, "line %d", (int)number);
            return status;
        }
    }
    return LKS_OK;
}

static lks_status read_section(lks_suite *suite, const char *section, lks_error *error)
{
    const lks_case_result blank = lks_suite_begin_section(suite, section);
    const char *path =
        lks_pool_print(&suite->pool, "%s/%s.jsonl", suite->options.fixtures, section);
    LKS_TRY(lks_fault_report(&suite->fault, error));
    lks_pool passing = {0};
    lks_bytes text;
    lks_status status = lks_file_load(&passing, path, LKS_JSON_LIMIT, &text, error);
    if (status == LKS_OK && (status = read_lines(suite, text, blank, error)) != LKS_OK)
        lks_error_prefix(error, "%s", path);
    lks_pool_free(&passing);
    return status;
}

static lks_status read_index(lks_suite *suite, lks_error *error)
{
    if (!suite->options.fixtures)
        return lks_fail(error, LKS_BAD_INPUT, "name the folder of the fixtures");
    const char *path = lks_pool_print(&suite->pool, "%s/suite.json", suite->options.fixtures);
    if (!path)
        return lks_fail_memory(error);
    json_t *index = NULL;
    LKS_TRY(lks_json_read(path, &index, error));
    if (json_array_append_new(suite->kept, index) != 0)
        return lks_fail_memory(error);
    if (lks_spec_read(index, LKS_FIXTURES_FORMAT, &suite->spec, error) != LKS_OK) {
        lks_error_prefix(error, "%s", path);
        lks_error_append(error, ": use the fixtures that came with this Lockstep");
        return LKS_BAD_INPUT;
    }
    const json_t *sections = suite->sections = json_object_get(index, "sections");
    if (!json_is_array(sections) || json_array_size(sections) > MOST_SECTIONS)
        return lks_fail(error, LKS_BAD_INPUT, "%s needs a list of at most %d sections", path,
                        MOST_SECTIONS);
    const char *asked = suite->options.spec;
    if (asked && !lks_spec_find(asked, suite->spec, &suite->spec))
        return lks_fail(error, LKS_BAD_INPUT, "%s has no spec %s: it has %s and those before it",
                        path, asked, lks_spec_name(suite->spec));
    return LKS_OK;
}

lks_status lks_suite_select(lks_suite *suite, lks_error *error)
{
    const json_t *sections = suite->sections;
    for (size_t i = 0; i < json_array_size(sections); i++) {
        const char *section = json_string_value(json_array_get(sections, i));
        if (!section)
            return lks_fail(error, LKS_BAD_INPUT, "%s/suite.json: section %zu is not a name",
                            suite->options.fixtures, i + 1);
        /* The others are not even read, so that a replay starts at once. */
        if (lks_selection_may_take(&suite->selection, section))
            LKS_TRY(read_section(suite, section, error));
    }
    return lks_fault_report(&suite->fault, error);
}

lks_status lks_suite_open(const lks_conform_options *options, lks_suite **loaded, lks_error *error)
{
    lks_suite *suite = *loaded = calloc(1, sizeof *suite);
    if (!suite)
        return lks_fail_memory(error);
    suite->pool.fault = &suite->fault;
    suite->kept = json_array();
    suite->report.port = suite->report.device = suite->report.proves = suite->report.fell_back = "";
    suite->report.declared_features = suite->report.absent_features = "";
    LKS_TRY(lks_sized_read(&suite->options, sizeof suite->options, options, "lks_conform_options",
                           error));
    if (suite->options.offset > (uint64_t)LKS_CASE_MOST_OFFSET)
        return lks_fail(error, LKS_BAD_INPUT, "the cases' offset is at most 2^40 bytes");
    suite->spec = LKS_SPEC_NEWEST;
    suite->selection = lks_selection_of(&suite->options);
    suite->partial = suite->selection.quick || suite->selection.filters.count > 0;
    suite->names = json_object();
    if (json_array_append_new(suite->kept, suite->names) != 0)
        return lks_fail_memory(error);
    return suite->options.job ? LKS_OK : read_index(suite, error);
}

void lks_report_free(lks_report *report)
{
    lks_suite *suite = (lks_suite *)report;
    if (!suite)
        return;
    json_decref(suite->kept);
    lks_pool_free(&suite->pool);
    free(suite);
}
