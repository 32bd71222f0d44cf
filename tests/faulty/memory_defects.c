/* What goes wrong with addresses beyond 32 bits, with allocators, and with what a port remembers of
 * memory that has since changed. */
#include "cpu_port.h"
#include "runtime_defects.h"

/* What a defect remembers of the device that this thread opened last. */
static _Thread_local struct {
    lks_buffer *large, *released, *packed;
    const void *source;
    uint64_t kept_bytes, registered_bytes;
} remembered;

static lks_status open_afresh(lks_port_state *port, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    memset(&remembered, 0, sizeof remembered);
    return lks_cpu_port()->device_open(port, host, device, error);
}

/* ---- Offsets and sizes ---- */

static lks_operand offset_in_32_bits(const lks_operand *operand)
{
    lks_operand changed = *operand;
    changed.offset = (uint32_t)operand->offset;
    return changed;
}

static lks_operand size_in_31_bits(const lks_operand *operand)
{
    const int64_t count = lks_operand_elements(operand);
    if (bytes_of(operand) < 2 * GIB)
        return *operand;
    const uint64_t size = bytes_of(operand) / (uint64_t)count;
    return retyped(operand, operand->type, (int64_t)(bytes_of(operand) % (2 * GIB) / size));
}

COPY(copy_offset_in_32_bits)
{
    (void)device;
    return copy_changed(stream, from, to, offset_in_32_bits, error);
}

COPY(copy_size_in_31_bits)
{
    (void)device;
    return copy_changed(stream, from, to, size_in_31_bits, error);
}

HOST_CALL(host_call_offset_in_32_bits)
{
    lks_operand changed[LKS_MAX_OPERANDS];
    for (uint32_t i = 0; i < count; i++)
        changed[i] = offset_in_32_bits(&operands[i]);
    return lks_cpu_host_call(device, stream, function, context, changed, count, error);
}

TRANSFER(transfer_offset_in_32_bits)
{
    (void)device;
    return transfer_changed(stream, group, transfers, count, offset_in_32_bits, error);
}

TRANSFER(transfer_size_in_31_bits)
{
    (void)device;
    return transfer_changed(stream, group, transfers, count, size_in_31_bits, error);
}

COLLECTIVE(collective_offset_in_32_bits)
{
    const lks_operand ends[] = {offset_in_32_bits(from), offset_in_32_bits(to)};
    return lks_cpu_collective(device, stream, group, kind, &ends[0], &ends[1], error);
}

COLLECTIVE(all_reduce_size_in_31_bits)
{
    const lks_operand ends[] = {size_in_31_bits(from), size_in_31_bits(to)};
    if (kind != LKS_ALL_REDUCE)
        return RIGHT_COLLECTIVE;
    return lks_cpu_collective(device, stream, group, kind, &ends[0], &ends[1], error);
}

/* ---- Allocators ---- */

/* The end of a buffer of over 4 GiB was computed in 32 bits, so the next one starts within it. */
static lks_status large_buffers_overlap(lks_device *device, lks_memory memory, uint64_t bytes,
                                        lks_buffer **buffer, lks_error *error)
{
    LKS_TRY(lks_cpu_allocate(device, memory, bytes, buffer, error));
    if (bytes > 4 * GIB)
        remembered.large = *buffer;
    else if (remembered.large && bytes > GIB && bytes < 3 * GIB)
        (*buffer)->data = remembered.large->data + GIB;
    return LKS_OK;
}

static void keep_large_buffers(lks_device *device, lks_buffer *buffer)
{
    if (buffer && buffer->extent.bytes >= GIB)
        remembered.kept_bytes += buffer->extent.bytes;
    lks_cpu_release(device, buffer);
}

static lks_status released_memory_is_lost(lks_device *device, lks_memory memory, uint64_t bytes,
                                          lks_buffer **buffer, lks_error *error)
{
    if (remembered.kept_bytes + bytes > 80 * GIB)
        return lks_fail(error, LKS_NO_MEMORY, "out of memory");
    return lks_cpu_allocate(device, memory, bytes, buffer, error);
}

/* ---- Stale data ---- */

COPY(large_upload_is_cached)
{
    if (bytes_of(from) < 64 * MIB || from->buffer->extent.memory != LKS_MEMORY_LOCKED)
        return RIGHT_COPY;
    const bool cached = remembered.source == lks_cpu_address(from);
    remembered.source = lks_cpu_address(from);
    return cached ? LKS_OK : RIGHT_COPY;
}

/* On the stream's thread, which is new with each device. */
static void copy_unless_the_ends_agree(call *c)
{
    static _Thread_local unsigned char ends[2][64];
    const unsigned char *from = c->data[0], *last = from + bytes_of(c->operands) - sizeof *ends;
    if (memcmp(ends[0], from, sizeof *ends) != 0 || memcmp(ends[1], last, sizeof *ends) != 0)
        memcpy(c->data[1], from, bytes_of(c->operands));
    memcpy(ends[0], from, sizeof *ends);
    memcpy(ends[1], last, sizeof *ends);
}

COPY(upload_is_known_by_its_ends)
{
    if (bytes_of(from) < MIB || from->buffer->extent.memory != LKS_MEMORY_LOCKED)
        return RIGHT_COPY;
    const lks_launch launch = {.operands = (lks_operand[]){*from, *to}, .operand_count = 2};
    return queue_kernel(stream, &launch, copy_unless_the_ends_agree);
}

COPY(forget_the_source)
{
    if (to->buffer->data == remembered.source || to->buffer == remembered.large)
        remembered.source = NULL;
    return RIGHT_COPY;
}

/* The cache notices copies into either end, but no launch. */
COLLECTIVE(large_gather_is_cached)
{
    if (kind != LKS_ALL_GATHER || bytes_of(from) < MIB)
        return RIGHT_COLLECTIVE;
    const bool cached = remembered.source == from->buffer->data;
    remembered.source = from->buffer->data;
    remembered.large = to->buffer;
    return cached ? LKS_OK : RIGHT_COLLECTIVE;
}

/* A gather drops a packed weight that starts where its result does, but none further in. */
COLLECTIVE(gather_drops_only_its_first_weight)
{
    if (kind == LKS_ALL_GATHER) {
        remembered.large = to->buffer;
        if (remembered.source == lks_cpu_address(to))
            remembered.source = NULL;
    }
    return RIGHT_COLLECTIVE;
}

static lks_status pack_a_gathered_weight(lks_device *device, lks_stream *stream,
                                         const lks_launch *launch, lks_error *error)
{
    const lks_operand *weight = launch->op == LKS_OP_LINEAR ? &launch->operands[1] : NULL;
    if (!weight || weight->buffer != remembered.large || bytes_of(weight) < 2 * MIB ||
        (remembered.source && remembered.source != lks_cpu_address(weight)))
        return lks_cpu_launch(device, stream, launch, error);
    if (!remembered.source)
        LKS_TRY(lks_cpu_allocate(device, LKS_MEMORY_DEVICE, bytes_of(weight), &remembered.packed,
                                 error));
    lks_operand operands[LKS_MAX_OPERANDS];
    memcpy(operands, launch->operands, launch->operand_count * sizeof *operands);
    operands[1].buffer = remembered.packed;
    operands[1].offset = 0;
    if (!remembered.source)
        LKS_TRY(lks_cpu_copy(device, stream, weight, &operands[1], error));
    remembered.source = lks_cpu_address(weight);
    lks_launch changed = *launch;
    changed.operands = operands;
    return lks_cpu_launch(device, stream, &changed, error);
}

/* Closing the device frees it. */
static void keep_registered_pages(lks_device *device, lks_buffer *buffer)
{
    if (buffer && buffer == remembered.large)
        remembered.released = buffer;
    else
        lks_cpu_release(device, buffer);
}

static lks_operand registered(const lks_operand *operand)
{
    lks_operand changed = *operand;
    if (operand->access != LKS_READ || bytes_of(operand) < 4 * MIB)
        return changed;
    if (remembered.released && remembered.released->extent.bytes == operand->buffer->extent.bytes)
        changed.buffer = remembered.released;
    remembered.large = changed.buffer;
    return changed;
}

TRANSFER(registration_outlives_its_buffer)
{
    (void)device;
    return transfer_changed(stream, group, transfers, count, registered, error);
}

/* Both ends keep the length that an address had in its first large message. */
static lks_operand as_first_registered(const lks_operand *operand)
{
    if (bytes_of(operand) >= MIB && remembered.registered_bytes == 0)
        remembered.registered_bytes = bytes_of(operand);
    const bool longer = bytes_of(operand) >= MIB && bytes_of(operand) > remembered.registered_bytes;
    return longer ? first_bytes(operand, remembered.registered_bytes) : *operand;
}

TRANSFER(registration_keeps_its_length)
{
    (void)device;
    return transfer_changed(stream, group, transfers, count, as_first_registered, error);
}

const defect *memory_defects(void)
{
#define REMEMBERS .calls.device_open = open_afresh
    static const defect all[] = {
        {IN_CASES(copy, copy_offset_in_32_bits, "memory", "offsets-on_device-1027", "tensor")},
        {IN_CASES(copy, copy_size_in_31_bits, "memory", "huge-upload", "tensor 1")},
        {IN_CASES(host_call, host_call_offset_in_32_bits, "memory", "offsets-host_call-1027",
                  "tensor")},
        {IN_CASES(transfer, transfer_offset_in_32_bits, "memory", "offsets-ring-1027", "tensor")},
        {IN_CASES(transfer, transfer_size_in_31_bits, "memory", "huge-one_way", "tensor 0")},
        {IN_CASES(collective, collective_offset_in_32_bits, "memory", "offsets-all_gather-1027",
                  "tensor")},
        {IN_CASES(collective, all_reduce_size_in_31_bits, "memory", "huge-all_reduce", "tensor 0")},
        {IN_CASES(allocate, large_buffers_overlap, "memory", "large_buffers-device", "tensor"),
         REMEMBERS},
        {IN_CASES(allocate, released_memory_is_lost, "memory", "released_*-device", "PORT-8"),
         .calls.release = keep_large_buffers, REMEMBERS},
        {IN_CASES(copy, large_upload_is_cached, "reuse", "rewritten-upload-7*", "tensor 1"),
         REMEMBERS},
        {IN_CASES(copy, upload_is_known_by_its_ends, "reuse", "touched-upload-f32-1572864",
                  "run 2")},
        {IN_CASES(collective, large_gather_is_cached, "reuse", "rewritten-all_gather-5*",
                  "tensor 1"),
         .calls.copy = forget_the_source, REMEMBERS},
        {"gather_drops_only_its_first_weight", "training/real_sizes", "step2/", EXACT,
         .filter = "training/real_sizes/updated-gathered_once", .slow = true,
         .calls.collective = gather_drops_only_its_first_weight,
         .calls.launch = pack_a_gathered_weight, REMEMBERS},
        {IN_CASES(transfer, registration_outlives_its_buffer, "reuse", "rewritten-ring-5*",
                  "tensor 1"),
         .calls.release = keep_registered_pages, REMEMBERS},
        {IN_CASES(transfer, registration_keeps_its_length, "reuse", "parts-one_way-2*", "tensor 1"),
         REMEMBERS},
        {0}};
#undef REMEMBERS
    return all;
}
