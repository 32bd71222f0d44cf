/* A small model whose blocks a test chooses: stem, block0 to blockN, and head. */
#ifndef LKS_TEST_TOY_H
#define LKS_TEST_TOY_H

#include "trial.h"

#include <lockstep/functions.h>

enum { TOY_WIDTH = 5 };

/* The state of a block, which has the linear children `a` and `b`. */
typedef struct toy_block {
    const lks_module *a, *b;
    const lks_parameter *a_weight, *b_weight;
    int index;
    void *context;
} toy_block;

lks_model *make_toy(int blocks, lks_forward block_forward, void *context);

/* x + b(a(x)) */
lks_tensors plain_block(lks_recorder *recorder, const void *state, lks_tensors in);

static inline lks_tensors just(lks_tensor tensor)
{
    return (lks_tensors){1, {tensor}};
}

/* A log that keeps its first message and counts them all, from any thread. */
typedef struct kept_log {
    _Atomic int count;
    char first[512];
} kept_log;

void keep_message(void *log, lks_log_level level, const char *message);

#endif
