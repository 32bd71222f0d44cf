/* Large messages in which all that a collective library may choose its algorithm by varies at once:
 * the members and where they lie, the type, the bytes and their tail, and what surrounds the call
 * (CNF-60). */
#include "covering.h"
#include "workloads.h"

#include <string.h>

/* A group of transfers with every peer: all get one tensor, each its own, or each another length,
 * as experts' tokens have. */
enum { ONE_TO_ALL = ONE_WAY + 1, ALL_TO_ALL, UNEVEN };

static const struct kind {
    int id, cases;
} kinds[] = {{ALL_GATHER, 14}, {REDUCE_SCATTER, 18}, {ALL_REDUCE, 12}, {ONE_WAY, 8},
             {ONE_TO_ALL, 10}, {ALL_TO_ALL, 10},     {UNEVEN, 16}};

/* With a stride, that many communicators work at once, as the other axes of a mesh make them. */
static const struct crowd {
    int members, stride;
} crowds[] = {{2, 1}, {2, 8}, {3, 1}, {4, 1},  {4, 4},  {5, 2},
              {7, 1}, {8, 1}, {8, 2}, {16, 1}, {32, 1}, {40, 1}};

/* The bytes of all ranks' tensors together. */
static const int64_t budgets[] = {48 * MIB, 300 * MIB, 900 * MIB};
static const int64_t tails[] = {0, 0, 1152, 13}; /* elements after whole multiples of 2^12 */

/* Nothing; one member is late; the same call before it; or another stream that it waits for. */
static const char *const surroundings[] = {"once", "late", "again", "beside"};

typedef struct combination {
    int id;
    struct crowd crowd;
    int64_t budget, tail;
    lks_type type;
    const char *surrounding;
} combination;

static void add_communicator(json_t *workload, struct crowd crowd)
{
    json_t *groups = json_array();
    for (int first = 0; first < crowd.stride; first++) {
        json_t *members = json_array();
        for (int place = 0; place < crowd.members; place++)
            json_array_append_new(members, json_integer(first + place * crowd.stride));
        json_array_append_new(groups, members);
    }
    json_object_set_new(workload, "communicators", json_pack("[o]", groups));
}

static bool has_peers(const combination *c)
{
    return c->id > ONE_WAY;
}

/* Tensors 2i and 2i + 1 are the ends of the ith move. Returns their usual count. */
static int64_t add_tensors(json_t *workload, const combination *c, int moves)
{
    static const int quarters[] = {9, 1, 4, 0, 6};
    const move_id id = has_peers(c) ? RING : (move_id)c->id;
    const int members = c->crowd.members;
    const int parts = move_of(id)->from_whole || move_of(id)->to_whole ? members + 1 : 2 * moves;
    const int64_t elements = c->budget / members / c->crowd.stride / parts /
                             lks_max((int64_t)lks_type_bytes(c->type), 1);
    const int64_t count = lks_max(elements / 4096, 1) * 4096 + c->tail;
    for (int i = 0; i < moves; i++)
        add_ends(workload, id, members, c->type,
                 c->id == UNEVEN ? count * quarters[i % 5] / 4 : count, c->tail % 2);
    return count;
}

static void add_call(json_t *workload, const combination *c, int moves, int stream)
{
    if (c->id == ONE_WAY)
        add_script(workload, "transfer s%d f0 t1 p%d q0", stream, c->crowd.members - 1);
    else if (!has_peers(c))
        add_script(workload, "%s s%d f0 t1", move_of((move_id)c->id)->action, stream);
    for (int i = 0; has_peers(c) && i < moves; i++)
        add_script(workload, "%s s%d f%d t%d d%d", i ? "and" : "transfer", stream,
                   c->id == ONE_TO_ALL ? 0 : 2 * i, 2 * i + 1, i + 1);
}

static void add_each(json_t *workload, const char *step, int first, int moves)
{
    for (int i = 0; i < moves; i++)
        add_script(workload, "%s%d", step, first + 2 * i);
}

/* The sources are rewritten as soon as the call allows it, and the results read as soon. */
static void add_steps(json_t *workload, const combination *c, int moves)
{
    const bool late = strcmp(c->surrounding, "late") == 0;
    const bool beside = strcmp(c->surrounding, "beside") == 0;
    if (strcmp(c->surrounding, "again") == 0)
        add_call(workload, c, moves, 0);
    if (late)
        add_script(workload, "hold r%d", c->tail ? 0 : (c->crowd.members - 1) * c->crowd.stride);
    if (beside) {
        extend(workload, "{'streams':2,'events':2}");
        add_script(workload, "hold");
    }
    add_each(workload, "fill t", 0, moves);
    if (beside)
        add_script(workload, "record; wait s1");
    add_call(workload, c, moves, beside);
    if (beside)
        add_script(workload, "record s1 e1; wait e1");
    add_each(workload, "fill t", 0, moves);
    add_each(workload, "check f", 1, moves);
    if (late || beside)
        add_script(workload, "linger m20; release");
}

static void add_combination(generator *g, const combination *c)
{
    const int members = c->crowd.members, moves = has_peers(c) ? members - 1 : 1;
    json_t *workload = new_workload(members * c->crowd.stride);
    if (c->crowd.stride > 1)
        add_communicator(workload, c->crowd);
    extend(workload, "{'sampled':%s}", c->budget > budgets[0] ? "true" : "false");
    const int64_t count = add_tensors(workload, c, moves);
    add_steps(workload, c, moves);
    static const char *const names[] = {"one_to_all", "all_to_all", "uneven"};
    const char *name = has_peers(c) ? names[c->id - ONE_TO_ALL] : move_of((move_id)c->id)->name;
    add_workload(g, workload, 0, c->id >= ONE_WAY ? "PORT-21 CNF-60" : "PORT-22 CNF-60",
                 "%s-members%d-stride%d-%s-%" PRId64 "-%s", name, members, c->crowd.stride,
                 lks_type_name(c->type), count, c->surrounding);
}

void make_crossed_moves(generator *g)
{
    enum { CROWD, BUDGET, TAIL, TYPE, SURROUNDING, FACTORS };
    begin_section(g, "port/crossed");
    for (const struct kind *kind = kinds; kind < kinds + LKS_COUNT(kinds); kind++) {
        const bool sums = kind->id == REDUCE_SCATTER || kind->id == ALL_REDUCE;
        const lks_type types[] = {LKS_F32, sums ? LKS_I64 : LKS_BF16};
        covering cover = {FACTORS,
                          {kind->id == ONE_WAY ? 6 : LKS_COUNT(crowds), LKS_COUNT(budgets),
                           LKS_COUNT(tails), LKS_COUNT(types), LKS_COUNT(surroundings)},
                          .random = (uint64_t)kind->id};
        for (int i = 0; i < kind->cases && next_combination(&cover); i++) {
            const int64_t *at = cover.chosen;
            add_combination(g, &(combination){kind->id, crowds[at[CROWD]], budgets[at[BUDGET]],
                                              tails[at[TAIL]], types[at[TYPE]],
                                              surroundings[at[SURROUNDING]]});
        }
    }
}
