#include "issued.h"

#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <stdio.h>

static struct {
    const lks_port_table *cpu;
    int32_t rank;
    lks_device *_Atomic device;
    lks_stream *streams[8];
    char stream_names[8][16];
    size_t stream_count, used;
    char text[1 << 20];
} watch;

static void note(const char *first, const char *second)
{
    watch.used += (size_t)snprintf(watch.text + watch.used, sizeof watch.text - watch.used,
                                   "%s %s\n", first, second);
    ck_assert_uint_lt(watch.used, sizeof watch.text);
}

static lks_status device_open(lks_port_state *port, const lks_host *host, lks_device **device,
                              lks_error *error)
{
    const lks_status status = watch.cpu->device_open(port, host, device, error);
    if (host->rank == watch.rank)
        watch.device = *device;
    return status;
}

static lks_status stream_open(lks_device *device, const char *name, lks_stream **stream,
                              lks_error *error)
{
    const lks_status status = watch.cpu->stream_open(device, name, stream, error);
    if (device == watch.device) {
        (void)snprintf(watch.stream_names[watch.stream_count], 16, "%s", name);
        watch.streams[watch.stream_count++] = *stream;
    }
    return status;
}

static lks_status annotate(lks_device *device, lks_stream *stream, const char *label,
                           lks_error *error)
{
    for (size_t i = 0; device == watch.device && label && i < watch.stream_count; i++) {
        if (watch.streams[i] == stream)
            note(watch.stream_names[i], label);
    }
    return watch.cpu->annotate(device, stream, label, error);
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *work,
                         lks_error *error)
{
    if (device == watch.device)
        note(lks_op_name(work->op), work->operands[0].name);
    return watch.cpu->launch(device, stream, work, error);
}

const char *issued_by(int32_t rank, trial plan, outcome *result)
{
    lks_error error;
    lks_port *cpu = NULL, *watched = NULL;
    ASSERT_OK(lks_port_open("cpu", NULL, &cpu, &error));
    watch.cpu = lks_port_functions(cpu);
    watch.rank = rank;
    watch.device = NULL;
    watch.stream_count = watch.used = 0;
    lks_port_table table = *watch.cpu;
    table.device_open = device_open;
    table.stream_open = stream_open;
    table.annotate = annotate;
    table.launch = launch;
    ASSERT_OK(lks_port_open_table(&table, NULL, &watched, &error));
    plan.port = watched;
    const outcome got = must_run(&plan);
    if (result)
        *result = got;
    lks_port_close(watched);
    lks_port_close(cpu);
    return watch.text;
}

void assert_before(const char *issued, const char *earlier, const char *later)
{
    const char *first = strstr(issued, earlier), *second = strstr(issued, later);
    ck_assert_msg(
        first && second && first < second, "\"%s\" (at %ld) is not before \"%s\" (at %ld)", earlier,
        first ? (long)(first - issued) : -1, later, second ? (long)(second - issued) : -1);
}

size_t occurrences(const char *issued, const char *text)
{
    size_t count = 0;
    for (const char *at = strstr(issued, text); at; at = strstr(at + 1, text))
        count++;
    return count;
}
