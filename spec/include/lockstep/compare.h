/* Comparing two tensors: by their bits (NUM-2), or within the tolerances of fast numerics
 * (NUM-45). The shadow layer, the conformance suite and `lockstep diff` all judge with this. */
#ifndef LOCKSTEP_COMPARE_H
#define LOCKSTEP_COMPARE_H

#include <lockstep/port.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NUM-58: a run's gradient and weight tensors, relative in the L2 norm. */
#define LKS_RUN_TENSOR_TOLERANCE 1e-3

/* Zeroed, it asks for equal bits. Integers are always compared so. */
typedef struct lks_allowance {
    bool by_value;
    double absolute, relative; /* an element's error may be absolute + relative * |expected| */
    double norm;               /* or, if not 0, the tensor's may be this times its L2 norm */
} lks_allowance;

/* The tolerance of spec 1.0 (NUM-58), for a result of a well-formed launch whose largest magnitude
 * on the reference is `largest`. `unit` is the scale of the inputs: 1 for those that it speaks of.
 */
LKS_API lks_allowance lks_launch_allowance(const lks_launch *launch, uint32_t operand,
                                           double largest, double unit);

/* Set `type` and `allowed`, and zero the rest. */
typedef struct lks_comparison {
    lks_type type;
    lks_allowance allowed;
    int64_t seen, wrong;
    int64_t shown; /* the first wrong element, or by the norm the worst */
    uint64_t got_bits, expected_bits;
    double worst_error, squared_errors, squared_values;
} lks_comparison;

/* Compares the next `count` elements of both tensors. */
LKS_API void lks_compare_more(lks_comparison *comparison, const void *got, const void *expected,
                              int64_t count);
/* LKS_REJECTED names an element, with both values in hex and their distance in ulps. */
LKS_API lks_status lks_compare_verdict(const lks_comparison *comparison, const char *name,
                                       const int64_t *shape, uint32_t rank, lks_error *error);

/* An element's bits, with one NaN for all (NUM-2), and the number that bits stand for. */
LKS_API uint64_t lks_element_bits(lks_type type, const void *data, int64_t index);
LKS_API double lks_bits_value(lks_type type, uint64_t bits);

#ifdef __cplusplus
}
#endif
#endif
