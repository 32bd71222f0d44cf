/* A harness holds one device of a port. It lays tensors out between guard zones, moves them there
 * and back, and notices any byte that changed outside the tensors that were to be written. */
#ifndef LKS_CONFORM_HARNESS_H
#define LKS_CONFORM_HARNESS_H

#include "arrays.h"

#include <lockstep/runtime.h>
#include <pthread.h>
#include <stdatomic.h>

/* The lks_host of a job of one rank. It points into itself, so it cannot be copied. */
typedef struct lks_single_rank {
    lks_host host;
    atomic_bool aborted;
} lks_single_rank;

void lks_single_rank_start(lks_single_rank *single_rank);

/* A host function that blocks its stream until the caller opens it (CNF-9). */
typedef struct lks_gate {
    atomic_bool open;
    pthread_t caller;
} lks_gate;

typedef struct lks_region {
    lks_array *array; /* NULL for scratch */
    lks_operand operand;
    lks_memory memory;
    uint64_t start, end; /* with the guards */
} lks_region;

/* The host's side of a queued host call that moves bytes. */
typedef struct lks_host_copy {
    unsigned char *host;
    uint64_t bytes;
} lks_host_copy;

/* One buffer, and its bytes on the host as they were sent and as they came back. */
typedef struct lks_area {
    lks_buffer *buffer;
    uint64_t capacity, used;
    unsigned char *sent, *returned;
    lks_host_copy ways[2][2]; /* there and back, in up to two parts */
} lks_area;

enum { LKS_HARNESS_REGIONS = 64, LKS_HARNESS_AREAS = 3 };

/* Zeroed, it is closed. */
typedef struct lks_harness {
    const lks_port_table *calls;
    const lks_port_state *state;
    lks_device *device;
    lks_stream *stream;
    lks_event *done;
    lks_gate gate;
    lks_area areas[LKS_HARNESS_AREAS]; /* by lks_memory */
    lks_area staging;                  /* locked memory, for the way to the device and back */
    lks_region regions[LKS_HARNESS_REGIONS];
    size_t region_count;
} lks_harness;

/* Close the harness whether or not this succeeds. */
lks_status lks_harness_open(lks_harness *harness, const lks_port *port, const lks_host *host,
                            lks_error *error);
/* After a failure, `abort` drops what is queued. */
void lks_harness_close(lks_harness *harness, bool abort);

/* The steps of one use, in order. A tensor starts `shift` elements past a multiple of 256 bytes.
 * One that is only written starts as NaNs. The operands get their buffers from
 * lks_harness_allocate. */
void lks_harness_clear(lks_harness *harness);
lks_operand *lks_harness_place(lks_harness *harness, lks_array *array, lks_memory memory,
                               lks_access access, int64_t shift);
lks_operand *lks_harness_scratch(lks_harness *harness, uint64_t bytes);
lks_status lks_harness_allocate(lks_harness *harness, lks_error *error);
/* Queues the way there on the harness's stream. */
lks_status lks_harness_upload(lks_harness *harness, lks_error *error);
/* Queues the way back and waits. Tensors that may be written get their new contents. */
lks_status lks_harness_download(lks_harness *harness, lks_error *error);

/* Waits for all that the stream has been given. */
lks_status lks_harness_finish(lks_harness *harness, lks_stream *stream, lks_error *error);
/* Queues the closed gate on a stream, and opens it. */
lks_status lks_harness_hold(lks_harness *harness, lks_stream *stream, lks_error *error);
void lks_harness_release(lks_harness *harness);

/* Calls the port's function on the harness's device, and names the call if it fails. */
#define LKS_HARNESS_CALL(harness, call, error, ...)                                                \
    lks_harness_named((harness)->calls->call((harness)->device, __VA_ARGS__, error), #call, error)
lks_status lks_harness_named(lks_status status, const char *call, lks_error *error);

#endif
