/* A whole job on four ranks resumes, takes a step and saves over its own checkpoint, while each
 * allocation and each port call of each rank fails in turn. */
#include "allocation.h"
#include "testing.h"
#include "trial.h"
#include "wrapped_port.h"

#include <stdio.h>

enum { RANKS = 4 };

static int32_t victim;
static long passing;
static char first_digest[LKS_DIGEST_CHARS], second_digest[LKS_DIGEST_CHARS];

static trial resumed_job(void)
{
    return (trial){.from = scratch_path("saved"),
                   .parts = LKS_CHECKPOINT_MOMENTS,
                   .pp = 2,
                   .dp = 2,
                   .steps = 2,
                   .save = scratch_path("saved"),
                   .gradients = scratch_path("gradients.safetensors")};
}

static void save_first_step(void)
{
    trial first = {.from = scratch_path("start"), .steps = 1, .save = scratch_path("saved")};
    memcpy(first_digest, trial_digest(&first), sizeof first_digest);
}

static void prepare(int32_t rank)
{
    victim = rank;
    trial unbroken = {.from = tiny_folder("start", TIED), .steps = 2};
    memcpy(second_digest, trial_digest(&unbroken), sizeof second_digest);
    save_first_step();
}

/* Whenever the failure came, the folder holds one of the two steps, whole. */
static void check_nothing_is_lost(void)
{
    trial reader = {.from = scratch_path("saved"), .parts = LKS_CHECKPOINT_MOMENTS};
    if (strcmp(trial_digest(&reader), second_digest) == 0)
        save_first_step();
    else
        ck_assert_str_eq(reader.digest, first_digest);
}

static void check_failure(lks_status expected, lks_status status, const lks_error *error)
{
    char name[32];
    (void)snprintf(name, sizeof name, "rank %d: ", victim);
    ck_assert_msg(status == expected && strstr(error->message, name), "after %ld: status %d: %s",
                  passing, status, error->message);
    check_nothing_is_lost();
}

/* A short run samples the calls, with a stride that no pattern of theirs is likely to share. */
static long stride(void)
{
    return long_run() ? 1 : 149;
}

static void arm_victim(int32_t rank)
{
    if (rank == victim)
        fail_own_allocation_after(passing);
}

/* TRN-11, CKP-5 */
START_TEST(each_allocation_of_each_rank_may_fail)
{
    prepare(_i);
    for (passing = long_run() ? 0 : 37 * _i;; passing += stride()) {
        lks_error error = {""};
        trial job = resumed_job();
        job.rank_starts = arm_victim;
        const lks_status status = run_trial(&job, &error);
        const bool hit = allocation_failed();
        fail_allocation_after(-1);
        if (!hit) {
            ck_assert_msg(status == LKS_OK, "%s", error.message);
            ck_assert_str_eq(job.digest, second_digest);
            break;
        }
        check_failure(LKS_NO_MEMORY, status, &error);
    }
    ck_assert_int_gt(passing, 300);
}
END_TEST

/* TRN-11, CKP-5 */
START_TEST(each_port_call_of_each_rank_may_fail)
{
    lks_error error;
    lks_port *cpu = NULL;
    prepare(_i);
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    for (passing = long_run() ? 0 : 37 * _i;; passing += stride()) {
        lks_port *port = wrap_port(cpu, (port_mischief){.rank = victim, .fail_call = passing + 1});
        trial job = resumed_job();
        job.port = port;
        const lks_status status = run_trial(&job, &error);
        const bool hit = wrapped_counts(port, victim)->failed;
        lks_port_close(port);
        if (!hit) {
            ck_assert_msg(status == LKS_OK, "%s", error.message);
            ck_assert_str_eq(job.digest, second_digest);
            break;
        }
        check_failure(LKS_FAILED, status, &error);
        ck_assert_msg(strstr(error.message, INJECTED_FAILURE), "%s", error.message);
    }
    ck_assert_int_gt(passing, 300);
    lks_port_close(cpu);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_allocation_of_each_rank_may_fail, 0, RANKS);
    tcase_add_loop_test(tests, each_port_call_of_each_rank_may_fail, 0, RANKS);
}
