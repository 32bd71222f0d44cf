/* What a run will write is checked before it starts: finding out afterwards would lose the run. */
#ifndef LKS_CLI_OUTPUTS_H
#define LKS_CLI_OUTPUTS_H

#include "setup.h"

/* Claims the folder to save in, and checks that the other outputs can be written. */
int lks_outputs_prepare(lks_setup *setup);

#endif
