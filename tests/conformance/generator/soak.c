/* Runs that are long enough for a counter of 8 to 17 bits to wrap, a ring to come round and a leak
 * to tell. Every fill is a new pattern, so each piece of work that is lost, repeated or late shows
 * in a check. */
#include "workloads.h"

enum { PAST_2_16 = 66000, PAST_2_18 = 264000, PAST_2_20 = 1050000 };

static json_t *with_tensors(int ranks, const char *fields, const char *tensors)
{
    json_t *workload = new_workload(ranks);
    extend(workload, "{%s}", fields);
    extend(workload, "{'tensors':[%s]}", tensors);
    return workload;
}

static void add_local_work(generator *g)
{
    /* Three terms in turn, so that a launch with an older one's arguments shows too. */
    json_t *workload = with_tensors(1, "", "{'count':5,'times':4}");
    add_script(workload,
               "begin; fill t0 b60; fill t1 b60; fill t2 b60; fill t3 b60; "
               "begin; add f[0,3] t3; repeat x1000; check f3; record; reach; repeat x%d",
               PAST_2_20 / 1000);
    add_workload(g, workload, 0, "PORT-14 PORT-10", "launches");

    /* Each tensor of a chain gets what the one before it has just got. */
    static const char *const chains[][3] = {
        {"uploads_and_downloads", "copy",
         "{'memory':'locked','count':9},{'count':9},{'memory':'locked','count':9},{'count':9},"
         "{'memory':'locked','count':9},{'count':9},{'memory':'locked','count':9}"},
        {"copies_on_device", "copy", "{'count':9,'times':7}"},
        {"host_calls", "host", "{'memory':'locked','count':9,'times':7}"}};
    for (size_t i = 0; i < LKS_COUNT(chains); i++) {
        workload = with_tensors(1, "", chains[i][2]);
        add_script(workload,
                   "begin; fill t0; begin; %s f[0,6] t[1,6]; repeat x6; check f6; repeat x%d",
                   chains[i][1], PAST_2_18 / 6);
        add_workload(g, workload, 0, i < 2 ? "PORT-15 PORT-10" : "PORT-16 PORT-10", "%s",
                     chains[i][0]);
    }

    /* More than 2^32 bytes pass through one stream, each way. */
    workload = with_tensors(1, "'sampled':true",
                            "{'memory':'locked','count':1048579},{'count':1048579},"
                            "{'memory':'locked','count':1048579}");
    add_script(workload, "begin; fill t0; copy f0 t1; copy f1 t2; check f2; repeat x1030");
    add_workload(g, workload, 0, "PORT-15", "bytes_copied");
}

#define HELD_WAIT                                                                                  \
    "hold; fill; record; wait s1; check s1; record s1 e1; pending e1; release; reach e1"

/* Between two waits for one stream lies so much work that a difference of its counts may wrap. */
static void add_waits_apart(generator *g, const char *name, const int *gaps, size_t count)
{
    json_t *workload = with_tensors(1, "'streams':2,'events':2", "{'count':3,'times':3}");
    for (size_t i = 0; i < count; i++)
        add_script(workload, "record; wait s1; begin; copy f1 t2; repeat x%d; " HELD_WAIT, gaps[i]);
    add_workload(g, workload, 0, "PORT-11", "%s", name);
}

/* The same for 24 bits, in rounds so that the queue stays short. Each is held while it is issued,
 * which spares the device a wake-up for every copy. A third stream waits for each, so whichever
 * count wraps, it does so between the work that is done and the work that is waited for. */
static void add_waits_furthest_apart(generator *g)
{
    static const int rounds[] = {1 << 8, (1 << 12) - (1 << 7)}; /* of 2^12 copies */
    json_t *workload = with_tensors(1, "'streams':3,'events':2", "{'count':3,'times':3}");
    for (size_t i = 0; i < LKS_COUNT(rounds); i++)
        add_script(workload,
                   "begin; hold; begin; copy f1 t2; repeat x4096; fill; record; wait s2; check s2; "
                   "record s2; release; reach; repeat x%d; " HELD_WAIT,
                   rounds[i]);
    add_workload(g, workload, 0, "PORT-11", "waits_furthest_apart");
}

/* A device may pack waits that follow each other, as many as fit. Each in turn is the one that
 * matters. */
static void add_waits_in_a_row(generator *g)
{
    json_t *workload = with_tensors(1, "'streams':13,'events':13", "{'count':3}");
    add_script(workload,
               "begin; hold s[1,12]; fill s[1,12]; begin; record s[1,12] e[1,12]; "
               "wait e[1,12]; repeat x12; check; record; pending; release; reach; repeat x12");
    add_workload(g, workload, 0, "PORT-11", "waits_in_a_row");
}

static void add_events(generator *g)
{
    /* A producer and a consumer, all queued while the producer is held. */
    static const int event_counts[] = {1, 5000};
    for (size_t i = 0; i < LKS_COUNT(event_counts); i++) {
        const int n = event_counts[i];
        json_t *workload = with_tensors(1, "'streams':2", "{'memory':'locked','count':3}");
        extend(workload, "{'events':%d}", 2 * n);
        add_script(workload,
                   "begin; hold; begin; fill; record e[0,%d]; wait s1 e[0,%d]; check s1; "
                   "record s1 e[%d,%d]; wait e[%d,%d]; repeat x%d; "
                   "record s1 e0; pending; release; reach; repeat x4",
                   n, n, n, n, n, n, PAST_2_16 / 4);
        add_workload(g, workload, 0, "PORT-11", "ping_pong-events%d", 2 * n);
    }

    /* An event's counter is tried where it may wrap, with work held before it. */
    json_t *workload = with_tensors(1, "'streams':2,'events':2", "{'count':3}");
    add_script(workload,
               "begin; hold; begin; fill; record; wait s1; repeat x%d; check s1; record s1 e1; "
               "pending; pending e1; release; reach e1; repeat x9",
               PAST_2_18 / 8);
    add_workload(g, workload, 0, "PORT-11 PORT-12", "one_event_recorded_again");

    static const int far[] = {200, 40000, PAST_2_16 - 470};
    static const int further[] = {(1 << 12) - 60, (1 << 18) - 60, (1 << 20) - 60};
    add_waits_apart(g, "waits_far_apart", far, LKS_COUNT(far));
    add_waits_apart(g, "waits_further_apart", further, LKS_COUNT(further));
    add_waits_furthest_apart(g);
    add_waits_in_a_row(g);

    workload = with_tensors(1, "'streams':2", "{'memory':'locked','count':3}");
    add_script(workload,
               "begin; fill s[0,2]; record s[0,2]; reach; check s[0,2,1]; "
               "record s[0,2,1]; reach; repeat x%d",
               PAST_2_16 / 2);
    add_workload(g, workload, 0, "PORT-12", "host_waits");
}

/* Queues that grow past any ring's length before their first piece runs. */
static void add_deep_queues(generator *g)
{
    enum { PIECES = 7 }; /* of a round */
    static const int depths[] = {5000, PAST_2_16};
    for (size_t i = 0; i < LKS_COUNT(depths); i++) {
        json_t *workload = with_tensors(1, "", "{'count':5,'times':2}");
        add_script(workload,
                   "add t1; record; reach; hold; begin; fill t0; fill t1; add t1; check f1; "
                   "repeat x%d; record; pending",
                   depths[i] / PIECES);
        add_workload(g, workload, i == 0 ? QUICK : 0, "PORT-10", "deep_queue-%d", depths[i]);
    }
    json_t *workload = with_tensors(2, "", "{'count':5,'times':2}");
    add_script(workload, "hold; begin; fill t0; transfer t1 d1; all_reduce f1 t1; check f1; "
                         "repeat x4200; record; pending");
    add_workload(g, workload, 0, "PORT-10 PORT-20", "deep_queue-communication");

    /* One stream is held, and all the others wait for it through each other. */
    workload = with_tensors(1, "'streams':30,'events':30", "{'count':257,'times':30}");
    add_script(workload, "hold; fill; begin; record s[0,29] e[0,29]; wait s[1,29] e[0,29]; "
                         "copy f[0,29] t[1,29] s[1,29]; repeat x29; record s29 e29; pending e29");
    add_workload(g, workload, QUICK, "PORT-11", "chain_of_streams");

    /* No stream may share a queue with the held one. */
    workload = with_tensors(1, "'streams':8", "{'count':257,'times':9}");
    add_script(workload, "hold; begin; copy f[1,7] t[2,7] s[1,7]; record s[1,7]; reach; "
                         "repeat x7");
    add_workload(g, workload, 0, "PORT-10", "streams_advance_apart");

    /* An event keeps what it holds while thousands of others are recorded. */
    workload = with_tensors(1, "'streams':3,'events':4200", "{'count':257}");
    add_script(workload,
               "hold; fill; record; begin; record s1 e[1,4199]; repeat x%d; pending; "
               "wait s2; check s2; record s2 e1; pending e1",
               PAST_2_16);
    add_workload(g, workload, 0, "PORT-11 PORT-12", "old_event");
}

static void add_messages(generator *g)
{
    json_t *workload = with_tensors(2, "", "{'count':3,'times':4}");
    add_script(workload,
               "begin; fill t0; fill t1; transfer f[0,2] t[2,2] d1 x2; check f2; check f3; "
               "repeat x%d",
               PAST_2_16);
    add_workload(g, workload, 0, "PORT-21", "messages");

    for (move_id id = RING; id < MOVE_COUNT; id++) {
        const move *m = move_of(id);
        for (int ranks = id == RING ? 3 : 2; ranks <= 3; ranks++) {
            workload = new_workload(ranks);
            add_ends(workload, id, ranks, LKS_F32, ranks == 2 ? 3 : 9001, false);
            add_script(workload, "begin; fill t0; %s f0 t1; check f1; repeat x%d", m->action,
                       ranks == 2 ? PAST_2_16 : 1100);
            add_workload(g, workload, 0, m->rules, "%s-ranks%d", m->name, ranks);
        }
    }

    workload = with_tensors(2, "'sampled':true", "{'count':1048579}");
    add_script(workload, "begin; fill; transfer p0 q1; all_reduce; check; repeat x1030");
    add_workload(g, workload, 0, "PORT-21 PORT-22", "bytes_sent");
}

/* Over 2^32 words, which a real job gathers in its first step. */
static void add_traffic(generator *g, move_id id)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    json_t *workload = new_workload(ranks);
    extend(workload, "{'sampled':true}");
    add_ends(workload, id, ranks, LKS_F32, 4 * MIB / (m->from_whole || m->to_whole ? 2 : 1) + 3,
             false);
    add_script(workload, "begin; fill t0; %s f0 t1; check f1; repeat x1030", m->action);
    add_workload(g, workload, 0, m->rules, "words-%s", m->name);
}

/* Over 2^32 units of 16 bytes each way, which a real job moves in its first minutes. Patterns
 * circle through one tensor more than there are of them, so a piece that is lost on the way stays
 * lost, and nothing need be checked before the end. */
static void add_circuits(generator *g)
{
    json_t *workload = with_tensors(1, "",
                                    "{'count':32771},{'memory':'locked','count':32771},"
                                    "{'count':32771},{'memory':'locked','count':32771}");
    add_script(workload, "begin; hold; begin; copy f[0,4,1] t[0,4]; repeat x1024; release; record; "
                         "reach; repeat x1025");
    add_workload(g, workload, 0, "PORT-15", "circuit-copies");

    workload = with_tensors(2, "", "{'count':262147,'times':3}");
    add_script(workload, "begin; begin; transfer f[0,3,1] t[0,3] d1; repeat x256; record; reach; "
                         "repeat x257");
    add_workload(g, workload, 0, "PORT-21", "circuit-transfers");
}

/* As much through a gather, whose result cannot circle. Only the calls around 2^36 bytes are
 * checked. */
static void add_long_gather(generator *g)
{
    json_t *workload = new_workload(2);
    add_ends(workload, ALL_GATHER, 2, LKS_F32, MIB / 8 + 3, false);
    add_script(workload, "begin; begin; all_gather f0 t1; repeat x256; record; reach; repeat x255; "
                         "begin; fill t0; all_gather f0 t1; check f1; repeat x512");
    add_workload(g, workload, 0, "PORT-22", "packets-all_gather");
}

void make_soak_cases(generator *g)
{
    begin_section(g, "port/soak");
    add_deep_queues(g);
    add_local_work(g);
    add_events(g);
    add_messages(g);
    static const move_id counted[] = {UPLOAD,     DOWNLOAD,       ON_DEVICE, ONE_WAY,
                                      ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE};
    for (size_t i = 0; i < LKS_COUNT(counted); i++)
        add_traffic(g, counted[i]);
    add_circuits(g);
    add_long_gather(g);
}
