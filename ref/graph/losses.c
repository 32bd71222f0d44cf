/* The losses. In training, cross-entropy runs where its gradient is needed, in the backward pass,
 * so that logits are computed once and never kept (SHD-10). */
#include "compose.h"

typedef struct chunk {
    int64_t row, rows, position, positions;
} chunk;

static lks_tensor part_of(lks_recorder *recorder, lks_tensor tensor, chunk part)
{
    return lks_window(recorder, tensor, part.row, part.rows, part.position, part.positions);
}

/* Adds the chunk's losses to the total. In training it gives the gradient of its logits. */
static lks_tensor chunk_loss(lks_recorder *recorder, lks_tensor x, const lks_parameter *weight,
                             lks_tensor labels)
{
    const lks_tensor none = {0};
    const lks_tensor logits = with_width(recorder, "logits", lks_compute_type(recorder), x,
                                         lks_parameter_shape(weight).extent[0]);
    const lks_tensor losses = with_width(recorder, "losses", LKS_F32, x, 1);
    const lks_tensor dlogits =
        lks_is_training(recorder) ? gradient_for(recorder, "dlogits", logits) : none;
    LAUNCH(recorder, LKS_OP_LINEAR, NULL, READS(x), READS(lks_weight(recorder, weight)),
           READS(none), WRITES(logits));
    LAUNCH(recorder, LKS_OP_CROSS_ENTROPY, &(lks_scalars){.real = {lks_loss_seed(recorder)}},
           READS(logits), READS(labels), WRITES(losses), WRITES(dlogits),
           ADDS_TO(lks_index_status(recorder)));
    LAUNCH(recorder, LKS_OP_SUM, NULL, READS(losses), ADDS_TO(lks_loss_total(recorder)));
    return dlogits;
}

static void head_weight(lks_recorder *recorder, lks_derivative *d, lks_tensors unused)
{
    (void)unused;
    if (d->saved.count > 0)
        lks_record_weight_gradient(recorder, LKS_OP_LINEAR_GRAD_WEIGHT, NULL, d->saved,
                                   d->parameters[0]);
}

static void run_chunk(lks_recorder *recorder, lks_derivative *d, chunk part, lks_tensor dx,
                      bool alone)
{
    const lks_tensor x = part_of(recorder, d->inputs.at[0], part);
    const lks_tensor labels = part_of(recorder, d->inputs.at[1], part);
    const lks_tensor dlogits = chunk_loss(recorder, x, d->parameters[0], labels);
    if (!dlogits.id)
        return;
    if (dx.id) {
        const lks_tensor weight = lks_weight(recorder, d->parameters[0]);
        LAUNCH(recorder, LKS_OP_LINEAR_GRAD_INPUT, NULL, READS(dlogits), READS(weight),
               WRITES(part_of(recorder, dx, part)));
    }
    /* Leaving several chunks to W would keep all their logits' gradients until then. */
    const lks_tensors operands = {2, {dlogits, x}};
    if (alone)
        d->saved = operands;
    else
        lks_record_weight_gradient(recorder, LKS_OP_LINEAR_GRAD_WEIGHT, NULL, operands,
                                   d->parameters[0]);
}

/* A chunk is the whole rows that fit in one block of positions, or one block of a longer row. */
static void run_chunks(lks_recorder *recorder, lks_derivative *d, lks_tensors unused)
{
    (void)unused;
    const lks_tensor x = d->inputs.at[0];
    const lks_shape shape = lks_shape_of(recorder, x);
    const int64_t rows = shape.extent[0], positions = shape.extent[1];
    const int64_t chunk_rows = lks_max(LKS_BLOCK_POSITIONS / lks_max(positions, 1), 1);
    /* All ranks choose alike, so that they reduce the weight's gradient in the same pass. */
    const bool alone =
        lks_max(rows * positions, lks_largest_microbatch(recorder)) <= LKS_BLOCK_POSITIONS;
    const lks_tensor dx =
        lks_needs_gradient(recorder, x) ? gradient_for(recorder, "dx", x) : (lks_tensor){0};
    /* An empty microbatch records one empty chunk, so that it uses the same weights. */
    for (int64_t row = 0; row < lks_max(rows, 1); row += chunk_rows) {
        for (int64_t first = 0; first < lks_max(positions, 1); first += LKS_BLOCK_POSITIONS) {
            const chunk part = {row, lks_min(chunk_rows, rows - row), first,
                                lks_min(LKS_BLOCK_POSITIONS, positions - first)};
            run_chunk(recorder, d, part, dx, alone);
        }
    }
    lks_add_gradient(recorder, x, dx);
}

void lks_linear_cross_entropy(lks_recorder *recorder, lks_tensor x, const lks_parameter *weight,
                              lks_tensor labels)
{
    if (weight_shape(recorder, x, weight, 2).rank != 2)
        return;
    lks_derivative loss = {.size = sizeof loss,
                           .input = run_chunks,
                           .weight = head_weight,
                           .inputs = {2, {x, labels}},
                           .parameters = {weight}};
    if (lks_is_training(recorder))
        lks_record_derivative(recorder, &loss);
    else
        run_chunks(recorder, &loss, (lks_tensors){0});
}

static void sum_loss_input(lks_recorder *recorder, lks_derivative *d, lks_tensors unused)
{
    (void)unused;
    const lks_tensor seeds = gradient_for(recorder, "seeds", d->inputs.at[0]);
    LAUNCH(recorder, LKS_OP_FILL, &(lks_scalars){.real = {lks_loss_seed(recorder)}}, WRITES(seeds));
    lks_add_gradient(recorder, d->inputs.at[0], seeds);
}

void lks_sum_loss(lks_recorder *recorder, lks_tensor values)
{
    const lks_tensor losses =
        lks_empty(recorder, "losses", LKS_F32, lks_shape_of(recorder, values));
    LAUNCH(recorder, LKS_OP_CONVERT, NULL, READS(values), WRITES(losses));
    LAUNCH(recorder, LKS_OP_SUM, NULL, READS(losses), ADDS_TO(lks_loss_total(recorder)));
    DERIVE(recorder, .input = sum_loss_input, .inputs = {1, {values}});
}
