/* Running a port's cases in forked processes, so that no fault of the port can end the run
 * (CNF-18). A process runs one case after another, and is replaced when it may be damaged. */
#include "process_group.h"
#include "sizes.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LEAST_OPENING_MS = 5000, MOST_HANGS = 3 };

/* In place of a case's index: only open the port, or the port and one device. */
#define PROBE SIZE_MAX
#define DEVICE_PROBE (SIZE_MAX - 1)

typedef struct runner {
    lks_suite *suite;
    pid_t child;
    int socket;
    int patience_ms; /* of the last wait */
    int hangs;       /* in `hung_section` */
    const char *hung_section;
    lks_error fell_back; /* ", linear, add, " */
} runner;

/* ---- The child ---- */

static void work(const lks_suite *suite, size_t index, int socket)
{
    lks_worker worker;
    lks_answer answer;
    lks_worker_open(&worker, suite, &answer);
    if (index == DEVICE_PROBE)
        lks_worker_find_device(&worker, &answer);
    answer.last = index >= DEVICE_PROBE || answer.status != LKS_OK;
    if (answer.last)
        (void)send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
    while (!answer.last) {
        lks_worker_run(&worker, index, &answer);
        index = lks_suite_next(suite, index + 1);
        answer.last = answer.unsound || index == suite->results.count ||
                      (answer.verdict == LKS_WRONG && suite->options.stop_at_first_failure);
        (void)send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
    }
    lks_worker_close(&worker);
}

static lks_status start_child(runner *r, size_t index, lks_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return lks_error_errno(error, "cannot make a socket pair"), LKS_IO_ERROR;
    (void)fflush(NULL); /* or the child would write the caller's pending output again */
    r->child = fork();
    if (r->child == 0) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void)close(ends[0]);
        (void)dup2(STDERR_FILENO, STDOUT_FILENO); /* what a port prints stays out of reports */
        work(r->suite, index, ends[1]);
        exit(EXIT_SUCCESS); /* not _exit: profilers and sanitizers report here */
    }
    if (r->child < 0) {
        lks_error_errno(error, "cannot start a process for the port");
        (void)close(ends[0]);
    }
    (void)close(ends[1]);
    r->socket = ends[0];
    return r->child < 0 ? LKS_IO_ERROR : LKS_OK;
}

/* ---- The parent ---- */

typedef enum heard { ANSWER, SILENCE, END } heard;

/* A time-out that suits small cases may be too short to load a port or to close it. */
static int patience_for(const lks_suite *suite, size_t index)
{
    if (index < DEVICE_PROBE)
        return (int)lks_suite_timeout_ms(suite, suite->cases.at[index].cost);
    return (int)lks_max(lks_suite_timeout_ms(suite, 0), LEAST_OPENING_MS);
}

static heard listen_to(runner *r, size_t index, lks_answer *answer)
{
    r->patience_ms = patience_for(r->suite, index);
    struct pollfd waiting = {r->socket, POLLIN, 0};
    int ready = 0;
    do
        ready = poll(&waiting, 1, r->patience_ms);
    while (ready < 0 && errno == EINTR);
    if (ready == 0)
        return SILENCE;
    if (recv(r->socket, answer, sizeof *answer, 0) != (ssize_t)sizeof *answer)
        return END;
    /* It comes from a process that the port may have written all over. */
    answer->cause.message[sizeof answer->cause.message - 1] = '\0';
    answer->fell_back.names[sizeof answer->fell_back.names - 1] = '\0';
    answer->port[LKS_NAME_BYTES - 1] = answer->device[LKS_NAME_BYTES - 1] = '\0';
    return ANSWER;
}

/* Returns false, with the cause, unless the child ended of itself and in order. */
static bool reap(runner *r, heard last, bool expected, lks_error *cause)
{
    int how = 0;
    if (last != END)
        (void)kill(r->child, SIGKILL);
    while (waitpid(r->child, &how, 0) < 0 && errno == EINTR)
        continue;
    (void)close(r->socket);
    r->child = 0;
    if (last != END)
        lks_error_set(cause, "the port hung: no answer within %g s (see --timeout)",
                      r->patience_ms / 1000.0);
    else if (WIFSIGNALED(how))
        lks_error_set(cause, "the port crashed: %s (signal %d)", strsignal(WTERMSIG(how)),
                      WTERMSIG(how));
    else
        lks_error_set(cause, "the port ended the process, with status %d", WEXITSTATUS(how));
    return expected && last == END && how == 0;
}

/* Gets the answer for a case, from the running child or a new one. */
static lks_status ask(runner *r, size_t index, lks_answer *answer, bool *hung, lks_error *error)
{
    const double start = lks_suite_clock();
    if (r->child == 0)
        LKS_TRY(start_child(r, index, error));
    heard got = listen_to(r, index, answer);
    const bool answered = got == ANSWER;
    if (answered && answer->last)
        got = listen_to(r, PROBE, &(lks_answer){0});
    lks_error cause;
    *hung = got == SILENCE;
    if ((answered && !answer->last) || reap(r, got, answered, &cause) ||
        (answered && answer->verdict == LKS_WRONG))
        return LKS_OK;
    if (answered)
        lks_error_append(&cause, ", while it was being closed");
    *answer =
        (lks_answer){LKS_FAILED, LKS_WRONG, .seconds = lks_suite_clock() - start, .cause = cause};
    return LKS_OK;
}

static void take_answer(runner *r, size_t index, const lks_answer *answer)
{
    lks_suite *suite = r->suite;
    if (answer->device[0] && !suite->report.device[0])
        suite->report.device = lks_suite_text(suite, answer->device);
    for (const char *at = answer->fell_back.names; *(at += strspn(at, ", "));
         at += strcspn(at, ",")) {
        lks_error name;
        lks_error_set(&name, ", %.*s, ", (int)strcspn(at, ","), at);
        if (!strstr(r->fell_back.message, name.message))
            lks_error_append(&r->fell_back, "%s", name.message + 2);
    }
    const bool known = answer->verdict >= LKS_PASSED && answer->verdict <= LKS_FELL_BACK;
    lks_suite_settle(suite, index, known ? answer->verdict : LKS_WRONG, answer->cause.message,
                     answer->seconds);
}

/* A port that hangs on one case of a kind is apt to hang on hundreds. */
static void count_hang(runner *r, size_t index)
{
    lks_suite *suite = r->suite;
    const char *section = suite->results.at[index].section;
    r->hangs = section == r->hung_section ? r->hangs + 1 : 1;
    r->hung_section = section;
    for (size_t i = lks_suite_next(suite, index);
         r->hangs >= MOST_HANGS && i < suite->results.count &&
         suite->results.at[i].section == section;
         i = lks_suite_next(suite, i))
        lks_suite_settle(suite, i, LKS_SKIPPED, "three cases of its section have hung", 0);
}

static lks_status take_claim(lks_suite *suite, const lks_answer *opened, lks_error *error)
{
    if (opened->status != LKS_OK && opened->status != LKS_FAILED)
        return lks_fail(error, opened->status, "%s", lks_suite_text(suite, opened->cause.message));
    /* A port that does not open has claimed nothing less than everything. */
    lks_claim claim = {{{true, true}, {true, true}}, NULL};
    if (opened->status == LKS_OK)
        memcpy(claim.supports, opened->supports, sizeof claim.supports);
    lks_suite_claim(suite, &claim);
    const char *path = suite->options.port ? suite->options.port : "unnamed";
    suite->report.port = lks_suite_text(suite, opened->status == LKS_OK ? opened->port : path);
    lks_error cause = opened->cause;
    lks_error_prefix(&cause, "the port does not open (PORT-1, PORT-3)");
    for (size_t i = 0;
         opened->status != LKS_OK && (i = lks_suite_next(suite, i)) < suite->results.count;)
        lks_suite_settle(suite, i, LKS_WRONG, cause.message, 0);
    return LKS_OK;
}

static lks_status run_apart(runner *r, lks_error *error)
{
    lks_suite *suite = r->suite;
    lks_answer answer = {0};
    bool hung = false;
    LKS_TRY(ask(r, PROBE, &answer, &hung, error));
    if (answer.status == LKS_OK) {
        /* Apart, since a device that crashes or hangs is for the cases to report. */
        lks_answer device = {0};
        LKS_TRY(ask(r, DEVICE_PROBE, &device, &hung, error));
        answer = device.status == LKS_BAD_INPUT ? device : answer;
    }
    LKS_TRY(take_claim(suite, &answer, error));
    for (size_t i = 0; (i = lks_suite_next(suite, i)) < suite->results.count;) {
        LKS_TRY(ask(r, i, &answer, &hung, error));
        take_answer(r, i, &answer);
        if (hung)
            count_hang(r, i);
    }
    return LKS_OK;
}

static lks_status run_here(runner *r, lks_error *error)
{
    lks_suite *suite = r->suite;
    lks_worker worker;
    lks_answer answer;
    lks_worker_open(&worker, suite, &answer);
    lks_worker_find_device(&worker, &answer);
    lks_status status = lks_process_group_agree(suite->processes, &answer, error);
    if (status == LKS_OK)
        status = take_claim(suite, &answer, error);
    for (size_t i = 0; status == LKS_OK && (i = lks_suite_next(suite, i)) < suite->results.count;) {
        if (suite->options.starting)
            suite->options.starting(suite->options.context, &suite->results.at[i]);
        if (suite->options.timing)
            suite->options.timing(suite->options.context, &suite->results.at[i],
                                  (uint32_t)patience_for(suite, i));
        lks_worker_run(&worker, i, &answer);
        status = lks_process_group_agree(suite->processes, &answer, error);
        if (status == LKS_OK)
            take_answer(r, i, &answer);
    }
    lks_worker_close(&worker);
    return status;
}

/* For a port that has not named its device. */
static const char *describe_host(lks_suite *suite)
{
    char line[LKS_NAME_BYTES], model[LKS_NAME_BYTES] = "";
    FILE *processors = fopen("/proc/cpuinfo", "r");
    while (processors && !model[0] && fgets(line, sizeof line, processors))
        (void)sscanf(line, "model name : %200[^\n]", model);
    if (processors)
        (void)fclose(processors);
    struct utsname machine = {0};
    (void)uname(&machine);
    lks_error text;
    lks_error_set(&text, "%s (the host's processor)", model[0] ? model : machine.machine);
    return lks_suite_text(suite, text.message);
}

lks_status lks_suite_run_port(lks_suite *suite, lks_error *error)
{
    runner r = {.suite = suite, .fell_back = {", "}};
    const lks_status status =
        suite->options.in_process || suite->processes ? run_here(&r, error) : run_apart(&r, error);
    if (r.child > 0)
        (void)reap(&r, SILENCE, false, &(lks_error){""});
    lks_report *report = &suite->report;
    lks_error text;
    const size_t length = strlen(r.fell_back.message);
    lks_error_set(&text, "%.*s", length > 2 ? (int)length - 4 : 0, r.fell_back.message + 2);
    report->fell_back = lks_suite_text(suite, text.message);
    if (!report->device[0])
        report->device = describe_host(suite);
    lks_error_set(&text,
                  "A library port runs under Lockstep's engine, so a pass certifies the port on "
                  "the port cases. The engine cases say nothing of any other engine.");
    if (suite->processes)
        lks_error_append(&text, " Its ranks were processes over MPI.");
    report->proves = lks_suite_text(suite, text.message);
    return status;
}
