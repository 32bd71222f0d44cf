#include "port_rig.h"

#include "fail.h"

#include <lockstep/operand.h>

enum { MAX_RANKS = 64 };

lks_port *open_cpu(int32_t threads, const char *setting)
{
    lks_error error;
    lks_port *port = NULL;
    const lks_port_options options = {.size = sizeof options,
                                      .threads = threads,
                                      .settings = &setting,
                                      .setting_count = setting != NULL};
    ASSERT_OK(lks_port_open("cpu", &options, &port, &error));
    return port;
}

typedef struct script {
    const lks_port *port;
    void (*body)(rig *);
    void *context;
} script;

static lks_status equip(rig *on, lks_error *error)
{
    const lks_port_table *calls = lks_port_functions(on->port);
    LKS_TRY(calls->device_open(lks_port_instance(on->port), on->host, &on->device, error));
    LKS_TRY(calls->stream_open(on->device, "compute", &on->compute, error));
    LKS_TRY(calls->stream_open(on->device, "upload", &on->upload, error));
    return calls->event_open(on->device, &on->event, error);
}

static lks_status run_rig(const lks_host *host, void *context, lks_error *error)
{
    const script *test = context;
    rig on = {.port = test->port, .host = host, .context = test->context};
    const lks_status status = equip(&on, error);
    if (status == LKS_OK)
        test->body(&on);
    if (on.device)
        lks_port_functions(on.port)->device_close(on.device);
    return status;
}

lks_status run_rigs(const lks_port *port, int32_t ranks, void (*body)(rig *), void *context,
                    lks_error *error)
{
    script test = {port, body, context};
    return lks_run_threads(ranks, run_rig, &test, error);
}

void run_on_cpu(int32_t ranks, const char *setting, void (*body)(rig *))
{
    lks_error error;
    lks_port *port = open_cpu(1, setting);
    ASSERT_OK(run_rigs(port, ranks, body, NULL, &error));
    lks_port_close(port);
}

lks_operand new_tensor(rig *on, lks_memory memory, lks_type type, int64_t count, const char *name)
{
    lks_error error;
    lks_operand tensor = lks_operand_dense(type, LKS_WRITE, &count, 1);
    tensor.name = name;
    ASSERT_OK(ON(on, allocate, memory, lks_operand_span_bytes(&tensor), &tensor.buffer));
    return tensor;
}

lks_operand part_of(lks_operand vector, int64_t first, int64_t count, lks_access access)
{
    vector.offset += (uint64_t)first * lks_type_bytes(vector.type);
    vector.shape[0] = count;
    vector.access = access;
    return vector;
}

lks_status finish(rig *on, lks_stream *stream, lks_error *error)
{
    const lks_port_table *calls = lks_port_functions(on->port);
    LKS_TRY(calls->event_record(on->device, stream, on->event, error));
    return calls->event_wait(on->device, on->event, FOREVER, error);
}

void order_after(rig *on, lks_stream *waiter, lks_stream *stream)
{
    lks_error error;
    ASSERT_OK(ON(on, event_record, stream, on->event));
    ASSERT_OK(ON(on, stream_wait, waiter, on->event));
}

lks_status fill(rig *on, lks_stream *stream, lks_operand tensor, float value, lks_error *error)
{
    tensor.access = LKS_WRITE;
    const lks_launch launch = {.size = sizeof launch,
                               .op = LKS_OP_FILL,
                               .scalars = {.real = {value}, .whole = {(int64_t)value}},
                               .operands = &tensor,
                               .operand_count = 1};
    return lks_port_functions(on->port)->launch(on->device, stream, &launch, error);
}

typedef struct host_bytes {
    const void *from;
    void *to;
    uint64_t count;
} host_bytes;

static lks_status move_bytes(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const host_bytes *bytes = context;
    memcpy(bytes->to ? bytes->to : data[0], bytes->from ? bytes->from : data[0], bytes->count);
    return LKS_OK;
}

static void move_tensor(rig *on, lks_operand tensor, host_bytes bytes)
{
    lks_error error;
    bytes.count = lks_operand_span_bytes(&tensor);
    lks_operand staging =
        new_tensor(on, LKS_MEMORY_LOCKED, LKS_U8, (int64_t)bytes.count, "staging");
    staging.access = LKS_ACCUMULATE;
    if (bytes.to)
        ASSERT_OK(ON(on, copy, on->compute, &tensor, &staging));
    ASSERT_OK(ON(on, host_call, on->compute, move_bytes, &bytes, &staging, 1));
    if (bytes.from)
        ASSERT_OK(ON(on, copy, on->compute, &staging, &tensor));
    ASSERT_OK(finish(on, on->compute, &error));
    lks_port_functions(on->port)->release(on->device, staging.buffer);
}

void write_tensor(rig *on, lks_operand tensor, const void *values)
{
    move_tensor(on, tensor, (host_bytes){.from = values});
}

void read_tensor(rig *on, lks_operand tensor, void *values)
{
    move_tensor(on, tensor, (host_bytes){.to = values});
}

static lks_status wait_at_gate(void *context, void *const *data, lks_error *error)
{
    (void)data, (void)error;
    return sem_wait(context) == 0 ? LKS_OK : LKS_FAILED;
}

void hold_stream(rig *on, lks_stream *stream, sem_t *gate)
{
    lks_error error;
    ck_assert_int_eq(sem_init(gate, 0, 0), 0);
    ASSERT_OK(ON(on, host_call, stream, wait_at_gate, gate, NULL, 0));
}

lks_status count_call(void *context, void *const *data, lks_error *error)
{
    (void)data, (void)error;
    ++*(int *)context;
    return LKS_OK;
}

lks_status fail_call(void *context, void *const *data, lks_error *error)
{
    (void)data;
    return lks_fail(error, LKS_IO_ERROR, "%s", (const char *)context);
}

static lks_status join(rig *on, lks_communicator **all, lks_error *error)
{
    const lks_port_table *calls = lks_port_functions(on->port);
    int32_t ranks[MAX_RANKS];
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        ranks[rank] = rank;
    LKS_TRY(calls->communicator_open(on->device, ranks, on->host->ranks, all, error));
    return calls->warm_up(on->device, *all, ranks, on->host->ranks, error);
}

lks_communicator *join_all(rig *on)
{
    lks_error error;
    lks_communicator *all = NULL;
    ASSERT_OK(join(on, &all, &error));
    return all;
}

static lks_status make_every_call(rig *on, int *host_calls, lks_error *error)
{
    const lks_port_table *calls = lks_port_functions(on->port);
    const int64_t count = 8;
    lks_operand vector = lks_operand_dense(LKS_F32, LKS_WRITE, &count, 1);
    lks_operand locked = vector;
    lks_communicator *all = NULL;
    LKS_TRY(equip(on, error));
    lks_device *device = on->device;
    LKS_TRY(calls->allocate(device, LKS_MEMORY_DEVICE, 32, &vector.buffer, error));
    LKS_TRY(calls->allocate(device, LKS_MEMORY_LOCKED, 32, &locked.buffer, error));
    LKS_TRY(join(on, &all, error));
    LKS_TRY(calls->annotate(device, on->compute, "a label of some length", error));
    LKS_TRY(fill(on, on->compute, vector, 1, error));
    LKS_TRY(fill(on, on->compute, part_of(vector, 2, 2, LKS_WRITE), 2, error));
    LKS_TRY(calls->annotate(device, on->compute, NULL, error));
    LKS_TRY(calls->collective(device, on->compute, all, LKS_ALL_REDUCE, &vector, &vector, error));
    const lks_transfer one = {1 - on->host->rank,
                              part_of(vector, 0, 4, on->host->rank ? LKS_READ : LKS_WRITE)};
    LKS_TRY(calls->transfer(device, on->compute, all, &one, 1, error));
    LKS_TRY(calls->event_record(device, on->compute, on->event, error));
    LKS_TRY(calls->stream_wait(device, on->upload, on->event, error));
    LKS_TRY(calls->copy(device, on->upload, &vector, &locked, error));
    LKS_TRY(calls->host_call(device, on->upload, count_call, host_calls, &locked, 1, error));
    LKS_TRY(finish(on, on->upload, error));
    calls->release(device, vector.buffer);
    return LKS_OK;
}

static lks_status use_every_call_on_rank(const lks_host *host, void *port, lks_error *error)
{
    rig on = {.port = port, .host = host};
    int host_calls = 0;
    const lks_status status = make_every_call(&on, &host_calls, error);
    if (on.device && status != LKS_OK)
        lks_port_functions(port)->device_abort(on.device);
    if (on.device)
        lks_port_functions(port)->device_close(on.device);
    return status;
}

lks_status use_every_call(void *port, lks_error *error)
{
    return lks_run_threads(2, use_every_call_on_rank, port, error);
}
