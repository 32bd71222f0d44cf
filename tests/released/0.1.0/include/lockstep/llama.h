/* Llama, as Hugging Face defines it, written on the public module interface. */
#ifndef LOCKSTEP_LLAMA_H
#define LOCKSTEP_LLAMA_H

#include <lockstep/model.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lks_rope_kind {
    LKS_ROPE_DEFAULT = 0,
    LKS_ROPE_LINEAR = 1,
    LKS_ROPE_LLAMA3 = 2
} lks_rope_kind;

/* The fields of config.json, with every default filled in. */
typedef struct lks_llama_config {
    size_t size;
    int64_t vocab_size, hidden_size, intermediate_size;
    int64_t layers, heads, kv_heads, head_dim;
    int64_t max_positions;
    int64_t pad_token_id; /* its embedding row gets no gradient from look-ups; -1 if none */
    double rms_norm_eps, initializer_range;
    bool tied, attention_bias, mlp_bias;
    lks_rope_kind rope_kind;
    double rope_theta, rope_factor;
    double rope_low_freq_factor, rope_high_freq_factor;
    int64_t rope_original_positions;
} lks_llama_config;

/* `path` is a model folder or its config.json. Set `config->size` first. */
LKS_API lks_status lks_llama_config_read(const char *path, lks_llama_config *config,
                                         lks_error *error);
/* A finished model with Hugging Face's names. It reads the inputs LKS_INPUT_IDS and LKS_LABELS. */
LKS_API lks_status lks_llama_create(const lks_llama_config *config, lks_model **model,
                                    lks_error *error);

#ifdef __cplusplus
}
#endif
#endif
