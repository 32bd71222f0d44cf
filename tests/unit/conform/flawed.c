#include "flawed.h"

#include "cpu_port.h"
#include "fail.h"
#include "harness.h"

#include <fenv.h>
#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CPU lks_cpu_port()

enum { LARGE_SCRATCH = 1 << 20 };

static flaw chosen;
static const lks_host *last_host;

static lks_status open_port(const lks_port_options *options, lks_port_state **port,
                            lks_error *error)
{
    if (chosen == CRASHES_IN_OPEN)
        (void)raise(SIGKILL);
    if (chosen == MISREPORTS) {
        (void)puts("chatter");
        lks_log_write(&options->log, LKS_LOG_WARNING, "a warning");
        lks_log_write(&options->log, LKS_LOG_INFO, "device " HOSTILE);
        lks_log_write(&options->log, LKS_LOG_INFO, "more");
    }
    return CPU->open(options, port, error);
}

static bool supports(const lks_port_state *port, lks_profile profile, lks_type type)
{
    (void)port;
    if (chosen == IS_BF16_ONLY)
        return type == LKS_BF16;
    return chosen != IS_FAST_F32_ONLY || (profile == LKS_FAST && type == LKS_F32);
}

static uint64_t declare_tf32(const lks_port_state *port)
{
    (void)port;
    return LKS_FEATURE_TF32;
}

static lks_status scratch_bytes(const lks_port_state *port, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    if (chosen == ACCEPTS_ANY_OPERATION && !lks_op_name(launch->op))
        return LKS_OK;
    LKS_TRY(CPU->scratch_bytes(port, launch, bytes, error));
    if (chosen == WANTS_ENDLESS_SCRATCH)
        *bytes = UINT64_MAX;
    if (launch->op == LKS_OP_SWIGLU && chosen == WRITES_PAST_LARGE_SCRATCH)
        *bytes = LARGE_SCRATCH;
    return launch->op == LKS_OP_SWIGLU && chosen == DECLINES
               ? lks_fail(error, LKS_UNSUPPORTED, "not yet")
               : LKS_OK;
}

static lks_status device_open(lks_port_state *port, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    if (chosen == HAS_NO_DEVICE || (chosen == HAS_EIGHT_DEVICES && host->local_rank >= 8))
        return lks_fail(error, LKS_FAILED, "no device");
    if (chosen == ABORTS_WHEN_CLOSED)
        last_host = host;
    if (chosen == ABORTS_SILENTLY) {
        static lks_single_rank other;
        lks_single_rank_start(&other);
        host = &other.host;
    }
    return CPU->device_open(port, host, device, error);
}

static void device_close(lks_device *device)
{
    if (chosen == CRASHES_IN_CLOSE)
        (void)raise(SIGKILL);
    if (chosen == ABORTS_WHEN_CLOSED)
        last_host->abort(last_host->context, LKS_ABORTED, "closed");
    CPU->device_close(device);
}

/* Zeroes one byte or element, `distance` bytes from an operand's start. */
static lks_status poke(lks_device *device, lks_stream *stream, const lks_operand *near,
                       int64_t distance, lks_error *error)
{
    lks_operand target = lks_operand_dense(near->type, LKS_WRITE, &(int64_t){1}, 1);
    target.buffer = near->buffer;
    target.offset = near->offset + (uint64_t)distance;
    const lks_launch fill = {sizeof fill, LKS_OP_FILL, .operands = &target, .operand_count = 1};
    return CPU->launch(device, stream, &fill, error);
}

static bool zeroes(const lks_operand *y)
{
    static atomic_int launches;
    const int ordinal = ++launches;
    if (chosen == ZEROES_IN_ONE_PROCESS)
        return mkdir(scratch_path("once"), 0777) == 0;
    return chosen == ZEROES_AN_ELEMENT || (chosen == ZEROES_IN_ITS_SECOND_LAUNCH && ordinal == 2) ||
           (chosen == ZEROES_IN_ITS_20TH_LAUNCH && ordinal == 20) ||
           (chosen == ZEROES_AT_WIDTH_1536 && y->shape[y->rank - 1] == 1536);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *given,
                         lks_error *error)
{
    if (chosen == RESETS_ROUNDING)
        (void)fesetround(FE_TONEAREST);
    lks_launch changed = *given;
    if (chosen == COMPUTES_FAST_FOR_EXACT && given->op == LKS_OP_LINEAR)
        changed.profile = LKS_FAST;
    if (given->op != LKS_OP_SWIGLU)
        return CPU->launch(device, stream, &changed, error);
    const lks_operand *y = &given->operands[2];
    if (chosen == DROPS_THE_LAUNCH)
        return LKS_OK;
    LKS_TRY(CPU->launch(device, stream, given, error));
    switch (chosen) {
    case CRASHES:
        abort();
    case EXITS:
        _exit(0);
    case HANGS:
        for (;;)
            (void)pause();
    case WRITES_PAST_THE_END:
        return poke(device, stream, y, (int64_t)lks_operand_span_bytes(y), error);
    case WRITES_BEFORE_THE_START:
        return poke(device, stream, y, -4, error);
    case WRITES_AN_INPUT:
        return poke(device, stream, given->operands, 8, error);
    case WRITES_PAST_LARGE_SCRATCH:
        return poke(device, stream, &given->scratch, LARGE_SCRATCH, error);
    case MISREPORTS:
        return lks_fail(error, LKS_FAILED, "error\n" HOSTILE);
    default:
        return zeroes(y) ? poke(device, stream, y, 8, error) : LKS_OK;
    }
}

static lks_status do_nothing(lks_device *device, lks_stream *stream, lks_event *event,
                             lks_error *error)
{
    (void)device, (void)stream, (void)event, (void)error;
    return LKS_OK;
}

static lks_status host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                            void *context, const lks_operand *operands, uint32_t count,
                            lks_error *error)
{
    if (count == 0 && chosen == RUNS_HOST_CALLS_AT_ONCE)
        return function(context, NULL, error);
    if (!context && chosen == HIDES_FAILURES)
        return LKS_OK;
    return CPU->host_call(device, stream, function, context, operands, count, error);
}

static lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                           lks_buffer **buffer, lks_error *error)
{
    if (chosen == REFUSES_A_FEW_SIZES && bytes >> 20 == 1)
        return lks_fail(error, LKS_NO_MEMORY, "not that");
    return CPU->allocate(device, memory, chosen == NEVER_RUNS_OUT && bytes >> 40 ? 1 : bytes,
                         buffer, error);
}

static lks_status swap_messages(lks_device *device, lks_stream *stream, lks_communicator *group,
                                const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    if (count != 2 || transfers[0].operand.access != LKS_WRITE)
        return CPU->transfer(device, stream, group, transfers, count, error);
    return CPU->transfer(device, stream, group, (lks_transfer[]){transfers[1], transfers[0]}, 2,
                         error);
}

static lks_status drop_a_sum(lks_device *device, lks_stream *stream, lks_communicator *group,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    LKS_TRY(CPU->collective(device, stream, group, kind, from, to, error));
    return kind == LKS_REDUCE_SCATTER ? poke(device, stream, to, 0, error) : LKS_OK;
}

lks_conform_options options_for(const char *filter)
{
    static const char *kept;
    kept = filter;
    return (lks_conform_options){.size = sizeof(lks_conform_options),
                                 .fixtures = LKS_SOURCE_DIR "/fixtures",
                                 .filters = {&kept, filter != NULL}};
}

static lks_status decline(const lks_port_state *port, const lks_launch *given, uint64_t *bytes,
                          lks_error *error)
{
    (void)port, (void)given;
    *bytes = 0;
    return lks_fail(error, LKS_UNSUPPORTED, "not yet");
}

lks_conform_options flawed_options(flaw which, const char *filter)
{
    static lks_port_table table;
    chosen = which;
    table = *CPU;
    table.version += which == HAS_ANOTHER_VERSION;
    table.name = which == MISREPORTS ? "name " HOSTILE : "flawed";
    table.open = open_port;
    table.supports = supports;
    table.scratch_bytes = which == HAS_NO_KERNELS ? decline : scratch_bytes;
    table.device_open = device_open;
    table.device_close = device_close;
    table.features = which == DECLARES_TF32_ONLY ? declare_tf32 : table.features;
    table.launch = launch;
    table.host_call = host_call;
    table.allocate = allocate;
    table.stream_wait = which == IGNORES_WAITS ? do_nothing : table.stream_wait;
    table.transfer = which == SWAPS_MESSAGES ? swap_messages : table.transfer;
    table.collective = which == DROPS_A_SUM ? drop_a_sum : table.collective;
    if (which == HAS_KERNELS_ONLY)
        table = (lks_port_table){sizeof table,         LKS_PORT_VERSION,         "kernels",
                                 .supports = supports, .scratch_bytes = decline, .launch = launch};
    lks_conform_options options = options_for(filter);
    options.table = &table;
    return options;
}

lks_report *must_report(lks_conform_options options)
{
    lks_error error;
    lks_report *report = NULL;
    ASSERT_OK(lks_conform_run(&options, &report, &error));
    return report;
}

void assert_holds(const char *text, const char *part)
{
    ck_assert_msg(strstr(text, part), "\"%s\" is not in: %.1500s", part, text);
}

const lks_case_result *assert_first(const lks_report *report, lks_verdict verdict, const char *name,
                                    const char *message)
{
    size_t i = 0;
    while (i < report->result_count && report->results[i].verdict != verdict)
        i++;
    ck_assert_msg(i < report->result_count, "no case of %s has %s", name,
                  lks_verdict_name(verdict));
    assert_holds(report->results[i].name, name);
    assert_holds(report->results[i].message, message);
    return &report->results[i];
}

const char *own_fixtures(const char *lines)
{
    ck_assert_int_eq(run_shell("mkdir -p own/chapter").status, 0);
    scratch_text("own/suite.json", "{\"format\": 2, \"spec\": \"" LKS_SPEC_VERSION
                                   "\", \"sections\": [\"chapter/topic\"]}");
    scratch_text("lines", lines);
    ck_assert_int_eq(run_shell("tr \"'\" '\"' <lines >own/chapter/topic.jsonl").status, 0);
    return scratch_path("own");
}

const char *some_fixtures(const char *names)
{
    const char *folder = own_fixtures("");
    ck_assert_int_eq(run_shell("for name in %s; do grep -F \"\\\"$name\\\"\" "
                               "'%s'/fixtures/\"${name%%/*}\".jsonl || exit 1; "
                               "done >own/chapter/topic.jsonl",
                               names, LKS_SOURCE_DIR)
                         .status,
                     0);
    return folder;
}
