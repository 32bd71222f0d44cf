/* A suite: the selected cases, a result for each case and profile, and the report on them. */
#ifndef LKS_CONFORM_SUITE_H
#define LKS_CONFORM_SUITE_H

#include "selection.h"

typedef struct lks_suite {
    lks_report report; /* first: callers hold a pointer to it */
    lks_conform_options options;
    struct lks_process_group *processes; /* while it runs over MPI */
    lks_fault fault;
    lks_pool pool;
    json_t *kept;             /* an array that owns the descriptions */
    const json_t *sections;   /* of suite.json */
    json_t *names;            /* an object with a key for each case so far */
    json_t *declaration;      /* results.json, or NULL */
    lks_spec spec;            /* of the results if they declare one, and else of the fixtures */
    lks_selection selection;  /* of the options */
    lks_selection exported;   /* as results.json gives it */
    int32_t dealt;            /* to the parts so far */
    bool partial;             /* whether one of those leaves out cases that would certify */
    LKS_LIST(lks_case) cases; /* one for each result */
    LKS_LIST(lks_case_result) results;
    LKS_LIST(lks_case_details) details;
    bool offered[2]; /* by lks_profile: both claimed and asked for */
    size_t reported; /* results before this one are final, and `progress` has had them */
    bool stopped;
} lks_suite;

/* Reads suite.json, unless there is a job. Free the suite with lks_report_free, even on failure. */
lks_status lks_suite_open(const lks_conform_options *options, lks_suite **loaded, lks_error *error);
/* Reads the cases that the options select. */
lks_status lks_suite_select(lks_suite *suite, lks_error *error);
/* What the results of a section start as. */
lks_case_result lks_suite_begin_section(lks_suite *suite, const char *section);
/* Adds a case in each profile that is selected. The description must be one of `kept`. */
lks_status lks_suite_add_case(lks_suite *suite, const json_t *description, lks_case_result blank,
                              lks_error *error);
/* The first case from `index` on that is still to run, or the count of all. */
size_t lks_suite_next(const lks_suite *suite, size_t index);
/* The profile that a result's case runs in. */
lks_profile lks_suite_profile(const lks_suite *suite, size_t index);
/* How long the case may take (CNF-25). */
uint32_t lks_suite_timeout_ms(const lks_suite *suite, int64_t cost);
/* Gives a case its verdict, and reports all the results that are final by then. */
void lks_suite_settle(lks_suite *suite, size_t index, lks_verdict verdict, const char *message,
                      double seconds);
/* Counts the results into the report. */
void lks_suite_tally(lks_suite *suite);

/* Where a result lies in a folder of results: "folder/exact/numerics/add/3x4.safetensors". Without
 * a folder, the path is relative. */
char *lks_suite_result_path(const lks_suite *suite, const char *folder, size_t index,
                            lks_pool *pool);
/* How replay commands start. */
const char *lks_suite_command(const lks_suite *suite);
/* Adds a sentence to what the report says that a pass proves. */
void lks_suite_remark(lks_suite *suite, const char *format, ...) LKS_PRINTF(2);

/* A copy in the suite's pool, with "?" for each byte that is not printable UTF-8 (CNF-21). */
const char *lks_suite_text(lks_suite *suite, const char *text);
double lks_suite_clock(void);

/* Reads results.json, before the cases: it says which of them count. */
lks_status lks_suite_read_declaration(lks_suite *suite, lks_error *error);

/* The bits of lks_feature that the port declares, or 0 if it fails to open. It is asked `here`, or
 * else in a forked process. */
lks_status lks_suite_ask_features(lks_suite *suite, bool here, uint64_t *features,
                                  lks_error *error);

/* The two ways in. */
lks_status lks_suite_run_port(lks_suite *suite, lks_error *error);
lks_status lks_suite_judge_results(lks_suite *suite, lks_error *error);

#endif
