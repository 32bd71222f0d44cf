/* A launch as its kernel sees it: operands read and written as float32, and work shared among
 * threads. */
#ifndef LKS_CPU_KERNEL_CALL_H
#define LKS_CPU_KERNEL_CALL_H

#include "arithmetic.h"
#include "kernels.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <lockstep/scalar.h>

typedef struct lks_kernel_call {
    const lks_launch *launch;
    const lks_operand *operands;
    void *const *data;
    const float *real;
    const int64_t *whole;
    lks_arithmetic math;
    bool avx2;
    bool dense[LKS_MAX_OPERANDS];
    /* A lane is one thread's turn at the work, with scratch of its own. */
    const lks_workers *workers;
    int64_t lanes;
    char *shared_scratch, *lane_scratch;
    uint64_t lane_bytes;
} lks_kernel_call;

typedef struct lks_scratch_needs {
    uint64_t shared, lane; /* in bytes, as a carver measures them */
} lks_scratch_needs;

/* ---- Operands. `first` counts elements in row-major order. ---- */

/* The elements as floats: in place if they are dense floats, else widened into `buffer`. */
const float *lks_load(const lks_kernel_call *call, int operand, int64_t first, int64_t count,
                      float *buffer);
/* Where to compute elements that are to be stored: in place if they are floats, else `buffer`. */
float *lks_target(const lks_kernel_call *call, int operand, int64_t first, float *buffer);
void lks_store(const lks_kernel_call *call, int operand, int64_t first, int64_t count,
               const float *values);
/* As lks_load, but always into `buffer`. */
void lks_load_copy(const lks_kernel_call *call, int operand, int64_t first, int64_t count,
                   float *buffer);
void lks_store_zeros(const lks_kernel_call *call, int operand, int64_t first, int64_t count);
/* Where an element of an operand with any strides lies, in elements. */
int64_t lks_strided_place(const lks_operand *operand, int64_t index);

/* An operand's last axis as the lines of a matrix. */
static inline lks_matrix lks_operand_matrix(const lks_kernel_call *call, int operand)
{
    const lks_operand *described = &call->operands[operand];
    return (lks_matrix){call->data[operand], described->type, described->shape[described->rank - 1],
                        1};
}

/* NUM-19. The live positions of a row. */
static inline int64_t lks_live(const lks_kernel_call *call, int64_t row)
{
    return call->launch->lengths ? call->launch->lengths[row] : call->operands[0].shape[1];
}

/* Sets the status word, which is the last operand. Any lane may. */
void lks_raise_status(const lks_kernel_call *call);

/* NUM-20. Adds contributions to the gradient, which comes just before the status word. */
void lks_contribute(const lks_kernel_call *call, int64_t first, const float *values, int64_t count);

/* ---- Threads ---- */

typedef void (*lks_item_function)(const lks_kernel_call *call, const void *plan, int64_t item,
                                  void *scratch);

/* How many lanes are worth waking for about `work` simple operations. */
int64_t lks_lanes_for(const lks_kernel_call *call, double work);
/* Runs items 0 to items - 1, which must be independent, on at most `lanes` lanes. */
void lks_for_items(const lks_kernel_call *call, lks_item_function function, const void *plan,
                   int64_t items, int64_t lanes);

/* ---- Operations on one stretch of elements, or on one position, at a time ---- */

enum { LKS_PIECE_OPERANDS = 5 };

typedef struct lks_piece {
    const lks_kernel_call *call;
    float *at[LKS_PIECE_OPERANDS]; /* each float operand's part */
    int64_t index;                 /* of the first element, or of the position among R * T */
    int64_t count;                 /* of elements; for a position, in the first operand */
    float *spare;                  /* for a position: room for `count` floats */
} lks_piece;

typedef struct lks_piece_kernel {
    void (*portable)(const lks_piece *piece);
    void (*avx2)(const lks_piece *piece);
} lks_piece_kernel;

/* Defines the lks_piece_kernel `name`_kernel, from two builds of the function `name`. */
#define LKS_PIECE_KERNEL(name)                                                                     \
    static LKS_AVX2 void name##_avx2(const lks_piece *piece)                                       \
    {                                                                                              \
        name(piece);                                                                               \
    }                                                                                              \
    static const lks_piece_kernel name##_kernel = {name, name##_avx2}

/* For operands that have the same number of elements. Needs no scratch. */
void lks_for_elements(const lks_kernel_call *call, const lks_piece_kernel *kernel);
/* For operands of shapes [R, T, any], [T, any] and [any]. */
void lks_for_positions(const lks_kernel_call *call, const lks_piece_kernel *kernel);
lks_scratch_needs lks_position_needs(const lks_launch *launch);

#endif
