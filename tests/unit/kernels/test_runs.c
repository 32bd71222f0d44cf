/* NUM-44, NUM-45: whole runs in fast numerics, beside exact ones. */
#include "program.h"
#include "testing.h"

#include <stdlib.h>

enum { STEPS = 3 };

static const char *train(const char *numerics, const char *type)
{
    const outcome result = run_lockstep(
        "train --model '%s/fixtures/models/tied' --data '%s/fixtures/data/text.txt' "
        "--steps %d --batch 2 --seq-len 33 --threads 2 --numerics %s --dtype %s --json",
        LKS_SOURCE_DIR, LKS_SOURCE_DIR, STEPS, numerics, type);
    ck_assert_msg(result.status == 0, "%s", result.err);
    return result.out;
}

static const char *after(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    ck_assert_ptr_nonnull(found);
    return found + strlen(key);
}

static void assert_each_close(const char *fast, const char *exact, const char *key,
                              double tolerance)
{
    for (int step = 0; step < STEPS; step++) {
        fast = after(fast, key);
        exact = after(exact, key);
        const double wanted = strtod(exact, NULL);
        ck_assert_double_eq_tol(strtod(fast, NULL), wanted, tolerance * wanted);
    }
}

START_TEST(a_fast_run_stays_near_the_exact_one_and_repeats)
{
    const char *type = _i ? "bf16" : "f32";
    const char *exact = train("exact", type), *fast = train("fast", type);
    assert_each_close(fast, exact, "\"loss\":", _i ? 2e-3 : 1e-5);
    assert_each_close(fast, exact, "\"grad_norm\":", _i ? 2e-2 : 1e-5);
    const char *digest = after(fast, "\"digest\":");
    ck_assert_mem_eq(after(train("fast", type), "\"digest\":"), digest, strcspn(digest, ","));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_fast_run_stays_near_the_exact_one_and_repeats, 0, 2);
}
