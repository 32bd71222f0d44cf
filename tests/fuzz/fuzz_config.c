/* A config.json, through to the model and the job that it describes (DAT-5, DAT-11). */
#include "harness.h"
#include "rotary.h"

#include <lockstep/job.h>
#include <lockstep/llama.h>
#include <math.h>

/* Each layer is like the one before, and takes time. */
enum { LAYERS_BUILT = 2, MOST_PAIRS = 64 };

static void check_rotary(const lks_llama_config *config)
{
    float table[3 * 2 * MOST_PAIRS];
    if (config->head_dim > 2 * MOST_PAIRS)
        return;
    lks_llama_rotary_table(config, (lks_shape){2, {3, config->head_dim}}, table);
    for (int64_t i = 0; i < 3 * config->head_dim; i++)
        FUZZ_REQUIRE(fabsf(table[i]) <= 1);
}

static void check_model(const lks_llama_config *config)
{
    lks_error error;
    lks_model *model = NULL;
    if (!FUZZ_ACCEPTS(lks_llama_create(config, &model, &error), FUZZ_AS(LKS_BAD_INPUT), ""))
        return;
    const int64_t each_layer = 9 + 4 * config->attention_bias + 3 * config->mlp_bias;
    FUZZ_REQUIRE((int64_t)lks_model_parameter_count(model) ==
                 config->layers * each_layer + 3 - config->tied);
    FUZZ_REQUIRE(lks_parameter_elements(lks_model_find(model, "lm_head.weight")) ==
                 config->vocab_size * config->hidden_size);
    lks_job *job = NULL;
    const lks_job_config layout = {.size = sizeof layout};
    if (FUZZ_ACCEPTS(lks_job_create(model, &layout, &job, &error), FUZZ_AS(LKS_BAD_INPUT), ""))
        lks_job_free(job);
    lks_model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    FUZZ_REQUIRE(fuzz_write("config.json", (lks_bytes){(char *)data, size}));
    lks_error error;
    lks_llama_config config = {.size = sizeof config};
    if (!FUZZ_ACCEPTS(lks_llama_config_read(fuzz_scratch("").text, &config, &error),
                      FUZZ_AS(LKS_BAD_INPUT), "config.json"))
        return 0;
    FUZZ_REQUIRE(config.layers >= 1 && config.layers <= 1024);
    FUZZ_REQUIRE(config.pad_token_id >= -1 && config.pad_token_id < config.vocab_size);
    FUZZ_REQUIRE(isfinite((float)config.rms_norm_eps) && isfinite((float)config.initializer_range));
    check_rotary(&config);
    if (config.layers > LAYERS_BUILT)
        config.layers = LAYERS_BUILT;
    check_model(&config);
    return 0;
}
