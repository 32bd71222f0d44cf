/* Which launch lists are fused or merged, and which are left as they were recorded. */
#include "allocation.h"
#include "compose.h"
#include "recording.h"
#include "testing.h"

#include <lockstep/operations.h>

enum { FIRST_NORM, Q, K, V, NARROW_V, NORM, PARAMETERS };

/* One unit, which applies `act` to a normalised [2, 3, 4] input and takes the result as its loss.
 */
typedef struct scene {
    lks_tensor (*act)(lks_recorder *r, const lks_parameter *const *p, lks_tensor x);
    const char *forward,
        *backward; /* the operations that each list must, or with ! must not, have */
} scene;

typedef struct unit_state {
    const scene *what;
    const lks_parameter *p[PARAMETERS];
} unit_state;

static lks_tensors unit_forward(lks_recorder *r, const void *state, lks_tensors in)
{
    const unit_state *self = state;
    const lks_tensor x = lks_rmsnorm(r, lks_batch_input(r, "x"), self->p[FIRST_NORM], 0);
    lks_sum_loss(r, self->what->act(r, self->p, x));
    return in;
}

static lks_tensor turned(lks_recorder *r, lks_tensor x)
{
    return lks_rotary(r, x, lks_constant(r, "table", (lks_shape){2, {3, 2}}, NULL, NULL));
}

static lks_tensor products_first(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    const lks_tensor q = lks_linear(r, x, p[Q], NULL);
    const lks_tensor k = lks_linear(r, x, p[K], NULL);
    const lks_tensor v = lks_linear(r, x, p[V], NULL);
    const lks_tensor turned_q = turned(r, q);
    return lks_attention(r, turned_q, turned(r, k), v, 2);
}

static lks_tensor narrow_values(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    const lks_tensor q = turned(r, lks_linear(r, x, p[K], NULL));
    const lks_tensor k = turned(r, lks_linear(r, x, p[V], NULL));
    lks_sum_loss(r, lks_linear(r, x, p[NARROW_V], NULL));
    return lks_add(r, q, k);
}

static lks_tensor two_inputs(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    const lks_tensor other = turned(r, x);
    const lks_tensor gate = lks_linear(r, x, p[Q], NULL);
    return lks_swiglu(r, gate, lks_linear(r, other, p[K], NULL));
}

static lks_tensor with_a_bias(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    const lks_tensor gate = lks_linear(r, x, p[Q], p[NORM]);
    return lks_swiglu(r, gate, lks_linear(r, x, p[K], NULL));
}

/* The gate is of `type`, and its weight is a constant if `weight` is NULL. */
static lks_tensor by_hand(lks_recorder *r, const lks_parameter *const *p, lks_tensor x,
                          const lks_parameter *weight, lks_type type)
{
    const lks_tensor none = {0}, input = lks_detach(r, x);
    const lks_tensor matrix =
        weight ? lks_weight(r, weight) : lks_constant(r, "c", (lks_shape){2, {4, 4}}, NULL, NULL);
    const lks_tensor gate = with_width(r, "gate", type, x, 4), up = result_like(r, "up", x);
    LAUNCH(r, LKS_OP_LINEAR, NULL, READS(input), READS(matrix), READS(none), WRITES(gate));
    LAUNCH(r, LKS_OP_LINEAR, NULL, READS(input), READS(lks_weight(r, p[K])), READS(none),
           WRITES(up));
    return lks_swiglu(r, gate, up);
}

static lks_tensor forward_only(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    return by_hand(r, p, x, p[Q], LKS_F32);
}

static lks_tensor rounded_gate(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    return by_hand(r, p, x, p[Q], LKS_BF16);
}

static lks_tensor constant_weight(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    return by_hand(r, p, x, NULL, LKS_F32);
}

static lks_tensor residual(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    const lks_tensor sum = lks_add(r, x, x);
    return lks_add(r, sum, lks_rmsnorm(r, sum, p[NORM], 0));
}

static lks_tensor broadcast_sum(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    const lks_tensor row = lks_constant(r, "row", (lks_shape){3, {1, 1, 4}}, NULL, NULL);
    return lks_rmsnorm(r, lks_add(r, x, row), p[NORM], 0);
}

static lks_tensor sum_written_twice(lks_recorder *r, const lks_parameter *const *p, lks_tensor x)
{
    const lks_tensor sum = result_like(r, "sum", x);
    LAUNCH(r, LKS_OP_FILL, NULL, WRITES(sum));
    LAUNCH(r, LKS_OP_ADD, NULL, READS(x), READS(x), WRITES(sum));
    return lks_rmsnorm(r, sum, p[NORM], 0);
}

static const scene scenes[] = {
    {products_first, " linear rotary_split attention ",
     " rotary_split_grad linear_grad_input linear_grad_weight "},
    {narrow_values, "!split", "!split"},
    {two_inputs, "!packed", "!packed"},
    {with_a_bias, "!packed", "!packed"},
    {forward_only, " rmsnorm linear swiglu_packed ", "!packed"},
    {rounded_gate, "!packed", "!packed"},
    {constant_weight, "!packed", "!packed"},
    {residual, " rmsnorm add_rmsnorm add ", " fill rmsnorm_grad add "},
    {broadcast_sum, " add rmsnorm ", " fill rmsnorm_grad "},
    {sum_written_twice, " add rmsnorm ", "!add"},
};

static void assert_list(const lks_nodes *nodes, const char *expected)
{
    lks_error text = {" "};
    for (size_t i = 0; i < nodes->count; i++)
        lks_error_append(&text, "%s ", lks_operations[nodes->at[i].op - 1].name);
    const bool forbids = *expected == '!';
    ck_assert_msg((strstr(text.message, expected + forbids) == NULL) == forbids, "%s in%s",
                  expected, text.message);
}

static lks_model *make_model(unit_state *state)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"}; /* which keep their order */
    static const lks_shape shapes[] = {{1, {4}},    {2, {4, 4}}, {2, {4, 4}},
                                       {2, {4, 4}}, {2, {1, 4}}, {1, {4}}};
    lks_error error;
    lks_model *model = NULL;
    ASSERT_OK(lks_model_create(&model, &error));
    lks_module *unit = lks_module_add(model, NULL, "unit");
    for (size_t i = 0; i < PARAMETERS; i++)
        state->p[i] = lks_parameter_add(model, unit, names[i], shapes[i], (lks_initial){0});
    lks_module_define(model, unit, unit_forward, state, sizeof *state);
    lks_model_append(model, unit, LKS_UNIT_BLOCK);
    ASSERT_OK(lks_model_finish(model, &error));
    return model;
}

static lks_status record_once(void *request, lks_error *error)
{
    lks_recording recording;
    const lks_status status = lks_record(request, &recording, error);
    lks_recording_free(&recording);
    return status;
}

/* NUM-72, NUM-73 */
START_TEST(only_what_is_safe_is_rewritten)
{
    lks_error error;
    lks_recording recording;
    unit_state state = {.what = &scenes[_i]};
    lks_model *model = make_model(&state);
    const lks_input input = {"x", LKS_F32, false, 4, NULL};
    const lks_parameter *following[PARAMETERS] = {NULL, state.p[K], state.p[V], state.p[NARROW_V]};
    lks_recording_request request = {.model = model,
                                     .batch = &(lks_batch){.inputs = &input, .input_count = 1},
                                     .rows = 2,
                                     .positions = 3,
                                     .profile = LKS_FAST,
                                     .compute_type = LKS_F32,
                                     .training = true,
                                     .trains = (bool[]){true, true, true, true, true, true},
                                     .fuses = true,
                                     .following = following};
    ASSERT_OK(lks_record(&request, &recording, &error));
    assert_list(&recording.segments[0].forward, scenes[_i].forward);
    assert_list(&recording.segments[0].backward, scenes[_i].backward);
    lks_recording_free(&recording);
    if (_i == 0)
        fail_each_allocation(record_once, &request);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, only_what_is_safe_is_rewritten, 0, LKS_COUNT(scenes));
}
