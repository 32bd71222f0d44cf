/* Staging: moving tensors between a port's device and the host's own memory, for layers that look
 * at them.
 *
 * It is all copies and host calls on the tensor's own stream, through a small window of locked
 * memory. So it needs no kernel of the port, allocates nothing on a busy device, orders no stream
 * after another, and never makes the caller wait. */
#ifndef LKS_LAYERS_STAGING_H
#define LKS_LAYERS_STAGING_H

#include "layer.h"
#include "pool.h"

#include <stdatomic.h>

enum { LKS_STAGING_STREAMS = 40, LKS_STAGING_SPANS = 8, LKS_LABEL_BYTES = 120 };

/* Each stream has a window. A layer that moves every tensor needs large ones, to keep its copies
 * few, and one that seldom moves any should not lock much memory. */
enum { LKS_SMALL_WINDOW_BYTES = 32 << 10, LKS_LARGE_WINDOW_BYTES = 256 << 10 };

typedef struct lks_staged_stream lks_staged_stream;

/* The head of one calloc'd piece of host work. */
typedef struct lks_host_task {
    lks_status (*run)(struct lks_host_task *task, unsigned char *host_buffer, lks_error *error);
    uint64_t host_bytes; /* that it uses */
    /* Set by lks_staging_queue. */
    lks_staged_stream *staged;
    unsigned char *window;
    atomic_bool done;
    struct lks_host_task *next;
} lks_host_task;

/* A stream, with its window, its queue of host tasks and its open spans. */
struct lks_staged_stream {
    lks_device *device; /* the layer's */
    lks_stream *stream;
    uint32_t index; /* among the device's streams */
    lks_operand window;
    lks_host_task *first, *last;
    char name[LKS_LABEL_BYTES], spans[LKS_STAGING_SPANS][LKS_LABEL_BYTES];
    uint32_t depth;
    /* Where staged tensors lie on the host. Only tasks touch it, and they run in order. */
    unsigned char *host_buffer;
    uint64_t host_bytes;
};

/* A layer's device may start with this, in place of lks_layer_device. */
typedef struct lks_staging {
    lks_layer_device inner;
    lks_buffer *windows;
    uint64_t window_bytes;
    lks_staged_stream *streams[LKS_STAGING_STREAMS];
    uint32_t stream_count;
} lks_staging;

/* For a device from lks_layer_device_open, which the caller closes if this fails. */
lks_status lks_staging_open(lks_device *device, uint64_t window_bytes, lks_error *error);
/* Closes the inner device and frees what staging holds, but not the layer's device. */
void lks_staging_close(lks_device *device);
/* These replace the table's functions. */
lks_status lks_staging_stream_open(lks_device *device, const char *name, lks_stream **stream,
                                   lks_error *error);
lks_status lks_staging_annotate(lks_device *device, lks_stream *stream, const char *label,
                                lks_error *error);
lks_status lks_staged_stream_of(lks_device *device, lks_stream *stream, lks_staged_stream **staged,
                                lks_error *error);
/* "PP:0F1 > 0F1 layers.0", cut to fit. */
void lks_staged_stream_spans(const lks_staged_stream *staged, char *text, size_t capacity);

/* Gives the operand a place in the host buffer at `*end`, and moves that on. The result is the
 * operand with that offset, and no buffer or name. */
lks_operand lks_host_buffer_place(const lks_operand *operand, uint64_t *end);

/* Operands and their places in the host buffer, which ascend. */
typedef struct lks_placed_operands {
    const lks_operand *operands, *placed;
    uint32_t count;
} lks_placed_operands;

/* Brings the operands that are read (for LKS_READ) or written (for LKS_WRITE) to the host buffer,
 * `shift` bytes past their places. What lies between them in the host buffer is lost. */
lks_status lks_staging_download(lks_staged_stream *staged, lks_placed_operands moved,
                                lks_access access, uint64_t shift, lks_error *error);
/* Takes those that are written from the host buffer to the device. */
lks_status lks_staging_upload(lks_staged_stream *staged, lks_placed_operands moved,
                              lks_error *error);
/* Queues the task, and owns it even on failure. NULL is LKS_NO_MEMORY. */
lks_status lks_staging_queue(lks_staged_stream *staged, lks_host_task *task, lks_error *error);

#endif
