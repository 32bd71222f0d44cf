#include "patterns.h"

#include <lockstep/launch_check.h>

static void count_nodes(const lks_nodes *nodes, lks_storage_uses *uses)
{
    for (size_t n = 0; n < nodes->count; n++) {
        for (uint32_t i = 0; i < nodes->at[n].count; i++) {
            const lks_node_operand *operand = &nodes->at[n].operands[i];
            uses[operand->storage].all++;
            uses[operand->storage].writes += operand->access != LKS_READ;
        }
    }
}

static void count_boundary(const lks_boundary *boundary, lks_storage_uses *uses)
{
    for (uint32_t i = 0; i < boundary->count; i++)
        uses[boundary->storages[i]].all++;
}

lks_rewriter lks_rewriter_of(lks_recorder *recorder, lks_pool *pool)
{
    const lks_recording *recording = recorder->recording;
    lks_storage_uses *uses = LKS_NEW(pool, lks_storage_uses, recording->storages.count);
    for (size_t u = 0; uses && u < recorder->request->model->units.count; u++) {
        const lks_segment *segment = &recording->segments[u];
        count_nodes(&segment->forward, uses);
        count_nodes(&segment->backward, uses);
        count_boundary(&segment->output_storages, uses);
        count_boundary(&segment->gradient_storages, uses);
    }
    return (lks_rewriter){recorder, uses, recording->storages.count};
}

/* Each use of a weight has a storage of its own. All operands here are dense. */
static bool same_tensor(const lks_recording *recording, lks_node_operand a, lks_node_operand b)
{
    const lks_storage *x = &recording->storages.at[a.storage];
    const lks_storage *y = &recording->storages.at[b.storage];
    const lks_operand *one = &recording->views.at[a.view].operand;
    const lks_operand *other = &recording->views.at[b.view].operand;
    const bool same_weight =
        x->kind == LKS_STORAGE_WEIGHT && y->kind == LKS_STORAGE_WEIGHT && x->index == y->index;
    return (a.storage == b.storage || same_weight) && one->offset == other->offset &&
           memcmp(one->shape, other->shape, sizeof one->shape) == 0;
}

static bool bind(const lks_rewriter *rewriter, lks_variable *variable, lks_node_operand operand)
{
    const lks_recording *recording = rewriter->recorder->recording;
    if (operand.storage >= rewriter->storages ||
        !lks_operand_is_dense(&recording->views.at[operand.view].operand))
        return false;
    /* With one writer, the order of the nodes cannot matter. */
    if (operand.access == LKS_WRITE && rewriter->uses[operand.storage].writes > 1)
        return false;
    if (variable->uses == 0)
        variable->operand = operand;
    variable->uses++;
    return same_tensor(recording, variable->operand, operand);
}

static bool is_launch_of(const lks_pattern_launch *launch, const lks_node *node)
{
    return node->op == launch->op && (launch->phase == 0 || launch->phase == node->phase) &&
           (node->op != LKS_OP_ROTARY || node->scalars.whole[0] == launch->direction);
}

static bool bind_node(const lks_rewriter *rewriter, const lks_pattern_launch *launch,
                      const lks_node *node, lks_bindings *bindings)
{
    for (uint32_t i = 0; i < node->count; i++) {
        const uint8_t variable = launch->operands[i];
        if ((variable == 0) != (node->operands[i].storage == 0))
            return false;
        if (variable != 0 && !bind(rewriter, &bindings->at[variable], node->operands[i]))
            return false;
    }
    return lks_node_is_well_formed(rewriter->recorder, node);
}

/* Tries each node that is not `taken` for launch `next` of the pattern, and then goes on. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a pattern is long */
static bool match_from(const lks_rewriter *rewriter, const lks_pattern *pattern, size_t next,
                       const lks_node *nodes, uint32_t taken, lks_bindings *bindings)
{
    if (next == pattern->count)
        return true;
    for (size_t n = 0; n < pattern->count; n++) {
        if ((taken & 1U << n) || !is_launch_of(&pattern->at[next], &nodes[n]))
            continue;
        lks_bindings tried = *bindings;
        if (bind_node(rewriter, &pattern->at[next], &nodes[n], &tried) &&
            match_from(rewriter, pattern, next + 1, nodes, taken | 1U << n, &tried)) {
            *bindings = tried;
            return true;
        }
    }
    return false;
}

bool lks_pattern_match(const lks_rewriter *rewriter, const lks_pattern *pattern,
                       const lks_nodes *nodes, size_t start, lks_bindings *bindings)
{
    return start + pattern->count <= nodes->count &&
           match_from(rewriter, pattern, 0, nodes->at + start, 0, bindings);
}

bool lks_variable_is_local(const lks_rewriter *rewriter, const lks_variable *variable)
{
    return rewriter->uses[variable->operand.storage].all == variable->uses;
}

lks_node lks_pattern_node(const lks_pattern_launch *launch, const lks_bindings *bindings,
                          const lks_node *like)
{
    const lks_operation *operation = lks_operation_of(launch->op);
    lks_node node = {.phase = launch->phase,
                     .module = like->module,
                     .op = launch->op,
                     .scalars = like->scalars,
                     .count = lks_operation_operand_count(operation)};
    for (uint32_t i = 0; i < node.count; i++) {
        node.operands[i] = bindings->at[launch->operands[i]].operand;
        node.operands[i].access = operation->operands[i].access;
    }
    return node;
}

bool lks_node_is_well_formed(const lks_recorder *recorder, const lks_node *node)
{
    lks_operand operands[LKS_MAX_OPERANDS];
    for (uint32_t i = 0; i < node->count; i++) {
        operands[i] = recorder->recording->views.at[node->operands[i].view].operand;
        operands[i].access = node->operands[i].access;
    }
    const lks_launch launch = {.size = sizeof launch,
                               .op = node->op,
                               .profile = recorder->request->profile,
                               .scalars = node->scalars,
                               .operands = operands,
                               .operand_count = node->count};
    lks_error ignored;
    return lks_launch_check(&launch, LKS_FEATURE_FUSED, &ignored) == LKS_OK;
}

void lks_nodes_replace(lks_nodes *nodes, size_t start, size_t replaced, const lks_node *with,
                       size_t count)
{
    const size_t after = nodes->count - start - replaced;
    memcpy(nodes->at + start, with, count * sizeof *with);
    memmove(nodes->at + start + count, nodes->at + start + replaced, after * sizeof *with);
    nodes->count = start + count + after;
}
