#include "allocation.h"
#include "program.h"
#include "testing.h"

#include <lockstep/dataset.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static lks_error error;
static lks_dataset *dataset;
static lks_dataset_config config = {sizeof config, .positions = 3, .vocabulary = 128};

static lks_status open_data(const char *path)
{
    lks_dataset_close(dataset);
    return lks_dataset_open(path, &config, &dataset, &error);
}

/* A batch as "id>label id>label | ...", live positions only. */
static const char *shown(int64_t first, int64_t rows)
{
    static char text[1024];
    lks_batch *batch = NULL;
    ASSERT_OK(lks_dataset_read(dataset, first, rows, &batch, &error));
    ck_assert_str_eq(batch->inputs[0].name, LKS_INPUT_IDS);
    ck_assert_str_eq(batch->inputs[1].name, LKS_LABELS);
    const int32_t *ids = batch->inputs[0].data, *labels = batch->inputs[1].data;
    char *at = text + sprintf(text, "%d:", (int)batch->positions);
    for (int64_t i = 0; i < batch->rows * batch->positions; i++) {
        if (i > 0 && i % batch->positions == 0)
            at += sprintf(at, " |");
        if (!batch->lengths || i % batch->positions < batch->lengths[i / batch->positions])
            at += sprintf(at, " %d>%d", ids[i], labels[i]);
        else
            ck_assert(ids[i] == 0 && labels[i] == LKS_IGNORED_LABEL);
    }
    lks_dataset_batch_free(batch);
    return text;
}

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
    ASSERT_FAILS(open_data(scratch_text("a.bin", "bare")), LKS_BAD_INPUT, "numpy.fromfile");
    ASSERT_FAILS(open_data(scratch_text("a", "\x1f\x8b\x08 and more")), LKS_BAD_INPUT, "gzip");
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

/* DAT-8 */
START_TEST(rows_are_shifted_and_padded_to_one_length)
{
    ASSERT_OK(open_data(scratch_text(
        "a.jsonl", "{\"input_ids\": [1, 2, 3, 4], \"labels\": [-100, -100, 9, 8]}\n"
                   "{\"input_ids\": [5, 6.0], \"labels\": null, \"id\": 99999999999999999999}\n"
                   "{\"input_ids\": [0, 7, 8, 9, 0], \"attention_mask\": [0, 1, true, 1, false]}\n"
                   "{\"input_ids\": [3]}\n{\"input_ids\": []}")));
    ck_assert(lks_dataset_sequences(dataset) == 5 && lks_dataset_longest(dataset) == 3);
    ck_assert_str_eq(shown(1, 2), "3: 5>6 | 7>8 8>9");
    ck_assert_str_eq(shown(3, 3), "3: 3>-100 | 0>-100 | 1>-100 2>9 3>8");
}
END_TEST

/* DAT-8, DAT-10. The digest is that of the integers -2, 1, 2, 2, 3, -1, 4, 5. */
START_TEST(rows_read_alike_however_they_are_saved)
{
#define ONE "{\"input_ids\":[1,2,3]}"
#define TWO "{\"labels\": [0, 5], \"input_ids\": [4, 0]}"
    const char *const files[][2] = {
        {"a.jsonl", ONE "\n" TWO "\n"},
        {"A.JSONL", "\xef\xbb\xbf" ONE "\r\n\r\n \t\r\n" TWO "\r\n\r\n"},
        {"a.ndjson", "\xef\xbb\xbf\r" ONE "\r" TWO},
        {"a.json", ONE "\n\xef\xbb\xbf" TWO},
        {"rows", "\n " ONE " \n" TWO}};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        ASSERT_OK(open_data(scratch_text(files[i][0], files[i][1])));
        ck_assert_str_eq(shown(0, 2), "3: 1>2 2>3 | 4>5");
        ck_assert_str_eq(lks_dataset_digest(dataset),
                         "851577589aab4e44009fcd2fd2c7b652f5ca84ac246502b063ba04046950acd9");
    }
    scratch_text("rows", "\n " ONE " \n{\"input_ids\": [4, 0, 1, 2]}                   ");
    lks_batch *batch = NULL;
    ASSERT_FAILS(lks_dataset_read(dataset, 1, 1, &batch, &error), LKS_IO_ERROR, "changed");
}
END_TEST

/* DAT-8, DAT-9 */
START_TEST(a_bad_row_is_refused_with_its_line)
{
#define IDS "{\"input_ids\": [1, 2, 3], "
    const char *const rows[][2] = {
        {"{\"input_ids\": [1, 2, 3, 4, 5]}", "line 3: the row has 5 tokens"},
        {"{\"input_ids\": [1, 128]}", "line 3: input_ids[1] is 128, not"},
        {"{\"input_ids\": [-100, 1]}", "input_ids[0] is -100"},
        {"{\"input_ids\": [1.5]}", "input_ids[0] is 1.5"},
        {"{\"input_ids\": [1e300]}", "input_ids[0] is 1e300"},
        {"{\"input_ids\": [[1, 2]]}", "input_ids[0] is ["},
        {"{\"input_ids\": \"1 2\"}", "must be a list"},
        {IDS "\"labels\": [1, -1, 2]}", "labels[1] is -1"},
        {IDS "\"labels\": [1, 2]}", "as long as input_ids (3)"},
        {IDS "\"labels\": 1}", "as long as input_ids"},
        {IDS "\"attention_mask\": [1]}", "attention_mask must be a list"},
        {IDS "\"attention_mask\": [1, 0, 1]}", "one run of 1s"},
        {IDS "\"attention_mask\": [1, 2, 2]}", "one run of 1s"},
        {IDS "\"attention_mask\": [1, 1, null]}", "one run of 1s"},
        {"{\"text\": \"hello\"}", "./run tokenize --model MODEL"},
        {"[1, 2]", "line 3: expected an object"},
        {IDS, "line 3, column"}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        char text[256];
        (void)snprintf(text, sizeof text, ONE "\r\n\r\n%s\r\n" ONE, rows[i][0]);
        ASSERT_FAILS(open_data(scratch_text("a.jsonl", text)), LKS_BAD_INPUT, rows[i][1]);
    }
    ASSERT_FAILS(open_data(scratch_text("a.jsonl", "\n\n")), LKS_BAD_INPUT, "no rows");
    ASSERT_FAILS(open_data(scratch_file("a.jsonl", "\xff\xfe{\0", 4)), LKS_BAD_INPUT, "UTF-16");
    ASSERT_FAILS(open_data(scratch_file("a.jsonl", "\xfe\xff\0{", 4)), LKS_BAD_INPUT, "UTF-16");
}
END_TEST

/* DAT-8. Lines are counted right wherever the reader's window ends, even inside a CRLF. */
START_TEST(long_lines_and_long_files_are_read)
{
    static char text[200000];
    for (int width = 65530; width < 65540; width++) {
        (void)sprintf(text, "%*s\r\n%70000s\r\n{}", width, ONE, TWO);
        ASSERT_FAILS(open_data(scratch_text("a.jsonl", text)), LKS_BAD_INPUT, "line 3: the row");
        text[strlen(text) - 2] = '\0';
        ASSERT_OK(open_data(scratch_text("a.jsonl", text)));
        ck_assert_str_eq(shown(0, 2), "3: 1>2 2>3 | 4>5");
    }
}
END_TEST

/* DAT-11 */
START_TEST(an_endless_line_is_refused)
{
    ck_assert_int_eq(truncate(scratch_text("a.jsonl", ONE "\n"), 1LL << 32), 0);
    ASSERT_FAILS(open_data(scratch_path("a.jsonl")), LKS_BAD_INPUT, "line 2 is over the limit");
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
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_stream_format_gives_the_same_sequences);
    tcase_add_test(tests, a_sequence_needs_the_token_after_it);
    tcase_add_test(tests, a_token_outside_the_vocabulary_is_refused_with_its_place);
    tcase_add_test(tests, malformed_streams_are_named);
    tcase_add_test(tests, text_is_not_bytes_to_a_model_with_a_tokenizer);
    tcase_add_test(tests, rows_are_shifted_and_padded_to_one_length);
    tcase_add_test(tests, rows_read_alike_however_they_are_saved);
    tcase_add_test(tests, a_bad_row_is_refused_with_its_line);
    tcase_add_test(tests, long_lines_and_long_files_are_read);
    tcase_add_test(tests, an_endless_line_is_refused);
    tcase_add_test(tests, reading_survives_failed_allocations);
}
