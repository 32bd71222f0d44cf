/* The flags that train, eval and plan share. */
#ifndef LKS_CLI_OPTIONS_H
#define LKS_CLI_OPTIONS_H

#include "flags.h"

typedef enum lks_run_command { LKS_TRAIN, LKS_EVAL, LKS_PLAN } lks_run_command;

/* An `int` is a choice, in the order of the library's enumeration; on|off has 0 for on. */
typedef struct lks_options {
    lks_arguments arguments;
    lks_run_command command;
    bool evaluates; /* eval, or plan --eval */

    const char *model, *data_format;
    lks_flag_texts data, eval_data;
    bool packed;
    int64_t seed, steps, batch, seq_len, shuffle, eval_every;

    double lr, min_lr, eps, weight_decay, clip;
    lks_flag_numbers betas;
    int64_t warmup, decay_steps;
    int lr_decay, numerics, dtype;
    lks_flag_texts freeze, no_decay;

    int64_t pp, replicas, dp, cp, tp, ep, stages_per_rank, microbatches;
    const char *schedule, *reshard;
    bool drop_transfers;
    lks_flag_numbers layers_per_stage;
    int overlap_off, wrap, recompute;
    lks_flag_texts shard_groups;

    int offload, streams_off, release_waits;
    bool low_host_memory;
    int64_t blocks_per_group, prefetch;
    lks_flag_texts pin;
    const char *offload_dir;
    lks_flag_texts block_modules;
    uint64_t device_memory;

    const char *port;
    lks_flag_texts port_options;
    int64_t threads;
    double timeout;
    int transport, no_digests;
    bool validate, shadow;

    const char *hardware;
    int64_t search;
    double effort;

    bool json, override;
    const char *save, *save_bf16, *resume, *save_grads, *save_activations, *trace, *svg;
    int64_t save_every, keep;
} lks_options;

void lks_options_default(lks_run_command command, lks_options *options);
/* Refuses flags that make no sense together. Returns an exit status. */
int lks_options_check(const lks_options *options);
/* Parses the flags, between those two. Returns as lks_flags_read. */
bool lks_options_parse(lks_run_command command, int count, char *const *words, lks_options *options,
                       int *exit_status);
/* Those of train and eval. */
const lks_flag_group *lks_options_flags(void);

#endif
