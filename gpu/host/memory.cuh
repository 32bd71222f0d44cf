/* Buffers, and the operands that view them. */
#pragma once

#include <initializer_list>
#include <lockstep/operand.h>

struct lks_buffer {
    /* Takes device memory from the current GPU. */
    lks_buffer(lks_memory kind, uint64_t size);
    lks_buffer(const lks_buffer &) = delete;
    ~lks_buffer();

    const lks_memory memory;
    const uint64_t bytes;
    char *data = nullptr;
};

namespace lks::gpu
{

const char *name_of(const lks_operand &operand);

/* PORT-9. The operand's address, if it lies in its buffer and that is of an allowed kind. */
char *address_of(const lks_operand &operand, std::initializer_list<lks_memory> allowed);

/* A dense operand, as copies and communication see it. */
struct Span {
    char *data;
    lks_type type;
    int64_t count;

    size_t bytes() const
    {
        return static_cast<size_t>(count) * lks_type_bytes(type);
    }

    Span part(int64_t first, int64_t length) const
    {
        return {data + static_cast<size_t>(first) * lks_type_bytes(type), type, length};
    }
};

Span span_of(const lks_operand &operand, std::initializer_list<lks_memory> allowed);
void check_apart(const Span &a, const Span &b);

} // namespace lks::gpu
