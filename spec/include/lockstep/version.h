/* The version of the specification that these headers belong to. */
#ifndef LOCKSTEP_VERSION_H
#define LOCKSTEP_VERSION_H

/* It changes whenever an expected value under fixtures/ does (CNF-4). */
#define LKS_SPEC_VERSION "1.0"

#endif
