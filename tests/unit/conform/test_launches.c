/* How a kernel case reaches a port: where its operands lie, and which launches come with it. */
#include "changed_port.h"
#include "cpu_device.h"
#include "cpu_port.h"
#include "diagnosis.h"
#include "harness.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <lockstep/scalar.h>
#include <lockstep/visible.h>
#include <unistd.h>

/* CNF-51 */
START_TEST(a_launch_waits_in_the_queue_before_others)
{
    const lks_conform_options options = changed_options(LINEAR("'queued':4,", "0"));
    expect_profiles(options, NULL, NULL);
    ck_assert_int_eq(port.launches, 12);
    port.does = SKIPS_THE_THIRD;
    expect_profiles(options, NULL, NULL);
    port.launches = 1;
    expect_profiles(options, "y[", "y[");
}
END_TEST

#define OFTEN(op, operands) CASE(op, "'times':6,'twice':true,'real':[1],", operands)
#define VECTOR(name, access) OPERAND(name, access, "f32", "'shape':[3]")

/* CNF-61 */
START_TEST(each_of_many_launches_is_judged)
{
    static const char *const lines[][2] = {
        {OFTEN("accumulate", VECTOR("x", "read") "," VECTOR("y", "accumulate")), "y[2, 0] is"},
        {OFTEN("random_normal", VECTOR("y", "write")), "y[2, 0] is"},
        {OFTEN("sum_squares", OPERAND("gradient", "read", "gradient", "'shape':[3]") "," OPERAND(
                                  "total", "accumulate", "total", "'mean':0")),
         "total[2, "}};
    const lks_conform_options options = changed_options(lines[_i][0]);
    expect_profiles(options, NULL, NULL);
    ck_assert_int_eq(port.launches, 12);
    port.does = SKIPS_THE_THIRD;
    expect_profiles(options, lines[_i][1], "launch 3: ");
}
END_TEST

/* CNF-52 */
START_TEST(a_fast_launch_repeats_bit_for_bit)
{
    const lks_conform_options options = changed_options(ACCUMULATE("'twice':true,"));
    expect_profiles(options, NULL, NULL);
    ck_assert_int_eq(port.launches, 3);
    port.does = SKIPS_THE_THIRD;
    expect_profiles(options, NULL, "y has other bits when the same launch runs again");
}
END_TEST

/* CNF-52 */
START_TEST(a_cheap_sum_runs_twice_unasked)
{
    expect_profiles(changed_options(LINEAR("'cost':33554432,", "0")), NULL, NULL);
    ck_assert_int_eq(port.launches, 3);
    expect_profiles(changed_options(LINEAR("'cost':33554433,", "0")), NULL, NULL);
    expect_profiles(changed_options(ACCUMULATE("'cost':9,")), NULL, NULL);
    ck_assert_int_eq(port.launches, 7);
}
END_TEST

static void add_first_byte(void *to, const void *from, uint64_t bytes)
{
    (void)bytes;
    *(unsigned char *)to += *(const unsigned char *)from;
}

/* PORT-26, for the host of a kernel case */
START_TEST(a_single_rank_sends_to_itself)
{
    lks_error error;
    lks_single_rank rank;
    lks_single_rank_start(&rank);
    const unsigned char sent[] = {1, 2, 4};
    unsigned char got[] = {8, 8, 8};
    lks_parcel parcels[] = {
        {0, 2, 1, NULL, &got[2], NULL},  {0, 1, 1, &sent[0], NULL, NULL},
        {0, 1, 1, NULL, &got[0], NULL},  {0, 1, 1, NULL, &got[1], add_first_byte},
        {0, 1, 1, &sent[1], NULL, NULL}, {0, 2, 1, &sent[2], NULL, NULL}};
    ASSERT_OK(rank.host.exchange(rank.host.context, parcels, 6, &error));
    ck_assert(got[0] == 1 && got[1] == 10 && got[2] == 4);
    ASSERT_FAILS(rank.host.exchange(rank.host.context, parcels, 5, &error), LKS_BAD_INPUT,
                 "both ends");
    parcels[5].bytes = 0;
    ASSERT_FAILS(rank.host.exchange(rank.host.context, parcels, 6, &error), LKS_BAD_INPUT,
                 "one size");
}
END_TEST

static lks_status decline_conversions(const lks_port_state *state, const lks_launch *given,
                                      uint64_t *bytes, lks_error *error)
{
    if (given->op == LKS_OP_CONVERT)
        return lks_fail(error, LKS_UNSUPPORTED, "declined");
    return lks_cpu_port()->scratch_bytes(state, given, bytes, error);
}

/* CNF-15 */
START_TEST(a_case_falls_back_only_with_its_own_operation)
{
    lks_port_table table = *lks_cpu_port();
    table.scratch_bytes = decline_conversions;
    expect_profiles(options_with(&table, ACCUMULATE("'reuse':'launch',")), NULL, NULL);
}
END_TEST

/* CNF-37 */
START_TEST(operands_lie_beyond_the_offset)
{
    expect_profiles(changed_options(LINEAR("'offset':50000000,", "0")), NULL, NULL);
    ck_assert_uint_ge(port.offset, 50000000);
}
END_TEST

static lks_error seen;

static lks_status note_operation(lks_device *device, lks_stream *stream, const lks_launch *given,
                                 lks_error *error)
{
    lks_error_append(&seen, " %s", lks_op_name(given->op));
    return lks_cpu_port()->launch(device, stream, given, error);
}

/* CNF-63 */
START_TEST(the_first_launch_may_be_another_operation)
{
    lks_port_table table = *lks_cpu_port();
    table.launch = note_operation;
    expect_profiles(options_with(&table, ACCUMULATE("'reuse':'copy','changed':'convert',")), NULL,
                    NULL);
    assert_holds(seen.message, " convert accumulate convert accumulate convert");
    const char *says = "linear";
    expect_profiles(options_with(&table, ACCUMULATE("'reuse':'copy','changed':'linear',")), says,
                    says);
}
END_TEST

#define STATE(name, access) OPERAND(name, access, "f32", "'shape':[3],'positive':true")

/* CNF-63 */
START_TEST(a_scalar_s_name_goes_before_an_operation_s)
{
    static const char line[] = CASE(
        "adamw", "'reuse':'copy','changed':'clip_factor','real':[1,1,0.1,0.9,0.1,1e-3,1,1e-8],",
        OPERAND("gradient", "read", "gradient", "'shape':[3]") "," STATE(
            "weight", "accumulate") "," STATE("first_moment",
                                              "accumulate") "," STATE("second_moment",
                                                                      "accumulate"));
    expect_profiles(changed_options(line), NULL, NULL);
}
END_TEST

/* CNF-79 */
START_TEST(a_run_s_offset_serves_the_cases_that_have_no_place)
{
    static const char *const lines[] = {LINEAR("", "0"), LINEAR("'offset':5000,", "0"),
                                        LINEAR("'apart':5000,", "0"), LINEAR("'alone':true,", "0")};
    lks_conform_options options = changed_options(lines[_i]);
    options.offset = 70000000;
    lks_report *report = must_report(options);
    ck_assert(report->total.conformant);
    ck_assert_int_eq(port.offset >= 70000000, _i == 0);
    assert_holds(report->proves, "at least 70000000 bytes into their buffer");
    lks_report_free(report);
    lks_error error;
    options.offset = UINT64_MAX;
    ck_assert_int_eq(lks_conform_run(&options, &report, &error), LKS_BAD_INPUT);
    assert_holds(error.message, "at most 2^40");
}
END_TEST

#define BESIDE(kind) LINEAR("'ranks':2,'twice':true,'beside':{'do':'" kind "','count':5003},", "0")

static lks_status lose_rank_1_s_end(lks_device *device, lks_stream *stream, lks_communicator *pair,
                                    lks_collective kind, const lks_operand *from,
                                    const lks_operand *to, lks_error *error)
{
    LKS_TRY(lks_cpu_collective(device, stream, pair, kind, from, to, error));
    const lks_operand first = element_of(to, LKS_READ, 0), last = element_of(to, LKS_WRITE, 5002);
    return pair->place == 1 ? lks_cpu_copy(device, stream, &first, &last, error) : LKS_OK;
}

/* CNF-78 */
START_TEST(a_launch_and_the_message_beside_it_are_both_judged)
{
    static const char *const lines[] = {BESIDE("transfer"), BESIDE("all_gather"),
                                        BESIDE("reduce_scatter"), BESIDE("all_reduce")};
    const lks_conform_options options = changed_options(lines[_i]);
    expect_profiles(options, NULL, NULL);
    port.does = SPOILS;
    expect_profiles(options, "y[", "y[");
    lks_port_table table = *lks_cpu_port();
    table.collective = lose_rank_1_s_end;
    const char *says = _i == 0 ? NULL : "rank 1: element 5002 of the message beside";
    expect_profiles(options_with(&table, lines[_i]), says, says);
}
END_TEST

/* CNF-78 */
START_TEST(a_message_beside_a_launch_needs_a_peer_and_a_size)
{
    static const char *const lines[] = {LINEAR("'beside':{'count':5},", "0"),
                                        LINEAR("'ranks':2,'beside':'all_gather',", "0")};
    const char *says = "beside needs a count, and a case of 2 ranks";
    expect_profiles(changed_options(lines[_i]), says, says);
}
END_TEST

/* CNF-38 */
START_TEST(only_the_last_of_three_launches_has_the_case_s_inputs)
{
    static const char *const lines[] = {
        LINEAR("'reuse':'copy',", "0"), EMBEDDING_OF("'reuse':'launch','lengths':[9,2500,2],"),
        ACCUMULATE("'reuse':'launch',"), LINEAR("'reuse':'all_gather',", "0"),
        ACCUMULATE("'reuse':'transfer',")};
    static const int conversions[] = {0, 12, 8, 0, 0};
    const lks_conform_options options = changed_options(lines[_i]);
    expect_profiles(options, NULL, NULL);
    const int launches = _i == 1 ? 4 : 3; /* one more has the lengths reversed */
    ck_assert(port.launches == 2 * launches && port.conversions == conversions[_i]);
    port.does = SKIPS_THE_THIRD;
    port.launches = 3 - launches;
    expect_profiles(options, "y[", _i == 1 ? NULL : "y[");
}
END_TEST

static lks_status note_sizes(lks_device *device, lks_stream *stream, const lks_launch *given,
                             lks_error *error)
{
    const lks_operand *first = given->operands;
    lks_error_append(&seen, " %d:%d", (int)first->shape[first->rank == 3],
                     given->lengths ? (int)given->lengths[1] : -1);
    return lks_cpu_port()->launch(device, stream, given, error);
}

/* CNF-38 */
START_TEST(other_sizes_and_lengths_come_before_the_launch)
{
    static const char *const lines[][2] = {
        {EMBEDDING_OF("'reuse':'copy','sizes':2,'lengths':[9,2500,5],"),
         " 3000:-1 2998:-1 2999:-1 3000:1250 3000:5 3000:2500 3000:2500"},
        {CASE(
             "adamw", "'reuse':'copy','sizes':2,'real':[1,1,0.1,0.9,0.1,0.1,1,1],",
             OPERAND("g", "read", "gradient", "'shape':[3]") "," VECTOR(
                 "w",
                 "accumulate") "," VECTOR("m",
                                          "accumulate") "," OPERAND("v", "accumulate", "f32",
                                                                    "'shape':[3],'positive':true")),
         " 3:-1 1:-1 2:-1 3:-1 3:-1 3:-1"}};
    lks_port_table table = *lks_cpu_port();
    table.launch = note_sizes;
    expect_profiles(options_with(&table, lines[_i][0]), NULL, NULL);
    assert_holds(seen.message, lines[_i][1]);
}
END_TEST

static lks_status ask_for_scratch(const lks_port_state *state, const lks_launch *given,
                                  uint64_t *bytes, lks_error *error)
{
    LKS_TRY(lks_cpu_port()->scratch_bytes(state, given, bytes, error));
    *bytes = 300;
    return LKS_OK;
}

static lks_status note_stream(lks_device *device, lks_stream *stream, const lks_launch *given,
                              lks_error *error)
{
    static uint64_t first;
    first = first ? first : given->scratch.offset;
    lks_error_append(&seen, " %s:%d", stream->name, (int)(given->scratch.offset - first));
    return lks_cpu_port()->launch(device, stream, given, error);
}

/* CNF-66 */
START_TEST(two_streams_take_turns_with_scratch_of_their_own)
{
    lks_port_table table = *lks_cpu_port();
    table.scratch_bytes = ask_for_scratch;
    table.launch = note_stream;
    expect_profiles(options_with(&table, FILL("'times':3,'two_streams':true,", "'shape':[5]")),
                    NULL, NULL);
    assert_holds(seen.message, " case:0 second:512 case:0 case:0 second:512 case:0");
}
END_TEST

static lks_status note_distance(lks_device *device, lks_stream *stream, const lks_launch *given,
                                lks_error *error)
{
    lks_error_append(&seen, " %s:%d", stream->name,
                     (int)((given->operands[1].offset - given->operands[0].offset) / 10000000));
    return lks_cpu_port()->launch(device, stream, given, error);
}

/* CNF-37, CNF-67 */
START_TEST(a_launch_s_stream_and_distances_are_as_the_case_says)
{
    static const char *const lines[][2] = {
        {ACCUMULATE("'apart':50000000,"), " case:5 case:5"},
        {ACCUMULATE("'offset':50200000,'across':'y',"), " case:4 case:4"},
        {ACCUMULATE("'offset':50600000,'across':'y',"), " case:5 case:5"},
        {ACCUMULATE("'cost':33554433,'seed':7,"), " second:0 second:0"},
        {ACCUMULATE("'cost':33554433,'seed':8,"), " case:0 case:0"},
        {ACCUMULATE("'cost':33554432,'seed':7,"), " case:0 case:0"}};
    lks_port_table table = *lks_cpu_port();
    table.launch = note_distance;
    expect_profiles(options_with(&table, lines[_i][0]), NULL, NULL);
    ck_assert_str_eq(seen.message, lines[_i][1]);
}
END_TEST

static lks_status pause_a_while(void *context, void *const *data, lks_error *error)
{
    (void)context, (void)data, (void)error;
    (void)usleep(300000);
    return LKS_OK;
}

static lks_status launch_late(lks_device *device, lks_stream *stream, const lks_launch *given,
                              lks_error *error)
{
    LKS_TRY(lks_cpu_host_call(device, stream, pause_a_while, NULL, NULL, 0, error));
    return lks_cpu_launch(device, stream, given, error);
}

static lks_status wait_for_the_work_before(lks_device *device, lks_stream *stream, lks_event *event,
                                           lks_error *error)
{
    lks_event early = {event->stream, event->items - (strcmp(stream->name, "case") == 0 ? 2 : 0)};
    return lks_cpu_stream_wait(device, stream, &early, error);
}

/* CNF-67 */
START_TEST(a_relayed_result_s_end_is_judged_as_it_was_at_the_event)
{
    lks_port_table table = *lks_cpu_port();
    table.launch = launch_late;
    table.stream_wait = wait_for_the_work_before;
    expect_profiles(options_with(&table, LINEAR("'cost':33554433,'seed':7,", "0")), "y[", "y[");
}
END_TEST

/* clang-format off */
#define PRODUCT(fields, bias) CASE("linear", "'dtype':'bf16'," fields, \
    OPERAND("x", "read", "bf16", "'shape':[1,16,999]") "," OPERAND("weight", "read", "bf16", "'shape':[3,999]") "," \
    bias "," OPERAND("y", "write", "bf16", "'shape':[1,16,3]"))
#define TURN(changed, direction) CASE("rotary", "'whole':[" #direction "],'reuse':'copy','changed':'" changed "',", \
    OPERAND("x", "read", "f32", "'shape':[1,16,4]") "," OPERAND("table", "read", "f32", "'shape':[16,4]") "," \
    OPERAND("y", "write", "f32", "'shape':[1,16,4]"))
#define CHANGED(name) "'reuse':'copy','changed':'" name "',"
#define BIAS OPERAND("bias", "read", "bf16", "'shape':[3]")
#define NO_BIAS "{'type':'absent'}"
/* clang-format on */

/* Positions, first real, first whole number, third operand's type, and whether the first moved. */
static lks_status note_changes(lks_device *device, lks_stream *stream, const lks_launch *given,
                               lks_error *error)
{
    static uint64_t offset;
    const lks_operand *first = given->operands;
    lks_error_append(&seen, " %d,%g,%d,%s%s", (int)first->shape[first->rank == 3],
                     given->scalars.real[0], (int)given->scalars.whole[0],
                     given->operand_count > 2 ? lks_type_name(first[2].type) : "",
                     offset && offset != first->offset ? ",moved" : "");
    offset = first->offset;
    return lks_cpu_port()->launch(device, stream, given, error);
}

/* CNF-63, CNF-65 */
START_TEST(the_first_launch_differs_in_one_thing)
{
    static const char *const lines[][2] = {
        {PRODUCT(CHANGED("bias"), BIAS), " 16,0,0,none 16,0,0,bf16 16,0,0,none 16,0,0,bf16 "},
        {PRODUCT(CHANGED("bias"), NO_BIAS), " 16,0,0,bf16 16,0,0,none 16,0,0,bf16 16,0,0,none "},
        {PRODUCT(CHANGED("extent"), BIAS), " 8,0,0,bf16 16,0,0,bf16 8,0,0,bf16 16,0,0,bf16 "},
        {PRODUCT(CHANGED("TK"), BIAS), " 8,0,0,bf16 16,0,0,bf16 8,0,0,bf16 16,0,0,bf16 "},
        {PRODUCT(CHANGED("addresses"), BIAS),
         " 16,0,0,bf16 16,0,0,bf16,moved 16,0,0,bf16,moved 16,0,0,bf16,moved "},
        {CASE("random_normal", CHANGED("deviation") "'first_times':3,'real':[3],'whole':[7],",
              VECTOR("y", "write")),
         " 3,1.5,7, 3,1.5,7, 3,1.5,7, 3,3,7, 3,1.5,7, 3,3,7, "},
        {TURN("direction", 0), " 16,0,1,f32 16,0,0,f32 16,0,1,f32 16,0,0,f32 "},
        {TURN("direction", 1), " 16,0,0,f32 16,0,1,f32 16,0,0,f32 16,0,1,f32 "},
        {CASE("random_normal", CHANGED("deviation") "'real':[3],'whole':[7],",
              VECTOR("y", "write")),
         " 3,1.5,7, 3,3,7, 3,1.5,7, 3,3,7, "}};
    lks_port_table table = *lks_cpu_port();
    table.launch = note_changes;
    expect_profiles(options_with(&table, lines[_i][0]), NULL, NULL);
    ck_assert_msg(strstr(seen.message, lines[_i][1]) == seen.message, "%s", seen.message);
}
END_TEST

/* CNF-7: a NaN has no last place that could widen what is allowed. */
START_TEST(a_nan_is_shown_beside_the_true_tolerance)
{
    lks_conform_options options = changed_options(PRODUCT("", BIAS));
    port.does = SKIPS_THE_THIRD;
    port.launches = 1;
    expect_profiles(options, NULL, "allows an error of 0.");
}
END_TEST

enum { WATCHED = 640 };
static float inputs[3][WATCHED];
static int launches;

/* The CPU port's device memory is the host's, so it can be read here once the launch has run. */
static lks_status watch(lks_device *device, lks_stream *stream, const lks_launch *given,
                        lks_error *error)
{
    LKS_TRY(lks_cpu_port()->launch(device, stream, given, error));
    lks_event *done = NULL;
    LKS_TRY(lks_cpu_port()->event_open(device, &done, error));
    LKS_TRY(lks_cpu_port()->event_record(device, stream, done, error));
    LKS_TRY(lks_cpu_port()->event_wait(device, done, 60000, error));
    const int watched = (int)lks_max(lks_starts_operand(given), 0);
    memcpy(inputs[launches++ % 3], lks_cpu_address(&given->operands[watched]), sizeof inputs[0]);
    return LKS_OK;
}

/* CNF-38 */
START_TEST(earlier_inputs_differ_as_the_case_says)
{
#define EARLIER(how)                                                                               \
    CASE("convert", "'reuse':'copy','earlier':'" how "',",                                         \
         OPERAND("x", "read", "f32", "'shape':[640]") "," OPERAND("y", "write", "f32",             \
                                                                  "'shape':[640]"))
    static const char *const lines[] = {EARLIER("part"), EARLIER("few"), EARLIER("coarse"),
                                        EARLIER("ones")};
    static const int counts[] = {11, 3, 0, WATCHED};
    const float changed = _i == 1 ? lks_float_from_bits(0x47474747) : (float)(_i == 3);
    lks_port_table table = *lks_cpu_port();
    table.launch = watch;
    expect_profiles(options_with(&table, lines[_i]), NULL, NULL);
    int found = 0;
    for (int i = 0; i < WATCHED; i++) {
        const float coarse = lks_bf16_to_float(lks_bf16_from_float(inputs[2][i] * 0x1p-12F));
        found += inputs[1][i] == changed;
        ck_assert(inputs[1][i] == changed || inputs[1][i] == (_i == 2 ? coarse : inputs[2][i]));
    }
    ck_assert_int_eq(found, counts[_i]);
}
END_TEST

/* CNF-38 */
START_TEST(moved_inputs_keep_their_elements)
{
    lks_port_table table = *lks_cpu_port();
    table.launch = watch;
    expect_profiles(options_with(&table, EARLIER("moved")), NULL, NULL);
    ck_assert(inputs[2][0] != inputs[2][1]);
    for (int i = 0; i < WATCHED; i++)
        ck_assert(inputs[1][(i + 1) % WATCHED] == inputs[2][i]);
}
END_TEST

/* clang-format off */
#define HEADS(name, access) OPERAND(name, access, "f32", "'shape':[2,320,2]") ","
#define MOVED_DOCUMENTS CASE("local_attention", "'reuse':'copy','earlier':'moved','real':[1],'whole':[2,0],", \
    HEADS("q", "read") HEADS("k", "read") HEADS("v", "read") HEADS("o", "write") HEADS("stats", "write") \
    OPERAND("starts", "read", "i32", "'shape':[2,320,1],'values':'even_documents','axis':1,'bound':100") "," \
    OPERAND("status", "accumulate", "i32", "'shape':[1],'values':'zeros'"))
/* clang-format on */

/* CNF-38 */
START_TEST(moved_documents_keep_their_number)
{
    lks_port_table table = *lks_cpu_port();
    table.launch = watch;
    expect_profiles(options_with(&table, MOVED_DOCUMENTS), NULL, NULL);
    int32_t starts[WATCHED];
    memcpy(starts, inputs[1], sizeof starts);
    for (int i = 0; i < WATCHED; i++) {
        const int t = i % 320;
        ck_assert_int_eq(starts[i], t <= 100 ? 0 : (t - 1) / 100 * 100 + 1);
    }
}
END_TEST

static uint64_t no_features(const lks_port_state *state)
{
    (void)state;
    return 0;
}

/* CNF-30 */
START_TEST(a_port_with_no_feature_is_spared_what_spec_1_0_allowed)
{
    lks_port_table table = *lks_cpu_port();
    const lks_conform_options options = options_with(&table, ACCUMULATE("'needs':'any_feature',"));
    expect_profiles(options, NULL, NULL);
    table.features = no_features;
    lks_report *report = must_report(options);
    assert_first(report, LKS_NOT_APPLICABLE, "a", "declares no later feature");
    assert_holds(report->proves, "chapter/topic/a did not run");
    lks_report_free(report);
}
END_TEST

/* CNF-69 */
START_TEST(only_a_port_with_a_feature_must_keep_its_bits_under_the_shadow)
{
    lks_error cause;
    const lks_shadowed_run other_bits = {.made = true};
    ck_assert_int_eq(lks_judge_shadowed(&other_bits, 0, &cause), LKS_OK);
    ck_assert_int_eq(lks_judge_shadowed(&other_bits, LKS_FEATURE_FUSED, &cause), LKS_REJECTED);
    assert_holds(cause.message, "fused or overlapped");
}
END_TEST

static int32_t threads;

static lks_status note_threads(const lks_port_options *options, lks_port_state **state,
                               lks_error *error)
{
    threads = options->threads;
    return lks_cpu_port()->open(options, state, error);
}

/* CNF-54 */
START_TEST(a_port_gets_two_threads_or_those_asked_for)
{
    lks_port_table table = *lks_cpu_port();
    table.open = note_threads;
    lks_conform_options options = options_with(&table, ACCUMULATE(""));
    options.threads = _i * 5;
    expect_profiles(options, NULL, NULL);
    ck_assert_int_eq(threads, _i ? 5 : 2);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_launch_waits_in_the_queue_before_others);
    tcase_add_test(tests, a_fast_launch_repeats_bit_for_bit);
    tcase_add_test(tests, a_cheap_sum_runs_twice_unasked);
    tcase_add_test(tests, a_case_falls_back_only_with_its_own_operation);
    tcase_add_test(tests, a_single_rank_sends_to_itself);
    tcase_add_test(tests, operands_lie_beyond_the_offset);
    tcase_add_test(tests, the_first_launch_may_be_another_operation);
    tcase_add_test(tests, a_scalar_s_name_goes_before_an_operation_s);
    tcase_add_loop_test(tests, a_run_s_offset_serves_the_cases_that_have_no_place, 0, 4);
    tcase_add_loop_test(tests, a_launch_and_the_message_beside_it_are_both_judged, 0, 4);
    tcase_add_loop_test(tests, a_message_beside_a_launch_needs_a_peer_and_a_size, 0, 2);
    tcase_add_loop_test(tests, only_the_last_of_three_launches_has_the_case_s_inputs, 0, 5);
    tcase_add_loop_test(tests, other_sizes_and_lengths_come_before_the_launch, 0, 2);
    tcase_add_loop_test(tests, the_first_launch_differs_in_one_thing, 0, 9);
    tcase_add_test(tests, a_nan_is_shown_beside_the_true_tolerance);
    tcase_add_loop_test(tests, earlier_inputs_differ_as_the_case_says, 0, 4);
    tcase_add_test(tests, two_streams_take_turns_with_scratch_of_their_own);
    tcase_add_loop_test(tests, a_launch_s_stream_and_distances_are_as_the_case_says, 0, 6);
    tcase_add_test(tests, a_relayed_result_s_end_is_judged_as_it_was_at_the_event);
    tcase_add_test(tests, moved_inputs_keep_their_elements);
    tcase_add_test(tests, moved_documents_keep_their_number);
    tcase_add_loop_test(tests, each_of_many_launches_is_judged, 0, 3);
    tcase_add_test(tests, a_port_with_no_feature_is_spared_what_spec_1_0_allowed);
    tcase_add_test(tests, only_a_port_with_a_feature_must_keep_its_bits_under_the_shadow);
    tcase_add_loop_test(tests, a_port_gets_two_threads_or_those_asked_for, 0, 2);
}
