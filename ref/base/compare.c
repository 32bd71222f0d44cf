#include "fail.h"
#include "sizes.h"

#include <inttypes.h>
#include <lockstep/compare.h>
#include <lockstep/operand.h>
#include <lockstep/scalar.h>

/* ---- Spec 1.0 (NUM-58) ---- */

static double launch_error(const lks_launch *launch, double largest, double unit)
{
    const lks_operand *first = &launch->operands[0];
    switch (launch->op) {
    case LKS_OP_ROTARY:
    case LKS_OP_SWIGLU:
    case LKS_OP_SWIGLU_GRAD:
    case LKS_OP_ADAMW:
    case LKS_OP_RMSNORM:
    case LKS_OP_RMSNORM_GRAD_INPUT:
    case LKS_OP_CROSS_ENTROPY:
        return 0x1p-19 * largest;
    case LKS_OP_LINEAR:
    case LKS_OP_LINEAR_GRAD_INPUT:
        return 0x1p-17 * fmax(largest, unit * sqrt((double)first->shape[2]));
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_BIAS:
    case LKS_OP_RMSNORM_GRAD_WEIGHT:
    case LKS_OP_SUM:
        return 0x1p-17 * fmax(largest, unit * sqrt((double)(first->shape[0] * first->shape[1])));
    case LKS_OP_SUM_SQUARES:
        return 0x1p-17 * fmax(largest, unit * sqrt((double)lks_operand_elements(first)));
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
        for (uint32_t i = 0; launch->operands[i].access == LKS_READ; i++) {
            if (launch->operands[i].type == LKS_BF16)
                return 0x1p-6 * largest;
        }
        return 0x1p-16 * largest;
    default:
        return 0;
    }
}

lks_allowance lks_launch_allowance(const lks_launch *launch, uint32_t operand, double largest,
                                   double unit)
{
    if (launch->profile == LKS_EXACT || launch->op == LKS_OP_RANDOM_NORMAL)
        return (lks_allowance){0};
    const double error = launch_error(launch, fmax(largest, unit), unit);
    const bool rounded = error > 0 && launch->operands[operand].type == LKS_BF16;
    /* NUM-44 lets a port flush subnormals. */
    return (lks_allowance){true, fmax(error, 0x1p-126), rounded ? 0x1p-7 : 0, 0};
}

/* ---- Elements ---- */

uint64_t lks_element_bits(lks_type type, const void *data, int64_t index)
{
    switch (type) {
    case LKS_F32:
        return lks_canonical_bits(((const float *)data)[index]);
    case LKS_BF16:
        return lks_canonical_bits(lks_bf16_to_float(((const uint16_t *)data)[index])) >> 16;
    case LKS_I32:
        return ((const uint32_t *)data)[index];
    case LKS_I64:
        return ((const uint64_t *)data)[index];
    default:
        return ((const uint8_t *)data)[index];
    }
}

/* The place among the values of the type, in ascending order. */
static int64_t ordinal(lks_type type, uint64_t bits)
{
    const uint64_t sign = type == LKS_BF16 ? 0x8000U : 0x80000000U;
    if (lks_type_is_float(type))
        return bits & sign ? -(int64_t)(bits ^ sign) : (int64_t)bits;
    return type == LKS_I32 ? (int32_t)bits : (int64_t)bits;
}

double lks_bits_value(lks_type type, uint64_t bits)
{
    if (lks_type_is_float(type))
        return lks_float_from_bits((uint32_t)(type == LKS_BF16 ? bits << 16 : bits));
    return (double)ordinal(type, bits);
}

/* ---- Comparing ---- */

static bool goes_by_value(const lks_comparison *comparison)
{
    return comparison->allowed.by_value && lks_type_is_float(comparison->type);
}

static bool goes_by_norm(const lks_comparison *comparison)
{
    return goes_by_value(comparison) && comparison->allowed.norm > 0;
}

static double allowed_at(const lks_comparison *comparison, double expected)
{
    return comparison->allowed.absolute +
           (isfinite(expected) ? comparison->allowed.relative * fabs(expected) : 0);
}

static void compare_element(lks_comparison *self, int64_t index, uint64_t got, uint64_t expected)
{
    const double value = lks_bits_value(self->type, expected);
    self->squared_values += isfinite(value) ? value * value : 0;
    if (got == expected)
        return;
    const double distance = fabs(lks_bits_value(self->type, got) - value);
    const double error = isnan(distance) ? INFINITY : distance;
    self->squared_errors += error * error;
    if (goes_by_value(self) && error <= allowed_at(self, value))
        return;
    if (self->wrong++ > 0 && !(goes_by_norm(self) && error > self->worst_error))
        return;
    self->shown = index;
    self->got_bits = got;
    self->expected_bits = expected;
    self->worst_error = error;
}

void lks_compare_more(lks_comparison *comparison, const void *got, const void *expected,
                      int64_t count)
{
    const lks_type type = comparison->type;
    const int64_t first = comparison->seen;
    comparison->seen += count;
    if (count == 0 || (!goes_by_norm(comparison) &&
                       memcmp(got, expected, (size_t)count * lks_type_bytes(type)) == 0))
        return;
    for (int64_t i = 0; i < count; i++)
        compare_element(comparison, first + i, lks_element_bits(type, got, i),
                        lks_element_bits(type, expected, i));
}

static void append_value(lks_error *error, const char *before, lks_type type, uint64_t bits)
{
    lks_error_append(error, "%s0x%0*" PRIx64, before, 2 * (int)lks_type_bytes(type), bits);
    if (lks_type_is_float(type))
        lks_error_append(error, " (%.9g)", lks_bits_value(type, bits));
    else
        lks_error_append(error, " (%" PRId64 ")", ordinal(type, bits));
}

static void describe(const lks_comparison *self, const char *name, const int64_t *shape,
                     uint32_t rank, lks_error *error)
{
    const lks_type type = self->type;
    lks_error_set(error, "%s[", name);
    int64_t beneath = self->seen;
    for (uint32_t axis = 0; axis < rank; axis++) {
        beneath /= shape[axis];
        lks_error_append(error, "%s%" PRId64, axis ? ", " : "",
                         self->shown / beneath % shape[axis]);
    }
    append_value(error, "] is ", type, self->got_bits);
    append_value(error, ", expected ", type, self->expected_bits);
    const int64_t a = ordinal(type, self->got_bits), b = ordinal(type, self->expected_bits);
    const uint64_t apart = (uint64_t)lks_max(a, b) - (uint64_t)lks_min(a, b);
    if (!isnan(lks_bits_value(type, self->got_bits)) &&
        !isnan(lks_bits_value(type, self->expected_bits)))
        lks_error_append(error, ", %" PRIu64 " %s%s apart", apart,
                         lks_type_is_float(type) ? "ulp" : "unit", apart == 1 ? "" : "s");
}

lks_status lks_compare_verdict(const lks_comparison *comparison, const char *name,
                               const int64_t *shape, uint32_t rank, lks_error *error)
{
    const double errors = sqrt(comparison->squared_errors), size = sqrt(comparison->squared_values);
    if (comparison->wrong == 0 ||
        (goes_by_norm(comparison) && errors <= comparison->allowed.norm * size))
        return LKS_OK;
    describe(comparison, name, shape, rank, error);
    if (goes_by_norm(comparison)) {
        lks_error_append(error, "; the tensor's relative error is %.3g, and NUM-45 allows %g",
                         size > 0 ? errors / size : INFINITY, comparison->allowed.norm);
        return LKS_REJECTED;
    }
    if (goes_by_value(comparison))
        lks_error_append(
            error, "; NUM-45 allows an error of %.3g",
            allowed_at(comparison, lks_bits_value(comparison->type, comparison->expected_bits)));
    lks_error_append(error, "; %" PRId64 " of %" PRId64 " elements %s wrong", comparison->wrong,
                     comparison->seen, comparison->wrong == 1 ? "is" : "are");
    return LKS_REJECTED;
}
