/* The fused operations as their parts (spec/fused.md). This is their one definition: a port can run
 * a fused launch by running what lks_parts_of gives it. Inline, for any port; C11, C++ and CUDA. */
#ifndef LOCKSTEP_FUSED_H
#define LOCKSTEP_FUSED_H

#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <lockstep/wide.h>

/* ---- Clipping ---- */

/* CLIP_FACTOR's largest norm is a double, whose bits are whole[1]. */
LKS_INLINE int64_t lks_whole_from_double(double value)
{
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

LKS_INLINE double lks_double_from_whole(int64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* NUM-62, from the values of the two totals. `flagged` says that a status word is set. */
LKS_INLINE float lks_clip_factor(double losses, double squares, bool flagged, int64_t labelled,
                                 double largest_norm)
{
    const float loss = labelled > 0 ? (float)(losses / (double)labelled) : 0.0F;
    const float norm = (float)sqrt(squares);
    if (flagged || !isfinite(loss) || !isfinite(norm))
        return NAN;
    return largest_norm > 0 ? (float)fmin(1.0, largest_norm / ((double)norm + 1e-6)) : 1.0F;
}

/* ---- Lists of parts ---- */

enum { LKS_MAX_PARTS = 6, LKS_MAX_PART_OPERANDS = 5, LKS_INTERMEDIATE_ALIGNMENT = 256 };

/* A launch of an operation of spec 1.0. */
typedef struct lks_part {
    lks_op op;
    lks_scalars scalars;
    lks_operand operands[LKS_MAX_PART_OPERANDS];
} lks_part;

/* What one part hands to the next is an intermediate. These lie at the start of the fused launch's
 * scratch, and the parts' own scratch follows them. */
typedef struct lks_parts {
    const lks_launch *fused;
    uint32_t count;
    lks_part at[LKS_MAX_PARTS];
    uint64_t intermediate_bytes;
} lks_parts;

/* Part `index` as a launch, which points into `parts`. */
static inline lks_launch lks_part_launch(const lks_parts *parts, uint32_t index)
{
    const lks_part *part = &parts->at[index];
    lks_launch launch = *parts->fused;
    launch.op = part->op;
    launch.scalars = part->scalars;
    launch.operands = part->operands;
    launch.operand_count = lks_operation_operand_count(lks_operation_of(part->op));
    if (launch.scratch.type != LKS_NO_TYPE) {
        launch.scratch.offset += parts->intermediate_bytes;
        launch.scratch.shape[0] -= (int64_t)parts->intermediate_bytes;
    }
    return launch;
}

/* Adds a part with no scalars. Each operand gets the access that `op` gives it. */
static inline lks_part *lks_parts_add(lks_parts *parts, lks_op op, const lks_operand *operands,
                                      uint32_t count)
{
    lks_part *part = &parts->at[parts->count++];
    part->op = op;
    for (uint32_t i = 0; i < count; i++) {
        part->operands[i] = operands[i];
        part->operands[i].access = lks_operation_of(op)->operands[i].access;
    }
    return part;
}

/* Declares `name`, a new part. */
#define LKS_PART(name, op, ...)                                                                    \
    const lks_operand name##_operands[] = {__VA_ARGS__};                                           \
    lks_part *const name = lks_parts_add(parts, LKS_OP_##op, name##_operands,                      \
                                         sizeof name##_operands / sizeof(lks_operand));            \
    (void)name

/* A dense intermediate with the type and shape of `like`. */
static inline lks_operand lks_parts_intermediate(lks_parts *parts, lks_operand like)
{
    lks_operand made = lks_operand_dense(like.type, LKS_WRITE, like.shape, like.rank);
    made.buffer = parts->fused->scratch.buffer;
    made.offset = parts->fused->scratch.offset + parts->intermediate_bytes;
    made.name = "intermediate";
    parts->intermediate_bytes += (lks_operand_span_bytes(&made) + LKS_INTERMEDIATE_ALIGNMENT - 1) /
                                 LKS_INTERMEDIATE_ALIGNMENT * LKS_INTERMEDIATE_ALIGNMENT;
    return made;
}

static inline lks_operand lks_parts_convert(lks_parts *parts, lks_operand from, lks_operand to)
{
    LKS_PART(convert, CONVERT, from, to);
    return to;
}

/* ---- Packed operands (NUM-67) ---- */

/* Columns [first, first + count) of x[R, T, W]. */
static inline lks_operand lks_operand_columns(lks_operand x, int64_t first, int64_t count)
{
    x.shape[2] = count;
    if (lks_operand_elements(&x) > 0)
        x.offset += (uint64_t)first * lks_type_bytes(x.type);
    return x;
}

/* Copies some columns of a packed operand to an intermediate. */
static inline lks_operand lks_parts_unpack(lks_parts *parts, lks_operand packed, int64_t first,
                                           int64_t count)
{
    const lks_operand columns = lks_operand_columns(packed, first, count);
    return lks_parts_convert(parts, columns, lks_parts_intermediate(parts, columns));
}

/* Puts pieces [R, T, *] side by side. CONVERT writes only dense operands, so the pieces are first
 * stacked as [W, R, T], which is then transposed. */
static inline void lks_parts_pack(lks_parts *parts, const lks_operand *pieces, uint32_t count,
                                  lks_operand packed)
{
    const int64_t rows = packed.shape[0], positions = packed.shape[1];
    lks_operand stack = lks_parts_intermediate(parts, packed);
    uint64_t offset = stack.offset;
    for (uint32_t i = 0; i < count; i++) {
        const int64_t width = pieces[i].shape[2], shape[] = {width, rows, positions};
        lks_operand to = lks_operand_dense(stack.type, LKS_WRITE, shape, 3), from = pieces[i];
        to.buffer = stack.buffer;
        to.offset = offset;
        to.name = stack.name;
        memcpy(from.shape, shape, sizeof shape);
        from.strides[0] = 1;
        from.strides[1] = positions * width;
        from.strides[2] = width;
        lks_parts_convert(parts, from, to);
        offset += lks_operand_span_bytes(&to);
    }
    stack.strides[0] = positions;
    stack.strides[1] = 1;
    stack.strides[2] = rows * positions;
    lks_parts_convert(parts, stack, packed);
}

/* ---- Each operation's parts. `of` is its operands, in the order of operations.h ---- */

/* NUM-63 */
static inline void lks_parts_of_adamw_clipped(lks_parts *parts, const lks_operand *of, float factor)
{
    const lks_operand gradient = of[0], copy = of[2], weight = of[3];
    if (!lks_is_nan(factor)) {
        LKS_PART(adamw, ADAMW, gradient, weight, of[4], of[5]);
        adamw->scalars = parts->fused->scalars;
        adamw->scalars.real[LKS_ADAMW_CLIP_FACTOR] = factor;
    }
    if (copy.type != LKS_NO_TYPE) {
        lks_operand like_copy = copy; /* the two may have different shapes */
        like_copy.buffer = weight.buffer;
        like_copy.offset = weight.offset;
        like_copy.type = weight.type;
        like_copy.name = weight.name;
        lks_parts_convert(parts, like_copy, copy);
    }
}

/* NUM-64 */
static inline void lks_parts_of_linear_grad_weight_set(lks_parts *parts, const lks_operand *of)
{
    const lks_operand dy = of[0], x = of[1], gradient = of[2], status = of[3];
    LKS_PART(zero, FILL, gradient);
    LKS_PART(product, LINEAR_GRAD_WEIGHT, dy, x, gradient, status);
    product->scalars = parts->fused->scalars;
}

/* NUM-65 */
static inline void lks_parts_of_add_rmsnorm(lks_parts *parts, const lks_operand *of)
{
    const lks_operand a = of[0], b = of[1], weight = of[2], x = of[3], y = of[4], rstd = of[5];
    LKS_PART(add, ADD, a, b, x);
    LKS_PART(norm, RMSNORM, x, weight, y, rstd);
    norm->scalars = parts->fused->scalars;
}

/* NUM-66 */
static inline void lks_parts_of_rmsnorm_grad(lks_parts *parts, const lks_operand *of)
{
    const lks_operand dy = of[0], x = of[1], rstd = of[2], weight = of[3], addend = of[4];
    const lks_operand dx = of[5], gradient = of[6], status = of[7];
    const bool adds = addend.type != LKS_NO_TYPE;
    const lks_operand own = adds ? lks_parts_intermediate(parts, dx) : dx;
    LKS_PART(of_input, RMSNORM_GRAD_INPUT, dy, x, rstd, weight, own);
    if (adds) {
        LKS_PART(add, ADD, addend, own, dx);
    }
    LKS_PART(of_weight, RMSNORM_GRAD_WEIGHT, dy, x, rstd, gradient, status);
    of_weight->scalars = parts->fused->scalars;
}

/* NUM-68 */
static inline void lks_parts_of_rotary_split(lks_parts *parts, const lks_operand *of)
{
    const lks_operand qkv = of[0], table = of[1], q = of[2], k = of[3], v = of[4];
    const int64_t queries = q.shape[2], keys = k.shape[2];
    LKS_PART(turn_q, ROTARY, lks_parts_unpack(parts, qkv, 0, queries), table, q);
    LKS_PART(turn_k, ROTARY, lks_parts_unpack(parts, qkv, queries, keys), table, k);
    lks_parts_convert(parts, lks_operand_columns(qkv, queries + keys, keys), v);
}

/* NUM-69 */
static inline void lks_parts_of_rotary_split_grad(lks_parts *parts, const lks_operand *of)
{
    const lks_operand table = of[3], dqkv = of[4];
    lks_operand pieces[] = {of[0], of[1], of[2]};
    for (uint32_t i = 0; i < 2; i++) {
        const lks_operand columns = lks_operand_columns(dqkv, 0, of[i].shape[2]);
        pieces[i] = lks_parts_intermediate(parts, columns);
        LKS_PART(turn_back, ROTARY, of[i], table, pieces[i]);
        turn_back->scalars.whole[0] = 1;
    }
    lks_parts_pack(parts, pieces, 3, dqkv);
}

/* NUM-70 */
static inline void lks_parts_of_swiglu_packed(lks_parts *parts, const lks_operand *of)
{
    const lks_operand gate_up = of[0], y = of[1];
    const lks_operand gate = lks_parts_unpack(parts, gate_up, 0, y.shape[2]);
    const lks_operand up = lks_parts_unpack(parts, gate_up, y.shape[2], y.shape[2]);
    LKS_PART(swiglu, SWIGLU, gate, up, y);
}

/* NUM-71 */
static inline void lks_parts_of_swiglu_packed_grad(lks_parts *parts, const lks_operand *of)
{
    const lks_operand dy = of[0], gate_up = of[1], dgate_up = of[2];
    const int64_t width = dy.shape[2];
    const lks_operand gate = lks_parts_unpack(parts, gate_up, 0, width);
    const lks_operand up = lks_parts_unpack(parts, gate_up, width, width);
    const lks_operand dgate =
        lks_parts_intermediate(parts, lks_operand_columns(dgate_up, 0, width));
    const lks_operand pieces[] = {dgate, lks_parts_intermediate(parts, dgate)};
    LKS_PART(swiglu, SWIGLU_GRAD, dy, gate, up, pieces[0], pieces[1]);
    lks_parts_pack(parts, pieces, 2, dgate_up);
}

#undef LKS_PART

/* The parts of a well-formed launch, in order. It reads no buffer, so the caller gives `factor`,
 * the value of ADAMW_CLIPPED's operand of that name; for sizes and tolerances any number will do.
 * CLIP_FACTOR has no parts, and neither has an operation that is not fused. */
static inline void lks_parts_of(const lks_launch *fused, float factor, lks_parts *parts)
{
    memset(parts, 0, sizeof *parts);
    parts->fused = fused;
    switch (fused->op) {
    case LKS_OP_ADAMW_CLIPPED:
        lks_parts_of_adamw_clipped(parts, fused->operands, factor);
        break;
    case LKS_OP_LINEAR_GRAD_WEIGHT_SET:
        lks_parts_of_linear_grad_weight_set(parts, fused->operands);
        break;
    case LKS_OP_ADD_RMSNORM:
        lks_parts_of_add_rmsnorm(parts, fused->operands);
        break;
    case LKS_OP_RMSNORM_GRAD:
        lks_parts_of_rmsnorm_grad(parts, fused->operands);
        break;
    case LKS_OP_ROTARY_SPLIT:
        lks_parts_of_rotary_split(parts, fused->operands);
        break;
    case LKS_OP_ROTARY_SPLIT_GRAD:
        lks_parts_of_rotary_split_grad(parts, fused->operands);
        break;
    case LKS_OP_SWIGLU_PACKED:
        lks_parts_of_swiglu_packed(parts, fused->operands);
        break;
    case LKS_OP_SWIGLU_PACKED_GRAD:
        lks_parts_of_swiglu_packed_grad(parts, fused->operands);
        break;
    default:
        break;
    }
}

#endif
