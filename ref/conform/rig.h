/* A rig holds one device of a port. It lays tensors out between guard zones, moves them there and
 * back, and notices any byte that changed outside the tensors that were to be written. */
#ifndef LKS_CONFORM_RIG_H
#define LKS_CONFORM_RIG_H

#include "arrays.h"

#include <lockstep/runtime.h>
#include <pthread.h>
#include <stdatomic.h>

/* The lks_host of a job of one rank. It points into itself, so it cannot be copied. */
typedef struct lks_solo {
    lks_host host;
    atomic_bool aborted;
} lks_solo;

void lks_solo_start(lks_solo *solo);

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
typedef struct lks_passage {
    unsigned char *host;
    uint64_t bytes;
} lks_passage;

/* One buffer, and its bytes on the host as they were sent and as they came back. */
typedef struct lks_area {
    lks_buffer *buffer;
    uint64_t capacity, used;
    unsigned char *sent, *returned;
    lks_passage ways[2][2]; /* there and back, in up to two parts */
} lks_area;

enum { LKS_RIG_REGIONS = 64, LKS_RIG_AREAS = 3 };

/* Zeroed, it is closed. */
typedef struct lks_rig {
    const lks_port_table *calls;
    const lks_port_state *state;
    lks_device *device;
    lks_stream *stream;
    lks_event *done;
    lks_gate gate;
    lks_area areas[LKS_RIG_AREAS]; /* by lks_memory */
    lks_area staging;              /* locked memory, for the way to the device and back */
    lks_region regions[LKS_RIG_REGIONS];
    size_t region_count;
} lks_rig;

/* Close the rig whether or not this succeeds. */
lks_status lks_rig_open(lks_rig *rig, const lks_port *port, const lks_host *host, lks_error *error);
/* After a failure, `abort` drops what is queued. */
void lks_rig_close(lks_rig *rig, bool abort);

/* The steps of one use, in order. A tensor starts `shift` elements past a multiple of 256 bytes.
 * One that is only written starts as NaNs. The operands get their buffers from lks_rig_allocate. */
void lks_rig_clear(lks_rig *rig);
lks_operand *lks_rig_place(lks_rig *rig, lks_array *array, lks_memory memory, lks_access access,
                           int64_t shift);
lks_operand *lks_rig_scratch(lks_rig *rig, uint64_t bytes);
lks_status lks_rig_allocate(lks_rig *rig, lks_error *error);
/* Queues the way there on the rig's stream. */
lks_status lks_rig_upload(lks_rig *rig, lks_error *error);
/* Queues the way back and waits. Tensors that may be written get their new contents. */
lks_status lks_rig_download(lks_rig *rig, lks_error *error);

/* Waits for all that the stream has been given. */
lks_status lks_rig_finish(lks_rig *rig, lks_stream *stream, lks_error *error);
/* Queues the closed gate on a stream, and opens it. */
lks_status lks_rig_hold(lks_rig *rig, lks_stream *stream, lks_error *error);
void lks_rig_release(lks_rig *rig);

/* Calls the port's function on the rig's device, and names the call if it fails. */
#define LKS_RIG_CALL(rig, call, error, ...)                                                        \
    lks_rig_named((rig)->calls->call((rig)->device, __VA_ARGS__, error), #call, error)
lks_status lks_rig_named(lks_status status, const char *call, lks_error *error);

#endif
