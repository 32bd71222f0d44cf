#include "testing.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { PATH_BYTES = 512, PATHS = 256, HANG_SECONDS = 600 };

static char scratch[PATH_BYTES];

bool long_run(void)
{
    return getenv("LKS_LONG") != NULL;
}

uint64_t next_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

const char *scratch_path(const char *name)
{
    static char paths[PATHS][2 * PATH_BYTES];
    static size_t used;
    char path[2 * PATH_BYTES];
    (void)snprintf(path, sizeof path, "%s/%s", scratch, name);
    for (size_t i = 0; i < used; i++) {
        if (strcmp(paths[i], path) == 0)
            return paths[i];
    }
    ck_assert_uint_lt(used, PATHS);
    return memcpy(paths[used++], path, sizeof path);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    (void)nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void empty_scratch(void)
{
    remove_scratch();
    ck_assert_int_eq(mkdir(scratch, 0700), 0);
}

int main(int argc, char **argv)
{
    (void)argc;
    const char *temporary = getenv("TMPDIR");
    (void)snprintf(scratch, sizeof scratch, "%s/lockstep-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(scratch))
        return EXIT_FAILURE;

    TCase *tests = tcase_create("all");
    /* Only there to turn a hang into a failure. */
    tcase_set_timeout(tests, long_run() ? 10 * HANG_SECONDS : HANG_SECONDS);
    tcase_add_checked_fixture(tests, empty_scratch, NULL);
    add_tests(tests);
    Suite *suite = suite_create(argv[0]);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    const bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    remove_scratch();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
