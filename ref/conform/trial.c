#include "trial.h"

#include "feature_names.h"
#include "kinds/kernel_describe.h"
#include "sizes.h"

#include <lockstep/operations.h>
#include <string.h>

/* With the cases up to eight times this, an export would take gigabytes. */
enum { MOST_EXPORTED_COST = 1 << 19 };

/* A name is also a relative path in an export, and a filter that selects the case. */
static bool is_plain(const char *name)
{
    const char *allowed = "abcdefghijklmnopqrstuvwxyz0123456789_-/";
    const size_t length = strlen(name);
    return length > 0 && length < 200 && strspn(name, allowed) == length && name[0] != '/';
}

static uint64_t feature_of_operation(const char *name)
{
    for (lks_op op = LKS_OP_FILL; lks_op_name(op); op++) {
        if (strcmp(lks_op_name(op), name) == 0)
            return lks_operation_of(op)->feature;
    }
    return 0;
}

lks_status lks_case_read(const json_t *description, lks_case *read, lks_error *error)
{
    const lks_case_kind *const kinds[] = {
        lks_kernel_kind(),    lks_stream_kind(),   lks_collective_kind(),
        lks_transfers_kind(), lks_training_kind(), lks_schedule_kind(),
        lks_layout_kind(),    lks_workload_kind(), lks_repeated_training_kind()};
    lks_fault fault = {0};
    *read = (lks_case){
        .description = description,
        .name = lks_field_text(description, "name", ""),
        .digest = lks_field_text(description, "digest", ""),
        .tests_engine = lks_field_choice(&fault, description, "tests", "port|engine") == 1,
        .quick = lks_field_flag(description, "quick"),
        .alone = lks_field_flag(description, "alone"),
        .compute_type = lks_field_type(&fault, description, "dtype"),
        .ranks = (int32_t)lks_field_count(&fault, description, "ranks", LKS_CASE_MOST_RANKS, 1),
        .seed = (uint64_t)lks_field_count(&fault, description, "seed", INT64_MAX, 0),
        .cost = lks_field_count(&fault, description, "cost", INT64_MAX, 0),
        .since = (lks_spec)lks_field_choice(&fault, description, "since", LKS_SPEC_NAMES),
        .features = lks_features_read(&fault, description) |
                    feature_of_operation(lks_field_text(description, "op", "")),
        .needs =
            (unsigned)lks_field_choice(&fault, description, "needs", "nothing|f32|any_feature"),
        .spec = LKS_SPEC_NEWEST};
    const char *kind = lks_field_text(description, "kind", "");
    for (size_t i = 0; i < LKS_COUNT(kinds); i++) {
        if (strcmp(kind, kinds[i]->name) == 0)
            read->kind = kinds[i];
    }
    bool runs = false;
    for (lks_case_profile profile = 0; profile < LKS_CASE_PROFILES; profile++)
        runs |= read->in_profile[profile] = lks_field_lists(
            json_object_get(description, "profiles"), lks_case_profile_name(profile));
    if (!is_plain(read->name))
        return lks_fail(error, LKS_BAD_INPUT,
                        "a case needs a name of small letters, digits, _, - and /");
    if (!read->kind || !runs || read->ranks == 0)
        return lks_fail(error, LKS_BAD_INPUT, "%s needs a known kind, a profile and a rank",
                        read->name);
    return lks_fault_report(&fault, error);
}

bool lks_case_fits_files(const lks_case *what)
{
    return what->cost <= MOST_EXPORTED_COST && !lks_kernel_repeats(what->description) &&
           !what->kind->checks_itself;
}

void lks_trial_start(lks_trial *trial, const lks_case *what, lks_profile profile)
{
    *trial = (lks_trial){.what = what,
                         .profile = profile,
                         .spec = what->spec,
                         .features = what->declared,
                         .pool.fault = &trial->fault,
                         .inputs.unbounded = what->of_a_job,
                         .outputs.unbounded = what->of_a_job};
}

void lks_trial_free(lks_trial *trial)
{
    json_decref(trial->outputs.document);
    lks_pool_free(&trial->pool);
    *trial = (lks_trial){0};
}

void lks_trial_follow(lks_trial *trial, lks_trial *passed)
{
    trial->what->kind->to_fast_types(passed);
    trial->same_inputs = &passed->inputs;
    trial->expected = passed;
}

lks_status lks_trial_run(lks_trial *trial, lks_target *target, lks_target *reference,
                         lks_error *error)
{
    const lks_case_kind *kind = trial->what->kind;
    if (kind->prepare)
        LKS_TRY(kind->prepare(trial, reference, error));
    LKS_TRY(lks_fault_report(&trial->fault, error));
    LKS_TRY(kind->run(trial, kind->gives_document ? reference : target, error));
    return lks_fault_report(&trial->fault, error);
}

lks_status lks_trial_run_reference(lks_trial *trial, lks_target *reference,
                                   char digest[LKS_CASE_DIGEST_CHARS], lks_error *error)
{
    const lks_profile asked = trial->profile;
    trial->profile = LKS_EXACT;
    trial->by_reference = true;
    const lks_status status = lks_trial_run(trial, reference, reference, error);
    trial->profile = asked;
    LKS_TRY(status);
    return lks_arrays_digest(&trial->pool, &trial->outputs, digest, error);
}

/* CNF-6 */
lks_status lks_trial_expect(lks_trial *trial, lks_target *reference, lks_error *error)
{
    char digest[LKS_CASE_DIGEST_CHARS];
    const lks_status status = lks_trial_run_reference(trial, reference, digest, error);
    if (status != LKS_OK) {
        lks_error_prefix(error, "the reference cannot run this case");
        return status;
    }
    if (trial->what->digest[0] && strcmp(digest, trial->what->digest) != 0)
        return lks_fail(error, LKS_FAILED,
                        "the reference gives the digest %s, not the committed %s: this build of "
                        "Lockstep or its fixtures are at fault",
                        digest, trial->what->digest);
    if (trial->profile == LKS_FAST && trial->what->kind->to_fast_types)
        trial->what->kind->to_fast_types(trial);
    return LKS_OK;
}
