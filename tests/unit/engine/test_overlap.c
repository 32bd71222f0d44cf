/* The order in which actions issue their work, runners, and failures within an action. */
#include "fail.h"
#include "featured.h"
#include "issued.h"
#include "toy.h"
#include "wrapped_port.h"

#include <stdatomic.h>
#include <unistd.h>

/* Rank 0 of this runs (0F3;3B1)OVERLAP_F_B, 0SEND_F3, 3SEND_B1. Stage 0 is stem and block0, and
 * stage 3 is block3 to block5 and head. */
static trial dual_pipe(const lks_model *model)
{
    static const int32_t split[] = {1, 1, 1, 3};
    return (trial){.model = model,
                   .steps = 1,
                   .schedule_name = "DualPipeV",
                   .pp = 2,
                   .microbatches = 4,
                   .config = {.blocks_per_stage = split, .blocks_per_stage_count = 4}};
}

/* EXE-3, EXE-4, EXE-7 */
START_TEST(an_overlap_interleaves_and_sends_early)
{
    lks_model *model = make_toy(6, plain_block, NULL);
    trial plan = dual_pipe(model);
    outcome fused, apart;
    const char *issued = issued_by(0, plan, &fused);
    assert_before(issued, "compute PP:(0F3;3B1)OVERLAP_F_B\n", "compute 0F3 stem");
    assert_before(issued, "0F3 stem", "3B1 head");
    assert_before(issued, "3B1 head", "0F3 block0");
    assert_before(issued, "0F3 block0", "transfer PP:0SEND_F3");
    assert_before(issued, "transfer PP:0SEND_F3", "3B1 block5");
    ck_assert_uint_eq(occurrences(issued, "PP:0SEND_F3"), 1);

    plan.config.no_overlap = true;
    issued = issued_by(0, plan, &apart);
    assert_before(issued, "compute PP:(0F3;3B1)OVERLAP_F_B\n", "0F3 stem");
    assert_before(issued, "0F3 block0", "3B1 head");
    assert_before(issued, "3B1 block3", "PP:0SEND_F3");
    ck_assert(same_bits(&fused, &apart));
    lks_model_free(model);
}
END_TEST

static lks_tensors uses_a_twice(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const toy_block *self = state;
    return plain_block(recorder, state, just(lks_call_one(recorder, self->a, in.at[0])));
}

/* EXE-2, SHD-6 */
START_TEST(w_defers_the_weight_gradients_and_the_reduction_follows_it)
{
    lks_error error;
    lks_schedule *schedule = NULL;
    const char *text = "0F0,0F1,0I0,0I1,0W1,0W0\n1F0,1I0,1F1,1I1,1W0,1W1";
    ASSERT_OK(lks_schedule_parse(text, strlen(text), &schedule, &error));
    lks_model *model = make_toy(2, uses_a_twice, NULL);
    const trial plan = {.model = model, .steps = 1, .config = {.schedule = schedule, .shards = 2}};
    outcome split;
    const outcome whole = single_rank(&plan);
    const char *issued = issued_by(2, plan, &split);
    ck_assert(same_bits(&whole, &split));
    assert_before(issued, "PP:1W0", "linear_grad_weight");
    ck_assert_ptr_null(strstr(strstr(issued, "PP:1W0"), "linear_grad_input"));
    assert_before(issued, "1W1 block1", "reduce reduce-scatter");
    ck_assert_uint_eq(occurrences(issued, "reduce reduce-scatter"), 2);
    lks_schedule_free(schedule);
    lks_model_free(model);
}
END_TEST

typedef enum behaviour { BACKWARD_FIRST, LAZY, FAILING, FICKLE } behaviour;

typedef struct running {
    behaviour how;
    atomic_int calls;
    char *_Atomic first_thread;
} running;

static lks_status test_runner(void *context, const lks_action *action, lks_run *run,
                              lks_error *error)
{
    static _Thread_local char thread;
    running *state = context;
    char *nobody = NULL;
    state->calls++;
    atomic_compare_exchange_strong(&state->first_thread, &nobody, &thread);
    const bool turn = state->first_thread == &thread;
    if (state->how == FAILING && action->parts[0].stage == 0)
        return lks_fail(error, LKS_FAILED, "no way");
    for (uint32_t c = 0; c <= lks_run_cursors(run); c++) {
        const uint32_t cursor = state->how == FICKLE && turn ? c : lks_run_cursors(run) - c;
        while (lks_run_remaining(run, cursor) > (state->how == LAZY))
            lks_run_advance(run, cursor);
    }
    lks_run_advance(run, 99); /* there is none, so it does nothing */
    return LKS_OK;
}

/* EXE-5 */
START_TEST(a_runner_chooses_the_order)
{
    lks_model *model = make_toy(6, plain_block, NULL);
    running overlaps = {.how = BACKWARD_FIRST}, forwards = {.how = BACKWARD_FIRST};
    const lks_runner runners[] = {{LKS_ACTION_OVERLAP_F_B, test_runner, &overlaps},
                                  {LKS_ACTION_F, test_runner, &forwards}};
    trial plan = dual_pipe(model);
    const outcome expected = single_rank(&plan);
    outcome got;
    plan.config.runners = runners;
    plan.config.runner_count = 2;
    assert_before(issued_by(0, plan, &got), "3B1 block3", "0F3 stem");
    ck_assert(same_bits(&expected, &got));
    ck_assert_int_eq(overlaps.calls, 6);
    ck_assert_int_eq(forwards.calls, 16 - 6);
    lks_model_free(model);
}
END_TEST

/* EXE-5, EXE-6, TRN-11 */
START_TEST(a_bad_runner_is_refused_at_its_action)
{
    lks_error error;
    outcome result;
    lks_model *model = make_toy(6, plain_block, NULL);
    running state = {.how = LAZY};
    lks_runner runners[] = {{LKS_ACTION_OVERLAP_F_B, test_runner, &state},
                            {LKS_ACTION_OVERLAP_F_B, test_runner, &state}};
    trial plan = dual_pipe(model);
    plan.config.runners = runners;
    plan.config.runner_count = 1;
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_BAD_INPUT, "left cursor 0 unfinished");
    state.how = FAILING;
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_FAILED,
                 "rank 0: (0F3;3B1)OVERLAP_F_B, at step 18 of its row: no way\n");
    state = (running){.how = FICKLE};
    plan.config.shards = 2;
    plan.config.reshard = LKS_RESHARD_YES;
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_BAD_INPUT, "must choose alike");
    plan.config.runner_count = 2;
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_BAD_INPUT, "for the same action");
    runners[0].kind = LKS_ACTION_SEND_F;
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_BAD_INPUT, "runs F, B, I, W or");
    lks_model_free(model);
}
END_TEST

typedef struct sabotage {
    int calls_left;
    bool stalls;
} sabotage;

static lks_status sabotage_work(void *context, const lks_host_tensor *tensors,
                                const int64_t *lengths, lks_error *error)
{
    (void)tensors, (void)lengths;
    sabotage *plot = context;
    if (--plot->calls_left != 0)
        return LKS_OK;
    if (plot->stalls)
        return usleep(400000) == 0 ? LKS_OK : LKS_FAILED;
    return lks_fail(error, LKS_IO_ERROR, "it broke");
}

static lks_tensors sabotaged_block(lks_recorder *recorder, const void *state, lks_tensors in)
{
    const toy_block *self = state;
    if (self->index == 1)
        lks_record_host(recorder, sabotage_work, self->context, NULL, 0);
    return plain_block(recorder, state, in);
}

/* EXE-6, TRN-11: the failure comes on a stream, long after it was issued. */
START_TEST(a_failure_names_the_parent_action_and_marks_the_schedule)
{
    lks_error error;
    outcome result;
    sabotage plot = {.calls_left = 4};
    lks_model *model = make_toy(6, sabotaged_block, &plot);
    const trial plan = dual_pipe(model);
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_IO_ERROR,
                 "rank 1: (1F3;2B1)OVERLAP_F_B, at step 20 of its row: block1: it broke\n");
    ck_assert_ptr_nonnull(strstr(strchr(error.message, '\n'), "(1F3;2B1)OVERLAP_F_B"));
    lks_model_free(model);
}
END_TEST

/* EXE-8 */
START_TEST(a_stall_ends_in_a_time_out)
{
    lks_error error;
    outcome result;
    sabotage plot = {.calls_left = 1, .stalls = true};
    lks_model *model = make_toy(2, sabotaged_block, &plot);
    const trial plan = {.model = model, .config.timeout_ms = 50};
    ASSERT_FAILS(run_trial(&plan, &result, &error), LKS_TIMED_OUT, "no progress in 50 ms");
    lks_model_free(model);
}
END_TEST

static lks_status load_zeros(void *context, const lks_parameter *parameter, int64_t first,
                             int64_t count, float *values, lks_error *error)
{
    (void)context, (void)parameter, (void)first, (void)error;
    memset(values, 0, (size_t)count * sizeof *values);
    return LKS_OK;
}

static lks_status count_waits_of_load(const trial *plan, lks_engine *engine, outcome *result,
                                      lks_error *error)
{
    (void)result;
    long *waits = &wrapped_counts(plan->port, 0)->calls[CALL_EVENT_WAIT];
    *waits = 0;
    const lks_status status = lks_engine_load(engine, LKS_STATE_WEIGHT, load_zeros, NULL, error);
    ck_assert_int_ge(*waits, 2 * 8); /* a read and a copy for each group */
    return status;
}

/* EXE-8: each wait has the whole limit, so a long load that makes progress is not stopped. */
START_TEST(a_time_out_is_not_for_a_whole_load)
{
    lks_error error;
    lks_port *cpu = NULL;
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    lks_port *counted = wrap_port(cpu, (port_mischief){0});
    lks_model *model = make_toy(6, plain_block, NULL);
    must_run(&(trial){.model = model,
                      .port = counted,
                      .script = count_waits_of_load,
                      .config.timeout_ms = 600000});
    lks_model_free(model);
    lks_port_close(counted);
    lks_port_close(cpu);
}
END_TEST

/* EXE-8: the replicas' sums may end long after the row, on a slow network. */
START_TEST(a_time_out_is_not_for_all_the_sums_of_a_step)
{
    lks_model *model = make_toy(6, plain_block, NULL);
    trial plan = {.model = model, .steps = 1, .unvalidated = true, .config.timeout_ms = 600000};
    const port_counts alone = run_with_features(plan, FUSED).counts;
    plan.config.replicas = 2;
    const port_counts summed = run_with_features(plan, FUSED).counts;
    ck_assert_int_eq(summed.collectives[LKS_ALL_REDUCE], 8 + 2);
    ck_assert_int_ge(summed.calls[CALL_EVENT_WAIT] - alone.calls[CALL_EVENT_WAIT], 8 + 2);
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, an_overlap_interleaves_and_sends_early);
    tcase_add_test(tests, w_defers_the_weight_gradients_and_the_reduction_follows_it);
    tcase_add_test(tests, a_runner_chooses_the_order);
    tcase_add_test(tests, a_bad_runner_is_refused_at_its_action);
    tcase_add_test(tests, a_failure_names_the_parent_action_and_marks_the_schedule);
    tcase_add_test(tests, a_stall_ends_in_a_time_out);
    tcase_add_test(tests, a_time_out_is_not_for_a_whole_load);
    tcase_add_test(tests, a_time_out_is_not_for_all_the_sums_of_a_step);
}
