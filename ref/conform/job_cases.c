#include "job_cases.h"

#include "job_recorder.h"
#include "layout.h"
#include "sizes.h"

#include <inttypes.h>
#include <lockstep/operations.h>
#include <lockstep/scalar.h>
#include <string.h>

enum { MOST_NAMED_SHAPES = 3 };

/* "linear/8x256x576-1536x576-8x256x1536-f32": the first few distinct shapes, and a type. */
static lks_error name_of_launch(const json_t *description)
{
    lks_error name;
    lks_error_set(&name, "%s/", lks_field_text(description, "op", ""));
    const json_t *operands = json_object_get(description, "operands"), *named[MOST_NAMED_SHAPES];
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(operands) && count < MOST_NAMED_SHAPES; i++) {
        const json_t *shape = json_object_get(json_array_get(operands, i), "shape");
        bool fresh = json_array_size(shape) > 0;
        for (size_t before = 0; before < count; before++)
            fresh &= !json_equal(named[before], shape);
        if (!fresh)
            continue;
        named[count++] = shape;
        for (size_t axis = 0; axis < json_array_size(shape); axis++)
            lks_error_append(&name, "%" PRId64 "%s",
                             (int64_t)json_integer_value(json_array_get(shape, axis)),
                             axis + 1 < json_array_size(shape) ? "x" : "-");
    }
    lks_error_append(&name, "%s", lks_field_text(json_array_get(operands, 0), "type", ""));
    return name;
}

/* A case that would have another's name gets a number. */
static lks_error name_of(const json_t *description, const json_t *names)
{
    const char *given = lks_field_text(description, "name", NULL);
    lks_error stem, name;
    lks_error_set(&stem, "model/%s", given ? given : name_of_launch(description).message);
    name = stem;
    for (int number = 2; json_object_get(names, name.message); number++)
        lks_error_set(&name, "%s-%d", stem.message, number);
    return name;
}

/* Every case has the job's profile and type, so a port that lacks those passes none. */
static json_t *common_keys(const lks_job *job, const char *name)
{
    const bool f32 = job->config.compute_type != LKS_BF16;
    return json_pack("{ss ss s[s] ss ss si}", "name", name, "tests", "port", "profiles",
                     lks_case_profile_name((lks_case_profile)job->config.profile), "dtype",
                     f32 ? "f32" : "bf16", "needs", f32 ? "f32" : "nothing", "seed",
                     (int)(lks_random_key(0, name) % 1000000));
}

static bool has_topic(const json_t *description, const char *topic)
{
    const char *text = lks_field_text(description, "name", lks_field_text(description, "op", ""));
    return strcspn(text, "/") == strlen(topic) && strncmp(text, topic, strlen(topic)) == 0;
}

/* `rule` is NULL for messages, whose descriptions have one. */
static lks_status add_section(lks_suite *suite, const json_t *recorded, const char *topic,
                              const char *rule, lks_error *error)
{
    const char *name = lks_pool_print(&suite->pool, "model/%s", topic);
    const lks_case_result blank = lks_suite_begin_section(suite, name ? name : "");
    for (size_t i = 0; i < json_array_size(recorded); i++) {
        const json_t *found = json_array_get(recorded, i);
        if (!has_topic(found, topic))
            continue;
        json_t *description = common_keys(suite->options.job, name_of(found, suite->names).message);
        if (json_array_append_new(suite->kept, description) != 0 ||
            json_object_update_missing(description, (json_t *)found) != 0 ||
            (rule && json_object_set_new(description, "rules", json_pack("[s]", rule)) != 0))
            return lks_fail_memory(error);
        LKS_TRY(lks_suite_add_case(suite, description, blank, error));
    }
    return lks_fault_report(&suite->fault, error);
}

lks_status lks_suite_select_job(lks_suite *suite, uint64_t features, lks_error *error)
{
    static const char *const messages[] = {"copies", "collectives", "transfers"};
    json_t *recorded = json_array();
    if (json_array_append_new(suite->kept, recorded) != 0)
        return lks_fail_memory(error);
    LKS_TRY(lks_job_record(&suite->options, features, recorded, error));
    const bool fast = suite->options.job->config.profile == LKS_FAST;
    suite->selection.without[fast ? LKS_CASE_EXACT : LKS_CASE_FAST] = true;
    suite->partial = true;
    for (size_t i = 0; i < LKS_COUNT(messages); i++)
        LKS_TRY(add_section(suite, recorded, messages[i], NULL, error));
    for (lks_op op = LKS_OP_FILL; lks_op_name(op); op++)
        LKS_TRY(add_section(suite, recorded, lks_op_name(op), lks_operation_of(op)->rule, error));
    return LKS_OK;
}
