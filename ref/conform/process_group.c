/* The processes exchange their states before each run of ranks and after each case. One that fails
 * on its way to a run gives its answer in that exchange, so the others never wait for it in vain.
 */
#include "process_group.h"

#include "link.h"
#include "sha256.h"

#include <stdlib.h>
#include <string.h>

typedef struct lks_process_state {
    bool ready; /* to run its rank; otherwise it has an answer */
    lks_answer answer;
    char selection[LKS_SHA256_CHARS]; /* at the first exchange */
} process_state;

typedef struct state_exchange {
    const process_state *mine;
    process_state *all;
} state_exchange;

static lks_status gather_states(const lks_host *host, void *context, lks_error *error)
{
    const state_exchange *exchange = context;
    if (!exchange->all)
        return lks_fail_memory(error);
    return host->all_gather(host->context, exchange->mine, sizeof *exchange->mine, exchange->all,
                            error);
}

static lks_status exchange_states(lks_process_group *processes, const process_state *mine,
                                  lks_error *error)
{
    if (processes->fault.status == LKS_OK)
        processes->fault.status =
            lks_run_mpi(processes->mpi, gather_states, &(state_exchange){mine, processes->states},
                        &processes->fault.error);
    return lks_fault_report(&processes->fault, error);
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

lks_status lks_process_group_start(lks_process_group *processes, const lks_suite *suite,
                                   lks_status loaded, lks_error *error)
{
    const int32_t count = lks_mpi_ranks(processes->mpi);
    process_state mine = {.answer.status = loaded};
    if (loaded == LKS_OK)
        mine.answer.status = digest_selection(suite, mine.selection, &mine.answer.cause);
    else
        mine.answer.cause = *error;
    processes->states = calloc((size_t)count, sizeof *processes->states);
    LKS_TRY(exchange_states(processes, &mine, error));
    for (int32_t rank = 0; rank < count; rank++) {
        const process_state *said = &processes->states[rank];
        if (said->answer.status != LKS_OK)
            return lks_fail(error, said->answer.status, "rank %d: %s", rank,
                            said->answer.cause.message);
        if (strcmp(said->selection, processes->states->selection) != 0)
            return lks_fail(error, LKS_BAD_INPUT,
                            "rank %d would run other cases than rank 0: give all the same flags "
                            "and the same fixtures",
                            rank);
    }
    return LKS_OK;
}

void lks_process_group_free(lks_process_group *processes)
{
    free(processes->states);
}

/* ---- Answers ---- */

bool lks_process_group_leads(const lks_process_group *processes)
{
    return !processes || lks_mpi_rank(processes->mpi) == 0;
}

bool lks_process_group_takes_part(const lks_process_group *processes, const lks_case *what)
{
    return lks_process_group_leads(processes) ||
           (!what->kind->gives_document && lks_mpi_rank(processes->mpi) < what->ranks);
}

/* When one rank finds its device too small, all end with LKS_NO_MEMORY. */
static int gravity(const lks_answer *answer)
{
    enum { PASS, FELL_BACK, SKIP, OUT_OF_MEMORY, TOO_LARGE, WRONG, NOT_OPEN };
    static const int of_verdict[LKS_VERDICTS] = {
        [LKS_FELL_BACK] = FELL_BACK, [LKS_SKIPPED] = SKIP, [LKS_WRONG] = WRONG};
    if (answer->status != LKS_OK)
        return NOT_OPEN;
    if (answer->out_of_memory)
        return answer->refused_bytes > 0 ? TOO_LARGE : OUT_OF_MEMORY;
    return of_verdict[answer->verdict];
}

/* Only the answer to an opening names a port. */
static lks_status check_ports(const lks_process_group *processes, lks_error *error)
{
    const lks_answer *first = &processes->states->answer;
    for (int32_t rank = 1; rank < lks_mpi_ranks(processes->mpi); rank++) {
        const lks_answer *other = &processes->states[rank].answer;
        if (strcmp(other->port, first->port) != 0 || other->features != first->features ||
            memcmp(other->supports, first->supports, sizeof first->supports) != 0)
            return lks_fail(error, LKS_BAD_INPUT,
                            "the port of rank %d (%s) has another name or other profiles than that "
                            "of rank 0 (%s)",
                            rank, other->port, first->port);
    }
    return LKS_OK;
}

lks_status lks_process_group_agree(lks_process_group *processes, lks_answer *answer,
                                   lks_error *error)
{
    if (!processes)
        return LKS_OK;
    int32_t gravest = 0;
    for (bool any_ready = true; any_ready;) {
        LKS_TRY(exchange_states(processes, &(process_state){.answer = *answer}, error));
        any_ready = false;
        gravest = 0;
        for (int32_t rank = 0; rank < lks_mpi_ranks(processes->mpi); rank++) {
            any_ready |= processes->states[rank].ready;
            if (gravity(&processes->states[rank].answer) >
                gravity(&processes->states[gravest].answer))
                gravest = rank;
        }
    }
    *answer = processes->states[gravest].answer;
    if (gravest > 0)
        lks_error_prefix(&answer->cause, "on rank %d", gravest);
    return answer->status == LKS_OK ? check_ports(processes, error) : LKS_OK;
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

lks_status lks_target_run(const lks_target *target, int32_t ranks, lks_rank_function function,
                          void *context, const lks_arrays *scattered, lks_error *error)
{
    lks_process_group *processes = target->processes;
    if (!processes)
        return lks_run_threads(ranks, function, context, error);
    LKS_TRY(exchange_states(processes, &(process_state){.ready = true}, error));
    int32_t ready = 0;
    for (int32_t rank = 0; rank < lks_mpi_ranks(processes->mpi); rank++) {
        const process_state *said = &processes->states[rank];
        if (rank < ranks && !said->ready)
            return lks_fail(error, LKS_FAILED, "rank %d did not start: %s", rank,
                            said->answer.cause.message);
        ready += said->ready;
    }
    if (ready != ranks)
        return lks_fail(error, LKS_BAD_INPUT, "the case's layout has %d ranks, not %d", ranks,
                        ready);
    return lks_link_run(&processes->mpi->link, ranks, play_part,
                        &(part){function, context, scattered}, error);
}

lks_status lks_barrier(const lks_host *host, lks_error *error)
{
    return host->all_gather(host->context, "", 0, &(char){0}, error);
}
