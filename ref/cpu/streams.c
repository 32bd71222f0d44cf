/* Streams and events, and how a device fails. */
#include "cpu_device.h"
#include "monotonic.h"
#include "sizes.h"

#include <stdlib.h>

/* The abort flag cannot wake the host while every stream is busy, so it looks this often. */
#define ABORT_POLL (100 * LKS_MILLISECOND)

/* The functions down to `fail_device` expect the device's lock. */

static bool failed(const lks_device *device)
{
    return device->fault.status != LKS_OK;
}

static bool reached(lks_event point)
{
    return !point.stream || point.stream->done >= point.items;
}

static void wait_until(pthread_cond_t *condition, lks_device *device, int64_t deadline)
{
    const struct timespec time = {deadline / LKS_SECOND, deadline % LKS_SECOND};
    (void)pthread_cond_timedwait(condition, &device->lock, &time);
}

/* Asks for a wake-up at `point`, so that a stream need not wake anyone after every item. */
static pthread_cond_t *subscribe(lks_event point)
{
    if (point.items < point.stream->awaited)
        point.stream->awaited = point.items;
    return &point.stream->advanced;
}

static void fail_device(lks_device *device, lks_status status, const char *cause)
{
    lks_fault_set(&device->fault, status, "%s", cause);
    for (lks_stream *stream = device->streams; stream; stream = stream->next) {
        pthread_cond_broadcast(&stream->has_work);
        pthread_cond_broadcast(&stream->advanced);
    }
}

static lks_status check_flag(const lks_device *device, lks_error *error)
{
    if (device->host.aborted(device->host.context))
        return lks_fail(error, LKS_ABORTED, "stopped, because the job was aborted");
    return LKS_OK;
}

void lks_cpu_sleep_until(lks_stream *stream, int64_t deadline)
{
    lks_device *device = stream->device;
    pthread_mutex_lock(&device->lock);
    while (!failed(device) && lks_monotonic_now() < deadline)
        wait_until(&stream->advanced, device, deadline);
    pthread_mutex_unlock(&device->lock);
}

/* One item in four is late by up to 0.1 ms, and one in 64 by up to 2 ms, so that streams overtake
 * each other by a little and by a lot. */
static void delay(lks_stream *stream)
{
    stream->random = stream->random * 6364136223846793005U + 1442695040888963407U;
    const uint64_t draw = stream->random >> 58;
    const int64_t longest = draw == 0 ? 2 * LKS_MILLISECOND : 100 * LKS_MICROSECOND;
    if (draw < 16)
        lks_cpu_sleep_until(stream,
                            lks_monotonic_now() + (int64_t)(stream->random >> 24) % longest);
}

static lks_status run_item(lks_stream *stream, lks_cpu_item *item, lks_error *error)
{
    LKS_TRY(check_flag(stream->device, error));
    if (!item->run)
        return LKS_OK;
    if (stream->device->port->settings.delay_seed >= 0)
        delay(stream);
    return item->run(item, stream, error);
}

/* With the lock. NULL once the device has failed. */
static lks_cpu_item *next_item(lks_stream *stream)
{
    lks_device *device = stream->device;
    while (!failed(device)) {
        lks_cpu_item *item = stream->first;
        if (item && reached(item->after)) {
            stream->first = item->next;
            if (!stream->first)
                stream->end = &stream->first;
            return item;
        }
        pthread_cond_wait(item ? subscribe(item->after) : &stream->has_work, &device->lock);
    }
    return NULL;
}

static void *run_stream(void *context)
{
    lks_stream *stream = context;
    lks_device *device = stream->device;
    lks_error error = {""};
    lks_status status = LKS_OK;
    pthread_mutex_lock(&device->lock);
    for (lks_cpu_item *item = next_item(stream); item; item = next_item(stream)) {
        pthread_mutex_unlock(&device->lock);
        status = run_item(stream, item, &error);
        free(item);
        pthread_mutex_lock(&device->lock);
        if (status != LKS_OK) {
            fail_device(device, status, error.message);
        } else if (!failed(device) && ++stream->done >= stream->awaited) {
            stream->awaited = UINT64_MAX;
            pthread_cond_broadcast(&stream->advanced);
        }
    }
    pthread_mutex_unlock(&device->lock);
    if (status != LKS_OK)
        device->host.abort(device->host.context, status, error.message);
    return NULL;
}

lks_event lks_cpu_queue(lks_stream *stream, lks_cpu_item *item)
{
    item->next = NULL;
    pthread_mutex_lock(&stream->device->lock);
    *stream->end = item;
    stream->end = &item->next;
    const lks_event end = {stream, ++stream->issued};
    pthread_mutex_unlock(&stream->device->lock);
    pthread_cond_signal(&stream->has_work);
    return end;
}

bool lks_cpu_reached(lks_device *device, lks_event point)
{
    pthread_mutex_lock(&device->lock);
    const bool past = reached(point);
    pthread_mutex_unlock(&device->lock);
    return past;
}

void lks_cpu_stop(lks_device *device)
{
    pthread_mutex_lock(&device->lock);
    fail_device(device, LKS_ABORTED, "the device was aborted");
    pthread_mutex_unlock(&device->lock);
    for (lks_stream *stream = device->streams; stream && !device->joined; stream = stream->next)
        pthread_join(stream->thread, NULL);
    device->joined = true;
}

static void free_stream(lks_stream *stream)
{
    while (stream->first) {
        lks_cpu_item *item = stream->first;
        stream->first = item->next;
        free(item);
    }
    pthread_cond_destroy(&stream->has_work);
    pthread_cond_destroy(&stream->advanced);
}

void lks_cpu_free_streams(lks_device *device)
{
    for (lks_stream *stream = device->streams; stream; stream = stream->next)
        free_stream(stream);
}

lks_status lks_cpu_stream_open(lks_device *device, const char *name, lks_stream **stream,
                               lks_error *error)
{
    if (device->joined)
        return lks_fault_report(&device->fault, error);
    lks_stream *made = LKS_NEW(&device->pool, lks_stream, 1);
    const char *copy = lks_pool_print(&device->pool, "%s", name ? name : "unnamed");
    if (!made || !copy)
        return lks_fail_memory(error);
    *made = (lks_stream){.device = device, .name = copy, .end = &made->first};
    made->random = (uint64_t)device->port->settings.delay_seed * 4099 + (uint64_t)device->host.rank;
    for (const char *letter = copy; *letter; letter++)
        made->random = made->random * 0x100000001b3U + (unsigned char)*letter;

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&made->advanced, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&made->has_work, NULL);

    pthread_mutex_lock(&device->lock);
    const lks_status status = lks_cpu_thread_start(&made->thread, run_stream, made, error);
    if (status == LKS_OK) {
        made->next = device->streams;
        *stream = device->streams = made;
    } else {
        free_stream(made);
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}

lks_status lks_cpu_event_open(lks_device *device, lks_event **event, lks_error *error)
{
    *event = LKS_NEW(&device->pool, lks_event, 1);
    return *event ? LKS_OK : lks_fail_memory(error);
}

lks_status lks_cpu_event_record(lks_device *device, lks_stream *stream, lks_event *event,
                                lks_error *error)
{
    (void)error;
    pthread_mutex_lock(&device->lock);
    *event = (lks_event){stream, failed(device) ? UINT64_MAX : stream->issued};
    pthread_mutex_unlock(&device->lock);
    return LKS_OK;
}

lks_status lks_cpu_stream_wait(lks_device *device, lks_stream *stream, lks_event *event,
                               lks_error *error)
{
    (void)device;
    lks_cpu_item *item = malloc(sizeof *item);
    if (!item)
        return lks_fail_memory(error);
    *item = (lks_cpu_item){.after = *event};
    lks_cpu_queue(stream, item);
    return LKS_OK;
}

/* With the lock. */
static lks_status await(lks_device *device, lks_event point, uint32_t milliseconds,
                        lks_error *error)
{
    const int64_t deadline = lks_monotonic_now() + milliseconds * LKS_MILLISECOND;
    while (!reached(point)) {
        LKS_TRY(lks_fault_report(&device->fault, error));
        LKS_TRY(check_flag(device, error));
        const int64_t now = lks_monotonic_now();
        if (now >= deadline)
            return lks_fail(error, LKS_TIMED_OUT, "stream %s did not reach an event in %u ms",
                            point.stream->name, milliseconds);
        wait_until(subscribe(point), device, lks_min(deadline, now + ABORT_POLL));
    }
    return LKS_OK;
}

lks_status lks_cpu_event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                              lks_error *error)
{
    pthread_mutex_lock(&device->lock);
    const lks_status status = await(device, *event, milliseconds, error);
    pthread_mutex_unlock(&device->lock);
    return status;
}
