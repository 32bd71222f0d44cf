/* NUM-17. Whether a launch is well formed. Kernels rely on everything that is checked here. */
#include "fail.h"
#include "kernels.h"
#include "operand.h"
#include "sizes.h"

#include <inttypes.h>
#include <string.h>

typedef enum kind { FLOAT, F32, I32, GRADIENT, TOTAL, ANY, OPTIONAL_FLOAT } kind;

/* A shape has a letter for each axis, and a letter stands for one extent throughout a launch.
 * Otherwise it is "=", the first operand's shape; "n", any shape with as many elements as the
 * first; or ".", any shape with one element, or one total. */
typedef struct expected {
    const char *name;
    lks_access access;
    kind type;
    const char *shape;
} expected;

typedef struct signature {
    bool takes_lengths, reads_strided;
    expected operands[9];
} signature;

#define IN(name, type, shape)                                                                      \
    {                                                                                              \
        name, LKS_READ, type, shape                                                                \
    }
#define OUT(name, type, shape)                                                                     \
    {                                                                                              \
        name, LKS_WRITE, type, shape                                                               \
    }
#define INTO(name, type, shape)                                                                    \
    {                                                                                              \
        name, LKS_ACCUMULATE, type, shape                                                          \
    }
#define STATUS INTO("status", I32, ".")
#define PLAIN false, false
#define LENGTHS true, false
#define STRIDED false, true

static const signature signatures[] = {
    [LKS_OP_FILL] = {PLAIN, {OUT("y", ANY, "=")}},
    [LKS_OP_CONVERT] = {STRIDED, {IN("x", ANY, "="), OUT("y", ANY, "=")}},
    [LKS_OP_ADD] = {STRIDED, {IN("a", FLOAT, "="), IN("b", FLOAT, "="), OUT("y", FLOAT, "=")}},
    [LKS_OP_MULTIPLY] = {STRIDED, {IN("a", FLOAT, "="), IN("b", FLOAT, "="), OUT("y", FLOAT, "=")}},
    [LKS_OP_ACCUMULATE] = {PLAIN, {IN("x", ANY, "="), INTO("y", ANY, "=")}},
    [LKS_OP_RANDOM_NORMAL] = {PLAIN, {OUT("y", F32, "n")}},
    [LKS_OP_EMBEDDING] = {LENGTHS,
                          {IN("ids", I32, "RT1"), IN("weight", FLOAT, "VW"), OUT("y", FLOAT, "RTW"),
                           STATUS}},
    [LKS_OP_EMBEDDING_GRAD_WEIGHT] = {LENGTHS,
                                      {IN("dy", FLOAT, "RTW"), IN("ids", I32, "RT1"),
                                       INTO("gradient", GRADIENT, "VW"), STATUS}},
    [LKS_OP_LINEAR] = {PLAIN,
                       {IN("x", FLOAT, "RTK"), IN("weight", FLOAT, "NK"),
                        IN("bias", OPTIONAL_FLOAT, "N"), OUT("y", FLOAT, "RTN")}},
    [LKS_OP_LINEAR_GRAD_INPUT] = {PLAIN,
                                  {IN("dy", FLOAT, "RTN"), IN("weight", FLOAT, "NK"),
                                   OUT("dx", FLOAT, "RTK")}},
    [LKS_OP_LINEAR_GRAD_WEIGHT] = {LENGTHS,
                                   {IN("dy", FLOAT, "RTN"), IN("x", FLOAT, "RTK"),
                                    INTO("gradient", GRADIENT, "NK"), STATUS}},
    [LKS_OP_LINEAR_GRAD_BIAS] = {LENGTHS,
                                 {IN("dy", FLOAT, "RTN"), INTO("gradient", GRADIENT, "N"), STATUS}},
    [LKS_OP_RMSNORM] = {PLAIN,
                        {IN("x", FLOAT, "RTW"), IN("weight", FLOAT, "W"), OUT("y", FLOAT, "RTW"),
                         OUT("rstd", F32, "RT1")}},
    [LKS_OP_RMSNORM_GRAD_INPUT] = {PLAIN,
                                   {IN("dy", FLOAT, "RTW"), IN("x", FLOAT, "RTW"),
                                    IN("rstd", F32, "RT1"), IN("weight", FLOAT, "W"),
                                    OUT("dx", FLOAT, "RTW")}},
    [LKS_OP_RMSNORM_GRAD_WEIGHT] = {LENGTHS,
                                    {IN("dy", FLOAT, "RTW"), IN("x", FLOAT, "RTW"),
                                     IN("rstd", F32, "RT1"), INTO("gradient", GRADIENT, "W"),
                                     STATUS}},
    [LKS_OP_ROTARY] = {PLAIN,
                       {IN("x", FLOAT, "RTW"), IN("table", F32, "TD"), OUT("y", FLOAT, "RTW")}},
    [LKS_OP_ATTENTION] = {LENGTHS,
                          {IN("q", FLOAT, "RTQ"), IN("k", FLOAT, "RTK"), IN("v", FLOAT, "RTK"),
                           OUT("o", FLOAT, "RTQ"), OUT("stats", F32, "RTS")}},
    [LKS_OP_ATTENTION_GRAD] = {LENGTHS,
                               {IN("do", FLOAT, "RTQ"), IN("q", FLOAT, "RTQ"),
                                IN("k", FLOAT, "RTK"), IN("v", FLOAT, "RTK"), IN("o", FLOAT, "RTQ"),
                                IN("stats", F32, "RTS"), OUT("dq", FLOAT, "RTQ"),
                                OUT("dk", FLOAT, "RTK"), OUT("dv", FLOAT, "RTK")}},
    [LKS_OP_SWIGLU] = {PLAIN, {IN("gate", FLOAT, "="), IN("up", FLOAT, "="), OUT("y", FLOAT, "=")}},
    [LKS_OP_SWIGLU_GRAD] = {PLAIN,
                            {IN("dy", FLOAT, "="), IN("gate", FLOAT, "="), IN("up", FLOAT, "="),
                             OUT("dgate", FLOAT, "="), OUT("dup", FLOAT, "=")}},
    [LKS_OP_CROSS_ENTROPY] = {LENGTHS,
                              {IN("logits", FLOAT, "RTV"), IN("labels", I32, "RT1"),
                               OUT("losses", F32, "RT1"), OUT("dlogits", OPTIONAL_FLOAT, "RTV"),
                               STATUS}},
    [LKS_OP_SUM] = {LENGTHS, {IN("x", F32, "RT1"), INTO("total", TOTAL, ".")}},
    [LKS_OP_SUM_SQUARES] = {PLAIN, {IN("gradient", GRADIENT, "n"), INTO("total", TOTAL, ".")}},
    [LKS_OP_ADAMW] = {PLAIN,
                      {IN("gradient", GRADIENT, "n"), INTO("weight", F32, "n"),
                       INTO("first moment", F32, "n"), INTO("second moment", F32, "n")}},
};

/* The extent of each letter, or -1 until an operand gives it. */
typedef struct extents {
    int64_t of['Z' - '1' + 1];
} extents;

#define EXTENT(known, letter) ((known)->of[(letter) - '1'])
#define REFUSE(...) lks_fail(error, LKS_BAD_INPUT, __VA_ARGS__)

static bool is_float(lks_type type)
{
    return type == LKS_F32 || type == LKS_BF16;
}

static lks_status check_type(lks_type type, kind wanted, lks_profile profile, lks_error *error)
{
    if (wanted == ANY)
        return lks_type_bytes(type) ? LKS_OK : REFUSE("has no known type");
    if (wanted == FLOAT || wanted == OPTIONAL_FLOAT)
        return is_float(type) ? LKS_OK : REFUSE("is %s, not f32 or bf16", lks_type_name(type));
    const lks_type only = wanted == I32                           ? LKS_I32
                          : wanted != F32 && profile == LKS_EXACT ? LKS_I64
                                                                  : LKS_F32;
    return type == only ? LKS_OK
                        : REFUSE("is %s, not %s", lks_type_name(type), lks_type_name(only));
}

/* Scratch is sized from single extents too, so even an empty operand's must be moderate. */
static bool is_sound(const lks_operand *operand)
{
    if (lks_operand_span_bytes(operand) == UINT64_MAX)
        return false;
    int64_t filled[LKS_MAX_RANK] = {0};
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        filled[axis] = operand->shape[axis] ? operand->shape[axis] : 1;
    return lks_element_count(filled, operand->rank) >= 0;
}

static lks_status check_shape(const lks_launch *launch, const lks_operand *operand,
                              const expected *wanted, extents *known, lks_error *error)
{
    const char *letters = wanted->shape;
    lks_operand like = launch->operands[0];
    if (*letters == 'n' || *letters == '.') {
        const bool wide = wanted->type == TOTAL && launch->profile == LKS_EXACT;
        const int64_t count = *letters == 'n' ? lks_operand_elements(&like)
                              : wide          ? LKS_WIDE_WORDS
                                              : 1;
        if (lks_operand_elements(operand) == count)
            return LKS_OK;
        return REFUSE("has %" PRId64 " elements, not %" PRId64, lks_operand_elements(operand),
                      count);
    }
    if (*letters != '=') {
        like.rank = (uint32_t)strlen(letters);
        if (operand->rank != like.rank)
            return REFUSE("has %" PRIu32 " axes, not %" PRIu32, operand->rank, like.rank);
        for (uint32_t axis = 0; axis < like.rank; axis++) {
            if (EXTENT(known, letters[axis]) < 0)
                EXTENT(known, letters[axis]) = operand->shape[axis];
            like.shape[axis] = EXTENT(known, letters[axis]);
        }
    }
    if (operand->rank == like.rank &&
        memcmp(operand->shape, like.shape, like.rank * sizeof *like.shape) == 0)
        return LKS_OK;
    return REFUSE("has shape %s, not %s", lks_shape_format(operand->shape, operand->rank).text,
                  lks_shape_format(like.shape, like.rank).text);
}

static lks_status check_operand(const lks_launch *launch, uint32_t index, extents *known,
                                lks_error *error)
{
    static const char *const verbs[] = {"", "read", "written", "accumulated into"};
    const signature *all = &signatures[launch->op];
    const expected *wanted = &all->operands[index];
    const lks_operand *operand = &launch->operands[index];
    if (wanted->type == OPTIONAL_FLOAT && operand->type == LKS_NO_TYPE)
        return LKS_OK;
    LKS_TRY(check_type(operand->type, wanted->type, launch->profile, error));
    if (operand->access != wanted->access)
        return REFUSE("must be marked as %s", verbs[wanted->access]);
    if (!is_sound(operand))
        return REFUSE("has too many axes or elements, or a negative extent or stride");
    if (!(all->reads_strided && operand->access == LKS_READ) && !lks_operand_is_dense(operand))
        return REFUSE("must be dense and row-major");
    return check_shape(launch, operand, wanted, known, error);
}

static lks_status check_heads(int64_t size, const extents *known, lks_error *error)
{
    const int64_t queries = EXTENT(known, 'Q'), keys = EXTENT(known, 'K');
    if (size < 1 || keys < 1 || queries < 1 || keys % size != 0 || queries % keys != 0)
        return REFUSE("queries of width %" PRId64 " and keys of width %" PRId64
                      " are not whole groups of heads of size %" PRId64,
                      queries, keys, size);
    if (EXTENT(known, 'S') != queries / size * 2)
        return REFUSE("stats has width %" PRId64 ", not two for each of %" PRId64 " heads",
                      EXTENT(known, 'S'), queries / size);
    return LKS_OK;
}

/* What the table cannot say. */
static lks_status check_particulars(const lks_launch *launch, const extents *known,
                                    lks_error *error)
{
    const lks_type from = launch->operands[0].type;
    const lks_type to = launch->operands[launch->operand_count - 1].type;
    const int64_t whole = launch->scalars.whole[0], size = EXTENT(known, 'D');
    switch (launch->op) {
    case LKS_OP_FILL:
        if ((to == LKS_I32 && whole != (int32_t)whole) || (to == LKS_U8 && whole != (uint8_t)whole))
            return REFUSE("%" PRId64 " does not fit in %s", whole, lks_type_name(to));
        return LKS_OK;
    case LKS_OP_CONVERT:
        if (from == to || (is_float(from) && is_float(to)) || (from == LKS_I64 && to == LKS_F32))
            return LKS_OK;
        return REFUSE("cannot turn %s into %s", lks_type_name(from), lks_type_name(to));
    case LKS_OP_ACCUMULATE:
        if (from == to && (to == LKS_F32 || to == LKS_I64))
            return LKS_OK;
        return REFUSE("cannot add %s to %s: both must be f32, or both i64", lks_type_name(from),
                      lks_type_name(to));
    case LKS_OP_ROTARY:
        if (size < 2 || size % 2 != 0 || EXTENT(known, 'W') % size != 0)
            return REFUSE("the table's width %" PRId64 " must be even and divide %" PRId64, size,
                          EXTENT(known, 'W'));
        return whole == 0 || whole == 1 ? LKS_OK : REFUSE("the direction must be 0 or 1");
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
        return check_heads(whole, known, error);
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_BIAS:
    case LKS_OP_RMSNORM_GRAD_WEIGHT:
        return whole >= 0 ? LKS_OK : REFUSE("the limit of a contribution is negative");
    default:
        return LKS_OK;
    }
}

static lks_status check_known(const lks_launch *launch, lks_error *error)
{
    const signature *wanted = &signatures[launch->op];
    if (launch->profile != LKS_EXACT && launch->profile != LKS_FAST)
        return lks_fail(error, LKS_UNSUPPORTED, "profile %d is unknown", (int)launch->profile);
    uint32_t count = 1;
    while (count < LKS_COUNT(wanted->operands) && wanted->operands[count].name)
        count++;
    if (launch->operand_count != count || !launch->operands)
        return REFUSE("takes %" PRIu32 " operands, not %" PRIu32, count,
                      launch->operands ? launch->operand_count : 0);

    extents known;
    memset(&known, 0xff, sizeof known);
    EXTENT(&known, '1') = 1;
    for (uint32_t i = 0; i < count; i++) {
        if (check_operand(launch, i, &known, error) != LKS_OK) {
            lks_error_prefix(error, "%s", wanted->operands[i].name);
            return LKS_BAD_INPUT;
        }
    }
    for (int64_t row = 0; wanted->takes_lengths && launch->lengths && row < EXTENT(&known, 'R');
         row++) {
        if (launch->lengths[row] < 0 || launch->lengths[row] > EXTENT(&known, 'T'))
            return REFUSE("row %" PRId64 " has length %" PRId64 ", outside 0 to %" PRId64, row,
                          launch->lengths[row], EXTENT(&known, 'T'));
    }
    return check_particulars(launch, &known, error);
}

lks_status lks_kernel_check(const lks_launch *launch, lks_error *error)
{
    if ((size_t)launch->op >= LKS_COUNT(signatures) || !signatures[launch->op].operands[0].name)
        return lks_fail(error, LKS_UNSUPPORTED, "operation %d is unknown", (int)launch->op);
    const lks_status status = check_known(launch, error);
    if (status != LKS_OK)
        lks_error_prefix(error, "%s", lks_op_name(launch->op));
    return status;
}
