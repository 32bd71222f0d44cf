/* What the recorder writes down, and what it refuses. */
#include "allocation.h"
#include "compose.h"
#include "recording.h"
#include "testing.h"

#include <lockstep/operations.h>

/* The second unit of a model does what a test says, on the first unit's [2, 3, 4] output. */
typedef struct scene {
    lks_tensors (*act)(lks_recorder *r, const struct scene *s, lks_tensor x);
    lks_model *model;
    lks_module *own, *child, *undefined;
    const lks_parameter *matrix, *foreign;
    const lks_declared *declared;
    uint32_t declared_count;
} scene;

static lks_tensors first_unit(lks_recorder *r, const void *state, lks_tensors in)
{
    (void)in;
    const scene *s = *(const scene *const *)state;
    return (lks_tensors){1, {lks_linear(r, lks_batch_input(r, "x"), s->foreign, NULL)}};
}

static lks_tensors second_unit(lks_recorder *r, const void *state, lks_tensors in)
{
    const scene *s = *(const scene *const *)state;
    return s->act(r, s, in.at[0]);
}

static void set_scene(scene *s)
{
    lks_error error;
    const lks_shape square = {2, {4, 4}};
    ASSERT_OK(lks_model_create(&s->model, &error));
    lks_module *first = lks_module_add(s->model, NULL, "first");
    s->own = lks_module_add(s->model, NULL, "own");
    s->child = lks_module_add(s->model, s->own, "child");
    s->undefined = lks_module_add(s->model, s->own, "undefined");
    s->foreign = lks_parameter_add(s->model, first, "w", square, (lks_initial){0});
    s->matrix = lks_parameter_add(s->model, s->own, "w", square, (lks_initial){0});
    lks_module_define(s->model, first, first_unit, &s, sizeof(scene *));
    lks_module_define(s->model, s->own, second_unit, &s, sizeof(scene *));
    lks_module_define(s->model, s->child, second_unit, &s, sizeof(scene *));
    if (s->declared)
        lks_module_declare(s->model, s->own, s->declared, s->declared_count);
    lks_model_append(s->model, first, LKS_UNIT_PLAIN);
    lks_model_append(s->model, s->own, LKS_UNIT_BLOCK);
    ASSERT_OK(lks_model_finish(s->model, &error));
}

static lks_status record(const scene *s, lks_recompute recompute, lks_recording *recording,
                         lks_error *error)
{
    const lks_input input = {"x", LKS_F32, false, 4, NULL};
    const lks_recording_request request = {.model = s->model,
                                           .batch =
                                               &(lks_batch){.inputs = &input, .input_count = 1},
                                           .rows = 2,
                                           .positions = 3,
                                           .compute_type = LKS_F32,
                                           .training = true,
                                           .trains = (bool[]){true, true},
                                           .totals = {6, 2},
                                           .recompute = recompute};
    return lks_record(&request, recording, error);
}

static lks_status outcome_of(scene s, lks_error *error)
{
    lks_recording recording;
    set_scene(&s);
    const lks_status status = record(&s, LKS_RECOMPUTE_NONE, &recording, error);
    lks_recording_free(&recording);
    lks_model_free(s.model);
    return status;
}

static lks_status no_work(void *context, const lks_host_tensor *tensors, const int64_t *lengths,
                          lks_error *error)
{
    (void)context, (void)tensors, (void)lengths, (void)error;
    return LKS_OK;
}

static lks_tensor fresh(lks_recorder *r)
{
    return lks_empty(r, "fresh", LKS_F32, (lks_shape){3, {2, 3, 4}});
}

static lks_tensor small(lks_recorder *r, int64_t width)
{
    return lks_constant(r, "c", (lks_shape){3, {1, 1, width}}, NULL, NULL);
}

static void nested(lks_recorder *r, lks_derivative *d, lks_tensors dy)
{
    (void)dy;
    lks_record_derivative(r, d);
}

static void misshapen(lks_recorder *r, lks_derivative *d, lks_tensors dy)
{
    (void)dy;
    lks_add_gradient(r, d->inputs.at[0], lks_window(r, d->inputs.at[0], 0, 1, 0, 3));
}

/* A message, and the statement that must earn it. */
#define MISTAKES(X)                                                                                \
    X("own: a weight of shape [4, 4] does not fit an input of shape [1, 1, 5]",                    \
      lks_linear(r, small(r, 5), s->matrix, NULL))                                                 \
    X("a weight of shape []", lks_linear_cross_entropy(r, x, NULL, x))                             \
    X("heads of size 3 do not divide", lks_attention(r, x, x, x, 3))                               \
    X("heads of size 0", lks_attention(r, x, x, x, 0))                                             \
    X("first.w, which lies outside the unit own", lks_linear(r, x, s->foreign, NULL))              \
    X("not this model's", lks_weight(r, &(lks_parameter){.index = 9}))                             \
    X("not this model's", lks_call_one(r, NULL, x))                                                \
    X("not this model's", lks_call_one(r, &(lks_module){0}, x))                                    \
    X("own.undefined has no forward", lks_call_one(r, s->undefined, x))                            \
    X("nest more than 256", lks_call_one(r, s->child, x))                                          \
    X("more than 8 tensors", lks_call(r, s->child, (lks_tensors){.count = 9}))                     \
    X("not of this recording", lks_swiglu(r, x, (lks_tensor){999}))                                \
    X("reads own:fresh before", lks_swiglu(r, x, fresh(r)))                                        \
    X("own:fresh, which no launch has made", x = fresh(r))                                         \
    X("own.w, which no launch has made", x = lks_weight(r, s->matrix))                             \
    X("writes first:y, which it did not make", LAUNCH(r, LKS_OP_FILL, NULL, WRITES(x)))            \
    X("writes c, which", LAUNCH(r, LKS_OP_FILL, NULL, WRITES(small(r, 1))))                        \
    X("has no access", LAUNCH(r, LKS_OP_FILL, NULL, {x, (lks_access)0}))                           \
    X("by accumulating", LAUNCH(r, LKS_OP_FILL, NULL, WRITES(lks_loss_total(r))))                  \
    X("only a launch", lks_record_host(r, no_work, NULL, &ADDS_TO(lks_loss_total(r)), 1))          \
    X("one of the spec's operations", LAUNCH(r, (lks_op)99, NULL, READS(x)))                       \
    X("record the parts of add_rmsnorm", LAUNCH(r, LKS_OP_ADD_RMSNORM, NULL, READS(x)))            \
    X("more than 12 operands", lks_record_launch(r, LKS_OP_ADD, NULL, (lks_use[13]){0}, 13))       \
    X("needs a function", lks_record_host(r, NULL, NULL, NULL, 0))                                 \
    X("cannot take a broadcast",                                                                   \
      lks_record_host(r, no_work, NULL, &READS(lks_broadcast(r, small(r, 1), lks_shape_of(r, x))), \
                      1))                                                                          \
    X("cannot broadcast [1, 1, 5] to [2, 3, 4]", lks_add(r, x, small(r, 5)))                       \
    X("that needs a gradient", lks_add(r, x, lks_linear(r, small(r, 4), s->matrix, NULL)))         \
    X("a view of first:y passes no gradient", lks_rotary(r, lks_window(r, x, 0, 1, 0, 3), x))      \
    X("in two shapes", (small(r, 1), small(r, 2)))                                                 \
    X("cannot make a tensor f32[1, 1, -1]", small(r, -1))                                          \
    X("cannot make a tensor none", lks_empty(r, "t", LKS_NO_TYPE, (lks_shape){0}))                 \
    X("whole rows, or part of one", lks_window(r, x, 0, 2, 0, 2))                                  \
    X("whole rows, or part of one", lks_window(r, x, 1, 2, 0, 3))                                  \
    X("whole rows, or part of one", lks_window(r, x, 0, 1, -1, 1))                                 \
    X("own.w would get no gradient",                                                               \
      DERIVE(r, .inputs = {1, {lks_weight(r, s->matrix)}}, .outputs = {1, {x}}))                   \
    X("sizeof(lks_derivative)", lks_record_derivative(r, &(lks_derivative){0}))                    \
    X("cannot be differentiated", DERIVE(r, .input = nested))                                      \
    X("a computed tensor of shape [2, 3, 4]", DERIVE(r, .input = misshapen, .inputs = {1, {x}}))   \
    X("only a derivative's `input`", lks_add_gradient(r, x, x))                                    \
    X("only a derivative that lists own.w",                                                        \
      lks_record_weight_gradient(r, LKS_OP_LINEAR_GRAD_BIAS, NULL, (lks_tensors){0}, s->matrix))

static int mistake;

static lks_tensors make_mistake(lks_recorder *r, const scene *s, lks_tensor x)
{
    int at = 0;
#define MAKE(message, statement) (void)(at++ == mistake && ((statement), true));
    MISTAKES(MAKE)
    return (lks_tensors){1, {x}};
}

#define MESSAGE(message, statement) message,
static const char *const messages[] = {MISTAKES(MESSAGE)};

/* SHP-2, SHP-3 */
START_TEST(a_wrong_recording_is_refused_by_name)
{
    lks_error error;
    for (mistake = 0; mistake < (int)LKS_COUNT(messages); mistake++)
        ASSERT_FAILS(outcome_of((scene){.act = make_mistake}, &error), LKS_BAD_INPUT,
                     messages[mistake]);
    ASSERT_OK(outcome_of((scene){.act = make_mistake}, &error));
}
END_TEST

static lks_tensors identity(lks_recorder *r, const scene *s, lks_tensor x)
{
    (void)r, (void)s;
    return (lks_tensors){1, {x}};
}

/* SHP-4 */
START_TEST(declared_shapes_are_checked)
{
    lks_error error;
    lks_declared declared[2] = {{LKS_F32, {3, {-1, 3, 4}}}};
    scene s = {.act = identity, .declared = declared, .declared_count = 1};
    ASSERT_OK(outcome_of(s, &error));
    declared[0].shape.extent[1] = 4;
    ASSERT_FAILS(outcome_of(s, &error), LKS_BAD_INPUT,
                 "own: output 0 is f32[2, 3, 4], but is declared as f32[-1, 4, 4]");
    declared[0] = (lks_declared){LKS_I32, {3, {2, 3, 4}}};
    ASSERT_FAILS(outcome_of(s, &error), LKS_BAD_INPUT, "declared as i32");
    declared[0] = (lks_declared){LKS_F32, {2, {2, 3}}};
    ASSERT_FAILS(outcome_of(s, &error), LKS_BAD_INPUT, "declared as f32[2, 3]");
    s.declared_count = 2;
    ASSERT_FAILS(outcome_of(s, &error), LKS_BAD_INPUT, "gives 1 tensors, but declares 2");
}
END_TEST

static void first_of_two(lks_recorder *r, lks_derivative *d, lks_tensors dy)
{
    lks_add_gradient(r, d->inputs.at[0], dy.at[1]);
}

/* The matrix twice over, then a function of two results, of which one is used. */
static lks_tensors twice(lks_recorder *r, const scene *s, lks_tensor x)
{
    const lks_tensor y = lks_linear(r, lks_linear(r, x, s->matrix, NULL), s->matrix, NULL);
    lks_sum_loss(r, lks_window(r, lks_detach(r, y), 0, 1, 0, 1));
    const lks_tensor z = lks_multiply(r, y, x), used = fresh(r), unused = fresh(r);
    LAUNCH(r, LKS_OP_SWIGLU_GRAD, NULL, READS(z), READS(z), READS(z), WRITES(used), WRITES(unused));
    DERIVE(r, .input = first_of_two, .inputs = {1, {z}}, .outputs = {2, {used, unused}});
    lks_sum_loss(r, used);
    return (lks_tensors){0};
}

static void assert_ops(const lks_nodes *nodes, const char *expected)
{
    lks_error text = {""};
    for (size_t i = 0; i < nodes->count; i++)
        lks_error_append(&text, "%s%s ", nodes->at[i].phase == LKS_PHASE_W ? "W:" : "",
                         lks_op_name(nodes->at[i].op));
    ck_assert_str_eq(text.message, expected);
}

static lks_status record_once(void *context, lks_error *error)
{
    lks_recording recording;
    const lks_status status = record(context, LKS_RECOMPUTE_FULL, &recording, error);
    lks_recording_free(&recording);
    return status;
}

/* TRN-1, TRN-2, TRN-3, TRN-4, SHD-9 */
START_TEST(the_backward_pass_is_the_forward_in_reverse)
{
    lks_error error;
    lks_recording recording;
    scene s = {.act = twice};
    set_scene(&s);
    ASSERT_OK(record(&s, LKS_RECOMPUTE_NONE, &recording, &error));
    const lks_nodes *nodes = &recording.segments[1].backward;
    assert_ops(nodes, "fill fill multiply multiply fill linear_grad_input W:linear_grad_weight "
                      "linear_grad_input add W:linear_grad_weight ");
    ck_assert(nodes->at[0].scalars.real[0] == (float)(1.0 / 6) &&
              nodes->at[1].scalars.real[0] == 0);
    ck_assert_int_eq(nodes->at[6].scalars.whole[0], INT64_MAX / 2 / 2);
    assert_ops(&recording.segments[0].backward, "W:linear_grad_weight ");
    lks_recording_free(&recording);

    ASSERT_OK(record(&s, LKS_RECOMPUTE_FULL, &recording, &error));
    assert_ops(
        &recording.segments[1].backward,
        "fill fill multiply linear linear multiply fill linear_grad_input W:linear_grad_weight "
        "linear_grad_input add W:linear_grad_weight ");
    lks_recording_free(&recording);
    fail_each_allocation(record_once, &s);
    lks_model_free(s.model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_wrong_recording_is_refused_by_name);
    tcase_add_test(tests, declared_shapes_are_checked);
    tcase_add_test(tests, the_backward_pass_is_the_forward_in_reverse);
}
