/* What the exchanges of tensor, context and expert ranks ask of a port's transfers (CNF-82). */
#include "workloads.h"

#include "seeded.h"

/* As experts trade tokens: whole lines, any number of them, and nothing between some ranks. */
static void add_uneven(generator *g, int ranks, lks_type type, int width)
{
    json_t *description = parse("{'kind':'transfers','since':'1.1','ranks':%d,'shift':1}", ranks);
    if (type == LKS_BF16)
        extend(description, "{'dtype':'bf16'}");
    uint64_t random = (uint64_t)ranks;
    for (int pair = 0; pair < ranks * ranks; pair++) {
        const int from = pair / ranks, to = pair % ranks;
        const int lines = (int)lks_seeded_below(&random, 5) * (to == 1 ? 9 : 1);
        if (from != to && lines > 0)
            append(description, "messages",
                   "{'from':%d,'to':%d,'batch':0,'type':'%s','count':%d,'values':'ordinary'}", from,
                   to, lks_type_name(type), lines * width);
    }
    add_case(g, description, ANY | (ranks == 3 && width == 7 ? QUICK : 0), "PORT-21 PAR-11",
             "uneven-ranks%d-%s-%d", ranks, lks_type_name(type), width);
}

/* Tensor 0 is for sending, and tensor d for what comes from d places behind. With `gathers` all
 * peers get tensor 0. Otherwise each gets a tensor of its own, and the farther the longer. */
static json_t *all_to_all(int ranks, lks_type type, int64_t count, bool gathers)
{
    json_t *workload = new_workload(ranks);
    const int64_t size = (int64_t)lks_type_bytes(type);
    for (int i = 0; i < (gathers ? ranks : 2 * ranks); i++)
        add_tensor(workload, "device", type, gathers ? count : count + i % ranks * (count / 3),
                   i * size, "");
    return workload;
}

static void add_group(json_t *workload, int ranks, bool gathers)
{
    for (int d = 1; d < ranks; d++)
        add_script(workload, "%s f%d t%d d%d", d == 1 ? "transfer" : "and", gathers ? 0 : ranks + d,
                   d, d);
}

static void add_many_peers(generator *g, int ranks, lks_type type, int64_t count, bool gathers)
{
    json_t *workload = all_to_all(ranks, type, count, gathers);
    add_group(workload, ranks, gathers);
    add_workload(g, workload, 0, "PORT-21 PAR-5", "%s-ranks%d-%s-%" PRId64,
                 gathers ? "one_to_many" : "all_to_all", ranks, lks_type_name(type), count);
}

/* As in a job's arena, where a send from the wrong offset still finds memory to read. */
static void add_in_one_buffer(generator *g, int ranks, int64_t count)
{
    json_t *workload = new_workload(ranks);
    for (int i = 0; i < ranks; i++)
        add_tensor(workload, "device", LKS_F32, count, i * 8 * count, i ? "'follows':true" : "");
    add_group(workload, ranks, true);
    add_workload(g, workload, 0, "PORT-21 PAR-5", "one_buffer-ranks%d-%" PRId64, ranks, count);
}

/* One rank trades with all the others, as that of a favoured expert does. No message is huge, but
 * together they overflow a staging buffer. */
static void add_hub(generator *g, int ranks, int64_t bytes)
{
    json_t *workload = new_workload(ranks);
    extend(workload, "{'sampled':true}");
    append(workload, "tensors", "{'count':%" PRId64 ",'times':%d}", bytes / 4, ranks);
    for (int peer = 1; peer < ranks; peer++)
        add_script(workload, "%s f0 t%d p%d q0", peer == 1 ? "transfer" : "and", peer, peer);
    for (int peer = 1; peer < ranks; peer++)
        add_script(workload, "%s f%d t0 p0 q%d", peer == 1 ? "transfer" : "and", peer, peer);
    add_workload(g, workload, 0, "PORT-21 PAR-11", "hub-ranks%d-%" PRId64, ranks, bytes);
}

/* In one group a rank receives much from all and sends them little, and the others the reverse. */
static void add_lopsided(generator *g, int ranks, int64_t bytes)
{
    json_t *workload = new_workload(ranks);
    extend(workload, "{'sampled':true}");
    append(workload, "tensors", "{'count':%" PRId64 ",'times':%d}", bytes / 4, ranks);
    append(workload, "tensors", "{'count':%" PRId64 ",'times':%d}", bytes / 64, ranks);
    for (int peer = 1; peer < ranks; peer++)
        add_script(workload, "%s f0 t%d p%d q0", peer == 1 ? "transfer" : "and", peer, peer);
    for (int d = 1; d < ranks; d++)
        add_script(workload, "and f%d t%d d%d", ranks, ranks + d, d);
    add_workload(g, workload, 0, "PORT-21 PAR-11", "lopsided-ranks%d-%" PRId64, ranks, bytes);
}

/* A layer's exchanges, while the next layer's weights are gathered among the same ranks. */
static void add_beside_a_gather(generator *g, int ranks)
{
    json_t *workload = all_to_all(ranks, LKS_F32, 1001, false);
    extend(workload, "{'streams':2}");
    for (int i = 0; i < 2; i++)
        append(workload, "communicators", "[[0,1,2,3]]");
    add_ends(workload, ALL_GATHER, ranks, LKS_F32, 70001, false);
    add_script(workload, "begin; fill t%d s1; all_gather f%d t%d s1 c1; begin; fill t%d", 2 * ranks,
               2 * ranks, 2 * ranks + 1, ranks + 1);
    add_group(workload, ranks, false);
    add_script(workload, "check f1; repeat x4; check f%d s1; repeat x8", 2 * ranks + 1);
    add_workload(g, workload, 0, "PORT-20 PORT-21", "beside_a_gather-ranks%d", ranks);
}

void make_exchange_cases(generator *g)
{
    static const int crowds[] = {3, 4, 8, 16};
    begin_section(g, "port/exchanges");
    for (int ranks = 3; ranks <= 6; ranks++) {
        add_uneven(g, ranks, LKS_F32, ranks % 2 ? 7 : 2048);
        add_uneven(g, ranks, LKS_BF16, ranks % 2 ? 2048 : 7);
    }
    for (size_t i = 0; i < 2 * LKS_COUNT(crowds); i++) {
        const int ranks = crowds[i / 2];
        add_many_peers(g, ranks, i % 2 ? LKS_BF16 : LKS_F32, 37, i % 2);
        add_many_peers(g, ranks, i % 2 ? LKS_F32 : LKS_BF16, 4 * MIB / ranks / ranks + 1, i % 2);
    }
    add_many_peers(g, 34, LKS_BF16, 2 * KIB, false);
    add_in_one_buffer(g, 10, 1031);
    add_in_one_buffer(g, 16, 64 * KIB);
    add_hub(g, 4, 48 * MIB + 4 * KIB);
    add_hub(g, 8, 20 * MIB + 4 * KIB);
    add_lopsided(g, 4, 36 * MIB + 4 * KIB);
    add_lopsided(g, 8, 9 * MIB + 4 * KIB);
    add_beside_a_gather(g, 4);
}
