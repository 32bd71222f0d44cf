/* Buffers that are used again, and the order of streams, at the sizes for which a port registers
 * memory, stages data or takes another queue. Stale data is stale throughout, so the largest size
 * is only sampled. */
#include "workloads.h"

#include <string.h>

static const int64_t sizes[] = {2 * KIB, 160 * KIB, 5 * MIB, 68 * MIB};

/* Tensors 0 and 1 are the move's ends. */
static json_t *with_ends_alone(move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    const int64_t count = bytes / 4 / (m->from_whole || m->to_whole ? ranks : 1);
    json_t *workload = new_workload(ranks);
    if (bytes > 16 * MIB)
        extend(workload, "{'sampled':true}");
    add_tensor(workload, m->from_memory, LKS_F32, count * (m->from_whole ? ranks : 1), 0, "");
    add_tensor(workload, m->to_memory, LKS_F32, count * (m->to_whole ? ranks : 1), 0, "");
    return workload;
}

/* The same, and 2 is a device tensor like 0. */
static json_t *with_ends(move_id id, int64_t bytes)
{
    json_t *workload = with_ends_alone(id, bytes);
    const json_t *from = json_array_get(json_object_get(workload, "tensors"), 0);
    const int64_t count = json_integer_value(json_object_get(from, "count"));
    add_tensor(workload, "device", LKS_F32, count, 0, "");
    return workload;
}

/* The same call again, after each kind of work that a cache would have to notice. */
static void add_rewrites(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    const bool on_device = strcmp(m->from_memory, "device") == 0;
    const char *const changes[] = {"fill t0",
                                   "fill t1",
                                   "fill t0 b0",
                                   id == HOST_CALL ? NULL : "copy f2 t0",
                                   on_device ? "add f2 t0" : NULL,
                                   m->communicates ? "fill t2; transfer f2 t0 d1" : NULL,
                                   m->communicates ? "fill t0 b999; all_reduce f0 t0" : NULL,
                                   "reallocate",
                                   "reallocate g1048576"};
    json_t *workload = with_ends(id, bytes);
    add_script(workload, "%s f0 t1; check f1", m->action);
    for (size_t i = 0; i < LKS_COUNT(changes); i++) {
        if (changes[i])
            add_script(workload, "%s; %s f0 t1; check f1", changes[i], m->action);
    }
    add_workload(g, workload, bytes == sizes[1] ? QUICK : 0, m->rules, "rewritten-%s-%" PRId64,
                 m->name, bytes);
}

/* The same call after a few words have changed, which a fingerprint of the source would miss. */
static void add_touches(generator *g, move_id id, lks_type type, int64_t bytes)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    json_t *workload = new_workload(ranks);
    add_ends(workload, id, ranks, type, bytes / 4 / ranks, false);
    add_script(workload, "begin; begin; %s f0 t1; repeat x2; check f1; touch t0; repeat x3",
               m->action);
    add_workload(g, workload, 0, m->rules, "touched-%s-%s-%" PRId64, m->name, lks_type_name(type),
                 bytes);
}

/* Zeros but for a few words, as an embedding's gradient nearly is. */
static void add_nearly_empty(generator *g, move_id id, lks_type type, int64_t bytes)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1, parts = m->from_whole || m->to_whole ? ranks : 1;
    json_t *workload = new_workload(ranks);
    add_ends(workload, id, ranks, type, bytes / (type == LKS_I64 ? 8 : 4) / parts, false);
    add_script(workload, "fill t0 b0; touch t0; %s f0 t1", m->action);
    add_workload(g, workload, 0, m->rules, "nearly_empty-%s-%s-%" PRId64, m->name,
                 lks_type_name(type), bytes);
}

/* Stretches of narrow words, which a library might send or add in fewer bits. */
static void add_units(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    json_t *workload = new_workload(ranks);
    add_tensor(workload, m->from_memory, LKS_I64, bytes / 8 * (m->from_whole ? ranks : 1), 0,
               "'values':'units'");
    add_tensor(workload, m->to_memory, LKS_I64, bytes / 8 * (m->to_whole ? ranks : 1), 0, "");
    add_script(workload, "%s f0 t1", m->action);
    add_workload(g, workload, 0, m->rules, "units-%s-%" PRId64, m->name, bytes);
}

/* Several moves of one size in flight, which a shared staging buffer would mix up. */
static void add_overlapping(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1, moves = bytes > 16 * MIB ? 2 : 5;
    json_t *workload = new_workload(ranks);
    extend(workload, "{'streams':%d,'sampled':%s}", moves, bytes > MIB ? "true" : "false");
    if (m->communicates)
        extend(workload, "{'communicators':[[],[]]}");
    add_script(workload, "hold; record");
    for (int i = 0; i < moves; i++) {
        add_ends(workload, id, ranks, LKS_F32, bytes / 4 / ranks, false);
        add_script(workload, "wait s%d; %s f%d t%d s%d c%d", i, m->action, 2 * i, 2 * i + 1, i,
                   m->communicates ? i % 2 : 0);
    }
    add_workload(g, workload, 0, m->rules, "at_once-%s-%" PRId64, m->name, bytes);
}

/* Sizes that fall and rise, so that a staging buffer or a plan that is kept from an earlier move
 * has the wrong length. */
static void add_changing_sizes(generator *g, move_id id)
{
    static const int64_t counts[] = {70001, 3 * MIB / 2 + 5, 300007, 1021, 3 * MIB + 1, 70001};
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    json_t *workload = new_workload(ranks);
    for (int i = 0; i < (int)LKS_COUNT(counts); i++) {
        add_ends(workload, id, ranks, LKS_F32, counts[i] / ranks, i % 2);
        add_script(workload, "%s f%d t%d", m->action, 2 * i, 2 * i + 1);
    }
    add_workload(g, workload, 0, m->rules, "changing_sizes-%s", m->name);
}

/* Sizes that a cache of plans puts in one class, as two groups are that differ by a norm. */
static void add_near_sizes(generator *g, move_id id, int64_t count)
{
    static const int64_t more[] = {1024, 2048, 0};
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    json_t *workload = new_workload(ranks);
    for (int i = 0; i < (int)LKS_COUNT(more); i++) {
        add_ends(workload, id, ranks, LKS_F32, count + more[i], false);
        add_script(workload, "%s f%d t%d", m->action, 2 * i, 2 * i + 1);
    }
    add_workload(g, workload, 0, m->rules, "near_sizes-%s-%" PRId64, m->name, count);
}

/* One address with several lengths, which a registration or a plan that is kept for it would not
 * have. */
static void add_parts(generator *g, move_id id, int64_t bytes, bool near)
{
    static const int lists[][6] = {{256, 8, 2, 1, 4, 64}, {65, 64, 16, 15, 6, 5}};
    const int *parts = lists[near];
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    json_t *workload = new_workload(ranks);
    add_ends(workload, id, ranks, LKS_F32, bytes / 4 / (m->from_whole || m->to_whole ? ranks : 1),
             false);
    for (size_t i = 0; i < LKS_COUNT(*lists); i++)
        add_script(workload, "%s f0 t1 k%d; check f1; fill t0; fill t1", m->action, parts[i]);
    add_workload(g, workload, 0, m->rules, "%sparts-%s-%" PRId64, near ? "near_" : "", m->name,
                 bytes);
}

/* One source with another result, and one result with another source, which a plan that is kept for
 * either would not have. */
static void add_other_ends(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    json_t *workload = new_workload(ranks);
    extend(workload, "{'sampled':%s}", bytes > MIB ? "true" : "false");
    for (int pair = 0; pair < 2; pair++)
        add_ends(workload, id, ranks, LKS_F32,
                 bytes / 4 / (m->from_whole || m->to_whole ? ranks : 1), false);
    static const int ends[][2] = {{0, 1}, {0, 3}, {2, 3}, {2, 1}, {0, 1}};
    for (size_t i = 0; i < LKS_COUNT(ends); i++)
        add_script(workload, "fill t%d; %s f%d t%d; check f1; check f3", ends[i][0], m->action,
                   ends[i][0], ends[i][1]);
    add_workload(g, workload, 0, m->rules, "other_ends-%s-%" PRId64, m->name, bytes);
}

/* The engine has all its tensors in one buffer, and makes the same call step after step. A port may
 * then keep it as a request, which must not serve a call with another end. */
static void add_hot_ends(generator *g, move_id id, int64_t bytes, int runs)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    const int64_t count = bytes / 4 / (m->from_whole || m->to_whole ? ranks : 1);
    const bool one_memory = strcmp(m->from_memory, m->to_memory) == 0;
    json_t *workload = new_workload(ranks);
    extend(workload, "{'sampled':%s}", bytes > MIB ? "true" : "false");
    for (int64_t i = 0; i < 4; i++) {
        const bool whole = i < 2 ? m->from_whole : m->to_whole;
        add_tensor(workload, i < 2 ? m->from_memory : m->to_memory, LKS_F32,
                   count * (whole ? ranks : 1), i * (bytes + 4 * KIB),
                   i % 2 || (i > 0 && one_memory) ? "'follows':true" : "");
    }
    add_script(workload,
               "begin; %s f0 t2; repeat x%d; fill t0; %s f0 t3; check f2; check f3; %s f1 t2; "
               "check f2; %s f1 t3",
               m->action, runs, m->action, m->action, m->action);
    add_workload(g, workload, 0, m->rules, "hot_ends-%s-%" PRId64, m->name, bytes);
}

/* The move runs beside each other kind, with nothing to order them. They may share a staging buffer
 * or an engine that each has to itself in other cases. On one communicator, the port must order
 * them. */
static void add_beside(generator *g, move_id id, int64_t bytes, bool one_communicator)
{
    static const move_id others[] = {UPLOAD,     DOWNLOAD,       RING,
                                     ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE};
    /* For each of the two: a whole and a half on the device, a second whole, and one on the host.
     */
    static const int ends[MOVE_COUNT][2] = {
        [UPLOAD] = {3, 2},     [DOWNLOAD] = {0, 3},       [RING] = {0, 2},
        [ALL_GATHER] = {1, 2}, [REDUCE_SCATTER] = {0, 1}, [ALL_REDUCE] = {0, 2}};
    json_t *workload = new_workload(2);
    extend(workload, "{'streams':2,'events':2,'communicators':[[],[]],'sampled':true}");
    for (int i = 0; i < 8; i++)
        add_tensor(workload, i % 4 == 3 ? "locked" : "device", LKS_F32,
                   bytes / (i % 4 == 1 ? 8 : 4), 0, "");
    for (size_t i = 0; i < LKS_COUNT(others); i++) {
        const int *first = ends[id], *second = ends[others[i]];
        if (one_communicator ? move_of(others[i])->communicates : others[i] != id)
            add_script(workload,
                       "fill t%d; fill t%d; record; wait s1; %s f%d t%d; %s f%d t%d s1 c%d; "
                       "record s1 e1; wait e1; check f%d; check f%d",
                       first[0], 4 + second[0], move_of(id)->action, first[0], first[1],
                       move_of(others[i])->action, 4 + second[0], 4 + second[1], !one_communicator,
                       first[1], 4 + second[1]);
    }
    add_workload(g, workload, 0, "PORT-10 PORT-20", "%s_others-%s-%" PRId64,
                 one_communicator ? "before" : "beside", move_of(id)->name, bytes);
}

/* Each end in turn is late. The other must neither reuse its source nor read its result too soon.
 */
static void add_late_member(generator *g, move_id id, int ranks, int64_t bytes)
{
    const move *m = move_of(id);
    json_t *workload = new_workload(ranks);
    extend(workload, "{'sampled':%s}", bytes > MIB ? "true" : "false");
    add_ends(workload, id, ranks, LKS_F32, bytes / 4 / (m->from_whole || m->to_whole ? ranks : 1),
             false);
    for (int late = 0; late < 2; late++)
        add_script(workload,
                   "hold r%d; fill t0; %s f0 t1; fill t0; check f1; linger r%d m40; release; "
                   "record; reach",
                   late, m->action, late);
    add_workload(g, workload, 0, "PORT-10 PORT-21 PORT-22", "late-%s-ranks%d-%" PRId64, m->name,
                 ranks, bytes);
}

/* While the move waits for rank 0, another stream writes the rest of its result's first and last
 * page. */
static void add_neighbours(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    const int64_t count = bytes / 8 + 1, result = count * (m->to_whole ? 2 : 1);
    json_t *workload = new_workload(2);
    extend(workload, "{'streams':2}");
    add_tensor(workload, "device", LKS_F32, count * (m->from_whole ? 2 : 1), 0, "");
    add_tensor(workload, "device", LKS_F32, 64, 0, "");
    add_tensor(workload, "device", LKS_F32, result, KIB, "'follows':true");
    add_tensor(workload, "device", LKS_F32, 64, 2 * KIB + 4 * result, "'follows':true");
    add_script(workload,
               "hold r0; %s f0 t2; linger m10; fill t1 s1; fill t3 s1; record s1; reach; "
               "linger r0 m10; release",
               m->action);
    add_workload(g, workload, 0, "PORT-9 PORT-10", "neighbours-%s-%" PRId64, m->name, bytes);
}

/* The move comes directly after a wait for work that still reads its result and writes its source.
 * Each rank in turn is the only one held, so that its peer is ready. */
static void add_after_a_wait(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    json_t *workload = with_ends_alone(id, bytes);
    extend(workload, "{'streams':2}");
    for (int late = 0; late < (m->communicates ? 2 : 1); late++)
        add_script(workload,
                   "hold r%d; check f1; fill t0; record; wait s1; %s f0 t1 s1; linger r%d m20; "
                   "release; record s1; reach",
                   late, m->action, late);
    add_workload(g, workload, 0, "PORT-11", "after_a_wait-%s-%" PRId64, m->name, bytes);
}

/* An event directly after the move must cover all of it, though a port may spread so much over
 * several engines. Another stream at once reads the result's end, and rewrites the source. */
static void add_before_an_event(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    json_t *workload = with_ends_alone(id, bytes);
    extend(workload, "{'streams':3}");
    add_script(workload, "%s f0 t1; record; wait s1; wait s2; check f1 s1; fill t0 s2", m->action);
    add_workload(g, workload, 0, "PORT-11", "before_an_event-%s-%" PRId64, m->name, bytes);
}

/* A wait must outlast work that has nothing to do. */
static void add_empty_work(generator *g)
{
    static const char *const work[] = {"copy", "add", "all_reduce", "all_gather", "reduce_scatter"};
    json_t *workload = new_workload(2);
    extend(workload, "{'streams':2,'events':2,'tensors':[{'count':3},{'count':0,'times':2}]}");
    add_script(workload, "add f1 t2; record; reach");
    for (size_t i = 0; i <= LKS_COUNT(work); i++)
        add_script(workload,
                   "hold s1; fill s1; record s1; wait; %s f1 t2; check; record e1; pending e1; "
                   "release; reach e1",
                   i < LKS_COUNT(work) ? work[i] : "transfer d1");
    add_workload(g, workload, 0, "PORT-11", "empty_work_after_a_wait");
}

/* No wait has a limit, not even a minute. Rank 0 is late for a stream's wait, a receive, a send and
 * a collective. */
static void add_long_wait(generator *g)
{
    json_t *workload = new_workload(4);
    extend(workload, "{'streams':2,'communicators':[[],[[0,3],[1],[2]]]}");
    append(workload, "tensors", "{'count':300007,'times':4}");
    add_script(
        workload,
        "hold r0; fill t0; fill t3; record; wait s1; check f3 s1; transfer f0 t1 p0 q1; "
        "and f0 t1 p2 q0; all_reduce f0 t2 c1; check f1; check f2; fill t0; linger r0 m65000");
    add_workload(g, workload, 0, "PORT-11 PORT-21 PORT-22", "long_wait");
}

/* As CNF-9's scripts. The move must wait for its source, must be done before an event after it is
 * reached, and must have read its source by then. */
static void add_ordering(generator *g, move_id id, int64_t bytes)
{
    const move *m = move_of(id);
    json_t *workload = with_ends_alone(id, bytes);
    extend(workload, "{'streams':3,'events':2}");
    add_script(workload, "hold; fill t0; fill t1; %s f0 t1; fill t0; check f1; release", m->action);
    add_script(workload,
               "record; reach; hold; fill t0; record; wait s1; %s f0 t1 s1; record s1 e1; "
               "wait s2 e1; check f1 s2; wait e1; fill t0; pending e1; release",
               m->action);
    add_script(workload,
               "record; wait s2; %s f0 t1 s2; record s2; reach; fill t0 s1; check f1; "
               "record s1; wait; %s f0 t1; check f1",
               m->action, m->action);
    add_workload(g, workload, bytes == sizes[2] ? QUICK : 0, "PORT-10 PORT-11", "%s-%" PRId64,
                 m->name, bytes);
}

/* Each kind of work that reads tensor 0, then at once each that writes it, and the first again. A
 * device may give each kind an engine of its own, and must order them all the same. */
static void add_back_to_back(generator *g, const char *memory, int64_t bytes)
{
    static const char *const on_device[][2] = {{"copy t1", "copy f2"},
                                               {"copy t3", "copy f4"},
                                               {"add t3", "add f4"},
                                               {"transfer t3 d1", "transfer f4 d1"},
                                               {"all_reduce t3", "all_reduce f4"},
                                               {NULL}};
    static const char *const on_host[][2] = {
        {"copy t3", "copy f4"}, {"copy t1", "copy f2"}, {"host t1", "host f2"}, {NULL}};
    const char *const(*work)[2] = strcmp(memory, "device") == 0 ? on_device : on_host;
    json_t *workload = new_workload(work == on_device ? 2 : 1);
    extend(workload, "{'sampled':true}");
    for (int i = 0; i < 5; i++)
        add_tensor(workload,
                   i == 0  ? memory
                   : i < 3 ? "locked"
                           : "device",
                   LKS_F32, bytes / 4, 0, "");
    for (size_t reader = 0; work[reader][0]; reader++) {
        const int result = strstr(work[reader][0], "t1") ? 1 : 3;
        for (size_t writer = 0; work[writer][0]; writer++)
            add_script(workload,
                       "hold; fill t0 b999; fill t%d b999; fill t%d b999; %s; %s; check f%d; "
                       "fill t0 b999; %s; %s; check f%d; release; record; reach",
                       result, strstr(work[writer][1], "f2") ? 2 : 4, work[reader][0],
                       work[writer][1], result, work[writer][1], work[reader][0], result);
    }
    add_workload(g, workload, 0, "PORT-10", "back_to_back-%s-%" PRId64, memory, bytes);
}

/* A sharded step: gradients are reduced, and weights gathered, each on its own stream and
 * communicator, beside transfers between stages. */
static void add_mesh(generator *g, int64_t count, int rounds)
{
    json_t *workload = new_workload(4);
    extend(workload, "{'streams':3,'events':3,'communicators':[[[0,1],[2,3]],[[0,2],[1,3]],[]]}");
    append(workload, "tensors", "{'count':%" PRId64 ",'times':3}", 2 * count);
    append(workload, "tensors", "{'count':%" PRId64 "}", count);
    add_script(workload,
               "begin; fill t0; reduce_scatter f0 t3; record; wait s1; all_gather f3 t1 s1; "
               "check f1 s1; fill t3 s1; all_reduce f3 t3 s1 c2; record s1 e1; wait s2 e1; "
               "transfer f1 t2 d1 s2 c1; check f2 s2; check f3 s2; record s2 e2; wait e2; "
               "repeat x%d",
               rounds);
    add_workload(g, workload, 0, "PORT-20 PORT-18", "three_communicators-%" PRId64, count);
}

static void add_many_communicators(generator *g)
{
    json_t *workload = new_workload(2);
    append(workload, "tensors", "{'count':1021,'times':2}");
    for (int i = 0; i < 18; i++) {
        append(workload, "communicators", "[]");
        add_script(workload, "fill t0; all_reduce c%d; transfer f0 t1 d1 c%d; check f1", i, i);
    }
    add_workload(g, workload, 0, "PORT-18 PORT-20", "many_communicators");
}

void make_reuse_cases(generator *g)
{
    begin_section(g, "port/reuse");
    for (move_id id = UPLOAD; id <= ONE_WAY; id++) {
        for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
            add_rewrites(g, id, sizes[i]);
            add_overlapping(g, id, sizes[i]);
            add_other_ends(g, id, sizes[i]);
        }
        add_hot_ends(g, id, sizes[1], 1100);
        add_hot_ends(g, id, 9 * MIB, 70);
        add_hot_ends(g, id, sizes[3], 5);
        add_changing_sizes(g, id);
        add_near_sizes(g, id, 2 * MIB + 4 * KIB);
        add_parts(g, id, 640 * KIB, false);
        add_parts(g, id, 20 * MIB, false);
        add_parts(g, id, 65 * 288 * KIB, true);
        for (int64_t bytes = 24 * KIB; bytes < 16 * MIB; bytes *= 8) {
            add_touches(g, id, LKS_F32, bytes);
            if (bytes < MIB)
                add_touches(g, id, LKS_I32, bytes);
        }
        add_nearly_empty(g, id, LKS_F32, id == REDUCE_SCATTER ? 136 * MIB : 34 * MIB);
        add_units(g, id, 2 * MIB);
        add_units(g, id, move_of(id)->sums ? 66 * MIB : 18 * MIB);
        if (id == RING)
            add_parts(g, id, 65 * 4 * 288 * KIB, true);
        if (move_of(id)->sums)
            add_nearly_empty(g, id, LKS_I64, 34 * MIB);
    }
    begin_section(g, "port/large_ordering");
    for (move_id id = UPLOAD; id < MOVE_COUNT; id++) {
        for (size_t i = 1; i < LKS_COUNT(sizes); i++)
            add_ordering(g, id, sizes[i]);
    }
    for (move_id id = RING; id <= ONE_WAY; id++) {
        for (size_t i = 0; i < LKS_COUNT(sizes); i++)
            add_late_member(g, id, id != ONE_WAY && i % 2 ? 4 : 2, sizes[i]);
        add_neighbours(g, id, sizes[1]);
        add_neighbours(g, id, sizes[2]);
    }
    for (int64_t bytes = 5 * MIB; bytes < 40 * MIB; bytes *= 7) {
        add_back_to_back(g, "device", bytes);
        add_back_to_back(g, "locked", bytes);
    }
    for (move_id id = UPLOAD; id < MOVE_COUNT; id = id == DOWNLOAD ? RING : id + 1)
        add_beside(g, id, sizes[3], false);
    for (move_id id = RING; id < MOVE_COUNT; id++)
        add_beside(g, id, sizes[3], true);
    for (move_id id = UPLOAD; id <= ONE_WAY; id++) {
        add_after_a_wait(g, id, sizes[2]);
        add_after_a_wait(g, id, move_of(id)->communicates ? 136 * MIB : 264 * MIB);
        add_before_an_event(g, id, move_of(id)->communicates ? 264 * MIB : 520 * MIB);
    }
    add_empty_work(g);
    add_long_wait(g);
    add_mesh(g, 37, 300);
    add_mesh(g, 600011, 3);
    add_many_communicators(g);
}
