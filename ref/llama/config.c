/* A Llama's config.json, in the spellings and with the defaults of transformers (DAT-5). */
#include "documents.h"
#include "sizes.h"

#include <inttypes.h>
#include <lockstep/llama.h>
#include <string.h>

/* Laying a model out takes time that grows with the square of its layers. */
enum { MOST_LAYERS = 1024 };

/* Each of these reads one key, gives `otherwise` if it is absent or null, and keeps the first
 * fault. */

static int64_t whole(lks_fault *fault, const json_t *object, const char *key, int64_t least,
                     int64_t most, int64_t otherwise)
{
    const json_t *value = lks_json_member(object, key);
    int64_t number = otherwise;
    if (!value || (lks_json_whole(value, &number) && number >= least && number <= most))
        return number;
    lks_fault_set(fault, LKS_BAD_INPUT, "%s is %s, not a whole number from %" PRId64 " to %" PRId64,
                  key, lks_json_quote(value).text, least, most);
    return otherwise;
}

static int64_t extent(lks_fault *fault, const json_t *object, const char *key, int64_t otherwise)
{
    return whole(fault, object, key, 1, INT32_MAX, otherwise);
}

static double real(lks_fault *fault, const json_t *object, const char *key, double otherwise)
{
    const json_t *value = lks_json_member(object, key);
    if (!value)
        return otherwise;
    if (!json_is_number(value) || json_number_value(value) < 0 || json_number_value(value) > 1e30)
        lks_fault_set(fault, LKS_BAD_INPUT, "%s is %s, not a number from 0 to 1e30", key,
                      lks_json_quote(value).text);
    return json_number_value(value);
}

static double positive(lks_fault *fault, const json_t *object, const char *key, double otherwise)
{
    const double number = real(fault, object, key, otherwise);
    if (number == 0)
        lks_fault_set(fault, LKS_BAD_INPUT, "%s must be given, and be above 0", key);
    return number;
}

static bool flag(lks_fault *fault, const json_t *object, const char *key)
{
    const json_t *value = lks_json_member(object, key);
    if (value && !json_is_boolean(value))
        lks_fault_set(fault, LKS_BAD_INPUT, "%s is %s, not true or false", key,
                      lks_json_quote(value).text);
    return json_is_true(value);
}

/* The value's place among `choices`, which are joined by ", ". The first is the default. */
static int choice(lks_fault *fault, const json_t *object, const char *key, const char *choices)
{
    const json_t *value = lks_json_member(object, key);
    const char *word = choices;
    for (int place = 0; *word; place++) {
        const size_t length = strcspn(word, ",");
        if (!value || (json_string_length(value) == length &&
                       strncmp(json_string_value(value), word, length) == 0))
            return place;
        word += length + strspn(word + length, ", ");
    }
    lks_fault_set(fault, LKS_BAD_INPUT, "%s %s is not supported, only %s", key,
                  lks_json_quote(value).text, choices);
    return 0;
}

static void only(lks_fault *fault, const json_t *object, const char *key, double supported)
{
    if (real(fault, object, key, supported) != supported)
        lks_fault_set(fault, LKS_BAD_INPUT, "%s %s is not supported, only %g", key,
                      lks_json_quote(lks_json_member(object, key)).text, supported);
}

static void read_rotary(lks_fault *fault, const json_t *top, lks_llama_config *config)
{
    const json_t *scaling = lks_json_member(top, "rope_scaling");
    const bool scaled = scaling && (!json_is_object(scaling) || json_object_size(scaling) > 0);
    const char *key = scaled ? "rope_scaling" : "rope_parameters";
    const json_t *rope = lks_json_member(top, key);
    if (rope && !json_is_object(rope))
        lks_fault_set(fault, LKS_BAD_INPUT, "%s is %s, not an object", key,
                      lks_json_quote(rope).text);
    config->rope_kind = (lks_rope_kind)choice(
        fault, rope, lks_json_member(rope, "rope_type") ? "rope_type" : "type",
        "default, linear, llama3");
    config->rope_theta = positive(fault, rope, "rope_theta", real(fault, top, "rope_theta", 10000));
    only(fault, top, "partial_rotary_factor", 1);
    only(fault, rope, "partial_rotary_factor", 1);
    config->rope_factor =
        config->rope_kind == LKS_ROPE_DEFAULT ? 1 : positive(fault, rope, "factor", 0);
    /* Either would raise the frequencies without bound, and NUM-15 has no sine of a huge angle. */
    if (config->rope_theta < 1 || config->rope_factor < 1e-3)
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "rope_theta must be at least 1, and the rotary factor at least 0.001");
    if (config->rope_kind != LKS_ROPE_LLAMA3)
        return;
    config->rope_low_freq_factor = positive(fault, rope, "low_freq_factor", 0);
    config->rope_high_freq_factor = positive(fault, rope, "high_freq_factor", 0);
    if (config->rope_high_freq_factor <= config->rope_low_freq_factor)
        lks_fault_set(fault, LKS_BAD_INPUT, "high_freq_factor must be above low_freq_factor");
    key = "original_max_position_embeddings";
    config->rope_original_positions =
        extent(fault, top, key, extent(fault, rope, key, config->max_positions));
}

static void read_shapes(lks_fault *fault, const json_t *top, lks_llama_config *config)
{
    config->vocab_size = extent(fault, top, "vocab_size", 32000);
    config->hidden_size = extent(fault, top, "hidden_size", 4096);
    config->intermediate_size = extent(fault, top, "intermediate_size", 11008);
    config->layers = whole(fault, top, "num_hidden_layers", 1, MOST_LAYERS, 32);
    config->heads = extent(fault, top, "num_attention_heads", 32);
    config->kv_heads = extent(fault, top, "num_key_value_heads", config->heads);
    config->head_dim = extent(fault, top, "head_dim", config->hidden_size / config->heads);
    config->max_positions = extent(fault, top, "max_position_embeddings", 2048);
    if (config->heads % config->kv_heads != 0)
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "num_attention_heads (%" PRId64 ") is not a multiple of num_key_value_heads "
                      "(%" PRId64 ")",
                      config->heads, config->kv_heads);
    if (config->head_dim == 0 || config->head_dim % 2 != 0)
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "head_dim is %" PRId64 ", and rotary pairs need an even one above 0",
                      config->head_dim);
    /* As in PyTorch, a negative index counts from the end: early Llamas have -1 here. */
    const int64_t pad =
        whole(fault, top, "pad_token_id", -config->vocab_size, config->vocab_size - 1, INT64_MAX);
    config->pad_token_id = pad == INT64_MAX ? -1 : (pad + config->vocab_size) % config->vocab_size;
}

static void read_config(lks_fault *fault, const json_t *top, lks_llama_config *config)
{
    if (!lks_json_member(top, "model_type") && !lks_json_member(top, "hidden_size"))
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "it has neither model_type nor hidden_size, so it describes no model");
    (void)choice(fault, top, "model_type", "llama");
    (void)choice(fault, top, "hidden_act", "silu, swish");
    (void)choice(fault, top, lks_json_member(top, "dtype") ? "dtype" : "torch_dtype",
                 "float32, bfloat16, float16, float64, auto");
    only(fault, top, "attention_dropout", 0);
    if (lks_json_member(top, "quantization_config"))
        lks_fault_set(fault, LKS_BAD_INPUT,
                      "quantization_config is not supported; use the model's unquantized weights");
    read_shapes(fault, top, config);
    config->rms_norm_eps = real(fault, top, "rms_norm_eps", 1e-6);
    config->initializer_range = real(fault, top, "initializer_range", 0.02);
    config->tied = flag(fault, top, "tie_word_embeddings");
    config->attention_bias = flag(fault, top, "attention_bias");
    config->mlp_bias = flag(fault, top, "mlp_bias");
    read_rotary(fault, top, config);
}

static lks_status read_file(const char *path, lks_llama_config *config, lks_error *error)
{
    json_t *top = NULL;
    LKS_TRY(lks_json_read(path, &top, error));
    lks_fault fault = {0};
    read_config(&fault, top, config);
    json_decref(top);
    if (fault.status != LKS_OK)
        lks_error_prefix(&fault.error, "%s", path);
    return lks_fault_report(&fault, error);
}

lks_status lks_llama_config_read(const char *path, lks_llama_config *config, lks_error *error)
{
    if (config->size < sizeof config->size)
        return lks_fail(error, LKS_BAD_INPUT,
                        "set the config's `size` to sizeof(lks_llama_config)");
    lks_pool pool = {0};
    if (lks_path_is_folder(path))
        path = lks_pool_print(&pool, "%s/config.json", path);
    if (!path)
        return lks_fail_memory(error);
    lks_llama_config read;
    memset(&read, 0, sizeof read); /* the padding too, so that two configs compare as bytes */
    const lks_status status = read_file(path, &read, error);
    if (status == LKS_OK)
        lks_sized_write(config, &read, sizeof read);
    lks_pool_free(&pool);
    return status;
}
