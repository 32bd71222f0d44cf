/* The shadow layer, and its checks of launches and copies (PORT-36, PORT-49). Inputs go to the host
 * buffer before the work runs, and results after; a host task then judges them. All work is judged
 * on what the port really gave it, so the first to fail is the first that is wrong. */
#include "shadow.h"

#include "call_checks.h"
#include "shadow_device.h"
#include "tolerance.h"

#include <inttypes.h>
#include <lockstep/operand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Findings ---- */

lks_shadow_place lks_shadow_place_of(const lks_staged_stream *staged)
{
    lks_shadow_place place;
    lks_staged_stream_spans(staged, place.spans, sizeof place.spans);
    return place;
}

/* The engine labels a segment with its action and its module: "2B5 model.layers.3". */
static void explain_innermost(const char *spans, char *text, size_t capacity)
{
    const char *innermost = spans;
    for (const char *at = strstr(spans, "> "); at; at = strstr(innermost, "> "))
        innermost = at + 2;
    char *kind = NULL, *module = NULL;
    const long stage = strtol(innermost, &kind, 10);
    const long microbatch = kind > innermost && *kind ? strtol(kind + 1, &module, 10) : 0;
    if (module && module > kind + 1 && *module == ' ')
        (void)snprintf(text, capacity, " (stage %ld, microbatch %ld, module %s)", stage, microbatch,
                       module + 1);
}

lks_status lks_shadow_reject(const lks_host_task *task, const char *work,
                             const lks_shadow_place *place, lks_error *error)
{
    const lks_shadow_device *device = (const lks_shadow_device *)task->staged->device;
    char explained[sizeof place->spans + 80] = "";
    explain_innermost(place->spans, explained, sizeof explained);
    lks_error_prefix(error, "shadow: %s is wrong on stream %s%s%s%s", work, task->staged->name,
                     place->spans[0] ? ", in " : "", place->spans, explained);
    if (!atomic_exchange(&device->layer->found, true)) {
        device->layer->finder = device->host->rank;
        device->layer->finding = *error;
    }
    return LKS_REJECTED;
}

bool lks_shadow_finding(const lks_port *shadow, int32_t *rank, lks_error *finding)
{
    const lks_shadow *self = (const lks_shadow *)shadow->state;
    if (!self->found)
        return false;
    *rank = self->finder;
    *finding = self->finding;
    return true;
}

/* ---- Launches ---- */

/* The host buffer has three parts of `work.bytes`: the reference's launch, the port's results, and
 * what was accumulated into, as it was. */
typedef struct launch_check {
    lks_host_launch work;
    lks_shadow_place place;
    char names[LKS_MAX_OPERANDS][LKS_LABEL_BYTES];
} launch_check;

static lks_status check_launch(lks_host_task *task, unsigned char *host_buffer, lks_error *error)
{
    launch_check *self = (launch_check *)task;
    const lks_launch *launch = &self->work.launch;
    const lks_shadow_device *device = (const lks_shadow_device *)task->staged->device;
    lks_finished_launch finished = {.launch = launch, .features = device->layer->features};
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const lks_operand *operand = &launch->operands[i];
        unsigned char *own = host_buffer + operand->offset;
        finished.before[i] = finished.expected[i] = own;
        finished.got[i] = own + self->work.bytes;
        if (operand->access == LKS_ACCUMULATE && launch->profile == LKS_FAST)
            finished.before[i] =
                memcpy(own + 2 * self->work.bytes, own, lks_operand_span_bytes(operand));
    }
    LKS_TRY(lks_host_launch_run(task, host_buffer, error));
    const lks_status status = lks_launch_judge(&finished, error);
    if (status != LKS_REJECTED)
        return status;
    return lks_shadow_reject(task, lks_launch_name(launch), &self->place, error);
}

static lks_status launch_watched(lks_staged_stream *staged, const lks_launch *launch,
                                 const lks_host_launch *work, lks_error *error)
{
    const lks_placed_operands moved = {launch->operands, work->operands, launch->operand_count};
    LKS_TRY(lks_staging_download(staged, moved, LKS_READ, 0, error));
    LKS_TRY(LKS_INNER(staged->device, launch, staged->stream, launch, error));
    return lks_staging_download(staged, moved, LKS_WRITE, work->bytes, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    lks_staged_stream *staged = NULL;
    lks_host_launch *work = NULL;
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    LKS_TRY(lks_host_launch_new(&((lks_shadow_device *)device)->reference_device, launch,
                                sizeof(launch_check), &work, error));
    const lks_status status = launch_watched(staged, launch, work, error);
    if (status != LKS_OK) {
        free(work);
        return status;
    }
    launch_check *self = (launch_check *)work;
    work->task.run = check_launch;
    work->task.host_bytes = 3 * work->bytes;
    self->place = lks_shadow_place_of(staged);
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        if (launch->operands[i].type == LKS_NO_TYPE || !(launch->operands[i].access & LKS_WRITE))
            continue;
        (void)snprintf(self->names[i], LKS_LABEL_BYTES, "%s",
                       lks_tensor_name(&launch->operands[i]));
        work->operands[i].name = self->names[i];
    }
    return lks_staging_queue(staged, &work->task, error);
}

/* ---- Copies ---- */

bool lks_shadow_can_stage(const lks_operand *operand)
{
    return lks_operand_span_bytes(operand) != UINT64_MAX && lks_operand_is_dense(operand);
}

lks_status lks_shadow_download(lks_staged_stream *staged, const lks_operand *operand,
                               uint64_t offset, lks_error *error)
{
    lks_operand placed = lks_host_buffer_place(operand, &offset);
    placed.access = LKS_READ;
    return lks_staging_download(staged, (lks_placed_operands){operand, &placed, 1}, LKS_READ, 0,
                                error);
}

/* The host buffer has the source, and then the destination. */
typedef struct copy_check {
    lks_host_task task;
    lks_shadow_place place;
    char from[LKS_LABEL_BYTES], to[LKS_LABEL_BYTES];
} copy_check;

/* NOLINTNEXTLINE(readability-non-const-parameter): a task's signature */
static lks_status check_copy(lks_host_task *task, unsigned char *host_buffer, lks_error *error)
{
    const copy_check *self = (const copy_check *)task;
    const uint64_t bytes = task->host_bytes / 2;
    const unsigned char *from = host_buffer, *to = host_buffer + bytes;
    if (memcmp(from, to, bytes) == 0)
        return LKS_OK;
    uint64_t first = 0;
    while (from[first] == to[first])
        first++;
    lks_error_set(error, "byte %" PRIu64 " of %" PRIu64 " is 0x%02x in %s, but was 0x%02x in %s",
                  first, bytes, to[first], self->to, from[first], self->from);
    return lks_shadow_reject(task, "copy", &self->place, error);
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    const uint64_t bytes = lks_operand_span_bytes(from);
    if (!lks_shadow_can_stage(from) || !lks_shadow_can_stage(to) ||
        bytes != lks_operand_span_bytes(to))
        return LKS_INNER(device, copy, stream, from, to, error);
    lks_staged_stream *staged = NULL;
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    LKS_TRY(lks_shadow_download(staged, from, 0, error));
    LKS_TRY(LKS_INNER(device, copy, stream, from, to, error));
    LKS_TRY(lks_shadow_download(staged, to, bytes, error));
    copy_check *check = calloc(1, sizeof *check);
    if (!check)
        return lks_fail_memory(error);
    check->task = (lks_host_task){.run = check_copy, .host_bytes = 2 * bytes};
    check->place = lks_shadow_place_of(staged);
    (void)snprintf(check->from, sizeof check->from, "%s", lks_tensor_name(from));
    (void)snprintf(check->to, sizeof check->to, "%s", lks_tensor_name(to));
    return lks_staging_queue(staged, &check->task, error);
}

/* ---- The layer ---- */

static void device_close(lks_device *device)
{
    lks_shadow_device *self = (lks_shadow_device *)device;
    lks_staging_close(device);
    lks_shadow_messages_close(self);
    lks_reference_device_close(&self->reference_device);
    free(self);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    lks_device *made = NULL;
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(lks_shadow_device), &made, error));
    lks_shadow_device *self = (lks_shadow_device *)made;
    self->layer = (lks_shadow *)layer;
    self->host = host;
    lks_reference_device_start(&self->reference_device, self->layer->reference, host);
    lks_status status = lks_staging_open(made, LKS_LARGE_WINDOW_BYTES, error);
    if (status == LKS_OK)
        status = lks_shadow_messages_open(self, error);
    if (status == LKS_OK)
        *device = made;
    else
        device_close(made);
    return status;
}

lks_status lks_layer_shadow(const lks_port *inner, const lks_port *reference, lks_port **port,
                            lks_error *error)
{
    LKS_TRY(lks_layer_open(inner, sizeof(lks_shadow), port, error));
    lks_shadow *self = (lks_shadow *)(*port)->state;
    self->reference = reference;
    self->features = lks_port_features(inner);
    lks_port_table *table = &(*port)->table;
    table->device_open = device_open;
    table->device_close = device_close;
    table->stream_open = lks_staging_stream_open;
    table->annotate = lks_staging_annotate;
    table->launch = launch;
    table->copy = copy;
    lks_shadow_watch_messages(table);
    return LKS_OK;
}
