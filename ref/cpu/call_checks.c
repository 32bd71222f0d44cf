#include "call_checks.h"

#include "fail.h"
#include "sizes.h"

#include <inttypes.h>
#include <lockstep/operand.h>
#include <lockstep/operations.h>

/* What a call asks of an operand: a set of memory kinds, and perhaps density. */
enum {
    IN_DEVICE = 1 << LKS_MEMORY_DEVICE,
    IN_LOCKED = 1 << LKS_MEMORY_LOCKED,
    IN_PAGEABLE = 1 << LKS_MEMORY_PAGEABLE,
    DENSE = 1 << 3
};

const char *lks_memory_name(lks_memory memory)
{
    static const char *const names[] = {"device", "locked", "pageable"};
    return (size_t)memory < LKS_COUNT(names) ? names[memory] : NULL;
}

const char *lks_collective_name(lks_collective kind)
{
    static const char *const names[] = {NULL, "all_gather", "reduce_scatter", "all_reduce"};
    return (size_t)kind < LKS_COUNT(names) ? names[kind] : NULL;
}

const char *lks_launch_name(const lks_launch *launch)
{
    return lks_op_name(launch->op) ? lks_op_name(launch->op) : "launch";
}

const char *lks_tensor_name(const lks_operand *operand)
{
    return operand->name ? operand->name : "an unnamed tensor";
}

size_t lks_length_count(const lks_launch *launch)
{
    const lks_operation *operation = lks_operation_of(launch->op);
    if (!operation || !(operation->flags & LKS_TAKES_LENGTHS) || !launch->lengths)
        return 0;
    return (size_t)launch->operands[0].shape[0];
}

lks_status lks_check_allocation(lks_memory memory, uint64_t bytes, lks_error *error)
{
    if (!lks_memory_name(memory))
        return lks_fail(error, LKS_BAD_INPUT, "%d is not a kind of memory", memory);
    if (bytes > (uint64_t)LKS_MAX_ELEMENTS)
        return lks_fail(error, LKS_NO_MEMORY, "out of %s memory: no buffer holds %" PRIu64 " bytes",
                        lks_memory_name(memory), bytes);
    return LKS_OK;
}

/* PORT-9 */
static lks_status check_operand(const char *call, const lks_operand *operand, int needs,
                                lks_error *error)
{
    const char *name = lks_tensor_name(operand);
    const lks_extent *buffer = (const lks_extent *)operand->buffer;
    const uint64_t unit = lks_type_bytes(operand->type);
    const uint64_t span = lks_operand_span_bytes(operand);
    if (!buffer)
        return lks_fail(error, LKS_BAD_INPUT, "%s: %s has no buffer", call, name);
    if (unit == 0 || span == UINT64_MAX)
        return lks_fail(error, LKS_BAD_INPUT, "%s: %s has a malformed type, shape or stride", call,
                        name);
    if (operand->offset % unit != 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s: %s starts at byte %" PRIu64 ", which is not aligned for %s", call,
                        name, operand->offset, lks_type_name(operand->type));
    if (operand->offset > buffer->bytes || span > buffer->bytes - operand->offset)
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s: %s, %" PRIu64 " bytes from byte %" PRIu64
                        ", leaves its buffer of %" PRIu64 " bytes",
                        call, name, span, operand->offset, buffer->bytes);
    if (!(needs & (1 << buffer->memory)))
        return lks_fail(error, LKS_BAD_INPUT, "%s: %s may not be in %s memory", call, name,
                        lks_memory_name(buffer->memory));
    if ((needs & DENSE) && !lks_operand_is_dense(operand))
        return lks_fail(error, LKS_BAD_INPUT, "%s: %s must be dense", call, name);
    return LKS_OK;
}

static lks_status check_apart(const char *call, const lks_operand *a, const lks_operand *b,
                              lks_error *error)
{
    const uint64_t a_bytes = lks_operand_span_bytes(a);
    const uint64_t b_bytes = lks_operand_span_bytes(b);
    if (a->buffer == b->buffer && a_bytes > 0 && b_bytes > 0 && a->offset < b->offset + b_bytes &&
        b->offset < a->offset + a_bytes)
        return lks_fail(error, LKS_BAD_INPUT, "%s: %s overlaps %s", call, lks_tensor_name(a),
                        lks_tensor_name(b));
    return LKS_OK;
}

lks_status lks_check_launch_memory(const lks_launch *launch, lks_error *error)
{
    const char *call = lks_launch_name(launch);
    if (launch->operand_count > LKS_MAX_OPERANDS)
        return lks_fail(error, LKS_BAD_INPUT, "%s: %u operands, where the most is %d", call,
                        launch->operand_count, LKS_MAX_OPERANDS);
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        if (launch->operands[i].type != LKS_NO_TYPE)
            LKS_TRY(check_operand(call, &launch->operands[i], IN_DEVICE, error));
    }
    if (launch->scratch.type == LKS_NO_TYPE)
        return LKS_OK;
    return check_operand(call, &launch->scratch, IN_DEVICE | DENSE, error);
}

lks_status lks_check_copy(const lks_operand *from, const lks_operand *to, lks_error *error)
{
    LKS_TRY(check_operand("copy", from, IN_DEVICE | IN_LOCKED | DENSE, error));
    LKS_TRY(check_operand("copy", to, IN_DEVICE | IN_LOCKED | DENSE, error));
    if (lks_operand_span_bytes(from) != lks_operand_span_bytes(to))
        return lks_fail(error, LKS_BAD_INPUT, "copy: %s has %" PRIu64 " bytes, but %s has %" PRIu64,
                        lks_tensor_name(from), lks_operand_span_bytes(from), lks_tensor_name(to),
                        lks_operand_span_bytes(to));
    return check_apart("copy", from, to, error);
}

lks_status lks_check_host_call(const lks_operand *operands, uint32_t count, lks_error *error)
{
    for (uint32_t i = 0; i < count; i++) {
        if (operands[i].type != LKS_NO_TYPE)
            LKS_TRY(check_operand("host_call", &operands[i], IN_LOCKED | IN_PAGEABLE, error));
    }
    return LKS_OK;
}

lks_status lks_check_peer(int32_t peer, int32_t members, lks_error *error)
{
    if (peer < 0 || peer >= members)
        return lks_fail(error, LKS_BAD_INPUT, "peer %d is not a place in a communicator of %d",
                        peer, members);
    return LKS_OK;
}

lks_status lks_check_transfers(const lks_transfer *transfers, uint32_t count, int32_t members,
                               lks_error *error)
{
    for (uint32_t i = 0; i < count; i++) {
        const lks_operand *operand = &transfers[i].operand;
        LKS_TRY(lks_check_peer(transfers[i].peer, members, error));
        LKS_TRY(check_operand("transfer", operand, IN_DEVICE | DENSE, error));
        if (operand->access != LKS_READ && operand->access != LKS_WRITE)
            return lks_fail(error, LKS_BAD_INPUT,
                            "transfer: %s must be LKS_READ to send or LKS_WRITE to receive",
                            lks_tensor_name(operand));
        for (uint32_t j = 0; j < i; j++) {
            if (operand->access == LKS_WRITE || transfers[j].operand.access == LKS_WRITE)
                LKS_TRY(check_apart("transfer", &transfers[j].operand, operand, error));
        }
    }
    return LKS_OK;
}

lks_status lks_check_collective(lks_collective kind, const lks_operand *from, const lks_operand *to,
                                int32_t members, lks_error *error)
{
    const char *call = lks_collective_name(kind);
    if (!call)
        return lks_fail(error, LKS_BAD_INPUT, "%d is not a collective", kind);
    LKS_TRY(check_operand(call, from, IN_DEVICE | DENSE, error));
    LKS_TRY(check_operand(call, to, IN_DEVICE | DENSE, error));
    const int64_t given[] = {lks_operand_elements(from), kind == LKS_ALL_GATHER ? members : 1};
    const int64_t taken[] = {lks_operand_elements(to), kind == LKS_REDUCE_SCATTER ? members : 1};
    if (from->type != to->type || lks_element_count(given, 2) != lks_element_count(taken, 2))
        return lks_fail(error, LKS_BAD_INPUT,
                        "%s among %d ranks: %s, %s[%" PRId64 "], does not fit %s, %s[%" PRId64 "]",
                        call, members, lks_tensor_name(from), lks_type_name(from->type), given[0],
                        lks_tensor_name(to), lks_type_name(to->type), taken[0]);
    if (kind != LKS_ALL_GATHER && (from->type == LKS_BF16 || from->type == LKS_U8))
        return lks_fail(error, LKS_BAD_INPUT, "%s: %s is %s, but sums are of f32, i32 or i64", call,
                        lks_tensor_name(from), lks_type_name(from->type));
    if (kind == LKS_ALL_REDUCE && from->offset == to->offset)
        return LKS_OK;
    return check_apart(call, from, to, error);
}
