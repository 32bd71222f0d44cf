/* The files that a run reads: the model, its weights and the data. */
#ifndef LKS_CLI_INPUTS_H
#define LKS_CLI_INPUTS_H

#include "setup.h"

/* Opens the checkpoint of --model or --resume, and makes the model of its config. */
int lks_inputs_open_model(lks_setup *setup);
/* Checks the checkpoint's weights against the job. */
int lks_inputs_match_weights(lks_setup *setup);
/* Opens the data that `training` names. A plan needs none. */
int lks_inputs_open_data(lks_setup *setup);

#endif
