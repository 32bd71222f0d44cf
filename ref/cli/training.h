/* A run's hyperparameters and place in the data: from the flags, or from a checkpoint (CKP-9). */
#ifndef LKS_CLI_TRAINING_H
#define LKS_CLI_TRAINING_H

#include "setup.h"

/* Fills in `training`, once the checkpoint is open. */
int lks_training_from_flags(lks_setup *setup);
/* Fits it to the open data. */
int lks_training_on_data(lks_setup *setup);

#endif
