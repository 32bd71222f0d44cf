/* Bringing the timelines of a job of processes to rank 0 (PORT-47). Each travels as a list of
 * entries, every one followed by its texts. */
#include "monotonic.h"
#include "rank_trace.h"
#include "sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CLOCK_READINGS = 16 };

typedef enum entry_kind { TIMELINE, TRACK, SPAN, TENSOR } entry_kind;

typedef struct entry {
    int64_t kind;
    int64_t time, end, step;
    uint64_t digest;
} entry;

static lks_status send_bytes(const lks_host *host, int32_t peer, const void *from, uint64_t bytes,
                             lks_error *error)
{
    return host->exchange(host->context, &(lks_parcel){.peer = peer, .bytes = bytes, .from = from},
                          1, error);
}

static lks_status receive_bytes(const lks_host *host, int32_t peer, void *to, uint64_t bytes,
                                lks_error *error)
{
    return host->exchange(host->context, &(lks_parcel){.peer = peer, .bytes = bytes, .to = to}, 1,
                          error);
}

/* ---- The other ranks ---- */

static void put(FILE *out, entry head, const char *name, const char *work, const char *span)
{
    (void)fwrite(&head, sizeof head, 1, out);
    (void)fprintf(out, "%s%c%s%c%s%c", name, 0, work, 0, span, 0);
}

static void put_timeline(FILE *out, const lks_rank_trace *timeline)
{
    put(out, (entry){TIMELINE, .time = timeline->closed}, "", "", "");
    for (const lks_track *track = timeline->tracks; track; track = track->next) {
        put(out, (entry){.kind = TRACK}, track->name, "", "");
        for (const lks_span *span = track->first; span; span = span->next)
            put(out, (entry){SPAN, .time = span->start, .end = span->end}, span->label, "", "");
        for (const lks_traced_tensor *tensor = track->tensors; tensor; tensor = tensor->next)
            put(out, (entry){TENSOR, tensor->time, 0, tensor->step, tensor->digest}, tensor->name,
                tensor->work, tensor->span);
    }
}

static lks_status hand_over(const lks_trace *trace, const lks_host *host, lks_error *error)
{
    for (int reading = 0; reading < CLOCK_READINGS; reading++) {
        LKS_TRY(receive_bytes(host, 0, &(char){0}, 0, error));
        LKS_TRY(send_bytes(host, 0, &(int64_t){lks_monotonic_now()}, sizeof(int64_t), error));
    }
    char *packed = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&packed, &bytes);
    if (!out)
        return lks_fail_memory(error);
    for (const lks_rank_trace *timeline = trace->timelines; timeline; timeline = timeline->next)
        put_timeline(out, timeline);
    const bool whole = !ferror(out);
    lks_status status = fclose(out) == 0 && whole
                            ? send_bytes(host, 0, &(uint64_t){bytes}, sizeof(uint64_t), error)
                            : lks_fail_memory(error);
    if (status == LKS_OK)
        status = send_bytes(host, 0, packed, bytes, error);
    free(packed);
    return status;
}

/* ---- Rank 0 ---- */

/* The peer reads its clock between two readings of this one. Where the two may be one clock, as on
 * one machine, they are taken to be. */
static lks_status measure_lead(const lks_host *host, int32_t peer, int64_t *lead, lks_error *error)
{
    int64_t least = INT64_MIN, most = INT64_MAX;
    for (int reading = 0; reading < CLOCK_READINGS; reading++) {
        const int64_t before = lks_monotonic_now();
        int64_t theirs = 0;
        LKS_TRY(send_bytes(host, peer, "", 0, error));
        LKS_TRY(receive_bytes(host, peer, &theirs, sizeof theirs, error));
        least = lks_max(least, theirs - lks_monotonic_now());
        most = lks_min(most, theirs - before);
    }
    *lead = least <= 0 && most >= 0 ? 0 : (least + most) / 2;
    return LKS_OK;
}

typedef struct reader {
    const char *at, *end;
    int64_t lead;
    entry head;
    const char *texts[3];
} reader;

/* Steps over the next entry if it is of this kind. A time of 0 stays so: it was never reached. */
static bool take(reader *in, entry_kind kind)
{
    if (in->at == in->end)
        return false;
    memcpy(&in->head, in->at, sizeof in->head);
    if (in->head.kind != kind)
        return false;
    in->at += sizeof in->head;
    for (size_t i = 0; i < LKS_COUNT(in->texts); i++) {
        in->texts[i] = in->at;
        in->at += strlen(in->at) + 1;
    }
    in->head.time -= in->head.time ? in->lead : 0;
    in->head.end -= in->head.end ? in->lead : 0;
    return true;
}

static bool take_track(reader *in, lks_pool *pool, lks_track *track)
{
    *track = (lks_track){.name = lks_pool_print(pool, "%s", in->texts[0])};
    for (lks_span **last = &track->first; take(in, SPAN); last = &(*last)->next) {
        const size_t bytes = strlen(in->texts[0]) + 1;
        *last = lks_pool_take(pool, 1, sizeof **last + bytes);
        if (!*last)
            return false;
        **last = (lks_span){.start = in->head.time, .end = in->head.end};
        memcpy((*last)->label, in->texts[0], bytes);
    }
    for (lks_traced_tensor **last = &track->tensors; take(in, TENSOR); last = &(*last)->next) {
        const char *name = lks_pool_copy(pool, in->texts[0], (size_t)(in->at - in->texts[0]), 1);
        *last = name ? LKS_NEW(pool, lks_traced_tensor, 1) : NULL;
        if (!*last)
            return false;
        **last = (lks_traced_tensor){.time = in->head.time,
                                     .step = in->head.step,
                                     .digest = in->head.digest,
                                     .name = name,
                                     .work = name + (in->texts[1] - in->texts[0]),
                                     .span = name + (in->texts[2] - in->texts[0])};
    }
    return track->name != NULL;
}

/* False if memory ran out. */
static bool take_timelines(reader *in, lks_trace *trace, int32_t rank)
{
    lks_rank_trace **last = &trace->timelines;
    while (take(in, TIMELINE)) {
        while (*last)
            last = &(*last)->next;
        lks_rank_trace *timeline = *last = calloc(1, sizeof **last);
        if (!timeline)
            return false;
        *timeline = (lks_rank_trace){.rank = rank, .closed = in->head.time};
        for (lks_track **track = &timeline->tracks; take(in, TRACK); track = &(*track)->next) {
            lks_track *made = LKS_NEW(&timeline->pool, lks_track, 1);
            if (!made || !take_track(in, &timeline->pool, made))
                return false;
            *track = made;
        }
    }
    return true;
}

static lks_status collect(lks_trace *trace, const lks_host *host, int32_t peer, lks_error *error)
{
    int64_t lead = 0;
    uint64_t bytes = 0;
    LKS_TRY(measure_lead(host, peer, &lead, error));
    LKS_TRY(receive_bytes(host, peer, &bytes, sizeof bytes, error));
    char *packed = calloc(1, bytes + 1);
    if (!packed)
        return lks_fail_memory(error);
    lks_status status = receive_bytes(host, peer, packed, bytes, error);
    reader in = {.at = packed, .end = packed + bytes, .lead = lead};
    if (status == LKS_OK && !take_timelines(&in, trace, peer))
        status = lks_fail_memory(error);
    free(packed);
    return status;
}

lks_status lks_trace_gather(const lks_port *trace, const lks_host *host, lks_error *error)
{
    lks_trace *layer = lks_trace_of(trace);
    if (!layer || layer->open)
        return lks_fail(error, LKS_BAD_INPUT, "gathering needs a trace layer with no open device");
    if (host->rank > 0)
        return hand_over(layer, host, error);
    for (int32_t peer = 1; peer < host->ranks; peer++)
        LKS_TRY(collect(layer, host, peer, error));
    return LKS_OK;
}
