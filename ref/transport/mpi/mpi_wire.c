/* A wire on MPI, built as a module of its own. It has a communicator to itself, and a message is
 * one message. A few receives are always posted, and are taken in the order of their posting, which
 * keeps each sender's messages in order. */
#include "fail.h"
#include "pool.h"
#include "wire.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

/* Packets come in two sizes, so that a message to each of many ranks takes little memory. */
enum { INBOXES = 8, SHORT_BODY_BYTES = 1 << 12 };

typedef struct packet {
    struct packet *next_spare;
    lks_message_header head; /* the message starts here */
    uint64_t body[];
} packet;

typedef struct mpi_wire {
    lks_pool pool;
    bool started_mpi;
    MPI_Comm world;
    packet *inboxes[INBOXES];
    MPI_Request *receives;
    size_t next_inbox;
    bool lent; /* the inbox before that one, which is then not posted */
    /* The sends under way, in three lists of one length. */
    LKS_LIST(MPI_Request) sends;
    LKS_LIST(packet *) sent;
    LKS_LIST(int) completed;
    size_t *unsent; /* by peer */
    packet *spares[2];
} mpi_wire;

static lks_status checked(int code, const char *call, lks_error *error)
{
    if (code == MPI_SUCCESS)
        return LKS_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    (void)MPI_Error_string(code, text, &(int){0});
    return lks_fail(error, LKS_FAILED, "%s failed: %s", call, text);
}

#define TRY_MPI(call, ...) LKS_TRY(checked(call(__VA_ARGS__), #call, error))

static packet *new_packet(mpi_wire *self, bool is_long)
{
    packet *spare = self->spares[is_long];
    if (!spare)
        return lks_pool_take(&self->pool, 1,
                             sizeof *spare + (is_long ? LKS_BODY_BYTES : SHORT_BODY_BYTES));
    self->spares[is_long] = spare->next_spare;
    return spare;
}

/* The send is synchronous, so that a message that counts as sent needs no more calls of MPI. */
static lks_status send_message(void *context, const lks_message *message, lks_error *error)
{
    mpi_wire *self = context;
    packet *made = new_packet(self, message->head.length > SHORT_BODY_BYTES);
    MPI_Request none = MPI_REQUEST_NULL;
    /* NOLINTBEGIN(bugprone-sizeof-expression): the items are pointers */
    if (!made || !LKS_PUSH(&self->pool, &self->completed, &(int){0}) ||
        !LKS_PUSH(&self->pool, &self->sent, &made) || !LKS_PUSH(&self->pool, &self->sends, &none))
        return lks_fail_memory(error);
    /* NOLINTEND(bugprone-sizeof-expression) */
    made->head = message->head;
    if (message->head.length > 0)
        memcpy(made->body, message->body, message->head.length);
    self->unsent[message->head.peer]++;
    TRY_MPI(MPI_Issend, &made->head, (int)(sizeof made->head + made->head.length), MPI_BYTE,
            made->head.peer, 0, self->world, &self->sends.at[self->sends.count - 1]);
    return LKS_OK;
}

static lks_status reap_sends(mpi_wire *self, lks_error *error)
{
    int completed = 0;
    TRY_MPI(MPI_Testsome, (int)self->sends.count, self->sends.at, &completed, self->completed.at,
            MPI_STATUSES_IGNORE);
    size_t kept = 0;
    for (size_t i = 0; i < self->sends.count; i++) {
        packet *message = self->sent.at[i];
        if (self->sends.at[i] != MPI_REQUEST_NULL) {
            self->sends.at[kept] = self->sends.at[i];
            self->sent.at[kept++] = message;
            continue;
        }
        packet **spares = &self->spares[message->head.length > SHORT_BODY_BYTES];
        message->next_spare = *spares;
        *spares = message;
        self->unsent[message->head.peer]--;
    }
    self->sends.count = self->sent.count = self->completed.count = kept;
    return LKS_OK;
}

static lks_status post_inbox(mpi_wire *self, size_t inbox, lks_error *error)
{
    TRY_MPI(MPI_Irecv, &self->inboxes[inbox]->head,
            (int)sizeof(lks_message_header) + LKS_BODY_BYTES, MPI_BYTE, MPI_ANY_SOURCE, 0,
            self->world, &self->receives[inbox]);
    return LKS_OK;
}

static lks_status receive_message(void *context, lks_message *message, lks_error *error)
{
    mpi_wire *self = context;
    if (self->lent)
        LKS_TRY(post_inbox(self, (self->next_inbox + INBOXES - 1) % INBOXES, error));
    if (self->sends.count > 0)
        LKS_TRY(reap_sends(self, error));
    int arrived = 0;
    MPI_Status status;
    TRY_MPI(MPI_Test, &self->receives[self->next_inbox], &arrived, &status);
    self->lent = arrived;
    *message = (lks_message){0};
    if (arrived) {
        const packet *inbox = self->inboxes[self->next_inbox];
        *message = (lks_message){inbox->head, inbox->body};
        message->head.peer = status.MPI_SOURCE;
        self->next_inbox = (self->next_inbox + 1) % INBOXES;
    }
    return LKS_OK;
}

static size_t count_unsent(void *context, int32_t peer)
{
    const mpi_wire *self = context;
    return peer < 0 ? self->sends.count : self->unsent[peer];
}

/* MPI_Finalize waits for every process. Without it MPI may still write to the inboxes, so they are
 * left; a launcher takes such an exit for a failure, and ends the other processes. */
static void close_wire(void *context, bool together)
{
    mpi_wire *self = context;
    if (!together)
        return;
    for (size_t inbox = 0; inbox < INBOXES; inbox++) {
        if (self->receives[inbox] != MPI_REQUEST_NULL)
            (void)MPI_Cancel(&self->receives[inbox]);
    }
    (void)MPI_Waitall(INBOXES, self->receives, MPI_STATUSES_IGNORE);
    (void)MPI_Comm_free(&self->world);
    if (self->started_mpi)
        (void)MPI_Finalize();
    lks_pool_free(&self->pool);
    free(self);
}

/* ---- Opening ---- */

static lks_status start_mpi(bool *started, lks_error *error)
{
    int initialized = 0, finalized = 0, level = 0, is_main = 0;
    TRY_MPI(MPI_Finalized, &finalized);
    if (finalized)
        return lks_fail(error, LKS_BAD_INPUT,
                        "MPI has been finalized, and cannot start twice in one process: keep one "
                        "lks_mpi open for all runs");
    TRY_MPI(MPI_Initialized, &initialized);
    *started = !initialized;
    if (!initialized) {
        /* With more ranks than cores, Open MPI would give up the core at each poll, and wait for a
         * whole time slice to get it back. The progress thread sleeps instead. */
        (void)setenv("OMPI_MCA_mpi_yield_when_idle", "0", 0);
        TRY_MPI(MPI_Init_thread, NULL, NULL, MPI_THREAD_FUNNELED, &level);
    }
    TRY_MPI(MPI_Query_thread, &level);
    TRY_MPI(MPI_Is_thread_main, &is_main);
    if (level < MPI_THREAD_FUNNELED)
        return lks_fail(error, LKS_BAD_INPUT,
                        "MPI allows this process only one thread, and a rank needs more: start it "
                        "with MPI_Init_thread and at least MPI_THREAD_FUNNELED");
    if (!is_main && level < MPI_THREAD_SERIALIZED)
        return lks_fail(error, LKS_BAD_INPUT,
                        "only the thread that initialized MPI may use it: call from that thread, "
                        "or ask for MPI_THREAD_SERIALIZED");
    return LKS_OK;
}

static lks_status find_neighbours(mpi_wire *self, lks_wire *wire, lks_error *error)
{
    MPI_Comm machine = MPI_COMM_NULL;
    TRY_MPI(MPI_Comm_split_type, self->world, MPI_COMM_TYPE_SHARED, wire->rank, MPI_INFO_NULL,
            &machine);
    TRY_MPI(MPI_Comm_size, machine, &wire->neighbour_count);
    int32_t *neighbours = LKS_NEW(&self->pool, int32_t, (size_t)wire->neighbour_count);
    if (!neighbours)
        return lks_fail_memory(error);
    wire->neighbours = neighbours;
    TRY_MPI(MPI_Allgather, &wire->rank, 1, MPI_INT32_T, neighbours, 1, MPI_INT32_T, machine);
    TRY_MPI(MPI_Comm_free, &machine);
    return LKS_OK;
}

static lks_status join_world(mpi_wire *self, lks_wire *wire, lks_error *error)
{
    TRY_MPI(MPI_Comm_dup, MPI_COMM_WORLD, &self->world);
    TRY_MPI(MPI_Comm_set_errhandler, self->world, MPI_ERRORS_RETURN);
    TRY_MPI(MPI_Comm_rank, self->world, &wire->rank);
    TRY_MPI(MPI_Comm_size, self->world, &wire->ranks);
    LKS_TRY(find_neighbours(self, wire, error));
    self->unsent = LKS_NEW(&self->pool, size_t, (size_t)wire->ranks);
    self->receives = LKS_NEW(&self->pool, MPI_Request, INBOXES);
    for (size_t inbox = 0; inbox < INBOXES; inbox++) {
        self->inboxes[inbox] = new_packet(self, true);
        if (!self->unsent || !self->receives || !self->inboxes[inbox])
            return lks_fail_memory(error);
        LKS_TRY(post_inbox(self, inbox, error));
    }
    return LKS_OK;
}

/* If it fails once MPI has started, it ends as a wire does that is not closed together. */
lks_status lks_mpi_wire_v1(lks_wire *wire, lks_error *error)
{
    bool started = false;
    LKS_TRY(start_mpi(&started, error));
    mpi_wire *self = calloc(1, sizeof *self);
    if (!self)
        return lks_fail_memory(error);
    self->started_mpi = started;
    *wire = (lks_wire){.context = self,
                       .send = send_message,
                       .receive = receive_message,
                       .unsent = count_unsent,
                       .close = close_wire};
    return join_world(self, wire, error);
}
