#include "trial.h"

#include "fail.h"
#include "program.h"
#include "testing.h"

#include <lockstep/llama.h>
#include <stdio.h>
#include <sys/stat.h>

typedef struct parts {
    trial *run;
    lks_checkpoint *checkpoint;
    lks_model *model;
    lks_schedule *schedule;
    lks_job *job;
    lks_port *port;
    lks_saver *saver;
} parts;

static lks_status take_step(lks_engine *engine, lks_training *training, lks_error *error)
{
    int32_t tokens[4 * 3 + 1];
    uint64_t state = (uint64_t)training->next_sequence;
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++)
        tokens[i] = (int32_t)(next_random(&state) % 5);
    const lks_input inputs[] = {{LKS_INPUT_IDS, LKS_I32, false, 1, tokens},
                                {LKS_LABELS, LKS_I32, false, 1, tokens + 1}};
    const lks_batch batch = {sizeof batch, 4, 3, NULL, inputs, 2};
    training->next_sequence += 4;
    training->step++;
    const lks_adamw adamw = {
        sizeof adamw,
        training->step,
        lks_learning_rate(training->lr, training->warmup, training->decay, 0, training->step),
        training->beta1,
        training->beta2,
        training->eps,
        training->weight_decay,
        training->clip};
    lks_step_result result = {.size = sizeof result};
    return lks_engine_step(engine, &batch, &adamw, &result, error);
}

static lks_status use_engine(const parts *made, lks_engine *engine, lks_error *error)
{
    trial *run = made->run;
    lks_training training = {.size = sizeof training,
                             .lr = 0.1 + 0.2, /* needs all 17 digits */
                             .beta1 = 0.9,
                             .beta2 = 0.95,
                             .eps = 1e-8,
                             .weight_decay = 0.1,
                             .warmup = 4,
                             .frozen = {&run->frozen, run->frozen != NULL}};
    if (lks_checkpoint_training(made->checkpoint))
        training = *lks_checkpoint_training(made->checkpoint);
    if (lks_checkpoint_has_weights(made->checkpoint))
        LKS_TRY(lks_checkpoint_load(made->checkpoint, engine, error));
    else
        LKS_TRY(lks_engine_initialize(engine, 1, error));
    while (training.step < run->steps)
        LKS_TRY(take_step(engine, &training, error));
    if (run->save)
        LKS_TRY((run->save_with ? run->save_with : lks_checkpoint_save)(engine, made->saver,
                                                                        &training, error));
    if (run->gradients)
        LKS_TRY(lks_gradients_save(engine, run->gradients, error));
    char digest[LKS_DIGEST_CHARS];
    return lks_engine_digest(engine, lks_engine_host(engine)->rank ? digest : run->digest, error);
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    const parts *made = context;
    lks_engine *engine = NULL;
    if (made->run->rank_starts)
        made->run->rank_starts(host->rank);
    const lks_port *port = made->run->port ? made->run->port : made->port;
    LKS_TRY(lks_engine_create(made->job, port, host, &engine, error));
    const lks_status status = use_engine(made, engine, error);
    lks_engine_free(engine);
    return status;
}

static void keep_warning(void *context, lks_log_level level, const char *message)
{
    (void)level;
    trial *run = context;
    (void)snprintf(run->warning, sizeof run->warning, "%s", message);
}

static lks_status make_and_run(parts *made, lks_error *error)
{
    trial *run = made->run;
    LKS_TRY(lks_checkpoint_open(run->from, run->parts | LKS_CHECKPOINT_WEIGHTS,
                                (lks_log){keep_warning, run}, &made->checkpoint, error));
    lks_llama_config llama = {.size = sizeof llama};
    LKS_TRY(lks_llama_config_read(lks_checkpoint_config(made->checkpoint), &llama, error));
    LKS_TRY(lks_llama_create(&llama, &made->model, error));
    LKS_TRY(lks_schedule_generate("1F1B", run->pp ? run->pp : 1, 1, 1, &made->schedule, error));
    const lks_training *saved = lks_checkpoint_training(made->checkpoint);
    const lks_job_config config = {.size = sizeof config,
                                   .schedule = made->schedule,
                                   .shards = run->dp,
                                   .frozen = saved && !run->frozen
                                                 ? saved->frozen
                                                 : (lks_globs){&run->frozen, run->frozen != NULL}};
    LKS_TRY(lks_job_create(made->model, &config, &made->job, error));
    if (lks_checkpoint_has_weights(made->checkpoint))
        LKS_TRY(lks_checkpoint_match(made->checkpoint, made->job, error));
    if (run->save)
        LKS_TRY(lks_saver_open(run->save, made->checkpoint, &made->saver, error));
    if (!run->port)
        LKS_TRY(lks_port_open("cpu", NULL, &made->port, error));
    return lks_run_threads(lks_job_ranks(made->job), run_rank, made, error);
}

lks_status run_trial(trial *run, lks_error *error)
{
    parts made = {.run = run};
    const lks_status status = make_and_run(&made, error);
    lks_port_close(made.port);
    lks_saver_close(made.saver);
    lks_job_free(made.job);
    lks_schedule_free(made.schedule);
    lks_model_free(made.model);
    lks_checkpoint_close(made.checkpoint);
    return status;
}

const char *trial_digest(trial *run)
{
    lks_error error;
    ASSERT_OK(run_trial(run, &error));
    return run->digest;
}

const char *tiny_folder(const char *name, const char *keys)
{
    char path[64], config[512];
    (void)mkdir(scratch_path(name), 0700);
    (void)snprintf(path, sizeof path, "%s/config.json", name);
    (void)snprintf(config, sizeof config, "{" TINY_KEYS ", %s}", keys);
    scratch_text(path, config);
    return scratch_path(name);
}
