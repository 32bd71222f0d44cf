#include "claim.h"

#include "feature_names.h"
#include "process_group.h"

/* A bf16 run has float32 launches and messages too, but not all of them, and no float32 model. */
static bool has_its_type(const lks_case *what, const bool supports[2])
{
    const bool needs_f32 = what->needs == LKS_NEEDS_F32 && what->spec != LKS_SPEC_1_0;
    if (what->compute_type != LKS_F32)
        return supports[1] && (supports[0] || !needs_f32);
    return supports[0] || !(needs_f32 || what->kind == lks_training_kind());
}

static bool is_claimed(const lks_suite *suite, size_t index, const lks_claim *claim)
{
    const lks_case_result *result = &suite->results.at[index];
    if (claim->chapters && !lks_field_lists(claim->chapters, result->chapter) &&
        !lks_field_lists(claim->chapters, result->section))
        return false;
    bool claimed = false;
    for (lks_case_profile profile = 0; profile < LKS_CASE_ANY; profile++) {
        if (suite->offered[profile] &&
            (result->profile == profile || result->profile == LKS_CASE_ANY))
            claimed |= has_its_type(&suite->cases.at[index], claim->supports[profile]);
    }
    return claimed;
}

static void mark(lks_suite *suite, size_t index, const lks_claim *claim)
{
    lks_case_result *result = &suite->results.at[index];
    const lks_case *what = &suite->cases.at[index];
    const uint64_t lacking = what->features & ~claim->features;
    /* The engine's own cases take none of a port's devices. */
    const bool takes_devices = suite->options.results || !what->kind->gives_document;
    const int32_t ranks = takes_devices ? result->ranks : 0;
    /* CNF-53: one node is enough to be conformant, unless a job asks for more. */
    const lks_verdict beyond =
        ranks > LKS_NODE_RANKS && !suite->options.job ? LKS_NOT_APPLICABLE : LKS_SKIPPED;
    if (!is_claimed(suite, index, claim)) {
        result->verdict = LKS_NOT_APPLICABLE;
    } else if (lacking) {
        lks_error reason = lks_features_text(lacking);
        lks_error_prefix(&reason, "it needs a feature that is not declared");
        result->verdict = LKS_NOT_APPLICABLE;
        result->message = lks_suite_text(suite, reason.message);
    } else if (what->needs == LKS_NEEDS_ANY_FEATURE && claim->features == 0) {
        result->verdict = LKS_NOT_APPLICABLE;
        result->message =
            "spec 1.0 allowed what it forbids, and the port declares no later feature";
        lks_suite_remark(suite, "%s did not run: %s.", what->name, result->message);
    } else if (suite->options.max_ranks > 0 && ranks > suite->options.max_ranks) {
        result->verdict = beyond;
        result->message = "it needs more ranks than --max-ranks allows";
    } else if (suite->processes && ranks > lks_mpi_ranks(suite->processes->mpi)) {
        result->verdict = beyond;
        result->message = "it needs more ranks than MPI has processes";
    }
}

void lks_suite_claim(lks_suite *suite, const lks_claim *claim)
{
    for (size_t profile = 0; profile < 2; profile++)
        suite->offered[profile] = !suite->selection.without[profile] &&
                                  (claim->supports[profile][0] || claim->supports[profile][1]);
    for (size_t i = 0; i < suite->results.count; i++) {
        suite->cases.at[i].declared = claim->features;
        suite->cases.at[i].usual_offset = suite->options.offset;
        mark(suite, i, claim);
    }
    lks_report *report = &suite->report;
    report->features = claim->features;
    report->declared_features = lks_suite_text(suite, lks_features_text(claim->features).message);
    report->absent_features = lks_suite_text(suite, lks_features_text(~claim->features).message);
}
