#include "same_job.h"

#include <stdlib.h>

/* Paths are each machine's own, and are compared by what they hold. The rest change no message
 * between the ranks. */
static const char own_flags[] = " model data resume schedule offload-dir save save-grads trace "
                                "port port-option threads timeout json validate ";

typedef struct description {
    lks_setup *setup;
    lks_settings settings;
} description;

static void add_config(lks_settings *settings, const lks_llama_config *config)
{
    const struct {
        const char *key;
        double value;
    } fields[] = {{"vocab_size", (double)config->vocab_size},
                  {"hidden_size", (double)config->hidden_size},
                  {"intermediate_size", (double)config->intermediate_size},
                  {"num_hidden_layers", (double)config->layers},
                  {"num_attention_heads", (double)config->heads},
                  {"num_key_value_heads", (double)config->kv_heads},
                  {"head_dim", (double)config->head_dim},
                  {"pad_token_id", (double)config->pad_token_id},
                  {"rms_norm_eps", config->rms_norm_eps},
                  {"initializer_range", config->initializer_range},
                  {"tie_word_embeddings", config->tied},
                  {"attention_bias", config->attention_bias},
                  {"mlp_bias", config->mlp_bias},
                  {"rope_type", config->rope_kind},
                  {"rope_theta", config->rope_theta},
                  {"factor", config->rope_factor},
                  {"low_freq_factor", config->rope_low_freq_factor},
                  {"high_freq_factor", config->rope_high_freq_factor},
                  {"original_max_position_embeddings", (double)config->rope_original_positions}};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        char name[sizeof settings->at->name];
        (void)snprintf(name, sizeof name, "the config's %s", fields[i].key);
        lks_settings_add(settings, name, lks_real_text(fields[i].value).text);
    }
}

static int describe(void *context)
{
    lks_setup *setup = ((description *)context)->setup;
    lks_settings *settings = &((description *)context)->settings;
    const lks_options *options = &setup->options;
    LKS_OR_EXIT(lks_settings_add_flags(settings, lks_options_flags(), options, own_flags));
    lks_settings_add(settings, "--resume", options->resume ? "given" : "not given");
    lks_settings_add(settings, "--save", options->save ? "given" : "not given");
    lks_settings_add(settings, "--save-grads", options->save_grads ? "given" : "not given");
    lks_settings_add(settings, "--trace", options->trace ? "given" : "not given");
    lks_settings_add(settings, "the port", lks_port_functions(setup->port)->name);
    add_config(settings, &setup->config);
    lks_settings_add(settings, "the data's digest", lks_dataset_digest(setup->dataset));
    char *table = NULL, identity[LKS_DIGEST_CHARS] = "none (a config alone)";
    LKS_OR_EXIT(lks_setup_check(setup, lks_schedule_csv(setup->schedule, &table, &setup->error)));
    lks_settings_add(settings, "the schedule", table);
    free(table);
    if (lks_checkpoint_has_weights(setup->checkpoint))
        LKS_OR_EXIT(lks_setup_check(
            setup, lks_checkpoint_identity(setup->checkpoint, identity, &setup->error)));
    lks_settings_add(settings, options->resume ? "the checkpoint's digest" : "the weights' digest",
                     identity);
    return LKS_EXIT_OK;
}

int lks_check_same_job(lks_setup *setup)
{
    description mine = {.setup = setup};
    LKS_OR_EXIT(lks_processes_each(setup->mpi, describe, &mine));
    LKS_OR_EXIT(lks_processes_compare(setup->mpi, &mine.settings));
    const int32_t ranks = lks_job_ranks(setup->job);
    if (ranks == lks_mpi_ranks(setup->mpi))
        return LKS_EXIT_OK;
    (void)snprintf(setup->error.message, sizeof setup->error.message,
                   "the number of ranks is %d by the layout (--pp %d x --replicas %d x --dp %d), "
                   "but %d by MPI; start it with mpirun -n %d, or change the layout",
                   ranks, lks_schedule_ranks(setup->schedule), (int)setup->options.replicas,
                   (int)setup->options.dp, lks_mpi_ranks(setup->mpi), ranks);
    return lks_processes_conclude(setup->mpi, LKS_BAD_INPUT, &setup->error);
}
