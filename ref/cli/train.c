/* `lockstep train` and `lockstep eval`: what each rank does, and stopping cleanly on a signal. */
#include "commands.h"
#include "prepare.h"
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Signals (CKP-10) ---- */

/* A handler can reach nothing but globals. */
static atomic_int caught_signal;
static atomic_llong caught_at_ms;
static const char *_Atomic signal_notice;

static void on_signal(int number)
{
    const char *notice = signal_notice;
    const long long now_ms = (long long)(1000 * lks_now());
    long long first_ms = 0;
    if (atomic_compare_exchange_strong(&caught_at_ms, &first_ms, now_ms)) {
        caught_signal = number;
        const int interrupted = errno;
        if (write(STDERR_FILENO, notice, strlen(notice)) < 0)
            errno = interrupted;
    } else if (now_ms - first_ms > 500) { /* `timeout` and launchers send one signal twice */
        _exit(128 + number);
    }
}

/* Ctrl-C also ends the `tee` that a run prints to, and the run must still be saved. */
static void on_closed_pipe(int number)
{
    int none = 0;
    (void)atomic_compare_exchange_strong(&caught_signal, &none, number);
}

/* mpirun follows its SIGTERM with SIGKILL after a second, but passes SIGUSR1 on and waits. */
static const char *notice_of_signal(const lks_setup *setup)
{
    if (!lks_processes_leads(setup->mpi))
        return "";
    if (setup->options.transport == LKS_TRANSPORT_MPI)
        return "lockstep: stopping after this step if the launcher waits; if not, the last save "
               "stands\n";
    return "\nlockstep: stopping after this step; press Ctrl-C again to stop at once\n";
}

static void catch_signals(const lks_setup *setup)
{
    signal_notice = notice_of_signal(setup);
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    (void)sigaction(SIGINT, &action, NULL);
    (void)sigaction(SIGTERM, &action, NULL);
    (void)sigaction(SIGUSR1, &action, NULL);
    (void)sigaction(SIGPIPE, &(struct sigaction){.sa_handler = on_closed_pipe}, NULL);
    /* A file over the size limit is then a failed write, which is reported and cleaned up. */
    (void)signal(SIGXFSZ, SIG_IGN);
}

/* ---- One rank ---- */

/* Only the first rank of the process changes it. */
typedef struct shared_run {
    lks_setup *setup;
    lks_progress progress;
    lks_summary summary;
    int64_t reached;
    int stopped_by; /* the signal that any rank caught */
} shared_run;

typedef struct rank_run {
    shared_run *shared;
    const lks_setup *setup;
    const lks_host *host;
    lks_engine *engine;
    lks_training training;
    int64_t saved_step;
    bool first_of_process;
    lks_rank_bytes *gathered; /* room for what any all-gather here brings */
} rank_run;

static lks_status out_of_memory(lks_error *error)
{
    (void)snprintf(error->message, sizeof error->message, "out of host memory");
    return LKS_NO_MEMORY;
}

/* Ranks see a signal at different moments, so they stop when any has. */
static lks_status agree_to_stop(const rank_run *rank, bool *stop, lks_error *error)
{
    const int mine = caught_signal;
    const int *all = (const int *)rank->gathered;
    const lks_status status =
        rank->host->all_gather(rank->host->context, &mine, sizeof mine, rank->gathered, error);
    int caught = 0;
    for (int32_t other = 0; status == LKS_OK && other < rank->host->ranks && !caught; other++)
        caught = all[other];
    if (rank->first_of_process)
        rank->shared->stopped_by = caught;
    *stop = status != LKS_OK || caught;
    return status;
}

static lks_status compute(const rank_run *rank, const lks_batch *batch, lks_step_result *result,
                          lks_error *error)
{
    if (rank->setup->options.evaluates)
        return lks_engine_evaluate(rank->engine, batch, result, error);
    const lks_training *run = &rank->training;
    const lks_adamw adamw = {
        .size = sizeof adamw,
        .step = run->step + 1,
        .lr = lks_learning_rate(run->lr, run->warmup, run->decay, run->decay_steps, run->step + 1),
        .beta1 = run->beta1,
        .beta2 = run->beta2,
        .eps = run->eps,
        .weight_decay = run->weight_decay,
        .clip = run->clip};
    return lks_engine_step(rank->engine, batch, &adamw, result, error);
}

/* An evaluation's last batch keeps its shape, and so its plan, with rows that are empty. */
static lks_status compute_rows(const rank_run *rank, const lks_batch *batch, int64_t rows,
                               lks_step_result *result, lks_error *error)
{
    if (rows == batch->rows)
        return compute(rank, batch, result, error);
    int64_t *lengths = calloc((size_t)batch->rows, sizeof *lengths);
    if (!lengths)
        return out_of_memory(error);
    for (int64_t row = 0; row < rows; row++)
        lengths[row] = batch->lengths ? batch->lengths[row] : batch->positions;
    lks_batch shortened = *batch;
    shortened.lengths = lengths;
    const lks_status status = compute(rank, &shortened, result, error);
    free(lengths);
    return status;
}

static int64_t live_tokens(const lks_batch *batch, int64_t rows)
{
    int64_t tokens = 0;
    for (int64_t row = 0; row < rows; row++)
        tokens += batch->lengths ? batch->lengths[row] : batch->positions;
    return tokens;
}

static lks_status take_step(rank_run *rank, lks_error *error)
{
    lks_training *run = &rank->training;
    const int64_t sequences = lks_dataset_sequences(rank->setup->dataset);
    const int64_t left = sequences - run->next_sequence;
    const int64_t rows = rank->setup->one_pass && left < run->batch ? left : run->batch;
    const double started = lks_now();
    lks_batch *batch = NULL;
    if (rank->setup->trace_layer)
        lks_trace_set_step(rank->setup->trace_layer, rank->host->rank, run->step + 1);
    LKS_OR_FAIL(lks_dataset_read(rank->setup->dataset, run->next_sequence,
                                 lks_setup_rows(rank->setup), &batch, error));
    lks_step_result result = {.size = sizeof result};
    const lks_status status = compute_rows(rank, batch, rows, &result, error);
    const double tokens_per_s = (double)live_tokens(batch, rows) / (lks_now() - started);
    lks_dataset_batch_free(batch);
    if (rank->host->rank == 0 && (status == LKS_OK || status == LKS_NOT_FINITE)) {
        lks_report_step(&rank->shared->progress, run->step + 1, &result, tokens_per_s);
        rank->shared->summary.loss_sum += result.loss_sum;
        rank->shared->summary.labelled += result.labelled;
    }
    run->step++;
    run->next_sequence = (run->next_sequence + rows) % sequences;
    if (status == LKS_NOT_FINITE) {
        /* Failing aborts the others, so wait until rank 0 has printed the step. */
        bool stop = false;
        lks_error ignored;
        (void)agree_to_stop(rank, &stop, &ignored);
    }
    if (status != LKS_OK) {
        const lks_error cause = *error;
        (void)snprintf(error->message, sizeof error->message, "step %" PRId64 ": %.2000s",
                       run->step, cause.message);
    }
    return status;
}

static lks_status save(rank_run *rank, lks_error *error)
{
    if (!rank->setup->options.save || rank->saved_step == rank->training.step)
        return LKS_OK;
    LKS_OR_FAIL(lks_checkpoint_save(rank->engine, rank->setup->saver, &rank->training, error));
    rank->saved_step = rank->training.step;
    if (rank->host->rank == 0)
        lks_setup_note(rank->shared->setup, "saved step %" PRId64 " in %s", rank->saved_step,
                       rank->setup->options.save);
    return LKS_OK;
}

static lks_status load(rank_run *rank, bool *stop, lks_error *error)
{
    const lks_setup *setup = rank->setup;
    LKS_OR_FAIL(lks_engine_create(setup->job, setup->port, rank->host, &rank->engine, error));
    if (lks_checkpoint_has_weights(setup->checkpoint))
        LKS_OR_FAIL(lks_checkpoint_load(setup->checkpoint, rank->engine, error));
    else
        LKS_OR_FAIL(lks_engine_initialize(rank->engine, (uint64_t)rank->training.seed, error));
    LKS_OR_FAIL(agree_to_stop(rank, stop, error));
    /* All ranks have read it. Left open, its files would keep their disk space past a save. */
    if (rank->first_of_process) {
        lks_checkpoint_close(setup->checkpoint);
        rank->shared->setup->checkpoint = NULL;
        rank->shared->progress.started = lks_now();
    }
    return LKS_OK;
}

static lks_status finish(rank_run *rank, lks_error *error)
{
    const lks_usage *usage = lks_engine_usage(rank->engine);
    const lks_rank_bytes mine = {usage->peak_bytes, usage->uploaded_bytes};
    LKS_OR_FAIL(save(rank, error));
    const char *gradients = rank->setup->options.save_grads;
    if (gradients && rank->training.step > rank->setup->training.step)
        LKS_OR_FAIL(lks_gradients_save(rank->engine, gradients, error));
    char digest[LKS_DIGEST_CHARS];
    LKS_OR_FAIL(lks_engine_digest(rank->engine, digest, error));
    if (rank->first_of_process) {
        memcpy(rank->shared->summary.digest, digest, sizeof digest);
        rank->shared->reached = rank->training.step;
    }
    return rank->host->all_gather(rank->host->context, &mine, sizeof mine, rank->gathered, error);
}

static lks_status run_steps(rank_run *rank, lks_error *error)
{
    const int64_t every = rank->setup->options.save_every;
    bool stop = false;
    LKS_OR_FAIL(load(rank, &stop, error));
    while (!stop && rank->training.step < rank->training.steps) {
        LKS_OR_FAIL(take_step(rank, error));
        if (every && rank->training.step % every == 0)
            LKS_OR_FAIL(save(rank, error));
        LKS_OR_FAIL(agree_to_stop(rank, &stop, error));
    }
    return finish(rank, error);
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    shared_run *shared = context;
    rank_run rank = {.shared = shared,
                     .setup = shared->setup,
                     .host = host,
                     .training = shared->setup->training,
                     .saved_step = -1,
                     .first_of_process = shared->setup->mpi || host->rank == 0,
                     .gathered = calloc((size_t)host->ranks, sizeof(lks_rank_bytes))};
    if (!rank.gathered)
        return out_of_memory(error);
    const lks_status status = run_steps(&rank, error);
    lks_engine_free(rank.engine);
    if (host->rank == 0)
        shared->summary.bytes = rank.gathered;
    else
        free(rank.gathered);
    return status;
}

/* ---- The run ---- */

static void warn_of_fallback(lks_setup *setup)
{
    lks_fallen_back record = {.size = sizeof record};
    if (!setup->fallback_layer ||
        lks_fallback_take(setup->fallback_layer, &record, &(lks_error){""}) != LKS_OK ||
        record.calls == 0)
        return;
    char where[32] = "";
    if (setup->mpi)
        (void)snprintf(where, sizeof where, "on rank %d, ", lks_mpi_rank(setup->mpi));
    lks_setup_note(setup, "warning: %sthe reference ran what the port declined: %s", where,
                   record.names);
}

static lks_status gather_trace(const lks_host *host, void *trace, lks_error *error)
{
    return lks_trace_gather(trace, host, error);
}

static lks_status write_trace(const lks_setup *setup, lks_error *error)
{
    if (!setup->trace_layer)
        return LKS_OK;
    if (setup->mpi)
        LKS_OR_FAIL(lks_run_mpi(setup->mpi, gather_trace, setup->trace_layer, error));
    return lks_processes_leads(setup->mpi)
               ? lks_trace_write(setup->trace_layer, setup->options.trace, error)
               : LKS_OK;
}

static int conclude(lks_setup *setup, const shared_run *shared, lks_status status)
{
    const bool leads = lks_processes_leads(setup->mpi);
    const char *save = setup->options.save;
    (void)fputs(lks_erase_progress(), stderr);
    warn_of_fallback(setup);
    /* The timeline of a run that failed is worth having too. */
    lks_error trace_error;
    const lks_status traced = write_trace(setup, &trace_error);
    LKS_OR_EXIT(lks_processes_conclude(setup->mpi, status, &setup->error));
    if (leads)
        lks_report_summary(&shared->progress, &shared->summary);
    (void)fflush(stdout);
    if (traced != LKS_OK)
        return lks_processes_conclude(setup->mpi, LKS_FAILED, &trace_error);
    if (shared->reached == setup->training.steps)
        return LKS_EXIT_OK;
    if (leads)
        lks_setup_note(setup, "stopped at step %" PRId64 " of %" PRId64 "%s%s", shared->reached,
                       setup->training.steps, save ? "; go on with --resume " : "",
                       save ? save : "");
    return 128 + shared->stopped_by;
}

static int run(lks_setup *setup)
{
    const int32_t ranks = lks_job_ranks(setup->job);
    shared_run shared = {.setup = setup,
                         .progress = {.json = setup->options.json,
                                      .evaluates = setup->options.evaluates,
                                      .first_step = setup->training.step,
                                      .last_step = setup->training.steps},
                         .summary.ranks = ranks};
    catch_signals(setup);
    const int status =
        conclude(setup, &shared,
                 setup->mpi ? lks_run_mpi(setup->mpi, run_rank, &shared, &setup->error)
                            : lks_run_threads(ranks, run_rank, &shared, &setup->error));
    free(shared.summary.bytes);
    return status;
}

int lks_command_train(int count, char *const *words)
{
    return lks_setup_and_run(LKS_TRAIN, count, words, run);
}

int lks_command_eval(int count, char *const *words)
{
    return lks_setup_and_run(LKS_EVAL, count, words, run);
}
