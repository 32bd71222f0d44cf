/* What the specification prints as fact is what the code does. */
#include "printed_run.h"
#include "testing.h"

#include <lockstep/llama.h>
#include <lockstep/safetensors.h>
#include <lockstep/scalar.h>
#include <stdarg.h>
#include <stdio.h>

static lks_error error;

__attribute__((format(printf, 2, 3))) static void assert_says(const char *text, const char *format,
                                                              ...)
{
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    ck_assert_msg(strstr(text, line), "the specification lacks: %s", line);
}

/* Saves the next block of JSON, and returns the text after it. */
static const char *save_block(const char *text, const char *name)
{
    const char *start = strstr(text, "```json\n");
    ck_assert_ptr_nonnull(start);
    start += strlen("```json\n");
    const char *end = strstr(start, "```");
    ck_assert_ptr_nonnull(end);
    scratch_file(name, start, (size_t)(end - start));
    return end + 1;
}

static uint32_t first_bits(const char *file, const char *name)
{
    lks_safetensors *tensors = NULL;
    float value = 0;
    ASSERT_OK(lks_safetensors_open(scratch_path(file), &tensors, &error));
    ASSERT_OK(lks_safetensors_read(lks_safetensors_find(tensors, name), 0, 1, &value, &error));
    lks_safetensors_close(tensors);
    return lks_float_bits(value);
}

static lks_model *build_model(const char *path)
{
    lks_llama_config config = {.size = sizeof config};
    lks_model *model = NULL;
    ASSERT_OK(lks_llama_config_read(path, &config, &error));
    ASSERT_OK(lks_llama_create(&config, &model, &error));
    return model;
}

/* INI-2, TRN-6, TRN-10 */
START_TEST(the_worked_run_has_its_values)
{
    const char *text = file_contents(LKS_SOURCE_DIR "/spec/example.md", NULL);
    save_block(save_block(text, "config.json"), "rows.jsonl");
    const char *run = "train --model config.json --data rows.jsonl --batch 1 --seq-len 3 --steps";
    assert_says(text, "lockstep %s 1\n", run);
    const printed_run before = read_printed_run(run_lockstep("%s 0 --json --save before", run));
    const printed_run after =
        read_printed_run(run_lockstep("%s 1 --json --save after --save-grads grads", run));
    assert_says(text, "| digest of the initial weights | %s |", before.digest);
    assert_says(text, "| loss | %08x (%.9g) |", lks_float_bits(after.losses[0]), after.losses[0]);
    assert_says(text, "| gradient norm | %08x (%.9g) |", lks_float_bits(after.norms[0]),
                after.norms[0]);
    assert_says(text, "| digest after the step | %s |", after.digest);

    lks_model *model = build_model(scratch_path("config.json"));
    ck_assert_uint_eq(lks_model_parameter_count(model), 12);
    for (size_t i = 0; i < lks_model_parameter_count(model); i++) {
        const char *name = lks_parameter_name(lks_model_parameter(model, i), 0);
        assert_says(text, "| `%s` | %08x | %08x | %08x |", name,
                    first_bits("before/model.safetensors", name), first_bits("grads", name),
                    first_bits("after/model.safetensors", name));
    }
    lks_model_free(model);
}
END_TEST

/* DAT-15 */
START_TEST(the_parameters_have_their_names_and_shapes)
{
    static const char *const letters[] = {[3] = "V", [5] = "W", [7] = "I", [8] = "HD", [4] = "GD"};
    const char *text = file_contents(LKS_SOURCE_DIR "/spec/data.md", NULL);
    char config[256];
    const char *biased = _i ? "mlp_bias" : "attention_bias";
    (void)snprintf(config, sizeof config,
                   "{\"vocab_size\": 3, \"hidden_size\": 5, \"intermediate_size\": 7, "
                   "\"num_hidden_layers\": 1, \"num_attention_heads\": 4, "
                   "\"num_key_value_heads\": 2, \"head_dim\": 2, \"%s\": true}",
                   biased);
    lks_model *model = build_model(scratch_text("config.json", config));
    ck_assert_uint_eq(lks_model_parameter_count(model), _i ? 12 + 3 : 12 + 4);
    for (size_t i = 0; i < lks_model_parameter_count(model); i++) {
        const lks_parameter *parameter = lks_model_parameter(model, i);
        const lks_shape shape = lks_parameter_shape(parameter);
        char module[128];
        (void)snprintf(module, sizeof module, "%s", lks_parameter_name(parameter, 0));
        char *last = strrchr(module, '.'), *layer = strchr(module, '0');
        *last = '\0';
        if (layer)
            *layer = 'n';
        if (strcmp(last + 1, "bias") == 0) {
            /* Its weight comes next. */
            const lks_shape weight = lks_parameter_shape(lks_model_parameter(model, i + 1));
            ck_assert(shape.rank == 1 && shape.extent[0] == weight.extent[0]);
            assert_says(text, "| `%s.weight` | [%s, %s] | `%s` |", module,
                        letters[weight.extent[0]], letters[weight.extent[1]], biased);
        } else if (shape.rank == 1) {
            assert_says(text, "| `%s.%s` | [%s] |", module, last + 1, letters[shape.extent[0]]);
        } else {
            assert_says(text, "| `%s.%s` | [%s, %s] |", module, last + 1, letters[shape.extent[0]],
                        letters[shape.extent[1]]);
        }
    }
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_worked_run_has_its_values);
    tcase_add_loop_test(tests, the_parameters_have_their_names_and_shapes, 0, 2);
}
