#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for MAP_ANONYMOUS */

#include "launcher.h"

#include "flags.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* In memory that the ranks share with the launcher. */
typedef struct rank_process {
    _Atomic pid_t id;       /* 0 unless it runs */
    atomic_bool has_agreed; /* it ended the job with the others, so they end by themselves */
} rank_process;

/* A handler can reach nothing but globals. */
static rank_process *processes;
static atomic_int process_count;

static void signal_all(int number)
{
    const int interrupted = errno;
    for (int rank = 0; rank < process_count; rank++) {
        const pid_t id = processes[rank].id;
        if (id > 0)
            (void)kill(id, number);
    }
    errno = interrupted;
}

/* NCCL lets processes share a GPU only if it takes them for different hosts. */
static void name_host_for_nccl(int32_t rank)
{
    const char *pattern = getenv("NCCL_HOSTID");
    const char *mark = pattern ? strstr(pattern, "%r") : NULL;
    if (!mark)
        return;
    char name[256];
    (void)snprintf(name, sizeof name, "%.*s%d%s", (int)(mark - pattern), pattern, rank, mark + 2);
    (void)setenv("NCCL_HOSTID", name, 1);
}

static int run_rank(pid_t launcher, const lks_sockets *sockets, int32_t rank,
                    lks_process_function function, void *context)
{
    /* No rank outlives the launcher, which may have died before this request. */
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        return LKS_EXIT_FAILED;
    name_host_for_nccl(rank);
    lks_mpi *mpi = NULL;
    lks_error error;
    if (lks_mpi_open_sockets(sockets, rank, &mpi, &error) != LKS_OK)
        return lks_complain(LKS_EXIT_FAILED, "rank %d: %s", rank, error.message);
    const int exit_status = function(mpi, context);
    processes[rank].has_agreed = !lks_mpi_is_broken(mpi);
    lks_mpi_close(mpi);
    return exit_status;
}

/* Waits for any rank to end, and returns it. */
static int32_t reap(int *how)
{
    for (;;) {
        const pid_t ended = wait(how);
        for (int32_t rank = 0; ended > 0 && rank < process_count; rank++) {
            if (processes[rank].id == ended) {
                processes[rank].id = 0;
                return rank;
            }
        }
    }
}

/* The status of a job that has lost this rank. */
static int report_loss(int32_t rank, int how)
{
    if (WIFSIGNALED(how))
        return lks_complain(128 + WTERMSIG(how), "rank %d was ended by signal %d (%s)", rank,
                            WTERMSIG(how), strsignal(WTERMSIG(how)));
    const int status = WEXITSTATUS(how);
    return lks_complain(status == LKS_EXIT_OK ? LKS_EXIT_FAILED : status,
                        "rank %d left the job with status %d", rank, status);
}

/* `exit_status` is not 0 if the job is lost already. */
static int supervise(int exit_status)
{
    /* No SA_RESTART: ThreadSanitizer puts a handler off until the call that waits has returned. */
    const struct sigaction forward = {.sa_handler = signal_all};
    (void)sigaction(SIGINT, &forward, NULL);
    (void)sigaction(SIGTERM, &forward, NULL);
    (void)sigaction(SIGUSR1, &forward, NULL);
    bool lost = exit_status != LKS_EXIT_OK;
    for (int left = process_count; left > 0; left--) {
        if (lost)
            signal_all(SIGKILL);
        int how = 0;
        const int32_t rank = reap(&how);
        if (lost)
            continue;
        lost = WIFSIGNALED(how) || !processes[rank].has_agreed;
        if (lost)
            exit_status = report_loss(rank, how);
        else if (exit_status == LKS_EXIT_OK)
            exit_status = WEXITSTATUS(how);
    }
    return exit_status;
}

static int fork_ranks(const lks_sockets *sockets, int32_t ranks, lks_process_function function,
                      void *context)
{
    const pid_t launcher = getpid();
    /* Whoever started the program may have ignored it, and then no status could be had. */
    (void)signal(SIGCHLD, SIG_DFL);
    (void)fflush(NULL);
    for (int32_t rank = 0; rank < ranks; rank++) {
        const pid_t id = fork();
        if (id == 0)
            return run_rank(launcher, sockets, rank, function, context);
        if (id < 0)
            return supervise(
                lks_complain(LKS_EXIT_FAILED, "cannot start rank %d: %s", rank, strerror(errno)));
        processes[rank].id = id;
        process_count++;
    }
    return supervise(LKS_EXIT_OK);
}

int lks_launch_processes(int32_t ranks, lks_process_function function, void *context)
{
    lks_sockets *sockets = NULL;
    lks_error error;
    const lks_status status = lks_sockets_create(ranks, &sockets, &error);
    if (status != LKS_OK)
        return lks_complain(status == LKS_BAD_INPUT ? LKS_EXIT_BAD_INPUT : LKS_EXIT_FAILED, "%s",
                            error.message);
    /* It stays mapped, since a signal may come at any time. */
    processes = mmap(NULL, (size_t)ranks * sizeof *processes, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const int exit_status = processes == MAP_FAILED
                                ? lks_complain(LKS_EXIT_FAILED, "out of host memory")
                                : fork_ranks(sockets, ranks, function, context);
    lks_sockets_free(sockets);
    return exit_status;
}
