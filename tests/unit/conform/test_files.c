/* Exports, and the results that other programs make of them. */
#include "allocation.h"
#include "arrays.h"
#include "flawed.h"
#include "sizes.h"

#include <lockstep/llama.h>
#include <lockstep/safetensors.h>
#include <math.h>
#include <stdio.h>

#define ADD "numerics/add/2x3x37-f32-ordinary"
#define LINEAR "numerics/linear/3x5x19x11-f32-ordinary"
#define SQUARES "numerics/sum_squares/2x3x37-f32-ordinary"
#define SUM "port/collectives/all_reduce-ranks3-f32-257-ordinary"
#define RUN "training/features/plain"
#define TABLE "schedules/tables/gpipe-p2-v1-m2"
#define TIMING "schedules/timing/gpipe-p2-v1-m2"
#define SHAPES "shapes/parameters/grouped-unbiased-tied"
#define HEAD "{\"format\": 1, \"spec\": \"" LKS_SPEC_VERSION "\""

/* The options then judge the export's own expected results. */
static lks_conform_options export_some(const char *names)
{
    lks_error error;
    size_t count = 0;
    lks_conform_options options = options_for(NULL);
    options.fixtures = some_fixtures(names);
    ASSERT_OK(lks_fixtures_export(&options, scratch_path("out"), &count, &error));
    options.results = scratch_path("out/expected");
    return options;
}

static void assert_judged(lks_conform_options options, const char *failure)
{
    lks_report *report = must_report(options);
    if (failure)
        assert_first(report, LKS_WRONG, "", failure);
    ck_assert_msg(report->total.conformant == !failure, "%s", report->results[0].message);
    lks_report_free(report);
}

static void read_floats(const char *path, const char *name, float *values, int64_t count)
{
    lks_error error;
    lks_safetensors *file = NULL;
    ASSERT_OK(lks_safetensors_open(scratch_path(path), &file, &error));
    const lks_stored_tensor *tensor = lks_safetensors_find(file, name);
    ck_assert_msg(tensor && tensor->elements == count, "%s", name);
    ASSERT_OK(lks_safetensors_read(tensor, 0, count, values, &error));
    lks_safetensors_close(file);
}

/* CNF-19, CNF-20, CNF-8: a program that knows only the formats, with ref/io's reader and writer. */
START_TEST(another_program_can_run_an_exported_case)
{
    enum { COUNT = 2 * 3 * 37 };
    lks_error error;
    lks_conform_options options = export_some(ADD);
    const char *listing = file_contents(scratch_path("out/cases.jsonl"), NULL);
    assert_holds(listing, "\"inputs\":\"inputs/exact/" ADD ".safetensors\"");
    assert_holds(listing, "\"result\":\"fast/" ADD ".safetensors\"");
    float a[COUNT], b[COUNT];
    read_floats("out/inputs/exact/" ADD ".safetensors", "a", a, COUNT);
    read_floats("out/inputs/exact/" ADD ".safetensors", "b", b, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        a[i] += b[i];
    ck_assert_int_eq(run_shell("mkdir -p mine/exact/numerics/add").status, 0);
    const lks_stored_tensor y = {.name = "y", .rank = 3, .shape = {2, 3, 37}};
    lks_safetensors_writer *writer = NULL;
    ASSERT_OK(lks_safetensors_create(scratch_path("mine/exact/" ADD ".safetensors"), &y, 1, &writer,
                                     &error));
    ASSERT_OK(lks_safetensors_write(writer, a, COUNT, &error));
    ASSERT_OK(lks_safetensors_commit(writer, &error));
    lks_safetensors_writer_free(writer);
    options.results = scratch_path("mine");
    assert_judged(options, "the result is missing"); /* it has claimed fast numerics too */
    scratch_text("mine/results.json", HEAD ", \"profiles\": [\"exact\"]}");
    assert_judged(options, NULL);
    options.results = scratch_path("out"); /* an export is no result */
    assert_judged(options, "the result is missing");
}
END_TEST

/* CNF-12, CNF-19 */
START_TEST(a_training_case_exports_a_config_and_its_initial_weights)
{
    lks_error error;
    assert_judged(export_some(RUN " training/features/bf16 initialisation/weights/bf16-dp3"), NULL);
    float weights[21 * 12];
    read_floats("out/inputs/fast/" RUN ".safetensors", "weight/lm_head.weight", weights,
                LKS_COUNT(weights));
    ck_assert(weights[0] != weights[1]);
    json_t *line = json_loads(file_contents(scratch_path("out/cases.jsonl"), NULL),
                              JSON_DISABLE_EOF_CHECK, NULL);
    ck_assert_int_eq(
        json_dump_file(json_object_get(line, "config"), scratch_path("config.json"), 0), 0);
    json_decref(line);
    lks_llama_config config = {.size = sizeof config};
    ASSERT_OK(lks_llama_config_read(scratch_path("config.json"), &config, &error));
    ck_assert(config.vocab_size == 21 && config.rope_theta == 100);
}
END_TEST

/* Element 0 of one expected tensor is multiplied by 1 + `change`. */
static const struct {
    const char *name, *profile, *tensor;
    float change;
    const char *failure;
} changes[] = {
    {LINEAR, "exact", "y", 1.2e-7F, "y[0, 0, 0] is 0x"},
    {LINEAR, "fast", "y", 1e-6F, NULL},
    {LINEAR, "fast", "y", 1e-2F, "NUM-45 allows"},
    {LINEAR, "fast", "y", NAN, "(nan)"},
    {ADD, "fast", "y", 1.2e-7F, "ulp"},
    {SQUARES, "fast", "total", 1e-6F, NULL},
    {SQUARES, "fast", "total", 1e-4F, "total[0] is"},
    {RUN, "fast", "step2/loss", 2e-6F, NULL},
    {RUN, "fast", "step2/loss", 2e-5F, "step2/loss[0]"},
    {RUN, "fast", "step2/gradient/model.norm.weight", 1e-6F, NULL},
    {RUN, "fast", "step1/gradient/model.norm.weight", 0.5F, "relative error"},
    {RUN, "fast", "weight/model.norm.weight", 1e-2F, "weight/model.norm.weight[0]"},
    {"training/features/bf16", "fast", "step1/loss", 2e-3F, NULL},
    {"training/features/bf16", "fast", "step1/grad_norm", 1e-2F, "the step's gradients have"},
    {"training/features/bf16", "fast", "step1/loss", 1e-2F, "step1/loss"},
    {"initialisation/weights/plain-dp3", "fast", "weight/lm_head.weight", 1.2e-7F, "ulp"},
    {"port/collectives/reduce_scatter-ranks3-f32-257-ordinary", "any", "to1", 1e-6F, NULL},
    {SUM, "any", "to1", 1e-6F, "must get the same bits"},
    {"port/collectives/all_reduce-ranks2-f32-257-ordinary", "any", "to0", 1e-6F, "ulps apart"},
};

/* CNF-5, CNF-6, CNF-7, CNF-10 */
START_TEST(a_result_is_held_to_its_bits_or_its_tolerance)
{
    lks_error error;
    lks_conform_options options = export_some(changes[_i].name);
    lks_fault fault = {0};
    lks_pool pool = {.fault = &fault};
    lks_arrays arrays = {0};
    const char *path = lks_pool_print(&pool, "%s/%s/%s.safetensors", options.results,
                                      changes[_i].profile, changes[_i].name);
    ASSERT_OK(lks_arrays_read(&pool, &arrays, path, &error));
    float *first = lks_array_find(&arrays, changes[_i].tensor)->data;
    *first *= 1 + changes[_i].change;
    ASSERT_OK(lks_arrays_write(&pool, &arrays, path, &error));
    lks_pool_free(&pool);
    assert_judged(options, changes[_i].failure);
}
END_TEST

/* CNF-20 */
START_TEST(a_damaged_tensor_file_fails_its_case)
{
    static const char *const damages[][2] = {
        {"truncate -s 5", "cut short"},
        {"truncate -s 20", "cut short"},
        {"truncate -s -1", "y: its data_offsets"},
        {"sed -i 's/\"y\"/\"z\"/'", "no tensor y"},
        {"sed -i 's/F32/I32/'", "y is i32[2, 3, 37], expected f32[2, 3, 37]"},
        {"sed -i 's/F32/F16/'", "not one of F32|BF16"},
        {"sed -i 's/2,3,37/3,2,37/'", "y is f32[3, 2, 37]"},
        {"sed -i 's/2,3,37/2,3,36/'", "do not fit its shape"},
        {"sed -i 's/{\"y/[\"y/'", "not valid JSON"}};
    for (size_t i = 0; i < LKS_COUNT(damages); i++) {
        const lks_conform_options options = export_some(ADD);
        ck_assert_int_eq(
            run_shell("%s out/expected/exact/" ADD ".safetensors", damages[i][0]).status, 0);
        assert_judged(options, damages[i][1]);
    }
}
END_TEST

/* CNF-13, CNF-14, CNF-5 */
START_TEST(a_document_is_judged_by_its_values)
{
    static const char *const edits[][3] = {
        {TIMING, "s/:29,/: 29.0, \"note\": \"mine\",\\n/", NULL},
        {TIMING, "s/:29,/:8,/", "makespan is 8, expected 29"},
        {TIMING, "s/\"makespan\":29,//", "makespan is missing"},
        {TABLE, "s/1F1/1F2/", "rows[1][1] is \"1F2\", expected \"1F1\""},
        {TABLE, "s/]]/,\"1F0\"]]/", "expected nothing"},
        {TABLE, "s/\\[\\[.*]]/7/", "rows is 7"},
        {TABLE, "s/}//", "not valid JSON"},
        {SHAPES, "s/{\"model/{\"lm_head.weight\":[21,12],\"model/", "shapes is {\"lm_head"}};
    for (size_t i = 0; i < LKS_COUNT(edits); i++) {
        const lks_conform_options options = export_some(edits[i][0]);
        ck_assert_int_eq(
            run_shell(
                "sed -i.old '%s' out/expected/any/%s.json && ! cmp -s out/expected/any/%s.json*",
                edits[i][1], edits[i][0], edits[i][0])
                .status,
            0);
        assert_judged(options, edits[i][2]);
    }
}
END_TEST

/* CNF-20, CNF-17 */
START_TEST(results_declare_what_they_claim)
{
    lks_error error;
    lks_conform_options options = options_for("*/gpipe-p2-v1-m5");
    size_t count = 0;
    options.quick = true;
    ASSERT_OK(lks_fixtures_export(&options, scratch_path("out"), &count, &error));
    ck_assert_uint_eq(count, 3);
    options.results = scratch_path("out/expected");
    scratch_text("out/expected/results.json",
                 HEAD ", \"name\": \"mine\", \"device\": \"chip\", \"dtypes\": [\"f32\"], "
                      "\"chapters\": [\"numerics\", \"schedules/tables\"]}");
    lks_report *report = must_report(options);
    ck_assert(report->total.count[LKS_PASSED] == 1 && report->total.count[LKS_NOT_APPLICABLE] == 2);
    ck_assert(strcmp(report->port, "mine") == 0 && strcmp(report->device, "chip") == 0);
    assert_holds(report->proves, "that it declares: numerics, schedules/tables.");
    lks_report_free(report);
    static const char *const refused[][2] = {
        {HEAD ", \"chapters\": [\"numeric\"]}", "chapters lists \"numeric\""},
        {HEAD ", \"chapters\": [1]}", "chapters lists 1"},
        {HEAD ", \"profiles\": \"fast\"}", "profiles is \"fast\", not a list"},
        {HEAD ", \"dtypes\": [\"f16\"]}", "dtypes lists"},
        {"{\"format\": 1, \"spec\": \"0.0\"}", "it needs \"format\": 1"},
        {"{}", "results.json: it needs"},
        {"{", "not valid JSON"}};
    options.filters.patterns = (const char *[]){TABLE};
    for (size_t i = 0; i < LKS_COUNT(refused); i++) {
        scratch_text("out/expected/results.json", refused[i][0]);
        ASSERT_FAILS(lks_conform_run(&options, &report, &error), LKS_BAD_INPUT, refused[i][1]);
    }
    options.results = scratch_path("nowhere");
    ASSERT_FAILS(lks_conform_run(&options, &report, &error), LKS_BAD_INPUT, "no folder of results");
}
END_TEST

/* CNF-19 */
START_TEST(an_export_spoils_no_other_folder)
{
    lks_error error;
    size_t count = 0;
    lks_conform_options options = options_for(TABLE);
    ck_assert_int_eq(run_shell("mkdir empty used && touch used/notes file").status, 0);
    for (int again = 0; again < 2; again++)
        ASSERT_OK(lks_fixtures_export(&options, scratch_path("empty"), &count, &error));
    ASSERT_FAILS(lks_fixtures_export(&options, scratch_path("used"), &count, &error), LKS_BAD_INPUT,
                 "name a new one");
    ASSERT_FAILS(lks_fixtures_export(&options, scratch_path("file"), &count, &error), LKS_BAD_INPUT,
                 "name a new one");
    ASSERT_FAILS(lks_fixtures_export(&options, "", &count, &error), LKS_BAD_INPUT, "needs a name");
    ASSERT_FAILS(lks_fixtures_export(&options, scratch_path("file/a/b"), &count, &error),
                 LKS_IO_ERROR, "cannot make the folder");
    ck_assert_int_eq(run_shell("cd empty && rm export.json && mkdir export.json").status, 0);
    ASSERT_FAILS(lks_fixtures_export(&options, scratch_path("empty"), &count, &error), LKS_IO_ERROR,
                 "cannot write");
    options = options_for("nothing");
    ASSERT_FAILS(lks_fixtures_export(&options, scratch_path("new"), &count, &error), LKS_BAD_INPUT,
                 "no case is selected");
    ck_assert_str_eq(run_shell("ls used; ls -d new").out, "notes\n");
    options = options_for(NULL);
    options.fixtures =
        own_fixtures("{'name':'a','profiles':['any'],'kind':'schedule','schedule':'none'}");
    ASSERT_FAILS(lks_fixtures_export(&options, scratch_path("new"), &count, &error), LKS_BAD_INPUT,
                 "a: the reference cannot run");
}
END_TEST

static lks_status export_and_judge(void *context, lks_error *error)
{
    size_t count = 0;
    lks_report *report = NULL;
    LKS_TRY(lks_fixtures_export(context, scratch_path("out"), &count, error));
    LKS_TRY(lks_conform_run(context, &report, error));
    const bool conformant = report->total.conformant;
    lks_report_free(report);
    return conformant ? LKS_OK : lks_fail_memory(error);
}

START_TEST(each_allocation_may_fail)
{
    lks_conform_options options =
        export_some(_i ? "schedules/verdicts/overlap" : "numerics/add/1x1x1-f32-tiny");
    fail_each_allocation(export_and_judge, &options);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, another_program_can_run_an_exported_case);
    tcase_add_test(tests, a_training_case_exports_a_config_and_its_initial_weights);
    tcase_add_loop_test(tests, a_result_is_held_to_its_bits_or_its_tolerance, 0,
                        LKS_COUNT(changes));
    tcase_add_test(tests, a_damaged_tensor_file_fails_its_case);
    tcase_add_test(tests, a_document_is_judged_by_its_values);
    tcase_add_test(tests, results_declare_what_they_claim);
    tcase_add_test(tests, an_export_spoils_no_other_folder);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, 2);
}
