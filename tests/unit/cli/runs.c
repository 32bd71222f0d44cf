#include "runs.h"

#include "testing.h"

#include <sys/stat.h>
#include <unistd.h>

void prepare_runs(void)
{
    ck_assert_int_eq(mkdir(scratch_path("tiny"), 0700), 0);
    ck_assert_int_eq(symlink(LKS_SOURCE_DIR "/fixtures", scratch_path("fixtures")), 0);
    scratch_text(
        "tiny/config.json",
        "{\"vocab_size\": 128, \"hidden_size\": 8, \"intermediate_size\": 12, "
        "\"num_hidden_layers\": 4, \"num_attention_heads\": 2, \"initializer_range\": 0.2, "
        "\"max_position_embeddings\": 16}");
    scratch_text("text", "Every rank takes the same step, and every step gives the same bits on "
                         "every rank.");
    scratch_text("rows.jsonl", "{\"input_ids\": [1, 2, 3], \"labels\": [-100, -100, 3]}\n"
                               "{\"input_ids\": [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]}\n"
                               "{\"input_ids\": [5]}\n");
}

const json_t *lines_of(outcome result, int status)
{
    static json_t *kept;
    ck_assert_msg(result.status == status, "status %d: %.900s", result.status, result.err);
    json_t *lines = json_array();
    kept = kept ? kept : json_array();
    ck_assert_int_eq(json_array_append_new(kept, lines), 0);
    for (const char *line = result.out; *line; line += strcspn(line, "\n") + 1) {
        json_t *object = json_loadb(line, strcspn(line, "\n"), 0, NULL);
        ck_assert_msg(json_is_object(object) && strchr(line, '\n'), "not JSON: %.200s", line);
        ck_assert_int_eq(json_array_append_new(lines, object), 0);
    }
    return lines;
}

const json_t *field_of(const json_t *lines, int line, const char *key)
{
    const size_t index = line < 0 ? json_array_size(lines) - (size_t)-line : (size_t)line;
    const json_t *value = json_object_get(json_array_get(lines, index), key);
    ck_assert_msg(value, "line %d has no %s", line, key);
    return value;
}

double number_of(const json_t *lines, int line, const char *key)
{
    ck_assert_msg(json_is_number(field_of(lines, line, key)), "%s is no number", key);
    return json_number_value(field_of(lines, line, key));
}

const char *digest_of(const json_t *lines)
{
    ck_assert_uint_eq(json_string_length(field_of(lines, -1, "digest")), 64);
    return json_string_value(field_of(lines, -1, "digest"));
}

void assert_holds(const char *text, const char *part)
{
    ck_assert_msg(strstr(text, part), "\"%s\" is not in: %.1500s", part, text);
}
