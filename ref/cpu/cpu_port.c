/* The CPU port's table, and the life of a port and of a device. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS */

#include "cpu_port.h"

#include "cpu_device.h"
#include "sizes.h"

#include <cblas.h>
#include <lockstep/operations.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MAX_THREADS = 1024 };

lks_status lks_cpu_check_blas(int threading, const char *config, const char *omp_threads,
                              lks_error *error)
{
    if (threading == OPENBLAS_SEQUENTIAL && !strstr(config, "USE_LOCKING"))
        return lks_fail(error, LKS_UNSUPPORTED,
                        "this OpenBLAS (%s) declares no locking, so concurrent calls could corrupt "
                        "each other: install its pthreads build (libopenblas0-pthread)",
                        config);
    /* An OpenMP build takes its thread count from each calling thread's own OpenMP state. */
    if (threading == OPENBLAS_OPENMP && !(omp_threads && strcmp(omp_threads, "1") == 0))
        return lks_fail(error, LKS_UNSUPPORTED,
                        "this OpenBLAS (%s) starts OpenMP threads in each call: set "
                        "OMP_NUM_THREADS=1, or install its pthreads build (libopenblas0-pthread)",
                        config);
    return LKS_OK;
}

/* OpenBLAS builds its configuration string in a static buffer, and ranks may open ports at once. */
static lks_status prepare_blas(lks_error *error)
{
    static pthread_mutex_t blas_lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&blas_lock);
    const lks_status status = lks_cpu_check_blas(openblas_get_parallel(), openblas_get_config(),
                                                 getenv("OMP_NUM_THREADS"), error);
    if (openblas_get_num_threads() != 1)
        openblas_set_num_threads(1);
    pthread_mutex_unlock(&blas_lock);
    return status;
}

static lks_status open_port(const lks_port_options *options, lks_port_state **port,
                            lks_error *error)
{
    lks_port_options given;
    lks_cpu_settings settings;
    LKS_TRY(lks_sized_read(&given, sizeof given, options, "lks_port_options", error));
    if (given.threads < 0 || given.threads > MAX_THREADS)
        return lks_fail(error, LKS_BAD_INPUT, "%d threads a rank: the cpu port runs 1 to %d",
                        given.threads, MAX_THREADS);
    LKS_TRY(lks_cpu_read_settings(&given, &settings, error));
    LKS_TRY(prepare_blas(error));
    *port = calloc(1, sizeof **port);
    if (!*port)
        return lks_fail_memory(error);
    (*port)->threads = given.threads > 0 ? given.threads : 1;
    (*port)->settings = settings;
    pthread_mutex_init(&(*port)->spare.lock, NULL);
    return LKS_OK;
}

static void close_port(lks_port_state *port)
{
    lks_spare_pages_free(&port->spare);
    pthread_mutex_destroy(&port->spare.lock);
    free(port);
}

static bool supports(const lks_port_state *port, lks_profile profile, lks_type compute_type)
{
    (void)port;
    return (profile == LKS_EXACT || profile == LKS_FAST) &&
           (compute_type == LKS_F32 || compute_type == LKS_BF16);
}

static uint64_t features(const lks_port_state *port)
{
    (void)port;
    return lks_operation_features();
}

/* PORT-60. A product of OpenBLAS's that cannot map its buffer tries again for ever. */
static lks_status check_room_for_blas(lks_error *error)
{
    enum { BUFFER_MIB = 128 };
    void *room = mmap(NULL, BUFFER_MIB << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return lks_fail(error, LKS_NO_MEMORY,
                        "OpenBLAS needs %d MiB of address space for each thread: raise `ulimit -v`",
                        BUFFER_MIB);
    (void)munmap(room, BUFFER_MIB << 20);
    return LKS_OK;
}

static lks_status device_open(lks_port_state *port, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    lks_host link;
    LKS_TRY(lks_sized_read(&link, sizeof link, host, "lks_host", error));
    if (!link.aborted || !link.abort || !link.all_gather || !link.exchange)
        return lks_fail(error, LKS_BAD_INPUT, "the cpu port needs all four functions of lks_host");
    if (lks_cpu_uses_blas(&port->settings))
        LKS_TRY(check_room_for_blas(error));
    lks_device *made = calloc(1, sizeof *made);
    if (!made)
        return lks_fail_memory(error);
    const lks_status status =
        lks_worker_pool_open(port->threads, link.local_ranks, &made->workers, error);
    if (status != LKS_OK) {
        free(made);
        return status;
    }
    made->port = port;
    made->host = link;
    pthread_mutex_init(&made->lock, NULL);
    *device = made;
    return LKS_OK;
}

/* Raising the flag is what wakes a stream that waits for another rank. */
static void abort_job(lks_device *device, const char *cause)
{
    if (!device->host.aborted(device->host.context))
        device->host.abort(device->host.context, LKS_ABORTED, cause);
}

static void device_abort(lks_device *device)
{
    abort_job(device, "its device was aborted");
    lks_cpu_stop(device);
}

static void device_close(lks_device *device)
{
    for (const lks_communicator *group = device->communicators; group; group = group->next) {
        if (!lks_cpu_reached(device, group->last))
            abort_job(device, "its device was closed with communication unfinished");
    }
    lks_cpu_stop(device);
    lks_cpu_free_streams(device);
    lks_worker_pool_close(device->workers);
    while (device->buffers)
        lks_cpu_release(device, device->buffers);
    lks_pool_free(&device->pool);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

/* A thread has no timeline of its own; the trace layer keeps one. */
static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    (void)device, (void)stream, (void)label, (void)error;
    return LKS_OK;
}

const lks_port_table *lks_cpu_port(void)
{
    static const lks_port_table table = {
        .size = sizeof table,
        .version = LKS_PORT_VERSION,
        .name = "cpu",
        .open = open_port,
        .close = close_port,
        .supports = supports,
        .scratch_bytes = lks_cpu_scratch_bytes,
        .device_open = device_open,
        .device_close = device_close,
        .device_abort = device_abort,
        .allocate = lks_cpu_allocate,
        .release = lks_cpu_release,
        .stream_open = lks_cpu_stream_open,
        .event_open = lks_cpu_event_open,
        .event_record = lks_cpu_event_record,
        .stream_wait = lks_cpu_stream_wait,
        .event_wait = lks_cpu_event_wait,
        .launch = lks_cpu_launch,
        .copy = lks_cpu_copy,
        .host_call = lks_cpu_host_call,
        .annotate = annotate,
        .communicator_open = lks_cpu_communicator_open,
        .warm_up = lks_cpu_warm_up,
        .transfer = lks_cpu_transfer,
        .collective = lks_cpu_collective,
        .features = features,
    };
    return &table;
}
