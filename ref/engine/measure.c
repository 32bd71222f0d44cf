/* What a finished program computes, sends and holds. */
#include "flops.h"
#include "program.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <stdio.h>

static uint64_t ref_bytes(const lks_program *program, const lks_command *command, uint32_t which)
{
    const lks_operand operand = lks_ref_operand(&program->refs.at[command->first_ref + which]);
    return lks_operand_span_bytes(&operand);
}

/* A collective's label names its kind and its group. Transfers count by action and axis, and
 * all-reduces not by size, since shards may train different numbers of elements. */
static uint64_t mix_command(uint64_t hash, const lks_program *program, const lks_command *command)
{
    hash = lks_mix(hash, command->communication.comm->id);
    if (command->kind == LKS_DO_TRANSFER)
        return lks_mix(hash, command->action);
    if (command->communication.collective != LKS_ALL_REDUCE)
        hash = lks_mix(hash, ref_bytes(program, command, 0));
    for (const char *letter = command->label; *letter; letter++)
        hash = lks_mix(hash, (uint64_t)*letter);
    return hash;
}

lks_signature lks_program_signature(const lks_program *program)
{
    lks_signature signature = {1, 1};
    for (size_t c = 0; c < program->commands.count; c++) {
        const lks_command *command = &program->commands.at[c];
        if (command->kind != LKS_DO_TRANSFER && command->kind != LKS_DO_COLLECTIVE)
            continue;
        signature.all = mix_command(signature.all, program, command);
        if (command->communication.axis != LKS_AXIS_TENSOR)
            signature.beyond_tensor = mix_command(signature.beyond_tensor, program, command);
    }
    return signature;
}

bool lks_signature_agrees(lks_signature own, lks_signature first_of_tensor,
                          lks_signature first_of_replica)
{
    return own.all == first_of_tensor.all && own.beyond_tensor == first_of_replica.beyond_tensor;
}

static void count_collective(const lks_program *program, const lks_command *command,
                             lks_usage *usage)
{
    const uint64_t members = (uint64_t)command->communication.comm->size;
    const uint64_t given = ref_bytes(program, command, 0);
    if (command->communication.collective == LKS_ALL_GATHER) {
        usage->all_gathers++;
        usage->sent_bytes += given * (members - 1);
    } else if (command->communication.collective == LKS_REDUCE_SCATTER) {
        usage->reduce_scatters++;
        usage->sent_bytes += given - given / members;
    } else {
        usage->all_reduces++;
        usage->sent_bytes += 2 * (given - given / members);
    }
}

/* SHD-15. The last ref is the scratch. */
static void count_launch(const lks_program *program, const lks_command *command, lks_usage *usage)
{
    const lks_ref *refs = &program->refs.at[command->first_ref];
    const lks_operand first = lks_ref_operand(&refs[0]);
    usage->launches++;
    usage->flops +=
        lks_flops(command->launch.op, &command->launch.scalars, &first, &refs[1].operand);
    for (uint32_t i = 0; i + 1 < command->ref_count; i++) {
        const uint64_t passes = refs[i].operand.access == LKS_ACCUMULATE ? 2 : 1;
        usage->operand_bytes += passes * ref_bytes(program, command, i);
    }
}

void lks_program_count(const lks_program *program, lks_usage *usage)
{
    for (size_t c = 0; c < program->commands.count; c++) {
        const lks_command *command = &program->commands.at[c];
        if (command->kind == LKS_DO_LAUNCH)
            count_launch(program, command, usage);
        if (command->kind == LKS_DO_COLLECTIVE)
            count_collective(program, command, usage);
        for (uint32_t i = 0; command->kind == LKS_DO_TRANSFER && i < command->ref_count; i++) {
            if (program->refs.at[command->first_ref + i].operand.access == LKS_READ &&
                ref_bytes(program, command, i) > 0) {
                usage->sends++;
                usage->sent_bytes += ref_bytes(program, command, i);
            }
        }
    }
}

/* Enters the changes, then sums them; an unsigned sum wraps back from below zero. */
void lks_program_sample_memory(const lks_program *program, lks_memory_sample *samples)
{
    const size_t count = program->commands.count;
    for (size_t s = 0; s < program->slots.count; s++) {
        const lks_slot *slot = &program->slots.at[s];
        if (!lks_slot_in_arena(slot) || slot->memory != LKS_MEMORY_DEVICE)
            continue;
        samples[slot->reserved_from].by_kind[slot->kind] += slot->bytes;
        if (slot->reserved_until + 1 < count)
            samples[slot->reserved_until + 1].by_kind[slot->kind] -= slot->bytes;
    }
    for (size_t c = 1; c < count; c++) {
        for (size_t kind = 0; kind < LKS_KIND_COUNT; kind++)
            samples[c].by_kind[kind] += samples[c - 1].by_kind[kind];
    }
}

void lks_program_describe_place(const lks_program *program, size_t command, char *text,
                                size_t capacity)
{
    const char *label = program->commands.at[command].label;
    for (size_t c = command + 1; c-- > 0;) {
        if (program->commands.at[c].kind == LKS_DO_BEGIN_SEGMENT) {
            label = program->commands.at[c].label;
            break;
        }
    }
    (void)snprintf(text, capacity, "%s", label);
}
