/* The order in which train, eval and plan make and check all they need before any rank starts. */
#ifndef LKS_CLI_PREPARE_H
#define LKS_CLI_PREPARE_H

#include "setup.h"

/* Parses and sets up the command, passes it to `run`, and frees everything. */
int lks_setup_and_run(lks_run_command command, int count, char *const *words,
                      int (*run)(lks_setup *setup));

#endif
