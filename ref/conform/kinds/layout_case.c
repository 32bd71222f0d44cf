/* A layout case: what the engine makes of a model and a layout, seen from outside it (CNF-14). */
#include "case_job.h"
#include "layer.h"
#include "sizes.h"

#include <lockstep/engine.h>
#include <lockstep/operand.h>

enum { MOST_ROWS = 16, MOST_POSITIONS = 64, STEPS = 2 };

typedef enum question { PARAMETERS, BOUNDARIES, SHARDS, UPLOADS } question;

typedef struct layout_query {
    question asked;
    lks_case_job made;
    lks_port *watched;
    int64_t lengths[MOST_ROWS];
    lks_batch batch;
    bool evaluates;
    json_t *answers, *pinned; /* lists, of which each rank touches only its own entry */
} layout_query;

/* ---- A layer that notes each send ---- */

typedef struct watch {
    lks_layer layer;
    const layout_query *all;
} watch;

typedef struct watched_device {
    lks_layer_device layer;
    json_t *sends; /* NULL unless they are asked for */
} watched_device;

static lks_status open_watched(lks_port_state *state, const lks_host *host, lks_device **device,
                               lks_error *error)
{
    const layout_query *all = ((const watch *)state)->all;
    LKS_TRY(lks_layer_device_open(state, host, sizeof(watched_device), device, error));
    ((watched_device *)*device)->sends =
        all->asked == BOUNDARIES ? json_array_get(all->answers, (size_t)host->rank) : NULL;
    return LKS_OK;
}

static lks_status note_sends(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    for (const lks_transfer *end = transfers; end < transfers + count; end++) {
        if (end->operand.access == LKS_READ)
            json_array_append_new(((watched_device *)device)->sends,
                                  json_sprintf("%d %s %d", end->peer,
                                               lks_type_name(end->operand.type),
                                               (int)lks_operand_elements(&end->operand)));
    }
    return LKS_INNER(device, transfer, stream, communicator, transfers, count, error);
}

/* ---- The questions ---- */

/* INI-4: a rank asks a source for its own shards, and no others. These are small enough to be
 * asked for in one piece. */
static lks_status note_shard(void *context, const lks_parameter *parameter, int64_t first,
                             int64_t count, float *values, /* NOLINT: a source's */
                             lks_error *error)
{
    (void)values, (void)error;
    json_object_set_new(context, lks_parameter_name(parameter, 0),
                        json_pack("[II]", (json_int_t)first, (json_int_t)count));
    return LKS_OK;
}

static lks_status take_steps(const layout_query *all, lks_engine *engine, size_t rank,
                             lks_error *error)
{
    LKS_TRY(lks_engine_initialize(engine, 0, error));
    for (int64_t step = 1; step <= (all->asked == UPLOADS ? STEPS : 1); step++) {
        const lks_adamw adamw = {sizeof adamw, step, 1e-3, 0.9, 0.999, 1e-8, 0, 0};
        lks_step_result result = {.size = sizeof result};
        LKS_TRY(all->evaluates ? lks_engine_evaluate(engine, &all->batch, &result, error)
                               : lks_engine_step(engine, &all->batch, &adamw, &result, error));
        const lks_usage *usage = lks_engine_usage(engine);
        json_integer_set(json_array_get(all->pinned, rank), (json_int_t)usage->pinned_bytes);
        if (all->asked == UPLOADS)
            json_array_append_new(json_array_get(all->answers, rank),
                                  json_integer((json_int_t)usage->uploaded_bytes));
    }
    return LKS_OK;
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    const layout_query *all = context;
    const size_t rank = (size_t)host->rank;
    lks_engine *engine = NULL;
    LKS_TRY(lks_engine_create(all->made.job, all->watched, host, &engine, error));
    const lks_status status = all->asked == SHARDS
                                  ? lks_engine_load(engine, LKS_STATE_WEIGHT, note_shard,
                                                    json_array_get(all->answers, rank), error)
                                  : take_steps(all, engine, rank, error);
    lks_engine_free(engine);
    return status;
}

static json_t *shapes_of(const lks_model *model)
{
    json_t *shapes = json_object();
    for (size_t i = 0; i < lks_model_parameter_count(model); i++) {
        const lks_parameter *parameter = lks_model_parameter(model, i);
        json_object_set_new(shapes, lks_parameter_name(parameter, 0),
                            lks_shape_json(lks_parameter_shape(parameter)));
    }
    return json_pack("{so}", "shapes", shapes);
}

static lks_status ask_ranks(layout_query *all, lks_trial *trial, const lks_port *port,
                            lks_error *error)
{
    static const int32_t tokens[MOST_ROWS * MOST_POSITIONS];
    static const lks_input inputs[] = {{LKS_INPUT_IDS, LKS_I32, false, 1, tokens},
                                       {LKS_LABELS, LKS_I32, false, 1, tokens}};
    const uint32_t rows =
        lks_field_counts(&trial->fault, json_object_get(trial->what->description, "lengths"),
                         all->lengths, MOST_ROWS);
    all->batch = (lks_batch){sizeof all->batch, rows, 0, all->lengths, inputs, LKS_COUNT(inputs)};
    for (uint32_t row = 0; row < rows; row++)
        all->batch.positions =
            lks_min(lks_max(all->batch.positions, all->lengths[row]), MOST_POSITIONS);
    const int32_t ranks = lks_job_ranks(all->made.job);
    for (int32_t rank = 0; rank < ranks; rank++) {
        json_array_append_new(all->answers, all->asked == SHARDS ? json_object() : json_array());
        json_array_append_new(all->pinned, json_integer(0));
    }
    LKS_TRY(lks_layer_open(port, sizeof(watch), &all->watched, error));
    ((watch *)all->watched->state)->all = all;
    all->watched->table.device_open = open_watched;
    all->watched->table.transfer = note_sends;
    LKS_TRY(lks_run_threads(ranks, run_rank, all, error));
    trial->outputs.document =
        all->asked == UPLOADS
            ? json_pack("{sOsO}", "pinned_bytes", all->pinned, "uploaded_bytes", all->answers)
            : json_pack("{sO}", all->asked == SHARDS ? "shards" : "sends", all->answers);
    return LKS_OK;
}

static lks_status run(lks_trial *trial, lks_target *target, lks_error *error)
{
    const json_t *description = trial->what->description;
    layout_query all = {.asked = (question)lks_field_choice(&trial->fault, description, "question",
                                                            "parameters|boundaries|shards|uploads"),
                        .evaluates = lks_field_flag(description, "evaluate"),
                        .answers = json_array(),
                        .pinned = json_array()};
    lks_status status = lks_case_job_make(trial, true, &all.made, error);
    if (status == LKS_OK && all.asked == PARAMETERS)
        trial->outputs.document = shapes_of(all.made.model);
    else if (status == LKS_OK)
        status = ask_ranks(&all, trial, target->port, error);
    lks_port_close(all.watched);
    lks_case_job_free(&all.made);
    json_decref(all.answers);
    json_decref(all.pinned);
    return status;
}

const lks_case_kind *lks_layout_kind(void)
{
    static const lks_case_kind kind = {.name = "layout", .gives_document = true, .run = run};
    return &kind;
}
