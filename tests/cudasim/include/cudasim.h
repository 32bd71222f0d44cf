/* How a test steers the simulator. cudasim.so exports these; docs/cudasim.md lists the settings,
 * the counters and the rules. */
#ifndef CUDASIM_H
#define CUDASIM_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CUDASIM_API __attribute__((visibility("default")))

/* Applies "key=value,key=value" over the settings, which start from the variable CUDASIM. It also
 * restarts the counters of calls, launches, groups and violations, and revives failed devices.
 * Returns false, and changes nothing, if a key or a value is unknown. */
CUDASIM_API bool cudasim_configure(const char *settings);

/* A counter's value, or -1 if there is none of that name. */
CUDASIM_API int64_t cudasim_count(const char *counter);

/* The first violation since cudasim_configure, as "rule: what happened", or "". */
CUDASIM_API const char *cudasim_violation(void);

#ifdef __cplusplus
}
#endif
#endif
