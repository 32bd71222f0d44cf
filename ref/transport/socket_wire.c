/* A wire between the processes of one machine (PORT-55). Each rank has a pair of sockets that keep
 * the boundaries of messages: it reads from one, and every rank writes to the other. */
#include "fail.h"
#include "link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

/* Two descriptors a rank stay well within the usual limit of 1,024. */
enum { MOST_RANKS = 256, READ_END = 0, WRITE_END = 1 };

struct lks_sockets {
    int32_t ranks;
    int32_t all_ranks[MOST_RANKS]; /* 0, 1, 2...: every rank is every rank's neighbour */
    int pairs[MOST_RANKS][2];
};

typedef struct packet {
    struct packet *next;
    lks_message_header head; /* what is sent starts here, and names the sender */
    uint64_t body[];
} packet;

/* What a peer's socket has had no room for, oldest first. */
typedef struct backlog {
    packet *first, *last;
    size_t count;
} backlog;

typedef struct socket_wire {
    const lks_sockets *sockets;
    int32_t rank;
    size_t unsent;
    backlog backlogs[MOST_RANKS];
    lks_message_header received;
    uint64_t body[LKS_BODY_BYTES / sizeof(uint64_t)];
} socket_wire;

/* ---- The sockets ---- */

lks_status lks_sockets_create(int32_t ranks, lks_sockets **sockets, lks_error *error)
{
    *sockets = NULL;
    if (ranks < 1 || ranks > MOST_RANKS)
        return lks_fail(error, LKS_BAD_INPUT,
                        "one machine runs 1 to %d ranks as processes, not %d: use threads or MPI",
                        MOST_RANKS, ranks);
    lks_sockets *made = calloc(1, sizeof *made);
    if (!made)
        return lks_fail_memory(error);
    for (; made->ranks < ranks; made->ranks++) {
        int *pair = made->pairs[made->ranks];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
            lks_error_errno(error, "cannot make the sockets of %d processes", ranks);
            lks_sockets_free(made);
            return LKS_IO_ERROR;
        }
        /* Room for several messages, as far as the system allows. */
        const int room = 8 * LKS_BODY_BYTES;
        (void)setsockopt(pair[WRITE_END], SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
        made->all_ranks[made->ranks] = made->ranks;
    }
    *sockets = made;
    return LKS_OK;
}

void lks_sockets_free(lks_sockets *sockets)
{
    for (int32_t rank = 0; sockets && rank < sockets->ranks; rank++) {
        (void)close(sockets->pairs[rank][READ_END]);
        (void)close(sockets->pairs[rank][WRITE_END]);
    }
    free(sockets);
}

/* ---- The wire ---- */

static lks_status fail_unless_busy(const char *action, int32_t rank, lks_error *error)
{
    if (errno == EAGAIN)
        return LKS_OK;
    lks_error_errno(error, "cannot %s the socket of rank %d", action, rank);
    return LKS_FAILED;
}

static void drop_oldest(socket_wire *self, backlog *waiting)
{
    packet *oldest = waiting->first;
    waiting->first = oldest->next;
    waiting->count--;
    self->unsent--;
    free(oldest);
}

static lks_status flush(socket_wire *self, int32_t peer, lks_error *error)
{
    backlog *waiting = &self->backlogs[peer];
    while (waiting->first) {
        const lks_message_header *head = &waiting->first->head;
        if (send(self->sockets->pairs[peer][WRITE_END], head, sizeof *head + head->length,
                 MSG_NOSIGNAL) < 0)
            return fail_unless_busy("write to", peer, error);
        drop_oldest(self, waiting);
    }
    return LKS_OK;
}

static lks_status send_message(void *context, const lks_message *message, lks_error *error)
{
    socket_wire *self = context;
    packet *made = malloc(sizeof *made + message->head.length);
    if (!made)
        return lks_fail_memory(error);
    *made = (packet){.head = message->head};
    made->head.peer = self->rank;
    if (message->head.length > 0)
        memcpy(made->body, message->body, message->head.length);
    backlog *waiting = &self->backlogs[message->head.peer];
    if (waiting->first)
        waiting->last->next = made;
    else
        waiting->first = made;
    waiting->last = made;
    waiting->count++;
    self->unsent++;
    return flush(self, message->head.peer, error);
}

static lks_status receive_message(void *context, lks_message *message, lks_error *error)
{
    socket_wire *self = context;
    *message = (lks_message){0};
    for (int32_t peer = 0; self->unsent > 0 && peer < self->sockets->ranks; peer++)
        LKS_TRY(flush(self, peer, error));
    struct iovec parts[] = {{&self->received, sizeof self->received},
                            {self->body, sizeof self->body}};
    if (readv(self->sockets->pairs[self->rank][READ_END], parts, 2) < 0)
        return fail_unless_busy("read from", self->rank, error);
    *message = (lks_message){self->received, self->body};
    return LKS_OK;
}

static size_t count_unsent(void *context, int32_t peer)
{
    const socket_wire *self = context;
    return peer < 0 ? self->unsent : self->backlogs[peer].count;
}

/* What a socket has taken outlasts its sender, so there is never a process to wait for. */
static void close_wire(void *context, bool together)
{
    (void)together;
    socket_wire *self = context;
    for (int32_t peer = 0; peer < self->sockets->ranks; peer++) {
        while (self->backlogs[peer].first)
            drop_oldest(self, &self->backlogs[peer]);
    }
    free(self);
}

lks_status lks_mpi_open_sockets(const lks_sockets *sockets, int32_t rank, lks_mpi **mpi,
                                lks_error *error)
{
    *mpi = NULL;
    if (rank < 0 || rank >= sockets->ranks)
        return lks_fail(error, LKS_BAD_INPUT, "there is no rank %d among the sockets' %d", rank,
                        sockets->ranks);
    socket_wire *self = calloc(1, sizeof *self);
    *mpi = self ? calloc(1, sizeof **mpi) : NULL;
    if (!*mpi) {
        free(self);
        return lks_fail_memory(error);
    }
    self->sockets = sockets;
    self->rank = rank;
    (*mpi)->link.wire = (lks_wire){.context = self,
                                   .rank = rank,
                                   .ranks = sockets->ranks,
                                   .neighbours = sockets->all_ranks,
                                   .neighbour_count = sockets->ranks,
                                   .send = send_message,
                                   .receive = receive_message,
                                   .unsent = count_unsent,
                                   .close = close_wire};
    return LKS_OK;
}
