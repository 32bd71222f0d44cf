#include "simulated.h"

#include <dlfcn.h>
#include <lockstep/operations.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *gpu_port_path(void)
{
    const char *real = getenv("LKS_GPU_PORT");
    return real ? real : SIMULATED_PORT;
}

static char log_text[4096];

static void keep_message(void *context, lks_log_level level, const char *message)
{
    (void)context, (void)level;
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    const size_t used = strlen(log_text);
    (void)snprintf(log_text + used, sizeof log_text - used, "%s\n", message);
    pthread_mutex_unlock(&mutex);
}

bool gpu_has(lks_op op)
{
    lks_port *port = open_gpu(NULL);
    const uint64_t lacking = lks_operation_of(op)->feature & ~lks_port_features(port);
    lks_port_close(port);
    return lacking == 0;
}

const char *gpu_log(void)
{
    return log_text;
}

lks_port *open_gpu(const char *setting)
{
    lks_error error;
    lks_port *port = NULL;
    const lks_port_options options = {.size = sizeof options,
                                      .settings = &setting,
                                      .setting_count = setting != NULL,
                                      .log = {.write = keep_message}};
    ASSERT_OK(lks_port_open(gpu_port_path(), &options, &port, &error));
    return port;
}

static void find_control(const char *name, void *function)
{
    void *library = dlopen(SIMULATED_PORT, RTLD_NOW);
    ck_assert_ptr_nonnull(library);
    const void *symbol = dlsym(library, name);
    ck_assert_ptr_nonnull(symbol);
    memcpy(function, &symbol, sizeof symbol);
}

void simulate(const char *format, ...)
{
    char settings[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(settings, sizeof settings, format, arguments);
    va_end(arguments);
    bool (*configure)(const char *) = NULL;
    find_control("cudasim_configure", &configure);
    ck_assert_msg(configure(settings), "the simulator refuses %s", settings);
}

int64_t simulated_count(const char *counter)
{
    int64_t (*count)(const char *) = NULL;
    find_control("cudasim_count", &count);
    return count(counter);
}

lks_status try_on_gpus(int32_t ranks, const char *setting, void (*body)(rig *), lks_error *error)
{
    lks_port *port = open_gpu(setting);
    const lks_status status = run_rigs(port, ranks, body, NULL, error);
    lks_port_close(port);
    ck_assert_int_eq(simulated_count("live"), 0);
    return status;
}

void run_on_gpus(int32_t ranks, const char *setting, void (*body)(rig *))
{
    lks_error error;
    ASSERT_OK(try_on_gpus(ranks, setting, body, &error));
}

typedef struct apart {
    const lks_port *const *ports;
    void (*body)(rig *);
    void *context;
} apart;

static lks_status run_own_port(const lks_host *host, void *context, lks_error *unused)
{
    (void)unused;
    lks_error error;
    const apart *test = context;
    rig on = {.port = test->ports[host->rank], .host = host, .context = test->context};
    const lks_port_table *calls = lks_port_functions(on.port);
    ASSERT_OK(calls->device_open(lks_port_instance(on.port), host, &on.device, &error));
    ASSERT_OK(ON(&on, stream_open, "compute", &on.compute));
    ASSERT_OK(ON(&on, stream_open, "upload", &on.upload));
    ASSERT_OK(ON(&on, event_open, &on.event));
    test->body(&on);
    calls->device_close(on.device);
    return LKS_OK;
}

lks_status run_apart(const lks_port *const *ports, void (*body)(rig *), void *context,
                     lks_error *error)
{
    simulate("processes=%s", ports[0] == ports[1] ? "one" : "per-device");
    return lks_run_threads(2, run_own_port, &(apart){ports, body, context}, error);
}

void run_as_processes(const char *setting, void (*body)(rig *))
{
    lks_error error;
    lks_port *ports[] = {open_gpu(setting), open_gpu(setting)};
    ASSERT_OK(run_apart((const lks_port *[]){ports[0], ports[1]}, body, NULL, &error));
    lks_port_close(ports[0]);
    lks_port_close(ports[1]);
    ck_assert_int_eq(simulated_count("live"), 0);
}
