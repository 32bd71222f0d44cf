/* Runs the `lockstep` program as a user would, and reads and writes the files around it. */
#ifndef LKS_TEST_PROGRAM_H
#define LKS_TEST_PROGRAM_H

#include <stddef.h>

/* The texts live until the test ends. */
typedef struct outcome {
    int status; /* the exit status, or 128 plus the signal */
    const char *out, *err;
} outcome;

/* The arguments are a shell's words. Both run in the test's scratch folder. */
outcome run_lockstep(const char *format, ...) __attribute__((format(printf, 1, 2)));
outcome run_shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Expects exit status 2, no output, and one line of complaint that holds `text`. */
void assert_refused(outcome result, const char *text);

/* The whole file, terminated; it lives until the test ends. `bytes` may be NULL. */
char *file_contents(const char *path, size_t *bytes);
/* Writes a file in the scratch folder, and returns its path. */
const char *scratch_file(const char *name, const void *data, size_t bytes);
const char *scratch_text(const char *name, const char *text);

#endif
