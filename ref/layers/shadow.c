/* The shadow layer. A launch's inputs go to the host buffer before it runs, and its results after;
 * an task then runs the reference on those inputs and compares. Each launch is judged on what the
 * port really gave it, so the first to fail is the first wrong kernel. */
#include "call_checks.h"
#include "reference_device.h"

#include <lockstep/compare.h>
#include <lockstep/operand.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct shadow {
    lks_layer layer;
    const lks_port *reference;
} shadow;

typedef struct shadow_device {
    lks_staging staging;
    lks_reference_device reference_device;
} shadow_device;

enum { MOST_RESULTS = 3, STATS_OF_ATTENTION_GRAD = 5 };

/* The port's results lie in the host buffer `work.bytes` past the reference's. */
typedef struct check {
    lks_host_launch work;
    char spans[2 * LKS_LABEL_BYTES];
    char results[MOST_RESULTS][LKS_LABEL_BYTES];
} check;

static bool is_result(const lks_operand *operand)
{
    return operand->type != LKS_NO_TYPE && (operand->access & LKS_WRITE);
}

/* Among the finite floats in the operand's span. */
static double largest_magnitude(const lks_operand *operand, const unsigned char *host_buffer)
{
    if (operand->type != LKS_F32 && operand->type != LKS_BF16)
        return 0;
    const int64_t count =
        (int64_t)(lks_operand_span_bytes(operand) / lks_type_bytes(operand->type));
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = lks_element_bits(operand->type, host_buffer + operand->offset, i);
        const double magnitude = fabs(lks_bits_value(operand->type, bits));
        largest = isfinite(magnitude) && magnitude > largest ? magnitude : largest;
    }
    return largest;
}

static bool scales_with_first_input(lks_op op)
{
    return op == LKS_OP_EMBEDDING_GRAD_WEIGHT || op == LKS_OP_LINEAR_GRAD_INPUT ||
           op == LKS_OP_LINEAR_GRAD_WEIGHT || op == LKS_OP_LINEAR_GRAD_BIAS ||
           op == LKS_OP_RMSNORM_GRAD_INPUT || op == LKS_OP_RMSNORM_GRAD_WEIGHT ||
           op == LKS_OP_ATTENTION_GRAD || op == LKS_OP_SWIGLU_GRAD;
}

/* PORT-37. A real run's gradients are far smaller than NUM-45's inputs, and some of its
 * activations far larger. */
static double unit_of(const lks_launch *launch, const unsigned char *host_buffer)
{
    double unit = 1;
    for (uint32_t i = 0; launch->profile == LKS_FAST && i < launch->operand_count; i++) {
        const lks_operand *input = &launch->operands[i];
        if (input->access != LKS_READ || !lks_operand_is_dense(input) ||
            (launch->op == LKS_OP_ATTENTION_GRAD && i == STATS_OF_ATTENTION_GRAD))
            continue;
        const double scale = largest_magnitude(input, host_buffer) / 2;
        unit *= i == 0 && scales_with_first_input(launch->op) ? scale : fmax(scale, 1);
    }
    return unit;
}

/* The engine labels a segment with its action and its module: "2B5 model.layers.3". */
static void prefix_place(const check *self, lks_error *error)
{
    const char *innermost = self->spans;
    for (const char *at = self->spans; *at; at++)
        innermost = at[0] == '>' && at[1] == ' ' ? at + 2 : innermost;
    char *kind = NULL, *module = NULL, detail[sizeof self->spans + 80] = "";
    const long stage = strtol(innermost, &kind, 10);
    const long microbatch = kind > innermost && *kind ? strtol(kind + 1, &module, 10) : 0;
    if (module && module > kind + 1 && *module == ' ')
        (void)snprintf(detail, sizeof detail, " (stage %ld, microbatch %ld, module %s)", stage,
                       microbatch, module + 1);
    lks_error_prefix(error, "shadow: %s is wrong on stream %s%s%s%s",
                     lks_launch_name(&self->work.launch), self->work.task.staged->name,
                     self->spans[0] ? ", in " : "", self->spans, detail);
}

static lks_status run_check(lks_host_task *task, unsigned char *host_buffer, lks_error *error)
{
    const check *self = (const check *)task;
    const lks_launch *launch = &self->work.launch;
    LKS_TRY(lks_host_launch_run(task, host_buffer, error));
    const double unit = unit_of(launch, host_buffer);
    for (uint32_t i = 0, result = 0; i < launch->operand_count; i++) {
        const lks_operand *operand = &launch->operands[i];
        if (!is_result(operand))
            continue;
        const unsigned char *expected = host_buffer + operand->offset;
        const double largest =
            launch->profile == LKS_FAST ? largest_magnitude(operand, host_buffer) : 0;
        lks_comparison comparison = {.type = operand->type,
                                     .allowed = lks_launch_allowance(launch, i, largest, unit)};
        lks_compare_more(&comparison, expected + self->work.bytes, expected,
                         lks_operand_elements(operand));
        if (lks_compare_verdict(&comparison, self->results[result++], operand->shape, operand->rank,
                                error) != LKS_OK) {
            prefix_place(self, error);
            return LKS_REJECTED;
        }
    }
    return LKS_OK;
}

static lks_status launch_watched(lks_staged_stream *staged, const lks_launch *launch,
                                 const lks_host_launch *work, lks_error *error)
{
    const lks_placed_operands moved = {launch->operands, work->operands, launch->operand_count};
    LKS_TRY(lks_staging_download(staged, moved, LKS_READ, 0, error));
    LKS_TRY(LKS_INNER(staged->device, launch, staged->stream, launch, error));
    return lks_staging_download(staged, moved, LKS_WRITE, work->bytes, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *launch,
                         lks_error *error)
{
    lks_staged_stream *staged = NULL;
    lks_host_launch *work = NULL;
    LKS_TRY(lks_staged_stream_of(device, stream, &staged, error));
    LKS_TRY(lks_host_launch_new(&((shadow_device *)device)->reference_device, launch, sizeof(check),
                                &work, error));
    const lks_status status = launch_watched(staged, launch, work, error);
    if (status != LKS_OK) {
        free(work);
        return status;
    }
    check *self = (check *)work;
    work->task.run = run_check;
    work->task.host_bytes = 2 * work->bytes;
    lks_staged_stream_spans(staged, self->spans, sizeof self->spans);
    for (uint32_t i = 0, result = 0; i < launch->operand_count; i++) {
        if (is_result(&launch->operands[i]))
            (void)snprintf(self->results[result++], LKS_LABEL_BYTES, "%s",
                           lks_tensor_name(&launch->operands[i]));
    }
    return lks_staging_queue(staged, &work->task, error);
}

static void device_close(lks_device *device)
{
    lks_staging_close(device);
    lks_reference_device_close(&((shadow_device *)device)->reference_device);
    free(device);
}

static lks_status device_open(lks_port_state *layer, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    lks_device *made = NULL;
    LKS_TRY(lks_layer_device_open(layer, host, sizeof(shadow_device), &made, error));
    lks_reference_device_start(&((shadow_device *)made)->reference_device,
                               ((shadow *)layer)->reference, host);
    const lks_status status = lks_staging_open(made, error);
    if (status == LKS_OK)
        *device = made;
    else
        device_close(made);
    return status;
}

lks_status lks_layer_shadow(const lks_port *inner, const lks_port *reference, lks_port **port,
                            lks_error *error)
{
    LKS_TRY(lks_layer_open(inner, sizeof(shadow), port, error));
    ((shadow *)(*port)->state)->reference = reference;
    lks_port_table *table = &(*port)->table;
    table->device_open = device_open;
    table->device_close = device_close;
    table->stream_open = lks_staging_stream_open;
    table->annotate = lks_staging_annotate;
    table->launch = launch;
    return LKS_OK;
}
