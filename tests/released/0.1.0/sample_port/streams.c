/* Streams and events (PORT-10 to PORT-13). */
#include "sample.h"

#include <fenv.h>
#include <stdlib.h>
#include <time.h>

/* The abort flag wakes nobody, so a waiting host looks at it this often. */
enum { POLL_MILLISECONDS = 20 };

/* ---- With the device's lock ---- */

static bool passed(moment when)
{
    return !when.stream || when.stream->finished >= when.jobs;
}

static void fail_device(lks_device *device, lks_status status, const lks_error *cause)
{
    if (device->failure == LKS_OK) {
        device->failure = status;
        device->cause = *cause;
    }
    pthread_cond_broadcast(&device->advanced);
    for (lks_stream *stream = device->streams; stream; stream = stream->next)
        pthread_cond_signal(&stream->has_work);
}

/* NULL once the device has failed. */
static job *next_job(lks_stream *stream)
{
    lks_device *device = stream->device;
    while (device->failure == LKS_OK && !(stream->first && passed(stream->first->after)))
        pthread_cond_wait(stream->first ? &device->advanced : &stream->has_work, &device->lock);
    job *work = device->failure == LKS_OK ? stream->first : NULL;
    if (work)
        stream->first = work->next;
    return work;
}

/* ---- Streams ---- */

static lks_status check_flag(const lks_host *host, lks_error *error)
{
    return host->aborted(host->context) ? FAIL(error, LKS_ABORTED, "the job was aborted") : LKS_OK;
}

static void *run_stream(void *context)
{
    lks_stream *stream = context;
    lks_device *device = stream->device;
    const lks_host *host = device->host;
    lks_error error = {""};
    (void)fesetenv(FE_DFL_ENV); /* PORT-5: a new thread inherits its maker's rounding mode */
    pthread_mutex_lock(&device->lock);
    for (job *work = next_job(stream); work; work = next_job(stream)) {
        pthread_mutex_unlock(&device->lock);
        lks_status status = check_flag(host, &error);
        if (status == LKS_OK && work->run)
            status = work->run(work, host, &error);
        free(work);
        pthread_mutex_lock(&device->lock);
        if (status != LKS_OK) {
            host->abort(host->context, status, error.message);
            fail_device(device, status, &error);
        } else if (device->failure == LKS_OK) {
            stream->finished++;
            pthread_cond_broadcast(&device->advanced);
        }
    }
    pthread_mutex_unlock(&device->lock);
    return NULL;
}

lks_status sample_stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    (void)name;
    lks_stream *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL(error, LKS_NO_MEMORY, "no room for a stream");
    made->device = device;
    pthread_cond_init(&made->has_work, NULL);
    if (pthread_create(&made->thread, NULL, run_stream, made) != 0) {
        free(made);
        return FAIL(error, LKS_NO_MEMORY, "cannot start a stream's thread");
    }
    pthread_mutex_lock(&device->lock);
    made->next = device->streams;
    *stream = device->streams = made;
    pthread_mutex_unlock(&device->lock);
    return LKS_OK;
}

moment enqueue(lks_stream *stream, job *work)
{
    pthread_mutex_lock(&stream->device->lock);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    const moment end = {stream, ++stream->issued};
    pthread_mutex_unlock(&stream->device->lock);
    pthread_cond_signal(&stream->has_work);
    return end;
}

bool has_passed(lks_device *device, moment when)
{
    pthread_mutex_lock(&device->lock);
    const bool result = passed(when);
    pthread_mutex_unlock(&device->lock);
    return result;
}

void stop_streams(lks_device *device)
{
    if (device->stopped)
        return;
    device->stopped = true;
    pthread_mutex_lock(&device->lock);
    fail_device(device, LKS_ABORTED, &(lks_error){"the device was aborted"});
    pthread_mutex_unlock(&device->lock);
    for (lks_stream *stream = device->streams; stream; stream = stream->next)
        pthread_join(stream->thread, NULL);
}

void free_streams(lks_device *device)
{
    while (device->streams) {
        lks_stream *stream = device->streams;
        device->streams = stream->next;
        for (job *next = NULL; stream->first; stream->first = next) {
            next = stream->first->next;
            free(stream->first);
        }
        pthread_cond_destroy(&stream->has_work);
        free(stream);
    }
}

/* ---- Events ---- */

lks_status sample_event_open(lks_device *device, lks_event **event, lks_error *error)
{
    *event = new_handle(&device->others, sizeof **event);
    return *event ? LKS_OK : FAIL(error, LKS_NO_MEMORY, "no room for an event");
}

/* A failed device reaches no new event (PORT-13). */
lks_status sample_event_record(lks_device *device, lks_stream *stream, lks_event *event,
                               lks_error *error)
{
    (void)error;
    pthread_mutex_lock(&device->lock);
    event->holds = (moment){stream, device->failure == LKS_OK ? stream->issued : UINT64_MAX};
    pthread_mutex_unlock(&device->lock);
    return LKS_OK;
}

/* The wait keeps what the event holds now, whatever is recorded later (PORT-11). */
lks_status sample_stream_wait(lks_device *device, lks_stream *stream, lks_event *event,
                              lks_error *error)
{
    (void)device;
    job *wait = calloc(1, sizeof *wait);
    if (!wait)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue a wait");
    wait->after = event->holds;
    enqueue(stream, wait);
    return LKS_OK;
}

static int64_t milliseconds_now(void)
{
    struct timespec now;
    (void)timespec_get(&now, TIME_UTC);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* PORT-12 */
lks_status sample_event_wait(lks_device *device, lks_event *event, uint32_t milliseconds,
                             lks_error *error)
{
    const int64_t deadline = milliseconds_now() + milliseconds;
    lks_status status = LKS_OK;
    pthread_mutex_lock(&device->lock);
    while (status == LKS_OK && !passed(event->holds)) {
        const int64_t now = milliseconds_now(), soon = now + POLL_MILLISECONDS;
        const int64_t until = soon < deadline ? soon : deadline;
        if (device->failure != LKS_OK)
            status = FAIL(error, device->failure, "%s", device->cause.message);
        else
            status = check_flag(device->host, error);
        if (status == LKS_OK && now >= deadline)
            status = FAIL(error, LKS_TIMED_OUT, "an event was not reached in %u ms", milliseconds);
        if (status == LKS_OK)
            (void)pthread_cond_timedwait(&device->advanced, &device->lock,
                                         &(struct timespec){until / 1000, until % 1000 * 1000000});
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}
