/* A tensor file, or an index and its shards: read every tensor, write them and read them back
 * (DAT-1 to DAT-4). The folder's first file is the one that is opened. */
#include "harness.h"

#include <lockstep/safetensors.h>
#include <string.h>

/* A tensor that was accepted lies within the input, so it may be read whole. */
static float *values_of(lks_pool *pool, const lks_stored_tensor *tensor)
{
    lks_error error;
    float *values = LKS_NEW(pool, float, (size_t)tensor->elements);
    const int64_t half = tensor->elements / 2;
    FUZZ_MUST(lks_safetensors_read(tensor, 0, half, values, &error));
    FUZZ_MUST(lks_safetensors_read(tensor, half, tensor->elements - half, values + half, &error));
    FUZZ_REQUIRE(lks_safetensors_read(tensor, tensor->elements, 1, values, &error) ==
                 LKS_BAD_INPUT);
    return values;
}

static void check_listing(lks_pool *pool, const lks_safetensors *tensors, size_t input_bytes)
{
    lks_error error;
    for (size_t i = 0; i < lks_safetensors_count(tensors); i++) {
        const lks_stored_tensor *tensor = lks_safetensors_at(tensors, i);
        FUZZ_REQUIRE(i == 0 || strcmp(lks_safetensors_at(tensors, i - 1)->name, tensor->name) < 0);
        FUZZ_REQUIRE(lks_safetensors_find(tensors, tensor->name) == tensor);
        FUZZ_REQUIRE(tensor->bytes <= input_bytes && tensor->rank <= LKS_STORED_MAX_RANK);
        FUZZ_MUST(lks_safetensors_read_bytes(tensor, 0, tensor->bytes,
                                             lks_pool_take(pool, tensor->bytes, 1), &error));
        FUZZ_REQUIRE(tensor->readable ==
                     FUZZ_ACCEPTS(lks_safetensors_read(tensor, 0, 0, NULL, &error),
                                  FUZZ_AS(LKS_BAD_INPUT), tensor->path));
    }
}

static void check_copy(lks_pool *pool, const lks_safetensors *tensors)
{
    lks_error error;
    const fuzz_path path = fuzz_scratch("the copy");
    lks_stored_tensor *listed = LKS_NEW(pool, lks_stored_tensor, lks_safetensors_count(tensors));
    float **values = LKS_NEW(pool, float *, lks_safetensors_count(tensors));
    size_t count = 0;
    for (size_t i = 0; i < lks_safetensors_count(tensors); i++) {
        const lks_stored_tensor *tensor = lks_safetensors_at(tensors, i);
        if (tensor->readable) {
            values[count] = values_of(pool, tensor);
            listed[count++] = *tensor;
        }
    }
    lks_safetensors_writer *writer = NULL;
    FUZZ_MUST(lks_safetensors_create(path.text, listed, count, &writer, &error));
    for (size_t i = 0; i < count; i++)
        FUZZ_MUST(lks_safetensors_write(writer, values[i], listed[i].elements, &error));
    FUZZ_MUST(lks_safetensors_commit(writer, &error));
    lks_safetensors_writer_free(writer);
    lks_safetensors *copy = NULL;
    FUZZ_MUST(lks_safetensors_open(path.text, &copy, &error));
    FUZZ_REQUIRE(lks_safetensors_count(copy) == count);
    for (size_t i = 0; i < count; i++) {
        const lks_stored_tensor *again = lks_safetensors_at(copy, i);
        FUZZ_REQUIRE(strcmp(again->name, listed[i].name) == 0 && again->rank == listed[i].rank &&
                     memcmp(again->shape, listed[i].shape, sizeof again->shape) == 0);
        FUZZ_REQUIRE(memcmp((void *)values_of(pool, again), (void *)values[i], again->bytes) == 0);
    }
    lks_safetensors_close(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_folder folder = fuzz_unpack(data, size);
    fuzz_lay_out(&folder);
    lks_error error;
    lks_safetensors *tensors = NULL;
    if (!FUZZ_ACCEPTS(
            lks_safetensors_open(fuzz_scratch(folder.files[0].name).text, &tensors, &error),
            FUZZ_AS(LKS_BAD_INPUT), fuzz_scratch("").text)) {
        FUZZ_REQUIRE(!tensors);
        return 0;
    }
    lks_pool pool = {0};
    check_listing(&pool, tensors, size);
    check_copy(&pool, tensors);
    lks_pool_free(&pool);
    lks_safetensors_close(tensors);
    return 0;
}
