/* Finding a port, checking its table and opening it. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for dladdr */

#include "cpu_port.h"
#include "fail.h"
#include "partial.h"
#include "sizes.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef enum table_part { ALWAYS, LIFE, RUNTIME, KERNELS, COMMUNICATION, PARTS } table_part;

typedef struct table_entry {
    const char *name;
    table_part part;
    bool is_set;
} table_entry;

#define ENTRY(part, call) ((table_entry){#call, part, table->call != NULL})

/* PORT-39 */
static lks_status check_parts(const lks_port_table *table, lks_error *error)
{
    const table_entry entries[] = {ENTRY(ALWAYS, name),
                                   ENTRY(ALWAYS, supports),
                                   ENTRY(LIFE, open),
                                   ENTRY(LIFE, close),
                                   ENTRY(LIFE, device_open),
                                   ENTRY(LIFE, device_close),
                                   ENTRY(RUNTIME, device_abort),
                                   ENTRY(RUNTIME, allocate),
                                   ENTRY(RUNTIME, release),
                                   ENTRY(RUNTIME, stream_open),
                                   ENTRY(RUNTIME, event_open),
                                   ENTRY(RUNTIME, event_record),
                                   ENTRY(RUNTIME, stream_wait),
                                   ENTRY(RUNTIME, event_wait),
                                   ENTRY(RUNTIME, copy),
                                   ENTRY(RUNTIME, host_call),
                                   ENTRY(RUNTIME, annotate),
                                   ENTRY(KERNELS, scratch_bytes),
                                   ENTRY(KERNELS, launch),
                                   ENTRY(COMMUNICATION, communicator_open),
                                   ENTRY(COMMUNICATION, warm_up),
                                   ENTRY(COMMUNICATION, transfer),
                                   ENTRY(COMMUNICATION, collective)};
    bool needed[PARTS] = {[ALWAYS] = true};
    for (size_t i = 0; i < LKS_COUNT(entries); i++)
        needed[entries[i].part] |= entries[i].is_set;
    needed[LIFE] |= needed[RUNTIME];
    for (size_t i = 0; i < LKS_COUNT(entries); i++) {
        if (needed[entries[i].part] && !entries[i].is_set)
            return lks_fail(error, LKS_BAD_INPUT, "the port's table leaves `%s` unset",
                            entries[i].name);
    }
    return LKS_OK;
}

/* PORT-1 */
static lks_status read_table(const lks_port_table *table, lks_port_table *whole, lks_error *error)
{
    if (!table)
        return lks_fail(error, LKS_BAD_INPUT, "the port gives no table");
    if (table->size >= offsetof(lks_port_table, name) && table->version != LKS_PORT_VERSION)
        return lks_fail(error, LKS_BAD_INPUT,
                        "the port has interface version %u, but this Lockstep needs %d: rebuild it "
                        "against this lockstep/port.h",
                        table->version, LKS_PORT_VERSION);
    if (table->size < offsetof(lks_port_table, scratch_bytes) || table->size % sizeof(void *) != 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "the port's table has %zu bytes: set its `size` to sizeof(lks_port_table)",
                        table->size);
    *whole = (lks_port_table){0};
    memcpy(whole, table, table->size < sizeof *whole ? table->size : sizeof *whole);
    whole->size = LKS_RELEASED_TABLE_BYTES;
    return check_parts(whole, error);
}

lks_status lks_port_open_table(const lks_port_table *table, const lks_port_options *options,
                               lks_port **port, lks_error *error)
{
    lks_port_options given = {.size = sizeof given};
    lks_port_table whole;
    LKS_TRY(read_table(table, &whole, error));
    if (options)
        LKS_TRY(lks_sized_read(&given, sizeof given, options, "lks_port_options", error));
    if (!whole.allocate)
        return lks_hosted_open(&whole, &given, port, error);
    lks_port *made = calloc(1, sizeof *made);
    if (!made)
        return lks_fail_memory(error);
    made->table = whole;
    lks_table_decline_unset(&made->table);
    const lks_status status = whole.open(&given, &made->state, error);
    if (status == LKS_OK)
        *port = made;
    else
        free(made);
    return status;
}

static lks_status open_library(const char *path, const lks_port_options *options, lks_port **port,
                               lks_error *error)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return lks_fail(error, LKS_BAD_INPUT, "cannot load the port: %s", dlerror());
    const void *symbol = dlsym(library, LKS_PORT_SYMBOL);
    const lks_port_table *(*get_table)(void) = NULL;
    memcpy(&get_table, &symbol, sizeof get_table);
    lks_status status = LKS_BAD_INPUT;
    if (get_table)
        status = lks_port_open_table(get_table(), options, port, error);
    else
        lks_error_set(error, "not a port of this version: it does not export " LKS_PORT_SYMBOL);
    if (status == LKS_OK) {
        (*port)->library = library;
    } else {
        lks_error_prefix(error, "%s", path);
        (void)dlclose(library);
    }
    return status;
}

static bool is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

/* From the file that holds this code, it is in ports/ in a build, and once installed in
 * lockstep/ports/. */
static lks_status open_cuda(const lks_port_options *options, lks_port **port, lks_error *error)
{
    static const char anchor = 0;
    static const char *const places[] = {"ports/cuda.so", "lockstep/ports/cuda.so"};
    Dl_info self = {.dli_fname = ""};
    (void)dladdr(&anchor, &self);
    const char *slash = strrchr(self.dli_fname, '/');
    const int length = slash ? (int)(slash + 1 - self.dli_fname) : 0;
    for (size_t i = 0; i < LKS_COUNT(places); i++) {
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%.*s%s", length, self.dli_fname, places[i]);
        if (is_file(path))
            return open_library(path, options, port, error);
    }
    return lks_fail(
        error, LKS_BAD_INPUT,
        "this build has no CUDA port (%.*s has neither %s nor %s): use the port \"cpu\"", length,
        self.dli_fname, places[0], places[1]);
}

lks_status lks_port_open(const char *name, const lks_port_options *options, lks_port **port,
                         lks_error *error)
{
    if (strcmp(name, "cpu") == 0)
        return lks_port_open_table(lks_cpu_port(), options, port, error);
    if (strcmp(name, "cuda") == 0)
        return open_cuda(options, port, error);
    if (!is_file(name))
        return lks_fail(error, LKS_BAD_INPUT,
                        "there is no port \"%s\": give cpu, cuda or the path of a port's library",
                        name);
    /* Without a slash, dlopen would search the system's folders and not this one. */
    char path[PATH_MAX + 2];
    (void)snprintf(path, sizeof path, "%s%s", strchr(name, '/') ? "" : "./", name);
    return open_library(path, options, port, error);
}

void lks_port_close(lks_port *port)
{
    if (!port)
        return;
    port->table.close(port->state);
    if (port->library)
        (void)dlclose(port->library);
    free(port);
}

const lks_port_table *lks_port_functions(const lks_port *port)
{
    return &port->table;
}

uint64_t lks_port_features(const lks_port *port)
{
    return port->table.features(port->state);
}

lks_port_state *lks_port_instance(const lks_port *port)
{
    return port->state;
}
