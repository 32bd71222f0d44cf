/* A call's inputs and constants, on their way from the host. The call keeps its own copies, since
 * it may run after the caller's batch is gone, and again for another batch. */
#include "call.h"
#include "sizes.h"

#include <string.h>

static size_t position_bytes(const lks_input *input)
{
    return (size_t)input->width * lks_type_bytes(input->type);
}

static size_t row_bytes(const lks_input *input, int64_t positions)
{
    return position_bytes(input) * (size_t)(input->per_sequence ? 1 : positions);
}

typedef struct input_rows {
    const lks_schedule_call *call;
    const lks_microbatch *microbatch;
    size_t input;
} input_rows;

static lks_status copy_rows(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const input_rows *rows = context;
    const lks_schedule_call *call = rows->call;
    const lks_microbatch *microbatch = rows->microbatch;
    const lks_input *input = &call->request.batch.inputs[rows->input];
    const size_t from_bytes = row_bytes(input, call->request.batch.positions);
    const size_t to_bytes = row_bytes(input, microbatch->positions);
    const char *from = call->input_rows[rows->input] +
                       (size_t)(microbatch->first_row - call->first_row) * from_bytes;
    char *to = data[0];
    for (int64_t row = 0; row < microbatch->rows; row++, from += from_bytes, to += to_bytes) {
        const size_t live =
            microbatch->lengths ? row_bytes(input, microbatch->lengths[row]) : to_bytes;
        memcpy(to, from, live);
        memset(to + live, 0, to_bytes - live);
    }
    return LKS_OK;
}

typedef struct constant_values {
    const lks_schedule_call *call;
    size_t constant;
} constant_values;

static lks_status copy_constant(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const constant_values *wanted = context;
    const lks_call_constant *constant = &wanted->call->constants.at[wanted->constant];
    memcpy(data[0], constant->values, (size_t)constant->storage->elements * sizeof(float));
    return LKS_OK;
}

lks_ref lks_stage(lks_schedule_call *call, const lks_microbatch *microbatch,
                  const lks_storage *storage)
{
    lks_program *program = &call->program;
    const lks_ref staged =
        lks_ref_with(lks_slot_new(program, LKS_MEMORY_LOCKED, LKS_KIND_ACTIVATIONS, storage->type,
                                  storage->elements, storage->name),
                     LKS_WRITE);
    if (storage->kind == LKS_STORAGE_INPUT) {
        const input_rows rows = {call, microbatch, storage->index};
        call->reads_input[storage->index] = true;
        lks_program_host_call(program, LKS_ON_COMPUTE, copy_rows, &rows, sizeof rows, &staged, 1);
        return staged;
    }
    const lks_view *view = &microbatch->shared->recording.views.at[storage->index];
    const lks_call_constant constant = {storage, lks_view_shape(view), NULL};
    const constant_values wanted = {call, call->constants.count};
    LKS_PUSH(&program->pool, &call->constants, &constant);
    lks_program_host_call(program, LKS_ON_COMPUTE, copy_constant, &wanted, sizeof wanted, &staged,
                          1);
    return staged;
}

/* SHP-11: the same constant's values, if a kept call has them. */
static const float *known_values(const lks_engine *engine, const lks_call_constant *wanted)
{
    for (size_t c = 0; engine->job->model->is_static && c < engine->kept.count; c++) {
        const lks_schedule_call *call = engine->kept.at[c];
        for (size_t i = 0; i < call->constants.count; i++) {
            const lks_call_constant *known = &call->constants.at[i];
            if (known->values && known->storage->fill == wanted->storage->fill &&
                known->storage->fill_state == wanted->storage->fill_state &&
                strcmp(known->storage->name, wanted->storage->name) == 0 &&
                lks_same_shape(known->shape, wanted->shape))
                return known->values;
        }
    }
    return NULL;
}

static void fill_constant(lks_schedule_call *call, lks_call_constant *constant)
{
    const lks_storage *storage = constant->storage;
    const float *known = known_values(call->engine, constant);
    constant->values = LKS_NEW(&call->program.pool, float, (size_t)storage->elements);
    if (constant->values && known)
        memcpy(constant->values, known, (size_t)storage->elements * sizeof(float));
    else if (constant->values)
        storage->fill(storage->fill_state, constant->shape, constant->values);
}

lks_status lks_take_host_data(lks_schedule_call *call, const lks_batch *batch, lks_error *error)
{
    for (size_t i = 0; i < batch->input_count; i++) {
        const size_t stride = row_bytes(&batch->inputs[i], batch->positions);
        const size_t bytes = (size_t)call->rows * stride;
        if (call->reads_input[i] && !call->input_rows[i])
            call->input_rows[i] = LKS_NEW(&call->program.pool, char, bytes);
        if (call->input_rows[i])
            memcpy(call->input_rows[i],
                   (const char *)batch->inputs[i].data + (size_t)call->first_row * stride, bytes);
    }
    for (size_t i = 0; i < call->constants.count; i++) {
        if (!call->constants.at[i].values)
            fill_constant(call, &call->constants.at[i]);
    }
    return lks_fault_report(&call->program.fault, error);
}
