#include "kernel_beside.h"

#include "process_group.h"

#include <inttypes.h>
#include <lockstep/operand.h>

enum { RANKS = 2, PERIOD = 4093 };
enum {
    HEAD_START_MS = 5, /* of rank 0's message over its launch */
    LATE_MS = 40       /* before rank 1 joins the message */
};

/* ---- Contents ---- */

/* Whole numbers, so that sums are exact. */
static float sent(int64_t rank, int64_t i)
{
    return (float)((i % PERIOD + 1) * (rank + 1));
}

static float expected(const lks_beside *self, int64_t i)
{
    const int32_t rank = self->host->rank;
    if (self->kind == LKS_BESIDE_TRANSFER)
        return sent(1 - rank, i);
    if (self->kind == LKS_ALL_GATHER)
        return sent(i / self->count, i % self->count);
    const int64_t summed = self->kind == LKS_REDUCE_SCATTER ? rank * self->count + i : i;
    return sent(0, summed) + sent(1, summed);
}

static void make_sent(void *context, lks_span bytes, void *to)
{
    const lks_beside *self = context;
    for (int64_t first = (int64_t)bytes.start / 4, i = first; i < (int64_t)bytes.end / 4; i++)
        ((float *)to)[i - first] = sent(self->host->rank, i);
}

static void take_received(void *context, lks_span bytes, const void *from)
{
    lks_beside *self = context;
    for (int64_t first = (int64_t)bytes.start / 4, i = first; i < (int64_t)bytes.end / 4; i++) {
        const float got = ((const float *)from)[i - first];
        if (got == expected(self, i))
            continue;
        lks_fault_set(&self->wrong, LKS_REJECTED,
                      "element %" PRId64 " of the message beside the launch is %a, expected %a", i,
                      (double)got, (double)expected(self, i));
        return;
    }
}

static const lks_operand *place_end(lks_beside *self, lks_access access, bool of_both_ranks)
{
    const int64_t count = self->count * (of_both_ranks ? RANKS : 1);
    lks_operand end = lks_operand_dense(LKS_F32, access, &count, 1);
    end.name = access == LKS_READ ? "what the message sends" : "what the message brings";
    const lks_contents contents = {self, make_sent, take_received, NULL, 0};
    return lks_harness_place_contents(&self->harness, end, contents, LKS_MEMORY_DEVICE, 0);
}

void lks_beside_place(lks_beside *self)
{
    self->from = place_end(self, LKS_READ, self->kind == LKS_REDUCE_SCATTER);
    self->to = place_end(self, LKS_WRITE, self->kind == LKS_ALL_GATHER);
}

/* ---- Issuing ---- */

static lks_status issue(lks_beside *self, lks_communicator *pair, lks_error *error)
{
    const int32_t peer = 1 - self->host->rank;
    const lks_transfer group[] = {{peer, *self->from}, {peer, *self->to}};
    if (self->kind == LKS_BESIDE_TRANSFER)
        return LKS_HARNESS_CALL(&self->harness, transfer, error, self->stream, pair, group, 2);
    return LKS_HARNESS_CALL(&self->harness, collective, error, self->stream, pair,
                            (lks_collective)self->kind, self->from, self->to);
}

/* Rank 1 goes by the clock and not by rank 0's launch, since a port may wait for its whole device
 * when it loads a kernel's code. */
lks_status lks_beside_begin(lks_beside *self, lks_error *error)
{
    lks_harness *harness = &self->harness;
    const int32_t ranks[RANKS] = {0, 1}, peer = 1 - self->host->rank;
    lks_communicator *pair = NULL;
    LKS_TRY(LKS_HARNESS_CALL(harness, stream_open, error, "beside", &self->stream));
    LKS_TRY(LKS_HARNESS_CALL(harness, communicator_open, error, ranks, RANKS, &pair));
    LKS_TRY(
        LKS_HARNESS_CALL(harness, warm_up, error, pair, &peer, self->kind == LKS_BESIDE_TRANSFER));
    LKS_TRY(lks_harness_finish(harness, harness->stream, error));
    LKS_TRY(lks_barrier(self->host, error));
    lks_harness_linger(harness, self->host->rank == 1 ? LATE_MS : 0);
    LKS_TRY(issue(self, pair, error));
    lks_harness_linger(harness, self->host->rank == 0 ? HEAD_START_MS : 0);
    return LKS_OK;
}

lks_status lks_beside_end(lks_beside *self, lks_error *error)
{
    return lks_harness_finish(&self->harness, self->stream, error);
}

/* ---- The ranks ---- */

typedef struct job {
    lks_beside unopened;
    const lks_port *port;
    lks_beside_work work;
    void *context;
} job;

static lks_status only_join(lks_beside *self, lks_error *error)
{
    lks_beside_place(self);
    LKS_TRY(lks_harness_allocate(&self->harness, error));
    LKS_TRY(lks_harness_upload(&self->harness, error));
    LKS_TRY(lks_beside_begin(self, error));
    LKS_TRY(lks_beside_end(self, error));
    return lks_harness_download(&self->harness, error);
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    const job *both = context;
    lks_beside self = both->unopened;
    self.host = host;
    lks_status status = lks_harness_open(&self.harness, both->port, host, error);
    if (status == LKS_OK)
        status =
            host->rank == 0 ? both->work(&self, both->context, error) : only_join(&self, error);
    if (status == LKS_OK)
        status = lks_fault_report(&self.wrong, error);
    if (status == LKS_OK) /* no device closes while another may still need it */
        status = lks_barrier(host, error);
    lks_harness_close(&self.harness, status != LKS_OK);
    return status;
}

lks_status lks_beside_run(lks_trial *trial, lks_target *target, lks_beside_work work, void *context,
                          lks_error *error)
{
    const json_t *message = json_object_get(trial->what->description, "beside");
    job both = {.port = target->port, .work = work, .context = context};
    both.unopened.kind = lks_field_choice(&trial->fault, message, "do",
                                          "transfer|all_gather|reduce_scatter|all_reduce");
    both.unopened.count =
        lks_field_count(&trial->fault, message, "count", LKS_CASE_MOST_ELEMENTS, 0);
    if (trial->what->ranks != RANKS || both.unopened.count == 0)
        lks_fault_set(&trial->fault, LKS_BAD_INPUT, "beside needs a count, and a case of 2 ranks");
    LKS_TRY(lks_fault_report(&trial->fault, error));
    lks_harness_close(&target->harness, false); /* a rank has one device at a time */
    return lks_target_run(target, RANKS, run_rank, &both, NULL, error);
}
