/* The conformance suite: running its cases on a port, exporting them, judging another program's
 * results, and reporting (spec/conformance.md). */
#ifndef LOCKSTEP_CONFORM_H
#define LOCKSTEP_CONFORM_H

#include <lockstep/engine.h>
#include <lockstep/job.h>
#include <lockstep/runtime.h>
#include <lockstep/version.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The layout of case files, and that of exports and results. */
#define LKS_FIXTURES_FORMAT 2
#define LKS_EXPORT_FORMAT 1

/* A case runs once in each of its profiles, or once in all if it involves no arithmetic. */
typedef enum lks_case_profile {
    LKS_CASE_EXACT = LKS_EXACT,
    LKS_CASE_FAST = LKS_FAST,
    LKS_CASE_ANY = 2,
    LKS_CASE_PROFILES = 3
} lks_case_profile;

typedef enum lks_verdict {
    LKS_NOT_RUN = 0, /* only listed, or after the failure that stopped the suite */
    LKS_PASSED = 1,
    LKS_WRONG = 2,
    LKS_SKIPPED = 3,
    LKS_FELL_BACK = 4,      /* right, but the reference did some of the work */
    LKS_NOT_APPLICABLE = 5, /* outside what was declared */
    LKS_VERDICTS = 6
} lks_verdict;

/* "exact", "fast" or "any"; "passed", "failed", "fell_back" and so on. */
LKS_API const char *lks_case_profile_name(lks_case_profile profile);
LKS_API const char *lks_verdict_name(lks_verdict verdict);

/* What became of a failure when it was replayed in a new process (CNF-27). */
typedef enum lks_recurrence {
    LKS_NOT_REPLAYED = 0,
    LKS_RECURS_ALONE = 1,
    LKS_RECURS_AFTER_OTHERS = 2,
    LKS_DID_NOT_RECUR = 3
} lks_recurrence;

/* One case in one profile. Its texts are valid UTF-8 without control characters, and never NULL. */
typedef struct lks_case_result {
    const char *name, *chapter, *section;
    const char *tests; /* "port" or "engine" */
    const char *rules; /* joined by ", ", the main one first */
    lks_case_profile profile;
    int32_t ranks;
    lks_verdict verdict;
    const char *message; /* why it did not pass */
    const char *replay;  /* a shell command that shows its failure again */
    double seconds;
} lks_case_result;

/* What version 1.1 adds to a result. */
typedef struct lks_case_details {
    int64_t cost;
    uint32_t timeout_ms; /* CNF-25 */
    lks_recurrence recurrence;
    bool too_large; /* for the device (CNF-26) */
} lks_case_details;

typedef struct lks_tally {
    const char *chapter; /* NULL in a tally over all chapters */
    lks_case_profile profile;
    size_t count[LKS_VERDICTS];
    bool conformant;
} lks_tally;

/* Only the library makes one, so it may grow at its end. */
typedef struct lks_report {
    const char *port, *device; /* as the port or the results name themselves */
    const char *proves;        /* sentences on what a pass means, and on its limits */
    const char *fell_back;     /* the operations that the reference ran, joined by ", " */
    const lks_case_result *results;
    size_t result_count;
    const lks_tally *chapters; /* one for each chapter and profile that has results */
    size_t chapter_count;
    lks_tally profiles[2]; /* by lks_profile; each includes the cases of any profile */
    lks_tally total;
    bool complete; /* no case was left out by `quick`, a filter, its cost or an early stop */
    double seconds;
    const char *spec;                /* the version that the cases were judged by (CNF-24) */
    const lks_case_details *details; /* one for each result */
    uint64_t features;               /* the bits of lks_feature that were declared */
    const char *declared_features, *absent_features; /* joined by ", ", or "none" */
    size_t too_large;                                /* how many results are */
    uint64_t refused_bytes; /* the least that a device could not hold, if any are */
} lks_report;

typedef struct lks_conform_options {
    size_t size;
    const char *fixtures; /* the folder that holds suite.json */
    bool quick;
    lks_globs filters; /* a case is selected if one matches its name or a folder of it */
    bool without_exact, without_fast;
    const char *port;            /* as for lks_port_open; NULL is "cpu" */
    const lks_port_table *table; /* or a port that is linked into the program */
    const char *const *settings; /* the port's "key=value" */
    size_t setting_count;
    const char *results; /* judge this folder, and run no port */
    int32_t max_ranks;   /* skip the cases that need more; 0 is no limit */
    uint32_t timeout_ms; /* of a case without a cost (CNF-25); 0 is a minute */
    bool stop_at_first_failure;
    bool in_process;     /* for debuggers: a crash or a hang is then the caller's too */
    const char *command; /* how replay commands start; NULL is "lockstep conform" */
    /* Called with each result as soon as it is known. */
    void (*progress)(void *context, const lks_case_result *result, size_t done, size_t total);
    void *context;
    /* Called before each case that runs in this process. */
    void (*starting)(void *context, const lks_case_result *result);
    /* The same two calls, with the details. */
    void (*detailed_progress)(void *context, const lks_case_result *result,
                              const lks_case_details *details, size_t done, size_t total);
    void (*detailed_starting)(void *context, const lks_case_result *result,
                              const lks_case_details *details);
    int64_t max_cost; /* leave out the cases that cost more; 0 is no limit */
    int64_t min_cost; /* and those that cost less */
    /* The selected cases are dealt in turn to `parts` parts, and only `part`, from 0, is taken. */
    int32_t part, parts;
    const char *spec; /* an earlier version to take the cases and tolerances of, such as "1.0" */
    /* The command that repeats this whole run, for a failure that needs it. May be NULL. */
    const char *whole_command;
    uint64_t features; /* an export also has the cases of these bits of lks_feature */
    /* With a job, its distinct launches and messages are the cases, and no fixtures are read
     * (CNF-31). As in a plan, the batch needs no data. */
    const lks_job *job;
    const lks_batch *batch;
    const lks_adamw *adamw;
    int32_t workers; /* processes that run sections side by side, up to 16 (CNF-57); 0 is one */
    /* If set, a run in this process, or on rank 0, forks one that outlives it. Should the job
     * end in a case, it makes this call with the report so far, and exits (PORT-62). */
    void (*abandoned)(void *context, const lks_report *report);
    int32_t threads; /* that the port gets for each rank (CNF-54); 0 is two */
    uint64_t offset; /* of the kernel cases that state none, up to 2^40 bytes (CNF-79) */
} lks_conform_options;

/* LKS_OK means that there is a report, whatever its verdict. Unless `in_process` is set the port is
 * opened only in forked processes, so the caller must not have used its device already. */
LKS_API lks_status lks_conform_run(const lks_conform_options *options, lks_report **report,
                                   lks_error *error);
/* Every process calls this, and gets the same verdicts. A case's ranks are the first processes. The
 * port runs in them as under `in_process`, with no time-out. */
LKS_API lks_status lks_conform_run_mpi(lks_mpi *mpi, const lks_conform_options *options,
                                       lks_report **report, lks_error *error);
/* The selected cases, none of them run. */
LKS_API lks_status lks_conform_list(const lks_conform_options *options, lks_report **report,
                                    lks_error *error);
LKS_API void lks_report_free(lks_report *report);

LKS_API lks_status lks_report_write_junit(const lks_report *report, const char *path,
                                          lks_error *error);
LKS_API lks_status lks_report_write_html(const lks_report *report, const char *path,
                                         lks_error *error);

/* Writes the selected cases, their inputs and their expected results into a folder that is new,
 * empty or an earlier export. */
LKS_API lks_status lks_fixtures_export(const lks_conform_options *options, const char *folder,
                                       size_t *exported, lks_error *error);

#ifdef __cplusplus
}
#endif
#endif
