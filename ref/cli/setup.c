/* For sched_getaffinity. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */

#include "setup.h"

#include "report.h"

#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int lks_setup_check(const lks_setup *setup, lks_status status)
{
    if (status == LKS_OK)
        return LKS_EXIT_OK;
    return lks_complain(status == LKS_NO_MEMORY ? LKS_EXIT_FAILED : LKS_EXIT_BAD_INPUT, "%s",
                        setup->error.message);
}

void lks_setup_note(lks_setup *setup, const char *format, ...)
{
    char text[sizeof(lks_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)fprintf(setup->notes ? setup->notes : stderr, "%slockstep: %s\n", lks_erase_progress(),
                  text);
}

static void write_log(void *context, lks_log_level level, const char *message)
{
    lks_setup_note(context, "%s%s", level == LKS_LOG_WARNING ? "warning: " : "", message);
}

lks_log lks_setup_log(lks_setup *setup)
{
    return (lks_log){write_log, setup};
}

/* ---- The model and the data ---- */

static int read_config(lks_setup *setup, const char *path, lks_llama_config *config)
{
    config->size = sizeof *config;
    return lks_setup_check(setup, lks_llama_config_read(path, config, &setup->error));
}

static int open_model(lks_setup *setup)
{
    const lks_options *options = &setup->options;
    unsigned parts = options->command == LKS_PLAN ? 0 : LKS_CHECKPOINT_WEIGHTS;
    if (options->resume)
        parts |= options->command == LKS_TRAIN ? LKS_CHECKPOINT_MOMENTS : LKS_CHECKPOINT_TRAINING;
    LKS_OR_EXIT(lks_setup_check(
        setup, lks_checkpoint_open(options->resume ? options->resume : options->model, parts,
                                   lks_setup_log(setup), &setup->checkpoint, &setup->error)));
    LKS_OR_EXIT(read_config(setup, lks_checkpoint_config(setup->checkpoint), &setup->config));
    if (options->resume && options->model) {
        lks_llama_config named;
        LKS_OR_EXIT(read_config(setup, options->model, &named));
        /* The reader zeroes the padding. */
        if (memcmp((const void *)&named, (const void *)&setup->config, sizeof named) != 0)
            return lks_complain(LKS_EXIT_BAD_INPUT,
                                "--model %s contradicts the config.json in %s; leave the flag out",
                                options->model, options->resume);
    }
    return lks_setup_check(setup, lks_llama_create(&setup->config, &setup->model, &setup->error));
}

static int open_data(lks_setup *setup)
{
    const lks_options *options = &setup->options;
    if (!setup->training.data_path && options->command == LKS_PLAN)
        return LKS_EXIT_OK;
    if (!setup->training.data_path)
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "--data FILE is missing: text, .npy, .bin or .jsonl");
    lks_dataset_config config = {.size = sizeof config,
                                 .positions = setup->training.positions,
                                 .vocabulary = setup->config.vocab_size};
    if (lks_checkpoint_has_tokenizer(setup->checkpoint))
        config.tokenizer = options->resume ? options->resume : options->model;
    const lks_status status =
        lks_dataset_open(setup->training.data_path, &config, &setup->dataset, &setup->error);
    if (status == LKS_BAD_INPUT && !options->data)
        return lks_complain(LKS_EXIT_BAD_INPUT, "%s; give the run's data with --data FILE",
                            setup->error.message);
    LKS_OR_EXIT(lks_setup_check(setup, status));
    if (lks_dataset_longest(setup->dataset) > setup->config.max_positions)
        lks_setup_note(setup,
                       "warning: sequences of %" PRId64
                       " tokens exceed the model's max_position_embeddings of %" PRId64,
                       lks_dataset_longest(setup->dataset), setup->config.max_positions);
    return lks_training_on_data(setup);
}

static int match_weights(lks_setup *setup)
{
    if (lks_checkpoint_has_weights(setup->checkpoint))
        return lks_setup_check(setup,
                               lks_checkpoint_match(setup->checkpoint, setup->job, &setup->error));
    if (setup->options.command != LKS_PLAN)
        lks_setup_note(setup, "%s is a config alone, so the weights are random, from seed %" PRId64,
                       setup->options.model, setup->training.seed);
    return LKS_EXIT_OK;
}

/* ---- The port and the plan ---- */

static int32_t threads_per_rank(const lks_setup *setup)
{
    if (setup->options.threads)
        return (int32_t)setup->options.threads;
    if (setup->mpi)
        return setup->cores_a_rank;
    cpu_set_t cores;
    const int32_t count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return count > lks_job_ranks(setup->job) ? count / lks_job_ranks(setup->job) : 1;
}

/* The reference stands in for what a library declines, and shadows any port on request. */
static lks_status add_reference(lks_setup *setup, int32_t threads)
{
    const bool falls_back = strcmp(setup->options.port, "cpu") != 0;
    const lks_port_options settings = {.size = sizeof settings, .threads = threads};
    lks_error *error = &setup->error;
    if (falls_back || setup->options.shadow)
        LKS_OR_FAIL(lks_port_open("cpu", &settings, &setup->reference, error));
    if (falls_back) {
        LKS_OR_FAIL(
            lks_layer_fallback(setup->port, setup->reference, &setup->fallback_layer, error));
        setup->port = setup->fallback_layer;
    }
    if (setup->options.shadow) {
        LKS_OR_FAIL(lks_layer_shadow(setup->port, setup->reference, &setup->shadow_layer, error));
        setup->port = setup->shadow_layer;
    }
    return LKS_OK;
}

static lks_status add_layers(lks_setup *setup, int32_t threads)
{
    LKS_OR_FAIL(add_reference(setup, threads));
    if (setup->options.validate) {
        LKS_OR_FAIL(lks_layer_validate(setup->port, &setup->validate_layer, &setup->error));
        setup->port = setup->validate_layer;
    }
    if (!setup->options.trace)
        return LKS_OK;
    LKS_OR_FAIL(lks_layer_trace(setup->port, &setup->trace_layer, &setup->error));
    setup->port = setup->trace_layer;
    return setup->options.no_digests ? LKS_OK : lks_trace_add_digests(setup->port, &setup->error);
}

static int open_port(lks_setup *setup)
{
    const lks_options *options = &setup->options;
    const lks_port_options settings = {.size = sizeof settings,
                                       .threads = threads_per_rank(setup),
                                       .settings = options->port_options.at,
                                       .setting_count = options->port_options.count,
                                       .log = lks_setup_log(setup)};
    LKS_OR_EXIT(lks_setup_check(
        setup, lks_port_open(options->port, &settings, &setup->device_port, &setup->error)));
    setup->port = setup->device_port;
    const lks_training *run = &setup->training;
    if (!lks_port_functions(setup->port)
             ->supports(lks_port_instance(setup->port), run->profile, run->compute_type))
        return lks_complain(LKS_EXIT_BAD_INPUT, "--port %s does not offer --numerics %s --dtype %s",
                            options->port, run->profile == LKS_FAST ? "fast" : "exact",
                            run->compute_type == LKS_BF16 ? "bf16" : "f32");
    return lks_setup_check(setup, add_layers(setup, settings.threads));
}

int64_t lks_setup_rows(const lks_setup *setup)
{
    const int64_t batch = setup->training.batch;
    const int64_t most = setup->one_pass ? lks_dataset_sequences(setup->dataset) : batch;
    return most < batch ? most : batch;
}

static int make_plan(lks_setup *setup)
{
    const lks_input inputs[] = {{.name = LKS_INPUT_IDS, .type = LKS_I32, .width = 1},
                                {.name = LKS_LABELS, .type = LKS_I32, .width = 1}};
    lks_batch shape = {.size = sizeof shape,
                       .rows = lks_setup_rows(setup),
                       .positions = setup->training.positions,
                       .inputs = inputs,
                       .input_count = 2};
    LKS_OR_EXIT(
        lks_setup_check(setup, lks_job_fit(setup->job, setup->port, &shape, &setup->error)));
    return lks_setup_check(
        setup, lks_plan_create(setup->job, setup->port, &shape, &setup->plan, &setup->error));
}

/* ---- The whole ---- */

static int open_inputs(void *context)
{
    lks_setup *setup = context;
    const bool plans = setup->options.command == LKS_PLAN;
    LKS_OR_EXIT(open_model(setup));
    LKS_OR_EXIT(lks_training_from_flags(setup));
    LKS_OR_EXIT(lks_layout_job(setup));
    LKS_OR_EXIT(match_weights(setup));
    LKS_OR_EXIT(open_port(setup));
    LKS_OR_EXIT(open_data(setup));
    if (plans || setup->options.device_memory)
        LKS_OR_EXIT(make_plan(setup));
    return plans ? LKS_EXIT_OK : lks_plan_check_limit(setup, LKS_EXIT_BAD_INPUT);
}

static int open_outputs(void *setup)
{
    return lks_outputs_prepare(setup);
}

/* Each process would run the whole job, which a sweep may want but a cluster's user does not. */
static void warn_of_launcher(lks_setup *setup)
{
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    if (size && strcmp(size, "1") != 0 && !lks_flag_given(&setup->options.arguments, "transport"))
        lks_setup_note(setup, "warning: each of mpirun's processes runs the whole job; give "
                              "--transport mpi to make each one rank of it");
}

/* Claiming a folder may move its files, so all processes have opened theirs by then. */
static int prepare(lks_setup *setup)
{
    const lks_options *options = &setup->options;
    warn_of_launcher(setup);
    if (options->mpi && options->command != LKS_PLAN) {
        LKS_OR_EXIT(lks_processes_open(&setup->mpi, options->evaluates ? "eval" : "train"));
        LKS_OR_EXIT(lks_processes_share_cores(setup->mpi, &setup->cores_a_rank));
    }
    LKS_OR_EXIT(lks_processes_each(setup->mpi, open_inputs, setup));
    if (setup->mpi)
        LKS_OR_EXIT(lks_check_same_job(setup));
    return lks_processes_each(setup->mpi, open_outputs, setup);
}

static void release(lks_setup *setup)
{
    lks_saver_close(setup->saver);
    lks_plan_free(setup->plan);
    lks_port_close(setup->trace_layer);
    lks_port_close(setup->validate_layer);
    lks_port_close(setup->shadow_layer);
    lks_port_close(setup->fallback_layer);
    lks_port_close(setup->reference);
    lks_port_close(setup->device_port);
    lks_job_free(setup->job);
    lks_schedule_free(setup->schedule);
    lks_dataset_close(setup->dataset);
    lks_model_free(setup->model);
    lks_checkpoint_close(setup->checkpoint);
    lks_mpi_close(setup->mpi);
    free(setup->note_text);
    free(setup);
}

int lks_setup_and_run(lks_run_command command, int count, char *const *words,
                      int (*run)(lks_setup *setup))
{
    lks_setup *setup = calloc(1, sizeof *setup);
    if (!setup)
        return lks_complain(LKS_EXIT_FAILED, "out of host memory");
    int status = LKS_EXIT_OK;
    if (lks_options_parse(command, count, words, &setup->options, &status)) {
        setup->notes = open_memstream(&setup->note_text, &setup->note_bytes);
        status = prepare(setup);
        if (setup->notes && fclose(setup->notes) == 0 && status == LKS_EXIT_OK &&
            lks_processes_leads(setup->mpi))
            (void)fputs(setup->note_text, stderr);
        setup->notes = NULL;
        if (status == LKS_EXIT_OK)
            status = run(setup);
    }
    release(setup);
    return status;
}
