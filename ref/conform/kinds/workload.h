/* A workload: tensors, and a script that every rank runs on them (CNF-40). */
#ifndef LKS_CONFORM_WORKLOAD_H
#define LKS_CONFORM_WORKLOAD_H

#include "rank_groups.h"
#include "trial.h"

enum { LKS_WORKLOAD_GUARD_BYTES = 256 };

typedef struct lks_workload_tensor {
    lks_memory memory;
    lks_type type;
    lks_type arithmetic; /* of the patterns that fill it */
    bool units;
    int64_t count, rows, bytes;
    int64_t at;   /* its offset in its buffer, in bytes */
    bool follows; /* it lies in the buffer of the tensor before it */
} lks_workload_tensor;

/* A stream, an event or a tensor, which may be another each time that its step runs. */
typedef struct lks_rotation {
    int64_t first, count, shift;
} lks_rotation;

static inline size_t lks_rotation_at(lks_rotation rotation, int64_t turn)
{
    return (size_t)(rotation.first + (turn + rotation.shift) % rotation.count);
}

typedef struct lks_workload_message {
    lks_rotation from, to;
    int64_t sender, receiver; /* places */
    int64_t distance;         /* unless it is -1, every place sends, to the one this far ahead */
} lks_workload_message;

/* The place to which `sender` sends the message in a group of `members`, or -1. */
int32_t lks_message_receiver(const lks_workload_message *message, int32_t sender, int32_t members);

/* The collectives have the values of lks_collective. */
#define LKS_WORKLOAD_ACTIONS                                                                       \
    "transfer|all_gather|reduce_scatter|all_reduce|copy|host|add|fill|touch|check|hold|release|"   \
    "record|wait|reach|pending|linger|reallocate|repeat"
typedef enum lks_workload_action {
    LKS_DO_TRANSFER,
    LKS_DO_ALL_GATHER,
    LKS_DO_REDUCE_SCATTER,
    LKS_DO_ALL_REDUCE,
    LKS_DO_COPY,
    LKS_DO_HOST,
    LKS_DO_ADD,
    LKS_DO_FILL,
    LKS_DO_TOUCH,
    LKS_DO_CHECK,
    LKS_DO_HOLD,
    LKS_DO_RELEASE,
    LKS_DO_RECORD,
    LKS_DO_WAIT,
    LKS_DO_REACH,
    LKS_DO_PENDING,
    LKS_DO_LINGER,
    LKS_DO_REALLOCATE,
    LKS_DO_REPEAT
} lks_workload_action;

typedef struct lks_workload_step {
    lks_workload_action action;
    lks_rotation stream, event, from, to;
    size_t communicator;
    int64_t bound;       /* of a fill's multiplier */
    int64_t last, times; /* of a repeat */
    int64_t part;        /* work takes only the first of this many equal parts of each tensor */
    int64_t rank;        /* that alone holds or lingers; -1 for all */
    int64_t milliseconds;
    int64_t more; /* bytes that `reallocate` adds at each buffer's start */
    LKS_LIST(lks_workload_message) messages;
} lks_workload_step;

typedef struct lks_workload {
    int32_t ranks;
    uint64_t seed;
    bool sampled;
    int64_t usual_bound;
    int64_t smallest, largest; /* bytes of a tensor, the first at least 1 */
    size_t streams, events, communicators;
    lks_rank_group *groups; /* by communicator, then by rank */
    LKS_LIST(lks_workload_tensor) tensors;
    LKS_LIST(lks_workload_step) steps;
} lks_workload;

/* Into the trial's pool. */
lks_status lks_workload_read(lks_trial *trial, lks_workload *read, lks_error *error);

static inline const lks_rank_group *lks_workload_group(const lks_workload *workload,
                                                       size_t communicator, int32_t rank)
{
    return &workload->groups[communicator * (size_t)workload->ranks + (size_t)rank];
}

#endif
