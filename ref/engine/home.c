#include "home.h"

#include "sizes.h"

#include <errno.h>
#include <lockstep/operand.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

lks_status lks_offload_file_open(lks_offload_file *file, const char *directory, lks_error *error)
{
    lks_pool pool = {0};
    char *path = lks_pool_print(&pool, "%s/lockstep-offload-XXXXXX", directory);
    if (!path)
        return lks_fail_memory(error);
    (void)mkdir(directory, 0777); /* if this matters, the next call says why */
    file->directory = directory;
    file->descriptor = mkstemp(path);
    if (file->descriptor < 0)
        lks_error_errno(error, "cannot make a file in the offload folder %s", directory);
    else
        (void)unlink(path);
    lks_pool_free(&pool);
    return file->descriptor < 0 ? LKS_BAD_INPUT : LKS_OK;
}

void lks_offload_file_close(lks_offload_file *file)
{
    if (file->descriptor >= 0)
        (void)close(file->descriptor);
}

lks_status lks_home_open(lks_home *home, lks_driver *driver, lks_error *error)
{
    const uint64_t bytes = (uint64_t)home->count * lks_type_bytes(home->type);
    if (home->file) {
        home->file_offset = home->file->bytes;
        home->file->bytes += bytes;
    }
    if (home->file || bytes == 0)
        return LKS_OK;
    return lks_driver_allocate(driver, home->memory, home->kind, bytes, &home->buffer, error);
}

static bool is_in(const lks_home *home, lks_memory memory)
{
    return !home->file && home->memory == memory;
}

bool lks_home_on_device(const lks_home *home)
{
    return is_in(home, LKS_MEMORY_DEVICE);
}

static lks_ref own_range(lks_program *program, lks_home *home, int64_t first, int64_t count)
{
    if (home->serial != program->serial) {
        home->serial = program->serial;
        home->whole =
            lks_slot_new(program, home->memory, home->kind, home->type, home->count, home->name);
        if (home->whole.slot)
            *lks_slot_of(program, home->whole) = (lks_slot){
                .life = LKS_SLOT_LASTING, .memory = home->memory, .buffer = home->buffer};
    }
    return lks_ref_range(home->whole, first, count);
}

/* A move between locked staging, which is operand 0, and a file or pageable operand 1. */
typedef struct host_move {
    const lks_offload_file *file;
    uint64_t offset, bytes;
    bool stores;
} host_move;

static lks_status move_on_host(void *context, void *const *data, lks_error *error)
{
    const host_move *move = context;
    if (!move->file) {
        void *staging = data[0], *pageable = data[1];
        memcpy(move->stores ? pageable : staging, move->stores ? staging : pageable, move->bytes);
        return LKS_OK;
    }
    for (uint64_t done = 0; done < move->bytes;) {
        char *at = (char *)data[0] + done;
        const off_t offset = (off_t)(move->offset + done);
        errno = EIO; /* stands if the file ends early */
        const ssize_t moved = move->stores
                                  ? pwrite(move->file->descriptor, at, move->bytes - done, offset)
                                  : pread(move->file->descriptor, at, move->bytes - done, offset);
        if (moved <= 0 && errno != EINTR) {
            lks_error_errno(error, "cannot %s the offload folder %s",
                            move->stores ? "write to" : "read from", move->file->directory);
            return LKS_IO_ERROR;
        }
        done += moved > 0 ? (uint64_t)moved : 0;
    }
    return LKS_OK;
}

static void add_host_move(lks_program *program, lks_home *home, int64_t first, lks_ref staging,
                          bool stores)
{
    lks_ref own = own_range(program, home, first, staging.operand.shape[0]);
    const host_move move = {home->file, home->file_offset + own.operand.offset,
                            lks_operand_span_bytes(&own.operand), stores};
    if (home->file) {
        own.operand.type = LKS_NO_TYPE;
        program->must_finish = true;
    }
    const lks_ref refs[] = {lks_ref_with(staging, stores ? LKS_READ : LKS_WRITE),
                            lks_ref_with(own, stores ? LKS_WRITE : LKS_READ)};
    lks_program_host_call(program, LKS_ON_DISK, move_on_host, &move, sizeof move, refs, 2);
}

static void add_copy(lks_program *program, lks_ref from, lks_ref to)
{
    const bool uploads = lks_slot_of(program, from)->memory != LKS_MEMORY_DEVICE &&
                         lks_slot_of(program, to)->memory == LKS_MEMORY_DEVICE;
    lks_program_copy(program, uploads ? LKS_ON_UPLOAD : LKS_ON_DOWNLOAD, from, to);
}

/* Between the home and `other`, which is in device or locked memory. */
static void add_moves(lks_program *program, lks_home *home, int64_t first, lks_ref other,
                      bool stores)
{
    const int64_t count = other.operand.shape[0];
    const lks_ref own = own_range(program, home, first, count);
    if (other.slot == own.slot || program->fault.status != LKS_OK)
        return;
    if (is_in(home, LKS_MEMORY_DEVICE) || is_in(home, LKS_MEMORY_LOCKED)) {
        add_copy(program, stores ? other : own, stores ? own : other);
        return;
    }
    if (lks_slot_of(program, other)->memory == LKS_MEMORY_LOCKED) {
        add_host_move(program, home, first, other, stores);
        return;
    }
    for (int64_t done = 0; done < count && program->fault.status == LKS_OK;
         done += LKS_STAGING_ELEMENTS) {
        const int64_t piece = lks_min(count - done, LKS_STAGING_ELEMENTS);
        const lks_ref staging =
            lks_home_room(program, home, first + done, piece, LKS_MEMORY_LOCKED);
        if (stores)
            add_copy(program, lks_ref_range(other, done, piece), staging);
        add_host_move(program, home, first + done, staging, stores);
        if (!stores)
            add_copy(program, staging, lks_ref_range(other, done, piece));
    }
}

lks_ref lks_home_room(lks_program *program, lks_home *home, int64_t first, int64_t count,
                      lks_memory memory)
{
    if (is_in(home, memory))
        return own_range(program, home, first, count);
    const lks_memory_kind kind = home->kind == LKS_KIND_WEIGHTS ? LKS_KIND_GATHERED : home->kind;
    return lks_slot_new(program, memory, kind, home->type, count, home->name);
}

lks_ref lks_home_whole(lks_program *program, lks_home *home)
{
    return own_range(program, home, 0, home->count);
}

lks_ref lks_home_read(lks_program *program, lks_home *home, int64_t first, int64_t count,
                      lks_memory memory)
{
    const lks_ref room = lks_home_room(program, home, first, count, memory);
    add_moves(program, home, first, room, false);
    return room;
}

void lks_home_write(lks_program *program, lks_home *home, int64_t first, lks_ref values)
{
    add_moves(program, home, first, values, true);
}
