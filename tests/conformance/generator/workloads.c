#include "workloads.h"

#include "kinds/workload.h"

#include <string.h>

/* A piece of work costs about as much as moving this many bytes. */
enum { PIECE_COST = 10000, MILLISECOND_COST = 1000000, DEEPEST_REPEAT = 4 };

const move *move_of(move_id id)
{
    static const move moves[] = {
        {"upload", "PORT-15", "copy", "locked", "device"},
        {"download", "PORT-15", "copy", "device", "locked"},
        {"on_device", "PORT-15", "copy", "device", "device"},
        {"on_host", "PORT-15", "copy", "locked", "locked"},
        {"host_call", "PORT-16", "host", "pageable", "locked"},
        {"ring", "PORT-21", "transfer d1", "device", "device", true},
        {"all_gather", "PORT-22", "all_gather", "device", "device", true, .to_whole = true},
        {"reduce_scatter", "PORT-22 PORT-23", "reduce_scatter", "device", "device", true, true,
         .from_whole = true},
        {"all_reduce", "PORT-22 PORT-23", "all_reduce", "device", "device", true, true},
        {"one_way", "PORT-21", "transfer p0 q1", "device", "device", true}};
    return &moves[id];
}

json_t *new_workload(int ranks)
{
    return parse("{'kind':'workload','since':'1.1','ranks':%d}", ranks);
}

void add_tensor(json_t *workload, const char *memory, lks_type type, int64_t count, int64_t at,
                const char *fields)
{
    append(workload, "tensors",
           "{'memory':'%s','type':'%s','count':%" PRId64 ",'at':%" PRId64 "%s%s}", memory,
           lks_type_name(type), count, at, *fields ? "," : "", fields);
    if (type == LKS_BF16)
        extend(workload, "{'dtype':'bf16'}");
}

void add_ends(json_t *workload, move_id id, int members, lks_type type, int64_t count, bool shift)
{
    const move *m = move_of(id);
    const int64_t size = shift ? (int64_t)lks_type_bytes(type) : 0;
    const char *values = type == LKS_F32 && !m->sums ? "'values':'bits'" : "";
    add_tensor(workload, m->from_memory, type, count * (m->from_whole ? members : 1), 3 * size,
               values);
    add_tensor(workload, m->to_memory, type, count * (m->to_whole ? members : 1), 261 * size,
               values);
}

/* ---- Scripts ---- */

static void read_keys(char *text, json_t *step, json_t *message)
{
    static const char letters[] = "secbkrmgftxdpq";
    static const char *const keys[] = {"stream", "event",        "communicator", "bound",   "part",
                                       "rank",   "milliseconds", "more",         "from",    "to",
                                       "times",  "distance",     "sender",       "receiver"};
    for (const char *word = strsep(&text, " "); word; word = strsep(&text, " ")) {
        const char *letter = strchr(letters, word[0]);
        json_t *owner = message && letter >= strchr(letters, 'f') ? message : step;
        extend(owner, "{'%s':%s}", keys[letter - letters], word + 1);
    }
}

void add_script(json_t *workload, const char *format, ...)
{
    char script[2048], *rest = script;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(script, sizeof script, format, arguments);
    va_end(arguments);
    size_t begun[DEEPEST_REPEAT] = {0}, depth = 0;
    for (char *text = strsep(&rest, ";"); text; text = strsep(&rest, ";")) {
        text += strspn(text, " ");
        const char *action = strsep(&text, " ");
        const size_t before = json_array_size(json_object_get(workload, "steps"));
        if (strcmp(action, "begin") == 0) {
            begun[depth++] = before;
            continue;
        }
        const bool continues = strcmp(action, "and") == 0;
        if (!continues)
            append(workload, "steps", "{'do':'%s'}", action);
        json_t *step = json_array_get(json_object_get(workload, "steps"), before - continues);
        if (strcmp(action, "repeat") == 0 && depth > 0)
            extend(step, "{'last':%zu}", before - begun[--depth]);
        if (continues || strcmp(action, "transfer") == 0)
            append(step, "messages", "{}");
        const json_t *messages = json_object_get(step, "messages");
        read_keys(text, step, json_array_get(messages, json_array_size(messages) - 1));
    }
}

/* ---- Costs ---- */

static int64_t mean_bytes(const lks_workload *workload, lks_rotation tensors)
{
    int64_t bytes = 0;
    for (int64_t turn = 0; turn < tensors.count; turn++)
        bytes += workload->tensors.at[lks_rotation_at(tensors, turn)].bytes;
    return bytes / tensors.count;
}

/* Whole buffers count, since a device may clear or lock all that it allocates. */
static int64_t memory_cost(const lks_workload *workload)
{
    int64_t cost = 0;
    for (size_t i = 0; i < workload->tensors.count; i++)
        cost += workload->tensors.at[i].at + 2 * workload->tensors.at[i].bytes + 4 * PIECE_COST;
    return cost;
}

static int64_t step_cost(const lks_workload *workload, const lks_workload_step *step)
{
    int64_t cost = PIECE_COST + MILLISECOND_COST * step->milliseconds;
    for (size_t i = 0; i < step->messages.count; i++)
        cost += PIECE_COST + mean_bytes(workload, step->messages.at[i].from);
    /* A collective may send a piece to each member, which only counts when they are many. */
    if (step->action > LKS_DO_TRANSFER && step->action <= LKS_DO_ALL_REDUCE &&
        workload->ranks > LKS_NODE_RANKS)
        cost += (int64_t)PIECE_COST * workload->ranks;
    if (step->action == LKS_DO_REALLOCATE)
        cost += memory_cost(workload);
    else if (step->action > LKS_DO_TRANSFER && step->action <= LKS_DO_CHECK)
        cost += lks_max(mean_bytes(workload, step->from), mean_bytes(workload, step->to));
    return cost;
}

static int64_t cost_of(const lks_workload *workload)
{
    int64_t cost = memory_cost(workload);
    for (size_t i = 0; i < workload->steps.count; i++) {
        int64_t runs = 1;
        for (size_t later = i + 1; later < workload->steps.count; later++) {
            if (later - i <= (size_t)workload->steps.at[later].last)
                runs *= workload->steps.at[later].times;
        }
        cost += runs * step_cost(workload, &workload->steps.at[i]);
    }
    return cost * workload->ranks;
}

void add_workload(generator *g, json_t *workload, unsigned flags, const char *rules,
                  const char *format, ...)
{
    char name[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    const lks_case what = {.description = workload,
                           .ranks = (int32_t)lks_field_real(workload, "ranks", 1)};
    lks_trial trial;
    lks_workload read;
    lks_error error;
    lks_trial_start(&trial, &what, LKS_EXACT);
    require(lks_workload_read(&trial, &read, &error) == LKS_OK, name, error.message);
    extend(workload, "{'cost':%" PRId64 "}", cost_of(&read));
    unsigned profiles = ANY;
    for (size_t i = 0; i < read.tensors.count; i++) {
        if (read.tensors.at[i].type == LKS_I64)
            profiles = EXACT;
    }
    lks_trial_free(&trial);
    add_case(g, workload, flags | profiles, rules, "%s", name);
}

void make_workload_cases(generator *g)
{
    make_large_cases(g);
    make_memory_cases(g);
    make_reuse_cases(g);
    make_soak_cases(g);
    make_exchange_cases(g);
    make_crossed_moves(g);
}
