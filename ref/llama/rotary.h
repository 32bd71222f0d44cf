/* Llama's rotary table (TRN-9). */
#ifndef LKS_LLAMA_ROTARY_H
#define LKS_LLAMA_ROTARY_H

#include <lockstep/llama.h>

/* An lks_fill whose state is an lks_llama_config. table: [positions, head_dim]. */
void lks_llama_rotary_table(const void *config, lks_shape shape, float *table);

#endif
