#include "worker.h"

#include "process_group.h"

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
    const lks_port_options options = {
        sizeof options, 1, given->settings, setting_count, {hear, worker}};
    if (given->table)
        return lks_port_open_table(given->table, &options, &worker->port, error);
    return lks_port_open(given->port ? given->port : "cpu", &options, &worker->port, error);
}

/* LKS_BAD_INPUT if the user is to blame for a port that did not open, and LKS_FAILED if it is. */
static lks_status blame(lks_worker *worker)
{
    const lks_conform_options *given = &worker->suite->options;
    lks_error ignored;
    if (!given->table && !(given->port && lks_path_exists(given->port)))
        return LKS_BAD_INPUT;
    return given->setting_count > 0 && open_port(worker, 0, &ignored) == LKS_OK ? LKS_BAD_INPUT
                                                                                : LKS_FAILED;
}

void lks_worker_open(lks_worker *worker, const lks_suite *suite, lks_answer *answer)
{
    memset(worker, 0, sizeof *worker);
    memset(answer, 0, sizeof *answer);
    worker->suite = suite;
    pthread_mutex_init(&worker->lock, NULL);
    answer->status = lks_port_open("cpu", NULL, &worker->reference, &answer->cause);
    if (answer->status == LKS_OK &&
        open_port(worker, suite->options.setting_count, &answer->cause) != LKS_OK)
        answer->status = blame(worker);
    if (answer->status == LKS_OK)
        answer->status =
            lks_layer_fallback(worker->port, worker->reference, &worker->helped, &answer->cause);
    if (answer->status != LKS_OK) {
        answer->verdict = LKS_WRONG;
        answer->unsound = true;
        return;
    }
    worker->helped_target.port = worker->helped;
    worker->helped_target.processes = suite->processes;
    worker->reference_target.port = worker->reference;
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

/* CNF-7. A wrong run is repeated with the reference beside each launch. */
static void find_first_wrong_launch(lks_worker *worker, const lks_trial *failed, lks_error *cause)
{
    lks_error found;
    lks_port *shadowed = NULL;
    if (lks_layer_shadow(worker->helped, worker->reference, &shadowed, &found) != LKS_OK)
        return;
    lks_target target = {.port = shadowed};
    lks_trial again;
    lks_trial_start(&again, failed->what, failed->profile);
    const lks_status status = lks_trial_run(&again, &target, &worker->reference_target, &found);
    lks_trial_free(&again);
    lks_port_close(shadowed);
    /* The engine adds the action that it was issuing when it heard, and a view of the schedule.
     * The shadow's own words place the launch better. */
    const char *finding = status == LKS_REJECTED ? strstr(found.message, "shadow: ") : NULL;
    const char *step = finding ? strstr(found.message, "step ") : NULL;
    if (step)
        lks_error_append(cause, ". It first goes wrong at %.*s: %.*s",
                         (int)(step + strcspn(step, ":") - found.message), found.message,
                         (int)strcspn(finding, "\n"), finding);
    else if (status == LKS_OK)
        lks_error_append(cause, ". Each launch is right for the inputs that it gets, so look at "
                                "copies, streams and communication");
}

static lks_verdict examine(lks_worker *worker, lks_trial *trial, lks_answer *answer)
{
    /* A stream case tests the port's own calls, so no layer may stand between. */
    lks_target bare = {.port = worker->port};
    lks_target *target = trial->what->kind == lks_stream_kind() ? &bare : &worker->helped_target;
    lks_status status = lks_trial_run(trial, target, &worker->reference_target, &answer->cause);
    (void)fesetenv(FE_DFL_ENV);
    if (status == LKS_UNSUPPORTED) {
        lks_error_prefix(&answer->cause, "the port declined");
        return LKS_SKIPPED;
    }
    answer->unsound = status != LKS_OK;
    if (!lks_process_group_leads(worker->suite->processes))
        return status == LKS_OK ? LKS_PASSED : LKS_WRONG;
    if (status == LKS_OK)
        status = lks_trial_judge(trial, &worker->reference_target, &answer->cause);
    if (status != LKS_OK && trial->what->kind == lks_training_kind() &&
        (status == LKS_REJECTED || status == LKS_NOT_FINITE))
        find_first_wrong_launch(worker, trial, &answer->cause);
    return status == LKS_OK ? LKS_PASSED : LKS_WRONG;
}

/* CNF-15 */
static void note_fallback(const lks_worker *worker, const lks_case *what, lks_answer *answer)
{
    lks_fallen_back *record = &answer->fell_back;
    record->size = sizeof *record;
    (void)lks_fallback_take(worker->helped, record, &(lks_error){""});
    if (record->runtime && what->kind == lks_stream_kind())
        (void)snprintf(record->names, sizeof record->names, "runtime");
    if (answer->verdict == LKS_PASSED && record->names[0]) {
        answer->verdict = LKS_FELL_BACK;
        lks_error_set(&answer->cause, "the reference ran: %s", record->names);
    }
}

void lks_worker_run(lks_worker *worker, size_t index, lks_answer *answer)
{
    const double start = lks_suite_clock();
    memset(answer, 0, sizeof *answer);
    /* Merely loading a library built with -ffast-math flushes subnormals, in the inputs too. */
    (void)fesetenv(FE_DFL_ENV);
    lks_trial trial;
    lks_trial_start(&trial, &worker->suite->cases.at[index],
                    lks_suite_profile(worker->suite, index));
    answer->verdict = lks_process_group_takes_part(worker->suite->processes, trial.what)
                          ? examine(worker, &trial, answer)
                          : LKS_PASSED;
    note_fallback(worker, trial.what, answer);
    lks_trial_free(&trial);
    pthread_mutex_lock(&worker->lock);
    memcpy(answer->device, worker->device, sizeof answer->device);
    pthread_mutex_unlock(&worker->lock);
    answer->seconds = lks_suite_clock() - start;
}

void lks_worker_close(lks_worker *worker)
{
    lks_harness_close(&worker->helped_target.harness, false);
    lks_harness_close(&worker->reference_target.harness, false);
    lks_port_close(worker->helped);
    lks_port_close(worker->port);
    lks_port_close(worker->reference);
    pthread_mutex_destroy(&worker->lock);
}
