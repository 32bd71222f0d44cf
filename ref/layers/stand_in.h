/* A device of the reference that works on a ferry's desk, from within an errand. */
#ifndef LKS_LAYERS_STAND_IN_H
#define LKS_LAYERS_STAND_IN_H

#include "ferry.h"

#include <pthread.h>

/* It opens its device when it is first needed, so one that is never used costs nothing. */
typedef struct lks_stand_in {
    lks_layer_device inner;
    const lks_port *reference;
    const lks_host *host;
    pthread_mutex_t lock; /* errands of several streams take turns */
    lks_stream *stream;
    lks_event *event;
    lks_buffer *locked, *memory;
    uint64_t bytes;
    lks_fault fault;
} lks_stand_in;

void lks_stand_in_start(lks_stand_in *self, const lks_port *reference, const lks_host *host);
void lks_stand_in_close(lks_stand_in *self);
/* For a caller that needs the device before any work. */
lks_status lks_stand_in_open(lks_stand_in *self, lks_error *error);

/* Copies the errand's part of the desk to `self->memory`, has `issue` queue work there, and copies
 * it back. `extra` more bytes follow it. */
lks_status lks_stand_in_run(lks_stand_in *self, lks_errand *errand, uint64_t bytes, uint64_t extra,
                            lks_status (*issue)(lks_stand_in *, lks_errand *, lks_error *),
                            lks_error *error);

/* A launch that lies on the desk. An errand with more fields starts with this. */
typedef struct lks_desk_launch {
    lks_errand errand;
    lks_stand_in *stand_in;
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
    uint64_t bytes, scratch_bytes;
} lks_desk_launch;

/* Makes an errand of `struct_bytes` that runs the launch on the stand-in, if the reference takes
 * it. The caller sends or frees it. */
lks_status lks_desk_launch_new(lks_stand_in *stand_in, const lks_launch *launch,
                               size_t struct_bytes, lks_desk_launch **made, lks_error *error);
lks_status lks_desk_launch_run(lks_errand *errand, unsigned char *desk, lks_error *error);

#endif
