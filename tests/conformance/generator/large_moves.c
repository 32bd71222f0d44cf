/* Copies, transfers and collectives at the sizes where runtimes and collective libraries change
 * their protocol, their algorithm or their chunks. */
#include "workloads.h"

static const lks_type types[] = {LKS_F32, LKS_I64, LKS_I32, LKS_BF16, LKS_U8};
enum { SUMMED_TYPES = 3 };

static size_t type_count(move_id id)
{
    return move_of(id)->sums ? SUMMED_TYPES : LKS_COUNT(types);
}

typedef struct variant {
    int ranks;
    bool shifted, quick;
    const char *groups_name, *groups; /* of equal sizes */
    int members;
    bool apart; /* an all-reduce is not in place, as the engine's are */
    bool sampled;
} variant;

/* A ring of two would hold each message twice, so two ranks send one way, between tensors 0. */
static void add_move(generator *g, move_id id, lks_type type, int64_t count, variant v)
{
    const move *m = move_of(id);
    const int members = v.groups ? v.members : v.ranks;
    const bool one_way = id == RING && members == 2;
    const bool one_tensor = one_way || (id == ALL_REDUCE && !v.apart);
    json_t *workload = new_workload(v.ranks);
    if (v.groups)
        extend(workload, "{'communicators':[%s]}", v.groups);
    if (v.sampled)
        extend(workload, "{'sampled':true}");
    add_ends(workload, id, members, type, count, v.shifted);
    if (one_tensor)
        (void)json_array_remove(json_object_get(workload, "tensors"), 1);
    if (one_way)
        add_script(workload, "transfer p%d q%d", !v.shifted, v.shifted);
    else
        add_script(workload, "%s f0 t%d", m->action, !one_tensor);
    char ranks[32] = "";
    if (m->communicates)
        (void)snprintf(ranks, sizeof ranks, "-ranks%d", v.ranks);
    add_workload(g, workload, v.quick ? QUICK : 0, m->rules, "%s%s-%s-%" PRId64 "%s%s%s",
                 one_way ? "one_way" : m->name, ranks, lks_type_name(type), count,
                 v.shifted ? "-shifted" : "", v.groups ? v.groups_name : "",
                 id == ALL_REDUCE && one_tensor ? "-in_place" : "");
}

/* The count at which the move's larger tensor has about that many elements. */
static int64_t part_of(move_id id, int members, int64_t whole)
{
    return move_of(id)->from_whole || move_of(id)->to_whole ? whole / members : whole;
}

static int ranks_for(move_id id, int ranks)
{
    return move_of(id)->communicates ? ranks : 1;
}

/* Just below, at and just above the powers of two where a count overflows or a path changes. The
 * power itself is aligned, as fast paths like it. */
static void add_boundaries(generator *g, move_id id, size_t t)
{
    static const int powers[] = {15, 16, 20};
    int turn = (int)t + (int)id;
    for (size_t p = 0; p < LKS_COUNT(powers); p++) {
        for (int side = -1; side <= 1; side++, turn++) {
            const int ranks = 2 + turn % (powers[p] < 20 ? 7 : 2);
            add_move(g, id, types[t], ((int64_t)1 << powers[p]) + side,
                     (variant){ranks_for(id, ranks), side != 0 && turn % 2, .apart = turn % 4 < 2,
                               .quick = t == 0 && powers[p] == 20 && side == 1});
        }
    }
    /* The engine has no large tensor of int32, and moves little within the host. */
    if ((id == ON_HOST || id == HOST_CALL) && types[t] != LKS_U8)
        return;
    if (types[t] == LKS_I32) {
        add_move(g, id, LKS_I32, 16 * MIB + 1, (variant){ranks_for(id, 2), .sampled = true});
        return;
    }
    add_move(g, id, types[t], 16 * MIB + 1,
             (variant){ranks_for(id, 2), true,
                       .quick = types[t] == (move_of(id)->sums ? LKS_F32 : LKS_U8)});
    if (types[t] == (move_of(id)->communicates ? LKS_F32 : LKS_U8))
        add_move(g, id, types[t], part_of(id, 2, 16 * MIB - 1), (variant){ranks_for(id, 2)});
}

/* A size in each octave of bytes, so that no protocol's range goes without a case. One in two is a
 * round size, as the tensors of real models are. */
static void add_octaves(generator *g, move_id id)
{
    for (int power = 12; power <= 25; power++) {
        const lks_type type = types[(size_t)power % type_count(id)];
        const int ranks = ranks_for(id, power > 22 ? 2 + power % 2 : 4);
        const int64_t elements = ((int64_t)3 << (power - 1)) / (int64_t)lks_type_bytes(type);
        const int64_t count = part_of(id, ranks, elements);
        add_move(g, id, type, count + 13, (variant){ranks, power % 2, .apart = true});
        if (power < 24)
            add_move(g, id, LKS_F32, part_of(id, ranks, (int64_t)5 << (power - 4)),
                     (variant){ranks, .apart = power % 2});
    }
}

/* Algorithms depend on the number of ranks, and on whether it is a power of two. */
static void add_rank_counts(generator *g, move_id id)
{
    static const variant subgroups[] = {{4, true, false, "-strided", "[[0,2],[1,3]]", 2},
                                        {6, false, false, "-halves", "[[0,1,2],[3,4,5]]", 3},
                                        {8, true, false, "-strided", "[[0,2,4,6],[1,3,5,7]]", 4}};
    const lks_type others[] = {move_of(id)->sums ? LKS_I64 : LKS_BF16, LKS_F32};
    for (int ranks = 3; ranks <= 8; ranks++) {
        const int64_t bytes = ranks % 4 == 0 ? 17 * MIB : 5 * MIB;
        for (size_t t = 0; t < (id == RING ? 1 : LKS_COUNT(others)); t++)
            add_move(g, id, others[t],
                     part_of(id, ranks, bytes / (int64_t)lks_type_bytes(others[t])) + 11,
                     (variant){ranks, ((size_t)ranks + t) % 2});
    }
    for (size_t i = 0; i < LKS_COUNT(subgroups); i++) {
        variant v = subgroups[i];
        const int64_t count = part_of(id, v.members, i == 0 ? 5 * MIB : MIB) + 7;
        add_move(g, id, others[i % 2], count, v);
        v.sampled = true;
        add_move(g, id, others[1 - i % 2], count, v);
    }
    if (id != RING) {
        add_move(g, id, LKS_F32, 5 * MIB + 3, (variant){1, true, .apart = true});
        add_move(g, id, LKS_F32, part_of(id, 8, 17 * MIB) + 5, (variant){8});
        const int64_t elements = 130 * MIB / (int64_t)lks_type_bytes(others[0]);
        add_move(g, id, others[0], part_of(id, 3, elements) + 5,
                 (variant){3, true, .sampled = true});
    }
}

/* Many members and many bytes at once, in each type, where a library turns to the network's own
 * sums or to other chunks. */
static void add_crowded(generator *g, move_id id)
{
    static const struct {
        int64_t mebibytes;
        variant v;
    } crowds[] = {{68, {3}},       {68, {4, true}},
                  {36, {6, true}}, {132, {8}},
                  {36, {16}},      {36, {8, false, false, "-strided", "[[0,2,4,6],[1,3,5,7]]", 4}},
                  {264, {4}},      {264, {8}}};
    /* The last is dear, and is for what a sharded layer needs on one node. */
    const size_t count = LKS_COUNT(crowds) - (id == RING || id == ALL_REDUCE);
    const lks_type both[] = {LKS_F32, move_of(id)->sums ? LKS_I64 : LKS_BF16};
    for (size_t i = 0; i < count; i++) {
        for (size_t t = 0; t < (id == RING ? 1 : LKS_COUNT(both)); t++) {
            variant v = crowds[i].v;
            const lks_type type = both[id == RING ? i % 2 : t];
            const int64_t elements = crowds[i].mebibytes * MIB / (int64_t)lks_type_bytes(type);
            v.sampled = true;
            add_move(g, id, type,
                     part_of(id, v.groups ? v.members : v.ranks, elements) + ((i + t) % 2 ? 5 : 0),
                     v);
        }
    }
}

/* Beyond one node a library has other algorithms again: trees, and rings within rings. */
static void add_many_ranks(generator *g, move_id id)
{
    static const variant sizes[] = {
        {9, true},
        {12},
        {16},
        {24, true},
        {64},
        {72, true},
        {136},
        {16, false, false, "-nodes", "[[0,1,2,3,4,5,6,7],[8,9,10,11,12,13,14,15]]", 8},
        {16, false, false, "-across_nodes",
         "[[0,8],[1,9],[2,10],[3,11],[4,12],[5,13],[6,14],[7,15]]", 2}};
    const lks_type other = move_of(id)->sums ? LKS_I64 : LKS_BF16;
    for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
        variant v = sizes[i];
        const int members = v.groups ? v.members : v.ranks;
        add_move(g, id, LKS_F32, 1027, v);
        add_move(g, id, other, part_of(id, members, 70000) + 3, v);
        v.sampled = true;
        /* Over 1 MiB for each member, where there are few enough. */
        const int64_t count = members <= 16 ? 260 * KIB : part_of(id, members, 1100 * KIB);
        if (v.ranks < 64)
            add_move(g, id, LKS_F32, count + (v.shifted ? 5 : 0), v);
    }
}

/* A last node that is partly filled, though the nodes divide the ranks; and large parts on many. */
static void add_several_nodes(generator *g, move_id id)
{
    for (int ranks = 18; ranks <= 28; ranks += 10)
        add_move(g, id, LKS_F32, 16 * KIB, (variant){ranks});
    if (id != RING)
        add_move(g, id, LKS_F32, part_of(id, 10, 17 * MIB), (variant){10, .sampled = true});
    /* More members than a byte counts, or than 16-bit limbs can be summed over in float32. */
    add_move(g, id, move_of(id)->sums ? LKS_I64 : LKS_BF16, 67, (variant){264});
    if (id == ALL_GATHER || id == REDUCE_SCATTER)
        add_move(g, id, LKS_F32, 256 * KIB, (variant){32, .sampled = true});
}

/* The copies of a tied weight lie on a pipeline's first and last stages, and those of a norm on the
 * tensor ranks of each replica, so a group need not be evenly spaced. Nor need it start with a
 * node. */
static void add_uneven_groups(generator *g, move_id id)
{
    static const variant groups[] = {
        {8, false, false, "-ends", "[[0,1,6,7],[2,3,4,5]]", 4, .sampled = true},
        {16, false, false, "-pairs", "[[0,1,8,9],[2,3,10,11],[4,5,12,13],[6,7,14,15]]", 4,
         .sampled = true},
        {12, false, false, "-astride", "[[0,1,2,3,4,5],[6,7,8,9,10,11]]", 6, .sampled = true},
        {24, false, false, "-astride",
         "[[0,1,2,3,4,5,6,7,8,9,10,11],[12,13,14,15,16,17,18,19,20,21,22,23]]", 12,
         .sampled = true}};
    for (size_t i = 0; i < LKS_COUNT(groups); i++) {
        const int members = groups[i].members;
        const int64_t whole = members > 4 ? 6 * MIB / members : 2 * MIB;
        add_move(g, id, LKS_F32, 4096, groups[i]);
        add_move(g, id, move_of(id)->sums ? LKS_I64 : LKS_BF16, part_of(id, members, whole) + 64,
                 groups[i]);
        if (members > 4)
            add_move(g, id, LKS_F32, part_of(id, members, whole), groups[i]);
    }
}

/* Bytes that are an odd multiple of each power of two: a path may need more than it asks for. */
static void add_alignments(generator *g, move_id id)
{
    const lks_type type = move_of(id)->sums ? LKS_F32 : LKS_BF16;
    for (int64_t odd = 8; odd <= 4 * KIB; odd *= 2)
        add_move(g, id, type, (8 * MIB + odd) / (int64_t)lks_type_bytes(type),
                 (variant){ranks_for(id, 2), .sampled = true});
}

/* A port that moves row by row has a limit on the rows, or on their pitch. */
static void add_matrices(generator *g, move_id id)
{
    static const int64_t shapes[][2] = {{70001, 6}, {3, 700001}};
    for (size_t i = 0; i < LKS_COUNT(shapes); i++) {
        json_t *workload = new_workload(ranks_for(id, 2));
        add_ends(workload, id, 2, LKS_F32, shapes[i][0] * shapes[i][1], false);
        for (size_t end = 0; end < 2; end++)
            extend(json_array_get(json_object_get(workload, "tensors"), end),
                   "{'rows':%" PRId64 "}", shapes[i][0]);
        add_script(workload, "%s f0 t1", move_of(id)->action);
        add_workload(g, workload, 0, move_of(id)->rules, "%s-%" PRId64 "x%" PRId64,
                     move_of(id)->name, shapes[i][0], shapes[i][1]);
    }
}

static void add_sizes(generator *g, move_id id)
{
    for (size_t t = 0; t < type_count(id); t++)
        add_boundaries(g, id, t);
    add_octaves(g, id);
    add_matrices(g, id);
    if (move_of(id)->communicates) {
        add_rank_counts(g, id);
        add_crowded(g, id);
        add_many_ranks(g, id);
        add_several_nodes(g, id);
        add_uneven_groups(g, id);
    }
    if (id == ON_HOST || id == HOST_CALL)
        return;
    add_alignments(g, id);
    const lks_type type = move_of(id)->sums ? LKS_F32 : LKS_BF16;
    const int64_t in_a_mib = MIB / (int64_t)lks_type_bytes(type);
    const int ranks = ranks_for(id, 2);
    add_move(g, id, type, part_of(id, 2, 260 * in_a_mib) + 1031, (variant){ranks, true});
    /* Whole chunks, whatever their size, so that the last one is not taken for an empty tail. */
    add_move(g, id, type, 32 * in_a_mib, (variant){ranks, .sampled = true});
    add_move(g, id, type, part_of(id, 2, 256 * in_a_mib), (variant){ranks, .sampled = true});
}

/* Groups of many transfers, where a library splits the group or runs out of slots. */
static void add_groups(generator *g)
{
    static const struct {
        int messages;
        int64_t count;
    } groups[] = {{17, 300007}, {70, 20011}, {300, 1009}, {1100, 67}};
    for (size_t i = 0; i < LKS_COUNT(groups); i++) {
        const int n = groups[i].messages;
        json_t *workload = new_workload(2);
        append(workload, "tensors", "{'count':%" PRId64 ",'times':%d}", groups[i].count, 2 * n);
        add_script(workload, "transfer f[0,%d] t[%d,%d] d1 x%d", n, n, n, n);
        add_workload(g, workload, i == 1 ? QUICK : 0, "PORT-21", "group_of_%d", 2 * n);
    }
    for (int ranks = 5; ranks <= 8; ranks += 3) {
        for (int64_t count = 1021; count < MIB; count *= 300) {
            json_t *workload = new_workload(ranks);
            append(workload, "tensors", "{'count':%" PRId64 ",'times':%d}", count, 2 * ranks);
            for (int distance = 0; distance < ranks; distance++)
                add_script(workload, "%s f%d t%d d%d", distance ? "and" : "transfer", 2 * distance,
                           2 * distance + 1, distance);
            add_workload(g, workload, 0, "PORT-21 PORT-19", "all_to_all-ranks%d-%" PRId64, ranks,
                         count);
        }
    }
    /* A small message must not overtake a large one that takes another protocol. */
    static const int64_t mixed[] = {5 * MIB + 1, 3, 70001, 0, MIB + 3, 70001, 3, MIB + 3, 517};
    for (int one_group = 0; one_group < 2; one_group++) {
        json_t *workload = new_workload(2);
        for (int i = 0; i < (int)LKS_COUNT(mixed); i++) {
            add_ends(workload, RING, 2, LKS_F32, mixed[i], i % 2);
            add_script(workload, "%s f%d t%d d1", i > 0 && one_group ? "and" : "transfer", 2 * i,
                       2 * i + 1);
        }
        add_workload(g, workload, 0, "PORT-21", "mixed_sizes-%s",
                     one_group ? "in_a_group" : "in_turn");
    }
    json_t *workload = new_workload(2);
    add_ends(workload, RING, 2, LKS_BF16, 34 * MIB + 5, true);
    add_script(workload, "transfer f0 t1 d1");
    add_workload(g, workload, 0, "PORT-21", "exchange");
    workload = new_workload(1);
    add_ends(workload, RING, 1, LKS_F32, 5 * MIB + 5, true);
    add_script(workload, "transfer f0 t1 d0");
    add_workload(g, workload, 0, "PORT-21", "to_itself");
}

/* Float sums that round. An algorithm for large messages must still give all members of an
 * all-reduce the same bits. */
static void add_rounding_sums(generator *g)
{
    static const int sizes[][2] = {{8, 4099}, {5, 65537}, {4, 300007}, {3, 1048579}, {12, 64},
                                   {24, 64},  {32, 64},   {72, 64},    {24, 70001}};
    for (size_t i = 0; i < LKS_COUNT(sizes); i++)
        add_case(g,
                 parse("{'kind':'collective','since':'1.1','cost':%d,'collective':'all_reduce',"
                       "'ranks':%d,'type':'f32','count':%d,'values':'ordinary','rounds':true}",
                       8 * sizes[i][0] * sizes[i][1], sizes[i][0], sizes[i][1]),
                 ANY, "PORT-23", "all_reduce-ranks%d-f32-%d-ordinary", sizes[i][0], sizes[i][1]);
    /* Replicas are no neighbours. */
    for (int count = 4099; count < 2 * MIB; count = count * 17 - 2)
        add_case(g,
                 parse("{'kind':'collective','since':'1.1','cost':%d,'collective':'all_reduce',"
                       "'ranks':8,'groups':[[0,2,4,6],[1,3,5,7]],'type':'f32','count':%d,"
                       "'values':'ordinary','rounds':true,'in_place':true}",
                       64 * count, count),
                 ANY, "PORT-23", "all_reduce-ranks8-f32-%d-ordinary-strided", count);
}

/* Nor may their order depend on who comes first (CNF-55). */
static void add_repeated_sums(generator *g, move_id id)
{
    static const int sizes[][2] = {{3, 3000},    {8, 70000},   {12, 300000},
                                   {3, 2400000}, {8, 2400000}, {4, 8600000}};
    for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
        const int ranks = sizes[i][0], count = (int)part_of(id, ranks, sizes[i][1]) + (int)i % 2;
        add_case(g,
                 parse("{'kind':'collective','since':'1.1','cost':%d,'collective':'%s','ranks':%d,"
                       "'type':'f32','count':%d,'values':'normal','rounds':true,'twice':true}",
                       16 * ranks * sizes[i][1] + (1 << 19), move_of(id)->name, ranks, count),
                 ANY, "PORT-23 CNF-55", "%s-ranks%d-f32-%d-twice", move_of(id)->name, ranks, count);
    }
}

void make_large_cases(generator *g)
{
    begin_section(g, "port/large_copies");
    for (move_id id = UPLOAD; id <= HOST_CALL; id++)
        add_sizes(g, id);
    begin_section(g, "port/large_collectives");
    for (move_id id = ALL_GATHER; id <= ALL_REDUCE; id++)
        add_sizes(g, id);
    add_rounding_sums(g);
    add_repeated_sums(g, REDUCE_SCATTER);
    add_repeated_sums(g, ALL_REDUCE);
    begin_section(g, "port/large_transfers");
    add_sizes(g, RING);
    add_groups(g);
}
