/* Launches beside a message, as a step overlaps them (CNF-78). A waiting message holds some of a
 * chip's cores, which a kernel whose blocks wait for each other may have counted on. */
#include "sized.h"

#include <lockstep/operations.h>

/* clang-format off */
#define BESIDE(kind, count) \
    {"beside_" #kind, NULL, "{'ranks':2,'beside':{'do':'" #kind "','count':" #count "}}", "PORT-10 CNF-78"}
static const variant messages[] = {
    BESIDE(all_gather, 263000), BESIDE(reduce_scatter, 263000), BESIDE(transfer, 263000), BESIDE(all_reduce, 263000)};
static const variant large_gather = BESIDE(all_gather, 4200000), large_sum = BESIDE(reduce_scatter, 4200000);

/* More tiles than a chip has cores, and attention that is worth splitting. */
static const sized crowded[] = {
    {LKS_OP_LINEAR, "1x1544x1024x1544", BF16, ALL_LIVE, &large_gather},
    {LKS_OP_LINEAR_GRAD_INPUT, "1x1544x1544x1024", BF16, ALL_LIVE, &large_sum},
    {LKS_OP_LINEAR_GRAD_WEIGHT, "1x1024x1544x1544", BF16, ALL_LIVE, &large_sum},
    {LKS_OP_LINEAR_GRAD_WEIGHT_SET, "1x1024x1544x1544", BF16, ALL_LIVE, &large_gather, ONLY_FAST},
    {LKS_OP_LINEAR, "1x1544x1024x1544", F32, ALL_LIVE, &messages[2], ONLY_FAST},
    {LKS_OP_LINEAR, "1x136x8192x136", BF16, ALL_LIVE, &messages[3]},
    {LKS_OP_ATTENTION, "1x2056x1x2x128", BF16, ALL_LIVE, &messages[0], ONLY_FAST},
    {LKS_OP_ATTENTION_GRAD, "1x1032x1x2x128", BF16, ALL_LIVE, &messages[1], ONLY_FAST}};
/* clang-format on */

void make_overlap_cases(generator *g)
{
    begin_section(g, "training/overlap");
    for (lks_op op = LKS_OP_FILL; (int)op < LKS_OP_END; op++) {
        const variant *message = &messages[op % LKS_COUNT(messages)];
        add_sized_anywhere(g, (sized){op, planned_size(op), BF16, ALL_LIVE, message});
    }
    for (size_t i = 0; i < LKS_COUNT(crowded); i++)
        add_sized_anywhere(g, crowded[i]);
}
