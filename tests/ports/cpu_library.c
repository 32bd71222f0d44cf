/* The CPU port as a library of its own, to be loaded as a vendor's would be. */
#include "cpu_port.h"

const lks_port_table *lks_port_v1(void)
{
    return lks_cpu_port();
}
