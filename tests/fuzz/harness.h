/* What the fuzz targets share. An input is one file, or a folder as `tail -v -n +1 FILE...` prints
 * it: each file follows a line "==> NAME <==". */
#ifndef LKS_FUZZ_HARNESS_H
#define LKS_FUZZ_HARNESS_H

#include "documents.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { FUZZ_MOST_FILES = 8, FUZZ_NAME_BYTES = 128 };

typedef struct fuzz_file {
    char name[FUZZ_NAME_BYTES]; /* a plain relative path; "" for what has no heading */
    lks_bytes contents;         /* borrowed */
} fuzz_file;

typedef struct fuzz_folder {
    size_t count; /* at least 1 */
    fuzz_file files[FUZZ_MOST_FILES];
} fuzz_folder;

fuzz_folder fuzz_unpack(const uint8_t *data, size_t size);
/* Returns the input's size, or 0 if it does not fit. */
size_t fuzz_pack(const fuzz_folder *folder, uint8_t *data, size_t room);
/* The last file of that name, as on disk; NULL if there is none. */
fuzz_file *fuzz_find(fuzz_folder *folder, const char *name);

typedef struct fuzz_path {
    char text[512];
} fuzz_path;

/* A path in the process's scratch folder. */
fuzz_path fuzz_scratch(const char *name);
/* False if the name is no file's, or clashes with another. */
bool fuzz_write(const char *name, lks_bytes contents);
/* Makes the scratch folder hold these files and no others. */
void fuzz_lay_out(const fuzz_folder *folder);

_Noreturn void fuzz_fail(const char *file, int line, const char *property, const char *message);

#define FUZZ_REQUIRE(property) ((property) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #property, ""))

/* These two expect an `lks_error error` in scope. */
#define FUZZ_MUST(call)                                                                            \
    ((call) == LKS_OK ? (void)0 : fuzz_fail(__FILE__, __LINE__, #call, error.message))
/* Whether the call succeeded. If not, its status must be among `refusals`, and its message must be
 * new and hold `naming`. */
#define FUZZ_ACCEPTS(call, refusals, naming)                                                       \
    (error.message[0] = '\0', fuzz_accepted(call, refusals, naming, &error, __FILE__, __LINE__))
#define FUZZ_AS(status) (1U << (status))

bool fuzz_accepted(lks_status status, unsigned refusals, const char *naming, const lks_error *error,
                   const char *file, int line);

#endif
