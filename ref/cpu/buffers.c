/* The CPU port's memory. All three kinds are the process's own, but each is counted apart and the
 * calls keep them apart, as on a real device. */
#include "cpu_device.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256, NAN_BYTE = 0xFF };

static bool take_memory(lks_port_state *port, lks_buffer *buffer)
{
    const uint64_t bytes = buffer->extent.bytes;
    if (bytes < LKS_HUGE_PAGE) {
        void *data = NULL;
        const bool taken = posix_memalign(&data, ALIGNMENT, bytes > 0 ? bytes : 1) == 0;
        buffer->data = data;
        return taken;
    }
    buffer->data = lks_pages_take(&port->spare, bytes);
    return buffer->data != NULL;
}

lks_status lks_cpu_allocate(lks_device *device, lks_memory memory, uint64_t bytes,
                            lks_buffer **buffer, lks_error *error)
{
    LKS_TRY(lks_check_allocation(memory, bytes, error));
    const lks_cpu_settings *settings = &device->port->settings;
    const bool over_limit = memory == LKS_MEMORY_DEVICE && settings->device_bytes >= 0 &&
                            device->used[memory] + bytes > (uint64_t)settings->device_bytes;
    lks_buffer *made = calloc(1, sizeof *made);
    if (!made)
        return lks_fail_memory(error);
    made->extent = (lks_extent){memory, bytes};
    if (over_limit || !take_memory(device->port, made)) {
        free(made);
        return lks_fail(error, LKS_NO_MEMORY,
                        "out of %s memory: %" PRIu64 " bytes are needed beside the %" PRIu64
                        " in use",
                        lks_memory_name(memory), bytes, device->used[memory]);
    }
    if (settings->poison == 1)
        memset(made->data, NAN_BYTE, bytes);
    device->used[memory] += bytes;
    made->link = &device->buffers;
    made->next = device->buffers;
    if (made->next)
        made->next->link = &made->next;
    *buffer = device->buffers = made;
    return LKS_OK;
}

void lks_cpu_release(lks_device *device, lks_buffer *buffer)
{
    if (!buffer)
        return;
    *buffer->link = buffer->next;
    if (buffer->next)
        buffer->next->link = buffer->link;
    device->used[buffer->extent.memory] -= buffer->extent.bytes;
    if (buffer->extent.bytes >= LKS_HUGE_PAGE)
        lks_pages_give_back(&device->port->spare, buffer->data, buffer->extent.bytes);
    else
        free(buffer->data);
    free(buffer);
}
