/* A device of the reference port, which host tasks use to compute on a stream's host buffer. */
#ifndef LKS_LAYERS_REFERENCE_DEVICE_H
#define LKS_LAYERS_REFERENCE_DEVICE_H

#include "staging.h"

#include <pthread.h>

/* It opens its device when it is first needed, so one that is never used costs nothing. */
typedef struct lks_reference_device {
    lks_layer_device inner;
    const lks_port *reference;
    const lks_host *host;
    pthread_mutex_t lock; /* tasks of several streams take turns */
    lks_stream *stream;
    lks_event *event;
    lks_buffer *locked, *memory;
    uint64_t bytes;
    lks_fault fault;
} lks_reference_device;

void lks_reference_device_start(lks_reference_device *self, const lks_port *reference,
                                const lks_host *host);
void lks_reference_device_close(lks_reference_device *self);
/* For a caller that needs the device before any work. */
lks_status lks_reference_device_open(lks_reference_device *self, lks_error *error);

/* Copies the task's part of the host buffer to `self->memory`, has `issue` queue work there, and
 * copies it back. `extra` more bytes follow it. */
lks_status lks_reference_device_run(
    lks_reference_device *self, lks_host_task *task, uint64_t bytes, uint64_t extra,
    lks_status (*issue)(lks_reference_device *, lks_host_task *, lks_error *), lks_error *error);

/* A launch that lies in the host buffer. A task with more fields starts with this. */
typedef struct lks_host_launch {
    lks_host_task task;
    lks_reference_device *reference_device;
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
    uint64_t bytes, scratch_bytes;
} lks_host_launch;

/* Makes a task of `struct_bytes` that runs the launch on the reference device, if the reference
 * takes it. The caller sends or frees it. */
lks_status lks_host_launch_new(lks_reference_device *reference_device, const lks_launch *launch,
                               size_t struct_bytes, lks_host_launch **made, lks_error *error);
lks_status lks_host_launch_run(lks_host_task *task, unsigned char *host_buffer, lks_error *error);

#endif
