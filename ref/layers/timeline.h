/* What the trace layer records: a timeline for each device, with a track for each stream. */
#ifndef LKS_LAYERS_TIMELINE_H
#define LKS_LAYERS_TIMELINE_H

#include "layer.h"
#include "pool.h"

#include <pthread.h>

/* Times are in nanoseconds, and 0 until the stream gets there. */
typedef struct lks_span {
    int64_t start, end;
    struct lks_span *parent, *next;
    char label[];
} lks_span;

typedef struct lks_track {
    lks_stream *stream;
    const char *name;
    lks_span *first, **last; /* in order of start */
    lks_span *innermost;     /* of the open spans */
    struct lks_track *next;
} lks_track;

typedef struct lks_timeline {
    lks_pool pool;
    int32_t rank;
    lks_track *tracks, **last;
    int64_t closed; /* when its device was */
    struct lks_timeline *next;
} lks_timeline;

typedef struct lks_trace {
    lks_layer layer;
    int64_t origin;
    pthread_mutex_t lock;
    int32_t open_devices;
    lks_timeline *timelines; /* of closed devices, by rank */
} lks_trace;

/* NULL if the port is not a trace layer. */
lks_trace *lks_trace_of(const lks_port *port);

#endif
