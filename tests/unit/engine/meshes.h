/* Seeded layouts over all the axes, for the tests of meshes and of experts. */
#ifndef LKS_TEST_MESHES_H
#define LKS_TEST_MESHES_H

#include "trial.h"

/* Lays `plan` out on at most 16 ranks. Its model needs four layers and four key heads. */
trial random_mesh(trial plan, lks_offload_config *offload, uint64_t seed, bool has_experts);
int32_t ranks_in(const trial *plan);
/* Runs of several kinds, some with `frozen`, have one rank's bits on the meshes of the seeds
 * `first`, `first + step` and so on. Some are held to their plans too. */
typedef struct mesh_sweep {
    const lks_model *model;
    bool has_experts;
    lks_globs frozen;
    uint64_t first, step, count;
} mesh_sweep;
void sweep_meshes(mesh_sweep sweep);

/* Of the exchanges in blocks, in the last call's OVERLAP_F_B actions: how many there are, and how
 * many need not wait for the segment that was issued just before them. */
typedef struct hidden_exchanges {
    size_t actions, overlapped, hidden;
} hidden_exchanges;

/* A script, whose context takes rank 0's counts. */
lks_status step_and_count_hidden(const trial *plan, lks_engine *engine, outcome *result,
                                 lks_error *error);

#endif
