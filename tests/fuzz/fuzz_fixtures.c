/* A folder of fixtures: suite.json and its cases, through to their inputs and their jobs; and, if
 * the folder has a results.json, the results beside it (CNF-1, CNF-2, CNF-20). Only the kinds that
 * need no ranks are run: a wrong case of the others may wait for the suite's time limit. */
#include "harness.h"
#include "kinds/case_job.h"
#include "kinds/workload.h"
#include "suite.h"

#define REFUSALS                                                                                   \
    (FUZZ_AS(LKS_BAD_INPUT) | FUZZ_AS(LKS_REJECTED) | FUZZ_AS(LKS_UNSUPPORTED) |                   \
     FUZZ_AS(LKS_NOT_FINITE) | FUZZ_AS(LKS_NO_MEMORY))
enum { MOST_CASES = 4, MOST_BYTES = 1 << 16 };

/* A case may ask for tensors that take seconds to fill. Here it finds no memory for them. */
static _Thread_local bool frugal;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap fixes these names */
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);

void *__wrap_calloc(size_t count, size_t size)
{
    return frugal && count * size > MOST_BYTES ? NULL : __real_calloc(count, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static bool needs_no_ranks(const lks_case *what)
{
    return what->kind == lks_kernel_kind() || what->kind == lks_schedule_kind();
}

static lks_status make_inputs(lks_trial *trial, lks_target *reference, lks_error *error)
{
    const lks_case_kind *kind = trial->what->kind;
    if (needs_no_ranks(trial->what))
        return lks_trial_run(trial, reference, reference, error);
    if (kind == lks_workload_kind())
        return lks_workload_read(trial, &(lks_workload){0}, error);
    if (kind->prepare)
        LKS_TRY(kind->prepare(trial, reference, error));
    LKS_TRY(lks_fault_report(&trial->fault, error));
    if (kind != lks_training_kind() && kind != lks_layout_kind())
        return LKS_OK;
    lks_case_job made;
    const lks_status status = lks_case_job_make(trial, true, &made, error);
    lks_case_job_free(&made);
    return status;
}

static void try_case(const lks_suite *suite, size_t index, lks_target *reference)
{
    lks_error error;
    lks_trial trial;
    char digest[LKS_CASE_DIGEST_CHARS];
    lks_trial_start(&trial, &suite->cases.at[index], lks_suite_profile(suite, index));
    frugal = true;
    const bool made = FUZZ_ACCEPTS(make_inputs(&trial, reference, &error), REFUSALS, "");
    frugal = false;
    if (made)
        FUZZ_MUST(lks_arrays_digest(&trial.pool, &trial.inputs, digest, &error));
    lks_trial_free(&trial);
}

/* Whatever a result holds, its case gets a verdict, and a failure a message. */
static void judge(lks_conform_options options)
{
    lks_error error;
    lks_report *report = NULL;
    options.results = options.fixtures;
    frugal = true;
    const bool judged = FUZZ_ACCEPTS(lks_conform_run(&options, &report, &error),
                                     FUZZ_AS(LKS_BAD_INPUT), "results.json");
    frugal = false;
    for (size_t i = 0; judged && i < report->result_count; i++) {
        const lks_case_result *result = &report->results[i];
        FUZZ_REQUIRE(result->verdict != LKS_NOT_RUN);
        FUZZ_REQUIRE(result->verdict != LKS_WRONG || result->message[0]);
        json_t *as_utf8 = json_string(result->message);
        FUZZ_REQUIRE(as_utf8);
        json_decref(as_utf8);
    }
    lks_report_free(report);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static lks_port *cpu;
    lks_error error;
    if (!cpu)
        FUZZ_MUST(lks_port_open("cpu", NULL, &cpu, &error));
    fuzz_folder folder = fuzz_unpack(data, size);
    fuzz_lay_out(&folder);
    const fuzz_path path = fuzz_scratch("");
    const lks_conform_options options = {.size = sizeof options, .fixtures = path.text};
    lks_suite *suite = NULL;
    if (FUZZ_ACCEPTS(lks_suite_open(&options, &suite, &error), FUZZ_AS(LKS_BAD_INPUT), path.text) &&
        FUZZ_ACCEPTS(lks_suite_select(suite, &error), FUZZ_AS(LKS_BAD_INPUT), path.text) &&
        suite->cases.count <= MOST_CASES) {
        lks_target reference = {.port = cpu};
        bool judges = fuzz_find(&folder, "results.json") != NULL;
        for (size_t i = 0; i < suite->cases.count; i++)
            judges &= needs_no_ranks(&suite->cases.at[i]);
        for (size_t i = 0; !judges && i < suite->cases.count; i++)
            try_case(suite, i, &reference);
        lks_harness_close(&reference.harness, false);
        if (judges)
            judge(options);
    }
    lks_report_free((lks_report *)suite);
    return 0;
}
