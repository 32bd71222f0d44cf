/* The program's exit statuses, and leaving a function at the first failure. */
#ifndef LKS_CLI_EXIT_STATUS_H
#define LKS_CLI_EXIT_STATUS_H

#include <lockstep/port.h>

enum { LKS_EXIT_OK = 0, LKS_EXIT_FAILED = 1, LKS_EXIT_BAD_INPUT = 2 };

#define LKS_OR_EXIT(call)                                                                          \
    do {                                                                                           \
        const int exit_status = (call);                                                            \
        if (exit_status != LKS_EXIT_OK)                                                            \
            return exit_status;                                                                    \
    } while (0)

#define LKS_OR_FAIL(call)                                                                          \
    do {                                                                                           \
        const lks_status tried = (call);                                                           \
        if (tried != LKS_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

#endif
