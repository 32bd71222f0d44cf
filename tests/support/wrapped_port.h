/* A layer that counts each rank's calls, and can fail one call or drop one wait. */
#ifndef LKS_TEST_WRAPPED_PORT_H
#define LKS_TEST_WRAPPED_PORT_H

#include <lockstep/operations.h>
#include <lockstep/runtime.h>

/* The calls that a rank makes and that return a status. */
typedef enum port_call {
    CALL_DEVICE_OPEN,
    CALL_ALLOCATE,
    CALL_STREAM_OPEN,
    CALL_EVENT_OPEN,
    CALL_EVENT_RECORD,
    CALL_STREAM_WAIT,
    CALL_EVENT_WAIT,
    CALL_LAUNCH,
    CALL_COPY,
    CALL_HOST_CALL,
    CALL_ANNOTATE,
    CALL_COMMUNICATOR_OPEN,
    CALL_WARM_UP,
    CALL_TRANSFER,
    CALL_COLLECTIVE,
    CALL_KINDS
} port_call;

#define INJECTED_FAILURE "injected failure"

/* Calls are counted from 1, over all of the rank's devices; 0 leaves them alone. */
typedef struct port_mischief {
    int32_t rank;
    long fail_call; /* returns LKS_FAILED with INJECTED_FAILURE, and does nothing */
    long drop_wait; /* this stream_wait returns LKS_OK, and does nothing */
} port_mischief;

typedef struct port_counts {
    long total;
    long calls[CALL_KINDS];
    long launches[LKS_OP_END];            /* by lks_op */
    long collectives[LKS_ALL_REDUCE + 1]; /* by lks_collective */
    long sends, receives;
    uint64_t operand_bytes; /* of the launches, twice where they are accumulated into */
    long stops; /* times that the host waited for all that it had issued, leaving the device idle */
    bool failed, dropped; /* whether the mischief has happened */
} port_counts;

/* For up to 64 ranks. Close it with lks_port_close, before `inner`. To have a dropped wait
 * reported, wrap the validate layer. */
lks_port *wrap_port(const lks_port *inner, port_mischief mischief);

/* A layer that only counts, and declares these features in place of the inner port's. */
lks_port *wrap_port_with_features(const lks_port *inner, uint64_t features);

/* Only that rank may read or clear its counts while it runs. */
port_counts *wrapped_counts(const lks_port *wrapped, int32_t rank);

#endif
