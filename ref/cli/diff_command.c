/* `lockstep diff`, and its comparison of tensor files and checkpoints (CKP-11). */
#include "commands.h"
#include "diff.h"
#include "flags.h"
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <lockstep/checkpoint.h>
#include <lockstep/compare.h>
#include <lockstep/safetensors.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { PIECE = 1 << 14 };

static const lks_flag flags[] = {
    {"tolerance", LKS_FLAG_CHOICE, offsetof(lks_diff, within_tolerance), "exact|fast",
     "equal bits, or each tensor within the tolerance of fast numerics (exact)", 0, 0},
    {"json", LKS_FLAG_SWITCH, offsetof(lks_diff, json), NULL, "print one JSON object", 0, 0},
    {0}};

static const lks_syntax syntax = {
    "diff",
    "Compares two checkpoints, tensor files or traces, and says where they part.\n\n"
    "Usage: lockstep diff A B [FLAGS]\n\n"
    "A is judged, and B is what was expected. Exit status: 0 if they are equal, 1 if not.\n",
    (const lks_flag_group[]){{"Flags", flags}, {0}},
    2,
    "  lockstep diff run-on-4-ranks run-on-1-rank\n"
    "  lockstep diff fast-grads.safetensors exact-grads.safetensors --tolerance fast\n"
    "  lockstep diff my-port-trace.json cpu-trace.json\n",
};

/* ---- Two tensors ---- */

typedef struct shape_text {
    char text[32 + 24 * LKS_STORED_MAX_RANK];
} shape_text;

static shape_text describe(const lks_stored_tensor *tensor)
{
    shape_text out;
    int used = snprintf(out.text, sizeof out.text, "%.16s [", tensor->dtype);
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        used += sprintf(out.text + used, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    memcpy(out.text + used, "]", 2);
    return out;
}

/* The type in which two tensors of one dtype are compared as they are stored. */
static lks_type stored_type(const char *dtype)
{
    static const char *const names[] = {"", "F32", "BF16", "I32", "I64"};
    for (lks_type type = LKS_F32; type <= LKS_I64; type++) {
        if (strcmp(dtype, names[type]) == 0)
            return type;
    }
    return LKS_U8;
}

static lks_status compare_pieces(const lks_stored_tensor *const pair[2], bool as_floats,
                                 int64_t count, lks_comparison *comparison, lks_error *error)
{
    const int64_t size = (int64_t)lks_type_bytes(comparison->type);
    union {
        float floats[PIECE];
        int64_t words[PIECE];
    } pieces[2];
    for (int64_t first = 0; first < count; first += PIECE) {
        const int64_t taken = count - first < PIECE ? count - first : PIECE;
        for (int side = 0; side < 2; side++) {
            if (as_floats)
                LKS_OR_FAIL(
                    lks_safetensors_read(pair[side], first, taken, pieces[side].floats, error));
            else
                LKS_OR_FAIL(lks_safetensors_read_bytes(pair[side], (uint64_t)(first * size),
                                                       (uint64_t)(taken * size), &pieces[side],
                                                       error));
        }
        lks_compare_more(comparison, &pieces[0], &pieces[1], taken);
    }
    return LKS_OK;
}

static lks_status compare_tensors(lks_diff *diff, const lks_stored_tensor *a,
                                  const lks_stored_tensor *b, lks_error *error)
{
    const bool one_dtype = strcmp(a->dtype, b->dtype) == 0;
    const bool has_f64 = strcmp(a->dtype, "F64") == 0 || strcmp(b->dtype, "F64") == 0;
    /* Float32 holds every F16 and BF16, but would hide the last bits of an F64. */
    const bool as_floats =
        a->readable && b->readable &&
        (diff->within_tolerance || (!has_f64 && (!one_dtype || stored_type(a->dtype) == LKS_U8)));
    lks_comparison comparison = {
        .type = as_floats ? LKS_F32 : stored_type(a->dtype),
        .allowed = {.by_value = diff->within_tolerance, .norm = LKS_RUN_TENSOR_TOLERANCE}};
    if (a->rank != b->rank || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) != 0 ||
        (!as_floats && (!one_dtype || a->bytes != b->bytes))) {
        lks_diff_found(diff, a->name, "%s is %s, expected %s", a->name, describe(a).text,
                       describe(b).text);
        return LKS_OK;
    }
    const bool by_element =
        as_floats || a->bytes == (uint64_t)a->elements * lks_type_bytes(comparison.type);
    comparison.type = by_element ? comparison.type : LKS_U8;
    const int64_t count = by_element ? a->elements : (int64_t)a->bytes;
    LKS_OR_FAIL(
        compare_pieces((const lks_stored_tensor *[]){a, b}, as_floats, count, &comparison, error));
    if (lks_compare_verdict(&comparison, a->name, by_element ? a->shape : &count,
                            by_element ? a->rank : 1, error) != LKS_OK)
        lks_diff_found(diff, a->name, "%s%s", by_element ? "" : "byte ", error->message);
    return LKS_OK;
}

/* ---- Two files ---- */

static lks_status compare_lists(lks_diff *diff, lks_safetensors *const files[2], lks_error *error)
{
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < lks_safetensors_count(files[side]); i++) {
            const lks_stored_tensor *mine = lks_safetensors_at(files[side], i);
            const lks_stored_tensor *other = lks_safetensors_find(files[!side], mine->name);
            diff->compared += side == 0 || !other;
            if (!other)
                lks_diff_found(diff, mine->name, "%s is only in %s", mine->name, diff->paths[side]);
            else if (side == 0)
                LKS_OR_FAIL(compare_tensors(diff, mine, other, error));
        }
    }
    return LKS_OK;
}

static int compare_files(lks_diff *diff, const char *a, const char *b)
{
    lks_error error;
    lks_safetensors *files[2] = {NULL, NULL};
    lks_status status = lks_safetensors_open(a, &files[0], &error);
    if (status == LKS_OK)
        status = lks_safetensors_open(b, &files[1], &error);
    if (status == LKS_OK)
        status = compare_lists(diff, files, &error);
    lks_safetensors_close(files[0]);
    lks_safetensors_close(files[1]);
    return status == LKS_OK ? LKS_EXIT_OK : lks_complain(LKS_EXIT_BAD_INPUT, "%s", error.message);
}

/* ---- What was given ---- */

typedef struct side {
    bool is_trace;
    char weights[PATH_MAX], moments[PATH_MAX]; /* the second is "" if there are none */
} side;

static bool find_in(const char *folder, const char *name, char path[PATH_MAX])
{
    struct stat info;
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX && stat(path, &info) == 0)
        return true;
    path[0] = '\0';
    return false;
}

/* A tensor file starts with the length of its header, whose last bytes are zero. */
static bool starts_as_text(const char *path)
{
    char start[8] = "";
    FILE *file = fopen(path, "rb");
    const size_t bytes = file ? fread(start, 1, sizeof start, file) : 0;
    if (file)
        (void)fclose(file);
    return bytes > 0 && !memchr(start, 0, bytes) && strchr("{[ \t\r\n\xEF", start[0]);
}

static int identify(const char *path, side *found)
{
    static const char index_ending[] = ".index.json";
    struct stat info;
    if (stat(path, &info) != 0)
        return lks_complain(LKS_EXIT_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    if (S_ISDIR(info.st_mode)) {
        (void)find_in(path, "optimizer.safetensors", found->moments);
        if (find_in(path, "model.safetensors", found->weights) ||
            find_in(path, "model.safetensors.index.json", found->weights))
            return LKS_EXIT_OK;
        return lks_complain(LKS_EXIT_BAD_INPUT, "%s holds no model.safetensors, whole or in shards",
                            path);
    }
    if (!S_ISREG(info.st_mode))
        return lks_complain(LKS_EXIT_BAD_INPUT, "%s is neither a file nor a folder", path);
    const size_t length = strlen(path), ending = strlen(index_ending);
    found->is_trace = starts_as_text(path) &&
                      (length < ending || strcmp(path + length - ending, index_ending) != 0);
    (void)snprintf(found->weights, sizeof found->weights, "%s", path);
    return LKS_EXIT_OK;
}

static int compare(lks_diff *diff)
{
    side a = {0}, b = {0};
    LKS_OR_EXIT(identify(diff->paths[0], &a));
    LKS_OR_EXIT(identify(diff->paths[1], &b));
    if (a.is_trace != b.is_trace)
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "%s is JSON, but %s is not: give two traces, or tensors on both sides",
                            diff->paths[b.is_trace], diff->paths[a.is_trace]);
    if (a.is_trace)
        return lks_diff_traces(diff);
    LKS_OR_EXIT(compare_files(diff, a.weights, b.weights));
    if (a.moments[0] && b.moments[0])
        return compare_files(diff, a.moments, b.moments);
    if (a.moments[0] || b.moments[0])
        (void)lks_complain(LKS_EXIT_OK, "only %s has AdamW's moments, so they are not compared",
                           diff->paths[!a.moments[0]]);
    return LKS_EXIT_OK;
}

static void print_result(const lks_diff *diff)
{
    if (diff->json) {
        lks_print_json(json_pack("{sb sI sI sO}", "equal", diff->differing == 0, "compared",
                                 (json_int_t)diff->compared, "differing",
                                 (json_int_t)diff->differing, "differences", diff->differences));
        return;
    }
    for (size_t i = 0; i < json_array_size(diff->differences); i++)
        (void)puts(
            json_string_value(json_object_get(json_array_get(diff->differences, i), "message")));
    if (diff->differing > 0)
        (void)printf("different: %" PRId64 " of %" PRId64 " tensors\n", diff->differing,
                     diff->compared);
    else
        (void)printf("equal%s: %" PRId64 " tensor%s\n",
                     diff->within_tolerance ? " within the tolerance of fast numerics" : "",
                     diff->compared, diff->compared == 1 ? "" : "s");
}

int lks_command_diff(int count, char *const *words)
{
    lks_diff diff = {0};
    lks_arguments arguments;
    int status = LKS_EXIT_OK;
    if (!lks_flags_parse(&syntax, count, words, &diff, &arguments, &status))
        return status;
    if (arguments.operand_count != 2)
        return lks_complain(
            LKS_EXIT_BAD_INPUT,
            "diff needs two checkpoints, tensor files or traces; see `lockstep diff "
            "--help`");
    memcpy(diff.paths, arguments.operands, sizeof diff.paths);
    diff.differences = json_array();
    status = compare(&diff);
    if (status == LKS_EXIT_OK)
        print_result(&diff);
    json_decref(diff.differences);
    return status == LKS_EXIT_OK && diff.differing > 0 ? LKS_EXIT_FAILED : status;
}
