/* Transfers and collectives (PORT-18 to PORT-23), as messages that the host carries. A port with a
 * collective library of its own calls that here, and uses host->all_gather to pass its ids round.
 */
#include "sample.h"

#include <stdlib.h>
#include <string.h>

/* A device communicates one piece at a time, in the order of issue (PORT-20). So one lane serves
 * all its communicators. */
enum { LANE = 1 };

struct lks_communicator {
    handle link;
    int32_t count, place;
    int32_t ranks[];
};

lks_status sample_communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    lks_communicator *made =
        new_handle(&device->others, sizeof *made + (size_t)count * sizeof *ranks);
    if (!made)
        return FAIL(error, LKS_NO_MEMORY, "no room for a communicator");
    made->count = count;
    for (int32_t place = 0; place < count; place++) {
        made->ranks[place] = ranks[place];
        if (ranks[place] == device->host->rank)
            made->place = place;
    }
    *communicator = made;
    return LKS_OK;
}

/* PORT-19. Connect to the peers and load code here: later, issuing may not wait for another rank.
 */
lks_status sample_warm_up(lks_device *device, lks_communicator *communicator, const int32_t *peers,
                          int32_t count, lks_error *error)
{
    (void)device, (void)communicator, (void)peers, (void)count, (void)error;
    return LKS_OK;
}

/* ---- Rounds of messages ---- */

/* A copy within the rank, and then parcels that all travel at once. */
typedef struct round_job {
    job head;
    lks_parcel own;
    size_t count;
    lks_parcel parcels[];
} round_job;

static lks_status run_round(job *self, const lks_host *host, lks_error *error)
{
    const round_job *work = (const round_job *)self;
    if (work->own.bytes > 0)
        memmove(work->own.to, work->own.from, work->own.bytes);
    return host->exchange(host->context, work->parcels, work->count, error);
}

static round_job *new_round(size_t parcels)
{
    return calloc(1, sizeof(round_job) + parcels * sizeof(lks_parcel));
}

static void add_parcel(round_job *work, const lks_communicator *group, int32_t place,
                       lks_parcel parcel)
{
    parcel.peer = group->ranks[place];
    parcel.lane = LANE;
    work->parcels[work->count++] = parcel;
}

static lks_status enqueue_round(lks_stream *stream, round_job *work)
{
    work->head = (job){.run = run_round, .after = stream->device->last_communication};
    stream->device->last_communication = enqueue(stream, &work->head);
    return LKS_OK;
}

/* PORT-21 */
lks_status sample_transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    (void)device;
    round_job *work = new_round(count);
    if (!work)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue transfers");
    for (uint32_t i = 0; i < count; i++) {
        const lks_operand *operand = &transfers[i].operand;
        const bool sends = operand->access == LKS_READ;
        add_parcel(work, communicator, transfers[i].peer,
                   (lks_parcel){.bytes = lks_operand_span_bytes(operand),
                                .from = sends ? address_of(operand) : NULL,
                                .to = sends ? NULL : address_of(operand)});
    }
    return enqueue_round(stream, work);
}

/* ---- Collectives ---- */

static void add_f32(void *to, const void *from, uint64_t bytes)
{
    for (uint64_t i = 0; i < bytes / 4; i++)
        ((float *)to)[i] += ((const float *)from)[i];
}

/* Integer sums wrap (PORT-23), so they are unsigned here. */
static void add_i32(void *to, const void *from, uint64_t bytes)
{
    for (uint64_t i = 0; i < bytes / 4; i++)
        ((uint32_t *)to)[i] += ((const uint32_t *)from)[i];
}

static void add_i64(void *to, const void *from, uint64_t bytes)
{
    for (uint64_t i = 0; i < bytes / 8; i++)
        ((uint64_t *)to)[i] += ((const uint64_t *)from)[i];
}

/* The member's share of a whole tensor, as `bytes` at `to`. */
static lks_parcel part_of(const lks_operand *whole, const lks_communicator *group, int32_t place)
{
    const uint64_t size = lks_type_bytes(whole->type),
                   count = (uint64_t)lks_operand_elements(whole);
    const uint64_t first = count * (uint64_t)place / (uint64_t)group->count;
    const uint64_t end = count * (uint64_t)(place + 1) / (uint64_t)group->count;
    return (lks_parcel){.to = address_of(whole) + first * size, .bytes = (end - first) * size};
}

/* Each member sums its own part of `whole` into `sum`. */
static lks_status reduce(lks_stream *stream, const lks_communicator *group,
                         const lks_operand *whole, void *sum, lks_error *error)
{
    round_job *work = new_round(2 * (size_t)group->count);
    if (!work)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue a reduction");
    const lks_parcel mine = part_of(whole, group, group->place);
    lks_parcel term = {.to = sum, .bytes = mine.bytes};
    term.combine = whole->type == LKS_F32 ? add_f32 : whole->type == LKS_I32 ? add_i32 : add_i64;
    work->own = (lks_parcel){.from = mine.to, .to = sum, .bytes = mine.bytes};
    for (int32_t place = 0; place < group->count; place++) {
        const lks_parcel theirs = part_of(whole, group, place);
        if (place == group->place)
            continue;
        add_parcel(work, group, place, (lks_parcel){.from = theirs.to, .bytes = theirs.bytes});
        add_parcel(work, group, place, term);
    }
    return enqueue_round(stream, work);
}

/* Each member's `part` goes to its place in everyone's `whole`. */
static lks_status gather(lks_stream *stream, const lks_communicator *group, const void *part,
                         const lks_operand *whole, lks_error *error)
{
    round_job *work = new_round(2 * (size_t)group->count);
    if (!work)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue a gather");
    work->own = part_of(whole, group, group->place);
    work->own.from = part;
    for (int32_t place = 0; place < group->count; place++) {
        if (place == group->place)
            continue;
        add_parcel(work, group, place, (lks_parcel){.from = part, .bytes = work->own.bytes});
        add_parcel(work, group, place, part_of(whole, group, place));
    }
    return enqueue_round(stream, work);
}

/* PORT-22. In an all-reduce each element is summed once, so all members get the same bits. */
lks_status sample_collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    (void)device;
    if (kind == LKS_ALL_GATHER)
        return gather(stream, communicator, address_of(from), to, error);
    if (kind == LKS_REDUCE_SCATTER)
        return reduce(stream, communicator, from, address_of(to), error);
    if (kind != LKS_ALL_REDUCE) /* PORT-48 */
        return FAIL(error, LKS_BAD_INPUT, "%d is not a collective that the sample port knows",
                    (int)kind);
    void *mine = part_of(to, communicator, communicator->place).to;
    const lks_status status = reduce(stream, communicator, from, mine, error);
    return status == LKS_OK ? gather(stream, communicator, mine, to, error) : status;
}
