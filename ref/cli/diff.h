/* What the parts of `lockstep diff` share. */
#ifndef LKS_CLI_DIFF_H
#define LKS_CLI_DIFF_H

#include <jansson.h>
#include <lockstep/port.h>

typedef struct lks_diff {
    const char *paths[2]; /* B's values are the expected ones */
    int within_tolerance;
    bool json;
    int64_t compared, differing;
    json_t *differences; /* the first few, each with its `tensor` and a `message` */
} lks_diff;

/* Counts a difference. */
void lks_diff_found(lks_diff *diff, const char *tensor, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* diff_traces.c. Returns an exit status, and has complained unless it is 0. */
int lks_diff_traces(lks_diff *diff);

#endif
