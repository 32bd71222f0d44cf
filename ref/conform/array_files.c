/* A case's tensors as one small safetensors file. The readers of ref/io stream weights and widen
 * them to float32; these keep integers and bf16 as they are. */
#include "arrays.h"
#include "sizes.h"

#include <stdio.h>
#include <string.h>

#define MOST_FILE_BYTES ((uint64_t)1 << 30)

static const char *const dtypes[] = {"", "F32", "BF16", "I32", "I64", "U8"};

json_t *lks_shape_json(lks_shape shape)
{
    json_t *extents = json_array();
    for (uint32_t axis = 0; axis < shape.rank; axis++)
        json_array_append_new(extents, json_integer(shape.extent[axis]));
    return extents;
}

static json_t *describe(const lks_array *array, uint64_t start)
{
    const uint64_t end = start + lks_array_bytes(array);
    return json_pack("{ssso s[II]}", "dtype", dtypes[array->type], "shape",
                     lks_shape_json(array->shape), "data_offsets", (json_int_t)start,
                     (json_int_t)end);
}

/* The widest types come first, so that every tensor is aligned. */
static const char *write_tensors(lks_pool *pool, const lks_arrays *arrays, FILE *file)
{
    json_t *header = json_object();
    uint64_t used = 0;
    for (uint64_t size = 8; size > 0; size /= 2) {
        for (size_t i = 0; i < arrays->list.count; i++) {
            const lks_array *array = arrays->list.at[i];
            if (lks_type_bytes(array->type) == size) {
                json_object_set_new(header, array->name, describe(array, used));
                used += lks_array_bytes(array);
            }
        }
    }
    const char *text = lks_json_line(pool, header);
    json_decref(header);
    if (!text)
        return NULL;
    const int64_t padded = lks_round_up((int64_t)strlen(text), 8);
    (void)fwrite(&padded, sizeof padded, 1, file);
    (void)fprintf(file, "%-*s", (int)padded, text);
    for (uint64_t size = 8; size > 0; size /= 2) {
        for (size_t i = 0; i < arrays->list.count; i++) {
            if (lks_type_bytes(arrays->list.at[i]->type) == size)
                (void)fwrite(arrays->list.at[i]->data, 1, lks_array_bytes(arrays->list.at[i]),
                             file);
        }
    }
    return text;
}

/* An export has thousands of these files, so they are not synchronised one by one. */
lks_status lks_arrays_write(lks_pool *pool, const lks_arrays *arrays, const char *path,
                            lks_error *error)
{
    FILE *file = fopen(path, "wb");
    if (!file)
        return lks_error_errno(error, "cannot write %s", path), LKS_IO_ERROR;
    const char *text = arrays->document ? lks_json_line(pool, arrays->document)
                                        : write_tensors(pool, arrays, file);
    if (text && arrays->document)
        (void)fprintf(file, "%s\n", text);
    const bool failed = ferror(file);
    if (fclose(file) != 0 || failed)
        return lks_error_errno(error, "cannot write %s", path), LKS_IO_ERROR;
    return text ? LKS_OK : lks_fail_memory(error);
}

static void read_tensor(lks_pool *pool, lks_arrays *arrays, const char *name, const json_t *entry,
                        lks_bytes data)
{
    const lks_type type =
        (lks_type)(LKS_F32 + lks_field_choice(pool->fault, entry, "dtype", "F32|BF16|I32|I64|U8"));
    lks_shape shape = {0};
    shape.rank =
        lks_field_counts(pool->fault, json_object_get(entry, "shape"), shape.extent, LKS_MAX_RANK);
    int64_t range[2] = {0, -1};
    (void)lks_field_counts(pool->fault, json_object_get(entry, "data_offsets"), range, 2);
    const int64_t count = lks_element_count(shape.extent, shape.rank);
    if (range[1] - range[0] != count * (int64_t)lks_type_bytes(type) ||
        range[1] > (int64_t)data.count)
        lks_fault_set(pool->fault, LKS_BAD_INPUT,
                      "its data_offsets do not fit its shape, or the file is cut short");
    lks_array *array = lks_array_add(pool, arrays, type, shape, "%s", name);
    if (array)
        memcpy(array->data, data.at + range[0], lks_array_bytes(array));
    else
        lks_error_prefix(&pool->fault->error, "%s", name);
}

static lks_status read_tensors(lks_pool *pool, lks_arrays *arrays, lks_bytes file, lks_error *error)
{
    uint64_t header_bytes = UINT64_MAX;
    if (file.count >= 8)
        memcpy(&header_bytes, file.at, 8);
    if (file.count < 8 || header_bytes > file.count - 8)
        return lks_fail(error, LKS_BAD_INPUT, "it is not a safetensors file, or is cut short");
    if (header_bytes > LKS_JSON_LIMIT)
        return lks_fail(error, LKS_BAD_INPUT, "its header is over the limit of %d MiB",
                        (int)(LKS_JSON_LIMIT >> 20));
    json_t *header = NULL;
    LKS_TRY(lks_json_parse((lks_bytes){file.at + 8, header_bytes}, 1, 0, &header, error));
    const lks_bytes data = {file.at + 8 + header_bytes, file.count - 8 - header_bytes};
    for (void *at = json_object_iter(header); at && pool->fault->status == LKS_OK;
         at = json_object_iter_next(header, at)) {
        if (strcmp(json_object_iter_key(at), "__metadata__") != 0)
            read_tensor(pool, arrays, json_object_iter_key(at), json_object_iter_value(at), data);
    }
    json_decref(header);
    return lks_fault_report(pool->fault, error);
}

lks_status lks_arrays_read(lks_pool *pool, lks_arrays *arrays, const char *path, lks_error *error)
{
    if (lks_path_ends_with(path, ".json"))
        return lks_json_read(path, &arrays->document, error);
    lks_bytes file;
    LKS_TRY(lks_file_load(pool, path, MOST_FILE_BYTES, &file, error));
    const lks_status status = read_tensors(pool, arrays, file, error);
    if (status != LKS_OK)
        lks_error_prefix(error, "%s", path);
    return status;
}
