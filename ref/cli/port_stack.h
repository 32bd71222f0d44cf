/* The port of a run, under the layers that the flags ask for. */
#ifndef LKS_CLI_PORT_STACK_H
#define LKS_CLI_PORT_STACK_H

#include "setup.h"

/* Needs the job. Leaves the outermost layer in `setup->port`. */
int lks_port_stack_open(lks_setup *setup);

#endif
