/* `lockstep conform` and `lockstep fixtures export`. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for program_invocation_name */

#include "case_watch.h"
#include "commands.h"
#include "conform_job.h"
#include "conform_replay.h"
#include "conform_view.h"
#include "processes.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <lockstep/operations.h>
#include <lockstep/text.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_FLAG_GROUPS = 16, USUAL_PROCESSES = 8, CPU_WORKERS = 3 };

typedef struct conform_flags {
    lks_options training; /* first, since train's flags fill it */
    lks_conform_job job;
    const char *fixtures, *spec, *port, *results, *junit, *html;
    lks_flag_texts filters, port_options, features;
    int numerics, transport;
    int64_t max_ranks, workers;
    double timeout, max_cost, min_cost, offset;
    lks_flag_numbers part;
    bool quick, list, json, stop, in_process;
    int count;
    char *const *words;
    lks_mpi *processes; /* NULL where the ranks are threads */
} conform_flags;

#define AT(field) offsetof(conform_flags, field)

static const lks_flag selection[] = {
    {"numerics", LKS_FLAG_CHOICE, AT(numerics), "exact|fast", "only this profile", 0, 0},
    {"quick", LKS_FLAG_SWITCH, AT(quick), NULL, "only a few cases of each operation and feature", 0,
     0},
    {"filter", LKS_FLAG_TEXTS, AT(filters), "GLOB",
     "only the cases whose name, or a folder of it, matches; repeatable", 0, 0},
    {"max-cost", LKS_FLAG_REAL, AT(max_cost), "N",
     "leave out the cases of more than about N multiply-adds and bytes; 0 keeps only the small "
     "ones",
     0, 9e18},
    {"spec", LKS_FLAG_TEXT, AT(spec), "VERSION",
     "the cases and tolerances of an earlier version, such as 1.0", 0, 0},
    {"fixtures", LKS_FLAG_TEXT, AT(fixtures), "DIR", "the cases (those that came with the program)",
     0, 0},
    {0}};

static const lks_flag subject[] = {
    {"port", LKS_FLAG_TEXT, AT(port), "cpu|cuda|FILE.so", "the port to test (cpu)", 0, 0},
    {"port-option", LKS_FLAG_TEXTS, AT(port_options), "K=V", "a setting of the port; repeatable", 0,
     0},
    {"threads", LKS_FLAG_INTEGER, AT(training.threads), "T",
     "compute threads that the port gets for each rank (2)", 1, 1024},
    {"offset", LKS_FLAG_REAL, AT(offset), "BYTES",
     "lay the kernel cases this far into their buffer, as in a job that fills the device", 0, 1e12},
    {"results", LKS_FLAG_TEXT, AT(results), "DIR",
     "in place of a port, judge what another program made of `lockstep fixtures export`", 0, 0},
    {"transport", LKS_FLAG_CHOICE, AT(transport), LKS_TRANSPORTS, LKS_TRANSPORTS_HELP, 0, 0},
    {"max-ranks", LKS_FLAG_INTEGER, AT(max_ranks), "N",
     "skip the cases that need more ranks; --transport processes starts so many (8)", 1, 4096},
    {"timeout", LKS_FLAG_REAL, AT(timeout), "SECONDS",
     "fail a case that takes longer (60); a costly one gets more", 0.001, 1e6},
    {"stop-at-first-failure", LKS_FLAG_SWITCH, AT(stop), NULL, "run nothing after a failure", 0, 0},
    {"in-process", LKS_FLAG_SWITCH, AT(in_process), NULL,
     "run the port in this process, for a debugger; a crash or a hang then ends the run", 0, 0},
    {0}};

static const lks_flag reports[] = {
    {"list", LKS_FLAG_SWITCH, AT(list), NULL, "name the selected cases, and run nothing", 0, 0},
    {"json", LKS_FLAG_SWITCH, AT(json), NULL, "print one JSON object a line", 0, 0},
    {"junit", LKS_FLAG_TEXT, AT(junit), "FILE", "also write JUnit XML", 0, 0},
    {"html", LKS_FLAG_TEXT, AT(html), "FILE", "also write one HTML page", 0, 0},
    {0}};

static const lks_flag splitting[] = {
    {"min-cost", LKS_FLAG_REAL, AT(min_cost), "N", "leave out the cases that cost less", 0, 9e18},
    {"part", LKS_FLAG_INTEGERS, AT(part), "K,N",
     "deal the selected cases to N parts, and take part K", 1, 1e6},
    {"workers", LKS_FLAG_INTEGER, AT(workers), "N",
     "run N sections at once, on a device that N processes can share (1, or 3 on cpu)", 1, 16},
    {0}};

static const lks_flag one_job[] = {
    {"model", LKS_FLAG_TEXT, AT(training.model), "PATH",
     "in place of the suite, each distinct launch and message of the job that train would run, at "
     "its real size. It takes train's flags, and needs no weights or data",
     0, 0},
    {0}};

static const lks_flag exporting[] = {{"feature", LKS_FLAG_TEXTS, AT(features), "NAME",
                                      "also the cases of this feature, such as fused; repeatable",
                                      0, 0},
                                     {0}};

static const lks_syntax conform_syntax = {
    "conform",
    "Usage: lockstep conform [FLAGS]\n\n"
    "Runs the conformance suite in every profile that the port declares. The status is 0 if\n"
    "something ran, and nothing selected failed, was skipped or fell back.\n",
    (const lks_flag_group[]){{"What is tested", subject},
                             {"Which cases", selection},
                             {"Splitting a run", splitting},
                             {"One job", one_job},
                             {"Reports", reports},
                             {0}},
    0,
    "  lockstep conform --quick\n"
    "  lockstep conform --port ./vendor.so --html report.html\n"
    "  lockstep conform --port ./vendor.so --filter 'numerics/attention*' --numerics fast\n"
    "  mpirun -n 8 lockstep conform --port ./vendor.so --transport mpi\n"
    "  lockstep conform --port ./vendor.so --model MODEL --seq-len 8192 --dtype bf16 --dp 8\n"
    "  lockstep conform --results results\n"};

static const lks_syntax fixtures_syntax = {
    "fixtures",
    "Usage: lockstep fixtures export DIR [FLAGS]\n\n"
    "Writes the conformance cases as JSON and safetensors, for a program in any language to run.\n"
    "It leaves out the large ones and the long runs, which only a library port can take.\n"
    "`lockstep conform --results` judges what it makes of them.\n",
    (const lks_flag_group[]){{"Which cases", selection}, {"Beyond spec 1.0", exporting}, {0}}, 2,
    "  lockstep fixtures export cases\n"
    "  lockstep fixtures export cases --numerics fast --filter port/collectives\n"};

/* The build leaves a link beside the program. An installed one has them under its prefix. */
static const char *default_fixtures(char path[PATH_MAX])
{
    char program[PATH_MAX - sizeof "/lockstep-fixtures" - sizeof LKS_INSTALLED_FIXTURES] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        (void)snprintf(program, sizeof program, "%s", program_invocation_name);
    const char *folder = dirname(program);
    (void)snprintf(path, PATH_MAX, "%s/lockstep-fixtures", folder);
    if (access(path, F_OK) != 0)
        (void)snprintf(path, PATH_MAX, "%s/%s", folder, LKS_INSTALLED_FIXTURES);
    return path;
}

static lks_conform_options selection_of(const conform_flags *flags, char path[PATH_MAX])
{
    return (lks_conform_options){
        .size = sizeof(lks_conform_options),
        .fixtures = flags->fixtures ? flags->fixtures : default_fixtures(path),
        .quick = flags->quick,
        .spec = flags->spec,
        .filters = {flags->filters.at, flags->filters.count},
        .without_exact = flags->numerics == LKS_FAST,
        .without_fast = flags->numerics == LKS_EXACT,
        .max_cost = flags->max_cost < 0 ? 0 : (int64_t)fmax(flags->max_cost, 1)};
}

/* Found out before the suite runs, and not minutes later. */
static bool can_write(const char *path)
{
    char folder[PATH_MAX];
    const char *slash = strrchr(path, '/');
    (void)snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
    return access(folder, W_OK) == 0;
}

static int prepare(void *context)
{
    conform_flags *flags = context;
    if (flags->results && (flags->port || flags->port_options.count > 0 ||
                           flags->training.threads || flags->offset > 0))
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "--results judges files and opens no port: leave "
                            "out --port, --port-option, --threads and --offset");
    const lks_flag_numbers *part = &flags->part;
    if (part->count > 0 && (part->count != 2 || part->at[0] > part->at[1]))
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "--part takes a part and the number of parts, such as 1,2");
    const char *const paths[] = {flags->junit, flags->html};
    for (size_t i = 0; i < 2 && lks_processes_leads(flags->processes); i++) {
        if (paths[i] && !can_write(paths[i]))
            return lks_complain(LKS_EXIT_BAD_INPUT,
                                "cannot write %s: its folder is missing or not writable", paths[i]);
    }
    if (!flags->training.model)
        return LKS_EXIT_OK;
    if (flags->fixtures)
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "--model makes its own cases: leave out --fixtures");
    flags->training.numerics = flags->numerics == LKS_FAST;
    return lks_conform_job_make(&flags->training, &flags->job);
}

typedef struct outcome {
    lks_conform_view view; /* first, since the callbacks of a run share one context */
    const conform_flags *flags;
    lks_report *report;
} outcome;

static int show_report(outcome *run, const lks_report *report)
{
    const conform_flags *flags = run->flags;
    const bool leads = lks_processes_leads(flags->processes);
    if (flags->list)
        lks_conform_show_list(&run->view, report);
    else if (leads)
        lks_conform_show_summary(&run->view, report);
    (void)fflush(stdout);
    if (report->result_count == 0)
        return lks_complain(LKS_EXIT_FAILED,
                            "no case is selected: a filter matches a whole name or "
                            "a folder of it, as '*linear*' or numerics/linear do");
    if (flags->list || !leads)
        return LKS_EXIT_OK;
    lks_error error;
    lks_status status =
        flags->junit ? lks_report_write_junit(report, flags->junit, &error) : LKS_OK;
    if (status == LKS_OK && flags->html)
        status = lks_report_write_html(report, flags->html, &error);
    return lks_processes_conclude(NULL, status, &error);
}

static int conclude(void *context)
{
    outcome *run = context;
    return show_report(run, run->report);
}

static void conclude_abandoned(void *run, const lks_report *report)
{
    (void)show_report(run, report);
}

static lks_status make_report(const conform_flags *flags, lks_conform_options *options,
                              lks_report **report, lks_error *error)
{
    if (flags->list)
        return lks_conform_list(options, report, error);
    if (!flags->processes)
        return lks_conform_run(options, report, error);
    options->detailed_starting = lks_case_watch;
    /* Some fabrics forbid a fork, so it is made only for a report that is to be kept. */
    if (flags->junit || flags->html || flags->json)
        options->abandoned = conclude_abandoned;
    lks_case_watch_begin(flags->processes);
    const lks_status status = lks_conform_run_mpi(flags->processes, options, report, error);
    lks_case_watch_end();
    return status;
}

/* Only the CPU port is known to serve several processes, and a job's cases may fill the memory.
 * A third worker keeps two cores busy while a case waits. */
static int32_t workers_of(const conform_flags *flags)
{
    const bool on_cpu = !flags->port || strcmp(flags->port, "cpu") == 0;
    if (flags->workers == 0 && on_cpu && !flags->training.model)
        return CPU_WORKERS;
    return (int32_t)flags->workers;
}

static int run_suite(const conform_flags *flags)
{
    char path[PATH_MAX];
    const int mpi_ranks =
        flags->transport == LKS_TRANSPORT_MPI ? lks_mpi_ranks(flags->processes) : 0;
    char *command = lks_conform_replay(flags->count, flags->words, false, mpi_ranks);
    char *whole_command = lks_conform_replay(flags->count, flags->words, true, mpi_ranks);
    outcome run = {.view.json = flags->json, .flags = flags};
    lks_conform_options options = selection_of(flags, path);
    lks_conform_job_use(&flags->job, &options);
    options.port = flags->port;
    options.settings = flags->port_options.at;
    options.setting_count = flags->port_options.count;
    options.threads = (int32_t)flags->training.threads;
    options.offset = (uint64_t)flags->offset;
    options.min_cost = (int64_t)flags->min_cost;
    options.part = (int32_t)flags->part.at[0] - 1;
    options.parts = (int32_t)flags->part.at[1];
    options.results = flags->results;
    options.max_ranks = (int32_t)flags->max_ranks;
    options.timeout_ms = (uint32_t)ceil(flags->timeout * 1000);
    options.stop_at_first_failure = flags->stop;
    options.workers = workers_of(flags);
    options.in_process = flags->in_process;
    options.command = command;
    options.whole_command = whole_command;
    options.detailed_progress =
        lks_processes_leads(flags->processes) ? lks_conform_show_result : NULL;
    options.context = &run.view;
    lks_error error;
    const lks_status status = make_report(flags, &options, &run.report, &error);
    int exit_status = status == LKS_OK ? lks_processes_each(flags->processes, conclude, &run)
                                       : lks_processes_conclude(flags->processes, status, &error);
    if (status == LKS_OK && exit_status == LKS_EXIT_OK && !flags->list &&
        !run.report->total.conformant)
        exit_status = LKS_EXIT_FAILED;
    lks_report_free(run.report);
    free(command);
    free(whole_command);
    return exit_status;
}

static int run_process(lks_mpi *processes, void *context)
{
    conform_flags *flags = context;
    flags->processes = processes;
    int exit_status = lks_processes_each(processes, prepare, flags);
    if (exit_status == LKS_EXIT_OK)
        exit_status = run_suite(flags);
    lks_conform_job_free(&flags->job);
    return exit_status;
}

static bool names_a_model(int count, char *const *words)
{
    bool named = false;
    for (int i = 0; i < count; i++)
        named |= strcmp(words[i], "--model") == 0 || strncmp(words[i], "--model=", 8) == 0;
    return named;
}

/* With --model, train's flags follow the command's own, which keep their meaning. */
static bool parse(conform_flags *flags, int *exit_status)
{
    lks_flag_group groups[MOST_FLAG_GROUPS] = {{0}};
    size_t count = 0;
    for (const lks_flag_group *own = conform_syntax.groups; own->flags; own++)
        groups[count++] = *own;
    if (names_a_model(flags->count, flags->words)) {
        for (const lks_flag_group *more = lks_options_flags(); more->flags; more++)
            groups[count++] = *more;
    }
    lks_syntax syntax = conform_syntax;
    syntax.groups = groups;
    lks_options_default(LKS_PLAN, &flags->training);
    return lks_flags_parse(&syntax, flags->count, flags->words, flags, &flags->training.arguments,
                           exit_status);
}

int lks_command_conform(int count, char *const *words)
{
    conform_flags flags = {.numerics = -1, .max_cost = -1, .count = count, .words = words};
    int exit_status = LKS_EXIT_OK;
    if (!parse(&flags, &exit_status))
        return exit_status;
    if (flags.transport != LKS_TRANSPORT_THREADS && flags.list)
        return lks_complain(LKS_EXIT_BAD_INPUT, "--list runs nothing: leave out --transport");
    const int32_t ranks = flags.max_ranks ? (int32_t)flags.max_ranks : USUAL_PROCESSES;
    return lks_processes_run((lks_transport)flags.transport, ranks, "conform",
                             lks_case_wait_limit(flags.timeout), run_process, &flags);
}

static int add_feature(const char *name, uint64_t *features)
{
    uint64_t bit = 1;
    while (lks_feature_name(bit) && strcmp(lks_feature_name(bit), name) != 0)
        bit <<= 1;
    *features |= bit;
    return lks_feature_name(bit)
               ? LKS_EXIT_OK
               : lks_complain(LKS_EXIT_BAD_INPUT, "there is no feature \"%s\"", name);
}

int lks_command_fixtures(int count, char *const *words)
{
    conform_flags flags = {.numerics = -1, .max_cost = -1};
    lks_arguments arguments;
    int parsed = LKS_EXIT_OK;
    if (!lks_flags_parse(&fixtures_syntax, count, words, &flags, &arguments, &parsed))
        return parsed;
    if (arguments.operand_count != 2 || strcmp(arguments.operands[0], "export") != 0)
        return lks_complain(LKS_EXIT_BAD_INPUT, "the command is `lockstep fixtures export DIR`");
    char path[PATH_MAX];
    lks_conform_options options = selection_of(&flags, path);
    for (size_t i = 0; i < flags.features.count; i++)
        LKS_OR_EXIT(add_feature(flags.features.at[i], &options.features));
    lks_error error;
    size_t exported = 0;
    const lks_status status =
        lks_fixtures_export(&options, arguments.operands[1], &exported, &error);
    if (status != LKS_OK)
        return lks_processes_conclude(NULL, status, &error);
    (void)snprintf(path, sizeof path, "%s", arguments.operands[1]);
    lks_make_printable(path, '?');
    (void)printf("%s/cases.jsonl lists %zu cases, each in one profile.\n", path, exported);
    return LKS_EXIT_OK;
}
