#include "allocation.h"
#include "tables.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

/* NAME_pRANKS_vSTAGES_mMICROBATCHES */
static lks_schedule *generated_for(const char *path)
{
    const char *file = strrchr(path, '/') + 1;
    char name[64];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(file, "_"), file);
    return generated(name, (int32_t)strtol(strstr(file, "_p") + 2, NULL, 10),
                     (int32_t)strtol(strstr(file, "_v") + 2, NULL, 10),
                     (int32_t)strtol(strstr(file, "_m") + 2, NULL, 10));
}

/* SCH-7, SCH-9, SCH-10, SCH-11, SCH-12, SCH-13; lowered, SCH-22, SCH-23, SCH-24 */
START_TEST(tables_equal_those_that_pytorch_prints)
{
    glob_t files;
    ck_assert_int_eq(glob(FIXTURES "*.csv", 0, NULL, &files), 0);
    ck_assert_uint_ge(files.gl_pathc, 61);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *path = files.gl_pathv[i];
        lks_schedule *schedule = generated_for(path);
        assert_table_in_file(strstr(path, ".lowered.") ? lowered(schedule) : schedule, path);
    }
    globfree(&files);
}
END_TEST

/* SCH-25 */
START_TEST(pytorch_tables_verify_and_lowered_ones_stay_as_written)
{
    lks_error error;
    glob_t files;
    ck_assert_int_eq(glob(FIXTURES "*.csv", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *path = files.gl_pathv[i];
        lks_schedule *schedule = NULL;
        ASSERT_OK(lks_schedule_read(path, &schedule, &error));
        if (strstr(path, ".lowered."))
            assert_table_in_file(lowered(schedule), path);
        else
            lks_schedule_free(lowered(schedule));
    }
    globfree(&files);
}
END_TEST

/* SCH-8 */
START_TEST(one_forward_one_backward_takes_any_number_of_microbatches)
{
    assert_table(generated("1F1B", 3, 0, 4), "0F0,0F1,0F2,0B0,0F3,0B1,0B2,0B3\n"
                                             "1F0,1F1,1B0,1F2,1B1,1F3,1B2,1B3\n"
                                             "2F0,2B0,2F1,2B1,2F2,2B2,2F3,2B3");
    assert_table(generated("1F1B", 3, 1, 1), "0F0,0B0\n1F0,1B0\n2F0,2B0");
    assert_table(generated("1F1B", 1, 1, 2), "0F0,0B0,0F1,0B1");
}
END_TEST

/* SCH-10: rounds of 3 and 2, which PyTorch refuses. */
START_TEST(interleaved_rounds_may_be_uneven)
{
    assert_table(generated("Interleaved1F1B", 2, 2, 5),
                 "0F0,0F1,0F2,2F0,2F1,2F2,2B0,0F3,2B1,0F4,2B2,2F3,0B0,2F4,0B1,0B2,2B3,2B4,0B3,0B4\n"
                 "1F0,1F1,1F2,3F0,3B0,3F1,3B1,3F2,3B2,1F3,1B0,1F4,1B1,3F3,1B2,3F4,3B3,3B4,1B3,1B4");
}
END_TEST

/* SCH-13: the table for 4 microbatches, less the last. */
START_TEST(dualpipe_drops_the_microbatches_that_it_lacks)
{
    assert_table(generated("DualPipeV", 2, 2, 3),
                 "0F0,0F1,0F2,3F0,3I0,3W0,3F1,3B1,(3F2;0B0)OVERLAP_F_B,3B2,0B1,0I2,0W2\n"
                 "1F0,2F0,1F1,2F1,1F2,2B0,(2F2;1B0)OVERLAP_F_B,2B1,1B1,2B2,1B2");
}
END_TEST

static void assert_valid(const char *name, int32_t ranks, int32_t stages, int32_t microbatches)
{
    lks_error error;
    lks_schedule *schedule = generated(name, ranks, stages, microbatches), *result = NULL;
    if (lks_schedule_lower(schedule, &result, &error) != LKS_OK)
        ck_abort_msg("%s %d x %d x %d: %s", name, ranks, stages, microbatches, error.message);
    ck_assert(lks_schedule_ranks(result) == ranks &&
              lks_schedule_stages(result) == ranks * stages &&
              lks_schedule_microbatches(result) == microbatches);
    lks_schedule_free(schedule);
    lks_schedule_free(result);
}

/* SCH-6 */
START_TEST(every_schedule_is_valid_for_any_ranks_and_microbatches)
{
    const char *name = lks_schedule_name((size_t)_i);
    const bool looped = strstr(name, "Looped") || strstr(name, "Interleaved");
    const int32_t usual = lks_schedule_usual_stages(name), most_ranks = long_run() ? 20 : 7;
    for (int32_t ranks = 1; ranks <= most_ranks; ranks++) {
        for (int32_t stages = looped ? 1 : usual; stages <= (looped ? 5 : usual); stages++) {
            for (int32_t microbatches = 1; microbatches <= 4 * ranks + 3; microbatches++)
                assert_valid(name, ranks, stages, microbatches);
        }
    }
    assert_valid(name, 130, usual, 3);
}
END_TEST

/* SCH-6 */
START_TEST(names_have_any_case_and_stages_are_placed_in_a_loop_or_a_v)
{
    ck_assert_ptr_null(lks_schedule_name(7));
    ck_assert_int_eq(lks_schedule_usual_stages("gpipe"), 1);
    ck_assert_int_eq(lks_schedule_usual_stages("LOOPEDBFS"), 2);
    ck_assert_int_eq(lks_schedule_usual_stages("pipe.csv"), 0);
    lks_schedule *loop = generated("interleaved1f1b", 3, 0, 3),
                 *v = generated("dualpipev", 3, 0, 6);
    for (int32_t stage = 0; stage < 6; stage++) {
        ck_assert_int_eq(lks_schedule_stage_rank(loop, stage), stage % 3);
        ck_assert_int_eq(lks_schedule_stage_rank(v, stage), stage < 3 ? stage : 5 - stage);
    }
    lks_schedule_free(loop);
    lks_schedule_free(v);
}
END_TEST

/* SCH-6 */
START_TEST(impossible_requests_are_refused_with_a_remedy)
{
    static const struct {
        const char *name;
        int32_t ranks, stages, microbatches;
        const char *message;
    } cases[] = {
        {"2F2B", 2, 1, 2, "\"2F2B\"; use one of GPipe, 1F1B, LoopedBFS"},
        {"1F1B", 2, 2, 2, "1F1B has 1 stage a rank, not 2; LoopedBFS"},
        {"DualPipeV", 2, 3, 8, "DualPipeV has 2 stages a rank, not 3"},
        {"GPipe", 0, 1, 2, "1 to 4096 ranks, not 0"},
        {"GPipe", 4097, 1, 2, "1 to 4096 ranks, not 4097"},
        {"LoopedBFS", 2, -1, 2, "at least 1 stage"},
        {"GPipe", 2, 1, 0, "at least 1 microbatch"},
        {"GPipe", 1, 1, (1 << 22) + 1, "more than 4194304"},
        {"LoopedBFS", 4096, INT32_MAX, INT32_MAX, "use fewer"},
    };
    lks_error error;
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        lks_schedule *schedule = NULL;
        ASSERT_FAILS(lks_schedule_generate(cases[i].name, cases[i].ranks, cases[i].stages,
                                           cases[i].microbatches, &schedule, &error),
                     LKS_BAD_INPUT, cases[i].message);
        ck_assert_ptr_null(schedule);
    }
}
END_TEST

static lks_status generate_and_lower_twice(void *context, lks_error *error)
{
    (void)context;
    lks_schedule *schedules[3] = {NULL};
    lks_status status = lks_schedule_generate("DualPipeV", 2, 2, 4, &schedules[0], error);
    for (int i = 0; i < 2 && status == LKS_OK; i++)
        status = lks_schedule_lower(schedules[i], &schedules[i + 1], error);
    for (int i = 0; i < 3; i++)
        lks_schedule_free(schedules[i]);
    return status;
}

START_TEST(running_out_of_memory_is_reported)
{
    fail_each_allocation(generate_and_lower_twice, NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, tables_equal_those_that_pytorch_prints);
    tcase_add_test(tests, pytorch_tables_verify_and_lowered_ones_stay_as_written);
    tcase_add_test(tests, one_forward_one_backward_takes_any_number_of_microbatches);
    tcase_add_test(tests, interleaved_rounds_may_be_uneven);
    tcase_add_test(tests, dualpipe_drops_the_microbatches_that_it_lacks);
    tcase_add_loop_test(tests, every_schedule_is_valid_for_any_ranks_and_microbatches, 0, 7);
    tcase_add_test(tests, names_have_any_case_and_stages_are_placed_in_a_loop_or_a_v);
    tcase_add_test(tests, impossible_requests_are_refused_with_a_remedy);
    tcase_add_test(tests, running_out_of_memory_is_reported);
}
