/* The executor on named, printed, random and damaged schedules. */
#include "random_schedule.h"
#include "toy.h"

#include <glob.h>
#include <stdlib.h>

static const char *const names[] = {
    "GPipe",         "1F1B",     "LoopedBFS", "Interleaved1F1B", "InterleavedZeroBubble",
    "ZBVZeroBubble", "DualPipeV"};

/* EXE-1, EXE-2, SHP-1, SHD-4, SHD-6: V placement puts both names of the tied weight on rank 0. */
START_TEST(every_schedule_trains_and_evaluates_with_the_same_bits)
{
    lks_model *model = make_llama(tiny_llama(6, true));
    for (int evaluates = 0; evaluates < 2; evaluates++) {
        trial plan = {.model = model, .rows = 14, .ragged = true, .evaluates = evaluates};
        const outcome expected = single_rank(&plan);
        plan.schedule_name = names[_i];
        for (int variant = 0; variant < (long_run() ? 18 : 2); variant++) {
            plan.pp = 1 + (variant + 1) % 3;
            plan.config.shards = 2 - variant % 2;
            plan.microbatches = 1 + (variant + 4) % 9;
            plan.config.no_overlap = variant / 6 == 1;
            assert_same_bits(&expected, &plan);
        }
    }
    lks_model_free(model);
}
END_TEST

/* EXE-1, SHD-7 */
START_TEST(pytorchs_lowered_tables_run_as_written)
{
    lks_error error;
    glob_t files;
    lks_model *model = make_toy(8, plain_block, NULL);
    trial plan = {.model = model, .rows = 16, .steps = 1};
    const outcome expected = single_rank(&plan);
    ck_assert_int_eq(glob(LKS_SOURCE_DIR "/fixtures/schedules/*.lowered.csv", 0, NULL, &files), 0);
    ck_assert_uint_eq(files.gl_pathc, 10);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        lks_schedule *schedule = NULL;
        ASSERT_OK(lks_schedule_read(files.gl_pathv[i], &schedule, &error));
        plan.config = (lks_job_config){.schedule = schedule, .shards = 2};
        assert_same_bits(&expected, &plan);
        plan.config = (lks_job_config){.schedule = schedule, .replicas = 2};
        assert_same_bits(&expected, &plan);
        lks_schedule_free(schedule);
    }
    globfree(&files);
    lks_model_free(model);
}
END_TEST

/* EXE-1, EXE-3, SHD-7 */
START_TEST(random_schedules_give_the_bits_of_one_rank)
{
    lks_model *model = make_llama(tiny_llama(6, true));
    trial plan = {.model = model, .steps = 1, .positions = 3, .ragged = true};
    const outcome expected = single_rank(&plan);
    for (uint64_t seed = 0; seed < (long_run() ? 1000U : 24U); seed++) {
        lks_schedule *schedule = random_schedule(seed, 4, 6, 5);
        plan.config = (lks_job_config){.schedule = schedule,
                                       .replicas = seed % 4 == 0 ? 2 : 1,
                                       .shards = seed % 3 == 0 ? 2 : 1,
                                       .reshard = seed % 6 == 0 ? LKS_RESHARD_YES : 0};
        assert_same_bits(&expected, &plan);
        lks_schedule_free(schedule);
    }
    lks_model_free(model);
}
END_TEST

/* True if the damaged schedule ran. */
static bool runs_right_or_is_refused(trial plan, const outcome *expected, uint64_t seed)
{
    lks_error error;
    lks_job *job = NULL;
    lks_schedule *sound = random_schedule(seed, 3, 4, 3), *lowered = NULL, *damaged = NULL;
    ASSERT_OK(lks_schedule_lower(sound, &lowered, &error));
    char *text = corrupt_schedule(seed % 2 ? lowered : sound, seed);
    lks_status status = lks_schedule_parse(text, strlen(text), &damaged, &error);
    plan.config = (lks_job_config){.schedule = damaged, .shards = 1 + (int32_t)(seed / 2 % 2)};
    if (status == LKS_OK)
        status = make_job(&plan, &job, &error);
    if (status == LKS_OK)
        assert_same_bits(expected, &plan);
    else
        ck_assert(status == LKS_REJECTED || status == LKS_BAD_INPUT);
    lks_job_free(job);
    free(text);
    lks_schedule_free(damaged);
    lks_schedule_free(lowered);
    lks_schedule_free(sound);
    return status == LKS_OK;
}

/* EXE-1 */
START_TEST(damaged_schedules_are_refused_or_right)
{
    lks_model *model = make_toy(5, plain_block, NULL);
    const trial plan = {.model = model, .steps = 1};
    const outcome expected = single_rank(&plan);
    const uint64_t count = long_run() ? 4000 : 200;
    uint64_t ran = 0;
    for (uint64_t seed = 0; seed < count; seed++)
        ran += runs_right_or_is_refused(plan, &expected, seed);
    ck_assert(ran > count / 50 && ran < count / 2);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_schedule_trains_and_evaluates_with_the_same_bits, 0, 7);
    tcase_add_test(tests, pytorchs_lowered_tables_run_as_written);
    tcase_add_test(tests, random_schedules_give_the_bits_of_one_rank);
    tcase_add_test(tests, damaged_schedules_are_refused_or_right);
}
