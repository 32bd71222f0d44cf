/* What the earlier launches of a case with `reuse` read (CNF-38). */
#ifndef LKS_CONFORM_KERNEL_EARLIER_H
#define LKS_CONFORM_KERNEL_EARLIER_H

#include "harness.h"

/* How that differs from the case's own inputs. */
#define LKS_EARLIER_INPUTS "part|few|coarse|moved|ones"
typedef enum lks_earlier { LKS_PART, LKS_FEW, LKS_COARSE, LKS_MOVED, LKS_ONES } lks_earlier;

/* The `make` of an lks_contents whose context is an lks_issued_tensor. */
void lks_make_earlier(void *context, lks_span bytes, void *to);

#endif
