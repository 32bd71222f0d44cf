/* Models of accelerators in fast numerics: correct ones, which the suite must pass (NUM-47), and
 * near relatives, which it must fail. Each is the sample port with other arithmetic. */
#ifndef LKS_TEST_CHIP_H
#define LKS_TEST_CHIP_H

#include "arithmetic.h"

/* How terms are added. All go in one chain, from the first to the last. */
typedef enum accumulator {
    NEAREST,
    TRUNCATING,  /* after every term, in every sum */
    TENSOR_CORE, /* in products: four terms and the sum are cut to the largest one's last place */
    BF16_PARTS,  /* in products: every 256 terms the sum is rounded to bf16 */
    SHORT        /* a sum of more than 4,096 terms loses its last */
} accumulator;

/* What a matrix product makes of its factors. */
typedef enum factors { AS_GIVEN, TF32, THREE_TF32, BF16 } factors;

/* What happens to a launch apart from its sums. */
typedef enum flaw {
    NO_FLAW,
    ZEROES_SMALL_GRADIENTS,
    THROUGH_FP16,
    TRUNCATES_STORES,
    NO_EPSILON,
    NO_DECAY,
    REDUCES_IN_BF16,
    SKIPS_A_TILE /* of the values, from the fourth tile of keys on */
} flaw;

typedef struct chip {
    const char *name;
    uint64_t features;
    accumulator accumulator;
    factors factors;
    flaw flaw;
    bool flash;       /* FlashAttention: an online softmax, bf16 p and ds, and (logsumexp, 1) */
    bool approximate; /* it flushes subnormals, and has a GPU's fast exp, log and square root */
    bool bf16_only;
} chip;

/* The one that the port was opened as. */
extern const chip *this_chip;

/* sums.c */
extern const lks_arithmetic chip_arithmetic;
/* `start` plus the dot product, on the matrix unit. */
float chip_matrix_dot(float start, const float *a, const float *b, int64_t count);

/* flash.c */
void chip_attention(const lks_launch *launch, void *const *data);
void chip_attention_grad(const lks_launch *launch, void *const *data);

static inline float chip_load(lks_type type, const void *data, int64_t index)
{
    return lks_matrix_element((lks_matrix){data, type, 0, 0}, index);
}

static inline void chip_store(lks_type type, void *data, int64_t index, float value)
{
    if (type == LKS_BF16)
        ((uint16_t *)data)[index] = lks_bf16_from_float(value);
    else
        ((float *)data)[index] = value;
}

static inline float chip_round_to_bf16(float x)
{
    return lks_bf16_to_float(lks_bf16_from_float(x));
}

#endif
