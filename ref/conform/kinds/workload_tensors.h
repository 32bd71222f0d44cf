/* A workload's tensors on one device: their buffers, and the host calls that fill and check them a
 * chunk at a time, in a stream's order (CNF-42). */
#ifndef LKS_CONFORM_WORKLOAD_TENSORS_H
#define LKS_CONFORM_WORKLOAD_TENSORS_H

#include "patterns.h"
#include "workload.h"

/* A stream, with the buffers that its work alone uses. */
typedef struct lks_workload_stream {
    lks_stream *handle;
    lks_buffer *staging, *scratch;
} lks_workload_stream;

/* Set the first four fields, and zero the rest. Closing the device frees the buffers, and the pool
 * must outlive the device. */
typedef struct lks_workload_tensors {
    const lks_workload *workload;
    lks_harness *harness;
    lks_pool *pool;
    int32_t rank;
    lks_buffer **buffers;            /* by tensor */
    struct lks_workload_task *tasks; /* all that were queued, the latest first */
    size_t step;                     /* the step being issued and its run, for messages */
    int64_t turn, more;
} lks_workload_tensors;

lks_status lks_tensors_start(lks_workload_tensors *all, lks_error *error);
lks_status lks_tensors_allocate_staging(lks_workload_tensors *all, lks_workload_stream *stream,
                                        lks_error *error);
/* The tensors' buffers, each with `more` bytes before its tensors. The device must be idle. */
lks_status lks_tensors_allocate(lks_workload_tensors *all, int64_t more, lks_error *error);
void lks_tensors_release(lks_workload_tensors *all);

/* The first of that many equal parts of the tensor. */
lks_operand lks_tensors_operand(const lks_workload_tensors *all, size_t tensor, int64_t part,
                                lks_access access);

/* Queues work that gives the tensor and its guards those contents (LKS_WRITE), or that fails the
 * device with LKS_REJECTED unless they have them (LKS_READ). */
lks_status lks_tensors_visit(lks_workload_tensors *all, const lks_workload_stream *stream,
                             size_t tensor, const lks_patterned *contents, lks_access access,
                             lks_error *error);
/* Queues a host call that copies one tensor to another. */
lks_status lks_tensors_copy_on_host(lks_workload_tensors *all, lks_stream *stream, size_t from,
                                    size_t to, int64_t part, lks_error *error);
/* Once the device is idle: LKS_REJECTED unless each of these host calls has run exactly once. */
lks_status lks_tensors_check_calls(const lks_workload_tensors *all, lks_error *error);

#endif
