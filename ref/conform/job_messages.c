#include "job_messages.h"

#include "sizes.h"

#include <inttypes.h>
#include <lockstep/operand.h>

/* A case that moves more fills and checks only windows of its tensors. */
#define MOST_UNSAMPLED_BYTES ((int64_t)1 << 29)

enum { MOST_MEMBERS = 64 }; /* CNF-31 */

static json_t *tensor(lks_memory memory, lks_type type, int64_t count)
{
    return json_pack("{ss ss sI}", "memory", memory == LKS_MEMORY_DEVICE ? "device" : "locked",
                     "type", lks_type_name(type), "count", (json_int_t)count);
}

/* Takes `tensors` and `step`. `bytes` is what each rank holds. */
static json_t *workload(const char *name, const char *rule, int32_t ranks, int64_t bytes,
                        json_t *tensors, json_t *step)
{
    const json_int_t cost = 1 + ranks * bytes;
    return json_pack("{ss s[s] ss si sI sb so s[o]}", "name", name, "rules", rule, "kind",
                     "workload", "ranks", ranks, "cost", cost, "sampled",
                     cost > MOST_UNSAMPLED_BYTES, "tensors", tensors, "steps", step);
}

json_t *lks_copy_describe(const lks_operand *from, lks_memory source, lks_memory target)
{
    const int64_t bytes = (int64_t)lks_operand_span_bytes(from);
    const int64_t count = lks_operand_elements(from);
    lks_error name;
    lks_error_set(
        &name, "copies/%s_to_%s-%s-%" PRId64, source == LKS_MEMORY_DEVICE ? "device" : "locked",
        target == LKS_MEMORY_DEVICE ? "device" : "locked", lks_type_name(from->type), count);
    return workload(
        name.message, "PORT-15", 1, 2 * bytes,
        json_pack("[oo]", tensor(source, from->type, count), tensor(target, from->type, count)),
        json_pack("{ss si si}", "do", "copy", "from", 0, "to", 1));
}

/* The case's rank for a peer: 0 is this one, and the others follow in order of first mention. */
static int32_t rank_of(int32_t peer, int32_t peers[MOST_MEMBERS], int32_t *ranks)
{
    int32_t rank = 0;
    while (rank < *ranks && peers[rank] != peer)
        rank++;
    if (rank == MOST_MEMBERS)
        return rank - 1;
    peers[rank] = peer;
    *ranks = (int32_t)lks_max(*ranks, rank + 1);
    return rank;
}

json_t *lks_transfers_describe(lks_membership mine, const lks_transfer *transfers, uint32_t count)
{
    int32_t peers[MOST_MEMBERS] = {mine.place}, ranks = 1;
    int64_t bytes = 0;
    int failures = 0;
    json_t *tensors = json_array(), *messages = json_array();
    lks_error name = {"transfers/"};
    for (uint32_t i = 0; i < count; i++) {
        const lks_operand *operand = &transfers[i].operand;
        const bool sends = operand->access == LKS_READ;
        const int32_t peer = rank_of(transfers[i].peer, peers, &ranks);
        const int64_t elements = lks_operand_elements(operand);
        const int from = (int)json_array_size(tensors);
        for (int end = 0; end < 2; end++)
            failures |=
                json_array_append_new(tensors, tensor(LKS_MEMORY_DEVICE, operand->type, elements));
        failures |= json_array_append_new(messages, json_pack("{si si si si}", "from", from, "to",
                                                              from + 1, "sender", sends ? 0 : peer,
                                                              "receiver", sends ? peer : 0));
        bytes += 2 * (int64_t)lks_operand_span_bytes(operand);
        if (i < 3)
            lks_error_append(&name, "%s%s-%s-%" PRId64, i ? "-" : "", sends ? "send" : "receive",
                             lks_type_name(operand->type), elements);
    }
    json_t *description = workload(name.message, "PORT-21", ranks, bytes, tensors,
                                   json_pack("{ss so}", "do", "transfer", "messages", messages));
    if (failures)
        json_decref(description);
    return failures ? NULL : description;
}

json_t *lks_collective_describe(lks_membership mine, lks_collective kind, const lks_operand *from,
                                const lks_operand *to)
{
    static const char *const actions[] = {[LKS_ALL_GATHER] = "all_gather",
                                          [LKS_REDUCE_SCATTER] = "reduce_scatter",
                                          [LKS_ALL_REDUCE] = "all_reduce"};
    const int32_t ranks = (int32_t)lks_min(mine.members, MOST_MEMBERS);
    const int64_t parts = kind == LKS_ALL_REDUCE ? 1 : ranks;
    const int64_t part =
        lks_ceil_div(lks_max(lks_operand_elements(from), lks_operand_elements(to)), parts);
    const bool in_place = from->buffer == to->buffer && from->offset == to->offset;
    json_t *source =
        tensor(LKS_MEMORY_DEVICE, from->type, kind == LKS_ALL_GATHER ? part : part * parts);
    json_t *tensors = in_place ? json_pack("[o]", source)
                               : json_pack("[oo]", source,
                                           tensor(LKS_MEMORY_DEVICE, to->type,
                                                  kind == LKS_ALL_GATHER ? part * parts : part));
    lks_error name;
    lks_error_set(&name, "collectives/%s-ranks%d-%s-%" PRId64 "%s", actions[kind], ranks,
                  lks_type_name(from->type), part * parts, in_place ? "-in_place" : "");
    const int64_t elements = part * parts + (in_place ? 0 : part);
    return workload(
        name.message, "PORT-22", ranks, elements * (int64_t)lks_type_bytes(from->type), tensors,
        json_pack("{ss si si}", "do", actions[kind], "from", 0, "to", in_place ? 0 : 1));
}
