/* A wire carries messages between processes, and is all that Lockstep asks of MPI. Messages from
 * one process to another arrive in order. No call waits, and one thread makes them all. */
#ifndef LKS_TRANSPORT_WIRE_H
#define LKS_TRANSPORT_WIRE_H

#include <lockstep/port.h>

/* The longest body: it stays in a core's cache between its copies, and fits a socket's buffer. */
enum { LKS_BODY_BYTES = 1 << 17 };

typedef enum lks_message_kind {
    LKS_NO_MESSAGE = 0,
    LKS_MESSAGE_READY,    /* a receive, `receive_id`, is ready for `bytes` on `lane` */
    LKS_MESSAGE_CHUNK,    /* the next part of what `receive_id` wanted */
    LKS_MESSAGE_MISMATCH, /* the send that pairs with `receive_id` has other `bytes` */
    LKS_MESSAGE_ABORT,    /* the flag is raised; the body says why */
    LKS_MESSAGE_RETURNED, /* the last message of a run, with the same body */
} lks_message_kind;

typedef struct lks_message_header {
    lks_message_kind kind;
    int32_t peer;    /* whom it is for when it is sent, and whom it is from when it is received */
    uint64_t length; /* of the body */
    uint64_t lane, receive_id, bytes;
} lks_message_header;

typedef struct lks_message {
    lks_message_header head;
    const void *body; /* aligned to 8 bytes when it is received */
} lks_message;

typedef struct lks_wire {
    void *context;
    int32_t rank, ranks;
    const int32_t *neighbours; /* the ranks of this machine, this one included, ascending */
    int32_t neighbour_count;
    /* Copies the message. */
    lks_status (*send)(void *context, const lks_message *message, lks_error *error);
    /* Moves the sends along, and gives the next message, if any. Its body lasts to the next call.
     */
    lks_status (*receive)(void *context, lks_message *message, lks_error *error);
    /* The messages to `peer`, or to anyone if that is negative, that still need this process. */
    size_t (*unsent)(void *context, int32_t peer);
    /* Without `together` it waits for no other process, and may leave things behind. */
    void (*close)(void *context, bool together);
} lks_wire;

/* The one symbol of the module that links MPI. */
#define LKS_MPI_WIRE_SYMBOL "lks_mpi_wire_v1"
LKS_API lks_status lks_mpi_wire_v1(lks_wire *wire, lks_error *error);

#endif
