/* The cases of one job (CNF-31). */
#include "allocation.h"
#include "flawed.h"
#include "sizes.h"

#include <lockstep/llama.h>
#include <stdio.h>

#define DEMO "--model " LKS_SOURCE_DIR "/fixtures/models/gqa --batch 4 --seq-len 8"

typedef struct small_job {
    lks_model *model;
    lks_job *job;
} small_job;

/* One layer of width 8, with a feed-forward of the given width. */
static lks_conform_options with_job(lks_conform_options options, int intermediate, small_job *made)
{
    static const lks_input inputs[] = {{.name = LKS_INPUT_IDS, .type = LKS_I32, .width = 1},
                                       {.name = LKS_LABELS, .type = LKS_I32, .width = 1}};
    static const lks_batch batch = {sizeof batch, 2, 3, NULL, inputs, 2};
    static const lks_adamw adamw = {sizeof adamw, 1, 1e-3, 0.9, 0.999, 1e-8, 0.1, 1};
    lks_error error;
    char text[256];
    (void)snprintf(text, sizeof text,
                   "{\"hidden_size\": 8, \"intermediate_size\": %d, \"num_hidden_layers\": 1, "
                   "\"num_attention_heads\": 2, \"vocab_size\": 11}",
                   intermediate);
    scratch_text("config.json", text);
    lks_llama_config config = {.size = sizeof config};
    ASSERT_OK(lks_llama_config_read(scratch_path("config.json"), &config, &error));
    ASSERT_OK(lks_llama_create(&config, &made->model, &error));
    const lks_job_config layout = {.size = sizeof layout, .compute_type = LKS_F32};
    ASSERT_OK(lks_job_create(made->model, &layout, &made->job, &error));
    options.job = made->job;
    options.batch = &batch;
    options.adamw = &adamw;
    options.fixtures = NULL;
    return options;
}

static void free_job(small_job *made)
{
    lks_job_free(made->job);
    lks_model_free(made->model);
}

START_TEST(a_fault_at_one_models_size_fails_that_model_alone)
{
    small_job made = {0};
    lks_conform_options options =
        with_job(flawed_options(ZEROES_AT_WIDTH_1536, NULL), 1535 + _i, &made);
    options.in_process = !_i;
    lks_report *report = must_report(options);
    ck_assert_uint_eq(report->total.count[LKS_WRONG], (size_t)_i);
    ck_assert(report->total.conformant == !_i && !report->complete);
    assert_holds(report->proves, "of one job");
    if (_i)
        assert_holds(
            assert_first(report, LKS_WRONG, "model/swiglu/2x3x1536-f32", "y[0, 0, 2] is")->replay,
            "--numerics exact --filter model/swiglu/2x3x1536-f32");
    lks_report_free(report);
    free_job(&made);
}
END_TEST

START_TEST(a_port_that_lacks_the_jobs_type_passes_nothing)
{
    lks_error error;
    small_job made = {0};
    lks_conform_options options = with_job(flawed_options(IS_BF16_ONLY, NULL), 4, &made);
    lks_report *report = must_report(options);
    ck_assert(report->result_count > 20 && !report->total.conformant);
    ck_assert_uint_eq(report->total.count[LKS_NOT_APPLICABLE], report->result_count);
    lks_report_free(report);
    options.adamw = NULL;
    ASSERT_FAILS(lks_conform_run(&options, &report, &error), LKS_BAD_INPUT, "`adamw`");
    free_job(&made);
}
END_TEST

static lks_status list(void *options, lks_error *error)
{
    lks_report *report = NULL;
    const lks_status status = lks_conform_list(options, &report, error);
    lks_report_free(report);
    return status;
}

/* The engine's own allocations are many, and have their own tests. */
START_TEST(memory_may_run_out_while_a_job_is_recorded)
{
    small_job made = {0};
    lks_conform_options options = with_job(options_for(NULL), 4, &made);
    options.in_process = true;
    bool failed = true;
    for (long passing = 0; failed; passing += 1 + (long_run() ? 0 : passing / 16)) {
        lks_error error;
        fail_allocation_after(passing);
        const lks_status status = list(&options, &error);
        failed = allocation_failed();
        fail_allocation_after(-1);
        ck_assert_msg(status == LKS_OK || (failed && status == LKS_NO_MEMORY), "%ld: %d: %s",
                      passing, status, error.message);
    }
    free_job(&made);
}
END_TEST

static const char *const layouts[][2] = {
    {"--pp 2 --dp 2 --clip 1 --transport processes --max-ranks 4",
     "model/collectives/reduce_scatter-ranks2-i64-"},
    {"--pp 2 --schedule DualPipeV --numerics fast --dtype bf16", "model/transfers/send-bf16-"},
    {"--offload block --device-memory 1GiB --replicas 2 --numerics fast",
     "model/copies/locked_to_device-f32-"}};

START_TEST(the_cpu_port_passes_a_job_in_any_layout)
{
    const outcome result = run_lockstep("conform " DEMO " %s --json --junit r.xml", layouts[_i][0]);
    ck_assert_msg(result.status == 0, "%s%.1500s", result.err, strstr(result.out, "\"failed\","));
    assert_holds(result.out, layouts[_i][1]);
    assert_holds(result.out, "\"skipped\": 0, \"not_applicable\": 0, \"complete\": false");
    assert_holds(file_contents(scratch_path("r.xml"), NULL), "<testsuite name=\"model.");
}
END_TEST

START_TEST(a_real_models_cases_are_listed_and_need_a_device_that_holds_them)
{
    const char *job = "conform --model " LKS_SOURCE_DIR "/fixtures/models/llama3-8b --seq-len 8192 "
                      "--dtype bf16 --numerics fast --data none.txt --batch 128 --dp 128";
    const char *head = "model/linear/1x8192x14336-4096x14336-1x8192x4096-bf16";
    outcome result = run_lockstep("%s --list", job);
    assert_holds(result.out, head);
    assert_holds(result.out, "model/collectives/all_gather-ranks64-bf16-");
    result = run_lockstep("%s --filter %s --port-option device_bytes=100000000", job, head);
    ck_assert_int_eq(result.status, 1);
    assert_holds(result.out, "Too large for the device:\n  model/linear/");
    assert_holds(result.out, "0 passed, 0 failed, 1 skipped");
}
END_TEST

START_TEST(a_replay_command_keeps_the_jobs_flags)
{
    const char *flags = DEMO " --dp 2 --port-option device_bytes=0 --port text.so";
    scratch_text("text.so", "not a library");
    const outcome result = run_lockstep("conform %s --filter model/adamw --html r.html", flags);
    assert_holds(result.out, " --dp 2 --port-option device_bytes=0 --port text.so --numerics exact "
                             "--filter model/adamw/");
}
END_TEST

START_TEST(flags_that_make_no_job_are_refused)
{
    static const char *const commands[][2] = {
        {DEMO " --quick", "leave out --results, --spec and --quick"},
        {DEMO " --fixtures .", "leave out --fixtures"},
        {DEMO " --port nowhere.so --list", "there is no port"},
        {DEMO " --pin all", "--pin needs --offload"},
        {"--model=nowhere", "nowhere"},
        {"--pp 2", "no flag --pp"}};
    for (size_t i = 0; i < LKS_COUNT(commands); i++)
        assert_refused(run_lockstep("conform %s", commands[i][0]), commands[i][1]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_fault_at_one_models_size_fails_that_model_alone, 0, 2);
    tcase_add_test(tests, a_port_that_lacks_the_jobs_type_passes_nothing);
    tcase_add_test(tests, memory_may_run_out_while_a_job_is_recorded);
    tcase_add_loop_test(tests, the_cpu_port_passes_a_job_in_any_layout, 0, LKS_COUNT(layouts));
    tcase_add_test(tests, a_real_models_cases_are_listed_and_need_a_device_that_holds_them);
    tcase_add_test(tests, a_replay_command_keeps_the_jobs_flags);
    tcase_add_test(tests, flags_that_make_no_job_are_refused);
}
