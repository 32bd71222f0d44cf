/* One schedule call, while its program is being written. */
#ifndef LKS_ENGINE_CALL_H
#define LKS_ENGINE_CALL_H

#include "recording.h"
#include "residency.h"
#include "sums.h"

/* A recording, which microbatches of one shape share along with its constants. */
typedef struct lks_shaped {
    lks_recording recording;
    lks_ref *constants; /* for each storage */
} lks_shaped;

typedef struct lks_microbatch {
    int64_t first_row, rows, positions;
    const int64_t *lengths; /* NULL if no row is short */
    lks_shaped *shaped;
    uint32_t *slots; /* for each storage of the recording; 0 until it has one */
} lks_microbatch;

typedef struct lks_call_request {
    const lks_batch *batch;
    lks_totals totals;
    lks_readout *evaluation; /* where an evaluation's sums go; NULL in training */
    /* Set only when the program has to be written again. */
    bool padded;       /* every microbatch has the batch's positions (SHD-13) */
    bool whole_stages; /* SHD-8 */
} lks_call_request;

typedef struct lks_schedule_call {
    lks_engine *engine;
    lks_call_request request;
    bool training;
    bool ragged; /* some microbatch is shorter than the batch */
    lks_program program;
    lks_residency residency;
    lks_sums sums;
    lks_microbatch *microbatches;
    LKS_LIST(lks_shaped *) shapes;
    bool *warned; /* for each group */
} lks_schedule_call;

static inline bool lks_call_ok(const lks_schedule_call *call)
{
    return call->program.fault.status == LKS_OK;
}

/* call.c: writes the program, agrees on it with the other ranks, and runs it. */
lks_status lks_run_call(lks_engine *engine, lks_call_request request, lks_usage *traffic,
                        lks_error *error);

/* microbatch.c: splits the rank's rows, and records each new shape. */
void lks_split_batch(lks_schedule_call *call);
void lks_free_shapes(lks_schedule_call *call);

/* emit.c: turning what was recorded into commands. */
void lks_emit_node(lks_schedule_call *call, lks_microbatch *microbatch, lks_pass *pass, size_t unit,
                   const lks_node *node);
/* SEND_F, RECV_F, SEND_B or RECV_B. */
void lks_emit_transfer(lks_schedule_call *call, const lks_action *action, const char *label);

/* executor.c: writes the rank's whole row. */
void lks_execute_row(lks_schedule_call *call);

#endif
