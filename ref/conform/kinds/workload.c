/* Reading a workload's description. */
#include "workload.h"

#include "patterns.h"
#include "sizes.h"

enum {
    LEAST_GAP = 2 * LKS_WORKLOAD_GUARD_BYTES,
    MOST_TENSORS = 1 << 14,
    MOST_STREAMS = 256,
    MOST_EVENTS = 1 << 17,
    MOST_COMMUNICATORS = 64,
    MOST_MESSAGES = 1 << 12,
    MOST_PARTS = 1 << 10,
    MOST_MILLISECONDS = 3600 * 1000,
    MOST_TIMES = 1 << 22
};
#define MOST_COUNT ((int64_t)1 << 40)

int32_t lks_message_receiver(const lks_workload_message *message, int32_t sender, int32_t members)
{
    if (message->distance >= 0)
        return (int32_t)((sender + message->distance) % members);
    return message->sender == sender && message->receiver < members ? (int32_t)message->receiver
                                                                    : -1;
}

static lks_workload_tensor read_tensor(lks_fault *fault, const json_t *object)
{
    lks_workload_tensor tensor = {
        .memory = (lks_memory)lks_field_choice(fault, object, "memory", "device|locked|pageable"),
        .type = lks_field_type(fault, object, "type"),
        .arithmetic = LKS_I64,
        .count = lks_field_count(fault, object, "count", MOST_COUNT, 0),
        .at = lks_field_count(fault, object, "at", MOST_COUNT, 0),
        .follows = lks_field_flag(object, "follows")};
    tensor.rows = lks_field_count(fault, object, "rows", MOST_COUNT, 1);
    if (tensor.rows == 0 || tensor.count % tensor.rows != 0)
        lks_fault_set(fault, LKS_BAD_INPUT, "a tensor's rows must divide its count");
    tensor.bytes = tensor.count * (int64_t)lks_type_bytes(tensor.type);
    const int values = lks_field_choice(fault, object, "values", "numbers|bits|units");
    const bool any_bits = values == 1;
    tensor.units = values == 2;
    if (tensor.units && tensor.type != LKS_I64)
        lks_fault_set(fault, LKS_BAD_INPUT, "only a tensor of i64 has units");
    if (tensor.type == LKS_I32 || (tensor.type == LKS_F32 && !any_bits))
        tensor.arithmetic = tensor.type;
    return tensor;
}

static bool can_follow(const lks_workload_tensor *tensor, const lks_workload *workload)
{
    if (workload->tensors.count == 0)
        return false;
    const lks_workload_tensor *before = &workload->tensors.at[workload->tensors.count - 1];
    return tensor->memory == before->memory && tensor->at >= before->at + before->bytes + LEAST_GAP;
}

static void read_tensors(lks_trial *trial, const json_t *object, lks_workload *workload)
{
    lks_fault *fault = &trial->fault;
    const lks_workload_tensor tensor = read_tensor(fault, object);
    const int64_t room = MOST_TENSORS - (int64_t)workload->tensors.count;
    const int64_t times = lks_field_count(fault, object, "times", room, 1);
    for (int64_t i = 0; i < times && fault->status == LKS_OK; i++) {
        if (tensor.follows && !can_follow(&tensor, workload))
            lks_fault_set(fault, LKS_BAD_INPUT,
                          "tensor %zu must follow a tensor of its memory, by at least %d bytes",
                          workload->tensors.count, LEAST_GAP);
        (void)LKS_PUSH(&trial->pool, &workload->tensors, &tensor);
        workload->smallest = lks_min(workload->smallest, lks_max(tensor.bytes, 1));
        workload->largest = lks_max(workload->largest, tensor.bytes);
    }
}

/* A number, or [first, count] with an optional shift. */
static lks_rotation read_rotation(lks_fault *fault, const json_t *object, const char *key,
                                  size_t limit)
{
    const json_t *list = json_object_get(object, key);
    int64_t numbers[3] = {0, 1, 0};
    if (json_is_array(list))
        (void)lks_field_counts(fault, list, numbers, LKS_COUNT(numbers));
    else
        numbers[0] = lks_field_count(fault, object, key, INT32_MAX, 0);
    if (numbers[1] == 0 || numbers[0] + numbers[1] > (int64_t)limit)
        lks_fault_set(fault, LKS_BAD_INPUT, "%s is %s, but the case has %zu of them", key,
                      lks_json_quote(list).text, limit);
    return (lks_rotation){numbers[0], numbers[1], numbers[2]};
}

static void read_messages(lks_trial *trial, const json_t *object, const lks_workload *workload,
                          lks_workload_step *step)
{
    lks_fault *fault = &trial->fault;
    lks_workload_message message = {
        read_rotation(fault, object, "from", workload->tensors.count),
        read_rotation(fault, object, "to", workload->tensors.count),
        lks_field_count(fault, object, "sender", workload->ranks - 1, 0),
        lks_field_count(fault, object, "receiver", workload->ranks - 1, 0),
        lks_field_count(fault, object, "distance", workload->ranks, -1)};
    const int64_t room = MOST_MESSAGES - (int64_t)step->messages.count;
    for (int64_t i = lks_field_count(fault, object, "times", room, 1); i > 0; i--) {
        (void)LKS_PUSH(&trial->pool, &step->messages, &message);
        message.from.shift++;
        message.to.shift++;
    }
}

static void read_step(lks_trial *trial, const json_t *object, lks_workload *workload)
{
    lks_fault *fault = &trial->fault;
    const int64_t last_communicator = (int64_t)workload->communicators - 1;
    lks_workload_step step = {
        (lks_workload_action)lks_field_choice(fault, object, "do", LKS_WORKLOAD_ACTIONS),
        read_rotation(fault, object, "stream", workload->streams),
        read_rotation(fault, object, "event", workload->events),
        read_rotation(fault, object, "from", workload->tensors.count),
        read_rotation(fault, object, "to", workload->tensors.count),
        (size_t)lks_field_count(fault, object, "communicator", last_communicator, 0),
        lks_field_count(fault, object, "bound", LKS_PATTERN_FLOAT_LIMIT, workload->usual_bound),
        lks_field_count(fault, object, "last", (int64_t)workload->steps.count, 0),
        lks_max(lks_field_count(fault, object, "times", MOST_TIMES, 1), 1),
        lks_max(lks_field_count(fault, object, "part", MOST_PARTS, 1), 1),
        lks_field_count(fault, object, "rank", workload->ranks - 1, -1),
        lks_field_count(fault, object, "milliseconds", MOST_MILLISECONDS, 0),
        lks_field_count(fault, object, "more", MOST_COUNT, 0),
        {0}};
    if (step.more % 8 != 0)
        lks_fault_set(fault, LKS_BAD_INPUT, "more is a multiple of 8");
    const json_t *messages = json_object_get(object, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++)
        read_messages(trial, json_array_get(messages, i), workload, &step);
    (void)LKS_PUSH(&trial->pool, &workload->steps, &step);
}

static void read_communicators(lks_trial *trial, const json_t *list, lks_workload *workload)
{
    const size_t ranks = (size_t)workload->ranks;
    workload->communicators =
        (size_t)lks_min(lks_max((int64_t)json_array_size(list), 1), MOST_COMMUNICATORS);
    workload->groups = LKS_NEW(&trial->pool, lks_rank_group, workload->communicators * ranks);
    for (size_t i = 0; workload->groups && i < workload->communicators * ranks; i++) {
        lks_rank_group *group = &workload->groups[i];
        *group = lks_rank_group_of(json_array_get(list, i / ranks), workload->ranks,
                                   (int32_t)(i % ranks));
        for (int32_t place = 0; place < group->count; place++) {
            if ((uint32_t)group->ranks[place] >= ranks)
                lks_fault_set(&trial->fault, LKS_BAD_INPUT,
                              "a communicator lists rank %d, but the case has %zu ranks",
                              group->ranks[place], ranks);
        }
    }
}

lks_status lks_workload_read(lks_trial *trial, lks_workload *read, lks_error *error)
{
    const json_t *description = trial->what->description;
    const json_t *tensors = json_object_get(description, "tensors");
    const json_t *steps = json_object_get(description, "steps");
    lks_fault *fault = &trial->fault;
    *read = (lks_workload){
        .ranks = trial->what->ranks,
        .seed = trial->what->seed,
        .sampled = lks_field_flag(description, "sampled"),
        .usual_bound = LKS_PATTERN_FLOAT_LIMIT / 2 / trial->what->ranks,
        .smallest = INT64_MAX,
        .streams = (size_t)lks_field_count(fault, description, "streams", MOST_STREAMS, 1),
        .events = (size_t)lks_field_count(fault, description, "events", MOST_EVENTS, 1)};
    read_communicators(trial, json_object_get(description, "communicators"), read);
    for (size_t i = 0; i < json_array_size(tensors); i++)
        read_tensors(trial, json_array_get(tensors, i), read);
    for (size_t i = 0; i < json_array_size(steps); i++)
        read_step(trial, json_array_get(steps, i), read);
    if (read->steps.count == 0)
        lks_fault_set(fault, LKS_BAD_INPUT, "a workload needs a step");
    return lks_fault_report(fault, error);
}
