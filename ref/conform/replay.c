#include "replay.h"

#include "sizes.h"

enum { MOST_IN_SECTION = 3 };

static bool has_run(const lks_suite *suite, size_t index)
{
    const lks_verdict verdict = suite->results.at[index].verdict;
    return verdict != LKS_NOT_APPLICABLE && verdict != LKS_SKIPPED;
}

/* Runs the cases from `first` to `index` in a new process. */
static lks_status fails_again(const lks_suite *suite, size_t first, size_t index, bool *fails,
                              lks_error *error)
{
    lks_child child = {.suite = suite};
    lks_answer answer = {0};
    for (size_t i = first; i <= index; i++) {
        if (has_run(suite, i))
            LKS_TRY(lks_child_ask(&child, LKS_CHILD_RUN_CASE, i, i == index, &answer, error));
    }
    *fails = answer.verdict == LKS_WRONG;
    return LKS_OK;
}

static bool begins_a_case(const lks_suite *suite, size_t index)
{
    return index == 0 || suite->results.at[index - 1].name != suite->results.at[index].name;
}

/* Where the case that is `count` before this one begins, in its first profile. */
static size_t cases_before(const lks_suite *suite, size_t index, size_t count, size_t earliest)
{
    for (; index > earliest; index--) {
        if (begins_a_case(suite, index) && count-- == 0)
            break;
    }
    return index;
}

static const char *command_for(lks_suite *suite, size_t first, size_t index)
{
    const char *numerics = suite->options.without_exact  ? " --numerics fast"
                           : suite->options.without_fast ? " --numerics exact"
                                                         : "";
    const char *command = lks_pool_print(&suite->pool, "%s%s", lks_suite_command(suite), numerics);
    for (size_t i = first; command && i <= index; i++) {
        if (i == first || begins_a_case(suite, i))
            command =
                lks_pool_print(&suite->pool, "%s --filter %s", command, suite->results.at[i].name);
    }
    return command;
}

/* `*command` stays NULL if no run of the process's earlier cases brings the failure back. */
static lks_status find_earlier_cases(lks_replays *replays, lks_suite *suite, size_t earliest,
                                     size_t index, const char **command, lks_error *error)
{
    static const size_t counts[] = {1, 16};
    bool fails = false;
    size_t first = index;
    for (size_t i = 0; i < LKS_COUNT(counts) && first > earliest && !fails; i++) {
        first = cases_before(suite, index, counts[i], earliest);
        LKS_TRY(fails_again(suite, first, index, &fails, error));
    }
    if (fails) {
        *command = command_for(suite, first, index);
    } else if (first > earliest && suite->options.whole_command && !replays->whole_run_tried) {
        replays->whole_run_tried = true;
        LKS_TRY(fails_again(suite, earliest, index, &fails, error));
        *command = fails ? suite->options.whole_command : NULL;
    }
    return LKS_OK;
}

lks_status lks_replay_failure(lks_replays *replays, lks_suite *suite, lks_child *child,
                              size_t index, lks_error *cause, lks_error *error)
{
    lks_case_result *result = &suite->results.at[index];
    replays->in_section = result->section == replays->section ? replays->in_section + 1 : 1;
    replays->section = result->section;
    if (replays->in_section > MOST_IN_SECTION)
        return LKS_OK;
    lks_child_close(child); /* a device may serve one process at a time */
    bool alone = false;
    LKS_TRY(fails_again(suite, index, index, &alone, error));
    if (alone) {
        suite->details.at[index].recurrence = LKS_RECURS_ALONE;
        return LKS_OK;
    }
    const char *command = NULL;
    LKS_TRY(find_earlier_cases(replays, suite, child->first_case, index, &command, error));
    suite->details.at[index].recurrence = command ? LKS_RECURS_AFTER_OTHERS : LKS_DID_NOT_RECUR;
    if (command)
        result->replay = lks_suite_text(suite, command);
    lks_error_append(cause, ". It did not recur on replay, alone in a new process, %s",
                     command ? "but it did after the earlier cases that the replay command runs"
                             : "so it depends on timing or on earlier cases");
    return LKS_OK;
}
