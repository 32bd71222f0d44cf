/* Data as JSON rows: labels, masks and packed documents. */
#include "datasets.h"
#include "program.h"

#include <stdio.h>
#include <unistd.h>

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

/* DAT-8, DAT-9, DAT-33, DAT-34, DAT-36 */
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
        {IDS "\"assistant_masks\": [1, 1]}", "assistant_masks must be a list as long"},
        {IDS "\"completion_mask\": [1, 0.5, 1]}", "completion_mask[1] is 0.5, not 0 or 1"},
        {IDS "\"position_ids\": [0, 1]}", "position_ids must be a list as long"},
        {IDS "\"position_ids\": [0, -1, 0]}", "position_ids[1] is -1"},
        {IDS "\"position_ids\": [0, null, 0]}", "position_ids[1] is null"},
        {IDS "\"position_ids\": [2, 3, 0]}", "position_ids[1] is 3, not a position within"},
        {IDS "\"position_ids\": [0, 1, 4]}", "position_ids[2] is 4"},
        {IDS "\"position_ids\": [0, 1, 0], \"seq_lengths\": [1, 2]}", "seq_lengths makes it 0"},
        {IDS "\"seq_lengths\": [1, 1]}", "add up to the row's 3 tokens, not [1"},
        {IDS "\"seq_lengths\": [4, -1]}", "add up"},
        {IDS "\"seq_lengths\": [-1, 4]}", "add up"},
        {IDS "\"seq_lengths\": [3, \"0\"]}", "add up"},
        {IDS "\"seq_lengths\": 3}", "add up"},
        {IDS "\"shift_labels\": [2, 3, -100]}", "line 3: shift_labels would change the result"},
        {IDS "\"cu_seq_lens_q\": [0, 1, 3]}", "cu_seq_lens_q would change"},
        {IDS "\"images\": [\"a.png\"]}", "images would change"},
        {IDS "\"label\": [1, 2, 3]}", "name it labels"},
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

/* ---- Masks and documents ---- */

/* DAT-33, DAT-36 */
START_TEST(masks_take_labels_away)
{
#define FOUR "{\"input_ids\": [1, 2, 3, 4], "
    ASSERT_OK(open_data(
        scratch_text("a.jsonl", FOUR
                     "\"assistant_masks\": [0, 0, 1, 1], \"label\": 7, \"images\": null}\n" FOUR
                     "\"completion_mask\": [true, true, false, true]}\n" FOUR
                     "\"completion_mask\": [0, 0, 1, 1], \"assistant_masks\": [1, 1, 1, 0]}\n" FOUR
                     "\"labels\": [9, 9, -100, 9], \"assistant_masks\": [1, 0, 1, 1]}\n" FOUR
                     "\"attention_mask\": [0, 1, 1, 1], \"assistant_masks\": [1, 1, 0, 1]}\n" FOUR
                     "\"assistant_masks\": [1, 0, 0, 0]}")));
    ck_assert_str_eq(shown(0, 5), "3: 1>-100 2>3 3>4 | 1>2 2>-100 3>4 | 1>-100 2>3 3>-100 | "
                                  "1>-100 2>-100 3>9 | 2>-100 3>4");
    ck_assert_int_eq(lks_dataset_unlabelled(dataset), 1);
}
END_TEST

/* DAT-10, DAT-34. The digest is that of -3, 1, 2, 3, 2, -100, 4, 0, 1, 0, then -2, 1, 2, 2, 3. */
START_TEST(packed_rows_read_alike_in_each_spelling)
{
    const char *const rows[] = {
        FOUR "\"position_ids\": [0, 1, 0, 1]}",
        FOUR "\"seq_lengths\": [2, 2]}",
        FOUR "\"seq_lengths\": [0, 2, 0, 2, 0], \"labels\": [1, 2, 3, 4]}",
        FOUR "\"seq_lengths\": [2, 2], \"position_ids\": [0, 1, 0, 1]}",
        FOUR "\"position_ids\": [0, 1, 0, 1], \"labels\": [-100, 2, -100, 4]}",
        ("{\"input_ids\": [0, 1, 2, 3, 4], \"position_ids\": [1, 0, 1, 0, 1], "
         "\"attention_mask\": [0, 1, 1, 1, 1]}")};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        char text[256];
        (void)snprintf(text, sizeof text, "%s\n" ONE, rows[i]);
        ASSERT_OK(open_data(scratch_text("a.jsonl", text)));
        ck_assert_str_eq(shown(0, 2), "3: 1>2@0/0 2>-100@1/0 3>4@0/2 | 1>2@0/0 2>3@1/0");
        ck_assert_int_eq(lks_dataset_longest(dataset), 2);
        ck_assert_str_eq(lks_dataset_digest(dataset),
                         "096ded9c86c2f929a22d6f39708ea96116fd1f9348a1089c9db710333a83ec7b");
    }
}
END_TEST

/* DAT-34 */
START_TEST(a_document_starts_where_the_position_does_not_rise_by_one)
{
    ASSERT_OK(open_data(scratch_text("a.jsonl", FOUR
                                     "\"position_ids\": [0, 0, 2, 3]}\n" FOUR
                                     "\"position_ids\": [1, 1, 2, 0], \"labels\": [5, 6, 7, 8]}")));
    ck_assert_str_eq(shown(0, 2), "3: 1>-100@0/0 2>-100@0/1 3>4@2/2 | 1>6@1/0 2>7@1/1 3>8@2/1");
    /* One document is not packing, and leaves the digest as it is without the key. */
    ASSERT_OK(open_data(scratch_text("a.jsonl", IDS "\"position_ids\": [0, 1, 2]}\n" TWO)));
    ck_assert(!lks_dataset_is_packed(dataset));
    ck_assert_str_eq(lks_dataset_digest(dataset),
                     "851577589aab4e44009fcd2fd2c7b652f5ca84ac246502b063ba04046950acd9");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, rows_are_shifted_and_padded_to_one_length);
    tcase_add_test(tests, rows_read_alike_however_they_are_saved);
    tcase_add_test(tests, a_bad_row_is_refused_with_its_line);
    tcase_add_test(tests, long_lines_and_long_files_are_read);
    tcase_add_test(tests, an_endless_line_is_refused);
    tcase_add_test(tests, masks_take_labels_away);
    tcase_add_test(tests, packed_rows_read_alike_in_each_spelling);
    tcase_add_test(tests, a_document_starts_where_the_position_does_not_rise_by_one);
}
