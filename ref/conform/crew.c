/* The processes meet before each run of ranks and after each case. One that fails on its way to a
 * run comes to that meeting with its answer, so the others never wait for it in vain. */
#include "crew.h"

#include "link.h"
#include "sha256.h"

#include <stdlib.h>
#include <string.h>

typedef struct lks_crew_word {
    bool ready; /* to run its rank; otherwise it has an answer */
    lks_answer answer;
    char selection[LKS_SHA256_CHARS]; /* at the first meeting */
} word;

typedef struct meeting {
    const word *mine;
    word *all;
} meeting;

static lks_status gather_words(const lks_host *host, void *context, lks_error *error)
{
    const meeting *held = context;
    if (!held->all)
        return lks_fail_memory(error);
    return host->all_gather(host->context, held->mine, sizeof *held->mine, held->all, error);
}

static lks_status meet(lks_crew *crew, const word *mine, lks_error *error)
{
    if (crew->fault.status == LKS_OK)
        crew->fault.status =
            lks_run_mpi(crew->mpi, gather_words, &(meeting){mine, crew->words}, &crew->fault.error);
    return lks_fault_report(&crew->fault, error);
}

/* ---- Starting ---- */

/* Of all that decides which cases run. */
static lks_status digest_selection(const lks_suite *suite, char *digest, lks_error *error)
{
    const lks_conform_options *options = &suite->options;
    const int32_t settings[] = {options->without_exact, options->without_fast, options->max_ranks,
                                options->stop_at_first_failure};
    lks_sha256 *hash = NULL;
    LKS_TRY(lks_sha256_begin(&hash, error));
    lks_sha256_add(hash, settings, sizeof settings);
    for (size_t i = 0; i < suite->cases.count; i++) {
        const lks_case *what = &suite->cases.at[i];
        lks_sha256_add(hash, what->name, strlen(what->name) + 1);
        lks_sha256_add(hash, what->digest, strlen(what->digest) + 1);
    }
    lks_sha256_end(hash, digest);
    return LKS_OK;
}

lks_status lks_crew_start(lks_crew *crew, const lks_suite *suite, lks_status loaded,
                          lks_error *error)
{
    const int32_t count = lks_mpi_ranks(crew->mpi);
    word mine = {.answer.status = loaded};
    if (loaded == LKS_OK)
        mine.answer.status = digest_selection(suite, mine.selection, &mine.answer.cause);
    else
        mine.answer.cause = *error;
    crew->words = calloc((size_t)count, sizeof *crew->words);
    LKS_TRY(meet(crew, &mine, error));
    for (int32_t rank = 0; rank < count; rank++) {
        const word *said = &crew->words[rank];
        if (said->answer.status != LKS_OK)
            return lks_fail(error, said->answer.status, "rank %d: %s", rank,
                            said->answer.cause.message);
        if (strcmp(said->selection, crew->words->selection) != 0)
            return lks_fail(error, LKS_BAD_INPUT,
                            "rank %d would run other cases than rank 0: give all the same flags "
                            "and the same fixtures",
                            rank);
    }
    return LKS_OK;
}

void lks_crew_free(lks_crew *crew)
{
    free(crew->words);
}

/* ---- Answers ---- */

bool lks_crew_leads(const lks_crew *crew)
{
    return !crew || lks_mpi_rank(crew->mpi) == 0;
}

bool lks_crew_takes_part(const lks_crew *crew, const lks_case *what)
{
    return lks_crew_leads(crew) ||
           (!what->kind->gives_document && lks_mpi_rank(crew->mpi) < what->ranks);
}

static int gravity(const lks_answer *answer)
{
    static const int of_verdict[LKS_VERDICTS] = {
        [LKS_FELL_BACK] = 1, [LKS_SKIPPED] = 2, [LKS_WRONG] = 3};
    return answer->status != LKS_OK ? 4 : of_verdict[answer->verdict];
}

/* Only the answer to an opening names a port. */
static lks_status check_ports(const lks_crew *crew, lks_error *error)
{
    const lks_answer *first = &crew->words->answer;
    for (int32_t rank = 1; rank < lks_mpi_ranks(crew->mpi); rank++) {
        const lks_answer *other = &crew->words[rank].answer;
        if (strcmp(other->port, first->port) != 0 ||
            memcmp(other->supports, first->supports, sizeof first->supports) != 0)
            return lks_fail(error, LKS_BAD_INPUT,
                            "the port of rank %d (%s) has another name or other profiles than that "
                            "of rank 0 (%s)",
                            rank, other->port, first->port);
    }
    return LKS_OK;
}

lks_status lks_crew_agree(lks_crew *crew, lks_answer *answer, lks_error *error)
{
    if (!crew)
        return LKS_OK;
    int32_t gravest = 0;
    for (bool any_ready = true; any_ready;) {
        LKS_TRY(meet(crew, &(word){.answer = *answer}, error));
        any_ready = false;
        gravest = 0;
        for (int32_t rank = 0; rank < lks_mpi_ranks(crew->mpi); rank++) {
            any_ready |= crew->words[rank].ready;
            if (gravity(&crew->words[rank].answer) > gravity(&crew->words[gravest].answer))
                gravest = rank;
        }
    }
    *answer = crew->words[gravest].answer;
    if (gravest > 0)
        lks_error_prefix(&answer->cause, "on rank %d", gravest);
    return answer->status == LKS_OK ? check_ports(crew, error) : LKS_OK;
}

/* ---- Running ranks ---- */

typedef struct part {
    lks_rank_function function;
    void *context;
    const lks_arrays *scattered;
} part;

static void merge_bits(void *to, const void *from, uint64_t bytes)
{
    for (uint64_t i = 0; i < bytes; i++)
        ((unsigned char *)to)[i] |= ((const unsigned char *)from)[i];
}

static lks_status bring_to_rank_0(const lks_host *host, const lks_array *array, lks_error *error)
{
    const uint64_t bytes = lks_array_bytes(array);
    if (bytes == 0)
        return LKS_OK;
    if (host->rank > 0)
        return host->exchange(host->context, &(lks_parcel){.bytes = bytes, .from = array->data}, 1,
                              error);
    lks_parcel receive = {.bytes = bytes, .to = array->data, .combine = merge_bits};
    for (receive.peer = 1; receive.peer < host->ranks; receive.peer++)
        LKS_TRY(host->exchange(host->context, &receive, 1, error));
    return LKS_OK;
}

static lks_status play_part(const lks_host *host, void *context, lks_error *error)
{
    const part *given = context;
    LKS_TRY(given->function(host, given->context, error));
    for (size_t i = 0; given->scattered && i < given->scattered->list.count; i++)
        LKS_TRY(bring_to_rank_0(host, given->scattered->list.at[i], error));
    return LKS_OK;
}

lks_status lks_bench_run(const lks_bench *bench, int32_t ranks, lks_rank_function function,
                         void *context, const lks_arrays *scattered, lks_error *error)
{
    lks_crew *crew = bench->crew;
    if (!crew)
        return lks_run_threads(ranks, function, context, error);
    LKS_TRY(meet(crew, &(word){.ready = true}, error));
    int32_t ready = 0;
    for (int32_t rank = 0; rank < lks_mpi_ranks(crew->mpi); rank++) {
        const word *said = &crew->words[rank];
        if (rank < ranks && !said->ready)
            return lks_fail(error, LKS_FAILED, "rank %d did not start: %s", rank,
                            said->answer.cause.message);
        ready += said->ready;
    }
    if (ready != ranks)
        return lks_fail(error, LKS_BAD_INPUT, "the case's layout has %d ranks, not %d", ranks,
                        ready);
    return lks_link_run(&crew->mpi->link, ranks, play_part, &(part){function, context, scattered},
                        error);
}
