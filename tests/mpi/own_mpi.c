/* A user of the library, on the public headers alone. With an argument it starts MPI itself, and
 * with "single" for one thread only. */
#include <lockstep/runtime.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { WORDS = 1 << 20 };

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static lks_status pass_round(const lks_host *host, void *context, lks_error *error)
{
    static int32_t out[WORDS], in[WORDS];
    const int32_t previous = (host->rank + host->ranks - 1) % host->ranks;
    for (int32_t i = 0; i < WORDS; i++)
        out[i] = i ^ host->rank;
    const lks_parcel parcels[] = {
        {.peer = (host->rank + 1) % host->ranks, .bytes = sizeof out, .from = out},
        {.peer = previous, .bytes = sizeof in, .to = in}};
    const lks_status status = host->exchange(host->context, parcels, 2, error);
    for (int32_t i = 0; i < WORDS; i++)
        *(int *)context += in[i] != (i ^ previous);
    *(int *)context += host->local_rank != host->rank || host->local_ranks != host->ranks;
    return status;
}

/* Gives the share of a core that the process uses while rank 1 keeps it waiting. Load can only
 * lower it. */
static lks_status wait_and_fail(const lks_host *host, void *context, lks_error *error)
{
    if (host->rank == 1) {
        nanosleep(&(struct timespec){.tv_nsec = 400L * 1000 * 1000}, NULL);
        (void)snprintf(error->message, sizeof error->message, "woke up cross");
        return LKS_IO_ERROR;
    }
    const double used = seconds(CLOCK_PROCESS_CPUTIME_ID), start = seconds(CLOCK_MONOTONIC);
    const lks_status status = host->all_gather(host->context, NULL, 0, NULL, error);
    const double waited = seconds(CLOCK_MONOTONIC) - start;
    *(double *)context = (seconds(CLOCK_PROCESS_CPUTIME_ID) - used) / (waited > 0.4 ? waited : 0.4);
    return status;
}

static void *open_elsewhere(void *error)
{
    lks_mpi *mpi = NULL;
    return lks_mpi_open(&mpi, error) == LKS_BAD_INPUT ? error : NULL;
}

static int use_lockstep(void)
{
    lks_mpi *mpi = NULL;
    lks_error error;
    if (lks_mpi_open(&mpi, &error) != LKS_OK)
        return printf("refused: %s\n", error.message), 0;
    int wrong = 0;
    double share = 0;
    wrong += lks_run_mpi(mpi, wait_and_fail, &share, &error) != LKS_IO_ERROR;
    printf("%d of %d heard \"%s\" and %s\n", lks_mpi_rank(mpi), lks_mpi_ranks(mpi), error.message,
           share < 0.25 ? "slept" : "spun");
    const bool passed = lks_run_mpi(mpi, pass_round, &wrong, &error) == LKS_OK;
    wrong += !passed || lks_mpi_is_broken(mpi);
    lks_mpi_close(mpi);
    return wrong;
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        const int wrong = use_lockstep();
        return wrong + use_lockstep() != 0;
    }
    int level = 0, all_wrong = 1;
    if (strcmp(argv[1], "single") == 0) {
        MPI_Init_thread(&argc, &argv, MPI_THREAD_SINGLE, &level);
        const int wrong = use_lockstep();
        MPI_Finalize();
        return wrong != 0;
    }
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    int wrong = use_lockstep();
    pthread_t other;
    lks_error error;
    void *refused = NULL;
    if (pthread_create(&other, NULL, open_elsewhere, &error) == 0)
        pthread_join(other, &refused);
    printf("on another thread: %s\n", refused ? error.message : "not refused");
    MPI_Allreduce(&wrong, &all_wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    return all_wrong != 0;
}
