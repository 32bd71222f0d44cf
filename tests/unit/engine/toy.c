#include "toy.h"

#include <stdio.h>

typedef struct one_weight {
    const lks_parameter *weight;
} one_weight;

static lks_tensors linear(lks_recorder *recorder, const void *state, lks_tensors in)
{
    return just(lks_linear(recorder, in.at[0], ((const one_weight *)state)->weight, NULL));
}

static lks_tensors stem(lks_recorder *recorder, const void *state, lks_tensors in)
{
    (void)in;
    return just(lks_embedding(recorder, lks_batch_input(recorder, LKS_INPUT_IDS),
                              ((const one_weight *)state)->weight, -1));
}

static lks_tensors head(lks_recorder *recorder, const void *state, lks_tensors in)
{
    lks_linear_cross_entropy(recorder, in.at[0], ((const one_weight *)state)->weight,
                             lks_batch_input(recorder, LKS_LABELS));
    return (lks_tensors){0};
}

static const lks_module *add_leaf(lks_model *model, const lks_module *parent, const char *name,
                                  int64_t rows, lks_forward forward, const lks_parameter **weight)
{
    lks_module *module = lks_module_add(model, parent, name);
    const one_weight state = {lks_parameter_add(model, module, "weight",
                                                (lks_shape){2, {rows, TOY_WIDTH}},
                                                (lks_initial){.deviation = 0.4F})};
    lks_module_define(model, module, forward, &state, sizeof state);
    *weight = state.weight;
    return module;
}

lks_model *make_toy(int blocks, lks_forward block_forward, void *context)
{
    lks_error error;
    lks_model *model = NULL;
    const lks_parameter *weight = NULL;
    ASSERT_OK(lks_model_create(&model, &error));
    lks_model_append(model, add_leaf(model, NULL, "stem", VOCABULARY, stem, &weight),
                     LKS_UNIT_PLAIN);
    for (int index = 0; index < blocks; index++) {
        char name[24];
        (void)snprintf(name, sizeof name, "block%d", index);
        lks_module *module = lks_module_add(model, NULL, name);
        toy_block block = {.index = index, .context = context};
        block.a = add_leaf(model, module, "a", TOY_WIDTH, linear, &block.a_weight);
        block.b = add_leaf(model, module, "b", TOY_WIDTH, linear, &block.b_weight);
        lks_module_define(model, module, block_forward, &block, sizeof block);
        lks_model_append(model, module, LKS_UNIT_BLOCK);
    }
    lks_model_append(model, add_leaf(model, NULL, "head", VOCABULARY, head, &weight),
                     LKS_UNIT_PLAIN);
    ASSERT_OK(lks_model_finish(model, &error));
    return model;
}

lks_tensors plain_block(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const toy_block *self = state;
    const lks_tensor inner = lks_call_one(recorder, self->a, in.at[0]);
    return just(lks_add(recorder, in.at[0], lks_call_one(recorder, self->b, inner)));
}

void keep_message(void *log, lks_log_level level, const char *message)
{
    kept_log *kept = log;
    if (level == LKS_LOG_WARNING && kept->count++ == 0)
        (void)snprintf(kept->first, sizeof kept->first, "%s", message);
}
