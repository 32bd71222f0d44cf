/* .jsonl rows. Only their places are kept: a row is parsed again when a batch needs it. */
#include "documents.h"
#include "sizes.h"
#include "token_files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A row's tokens are [first, first + count) of its lists, which leaves out any padding. */
typedef struct row {
    const json_t *ids, *labels;
    size_t first, count;
} row;

/* A row too short to predict anything still has one position, which has no label. */
static int64_t row_positions(const row *parsed)
{
    return lks_max((int64_t)parsed->count - 1, 1);
}

static lks_status same_length(const json_t *object, const char *key, size_t length,
                              const json_t **list, lks_error *error)
{
    *list = lks_json_member(object, key);
    if (*list && (!json_is_array(*list) || json_array_size(*list) != length))
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s must be a list as long as input_ids (%zu), not %s", key, length,
                        lks_json_quote(*list).text);
    return LKS_OK;
}

static lks_status drop_padding(const json_t *mask, row *parsed, lks_error *error)
{
    parsed->count = 0;
    for (size_t i = 0; i < json_array_size(mask); i++) {
        const json_t *value = json_array_get(mask, i);
        int64_t live = json_is_true(value);
        const bool valid = json_is_boolean(value) || lks_json_whole(value, &live);
        if (valid && live == 0)
            continue;
        if (parsed->count == 0)
            parsed->first = i;
        if (!valid || live != 1 || i != parsed->first + parsed->count)
            return lks_fail(error, LKS_BAD_INPUT,
                            "attention_mask must be one run of 1s, with 0s only at its ends");
        parsed->count++;
    }
    return LKS_OK;
}

static lks_status describe_row(const lks_dataset *dataset, const json_t *object, row *parsed,
                               lks_error *error)
{
    const json_t *ids = json_object_get(object, "input_ids"), *mask = NULL;
    if (!ids) {
        lks_error_set(error, "the row has no input_ids");
        lks_name_tokenizer(dataset, "jsonl", error);
        return LKS_BAD_INPUT;
    }
    if (!json_is_array(ids))
        return lks_fail(error, LKS_BAD_INPUT, "input_ids must be a list of token ids, not %s",
                        lks_json_quote(ids).text);
    *parsed = (row){.ids = ids, .count = json_array_size(ids)};
    LKS_TRY(same_length(object, "labels", parsed->count, &parsed->labels, error));
    LKS_TRY(same_length(object, "attention_mask", parsed->count, &mask, error));
    if (mask)
        LKS_TRY(drop_padding(mask, parsed, error));
    if (row_positions(parsed) > dataset->config.positions)
        return lks_fail(error, LKS_BAD_INPUT,
                        "the row has %zu tokens, and a sequence length of %" PRId64
                        " allows %" PRId64 "; raise the length or shorten the row",
                        parsed->count, dataset->config.positions, dataset->config.positions + 1);
    return LKS_OK;
}

static lks_status read_token(const lks_dataset *dataset, const json_t *list, size_t index,
                             bool is_label, int32_t *token, lks_error *error)
{
    const json_t *value = json_array_get(list, index);
    int64_t whole = 0;
    if (!lks_json_whole(value, &whole) || whole >= dataset->config.vocabulary ||
        (whole < 0 && !(is_label && whole == LKS_IGNORED_LABEL)))
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s[%zu] is %s, not %sa token of the model's vocabulary of %" PRId64,
                        is_label ? "labels" : "input_ids", index, lks_json_quote(value).text,
                        is_label ? "-100 or " : "", dataset->config.vocabulary);
    *token = (int32_t)whole;
    return LKS_OK;
}

/* DAT-8. Position i reads token i and predicts label i + 1. */
static lks_status shift_row(const lks_dataset *dataset, const row *parsed, int32_t *ids,
                            int32_t *labels, lks_error *error)
{
    ids[0] = 0;
    labels[0] = LKS_IGNORED_LABEL;
    for (size_t i = 0; i < parsed->count; i++) {
        int32_t id = 0;
        LKS_TRY(read_token(dataset, parsed->ids, parsed->first + i, false, &id, error));
        int32_t label = id;
        if (parsed->labels)
            LKS_TRY(read_token(dataset, parsed->labels, parsed->first + i, true, &label, error));
        if ((int64_t)i < row_positions(parsed))
            ids[i] = id;
        if (i > 0)
            labels[i - 1] = label;
    }
    return LKS_OK;
}

/* On entry `*positions` is the room in `ids` and `labels`. */
static lks_status parse_row(const lks_dataset *dataset, lks_bytes text, int64_t line, int32_t *ids,
                            int32_t *labels, int64_t *positions, lks_error *error)
{
    json_t *object = NULL;
    /* As reals, numbers of any length may stand in the fields that are passed over. */
    lks_status status =
        lks_json_parse(text, line, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &object, error);
    if (status != LKS_OK) {
        lks_error_prefix(error, "%s", dataset->file.path);
        if (status == LKS_BAD_INPUT)
            lks_error_append(error, " (each line must be one whole JSON object)");
        return status;
    }
    row parsed = {0};
    status = describe_row(dataset, object, &parsed, error);
    if (status == LKS_OK && row_positions(&parsed) > *positions)
        status = lks_fail(error, LKS_IO_ERROR, "the row changed while the file was open");
    if (status == LKS_OK)
        status = shift_row(dataset, &parsed, ids, labels, error);
    if (status != LKS_OK)
        lks_error_prefix(error, "%s: line %" PRId64, dataset->file.path, line);
    *positions = row_positions(&parsed);
    json_decref(object);
    return status;
}

lks_status lks_rows_sequence(const lks_dataset *dataset, int64_t index, int32_t *ids,
                             int32_t *labels, lks_error *error)
{
    lks_row_place place = dataset->rows.at[index];
    const lks_bytes text = {malloc(place.bytes), place.bytes};
    if (!text.at)
        return lks_fail_memory(error);
    lks_status status = lks_file_read(&dataset->file, place.begin, text.at, text.count, error);
    if (status == LKS_OK)
        status = parse_row(dataset, text, place.line, ids, labels, &place.positions, error);
    free(text.at);
    return status;
}

/* ---- Finding the rows ---- */

/* A window on the file that grows to hold its longest line. */
typedef struct scanner {
    lks_dataset *dataset;
    lks_sha256 *hash;
    lks_pool pool;
    char *window;
    int32_t *ids, *labels; /* room for any row that fits the window */
    uint64_t capacity, offset;
    int64_t line;
} scanner;

static lks_status add_row(scanner *scan, lks_bytes text, lks_error *error)
{
    lks_dataset *dataset = scan->dataset;
    lks_row_place place = {scan->offset, text.count, scan->line, (int64_t)scan->capacity / 2};
    LKS_TRY(parse_row(dataset, text, scan->line, scan->ids, scan->labels, &place.positions, error));
    if (!LKS_PUSH(&dataset->pool, &dataset->rows, &place))
        return lks_fail_memory(error);
    /* DAT-10. The negative count tells rows from a stream, and marks where each starts. */
    const int32_t mark = (int32_t)-place.positions;
    lks_sha256_add(scan->hash, &mark, sizeof mark);
    lks_sha256_add(scan->hash, scan->ids, (size_t)place.positions * sizeof mark);
    lks_sha256_add(scan->hash, scan->labels, (size_t)place.positions * sizeof mark);
    dataset->longest = lks_max(dataset->longest, place.positions);
    return LKS_OK;
}

static lks_status grow_window(scanner *scan, lks_error *error)
{
    if (scan->capacity >= LKS_JSON_LIMIT)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s: line %" PRId64 " is over the limit of %" PRIu64 " MiB",
                        scan->dataset->file.path, scan->line, LKS_JSON_LIMIT >> 20);
    lks_pool_free(&scan->pool);
    scan->capacity = scan->capacity ? 4 * scan->capacity : 1 << 16;
    scan->window = lks_pool_take(&scan->pool, scan->capacity, 1);
    scan->ids = LKS_NEW(&scan->pool, int32_t, scan->capacity / 2);
    scan->labels = LKS_NEW(&scan->pool, int32_t, scan->capacity / 2);
    return scan->window && scan->ids && scan->labels ? LKS_OK : lks_fail_memory(error);
}

/* Adds the lines that end within the window, with LF, CRLF or CR, and moves past them. */
static lks_status scan_window(scanner *scan, lks_error *error)
{
    const uint64_t left = scan->dataset->file.bytes - scan->offset;
    const size_t filled = left < scan->capacity ? left : scan->capacity;
    LKS_TRY(lks_file_read(&scan->dataset->file, scan->offset, scan->window, filled, error));
    for (size_t begin = 0, end = 0; begin < filled; begin = end, scan->line++) {
        while (end < filled && scan->window[end] != '\n' && scan->window[end] != '\r')
            end++;
        if (filled < left && end + 1 >= filled)
            break;
        const lks_bytes text = {scan->window + begin, end - begin};
        if (!lks_is_blank(text))
            LKS_TRY(add_row(scan, text, error));
        end += end + 1 < filled && memcmp(scan->window + end, "\r\n", 2) == 0 ? 2 : 1;
        scan->offset += end - begin;
    }
    return LKS_OK;
}

lks_status lks_rows_scan(lks_dataset *dataset, lks_sha256 *hash, lks_error *error)
{
    scanner scan = {.dataset = dataset, .hash = hash, .line = 1};
    lks_status status = grow_window(&scan, error);
    while (status == LKS_OK && scan.offset < dataset->file.bytes) {
        const uint64_t before = scan.offset;
        status = scan_window(&scan, error);
        if (status == LKS_OK && scan.offset == before)
            status = grow_window(&scan, error);
    }
    lks_pool_free(&scan.pool);
    dataset->sequences = (int64_t)dataset->rows.count;
    if (status == LKS_OK && dataset->sequences == 0)
        return lks_fail(error, LKS_BAD_INPUT, "%s has no rows", dataset->file.path);
    return status;
}
