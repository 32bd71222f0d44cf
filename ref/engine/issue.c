/* Handing a program's commands to the port, and waiting for the end. */
#include "driver.h"

#include <stdlib.h>

enum { LONG_WAIT_MS = 1000, DEEPEST_SPAN = 2 };

typedef struct issuing {
    lks_driver *driver;
    const lks_program *program;
    size_t preloaded;
    lks_event **signals; /* for each command that has one */
    size_t events_used;
    size_t current; /* the command at hand, for a message */
    /* A span opens after the waits of its first work, so that a trace shows waiting as a gap. */
    const char *unopened[DEEPEST_SPAN];
    size_t unopened_count;
} issuing;

static lks_status open_streams(lks_driver *driver, const lks_program *program, lks_error *error)
{
    static const char *const names[LKS_STREAM_COUNT] = {"compute", "gather",   "reduce", "transfer",
                                                        "upload",  "download", "disk"};
    for (size_t c = 0; c < program->commands.count; c++) {
        const lks_stream_id id = program->commands.at[c].stream;
        if (!driver->streams[id])
            LKS_TRY(
                driver->table->stream_open(driver->device, names[id], &driver->streams[id], error));
    }
    return LKS_OK;
}

static lks_status record_event(issuing *at, lks_stream *stream, lks_event **event, lks_error *error)
{
    lks_driver *driver = at->driver;
    if (at->events_used == driver->events.count) {
        LKS_TRY(driver->table->event_open(driver->device, event, error));
        if (!LKS_PUSH(&driver->pool, &driver->events, event))
            return lks_fail_memory(error);
    }
    *event = driver->events.at[at->events_used++];
    return driver->table->event_record(driver->device, stream, *event, error);
}

/* EXE-8. Another rank's failure ends the wait too (PORT-12). */
static lks_status await_event(const lks_driver *driver, lks_event *event, lks_error *error)
{
    const uint32_t limit = driver->job->config.timeout_ms;
    lks_status status = LKS_OK;
    do
        status =
            driver->table->event_wait(driver->device, event, limit ? limit : LONG_WAIT_MS, error);
    while (status == LKS_TIMED_OUT && limit == 0 && !driver->host->aborted(driver->host->context));
    if (status == LKS_TIMED_OUT && limit > 0)
        lks_error_set(error, "no progress in %u ms", limit);
    return status;
}

static lks_status issue_waits(const issuing *at, const lks_command *command, lks_error *error)
{
    const lks_driver *driver = at->driver;
    for (size_t s = 0; s < LKS_STREAM_COUNT; s++) {
        if (command->waits[s] == 0)
            continue;
        lks_event *event = at->signals[command->waits[s] - 1];
        /* OFF-4 */
        if (driver->job->offload.wait_for_compute && command->stream == LKS_ON_UPLOAD &&
            s == LKS_ON_COMPUTE)
            LKS_TRY(await_event(driver, event, error));
        else
            LKS_TRY(driver->table->stream_wait(driver->device, driver->streams[command->stream],
                                               event, error));
    }
    return LKS_OK;
}

/* Gives the operands their addresses. Host calls get only those that have a type. */
static uint32_t resolve(const issuing *at, const lks_command *command, lks_operand *operands)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < command->ref_count; i++) {
        const lks_ref *ref = &at->program->refs.at[command->first_ref + i];
        const lks_slot *slot = lks_slot_of(at->program, *ref);
        if (command->kind == LKS_DO_HOST_CALL && ref->operand.type == LKS_NO_TYPE)
            continue;
        lks_operand *operand = &operands[count++];
        *operand = ref->operand;
        operand->offset += slot->offset;
        operand->buffer =
            slot->life == LKS_SLOT_LASTING ? slot->buffer : at->driver->arenas[slot->memory];
    }
    return count;
}

static lks_status issue_work(const issuing *at, const lks_command *command, lks_error *error)
{
    const lks_port_table *table = at->driver->table;
    lks_device *device = at->driver->device;
    lks_stream *stream = at->driver->streams[command->stream];
    lks_operand operands[LKS_MAX_OPERANDS + 1] = {0};
    lks_transfer transfers[LKS_MAX_OPERANDS + 1];
    const uint32_t count = resolve(at, command, operands);
    switch (command->kind) {
    case LKS_DO_LAUNCH:
        return table->launch(device, stream,
                             &(lks_launch){.size = sizeof(lks_launch),
                                           .op = command->launch.op,
                                           .profile = at->program->profile,
                                           .scalars = command->launch.scalars,
                                           .lengths = command->launch.lengths,
                                           .operands = operands,
                                           .operand_count = count - 1,
                                           .scratch = operands[count - 1]},
                             error);
    case LKS_DO_COPY:
        return table->copy(device, stream, &operands[0], &operands[1], error);
    case LKS_DO_HOST_CALL:
        return table->host_call(device, stream, command->host.function, command->host.context,
                                operands, count, error);
    case LKS_DO_COLLECTIVE:
        return table->collective(device, stream, command->communication.comm->communicator,
                                 command->communication.collective, &operands[0], &operands[1],
                                 error);
    default:
        for (uint32_t i = 0; i < count; i++)
            transfers[i] = (lks_transfer){command->communication.peer, operands[i]};
        return count == 0
                   ? LKS_OK
                   : table->transfer(device, stream, command->communication.comm->communicator,
                                     transfers, count, error);
    }
}

static lks_status annotate(const issuing *at, lks_stream_id stream, const char *label,
                           lks_error *error)
{
    const lks_driver *driver = at->driver;
    return driver->table->annotate(driver->device, driver->streams[stream], label, error);
}

static lks_status issue_command(issuing *at, const lks_command *command, lks_error *error)
{
    const bool on_compute = command->stream == LKS_ON_COMPUTE;
    if (command->kind == LKS_DO_BEGIN_ACTION || command->kind == LKS_DO_BEGIN_SEGMENT) {
        at->unopened[at->unopened_count++] = command->label;
        return LKS_OK;
    }
    LKS_TRY(issue_waits(at, command, error));
    for (size_t i = 0; on_compute && i < at->unopened_count; i++)
        LKS_TRY(annotate(at, LKS_ON_COMPUTE, at->unopened[i], error));
    if (on_compute)
        at->unopened_count = 0;
    if (command->kind == LKS_DO_END_ACTION || command->kind == LKS_DO_END_SEGMENT)
        return annotate(at, LKS_ON_COMPUTE, NULL, error);
    if (command->preload > 0 && command->preload <= at->preloaded)
        return LKS_OK;
    if (on_compute)
        return issue_work(at, command, error);
    LKS_TRY(annotate(at, command->stream, command->label, error));
    LKS_TRY(issue_work(at, command, error));
    return annotate(at, command->stream, NULL, error);
}

/* The host waits for these in turn. Outside a row, a time-out counts from command to command. */
static bool marks_progress(const issuing *at, const lks_command *command)
{
    return command->kind == LKS_DO_END_ACTION ||
           (command->action == LKS_NOWHERE && at->driver->job->config.timeout_ms > 0);
}

static lks_status issue_all(issuing *at, lks_error *error)
{
    lks_driver *driver = at->driver;
    const lks_command *commands = at->program->commands.at;
    const size_t count = at->program->commands.count;
    lks_event *ends[LKS_STREAM_COUNT] = {0};
    LKS_TRY(open_streams(driver, at->program, error));
    for (at->current = 0; at->current < count; at->current++) {
        const lks_command *command = &commands[at->current];
        LKS_TRY(issue_command(at, command, error));
        if (command->signals || marks_progress(at, command))
            LKS_TRY(record_event(at, driver->streams[command->stream], &at->signals[at->current],
                                 error));
    }
    for (size_t s = 0; s < LKS_STREAM_COUNT; s++) {
        if (driver->streams[s])
            LKS_TRY(record_event(at, driver->streams[s], &ends[s], error));
    }
    /* Action by action, so that the first that does not end is the one that failed. */
    for (at->current = 0; at->current < count; at->current++) {
        if (marks_progress(at, &commands[at->current]))
            LKS_TRY(await_event(driver, at->signals[at->current], error));
    }
    for (size_t s = 0; s < LKS_STREAM_COUNT; s++) {
        if (ends[s])
            LKS_TRY(await_event(driver, ends[s], error));
    }
    return LKS_OK;
}

/* A device that has failed refuses the next call too, which may be many actions further on. */
static size_t failed_action(const issuing *at)
{
    const lks_driver *driver = at->driver;
    const lks_command *commands = at->program->commands.at;
    for (size_t c = 0; c < at->current; c++) {
        lks_error ignored;
        if (commands[c].kind != LKS_DO_END_ACTION)
            continue;
        const lks_status status =
            driver->table->event_wait(driver->device, at->signals[c], 0, &ignored);
        if (status != LKS_OK && status != LKS_TIMED_OUT)
            return commands[c].action;
    }
    return at->current < at->program->commands.count ? commands[at->current].action : LKS_NOWHERE;
}

lks_status lks_issue(lks_driver *driver, const lks_program *program, size_t preloaded,
                     lks_error *error)
{
    issuing at = {.driver = driver,
                  .program = program,
                  .preloaded = preloaded,
                  .signals = calloc(program->commands.count, sizeof(lks_event *))};
    if (!at.signals)
        return lks_fail_memory(error);
    const lks_status status = issue_all(&at, error);
    if (status != LKS_OK && status != LKS_ABORTED)
        lks_blame_action(driver->job, driver->host->rank, failed_action(&at), error);
    free(at.signals);
    return status;
}
