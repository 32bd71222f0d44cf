#include "stand_in.h"

#include "call_checks.h"

#include <lockstep/operand.h>
#include <stdlib.h>
#include <string.h>

void lks_stand_in_start(lks_stand_in *self, const lks_port *reference, const lks_host *host)
{
    *self = (lks_stand_in){.inner.calls = &reference->table, .reference = reference, .host = host};
    pthread_mutex_init(&self->lock, NULL);
}

void lks_stand_in_close(lks_stand_in *self)
{
    if (self->inner.device)
        self->inner.calls->device_close(self->inner.device);
    pthread_mutex_destroy(&self->lock);
}

lks_status lks_stand_in_open(lks_stand_in *self, lks_error *error)
{
    if (!self->inner.device)
        LKS_TRY(self->inner.calls->device_open(self->reference->state, self->host,
                                               &self->inner.device, error));
    if (!self->stream)
        LKS_TRY(LKS_INNER(self, stream_open, "reference", &self->stream, error));
    return self->event ? LKS_OK : LKS_INNER(self, event_open, &self->event, error);
}

static lks_status make_room(lks_stand_in *self, uint64_t bytes, lks_error *error)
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

typedef struct desk_bytes {
    unsigned char *at;
    uint64_t count;
} desk_bytes;

static lks_status take_desk(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const desk_bytes *desk = context;
    memcpy(data[0], desk->at, desk->count);
    return LKS_OK;
}

static lks_status return_desk(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const desk_bytes *desk = context;
    memcpy(desk->at, data[0], desk->count);
    return LKS_OK;
}

static lks_status run_locked(lks_stand_in *self, lks_errand *errand, desk_bytes *desk,
                             uint64_t extra,
                             lks_status (*issue)(lks_stand_in *, lks_errand *, lks_error *),
                             lks_error *error)
{
    LKS_TRY(lks_stand_in_open(self, error));
    LKS_TRY(make_room(self, desk->count + extra, error));
    const int64_t count = (int64_t)desk->count;
    lks_operand locked = lks_operand_dense(LKS_U8, LKS_ACCUMULATE, &count, 1), memory = locked;
    locked.buffer = self->locked;
    memory.buffer = self->memory;
    LKS_TRY(LKS_INNER(self, host_call, self->stream, take_desk, desk, &locked, 1, error));
    LKS_TRY(LKS_INNER(self, copy, self->stream, &locked, &memory, error));
    LKS_TRY(issue(self, errand, error));
    LKS_TRY(LKS_INNER(self, copy, self->stream, &memory, &locked, error));
    LKS_TRY(LKS_INNER(self, host_call, self->stream, return_desk, desk, &locked, 1, error));
    LKS_TRY(LKS_INNER(self, event_record, self->stream, self->event, error));
    return LKS_INNER(self, event_wait, self->event, UINT32_MAX, error);
}

lks_status lks_stand_in_run(lks_stand_in *self, lks_errand *errand, uint64_t bytes, uint64_t extra,
                            lks_status (*issue)(lks_stand_in *, lks_errand *, lks_error *),
                            lks_error *error)
{
    desk_bytes desk = {errand->route->desk, bytes};
    pthread_mutex_lock(&self->lock);
    lks_status status = lks_fault_report(&self->fault, error);
    if (status == LKS_OK)
        status = run_locked(self, errand, &desk, extra, issue, error);
    if (status != LKS_OK) {
        lks_fault_set(&self->fault, status, "%s", error->message);
        /* What is queued there points at the desk. The cause goes first, to be the job's. */
        self->host->abort(self->host->context, status, error->message);
        if (self->inner.device)
            self->inner.calls->device_abort(self->inner.device);
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

/* ---- Launches ---- */

lks_status lks_desk_launch_new(lks_stand_in *stand_in, const lks_launch *launch,
                               size_t struct_bytes, lks_desk_launch **made, lks_error *error)
{
    const lks_port *reference = stand_in->reference;
    uint64_t scratch_bytes = 0;
    LKS_TRY(reference->table.scratch_bytes(reference->state, launch, &scratch_bytes, error));
    const size_t length_bytes = lks_length_count(launch) * sizeof(int64_t);
    lks_desk_launch *work = calloc(1, struct_bytes + length_bytes);
    if (!work)
        return lks_fail_memory(error);
    for (uint32_t i = 0; i < launch->operand_count; i++)
        work->operands[i] = lks_desk_place(&launch->operands[i], &work->bytes);
    work->errand.run = lks_desk_launch_run;
    work->errand.desk_bytes = work->bytes;
    work->stand_in = stand_in;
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

static lks_status issue_launch(lks_stand_in *self, lks_errand *errand, lks_error *error)
{
    lks_desk_launch *work = (lks_desk_launch *)errand;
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

lks_status lks_desk_launch_run(lks_errand *errand, unsigned char *desk, /* NOLINT: an errand's */
                               lks_error *error)
{
    (void)desk;
    lks_desk_launch *work = (lks_desk_launch *)errand;
    return lks_stand_in_run(work->stand_in, errand, work->bytes, work->scratch_bytes, issue_launch,
                            error);
}
