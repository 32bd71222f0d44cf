/* The wire of sockets (PORT-55). Threads stand for its processes, so that sanitizers see it. */
#include "allocation.h"
#include "link.h"
#include "testing.h"

#include <pthread.h>
#include <stdlib.h>

enum { RANKS = 3, WORDS = 1 << 19 };

/* Every rank sends to every rank at once, and more than a socket holds. */
static lks_status all_to_all(const lks_host *host, void *context, lks_error *error)
{
    (void)context;
    int32_t *out = calloc((size_t)(RANKS + 1) * WORDS, sizeof *out), *in = out + WORDS;
    for (int32_t i = 0; i < WORDS; i++)
        out[i] = i ^ host->rank;
    lks_parcel parcels[2 * RANKS];
    for (int32_t peer = 0; peer < RANKS; peer++) {
        parcels[peer] = (lks_parcel){.peer = peer, .bytes = WORDS * sizeof *out, .from = out};
        parcels[RANKS + peer] = (lks_parcel){
            .peer = peer, .bytes = WORDS * sizeof *in, .to = in + (size_t)peer * WORDS};
    }
    const lks_status status = host->exchange(host->context, parcels, (size_t)2 * RANKS, error);
    int32_t wrong = 0;
    for (int32_t i = 0; i < RANKS * WORDS; i++)
        wrong += in[i] != ((i % WORDS) ^ (i / WORDS));
    free(out);
    ck_assert_int_eq(wrong, 0);
    ck_assert(host->local_rank == host->rank && host->local_ranks == RANKS);
    return status;
}

static void *run_process(void *mpi)
{
    lks_error error;
    ASSERT_OK(lks_run_mpi(mpi, all_to_all, NULL, &error));
    lks_mpi_close(mpi);
    return NULL;
}

START_TEST(ranks_exchange_more_than_their_sockets_hold)
{
    lks_error error;
    lks_sockets *sockets = NULL;
    pthread_t threads[RANKS];
    ASSERT_OK(lks_sockets_create(RANKS, &sockets, &error));
    for (int32_t rank = 0; rank < RANKS; rank++) {
        lks_mpi *mpi = NULL;
        ASSERT_OK(lks_mpi_open_sockets(sockets, rank, &mpi, &error));
        ck_assert_int_eq(pthread_create(&threads[rank], NULL, run_process, mpi), 0);
    }
    for (int32_t rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);
    lks_sockets_free(sockets);
}
END_TEST

/* Rank 1 never reads, so most of these wait, and closing drops them. */
static lks_status send_to_a_silent_rank(void *context, lks_error *error)
{
    static const char body[LKS_BODY_BYTES];
    const lks_message chunk = {{.kind = LKS_MESSAGE_CHUNK, .peer = 1, .length = sizeof body}, body};
    lks_sockets *sockets = NULL;
    lks_mpi *mpi = NULL;
    lks_status status = lks_sockets_create(2, &sockets, error);
    if (status == LKS_OK)
        status = lks_mpi_open_sockets(sockets, 0, &mpi, error);
    for (int i = 0; i < 24 && status == LKS_OK; i++)
        status = lks_link_send(&mpi->link, &chunk, error);
    if (status == LKS_OK)
        *(size_t *)context = mpi->link.wire.unsent(mpi->link.wire.context, 1);
    lks_mpi_close(mpi);
    lks_sockets_free(sockets);
    return status;
}

START_TEST(a_send_never_waits_and_each_allocation_may_fail)
{
    size_t unsent = 0;
    fail_each_allocation(send_to_a_silent_rank, &unsent);
    ck_assert(unsent > 0 && unsent < 24);
}
END_TEST

START_TEST(ranks_that_cannot_be_are_refused)
{
    lks_error error;
    lks_sockets *sockets = NULL;
    lks_mpi *mpi = NULL;
    ASSERT_FAILS(lks_sockets_create(0, &sockets, &error), LKS_BAD_INPUT, "1 to 256 ranks");
    ASSERT_OK(lks_sockets_create(2, &sockets, &error));
    ASSERT_FAILS(lks_mpi_open_sockets(sockets, 2, &mpi, &error), LKS_BAD_INPUT, "no rank 2");
    ASSERT_FAILS(lks_mpi_open_sockets(sockets, -1, &mpi, &error), LKS_BAD_INPUT, "no rank -1");
    lks_sockets_free(sockets);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, ranks_exchange_more_than_their_sockets_hold);
    tcase_add_test(tests, a_send_never_waits_and_each_allocation_may_fail);
    tcase_add_test(tests, ranks_that_cannot_be_are_refused);
}
