/* JSON documents as people save them, on Jansson, which refuses nesting beyond 2,048 levels. */
#ifndef LKS_IO_DOCUMENTS_H
#define LKS_IO_DOCUMENTS_H

#include "disk.h"

#include <jansson.h>

/* The most bytes of a JSON file, of a safetensors header and of a .jsonl line. */
#define LKS_JSON_LIMIT ((uint64_t)64 << 20)

/* Steps over a UTF-8 byte order mark. */
lks_bytes lks_without_mark(lks_bytes text);

/* Whether there is nothing but that mark, spaces and tabs. */
bool lks_is_blank(lks_bytes text);

/* Parses one object, which the caller releases. `first_line` is the number that the text's first
 * line has in its file. The message names the line, and leaves the file to the caller. */
lks_status lks_json_parse(lks_bytes text, int64_t first_line, size_t flags, json_t **object,
                          lks_error *error);
lks_status lks_json_read(const char *path, json_t **object, lks_error *error);
/* Indented and ended by a newline, with numbers that read back to the same bits. */
lks_status lks_json_format(lks_pool *pool, const json_t *document, lks_bytes *text,
                           lks_error *error);

/* NULL if the key is absent or null. */
const json_t *lks_json_member(const json_t *object, const char *key);
/* Takes 7.0 as well as 7, since some writers know only one kind of number. */
bool lks_json_whole(const json_t *value, int64_t *whole);

typedef struct lks_json_excerpt {
    char text[64];
} lks_json_excerpt;

/* The start of a value, for a message. */
lks_json_excerpt lks_json_quote(const json_t *value);

#endif
