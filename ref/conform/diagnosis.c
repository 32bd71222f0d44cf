#include "diagnosis.h"

#include "shadow.h"

#include <inttypes.h>
#include <string.h>

#define LEAST_DEVICE_BYTES ((uint64_t)64 << 20)

/* ---- Wrong runs ---- */

static bool have_the_same_bits(lks_trial *first, lks_trial *second)
{
    lks_error ignored;
    char digests[2][LKS_CASE_DIGEST_CHARS];
    return lks_arrays_digest(&first->pool, &first->outputs, digests[0], &ignored) == LKS_OK &&
           lks_arrays_digest(&second->pool, &second->outputs, digests[1], &ignored) == LKS_OK &&
           strcmp(digests[0], digests[1]) == 0;
}

void lks_shadow_run(lks_worker *worker, lks_trial *first, lks_process_group *processes,
                    lks_shadowed_run *run)
{
    lks_port *shadowed = NULL;
    run->made = true;
    run->status =
        lks_layer_shadow(worker->helped, worker->references.plain, &shadowed, &run->cause);
    if (run->status != LKS_OK)
        return;
    lks_target target = {.port = shadowed, .processes = processes};
    lks_trial again;
    lks_trial_start(&again, first->what, first->profile);
    run->status = lks_trial_run(&again, &target, lks_reference_for(&worker->references, again.what),
                                &run->cause);
    run->same_bits = run->status == LKS_OK && have_the_same_bits(first, &again);
    int32_t rank = 0;
    run->found = lks_shadow_finding(shadowed, &rank, &run->cause);
    if (run->found && again.step > 0)
        lks_error_prefix(&run->cause, "step %" PRId64, again.step);
    if (run->found && again.what->ranks > 1)
        lks_error_prefix(&run->cause, "rank %d", rank);
    lks_trial_free(&again);
    lks_port_close(shadowed);
}

/* CNF-69 */
lks_status lks_judge_shadowed(const lks_shadowed_run *run, uint64_t features, lks_error *cause)
{
    if (run->status != LKS_OK)
        return lks_fail(cause, LKS_REJECTED,
                        "the run is within its tolerances, but fails its second (CNF-69) at %s",
                        run->cause.message);
    const bool may_be_for_spec_1_0 = features == 0;
    if (run->same_bits || may_be_for_spec_1_0)
        return LKS_OK;
    return lks_fail(cause, LKS_REJECTED,
                    "the run is within its tolerances, but has other bits when the shadow layer "
                    "parts its launches (CNF-69). Each is right then, so look at what is fused or "
                    "overlapped");
}

/* For a run in which the shadow found each launch and message right. */
static const char *what_is_left(const lks_shadowed_run *run, lks_profile profile)
{
    if (!run->same_bits)
        return "A second run, under the shadow layer, gives other bits and shows nothing wrong, so "
               "look at the order of streams and events";
    if (profile == LKS_FAST)
        return "Under the shadow layer each result is within its tolerance, and the bits repeat, "
               "so this is only rounding that adds up";
    return "Each launch and message is right for the inputs that it gets, so look at memory, host "
           "calls and the order of streams";
}

void lks_diagnose_run(const lks_shadowed_run *run, lks_profile profile, lks_error *cause)
{
    if (run->found)
        lks_error_append(cause, ". It first goes wrong at %s", run->cause.message);
    else if (run->status == LKS_OK)
        lks_error_append(cause, ". %s", what_is_left(run, profile));
}

/* ---- Too little memory ---- */

static bool can_allocate(const lks_port *port, lks_memory memory, uint64_t bytes)
{
    lks_error ignored;
    lks_single_rank rank;
    lks_device *device = NULL;
    lks_buffer *buffer = NULL;
    const lks_port_table *calls = lks_port_functions(port);
    lks_single_rank_start(&rank);
    if (calls->device_open(lks_port_instance(port), &rank.host, &device, &ignored) != LKS_OK)
        return false;
    const bool given = calls->allocate(device, memory, bytes, &buffer, &ignored) == LKS_OK;
    calls->device_close(device);
    return given;
}

lks_verdict lks_diagnose_refusal(lks_worker *worker, lks_refusal refusal, lks_answer *answer)
{
    const char *kind = refusal.memory == LKS_MEMORY_DEVICE ? "device" : "host";
    /* Twice, since ranks may share hardware, and free memory may lie in pieces. */
    const uint64_t more = 2 * refusal.process_bytes;
    lks_harness_close(&worker->helped_target.harness, true);
    if (can_allocate(worker->port, refusal.memory, more)) {
        lks_error_append(&answer->cause,
                         ". It refused to hold %" PRIu64 " bytes of %s memory, yet then "
                         "gave %" PRIu64 " at once, so the device is not too small (PORT-8)",
                         refusal.process_bytes, kind, more);
        return LKS_WRONG;
    }
    answer->refused_bytes = refusal.device_bytes;
    lks_error_set(&answer->cause,
                  "too large for the device, which cannot hold %" PRIu64 " bytes of %s memory",
                  refusal.device_bytes, kind);
    if (refusal.device_bytes > LEAST_DEVICE_BYTES)
        return worker->suite->options.job ? LKS_SKIPPED : LKS_NOT_APPLICABLE;
    lks_error_append(&answer->cause, "; every device must hold 64 MiB");
    return LKS_SKIPPED;
}
