/* A stream case: a script of calls on one device, whose result is what its buffers then hold
 * (CNF-9). */
#include "events.h"
#include "seeded.h"
#include "sizes.h"
#include "trial.h"

#include <fenv.h>
#include <lockstep/operand.h>
#include <string.h>
#include <time.h>

enum { STREAMS = 4, EVENTS = 8, MOST_BUFFERS = 32, ABORT_PATIENCE_MS = 3000 };

#define HOST_FAILURE "the case's host function fails on purpose"
#define REJECT(...) lks_fail(error, LKS_REJECTED, __VA_ARGS__)

#define STEPS                                                                                      \
    "copy|host|add|hold|release|record|wait|reach|pending|span|fail|failed|abort|allocate|"        \
    "exhaust|unknown_op|round_down"
typedef enum step_kind {
    COPY,
    HOST,
    ADD,
    HOLD,
    RELEASE,
    RECORD,
    WAIT,
    REACH,
    PENDING,
    SPAN,
    FAIL,
    FAILED,
    ABORT,
    ALLOCATE,
    EXHAUST,
    UNKNOWN_OP,
    ROUND_DOWN
} step_kind;

typedef struct script {
    lks_trial *trial;
    lks_single_rank single_rank;
    lks_harness harness;
    lks_stream *streams[STREAMS];
    lks_event *events[EVENTS];
    bool ended; /* the device has failed or been aborted, as the script intends */
    int rounding;
} script;

static lks_status prepare(lks_trial *trial, lks_target *reference, lks_error *error)
{
    (void)reference, (void)error;
    const json_t *buffers = json_object_get(trial->what->description, "buffers");
    for (size_t i = 0; i < json_array_size(buffers) && i < MOST_BUFFERS; i++) {
        const json_t *buffer = json_array_get(buffers, i);
        const int64_t count =
            lks_field_count(&trial->fault, buffer, "count", LKS_CASE_MOST_ELEMENTS, 0);
        lks_array *array =
            LKS_TRIAL_ADD(trial, inputs, lks_field_type(&trial->fault, buffer, "type"),
                          lks_vector_shape(count), "%s", lks_field_text(buffer, "name", ""));
        lks_seeded_fill(&trial->fault, array, buffer, trial->what->seed);
    }
    return LKS_OK;
}

/* The step's `from` or `to`: a buffer, or `count` of its elements from `from_at` or `to_at`. */
static lks_operand slice(script *s, const json_t *step, lks_access access)
{
    const bool source = access == LKS_READ;
    const char *name = lks_field_text(step, source ? "from" : "to", "");
    lks_fault *fault = &s->trial->fault;
    for (size_t i = 0; i < s->harness.region_count; i++) {
        lks_operand operand = s->harness.regions[i].operand;
        if (strcmp(operand.name, name) != 0)
            continue;
        const int64_t all = operand.shape[0];
        const int64_t first = lks_field_count(fault, step, source ? "from_at" : "to_at", all, 0);
        operand.shape[0] = lks_field_count(fault, step, "count", all - first, all - first);
        operand.offset += (uint64_t)first * lks_type_bytes(operand.type);
        operand.access = access;
        return operand;
    }
    lks_fault_set(fault, LKS_BAD_INPUT, "there is no buffer \"%s\"", name);
    return (lks_operand){0};
}

static lks_status copy_on_host(void *context, void *const *data, lks_error *error)
{
    if (data[1])
        return REJECT("a host function got an address for an absent operand (PORT-16)");
    memcpy(data[2], data[0], *(const uint64_t *)context);
    return LKS_OK;
}

static lks_status fail_on_host(void *context, void *const *data, lks_error *error)
{
    (void)context, (void)data;
    return lks_fail(error, LKS_IO_ERROR, HOST_FAILURE);
}

/* The arguments are wiped afterwards, since they live only during the call (PORT-2). */
static lks_status issue_work(script *s, step_kind kind, const json_t *step, lks_stream *stream,
                             lks_error *error)
{
    lks_harness *harness = &s->harness;
    lks_operand ends[3] = {slice(s, step, LKS_READ)};
    ends[kind == HOST ? 2 : 1] = slice(s, step, kind == ADD ? LKS_ACCUMULATE : LKS_WRITE);
    const uint64_t size = lks_operand_span_bytes(ends);
    uint64_t *bytes = lks_pool_copy(&s->trial->pool, &size, 1, sizeof size);
    LKS_TRY(lks_fault_report(&s->trial->fault, error));
    if (kind == HOST && size > lks_operand_span_bytes(&ends[2]))
        return lks_fail(error, LKS_BAD_INPUT, "%s does not fit in %s", ends[0].name, ends[2].name);
    const lks_launch launch = {sizeof launch, LKS_OP_ACCUMULATE, s->trial->profile,
                               .operands = ends, .operand_count = 2};
    if (kind == ADD) {
        LKS_TRY(
            lks_harness_named(harness->calls->scratch_bytes(harness->state, &launch, bytes, error),
                              "scratch_bytes", error));
        if (*bytes > 0)
            return lks_fail(error, LKS_UNSUPPORTED, "accumulate asks for scratch");
    }
    const lks_status status =
        kind == COPY ? LKS_HARNESS_CALL(harness, copy, error, stream, &ends[0], &ends[1])
        : kind == ADD
            ? LKS_HARNESS_CALL(harness, launch, error, stream, &launch)
            : LKS_HARNESS_CALL(harness, host_call, error, stream, copy_on_host, bytes, ends, 3);
    explicit_bzero(ends, sizeof ends);
    return status;
}

static lks_status expect_failed(script *s, lks_event *event, lks_error *error)
{
    s->ended = true;
    const lks_status status = lks_event_reach(&s->harness, event, error);
    if (status != LKS_IO_ERROR || !strstr(error->message, HOST_FAILURE))
        return REJECT("event_wait gave status %d, not the status and cause of the host function "
                      "that failed (PORT-13)",
                      (int)status);
    /* The port may wake its caller first, and tell the host second. */
    for (int waited = 0; waited < ABORT_PATIENCE_MS && !atomic_load(&s->single_rank.aborted);
         waited++)
        (void)nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return atomic_load(&s->single_rank.aborted)
               ? LKS_OK
               : REJECT("a host function failed, but host->abort was not called (PORT-13)");
}

static lks_status expect_abort(script *s, lks_error *error)
{
    s->ended = true;
    lks_harness_release(&s->harness);
    s->harness.calls->device_abort(s->harness.device);
    s->harness.calls->device_abort(s->harness.device);
    return atomic_load(&s->single_rank.aborted)
               ? LKS_OK
               : REJECT("device_abort did not raise the abort flag (PORT-6)");
}

static lks_status allocate(script *s, const json_t *step, bool too_much, lks_error *error)
{
    lks_fault *fault = &s->trial->fault;
    const int memory = lks_field_choice(fault, step, "memory", "device|locked|pageable");
    const int64_t bytes = lks_field_count(fault, step, "bytes", INT64_MAX, 0);
    lks_buffer *buffer = NULL;
    const lks_status status = LKS_HARNESS_CALL(&s->harness, allocate, error, (lks_memory)memory,
                                               (uint64_t)bytes, &buffer);
    s->harness.calls->release(s->harness.device, status == LKS_OK ? buffer : NULL);
    if (!too_much)
        return status;
    return status == LKS_NO_MEMORY
               ? LKS_OK
               : REJECT("allocate gave status %d for more memory than exists, not LKS_NO_MEMORY "
                        "(PORT-8)",
                        (int)status);
}

static lks_status expect_declined(script *s, lks_error *error)
{
    const lks_launch launch = {sizeof launch, (lks_op)9999, .profile = s->trial->profile};
    uint64_t bytes = 0;
    const lks_status status =
        s->harness.calls->scratch_bytes(s->harness.state, &launch, &bytes, error);
    return status == LKS_UNSUPPORTED
               ? LKS_OK
               : REJECT("scratch_bytes gave status %d for an unknown operation, not "
                        "LKS_UNSUPPORTED (PORT-4)",
                        (int)status);
}

static lks_status run_step(script *s, const json_t *step, lks_error *error)
{
    lks_fault *fault = &s->trial->fault;
    lks_harness *harness = &s->harness;
    const step_kind kind = (step_kind)lks_field_choice(fault, step, "do", STEPS);
    lks_stream *stream = s->streams[lks_field_count(fault, step, "stream", STREAMS - 1, 0)];
    lks_event *event = s->events[lks_field_count(fault, step, "event", EVENTS - 1, 0)];
    switch (kind) {
    case HOLD:
        return lks_harness_hold(harness, stream, error);
    case RELEASE:
        lks_harness_release(harness);
        return LKS_OK;
    case RECORD:
        return LKS_HARNESS_CALL(harness, event_record, error, stream, event);
    case WAIT:
        return LKS_HARNESS_CALL(harness, stream_wait, error, stream, event);
    case REACH:
        return lks_event_reach(harness, event, error);
    case PENDING:
        return lks_event_expect_pending(harness, event, error);
    case SPAN:
        return LKS_HARNESS_CALL(harness, annotate, error, stream,
                                lks_field_text(step, "label", NULL));
    case FAIL:
        return LKS_HARNESS_CALL(harness, host_call, error, stream, fail_on_host, NULL, NULL, 0);
    case FAILED:
        return expect_failed(s, event, error);
    case ABORT:
        return expect_abort(s, error);
    case ALLOCATE:
    case EXHAUST:
        return allocate(s, step, kind == EXHAUST, error);
    case UNKNOWN_OP:
        return expect_declined(s, error);
    case ROUND_DOWN:
        (void)fesetround(s->rounding = FE_DOWNWARD);
        return LKS_OK;
    default:
        return issue_work(s, kind, step, stream, error);
    }
}

static lks_status set_up(script *s, const lks_port *port, lks_error *error)
{
    lks_trial *trial = s->trial;
    LKS_TRY(lks_harness_open(&s->harness, port, &s->single_rank.host, error));
    s->streams[0] = s->harness.stream;
    for (size_t i = 1; i < STREAMS; i++)
        LKS_TRY(LKS_HARNESS_CALL(&s->harness, stream_open, error, "side", &s->streams[i]));
    for (size_t i = 0; i < EVENTS; i++)
        LKS_TRY(LKS_HARNESS_CALL(&s->harness, event_open, error, &s->events[i]));
    for (size_t i = 0; i < trial->inputs.list.count; i++) {
        const lks_array *input = trial->inputs.list.at[i];
        const json_t *buffer =
            json_array_get(json_object_get(trial->what->description, "buffers"), i);
        const int memory =
            lks_field_choice(&trial->fault, buffer, "memory", "device|locked|pageable");
        lks_array *array =
            LKS_TRIAL_ADD(trial, outputs, input->type, input->shape, "%s", input->name);
        if (!array)
            return lks_fault_report(&trial->fault, error);
        memcpy(array->data, input->data, lks_array_bytes(array));
        (void)lks_harness_place(&s->harness, array, (lks_memory)memory, LKS_ACCUMULATE, 0);
    }
    LKS_TRY(lks_harness_allocate(&s->harness, error));
    LKS_TRY(lks_harness_upload(&s->harness, error));
    return lks_harness_finish(&s->harness, s->harness.stream, error);
}

static lks_status play(script *s, const lks_port *port, lks_error *error)
{
    const json_t *steps = json_object_get(s->trial->what->description, "steps");
    LKS_TRY(set_up(s, port, error));
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        const lks_status status = run_step(s, step, error);
        if (status != LKS_OK) {
            lks_error_prefix(error, "step %zu, %s", i, lks_json_quote(step).text);
            return status;
        }
    }
    if (s->ended)
        return LKS_OK;
    lks_harness_release(&s->harness);
    for (size_t i = 1; i < STREAMS; i++)
        LKS_TRY(lks_harness_finish(&s->harness, s->streams[i], error));
    return lks_harness_download(&s->harness, error);
}

static lks_status run(lks_trial *trial, lks_target *target, lks_error *error)
{
    script s = {.trial = trial, .rounding = FE_TONEAREST};
    lks_single_rank_start(&s.single_rank);
    const lks_status status = play(&s, target->port, error);
    lks_harness_close(&s.harness, status != LKS_OK || s.ended);
    const bool kept = fegetround() == s.rounding;
    (void)fesetround(FE_TONEAREST);
    LKS_TRY(status);
    if (!kept)
        return REJECT("the port changed its caller's rounding mode (PORT-5)");
    if (!s.ended && atomic_load(&s.single_rank.aborted))
        return REJECT("the abort flag was raised, though nothing failed or was dropped (PORT-7)");
    return LKS_OK;
}

const lks_case_kind *lks_stream_kind(void)
{
    static const lks_case_kind kind = {.name = "stream", .prepare = prepare, .run = run};
    return &kind;
}
