/* The CPU port, but for a launch that aborts. faulty.so's crash goes past every handler. */
#include "cpu_port.h"

#include <stdlib.h>

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *what,
                         lks_error *error)
{
    (void)device, (void)stream, (void)what, (void)error;
    abort();
}

const lks_port_table *lks_port_v1(void)
{
    static lks_port_table table;
    table = *lks_cpu_port();
    table.launch = launch;
    return &table;
}
