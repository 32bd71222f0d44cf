/* Matching stored tensors to a model's parameters, and reading them into an engine (CKP-2). */
#include "opened.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <stdio.h>
#include <string.h>

typedef struct stored_state {
    const lks_checkpoint *checkpoint;
    lks_state state;
} stored_state;

static const lks_stored_tensor *find_named(stored_state from, const char *name)
{
    char full[1024];
    (void)snprintf(full, sizeof full, "%s%s", name, lks_state_suffix(from.state));
    const lks_safetensors *tensors =
        from.state == LKS_STATE_WEIGHT ? from.checkpoint->weights : from.checkpoint->moments;
    return tensors ? lks_safetensors_find(tensors, full) : NULL;
}

static lks_status check_shape(const lks_stored_tensor *tensor, const lks_parameter *parameter,
                              lks_error *error)
{
    const lks_shape shape = lks_parameter_shape(parameter);
    if (tensor->rank != shape.rank ||
        memcmp(tensor->shape, shape.extent, shape.rank * sizeof *shape.extent) != 0)
        return lks_fail(error, LKS_BAD_INPUT, "%s: %s has %s, config.json implies %s", tensor->name,
                        tensor->path, lks_shape_format(tensor->shape, tensor->rank).text,
                        lks_shape_format(shape.extent, shape.rank).text);
    /* Reading nothing still refuses a type that cannot be read. */
    return lks_safetensors_read(tensor, 0, 0, NULL, error);
}

/* A tied parameter may be stored under any of its names. */
static lks_status find_stored(stored_state from, const lks_parameter *parameter,
                              const lks_stored_tensor **tensor, lks_error *error)
{
    for (size_t which = 0; lks_parameter_name(parameter, which); which++) {
        *tensor = find_named(from, lks_parameter_name(parameter, which));
        if (*tensor)
            return check_shape(*tensor, parameter, error);
    }
    const char *name = lks_parameter_name(parameter, 0);
    lks_error_set(error, "%s lacks %s%s, which config.json implies", from.checkpoint->path, name,
                  lks_state_suffix(from.state));
    if (strcmp(name, "lm_head.weight") == 0)
        lks_error_append(error, "; if the head is the embedding, set tie_word_embeddings to true");
    return LKS_BAD_INPUT;
}

static lks_status check_tie(const lks_stored_tensor *first, const lks_stored_tensor *second,
                            lks_error *error)
{
    enum { PIECE = 8192 };
    float a[PIECE], b[PIECE];
    for (int64_t done = 0; done < first->elements; done += PIECE) {
        const int64_t count = lks_min(first->elements - done, PIECE);
        LKS_TRY(lks_safetensors_read(first, done, count, a, error));
        LKS_TRY(lks_safetensors_read(second, done, count, b, error));
        if (memcmp((const void *)a, (const void *)b, (size_t)count * sizeof *a) != 0)
            return lks_fail(error, LKS_BAD_INPUT,
                            "%s: %s differs from %s, to which config.json ties it; set "
                            "tie_word_embeddings to false, or remove one of them",
                            second->path, second->name, first->name);
    }
    return LKS_OK;
}

static lks_status match_parameter(stored_state from, const lks_parameter *parameter,
                                  lks_error *error)
{
    const lks_stored_tensor *tensor = NULL;
    LKS_TRY(find_stored(from, parameter, &tensor, error));
    for (size_t which = 1; lks_parameter_name(parameter, which); which++) {
        const lks_stored_tensor *copy = find_named(from, lks_parameter_name(parameter, which));
        if (copy && copy != tensor) {
            LKS_TRY(check_shape(copy, parameter, error));
            LKS_TRY(check_tie(tensor, copy, error));
        }
    }
    return LKS_OK;
}

static lks_state last_state(const lks_checkpoint *checkpoint)
{
    return checkpoint->moments ? LKS_STATE_SECOND_MOMENT : LKS_STATE_WEIGHT;
}

lks_status lks_checkpoint_match(const lks_checkpoint *checkpoint, const lks_job *job,
                                lks_error *error)
{
    const lks_model *model = lks_job_model(job);
    for (size_t i = 0; i < lks_model_parameter_count(model); i++) {
        const lks_parameter *parameter = lks_model_parameter(model, i);
        LKS_TRY(match_parameter((stored_state){checkpoint, LKS_STATE_WEIGHT}, parameter, error));
        for (lks_state state = LKS_STATE_FIRST_MOMENT;
             state <= last_state(checkpoint) && lks_job_trains(job, parameter); state++)
            LKS_TRY(match_parameter((stored_state){checkpoint, state}, parameter, error));
    }
    for (size_t i = 0; checkpoint->weights && i < lks_safetensors_count(checkpoint->weights); i++) {
        const lks_stored_tensor *tensor = lks_safetensors_at(checkpoint->weights, i);
        /* Early Llamas stored the rotary frequencies, which follow from the config. */
        if (!lks_model_find(model, tensor->name) &&
            !lks_path_ends_with(tensor->name, ".rotary_emb.inv_freq"))
            return lks_fail(error, LKS_BAD_INPUT, "%s holds %s, for which config.json has no place",
                            tensor->path, tensor->name);
    }
    return LKS_OK;
}

static lks_status read_range(void *context, const lks_parameter *parameter, int64_t first,
                             int64_t count, float *values, lks_error *error)
{
    const lks_stored_tensor *tensor = NULL;
    LKS_TRY(find_stored(*(const stored_state *)context, parameter, &tensor, error));
    return lks_safetensors_read(tensor, first, count, values, error);
}

lks_status lks_checkpoint_load(const lks_checkpoint *checkpoint, lks_engine *engine,
                               lks_error *error)
{
    stored_state from = {checkpoint, LKS_STATE_WEIGHT};
    LKS_TRY(lks_engine_load(engine, from.state, read_range, &from, error));
    for (from.state = LKS_STATE_FIRST_MOMENT; from.state <= last_state(checkpoint); from.state++)
        LKS_TRY(lks_engine_load(engine, from.state, read_range, &from, error));
    return LKS_OK;
}
