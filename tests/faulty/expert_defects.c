/* Kernels that choose the wrong experts, drop or misplace tokens, or mix up runs (CNF-75). */
#include "kernel_defects.h"
#include "sizes.h"

#include <stdlib.h>

/* Runs the right kernel on a copy of an integer input, in which element i is change(c, given, i).
 */
static void run_recounted(call *c, int operand,
                          int32_t (*change)(const call *c, const int32_t *given, int64_t i))
{
    int32_t *changed = calloc((size_t)count_of(c, operand) + 1, sizeof *changed);
    for (int64_t i = 0; changed && i < count_of(c, operand); i++)
        changed[i] = change(c, c->data[operand], i);
    c->data[operand] = changed;
    run_right(c);
    free(changed);
}

static void without_the_third_operand(call *c)
{
    c->operands[2].type = LKS_NO_TYPE;
    c->data[2] = NULL;
    run_right(c);
}

/* ---- Routing ---- */

static float from_the_other_end(const call *c, int64_t i)
{
    return get(c, 0, i + SHAPE(0, 2) - 1 - 2 * (i % SHAPE(0, 2)));
}

static void the_higher_number_wins_a_tie(call *c)
{
    run_changed(c, 0, from_the_other_end);
    int32_t *choices = c->data[1];
    for (int64_t n = 0; n < count_of(c, 1); n++) {
        const int64_t position = n / SHAPE(1, 2);
        if (!c->launch.lengths ||
            position % SHAPE(0, 1) < c->launch.lengths[position / SHAPE(0, 1)])
            choices[n] = (int32_t)SHAPE(0, 2) - 1 - choices[n];
    }
}

static float in_bf16(const call *c, int64_t i)
{
    return lks_bf16_to_float(lks_bf16_from_float(get(c, 0, i)));
}

static void logits_ranked_in_bf16(call *c)
{
    run_changed(c, 0, in_bf16);
}

static void experts_numbered_in_7_bits(call *c)
{
    run_right(c);
    for (int64_t n = 0; n < count_of(c, 1); n++)
        ((int32_t *)c->data[1])[n] &= 127;
}

static void never_normalised(call *c)
{
    WHOLE(0) = 0;
    run_right(c);
}

static int32_t of_the_first_run(const call *c, const int32_t *counts, int64_t i)
{
    return counts[i - i % SHAPE(1, 2)];
}

static void balanced_by_the_first_run(call *c)
{
    run_recounted(c, 1, of_the_first_run);
}

/* ---- Sorting ---- */

/* As threads would that take their places with an atomic counter. */
static void sorted_in_any_order(call *c)
{
    run_right(c);
    const int32_t *choices = c->data[0];
    int32_t *places = c->data[1], *sources = c->data[2];
    if (count_of(c, 2) < 2 || sources[1] < 0 || choices[sources[0]] != choices[sources[1]])
        return;
    const int32_t first = sources[0];
    sources[0] = sources[1];
    sources[1] = first;
    places[sources[0]] = 0;
    places[sources[1]] = 1;
}

/* A capacity factor of 2. */
static void tokens_beyond_capacity_dropped(call *c)
{
    run_right(c);
    const int32_t *choices = c->data[0], *sources = c->data[2];
    const int64_t capacity = 2 * count_of(c, 0) / SHAPE(3, 1) + 64;
    for (int64_t n = capacity; n < count_of(c, 2) && sources[n] >= 0; n++) {
        if (choices[sources[n]] == choices[sources[n - capacity]])
            ((int32_t *)c->data[1])[sources[n]] = -1;
    }
}

static void a_row_counted_as_one_run(call *c)
{
    run_right(c);
    int32_t *counts = c->data[3];
    for (int64_t e = 0; SHAPE(0, 1) > LKS_BLOCK_POSITIONS && e < SHAPE(3, 1); e++) {
        counts[e * SHAPE(3, 2)] += counts[e * SHAPE(3, 2) + 1];
        counts[e * SHAPE(3, 2) + 1] = 0;
    }
}

static void load_overwritten(call *c)
{
    memset(c->data[4], 0, lks_operand_span_bytes(&c->operands[4]));
    run_right(c);
}

/* ---- Moving lines ---- */

static int32_t at_least_0(const call *c, const int32_t *places, int64_t i)
{
    (void)c;
    return places[i] < 0 ? 0 : places[i];
}

static void missing_line_read_as_the_first(call *c)
{
    run_recounted(c, c->launch.op == LKS_OP_DISPATCH ? 1 : 2, at_least_0);
}

/* As index_add does: each line joins the result in turn, which is rounded to its type. */
static void lines_added_one_by_one(call *c)
{
    const int32_t *places = c->data[0];
    const int64_t chosen = SHAPE(0, 2), width = SHAPE(3, 2);
    for (int64_t i = 0; i < count_of(c, 3); i++) {
        put(c, 3, i, 0);
        for (int64_t n = i / width * chosen; n < (i / width + 1) * chosen; n++) {
            const float weight = c->data[2] ? get(c, 2, n) : 1;
            if (places[n] >= 0 && places[n] < SHAPE(1, 1))
                put(c, 3, i, get(c, 3, i) + weight * get(c, 1, places[n] * width + i % width));
        }
    }
}

/* ---- Grouped products ---- */

static void all_lines_from_one_rank(call *c)
{
    const int64_t shape[] = {1, SHAPE(2, 1), SHAPE(2, 0) * SHAPE(2, 2)};
    c->operands[2] = lks_operand_dense(LKS_I32, LKS_READ, shape, 3);
    run_right(c);
}

static int32_t until_an_empty_expert(const call *c, const int32_t *counts, int64_t i)
{
    for (int64_t group = 0; group < i / SHAPE(2, 2); group++) {
        int64_t lines = 0;
        for (int64_t run = 0; run < SHAPE(2, 2); run++)
            lines += counts[group * SHAPE(2, 2) + run];
        if (lines == 0)
            return 0;
    }
    return counts[i];
}

static void stops_at_an_empty_expert(call *c)
{
    run_recounted(c, 2, until_an_empty_expert);
}

static int32_t within_a_block(const call *c, const int32_t *counts, int64_t i)
{
    (void)c;
    return (int32_t)lks_min(counts[i], LKS_BLOCK_POSITIONS);
}

static void run_cut_at_a_block(call *c)
{
    run_recounted(c, 2, within_a_block);
}

/* An expert gets no more than whole[3] lines, from all ranks together. */
static int32_t within_its_room(const call *c, const int32_t *counts, int64_t i)
{
    const int64_t runs = SHAPE(2, 2), experts = SHAPE(2, 1);
    int64_t room = WHOLE(3);
    for (int64_t first = i / runs % experts * runs; first < i; first += experts * runs) {
        for (int64_t earlier = first; earlier < lks_min(first + runs, i); earlier++)
            room -= counts[earlier];
    }
    return (int32_t)lks_min(counts[i], lks_max(room, 0));
}

static void an_expert_s_lines_in_16_bits(call *c)
{
    WHOLE(3) = UINT16_MAX;
    run_recounted(c, 2, within_its_room);
}

static void an_expert_s_lines_in_20_bits(call *c)
{
    WHOLE(3) = (1 << 20) - 1;
    run_recounted(c, 2, within_its_room);
}

static int32_t last_to_the_end(const call *c, const int32_t *counts, int64_t i)
{
    return i + 1 == count_of(c, 2) ? INT32_MAX : counts[i];
}

static void tail_given_to_the_last_expert(call *c)
{
    run_recounted(c, 2, last_to_the_end);
}

static int32_t all_in_the_first_run(const call *c, const int32_t *counts, int64_t i)
{
    int64_t lines = 0;
    for (int64_t run = 0; i % SHAPE(2, 2) == 0 && run < SHAPE(2, 2); run++)
        lines += lks_max(counts[i + run], 0);
    return (int32_t)lks_min(lines, INT32_MAX);
}

static void runs_in_one_contribution(call *c)
{
    run_recounted(c, 2, all_in_the_first_run);
}

/* clang-format off */
#define ALIAS(name, kernel, op, section, cases, says, shows) \
    {#name, "numerics/" section, says, shows, LKS_OP_##op, kernel, .filter = "numerics/" section "/real-" cases}

const defect *expert_defects(void)
{
    static const defect all[] = {
        FOUND_BY(the_higher_number_wins_a_tie, ROUTE, "route", "*-bf16-ragged-all_tied", "choices[", ROUNDING),
        AT_REAL(logits_ranked_in_bf16, ROUTE, "route", "*-near_ties", "choices["),
        AT_REAL(experts_numbered_in_7_bits, ROUTE, "route", "1x259x256x8-*", "choices["),
        AT_REAL(never_normalised, ROUTE, "route", "3x5x7x2-bf16-ragged-normalised", "weights["),
        ALIAS(gradient_never_normalised, never_normalised, ROUTE_GRAD, "route_grad", "3x5x7x2-bf16-ragged-normalised", "dlogits[", BOTH),
        AT_REAL(balanced_by_the_first_run, BALANCE_LOSS, "balance_loss", "3x5x7x0x0-bf16-ragged", "losses[1, "),
        ALIAS(prompts_balanced, without_the_third_operand, BALANCE_LOSS, "balance_loss", "*-prompts", "losses[", BOTH),
        AT_REAL(sorted_in_any_order, SORT_CHOICES, "sort_choices", "5x1024x*", "places["),
        AT_REAL(tokens_beyond_capacity_dropped, SORT_CHOICES, "sort_choices", "*-overfull", "places["),
        AT_REAL(a_row_counted_as_one_run, SORT_CHOICES, "sort_choices", "*-overfull", "counts["),
        AT_REAL(load_overwritten, SORT_CHOICES, "sort_choices", "3x5x7x2x0-f32-ragged", "load["),
        ALIAS(gradient_dispatched_unweighted, without_the_third_operand, DISPATCH, "dispatch", "3x5x2x37-bf16", "y[", BOTH),
        AT_REAL(missing_line_read_as_the_first, DISPATCH, "dispatch", "3x5x2x37-bf16-gaps", "y["),
        ALIAS(missing_line_has_a_gradient, missing_line_read_as_the_first, COMBINE_GRAD_WEIGHTS, "combine_grad_weights", "3x5x2x37-bf16-gaps", "dweights[", BOTH),
        AT_REAL(lines_added_one_by_one, COMBINE, "combine", "2x3x9x257-bf16", "y["),
        ALIAS(lines_added_in_float32, lines_added_one_by_one, COMBINE, "combine", "3x5x2x37-f32", "y[", ROUNDING),
        AT_REAL(all_lines_from_one_rank, GROUPED_LINEAR, "grouped_linear", "40x2x3x2x19x11-bf16", "y["),
        AT_REAL(stops_at_an_empty_expert, GROUPED_LINEAR_GRAD_INPUT, "grouped_linear_grad_input", "*-most_empty", "dx["),
        AT_REAL(run_cut_at_a_block, GROUPED_LINEAR, "grouped_linear", "*-bf16-long_runs", "y["),
        AT_REAL(an_expert_s_lines_in_16_bits, GROUPED_LINEAR, "grouped_linear", "76000x*-favoured", "y["),
        ALIAS(gathered_lines_in_16_bits, an_expert_s_lines_in_16_bits, GROUPED_LINEAR_GRAD_WEIGHT, "grouped_linear_grad_weight", "150000x8x1x*-bf16", "gradient[", BOTH),
        AT_REAL(an_expert_s_lines_in_20_bits, GROUPED_LINEAR_GRAD_INPUT, "grouped_linear_grad_input", "1300000x8x1x*", "dx["),
        AT_REAL(tail_given_to_the_last_expert, GROUPED_LINEAR_GRAD_WEIGHT, "grouped_linear_grad_weight", "*-bf16-tail", "gradient[2, "),
        FOUND_BY(runs_in_one_contribution, GROUPED_LINEAR_GRAD_WEIGHT, "grouped_linear_grad_weight", "40x2x3x2x19x11-f32", "gradient[", ROUNDING),
        {0}};
    return all;
}
/* clang-format on */
