/* Ports that leave parts of their tables to the reference. */
#ifndef LKS_TEST_PARTIAL_PORTS_H
#define LKS_TEST_PARTIAL_PORTS_H

#include "port_rig.h"

/* No life and no runtime. Its kernels are ACCUMULATE of float32 and LINEAR_GRAD_BIAS in fast
 * numerics, and each adds the launch's real[7] to its result's last element. */
const lks_port_table *two_kernels(void);
/* The CPU port's runtime alone. */
const lks_port_table *runtime_alone(void);

/* A port, the reference, and the fallback layer over both. */
typedef struct backed {
    lks_port *port, *reference, *fallback;
} backed;

backed open_backed(const lks_port_table *table);
void close_backed(backed ports);

/* y += x, spoilt by `flaw`. */
lks_status accumulate(rig *on, lks_profile profile, lks_operand x, lks_operand y, float flaw,
                      lks_error *error);

#endif
