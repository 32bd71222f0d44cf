#include "program.h"

#include "pool.h"
#include "testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

static lks_pool kept;

char *file_contents(const char *path, size_t *bytes)
{
    struct stat info;
    ck_assert_msg(stat(path, &info) == 0, "%s is missing", path);
    const size_t size = (size_t)info.st_size;
    char *data = lks_pool_take(&kept, size + 1, 1);
    FILE *file = fopen(path, "rb");
    ck_assert(data && file);
    ck_assert_uint_eq(fread(data, 1, size, file), size);
    ck_assert_int_eq(fclose(file), 0);
    if (bytes)
        *bytes = size;
    return data;
}

const char *scratch_file(const char *name, const void *data, size_t bytes)
{
    FILE *file = fopen(scratch_path(name), "wb");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fwrite(data, 1, bytes, file), bytes);
    ck_assert_int_eq(fclose(file), 0);
    return scratch_path(name);
}

const char *scratch_text(const char *name, const char *text)
{
    return scratch_file(name, text, strlen(text));
}

__attribute__((format(printf, 2, 0))) static outcome run(const char *program, const char *format,
                                                         va_list arguments)
{
    char words[4096];
    ck_assert_int_lt(vsnprintf(words, sizeof words, format, arguments), sizeof words);
    const int status = system(lks_pool_print(&kept, "cd '%s' && { %s%s\n} >.out 2>.err",
                                             scratch_path(""), program, words));
    return (outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                     file_contents(scratch_path(".out"), NULL),
                     file_contents(scratch_path(".err"), NULL)};
}

outcome run_lockstep(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const outcome result = run("'" LKS_PROGRAM "' ", format, arguments);
    va_end(arguments);
    return result;
}

outcome run_shell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const outcome result = run("", format, arguments);
    va_end(arguments);
    return result;
}

void assert_refused(outcome result, const char *text)
{
    const char *newline = strchr(result.err, '\n');
    ck_assert_msg(result.status == 2 && !*result.out && strstr(result.err, text) && newline &&
                      newline[1] == '\0',
                  "wanted status 2 and one line with \"%s\", got %d: %.500s%.500s", text,
                  result.status, result.err, result.out);
}
