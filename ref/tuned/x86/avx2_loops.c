/* The loops, for AVX2: all of this folder is compiled for it. */
#include "loops.h"

const lks_loops lks_avx2_loops = LKS_LOOPS_OF_THIS_BUILD;
