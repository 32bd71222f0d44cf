/* All that train, eval and plan make and check before any rank starts.
 *
 * Functions here return an exit status, and have complained unless it is 0. */
#ifndef LKS_CLI_SETUP_H
#define LKS_CLI_SETUP_H

#include "options.h"
#include "processes.h"

#include <limits.h>
#include <lockstep/checkpoint.h>
#include <lockstep/dataset.h>
#include <lockstep/llama.h>
#include <lockstep/plan.h>
#include <stdio.h>

#define LKS_OR_EXIT(call)                                                                          \
    do {                                                                                           \
        const int exit_status = (call);                                                            \
        if (exit_status != LKS_EXIT_OK)                                                            \
            return exit_status;                                                                    \
    } while (0)

#define LKS_OR_FAIL(call)                                                                          \
    do {                                                                                           \
        const lks_status tried = (call);                                                           \
        if (tried != LKS_OK)                                                                       \
            return tried;                                                                          \
    } while (0)

/* Patterns split from the flags' values, which the job's config points into. */
typedef struct lks_patterns {
    char text[1 << 16];
    const char *at[4 * LKS_FLAG_MAX_VALUES];
    size_t used, count;
} lks_patterns;

typedef struct lks_setup {
    lks_options options;
    lks_patterns patterns;
    char pins[1 << 16];    /* every --pin, joined by commas */
    lks_training training; /* from the flags, or from the checkpoint that is resumed */
    bool one_pass;         /* an evaluation that ends with the data, on a short batch if need be */
    char data_path[PATH_MAX];
    lks_error error;
    lks_mpi *mpi;         /* NULL where the ranks are threads */
    int32_t cores_a_rank; /* with `mpi` */

    /* Notes wait here until the input is known to be good, so that a refusal stands alone. */
    FILE *notes;
    char *note_text;
    size_t note_bytes;

    lks_checkpoint *checkpoint;
    lks_llama_config config;
    lks_model *model;
    lks_dataset *dataset;
    lks_schedule *schedule;
    lks_job *job;
    lks_port *device_port, *reference, *fallback_layer, *shadow_layer, *validate_layer,
        *trace_layer;
    const lks_port *port; /* the outermost of those */
    lks_plan *plan;       /* for `plan`, and wherever there is a memory limit */
    lks_saver *saver;     /* in the process of rank 0 */
} lks_setup;

/* Parses and sets up the command, passes it to `run`, and frees everything. */
int lks_setup_and_run(lks_run_command command, int count, char *const *words,
                      int (*run)(lks_setup *setup));

/* Turns the result of a library call that was given `&setup->error` into an exit status. */
int lks_setup_check(const lks_setup *setup, lks_status status);
lks_log lks_setup_log(lks_setup *setup);
void lks_setup_note(lks_setup *setup, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The rows of every batch of the run. */
int64_t lks_setup_rows(const lks_setup *setup);

/* Splits values at the commas that are not inside brackets. */
int lks_patterns_split(lks_patterns *patterns, const char *const *values, size_t count,
                       lks_globs *globs);

/* training.c: the first fills in `training`, and the second fits it to the open data. */
int lks_training_from_flags(lks_setup *setup);
int lks_training_on_data(lks_setup *setup);
/* layout.c: makes the schedule and the job. */
int lks_layout_job(lks_setup *setup);
/* same_job.c: refuses a job on which the processes disagree. */
int lks_check_same_job(lks_setup *setup);
/* outputs.c: claims the folder to save in, and checks that the other outputs can be written. */
int lks_outputs_prepare(lks_setup *setup);
/* plan.c: the rank from `first` to before `end` with the highest peak, and the complaint about a
 * plan that exceeds the limit. */
int32_t lks_heaviest_rank(const lks_plan *plan, int32_t first, int32_t end);
int lks_plan_check_limit(const lks_setup *setup, int exit_status);

#endif
