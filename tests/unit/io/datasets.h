/* The one dataset that a test of data has open. */
#ifndef LKS_TEST_DATASETS_H
#define LKS_TEST_DATASETS_H

#include "testing.h"

#include <lockstep/dataset.h>
#include <stdio.h>

/* Two rows, which are shown as "3: 1>2 2>3 | 4>5". */
#define ONE "{\"input_ids\":[1,2,3]}"
#define TWO "{\"labels\": [0, 5], \"input_ids\": [4, 0]}"

static lks_error error;
static lks_dataset *dataset;
static lks_dataset_config config = {sizeof config, .positions = 3, .vocabulary = 128};

static inline lks_status open_data(const char *path)
{
    lks_dataset_close(dataset);
    return lks_dataset_open(path, &config, &dataset, &error);
}

/* A batch as "id>label id>label | ...", live positions only. Packed rows add
 * "@position_id/document_start". */
static inline const char *shown(int64_t first, int64_t rows)
{
    static char text[1024];
    lks_batch *batch = NULL;
    ASSERT_OK(lks_dataset_read(dataset, first, rows, &batch, &error));
    ck_assert_str_eq(batch->inputs[0].name, LKS_INPUT_IDS);
    ck_assert_str_eq(batch->inputs[1].name, LKS_LABELS);
    ck_assert_uint_eq(batch->input_count, lks_dataset_is_packed(dataset) ? 4 : 2);
    const int32_t *ids = batch->inputs[0].data, *labels = batch->inputs[1].data;
    char *at = text + sprintf(text, "%d:", (int)batch->positions);
    for (int64_t i = 0; i < batch->rows * batch->positions; i++) {
        if (i > 0 && i % batch->positions == 0)
            at += sprintf(at, " |");
        const bool live =
            !batch->lengths || i % batch->positions < batch->lengths[i / batch->positions];
        if (live)
            at += sprintf(at, " %d>%d", ids[i], labels[i]);
        else
            ck_assert(ids[i] == 0 && labels[i] == LKS_IGNORED_LABEL);
        for (size_t k = 2; k < batch->input_count; k++) {
            ck_assert_str_eq(batch->inputs[k].name,
                             k == 2 ? LKS_POSITION_IDS : LKS_DOCUMENT_STARTS);
            const int32_t value = ((const int32_t *)batch->inputs[k].data)[i];
            if (live)
                at += sprintf(at, "%c%d", k == 2 ? '@' : '/', value);
            else
                ck_assert_int_eq(value, 0);
        }
    }
    lks_dataset_batch_free(batch);
    return text;
}

#endif
