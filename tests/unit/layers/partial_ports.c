#include "partial_ports.h"

#include "cpu_port.h"
#include "fail.h"

#include <lockstep/operand.h>

static bool supports(const lks_port_state *port, lks_profile profile, lks_type compute_type)
{
    (void)profile;
    return !port && compute_type == LKS_F32;
}

static lks_status scratch_bytes(const lks_port_state *port, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    (void)port;
    *bytes = 0;
    if ((launch->op == LKS_OP_ACCUMULATE || launch->op == LKS_OP_LINEAR_GRAD_BIAS) &&
        launch->operands[1].type == LKS_F32)
        return LKS_OK;
    return lks_fail(error, LKS_UNSUPPORTED, "not one of the two kernels");
}

static float *floats_of(const lks_operand *operand)
{
    return (float *)((char *)operand->buffer + operand->offset);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    ck_assert(!device && !stream);
    const lks_operand *x = &launch->operands[0], *y = &launch->operands[1];
    const int64_t width = lks_operand_elements(y);
    const int64_t count = launch->lengths ? launch->lengths[0] * width : lks_operand_elements(x);
    for (int64_t i = 0; i < count; i++)
        floats_of(y)[i % width] += floats_of(x)[i];
    floats_of(y)[width - 1] += launch->scalars.real[7];
    return launch->scalars.real[7] < 0 ? lks_fail(error, LKS_FAILED, "the kernel broke") : LKS_OK;
}

const lks_port_table *two_kernels(void)
{
    static const lks_port_table table = {sizeof table,     LKS_PORT_VERSION,
                                         "two kernels",    .supports = supports,
                                         .launch = launch, .scratch_bytes = scratch_bytes};
    return &table;
}

const lks_port_table *runtime_alone(void)
{
    static lks_port_table table;
    table = *lks_cpu_port();
    table.scratch_bytes = NULL;
    table.launch = NULL;
    table.communicator_open = NULL;
    table.warm_up = NULL;
    table.transfer = NULL;
    table.collective = NULL;
    return &table;
}

backed open_backed(const lks_port_table *table)
{
    lks_error error;
    backed ports = {.reference = open_cpu(1, NULL)};
    ASSERT_OK(lks_port_open_table(table, NULL, &ports.port, &error));
    ASSERT_OK(lks_layer_fallback(ports.port, ports.reference, &ports.fallback, &error));
    return ports;
}

void close_backed(backed ports)
{
    lks_port_close(ports.fallback);
    lks_port_close(ports.port);
    lks_port_close(ports.reference);
}

lks_status accumulate(rig *on, lks_profile profile, lks_operand x, lks_operand y, float flaw,
                      lks_error *error)
{
    x.access = LKS_READ;
    y.access = LKS_ACCUMULATE;
    const lks_launch work = {sizeof work,
                             LKS_OP_ACCUMULATE,
                             profile,
                             .scalars.real[7] = flaw,
                             .operand_count = 2,
                             .operands = (lks_operand[]){x, y}};
    return lks_port_functions(on->port)->launch(on->device, on->compute, &work, error);
}
