#include "kernel_issue.h"

#include "kernel_others.h"
#include "sizes.h"

#include <string.h>

/* A launch that rewrites an input, whose ends also serve a copy or a message. */
static lks_launch conversion(const lks_issuer *self, const lks_issued_tensor *one,
                             const lks_operand *source, lks_operand ends[2])
{
    ends[0] = *source;
    ends[0].access = LKS_READ;
    ends[1] = *one->placed;
    ends[1].access = LKS_WRITE;
    return (lks_launch){.size = sizeof(lks_launch),
                        .op = LKS_OP_CONVERT,
                        .profile = self->launched->launch.profile,
                        .operands = ends,
                        .operand_count = 2};
}

/* ---- Allocating ---- */

static lks_status ask_scratch(const lks_issuer *self, const lks_launch *launch, uint64_t *bytes,
                              lks_error *error)
{
    const lks_harness *harness = self->harness;
    LKS_TRY(lks_harness_named(harness->calls->scratch_bytes(harness->state, launch, bytes, error),
                              "scratch_bytes", error));
    if (*bytes > (uint64_t)LKS_MAX_ELEMENTS)
        return lks_fail(error, LKS_REJECTED, "scratch_bytes asks for more than any device has");
    return LKS_OK;
}

static lks_status raise_to_scratch(const lks_issuer *self, const lks_launch *launch, uint64_t *most,
                                   lks_error *error)
{
    uint64_t bytes = 0;
    LKS_TRY(ask_scratch(self, launch, &bytes, error));
    *most = bytes > *most ? bytes : *most;
    return LKS_OK;
}

/* The scratch is exactly what the launch asks for, so that its guard is tight; with other launches,
 * the most. */
lks_status lks_issuer_allocate(lks_issuer *self, lks_error *error)
{
    uint64_t most = 0;
    LKS_TRY(ask_scratch(self, &self->launched->launch, &most, error));
    lks_other_launch other;
    for (int64_t n = 0; lks_earlier_launch(self, n, &other); n++)
        LKS_TRY(raise_to_scratch(self, &other.launch, &most, error));
    for (size_t i = 0; i < LKS_MAX_OPERANDS; i++) {
        const lks_issued_tensor *one = &self->tensors[i];
        if (self->reuse != LKS_BY_LAUNCH || !one->last)
            continue;
        lks_operand ends[2];
        const lks_launch launch = conversion(self, one, one->last, ends);
        LKS_TRY(raise_to_scratch(self, &launch, &most, error));
    }
    const uint64_t apart = self->two_streams ? (uint64_t)lks_round_up((int64_t)most, 256) : 0;
    const lks_operand *scratch = most ? lks_harness_scratch(self->harness, apart + most) : NULL;
    LKS_TRY(lks_harness_allocate(self->harness, error));
    if (scratch)
        self->scratch = self->second_scratch = *scratch;
    self->second_scratch.offset += apart;
    for (uint32_t i = 0; i < self->core->launch.operand_count; i++) {
        const lks_operand *placed = self->tensors[i].placed;
        self->launched->operands[i].buffer = placed ? placed->buffer : NULL;
        self->launched->operands[i].offset = placed ? placed->offset : 0;
    }
    return LKS_OK;
}

/* ---- Issuing ---- */

static lks_status issue_on(lks_issuer *self, lks_stream *stream, lks_operand scratch,
                           lks_launch launch, lks_error *error)
{
    uint64_t bytes = 0;
    LKS_TRY(ask_scratch(self, &launch, &bytes, error));
    if (bytes > 0) {
        launch.scratch = scratch;
        launch.scratch.shape[0] = lks_min((int64_t)bytes, scratch.shape[0]);
    }
    return LKS_HARNESS_CALL(self->harness, launch, error, stream, &launch);
}

static lks_status issue(lks_issuer *self, lks_launch launch, lks_error *error)
{
    return issue_on(self, self->harness->stream, self->scratch, launch, error);
}

static lks_status send_to_itself(lks_issuer *self, const lks_operand ends[2], lks_error *error)
{
    lks_harness *harness = self->harness;
    const int32_t only_member = 0;
    if (!harness->alone) {
        LKS_TRY(
            LKS_HARNESS_CALL(harness, communicator_open, error, &only_member, 1, &harness->alone));
        LKS_TRY(LKS_HARNESS_CALL(harness, warm_up, error, harness->alone, &only_member, 1));
    }
    if (self->reuse == LKS_BY_ALL_GATHER)
        return LKS_HARNESS_CALL(harness, collective, error, harness->stream, harness->alone,
                                LKS_ALL_GATHER, &ends[0], &ends[1]);
    const lks_transfer group[] = {{only_member, ends[0]}, {only_member, ends[1]}};
    return LKS_HARNESS_CALL(harness, transfer, error, harness->stream, harness->alone, group, 2);
}

static lks_status rewrite_inputs(lks_issuer *self, bool last, lks_error *error)
{
    for (size_t i = 0; i < LKS_MAX_OPERANDS; i++) {
        const lks_issued_tensor *one = &self->tensors[i];
        if (!one->last)
            continue;
        lks_operand ends[2];
        const lks_launch launch = conversion(self, one, last ? one->last : one->earlier, ends);
        if (self->reuse == LKS_BY_LAUNCH)
            LKS_TRY(issue(self, launch, error));
        else if (self->reuse == LKS_BY_COPY)
            LKS_TRY(LKS_HARNESS_CALL(self->harness, copy, error, self->harness->stream, &ends[0],
                                     &ends[1]));
        else
            LKS_TRY(send_to_itself(self, ends, error));
    }
    return LKS_OK;
}

/* CNF-38 */
static lks_status issue_earlier(lks_issuer *self, lks_error *error)
{
    lks_other_launch other;
    LKS_TRY(rewrite_inputs(self, false, error));
    for (int64_t n = 0; lks_earlier_launch(self, n, &other); n++)
        LKS_TRY(issue(self, other.launch, error));
    return rewrite_inputs(self, true, error);
}

/* CNF-51. A port may load a kernel's code at its first launch, so one ends before the hold. */
static lks_status issue_before_others(lks_issuer *self, lks_error *error)
{
    lks_harness *harness = self->harness;
    lks_other_launch other;
    lks_halved_launch(self, &other);
    for (uint32_t i = 0; i < other.launch.operand_count; i++) {
        if (self->tensors[i].spare)
            other.operands[i] = *self->tensors[i].spare;
    }
    LKS_TRY(issue(self, other.launch, error));
    LKS_TRY(lks_harness_finish(harness, harness->stream, error));
    LKS_TRY(lks_harness_hold(harness, harness->stream, error));
    LKS_TRY(issue(self, self->launched->launch, error));
    for (int64_t i = 0; i < self->queued; i++)
        LKS_TRY(issue(self, other.launch, error));
    return LKS_OK;
}

/* CNF-61. Each launch's results lie behind those of the one before. */
static lks_status issue_often(lks_issuer *self, lks_error *error)
{
    lks_operand operands[LKS_MAX_OPERANDS];
    lks_launch launch = self->launched->launch;
    launch.operands = memcpy(operands, launch.operands, launch.operand_count * sizeof *operands);
    for (int64_t n = 0; n < self->times; n++) {
        if (self->two_streams && n % 2)
            LKS_TRY(
                issue_on(self, self->harness->second_stream, self->second_scratch, launch, error));
        else
            LKS_TRY(issue(self, launch, error));
        for (uint32_t i = 0; i < launch.operand_count; i++) {
            if (self->tensors[i].placed && operands[i].access != LKS_READ)
                operands[i].offset += lks_operand_span_bytes(&operands[i]);
        }
    }
    return LKS_OK;
}

/* CNF-66. The inputs arrive, and the results leave, on the first stream. */
static lks_status issue_on_two_streams(lks_issuer *self, lks_error *error)
{
    lks_harness *harness = self->harness;
    LKS_TRY(lks_harness_finish(harness, harness->stream, error));
    LKS_TRY(issue_often(self, error));
    return lks_harness_finish(harness, harness->second_stream, error);
}

static lks_status hand_over(lks_harness *harness, lks_stream *from, lks_stream *to,
                            lks_error *error)
{
    LKS_TRY(LKS_HARNESS_CALL(harness, event_record, error, from, harness->done));
    return LKS_HARNESS_CALL(harness, stream_wait, error, to, harness->done);
}

/* Copies the end of each result to its spare, or back. */
static lks_status copy_ends(lks_issuer *self, bool back, lks_error *error)
{
    for (const lks_issued_tensor *one = self->tensors; one < self->tensors + LKS_MAX_OPERANDS;
         one++) {
        if (!one->spare)
            continue;
        lks_operand ends[] = {*one->spare, *one->spare};
        ends[back].offset = one->placed->offset + lks_operand_span_bytes(one->placed) -
                            lks_operand_span_bytes(one->spare);
        ends[0].access = LKS_READ;
        LKS_TRY(LKS_HARNESS_CALL(self->harness, copy, error, self->harness->stream, &ends[0],
                                 &ends[1]));
    }
    return LKS_OK;
}

/* CNF-67. What is judged of a result's end is what the first stream saw right after the event. */
static lks_status issue_relayed(lks_issuer *self, lks_error *error)
{
    lks_harness *harness = self->harness;
    LKS_TRY(hand_over(harness, harness->stream, harness->second_stream, error));
    LKS_TRY(issue_on(self, harness->second_stream, self->scratch, self->launched->launch, error));
    LKS_TRY(hand_over(harness, harness->second_stream, harness->stream, error));
    LKS_TRY(copy_ends(self, false, error));
    LKS_TRY(lks_harness_finish(harness, harness->second_stream, error));
    return copy_ends(self, true, error);
}

lks_status lks_issuer_issue(lks_issuer *self, lks_error *error)
{
    lks_harness *harness = self->harness;
    if ((self->two_streams || self->relayed) && !harness->second_stream)
        LKS_TRY(LKS_HARNESS_CALL(harness, stream_open, error, "second", &harness->second_stream));
    if (self->relayed)
        return issue_relayed(self, error);
    if (self->reuse != LKS_NO_REUSE)
        LKS_TRY(issue_earlier(self, error));
    if (self->queued > 0)
        return issue_before_others(self, error);
    return self->two_streams ? issue_on_two_streams(self, error) : issue_often(self, error);
}
