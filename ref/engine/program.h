/* A program: what one rank will issue for one engine call, written down before any of it runs.
 *
 * Commands name the memory that they read and write as slots. They say nothing of addresses, frees
 * or waits: lks_program_finish derives all three, so none can be forgotten. Every wait points back
 * in the order of issue, and the verifier has shown that order to be free of deadlock.
 *
 * Writing keeps its first error in `fault`, and goes on harmlessly. */
#ifndef LKS_ENGINE_PROGRAM_H
#define LKS_ENGINE_PROGRAM_H

#include "axes.h"

#include <lockstep/plan.h>

typedef enum lks_stream_id {
    LKS_ON_COMPUTE,
    LKS_ON_GATHER,
    LKS_ON_REDUCE,
    LKS_ON_TRANSFER,
    LKS_ON_EXCHANGE,
    LKS_ON_UPLOAD,
    LKS_ON_DOWNLOAD,
    LKS_ON_DISK,
    LKS_STREAM_COUNT
} lks_stream_id;

/* Device and locked memory each have an arena, indexed by lks_memory. */
enum { LKS_ARENAS = 2, LKS_ARENA_ALIGNMENT = 256 };

typedef enum lks_slot_life {
    LKS_SLOT_TEMPORARY,     /* in an arena, from its first command to its last */
    LKS_SLOT_FROM_PREVIOUS, /* at a set offset, which the program before may have filled */
    LKS_SLOT_FOR_NEXT,      /* at a set offset, for the program after */
    LKS_SLOT_LASTING        /* a buffer of its own, or a file */
} lks_slot_life;

typedef struct lks_slot {
    lks_slot_life life;
    lks_memory memory;
    lks_memory_kind kind;
    uint64_t bytes, offset;
    lks_buffer *buffer; /* of a lasting slot */
    bool used;
    size_t first, last;                   /* the commands that use it */
    size_t reserved_from, reserved_until; /* its memory is nobody else's between these */
} lks_slot;

static inline bool lks_slot_in_arena(const lks_slot *slot)
{
    return slot->used && slot->life != LKS_SLOT_LASTING;
}

/* A view of a slot. Slot 0 is none. An operand without a type only orders its command. */
typedef struct lks_ref {
    uint32_t slot;
    int32_t peer; /* in a transfer */
    lks_operand operand;
    /* If set, the operand is [1, tokens, width], and stands for those that this names by the time
     * that its command is issued (PAR-11). */
    const lks_index_range *tokens;
} lks_ref;

typedef struct lks_comm {
    lks_communicator *communicator;
    const int32_t *ranks;
    int32_t size;
    uint32_t id; /* the same on all its members */
} lks_comm;

typedef enum lks_command_kind {
    LKS_DO_LAUNCH,
    LKS_DO_COPY,
    LKS_DO_HOST_CALL,
    LKS_DO_TRANSFER,
    LKS_DO_COLLECTIVE,
    LKS_DO_RESERVE, /* nothing, but its slots have their memory from here on */
    LKS_DO_BEGIN_ACTION,
    LKS_DO_END_ACTION,
    LKS_DO_BEGIN_SEGMENT,
    LKS_DO_END_SEGMENT
} lks_command_kind;

#define LKS_NOWHERE SIZE_MAX

typedef struct lks_command {
    lks_command_kind kind;
    lks_stream_id stream;
    const char *label; /* of a span, or of work off the compute stream */
    union {
        struct {
            lks_op op;
            lks_scalars scalars;
            const int64_t *lengths;
        } launch;
        struct {
            lks_host_function function;
            void *context;
        } host;
        struct {
            const lks_comm *comm;
            lks_collective collective;
            lks_axis axis; /* of transfers */
        } communication;
        struct {
            size_t unit;
            bool is_forward;
            bool continues; /* its unit, which an exchange has cut */
        } segment;          /* that begins, in a schedule call */
    };
    /* Filled in by lks_program_add. */
    size_t first_ref;
    uint32_t ref_count; /* a launch's last is its scratch */
    /* Changed by the functions under "Amending". */
    size_t position; /* it is issued just before the command that was written at this index */
    bool hoisted;
    size_t action;      /* its place in the schedule's row, or LKS_NOWHERE */
    size_t preload;     /* 1 + the preload that it is part of (OFF-2), or 0 */
    bool stops_issuing; /* until it has run */
    /* Filled in by lks_program_finish. */
    uint32_t waits[LKS_STREAM_COUNT]; /* 1 + the command on each other stream to wait for, or 0 */
    bool signals;
} lks_command;

/* SHD-17. A command takes about a kilobyte of host memory. */
enum { LKS_MOST_COMMANDS = 1 << 22 };

typedef struct lks_program {
    lks_pool pool;
    lks_fault fault;
    const lks_port *port;
    lks_profile profile;
    bool copies_on_compute; /* upload, download and disk all mean the compute stream */
    bool only_measured;     /* it is never issued or watched, so it needs no waits */
    uint64_t serial;
    LKS_LIST(lks_slot) slots;
    LKS_LIST(lks_ref) refs;
    LKS_LIST(lks_command) commands;
    bool must_finish; /* before its engine call returns: it runs a user's work, or uses a file */
    /* Filled in by lks_program_finish. */
    uint64_t arena_bytes[LKS_ARENAS];
    lks_transfer *transfers;                 /* room for its largest group */
    bool outlasts_compute[LKS_STREAM_COUNT]; /* compute does not wait for the stream's last work */
} lks_program;

/* ---- Writing (program.c) ---- */

/* The caller has set the fields from `port` to `serial`, and zeroed the rest. */
void lks_program_begin(lks_program *program);
void lks_program_free(lks_program *program);

/* Sets the fault if so many more commands would be too many. */
void lks_program_expect(lks_program *program, uint64_t commands);

uint64_t lks_slot_bytes(lks_type type, int64_t count);
/* A temporary slot of `count` elements, and a view of all of it. */
lks_ref lks_slot_new(lks_program *program, lks_memory memory, lks_memory_kind kind, lks_type type,
                     int64_t count, const char *name);
lks_slot *lks_slot_of(const lks_program *program, lks_ref ref);
/* Elements [first, first + count) of a dense view. */
lks_ref lks_ref_range(lks_ref ref, int64_t first, int64_t count);
/* A dense view of another shape, from the same first element. */
lks_ref lks_ref_shaped(lks_ref ref, const int64_t *shape, uint32_t rank);
lks_ref lks_ref_with(lks_ref ref, lks_access access);
/* Its operand, cut to its tokens. */
lks_operand lks_ref_operand(const lks_ref *ref);

void lks_program_add(lks_program *program, lks_command command, const lks_ref *refs,
                     uint32_t count);
/* `command` has its stream, label and `launch` set. Asks the port for the scratch. */
void lks_program_launch(lks_program *program, lks_command command, const lks_ref *refs,
                        uint32_t count);
void lks_program_zero(lks_program *program, lks_stream_id stream, lks_ref ref);
/* CONVERT or ACCUMULATE. */
void lks_program_apply(lks_program *program, lks_stream_id stream, lks_op op, lks_ref from,
                       lks_ref to);
void lks_program_copy(lks_program *program, lks_stream_id stream, lks_ref from, lks_ref to);
/* The program keeps a copy of the context. */
void lks_program_host_call(lks_program *program, lks_stream_id stream, lks_host_function function,
                           const void *context, size_t context_bytes, const lks_ref *refs,
                           uint32_t count);
void lks_program_collective(lks_program *program, lks_stream_id stream, const lks_comm *comm,
                            lks_collective collective, lks_ref from, lks_ref to);
void lks_program_span(lks_program *program, lks_command_kind kind, const char *label);

/* ---- Amending the commands that were written from index `first` on (program.c) ---- */

/* Issues them earlier: just before the command that was written at `position`. */
void lks_program_hoist(lks_program *program, size_t first, size_t position);
/* Gives an action to those that have none yet. */
void lks_program_attribute(lks_program *program, size_t first, size_t action);
/* They are left out of a run if the program before has done this preload. */
void lks_program_mark_preload(lks_program *program, size_t first, size_t preload);

/* The host waits for the last of them before it issues any more. */
void lks_program_stop_issuing(lks_program *program);
/* Gives the slots from `first` on their memory earlier, just before the command at `position`. */
void lks_program_reserve(lks_program *program, size_t first, size_t position);

/* The position of the slot's last command so far. */
size_t lks_program_last_use(const lks_program *program, uint32_t slot);

/* Puts the commands in order, and gives each slot its memory and each command its waits. */
lks_status lks_program_finish(lks_program *program, lks_error *error);
void lks_place_slots(lks_program *program);  /* placement.c */
void lks_derive_waits(lks_program *program); /* waits.c */

/* ---- Measuring a finished program (measure.c) ---- */

/* Hashes of the order of communication. Tensor ranks must agree in all of it, and then act as one
 * toward the other ranks of their replica, which must agree in the rest (SHD-8). */
typedef struct lks_signature {
    uint64_t all, beyond_tensor;
} lks_signature;

lks_signature lks_program_signature(const lks_program *program);
bool lks_signature_agrees(lks_signature own, lks_signature first_of_tensor,
                          lks_signature first_of_replica);
/* Adds the program's launches and communication to the counts. */
void lks_program_count(const lks_program *program, lks_usage *usage);
/* The device memory in use at each command. Give the lasting memory in the first sample. */
void lks_program_sample_memory(const lks_program *program, lks_memory_sample *samples);
void lks_program_describe_place(const lks_program *program, size_t command, char *text,
                                size_t capacity);

#endif
