/* The features of a training run, each with a few values, and the runs that choices of them make.
 */
#ifndef LKS_GENERATOR_PAIRWISE_H
#define LKS_GENERATOR_PAIRWISE_H

#include "generator.h"

/* A small Llama with odd sizes, so that shards are uneven. */
json_t *tiny_config(int layers);
/* Two steps of it on one rank, in float32. */
json_t *plain_run(int layers);
/* Sets `ranks` from the layout. */
void count_ranks(json_t *description);

/* Adds runs until every two values of any two features have met. */
void add_pairwise_runs(generator *g);

#endif
