/* What the shadow layer's two files share. */
#ifndef LKS_LAYERS_SHADOW_DEVICE_H
#define LKS_LAYERS_SHADOW_DEVICE_H

#include "reference_device.h"

typedef struct lks_shadow {
    lks_layer layer;
    const lks_port *reference;
    uint64_t features; /* of the inner port */
    atomic_bool found; /* whoever sets it writes the next two */
    int32_t finder;
    lks_error finding;
} lks_shadow;

typedef struct lks_shadow_device {
    lks_staging staging;
    lks_shadow *layer;
    const lks_host *host;
    lks_reference_device reference_device;
    lks_buffer *checksums; /* device memory, with `checksum_bytes` for each stream */
    uint64_t checksum_bytes;
    struct lks_shadow_communicator *communicators;
} lks_shadow_device;

/* The spans that were open when some work was issued. */
typedef struct lks_shadow_place {
    char spans[2 * LKS_LABEL_BYTES];
} lks_shadow_place;

lks_shadow_place lks_shadow_place_of(const lks_staged_stream *staged);
/* Puts the name and the place of the wrong work before the message, and records it as a finding.
 * The result is LKS_REJECTED. */
lks_status lks_shadow_reject(const lks_host_task *task, const char *work,
                             const lks_shadow_place *place, lks_error *error);

/* False for an operand that no copy or message may have, which is left for the port to refuse. */
bool lks_shadow_can_stage(const lks_operand *operand);
/* Brings one operand to the host buffer, at `offset`. */
lks_status lks_shadow_download(lks_staged_stream *staged, const lks_operand *operand,
                               uint64_t offset, lks_error *error);

/* shadow_messages.c */
lks_status lks_shadow_messages_open(lks_shadow_device *self, lks_error *error);
void lks_shadow_messages_close(lks_shadow_device *self);
void lks_shadow_watch_messages(lks_port_table *table);

#endif
