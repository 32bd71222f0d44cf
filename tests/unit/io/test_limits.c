/* Each limit of DAT-11, from both sides. Large files are holes, so at a limit on size the reader is
 * seen to get as far as their first zero. */
#include "program.h"
#include "testing.h"

#include <lockstep/dataset.h>
#include <lockstep/llama.h>
#include <lockstep/safetensors.h>
#include <stdio.h>
#include <unistd.h>

enum { JSON_BYTES = 64 << 20, DEPTH = 2048, NPY_BYTES = 1 << 16 };

static lks_error error;

static const char *resized(const char *path, int64_t bytes)
{
    ck_assert_int_eq(truncate(path, bytes), 0);
    return path;
}

static lks_status open_config(const char *path)
{
    return lks_llama_config_read(path, &(lks_llama_config){.size = sizeof(lks_llama_config)},
                                 &error);
}

static lks_status open_data(const char *path)
{
    const lks_dataset_config config = {sizeof config, .positions = 1, .vocabulary = 256};
    lks_dataset *dataset = NULL;
    const lks_status status = lks_dataset_open(path, &config, &dataset, &error);
    lks_dataset_close(dataset);
    return status;
}

static lks_status open_tensors(const char *header, uint64_t header_bytes, int64_t data_bytes)
{
    char file[2 * DEPTH + 256];
    memcpy(file, &header_bytes, 8);
    const size_t bytes = 8 + (size_t)snprintf(file + 8, sizeof file - 8, "%s", header);
    lks_safetensors *tensors = NULL;
    const lks_status status = lks_safetensors_open(
        resized(scratch_file("tensors", file, bytes), 8 + (int64_t)header_bytes + data_bytes),
        &tensors, &error);
    lks_safetensors_close(tensors);
    return status;
}

START_TEST(json_takes_64_mib)
{
    const char *path = scratch_text("config.json", "{");
    ASSERT_FAILS(open_config(resized(path, JSON_BYTES)), LKS_BAD_INPUT, "not valid JSON");
    ASSERT_FAILS(open_config(resized(path, JSON_BYTES + 1)), LKS_BAD_INPUT, "is 64 MiB");
    ASSERT_FAILS(open_tensors("{", JSON_BYTES, 0), LKS_BAD_INPUT, "not valid JSON");
    ASSERT_FAILS(open_tensors("{", JSON_BYTES + 1, 0), LKS_BAD_INPUT, "limit of 64 MiB");
    /* The dataset's tests have the far side. Looking for a line's end takes longer. */
    if (long_run())
        ASSERT_FAILS(open_data(resized(scratch_text("a.jsonl", "{"), JSON_BYTES)), LKS_BAD_INPUT,
                     "not valid JSON");
}
END_TEST

/* An object of `keys` and __metadata__, with lists inside that to `depth` levels in all. */
static const char *nested(const char *keys, size_t depth)
{
    static char text[2 * DEPTH + 128];
    char *at = text + sprintf(text, "{%s\"__metadata__\":", keys);
    memset(at, '[', depth - 1);
    memset(at + depth - 1, ']', depth - 1);
    memcpy(at + 2 * (depth - 1), "}", 2);
    return text;
}

START_TEST(json_nests_2048_deep)
{
    const char *model = "\"model_type\":\"llama\",", *row = "\"input_ids\":[1,2],";
    ASSERT_OK(open_config(scratch_text("config.json", nested(model, DEPTH))));
    ASSERT_FAILS(open_config(scratch_text("config.json", nested(model, DEPTH + 1))), LKS_BAD_INPUT,
                 "nested more than 2048 deep");
    ASSERT_OK(open_data(scratch_text("a.jsonl", nested(row, DEPTH))));
    ASSERT_FAILS(open_data(scratch_text("a.jsonl", nested(row, DEPTH + 1))), LKS_BAD_INPUT,
                 "nested more than 2048 deep");
    const char *header = nested("", DEPTH);
    ASSERT_OK(open_tensors(header, strlen(header), 0));
    header = nested("", DEPTH + 1);
    ASSERT_FAILS(open_tensors(header, strlen(header), 0), LKS_BAD_INPUT, "nested more than 2048");
}
END_TEST

static const char *npy_with_header_of(uint32_t bytes)
{
    static char file[NPY_BYTES + 16] = "\x93NUMPY\2";
    const uint32_t length = bytes - 12;
    memcpy(file + 8, &length, sizeof length);
    (void)sprintf(file + 12, "%-*sab", (int)length, "{'descr': '|u1', 'shape': (2,)}");
    return scratch_file("a.npy", file, bytes + 2);
}

START_TEST(a_npy_header_takes_64_kib)
{
    ASSERT_OK(open_data(npy_with_header_of(NPY_BYTES)));
    ASSERT_FAILS(open_data(npy_with_header_of(NPY_BYTES + 1)), LKS_BAD_INPUT, "limit of 64 KiB");
}
END_TEST

static lks_status open_tensor(const char *shape, int64_t claimed, int64_t present)
{
    char header[256];
    const int bytes =
        sprintf(header, "{\"a\":{\"dtype\":\"F16\",\"shape\":[%s],\"data_offsets\":[0,%lld]}}",
                shape, (long long)claimed);
    return open_tensors(header, (uint64_t)bytes, present);
}

START_TEST(a_tensor_has_8_axes_and_2_to_the_48_elements)
{
    ASSERT_OK(open_tensor("1,1,1,1,1,1,1,1", 2, 2));
    ASSERT_FAILS(open_tensor("1,1,1,1,1,1,1,1,1", 2, 2), LKS_BAD_INPUT, "at most 8 axes");
    ASSERT_FAILS(open_tensor("281474976710656", 2LL << 48, 0), LKS_BAD_INPUT, "is truncated");
    ASSERT_FAILS(open_tensor("281474976710657", (2LL << 48) + 2, 0), LKS_BAD_INPUT,
                 "2^48 elements");
}
END_TEST

START_TEST(a_model_has_1024_layers)
{
#define LAYERS(count) "{\"model_type\": \"llama\", \"num_hidden_layers\": " #count "}"
    ASSERT_OK(open_config(scratch_text("config.json", LAYERS(1024))));
    ASSERT_FAILS(open_config(scratch_text("config.json", LAYERS(1025))), LKS_BAD_INPUT,
                 "from 1 to 1024");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, json_takes_64_mib);
    tcase_add_test(tests, json_nests_2048_deep);
    tcase_add_test(tests, a_npy_header_takes_64_kib);
    tcase_add_test(tests, a_tensor_has_8_axes_and_2_to_the_48_elements);
    tcase_add_test(tests, a_model_has_1024_layers);
}
