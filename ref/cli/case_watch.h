/* Over MPI a port runs in the program's own processes, so its crash or hang ends the job. The watch
 * names the case before it does (CNF-23). */
#ifndef LKS_CLI_CASE_WATCH_H
#define LKS_CLI_CASE_WATCH_H

#include <lockstep/conform.h>

void lks_case_watch_begin(int32_t rank);
/* For lks_conform_options.detailed_starting. */
void lks_case_watch(void *context, const lks_case_result *result, const lks_case_details *details);
void lks_case_watch_end(void);

#endif
