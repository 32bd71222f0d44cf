/* The shadow layer's checks of transfers and collectives (PORT-50, PORT-51). A host function may
 * not wait for another rank (PORT-16), so checksums travel on the port itself, beside each message.
 *
 * They lie at the start of the stream's host buffer, and the tensor at hand follows them. */
#include "call_checks.h"
#include "checksums.h"
#include "shadow_device.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TRANSFERS = 1024, CHECKSUM_ALIGNMENT = 256 };

typedef struct member {
    int32_t rank;
    uint64_t sends, receives; /* so far, to it and from it */
} member;

typedef struct lks_shadow_communicator {
    struct lks_shadow_communicator *next;
    const lks_communicator *handle;
    int32_t count, own_place;
    member members[];
} communicator;

/* What each member of a collective tells the others. */
typedef struct statement {
    lks_checksums from, to;
} statement;

/* One tensor of a message. */
typedef struct message_check {
    lks_host_task task;
    lks_shadow_place place;
    char name[LKS_LABEL_BYTES];
    const communicator *group;
    lks_collective kind; /* 0 in a transfer */
    lks_type type;
    int64_t first, count; /* its elements, among those of a collective's longer operand */
    uint64_t checksum_at; /* in the host buffer */
    uint64_t tensor_at;   /* likewise */
    uint64_t serial;      /* of a transfer, among those between its two ranks */
    int32_t sender;
} message_check;

typedef lks_status check_function(lks_host_task *task, unsigned char *host_buffer,
                                  lks_error *error);

/* ---- Staging ---- */

static message_check check_of(const lks_staged_stream *staged, const communicator *group,
                              const lks_operand *operand)
{
    message_check check = {.place = lks_shadow_place_of(staged),
                           .group = group,
                           .type = operand->type,
                           .count = lks_operand_elements(operand),
                           .tensor_at = ((lks_shadow_device *)staged->device)->checksum_bytes};
    (void)snprintf(check.name, sizeof check.name, "%s", lks_tensor_name(operand));
    return check;
}

static lks_status queue_check(lks_staged_stream *staged, const message_check *check,
                              check_function *run, lks_error *error)
{
    message_check *task = malloc(sizeof *task);
    if (!task)
        return lks_fail_memory(error);
    memcpy(task, check, sizeof *task);
    task->task.run = run;
    task->task.host_bytes = check->tensor_at;
    return lks_staging_queue(staged, &task->task, error);
}

static lks_status examine(lks_staged_stream *staged, const lks_operand *operand,
                          const message_check *check, check_function *run, lks_error *error)
{
    LKS_TRY(lks_shadow_download(staged, operand, check->tensor_at, error));
    return queue_check(staged, check, run, error);
}

static lks_checksums checksums_in(const message_check *self, const unsigned char *host_buffer)
{
    return lks_checksums_of(self->type, host_buffer + self->tensor_at, self->first, self->count);
}

/* Some bytes of the stream's checksums on the device. */
static lks_operand on_device(const lks_staged_stream *staged, uint64_t first, uint64_t bytes,
                             lks_access access)
{
    const lks_shadow_device *device = (const lks_shadow_device *)staged->device;
    const int64_t words = (int64_t)(bytes / sizeof(int64_t));
    lks_operand operand = lks_operand_dense(LKS_I64, access, &words, 1);
    operand.buffer = device->checksums;
    operand.offset = staged->index * device->checksum_bytes + first;
    operand.name = "the shadow layer's checksums";
    return operand;
}

static lks_status upload_checksums(lks_staged_stream *staged, uint64_t bytes, lks_error *error)
{
    const lks_operand operand = on_device(staged, 0, bytes, LKS_WRITE);
    const lks_operand placed = lks_host_buffer_place(&operand, &(uint64_t){0});
    return lks_staging_upload(staged, (lks_placed_operands){&operand, &placed, 1}, error);
}

static communicator *find(const lks_device *device, const lks_communicator *handle)
{
    communicator *group = ((const lks_shadow_device *)device)->communicators;
    while (group && group->handle != handle)
        group = group->next;
    return group;
}

/* ---- Transfers ---- */

/* With the sender and the serial number, so that an old or a misdirected message differs too. */
static uint64_t digest_of(const message_check *self, const unsigned char *host_buffer)
{
    const uint64_t bits = checksums_in(self, host_buffer).bits;
    return lks_mix(lks_mix(bits, (uint64_t)self->sender), self->serial);
}

static lks_status keep_digest(lks_host_task *task, unsigned char *host_buffer, lks_error *error)
{
    (void)error;
    const message_check *self = (const message_check *)task;
    const uint64_t digest = digest_of(self, host_buffer);
    memcpy(host_buffer + self->checksum_at, &digest, sizeof digest);
    return LKS_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): a task's signature */
static lks_status check_digest(lks_host_task *task, unsigned char *host_buffer, lks_error *error)
{
    const message_check *self = (const message_check *)task;
    const uint64_t digest = digest_of(self, host_buffer);
    if (memcmp(host_buffer + self->checksum_at, &digest, sizeof digest) == 0)
        return LKS_OK;
    lks_error_set(error, "%s, %s[%" PRId64 "], is not what rank %d sent", self->name,
                  lks_type_name(self->type), self->count, self->sender);
    return lks_shadow_reject(task, "transfer", &self->place, error);
}

/* Examines the sends (for LKS_READ) or the receives (for LKS_WRITE) of a group. */
static lks_status examine_transfers(lks_staged_stream *staged, communicator *group,
                                    const lks_transfer *transfers, uint32_t count,
                                    lks_access access, lks_error *error)
{
    const bool sends = access == LKS_READ;
    for (uint32_t i = 0; i < count; i++) {
        const lks_operand *operand = &transfers[i].operand;
        if (operand->access != access)
            continue;
        member *peer = &group->members[transfers[i].peer];
        message_check check = check_of(staged, group, operand);
        check.checksum_at = i * sizeof(uint64_t);
        check.sender = sends ? group->members[group->own_place].rank : peer->rank;
        check.serial = sends ? peer->sends++ : peer->receives++;
        LKS_TRY(examine(staged, operand, &check, sends ? keep_digest : check_digest, error));
    }
    return LKS_OK;
}

/* Each digest follows its tensor in the same group, since the peer may group them otherwise. */
static lks_status transfer_with_digests(lks_staged_stream *staged, lks_communicator *handle,
                                        const lks_transfer *transfers, uint32_t count,
                                        lks_error *error)
{
    lks_transfer *doubled = calloc(2 * (size_t)count, sizeof *doubled);
    if (!doubled)
        return lks_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        doubled[2 * i] = doubled[2 * i + 1] = transfers[i];
        doubled[2 * i + 1].operand =
            on_device(staged, i * sizeof(uint64_t), sizeof(uint64_t), transfers[i].operand.access);
    }
    const lks_status status =
        LKS_INNER(staged->device, transfer, staged->stream, handle, doubled, 2 * count, error);
    free(doubled);
    return status;
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *handle,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    communicator *group = find(device, handle);
    bool well_formed = group && count > 0;
    for (uint32_t i = 0; well_formed && i < count; i++)
        well_formed = lks_shadow_can_stage(&transfers[i].operand) && transfers[i].peer >= 0 &&
                      transfers[i].peer < group->count;
    if (!well_formed)
        return LKS_INNER(device, transfer, stream, handle, transfers, count, error);
    if (count > MOST_TRANSFERS)
        return lks_fail(error, LKS_UNSUPPORTED, "shadowing follows at most %d transfers a group",
                        MOST_TRANSFERS);
    lks_staged_stream *staged = NULL;
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    const lks_operand digests = on_device(staged, 0, count * sizeof(uint64_t), LKS_READ);
    LKS_TRY(examine_transfers(staged, group, transfers, count, LKS_READ, error));
    LKS_TRY(upload_checksums(staged, count * sizeof(uint64_t), error));
    LKS_TRY(transfer_with_digests(staged, handle, transfers, count, error));
    LKS_TRY(lks_shadow_download(staged, &digests, 0, error));
    return examine_transfers(staged, group, transfers, count, LKS_WRITE, error);
}

/* ---- Collectives ---- */

static lks_status keep_checksums(lks_host_task *task, unsigned char *host_buffer, lks_error *error)
{
    (void)error;
    const message_check *self = (const message_check *)task;
    const lks_checksums sums = checksums_in(self, host_buffer);
    memcpy(host_buffer + self->checksum_at, &sums, sizeof sums);
    return LKS_OK;
}

/* What is wrong with this member's result, or NULL. Every member's statement follows its own. */
static const char *fault_in(const message_check *self, const statement *own)
{
    const statement *all = own + 1;
    const int32_t members = self->group->count;
    statement total = {0};
    bool alike = true;
    for (int32_t place = 0; place < members; place++) {
        lks_checksums_add(&total.from, &all[place].from);
        lks_checksums_add(&total.to, &all[place].to);
        alike = alike && all[place].to.bits == own->to.bits;
    }
    if (memcmp(&all[self->group->own_place], own, sizeof *own) != 0) /* NOLINT: it has no padding */
        return "cannot be checked, because an all-gather of its checksums went wrong";
    if (self->kind == LKS_ALL_GATHER)
        return own->to.bits == total.from.bits ? NULL : "is not what the members gave";
    if (self->kind == LKS_REDUCE_SCATTER)
        return lks_checksums_show_sum(self->type, &total.to, &total.from, members,
                                      self->count * members)
                   ? NULL
                   : "or another member's part is not the sum of what the members gave";
    if (!lks_checksums_show_sum(self->type, &own->to, &total.from, members, self->count))
        return "is not the sum of what the members gave";
    return alike ? NULL : "has other bits on another member";
}

/* NOLINTNEXTLINE(readability-non-const-parameter): a task's signature */
static lks_status check_statements(lks_host_task *task, unsigned char *host_buffer,
                                   lks_error *error)
{
    const message_check *self = (const message_check *)task;
    const char *fault = fault_in(self, (const statement *)host_buffer);
    if (!fault)
        return LKS_OK;
    lks_error_set(error, "%s, %s[%" PRId64 "], %s", self->name, lks_type_name(self->type),
                  self->count, fault);
    return lks_shadow_reject(task, lks_collective_name(self->kind), &self->place, error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *handle,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    const communicator *group = find(device, handle);
    if (!group || !lks_shadow_can_stage(from) || !lks_shadow_can_stage(to))
        return LKS_INNER(device, collective, stream, handle, kind, from, to, error);
    lks_staged_stream *staged = NULL;
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    message_check given = check_of(staged, group, from), result = check_of(staged, group, to);
    given.first = kind == LKS_ALL_GATHER ? group->own_place * given.count : 0;
    result.first = kind == LKS_REDUCE_SCATTER ? group->own_place * result.count : 0;
    result.checksum_at = offsetof(statement, to);
    result.kind = kind;
    LKS_TRY(examine(staged, from, &given, keep_checksums, error));
    LKS_TRY(LKS_INNER(device, collective, stream, handle, kind, from, to, error));
    LKS_TRY(examine(staged, to, &result, keep_checksums, error));

    const uint64_t bytes = sizeof(statement);
    const lks_operand own = on_device(staged, 0, bytes, LKS_READ);
    const lks_operand all = on_device(staged, bytes, (uint64_t)group->count * bytes, LKS_WRITE);
    LKS_TRY(upload_checksums(staged, bytes, error));
    LKS_TRY(LKS_INNER(device, collective, stream, handle, LKS_ALL_GATHER, &own, &all, error));
    LKS_TRY(lks_shadow_download(staged, &all, bytes, error));
    return queue_check(staged, &result, check_statements, error);
}

/* ---- Communicators ---- */

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **handle, lks_error *error)
{
    lks_shadow_device *self = (lks_shadow_device *)device;
    LKS_TRY(LKS_INNER(device, communicator_open, ranks, count, handle, error));
    communicator *group = calloc(1, sizeof *group + (size_t)count * sizeof *group->members);
    if (!group)
        return lks_fail_memory(error);
    *group = (communicator){.next = self->communicators, .handle = *handle, .count = count};
    for (int32_t place = 0; place < count; place++) {
        group->members[place].rank = ranks[place];
        if (ranks[place] == self->host->rank)
            group->own_place = place;
    }
    self->communicators = group;
    return LKS_OK;
}

lks_status lks_shadow_messages_open(lks_shadow_device *self, lks_error *error)
{
    const int64_t digests = MOST_TRANSFERS * (int64_t)sizeof(uint64_t);
    const int64_t statements = (1 + self->host->ranks) * (int64_t)sizeof(statement);
    self->checksum_bytes = (uint64_t)lks_round_up(lks_max(digests, statements), CHECKSUM_ALIGNMENT);
    return LKS_INNER(self, allocate, LKS_MEMORY_DEVICE, LKS_STAGING_STREAMS * self->checksum_bytes,
                     &self->checksums, error);
}

void lks_shadow_messages_close(lks_shadow_device *self)
{
    while (self->communicators) {
        communicator *next = self->communicators->next;
        free(self->communicators);
        self->communicators = next;
    }
}

void lks_shadow_watch_messages(lks_port_table *table)
{
    table->communicator_open = communicator_open;
    table->transfer = transfer;
    table->collective = collective;
}
