#include "launching.h"

#include <lockstep/fused.h>

static lks_error error;

static lks_status to_device(void *context, void *const *data, lks_error *unused)
{
    (void)unused;
    const trial *t = context;
    for (uint32_t i = 0; i < t->launch.operand_count; i++) {
        if (t->data[i])
            memcpy(data[i], t->data[i], lks_operand_span_bytes(&t->operands[i]));
    }
    return LKS_OK;
}

static lks_status from_device(void *context, void *const *data, lks_error *unused)
{
    (void)unused;
    const trial *t = context;
    for (uint32_t i = 0; i < t->launch.operand_count; i++) {
        if (t->data[i])
            memcpy(t->data[i], data[i], lks_operand_span_bytes(&t->operands[i]));
    }
    return LKS_OK;
}

/* Bytes that end where their buffer does, so that the simulator sees an overrun. */
static lks_operand new_bytes(rig *on, lks_memory memory, uint64_t skipped, uint64_t bytes)
{
    return part_of(new_tensor(on, memory, LKS_U8, (int64_t)(skipped + bytes), "bytes"),
                   (int64_t)skipped, (int64_t)bytes, LKS_ACCUMULATE);
}

static uint64_t scratch_of(rig *on, const lks_launch *launch)
{
    uint64_t bytes = 0;
    ASSERT_OK(lks_port_functions(on->port)->scratch_bytes(lks_port_instance(on->port), launch,
                                                          &bytes, &error));
    return bytes;
}

static void launch_whole(rig *on, const trial *t, const lks_launch *launch)
{
    (void)t;
    ASSERT_OK(ON(on, launch, on->compute, launch));
}

static void launch_parts(rig *on, const trial *t, const lks_launch *launch)
{
    lks_parts parts;
    lks_parts_of(launch, launch->op == LKS_OP_ADAMW_CLIPPED ? trial_get(t, 1, 0) : 1, &parts);
    for (uint32_t i = 0; i < parts.count; i++) {
        const lks_launch part = lks_part_launch(&parts, i);
        ASSERT_OK(ON(on, launch, on->compute, &part));
    }
}

static void run(rig *on, trial *t, bool shifted, uint64_t scratch,
                void (*issue)(rig *, const trial *, const lks_launch *))
{
    const lks_port_table *calls = lks_port_functions(on->port);
    const uint32_t count = t->launch.operand_count;
    lks_operand operands[LKS_MAX_OPERANDS], device[LKS_MAX_OPERANDS], locked[LKS_MAX_OPERANDS];
    lks_launch launch = t->launch;
    if (scratch > 0)
        launch.scratch = new_bytes(on, LKS_MEMORY_DEVICE, shifted, scratch);
    launch.operands = operands;
    for (uint32_t i = 0; i < count; i++) {
        operands[i] = t->operands[i];
        operands[i].offset = shifted * lks_type_bytes(operands[i].type);
        const uint64_t bytes = lks_operand_span_bytes(&t->operands[i]);
        device[i] = new_bytes(on, LKS_MEMORY_DEVICE, operands[i].offset, bytes);
        locked[i] = new_bytes(on, LKS_MEMORY_LOCKED, 0, bytes);
        operands[i].buffer = device[i].buffer;
    }
    ASSERT_OK(ON(on, host_call, on->compute, to_device, t, locked, count));
    for (uint32_t i = 0; i < count; i++)
        ASSERT_OK(ON(on, copy, on->compute, &locked[i], &device[i]));
    issue(on, t, &launch);
    for (uint32_t i = 0; i < count; i++)
        ASSERT_OK(ON(on, copy, on->compute, &device[i], &locked[i]));
    ASSERT_OK(ON(on, host_call, on->compute, from_device, t, locked, count));
    const lks_status status = finish(on, on->compute, &error);
    ck_assert_msg(status == LKS_OK, "seed %d: %s", (int)t->made_from.seed, error.message);
    for (uint32_t i = 0; i < count; i++) {
        calls->release(on->device, device[i].buffer);
        calls->release(on->device, locked[i].buffer);
    }
    calls->release(on->device, launch.scratch.buffer);
}

void run_on_port(rig *on, trial *t, bool shifted)
{
    run(on, t, shifted, scratch_of(on, &t->launch), launch_whole);
}

void run_parts_on_port(rig *on, trial *t)
{
    lks_parts parts;
    lks_parts_of(&t->launch, 1, &parts);
    uint64_t most = 0;
    for (uint32_t i = 0; i < parts.count; i++) {
        const lks_launch part = lks_part_launch(&parts, i);
        const uint64_t bytes = scratch_of(on, &part);
        most = bytes > most ? bytes : most;
    }
    run(on, t, false, parts.intermediate_bytes + most, launch_parts);
}

void expect_reference(rig *on, trial *t, bool shifted)
{
    trial wanted;
    trial_copy(&wanted, t);
    trial_run(&wanted, 1, false);
    run_on_port(on, t, shifted);
    assert_same_bits(t, &wanted);
    trial_free(&wanted);
    trial_free(t);
}
