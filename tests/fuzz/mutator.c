/* Mutations that keep a file well formed. Changing bytes at random nearly always breaks the JSON or
 * a header's length, and then only the first check of a reader is ever tried. */
#include "harness.h"
#include "sizes.h"

#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed);

typedef struct mutation {
    lks_pool pool;
    uint64_t random;
    size_t room;
    json_t *donor; /* a document of another input, or NULL */
} mutation;

static size_t below(mutation *m, size_t bound)
{
    m->random = lks_mix(m->random, 0);
    return bound ? m->random % bound : 0;
}

/* libFuzzer's own, which know the dictionary. */
static lks_bytes mutate_bytes(mutation *m, lks_bytes text)
{
    const size_t room = text.count + 64;
    char *copy = lks_pool_take(&m->pool, room, 1);
    FUZZ_REQUIRE(copy);
    memcpy(copy, text.at, text.count);
    return (lks_bytes){copy, LLVMFuzzerMutate((uint8_t *)copy, text.count, room)};
}

/* ---- JSON ---- */

/* A member of an object, or an item of an array. */
typedef struct slot {
    json_t *parent, *value;
    const char *key;
    size_t index;
} slot;

static slot pick_slot(mutation *m, json_t *parent)
{
    for (;;) {
        slot at = {parent, .index = below(m, json_object_size(parent) + json_array_size(parent))};
        void *member = json_object_iter(parent);
        for (size_t i = 0; member && i < at.index; i++)
            member = json_object_iter_next(parent, member);
        at.key = json_object_iter_key(member);
        at.value = member ? json_object_iter_value(member) : json_array_get(parent, at.index);
        if (json_object_size(at.value) + json_array_size(at.value) == 0 || below(m, 5) == 0)
            return at;
        parent = at.value;
    }
}

static json_t *awkward_value(mutation *m)
{
    static const char *const values[] = {"null",
                                         "true",
                                         "false",
                                         "[]",
                                         "{}",
                                         "\"\"",
                                         "[[]]",
                                         "[0]",
                                         "0.5",
                                         "-0.0",
                                         "1e308",
                                         "1e30",
                                         "5e-324",
                                         "\"nan\"",
                                         "\"..\"",
                                         "\"%s\"",
                                         "\"\\u0000\"",
                                         "\"\\u00e9\"",
                                         "-100",
                                         "9223372036854775807",
                                         "-9223372036854775808"};
    if (below(m, 3) == 0)
        return json_integer((json_int_t)below(m, 12) - 1);
    if (below(m, 2) == 0)
        return json_integer(((json_int_t)1 << below(m, 63)) + (json_int_t)below(m, 3) - 1);
    return json_loads(values[below(m, LKS_COUNT(values))], JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

/* A string that differs from `text`, or a word of the dictionary. NULL if it is not UTF-8. */
static json_t *mutate_string(mutation *m, const char *text)
{
    const lks_bytes word = mutate_bytes(m, (lks_bytes){(char *)text, below(m, 2) * strlen(text)});
    return json_stringn(word.at, word.count);
}

static json_t *new_value(mutation *m, json_t *document, const json_t *old)
{
    if (below(m, 4) == 0)
        return json_deep_copy(pick_slot(m, m->donor ? m->donor : document).value);
    if (json_is_string(old) && below(m, 4) > 0)
        return mutate_string(m, json_string_value(old));
    if (json_is_integer(old) && below(m, 3) == 0)
        return json_integer(json_integer_value(old) / 2 + (json_int_t)below(m, 3));
    return awkward_value(m);
}

static void mutate_document(mutation *m, json_t *document)
{
    const slot at = pick_slot(m, document);
    const size_t choice = below(m, 8);
    if (m->donor && choice < 6) {
        const slot given = pick_slot(m, m->donor);
        (void)json_object_set_new(at.parent, given.key, json_deep_copy(given.value));
    } else if (choice == 0 && at.key) {
        (void)json_object_del(at.parent, at.key);
    } else if (choice == 0) {
        (void)json_array_remove(at.parent, at.index);
    } else if (choice == 1 && json_is_object(at.parent)) {
        json_t *key = mutate_string(m, at.key ? at.key : "");
        (void)json_object_set_new(at.parent, json_string_value(key),
                                  below(m, 2) ? json_deep_copy(at.value) : awkward_value(m));
        json_decref(key);
    } else if (choice == 1) {
        (void)json_array_append_new(at.parent, json_deep_copy(at.value));
    } else if (at.key) {
        (void)json_object_set_new(at.parent, at.key, new_value(m, document, at.value));
    } else {
        (void)json_array_set_new(at.parent, at.index, new_value(m, document, at.value));
    }
}

/* ---- Files ---- */

/* The part of a file that may be JSON, and the field before it that gives its length. */
typedef struct part {
    size_t begin, count, length_bytes;
    json_t *document; /* NULL unless it is */
} part;

static part header_part(lks_bytes file, size_t begin, size_t length_bytes)
{
    uint64_t count = 0;
    memcpy(&count, file.at + begin - length_bytes, length_bytes);
    return (part){begin, count < file.count - begin ? count : file.count - begin, length_bytes,
                  NULL};
}

static part line_part(mutation *m, lks_bytes file)
{
    part line = {.begin = below(m, file.count)};
    while (line.begin > 0 && file.at[line.begin - 1] != '\n')
        line.begin--;
    while (line.begin + line.count < file.count && file.at[line.begin + line.count] != '\n')
        line.count++;
    return line;
}

static part find_part(mutation *m, lks_bytes file)
{
    part found = {.count = file.count};
    if (file.count > 12 && memcmp(file.at, "\x93NUMPY", 6) == 0)
        return file.at[6] == 1 ? header_part(file, 10, 2) : header_part(file, 12, 4);
    if (file.count > 8 && memcmp(file.at + 4, "\0\0\0\0{", 5) == 0)
        found = header_part(file, 8, 8);
    found.document = json_loadb(file.at + found.begin, found.count, JSON_ALLOW_NUL, NULL);
    if (!found.document && found.length_bytes == 0) {
        found = line_part(m, file);
        found.document = json_loadb(file.at + found.begin, found.count, JSON_ALLOW_NUL, NULL);
    }
    return found;
}

static lks_bytes mutate_part(mutation *m, lks_bytes file)
{
    const part old = find_part(m, file);
    lks_bytes text = {file.at + old.begin, old.count};
    if (old.document) {
        mutate_document(m, old.document);
        text.at = lks_pool_take(&m->pool, m->room, 1);
        text.count = json_dumpb(old.document, text.at, m->room, JSON_COMPACT);
        json_decref(old.document);
    } else {
        text = mutate_bytes(m, text);
    }
    if (text.count > m->room)
        return file;
    const size_t end = old.begin + old.count;
    const lks_bytes made = {lks_pool_take(&m->pool, file.count + text.count, 1),
                            file.count - old.count + text.count};
    FUZZ_REQUIRE(made.at && text.at);
    memcpy(made.at, file.at, old.begin);
    memcpy(made.at + old.begin - old.length_bytes, &text.count, old.length_bytes);
    memcpy(made.at + old.begin, text.at, text.count);
    memcpy(made.at + old.begin + text.count, file.at + end, file.count - end);
    return made;
}

/* Frees the mutation. */
static size_t mutate_folder(mutation *m, const uint8_t *data, size_t size, uint8_t *out)
{
    const uint8_t *copy = lks_pool_copy(&m->pool, data, size, 1);
    FUZZ_REQUIRE(copy);
    fuzz_folder folder = fuzz_unpack(copy, size);
    lks_bytes *file = &folder.files[below(m, folder.count)].contents;
    *file = below(m, 5) > 0 ? mutate_part(m, *file) : mutate_bytes(m, *file);
    const size_t packed = fuzz_pack(&folder, out, m->room);
    json_decref(m->donor);
    lks_pool_free(&m->pool);
    return packed;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    mutation m = {.random = seed, .room = room};
    if (below(&m, 10) == 0 || (size > 0 && data[0] != '=' && !memchr(data, '{', size)))
        return LLVMFuzzerMutate(data, size, room);
    return mutate_folder(&m, data, size, data);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed)
{
    mutation m = {.random = seed, .room = room};
    const fuzz_folder donors = fuzz_unpack(other, other_size);
    m.donor = find_part(&m, donors.files[below(&m, donors.count)].contents).document;
    return m.donor ? mutate_folder(&m, data, size, out) : 0;
}
