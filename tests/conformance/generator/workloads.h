/* Writing workload cases (CNF-40). */
#ifndef LKS_GENERATOR_WORKLOADS_H
#define LKS_GENERATOR_WORKLOADS_H

#include "generator.h"

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)
#define GIB ((int64_t)1 << 30)

/* A way to move or sum data, from one tensor to another. */
typedef struct move {
    const char *name, *rules;
    const char *action; /* a step without its tensors */
    const char *from_memory, *to_memory;
    bool communicates, sums;
    bool from_whole, to_whole; /* that end has a part for each member */
} move;

typedef enum move_id {
    UPLOAD,
    DOWNLOAD,
    ON_DEVICE,
    ON_HOST,
    HOST_CALL,
    RING,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_REDUCE,
    MOVE_COUNT,
    ONE_WAY = MOVE_COUNT /* as a pipeline sends: a group of one end. Its sizes are the ring's */
} move_id;

const move *move_of(move_id id);

json_t *new_workload(int ranks);
/* Appends a tensor at byte `at` of a buffer of its own. `fields` has any further keys. */
void add_tensor(json_t *workload, const char *memory, lks_type type, int64_t count, int64_t at,
                const char *fields);
/* Appends the move's `from` and then its `to`, for PORT-22's `count` among `members`. With `shift`
 * they start at different odd elements of their buffers. */
void add_ends(json_t *workload, move_id id, int members, lks_type type, int64_t count, bool shift);

/* A script is steps parted by "; ". Each is an action and its keys, which are a letter and a JSON
 * value: f(rom), t(o), s(tream), e(vent), c(ommunicator), b(ound), k (part), r(ank),
 * m(illiseconds), g (more) and x (times). A transfer also takes its message's d(istance), or p
 * (sender) and q (receiver), and `and` adds a message to it. `repeat` goes back to its `begin`. */
void add_script(json_t *workload, const char *format, ...) LKS_PRINTF(2);

/* add_case, with the cost. A workload of int64 is for exact numerics, and any other for `any`. */
void add_workload(generator *g, json_t *workload, unsigned flags, const char *rules,
                  const char *format, ...) LKS_PRINTF(5);

void make_large_cases(generator *g);
void make_memory_cases(generator *g);
void make_reuse_cases(generator *g);
void make_soak_cases(generator *g);
void make_exchange_cases(generator *g);
void make_crossed_moves(generator *g);

#endif
