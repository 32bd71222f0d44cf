/* Finding patterns in a recording's lists, and replacing them.
 *
 * A pattern is a few launches whose operands are variables. It matches as many consecutive nodes,
 * in any order, so a replacement never moves work past a node that it knows nothing of. */
#ifndef LKS_GRAPH_PATTERNS_H
#define LKS_GRAPH_PATTERNS_H

#include "recorder.h"

/* Variable 0 is an absent operand. */
enum { LKS_PATTERN_VARIABLES = 36, LKS_PATTERN_LAUNCHES = 10 };

typedef struct lks_pattern_launch {
    lks_op op;
    uint8_t operands[LKS_MAX_OPERANDS];
    lks_phase phase;   /* 0 matches any */
    int64_t direction; /* of a ROTARY */
} lks_pattern_launch;

typedef struct lks_pattern {
    size_t count;
    lks_pattern_launch at[LKS_PATTERN_LAUNCHES];
} lks_pattern;

typedef struct lks_variable {
    lks_node_operand operand;
    uint32_t uses; /* by the nodes that matched; 0 while it is unbound */
} lks_variable;

typedef struct lks_bindings {
    lks_variable at[LKS_PATTERN_VARIABLES];
} lks_bindings;

/* How often the whole recording touches a storage. Crossing a boundary counts as a use. */
typedef struct lks_storage_uses {
    uint32_t all, writes;
} lks_storage_uses;

typedef struct lks_rewriter {
    lks_recorder *recorder;
    const lks_storage_uses *uses; /* for each storage; NULL if memory ran out */
    size_t storages;              /* those made later are never matched */
} lks_rewriter;

lks_rewriter lks_rewriter_of(lks_recorder *recorder, lks_pool *pool);

/* Matches the nodes from `start` on. If they match, `bindings` gains the pattern's variables. */
bool lks_pattern_match(const lks_rewriter *rewriter, const lks_pattern *pattern,
                       const lks_nodes *nodes, size_t start, lks_bindings *bindings);
/* True if nothing but the nodes that matched touches the variable, which may then disappear. */
bool lks_variable_is_local(const lks_rewriter *rewriter, const lks_variable *variable);

/* The node for a launch whose variables are all bound. `like` gives its module and scalars. */
lks_node lks_pattern_node(const lks_pattern_launch *launch, const lks_bindings *bindings,
                          const lks_node *like);
/* By NUM-17. A malformed node is left for the port to refuse, in the user's own terms. */
bool lks_node_is_well_formed(const lks_recorder *recorder, const lks_node *node);
/* Puts `count` nodes in place of the `replaced` from `start` on, which are no fewer. */
void lks_nodes_replace(lks_nodes *nodes, size_t start, size_t replaced, const lks_node *with,
                       size_t count);

#endif
