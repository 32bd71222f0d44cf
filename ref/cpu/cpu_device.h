/* The CPU port's objects. A stream is a thread with a queue, and one lock for each device guards
 * all its queues. */
#ifndef LKS_CPU_DEVICE_H
#define LKS_CPU_DEVICE_H

#include "call_checks.h"
#include "pages.h"
#include "pool.h"
#include "worker_pool.h"

#include <stdatomic.h>

enum { LKS_TUNED_KERNELS, LKS_PLAIN_KERNELS };

/* docs/ports.md explains these. A setting that was not given is -1. */
typedef struct lks_cpu_settings {
    int64_t kernels, portable, no_avx512, poison, delay_seed, link_bytes_per_s, network_bytes_per_s,
        device_bytes;
} lks_cpu_settings;

struct lks_port_state {
    int32_t threads;
    lks_cpu_settings settings;
    _Atomic uint32_t lanes; /* given to communicators so far */
    lks_spare_pages spare;
};

struct lks_buffer {
    lks_extent extent;
    unsigned char *data;
    lks_buffer *next, **link;
};

/* The point at which a stream has done `items` items. With no stream, it is already past. */
struct lks_event {
    lks_stream *stream;
    uint64_t items;
};

/* The head of one malloc'd piece of work. */
typedef struct lks_cpu_item {
    lks_status (*run)(struct lks_cpu_item *item, lks_stream *stream, lks_error *error);
    lks_event after;
    struct lks_cpu_item *next;
} lks_cpu_item;

struct lks_stream {
    lks_device *device;
    const char *name;
    pthread_t thread;
    pthread_cond_t has_work, advanced;
    lks_cpu_item *first, **end;
    uint64_t issued, done;
    uint64_t awaited; /* the least `done` that a sleeper on `advanced` wants */
    uint64_t random;  /* the state behind delay_seed */
    lks_stream *next;
};

struct lks_communicator {
    const int32_t *ranks;
    int32_t count, place;
    uint32_t lane;
    lks_event last; /* the end of its latest work */
    lks_communicator *next;
};

struct lks_device {
    lks_port_state *port;
    lks_host host;
    lks_pool pool;
    lks_worker_pool *workers;
    lks_buffer *buffers;
    uint64_t used[LKS_MEMORY_PAGEABLE + 1]; /* bytes of each kind */
    lks_stream *streams;
    lks_communicator *communicators;
    bool joined; /* the streams' threads have ended */

    pthread_mutex_t lock;
    lks_fault fault; /* once it is set, no stream advances */
};

static inline unsigned char *lks_cpu_address(const lks_operand *operand)
{
    return operand->type == LKS_NO_TYPE ? NULL : operand->buffer->data + operand->offset;
}

/* settings.c */
lks_status lks_cpu_read_settings(const lks_port_options *options, lks_cpu_settings *settings,
                                 lks_error *error);

/* streams.c */
/* Takes the item, and returns the point at which it will be done. */
lks_event lks_cpu_queue(lks_stream *stream, lks_cpu_item *item);
/* On the stream's own thread. A failure of the device cuts it short. */
void lks_cpu_sleep_until(lks_stream *stream, int64_t deadline);
bool lks_cpu_reached(lks_device *device, lks_event point);
/* Fails the device, and returns once its threads have ended. */
void lks_cpu_stop(lks_device *device);
void lks_cpu_free_streams(lks_device *device);

/* The table's functions. */
lks_status lks_cpu_allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                            lks_buffer **buffer, lks_error *error);
void lks_cpu_release(lks_device *device, lks_buffer *buffer);
lks_status lks_cpu_stream_open(lks_device *device, const char *name, lks_stream **stream,
                               lks_error *error);
lks_status lks_cpu_event_open(lks_device *device, lks_event **event, lks_error *error);
lks_status lks_cpu_event_record(lks_device *device, lks_stream *stream, lks_event *event,
                                lks_error *error);
lks_status lks_cpu_stream_wait(lks_device *device, lks_stream *stream, lks_event *event,
                               lks_error *error);
lks_status lks_cpu_event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                              lks_error *error);
bool lks_cpu_uses_blas(const lks_cpu_settings *settings);
lks_status lks_cpu_scratch_bytes(const lks_port_state *port, const lks_launch *launch,
                                 uint64_t *bytes, lks_error *error);
/* Runs a checked launch on this thread and the pool's. */
void lks_cpu_run_kernel(const lks_port_state *port, lks_worker_pool *pool, const lks_launch *launch,
                        void *const *data, void *scratch);
lks_status lks_cpu_launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                          lks_error *error);
lks_status lks_cpu_copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                        const lks_operand *to, lks_error *error);
lks_status lks_cpu_host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                             void *context, const lks_operand *operands, uint32_t count,
                             lks_error *error);
lks_status lks_cpu_communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                     lks_communicator **communicator, lks_error *error);
lks_status lks_cpu_warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                           int32_t count, lks_error *error);
lks_status lks_cpu_transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                            const lks_transfer *transfers, uint32_t count, lks_error *error);
lks_status lks_cpu_collective(lks_device *device, lks_stream *stream,
                              lks_communicator *communicator, lks_collective kind,
                              const lks_operand *from, const lks_operand *to, lks_error *error);

#endif
