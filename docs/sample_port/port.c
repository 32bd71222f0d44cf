/* The table; the life of the port and of a device; memory, copies and host calls. */
#include "sample.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };

/* ---- The port ---- */

/* PORT-3. This port has no settings, and no state. */
static lks_status open_port(const lks_port_options *options, lks_port_state **port,
                            lks_error *error)
{
    *port = NULL;
    if (options->setting_count > 0)
        return FAIL(error, LKS_BAD_INPUT, "the sample port has no setting \"%.*s\"",
                    (int)strcspn(options->settings[0], "="), options->settings[0]);
    return LKS_OK;
}

static void close_port(lks_port_state *port)
{
    (void)port;
}

/* `lockstep conform` holds a port to what it declares here. */
static bool supports(const lks_port_state *port, lks_profile profile, lks_type compute_type)
{
    (void)port;
    return ((profile == LKS_EXACT && this_variant.exact) ||
            (profile == LKS_FAST && this_variant.fast)) &&
           (compute_type == LKS_F32 || compute_type == LKS_BF16);
}

/* PORT-48. The engine and the suite give a port only the operations of the features it declares. */
static uint64_t features(const lks_port_state *port)
{
    (void)port;
    return this_variant.features;
}

/* ---- Memory ---- */

void *new_handle(handle **list, size_t bytes)
{
    handle *made = calloc(1, bytes);
    if (made) {
        made->next = *list;
        *list = made;
    }
    return made;
}

/* PORT-8. Here all three kinds of memory are alike. */
static lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                           lks_buffer **buffer, lks_error *error)
{
    if (memory != LKS_MEMORY_DEVICE && memory != LKS_MEMORY_LOCKED && memory != LKS_MEMORY_PAGEABLE)
        return FAIL(error, LKS_BAD_INPUT, "%d is not a kind of memory that the sample port knows",
                    (int)memory);
    const uint64_t capacity = (uint64_t)1 << 39;
    unsigned char *data =
        bytes < capacity ? aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 1) * ALIGNMENT) : NULL;
    lks_buffer *made = data ? new_handle(&device->buffers, sizeof *made) : NULL;
    if (!made) {
        free(data);
        return FAIL(error, LKS_NO_MEMORY, "no room for %llu bytes", (unsigned long long)bytes);
    }
    made->data = data;
    *buffer = made;
    return LKS_OK;
}

static void release(lks_device *device, lks_buffer *buffer)
{
    if (!buffer)
        return;
    handle **link = &device->buffers;
    while (*link != &buffer->link)
        link = &(*link)->next;
    *link = buffer->link.next;
    free(buffer->data);
    free(buffer);
}

/* ---- Devices ---- */

/* PORT-5. With several devices to a machine, host->local_rank would choose one. */
static lks_status device_open(lks_port_state *port, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    (void)port;
    lks_device *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL(error, LKS_NO_MEMORY, "no room for a device");
    made->host = host;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->advanced, NULL);
    *device = made;
    return LKS_OK;
}

/* PORT-6. The flag ends any wait for another rank. */
static void device_abort(lks_device *device)
{
    const lks_host *host = device->host;
    if (!host->aborted(host->context))
        host->abort(host->context, LKS_ABORTED, "its device was aborted");
    stop_streams(device);
}

/* PORT-7 */
static void device_close(lks_device *device)
{
    if (!has_passed(device, device->last_communication))
        device_abort(device);
    stop_streams(device);
    free_streams(device);
    for (handle *next = NULL; device->buffers; device->buffers = next) {
        next = device->buffers->next;
        free(((lks_buffer *)device->buffers)->data);
        free(device->buffers);
    }
    for (handle *next = NULL; device->others; device->others = next) {
        next = device->others->next;
        free(device->others);
    }
    pthread_cond_destroy(&device->advanced);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

/* ---- Copies and host calls ---- */

typedef struct copy_job {
    job head;
    const void *from;
    void *to;
    uint64_t bytes;
} copy_job;

static lks_status run_copy(job *self, const lks_host *host, lks_error *error)
{
    (void)host, (void)error;
    const copy_job *work = (const copy_job *)self;
    memcpy(work->to, work->from, work->bytes);
    return LKS_OK;
}

/* PORT-15 */
static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    (void)device;
    copy_job *work = calloc(1, sizeof *work);
    if (!work)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue a copy");
    *work = (copy_job){
        {.run = run_copy}, address_of(from), address_of(to), lks_operand_span_bytes(from)};
    enqueue(stream, &work->head);
    return LKS_OK;
}

typedef struct host_job {
    job head;
    lks_host_function function;
    void *context;
    void *data[];
} host_job;

static lks_status run_host_call(job *self, const lks_host *host, lks_error *error)
{
    (void)host;
    const host_job *work = (const host_job *)self;
    return work->function(work->context, work->data, error);
}

/* PORT-16 */
static lks_status host_call(lks_device *device, lks_stream *stream, lks_host_function function,
                            void *context, const lks_operand *operands, uint32_t count,
                            lks_error *error)
{
    (void)device;
    host_job *work = calloc(1, sizeof *work + count * sizeof(void *));
    if (!work)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue a host call");
    work->head.run = run_host_call;
    work->function = function;
    work->context = context;
    for (uint32_t i = 0; i < count; i++)
        work->data[i] = address_of(&operands[i]);
    enqueue(stream, &work->head);
    return LKS_OK;
}

/* PORT-17. Push and pop your profiler's ranges here. */
static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    (void)device, (void)stream, (void)label, (void)error;
    return LKS_OK;
}

const lks_port_table *lks_port_v1(void)
{
    static const lks_port_table table = {
        .size = sizeof table,
        .version = LKS_PORT_VERSION,
        .name = variant_name,
        .open = open_port,
        .close = close_port,
        .supports = supports,
        .scratch_bytes = sample_scratch_bytes,
        .device_open = device_open,
        .device_close = device_close,
        .device_abort = device_abort,
        .allocate = allocate,
        .release = release,
        .stream_open = sample_stream_open,
        .event_open = sample_event_open,
        .event_record = sample_event_record,
        .stream_wait = sample_stream_wait,
        .event_wait = sample_event_wait,
        .launch = sample_launch,
        .copy = copy,
        .host_call = host_call,
        .annotate = annotate,
        .communicator_open = sample_communicator_open,
        .warm_up = sample_warm_up,
        .transfer = sample_transfer,
        .collective = sample_collective,
        .features = features,
    };
    return &table;
}
