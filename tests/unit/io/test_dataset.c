/* Streams of tokens in each format, corpora of many files, and reading batches. */
#include "allocation.h"
#include "datasets.h"
#include "program.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *npy(int version, const char *header, const void *data, size_t bytes)
{
    char file[512] = "\x93NUMPY";
    const size_t start = version == 1 ? 10 : 12;
    file[6] = (char)version;
    file[8] = (char)sprintf(file + start, "%s\n", header);
    memcpy(file + start + file[8], data, bytes);
    return scratch_file("tokens", file, start + (size_t)file[8] + bytes);
}

static const char *llmc(uint32_t magic, uint32_t version, uint32_t count, const void *data,
                        size_t bytes)
{
    uint32_t file[300] = {magic, version, count};
    memcpy(file + 256, data, bytes);
    return scratch_file("tokens", file, 1024 + bytes);
}

/* The tokens 1 to 8. The digest is that of numpy.arange(1, 9, dtype="<i4"). */
static void expect_one_to_eight(const char *path)
{
    ASSERT_OK(open_data(path));
    ck_assert(lks_dataset_sequences(dataset) == 2 && lks_dataset_longest(dataset) == 3);
    ck_assert_str_eq(shown(3, 3), "3: 4>5 5>6 6>7 | 1>2 2>3 3>4 | 4>5 5>6 6>7");
    ck_assert_str_eq(lks_dataset_digest(dataset),
                     "8b4b2444e57aed8c2d05a1293255da1b048c63224317d4666230760935fa4a18");
}

/* DAT-6, DAT-7, DAT-10 */
START_TEST(every_stream_format_gives_the_same_sequences)
{
    const char *bytes = "\1\2\3\4\5\6\7\10";
    expect_one_to_eight(scratch_text("le texte é.txt", bytes));
    expect_one_to_eight(llmc(20240520, 1, 8, (uint16_t[]){1, 2, 3, 4, 5, 6, 7, 8}, 16));
    expect_one_to_eight(llmc(20240801, 7, 8, (uint32_t[]){1, 2, 3, 4, 5, 6, 7, 8}, 32));
    expect_one_to_eight(
        npy(2, "{'descr': '|u1', 'fortran_order': False, 'shape': (2, 4)}", bytes, 8));
    expect_one_to_eight(
        npy(3, "{'descr': '|u1', 'fortran_order': True, 'shape': (1, 8)}", bytes, 8));
    for (int kind = 0; kind < 16; kind++) {
        const int width = 1 << (kind & 3), big = kind >> 3;
        char header[96], data[64] = {0};
        for (int i = 0; i < 8; i++)
            data[i * width + (big ? width - 1 : 0)] = bytes[i];
        (void)sprintf(header, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (8,), }",
                      "<>"[big], "iu"[kind >> 2 & 1], width);
        expect_one_to_eight(npy(1, header, data, 8 * (size_t)width));
    }
}
END_TEST

/* DAT-7 */
START_TEST(a_sequence_needs_the_token_after_it)
{
    ASSERT_FAILS(open_data(scratch_text("a", "abc")), LKS_BAD_INPUT, "has 3 tokens");
    ASSERT_OK(open_data(scratch_text("a", "{\r\nabc")));
    ck_assert_str_eq(shown(0, 2), "3: 123>13 13>10 10>97 | 123>13 13>10 10>97");
    lks_batch *batch = NULL;
    ASSERT_FAILS(lks_dataset_read(dataset, -1, 1, &batch, &error), LKS_BAD_INPUT, "no batch");
    ASSERT_FAILS(lks_dataset_read(dataset, 0, 0, &batch, &error), LKS_BAD_INPUT, "no batch");
    scratch_text("a", "");
    ASSERT_FAILS(lks_dataset_read(dataset, 0, 1, &batch, &error), LKS_IO_ERROR, "became shorter");
    config.positions = 0;
    ASSERT_FAILS(open_data(scratch_path("a")), LKS_BAD_INPUT, "positions and vocabulary");
    config = (lks_dataset_config){sizeof config, .positions = 1};
    ASSERT_FAILS(open_data(scratch_path("a")), LKS_BAD_INPUT, "positions and vocabulary");
    config.size = 0;
    ASSERT_FAILS(open_data(scratch_path("a")), LKS_BAD_INPUT, "size");
}
END_TEST

/* DAT-9 */
START_TEST(a_token_outside_the_vocabulary_is_refused_with_its_place)
{
    static char text[10000];
    memset(text, 'a', sizeof text);
    text[9999] = (char)128;
    ASSERT_FAILS(open_data(scratch_file("a", text, sizeof text)), LKS_BAD_INPUT,
                 "token 128 at byte 9999 is outside the model's vocabulary of 128");
    ASSERT_FAILS(
        open_data(npy(1, "{'descr': '<i2', 'shape': (4,)}", (int16_t[]){0, 1, -100, 2}, 8)),
        LKS_BAD_INPUT, "token -100 at index 2");
    ASSERT_FAILS(open_data(npy(1, "{'descr': '<u8', 'shape': (4,)}",
                               (uint64_t[]){0, 1, 2, (1ULL << 32) + 1}, 32)),
                 LKS_BAD_INPUT, "token 4294967297 at index 3");
}
END_TEST

/* DAT-6, DAT-11 */
START_TEST(malformed_streams_are_named)
{
    const char *const headers[][2] = {
        {"{'descr': '<f4', 'shape': (2,)}", "type <f4, not integers"},
        {"{'descr': '|O', 'shape': (2,)}", "type |O"},
        {"{'descr': '<i3', 'shape': (2,)}", "type <i3"},
        {"{'descr': '?i4', 'shape': (2,)}", "type ?i4"},
        {"{'descr': '|u1', 'shape': (9,)}", "truncated"},
        {"{'descr': '|u1', 'shape': (7,)}", "too long"},
        {"{'descr': '|u1', 'shape': (x,)}", "damaged"},
        {"{'descr': '|u1', 'shape': (99999999999, 99999999999)}", "damaged"},
        {"{'descr': '|u1'}", "damaged"},
        {"{'shape': (8,)}", "damaged"},
        {"{'descr': '|u1', 'fortran_order': True, 'shape': (2, 4)}", "Fortran"}};
    for (size_t i = 0; i < sizeof headers / sizeof *headers; i++)
        ASSERT_FAILS(open_data(npy(1, headers[i][0], "12345678", 8)), LKS_BAD_INPUT, headers[i][1]);
    ASSERT_FAILS(open_data(npy(4, "{}", "", 0)), LKS_BAD_INPUT, "numpy.save");
    ASSERT_FAILS(open_data(scratch_text("a.NPY", "plain text")), LKS_BAD_INPUT, "numpy.save");
    ASSERT_FAILS(open_data(scratch_text("a", "\x93NUMPY\2 \1\1\1\1")), LKS_BAD_INPUT, "64 KiB");
    ASSERT_FAILS(open_data(llmc(20240520, 1, 5, "12345678", 8)), LKS_BAD_INPUT, "truncated");
    ASSERT_FAILS(open_data(llmc(20240520, 2, 4, "12345678", 8)), LKS_BAD_INPUT, "llm.c header");
    ASSERT_FAILS(open_data(llmc(20240801, 1, 2, "12345678", 8)), LKS_BAD_INPUT, "llm.c header");
    ASSERT_FAILS(open_data(scratch_text("a.bin", "bare")), LKS_BAD_INPUT, "--data-format");
    ASSERT_FAILS(open_data(scratch_path("absent")), LKS_BAD_INPUT, "No such file");
}
END_TEST

/* DAT-6 */
START_TEST(text_is_not_bytes_to_a_model_with_a_tokenizer)
{
    config.tokenizer = "my model's";
    ASSERT_FAILS(open_data(scratch_text("a.txt", "some text")), LKS_BAD_INPUT,
                 "`./run tokenize --model 'my model'\\''s' /");
    ck_assert_ptr_nonnull(strstr(error.message, "a.txt tokens.npy`"));
    expect_one_to_eight(npy(1, "{'descr': '|u1', 'shape': (8,)}", "\1\2\3\4\5\6\7\10", 8));
}
END_TEST

/* ---- Files with no header ---- */

static const uint16_t shorts[] = {1, 2, 3, 4, 5, 6, 7, 8};
static const uint32_t ints[] = {1, 2, 3, 4, 5, 6, 7, 8};
static const int64_t longs[] = {1, 2, 3, 4, 5, 6, 7, 8};

/* DAT-6, DAT-31 */
START_TEST(a_file_with_a_nul_is_not_text_unless_it_is_said_to_be)
{
    static char text[50000];
    memset(text, 'a', sizeof text - 1);
    const char *path = scratch_file("late", text, sizeof text);
    ASSERT_FAILS(open_data(path), LKS_BAD_INPUT, "late is not text: byte 49999 is NUL");
    config.tokenizer = "model";
    ASSERT_FAILS(open_data(scratch_file("a.jsonl.gz", "\x1f\x8b\x08\0more", 8)), LKS_BAD_INPUT,
                 "a.jsonl.gz is not text: byte 3 is NUL");
    config.format = "bytes";
    ASSERT_OK(open_data(path));
    ASSERT_OK(open_data(scratch_text("a.jsonl", ONE)));
    ck_assert_str_eq(shown(0, 1), "3: 123>34 34>105 105>110");
}
END_TEST

/* DAT-31 */
START_TEST(a_stated_format_reads_bare_tokens)
{
    ASSERT_FAILS(open_data(scratch_file("a.ds", shorts, 16)), LKS_BAD_INPUT, "--data-format");
    config.format = "UINT16";
    expect_one_to_eight(scratch_file("train.bin", shorts, 16));
    expect_one_to_eight(scratch_file("memmap.npy", shorts, 16));
    expect_one_to_eight(llmc(20240801, 7, 8, ints, 32));
    ASSERT_FAILS(open_data(scratch_file("odd", shorts, 15)), LKS_BAD_INPUT, "no whole number");
    ASSERT_OK(open_data(scratch_text("a.jsonl", ONE)));
    ck_assert_str_eq(shown(0, 1), "3: 1>2 2>3");
    config.format = "uint32";
    expect_one_to_eight(scratch_file("a", ints, 32));
    config.format = "int64";
    expect_one_to_eight(scratch_file("a", longs, 64));
    config.format = "int32";
    ASSERT_FAILS(open_data(scratch_file("a", (int32_t[]){1, -2}, 8)), LKS_BAD_INPUT, "token -2");
    config.format = "jsonl";
    ASSERT_FAILS(open_data(scratch_text("a", "{}")), LKS_BAD_INPUT, "no input_ids");
    config.format = "float";
    ASSERT_FAILS(open_data(scratch_path("a")), LKS_BAD_INPUT, "int64 or jsonl, not \"float\"");
}
END_TEST

/* Two sequences, of 5 and 3 tokens, that are a document each. */
typedef struct __attribute__((packed)) megatron_index {
    char magic[9];
    uint64_t version;
    uint8_t type;
    uint64_t sequences, documents;
    int32_t lengths[2];
    int64_t offsets[2], ends[3];
} megatron_index;

static megatron_index index_of(uint8_t type, int64_t width)
{
    return (megatron_index){"MMIDIDX", 1, type, 2, 3, {5, 3}, {0, 5 * width}, {0, 1, 2}};
}

static const char *megatron(megatron_index index, const void *tokens, size_t bytes)
{
    scratch_file("text_document.idx", &index, sizeof index);
    return scratch_file("text_document.bin", tokens, bytes);
}

/* DAT-30, DAT-32 */
START_TEST(megatron_files_are_read_by_their_index)
{
    expect_one_to_eight(megatron(index_of(8, 2), shorts, 16));
    expect_one_to_eight(megatron(index_of(5, 8), longs, 64));
    expect_one_to_eight(megatron(index_of(4, 4), ints, 32));
    expect_one_to_eight(scratch_path("text_document"));
    expect_one_to_eight(scratch_path("text_document.idx"));
    expect_one_to_eight(scratch_path("text_*"));
    ASSERT_FAILS(open_data(megatron(index_of(4, 4), ints, 28)), LKS_BAD_INPUT, "bin is truncated");
    ASSERT_FAILS(open_data(megatron(index_of(8, 2), ints, 32)), LKS_BAD_INPUT, "bin is too long");
    ASSERT_FAILS(open_data(megatron(index_of(2, 1), "\xff.......", 8)), LKS_BAD_INPUT, "token -1");
#define DAMAGED(field, value, text)                                                                \
    do {                                                                                           \
        megatron_index index = index_of(8, 2);                                                     \
        index.field = value;                                                                       \
        ASSERT_FAILS(open_data(megatron(index, shorts, 16)), LKS_BAD_INPUT, text);                 \
    } while (0)
    DAMAGED(version, 2, "not a Megatron index of version 1");
    DAMAGED(type, 7, "the type 7");
    DAMAGED(type, 9, "the type 9");
    DAMAGED(sequences, UINT64_MAX, "idx is truncated");
    DAMAGED(documents, 4, "idx is truncated");
    DAMAGED(sequences, 0, "the 0 tokens");
    DAMAGED(lengths[1], -1, "damaged");
    DAMAGED(offsets[1], -2, "damaged");
    DAMAGED(offsets[1], 11, "damaged");
    DAMAGED(offsets[1], INT64_MAX - 1, "damaged");
    scratch_text("text_document.idx", "MMID");
    ASSERT_FAILS(open_data(scratch_path("text_document")), LKS_BAD_INPUT, "not a Megatron index");
}
END_TEST

static const char *nanotron(const char *metadata, const void *tokens, size_t bytes)
{
    scratch_text("0_shuffled.ds.metadata", metadata);
    return scratch_file("0_shuffled.ds", tokens, bytes);
}

/* DAT-30, DAT-32 */
START_TEST(nanotron_files_are_read_by_their_metadata)
{
    expect_one_to_eight(nanotron("gpt2|2\n8\n8.00 T", shorts, 16));
    expect_one_to_eight(nanotron("gpt2\n8", shorts, 16));
    expect_one_to_eight(nanotron("Unknown Tokenizer|4|4\r\n8\r\n8.00 T", ints, 32));
    scratch_file("0_shuffled.ds.index", longs + 7, 8);
    scratch_text("0_shuffled.ds.loss", "\1\1\1\1\1\1\1\1");
    expect_one_to_eight(scratch_path(""));
    ASSERT_FAILS(open_data(nanotron("gpt2|4\n8", shorts, 16)), LKS_BAD_INPUT, "ds is truncated");
    const char *const bad[] = {"", "gpt2|2", "gpt2|3\n8", "gpt2\n-8", "a\n99999999999999999999"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        ASSERT_FAILS(open_data(nanotron(bad[i], shorts, 16)), LKS_BAD_INPUT, "TOKENIZER|2");
}
END_TEST

/* ---- Several files ---- */

static lks_status open_both(const char *first, const char *second)
{
    lks_dataset_close(dataset);
    return lks_dataset_open_paths((const char *[]){first, second}, 2, &config, &dataset, &error);
}

/* DAT-10, DAT-30 */
START_TEST(folders_and_globs_are_joined_in_order_of_name)
{
    ck_assert_int_eq(run_shell("mkdir -p 'd [1]/b' none && ln -s . none/loop").status, 0);
    scratch_text("d [1]/c.txt", "\6\7\10");
    scratch_text("d [1]/b/2", "\5");
    scratch_text("d [1]/b/10", "\3\4");
    scratch_text("d [1]/Z", "\1\2");
    scratch_text("d [1]/_SUCCESS", "");
    scratch_text("d [1]/.hidden", "\1");
    expect_one_to_eight(scratch_path("d [1]"));
    expect_one_to_eight(scratch_path("d*/*"));
    expect_one_to_eight(scratch_path("d [1]/"));
    ck_assert_str_eq(lks_dataset_file(dataset, 1), scratch_path("d [1]/b/10"));
    ck_assert_ptr_null(lks_dataset_file(dataset, 4));
    ASSERT_FAILS(open_data(scratch_path("d*/b")), LKS_BAD_INPUT, "after it, has 3 tokens");
    ASSERT_FAILS(open_data(scratch_path("*.npy")), LKS_BAD_INPUT, "*.npy matches no file");
    ASSERT_FAILS(open_data(scratch_path("none")), LKS_BAD_INPUT, "levels of symbolic links");
    ck_assert_int_eq(unlink(scratch_path("none/loop")), 0);
    ASSERT_FAILS(open_data(scratch_path("none")), LKS_BAD_INPUT, "none holds no file");
    ASSERT_FAILS(lks_dataset_open_paths(NULL, 0, &config, &dataset, &error), LKS_BAD_INPUT, "path");
}
END_TEST

/* DAT-30 */
START_TEST(only_like_files_are_joined)
{
    const char *rows = scratch_text("b.jsonl", ONE), *text = scratch_text("README", "\7\10\11");
    ASSERT_OK(open_both(scratch_text("c.jsonl", TWO), rows));
    ck_assert_str_eq(shown(0, 3), "3: 4>5 | 1>2 2>3 | 4>5");
    ASSERT_OK(open_both(scratch_text("empty.jsonl", ""), rows));
    ASSERT_FAILS(open_both(rows, text), LKS_BAD_INPUT, "b.jsonl holds rows and");
    ASSERT_FAILS(open_both(text, rows), LKS_BAD_INPUT, "README holds text and");
    const char *tokens = llmc(20240520, 1, 4, shorts, 8);
    ASSERT_OK(open_both(tokens, text));
    ck_assert_str_eq(shown(0, 2), "3: 1>2 2>3 3>4 | 4>7 7>8 8>9");
    ASSERT_OK(open_both(scratch_text("empty", ""), tokens));
    ck_assert_str_eq(shown(0, 1), "3: 1>2 2>3 3>4");
    ck_assert_int_eq(run_shell("mkdir d && cp README tokens d").status, 0);
    ASSERT_FAILS(open_data(scratch_path("d")), LKS_BAD_INPUT, "folder's files with a glob");
    ck_assert_int_eq(run_shell("rm d/*").status, 0);
    config.format = "uint16";
    scratch_file("d/a.bin", shorts, 6);
    scratch_file("d/b.bin", shorts + 3, 10);
    expect_one_to_eight(scratch_path("d"));
    scratch_text("d/prepare.py", "pass");
    ASSERT_FAILS(open_data(scratch_path("d")), LKS_BAD_INPUT, "prepare.py end differently");
}
END_TEST

/* DAT-30, DAT-35 */
START_TEST(a_corpus_may_have_more_files_than_the_process_may_open)
{
    for (int i = 1; i < 127; i++) {
        char name[16];
        (void)sprintf(name, "shard%03d", i);
        scratch_file(name, &(char){(char)i}, 1);
    }
    struct rlimit before;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &before), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, before.rlim_max}), 0);
    ASSERT_OK(open_data(scratch_path("shard*")));
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &before), 0);
    ck_assert_str_eq(shown(40, 2), "3: 121>122 122>123 123>124 | 1>2 2>3 3>4");
    lks_batch *batch = NULL;
    ck_assert_int_eq(unlink(scratch_path("shard122")), 0);
    ASSERT_FAILS(lks_dataset_read(dataset, 40, 1, &batch, &error), LKS_IO_ERROR, "shard122");
}
END_TEST

/* ---- Reading ---- */

/* DAT-7. A corpus of GPT-2's vocabulary, in sequences that cross the reader's pieces. */
START_TEST(a_list_of_long_sequences_is_read_in_its_order)
{
    static uint16_t tokens[100001];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++)
        tokens[i] = (uint16_t)(next_random(&seed) % 50257);
    config = (lks_dataset_config){sizeof config, .positions = 20000, .vocabulary = 50257,
                                  .format = "uint16"};
    ASSERT_OK(open_both(scratch_file("a", tokens, 2 * 32768UL),
                        scratch_file("b", tokens + 32768, sizeof tokens - 2 * 32768UL)));
    const int64_t list[] = {4, 1, 1, 0, 3, 2};
    lks_batch *batch = NULL;
    ASSERT_OK(lks_dataset_read_list(dataset, list, 6, &batch, &error));
    const int32_t *ids = batch->inputs[0].data, *labels = batch->inputs[1].data;
    int64_t wrong = 0;
    for (int64_t i = 0; i < 6 * 20000L; i++) {
        const uint16_t *token = &tokens[list[i / 20000] * 20000 + i % 20000];
        wrong += ids[i] != token[0] || labels[i] != token[1];
    }
    ck_assert_int_eq(wrong, 0);
    lks_dataset_batch_free(batch);
    for (int64_t bad = -1; bad <= 5; bad += 6)
        ASSERT_FAILS(lks_dataset_read_list(dataset, &bad, 1, &batch, &error), LKS_BAD_INPUT,
                     "among the dataset's 5");
    ASSERT_FAILS(lks_dataset_read_list(dataset, list, 0, &batch, &error), LKS_BAD_INPUT, "0 rows");
}
END_TEST

/* DAT-35 */
START_TEST(any_byte_that_is_rewritten_in_place_is_noticed)
{
    lks_batch *batch = NULL;
    for (int is_rows = 0; is_rows < 2; is_rows++) {
        char text[] = ONE;
        const char *name = is_rows ? "a.jsonl" : "a.txt";
        config.format = is_rows ? NULL : "bytes";
        ASSERT_OK(open_data(scratch_text(name, text)));
        for (size_t i = 0; text[i]; i++) {
            text[i] ^= 1;
            scratch_text(name, text);
            ASSERT_FAILS(lks_dataset_read(dataset, 0, 1, &batch, &error), LKS_IO_ERROR,
                         "has changed since the run checked it");
            text[i] ^= 1;
        }
        scratch_text(name, text);
        ck_assert_str_eq(shown(0, 1), is_rows ? "3: 1>2 2>3" : "3: 123>34 34>105 105>110");
    }
}
END_TEST

static lks_status read_a_batch(void *path, lks_error *cause)
{
    lks_dataset *opened = NULL;
    lks_batch *batch = NULL;
    lks_status status = lks_dataset_open(path, &config, &opened, cause);
    if (status == LKS_OK)
        status = lks_dataset_read(opened, 0, 2, &batch, cause);
    lks_dataset_batch_free(batch);
    lks_dataset_close(opened);
    return status;
}

START_TEST(reading_survives_failed_allocations)
{
    fail_each_allocation(read_a_batch, (void *)scratch_text("a.jsonl", ONE "\n" TWO));
    fail_each_allocation(read_a_batch, (void *)scratch_text("a.txt", "some text"));
    nanotron("gpt2|2\n8", shorts, 16);
    fail_each_allocation(read_a_batch, (void *)scratch_path("0_*"));
    megatron(index_of(8, 2), shorts, 16);
    fail_each_allocation(read_a_batch, (void *)scratch_path("text_document"));
    ck_assert_int_eq(run_shell("mkdir d && cp a.txt d").status, 0);
    fail_each_allocation(read_a_batch, (void *)scratch_path("d"));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_stream_format_gives_the_same_sequences);
    tcase_add_test(tests, a_sequence_needs_the_token_after_it);
    tcase_add_test(tests, a_token_outside_the_vocabulary_is_refused_with_its_place);
    tcase_add_test(tests, malformed_streams_are_named);
    tcase_add_test(tests, text_is_not_bytes_to_a_model_with_a_tokenizer);
    tcase_add_test(tests, a_file_with_a_nul_is_not_text_unless_it_is_said_to_be);
    tcase_add_test(tests, a_stated_format_reads_bare_tokens);
    tcase_add_test(tests, megatron_files_are_read_by_their_index);
    tcase_add_test(tests, nanotron_files_are_read_by_their_metadata);
    tcase_add_test(tests, folders_and_globs_are_joined_in_order_of_name);
    tcase_add_test(tests, only_like_files_are_joined);
    tcase_add_test(tests, a_corpus_may_have_more_files_than_the_process_may_open);
    tcase_add_test(tests, a_list_of_long_sequences_is_read_in_its_order);
    tcase_add_test(tests, any_byte_that_is_rewritten_in_place_is_noticed);
    tcase_add_test(tests, reading_survives_failed_allocations);
}
