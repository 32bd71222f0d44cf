/* The smallest port: one kernel, for float32. The reference does everything else (PORT-39). */
#include <lockstep/launch_check.h>
#include <lockstep/scalar.h>
#include <stdio.h>

static bool supports(const lks_port_state *port, lks_profile profile, lks_type compute_type)
{
    (void)port;
    return (profile == LKS_EXACT || profile == LKS_FAST) && compute_type == LKS_F32;
}

/* Here a port takes a launch or declines it. The check declines what is unknown (PORT-48). */
static lks_status scratch_bytes(const lks_port_state *port, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    (void)port;
    *bytes = 0;
    const lks_status status = lks_launch_check(launch, 0, error);
    if (status != LKS_OK)
        return status;
    bool mine = launch->op == LKS_OP_SWIGLU;
    for (uint32_t i = 0; i < launch->operand_count; i++)
        mine = mine && launch->operands[i].type == LKS_F32;
    if (mine)
        return LKS_OK;
    (void)snprintf(error->message, sizeof error->message, "not ported yet");
    return LKS_UNSUPPORTED;
}

/* In a port without a runtime, a buffer is an address on the host (PORT-40). */
static float *floats(const lks_operand *operand)
{
    return (float *)((char *)operand->buffer + operand->offset);
}

/* NUM-38. Copy the inputs to your device here, run its kernel, and copy y back. */
static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    (void)device, (void)stream, (void)error;
    const lks_operand *operands = launch->operands;
    const float *gate = floats(&operands[0]), *up = floats(&operands[1]);
    float *y = floats(&operands[2]);
    const int64_t count = lks_operand_elements(&operands[0]);
    for (int64_t i = 0; i < count; i++)
        y[i] = (gate[i] * (1 / (1 + lks_expf(-gate[i])))) * up[i];
    return LKS_OK;
}

const lks_port_table *lks_port_v1(void)
{
    static const lks_port_table table = {.size = sizeof table,
                                         .version = LKS_PORT_VERSION,
                                         .name = "one kernel",
                                         .supports = supports,
                                         .scratch_bytes = scratch_bytes,
                                         .launch = launch};
    return &table;
}
