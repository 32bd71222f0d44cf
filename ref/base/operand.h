/* Tensor descriptors: making them, measuring them and naming them. */
#ifndef LKS_BASE_OPERAND_H
#define LKS_BASE_OPERAND_H

#include <lockstep/port.h>

typedef struct lks_shape_text {
    char text[96];
} lks_shape_text;

/* "[70, 36]" */
lks_shape_text lks_shape_format(const int64_t *shape, uint32_t rank);
const char *lks_type_name(lks_type type);
/* "linear_grad_input", or NULL for an id that this version does not know. */
const char *lks_op_name(lks_op op);

/* A row-major operand with no buffer yet. */
lks_operand lks_operand_dense(lks_type type, lks_access access, const int64_t *shape,
                              uint32_t rank);
bool lks_operand_is_dense(const lks_operand *operand);
int64_t lks_operand_elements(const lks_operand *operand);
/* From the first element to the end of the last; UINT64_MAX if the operand is malformed. */
uint64_t lks_operand_span_bytes(const lks_operand *operand);

#endif
