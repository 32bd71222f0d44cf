/* Cases, and trials: a trial is one case run in one profile, by a port or by the reference. */
#ifndef LKS_CONFORM_TRIAL_H
#define LKS_CONFORM_TRIAL_H

#include "decoder_config.h"
#include "harness.h"
#include "versions.h"

#include <lockstep/conform.h>

enum { LKS_CASE_MOST_RANKS = 264, LKS_NODE_RANKS = 8 };
/* For each rank of a port. More than one, so that a port which shares out its work must do so. */
enum { LKS_CASE_THREADS = 2 };

#define LKS_CASE_MOST_OFFSET ((int64_t)1 << 40)

typedef struct lks_case_kind lks_case_kind;

/* What every case has. It borrows its description. */
typedef struct lks_case {
    const json_t *description;
    const lks_case_kind *kind;
    const char *name, *digest;
    bool in_profile[LKS_CASE_PROFILES];
    bool tests_engine, quick, alone;
    lks_type compute_type;
    int32_t ranks;
    uint64_t seed;
    int64_t cost;
    lks_spec since;
    uint64_t features; /* the lks_feature bits that it needs */
    enum { LKS_NEEDS_NOTHING, LKS_NEEDS_F32, LKS_NEEDS_ANY_FEATURE } needs; /* CNF-30 */
    bool of_a_job; /* so no file described it, and its size needs no bound (CNF-31) */
    /* How it is judged: the version, and the lks_feature bits that the port or the results have. */
    lks_spec spec;
    uint64_t declared;
    uint64_t usual_offset; /* of a kernel case that states none (CNF-79) */
} lks_case;

lks_status lks_case_read(const json_t *description, lks_case *read, lks_error *error);

/* Whether files can carry its inputs and its result (CNF-19). */
bool lks_case_fits_files(const lks_case *what);

/* A port, and a device of it that serves one kernel case after another. */
typedef struct lks_target {
    const lks_port *port;
    struct lks_process_group *processes; /* the processes that its ranks are; NULL for threads */
    lks_single_rank single_rank;
    lks_harness harness;
} lks_target;

/* It points into itself, so it cannot be copied. */
typedef struct lks_trial {
    const lks_case *what;
    lks_profile profile;
    lks_spec spec;     /* whose tolerances apply */
    uint64_t features; /* that were declared for what is judged */
    bool by_reference; /* a training case then runs on one rank, whatever its layout */
    bool exported;     /* inputs that the engine would make for itself are wanted too */
    int64_t step;      /* that a training case has begun, from 1 */
    lks_fault fault;
    lks_pool pool;
    lks_arrays inputs, outputs;
    const lks_arrays *same_inputs; /* another trial's of this case, to borrow; or NULL */
    struct lks_trial *expected;    /* what lks_trial_expect would make, if it is at hand; or NULL */
    lks_logits_hook logits_hook;   /* for its model's routers */
} lks_trial;

void lks_trial_start(lks_trial *trial, const lks_case *what, lks_profile profile);
/* Leaves it zeroed, and accepts it so. */
void lks_trial_free(lks_trial *trial);
/* Spares a started fast trial the making of its inputs and of its expected result, which `passed`
 * has: an exact trial of the same case. */
void lks_trial_follow(lks_trial *trial, lks_trial *passed);

#define LKS_TRIAL_ADD(trial, side, ...) lks_array_add(&(trial)->pool, &(trial)->side, __VA_ARGS__)

struct lks_case_kind {
    const char *name;
    bool gives_document; /* and no tensors. Such a case is the engine's, and needs no port. */
    /* Makes the inputs; NULL if there are none. */
    lks_status (*prepare)(lks_trial *trial, lks_target *reference, lks_error *error);
    lks_status (*run)(lks_trial *trial, lks_target *target, lks_error *error);
    /* The rest may be NULL. This gives an exact trial's outputs their types of fast numerics. */
    void (*to_fast_types)(lks_trial *exact);
    /* How far an output may be from the expected one; without this, not by a bit. */
    lks_allowance (*allowance)(const lks_trial *trial, const lks_array *expected);
    /* What the outputs must satisfy among themselves. */
    lks_status (*check)(const lks_trial *trial, lks_error *error);
    /* From spec 1.1, it judges a fast trial in place of `allowance`. `expected` has run on the
     * reference, and its tensors have the names, types and shapes of the trial's. */
    lks_status (*judge)(lks_trial *trial, lks_trial *expected, lks_target *reference,
                        lks_error *error);
    bool checks_itself; /* as it runs: it has no inputs and no result, and needs a port */
};

const lks_case_kind *lks_kernel_kind(void);
const lks_case_kind *lks_stream_kind(void);
const lks_case_kind *lks_collective_kind(void);
const lks_case_kind *lks_transfers_kind(void);
const lks_case_kind *lks_workload_kind(void);
const lks_case_kind *lks_training_kind(void);
const lks_case_kind *lks_repeated_training_kind(void);
const lks_case_kind *lks_schedule_kind(void);
const lks_case_kind *lks_layout_kind(void);

/* Makes the inputs and runs the case. */
lks_status lks_trial_run(lks_trial *trial, lks_target *target, lks_target *reference,
                         lks_error *error);
/* Runs a started trial on the reference, in exact numerics, and gives its outputs' digest. */
lks_status lks_trial_run_reference(lks_trial *trial, lks_target *reference,
                                   char digest[LKS_CASE_DIGEST_CHARS], lks_error *error);
/* The same, but the digest must be the case's, and the outputs get the types of the profile. */
lks_status lks_trial_expect(lks_trial *trial, lks_target *reference, lks_error *error);
/* LKS_REJECTED names the first element that is wrong. */
lks_status lks_trial_judge(lks_trial *trial, lks_target *reference, lks_error *error);

/* NUM-45's S. */
double lks_largest_magnitude(const lks_array *array);

#endif
