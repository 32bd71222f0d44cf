/* Drives a port by hand: a device with two streams on each rank, and short ways to use it. */
#ifndef LKS_TEST_PORT_RIG_H
#define LKS_TEST_PORT_RIG_H

#include "testing.h"

#include <lockstep/runtime.h>
#include <semaphore.h>

/* A time limit that only a hang reaches. */
enum { FOREVER = 500 * 1000 };

typedef struct rig {
    const lks_port *port;
    const lks_host *host;
    lks_device *device; /* closed after the test's body, unless that sets it to NULL */
    lks_stream *compute, *upload;
    lks_event *event;
    void *context;
} rig;

/* Calls the table. Expects an `lks_error error` in scope. */
#define ON(rig, call, ...) lks_port_functions((rig)->port)->call((rig)->device, __VA_ARGS__, &error)

/* `setting` may be NULL. */
lks_port *open_cpu(int32_t threads, const char *setting);

/* Runs `body` on every rank, and returns what lks_run_threads does. */
lks_status run_rigs(const lks_port *port, int32_t ranks, void (*body)(rig *), void *context,
                    lks_error *error);
/* The same on a new CPU port, expecting success. */
void run_on_cpu(int32_t ranks, const char *setting, void (*body)(rig *));

/* A vector that fills a new buffer. */
lks_operand new_tensor(rig *on, lks_memory memory, lks_type type, int64_t count, const char *name);
lks_operand part_of(lks_operand vector, int64_t first, int64_t count, lks_access access);

/* These use the compute stream and wait for it. The operand is dense. */
void write_tensor(rig *on, lks_operand tensor, const void *values);
void read_tensor(rig *on, lks_operand tensor, void *values);

/* Records the rig's event on the stream, and waits for it. */
lks_status finish(rig *on, lks_stream *stream, lks_error *error);
/* Makes `waiter` wait for all that `stream` has been given. */
void order_after(rig *on, lks_stream *waiter, lks_stream *stream);
lks_status fill(rig *on, lks_stream *stream, lks_operand tensor, float value, lks_error *error);

/* Holds the stream until sem_post(gate). The gate must outlive that wait. */
void hold_stream(rig *on, lks_stream *stream, sem_t *gate);
/* Host functions. The first counts its calls in an int; the second is LKS_IO_ERROR, with its
 * context as the message. */
lks_status count_call(void *context, void *const *data, lks_error *error);
lks_status fail_call(void *context, void *const *data, lks_error *error);

/* A communicator of all ranks, warmed up for all of them. */
lks_communicator *join_all(rig *on);

/* For fail_each_allocation: on two ranks of the lks_port, makes every call of the table. */
lks_status use_every_call(void *port, lks_error *error);

#endif
