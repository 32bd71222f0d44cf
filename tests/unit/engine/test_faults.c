/* Dropped waits, failed port calls and failed allocations, each in turn. */
#include "allocation.h"
#include "toy.h"
#include "wrapped_port.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Two stages of two shards, offloaded through staging: every stream is in use. */
static trial busy_trial(const lks_model *model, const lks_offload_config *offload)
{
    return (trial){.model = model,
                   .offload = offload,
                   .steps = 1,
                   .rows = 4,
                   .positions = 2,
                   .pp = 2,
                   .microbatches = 2,
                   .config.shards = 2};
}

/* Gives false once the rank makes fewer calls than the mischief counts. */
static bool run_with(port_mischief mischief, trial plan, lks_status *status, lks_error *error)
{
    lks_port *cpu = NULL, *validated = NULL;
    outcome result;
    ck_assert(lks_port_open("cpu", NULL, &cpu, error) == LKS_OK &&
              lks_layer_validate(cpu, &validated, error) == LKS_OK);
    lks_port *wrapped = wrap_port(validated, mischief);
    plan.port = wrapped;
    plan.unvalidated = true; /* the layer is beneath the mischief, where it can see it */
    *status = run_trial(&plan, &result, error);
    const port_counts *counts = wrapped_counts(wrapped, mischief.rank);
    const bool happened = counts->failed || counts->dropped;
    lks_port_close(wrapped);
    lks_port_close(validated);
    lks_port_close(cpu);
    return happened;
}

/* One step. Tells the context whether rank 2 had lost its wait by the end of the schedule call. */
static lks_status step_and_note_drop(const trial *plan, lks_engine *engine, outcome *result,
                                     lks_error *error)
{
    (void)result;
    token_batch *tokens = make_tokens(0, plan->rows, plan->positions, false);
    const lks_adamw adamw = adamw_at(1);
    lks_step_result got = {.size = sizeof got};
    lks_status status =
        lks_engine_begin(engine, (lks_totals){plan->rows * plan->positions, plan->rows}, error);
    if (status == LKS_OK)
        status = lks_engine_accumulate(engine, &tokens->batch, error);
    free(tokens);
    if (lks_engine_host(engine)->rank == 2)
        *(bool *)plan->context = wrapped_counts(plan->port, 2)->dropped;
    return status == LKS_OK ? lks_engine_update(engine, &adamw, &got, error) : status;
}

/* OFF-3, PORT-32: within a program the engine issues no wait that does not matter, so every removal
 * is reported. A later program follows all of the one before (EXE-9), which is more than it needs.
 */
START_TEST(every_wait_is_needed_and_its_loss_is_reported)
{
    const lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK, .low_host_memory = true};
    lks_model *model = make_toy(2, plain_block, NULL);
    bool dropped_in_call = false;
    trial plan = busy_trial(model, _i ? &offload : NULL);
    plan.script = step_and_note_drop;
    plan.context = &dropped_in_call;
    lks_error error;
    lks_status status = LKS_OK;
    port_mischief mischief = {.rank = 2, .drop_wait = 1};
    for (; run_with(mischief, plan, &status, &error); mischief.drop_wait += long_run() ? 1 : 3) {
        const bool reported = status == LKS_REJECTED && strstr(error.message, "rank 2: ");
        ck_assert_msg(reported || (status == LKS_OK && !dropped_in_call), "wait %ld: status %d: %s",
                      mischief.drop_wait, status, error.message);
    }
    ck_assert(status == LKS_OK && mischief.drop_wait > 15);
    lks_model_free(model);
}
END_TEST

/* TRN-11 */
START_TEST(any_port_call_may_fail)
{
    const lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK, .wait_for_compute = true};
    lks_model *model = make_toy(2, plain_block, NULL);
    const trial plan = busy_trial(model, &offload);
    lks_error error;
    lks_status status = LKS_OK;
    port_mischief mischief = {.rank = 1, .fail_call = 1};
    for (; run_with(mischief, plan, &status, &error);
         mischief.fail_call += long_run() || mischief.fail_call < 30 ? 1 : 7)
        ck_assert_msg(status == LKS_FAILED && strstr(error.message, "rank 1: ") &&
                          strstr(error.message, INJECTED_FAILURE),
                      "call %ld: status %d: %s", mischief.fail_call, status, error.message);
    ck_assert(status == LKS_OK && mischief.fail_call > 300);
    lks_model_free(model);
}
END_TEST

/* TRN-11 */
START_TEST(any_allocation_may_fail)
{
    const lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK, .directory = scratch_path("")};
    lks_model *model = make_toy(2, plain_block, NULL);
    trial plan = busy_trial(model, &offload);
    plan.unvalidated = true;
    plan.config.recompute = LKS_RECOMPUTE_FULL;
    plan.ragged = true;
    plan.evaluates = _i;
    bool hit = true;
    for (long count = 0; hit; count += long_run() || count < 100 ? 1 : 43) {
        lks_error error = {""};
        outcome result;
        fail_allocation_after(count);
        const lks_status status = run_trial(&plan, &result, &error);
        hit = allocation_failed();
        fail_allocation_after(-1);
        ck_assert_msg(status == (hit ? LKS_NO_MEMORY : LKS_OK), "allocation %ld: status %d: %s",
                      count, status, error.message);
    }
    lks_model_free(model);
}
END_TEST

static lks_status plan_once(void *plan, lks_error *error)
{
    outcome result;
    return plan_trial(plan, &result, error);
}

/* A plan has no threads, so each allocation of the engine can be failed, and quickly. */
START_TEST(each_allocation_of_a_plan_may_fail)
{
    const lks_offload_config offload = {.level = LKS_OFFLOAD_LEAF,
                                        .pin = "stem",
                                        .host_inputs = GLOBS("x"),
                                        .low_host_memory = true};
    const lks_shard_group group = {GLOBS("block0.*"), 0};
    lks_model *model = make_toy(1, plain_block, NULL);
    trial plan = {.model = model,
                  .offload = &offload,
                  .unvalidated = true,
                  .rows = 1,
                  .positions = 1,
                  .config = {.groups = &group, .group_count = 1, .recompute = LKS_RECOMPUTE_FULL}};
    fail_each_allocation(plan_once, &plan);
    lks_model_free(model);
}
END_TEST

/* OFF-7 */
START_TEST(a_full_disk_is_named)
{
    lks_error error;
    outcome result;
    struct rlimit before, small;
    const lks_offload_config offload = {.level = LKS_OFFLOAD_BLOCK, .directory = scratch_path("")};
    lks_llama_config config = tiny_llama(1, false);
    config.intermediate_size = 20000;
    lks_model *model = make_llama(config);
    ck_assert(getrlimit(RLIMIT_FSIZE, &before) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    small = (struct rlimit){1 << 20, before.rlim_max};
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &small), 0);
    const lks_status status =
        run_trial(&(trial){.model = model, .offload = &offload}, &result, &error);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &before), 0);
    ck_assert(status == LKS_IO_ERROR &&
              strstr(error.message, "cannot write to the offload folder"));
    lks_model_free(model);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_wait_is_needed_and_its_loss_is_reported, 0, 2);
    tcase_add_test(tests, any_port_call_may_fail);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, 2);
    tcase_add_test(tests, each_allocation_of_a_plan_may_fail);
    tcase_add_test(tests, a_full_disk_is_named);
}
