/* A harness holds one device of a port. It lays tensors out between guard zones, moves them there
 * and back in chunks, and notices any byte that changed outside the tensors that were to be
 * written. It keeps no copy of them. */
#ifndef LKS_CONFORM_HARNESS_H
#define LKS_CONFORM_HARNESS_H

#include "arrays.h"

#include <lockstep/runtime.h>
#include <pthread.h>
#include <stdatomic.h>

enum { LKS_GUARD_BYTES = 256 }; /* before and after each tensor */

/* The lks_host of a job of one rank. It points into itself, so it cannot be copied. */
typedef struct lks_single_rank {
    lks_host host;
    atomic_bool aborted;
} lks_single_rank;

void lks_single_rank_start(lks_single_rank *single_rank);

/* A host function that blocks its stream until the caller opens it (CNF-9). */
typedef struct lks_gate {
    atomic_bool open;
    atomic_bool lingering; /* the caller keeps it closed on purpose */
    pthread_t caller;
} lks_gate;

/* From `start` up to, but without, `end`. */
typedef struct lks_span {
    uint64_t start, end;
} lks_span;

/* A tensor's bytes, a chunk of whole elements at a time, so that the host need not hold them. Both
 * functions run within host calls, on chunks in ascending order. */
typedef struct lks_contents {
    void *context;
    /* Gives what is sent. A tensor that is only read must still hold that when it comes back. */
    void (*make)(void *context, lks_span bytes, void *to);
    /* Gets what comes back of a tensor that may be written. NULL drops it. */
    void (*take)(void *context, lks_span bytes, const void *from);
    /* If not NULL, only these bytes travel. They are ascending, and do not overlap. */
    const lks_span *sample;
    size_t sample_count;
} lks_contents;

typedef struct lks_region {
    lks_operand operand;
    lks_contents contents;
    lks_memory memory;
    uint64_t start, end; /* with the guards */
} lks_region;

/* One buffer, of which the first `used` bytes are laid out. */
typedef struct lks_area {
    lks_buffer *buffer;
    uint64_t capacity, used;
} lks_area;

/* The bytes of an area that one host call sends, and another checks. */
typedef struct lks_staged_chunk {
    struct lks_harness *harness;
    lks_memory memory;
    lks_span bytes;
} lks_staged_chunk;

enum { LKS_HARNESS_REGIONS = 64, LKS_HARNESS_AREAS = 3 };

/* Zeroed, it is closed. */
typedef struct lks_harness {
    const lks_port_table *calls;
    const lks_port_state *state;
    lks_device *device;
    lks_stream *stream;
    lks_event *done;
    lks_stream *second_stream; /* NULL until a kernel case opens it */
    lks_communicator *alone;   /* of this device only; NULL until a kernel case opens it */
    lks_gate gate;
    lks_area areas[LKS_HARNESS_AREAS]; /* by lks_memory */
    lks_area staging;                  /* locked memory, for the way to the device and back */
    lks_region regions[LKS_HARNESS_REGIONS];
    size_t region_count;
    lks_span poisoned_scratch;
    lks_pool pool; /* of one use */
    LKS_LIST(lks_staged_chunk) chunks;
    unsigned char *sent; /* room to make a chunk again */
    lks_fault damage;    /* the first byte that should not have changed */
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
/* The same for a tensor that is not in host memory. The operand may be a strided view of it. */
lks_operand *lks_harness_place_contents(lks_harness *harness, lks_operand operand,
                                        lks_contents contents, lks_memory memory, int64_t shift);
/* Leaves bytes unused before the next tensor. They do not travel. */
void lks_harness_skip(lks_harness *harness, lks_memory memory, uint64_t bytes);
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
/* The caller does nothing for that long. */
void lks_harness_linger(lks_harness *harness, int64_t milliseconds);

/* Calls the port's function on the harness's device, and names the call if it fails. */
#define LKS_HARNESS_CALL(harness, call, error, ...)                                                \
    lks_harness_named((harness)->calls->call((harness)->device, __VA_ARGS__, error), #call, error)
lks_status lks_harness_named(lks_status status, const char *call, lks_error *error);

#endif
