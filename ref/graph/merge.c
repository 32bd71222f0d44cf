/* Merging products that share an input, and whose weights lie end to end (NUM-73). */
#include "patterns.h"
#include "sizes.h"

#include <string.h>

/* The variables. A product's are numbered as its weights lie: q, k and v, or gate and up. */
/* clang-format off */
enum {
    ABSENT, X, DX, TABLE, Q, K, DQ, DK, GATED, DGATED, DX_SO_FAR,
    W1, W2, W3, W,                             /* the last of each line is the others, merged */
    Y1, Y2, Y3, Y,
    DY1, DY2, DY3, DY,
    DW1, DW2, DW3, DW,
    DX1, DX2, DX3,
    STATUS1, STATUS2, STATUS3, VARIABLES
};
/* clang-format on */

_Static_assert((int)VARIABLES <= (int)LKS_PATTERN_VARIABLES, "the bindings need room");

enum { MERGED = W - W1 };

typedef struct rewrite {
    lks_pattern from, to;
} rewrite;

typedef struct merger {
    uint32_t products;
    rewrite forward, backward;
} merger;

/* clang-format off */
#define IN_F(op, ...) {LKS_OP_##op, {__VA_ARGS__}, LKS_PHASE_F, 0}
#define IN_I(op, ...) {LKS_OP_##op, {__VA_ARGS__}, LKS_PHASE_I, 0}
#define IN_W(op, ...) {LKS_OP_##op, {__VA_ARGS__}, LKS_PHASE_W, 0}
#define TURNED_BACK(...) {LKS_OP_ROTARY, {__VA_ARGS__}, LKS_PHASE_I, 1}

static const merger mergers[] = {
    {.products = 3,
     .forward.from = {5, {IN_F(LINEAR, X, W1, ABSENT, Y1), IN_F(ROTARY, Y1, TABLE, Q),
                          IN_F(LINEAR, X, W2, ABSENT, Y2), IN_F(ROTARY, Y2, TABLE, K),
                          IN_F(LINEAR, X, W3, ABSENT, Y3)}},
     .forward.to = {2, {IN_F(LINEAR, X, W, ABSENT, Y), IN_F(ROTARY_SPLIT, Y, TABLE, Q, K, Y3)}},
     .backward.from = {10, {IN_I(LINEAR_GRAD_INPUT, DY3, W3, DX3),
                            IN_W(LINEAR_GRAD_WEIGHT, DY3, X, DW3, STATUS3),
                            IN_I(LINEAR_GRAD_INPUT, DY2, W2, DX2),
                            IN_W(LINEAR_GRAD_WEIGHT, DY2, X, DW2, STATUS2),
                            IN_I(LINEAR_GRAD_INPUT, DY1, W1, DX1),
                            IN_W(LINEAR_GRAD_WEIGHT, DY1, X, DW1, STATUS1),
                            TURNED_BACK(DK, TABLE, DY2), TURNED_BACK(DQ, TABLE, DY1),
                            IN_I(ADD, DX3, DX2, DX_SO_FAR), IN_I(ADD, DX_SO_FAR, DX1, DX)}},
     .backward.to = {3, {IN_I(ROTARY_SPLIT_GRAD, DQ, DK, DY3, TABLE, DY),
                         IN_I(LINEAR_GRAD_INPUT, DY, W, DX),
                         IN_W(LINEAR_GRAD_WEIGHT, DY, X, DW, STATUS1)}}},
    {.products = 2,
     .forward.from = {3, {IN_F(SWIGLU, Y1, Y2, GATED), IN_F(LINEAR, X, W1, ABSENT, Y1),
                          IN_F(LINEAR, X, W2, ABSENT, Y2)}},
     .forward.to = {2, {IN_F(LINEAR, X, W, ABSENT, Y), IN_F(SWIGLU_PACKED, Y, GATED)}},
     .backward.from = {6, {IN_I(SWIGLU_GRAD, DGATED, Y1, Y2, DY1, DY2),
                           IN_I(LINEAR_GRAD_INPUT, DY2, W2, DX2),
                           IN_W(LINEAR_GRAD_WEIGHT, DY2, X, DW2, STATUS2),
                           IN_I(LINEAR_GRAD_INPUT, DY1, W1, DX1),
                           IN_W(LINEAR_GRAD_WEIGHT, DY1, X, DW1, STATUS1),
                           IN_I(ADD, DX2, DX1, DX)}},
     .backward.to = {3, {IN_I(SWIGLU_PACKED_GRAD, DGATED, Y, DY),
                         IN_I(LINEAR_GRAD_INPUT, DY, W, DX),
                         IN_W(LINEAR_GRAD_WEIGHT, DY, X, DW, STATUS1)}}},
};
/* clang-format on */

/* A merger that has matched. */
typedef struct candidate {
    const lks_rewriter *rewriter;
    const merger *rule;
    lks_bindings bindings;
    bool has_backward;
} candidate;

static const lks_storage *storage_of(const candidate *found, size_t variable)
{
    const lks_recording *recording = found->rewriter->recorder->recording;
    return &recording->storages.at[found->bindings.at[variable].operand.storage];
}

static bool weights_adjoin(const candidate *found)
{
    const lks_parameter *const *following = found->rewriter->recorder->request->following;
    for (uint32_t i = 0; i < found->rule->products; i++) {
        const lks_storage *weight = storage_of(found, W1 + i),
                          *gradient = storage_of(found, DW1 + i);
        if (weight->kind != LKS_STORAGE_WEIGHT)
            return false;
        if (found->has_backward &&
            (gradient->kind != LKS_STORAGE_GRADIENT || gradient->index != weight->index))
            return false;
        const lks_parameter *expected =
            i > 0 ? following[storage_of(found, W1 + i - 1)->index] : NULL;
        if (i > 0 && (!expected || expected->index != weight->index))
            return false;
    }
    return true;
}

static bool mentions(const lks_pattern *pattern, size_t variable)
{
    for (size_t n = 0; n < pattern->count; n++) {
        if (memchr(pattern->at[n].operands, (int)variable, LKS_MAX_OPERANDS))
            return true;
    }
    return false;
}

/* The activations that disappear must have no other reader. One type keeps the roundings alike. */
static bool activations_allow(const candidate *found)
{
    const lks_type type = lks_compute_type(found->rewriter->recorder);
    for (size_t v = X; v < VARIABLES; v++) {
        const lks_storage *storage = storage_of(found, v);
        if (storage->kind != LKS_STORAGE_ACTIVATION || v == X || v == TABLE)
            continue;
        const bool stays =
            mentions(&found->rule->forward.to, v) || mentions(&found->rule->backward.to, v);
        if (storage->type != type ||
            (!stays && !lks_variable_is_local(found->rewriter, &found->bindings.at[v])))
            return false;
    }
    return true;
}

/* Binds the merged variable that follows `first`: its pieces, joined along `axis`. */
static void join(candidate *found, size_t first, uint32_t axis)
{
    lks_recorder *recorder = found->rewriter->recorder;
    const lks_variable *pieces = &found->bindings.at[first];
    const lks_tensor leading = {pieces[0].operand.view};
    lks_shape shape = lks_shape_of(recorder, leading);
    for (uint32_t i = 1; i < found->rule->products; i++)
        shape.extent[axis] +=
            lks_shape_of(recorder, (lks_tensor){pieces[i].operand.view}).extent[axis];
    lks_storage storage = *storage_of(found, first);
    storage.name = lks_pool_print(recorder->pool, "%s, merged", storage.name);
    const lks_tensor joined = lks_tensor_new(recorder, storage, shape);
    lks_copy_origin(recorder, joined, leading);
    found->bindings.at[first + MERGED].operand =
        (lks_node_operand){lks_view_of(recorder, joined)->storage, joined.id, LKS_READ};
}

/* The first of the replaced nodes in the launch's phase. A weight gradient's scalars are its limit.
 */
static lks_node model_for(const lks_pattern_launch *launch, const lks_node *replaced)
{
    while (replaced->phase != launch->phase)
        replaced++;
    return launch->phase == LKS_PHASE_W ? *replaced : (lks_node){.module = replaced->module};
}

/* False if a node would be malformed, as when k and v differ in width. */
static bool make_nodes(const candidate *found, const lks_pattern *pattern, const lks_node *replaced,
                       lks_node *made)
{
    for (size_t n = 0; n < pattern->count; n++) {
        const lks_node like = model_for(&pattern->at[n], replaced);
        made[n] = lks_pattern_node(&pattern->at[n], &found->bindings, &like);
        if (!lks_node_is_well_formed(found->rewriter->recorder, &made[n]))
            return false;
    }
    return true;
}

static void try_merger(const lks_rewriter *rewriter, const merger *rule, lks_segment *segment,
                       size_t start)
{
    candidate found = {.rewriter = rewriter, .rule = rule};
    const rewrite *forward = &rule->forward, *backward = &rule->backward;
    if (!lks_pattern_match(rewriter, &forward->from, &segment->forward, start, &found.bindings))
        return;
    size_t back = 0;
    while (back < segment->backward.count &&
           !lks_pattern_match(rewriter, &backward->from, &segment->backward, back, &found.bindings))
        back++;
    found.has_backward = back < segment->backward.count;
    if (!weights_adjoin(&found) || !activations_allow(&found))
        return;

    lks_node forward_nodes[LKS_PATTERN_LAUNCHES], backward_nodes[LKS_PATTERN_LAUNCHES];
    join(&found, W1, 0);
    join(&found, Y1, 2);
    if (!make_nodes(&found, &forward->to, &segment->forward.at[start], forward_nodes))
        return;
    if (found.has_backward) {
        join(&found, DW1, 0);
        join(&found, DY1, 2);
        if (!make_nodes(&found, &backward->to, &segment->backward.at[back], backward_nodes))
            return;
        lks_nodes_replace(&segment->backward, back, backward->from.count, backward_nodes,
                          backward->to.count);
    }
    lks_nodes_replace(&segment->forward, start, forward->from.count, forward_nodes,
                      forward->to.count);
}

void lks_merge_products(lks_recorder *recorder)
{
    lks_pool scratch = {.fault = &recorder->fault};
    const lks_rewriter rewriter = lks_rewriter_of(recorder, &scratch);
    for (size_t u = 0; u < recorder->request->model->units.count; u++) {
        lks_segment *segment = &recorder->recording->segments[u];
        recorder->unit = u;
        for (size_t start = 0; start < segment->forward.count; start++) {
            for (size_t m = 0; m < LKS_COUNT(mergers) && lks_recorder_ok(recorder); m++)
                try_merger(&rewriter, &mergers[m], segment, start);
        }
    }
    lks_pool_free(&scratch);
}
