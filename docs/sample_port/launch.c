/* Launches. The kernels are Lockstep's plain ones, which work on host memory: replace them one at a
 * time in run_launch. */
#include "plain.h"
#include "sample.h"

#include <lockstep/launch_check.h>
#include <stdlib.h>

static const lks_arithmetic *sums_of(const lks_launch *launch)
{
    return launch->profile == LKS_EXACT ? this_variant.exact : this_variant.fast;
}

/* PORT-4. The check declines an operation or a profile that these headers do not know, or that
 * belongs to a feature that the port lacks (PORT-48). Decline here too what you have not ported
 * yet, and the reference runs it (PORT-41). */
lks_status sample_scratch_bytes(const lks_port_state *port, const lks_launch *launch,
                                uint64_t *bytes, lks_error *error)
{
    (void)port;
    const lks_status status = lks_launch_check(launch, this_variant.features, error);
    if (status != LKS_OK)
        return status;
    if (!sums_of(launch))
        return FAIL(error, LKS_UNSUPPORTED, "the sample port lacks these numerics");
    *bytes = lks_plain_unfused_scratch_bytes(launch, sums_of(launch));
    return LKS_OK;
}

typedef struct launch_job {
    job head;
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
    void *data[LKS_MAX_OPERANDS], *scratch;
    int64_t lengths[];
} launch_job;

static lks_status run_launch(job *self, const lks_host *host, lks_error *error)
{
    (void)host, (void)error;
    const launch_job *work = (const launch_job *)self;
    lks_plain_run_unfused(&work->launch, work->data, work->scratch, sums_of(&work->launch));
    return LKS_OK;
}

/* PORT-14. The launch lives only during this call, so the job copies all that it needs (PORT-2). */
lks_status sample_launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    (void)device;
    uint64_t scratch_bytes = 0;
    const lks_status status = sample_scratch_bytes(NULL, launch, &scratch_bytes, error);
    if (status != LKS_OK)
        return status;
    const bool ragged =
        launch->lengths && (lks_operation_of(launch->op)->flags & LKS_TAKES_LENGTHS);
    const size_t length_bytes = ragged ? (size_t)launch->operands[0].shape[0] * sizeof(int64_t) : 0;
    launch_job *work = calloc(1, sizeof *work + length_bytes);
    if (!work)
        return FAIL(error, LKS_NO_MEMORY, "no room to queue a launch");
    work->head.run = run_launch;
    work->launch = *launch;
    work->launch.operands = work->operands;
    work->launch.lengths = ragged ? memcpy(work->lengths, launch->lengths, length_bytes) : NULL;
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        work->operands[i] = launch->operands[i];
        work->data[i] = address_of(&launch->operands[i]);
    }
    work->scratch = address_of(&launch->scratch);
    enqueue(stream, &work->head);
    return LKS_OK;
}
