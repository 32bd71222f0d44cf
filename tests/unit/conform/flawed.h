/* The CPU port with one flaw, and short ways to run the suite on it. */
#ifndef LKS_TEST_FLAWED_H
#define LKS_TEST_FLAWED_H

#include "../../support/program.h"
#include "testing.h"

#include <lockstep/conform.h>

/* Those up to MISREPORTS act on launches of SWIGLU. */
typedef enum flaw {
    NO_FLAW,
    CRASHES,
    EXITS,
    HANGS,
    WRITES_PAST_THE_END,
    WRITES_BEFORE_THE_START,
    WRITES_AN_INPUT,
    WRITES_PAST_LARGE_SCRATCH,
    WANTS_ENDLESS_SCRATCH,
    DECLINES,
    ZEROES_AN_ELEMENT,
    ZEROES_IN_ITS_SECOND_LAUNCH, /* of the process */
    ZEROES_IN_ITS_20TH_LAUNCH,
    ZEROES_IN_ONE_PROCESS, /* the one that makes the scratch file "once" */
    ZEROES_AT_WIDTH_1536,
    DROPS_THE_LAUNCH,
    COMPUTES_FAST_FOR_EXACT,
    MISREPORTS, /* markup and bad bytes in its name, its log and its errors; it prints too */
    CRASHES_IN_OPEN,
    CRASHES_IN_CLOSE,
    HAS_ANOTHER_VERSION,
    HAS_NO_DEVICE,
    HAS_EIGHT_DEVICES,
    IS_FAST_F32_ONLY,
    IS_BF16_ONLY,
    DECLARES_TF32_ONLY,
    REFUSES_A_FEW_SIZES,
    HAS_KERNELS_ONLY,
    HAS_NO_KERNELS,
    IGNORES_WAITS,
    RUNS_HOST_CALLS_AT_ONCE,
    HIDES_FAILURES,
    ABORTS_SILENTLY,
    ABORTS_WHEN_CLOSED,
    NEVER_RUNS_OUT,
    ACCEPTS_ANY_OPERATION,
    RESETS_ROUNDING,
    SWAPS_MESSAGES,
    DROPS_A_SUM
} flaw;

#define HOSTILE "<script>&\"'\x1b[31m\xff\xc3\xa9"

/* Options for the committed cases that one filter selects. The filter lives until the next call. */
lks_conform_options options_for(const char *filter);
lks_conform_options flawed_options(flaw which, const char *filter);
lks_report *must_report(lks_conform_options options);

/* The first result with that verdict must have these texts in its name and its message. */
const lks_case_result *assert_first(const lks_report *report, lks_verdict verdict, const char *name,
                                    const char *message);
void assert_holds(const char *text, const char *part);

/* Makes fixtures of one section, in the scratch folder, from lines with ' for ". */
const char *own_fixtures(const char *lines);
/* The same from committed cases, whose names are parted by spaces. */
const char *some_fixtures(const char *names);

#endif
