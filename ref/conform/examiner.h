/* An examiner has a port and the reference open, and runs cases on them. Its answers are plain
 * bytes, so that it can work in another process. */
#ifndef LKS_CONFORM_EXAMINER_H
#define LKS_CONFORM_EXAMINER_H

#include "suite.h"

enum { LKS_NAME_BYTES = 256 };

typedef struct lks_answer {
    lks_status status; /* of opening the port */
    lks_verdict verdict;
    bool unsound; /* the port may have damaged its process */
    bool last;    /* the process ends after this answer */
    double seconds;
    bool supports[2][2];
    char port[LKS_NAME_BYTES], device[LKS_NAME_BYTES];
    lks_fallen_back fell_back;
    lks_error cause;
} lks_answer;

/* It points into itself, so it cannot be copied. */
typedef struct lks_examiner {
    const lks_suite *suite;
    lks_port *port, *reference;
    lks_port *helped; /* the port, falling back to the reference */
    lks_bench helped_bench, reference_bench;
    pthread_mutex_t lock; /* over `device`, which the port's log sets */
    char device[LKS_NAME_BYTES];
} lks_examiner;

/* The answer has the status, and the port's name and claims. Close the examiner in either case. */
void lks_examiner_open(lks_examiner *examiner, const lks_suite *suite, lks_answer *answer);
/* Turns an opening's answer into LKS_BAD_INPUT if the port says that it has no device (CNF-18). */
void lks_examiner_find_device(const lks_examiner *examiner, lks_answer *answer);
void lks_examiner_run(lks_examiner *examiner, size_t index, lks_answer *answer);
void lks_examiner_close(lks_examiner *examiner);

#endif
