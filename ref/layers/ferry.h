/* Carrying tensors between a port's device and the host's own memory, for layers that look at them.
 *
 * It is all copies and host calls on the tensor's own stream, through a small window of locked
 * memory. So it needs no kernel of the port, allocates nothing on a busy device, orders no stream
 * after another, and never makes the caller wait. */
#ifndef LKS_LAYERS_FERRY_H
#define LKS_LAYERS_FERRY_H

#include "layer.h"
#include "pool.h"

#include <stdatomic.h>

enum { LKS_FERRY_STREAMS = 40, LKS_FERRY_SPANS = 8, LKS_LABEL_BYTES = 120 };

typedef struct lks_route lks_route;

/* The head of one calloc'd piece of host work. */
typedef struct lks_errand {
    lks_status (*run)(struct lks_errand *errand, unsigned char *desk, lks_error *error);
    uint64_t desk_bytes; /* that it uses */
    /* The ferry's own. */
    lks_route *route;
    unsigned char *window;
    atomic_bool done;
    struct lks_errand *next;
} lks_errand;

/* A stream, with what the ferry keeps for it. */
struct lks_route {
    lks_device *device; /* the layer's */
    lks_stream *stream;
    lks_operand window;
    lks_errand *first, *last;
    char name[LKS_LABEL_BYTES], spans[LKS_FERRY_SPANS][LKS_LABEL_BYTES];
    uint32_t depth;
    /* Where carried tensors lie on the host. Only errands touch it, and they run in order. */
    unsigned char *desk;
    uint64_t desk_bytes;
};

/* A layer's device may start with this, in place of lks_layer_device. */
typedef struct lks_ferry {
    lks_layer_device inner;
    lks_buffer *windows;
    lks_route *routes[LKS_FERRY_STREAMS];
    uint32_t route_count;
} lks_ferry;

/* For a device from lks_layer_device_open, which the caller closes if this fails. */
lks_status lks_ferry_open(lks_device *device, lks_error *error);
/* Closes the inner device and frees what the ferry holds, but not the layer's device. */
void lks_ferry_close(lks_device *device);
/* These stand in for the table's functions. */
lks_status lks_ferry_stream_open(lks_device *device, const char *name, lks_stream **stream,
                                 lks_error *error);
lks_status lks_ferry_annotate(lks_device *device, lks_stream *stream, const char *label,
                              lks_error *error);
lks_status lks_ferry_route(lks_device *device, lks_stream *stream, lks_route **route,
                           lks_error *error);
/* "PP:0F1 > 0F1 layers.0", cut to fit. */
void lks_route_spans(const lks_route *route, char *text, size_t capacity);

/* Gives the operand a place on the desk at `*end`, and moves that on. The result is the operand
 * with that offset, and no buffer or name. */
lks_operand lks_desk_place(const lks_operand *operand, uint64_t *end);

/* Operands and their places on the desk, which ascend. */
typedef struct lks_cargo {
    const lks_operand *operands, *placed;
    uint32_t count;
} lks_cargo;

/* Brings the operands that are read (for LKS_READ) or written (for LKS_WRITE) to the desk, `shift`
 * bytes past their places. What lies between them on the desk is lost. */
lks_status lks_ferry_fetch(lks_route *route, lks_cargo cargo, lks_access access, uint64_t shift,
                           lks_error *error);
/* Takes those that are written from the desk to the device. */
lks_status lks_ferry_deliver(lks_route *route, lks_cargo cargo, lks_error *error);
/* Queues the errand, and owns it even on failure. NULL is LKS_NO_MEMORY. */
lks_status lks_ferry_send(lks_route *route, lks_errand *errand, lks_error *error);

#endif
