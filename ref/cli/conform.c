/* `lockstep conform` and `lockstep fixtures export`. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for program_invocation_name */

#include "case_watch.h"
#include "commands.h"
#include "conform_replay.h"
#include "conform_view.h"
#include "processes.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <lockstep/operations.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct conform_flags {
    const char *fixtures, *spec, *port, *results, *junit, *html;
    lks_flag_texts filters, port_options, features;
    int numerics, mpi;
    int64_t max_ranks;
    double timeout, max_cost;
    bool quick, list, json, stop, in_process;
    int count;
    char *const *words;
    lks_mpi *processes; /* once `mpi` has been opened */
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
    {"results", LKS_FLAG_TEXT, AT(results), "DIR",
     "in place of a port, judge what another program made of `lockstep fixtures export`", 0, 0},
    {"transport", LKS_FLAG_CHOICE, AT(mpi), "threads|mpi",
     "a rank is a thread, or a process that mpirun or srun starts (threads)", 0, 0},
    {"max-ranks", LKS_FLAG_INTEGER, AT(max_ranks), "N", "skip the cases that need more ranks", 1,
     4096},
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

static const lks_flag exporting[] = {{"feature", LKS_FLAG_TEXTS, AT(features), "NAME",
                                      "also the cases of this feature, such as fused; repeatable",
                                      0, 0},
                                     {0}};

static const lks_syntax conform_syntax = {
    "conform",
    "Usage: lockstep conform [FLAGS]\n\n"
    "Runs the conformance suite in every profile that the port declares. The status is 0 if\n"
    "something ran, and nothing selected failed, was skipped or fell back.\n",
    (const lks_flag_group[]){
        {"What is tested", subject}, {"Which cases", selection}, {"Reports", reports}, {0}},
    0,
    "  lockstep conform --quick\n"
    "  lockstep conform --port ./vendor.so --html report.html\n"
    "  lockstep conform --port ./vendor.so --filter 'numerics/attention*' --numerics fast\n"
    "  mpirun -n 8 lockstep conform --port ./vendor.so --transport mpi\n"
    "  lockstep conform --results results\n"};

static const lks_syntax fixtures_syntax = {
    "fixtures",
    "Usage: lockstep fixtures export DIR [FLAGS]\n\n"
    "Writes the conformance cases as JSON and safetensors, for a program in any language to run.\n"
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

static int check_flags(void *context)
{
    const conform_flags *flags = context;
    if (flags->results && (flags->port || flags->port_options.count > 0))
        return lks_complain(LKS_EXIT_BAD_INPUT, "--results judges files and opens no port: leave "
                                                "out --port and --port-option");
    const char *const paths[] = {flags->junit, flags->html};
    for (size_t i = 0; i < 2 && lks_processes_leads(flags->processes); i++) {
        if (paths[i] && !can_write(paths[i]))
            return lks_complain(LKS_EXIT_BAD_INPUT,
                                "cannot write %s: its folder is missing or not writable", paths[i]);
    }
    return LKS_EXIT_OK;
}

typedef struct outcome {
    const conform_flags *flags;
    lks_conform_view view;
    lks_report *report;
} outcome;

static int conclude(void *context)
{
    outcome *run = context;
    const conform_flags *flags = run->flags;
    const lks_report *report = run->report;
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

static lks_status make_report(const conform_flags *flags, lks_conform_options *options,
                              lks_report **report, lks_error *error)
{
    if (flags->list)
        return lks_conform_list(options, report, error);
    if (!flags->processes)
        return lks_conform_run(options, report, error);
    options->detailed_starting = lks_case_watch;
    lks_case_watch_begin(lks_mpi_rank(flags->processes));
    const lks_status status = lks_conform_run_mpi(flags->processes, options, report, error);
    lks_case_watch_end();
    return status;
}

static int run_suite(const conform_flags *flags)
{
    char path[PATH_MAX];
    const int mpi_ranks = flags->processes ? lks_mpi_ranks(flags->processes) : 0;
    char *command = lks_conform_replay(flags->count, flags->words, false, mpi_ranks);
    char *whole_command = lks_conform_replay(flags->count, flags->words, true, mpi_ranks);
    outcome run = {flags, .view.json = flags->json};
    lks_conform_options options = selection_of(flags, path);
    options.port = flags->port;
    options.settings = flags->port_options.at;
    options.setting_count = flags->port_options.count;
    options.results = flags->results;
    options.max_ranks = (int32_t)flags->max_ranks;
    options.timeout_ms = (uint32_t)ceil(flags->timeout * 1000);
    options.stop_at_first_failure = flags->stop;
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

int lks_command_conform(int count, char *const *words)
{
    conform_flags flags = {.numerics = -1, .max_cost = -1, .count = count, .words = words};
    lks_arguments arguments;
    int exit_status = LKS_EXIT_OK;
    if (!lks_flags_parse(&conform_syntax, count, words, &flags, &arguments, &exit_status))
        return exit_status;
    if (flags.mpi && flags.list)
        return lks_complain(LKS_EXIT_BAD_INPUT, "--list runs nothing: leave out --transport mpi");
    if (flags.mpi)
        exit_status = lks_processes_open(&flags.processes, "conform");
    if (exit_status == LKS_EXIT_OK)
        exit_status = lks_processes_each(flags.processes, check_flags, &flags);
    if (exit_status == LKS_EXIT_OK)
        exit_status = run_suite(&flags);
    lks_mpi_close(flags.processes);
    return exit_status;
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
    (void)printf("%s/cases.jsonl lists %zu cases, each in one profile.\n", arguments.operands[1],
                 exported);
    return LKS_EXIT_OK;
}
