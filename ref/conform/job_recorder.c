#include "job_recorder.h"

#include "job_messages.h"
#include "kinds/kernel_describe.h"
#include "layer.h"
#include "planning.h"
#include "sizes.h"

#include <inttypes.h>
#include <lockstep/operand.h>
#include <lockstep/scalar.h>
#include <stdio.h>

/* A layer over the meta layer. The ranks run one after another, so it needs no lock. */
typedef struct recorder {
    lks_layer layer;
    uint64_t features;
    lks_pool handles;
    json_t *seen; /* an object with a key for each launch and message so far */
    json_t *cases;
} recorder;

typedef struct recording_device {
    lks_layer_device base;
    recorder *recorder;
    int32_t rank;
} recording_device;

static recorder *recorder_of(lks_device *device)
{
    return ((recording_device *)device)->recorder;
}

/* Takes the description, which is NULL if memory ran out. */
static lks_status keep(recorder *self, const char *key, json_t *description, lks_error *error)
{
    if (json_array_append_new(self->cases, description) != 0 ||
        json_object_set_new(self->seen, key, json_null()) != 0)
        return lks_fail_memory(error);
    return LKS_OK;
}

/* ---- Launches ---- */

/* Random numbers have a key for each parameter and an index for each piece, which would make
 * thousands of cases. Of those only the index's length counts. */
static uint64_t hash_launch(const lks_launch *launch)
{
    uint64_t hash = launch->op;
    for (size_t i = 0; i < LKS_COUNT(launch->scalars.real); i++)
        hash = lks_mix(hash, lks_float_bits(launch->scalars.real[i]));
    for (size_t i = 0; launch->op != LKS_OP_RANDOM_NORMAL && i < LKS_COUNT(launch->scalars.whole);
         i++)
        hash = lks_mix(hash, (uint64_t)launch->scalars.whole[i]);
    if (launch->op == LKS_OP_RANDOM_NORMAL)
        hash = lks_mix(hash, (uint64_t)__builtin_clzll((uint64_t)launch->scalars.whole[1] | 1));
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const lks_operand *operand = &launch->operands[i];
        hash = lks_mix(hash, operand->type);
        for (uint32_t axis = 0; axis < operand->rank; axis++) {
            hash = lks_mix(hash, (uint64_t)operand->shape[axis]);
            hash = lks_mix(hash, (uint64_t)operand->strides[axis]);
        }
    }
    return hash;
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *work,
                         lks_error *error)
{
    (void)stream;
    char key[sizeof "0123456789abcdef"];
    (void)snprintf(key, sizeof key, "%" PRIx64, hash_launch(work));
    if (json_object_get(recorder_of(device)->seen, key))
        return LKS_OK;
    return keep(recorder_of(device), key, lks_kernel_describe(work), error);
}

/* ---- Messages ---- */

/* The meta layer reads no handle, so the recorder's own can say what they stand for. */
static lks_status allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                           lks_buffer **buffer, lks_error *error)
{
    (void)bytes;
    *buffer = lks_pool_copy(&recorder_of(device)->handles, &memory, 1, sizeof memory);
    return *buffer ? LKS_OK : lks_fail_memory(error);
}

static lks_status communicator_open(lks_device *device, const int32_t *ranks, int32_t count,
                                    lks_communicator **communicator, lks_error *error)
{
    lks_membership mine = {.members = count};
    while (ranks[mine.place] != ((recording_device *)device)->rank)
        mine.place++;
    *communicator = lks_pool_copy(&recorder_of(device)->handles, &mine, 1, sizeof mine);
    return *communicator ? LKS_OK : lks_fail_memory(error);
}

static lks_status keep_message(lks_device *device, json_t *description, lks_error *error)
{
    lks_pool pool = {0};
    const char *key = description ? lks_json_line(&pool, description) : NULL;
    lks_status status = key ? LKS_OK : lks_fail_memory(error);
    if (key && !json_object_get(recorder_of(device)->seen, key))
        status = keep(recorder_of(device), key, json_incref(description), error);
    json_decref(description);
    lks_pool_free(&pool);
    return status;
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    (void)stream;
    const lks_memory source = *(const lks_memory *)from->buffer;
    const lks_memory target = *(const lks_memory *)to->buffer;
    return keep_message(device, lks_copy_describe(from, source, target), error);
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    (void)stream;
    const lks_membership *mine = (const lks_membership *)communicator;
    return keep_message(device, lks_transfers_describe(*mine, transfers, count), error);
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    (void)stream;
    const lks_membership *mine = (const lks_membership *)communicator;
    return keep_message(device, lks_collective_describe(*mine, kind, from, to), error);
}

/* ---- The layer ---- */

static uint64_t declared_features(const lks_port_state *layer)
{
    return ((const recorder *)layer)->features;
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(recording_device), device, error));
    ((recording_device *)*device)->recorder = (recorder *)layer;
    ((recording_device *)*device)->rank = host->rank;
    return LKS_OK;
}

static lks_status record_on(const lks_port *meta, const lks_conform_options *options,
                            uint64_t features, json_t *cases, lks_error *error)
{
    lks_port *port = NULL;
    LKS_TRY(lks_layer_open(meta, sizeof(recorder), &port, error));
    recorder *self = (recorder *)port->state;
    self->features = features;
    self->cases = cases;
    self->seen = json_object();
    port->table.features = declared_features;
    port->table.device_open = device_open;
    port->table.allocate = allocate;
    port->table.communicator_open = communicator_open;
    port->table.launch = launch;
    port->table.copy = copy;
    port->table.transfer = transfer;
    port->table.collective = collective;
    const lks_status status =
        lks_plan_issue(options->job, port, options->batch, options->adamw, error);
    json_decref(self->seen);
    lks_pool_free(&self->handles);
    lks_port_close(port);
    return status;
}

lks_status lks_job_record(const lks_conform_options *options, uint64_t features, json_t *cases,
                          lks_error *error)
{
    lks_port *cpu = NULL, *meta = NULL;
    lks_status status = lks_port_open("cpu", NULL, &cpu, error);
    if (status == LKS_OK)
        status = lks_layer_meta(cpu, &meta, error);
    if (status == LKS_OK)
        status = record_on(meta, options, features, cases, error);
    lks_port_close(meta);
    lks_port_close(cpu);
    return status;
}
