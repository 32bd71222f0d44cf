/* What every unit test includes. A test file defines add_tests; support/main.c runs them. */
#ifndef LKS_TESTING_H
#define LKS_TESTING_H

#include <check.h>
#include <lockstep/port.h>
#include <string.h>

void add_tests(TCase *tests);

/* True under `./run test-long`, when sweeps should be exhaustive. */
bool long_run(void);

/* A seeded generator (SplitMix64). */
uint64_t next_random(uint64_t *state);

/* A path inside a folder that is empty when the test starts and removed afterwards. The string
 * lives until the test ends. */
const char *scratch_path(const char *name);

/* These expect an `lks_error error` in scope. */
#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        const lks_status got_status = (call);                                                      \
        if (got_status != LKS_OK)                                                                  \
            ck_abort_msg("%s: status %d: %s", #call, got_status, error.message);                   \
    } while (0)

#define ASSERT_FAILS(call, status, text)                                                           \
    do {                                                                                           \
        error.message[0] = '\0';                                                                   \
        const lks_status got_status = (call);                                                      \
        ck_assert_msg(got_status == (status) && strstr(error.message, text),                       \
                      "wanted status %d with \"%s\", got %d: %s", status, text, got_status,        \
                      error.message);                                                              \
    } while (0)

#endif
