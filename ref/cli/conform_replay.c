#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for program_invocation_name */

#include "conform_replay.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const reporting[] = {"--json", "--junit", "--html", "--in-process", NULL};
static const char *const selecting[] = {"--numerics",
                                        "--quick",
                                        "--filter",
                                        "--max-cost",
                                        "--min-cost",
                                        "--part",
                                        "--stop-at-first-failure",
                                        NULL};

static bool is_among(const char *word, const char *const *flags)
{
    const size_t length = strcspn(word, "=");
    while (*flags && (strlen(*flags) != length || strncmp(*flags, word, length) != 0))
        flags++;
    return *flags != NULL;
}

static void put_quoted(FILE *command, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:";
    const char *quote = word[strspn(word, plain)] ? "'" : "";
    (void)fputs(quote, command);
    for (; *word; word++)
        (void)(*word == '\'' ? fputs("'\\''", command) : fputc(*word, command));
    (void)fputs(quote, command);
}

char *lks_conform_replay(int count, char *const *words, bool whole, int mpi_ranks)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *command = open_memstream(&text, &bytes);
    if (!command)
        return NULL;
    if (mpi_ranks > 0)
        (void)fprintf(command, "mpirun -n %d ", mpi_ranks);
    put_quoted(command, program_invocation_name);
    (void)fputs(" conform", command);
    bool kept = true; /* a value goes with the flag before it */
    for (int i = 0; i < count; i++) {
        if (strncmp(words[i], "--", 2) == 0)
            kept = !is_among(words[i], reporting) && (whole || !is_among(words[i], selecting));
        if (kept) {
            (void)fputc(' ', command);
            put_quoted(command, words[i]);
        }
    }
    (void)fclose(command);
    return text;
}
