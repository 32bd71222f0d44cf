/* What layers share. A layer starts from a table that passes every call on to the inner port, with
 * its handles unchanged, and replaces the calls that it cares about. */
#ifndef LKS_LAYERS_LAYER_H
#define LKS_LAYERS_LAYER_H

#include <lockstep/runtime.h>

/* The `size` of an open port's table. A program built on release 0.1.0 may copy that table, change
 * it and open the copy, which must not claim more bytes than it has. */
#define LKS_RELEASED_TABLE_BYTES offsetof(lks_port_table, features)

struct lks_port {
    lks_port_table table;
    lks_port_state *state;
    void *library; /* from dlopen, or NULL */
    bool hosted;   /* at the bottom of its layers is a port that runs on the reference's runtime */
};

/* A layer's state starts with this. */
typedef struct lks_layer {
    const lks_port *inner;
} lks_layer;

/* A layer's device starts with this. */
typedef struct lks_layer_device {
    const lks_port_table *calls;
    lks_device *device;
} lks_layer_device;

/* Makes a port that only forwards, with `state_bytes` of zeroed state which its `close` frees. The
 * caller then sets `device_open`, and changes the rest of `(*port)->table` as it likes. */
lks_status lks_layer_open(const lks_port *inner, size_t state_bytes, lks_port **port,
                          lks_error *error);

/* Opens the inner device, under a zeroed device of `bytes` which `lks_layer_device_close` frees. */
lks_status lks_layer_device_open(const lks_port_state *layer, const lks_host *host, size_t bytes,
                                 lks_device **device, lks_error *error);
void lks_layer_device_close(lks_device *device);

/* Calls the inner port's function `call`, on the device beneath a layer's. */
#define LKS_INNER(layer_device, call, ...)                                                         \
    (((const lks_layer_device *)(layer_device))                                                    \
         ->calls->call(((const lks_layer_device *)(layer_device))->device, __VA_ARGS__))

#endif
