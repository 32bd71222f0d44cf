/* Shape inference, boundaries and side inputs, seen from a running job. */
#include "fail.h"
#include "toy.h"
#include "wrapped_port.h"

#include <stdatomic.h>
#include <stdlib.h>

/* What the middle block's host work saw. */
typedef struct sightings {
    atomic_int count;
    int64_t rows[16], positions[16], first_length[16], first_tag[16];
} sightings;

static lks_status look(void *context, const lks_host_tensor *tensors, const int64_t *lengths,
                       lks_error *error)
{
    (void)error;
    sightings *seen = context;
    const int at = seen->count++;
    seen->rows[at] = tensors[0].shape.extent[0];
    seen->positions[at] = tensors[0].shape.extent[1];
    seen->first_length[at] = lengths ? lengths[0] : -1;
    seen->first_tag[at] = (int64_t) * (const float *)tensors[2].data;
    return tensors[1].data ? LKS_FAILED : LKS_OK;
}

static lks_tensors watched_block(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const toy_block *self = state;
    const lks_use uses[] = {
        {in.at[0], LKS_READ}, {{0}, LKS_READ}, {lks_batch_input(recorder, "tag"), LKS_READ}};
    if (self->index == 1)
        lks_record_host(recorder, look, self->context, uses, 3);
    return plain_block(recorder, state, in);
}

static lks_status changing_shapes(const trial *plan, lks_engine *engine, outcome *result,
                                  lks_error *error)
{
    (void)plan;
    static const int64_t shapes[][2] = {{4, 4}, {8, 2}, {5, 128}, {5, 129}};
    static const float tags[] = {10, 11, 12, 13, 14, 15, 16, 17};
    for (int step = 0; step < 4; step++) {
        token_batch *tokens = make_tokens(3, shapes[step][0], shapes[step][1], false);
        const lks_input inputs[] = {
            tokens->inputs[0], tokens->inputs[1], {"tag", LKS_F32, true, 1, tags}};
        const lks_adamw adamw = adamw_at(step + 1);
        lks_step_result got = {.size = sizeof got};
        tokens->batch.inputs = inputs;
        tokens->batch.input_count = 3;
        if (step == 2)
            memcpy(tokens->lengths, (int64_t[]){7, 128, 100, 30, 20}, 5 * sizeof(int64_t));
        const lks_status status = lks_engine_step(engine, &tokens->batch, &adamw, &got, error);
        free(tokens);
        LKS_TRY(status);
        result->loss[step] = got.loss;
    }
    return LKS_OK;
}

/* SHP-1, SHP-6, SHP-8, SHP-9, SHD-9, OFF-10 */
START_TEST(each_microbatch_has_its_own_shape_and_side_input)
{
    sightings seen = {0};
    lks_model *model = make_toy(3, watched_block, &seen);
    const lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK, .host_inputs = GLOBS("tag")};
    trial plan = {.model = model, .script = changing_shapes};
    const outcome expected = must_run(&plan);
    seen.count = 0;
    plan.pp = 3;
    plan.microbatches = 2;
    plan.config.recompute = _i ? LKS_RECOMPUTE_FULL : LKS_RECOMPUTE_NONE;
    plan.offload = _i ? &offload : NULL;
    assert_same_bits(&expected, &plan);
    ck_assert_int_eq(seen.count, 4 * 2);
    ck_assert(memcmp(seen.rows, (int64_t[]){2, 2, 4, 4, 3, 2, 3, 2}, 64) == 0);
    ck_assert(memcmp(seen.positions, (int64_t[]){4, 4, 2, 2, 128, 30, 129, 129}, 64) == 0);
    ck_assert(memcmp(seen.first_length, (int64_t[]){-1, -1, -1, -1, 7, 30, -1, -1}, 64) == 0);
    ck_assert(memcmp(seen.first_tag, (int64_t[]){10, 12, 10, 14, 10, 13, 10, 13}, 64) == 0);
    lks_model_free(model);
}
END_TEST

/* Passes on the hidden state twice, ids made in block 0, a float that nobody uses, an input, and
 * block 0's input, which only the last block adds back. */
static lks_tensors wide_block(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const toy_block *self = state;
    const lks_tensor input = lks_batch_input(recorder, LKS_INPUT_IDS);
    if (self->index == 0) {
        in.at[2] = lks_empty(recorder, "ids", LKS_I32, lks_shape_of(recorder, input));
        in.at[5] = in.at[0];
        const lks_use uses[] = {{input, LKS_READ}, {in.at[2], LKS_WRITE}};
        lks_record_launch(recorder, LKS_OP_CONVERT, NULL, uses, 2);
    }
    lks_tensor hidden = lks_call_one(recorder, self->a, in.at[0]);
    const lks_tensor unused = lks_call_one(recorder, self->b, hidden);
    if (self->index == 2)
        hidden = lks_multiply(recorder, hidden, in.at[5]);
    return (lks_tensors){6, {hidden, hidden, in.at[2], unused, input, in.at[5]}};
}

static lks_status read_unused(const trial *plan, lks_engine *engine, outcome *result,
                              lks_error *error)
{
    float gradient[TOY_WIDTH * TOY_WIDTH] = {0}, zeros[TOY_WIDTH * TOY_WIDTH] = {0};
    LKS_TRY(take_steps(plan, engine, result, error));
    LKS_TRY(read_values(engine, LKS_STATE_GRADIENT, "block0.b.weight", gradient, error));
    ck_assert_mem_eq(gradient, zeros, sizeof zeros);
    return LKS_OK;
}

/* SHP-5, SHP-2, TRN-2 */
START_TEST(a_boundary_carries_several_tensors)
{
    lks_error error;
    lks_port *cpu = NULL;
    lks_model *model = make_toy(3, wide_block, NULL);
    trial plan = {.model = model, .steps = 1, .script = read_unused};
    const outcome expected = must_run(&plan);
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    lks_port *counted = wrap_port(cpu, (port_mischief){0});
    plan.pp = 3;
    assert_same_bits(&expected, &plan);
    plan.port = counted;
    assert_same_bits(&expected, &plan);
    /* Hidden, ids, unused and the skip go forward; hidden and the skip have gradients. */
    ck_assert_int_eq(wrapped_counts(counted, 0)->sends, 4);
    ck_assert_int_eq(wrapped_counts(counted, 0)->receives, 2);
    ck_assert_int_eq(wrapped_counts(counted, 1)->sends, 4 + 2);
    lks_port_close(counted);
    lks_port_close(cpu);
    lks_model_free(model);
}
END_TEST

static lks_tensors picky_block(lks_recorder *recorder, const void *state, lks_tensors in)
{
    if (lks_shape_of(recorder, in.at[0]).extent[0] == 2)
        lks_record_fail(recorder, "two rows will not do");
    return plain_block(recorder, state, in);
}

static lks_status expect_refusal(const trial *plan, lks_engine *engine, outcome *result,
                                 lks_error *failure)
{
    lks_error error;
    ASSERT_FAILS(take_steps(plan, engine, result, &error), LKS_BAD_INPUT,
                 "block0: two rows will not do");
    const trial even = {.rows = 9};
    return take_steps(&even, engine, result, failure);
}

/* SHP-2: of rows 3, 3 and 2, only the last rank's shape is refused. */
START_TEST(what_one_rank_refuses_all_refuse)
{
    lks_model *model = make_toy(1, picky_block, NULL);
    const outcome expected = must_run(&(trial){.model = model, .rows = 9});
    assert_same_bits(&expected,
                     &(trial){.model = model, .config.shards = 3, .script = expect_refusal});
    lks_model_free(model);
}
END_TEST

/* SHP-10 */
START_TEST(memory_follows_what_is_live)
{
    lks_model *model = make_llama(tiny_llama(4, false));
    trial plan = {.model = model, .positions = 64, .pp = 2, .schedule_name = "1F1B"};
    plan.rows = plan.microbatches = 8;
    const outcome few = must_plan(&plan);
    plan.rows = plan.microbatches = 16;
    const outcome many = must_plan(&plan);
    plan.schedule_name = "GPipe";
    const outcome all_live = must_plan(&plan);
    for (size_t rank = 0; rank < 2; rank++) {
        ck_assert_uint_le(many.usage[rank].peak_bytes, few.usage[rank].peak_bytes * 101 / 100);
        ck_assert_uint_gt(all_live.usage[rank].by_kind[LKS_KIND_ACTIVATIONS],
                          4 * many.usage[rank].by_kind[LKS_KIND_ACTIVATIONS]);
    }
    lks_model_free(model);
}
END_TEST

static void fill_ones(const void *state, lks_shape shape, float *values)
{
    (void)state;
    for (int64_t i = 0; i < shape.extent[0] * shape.extent[1]; i++)
        values[i] = 1;
}

/* A loss on each row by itself, through a window. */
static lks_tensors row_by_row(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const lks_parameter *weight = *(const lks_parameter *const *)state;
    const lks_tensor x = lks_constant(
        recorder, "ones", lks_shape_of(recorder, lks_batch_input(recorder, LKS_INPUT_IDS)),
        fill_ones, NULL);
    const lks_shape shape = lks_shape_of(recorder, x);
    for (int64_t row = 0; row < shape.extent[0]; row++)
        lks_sum_loss(recorder,
                     lks_linear(recorder, lks_window(recorder, x, row, 1, 0, shape.extent[1]),
                                weight, NULL));
    return in;
}

/* TRN-1, TRN-10 */
START_TEST(a_gradient_has_the_lengths_of_its_own_rows)
{
    lks_error error;
    lks_model *model = NULL;
    ASSERT_OK(lks_model_create(&model, &error));
    lks_module *module = lks_module_add(model, NULL, "rows");
    const lks_parameter *weight =
        lks_parameter_add(model, module, "w", (lks_shape){2, {1, 1}}, (lks_initial){.mean = 1});
    lks_module_define(model, module, row_by_row, &weight, sizeof(const lks_parameter *));
    lks_model_append(model, module, LKS_UNIT_BLOCK);
    ASSERT_OK(lks_model_finish(model, &error));
    const trial plan = {.model = model, .ragged = true, .microbatches = 8};
    const outcome expected = single_rank(&plan);
    assert_same_bits(&expected, &plan);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_microbatch_has_its_own_shape_and_side_input, 0, 2);
    tcase_add_test(tests, a_boundary_carries_several_tensors);
    tcase_add_test(tests, what_one_rank_refuses_all_refuse);
    tcase_add_test(tests, memory_follows_what_is_live);
    tcase_add_test(tests, a_gradient_has_the_lengths_of_its_own_rows);
}
