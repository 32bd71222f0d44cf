/* PORT-48. Each port that this project ships declines what it does not know. */
#include "testing.h"

#include <dlfcn.h>
#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <lockstep/runtime.h>

static const char *const libraries[] = {EXAMPLE_LIBRARY, SAMPLE_LIBRARY, CPU_LIBRARY};

/* The table itself, with no loader or layer to decline in its place. */
static const lks_port_table *open_table(const char *path, lks_port_state **state)
{
    void *library = dlopen(path, RTLD_NOW);
    ck_assert_msg(library, "%s", dlerror());
    const lks_port_table *(*entry)(void);
    *(void **)&entry = dlsym(library, LKS_PORT_SYMBOL);
    const lks_port_table *table = entry();
    lks_error error;
    *state = NULL;
    if (table->open)
        ASSERT_OK(
            table->open(&(lks_port_options){.size = sizeof(lks_port_options)}, state, &error));
    return table;
}

START_TEST(an_unknown_launch_is_declined_and_a_malformed_one_refused)
{
    lks_port_state *state;
    const lks_port_table *table = open_table(libraries[_i], &state);
    const lks_operand in = lks_operand_dense(LKS_F32, LKS_READ, (int64_t[]){5}, 1);
    lks_operand operands[] = {in, in, lks_operand_dense(LKS_F32, LKS_WRITE, in.shape, 1)};
    lks_launch launch = {sizeof launch, LKS_OP_SWIGLU, .operands = operands, .operand_count = 3};
    uint64_t bytes;
    lks_error error;
    ASSERT_OK(table->scratch_bytes(state, &launch, &bytes, &error));
    operands[1].shape[0] = 4;
    ASSERT_FAILS(table->scratch_bytes(state, &launch, &bytes, &error), LKS_BAD_INPUT,
                 "up: has shape [4], not [5]");
    launch.profile = (lks_profile)2;
    ASSERT_FAILS(table->scratch_bytes(state, &launch, &bytes, &error), LKS_UNSUPPORTED,
                 "profile 2 is unknown");
    ck_assert(!table->supports(state, launch.profile, LKS_F32));
    launch.op = (lks_op)LKS_OP_END;
    ASSERT_FAILS(table->scratch_bytes(state, &launch, &bytes, &error), LKS_UNSUPPORTED,
                 "is unknown");
    if (table->close)
        table->close(state);
}
END_TEST

static lks_status try_unknown_kinds(const lks_host *host, void *path, lks_error *cause)
{
    lks_error error;
    lks_port_state *state;
    const lks_port_table *table = open_table(path, &state);
    lks_device *device;
    lks_stream *stream;
    lks_communicator *communicator;
    lks_operand x = lks_operand_dense(LKS_F32, LKS_READ, (int64_t[]){4}, 1);
    ASSERT_OK(table->device_open(state, host, &device, &error));
    ASSERT_FAILS(table->allocate(device, (lks_memory)3, 16, &x.buffer, &error), LKS_BAD_INPUT,
                 "3 is not a kind of memory");
    ASSERT_OK(table->allocate(device, LKS_MEMORY_DEVICE, 16, &x.buffer, &error));
    ASSERT_OK(table->stream_open(device, "stream", &stream, &error));
    ASSERT_OK(table->communicator_open(device, &host->rank, 1, &communicator, &error));
    ASSERT_FAILS(table->collective(device, stream, communicator, (lks_collective)4, &x, &x, &error),
                 LKS_BAD_INPUT, "4 is not a collective");
    table->device_close(device);
    table->close(state);
    (void)cause;
    return LKS_OK;
}

START_TEST(an_unknown_kind_of_memory_or_of_collective_is_refused)
{
    lks_error error;
    ASSERT_OK(lks_run_threads(1, try_unknown_kinds, (void *)libraries[_i], &error));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, an_unknown_launch_is_declined_and_a_malformed_one_refused, 0, 3);
    /* The example has no runtime. */
    tcase_add_loop_test(tests, an_unknown_kind_of_memory_or_of_collective_is_refused, 1, 3);
}
