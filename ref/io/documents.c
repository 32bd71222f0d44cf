#include "documents.h"

#include "plain_text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

lks_bytes lks_without_mark(lks_bytes text)
{
    if (text.count >= 3 && memcmp(text.at, "\xef\xbb\xbf", 3) == 0)
        return (lks_bytes){text.at + 3, text.count - 3};
    return text;
}

bool lks_is_blank(lks_bytes text)
{
    text = lks_without_mark(text);
    for (size_t i = 0; i < text.count; i++) {
        if (text.at[i] != ' ' && text.at[i] != '\t')
            return false;
    }
    return true;
}

static bool is_utf16(lks_bytes text)
{
    return text.count >= 2 &&
           (memcmp(text.at, "\xff\xfe", 2) == 0 || memcmp(text.at, "\xfe\xff", 2) == 0);
}

lks_status lks_json_parse(lks_bytes text, int64_t first_line, size_t flags, json_t **object,
                          lks_error *error)
{
    *object = NULL;
    if (is_utf16(text))
        return lks_fail(error, LKS_BAD_INPUT, "the text is UTF-16; save it as UTF-8");
    text = lks_without_mark(text);
    json_error_t cause;
    const locale_t before = lks_plain_locale_begin();
    errno = 0;
    json_t *value = json_loadb(text.at, text.count, flags | JSON_DECODE_ANY, &cause);
    /* Jansson reports a failed allocation as an error in the text, or as none. */
    const bool starved = !value && errno == ENOMEM;
    lks_plain_locale_end(before);
    if (starved)
        return lks_fail_memory(error);
    if (!value && json_error_code(&cause) == json_error_stack_overflow)
        return lks_fail(error, LKS_BAD_INPUT, "line %" PRId64 " is nested more than %d deep",
                        first_line + cause.line - 1, JSON_PARSER_MAX_DEPTH);
    if (!value)
        return lks_fail(error, LKS_BAD_INPUT, "line %" PRId64 ", column %d is not valid JSON: %s",
                        first_line + cause.line - 1, cause.column, cause.text);
    if (!json_is_object(value)) {
        lks_error_set(error, "line %" PRId64 ": expected an object {...}, found %s", first_line,
                      lks_json_quote(value).text);
        json_decref(value);
        return LKS_BAD_INPUT;
    }
    *object = value;
    return LKS_OK;
}

lks_status lks_json_read(const char *path, json_t **object, lks_error *error)
{
    *object = NULL;
    lks_pool pool = {0};
    lks_bytes text;
    lks_status status = lks_file_load(&pool, path, LKS_JSON_LIMIT, &text, error);
    if (status == LKS_OK) {
        status = lks_json_parse(text, 1, JSON_ALLOW_NUL, object, error);
        if (status != LKS_OK)
            lks_error_prefix(error, "%s", path);
    }
    lks_pool_free(&pool);
    return status;
}

static lks_status format_exactly(lks_pool *pool, const json_t *document, lks_bytes *text,
                                 lks_error *error)
{
    /* 17 digits always read back, but would show 0.9 as 0.90000000000000002. */
    for (unsigned digits = 15; digits <= 17; digits++) {
        const size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(digits);
        const size_t bytes = json_dumpb(document, NULL, 0, flags);
        *text = (lks_bytes){lks_pool_take(pool, bytes + 2, 1), bytes + 1};
        if (!text->at)
            break;
        (void)json_dumpb(document, text->at, bytes, flags);
        text->at[bytes] = '\n';
        json_t *again = json_loads(text->at, JSON_ALLOW_NUL, NULL);
        const bool same = json_equal(document, again);
        json_decref(again);
        if (same)
            return LKS_OK;
    }
    return lks_fail_memory(error);
}

lks_status lks_json_format(lks_pool *pool, const json_t *document, lks_bytes *text,
                           lks_error *error)
{
    const locale_t before = lks_plain_locale_begin();
    const lks_status status = format_exactly(pool, document, text, error);
    lks_plain_locale_end(before);
    return status;
}

const json_t *lks_json_member(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool lks_json_whole(const json_t *value, int64_t *whole)
{
    if (json_is_integer(value)) {
        *whole = json_integer_value(value);
        return true;
    }
    const double real = json_real_value(value);
    if (!json_is_real(value) || real != floor(real) || fabs(real) > 0x1p53)
        return false;
    *whole = (int64_t)real;
    return true;
}

static int add_to_excerpt(const char *piece, size_t bytes, void *context)
{
    lks_json_excerpt *excerpt = context;
    const size_t used = strlen(excerpt->text), room = sizeof excerpt->text - sizeof "..." - used;
    (void)snprintf(excerpt->text + used, sizeof excerpt->text - used, "%.*s%s",
                   (int)(bytes < room ? bytes : room), piece, bytes > room ? "..." : "");
    return bytes > room ? -1 : 0;
}

lks_json_excerpt lks_json_quote(const json_t *value)
{
    if (!value)
        return (lks_json_excerpt){"missing"};
    lks_json_excerpt excerpt = {""};
    int64_t whole = 0;
    const locale_t before = lks_plain_locale_begin();
    if (lks_json_whole(value, &whole))
        (void)snprintf(excerpt.text, sizeof excerpt.text, "%" PRId64, whole);
    else
        (void)json_dump_callback(value, add_to_excerpt, &excerpt,
                                 JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    lks_plain_locale_end(before);
    return excerpt;
}
