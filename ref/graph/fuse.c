/* Putting fused operations in place of their parts (NUM-72). The patterns come from fused.h. */
#include "patterns.h"
#include "sizes.h"

#include <lockstep/fused.h>

typedef struct fusion {
    lks_op op;
    bool without_option; /* its optional operand is absent */
} fusion;

static const fusion fusions[] = {
    {LKS_OP_ADD_RMSNORM, false}, {LKS_OP_RMSNORM_GRAD, false}, {LKS_OP_RMSNORM_GRAD, true}};

/* Operand i of the fused launch is variable 1 + i. These fusions have one intermediate at most. */
enum { INTERMEDIATE = 1 + LKS_MAX_OPERANDS };

typedef struct rule {
    lks_pattern parts;
    lks_pattern_launch fused;
} rule;

/* Asks for the parts of a launch whose operands have their variables for offsets. */
static rule rule_of(fusion wanted)
{
    const lks_operation *operation = lks_operation_of(wanted.op);
    lks_operand operands[LKS_MAX_OPERANDS] = {0};
    const lks_launch launch = {
        .op = wanted.op, .operands = operands, .scratch.offset = INTERMEDIATE};
    rule made = {.fused.op = wanted.op};
    for (uint32_t i = 0; i < lks_operation_operand_count(operation); i++) {
        if (wanted.without_option && operation->operands[i].types == LKS_IS_OPTIONAL_FLOAT)
            continue;
        operands[i] = (lks_operand){.offset = 1 + i, .type = LKS_F32};
        made.fused.operands[i] = (uint8_t)(1 + i);
    }
    lks_parts parts;
    lks_parts_of(&launch, 1, &parts);
    made.parts.count = parts.count;
    for (uint32_t p = 0; p < parts.count; p++) {
        made.parts.at[p].op = parts.at[p].op;
        for (uint32_t i = 0; i < LKS_MAX_PART_OPERANDS; i++)
            made.parts.at[p].operands[i] = (uint8_t)parts.at[p].operands[i].offset;
    }
    return made;
}

/* An intermediate has the type of the fused launch's first result (NUM-66), and no other reader. */
static bool can_drop_intermediate(const lks_rewriter *rewriter, const lks_variable *intermediate,
                                  const lks_node *fused)
{
    const lks_storage *storages = rewriter->recorder->recording->storages.at;
    const lks_node_operand *result = fused->operands;
    while (result->access != LKS_WRITE)
        result++;
    return lks_variable_is_local(rewriter, intermediate) &&
           storages[intermediate->operand.storage].type == storages[result->storage].type;
}

static bool in_one_phase(const lks_node *nodes, size_t count)
{
    for (size_t n = 1; n < count; n++) {
        if (nodes[n].phase != nodes[0].phase)
            return false;
    }
    return true;
}

static void try_rule(const lks_rewriter *rewriter, const rule *tried, lks_nodes *nodes,
                     size_t start)
{
    lks_bindings bindings = {0};
    if (!lks_pattern_match(rewriter, &tried->parts, nodes, start, &bindings))
        return;
    const lks_node *parts = &nodes->at[start];
    const size_t count = tried->parts.count;
    const bool mixes_phases = !in_one_phase(parts, count);
    if (mixes_phases && rewriter->recorder->request->splits_backward)
        return;
    const lks_node *with_scalars = parts; /* the last part, wherever it was recorded */
    while (with_scalars->op != tried->parts.at[count - 1].op)
        with_scalars++;
    lks_node fused = lks_pattern_node(&tried->fused, &bindings, with_scalars);
    fused.phase = mixes_phases ? LKS_PHASE_I : parts->phase;
    const lks_variable *intermediate = &bindings.at[INTERMEDIATE];
    if (intermediate->uses == 0 || can_drop_intermediate(rewriter, intermediate, &fused))
        lks_nodes_replace(nodes, start, count, &fused, 1);
}

static void fuse_list(const lks_rewriter *rewriter, const rule *tried, lks_nodes *nodes)
{
    for (size_t start = 0; start < nodes->count; start++)
        try_rule(rewriter, tried, nodes, start);
}

void lks_fuse(lks_recorder *recorder)
{
    lks_pool scratch = {.fault = &recorder->fault};
    const lks_rewriter rewriter = lks_rewriter_of(recorder, &scratch);
    for (size_t f = 0; rewriter.uses && f < LKS_COUNT(fusions); f++) {
        const rule tried = rule_of(fusions[f]);
        for (size_t u = 0; u < recorder->request->model->units.count; u++) {
            fuse_list(&rewriter, &tried, &recorder->recording->segments[u].forward);
            fuse_list(&rewriter, &tried, &recorder->recording->segments[u].backward);
        }
    }
    lks_pool_free(&scratch);
}
