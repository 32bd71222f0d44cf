/* A home is where lasting values live: on the device, in host memory or in a file. Reading and
 * writing one adds the copies that this takes to a program, or none if it is already there. */
#ifndef LKS_ENGINE_HOME_H
#define LKS_ENGINE_HOME_H

#include "driver.h"

/* The most elements that pass through host staging at a time. */
enum { LKS_STAGING_ELEMENTS = 1 << 20 };

/* One rank's offload file. It has no name, so nobody else can have left or can find it (OFF-7). */
typedef struct lks_offload_file {
    int descriptor; /* -1 if there is none, as in a plan */
    const char *directory;
    uint64_t bytes;
} lks_offload_file;

lks_status lks_offload_file_open(lks_offload_file *file, const char *directory, lks_error *error);
void lks_offload_file_close(lks_offload_file *file);

typedef struct lks_home {
    const char *name;
    lks_type type;
    int64_t count;
    lks_memory_kind kind;
    lks_memory memory;
    lks_offload_file *file; /* if set, the home is there and `memory` means nothing */
    /* Set by lks_home_open. */
    lks_buffer *buffer;
    uint64_t file_offset;
    /* Its slot in the program with this serial. */
    uint64_t serial;
    lks_ref whole;
} lks_home;

lks_status lks_home_open(lks_home *home, lks_driver *driver, lks_error *error);
bool lks_home_on_device(const lks_home *home);

/* Room for elements [first, first + count) in device or locked memory: the home itself, if it is
 * there. Fetched weights count as gathered. */
lks_ref lks_home_room(lks_program *program, lks_home *home, int64_t first, int64_t count,
                      lks_memory memory);
/* All of a home that is on the device. */
lks_ref lks_home_whole(lks_program *program, lks_home *home);
/* Room as above, holding the elements. */
lks_ref lks_home_read(lks_program *program, lks_home *home, int64_t first, int64_t count,
                      lks_memory memory);
/* Stores `values` from element `first` on, unless they are the home itself. */
void lks_home_write(lks_program *program, lks_home *home, int64_t first, lks_ref values);

#endif
