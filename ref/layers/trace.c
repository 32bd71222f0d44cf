/* The trace layer. Each end of a span is a host call that reads the clock, so it is timed in the
 * stream's order on any port, and the issuing thread never waits. */
#include "monotonic.h"
#include "rank_trace.h"

#include <stdlib.h>
#include <string.h>

/* How long closing waits for a stream's last clock readings. */
enum { DRAIN_MILLISECONDS = 1000 };

static void close_trace(lks_port_state *layer)
{
    lks_trace *trace = (lks_trace *)layer;
    while (trace->timelines) {
        lks_rank_trace *timeline = trace->timelines;
        trace->timelines = timeline->next;
        lks_pool_free(&timeline->pool);
        free(timeline);
    }
    pthread_mutex_destroy(&trace->lock);
    free(trace);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    lks_device *made = NULL;
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(lks_trace_device), &made, error));
    lks_trace_device *self = (lks_trace_device *)made;
    lks_status status = LKS_INNER(self, event_open, &self->drained, error);
    if (status == LKS_OK && ((lks_trace *)layer)->has_digests)
        status = lks_staging_open(made, LKS_SMALL_WINDOW_BYTES, error);
    if (status == LKS_OK) {
        self->timeline = calloc(1, sizeof *self->timeline);
        status = self->timeline ? LKS_OK : lks_fail_memory(error);
    }
    if (status != LKS_OK) {
        lks_layer_device_close(made);
        return status;
    }
    self->timeline->rank = host->rank;
    self->timeline->last = &self->timeline->tracks;
    self->trace = (lks_trace *)layer;
    pthread_mutex_lock(&self->trace->lock);
    self->timeline->next = self->trace->open;
    self->trace->open = self->timeline;
    pthread_mutex_unlock(&self->trace->lock);
    *device = made;
    return LKS_OK;
}

static void device_abort(lks_device *device)
{
    lks_trace_device *self = (lks_trace_device *)device;
    self->aborted = true;
    self->staging.inner.calls->device_abort(self->staging.inner.device);
}

/* The caller cannot know to wait for spans that it closed after its last event. */
static lks_status drain(lks_trace_device *self, lks_error *error)
{
    for (lks_track *track = self->timeline->tracks; track && !self->aborted; track = track->next) {
        LKS_TRY(LKS_INNER(self, event_record, track->stream, self->drained, error));
        LKS_TRY(LKS_INNER(self, event_wait, self->drained, DRAIN_MILLISECONDS, error));
    }
    return LKS_OK;
}

static void device_close(lks_device *device)
{
    lks_trace_device *self = (lks_trace_device *)device;
    lks_trace *trace = self->trace;
    lks_rank_trace *timeline = self->timeline;
    lks_error ignored; /* spans that are cut short are marked so */
    (void)drain(self, &ignored);
    lks_staging_close(device);
    free(self);
    timeline->closed = lks_monotonic_now();

    pthread_mutex_lock(&trace->lock);
    lks_rank_trace **link = &trace->open;
    while (*link != timeline)
        link = &(*link)->next;
    *link = timeline->next;
    link = &trace->timelines;
    while (*link && (*link)->rank <= timeline->rank)
        link = &(*link)->next;
    timeline->next = *link;
    *link = timeline;
    pthread_mutex_unlock(&trace->lock);
}

static lks_status stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    lks_rank_trace *timeline = ((lks_trace_device *)device)->timeline;
    if (((lks_trace_device *)device)->trace->has_digests)
        LKS_TRY(lks_staging_stream_open(device, name, stream, error));
    else
        LKS_TRY(LKS_INNER(device, stream_open, name, stream, error));
    lks_track *track = LKS_NEW(&timeline->pool, lks_track, 1);
    const char *copy = lks_pool_print(&timeline->pool, "%s", name ? name : "unnamed");
    if (!track || !copy)
        return lks_fail_memory(error);
    *track = (lks_track){.stream = *stream, .name = copy, .last = &track->first};
    track->last_tensor = &track->tensors;
    *timeline->last = track;
    timeline->last = &track->next;
    return LKS_OK;
}

static lks_status read_clock(void *context, void *const *data, lks_error *error)
{
    (void)data, (void)error;
    *(int64_t *)context = lks_monotonic_now();
    return LKS_OK;
}

static lks_status open_span(lks_trace_device *self, lks_track *track, const char *label,
                            lks_error *error)
{
    const size_t bytes = strlen(label) + 1;
    lks_span *span = lks_pool_take(&self->timeline->pool, 1, sizeof *span + bytes);
    if (!span)
        return lks_fail_memory(error);
    memcpy(span->label, label, bytes);
    span->parent = track->innermost;
    track->innermost = *track->last = span;
    track->last = &span->next;
    LKS_TRY(LKS_INNER(self, annotate, track->stream, label, error));
    return LKS_INNER(self, host_call, track->stream, read_clock, &span->start, NULL, 0, error);
}

static lks_status close_span(lks_trace_device *self, lks_track *track, lks_error *error)
{
    lks_span *span = track->innermost;
    if (!span)
        return lks_fail(error, LKS_BAD_INPUT, "stream %s has no open span to close", track->name);
    track->innermost = span->parent;
    LKS_TRY(LKS_INNER(self, host_call, track->stream, read_clock, &span->end, NULL, 0, error));
    return LKS_INNER(self, annotate, track->stream, NULL, error);
}

lks_status lks_track_of(lks_device *device, lks_stream *stream, lks_track **track, lks_error *error)
{
    for (*track = ((lks_trace_device *)device)->timeline->tracks; *track; *track = (*track)->next) {
        if ((*track)->stream == stream)
            return LKS_OK;
    }
    return lks_fail(error, LKS_BAD_INPUT, "the stream is not one of this device's");
}

static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    lks_trace_device *self = (lks_trace_device *)device;
    lks_track *track = NULL;
    LKS_TRY(lks_track_of(device, stream, &track, error));
    return label ? open_span(self, track, label, error) : close_span(self, track, error);
}

lks_status lks_layer_trace(const lks_port *inner, lks_port **port, lks_error *error)
{
    LKS_TRY(lks_layer_open(inner, sizeof(lks_trace), port, error));
    lks_trace *trace = (lks_trace *)(*port)->state;
    trace->origin = lks_monotonic_now();
    pthread_mutex_init(&trace->lock, NULL);
    lks_port_table *table = &(*port)->table;
    table->close = close_trace;
    table->device_open = device_open;
    table->device_close = device_close;
    table->device_abort = device_abort;
    table->stream_open = stream_open;
    table->annotate = annotate;
    lks_trace_watch_work(table);
    return LKS_OK;
}

lks_trace *lks_trace_of(const lks_port *port)
{
    return port->table.close == close_trace ? (lks_trace *)port->state : NULL;
}
