/* Offsets and sizes that need more than 32 bits, and allocations that are large, many or repeated.
 * Little of these buffers is ever touched. */
#include "workloads.h"

static const char *const memories[] = {"device", "locked", "pageable"};

/* Offsets that are equal in their low 31 or 32 bits, so that one which loses the rest lands on
 * another tensor, even if it does so both on the way in and on the way out. */
static void add_far_tensors(json_t *workload, const char *memory, lks_type type, int64_t count)
{
    for (int64_t i = 0; i < 3; i++)
        add_tensor(workload, memory, type, count, 2 * GIB * i + 4104, i ? "'follows':true" : "");
}

static void add_far_offsets(generator *g, move_id id)
{
    const move *m = move_of(id);
    const int ranks = m->communicates ? 2 : 1;
    for (int64_t count = 1027; count < 2 * MIB; count *= 1100) {
        /* In bytes, an offset that is counted in elements overflows too. */
        const lks_type type = count < MIB && !m->sums ? LKS_U8 : LKS_F32;
        json_t *workload = new_workload(ranks);
        add_far_tensors(workload, m->from_memory, type, count * (m->from_whole ? ranks : 1));
        add_far_tensors(workload, m->to_memory, type, count * (m->to_whole ? ranks : 1));
        add_script(workload, "begin; %s f[0,3] t[3,3,1]; repeat x3", m->action);
        add_workload(g, workload, count < MIB ? QUICK : 0, m->rules, "offsets-%s-%" PRId64, m->name,
                     count);
    }
    /* The boundary lies within the tensor. */
    for (int power = 31; power <= 32; power++) {
        const int64_t count = 600011, at = ((int64_t)1 << power) - 1000004;
        json_t *workload = new_workload(ranks);
        add_tensor(workload, m->from_memory, LKS_F32, count * (m->from_whole ? ranks : 1), at, "");
        add_tensor(workload, m->to_memory, LKS_F32, count * (m->to_whole ? ranks : 1), at + 12, "");
        add_script(workload, "%s f0 t1", m->action);
        add_workload(g, workload, 0, m->rules, "across_2_to_%d-%s", power, m->name);
    }
}

/* Each writes a little over 4 GiB in all, and is checked in windows. */
static void add_huge_sizes(generator *g)
{
    static const struct {
        move_id id;
        lks_type type;
        int64_t count;
    } sizes[] = {{UPLOAD, LKS_U8, 4 * GIB + 4099},       {DOWNLOAD, LKS_U8, 4 * GIB + 4099},
                 {ON_DEVICE, LKS_U8, 4 * GIB + 4099},    {RING, LKS_U8, 4 * GIB + 4099},
                 {ALL_GATHER, LKS_BF16, GIB / 2 + 4099}, {REDUCE_SCATTER, LKS_F32, GIB / 2 + 4099},
                 {ALL_REDUCE, LKS_F32, GIB / 2 + 4099}};
    for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
        const move_id id = sizes[i].id;
        const move *m = move_of(id);
        json_t *workload = new_workload(m->communicates ? 2 : 1);
        extend(workload, "{'sampled':true}");
        add_ends(workload, id, 2, sizes[i].type, sizes[i].count, false);
        if (id == RING || id == ALL_REDUCE) {
            (void)json_array_remove(json_object_get(workload, "tensors"), 1);
            add_script(workload, id == RING ? "transfer p0 q1" : "all_reduce");
        } else {
            add_script(workload, "%s f0 t1", m->action);
        }
        add_workload(g, workload, 0, m->rules, "huge-%s", id == RING ? "one_way" : m->name);
    }
}

static void add_allocations(generator *g, const char *memory)
{
    /* A buffer that is shorter than asked for, or shares pages, meets another's tensor. */
    json_t *workload = new_workload(1);
    for (int64_t buffer = 0; buffer < 3; buffer++) {
        for (int64_t at = 0; at <= (buffer == 2 ? 2 : 4) * GIB; at += GIB / 2)
            add_tensor(workload, memory, LKS_U8, 70001, at, at ? "'follows':true" : "");
    }
    add_script(workload, "reallocate");
    add_workload(g, workload, 0, "PORT-8", "large_buffers-%s", memory);

    /* Allocators keep a pool for each class of sizes, and tables of handles. */
    workload = new_workload(1);
    for (int64_t bytes = 1; bytes < 40 * MIB; bytes += bytes / 2 + 1) {
        const char *times = bytes < 4 * KIB ? "'times':250" : "'times':3";
        add_tensor(workload, memory, LKS_U8, lks_min(bytes, 64 * KIB), 0, times);
        if (bytes > 64 * KIB)
            add_tensor(workload, memory, LKS_U8, 64 * KIB, bytes, "'follows':true");
    }
    add_script(workload, "reallocate");
    add_workload(g, workload, 0, "PORT-8", "many_buffers-%s", memory);

    /* A device that keeps what was released runs out. Locking pages is slow, so there are fewer. */
    const bool on_device = memory == memories[0];
    workload = new_workload(1);
    add_tensor(workload, memory, LKS_U8, 1001, on_device ? GIB : 256 * MIB, "");
    add_script(workload, "begin; reallocate; repeat x%d", on_device ? 300 : 70);
    add_workload(g, workload, 0, "PORT-8", "released_again_and_again-%s", memory);
}

/* Offloading has several locked buffers for each parameter, and a port registers each. */
static void add_many_homes(generator *g)
{
    enum { HOMES = 4200 };
    json_t *workload = new_workload(1);
    append(workload, "tensors", "{'count':1031}");
    append(workload, "tensors", "{'memory':'locked','count':1031,'times':%d}", HOMES);
    add_script(workload, "begin; copy f[1,%d] t0; check f0; fill t0; copy f0 t[1,%d]; repeat x%d",
               HOMES, HOMES, HOMES);
    add_workload(g, workload, 0, "PORT-8 PORT-15", "many_homes");
}

/* Each layer's shards have buffers of their own, and a library registers each at its first use. */
static void add_many_shards(generator *g, move_id id)
{
    enum { SHARDS = 2100, COUNT = 1031 };
    const move *m = move_of(id);
    json_t *workload = new_workload(2);
    append(workload, "tensors", "{'count':%d,'times':%d}", COUNT * (1 + m->from_whole), SHARDS);
    append(workload, "tensors", "{'count':%d,'times':%d}", COUNT * (1 + m->to_whole), SHARDS);
    add_script(workload, "begin; fill t[0,%d]; %s f[0,%d] t[%d,%d]; check f[%d,%d]; repeat x%d",
               SHARDS, m->action, SHARDS, SHARDS, SHARDS, SHARDS, SHARDS, 2 * SHARDS);
    add_workload(g, workload, 0, m->rules, "many_shards-%s", m->name);
}

void make_memory_cases(generator *g)
{
    begin_section(g, "port/memory");
    g->alone = true;
    for (size_t m = 0; m < LKS_COUNT(memories); m++)
        add_allocations(g, memories[m]);
    for (move_id id = UPLOAD; id < MOVE_COUNT; id++)
        add_far_offsets(g, id);
    add_huge_sizes(g);
    add_many_homes(g);
    for (move_id id = RING; id < MOVE_COUNT; id++)
        add_many_shards(g, id);
}
