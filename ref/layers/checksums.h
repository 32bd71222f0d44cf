/* Checksums of a tensor's elements, for the shadow layer's checks of messages (PORT-50, PORT-51).
 * Each is a sum over the elements, with a weight or a key for each index. So the checksums of a
 * tensor's parts add up to the whole's, and `integers` and `floats` are linear in the values. */
#ifndef LKS_LAYERS_CHECKSUMS_H
#define LKS_LAYERS_CHECKSUMS_H

#include <lockstep/port.h>

typedef struct lks_checksums {
    uint64_t bits;     /* of any type */
    uint64_t integers; /* its low 32 bits, for LKS_I32 */
    double floats;     /* with weights of either sign, from 1/2 to 1 in magnitude */
    double squares;    /* of the floats */
} lks_checksums;

/* Of `count` elements, the first of which has index `first`. */
lks_checksums lks_checksums_of(lks_type type, const void *data, int64_t first, int64_t count);
void lks_checksums_add(lks_checksums *to, const lks_checksums *part);
/* Whether `result` is the sum of `members` tensors whose checksums add up to `terms`. */
bool lks_checksums_show_sum(lks_type type, const lks_checksums *result, const lks_checksums *terms,
                            int64_t members, int64_t count);

#endif
