#include "allocation.h"
#include "program.h"
#include "tensor_files.h"
#include "testing.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define TIED LKS_SOURCE_DIR "/fixtures/models/tied/model.safetensors.index.json"

static lks_error error;
static lks_safetensors *tensors;

/* The header is written with ' for ". */
static const char *tensor_file(const char *name, const char *header, const void *data, size_t bytes)
{
    const uint64_t length = strlen(header);
    char *whole = malloc(8 + length + bytes);
    memcpy(whole, &length, 8);
    for (size_t i = 0; i < length; i++)
        whole[8 + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    memcpy(whole + 8 + length, data, bytes);
    const char *path = scratch_file(name, whole, 8 + length + bytes);
    free(whole);
    return path;
}

static float element(const char *name, int64_t index)
{
    float value = 0;
    const lks_stored_tensor *tensor = lks_safetensors_find(tensors, name);
    ck_assert_ptr_nonnull(tensor);
    ASSERT_OK(lks_safetensors_read(tensor, index, 1, &value, &error));
    return value;
}

/* DAT-1 */
START_TEST(each_float_type_is_read_from_an_unaligned_file)
{
    const char *header = "{'__metadata__':{'format':'pt'},"
                         "'s':{'dtype':'F32','shape':[],'data_offsets':[4,8]},"
                         "'b':{'dtype':'BF16','shape':[1,2],'data_offsets':[0,4]},"
                         "'e':{'dtype':'F32','shape':[0],'data_offsets':[4,4]},"
                         "'d':{'dtype':'F64','shape':[1],'data_offsets':[8,16]},"
                         "'i':{'dtype':'I8','shape':[1],'data_offsets':[16,17]}}";
    char odd[512];
    (void)snprintf(odd, sizeof odd, "%s%s", header, strlen(header) % 2 ? "" : " ");
    const char data[] = "\xc0\xbf\x01\x00"
                        "\x00\x00\x20\x41"
                        "\x9a\x99\x99\x99\x99\x99\xb9\x3f"
                        "\x07";
    ASSERT_OK(lks_safetensors_open(tensor_file("a", odd, data, 17), &tensors, &error));
    ck_assert(element("b", 0) == -1.5f && element("b", 1) == 0x1p-133f);
    ck_assert(element("s", 0) == 10.0f && element("d", 0) == 0.1f);
    ck_assert_uint_eq(lks_safetensors_count(tensors), 5);
    ck_assert(!lks_safetensors_at(tensors, 5) && !lks_safetensors_find(tensors, "x"));
    ck_assert_ptr_null(lks_safetensors_marked_file(tensors));
    const lks_stored_tensor *b = lks_safetensors_at(tensors, 0);
    ck_assert(strcmp(b->name, "b") == 0 && b->rank == 2 && b->shape[1] == 2 && b->elements == 2);
    float values[2];
    ASSERT_FAILS(lks_safetensors_read(lks_safetensors_find(tensors, "i"), 0, 1, values, &error),
                 LKS_BAD_INPUT, "i is I8");
    ASSERT_FAILS(lks_safetensors_read(b, 1, 2, values, &error), LKS_BAD_INPUT, "has 2 elements");
    ASSERT_FAILS(lks_safetensors_read(b, -1, 1, values, &error), LKS_BAD_INPUT, "from -1");
    ASSERT_FAILS(lks_safetensors_read(b, 0, -1, values, &error), LKS_BAD_INPUT, "so -1 cannot");
    ck_assert_int_eq(truncate(scratch_path("a"), 10), 0);
    ASSERT_FAILS(lks_safetensors_read(b, 0, 1, values, &error), LKS_IO_ERROR, "became shorter");
    lks_safetensors_close(tensors);
}
END_TEST

/* DAT-1 */
START_TEST(every_half_widens_exactly)
{
    static uint16_t halves[65536];
    static float values[65536];
    for (unsigned i = 0; i < 65536; i++)
        halves[i] = (uint16_t)i;
    ASSERT_OK(lks_safetensors_open(
        tensor_file("h", "{'h':{'dtype':'F16','shape':[65536],'data_offsets':[0,131072]}}", halves,
                    sizeof halves),
        &tensors, &error));
    ASSERT_OK(lks_safetensors_read(lks_safetensors_at(tensors, 0), 0, 65536, values, &error));
    for (int i = 0; i < 65536; i++) {
        const int exponent = i >> 10 & 31, fraction = i & 1023;
        double want = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        if (exponent == 31)
            want = fraction ? NAN : INFINITY;
        const bool same = isnan(want) ? isnan(values[i]) : fabsf(values[i]) == want;
        if (!same || !signbit(values[i]) != (i < 32768))
            ck_abort_msg("half %#x gave %a", i, values[i]);
    }
    lks_safetensors_close(tensors);
}
END_TEST

/* DAT-1: 2^32 + 2 elements, in a file that is nearly all a hole. */
START_TEST(offsets_pass_32_bits)
{
    const char *header =
        "{'w':{'dtype':'BF16','shape':[4294967298],'data_offsets':[0,8589934596]}}";
    const char *path = tensor_file("big", header, "", 0);
    const int file = open(path, O_WRONLY);
    ck_assert_int_eq(pwrite(file, "\x40\x40", 2, (off_t)(8 + strlen(header) + 8589934594)), 2);
    ck_assert_int_eq(close(file), 0);
    ASSERT_OK(lks_safetensors_open(path, &tensors, &error));
    ck_assert(element("w", 4294967297) == 3.0f && element("w", 1) == 0.0f);
    lks_safetensors_close(tensors);
}
END_TEST

/* DAT-2, DAT-11 */
START_TEST(malformed_files_are_named)
{
#define A(fields) "{'a':{" fields "}}"
#define F32 "'dtype':'F32',"
    static const struct {
        const char *header;
        size_t bytes;
        const char *message;
    } cases[] = {
        {A(F32 "'shape':[2],'data_offsets':[0,8]"), 7, "bad is truncated"},
        {A(F32 "'shape':[2],'data_offsets':[0,8]"), 9, "bad is damaged"},
        {A(F32 "'shape':[3],'data_offsets':[0,8]"), 8, "a has 8 bytes, which is not F32 [3]"},
        {A(F32 "'shape':[1],'data_offsets':[4,8]"), 8, "a does not start where"},
        {A(F32 "'shape':[4294967296,4294967296],'data_offsets':[0,0]"), 0, "2^48 elements"},
        {A(F32 "'shape':[1,1,1,1,1,1,1,1,1],'data_offsets':[0,4]"), 4, "at most 8 axes"},
        {A(F32 "'shape':[-1],'data_offsets':[0,4]"), 4, "a needs"},
        {A(F32 "'shape':['1'],'data_offsets':[0,4]"), 4, "a needs"},
        {A(F32 "'shape':[1],'data_offsets':[4,0]"), 4, "a needs"},
        {A(F32 "'shape':[1]"), 4, "a needs"},
        {A("'shape':[1],'data_offsets':[0,4]"), 4, "a needs a dtype"},
        {"{'a':{" F32 "'shape':[1],'data_offsets':[0,4]},'b':{" F32
         "'shape':[1],'data_offsets':[0,4]}}",
         4, "does not start where"},
        {"{'a':1,'a':2}", 0, "duplicate"},
        {"[]", 0, "damaged header: line 1: expected an object"},
        {"{'a'", 0, "not valid JSON"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *path = tensor_file("bad", cases[i].header, "123456789", cases[i].bytes);
        ASSERT_FAILS(lks_safetensors_open(path, &tensors, &error), LKS_BAD_INPUT, cases[i].message);
        ck_assert_ptr_null(tensors);
    }
}
END_TEST

/* DAT-11 */
START_TEST(other_files_are_told_apart)
{
    ck_assert_int_eq(symlink("nowhere", scratch_path("link")), 0);
    ck_assert_int_eq(mkfifo(scratch_path("pipe"), 0600), 0);
    ck_assert_int_eq(truncate(scratch_text("huge.json", ""), (64 << 20) + 1), 0);
    const char *const cases[][2] = {
        {scratch_text("empty", ""), "ends inside its header"},
        {scratch_file("cut", "\x20\0\0\0\0\0\0\0{", 9), "ends inside its header"},
        {scratch_text("lfs", "version 1\noid sha256:0\n"), "git lfs pull"},
        {scratch_text("page", "<!DOCTYPE html>"), "not a safetensors file"},
        {scratch_path("absent"), "No such file"},
        {scratch_path("link"), "a broken link"},
        {scratch_path("pipe"), "a pipe or a device"},
        {scratch_path(""), "a folder"},
        {scratch_path("huge.json"), "64 MiB"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        ASSERT_FAILS(lks_safetensors_open(cases[i][0], &tensors, &error), LKS_BAD_INPUT,
                     cases[i][1]);
}
END_TEST

static lks_status open_index(const char *map)
{
    char text[256];
    (void)snprintf(text, sizeof text, "\xef\xbb\xbf{\"weight_map\":\r\n%s}", map);
    return lks_safetensors_open(scratch_text("index.json", text), &tensors, &error);
}

/* DAT-3 */
START_TEST(the_index_decides)
{
    const char *both = "{'a':{'dtype':'F32','shape':[1],'data_offsets':[0,4]},"
                       "'b':{'dtype':'F32','shape':[1],'data_offsets':[4,8]}}";
    tensor_file("one", both, (float[]){1, 2}, 8);
    tensor_file("blob", both, (float[]){3, 4}, 8);
    ck_assert_int_eq(symlink("blob", scratch_path("deux é")), 0);
    ASSERT_OK(open_index("{\"b\":\"one\", \"a\":\"deux é\"}"));
    ck_assert(lks_safetensors_count(tensors) == 2 && element("a", 0) == 3 && element("b", 0) == 2);
    lks_safetensors_close(tensors);
    ASSERT_OK(open_index("{}"));
    ck_assert_ptr_null(lks_safetensors_find(tensors, "a"));
    lks_safetensors_close(tensors);
    ASSERT_FAILS(open_index("{\"a\":\"three\"}"), LKS_BAD_INPUT, "three: No such file");
    ASSERT_FAILS(open_index("{\"c\":\"one\"}"), LKS_BAD_INPUT, "c in one, which does not hold it");
    ASSERT_FAILS(open_index("{\"a\":\"../one\"}"), LKS_BAD_INPUT, "not in a file beside it");
    ASSERT_FAILS(open_index("{\"a\":1}"), LKS_BAD_INPUT, "not in a file beside it");
    ASSERT_FAILS(open_index("null"), LKS_BAD_INPUT, "no weight_map");
    ASSERT_FAILS(open_index("{,"), LKS_BAD_INPUT, "index.json: line 2");
}
END_TEST

static const lks_stored_tensor pair[] = {{.name = "z\"é", .rank = 2, .shape = {2, 200}},
                                         {.name = "a", .rank = 0}};

static lks_status write_pair(void *path, lks_error *cause)
{
    float values[401];
    for (int i = 0; i < 401; i++)
        values[i] = (float)i;
    lks_safetensors_writer *writer = NULL;
    lks_status status = lks_safetensors_create(path, pair, 2, &writer, cause);
    if (status == LKS_OK)
        status = lks_safetensors_write(writer, values, 3, cause);
    if (status == LKS_OK)
        status = lks_safetensors_write(writer, values + 3, 398, cause);
    if (status == LKS_OK)
        status = lks_safetensors_commit(writer, cause);
    lks_safetensors_writer_free(writer);
    return status;
}

/* DAT-4 */
START_TEST(a_written_file_reads_back)
{
    scratch_text("out.0.partial", "another writer's");
    fail_each_allocation(write_pair, (void *)scratch_path("out"));
    ASSERT_OK(lks_safetensors_open(scratch_path("out"), &tensors, &error));
    ck_assert(element("z\"é", 399) == 399 && element("a", 0) == 400);
    ck_assert_uint_eq((lks_safetensors_marked_file(tensors)->bytes - 401 * 4) % 8, 0);
    ck_assert_str_eq(run_shell("ls; cat *.partial").out, "out\nout.0.partial\nanother writer's");
    lks_safetensors_close(tensors);
}
END_TEST

/* DAT-4 */
START_TEST(a_failed_write_leaves_the_old_file)
{
    const char *path = scratch_text("out", "old");
    lks_safetensors_writer *writer = NULL;
    const float values[402] = {0};
    ASSERT_OK(lks_safetensors_create(path, pair, 2, &writer, &error));
    ASSERT_FAILS(lks_safetensors_write(writer, values, 402, &error), LKS_BAD_INPUT, "room for 401");
    ASSERT_FAILS(lks_safetensors_write(writer, values, -1, &error), LKS_BAD_INPUT, "not -1");
    ASSERT_OK(lks_safetensors_write(writer, values, 400, &error));
    ASSERT_FAILS(lks_safetensors_commit(writer, &error), LKS_BAD_INPUT, "lacks 1");
    lks_safetensors_writer_free(writer);

    struct rlimit usual;
    ck_assert(getrlimit(RLIMIT_FSIZE, &usual) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    (void)setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    const lks_status status = write_pair((void *)path, &error);
    (void)setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert(status == LKS_IO_ERROR && strstr(error.message, "out: File too large"));
    ck_assert_str_eq(run_shell("ls; cat out").out, "out\nold");

    ASSERT_FAILS(write_pair((void *)scratch_path("no/out"), &error), LKS_IO_ERROR, "No such file");
    ASSERT_FAILS(write_pair((void *)scratch_path(""), &error), LKS_BAD_INPUT, "not a regular file");
    ASSERT_FAILS(lks_folder_sync(path, &error), LKS_IO_ERROR, "cannot flush");
}
END_TEST

START_TEST(impossible_listings_are_refused)
{
    const lks_stored_tensor lists[][2] = {{{.name = "a"}, {.name = "a"}},
                                          {{.name = "a", .rank = 9}},
                                          {{.name = "a", .rank = 1, .shape = {-1}}},
                                          {{.name = "\xff"}}};
    const char *const messages[] = {"listed twice", "impossible", "impossible", "not UTF-8"};
    lks_safetensors_writer *writer = NULL;
    for (size_t i = 0; i < 4; i++)
        ASSERT_FAILS(lks_safetensors_create(scratch_path("out"), lists[i], 2, &writer, &error),
                     LKS_BAD_INPUT, messages[i]);
}
END_TEST

static lks_status open_tied(void *context, lks_error *cause)
{
    lks_safetensors *opened = NULL;
    const lks_status status = lks_safetensors_open(TIED, &opened, cause);
    if (status == LKS_OK)
        *(size_t *)context = lks_safetensors_count(opened);
    lks_safetensors_close(opened);
    return status;
}

START_TEST(opening_survives_failed_allocations)
{
    size_t count = 0;
    fail_each_allocation(open_tied, &count);
    ck_assert_uint_eq(count, 9 * 9 + 2);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_float_type_is_read_from_an_unaligned_file);
    tcase_add_test(tests, every_half_widens_exactly);
    tcase_add_test(tests, offsets_pass_32_bits);
    tcase_add_test(tests, malformed_files_are_named);
    tcase_add_test(tests, other_files_are_told_apart);
    tcase_add_test(tests, the_index_decides);
    tcase_add_test(tests, a_written_file_reads_back);
    tcase_add_test(tests, a_failed_write_leaves_the_old_file);
    tcase_add_test(tests, impossible_listings_are_refused);
    tcase_add_test(tests, opening_survives_failed_allocations);
}
