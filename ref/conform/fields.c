#include "fields.h"

#include "plain_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int64_t count_of(lks_fault *fault, const json_t *value, const char *what, int64_t most,
                        int64_t otherwise)
{
    int64_t number = 0;
    if (lks_json_whole(value, &number) && number >= 0 && number <= most)
        return number;
    lks_fault_set(fault, LKS_BAD_INPUT, "%s is %s, not a whole number from 0 to %" PRId64, what,
                  lks_json_quote(value).text, most);
    return otherwise;
}

int64_t lks_field_count(lks_fault *fault, const json_t *object, const char *key, int64_t most,
                        int64_t otherwise)
{
    const json_t *value = lks_json_member(object, key);
    return value ? count_of(fault, value, key, most, otherwise) : otherwise;
}

double lks_field_number(const json_t *value, double otherwise)
{
    if (!json_is_string(value))
        return value ? json_number_value(value) : otherwise;
    const locale_t before = lks_plain_locale_begin();
    const double number = strtod(json_string_value(value), NULL);
    lks_plain_locale_end(before);
    return number;
}

double lks_field_real(const json_t *object, const char *key, double otherwise)
{
    return lks_field_number(lks_json_member(object, key), otherwise);
}

const char *lks_field_text(const json_t *object, const char *key, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

bool lks_field_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

int lks_field_choice(lks_fault *fault, const json_t *object, const char *key, const char *choices)
{
    const json_t *value = lks_json_member(object, key);
    const char *word = choices;
    for (int place = 0; *word; place++) {
        const size_t length = strcspn(word, "|");
        if (!value || (json_string_length(value) == length &&
                       strncmp(json_string_value(value), word, length) == 0))
            return place;
        word += length + (word[length] == '|');
    }
    lks_fault_set(fault, LKS_BAD_INPUT, "%s is %s, not one of %s", key, lks_json_quote(value).text,
                  choices);
    return 0;
}

uint32_t lks_field_counts(lks_fault *fault, const json_t *list, int64_t *numbers, uint32_t room)
{
    if (json_array_size(list) > room) {
        lks_fault_set(fault, LKS_BAD_INPUT, "%s has more than %" PRIu32 " numbers",
                      lks_json_quote(list).text, room);
        return 0;
    }
    for (size_t i = 0; i < json_array_size(list); i++)
        numbers[i] =
            count_of(fault, json_array_get(list, i), "an extent", LKS_CASE_MOST_ELEMENTS, 0);
    return (uint32_t)json_array_size(list);
}

bool lks_field_lists(const json_t *list, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *item = json_string_value(json_array_get(list, i));
        if (item && strcmp(item, text) == 0)
            return true;
    }
    return false;
}

lks_type lks_field_type(lks_fault *fault, const json_t *object, const char *key)
{
    return (lks_type)(LKS_F32 + lks_field_choice(fault, object, key, "f32|bf16|i32|i64|u8"));
}
