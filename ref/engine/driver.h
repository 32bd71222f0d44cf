/* The driver owns one rank's device, and runs finished programs on it. Between programs the device
 * is idle, and only then is memory allocated. */
#ifndef LKS_ENGINE_DRIVER_H
#define LKS_ENGINE_DRIVER_H

#include "layout.h"
#include "program.h"

typedef LKS_LIST(lks_memory_sample) lks_memory_samples;

typedef struct lks_driver {
    lks_pool pool;
    const lks_job *job;
    const lks_port *port;
    const lks_port_table *table;
    const lks_host *host;
    lks_device *device;
    bool planning;           /* on the meta layer, with no other ranks, no data and no limit */
    bool failed;             /* and every rank aborted */
    uint64_t programs, runs; /* begun, and run */
    lks_stream *streams[LKS_STREAM_COUNT];
    LKS_LIST(lks_event *) events;
    lks_buffer *arenas[LKS_ARENAS];
    uint64_t arena_bytes[LKS_ARENAS];
    lks_memory_sample lasting; /* device memory outside the arena */
    lks_usage usage;
    lks_memory_samples samples; /* of the programs so far, when planning */
} lks_driver;

lks_status lks_driver_open(lks_driver *driver, const lks_job *job, const lks_port *port,
                           const lks_host *host, bool planning, lks_error *error);
void lks_driver_close(lks_driver *driver);
/* Passes a status through. If it is a failure, stops the device and every rank. */
lks_status lks_driver_check(lks_driver *driver, lks_status status, const lks_error *error);

/* A buffer that lasts as long as the device. */
lks_status lks_driver_allocate(lks_driver *driver, lks_memory memory, lks_memory_kind kind,
                               uint64_t bytes, lks_buffer **buffer, lks_error *error);

void lks_driver_begin(lks_driver *driver, lks_program *program);
/* LKS_BAD_INPUT if the finished program would pass the job's limit on device memory. */
lks_status lks_driver_admit(const lks_driver *driver, const lks_program *program, lks_error *error);
/* Runs a finished program to its end. The program before has done its first `preloaded` preloads.
 * A failure stops every rank. */
lks_status lks_driver_run(lks_driver *driver, const lks_program *program, size_t preloaded,
                          lks_error *error);
/* Finishes, admits, runs and frees a program, adding its traffic to `usage` if that is given. */
lks_status lks_driver_submit(lks_driver *driver, lks_program *program, lks_usage *usage,
                             lks_error *error);

/* issue.c */
lks_status lks_issue(lks_driver *driver, const lks_program *program, size_t preloaded,
                     lks_error *error);

#endif
