/* Writing the cases out for programs in other languages (CNF-19). */
#include "feature_names.h"
#include "references.h"
#include "suite.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

typedef struct exporter {
    lks_suite *suite;
    const char *folder;
    lks_references references;
    size_t count;
    lks_output listing;
} exporter;

/* Makes every folder that leads to the path's last name. */
static lks_status make_way(char *path, lks_error *error)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            return lks_error_errno(error, "cannot make the folder %s", path), LKS_IO_ERROR;
        *slash = '/';
    }
    return LKS_OK;
}

static lks_status store(const exporter *e, lks_pool *pool, const char *side, const char *relative,
                        const lks_arrays *arrays, lks_error *error)
{
    char *path = relative ? lks_pool_print(pool, "%s/%s%s", e->folder, side, relative) : NULL;
    if (!path)
        return lks_fail_memory(error);
    LKS_TRY(make_way(path, error));
    return lks_arrays_write(pool, arrays, path, error);
}

static lks_status store_document(const exporter *e, const char *relative, json_t *document,
                                 lks_error *error)
{
    if (json_array_append_new(e->suite->kept, document) != 0)
        return lks_fail_memory(error);
    return store(e, &e->suite->pool, "", relative, &(lks_arrays){.document = document}, error);
}

static lks_status list_case(exporter *e, size_t index, lks_trial *given, const char *relative,
                            lks_error *error)
{
    const lks_case_result *result = &e->suite->results.at[index];
    const char *inputs = lks_pool_print(&given->pool, "inputs/%s", relative);
    json_t *line = json_pack(
        "{ss ss ss ss? ss si}", "profile", lks_case_profile_name(result->profile), "chapter",
        result->chapter, "section", result->section, "inputs",
        given->inputs.list.count ? inputs : NULL, "result", relative, "ranks", result->ranks);
    (void)json_object_update_missing_new(line, json_deep_copy(given->what->description));
    const char *text = lks_json_line(&given->pool, line);
    json_decref(line);
    LKS_TRY(lks_fault_report(&given->fault, error));
    LKS_TRY(lks_output_write(&e->listing, text, strlen(text), error));
    return lks_output_write(&e->listing, "\n", 1, error);
}

static lks_status export_case(exporter *e, size_t index, lks_trial *given, lks_trial *expected,
                              lks_error *error)
{
    const lks_case_kind *kind = given->what->kind;
    const char *relative = lks_suite_result_path(e->suite, NULL, index, &given->pool);
    lks_target *reference = lks_reference_for(&e->references, given->what);
    given->exported = given->by_reference = true;
    if (kind->prepare)
        LKS_TRY(kind->prepare(given, reference, error));
    LKS_TRY(lks_fault_report(&given->fault, error));
    if (given->inputs.list.count > 0)
        LKS_TRY(store(e, &given->pool, "inputs/", relative, &given->inputs, error));
    LKS_TRY(lks_trial_expect(expected, reference, error));
    LKS_TRY(store(e, &given->pool, "expected/", relative, &expected->outputs, error));
    return list_case(e, index, given, relative, error);
}

static lks_status check_folder(const exporter *e, lks_error *error)
{
    const char *mark = lks_pool_print(&e->suite->pool, "%s/export.json", e->folder);
    if (!mark)
        return lks_fail_memory(error);
    if (!lks_path_exists(e->folder) || lks_path_exists(mark))
        return LKS_OK;
    DIR *folder = opendir(e->folder);
    int entries = 0;
    while (folder && readdir(folder))
        entries++;
    if (folder)
        (void)closedir(folder);
    if (!folder || entries > 2)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s is neither an empty folder nor an earlier export: name a new one",
                        e->folder);
    return LKS_OK;
}

static bool is_exported(const lks_suite *suite, size_t index)
{
    const lks_case *what = &suite->cases.at[index];
    return lks_case_fits_files(what) && (what->features & ~suite->options.features) == 0;
}

static lks_status store_headers(const exporter *e, lks_error *error)
{
    const lks_suite *suite = e->suite;
    const char *spec = lks_spec_name(suite->spec);
    LKS_TRY(store_document(e, "export.json",
                           json_pack("{si ss so}", "format", LKS_EXPORT_FORMAT, "spec", spec,
                                     "selection", lks_selection_json(&suite->selection)),
                           error));
    return store_document(e, "expected/results.json",
                          json_pack("{si ss so so ss ss}", "format", LKS_EXPORT_FORMAT, "spec",
                                    spec, "selection", lks_selection_json(&suite->selection),
                                    "features", lks_features_json(suite->options.features), "name",
                                    "expected results", "device", "cpu"),
                          error);
}

static lks_status export_all(exporter *e, lks_error *error)
{
    lks_suite *suite = e->suite;
    if (!e->folder[0])
        return lks_fail(error, LKS_BAD_INPUT, "the folder of an export needs a name");
    for (size_t i = 0; i < suite->results.count; i++)
        e->count += is_exported(suite, i);
    if (e->count == 0 && suite->results.count > 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "no selected case can be exported: each is too large "
                        "for files, needs a library port, or needs a --feature");
    if (e->count == 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "no case is selected: `lockstep conform --list` "
                        "shows their names");
    LKS_TRY(check_folder(e, error));
    LKS_TRY(store_headers(e, error));
    const char *listing = lks_pool_print(&suite->pool, "%s/cases.jsonl", e->folder);
    LKS_TRY(lks_fault_report(&suite->fault, error));
    LKS_TRY(lks_output_open(listing, &e->listing, error));
    for (size_t i = 0; i < suite->results.count; i++) {
        if (!is_exported(suite, i))
            continue;
        lks_trial given, expected;
        lks_trial_start(&given, &suite->cases.at[i], lks_suite_profile(suite, i));
        lks_trial_start(&expected, given.what, given.profile);
        const lks_status status = export_case(e, i, &given, &expected, error);
        lks_trial_free(&given);
        lks_trial_free(&expected);
        if (status != LKS_OK) {
            lks_error_prefix(error, "%s", suite->results.at[i].name);
            return status;
        }
    }
    return lks_output_commit(&e->listing, error);
}

lks_status lks_fixtures_export(const lks_conform_options *options, const char *folder,
                               size_t *exported, lks_error *error)
{
    exporter e = {.folder = folder};
    lks_status status = lks_suite_open(options, &e.suite, error);
    if (status == LKS_OK)
        status = lks_suite_select(e.suite, error);
    if (status == LKS_OK)
        status = lks_references_open(&e.references, error);
    if (status == LKS_OK)
        status = export_all(&e, error);
    *exported = status == LKS_OK ? e.count : 0;
    lks_output_free(&e.listing);
    lks_references_close(&e.references);
    lks_report_free((lks_report *)e.suite);
    return status;
}
