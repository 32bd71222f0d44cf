#include "port_rig.h"

#include <jansson.h>
#include <stdlib.h>
#include <time.h>

static json_t *traced(int32_t ranks, void (*body)(rig *), lks_status expected)
{
    lks_error error;
    lks_port *cpu = open_cpu(1, NULL);
    lks_port *trace = NULL;
    ASSERT_OK(lks_layer_trace(cpu, &trace, &error));
    ck_assert_int_eq(run_rigs(trace, ranks, body, NULL, &error), expected);
    ASSERT_OK(lks_trace_write(trace, scratch_path("a tracé.json"), &error));
    lks_port_close(trace);
    lks_port_close(cpu);
    json_t *root = json_load_file(scratch_path("a tracé.json"), JSON_REJECT_DUPLICATES, NULL);
    ck_assert(json_is_array(json_object_get(root, "traceEvents")));
    return root;
}

static double number(const json_t *event, const char *key)
{
    ck_assert(json_is_number(json_object_get(event, key)));
    return json_number_value(json_object_get(event, key));
}

static const char *string(const json_t *event, const char *key)
{
    return json_string_value(json_object_get(event, key));
}

/* A negative track matches any. */
static const json_t *find(const json_t *root, int rank, double track, const char *name)
{
    const json_t *events = json_object_get(root, "traceEvents");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (strcmp(string(event, "name"), name) == 0 && number(event, "pid") == rank &&
            (track < 0 || number(event, "tid") == track))
            return event;
    }
    return NULL;
}

static const char *name_of(const json_t *root, int rank, double track, const char *kind)
{
    return string(json_object_get(find(root, rank, track, kind), "args"), "name");
}

static double end_of(const json_t *span)
{
    return number(span, "ts") + number(span, "dur");
}

static lks_status nap(void *context, void *const *data, lks_error *error)
{
    (void)context, (void)data, (void)error;
    nanosleep(&(struct timespec){.tv_nsec = 2 * 1000 * 1000}, NULL);
    return LKS_OK;
}

static const char hostile[] = "\"},</script>\\\n\x01 é";

/* "second" is issued first, but its stream is held until "first" is over. Nothing waits for the
 * last span. */
static void run_spans(rig *on)
{
    lks_error error;
    sem_t gate;
    lks_stream *silent = NULL;
    ASSERT_OK(ON(on, stream_open, NULL, &silent));
    hold_stream(on, on->upload, &gate);
    ASSERT_OK(ON(on, annotate, on->upload, "second"));
    ASSERT_OK(ON(on, annotate, on->upload, NULL));
    ASSERT_OK(ON(on, annotate, on->compute, "PP:first"));
    ASSERT_OK(ON(on, annotate, on->compute, hostile));
    ASSERT_OK(ON(on, host_call, on->compute, nap, NULL, NULL, 0));
    ASSERT_OK(ON(on, annotate, on->compute, NULL));
    ASSERT_OK(ON(on, annotate, on->compute, NULL));
    ASSERT_OK(finish(on, on->compute, &error));
    sem_post(&gate);
    ASSERT_OK(finish(on, on->upload, &error));
    ASSERT_OK(ON(on, annotate, on->compute, "caf\xe9"));
    ASSERT_OK(ON(on, host_call, on->compute, nap, NULL, NULL, 0));
    ASSERT_OK(ON(on, annotate, on->compute, NULL));
    ASSERT_FAILS(ON(on, annotate, on->upload, NULL), LKS_BAD_INPUT, "upload has no open span");
    ASSERT_FAILS(ON(on, annotate, NULL, "x"), LKS_BAD_INPUT, "not one of this device's");
    ASSERT_FAILS(lks_trace_write(on->port, scratch_path(""), &error), LKS_BAD_INPUT, "close the");
}

/* PORT-17, PORT-35 */
START_TEST(spans_are_timed_in_stream_order_on_their_own_tracks)
{
    (void)scratch_path(""); /* ranks may then ask for it at once */
    json_t *root = traced(3, run_spans, LKS_OK);
    ck_assert_uint_eq(json_array_size(json_object_get(root, "traceEvents")), 3 * (6 + 4));
    ck_assert_str_eq(name_of(root, 2, -1, "process_name"), "rank 2");
    for (int rank = 0; rank < 3; rank++) {
        const json_t *first = find(root, rank, -1, "PP:first");
        const json_t *nested = find(root, rank, number(first, "tid"), hostile);
        const json_t *second = find(root, rank, -1, "second");
        ck_assert_str_eq(name_of(root, rank, number(first, "tid"), "thread_name"), "compute");
        ck_assert_str_eq(name_of(root, rank, number(second, "tid"), "thread_name"), "upload");
        ck_assert_str_eq(string(first, "ph"), "X");
        ck_assert(number(first, "ts") <= number(nested, "ts") && end_of(nested) <= end_of(first));
        ck_assert(number(nested, "dur") >= 2000 && end_of(first) <= number(second, "ts"));
        ck_assert_str_eq(string(find(root, rank, -1, "caf?"), "cat"), "span");
    }
    json_decref(root);
}
END_TEST

static void fail_in_a_span(rig *on)
{
    lks_error error;
    ASSERT_OK(ON(on, annotate, on->compute, "doomed"));
    ASSERT_OK(ON(on, host_call, on->compute, fail_call, "broken", NULL, 0));
    ASSERT_OK(ON(on, annotate, on->compute, NULL));
    ASSERT_OK(ON(on, annotate, on->compute, "never started"));
    ASSERT_FAILS(finish(on, on->compute, &error), LKS_IO_ERROR, "broken");
    lks_port_functions(on->port)->device_abort(on->device);
}

/* PORT-35 */
START_TEST(a_failed_run_shows_where_it_stopped)
{
    json_t *root = traced(1, fail_in_a_span, LKS_IO_ERROR);
    ck_assert_str_eq(string(find(root, 0, -1, "doomed"), "cat"), "unfinished");
    ck_assert(number(find(root, 0, -1, "doomed"), "dur") > 0);
    ck_assert_ptr_null(find(root, 0, -1, "never started"));
    json_decref(root);
}
END_TEST

static void *no_memory(size_t bytes)
{
    (void)bytes;
    return NULL;
}

START_TEST(writing_reports_what_went_wrong)
{
    lks_error error;
    lks_port *cpu = open_cpu(1, NULL);
    lks_port *trace = NULL;
    ASSERT_OK(lks_layer_trace(cpu, &trace, &error));
    ASSERT_OK(use_every_call(trace, &error));
    ASSERT_OK(use_every_call(trace, &error));
    ASSERT_FAILS(lks_trace_write(cpu, scratch_path("t"), &error), LKS_BAD_INPUT, "lks_layer_trace");
    ASSERT_FAILS(lks_trace_write(trace, scratch_path("no/t"), &error), LKS_IO_ERROR,
                 "no/t: No such file");
    ASSERT_FAILS(lks_trace_write(trace, "/dev/full", &error), LKS_IO_ERROR, "No space left");
    json_set_alloc_funcs(no_memory, free);
    ASSERT_FAILS(lks_trace_write(trace, scratch_path("t"), &error), LKS_NO_MEMORY, "memory");
    json_set_alloc_funcs(malloc, free);
    lks_port_close(trace);
    lks_port_close(cpu);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, spans_are_timed_in_stream_order_on_their_own_tracks);
    tcase_add_test(tests, a_failed_run_shows_where_it_stopped);
    tcase_add_test(tests, writing_reports_what_went_wrong);
}
