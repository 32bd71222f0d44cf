/* The port's "key=value" settings. */
#pragma once

#include <lockstep/port.h>

namespace lks::gpu
{

struct Settings {
    int64_t device = -1;  /* the GPU of every rank; otherwise local ranks take them in turn */
    int64_t panel = 4096; /* the most rows and columns that an exact product makes at once */
    int64_t connect_ms = 120000; /* for NCCL to set a communicator up, and to warm it up */
    int64_t close_ms = 10000;    /* for NCCL to deliver what it has buffered, as a device closes */
    bool always_nccl = false;    /* a communicator of one member uses NCCL too */
};

Settings read_settings(const lks_port_options &options);

} // namespace lks::gpu
