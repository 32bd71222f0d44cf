#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for FNM_LEADING_DIR */

#include "selection.h"

#include <fnmatch.h>
#include <string.h>

lks_selection lks_selection_of(const lks_conform_options *options)
{
    return (lks_selection){options->quick,
                           options->filters,
                           options->max_cost,
                           {options->without_exact, options->without_fast}};
}

bool lks_selection_takes(const lks_selection *selection, const lks_case *what,
                         lks_case_profile profile)
{
    bool matches = selection->filters.count == 0;
    for (size_t i = 0; i < selection->filters.count; i++)
        matches |= fnmatch(selection->filters.patterns[i], what->name, FNM_LEADING_DIR) == 0;
    return matches && !selection->without[profile] && (what->quick || !selection->quick) &&
           (selection->max_cost == 0 || what->cost <= selection->max_cost);
}

bool lks_selection_may_take(const lks_selection *selection, const char *section)
{
    bool may = selection->filters.count == 0;
    for (size_t i = 0; i < selection->filters.count; i++) {
        const char *pattern = selection->filters.patterns[i];
        const size_t plain = strcspn(pattern, "*?[\\"), length = strlen(section);
        may |= strncmp(pattern, section, plain < length ? plain : length) == 0;
    }
    return may;
}

json_t *lks_selection_json(const lks_selection *selection)
{
    json_t *filters = json_array();
    for (size_t i = 0; filters && i < selection->filters.count; i++) {
        if (json_array_append_new(filters, json_string(selection->filters.patterns[i])) != 0) {
            json_decref(filters);
            filters = NULL;
        }
    }
    const char *numerics = selection->without[LKS_CASE_EXACT]  ? "fast"
                           : selection->without[LKS_CASE_FAST] ? "exact"
                                                               : "both";
    return json_pack("{so sb sI ss}", "filters", filters, "quick", selection->quick, "max_cost",
                     (json_int_t)selection->max_cost, "numerics", numerics);
}

lks_status lks_selection_read(lks_pool *pool, const json_t *object, lks_selection *selection,
                              lks_error *error)
{
    enum { BOTH, EXACT, FAST };
    lks_fault fault = {0};
    const json_t *filters = lks_json_member(object, "filters");
    const char **patterns = LKS_NEW(pool, const char *, json_array_size(filters));
    if (!patterns)
        return lks_fail_memory(error);
    bool sound = json_is_object(object) && (!filters || json_is_array(filters));
    for (size_t i = 0; i < json_array_size(filters); i++) {
        patterns[i] = json_string_value(json_array_get(filters, i));
        sound &= patterns[i] != NULL;
    }
    if (!sound)
        return lks_fail(error, LKS_BAD_INPUT, "selection is %s: copy it from export.json",
                        lks_json_quote(object).text);
    const int numerics = lks_field_choice(&fault, object, "numerics", "both|exact|fast");
    *selection = (lks_selection){lks_field_flag(object, "quick"),
                                 {patterns, json_array_size(filters)},
                                 lks_field_count(&fault, object, "max_cost", INT64_MAX, 0),
                                 {numerics == FAST, numerics == EXACT}};
    return lks_fault_report(&fault, error);
}
