/* The rules of spec/port.md for the arguments of one call, which the CPU port and the validate
 * layer both enforce. Each failure is LKS_BAD_INPUT. */
#ifndef LKS_CPU_CALL_CHECKS_H
#define LKS_CPU_CALL_CHECKS_H

#include <lockstep/port.h>

/* A port that uses these checks starts its buffers with this. */
typedef struct lks_extent {
    lks_memory memory;
    uint64_t bytes;
} lks_extent;

const char *lks_memory_name(lks_memory memory);
const char *lks_collective_name(lks_collective kind);
const char *lks_launch_name(const lks_launch *launch);
const char *lks_tensor_name(const lks_operand *operand);
/* How many row lengths a well-formed launch brings. Operations not marked L ignore them. */
size_t lks_length_count(const lks_launch *launch);

lks_status lks_check_allocation(lks_memory memory, uint64_t bytes, lks_error *error);
/* Where the operands lie; their shapes are the kernels' business. */
lks_status lks_check_launch_memory(const lks_launch *launch, lks_error *error);
lks_status lks_check_copy(const lks_operand *from, const lks_operand *to, lks_error *error);
lks_status lks_check_host_call(const lks_operand *operands, uint32_t count, lks_error *error);
lks_status lks_check_peer(int32_t peer, int32_t members, lks_error *error);
lks_status lks_check_transfers(const lks_transfer *transfers, uint32_t count, int32_t members,
                               lks_error *error);
lks_status lks_check_collective(lks_collective kind, const lks_operand *from, const lks_operand *to,
                                int32_t members, lks_error *error);

#endif
