#include "worker.h"

#include "diagnosis.h"
#include "process_group.h"
#include "refusal_watch.h"

#include <fenv.h>
#include <stdio.h>
#include <string.h>

/* CNF-21: a port names its device in its first message. */
static void hear(void *context, lks_log_level level, const char *message)
{
    lks_worker *worker = context;
    pthread_mutex_lock(&worker->lock);
    if (level == LKS_LOG_INFO && !worker->device[0])
        (void)snprintf(worker->device, sizeof worker->device, "%s", message);
    pthread_mutex_unlock(&worker->lock);
}

static lks_status open_port(lks_worker *worker, size_t setting_count, lks_error *error)
{
    const lks_conform_options *given = &worker->suite->options;
    const int32_t threads = given->threads > 0 ? given->threads : LKS_CASE_THREADS;
    const lks_port_options options = {
        sizeof options, threads, given->settings, setting_count, {hear, worker}};
    if (given->table)
        return lks_port_open_table(given->table, &options, &worker->port, error);
    return lks_port_open(given->port ? given->port : "cpu", &options, &worker->port, error);
}

/* LKS_BAD_INPUT if the user is to blame for a port that did not open, and LKS_FAILED if it is. */
static lks_status blame(lks_worker *worker, lks_status opened)
{
    const lks_conform_options *given = &worker->suite->options;
    lks_error ignored;
    if (!given->table && !(given->port && lks_path_exists(given->port)))
        return opened == LKS_NO_MEMORY ? opened : LKS_BAD_INPUT;
    return given->setting_count > 0 && open_port(worker, 0, &ignored) == LKS_OK ? LKS_BAD_INPUT
                                                                                : LKS_FAILED;
}

void lks_worker_open(lks_worker *worker, const lks_suite *suite, lks_answer *answer)
{
    memset(worker, 0, sizeof *worker);
    memset(answer, 0, sizeof *answer);
    worker->suite = suite;
    pthread_mutex_init(&worker->lock, NULL);
    answer->status = lks_references_open(&worker->references, &answer->cause);
    if (answer->status == LKS_OK) {
        const lks_status opened = open_port(worker, suite->options.setting_count, &answer->cause);
        answer->status = opened == LKS_OK ? LKS_OK : blame(worker, opened);
    }
    if (answer->status == LKS_OK)
        answer->status = lks_refusal_watch_open(worker->port, &worker->watched, &answer->cause);
    if (answer->status == LKS_OK)
        answer->status = lks_layer_fallback(worker->watched, worker->references.tuned,
                                            &worker->helped, &answer->cause);
    if (answer->status != LKS_OK) {
        answer->verdict = LKS_WRONG;
        answer->unsound = true;
        return;
    }
    worker->helped_target.port = worker->helped;
    worker->helped_target.processes = suite->processes;
    answer->features = lks_port_features(worker->port);
    const lks_port_table *calls = lks_port_functions(worker->port);
    (void)snprintf(answer->port, sizeof answer->port, "%s", calls->name);
    for (size_t i = 0; i < 4; i++)
        answer->supports[i / 2][i % 2] = calls->supports(
            lks_port_instance(worker->port), (lks_profile)(i / 2), i % 2 ? LKS_BF16 : LKS_F32);
}

static lks_status open_one_device(const lks_host *host, void *context, lks_error *error)
{
    const lks_port *port = context;
    lks_device *device = NULL;
    LKS_TRY(lks_port_functions(port)->device_open(lks_port_instance(port), host, &device, error));
    lks_port_functions(port)->device_close(device);
    return LKS_OK;
}

/* Any other failure is the port's, and is left for the cases to report. */
void lks_worker_find_device(const lks_worker *worker, lks_answer *answer)
{
    lks_error cause;
    if (answer->status != LKS_OK ||
        lks_run_threads(1, open_one_device, worker->port, &cause) != LKS_BAD_INPUT)
        return;
    answer->status = LKS_BAD_INPUT;
    answer->cause = cause;
}

/* CNF-69 */
static bool is_always_shadowed(const lks_trial *trial)
{
    const bool coarse =
        trial->what->compute_type == LKS_BF16 || (trial->features & LKS_FEATURE_TF32);
    return trial->what->kind == lks_training_kind() && trial->profile == LKS_FAST && coarse &&
           trial->spec != LKS_SPEC_1_0 && !trial->what->tests_engine;
}

/* `status` is that of the trial's run. */
static lks_status judge(lks_worker *worker, lks_trial *trial, lks_status status,
                        lks_shadowed_run *shadowed, lks_error *cause)
{
    if (status == LKS_OK && !trial->what->kind->checks_itself)
        status = lks_trial_judge(trial, lks_reference_for(&worker->references, trial->what), cause);
    if (status == LKS_OK && shadowed->made)
        return lks_judge_shadowed(shadowed, trial->features, cause);
    if (trial->what->kind != lks_training_kind() ||
        (status != LKS_REJECTED && status != LKS_NOT_FINITE))
        return status;
    if (!shadowed->made)
        lks_shadow_run(worker, trial, NULL, shadowed);
    lks_diagnose_run(shadowed, trial->profile, cause);
    return status;
}

static lks_verdict examine(lks_worker *worker, lks_trial *trial, lks_answer *answer)
{
    /* A stream case tests the port's own calls, so nothing may fall back. */
    lks_target bare = {.port = worker->watched};
    lks_target *target = trial->what->kind == lks_stream_kind() ? &bare : &worker->helped_target;
    lks_target *reference = lks_reference_for(&worker->references, trial->what);
    lks_status status = lks_trial_run(trial, target, reference, &answer->cause);
    lks_shadowed_run shadowed = {0};
    if (status == LKS_OK && is_always_shadowed(trial))
        lks_shadow_run(worker, trial, worker->suite->processes, &shadowed);
    const bool leads = lks_process_group_leads(worker->suite->processes);
    /* What went wrong in that run waits for the judge, whose cause comes first. */
    if (shadowed.status == LKS_NO_MEMORY || shadowed.status == LKS_UNSUPPORTED ||
        (shadowed.status != LKS_OK && !leads)) {
        status = shadowed.status;
        answer->cause = shadowed.cause;
    }
    const lks_refusal refusal = lks_refusal_watch_take(worker->watched);
    (void)fesetenv(FE_DFL_ENV);
    /* CNF-53 */
    answer->lacks_devices = status != LKS_OK && refusal.local_rank >= LKS_NODE_RANKS &&
                            !worker->suite->options.job && !worker->suite->processes;
    if (answer->lacks_devices) {
        lks_error_prefix(&answer->cause, "the port has too few devices");
        return LKS_NOT_APPLICABLE;
    }
    if (status == LKS_UNSUPPORTED) {
        lks_error_prefix(&answer->cause, "the port declined");
        return LKS_SKIPPED;
    }
    answer->unsound = status != LKS_OK || shadowed.status != LKS_OK;
    answer->out_of_memory = status == LKS_NO_MEMORY;
    if (answer->out_of_memory && refusal.device_bytes > 0 && trial->what->cost > 0)
        return lks_diagnose_refusal(worker, refusal, answer);
    if (leads)
        status = judge(worker, trial, status, &shadowed, &answer->cause);
    return status == LKS_OK ? LKS_PASSED : LKS_WRONG;
}

static bool lists(lks_fallen_back record, const char *wanted)
{
    char *rest = NULL;
    const char *name = strtok_r(record.names, ", ", &rest);
    while (name && strcmp(name, wanted) != 0)
        name = strtok_r(NULL, ", ", &rest);
    return name;
}

/* CNF-15 */
static void note_fallback(const lks_worker *worker, const lks_case *what, lks_answer *answer)
{
    lks_fallen_back *record = &answer->fell_back;
    record->size = sizeof *record;
    (void)lks_fallback_take(worker->helped, record, &(lks_error){""});
    if (record->runtime && what->kind == lks_stream_kind())
        (void)snprintf(record->names, sizeof record->names, "runtime");
    if (what->kind == lks_kernel_kind()) { /* what prepares its launch has cases of its own */
        const char *op = lks_field_text(what->description, "op", "");
        (void)snprintf(record->names, sizeof record->names, "%s", lists(*record, op) ? op : "");
    }
    if (answer->verdict == LKS_PASSED && record->names[0]) {
        answer->verdict = LKS_FELL_BACK;
        lks_error_set(&answer->cause, "the reference ran: %s", record->names);
    }
}

static lks_trial *start_trial(lks_worker *worker, size_t index)
{
    const lks_case *what = &worker->suite->cases.at[index];
    const lks_profile profile = lks_suite_profile(worker->suite, index);
    lks_trial *trial = &worker->trials[profile], *passed = &worker->trials[LKS_EXACT];
    const bool follows =
        profile == LKS_FAST && passed->what && passed->what->description == what->description;
    if (!follows)
        lks_trial_free(passed);
    lks_trial_start(trial, what, profile);
    if (follows)
        lks_trial_follow(trial, passed);
    return trial;
}

void lks_worker_run(lks_worker *worker, size_t index, lks_answer *answer)
{
    const double start = lks_suite_clock();
    memset(answer, 0, sizeof *answer);
    /* Merely loading a library built with -ffast-math flushes subnormals, in the inputs too. */
    (void)fesetenv(FE_DFL_ENV);
    lks_trial *trial = start_trial(worker, index);
    const bool is_kernel = trial->what->kind == lks_kernel_kind();
    /* Kernel cases share a device and its buffer, since fresh memory is slow to touch. Any other
     * case may need the room, and one with `reuse` needs a port's caches empty. */
    if (!is_kernel || json_object_get(trial->what->description, "reuse")) {
        lks_harness_close(&worker->helped_target.harness, false);
        lks_references_trim(&worker->references);
    }
    answer->verdict = lks_process_group_takes_part(worker->suite->processes, trial->what)
                          ? examine(worker, trial, answer)
                          : LKS_PASSED;
    note_fallback(worker, trial->what, answer);
    if (trial->profile == LKS_FAST)
        lks_trial_free(&worker->trials[LKS_EXACT]);
    if (trial->profile == LKS_FAST || !is_kernel || answer->verdict != LKS_PASSED ||
        !lks_process_group_leads(worker->suite->processes))
        lks_trial_free(trial);
    pthread_mutex_lock(&worker->lock);
    memcpy(answer->device, worker->device, sizeof answer->device);
    pthread_mutex_unlock(&worker->lock);
    answer->seconds = lks_suite_clock() - start;
}

void lks_worker_close(lks_worker *worker)
{
    lks_harness_close(&worker->helped_target.harness, false);
    lks_trial_free(&worker->trials[LKS_EXACT]);
    lks_port_close(worker->helped);
    lks_port_close(worker->watched);
    lks_port_close(worker->port);
    lks_references_close(&worker->references);
    pthread_mutex_destroy(&worker->lock);
}
