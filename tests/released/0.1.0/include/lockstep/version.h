/* The release and the version of the specification that these headers belong to. */
#ifndef LOCKSTEP_VERSION_H
#define LOCKSTEP_VERSION_H

#include <lockstep/port.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library's file name has the major number, which changes only when old programs would break.
 */
#define LKS_RELEASE_MAJOR 0
#define LKS_RELEASE_MINOR 1
#define LKS_RELEASE_PATCH 0

/* It changes whenever an expected value under fixtures/ does (CNF-4). */
#define LKS_SPEC_VERSION "1.0"

/* Those of the library that is loaded, which may be newer: "0.1.0" and "1.0". */
LKS_API const char *lks_release(void);
LKS_API const char *lks_spec_version(void);

#ifdef __cplusplus
}
#endif
#endif
