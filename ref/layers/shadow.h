/* What the conformance suite asks of a shadow layer. */
#ifndef LKS_LAYERS_SHADOW_H
#define LKS_LAYERS_SHADOW_H

#include <lockstep/runtime.h>

/* The first launch, copy or message that the layer found wrong, and the rank that found it. False
 * if there was none. Its devices must have closed. */
bool lks_shadow_finding(const lks_port *shadow, int32_t *rank, lks_error *finding);

#endif
