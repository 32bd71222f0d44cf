/* A workload case: every rank runs one script, and checks its tensors as it goes (CNF-40). */
#include "events.h"
#include "process_group.h"
#include "sizes.h"
#include "workload_expected.h"
#include "workload_tensors.h"

#include <string.h>

enum { MOST_STEPS_RUN = 1 << 26 };

/* What the ranks share. */
typedef struct job {
    const lks_trial *trial;
    const lks_port *port;
    lks_workload workload;
} job;

typedef struct member {
    const job *job;
    const lks_workload *workload;
    int32_t rank;
    lks_pool pool;
    lks_harness harness;
    lks_expected expected;
    lks_workload_tensors tensors;
    lks_workload_stream *streams;
    lks_event **events;
    lks_communicator **communicators;
    uint64_t scratch_bytes;
    int64_t *turns; /* how often each step has run */
    LKS_LIST(lks_transfer) transfers;
} member;

/* ---- Work ---- */

static lks_launch launch_of(const member *me, const lks_workload_step *step, int64_t turn,
                            lks_operand operands[2])
{
    operands[0] =
        lks_tensors_operand(&me->tensors, lks_rotation_at(step->from, turn), step->part, LKS_READ);
    operands[1] = lks_tensors_operand(&me->tensors, lks_rotation_at(step->to, turn), step->part,
                                      LKS_ACCUMULATE);
    return (lks_launch){sizeof(lks_launch), LKS_OP_ACCUMULATE, me->job->trial->profile,
                        .operands = operands, .operand_count = 2};
}

static lks_status launch(member *me, const lks_workload_step *step, int64_t turn,
                         const lks_workload_stream *stream, lks_error *error)
{
    lks_operand operands[2];
    lks_launch given = launch_of(me, step, turn, operands);
    if (me->scratch_bytes > 0) {
        given.scratch =
            lks_operand_dense(LKS_U8, LKS_WRITE, &(int64_t){(int64_t)me->scratch_bytes}, 1);
        given.scratch.buffer = stream->scratch;
    }
    return LKS_HARNESS_CALL(&me->harness, launch, error, stream->handle, &given);
}

/* Lists the rank's ends of a step's messages. */
static lks_status list_transfers(member *me, const lks_workload_step *step, int64_t turn,
                                 lks_error *error)
{
    const lks_rank_group *group = lks_workload_group(me->workload, step->communicator, me->rank);
    me->transfers.count = 0;
    for (size_t i = 0; i < step->messages.count; i++) {
        const lks_workload_message *message = &step->messages.at[i];
        for (int32_t sender = 0; sender < group->count; sender++) {
            const int32_t receiver = lks_message_receiver(message, sender, group->count);
            const lks_transfer ends[] = {
                {receiver, lks_tensors_operand(&me->tensors, lks_rotation_at(message->from, turn),
                                               step->part, LKS_READ)},
                {sender, lks_tensors_operand(&me->tensors, lks_rotation_at(message->to, turn),
                                             step->part, LKS_WRITE)}};
            const bool sends = sender == group->place && receiver >= 0;
            if ((sends && !LKS_PUSH(&me->pool, &me->transfers, &ends[0])) ||
                (receiver == group->place && !LKS_PUSH(&me->pool, &me->transfers, &ends[1])))
                return lks_fail_memory(error);
        }
    }
    return LKS_OK;
}

static lks_status issue_work(member *me, const lks_workload_step *step, int64_t turn,
                             const lks_workload_stream *stream, lks_error *error)
{
    lks_harness *harness = &me->harness;
    lks_communicator *communicator = me->communicators[step->communicator];
    const size_t source = lks_rotation_at(step->from, turn);
    const size_t result = lks_rotation_at(step->to, turn);
    const lks_operand from = lks_tensors_operand(&me->tensors, source, step->part, LKS_READ);
    const lks_operand to = lks_tensors_operand(&me->tensors, result, step->part, LKS_WRITE);
    LKS_TRY(lks_expected_follow(&me->expected, step, turn, error));
    switch (step->action) {
    case LKS_DO_COPY:
        return LKS_HARNESS_CALL(harness, copy, error, stream->handle, &from, &to);
    case LKS_DO_HOST:
        return lks_tensors_copy_on_host(&me->tensors, stream->handle, source, result, step->part,
                                        error);
    case LKS_DO_ADD:
        return launch(me, step, turn, stream, error);
    case LKS_DO_TRANSFER:
        LKS_TRY(list_transfers(me, step, turn, error));
        return LKS_HARNESS_CALL(harness, transfer, error, stream->handle, communicator,
                                me->transfers.at, (uint32_t)me->transfers.count);
    default:
        return LKS_HARNESS_CALL(harness, collective, error, stream->handle, communicator,
                                (lks_collective)step->action, &from, &to);
    }
}

/* ---- Filling and checking ---- */

static lks_status write_expected(member *me, const lks_workload_stream *stream, size_t tensor,
                                 lks_error *error)
{
    return lks_tensors_visit(&me->tensors, stream, tensor,
                             lks_expected_of(&me->expected, tensor, me->rank), LKS_WRITE, error);
}

static lks_status fill(member *me, const lks_workload_stream *stream, size_t tensor, int64_t bound,
                       lks_error *error)
{
    lks_expected_renew(&me->expected, tensor, bound);
    return write_expected(me, stream, tensor, error);
}

static lks_status check(member *me, const lks_workload_stream *stream, size_t tensor,
                        lks_error *error)
{
    return lks_tensors_visit(&me->tensors, stream, tensor,
                             lks_expected_of(&me->expected, tensor, me->rank), LKS_READ, error);
}

static lks_status fill_all(member *me, lks_error *error)
{
    for (size_t i = 0; i < me->workload->tensors.count; i++)
        LKS_TRY(fill(me, me->streams, i, me->workload->usual_bound, error));
    return lks_harness_finish(&me->harness, me->streams->handle, error);
}

/* Leaves the device idle. */
static lks_status check_all(member *me, lks_error *error)
{
    lks_harness_release(&me->harness);
    for (size_t i = 0; i < me->workload->streams; i++)
        LKS_TRY(lks_harness_finish(&me->harness, me->streams[i].handle, error));
    for (size_t i = 0; i < me->workload->tensors.count; i++)
        LKS_TRY(check(me, me->streams, i, error));
    return lks_harness_finish(&me->harness, me->streams->handle, error);
}

static lks_status reallocate(member *me, int64_t more, lks_error *error)
{
    LKS_TRY(check_all(me, error));
    lks_tensors_release(&me->tensors);
    const lks_status status = lks_tensors_allocate(&me->tensors, more, error);
    if (status == LKS_NO_MEMORY && more == 0) {
        lks_error_prefix(error, "buffers that were released cannot be allocated again (PORT-8)");
        return LKS_REJECTED;
    }
    return status == LKS_OK ? fill_all(me, error) : status;
}

/* ---- The script ---- */

static lks_status run_step(member *me, const lks_workload_step *step, int64_t turn,
                           lks_error *error)
{
    lks_harness *harness = &me->harness;
    const lks_workload_stream *stream = &me->streams[lks_rotation_at(step->stream, turn)];
    lks_event *event = me->events[lks_rotation_at(step->event, turn)];
    const bool mine = step->rank < 0 || step->rank == me->rank;
    switch (step->action) {
    case LKS_DO_FILL:
        return fill(me, stream, lks_rotation_at(step->to, turn), step->bound, error);
    case LKS_DO_TOUCH:
        LKS_TRY(lks_expected_touch(&me->expected, lks_rotation_at(step->to, turn), error));
        return write_expected(me, stream, lks_rotation_at(step->to, turn), error);
    case LKS_DO_CHECK:
        return check(me, stream, lks_rotation_at(step->from, turn), error);
    case LKS_DO_HOLD:
        return mine ? lks_harness_hold(harness, stream->handle, error) : LKS_OK;
    case LKS_DO_LINGER:
        lks_harness_linger(harness, mine ? step->milliseconds : 0);
        return LKS_OK;
    case LKS_DO_RELEASE:
        lks_harness_release(harness);
        return LKS_OK;
    case LKS_DO_RECORD:
        return LKS_HARNESS_CALL(harness, event_record, error, stream->handle, event);
    case LKS_DO_WAIT:
        return LKS_HARNESS_CALL(harness, stream_wait, error, stream->handle, event);
    case LKS_DO_REACH:
        return lks_event_reach(harness, event, error);
    case LKS_DO_PENDING:
        return lks_event_expect_pending(harness, event, error);
    case LKS_DO_REALLOCATE:
        return reallocate(me, step->more, error);
    case LKS_DO_REPEAT:
        return LKS_OK;
    default:
        return issue_work(me, step, turn, stream, error);
    }
}

static lks_status run_script(member *me, lks_error *error)
{
    lks_workload_tensors *now = &me->tensors;
    now->step = 0;
    for (int64_t run = 0; now->step < me->workload->steps.count; run++) {
        if (run == MOST_STEPS_RUN)
            return lks_fail(error, LKS_BAD_INPUT, "a workload runs at most 2^26 steps");
        const lks_workload_step *step = &me->workload->steps.at[now->step];
        now->turn = me->turns[now->step]++;
        const lks_status status = run_step(me, step, now->turn, error);
        if (status != LKS_OK) {
            lks_error_append(error, " (while issuing step %zu, run %" PRId64 ")", now->step,
                             now->turn + 1);
            return status;
        }
        if (step->action == LKS_DO_REPEAT && (now->turn + 1) % step->times != 0)
            now->step -= (size_t)step->last;
        else
            now->step++;
    }
    LKS_TRY(check_all(me, error));
    return lks_tensors_check_calls(&me->tensors, error);
}

/* ---- Setting up ---- */

static lks_status find_scratch_bytes(member *me, lks_error *error)
{
    for (size_t i = 0; i < me->workload->steps.count; i++) {
        const lks_workload_step *step = &me->workload->steps.at[i];

        for (int64_t turn = 0; step->action == LKS_DO_ADD && turn < step->from.count; turn++) {
            lks_operand operands[2];
            const lks_launch given = launch_of(me, step, turn, operands);
            uint64_t bytes = 0;
            LKS_TRY(lks_harness_named(
                me->harness.calls->scratch_bytes(me->harness.state, &given, &bytes, error),
                "scratch_bytes", error));
            if (bytes > me->scratch_bytes)
                me->scratch_bytes = bytes;
        }
    }
    return LKS_OK;
}

static lks_status open_stream(member *me, lks_workload_stream *stream, lks_error *error)
{
    lks_harness *harness = &me->harness;
    LKS_TRY(LKS_HARNESS_CALL(harness, stream_open, error, "workload", &stream->handle));
    if (me->scratch_bytes > 0)
        LKS_TRY(LKS_HARNESS_CALL(harness, allocate, error, LKS_MEMORY_DEVICE, me->scratch_bytes,
                                 &stream->scratch));
    return lks_tensors_allocate_staging(&me->tensors, stream, error);
}

/* Opens nothing for a script that does not use it, since a port may have no communication. */
static lks_status open_communicator(member *me, size_t index, lks_error *error)
{
    const lks_rank_group *group = lks_workload_group(me->workload, index, me->rank);
    bool used = false, is_peer[LKS_CASE_MOST_RANKS] = {false};
    for (size_t i = 0; i < me->workload->steps.count; i++) {
        const lks_workload_step *step = &me->workload->steps.at[i];
        if (step->action > LKS_DO_ALL_REDUCE || step->communicator != index)
            continue;
        used = true;
        LKS_TRY(list_transfers(me, step, 0, error));
        for (size_t t = 0; t < me->transfers.count; t++)
            is_peer[me->transfers.at[t].peer] = true;
    }
    if (!used)
        return LKS_OK;
    int32_t peers[LKS_CASE_MOST_RANKS], count = 0;
    for (int32_t place = 0; place < group->count; place++) {
        if (is_peer[place])
            peers[count++] = place;
    }
    LKS_TRY(LKS_HARNESS_CALL(&me->harness, communicator_open, error, group->ranks, group->count,
                             &me->communicators[index]));
    return LKS_HARNESS_CALL(&me->harness, warm_up, error, me->communicators[index], peers, count);
}

static lks_status set_up(member *me, const lks_host *host, lks_error *error)
{
    const lks_workload *workload = me->workload;
    me->tensors = (lks_workload_tensors){
        .workload = workload, .harness = &me->harness, .pool = &me->pool, .rank = me->rank};
    me->streams = LKS_NEW(&me->pool, lks_workload_stream, workload->streams);
    /* NOLINTBEGIN(bugprone-sizeof-expression): the items are pointers */
    me->events = LKS_NEW(&me->pool, lks_event *, workload->events);
    me->communicators = LKS_NEW(&me->pool, lks_communicator *, workload->communicators);
    /* NOLINTEND(bugprone-sizeof-expression) */
    me->turns = LKS_NEW(&me->pool, int64_t, workload->steps.count);
    if (!me->streams || !me->events || !me->communicators || !me->turns)
        return lks_fail_memory(error);
    LKS_TRY(lks_expected_start(&me->expected, workload, &me->pool, error));
    LKS_TRY(lks_tensors_start(&me->tensors, error));
    LKS_TRY(lks_harness_open(&me->harness, me->job->port, host, error));
    LKS_TRY(find_scratch_bytes(me, error));
    for (size_t i = 0; i < workload->streams; i++)
        LKS_TRY(open_stream(me, &me->streams[i], error));
    for (size_t i = 0; i < workload->events; i++)
        LKS_TRY(LKS_HARNESS_CALL(&me->harness, event_open, error, &me->events[i]));
    LKS_TRY(lks_tensors_allocate(&me->tensors, 0, error));
    for (size_t i = 0; i < workload->communicators; i++)
        LKS_TRY(open_communicator(me, i, error));
    return fill_all(me, error);
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    const job *shared = context;
    member me = {.job = shared, .workload = &shared->workload, .rank = host->rank};
    lks_status status = set_up(&me, host, error);
    if (status == LKS_OK)
        status = run_script(&me, error);
    if (status == LKS_OK) /* no device closes while another may still need it */
        status = lks_barrier(host, error);
    lks_harness_close(&me.harness, status != LKS_OK);
    lks_pool_free(&me.pool);
    return status;
}

static lks_status run(lks_trial *trial, lks_target *target, lks_error *error)
{
    job shared = {.trial = trial, .port = target->port};
    LKS_TRY(lks_workload_read(trial, &shared.workload, error));
    return lks_target_run(target, trial->what->ranks, run_rank, &shared, NULL, error);
}

const lks_case_kind *lks_workload_kind(void)
{
    static const lks_case_kind kind = {.name = "workload", .run = run, .checks_itself = true};
    return &kind;
}
