#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for memmem */

#include "harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BEFORE_NAME "\n==> "
#define AFTER_NAME " <==\n"
#define LENGTH(text) (sizeof(text) - 1)

/* ---- Folders as inputs ---- */

/* No name may lead out of the scratch folder. */
static bool is_plain(const char *name)
{
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
    return name[0] && name[0] != '/' && !name[strspn(name, allowed)] && !strstr(name, "..");
}

/* Moves a heading, if the contents start with one, into the name. */
static void take_heading(fuzz_file *file)
{
    const size_t lead = LENGTH(BEFORE_NAME) - 1;
    const lks_bytes text = file->contents;
    if (text.count < lead || memcmp(text.at, &BEFORE_NAME[1], lead) != 0)
        return;
    char *name = text.at + lead;
    char *end = memmem(name, text.count - lead, AFTER_NAME, LENGTH(AFTER_NAME));
    if (!end || end - name >= FUZZ_NAME_BYTES)
        return;
    memcpy(file->name, name, (size_t)(end - name));
    if (!is_plain(file->name))
        file->name[0] = '\0';
    end += LENGTH(AFTER_NAME);
    file->contents = (lks_bytes){end, text.count - (size_t)(end - text.at)};
}

fuzz_folder fuzz_unpack(const uint8_t *data, size_t size)
{
    fuzz_folder folder = {0};
    for (lks_bytes rest = {(char *)data, size}; folder.count < FUZZ_MOST_FILES;) {
        fuzz_file *file = &folder.files[folder.count++];
        char *next = memmem(rest.at, rest.count, BEFORE_NAME, LENGTH(BEFORE_NAME));
        file->contents = (lks_bytes){rest.at, next ? (size_t)(next - rest.at) : rest.count};
        take_heading(file);
        if (!next)
            break;
        rest = (lks_bytes){next + 1, rest.count - (size_t)(next + 1 - rest.at)};
    }
    return folder;
}

size_t fuzz_pack(const fuzz_folder *folder, uint8_t *data, size_t room)
{
    size_t used = 0;
    for (const fuzz_file *file = folder->files; file < folder->files + folder->count; file++) {
        char heading[FUZZ_NAME_BYTES + 16] = "";
        if (file->name[0])
            (void)snprintf(heading, sizeof heading, "%s%s" AFTER_NAME, &BEFORE_NAME[used == 0],
                           file->name);
        const size_t length = strlen(heading);
        if (length + file->contents.count > room - used)
            return 0;
        /* NOLINTNEXTLINE(bugprone-not-null-terminated-result): an input is bytes */
        memcpy(data + used, heading, length);
        memcpy(data + used + length, file->contents.at, file->contents.count);
        used += length + file->contents.count;
    }
    return used;
}

fuzz_file *fuzz_find(fuzz_folder *folder, const char *name)
{
    for (size_t i = folder->count; i-- > 0;) {
        if (strcmp(folder->files[i].name, name) == 0)
            return &folder->files[i];
    }
    return NULL;
}

/* ---- The scratch folder ---- */

static char scratch[256];

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind;
    return place->level > 0 ? remove(path) : 0;
}

static void empty_scratch(void)
{
    FUZZ_REQUIRE(nftw(fuzz_scratch("").text, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

static void remove_scratch(void)
{
    empty_scratch();
    (void)rmdir(scratch);
}

fuzz_path fuzz_scratch(const char *name)
{
    if (!scratch[0]) {
        const char *parent = getenv("TMPDIR");
        (void)snprintf(scratch, sizeof scratch, "%s/fuzz.XXXXXX", parent ? parent : "/tmp");
        FUZZ_REQUIRE(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    }
    fuzz_path path;
    (void)snprintf(path.text, sizeof path.text, "%s%s%s", scratch, *name ? "/" : "", name);
    return path;
}

bool fuzz_write(const char *name, lks_bytes contents)
{
    if (!name[0])
        return false;
    fuzz_path path = fuzz_scratch(name);
    for (char *slash = path.text + strlen(scratch); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path.text, 0700);
        *slash = '/';
    }
    const int descriptor = open(path.text, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (descriptor < 0)
        return false;
    FUZZ_REQUIRE(write(descriptor, contents.at, contents.count) == (ssize_t)contents.count);
    FUZZ_REQUIRE(close(descriptor) == 0);
    return true;
}

void fuzz_lay_out(const fuzz_folder *folder)
{
    empty_scratch();
    for (size_t i = 0; i < folder->count; i++)
        (void)fuzz_write(folder->files[i].name, folder->files[i].contents);
}

/* ---- Properties ---- */

_Noreturn void fuzz_fail(const char *file, int line, const char *property, const char *message)
{
    (void)fprintf(stderr, "%s:%d: ERROR: this does not hold: %s\n%s\n", file, line, property,
                  message);
    abort();
}

bool fuzz_accepted(lks_status status, unsigned refusals, const char *naming, const lks_error *error,
                   const char *file, int line)
{
    if (status == LKS_OK)
        return true;
    if (!(refusals & FUZZ_AS(status)))
        fuzz_fail(file, line, "a refusal has the right status", error->message);
    if (!error->message[0] || !strstr(error->message, naming))
        fuzz_fail(file, line, "a refusal names its cause", error->message);
    return false;
}
