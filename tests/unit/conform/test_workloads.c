/* Workloads and repeated training runs: what they accept, and what they say of a port that is
 * wrong. tests/faulty has the defects that only the committed, large cases find. */
#include "allocation.h"
#include "flawed.h"
#include "kinds/patterns.h"
#include "sizes.h"
#include "suite.h"

#include <lockstep/scalar.h>
#include <stdio.h>

static lks_error error;
static lks_port_table right, changed;

/* The CPU port's calls, for a test to change. */
static void reset_port(void)
{
    lks_port *cpu = NULL;
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    right = changed = *lks_port_functions(cpu);
    lks_port_close(cpu);
}

/* The case's keys, with ' for ". */
static json_t *describe(const char *kind, const char *keys)
{
    char text[2048];
    (void)snprintf(text, sizeof text, "{'name':'a/b/c','profiles':['any'],'kind':'%s',%s}", kind,
                   keys);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    json_t *description = json_loads(text, 0, NULL);
    ck_assert_msg(description, "%s", text);
    return description;
}

static lks_status run_described(void *description, lks_error *cause)
{
    lks_case what;
    lks_port *port = NULL;
    LKS_TRY(lks_case_read(description, &what, cause));
    LKS_TRY(lks_port_open_table(&changed, NULL, &port, cause));
    lks_target target = {.port = port};
    lks_trial trial;
    lks_trial_start(&trial, &what, LKS_FAST);
    const lks_status status = lks_trial_run(&trial, &target, NULL, cause);
    lks_trial_free(&trial);
    lks_port_close(port);
    return status;
}

static lks_status run_case(const char *kind, const char *keys)
{
    json_t *description = describe(kind, keys);
    const lks_status status = run_described(description, &error);
    json_decref(description);
    return status;
}

#define TWO_TENSORS "'tensors':[{'count':4,'times':2}],"
#define SAMPLED "'ranks':2,'sampled':true,'tensors':[{'count':400000},{'count':200000}"
#define ON_TWO_RANKS                                                                               \
    "'ranks':2,'tensors':[{'count':6},{'count':3},{'count':6}],'steps':["                          \
    "{'do':'reduce_scatter','to':1},{'do':'all_gather','from':1,'to':2},"                          \
    "{'do':'transfer','messages':[{'from':2,'distance':1}]}"

static const char *const right_workloads[] = {
    ON_TWO_RANKS "]",
    ON_TWO_RANKS ",{'do':'fill'},{'do':'touch'},{'do':'reduce_scatter','to':1},"
                 "{'do':'all_gather','from':1,'to':2}]",
    "'ranks':3,'communicators':[[[0,2],[1]],[]],'tensors':[{'type':'i32','count':5,'at':4},"
    "{'type':'i64','count':6,'rows':2,'times':4}],'steps':[{'do':'all_reduce'},"
    "{'do':'all_reduce','communicator':1,'from':1,'to':2},"
    "{'do':'transfer','messages':[{'from':[1,2],'to':[3,2],'receiver':1,'times':2}]}]",
    "'streams':2,'events':2,'tensors':[{'memory':'locked','count':3},{'count':3},"
    "{'count':3,'at':600,'follows':true},{'memory':'pageable','type':'u8','count':12}],'steps':["
    "{'do':'hold'},{'do':'fill','bound':9},{'do':'fill','to':2,'bound':0},{'do':'copy','to':1},"
    "{'do':'add','from':1,'to':2},{'do':'repeat','last':1,'times':5},{'do':'host','to':3},"
    "{'do':'record'},{'do':'wait','stream':1},{'do':'check','from':2,'stream':1},{'do':'pending'},"
    "{'do':'release'},{'do':'reach'},{'do':'reallocate'},{'do':'reallocate','more':4096}]",
    "'tensors':[{'count':140001,'values':'bits','at':12,'times':2},{'count':0}],"
    "'steps':[{'do':'copy','to':1}]",
    "'ranks':2,'sampled':true,'tensors':[{'count':80002},{'count':40001},{'count':50000}],"
    "'steps':[{'do':'reduce_scatter','to':1}]",
    "'ranks':2,'tensors':[{'count':8},{'count':4},{'count':8,'times':4}],'steps':["
    "{'do':'hold','rank':1},{'do':'reduce_scatter','to':1,'part':2},{'do':'check','from':1},{'do':'"
    "fill','to':1},"
    "{'do':'all_gather','from':1,'to':2,'part':4},{'do':'add','to':3,'part':2},{'do':'copy','to':4,"
    "'part':8},"
    "{'do':'transfer','part':2,'messages':[{'to':5,'distance':1}]},{'do':'linger','rank':1,'"
    "milliseconds':3}]"};

/* CNF-40, CNF-42 */
START_TEST(a_right_port_passes)
{
    ASSERT_OK(run_case("workload", right_workloads[_i]));
}
END_TEST

static const char *const bad_workloads[][2] = {
    {TWO_TENSORS "'steps':[]", "needs a step"},
    {TWO_TENSORS "'steps':[{'do':'copy','to':2}]", "to is 2, but the case has 2"},
    {TWO_TENSORS "'steps':[{'do':'wait','stream':[0,0]}]", "stream is [0"},
    {TWO_TENSORS "'steps':[{'do':'repeat','last':1}]", "last is 1"},
    {TWO_TENSORS "'communicators':[[[0,1]]],'steps':[{}]", "lists rank 1"},
    {"'tensors':[{'follows':true}]", "tensor 0 must follow"},
    {"'tensors':[{'count':1},{'at':512,'follows':true}]", "by at least 512 bytes"},
    {"'tensors':[{'count':5,'rows':2}]", "rows must divide"},
    {"'tensors':[{'count':4},{'count':5}],'steps':[{'do':'copy','to':1}]", "1 times the bytes"},
    {"'ranks':2," TWO_TENSORS "'steps':[{'do':'all_gather','to':1}]", "2 times the bytes"},
    {"'tensors':[{'count':4,'values':'bits'}],'steps':[{'do':'all_reduce'}]", "like patterns"},
    {ON_TWO_RANKS ",{'do':'all_reduce'}]", "like patterns"},
    {TWO_TENSORS "'steps':[{'do':'all_gather','to':1},{'do':'all_gather','from':1}]",
     "gathered again"},
    {TWO_TENSORS "'steps':[{'do':'add','to':1},{'do':'add','from':1},"
                 "{'do':'repeat','last':2,'times':99}]",
     "may round"},
    {"'tensors':[{'count':4,'values':'units'}],'steps':[]", "only a tensor of i64 has units"},
    {TWO_TENSORS "'steps':[{'do':'reallocate','more':4}]", "more is a multiple of 8"},
    {TWO_TENSORS "'steps':[{'do':'copy','to':1,'part':3}]", "have equal parts"},
    {TWO_TENSORS "'steps':[{'do':'copy','to':1,'part':2},{'do':'repeat','last':1,'times':2}]",
     "hold one pattern"},
    {TWO_TENSORS "'steps':[{'do':'copy','to':1,'part':2},{'do':'copy','from':1,'part':2}]",
     "only of one pattern"},
    {SAMPLED ",{'count':5}],'steps':[{'do':'reduce_scatter','to':1}]",
     "tensor 1 must be the smallest"},
    {SAMPLED ",{'count':5}],'steps':[{'do':'all_gather','from':1}]",
     "tensor 1 must be the smallest"},
    {ON_TWO_RANKS ",{'do':'touch'}]", "to be touched, tensor 0 must hold one pattern"},
    {SAMPLED "],'steps':[{'do':'touch'}]", "and not be sampled"},
    {SAMPLED "],'steps':[{'do':'all_gather','from':1,'part':2}]", "and move whole"}};

START_TEST(a_bad_workload_is_refused)
{
    ASSERT_FAILS(run_case("workload", bad_workloads[_i][0]), LKS_BAD_INPUT, bad_workloads[_i][1]);
}
END_TEST

/* CNF-41: with terms that reach the limit, every order of a float sum gives the pattern's bits. */
START_TEST(float_patterns_sum_exactly_and_have_training_s_values)
{
    enum { COUNT = 4096 };
    const int64_t multipliers[] = {32767, -20001, 12768, 25534};
    float terms[LKS_COUNT(multipliers)][COUNT];
    for (size_t i = 0; i < LKS_COUNT(multipliers); i++) {
        const lks_patterned contents = {.whole = {LKS_F32, (uint64_t)multipliers[i], .first = 12}};
        lks_patterned_bytes(&contents, sizeof terms[i], 0, 0, sizeof terms[i],
                            (unsigned char *)terms[i]);
    }
    int wrong = 0, small = 0, large = 0, precise = 0;
    for (size_t i = 0; i < COUNT; i++) {
        const float a = terms[0][i], b = terms[1][i], c = terms[2][i], sum = terms[3][i];
        wrong += (a + b) + c != sum || (a + c) + b != sum || (b + c) + a != sum;
        small += fabsf(a) < 1e-8F;
        large += fabsf(a) > 65504;
        precise += lks_float_bits(a) % 256 != 0;
    }
    ck_assert_int_eq(wrong, 0);
    ck_assert(small > COUNT / 20 && large > COUNT / 20 && precise > COUNT / 2);
}
END_TEST

/* CNF-41 */
START_TEST(integer_patterns_have_the_words_that_a_protocol_may_reserve)
{
    uint64_t words[600];
    const lks_patterned contents = {.whole = {_i ? LKS_I64 : LKS_I32, 0x1234567, .first = 80000}};
    lks_patterned_bytes(&contents, sizeof words, 0, 0, sizeof words, (unsigned char *)words);
    int zeros = 0, low_signs = 0, high_signs = 0;
    for (size_t i = 0; i < LKS_COUNT(words); i++) {
        zeros += words[i] == 0;
        low_signs += (uint32_t)words[i] == 0x80000000U;
        high_signs += words[i] == (uint64_t)1 << 63;
    }
    ck_assert(zeros == 4 && low_signs == 2 && high_signs == 2);
}
END_TEST

/* CNF-44: a script with a race of its own would refuse a right port. The sizes of a script differ,
 * but not its order, so a short test takes the small ones. */
START_TEST(the_committed_scripts_have_no_races)
{
    static const char *const sections[] = {"port/reuse", "port/large_ordering", "port/soak",
                                           "port/crossed/*-members[34]-stride1-*"};
    lks_conform_options options = options_for(sections[_i]);
    options.max_cost = long_run() ? 0 : _i == 3 ? 300000000 : 60000000;
    lks_suite *suite = NULL;
    lks_port *cpu = NULL, *validated = NULL;
    ASSERT_OK(lks_suite_open(&options, &suite, &error));
    ASSERT_OK(lks_suite_select(suite, &error));
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    ASSERT_OK(lks_layer_validate(cpu, &validated, &error));
    ck_assert_uint_gt(suite->cases.count, 0);
    for (size_t i = 0; i < suite->cases.count; i++) {
        lks_target target = {.port = validated};
        lks_trial trial;
        lks_trial_start(&trial, &suite->cases.at[i], LKS_EXACT);
        const lks_status status = lks_trial_run(&trial, &target, NULL, &error);
        ck_assert_msg(status == LKS_OK, "%s: %s", trial.what->name, error.message);
        lks_trial_free(&trial);
    }
    lks_port_close(validated);
    lks_port_close(cpu);
    lks_report_free(&suite->report);
}
END_TEST

/* ---- Ports that are wrong ---- */

static int64_t extra_elements;

/* Only a workload's own copies are of float32. */
static lks_status copy_another_count(lks_device *device, lks_stream *stream,
                                     const lks_operand *from, const lks_operand *to,
                                     lks_error *cause)
{
    lks_operand ends[] = {*from, *to};
    for (size_t i = 0; i < 2 && from->type == LKS_F32; i++)
        ends[i].shape[0] += extra_elements;
    return right.copy(device, stream, &ends[0], &ends[1], cause);
}

START_TEST(a_failure_names_the_step_and_the_element)
{
    changed.copy = copy_another_count;
    extra_elements = -1;
    ASSERT_FAILS(run_case("workload", TWO_TENSORS "'steps':[{'do':'copy','to':1},"
                                                  "{'do':'check','from':1}]"),
                 LKS_REJECTED, "step 1, run 1: element 3 of tensor 1, f32[4] at offset 0, has");
    extra_elements = 1;
    ASSERT_FAILS(run_case("workload", TWO_TENSORS "'steps':[{'do':'copy','to':1}]"), LKS_REJECTED,
                 "after the last step: wrote out of bounds, at byte 16 of tensor 1");
}
END_TEST

static lks_status call_twice(lks_device *device, lks_stream *stream, lks_host_function function,
                             void *context, const lks_operand *operands, uint32_t count,
                             lks_error *cause)
{
    LKS_TRY(right.host_call(device, stream, function, context, operands, count, cause));
    return right.host_call(device, stream, function, context, operands, count, cause);
}

START_TEST(a_host_function_runs_once)
{
    changed.host_call = call_twice;
    ASSERT_FAILS(run_case("workload", TWO_TENSORS "'steps':[{'do':'fill'}]"), LKS_REJECTED,
                 "ran 2 times");
}
END_TEST

static int buffers_left;

static lks_status allocate_few(lks_device *device, lks_memory memory, uint64_t bytes,
                               lks_buffer **buffer, lks_error *cause)
{
    if (memory == LKS_MEMORY_DEVICE && buffers_left-- <= 0)
        return lks_fail(cause, LKS_NO_MEMORY, "full");
    return right.allocate(device, memory, bytes, buffer, cause);
}

START_TEST(a_small_device_is_not_one_that_leaks)
{
    const char *keys = TWO_TENSORS "'steps':[{'do':'reallocate'}]";
    changed.allocate = allocate_few;
    buffers_left = 1;
    ASSERT_FAILS(run_case("workload", keys), LKS_NO_MEMORY, "full");
    buffers_left = 3;
    ASSERT_FAILS(run_case("workload", keys), LKS_REJECTED, "cannot be allocated again");
}
END_TEST

static lks_status want_scratch(const lks_port_state *port, const lks_launch *launch,
                               uint64_t *bytes, lks_error *cause)
{
    (void)port, (void)launch, (void)cause;
    *bytes = 100;
    return LKS_OK;
}

static lks_status need_scratch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                               lks_error *cause)
{
    if (launch->scratch.shape[0] < 100)
        return lks_fail(cause, LKS_BAD_INPUT, "too little scratch");
    return right.launch(device, stream, launch, cause);
}

START_TEST(a_launch_gets_its_scratch)
{
    changed.scratch_bytes = want_scratch;
    changed.launch = need_scratch;
    ASSERT_OK(run_case("workload", TWO_TENSORS "'steps':[{'do':'add','to':1}]"));
}
END_TEST

START_TEST(each_allocation_may_fail)
{
    json_t *description =
        describe("workload", TWO_TENSORS "'steps':[{'do':'all_gather','to':1},"
                                         "{'do':'transfer','messages':[{'to':1}]}]");
    fail_each_allocation(run_described, description);
    json_decref(description);
}
END_TEST

/* ---- Repeated training ---- */

static int updates, first_wrong_update;

static lks_status update_wrongly_later(lks_device *device, lks_stream *stream,
                                       const lks_launch *launch, lks_error *cause)
{
    lks_launch later = *launch;
    if (launch->op == LKS_OP_ADAMW && ++updates >= first_wrong_update)
        later.scalars.real[LKS_ADAMW_STEP_SIZE] *= 1.001F;
    return right.launch(device, stream, &later, cause);
}

static lks_status train_three_times(int first_wrong)
{
    changed.launch = update_wrongly_later;
    updates = 0;
    first_wrong_update = first_wrong;
    return run_case("repeated_training",
                    "'runs':3,'steps':2,'rows':2,'positions':3,'config':{'vocab_size':5,"
                    "'hidden_size':4,'intermediate_size':4,'num_hidden_layers':1,'head_dim':2,"
                    "'num_attention_heads':1,'num_key_value_heads':1,'max_position_embeddings':8,"
                    "'rms_norm_eps':1e-5,'initializer_range':0.2,"
                    "'rope_parameters':{'rope_theta':100.0}}");
}

/* CNF-43 */
START_TEST(every_run_must_have_the_bits_of_the_first)
{
    ASSERT_OK(train_three_times(INT32_MAX));
    const int each_step = updates / 6;
    ASSERT_FAILS(train_three_times(4 * each_step + 1), LKS_REJECTED,
                 "run 3, after 4 steps on this device: step 2 has the loss");
    ASSERT_FAILS(train_three_times(5 * each_step + 1), LKS_REJECTED, "the weights differ");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, reset_port, NULL);
    tcase_add_loop_test(tests, a_right_port_passes, 0, LKS_COUNT(right_workloads));
    tcase_add_loop_test(tests, a_bad_workload_is_refused, 0, LKS_COUNT(bad_workloads));
    tcase_add_loop_test(tests, integer_patterns_have_the_words_that_a_protocol_may_reserve, 0, 2);
    tcase_add_test(tests, float_patterns_sum_exactly_and_have_training_s_values);
    tcase_add_loop_test(tests, the_committed_scripts_have_no_races, 0, 4);
    tcase_add_test(tests, a_failure_names_the_step_and_the_element);
    tcase_add_test(tests, a_host_function_runs_once);
    tcase_add_test(tests, a_small_device_is_not_one_that_leaks);
    tcase_add_test(tests, a_launch_gets_its_scratch);
    tcase_add_test(tests, each_allocation_may_fail);
    tcase_add_test(tests, every_run_must_have_the_bits_of_the_first);
}
