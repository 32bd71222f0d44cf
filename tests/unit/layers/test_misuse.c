/* What the validate layer finds besides races. */
#include "cpu_port.h"
#include "sizes.h"
#include "validated.h"

static void release(rig *on, lks_operand tensor)
{
    lks_port_functions(on->port)->release(on->device, tensor.buffer);
}

static void misuse_handles(rig *on)
{
    lks_error error;
    lks_buffer *buffer = NULL;
    lks_stream *stream = NULL;
    int calls = 0;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "x");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "y");
    ASSERT_FAILS(ON(on, stream_wait, on->upload, on->event), LKS_REJECTED,
                 "stream upload waits for an event that was never recorded");
    ASSERT_FAILS(ON(on, event_wait, on->event, 0), LKS_REJECTED, "never recorded");
    ASSERT_FAILS(ON(on, annotate, on->upload, NULL), LKS_BAD_INPUT, "no open span");
    release(on, x);
    release(on, (lks_operand){0});
    ASSERT_FAILS(fill(on, on->compute, x, 0, &error), LKS_REJECTED,
                 "fill on stream compute writes x, whose buffer has been released");

    ASSERT_OK(fill(on, on->upload, y, 0, &error));
    ASSERT_OK(finish(on, on->compute, &error));
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_DEVICE, 1, &buffer), LKS_REJECTED,
                 "allocated, but the host has not waited for fill on stream upload");
    ASSERT_OK(finish(on, on->upload, &error));
    ASSERT_OK(ON(on, host_call, on->upload, count_call, &calls, NULL, 0));
    ASSERT_OK(ON(on, allocate, LKS_MEMORY_DEVICE, 1, &buffer));
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_DEVICE, UINT64_MAX, &buffer), LKS_NO_MEMORY, "device");
    ASSERT_OK(finish(on, on->upload, &error));

    for (int open = 2; open < 32; open++)
        ASSERT_OK(ON(on, stream_open, "more", &stream));
    ASSERT_FAILS(ON(on, stream_open, "more", &stream), LKS_UNSUPPORTED, "32 streams");
}

static void skip_warm_up(rig *on)
{
    lks_error error;
    lks_communicator *alone = NULL;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "x");
    ASSERT_OK(ON(on, communicator_open, &on->host->rank, 1, &alone));
    ASSERT_FAILS(ON(on, collective, on->compute, alone, LKS_ALL_REDUCE, &x, &x), LKS_REJECTED,
                 "all_reduce of x comes before its communicator's warm_up");
    ASSERT_FAILS(ON(on, warm_up, alone, &(int32_t){1}, 1), LKS_BAD_INPUT, "peer 1");
    ASSERT_OK(ON(on, warm_up, alone, NULL, 0));
    ASSERT_FAILS(ON(on, transfer, on->compute, alone, (&(lks_transfer){0, x}), 1), LKS_REJECTED,
                 "warm_up did not list peer 0");
    ASSERT_OK(ON(on, collective, on->compute, alone, LKS_ALL_REDUCE, &x, &x));
    ASSERT_OK(finish(on, on->compute, &error));
}

/* One element further would still be inside the inner buffer, in its guard. */
static void leave_buffers(rig *on)
{
    lks_error error;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "x");
    const lks_operand host = new_tensor(on, LKS_MEMORY_LOCKED, LKS_F32, 4, "host");
    const lks_operand out = part_of(x, 1, 4, LKS_WRITE);
    const lks_operand host_out = part_of(host, 1, 4, LKS_WRITE);
    const char *text = "leaves its buffer of 16 bytes";
    lks_stream *stream = on->compute;
    ASSERT_FAILS(fill(on, stream, out, 0, &error), LKS_BAD_INPUT, text);
    ASSERT_FAILS(ON(on, copy, stream, &host, &out), LKS_BAD_INPUT, text);
    ASSERT_FAILS(ON(on, host_call, stream, count_call, NULL, &host_out, 1), LKS_BAD_INPUT, text);
    ASSERT_FAILS(ON(on, transfer, stream, all, (&(lks_transfer){0, out}), 1), LKS_BAD_INPUT, text);
    ASSERT_FAILS(ON(on, collective, stream, all, LKS_ALL_REDUCE, &out, &out), LKS_BAD_INPUT, text);

    const lks_operand operands[] = {part_of(x, 0, 2, LKS_READ), part_of(x, 1, 2, LKS_WRITE)};
    lks_launch launch = {sizeof launch, LKS_OP_CONVERT, .operands = operands, .operand_count = 2};
    ASSERT_FAILS(ON(on, launch, stream, &launch), LKS_BAD_INPUT,
                 "convert writes x, which overlaps");
    launch.op = 999;
    launch.operand_count = 13;
    ASSERT_FAILS(ON(on, launch, stream, &launch), LKS_BAD_INPUT, "launch: 13 operands");
    launch.size = 0;
    ASSERT_FAILS(ON(on, launch, stream, &launch), LKS_BAD_INPUT, "`size`");
}

/* PORT-8, PORT-33 */
START_TEST(misuse_is_refused_at_the_call)
{
    lks_error error;
    ASSERT_OK(run_validated(NULL, 1, misuse_handles, NULL, &error));
    ASSERT_OK(run_validated(NULL, 1, skip_warm_up, NULL, &error));
    ASSERT_OK(run_validated(NULL, 1, leave_buffers, NULL, &error));
}
END_TEST

static void expect_every_call_to_fail(rig *on, lks_status status, const char *text)
{
    lks_error error;
    lks_stream *stream = on->compute;
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_DEVICE, 1, NULL), status, text);
    ASSERT_FAILS(ON(on, stream_open, "", NULL), status, text);
    ASSERT_FAILS(ON(on, event_open, NULL), status, text);
    ASSERT_FAILS(ON(on, event_record, stream, on->event), status, text);
    ASSERT_FAILS(ON(on, stream_wait, stream, on->event), status, text);
    ASSERT_FAILS(ON(on, event_wait, on->event, 0), status, text);
    ASSERT_FAILS(ON(on, launch, stream, NULL), status, text);
    ASSERT_FAILS(ON(on, copy, stream, NULL, NULL), status, text);
    ASSERT_FAILS(ON(on, host_call, stream, NULL, NULL, NULL, 0), status, text);
    ASSERT_FAILS(ON(on, annotate, stream, ""), status, text);
    ASSERT_FAILS(ON(on, communicator_open, NULL, 0, NULL), status, text);
    ASSERT_FAILS(ON(on, warm_up, NULL, NULL, 0), status, text);
    ASSERT_FAILS(ON(on, transfer, stream, NULL, NULL, 0), status, text);
    ASSERT_FAILS(ON(on, collective, stream, NULL, LKS_ALL_REDUCE, NULL, NULL), status, text);
}

static const struct {
    lks_status status;
    const char *text;
} releases[] = {{LKS_REJECTED, "released, but the host has not waited for fill on stream compute"},
                {LKS_REJECTED, "released twice"},
                {LKS_ABORTED, "was aborted"}};

static void release_badly(rig *on)
{
    lks_error error;
    const int way = *(int *)on->context;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 1 << 20, "x");
    if (way == 1)
        release(on, x);
    else
        ASSERT_OK(fill(on, on->compute, x, 0, &error));
    if (way == 2)
        lks_port_functions(on->port)->device_abort(on->device);
    release(on, x);
    expect_every_call_to_fail(on, releases[way].status, releases[way].text);
}

/* PORT-6, PORT-33 */
START_TEST(a_bad_release_fails_the_job)
{
    lks_error error;
    int way = _i;
    ASSERT_FAILS(run_validated(NULL, 1, release_badly, &way, &error), releases[way].status,
                 releases[way].text);
}
END_TEST

static lks_status check_poison(void *context, void *const *data, lks_error *error)
{
    (void)error;
    for (int64_t i = 0; i < *(const int64_t *)context; i++) {
        if (((const unsigned char *)data[0])[i] != 0xFF)
            return LKS_FAILED;
    }
    return LKS_OK;
}

static void read_new_memory(rig *on)
{
    lks_error error;
    int64_t sizes[] = {0, 1, 4096, 4097, 100001};
    for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
        const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_U8, sizes[i], "x");
        const lks_operand locked = new_tensor(on, LKS_MEMORY_LOCKED, LKS_U8, sizes[i], "locked");
        const lks_operand pageable =
            new_tensor(on, LKS_MEMORY_PAGEABLE, LKS_U8, sizes[i], "pageable");
        ASSERT_OK(ON(on, host_call, on->compute, check_poison, &sizes[i], &pageable, 1));
        ASSERT_OK(ON(on, host_call, on->compute, check_poison, &sizes[i], &locked, 1));
        ASSERT_OK(ON(on, copy, on->compute, &x, &locked));
        ASSERT_OK(ON(on, host_call, on->compute, check_poison, &sizes[i], &locked, 1));
        ASSERT_OK(finish(on, on->compute, &error));
    }
}

/* PORT-34 */
START_TEST(new_memory_is_poisoned)
{
    lks_error error;
    ASSERT_OK(run_validated(NULL, 1, read_new_memory, NULL, &error));
}
END_TEST

/* A faulty port, whose fill runs one element too far. */
static lks_status overrun(lks_device *device, lks_stream *stream, const lks_launch *launch,
                          lks_error *error)
{
    lks_launch longer = *launch;
    lks_operand output = launch->operands[0];
    output.shape[0]++;
    longer.operands = &output;
    return lks_cpu_port()->launch(device, stream, &longer, error);
}

/* The first wait comes while the damage is still queued. */
static void fill_too_far(rig *on)
{
    lks_error error;
    sem_t gate;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_I32, 3, "x");
    hold_stream(on, on->compute, &gate);
    ASSERT_OK(fill(on, on->compute, x, -1, &error));
    ASSERT_OK(finish(on, on->upload, &error));
    sem_post(&gate);
    ASSERT_FAILS(finish(on, on->compute, &error), LKS_REJECTED,
                 "wrote past the end of a device buffer of 12 bytes; its latest writer: fill on "
                 "stream compute writes x");
}

static lks_status underrun(void *context, void *const *data, lks_error *error)
{
    (void)context, (void)error;
    ((char *)data[0])[-256] = 0;
    return LKS_OK;
}

static void write_too_early(rig *on)
{
    lks_error error;
    const lks_operand x =
        part_of(new_tensor(on, LKS_MEMORY_PAGEABLE, LKS_U8, 5, "x"), 0, 5, LKS_READ);
    ASSERT_OK(ON(on, host_call, on->compute, underrun, NULL, &x, 1));
    ASSERT_FAILS(finish(on, on->compute, &error), LKS_REJECTED,
                 "before the start of a pageable buffer of 5 bytes; its latest writer: none");
}

/* PORT-34 */
START_TEST(a_write_outside_a_buffer_is_found)
{
    lks_error error;
    lks_port_table faulty = *lks_cpu_port();
    faulty.launch = overrun;
    ASSERT_OK(run_validated(&faulty, 1, fill_too_far, NULL, &error));
    ASSERT_OK(run_validated(NULL, 1, write_too_early, NULL, &error));
}
END_TEST

static void fail_after_an_event(rig *on)
{
    lks_error error;
    lks_event *early = NULL;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 4, "x");
    ASSERT_OK(ON(on, event_open, &early));
    ASSERT_OK(fill(on, on->compute, x, 0, &error));
    ASSERT_OK(ON(on, event_record, on->compute, early));
    ASSERT_OK(ON(on, host_call, on->compute, fail_call, "broken", NULL, 0));
    ASSERT_FAILS(finish(on, on->compute, &error), LKS_IO_ERROR, "broken");
    ASSERT_OK(ON(on, event_wait, early, 0));
    ASSERT_OK(ON(on, event_wait, early, 0));
    ASSERT_FAILS(ON(on, event_wait, on->event, 0), LKS_IO_ERROR, "broken");
}

/* PORT-13, PORT-30: the engine finds the action that failed in this way. */
START_TEST(an_event_before_a_failure_succeeds_though_guards_cannot_be_read)
{
    lks_error error;
    ASSERT_FAILS(run_validated(NULL, 1, fail_after_an_event, NULL, &error), LKS_IO_ERROR, "broken");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, an_event_before_a_failure_succeeds_though_guards_cannot_be_read);
    tcase_add_test(tests, misuse_is_refused_at_the_call);
    tcase_add_loop_test(tests, a_bad_release_fails_the_job, 0, LKS_COUNT(releases));
    tcase_add_test(tests, new_memory_is_poisoned);
    tcase_add_test(tests, a_write_outside_a_buffer_is_found);
}
