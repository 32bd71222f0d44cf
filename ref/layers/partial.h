/* Ports whose tables leave whole parts unset (PORT-39). */
#ifndef LKS_LAYERS_PARTIAL_H
#define LKS_LAYERS_PARTIAL_H

#include "layer.h"

/* Makes the table's unset kernels and communication decline every call, and its unset features
 * none. */
void lks_table_decline_unset(lks_port_table *table);

/* Opens a table that has no runtime on the CPU port's (PORT-40). */
lks_status lks_hosted_open(const lks_port_table *table, const lks_port_options *options,
                           lks_port **port, lks_error *error);

#endif
