/* The CPU port: the reference for spec/port.md. */
#ifndef LKS_CPU_PORT_H
#define LKS_CPU_PORT_H

#include <lockstep/port.h>

const lks_port_table *lks_cpu_port(void);

/* Whether threads may call this OpenBLAS at once, each call staying on its own thread. The
 * arguments are openblas_get_parallel(), openblas_get_config() and OMP_NUM_THREADS or NULL. */
lks_status lks_cpu_check_blas(int threading, const char *config, const char *omp_threads,
                              lks_error *error);

#endif
