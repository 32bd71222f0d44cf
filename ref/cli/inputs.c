#include "inputs.h"

#include "training.h"

#include <inttypes.h>
#include <string.h>

static int read_config(lks_setup *setup, const char *path, lks_llama_config *config)
{
    config->size = sizeof *config;
    return lks_setup_check(setup, lks_llama_config_read(path, config, &setup->error));
}

int lks_inputs_open_model(lks_setup *setup)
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

int lks_inputs_open_data(lks_setup *setup)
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

int lks_inputs_match_weights(lks_setup *setup)
{
    if (lks_checkpoint_has_weights(setup->checkpoint))
        return lks_setup_check(setup,
                               lks_checkpoint_match(setup->checkpoint, setup->job, &setup->error));
    if (setup->options.command != LKS_PLAN)
        lks_setup_note(setup, "%s is a config alone, so the weights are random, from seed %" PRId64,
                       setup->options.model, setup->training.seed);
    return LKS_EXIT_OK;
}
