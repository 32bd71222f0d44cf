#include "exported.h"

#include <glob.h>
#include <string.h>

/* The search for an export that the results do not name. */
typedef struct search {
    lks_suite *suite;
    bool *has_result; /* for each case */
    lks_selection best;
    size_t best_count; /* of the cases that it takes */
} search;

static bool takes(const lks_suite *suite, const lks_selection *selection, size_t index)
{
    return lks_selection_takes(selection, &suite->cases.at[index],
                               suite->results.at[index].profile);
}

/* The best selection is the smallest that accounts for every result. */
static void consider(search *s, const lks_selection *selection)
{
    size_t count = 0, answered = 0;
    for (size_t i = 0; i < s->suite->results.count; i++) {
        const bool taken = takes(s->suite, selection, i);
        if (s->has_result[i] && !taken)
            return;
        count += taken;
        answered += s->has_result[i];
    }
    if (answered > 0 && count < s->best_count) {
        s->best = *selection;
        s->best_count = count;
    }
}

/* A file that cannot be used may be anyone's, and is passed over. */
static void consider_file(search *s, const char *path)
{
    lks_error ignored;
    json_t *header = NULL;
    lks_selection selection;
    if (lks_json_read(path, &header, &ignored) == LKS_OK &&
        json_array_append_new(s->suite->kept, header) == 0 &&
        lks_selection_read(&s->suite->pool, json_object_get(header, "selection"), &selection,
                           &ignored) == LKS_OK)
        consider(s, &selection);
}

/* The folder's name as a pattern that matches only itself. */
static const char *escaped(lks_pool *pool, const char *folder)
{
    char *pattern = LKS_NEW(pool, char, 2 * strlen(folder) + 1), *at = pattern;
    for (; pattern && *folder; *at++ = *folder++) {
        if (strchr("*?[\\", *folder))
            *at++ = '\\';
    }
    return pattern;
}

static lks_status look_around(lks_suite *suite, lks_selection *found, lks_error *error)
{
    static const char *const places[] = {"export.json", "../export.json", "../*/export.json"};
    const size_t count = suite->results.count;
    search s = {suite, LKS_NEW(&suite->pool, bool, count), .best_count = count};
    const char *folder = escaped(&suite->pool, suite->options.results);
    for (size_t i = 0; suite->fault.status == LKS_OK && i < count; i++) {
        const char *path = lks_suite_result_path(suite, suite->options.results, i, &suite->pool);
        s.has_result[i] = path && lks_path_exists(path);
    }
    LKS_TRY(lks_fault_report(&suite->fault, error));
    consider(&s, &(lks_selection){.quick = true});
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *pattern = lks_pool_print(&suite->pool, "%s/%s", folder, places[i]);
        glob_t paths = {0};
        if (pattern && glob(pattern, 0, NULL, &paths) == 0) {
            for (size_t j = 0; j < paths.gl_pathc; j++)
                consider_file(&s, paths.gl_pathv[j]);
        }
        globfree(&paths);
    }
    *found = s.best;
    return lks_fault_report(&suite->fault, error);
}

lks_status lks_suite_keep_exported(lks_suite *suite, lks_error *error)
{
    lks_selection exported = suite->exported;
    if (!lks_json_member(suite->declaration, "selection") && !suite->partial)
        LKS_TRY(look_around(suite, &exported, error));
    size_t kept = 0;
    for (size_t i = 0; i < suite->results.count; i++) {
        if (takes(suite, &exported, i)) {
            suite->cases.at[kept] = suite->cases.at[i];
            suite->details.at[kept] = suite->details.at[i];
            suite->results.at[kept++] = suite->results.at[i];
        } else if (suite->results.at[i].verdict != LKS_NOT_APPLICABLE &&
                   lks_case_fits_files(&suite->cases.at[i])) {
            suite->partial = true;
        }
    }
    for (size_t profile = 0; profile < 2; profile++)
        suite->offered[profile] &= !exported.without[profile];
    suite->cases.count = suite->details.count = suite->results.count = kept;
    return LKS_OK;
}
