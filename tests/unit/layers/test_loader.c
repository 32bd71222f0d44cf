#include "cpu_port.h"
#include "port_rig.h"
#include "program.h"

#include <dlfcn.h>
#include <unistd.h>

/* PORT-1 */
START_TEST(a_library_loads_by_any_path)
{
    lks_error error;
    lks_port *port = NULL;
    ck_assert_int_eq(run_shell("cp '%s' 'my port.so'", PORT_LIBRARY).status, 0);
    ck_assert_int_eq(chdir(scratch_path("")), 0);
    const char *paths[] = {"my port.so", scratch_path("my port.so")};
    ASSERT_OK(lks_port_open(paths[_i], NULL, &port, &error));
    ck_assert_str_eq(lks_port_functions(port)->name, "cpu");
    ASSERT_OK(use_every_call(port, &error));
    lks_port_close(port);
}
END_TEST

/* PORT-1 */
START_TEST(what_is_not_a_port_is_named)
{
    lks_error error;
    lks_port *port = NULL;
    ASSERT_FAILS(lks_port_open("gpu", NULL, &port, &error), LKS_BAD_INPUT,
                 "no port \"gpu\": give cpu, cuda or the path");
    ASSERT_FAILS(lks_port_open(scratch_path(""), NULL, &port, &error), LKS_BAD_INPUT, "no port");
    ASSERT_FAILS(lks_port_open(scratch_text("notes.so", "text"), NULL, &port, &error),
                 LKS_BAD_INPUT, "notes.so");
    ASSERT_FAILS(lks_port_open(LOCKSTEP_LIBRARY, NULL, &port, &error), LKS_BAD_INPUT,
                 "does not export lks_port_v1");
    const lks_port_options options = {.size = sizeof options, .threads = -2};
    ASSERT_FAILS(lks_port_open(PORT_LIBRARY, &options, &port, &error), LKS_BAD_INPUT,
                 "cpu_library.so: -2 threads");
    ASSERT_FAILS(lks_port_open("cpu", &(lks_port_options){0}, &port, &error), LKS_BAD_INPUT,
                 "set its `size`");
    ASSERT_FAILS(lks_port_open("cuda", NULL, &port, &error), LKS_BAD_INPUT,
                 "this build has no CUDA port");
    ck_assert_ptr_null(port);
}
END_TEST

static void find_function(void *library, const char *name, void *function)
{
    const void *symbol = dlsym(library, name);
    ck_assert_ptr_nonnull(symbol);
    memcpy(function, &symbol, sizeof symbol);
}

START_TEST(cuda_is_found_beside_the_library)
{
    lks_error error;
    ck_assert_int_eq(run_shell("mkdir ports && cp '%s' ports/cuda.so && cp '%s' moved.so",
                               PORT_LIBRARY, LOCKSTEP_LIBRARY)
                         .status,
                     0);
    void *library = dlopen(scratch_path("moved.so"), RTLD_NOW);
    ck_assert_ptr_nonnull(library);
    lks_status (*open_port)(const char *, const lks_port_options *, lks_port **, lks_error *);
    find_function(library, "lks_port_open", &open_port);
    lks_port *port = NULL;
    ASSERT_OK(open_port("cuda", NULL, &port, &error));
    ck_assert_str_eq(lks_port_functions(port)->name, "cpu");
    lks_port_close(port);
    ck_assert_int_eq(dlclose(library), 0);
}
END_TEST

/* PORT-1 */
START_TEST(a_table_is_checked_before_it_is_called)
{
    lks_error error;
    lks_port *port = NULL;
    ASSERT_FAILS(lks_port_open_table(NULL, NULL, &port, &error), LKS_BAD_INPUT, "no table");
    struct {
        lks_port_table table;
        int later_field;
    } newer = {*lks_cpu_port(), 1};
    lks_port_table *table = &newer.table;
    table->version = 2;
    ASSERT_FAILS(lks_port_open_table(table, NULL, &port, &error), LKS_BAD_INPUT,
                 "version 2, but this Lockstep needs 1");
    table->size = 0;
    ASSERT_FAILS(lks_port_open_table(table, NULL, &port, &error), LKS_BAD_INPUT, "has 0 bytes");
    table->version = LKS_PORT_VERSION;
    table->size = offsetof(lks_port_table, collective);
    ASSERT_FAILS(lks_port_open_table(table, NULL, &port, &error), LKS_BAD_INPUT,
                 "`collective` unset");
    table->size++;
    ASSERT_FAILS(lks_port_open_table(table, NULL, &port, &error), LKS_BAD_INPUT, "set its `size`");
    table->size = sizeof newer;
    ASSERT_OK(lks_port_open_table(table, NULL, &port, &error));
    lks_port_close(port);
    table->warm_up = NULL;
    ASSERT_FAILS(lks_port_open_table(table, NULL, &port, &error), LKS_BAD_INPUT, "`warm_up` unset");
}
END_TEST

static uint64_t declare_tf32(const lks_port_state *port)
{
    (void)port;
    return LKS_FEATURE_TF32;
}

static uint64_t features_through_a_layer(const lks_port_table *table)
{
    lks_error error;
    lks_port *port = NULL, *layer = NULL;
    ASSERT_OK(lks_port_open_table(table, NULL, &port, &error));
    ASSERT_OK(lks_layer_validate(port, &layer, &error));
    const uint64_t features = lks_port_features(layer);
    ck_assert_uint_eq(lks_port_features(port), features);
    /* A copy that a program of release 0.1.0 makes of either ends here. */
    ck_assert_uint_eq(lks_port_functions(port)->size, offsetof(lks_port_table, features));
    ck_assert_uint_eq(lks_port_functions(layer)->size, offsetof(lks_port_table, features));
    lks_port_close(layer);
    lks_port_close(port);
    return features;
}

/* PORT-1, PORT-48 */
START_TEST(a_shorter_table_declares_no_features)
{
    const lks_port_table *cpu = lks_cpu_port();
    const lks_port_table without_runtime = {.size = sizeof *cpu,
                                            .version = LKS_PORT_VERSION,
                                            .name = "bare",
                                            .supports = cpu->supports};
    lks_port_table table = _i ? without_runtime : *cpu;
    table.features = declare_tf32;
    ck_assert_uint_eq(features_through_a_layer(&table), LKS_FEATURE_TF32);
    table.size = offsetof(lks_port_table, features);
    ck_assert_uint_eq(features_through_a_layer(&table), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_library_loads_by_any_path, 0, 2);
    tcase_add_test(tests, what_is_not_a_port_is_named);
    tcase_add_test(tests, cuda_is_found_beside_the_library);
    tcase_add_test(tests, a_table_is_checked_before_it_is_called);
    tcase_add_loop_test(tests, a_shorter_table_declares_no_features, 0, 2);
}
