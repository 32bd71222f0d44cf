/* Datasets: a file of text, token ids or .jsonl rows, read as batches (spec/data.md). */
#ifndef LOCKSTEP_DATASET_H
#define LOCKSTEP_DATASET_H

#include <lockstep/batch.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lks_dataset_config {
    size_t size;
    int64_t positions;  /* of a sequence; the most that a .jsonl row may have */
    int64_t vocabulary; /* tokens run from 0 to one less than this */
    /* The model's folder, if it has a tokenizer of its own. Text is then refused. */
    const char *tokenizer;
} lks_dataset_config;

/* Immutable, so threads may share it. */
typedef struct lks_dataset lks_dataset;

/* Checks every token of the file, and keeps none in memory. */
LKS_API lks_status lks_dataset_open(const char *path, const lks_dataset_config *config,
                                    lks_dataset **dataset, lks_error *error);
LKS_API void lks_dataset_close(lks_dataset *dataset);
/* At least 1. */
LKS_API int64_t lks_dataset_sequences(const lks_dataset *dataset);
/* The positions of the longest sequence. */
LKS_API int64_t lks_dataset_longest(const lks_dataset *dataset);
/* A SHA-256, in hex, of the tokens and labels, however the file spells them. */
LKS_API const char *lks_dataset_digest(const lks_dataset *dataset);

/* `rows` sequences from number `first` on, wrapping after the last, as the inputs LKS_INPUT_IDS and
 * LKS_LABELS, in that order. */
LKS_API lks_status lks_dataset_read(const lks_dataset *dataset, int64_t first, int64_t rows,
                                    lks_batch **batch, lks_error *error);
LKS_API void lks_dataset_batch_free(lks_batch *batch);

#ifdef __cplusplus
}
#endif
#endif
