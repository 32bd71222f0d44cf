/* Whether a trial's outputs are right, and if not, where they first go wrong (CNF-5 to CNF-7). */
#include "case_trial.h"
#include "operand.h"
#include "sizes.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define REJECT(...) lks_fail(error, LKS_REJECTED, __VA_ARGS__)

double lks_largest_magnitude(const lks_array *array)
{
    double largest = 1;
    for (int64_t i = 0; i < array->count; i++)
        largest = fmax(largest, fabs(lks_array_value(array, i)));
    return largest;
}

static bool is_float(const lks_array *array)
{
    return array->type == LKS_F32 || array->type == LKS_BF16;
}

/* The element's place among the values of its type, in ascending order. */
static int64_t ordinal(const lks_array *array, int64_t index)
{
    const uint64_t bits = lks_array_bits(array, index);
    const uint64_t sign = (uint64_t)1 << (8 * lks_type_bytes(array->type) - 1);
    if (is_float(array))
        return bits & sign ? -(int64_t)(bits ^ sign) : (int64_t)bits;
    return array->type == LKS_I32 ? (int32_t)bits : (int64_t)bits;
}

static void append_element(lks_error *error, const lks_array *array, int64_t index)
{
    lks_error_append(error, "0x%0*" PRIx64, 2 * (int)lks_type_bytes(array->type),
                     lks_array_bits(array, index));
    if (is_float(array))
        lks_error_append(error, " (%.9g)", lks_array_value(array, index));
    else
        lks_error_append(error, " (%" PRId64 ")", ordinal(array, index));
}

static void describe(const lks_array *got, const lks_array *expected, int64_t index,
                     lks_error *error)
{
    int64_t place[LKS_MAX_RANK] = {0}, rest = index;
    for (uint32_t axis = expected->shape.rank; axis-- > 0; rest /= expected->shape.extent[axis])
        place[axis] = rest % expected->shape.extent[axis];
    lks_error_set(error, "%s%s is ", expected->name,
                  lks_shape_format(place, expected->shape.rank).text);
    append_element(error, got, index);
    lks_error_append(error, ", expected ");
    append_element(error, expected, index);
    const int64_t a = ordinal(got, index), b = ordinal(expected, index);
    const uint64_t apart = (uint64_t)lks_max(a, b) - (uint64_t)lks_min(a, b);
    if (!isnan(lks_array_value(got, index)) && !isnan(lks_array_value(expected, index)))
        lks_error_append(error, ", %" PRIu64 " %s%s apart", apart, is_float(got) ? "ulp" : "unit",
                         apart == 1 ? "" : "s");
}

static double error_at(const lks_array *got, const lks_array *expected, int64_t index)
{
    if (lks_array_bits(got, index) == lks_array_bits(expected, index))
        return 0;
    const double distance = fabs(lks_array_value(got, index) - lks_array_value(expected, index));
    return isnan(distance) ? INFINITY : distance;
}

static lks_status compare_norm(const lks_array *got, const lks_array *expected, double allowed,
                               lks_error *error)
{
    double errors = 0, values = 0;
    int64_t worst = 0;
    for (int64_t i = 0; i < expected->count; i++) {
        const double distance = error_at(got, expected, i);
        errors += distance * distance;
        values += lks_array_value(expected, i) * lks_array_value(expected, i);
        worst = distance > error_at(got, expected, worst) ? i : worst;
    }
    if (sqrt(errors) <= allowed * sqrt(values))
        return LKS_OK;
    describe(got, expected, worst, error);
    lks_error_append(error, "; the tensor's relative error is %.3g, and NUM-45 allows %g",
                     sqrt(errors / values), allowed);
    return LKS_REJECTED;
}

/* Without a tolerance, by bits. */
static lks_status compare_elements(const lks_array *got, const lks_array *expected,
                                   const lks_tolerance *allowed, lks_error *error)
{
    int64_t first = 0, wrong = 0;
    double bound = 0;
    for (int64_t i = expected->count; i-- > 0;) {
        if (lks_array_bits(got, i) == lks_array_bits(expected, i))
            continue;
        const double most =
            allowed ? allowed->absolute + allowed->relative * fabs(lks_array_value(expected, i))
                    : 0;
        if (!allowed || !(error_at(got, expected, i) <= most))
            first = i, bound = most, wrong++;
    }
    if (wrong == 0)
        return LKS_OK;
    describe(got, expected, first, error);
    if (allowed)
        lks_error_append(error, "; NUM-45 allows an error of %.3g", bound);
    lks_error_append(error, "; %" PRId64 " of %" PRId64 " elements %s wrong", wrong,
                     expected->count, wrong == 1 ? "is" : "are");
    return LKS_REJECTED;
}

static lks_status compare_array(const lks_trial *trial, const lks_array *expected, lks_error *error)
{
    const lks_array *got = lks_array_find(&trial->outputs, expected->name);
    if (!got)
        return REJECT("the result has no tensor %s", expected->name);
    const lks_shape_text shape = lks_shape_format(got->shape.extent, got->shape.rank);
    const lks_shape_text wanted = lks_shape_format(expected->shape.extent, expected->shape.rank);
    if (got->type != expected->type || strcmp(shape.text, wanted.text) != 0)
        return REJECT("%s is %s%s, expected %s%s", expected->name, lks_type_name(got->type),
                      shape.text, lks_type_name(expected->type), wanted.text);
    const lks_case_kind *kind = trial->what->kind;
    lks_tolerance allowed = {0};
    if (!is_float(expected) || !kind->tolerance || !kind->tolerance(trial, expected, &allowed))
        return compare_elements(got, expected, NULL, error);
    return allowed.norm > 0 ? compare_norm(got, expected, allowed.norm, error)
                            : compare_elements(got, expected, &allowed, error);
}

/* Descends to the first value that differs, building its path in `error`. An object may have keys
 * beyond the expected ones. The expected document bounds the depth. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static lks_status compare_json(const json_t *got, json_t *expected, lks_error *error)
{
    const size_t length = strlen(error->message);
    if (json_is_object(expected) && json_is_object(got)) {
        for (void *at = json_object_iter(expected); at; at = json_object_iter_next(expected, at)) {
            const char *key = json_object_iter_key(at);
            lks_error_append(error, "%s%s", length ? "." : "", key);
            LKS_TRY(compare_json(json_object_get(got, key), json_object_iter_value(at), error));
            error->message[length] = '\0';
        }
        return LKS_OK;
    }
    if (json_is_array(expected) && json_is_array(got)) {
        for (size_t i = 0; i < json_array_size(expected) || i < json_array_size(got); i++) {
            lks_error_append(error, "[%zu]", i);
            LKS_TRY(compare_json(json_array_get(got, i), json_array_get(expected, i), error));
            error->message[length] = '\0';
        }
        return LKS_OK;
    }
    int64_t whole = 0;
    if (json_is_integer(expected)
            ? lks_json_whole(got, &whole) && whole == json_integer_value(expected)
            : json_equal(got, expected))
        return LKS_OK;
    lks_error_append(error, " is %s, expected %s", lks_json_quote(got).text,
                     expected ? lks_json_quote(expected).text : "nothing");
    return LKS_REJECTED;
}

static lks_status compare(const lks_trial *trial, const lks_arrays *expected, lks_error *error)
{
    error->message[0] = '\0';
    if (expected->document)
        return compare_json(trial->outputs.document, expected->document, error);
    for (size_t i = 0; i < expected->list.count; i++)
        LKS_TRY(compare_array(trial, expected->list.at[i], error));
    return trial->what->kind->check ? trial->what->kind->check(trial, error) : LKS_OK;
}

lks_status lks_trial_judge(lks_trial *trial, lks_bench *reference, lks_error *error)
{
    char digest[LKS_CASE_DIGEST_CHARS];
    LKS_TRY(lks_arrays_digest(&trial->pool, &trial->outputs, digest, error));
    const bool retyped = trial->profile == LKS_FAST && trial->what->kind->relax;
    if (!retyped && strcmp(digest, trial->what->digest) == 0)
        return LKS_OK;
    lks_trial expected;
    lks_trial_start(&expected, trial->what, trial->profile);
    lks_status status = lks_trial_expect(&expected, reference, error);
    if (status == LKS_OK)
        status = compare(trial, &expected.outputs, error);
    lks_trial_free(&expected);
    return status;
}
