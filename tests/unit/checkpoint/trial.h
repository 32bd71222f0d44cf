/* A short run of a tiny Llama on the public API: open a folder, train, and save. */
#ifndef LKS_TEST_TRIAL_H
#define LKS_TEST_TRIAL_H

#include <lockstep/checkpoint.h>

/* Two layers of width 4, and a tied vocabulary of 5: too few rows for an even split. */
#define TINY_KEYS                                                                                  \
    "\"vocab_size\": 5, \"hidden_size\": 4, \"intermediate_size\": 3, \"num_hidden_layers\": 2, "  \
    "\"num_attention_heads\": 2, \"initializer_range\": 0.3"

typedef struct trial {
    const char *from;
    unsigned parts;
    int32_t pp, dp; /* 0 is 1 */
    const char *frozen;
    int64_t steps; /* to stop at */
    const char *save, *gradients;
    const lks_port *port;              /* in place of the CPU port */
    void (*rank_starts)(int32_t rank); /* if set, runs first on each rank's thread */
    /* If set, each rank calls this in place of lks_checkpoint_save. */
    lks_status (*save_with)(lks_engine *engine, lks_saver *saver, const lks_training *training,
                            lks_error *error);
    /* Results. */
    char digest[LKS_DIGEST_CHARS];
    char warning[sizeof(lks_error)];
} trial;

lks_status run_trial(trial *run, lks_error *error);
/* The digest of a trial that must succeed. It lives as long as the trial. */
const char *trial_digest(trial *run);

/* Makes a scratch folder with a config of TINY_KEYS and `keys`, and returns its path. */
const char *tiny_folder(const char *name, const char *keys);
#define TIED "\"tie_word_embeddings\": true"
#define UNTIED "\"tie_word_embeddings\": false"

#endif
