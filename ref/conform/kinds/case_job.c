#include "case_job.h"

#include "sizes.h"

#include <stdlib.h>
#include <string.h>

/* DAT-12 */
enum { MOST = 4096, MOST_LAYERS = 256, MOST_RANKS = 64, MOST_FORWARDS = 1 << 16 };

static int32_t count(lks_fault *fault, const json_t *object, const char *key, int32_t otherwise)
{
    return (int32_t)lks_field_count(fault, object, key, MOST, otherwise);
}

lks_status lks_case_schedule(lks_fault *fault, const json_t *object, lks_schedule **schedule,
                             lks_error *error)
{
    const char *csv = lks_field_text(object, "csv", NULL);
    if (csv)
        return lks_schedule_parse(csv, strlen(csv), schedule, error);
    const char *name = lks_field_text(object, "schedule", "GPipe");
    const int32_t ranks = count(fault, object, "pp", 1);
    const int32_t stages = count(fault, object, "stages_per_rank", lks_schedule_usual_stages(name));
    const int32_t microbatches = count(fault, object, "microbatches", 1);
    if ((int64_t)ranks * lks_max(stages, 1) * microbatches > MOST_FORWARDS)
        return lks_fail(error, LKS_BAD_INPUT, "a case has at most %d stages x microbatches",
                        MOST_FORWARDS);
    return lks_schedule_generate(name, ranks, stages, microbatches, schedule, error);
}

static lks_globs read_globs(lks_trial *trial, const json_t *list)
{
    const char **patterns = LKS_NEW(&trial->pool, const char *, json_array_size(list));
    size_t listed = 0;
    for (; patterns && json_is_string(json_array_get(list, listed)); listed++)
        patterns[listed] = json_string_value(json_array_get(list, listed));
    return (lks_globs){patterns, listed};
}

static int32_t read_reshard(lks_fault *fault, const json_t *layout)
{
    if (json_is_integer(json_object_get(layout, "reshard")))
        return count(fault, layout, "reshard", 0);
    return -lks_field_choice(fault, layout, "reshard", "default|yes|no");
}

static void read_layout(lks_trial *trial, const json_t *layout, lks_job_config *config)
{
    lks_fault *fault = &trial->fault;
    const json_t *split = json_object_get(layout, "layers_per_stage");
    const json_t *listed = json_object_get(layout, "shard_groups");
    int32_t *blocks = LKS_NEW(&trial->pool, int32_t, json_array_size(split));
    lks_shard_group *groups = LKS_NEW(&trial->pool, lks_shard_group, json_array_size(listed));
    if (fault->status != LKS_OK)
        return;
    for (size_t i = 0; i < json_array_size(split); i++)
        blocks[i] = (int32_t)json_integer_value(json_array_get(split, i));
    for (size_t i = 0; i < json_array_size(listed); i++)
        groups[i].modules = read_globs(trial, json_array_get(listed, i));
    config->blocks_per_stage = split ? blocks : NULL;
    config->blocks_per_stage_count = json_array_size(split);
    config->groups = groups;
    config->group_count = json_array_size(listed);
    config->replicas = count(fault, layout, "replicas", 1);
    config->shards = count(fault, layout, "dp", 1);
    config->context_ranks = count(fault, layout, "cp", 1);
    config->tensor_ranks = count(fault, layout, "tp", 1);
    config->expert_ranks = count(fault, layout, "ep", 1);
    config->no_overlap = lks_field_choice(fault, layout, "overlap", "on|off") == 1;
    config->wrap = (lks_wrap)lks_field_choice(fault, layout, "wrap", "grouped|root");
    config->reshard = read_reshard(fault, layout);
    config->recompute =
        (lks_recompute)lks_field_choice(fault, layout, "recompute", "none|selective|full");
}

static void read_offload(lks_trial *trial, const json_t *object, lks_offload_config *offload)
{
    lks_fault *fault = &trial->fault;
    const int32_t prefetch = count(fault, object, "prefetch", 2);
    *offload = (lks_offload_config){
        .size = sizeof *offload,
        .level = (lks_offload_level)(1 + lks_field_choice(fault, object, "level", "block|leaf")),
        .blocks_per_group = count(fault, object, "blocks_per_group", 0),
        .pin = lks_field_text(object, "pin", NULL),
        .no_streams = lks_field_flag(object, "no_streams"),
        .low_host_memory = lks_field_flag(object, "low_host_memory"),
        .wait_for_compute = lks_field_flag(object, "wait_for_compute"),
        .prefetch = prefetch ? prefetch : -1};
    /* OFF-7: the files there have no names, so even a crash leaves nothing behind. */
    const char *temporary = getenv("TMPDIR");
    if (lks_field_flag(object, "disk"))
        offload->directory = temporary && *temporary ? temporary : "/tmp";
}

/* DAT-12. A line of a few hundred bytes must not ask for gigabytes. */
static lks_status read_config(lks_trial *trial, lks_decoder_config **config, lks_error *error)
{
    static const char *const extents[] = {"hidden_size", "intermediate_size", "num_attention_heads",
                                          "head_dim", "moe_intermediate_size"};
    lks_fault *fault = &trial->fault;
    const json_t *description = trial->what->description;
    const json_t *top = json_object_get(description, "config");
    (void)lks_field_count(fault, top, "num_hidden_layers", MOST_LAYERS, 0);
    (void)lks_field_count(fault, top, "vocab_size", LKS_CASE_MOST_ELEMENTS, 0);
    for (size_t i = 0; i < LKS_COUNT(extents); i++)
        (void)count(fault, top, extents[i], 0);
    const int64_t tokens =
        (int64_t)count(fault, description, "rows", 0) * count(fault, description, "positions", 0);
    LKS_TRY(lks_fault_report(fault, error));
    LKS_TRY(lks_decoder_config_from_json(top, config, error));
    lks_mixture *mixture = &(*config)->mixture;
    mixture->hook = trial->logits_hook;
    const lks_llama_config *c = &(*config)->options.llama;
    const int64_t inner = lks_max(c->intermediate_size, mixture->experts * mixture->width);
    const int64_t width =
        c->vocab_size + c->layers * (c->hidden_size + inner + c->heads * c->head_dim);
    if (width * lks_max(tokens, c->hidden_size) > LKS_CASE_MOST_ELEMENTS)
        return lks_fail(error, LKS_BAD_INPUT, "the model or its batch is too large for a case");
    return LKS_OK;
}

lks_status lks_case_job_make(lks_trial *trial, bool laid_out, lks_case_job *made, lks_error *error)
{
    const json_t *description = trial->what->description;
    const json_t *layout = laid_out ? json_object_get(description, "layout") : NULL;
    *made = (lks_case_job){0};
    lks_job_config config = {.size = sizeof config,
                             .profile = trial->profile,
                             .compute_type = trial->what->compute_type,
                             .evaluate_only = lks_field_flag(description, "evaluate"),
                             .frozen = read_globs(trial, json_object_get(description, "frozen"))};
    read_layout(trial, layout, &config);
    lks_offload_config offload;
    if (json_object_get(layout, "offload")) {
        read_offload(trial, json_object_get(layout, "offload"), &offload);
        config.offload = &offload;
    }
    LKS_TRY(read_config(trial, &made->config, error));
    LKS_TRY(lks_decoder_create(made->config, &made->model, error));
    lks_schedule *schedule = NULL;
    LKS_TRY(lks_case_schedule(&trial->fault, layout, &schedule, error));
    config.schedule = schedule;
    const lks_status status = lks_job_create(made->model, &config, &made->job, error);
    lks_schedule_free(schedule);
    if (status == LKS_OK && lks_job_ranks(made->job) > MOST_RANKS)
        return lks_fail(error, LKS_BAD_INPUT, "a case's layout has at most %d ranks", MOST_RANKS);
    return status;
}

void lks_case_job_free(lks_case_job *made)
{
    lks_job_free(made->job);
    lks_model_free(made->model);
    lks_decoder_config_free(made->config);
}
