/* The loops, for any processor. */
#include "loops.h"

const lks_loops lks_portable_loops = LKS_LOOPS_OF_THIS_BUILD;
