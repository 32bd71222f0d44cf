/* Runs a test's body under the validate layer. */
#ifndef LKS_TEST_VALIDATED_H
#define LKS_TEST_VALIDATED_H

#include "port_rig.h"

/* On a new port with this table, or on the CPU port if that is NULL. */
lks_status run_validated(const lks_port_table *table, int32_t ranks, void (*body)(rig *),
                         void *context, lks_error *error);

#endif
