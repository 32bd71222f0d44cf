#include "reference_device.h"

#include "call_checks.h"

#include <lockstep/operand.h>
#include <stdlib.h>
#include <string.h>

void lks_reference_device_start(lks_reference_device *self, const lks_port *reference,
                                const lks_host *host)
{
    *self = (lks_reference_device){
        .inner.calls = &reference->table, .reference = reference, .host = host};
    pthread_mutex_init(&self->lock, NULL);
}

void lks_reference_device_close(lks_reference_device *self)
{
    if (self->inner.device)
        self->inner.calls->device_close(self->inner.device);
    pthread_mutex_destroy(&self->lock);
}

lks_status lks_reference_device_open(lks_reference_device *self, lks_error *error)
{
    if (!self->inner.device)
        LKS_TRY(self->inner.calls->device_open(self->reference->state, self->host,
                                               &self->inner.device, error));
    if (!self->stream)
        LKS_TRY(LKS_INNER(self, stream_open, "reference", &self->stream, error));
    return self->event ? LKS_OK : LKS_INNER(self, event_open, &self->event, error);
}

static lks_status make_room(lks_reference_device *self, uint64_t bytes, lks_error *error)
{
    if (self->memory && bytes <= self->bytes)
        return LKS_OK;
    LKS_INNER(self, release, self->locked);
    LKS_INNER(self, release, self->memory);
    self->locked = self->memory = NULL;
    self->bytes = bytes;
    LKS_TRY(LKS_INNER(self, allocate, LKS_MEMORY_LOCKED, bytes, &self->locked, error));
    return LKS_INNER(self, allocate, LKS_MEMORY_DEVICE, bytes, &self->memory, error);
}

typedef struct host_bytes {
    unsigned char *at;
    uint64_t count;
} host_bytes;

static lks_status read_host_buffer(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const host_bytes *host_buffer = context;
    memcpy(data[0], host_buffer->at, host_buffer->count);
    return LKS_OK;
}

static lks_status write_host_buffer(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const host_bytes *host_buffer = context;
    memcpy(host_buffer->at, data[0], host_buffer->count);
    return LKS_OK;
}

static lks_status
run_locked(lks_reference_device *self, lks_host_task *task, host_bytes *host_buffer, uint64_t extra,
           lks_status (*issue)(lks_reference_device *, lks_host_task *, lks_error *),
           lks_error *error)
{
    LKS_TRY(lks_reference_device_open(self, error));
    LKS_TRY(make_room(self, host_buffer->count + extra, error));
    const int64_t count = (int64_t)host_buffer->count;
    lks_operand locked = lks_operand_dense(LKS_U8, LKS_ACCUMULATE, &count, 1), memory = locked;
    locked.buffer = self->locked;
    memory.buffer = self->memory;
    LKS_TRY(
        LKS_INNER(self, host_call, self->stream, read_host_buffer, host_buffer, &locked, 1, error));
    LKS_TRY(LKS_INNER(self, copy, self->stream, &locked, &memory, error));
    LKS_TRY(issue(self, task, error));
    LKS_TRY(LKS_INNER(self, copy, self->stream, &memory, &locked, error));
    LKS_TRY(LKS_INNER(self, host_call, self->stream, write_host_buffer, host_buffer, &locked, 1,
                      error));
    LKS_TRY(LKS_INNER(self, event_record, self->stream, self->event, error));
    return LKS_INNER(self, event_wait, self->event, UINT32_MAX, error);
}

lks_status lks_reference_device_run(
    lks_reference_device *self, lks_host_task *task, uint64_t bytes, uint64_t extra,
    lks_status (*issue)(lks_reference_device *, lks_host_task *, lks_error *), lks_error *error)
{
    host_bytes host_buffer = {task->staged->host_buffer, bytes};
    pthread_mutex_lock(&self->lock);
    lks_status status = lks_fault_report(&self->fault, error);
    if (status == LKS_OK)
        status = run_locked(self, task, &host_buffer, extra, issue, error);
    if (status != LKS_OK) {
        lks_fault_set(&self->fault, status, "%s", error->message);
        /* What is queued there points at the host buffer. The cause goes first, to be the job's. */
        self->host->abort(self->host->context, status, error->message);
        if (self->inner.device)
            self->inner.calls->device_abort(self->inner.device);
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* ---- Launches ---- */

lks_status lks_host_launch_new(lks_reference_device *reference_device, const lks_launch *launch,
                               size_t struct_bytes, lks_host_launch **made, lks_error *error)
{
    const lks_port *reference = reference_device->reference;
    uint64_t scratch_bytes = 0;
    LKS_TRY(reference->table.scratch_bytes(reference->state, launch, &scratch_bytes, error));
    const size_t length_bytes = lks_length_count(launch) * sizeof(int64_t);
    lks_host_launch *work = calloc(1, struct_bytes + length_bytes);
    if (!work)
        return lks_fail_memory(error);
    for (uint32_t i = 0; i < launch->operand_count; i++)
        work->operands[i] = lks_host_buffer_place(&launch->operands[i], &work->bytes);
    work->task.run = lks_host_launch_run;
    work->task.host_bytes = work->bytes;
    work->reference_device = reference_device;
    work->scratch_bytes = scratch_bytes;
    work->launch = (lks_launch){.size = sizeof work->launch,
                                .op = launch->op,
                                .profile = launch->profile,
                                .scalars = launch->scalars,
                                .operands = work->operands,
                                .operand_count = launch->operand_count};
    if (length_bytes > 0)
        work->launch.lengths = memcpy((char *)work + struct_bytes, launch->lengths, length_bytes);
    *made = work;
    return LKS_OK;
}

static lks_status issue_launch(lks_reference_device *self, lks_host_task *task, lks_error *error)
{
    lks_host_launch *work = (lks_host_launch *)task;
    for (uint32_t i = 0; i < work->launch.operand_count; i++)
        work->operands[i].buffer = self->memory;
    if (work->scratch_bytes > 0) {
        const int64_t count = (int64_t)work->scratch_bytes;
        work->launch.scratch = lks_operand_dense(LKS_U8, LKS_WRITE, &count, 1);
        work->launch.scratch.buffer = self->memory;
        work->launch.scratch.offset = work->bytes;
    }
    return LKS_INNER(self, launch, self->stream, &work->launch, error);
}

lks_status lks_host_launch_run(lks_host_task *task,
                               unsigned char *host_buffer, /* NOLINT: a task's */
                               lks_error *error)
{
    (void)host_buffer;
    lks_host_launch *work = (lks_host_launch *)task;
    return lks_reference_device_run(work->reference_device, task, work->bytes, work->scratch_bytes,
                                    issue_launch, error);
}
