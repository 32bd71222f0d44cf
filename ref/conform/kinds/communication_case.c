/* Collective and transfer cases: ranks, each with a device (CNF-10, CNF-11). */
#include "process_group.h"
#include "rank_groups.h"
#include "seeded.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <stdio.h>
#include <string.h>

enum { MOST_MESSAGES = LKS_HARNESS_REGIONS / 2, MOST_SHIFT = 64, MS_APART = 10 };

/* One rank's part. Ranks share the trial, so each keeps its own fault. */
typedef struct member {
    const lks_trial *trial;
    const lks_arrays *outputs;
    int32_t rank;
    int64_t late_ms; /* before it joins a collective */
    lks_rank_group group;
    lks_fault fault;
    lks_harness harness;
    lks_communicator *communicator;
} member;

/* How the ranks come to a collective. */
typedef enum arrival { AT_ONCE, ASCENDING, DESCENDING } arrival;

typedef struct job {
    const lks_trial *trial;
    const lks_port *port;
    lks_status (*take_part)(member *me, lks_error *error);
    const lks_arrays *outputs;
    arrival order;
} job;

static lks_rank_group group_of(const lks_case *what, int32_t rank)
{
    return lks_rank_group_of(json_object_get(what->description, "groups"), what->ranks, rank);
}

static lks_array *numbered(const lks_arrays *arrays, const char *stem, int64_t number)
{
    char name[64];
    (void)snprintf(name, sizeof name, "%s%d", stem, (int)number);
    return lks_array_find(arrays, name);
}

static lks_operand *place(member *me, lks_array *array, lks_access access)
{
    const int64_t shift =
        lks_field_count(&me->fault, me->trial->what->description, "shift", MOST_SHIFT, 0);
    return lks_harness_place(&me->harness, array, LKS_MEMORY_DEVICE, access, shift);
}

/* A held rank issues all its work before its input has reached the device, so communication that
 * leaves the stream's order carries NaNs. */
static lks_status begin(member *me, const int32_t *peers, int32_t peer_count, lks_error *error)
{
    lks_harness *harness = &me->harness;
    LKS_TRY(lks_fault_report(&me->fault, error));
    LKS_TRY(lks_harness_allocate(harness, error));
    LKS_TRY(LKS_HARNESS_CALL(harness, communicator_open, error, me->group.ranks, me->group.count,
                             &me->communicator));
    LKS_TRY(LKS_HARNESS_CALL(harness, warm_up, error, me->communicator, peers, peer_count));
    if (lks_field_flag(me->trial->what->description, "held"))
        LKS_TRY(lks_harness_hold(harness, harness->stream, error));
    return lks_harness_upload(harness, error);
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    const job *all = context;
    const int32_t turns[] = {0, host->rank, all->trial->what->ranks - 1 - host->rank};
    member me = {all->trial, all->outputs, host->rank, (int64_t)turns[all->order] * MS_APART,
                 .group = group_of(all->trial->what, host->rank)};
    lks_status status = lks_harness_open(&me.harness, all->port, host, error);
    if (status == LKS_OK)
        status = all->take_part(&me, error);
    if (status == LKS_OK)
        status = lks_harness_download(&me.harness, error);
    if (status == LKS_OK) /* no device closes while another may still need it */
        status = lks_barrier(host, error);
    lks_harness_close(&me.harness, status != LKS_OK);
    return status;
}

/* ---- Collectives ---- */

static lks_collective collective_of(lks_fault *fault, const lks_case *what)
{
    return (lks_collective)(LKS_ALL_GATHER +
                            lks_field_choice(fault, what->description, "collective",
                                             "all_gather|reduce_scatter|all_reduce"));
}

/* Adds each rank's `from`, or each rank's `to`. */
static void add_ends(lks_trial *trial, lks_arrays *side)
{
    const bool inputs = side == &trial->inputs;
    const json_t *description = trial->what->description;
    const lks_collective kind = collective_of(&trial->fault, trial->what);
    const lks_type type = lks_field_type(&trial->fault, description, "type");
    const int64_t count =
        lks_field_count(&trial->fault, description, "count", LKS_CASE_MOST_ELEMENTS, 0);
    const bool from_all = kind == (inputs ? LKS_REDUCE_SCATTER : LKS_ALL_GATHER);
    for (int32_t rank = 0; rank < trial->what->ranks; rank++) {
        const lks_shape shape =
            lks_vector_shape(count * (from_all ? group_of(trial->what, rank).count : 1));
        if (inputs)
            lks_seeded_fill(&trial->fault,
                            LKS_TRIAL_ADD(trial, inputs, type, shape, "from%d", rank), description,
                            trial->what->seed);
        else
            (void)lks_array_add(&trial->pool, side, type, shape, "to%d", rank);
    }
}

static lks_status prepare_collective(lks_trial *trial, lks_target *reference, lks_error *error)
{
    (void)reference, (void)error;
    add_ends(trial, &trial->inputs);
    return LKS_OK;
}

static lks_status join_collective(member *me, lks_error *error)
{
    const lks_case *what = me->trial->what;
    lks_array *input = numbered(&me->trial->inputs, "from", me->rank);
    lks_array *output = numbered(me->outputs, "to", me->rank);
    const lks_collective kind = collective_of(&me->fault, what);
    const bool in_place = kind == LKS_ALL_REDUCE && lks_field_flag(what->description, "in_place");
    if (in_place)
        memcpy(output->data, input->data, lks_array_bytes(output));
    const lks_operand *to = place(me, output, in_place ? LKS_ACCUMULATE : LKS_WRITE);
    const lks_operand *from = in_place ? to : place(me, input, LKS_READ);
    LKS_TRY(begin(me, NULL, 0, error));
    lks_harness_linger(&me->harness, me->late_ms);
    return LKS_HARNESS_CALL(&me->harness, collective, error, me->harness.stream, me->communicator,
                            kind, from, to);
}

static lks_status run_once(lks_trial *trial, lks_target *target, lks_arrays *outputs, arrival order,
                           lks_error *error)
{
    add_ends(trial, outputs);
    LKS_TRY(lks_fault_report(&trial->fault, error));
    job all = {trial, target->port, join_collective, outputs, order};
    return lks_target_run(target, trial->what->ranks, run_rank, &all, outputs, error);
}

/* CNF-55 */
static lks_status run_collective(lks_trial *trial, lks_target *target, lks_error *error)
{
    if (trial->by_reference || !lks_field_flag(trial->what->description, "twice"))
        return run_once(trial, target, &trial->outputs, AT_ONCE, error);
    lks_arrays again = {0};
    LKS_TRY(run_once(trial, target, &trial->outputs, ASCENDING, error));
    LKS_TRY(run_once(trial, target, &again, DESCENDING, error));
    const lks_array *changed = lks_arrays_changed(&trial->outputs, &again);
    if (changed)
        return lks_fail(error, LKS_REJECTED,
                        "%s has other bits when the members arrive in another order (PORT-23)",
                        changed->name);
    return LKS_OK;
}

/* PORT-23 leaves the order of a float sum open, so one that rounds is judged as SUM is. */
static lks_allowance sum_allowance(const lks_trial *trial, const lks_array *expected)
{
    const lks_operand terms = {.rank = 3, .shape = {1, trial->what->ranks, 1}};
    const lks_launch sum = {.op = LKS_OP_SUM, .profile = LKS_FAST, .operands = &terms};
    if (!lks_field_flag(trial->what->description, "rounds"))
        return (lks_allowance){0};
    return lks_launch_allowance(&sum, 0, lks_largest_magnitude(expected), 1);
}

static lks_status check_agreement(const lks_trial *trial, lks_error *error)
{
    lks_fault fault = {0};
    const int32_t ranks =
        collective_of(&fault, trial->what) == LKS_ALL_REDUCE ? trial->what->ranks : 0;
    for (int32_t rank = 0; rank < ranks; rank++) {
        const lks_array *mine = numbered(&trial->outputs, "to", rank);
        const lks_array *first =
            numbered(&trial->outputs, "to", group_of(trial->what, rank).ranks[0]);
        for (int64_t i = 0; i < mine->count; i++) {
            if (lks_array_bits(mine, i) != lks_array_bits(first, i))
                return lks_fail(error, LKS_REJECTED,
                                "%s[%d] is %a but %s[%d] is %a, and the members of an all-reduce "
                                "must get the same bits (PORT-23)",
                                mine->name, (int)i, lks_array_value(mine, i), first->name, (int)i,
                                lks_array_value(first, i));
        }
    }
    return LKS_OK;
}

const lks_case_kind *lks_collective_kind(void)
{
    static const lks_case_kind kind = {.name = "collective",
                                       .prepare = prepare_collective,
                                       .run = run_collective,
                                       .allowance = sum_allowance,
                                       .check = check_agreement};
    return &kind;
}

/* ---- Transfers ---- */

static const json_t *message_at(const lks_trial *trial, size_t index)
{
    return index < MOST_MESSAGES
               ? json_array_get(json_object_get(trial->what->description, "messages"), index)
               : NULL;
}

static lks_status prepare_transfers(lks_trial *trial, lks_target *reference, lks_error *error)
{
    (void)reference, (void)error;
    for (size_t i = 0; message_at(trial, i); i++) {
        const json_t *message = message_at(trial, i);
        const int64_t count =
            lks_field_count(&trial->fault, message, "count", LKS_CASE_MOST_ELEMENTS, 0);
        lks_array *array =
            LKS_TRIAL_ADD(trial, inputs, lks_field_type(&trial->fault, message, "type"),
                          lks_vector_shape(count), "message%zu", i);
        lks_seeded_fill(&trial->fault, array, message, trial->what->seed);
    }
    return LKS_OK;
}

typedef struct end {
    const lks_operand *operand;
    int32_t peer;
    int64_t batch;
} end;

/* The rank's sends and receives, in the order of the messages. */
static size_t list_ends(member *me, end *ends)
{
    size_t count = 0;
    const int64_t last = me->trial->what->ranks - 1;
    for (size_t i = 0; message_at(me->trial, i); i++) {
        const json_t *message = message_at(me->trial, i);
        const int64_t ranks[2] = {lks_field_count(&me->fault, message, "from", last, 0),
                                  lks_field_count(&me->fault, message, "to", last, 0)};
        const int64_t batch = lks_field_count(&me->fault, message, "batch", MOST_MESSAGES, 0);
        for (int receives = 0; receives < 2; receives++) {
            if (ranks[receives] != me->rank)
                continue;
            lks_array *array = (receives ? me->trial->outputs : me->trial->inputs).list.at[i];
            ends[count++] =
                (end){place(me, array, receives ? LKS_WRITE : LKS_READ),
                      group_of(me->trial->what, (int32_t)ranks[!receives]).place, batch};
        }
    }
    return count;
}

static lks_status join_transfers(member *me, lks_error *error)
{
    end ends[2 * MOST_MESSAGES];
    const size_t count = list_ends(me, ends);
    int32_t peers[LKS_CASE_MOST_RANKS], peer_count = 0;
    for (int32_t peer = 0; peer < me->group.count; peer++) {
        size_t i = 0;
        while (i < count && ends[i].peer != peer)
            i++;
        if (i < count)
            peers[peer_count++] = peer;
    }
    LKS_TRY(begin(me, peers, peer_count, error));
    int64_t batches = 1;
    for (size_t i = 0; i < count; i++)
        batches = lks_max(batches, ends[i].batch + 1);
    for (int64_t batch = 0; batch < batches; batch++) {
        lks_transfer group[2 * MOST_MESSAGES];
        uint32_t listed = 0;
        for (size_t i = 0; i < count; i++) {
            if (ends[i].batch == batch)
                group[listed++] = (lks_transfer){ends[i].peer, *ends[i].operand};
        }
        LKS_TRY(LKS_HARNESS_CALL(&me->harness, transfer, error, me->harness.stream,
                                 me->communicator, group, listed));
        explicit_bzero(group, sizeof group); /* PORT-2 */
    }
    return LKS_OK;
}

static lks_status run_transfers(lks_trial *trial, lks_target *target, lks_error *error)
{
    for (size_t i = 0; i < trial->inputs.list.count; i++) {
        const lks_array *sent = trial->inputs.list.at[i];
        (void)LKS_TRIAL_ADD(trial, outputs, sent->type, sent->shape, "%s", sent->name);
    }
    LKS_TRY(lks_fault_report(&trial->fault, error));
    job all = {trial, target->port, join_transfers, &trial->outputs, AT_ONCE};
    return lks_target_run(target, trial->what->ranks, run_rank, &all, &trial->outputs, error);
}

const lks_case_kind *lks_transfers_kind(void)
{
    static const lks_case_kind kind = {
        .name = "transfers", .prepare = prepare_transfers, .run = run_transfers};
    return &kind;
}
