/* Opens the CUDA port on the simulator, and steers that. See docs/cudasim.md for its settings. */
#ifndef LKS_TEST_SIMULATED_H
#define LKS_TEST_SIMULATED_H

#include "port_rig.h"

/* The simulated port, or the real one if LKS_GPU_PORT names it. */
const char *gpu_port_path(void);
/* `setting` is the port's, and may be NULL. */
lks_port *open_gpu(const char *setting);
/* Whether that port declares the operation's feature. */
bool gpu_has(lks_op op);
/* The first lines that those ports have logged. */
const char *gpu_log(void);

/* Changes the simulator's settings, and restarts its counters. */
void simulate(const char *format, ...) __attribute__((format(printf, 1, 2)));
int64_t simulated_count(const char *counter);

/* Runs `body` on a new port, and expects that nothing of CUDA's is left afterwards. */
lks_status try_on_gpus(int32_t ranks, const char *setting, void (*body)(rig *), lks_error *error);
void run_on_gpus(int32_t ranks, const char *setting, void (*body)(rig *));

/* Like run_rigs on two ranks, but each has its own port, as a process of its own would. */
lks_status run_apart(const lks_port *const *ports, void (*body)(rig *), void *context,
                     lks_error *error);
/* The same on two new ports, expecting success. */
void run_as_processes(const char *setting, void (*body)(rig *));

#endif
