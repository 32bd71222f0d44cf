/* Put before each of the plain kernels' sources, so that they call the chip's functions. */
#ifndef LKS_TEST_CHIP_FUNCTIONS_H
#define LKS_TEST_CHIP_FUNCTIONS_H

#include <lockstep/scalar.h>

float chip_exp(float x);
float chip_log(float x);
float chip_sqrt(float x);

#ifdef CHIP_REPLACES_FUNCTIONS
#define lks_expf chip_exp
#define lks_logf chip_log
#define sqrtf chip_sqrt
#endif

#endif
