/* What streams, copies and communication get wrong, and what an engine would. */
#include "defects.h"

#include "cpu_device.h"

#include <lockstep/operand.h>
#include <lockstep/scalar.h>

#define WAIT(name)                                                                                 \
    static lks_status name(lks_device *device, lks_stream *stream, lks_event *event,               \
                           lks_error *error)
#define COPY(name)                                                                                 \
    static lks_status name(lks_device *device, lks_stream *stream, const lks_operand *from,        \
                           const lks_operand *to, lks_error *error)
#define HOST_CALL(name)                                                                            \
    static lks_status name(lks_device *device, lks_stream *stream, lks_host_function function,     \
                           void *context, const lks_operand *operands, uint32_t count,             \
                           lks_error *error)
#define TRANSFER(name)                                                                             \
    static lks_status name(lks_device *device, lks_stream *stream, lks_communicator *group,        \
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
#define COLLECTIVE(name)                                                                           \
    static lks_status name(lks_device *device, lks_stream *stream, lks_communicator *group,        \
                           lks_collective kind, const lks_operand *from, const lks_operand *to,    \
                           lks_error *error)
#define RIGHT_COLLECTIVE lks_cpu_collective(device, stream, group, kind, from, to, error)

enum { MOST_TRANSFERS = 256 };

static lks_operand retyped(const lks_operand *operand, lks_type type, int64_t count)
{
    lks_operand changed = lks_operand_dense(type, operand->access, &count, 1);
    changed.buffer = operand->buffer;
    changed.offset = operand->offset;
    return changed;
}

static lks_operand whole_words(const lks_operand *operand)
{
    return retyped(operand, LKS_U8, (int64_t)lks_operand_span_bytes(operand) / 4 * 4);
}

/* ---- Streams and copies ---- */

WAIT(ignored_wait)
{
    (void)device, (void)stream, (void)event, (void)error;
    return LKS_OK;
}

WAIT(wait_for_later_work_too)
{
    lks_event all = {event->stream, event->stream ? event->stream->issued : 0};
    return lks_cpu_stream_wait(device, stream, &all, error);
}

static lks_status timeout_taken_for_done(lks_device *device, lks_event *event,
                                         uint32_t milliseconds, lks_error *error)
{
    const lks_status status = lks_cpu_event_wait(device, event, milliseconds, error);
    return status == LKS_TIMED_OUT ? LKS_OK : status;
}

static lks_status failure_without_its_cause(lks_device *device, lks_event *event,
                                            uint32_t milliseconds, lks_error *error)
{
    const lks_status status = lks_cpu_event_wait(device, event, milliseconds, error);
    return status == LKS_OK || status == LKS_TIMED_OUT ? status
                                                       : lks_fail(error, LKS_FAILED, "error 700");
}

HOST_CALL(host_call_blocks_its_caller)
{
    (void)device, (void)stream, (void)operands, (void)count;
    void *data[LKS_MAX_OPERANDS];
    if (count == 0)
        return function(context, memset(data, 0, sizeof data), error);
    return lks_cpu_host_call(device, stream, function, context, operands, count, error);
}

COPY(copy_in_whole_words)
{
    const lks_operand ends[] = {whole_words(from), whole_words(to)};
    return lks_cpu_copy(device, stream, &ends[0], &ends[1], error);
}

COPY(offset_lost_within_the_device)
{
    lks_operand source = *from;
    if (from->buffer->extent.memory + to->buffer->extent.memory == LKS_MEMORY_DEVICE)
        source.offset -= source.offset % 256;
    return lks_cpu_copy(device, stream, &source, to, error);
}

/* ---- Communication ---- */

/* The first two sends of one size to one peer change places. */
TRANSFER(swapped_messages)
{
    lks_transfer changed[MOST_TRANSFERS];
    memcpy(changed, transfers, count * sizeof *changed);
    for (uint32_t i = 0; i < count * count; i++) {
        const lks_transfer *a = &transfers[i / count], *b = &transfers[i % count];
        if (a < b && a->peer == b->peer && a->operand.type == b->operand.type &&
            a->operand.access == LKS_READ && b->operand.access == LKS_READ &&
            lks_operand_elements(&a->operand) == lks_operand_elements(&b->operand)) {
            changed[i / count] = *b;
            changed[i % count] = *a;
            break;
        }
    }
    return lks_cpu_transfer(device, stream, group, changed, count, error);
}

TRANSFER(transfer_in_whole_words)
{
    lks_transfer changed[MOST_TRANSFERS];
    for (uint32_t i = 0; i < count; i++)
        changed[i] = (lks_transfer){transfers[i].peer, whole_words(&transfers[i].operand)};
    return lks_cpu_transfer(device, stream, group, changed, count, error);
}

COLLECTIVE(sum_drops_its_tail)
{
    const int64_t count = lks_operand_elements(to) / group->count * group->count;
    const lks_operand ends[] = {retyped(from, to->type, count), retyped(to, to->type, count)};
    if (kind == LKS_ALL_REDUCE)
        from = &ends[0], to = &ends[1];
    return RIGHT_COLLECTIVE;
}

COLLECTIVE(i64_summed_as_two_i32)
{
    const lks_operand ends[] = {retyped(from, LKS_I32, 2 * lks_operand_elements(from)),
                                retyped(to, LKS_I32, 2 * lks_operand_elements(to))};
    if (to->type == LKS_I64)
        from = &ends[0], to = &ends[1];
    return RIGHT_COLLECTIVE;
}

static void keep_53_bits(call *c)
{
    for (int64_t *word = c->data[0]; word < (int64_t *)c->data[0] + count_of(c, 0); word++)
        *word = (int64_t)fmin((double)*word, 0x1p63 - 1024);
}

COLLECTIVE(i64_summed_in_float64)
{
    LKS_TRY(RIGHT_COLLECTIVE);
    const bool sums = kind != LKS_ALL_GATHER && to->type == LKS_I64;
    return sums ? change_later(stream, to, 0, keep_53_bits) : LKS_OK;
}

static void divide(call *c)
{
    for (int64_t i = 0; i < count_of(c, 0); i++)
        put(c, 0, i, get(c, 0, i) / (float)c->launch.scalars.whole[0]);
}

COLLECTIVE(average_for_a_sum)
{
    LKS_TRY(RIGHT_COLLECTIVE);
    const bool averages = kind == LKS_REDUCE_SCATTER && group->count > 1 && to->type != LKS_I32;
    return averages ? change_later(stream, to, group->count, divide) : LKS_OK;
}

/* Only sums that may have been rounded. */
static void nudge(call *c)
{
    for (int64_t i = 0; i < count_of(c, 0); i++) {
        if (lks_float_bits(get(c, 0, i)) % 2 == 1)
            put(c, 0, i, nextafterf(get(c, 0, i), 0));
    }
}

COLLECTIVE(members_sum_in_their_own_orders)
{
    LKS_TRY(RIGHT_COLLECTIVE);
    const bool differs = kind == LKS_ALL_REDUCE && to->type == LKS_F32 && group->place == 2;
    return differs ? change_later(stream, to, 0, nudge) : LKS_OK;
}

COLLECTIVE(collective_on_its_own_stream)
{
    LKS_TRY(lks_cpu_stream_open(device, "own", &stream, error));
    lks_stream *first = device->streams;
    while (first->next)
        first = first->next;
    LKS_TRY(RIGHT_COLLECTIVE);
    return lks_cpu_stream_wait(device, first, &group->last, error);
}

const defect *runtime_defects(void)
{
#define IN(part, function, section, says) #function, "port/" section, says, .calls.part = function
    static const defect all[] = {
        {IN(stream_wait, ignored_wait, "streams", "PORT-11"), .races = true},
        {IN(stream_wait, wait_for_later_work_too, "streams", "PORT-10")},
        {IN(event_wait, timeout_taken_for_done, "streams", "PORT-11")},
        {IN(event_wait, failure_without_its_cause, "device", "PORT-13")},
        {"abort_stays_local", "port/device", "PORT-6", .calls.device_abort = lks_cpu_stop},
        {IN(host_call, host_call_blocks_its_caller, "device", "PORT-10")},
        {IN(copy, copy_in_whole_words, "copies", "b[")},
        {IN(copy, offset_lost_within_the_device, "copies", "b[")},
        {IN(transfer, swapped_messages, "transfers", "message")},
        {IN(transfer, transfer_in_whole_words, "transfers", "message")},
        {IN(collective, sum_drops_its_tail, "collectives", "to0[")},
        {IN(collective, i64_summed_as_two_i32, "collectives", "units apart"), .shows = EXACT},
        {IN(collective, i64_summed_in_float64, "collectives", " apart"), .shows = EXACT},
        {IN(collective, average_for_a_sum, "collectives", "to0[")},
        {IN(collective, members_sum_in_their_own_orders, "collectives", "to2[")},
        {IN(collective, collective_on_its_own_stream, "collectives", "elements are wrong"),
         .races = true},
        {0}};
#undef IN
    return all;
}

/* ---- Engines ---- */

static bool is_named(const lks_operand *tensor, const char *part)
{
    return tensor->name && strstr(tensor->name, part);
}

/* Each microbatch counts alike, however few of its positions have labels. */
static void mean_of_means(call *c)
{
    int64_t labelled = 0;
    for (int64_t i = 0; i < count_of(c, 1); i++)
        labelled += ((const int32_t *)c->data[1])[i] != LKS_IGNORED_LABEL;
    if (labelled > 0)
        c->launch.scalars.real[0] *= (float)count_of(c, 1) / (float)labelled;
    run_right(c);
}

static void never_clipped(call *c)
{
    c->launch.scalars.real[LKS_ADAMW_CLIP_FACTOR] = 1;
    run_right(c);
}

static void no_weight_decay(call *c)
{
    c->launch.scalars.real[LKS_ADAMW_DECAY_FACTOR] = 1;
    run_right(c);
}

static void moments_forgotten(call *c)
{
    memset(c->data[2], 0, lks_operand_span_bytes(&c->operands[2]));
    run_right(c);
}

static void gradients_never_cleared(call *c)
{
    if (!c->after_update || !strstr(c->first_name, "gradient"))
        run_right(c);
}

static void weight_pass_lost(call *c)
{
    if (!c->in_weight_pass)
        run_right(c);
}

static void shards_start_alike(call *c)
{
    c->launch.scalars.whole[1] = 0;
    run_right(c);
}

COLLECTIVE(norm_of_one_rank)
{
    if (!is_named(to, "totals"))
        return RIGHT_COLLECTIVE;
    const lks_operand loss = retyped(to, to->type, lks_operand_elements(to) / 2);
    return lks_cpu_collective(device, stream, group, kind, &loss, &loss, error);
}

COLLECTIVE(copies_not_summed)
{
    return kind == LKS_ALL_REDUCE && is_named(to, "gradient") ? LKS_OK : RIGHT_COLLECTIVE;
}

COLLECTIVE(not_gathered_again)
{
    return kind == LKS_ALL_GATHER && has_updated() ? LKS_OK : RIGHT_COLLECTIVE;
}

COPY(moment_not_written_home)
{
    const bool lost = has_updated() && to->buffer->extent.memory == LKS_MEMORY_LOCKED &&
                      strcmp(stream->name, "download") == 0 && is_named(to, "second moment");
    return lost ? LKS_OK : lks_cpu_copy(device, stream, from, to, error);
}

const defect *engine_defects(void)
{
#define BY(op, kernel, section, says) #kernel, section, says, BOTH, LKS_OP_##op, kernel
#define IN(part, function, section, says) #function, section, says, .calls.part = function
    static const defect all[] = {
        {BY(CROSS_ENTROPY, mean_of_means, "training/features", "step1/gradient/")},
        {BY(ADAMW, never_clipped, "training/features", "step2/loss")},
        {BY(ADAMW, no_weight_decay, "training/features", "step2/loss")},
        {BY(ADAMW, moments_forgotten, "training/features", "weight/")},
        {BY(FILL, gradients_never_cleared, "training/features", "step2/grad_norm")},
        {BY(LINEAR_GRAD_WEIGHT, weight_pass_lost, "training/pairs", "step1/grad")},
        {BY(RANDOM_NORMAL, shards_start_alike, "initialisation/weights", "weight/")},
        {IN(collective, norm_of_one_rank, "training/features", "step1/grad_norm")},
        {IN(collective, copies_not_summed, "training/pairs", "step1/grad")},
        {"gradients_averaged", "training/features", "step1/gradient/",
         .calls.collective = average_for_a_sum},
        {IN(collective, not_gathered_again, "training/features", "step")},
        {IN(copy, moment_not_written_home, "training/pairs", " is 0x")},
        {0}};
    return all;
}
