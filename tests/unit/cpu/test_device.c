#include "allocation.h"
#include "cpu_port.h"
#include "port_rig.h"
#include "sizes.h"

#include <lockstep/operand.h>
#include <math.h>

static lks_status open_with(int32_t threads, const char *setting, lks_error *error)
{
    lks_port *port = NULL;
    const char *settings[] = {"portable=1", setting};
    const lks_port_options options = {
        .size = sizeof options, .threads = threads, .settings = settings, .setting_count = 2};
    const lks_status status = lks_port_open("cpu", &options, &port, error);
    lks_port_close(port);
    return status;
}

/* PORT-3 */
START_TEST(settings_are_checked)
{
    lks_error error;
    ASSERT_OK(open_with(0, "portable=0", &error));
    ASSERT_OK(open_with(0, "kernels=plain", &error));
    ASSERT_OK(open_with(0, "kernels=tuned", &error));
    ASSERT_FAILS(open_with(0, "kernels=1", &error), LKS_BAD_INPUT,
                 "kernels is \"1\": give tuned or plain");
    ASSERT_FAILS(open_with(1, "poisons=1", &error), LKS_BAD_INPUT,
                 "no setting \"poisons\"; it has kernels, portable, no_avx512, poison, delay_seed");
    ASSERT_FAILS(open_with(1, "poison", &error), LKS_BAD_INPUT, "poison is \"\"");
    ASSERT_FAILS(open_with(1, "poison=2", &error), LKS_BAD_INPUT, "from 0 to 1");
    ASSERT_FAILS(open_with(1, "link_bytes_per_s=0", &error), LKS_BAD_INPUT, "from 1 to");
    ASSERT_FAILS(open_with(1, "link_bytes_per_s=1e9", &error), LKS_BAD_INPUT, "whole number");
    ASSERT_FAILS(open_with(1, "delay_seed=99999999999999999999", &error), LKS_BAD_INPUT, "from 0");
    ASSERT_FAILS(open_with(-1, "poison=1", &error), LKS_BAD_INPUT, "-1 threads");
    ASSERT_FAILS(open_with(5000, "poison=1", &error), LKS_BAD_INPUT, "5000 threads");
    lks_port_state *state = NULL;
    ASSERT_FAILS(lks_cpu_port()->open(&(lks_port_options){0}, &state, &error), LKS_BAD_INPUT,
                 "set its `size`");
}
END_TEST

/* PORT-4, PORT-5 */
START_TEST(queries_need_no_device_and_a_device_needs_a_host)
{
    lks_error error;
    lks_port *port = open_cpu(1, NULL);
    const lks_port_table *calls = lks_port_functions(port);
    lks_port_state *state = lks_port_instance(port);
    ck_assert(calls->supports(state, LKS_EXACT, LKS_BF16));
    ck_assert(calls->supports(state, LKS_FAST, LKS_F32));
    ck_assert(!calls->supports(state, LKS_FAST, LKS_I32));
    ck_assert(!calls->supports(state, 7, LKS_F32));
    uint64_t bytes = 0;
    lks_launch launch = {.op = 999};
    ASSERT_FAILS(calls->scratch_bytes(state, &launch, &bytes, &error), LKS_BAD_INPUT, "`size`");
    launch.size = sizeof launch;
    ASSERT_FAILS(calls->scratch_bytes(state, &launch, &bytes, &error), LKS_UNSUPPORTED, "");
    lks_device *device = NULL;
    lks_host host = {0};
    ASSERT_FAILS(calls->device_open(state, &host, &device, &error), LKS_BAD_INPUT, "`size`");
    host.size = sizeof host;
    ASSERT_FAILS(calls->device_open(state, &host, &device, &error), LKS_BAD_INPUT,
                 "four functions");
    lks_port_close(port);
}
END_TEST

static lks_status note_addresses(void *context, void *const *data, lks_error *error)
{
    (void)error;
    memcpy(context, data, 3 * sizeof *data);
    return LKS_OK;
}

static void use_memory(rig *on)
{
    lks_error error;
    const int64_t big = (3 << 20) + 1;
    const lks_operand operands[] = {
        part_of(new_tensor(on, LKS_MEMORY_PAGEABLE, LKS_F32, 5, "small"), 2, 3, LKS_READ),
        {.type = LKS_NO_TYPE},
        new_tensor(on, LKS_MEMORY_LOCKED, LKS_U8, big, "big")};
    const unsigned char *data[3];
    ASSERT_OK(ON(on, host_call, on->compute, note_addresses, data, operands, 3));
    ASSERT_OK(finish(on, on->compute, &error));
    ck_assert((uintptr_t)data[0] % 256 == 8 && !data[1] && (uintptr_t)data[2] % 256 == 0);
    ck_assert(isnan(*(const float *)data[0]) && data[2][0] == 0xFF && data[2][big - 1] == 0xFF);
    lks_port_functions(on->port)->release(on->device, operands[0].buffer);
    lks_port_functions(on->port)->release(on->device, NULL);
}

static void exhaust_memory(rig *on)
{
    lks_error error;
    lks_buffer *first = NULL;
    lks_buffer *second = NULL;
    ASSERT_OK(ON(on, allocate, LKS_MEMORY_LOCKED, 5000, &first));
    ASSERT_OK(ON(on, allocate, LKS_MEMORY_DEVICE, 600, &first));
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_DEVICE, 401, &second), LKS_NO_MEMORY,
                 "out of device memory: 401 bytes are needed beside the 600 in use");
    ASSERT_OK(ON(on, allocate, LKS_MEMORY_DEVICE, 400, &second));
    lks_port_functions(on->port)->release(on->device, first);
    ASSERT_OK(ON(on, allocate, LKS_MEMORY_DEVICE, 600, &first));
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_LOCKED, (uint64_t)1 << 48, &first), LKS_NO_MEMORY,
                 "out of locked memory");
    ASSERT_FAILS(ON(on, allocate, LKS_MEMORY_PAGEABLE, UINT64_MAX, &first), LKS_NO_MEMORY,
                 "out of pageable memory");
    ASSERT_FAILS(ON(on, allocate, 3, 1, &first), LKS_BAD_INPUT, "not a kind of memory");
}

/* PORT-8, PORT-16 */
START_TEST(memory_is_aligned_and_counted_by_kind)
{
    run_on_cpu(1, "poison=1", use_memory);
    run_on_cpu(2, "device_bytes=1000", exhaust_memory);
}
END_TEST

static void copy_badly(rig *on)
{
    lks_error error;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 8, "x");
    const lks_operand good = part_of(x, 0, 2, LKS_READ);
    lks_operand bad[10];
    for (size_t i = 0; i < LKS_COUNT(bad); i++)
        bad[i] = part_of(x, 4, 2, LKS_WRITE);
    bad[0].offset = 28;
    bad[1].offset = UINT64_MAX - 3;
    bad[2].offset = 18;
    bad[3].buffer = NULL;
    bad[4].strides[0] = -1;
    bad[5].type = 77;
    bad[6].strides[0] = 2;
    bad[7].shape[0] = 3;
    bad[8].offset = 4;
    bad[9] = new_tensor(on, LKS_MEMORY_PAGEABLE, LKS_F32, 2, NULL);
    const char *texts[] = {"copy: x, 8 bytes from byte 28, leaves its buffer of 32 bytes",
                           "leaves its buffer",
                           "not aligned for f32",
                           "has no buffer",
                           "malformed",
                           "malformed",
                           "must be dense",
                           "bytes, but x has",
                           "x overlaps x",
                           "an unnamed tensor may not be in pageable memory"};
    for (size_t i = 0; i < LKS_COUNT(bad); i++) {
        ASSERT_FAILS(ON(on, copy, on->compute, &good, &bad[i]), LKS_BAD_INPUT, texts[i]);
        ASSERT_FAILS(ON(on, copy, on->compute, &bad[i], &good), LKS_BAD_INPUT, texts[i]);
    }
    ASSERT_FAILS(ON(on, host_call, on->compute, count_call, NULL, &x, 1), LKS_BAD_INPUT,
                 "host_call: x may not be in device memory");
    ASSERT_FAILS(fill(on, on->compute, bad[0], 1, &error), LKS_BAD_INPUT, "fill: x, 8 bytes");
    ASSERT_FAILS(fill(on, on->compute, bad[6], 1, &error), LKS_BAD_INPUT, "");
    ASSERT_FAILS(fill(on, on->compute, bad[9], 1, &error), LKS_BAD_INPUT, "pageable");
    ASSERT_FAILS(ON(on, launch, on->compute, &(lks_launch){0}), LKS_BAD_INPUT, "`size`");

    float values[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    lks_operand as_bytes = part_of(x, 2, 8, LKS_WRITE);
    as_bytes.type = LKS_U8;
    write_tensor(on, x, values);
    ASSERT_OK(ON(on, copy, on->compute, &good, &as_bytes));
    read_tensor(on, x, values);
    ck_assert_mem_eq(values, ((float[]){1, 2, 1, 2, 5, 6, 7, 8}), sizeof values);
}

/* PORT-9, PORT-15 */
START_TEST(operands_stay_inside_buffers_of_the_right_kind)
{
    run_on_cpu(1, NULL, copy_badly);
}
END_TEST

static lks_operand shaped(lks_operand vector, lks_access access, const int64_t *shape,
                          uint32_t rank)
{
    lks_operand tensor = lks_operand_dense(vector.type, access, shape, rank);
    tensor.buffer = vector.buffer;
    return tensor;
}

static void give_scratch(rig *on, lks_launch *launch)
{
    lks_error error;
    uint64_t bytes = 0;
    ASSERT_OK(lks_port_functions(on->port)->scratch_bytes(lks_port_instance(on->port), launch,
                                                          &bytes, &error));
    if (bytes == 0)
        return;
    ASSERT_FAILS(ON(on, launch, on->compute, launch), LKS_BAD_INPUT, "scratch, but has 0");
    const lks_operand scratch = new_tensor(on, LKS_MEMORY_DEVICE, LKS_U8, (int64_t)bytes, "s");
    launch->scratch = part_of(scratch, 1, (int64_t)bytes - 1, LKS_WRITE);
    ASSERT_FAILS(ON(on, launch, on->compute, launch), LKS_BAD_INPUT, "bytes of scratch");
    launch->scratch = scratch;
}

/* y = x w', with every x 2 and every w 3; then the sum of y's live positions. The launches are
 * wiped before they run. */
static void multiply_and_sum(rig *on)
{
    enum { ROWS = 2, POSITIONS = 300, WIDTH = 64, ALL = ROWS * POSITIONS };
    lks_error error;
    sem_t gate;
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, ALL * WIDTH, "x");
    const lks_operand w = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, WIDTH, "w");
    const lks_operand y = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, ALL, "y");
    const lks_operand total = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 1, "total");
    const int64_t y_shape[] = {ROWS, POSITIONS, 1};
    lks_operand operands[] = {shaped(x, LKS_READ, (int64_t[]){ROWS, POSITIONS, WIDTH}, 3),
                              shaped(w, LKS_READ, (int64_t[]){1, WIDTH}, 2),
                              {.type = LKS_NO_TYPE},
                              shaped(y, LKS_WRITE, y_shape, 3),
                              shaped(y, LKS_READ, y_shape, 3),
                              part_of(total, 0, 1, LKS_ACCUMULATE)};
    int64_t lengths[] = {7, POSITIONS};
    lks_launch launches[] = {
        {sizeof(lks_launch), LKS_OP_LINEAR, LKS_EXACT, .operands = operands, .operand_count = 4},
        {sizeof(lks_launch), LKS_OP_SUM, LKS_FAST, .lengths = lengths, .operands = operands + 4,
         .operand_count = 2}};
    give_scratch(on, &launches[0]);
    give_scratch(on, &launches[1]);
    ck_assert_int_eq(launches[0].scratch.type, LKS_U8);
    hold_stream(on, on->compute, &gate);
    ASSERT_OK(fill(on, on->compute, x, 2, &error));
    ASSERT_OK(fill(on, on->compute, w, 3, &error));
    ASSERT_OK(fill(on, on->compute, total, 0, &error));
    ASSERT_OK(ON(on, launch, on->compute, &launches[0]));
    ASSERT_OK(ON(on, launch, on->compute, &launches[1]));
    memset(operands, 0, sizeof operands);
    memset(lengths, 0, sizeof lengths);
    memset(launches, 0, sizeof launches);
    sem_post(&gate);
    ASSERT_OK(finish(on, on->compute, &error));
    float sum = 0;
    read_tensor(on, total, &sum);
    ck_assert(sum == 2 * 3 * WIDTH * (7 + POSITIONS));
}

/* PORT-2, PORT-4, PORT-14 */
START_TEST(a_launch_is_copied_and_runs_later)
{
    lks_error error;
    lks_port *port = open_cpu(3, _i ? "portable=1" : "poison=1");
    ASSERT_OK(run_rigs(port, 2, multiply_and_sum, NULL, &error));
    lks_port_close(port);
}
END_TEST

static lks_status open_and_use(void *context, lks_error *error)
{
    (void)context;
    lks_port *port = NULL;
    lks_status status = lks_port_open("cpu", NULL, &port, error);
    if (status == LKS_OK)
        status = use_every_call(port, error);
    lks_port_close(port);
    return status;
}

/* PORT-2 */
START_TEST(each_allocation_may_fail)
{
    fail_each_allocation(open_and_use, NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, settings_are_checked);
    tcase_add_test(tests, queries_need_no_device_and_a_device_needs_a_host);
    tcase_add_test(tests, memory_is_aligned_and_counted_by_kind);
    tcase_add_test(tests, operands_stay_inside_buffers_of_the_right_kind);
    tcase_add_loop_test(tests, a_launch_is_copied_and_runs_later, 0, 2);
    tcase_add_test(tests, each_allocation_may_fail);
}
