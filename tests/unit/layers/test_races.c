#include "validated.h"

static void expect_clean(int32_t ranks, void (*body)(rig *), void *context)
{
    lks_error error;
    ASSERT_OK(run_validated(NULL, ranks, body, context, &error));
}

static lks_status convert(rig *on, lks_stream *stream, lks_operand from, lks_operand to,
                          lks_error *error)
{
    from.access = LKS_READ;
    to.access = LKS_WRITE;
    const lks_operand operands[] = {from, to};
    const lks_launch launch = {sizeof launch, LKS_OP_CONVERT, .operands = operands,
                               .operand_count = 2};
    return lks_port_functions(on->port)->launch(on->device, stream, &launch, error);
}

/* An upload, its reader, and the next upload into the same place. */
static void offload_by_hand(rig *on)
{
    lks_error error;
    const lks_operand host = new_tensor(on, LKS_MEMORY_LOCKED, LKS_F32, 8, "host copy");
    const lks_operand arena = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 32, "y");
    const lks_operand y = part_of(arena, 0, 8, LKS_WRITE);
    lks_operand weight = part_of(arena, 8, 8, LKS_WRITE);
    lks_operand next = part_of(arena, 15, 8, LKS_WRITE);
    weight.name = "layers.0.weight";
    next.name = "layers.1.weight";

    ASSERT_OK(ON(on, annotate, on->upload, "fetch"));
    ASSERT_OK(ON(on, copy, on->upload, &host, &weight));
    ASSERT_OK(ON(on, annotate, on->upload, NULL));
    ASSERT_OK(ON(on, annotate, on->compute, "PP:0F1"));
    ASSERT_OK(ON(on, annotate, on->compute, "embed"));
    ASSERT_OK(ON(on, annotate, on->compute, NULL));
    ASSERT_OK(ON(on, annotate, on->compute, "layers.0"));
    ASSERT_FAILS(convert(on, on->compute, weight, y, &error), LKS_REJECTED, "");
    ck_assert_str_eq(
        error.message,
        "race: convert on stream compute (in PP:0F1 > layers.0) reads layers.0.weight, "
        "but does not wait until the earlier copy on stream upload (in fetch) writes "
        "layers.0.weight; they share byte 32 of a device buffer");
    order_after(on, on->compute, on->upload);
    ASSERT_OK(convert(on, on->compute, weight, y, &error));

    ASSERT_FAILS(
        ON(on, copy, on->upload, &host, &next), LKS_REJECTED,
        "copy on stream upload writes layers.1.weight, but does not wait until the earlier "
        "convert on stream compute (in PP:0F1 > layers.0) reads layers.0.weight; they "
        "share byte 60");
    next.offset += 4;
    ASSERT_OK(ON(on, copy, on->upload, &host, &next));
    ASSERT_OK(finish(on, on->compute, &error));
    ASSERT_OK(ON(on, copy, on->upload, &host, &weight));
}

/* PORT-32 */
START_TEST(a_half_copied_read_and_an_early_reuse_are_named)
{
    expect_clean(1, offload_by_hand, NULL);
}
END_TEST

static void race_every_kind(rig *on)
{
    lks_error error;
    int calls = 0;
    const int32_t peer = 1 - on->host->rank;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 1, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 1, "y");
    const lks_operand both = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 2, "both");
    const lks_operand host = new_tensor(on, LKS_MEMORY_LOCKED, LKS_I32, 1, "host");
    const lks_transfer swap[] = {{peer, part_of(x, 0, 1, LKS_READ)}, {peer, y}};

    ASSERT_OK(fill(on, on->compute, x, (float)(10 + on->host->rank), &error));
    ASSERT_FAILS(ON(on, transfer, on->upload, all, swap, 2), LKS_REJECTED,
                 "transfer on stream upload reads x");
    order_after(on, on->upload, on->compute);
    ASSERT_OK(ON(on, transfer, on->upload, all, swap, 2));
    ASSERT_FAILS(ON(on, collective, on->compute, all, LKS_ALL_GATHER, &y, &both), LKS_REJECTED,
                 "all_gather on stream compute reads y");
    ASSERT_FAILS(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &x, &x), LKS_REJECTED,
                 "all_reduce on stream compute writes x");
    ASSERT_OK(ON(on, copy, on->compute, &x, &host));
    const lks_operand absent_and_host[] = {{0}, part_of(host, 0, 1, LKS_ACCUMULATE)};
    ASSERT_FAILS(ON(on, host_call, on->upload, count_call, &calls, absent_and_host, 2),
                 LKS_REJECTED, "host_call on stream upload writes host");
    ASSERT_OK(ON(on, collective, on->upload, all, LKS_ALL_GATHER, &y, &both));
    order_after(on, on->upload, on->compute);
    ASSERT_OK(ON(on, host_call, on->upload, count_call, &calls, absent_and_host, 2));
    ASSERT_OK(finish(on, on->upload, &error));
    int32_t values[2];
    read_tensor(on, both, values);
    ck_assert(values[0] == 11 && values[1] == 10 && calls == 1);
}

/* PORT-30, PORT-32 */
START_TEST(every_kind_of_work_is_followed)
{
    expect_clean(2, race_every_kind, NULL);
}
END_TEST

static void wait_too_little(rig *on)
{
    lks_error error;
    sem_t gate;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "y");
    const lks_operand room = new_tensor(on, LKS_MEMORY_DEVICE, LKS_U8, 4, NULL);
    hold_stream(on, on->upload, &gate);
    const lks_launch launch = {sizeof launch, LKS_OP_FILL, .operands = &x, .operand_count = 1,
                               .scratch = part_of(room, 0, 4, LKS_READ)};
    ASSERT_OK(ON(on, launch, on->upload, &launch));
    ASSERT_OK(ON(on, event_record, on->upload, on->event));
    ASSERT_FAILS(ON(on, event_wait, on->event, 0), LKS_TIMED_OUT, "");
    ASSERT_FAILS(fill(on, on->compute, x, 0, &error), LKS_REJECTED, "race");
    ASSERT_FAILS(fill(on, on->compute, room, 0, &error), LKS_REJECTED, "writes its scratch");
    sem_post(&gate);
    ASSERT_OK(fill(on, on->upload, y, 0, &error));
    ASSERT_OK(ON(on, event_wait, on->event, FOREVER));
    ASSERT_OK(fill(on, on->compute, x, 0, &error));
    ASSERT_FAILS(fill(on, on->compute, y, 0, &error), LKS_REJECTED, "race");
}

/* PORT-32 */
START_TEST(the_host_is_ordered_only_after_what_it_waited_for)
{
    expect_clean(1, wait_too_little, NULL);
}
END_TEST

static lks_operand strided(lks_operand vector, int64_t rows, int64_t row_stride, int64_t columns,
                           int64_t column_stride)
{
    vector.rank = 2;
    memcpy(vector.shape, (int64_t[]){rows, columns}, 2 * sizeof(int64_t));
    memcpy(vector.strides, (int64_t[]){row_stride, column_stride}, 2 * sizeof(int64_t));
    return vector;
}

static void read_with_gaps(rig *on)
{
    lks_error error;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 10000, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 5000, "y");
    /* Elements 0, 1, 10, 11, 20 and 21, transposed; then 30 to 32, broadcast. */
    ASSERT_OK(convert(on, on->compute, strided(x, 2, 1, 3, 10), strided(y, 2, 3, 3, 1), &error));
    ASSERT_OK(convert(on, on->compute, strided(part_of(x, 30, 3, LKS_READ), 2, 0, 3, 1),
                      strided(y, 2, 3, 3, 1), &error));
    for (int64_t i = 0; i < 40; i++) {
        const bool is_read = i < 30 ? i % 10 < 2 : i < 33;
        ck_assert_int_eq(fill(on, on->upload, part_of(x, i, 1, LKS_WRITE), 0, &error),
                         is_read ? LKS_REJECTED : LKS_OK);
    }
    ASSERT_OK(fill(on, on->upload, part_of(x, 1, 0, LKS_WRITE), 0, &error));
    order_after(on, on->compute, on->upload);
    ASSERT_OK(
        convert(on, on->compute, strided(x, 1, 1, 5000, 2), strided(y, 1, 1, 5000, 1), &error));
    ASSERT_FAILS(fill(on, on->upload, part_of(x, 9998, 1, LKS_WRITE), 0, &error), LKS_REJECTED,
                 "race");
}

/* PORT-32 */
START_TEST(the_gaps_of_a_strided_operand_are_free)
{
    expect_clean(1, read_with_gaps, NULL);
}
END_TEST

/* ---- Against a plain model: for each operation, the set of all that come before it ---- */

enum { STREAMS = 4, EVENTS = 3, CELLS = 60, OPERATIONS = 64 };

typedef struct model {
    uint64_t before_stream[STREAMS], before_event[EVENTS], before_host;
    uint64_t reads[OPERATIONS], writes[OPERATIONS]; /* sets of cells */
    int count;
} model;

static lks_status do_nothing(void *context, void *const *data, lks_error *error)
{
    (void)context, (void)data, (void)error;
    return LKS_OK;
}

/* Returns whether the operation raced. */
static bool touch_at_random(rig *on, model *known, lks_stream *stream, uint64_t *before,
                            lks_operand arena, uint64_t *random)
{
    lks_error error;
    const int64_t length = (int64_t)(next_random(random) % 12);
    const int64_t first = (int64_t)(next_random(random) % (uint64_t)(CELLS - length));
    const bool writes = next_random(random) % 2;
    const uint64_t cells = (((uint64_t)1 << length) - 1) << first;
    bool races = false;
    for (int i = 0; i < known->count; i++) {
        if (!((*before | known->before_host) >> i & 1))
            races |= (cells & (known->writes[i] | (writes ? known->reads[i] : 0))) != 0;
    }
    const lks_operand operand = part_of(arena, first, length, writes ? LKS_WRITE : LKS_READ);
    if (ON(on, host_call, stream, do_nothing, NULL, &operand, 1) != (races ? LKS_REJECTED : LKS_OK))
        ck_abort_msg("operation %d %s", known->count, races ? "raced unseen" : error.message);
    if (!races) {
        (writes ? known->writes : known->reads)[known->count] = cells;
        *before |= (uint64_t)1 << known->count++;
    }
    return races;
}

static void compare_with_model(rig *on)
{
    lks_error error;
    lks_stream *streams[STREAMS] = {on->compute, on->upload};
    lks_event *events[EVENTS];
    const lks_operand arena = new_tensor(on, LKS_MEMORY_PAGEABLE, LKS_U8, CELLS, "arena");
    for (int i = 2; i < STREAMS; i++)
        ASSERT_OK(ON(on, stream_open, NULL, &streams[i]));
    for (int i = 0; i < EVENTS; i++) {
        ASSERT_OK(ON(on, event_open, &events[i]));
        ASSERT_OK(ON(on, event_record, streams[0], events[i]));
    }
    uint64_t random = 1;
    int races = 0;
    for (int round = 0; round < (long_run() ? 5000 : 100); round++) {
        model known = {0};
        while (known.count < OPERATIONS) {
            const uint64_t s = next_random(&random) % STREAMS;
            const uint64_t e = next_random(&random) % EVENTS;
            const uint64_t choice = next_random(&random) % 32;
            if (choice < 16) {
                races += touch_at_random(on, &known, streams[s], &known.before_stream[s], arena,
                                         &random);
            } else if (choice < 24) {
                ASSERT_OK(ON(on, event_record, streams[s], events[e]));
                known.before_event[e] = known.before_stream[s];
            } else if (choice < 31) {
                ASSERT_OK(ON(on, stream_wait, streams[s], events[e]));
                known.before_stream[s] |= known.before_event[e];
            } else {
                ASSERT_OK(ON(on, event_wait, events[e], FOREVER));
                known.before_host |= known.before_event[e];
            }
        }
        for (int i = 0; i < STREAMS; i++)
            ASSERT_OK(finish(on, streams[i], &error));
    }
    ck_assert_int_gt(races, 1000);
}

/* PORT-32 */
START_TEST(random_programs_race_exactly_where_a_plain_model_says)
{
    expect_clean(1, compare_with_model, NULL);
}
END_TEST

/* The one wait that is missing is 20,000 operations back, behind a label too long to keep. */
static void run_long_steps(rig *on)
{
    enum { COMMANDS = 20000 };
    lks_error error;
    char label[2000] = {0};
    const lks_operand arena = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, COMMANDS, "arena");
    ASSERT_OK(ON(on, annotate, on->upload, memset(label, 'x', sizeof label - 1)));
    for (int step = 0; step < 2; step++) {
        for (int64_t i = 0; i < COMMANDS; i++)
            ASSERT_OK(fill(on, i % 2 ? on->upload : on->compute, part_of(arena, i, 1, LKS_WRITE), 1,
                           &error));
        ASSERT_FAILS(fill(on, on->compute, arena, 0, &error), LKS_REJECTED,
                     "xxx; they share byte 4 ");
        order_after(on, on->compute, on->upload);
        ASSERT_OK(fill(on, on->compute, arena, 0, &error));
        ASSERT_OK(finish(on, on->compute, &error));
    }
}

/* PORT-32 */
START_TEST(a_long_step_forgets_nothing)
{
    expect_clean(1, run_long_steps, NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_half_copied_read_and_an_early_reuse_are_named);
    tcase_add_test(tests, every_kind_of_work_is_followed);
    tcase_add_test(tests, the_host_is_ordered_only_after_what_it_waited_for);
    tcase_add_test(tests, the_gaps_of_a_strided_operand_are_free);
    tcase_add_test(tests, random_programs_race_exactly_where_a_plain_model_says);
    tcase_add_test(tests, a_long_step_forgets_nothing);
}
