#include "flags.h"

#include <errno.h>
#include <lockstep/text.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Complaints are made all over the program, by one thread. */
static lks_error *diverted;

void lks_complaints_divert(lks_error *to)
{
    diverted = to;
}

int lks_complain(int exit_status, const char *format, ...)
{
    char text[4 * sizeof(lks_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    lks_make_printable(text, '\n');
    if (diverted)
        (void)snprintf(diverted->message, sizeof diverted->message, "%.2047s", text);
    else
        (void)fprintf(stderr, "lockstep: %s\n", text);
    return exit_status;
}

/* ---- Values ---- */

/* Reads one number in range, and leaves `*end` after it and any spaces. */
static bool read_number(const lks_flag *flag, const char *text, double *number, const char **end)
{
    char *stop = NULL;
    *number = strtod(text, &stop);
    *end = stop + strspn(stop, " ");
    const bool whole = flag->kind == LKS_FLAG_INTEGER || flag->kind == LKS_FLAG_INTEGERS;
    return stop != text && *number >= flag->least && *number <= flag->most &&
           (!whole || *number == floor(*number));
}

static bool read_integer(const lks_flag *flag, const char *text, int64_t *integer)
{
    double number = 0;
    const char *end = NULL;
    if (!read_number(flag, text, &number, &end) || *end)
        return false;
    /* Plain digits are read again, since a double drops the last ones of a long number. */
    char *stop = NULL;
    errno = 0;
    *integer = strtoll(text, &stop, 10);
    if (*stop == '\0')
        return errno == 0;
    if (fabs(number) > 0x1p53)
        return false;
    *integer = (int64_t)number;
    return true;
}

static bool read_numbers(const lks_flag *flag, const char *text, lks_flag_numbers *numbers)
{
    numbers->count = 0;
    numbers->is_auto = strstr(flag->value, "|auto") && strcasecmp(text, "auto") == 0;
    if (numbers->is_auto)
        return true;
    for (; numbers->count < LKS_FLAG_MAX_VALUES; text++) {
        if (!read_number(flag, text, &numbers->at[numbers->count++], &text))
            return false;
        if (*text != ',')
            return *text == '\0';
    }
    return false;
}

static bool read_size(const char *text, uint64_t *bytes)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},      {"B", 1},        {"KB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
                 {"TB", 1e12}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    char *unit = NULL;
    const double number = strtod(text, &unit);
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        const double size = number * units[i].bytes;
        if (strcasecmp(unit + strspn(unit, " "), units[i].name) == 0 && size >= 1 &&
            size <= 0x1p60) {
            *bytes = (uint64_t)size;
            return true;
        }
    }
    return false;
}

static bool read_choice(const char *choices, const char *text, int *choice)
{
    for (*choice = 0; *choices; ++*choice) {
        const size_t length = strcspn(choices, "|");
        if (strlen(text) == length && strncasecmp(text, choices, length) == 0)
            return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

static bool read_value(const lks_flag *flag, const char *text, void *field)
{
    const char *end = NULL;
    lks_flag_texts *texts = field;
    switch (flag->kind) {
    case LKS_FLAG_INTEGER:
        return read_integer(flag, text, field);
    case LKS_FLAG_REAL:
        return read_number(flag, text, field, &end) && *end == '\0';
    case LKS_FLAG_SIZE:
        return read_size(text, field);
    case LKS_FLAG_CHOICE:
        return read_choice(flag->value, text, field);
    case LKS_FLAG_TEXT:
        *(const char **)field = text;
        return true;
    case LKS_FLAG_TEXTS:
        if (texts->count == LKS_FLAG_MAX_VALUES)
            return false;
        texts->at[texts->count++] = text;
        return true;
    default:
        return read_numbers(flag, text, field);
    }
}

static void refuse_value(const lks_flag *flag, const char *text)
{
    const bool whole = flag->kind == LKS_FLAG_INTEGER || flag->kind == LKS_FLAG_INTEGERS;
    const bool list = flag->kind == LKS_FLAG_INTEGERS || flag->kind == LKS_FLAG_REALS;
    /* A table's double cannot hold the largest seed, and rounds it up. */
    const long double most = whole ? fminl(flag->most, (long double)INT64_MAX) : flag->most;
    char wanted[256];
    if (flag->kind == LKS_FLAG_CHOICE)
        (void)snprintf(wanted, sizeof wanted, "one of %s", flag->value);
    else if (flag->kind == LKS_FLAG_SIZE)
        (void)snprintf(wanted, sizeof wanted, "a size such as 80GiB, 24GB or a number of bytes");
    else if (flag->kind == LKS_FLAG_TEXTS)
        (void)snprintf(wanted, sizeof wanted, "at most %d values", LKS_FLAG_MAX_VALUES);
    else
        (void)snprintf(wanted, sizeof wanted, "%s%snumber%s from %.15g to %.*Lg%s",
                       list ? "" : "a ", whole ? "whole " : "", list ? "s" : "", flag->least,
                       whole ? 19 : 15, most, list ? ", joined by commas" : "");
    (void)lks_complain(0, "--%s takes %s, not \"%s\"", flag->name, wanted, text);
}

/* ---- Names ---- */

/* Insertions, deletions and replacements that turn one word into the other. */
static size_t edit_distance(const char *from, const char *to)
{
    size_t row[64];
    const size_t length = strnlen(to, sizeof row / sizeof *row - 1);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *from; from++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            const size_t replaced = diagonal + (*from != to[j - 1]);
            const size_t gapped = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
            diagonal = row[j];
            row[j] = replaced < gapped ? replaced : gapped;
        }
    }
    return row[length];
}

void lks_suggest(const char *word, const char *candidate, const char **best)
{
    const size_t distance = edit_distance(word, candidate), length = strlen(word);
    const bool close = 5 * distance <= 2 * length || (length >= 3 && strstr(candidate, word)) ||
                       strncmp(word, candidate, strlen(candidate)) == 0;
    if (close && (!*best || distance < edit_distance(word, *best)))
        *best = candidate;
}

static const lks_flag *find_flag(const lks_syntax *syntax, const char *word)
{
    const char *start = word + strspn(word, "-"), *nearest = NULL;
    char name[64];
    (void)snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    for (const lks_flag_group *group = syntax->groups; group->flags; group++) {
        for (const lks_flag *flag = group->flags; flag->name; flag++) {
            if (start == word + 2 && strcmp(name, flag->name) == 0)
                return flag;
            lks_suggest(name, flag->name, &nearest);
        }
    }
    const int length = (int)strcspn(word, "=");
    if (nearest)
        (void)lks_complain(0, "%s has no flag %.*s; did you mean --%s?", syntax->command, length,
                           word, nearest);
    else
        (void)lks_complain(0, "%s has no flag %.*s; see `lockstep %s --help`", syntax->command,
                           length, word, syntax->command);
    return NULL;
}

bool lks_flag_given(const lks_arguments *arguments, const char *name)
{
    for (size_t i = 0; i < arguments->given_count; i++) {
        if (strcmp(arguments->given[i]->name, name) == 0)
            return true;
    }
    return false;
}

/* ---- The command line ---- */

/* Takes the flag at words[0], and returns how many words it used, or 0 after a complaint. */
static int take_flag(const lks_flag *flag, int count, char *const *words, void *options)
{
    void *field = (char *)options + flag->offset;
    const char *equals = strchr(words[0], '=');
    if (flag->kind == LKS_FLAG_SWITCH) {
        *(bool *)field = true;
        return equals ? lks_complain(0, "--%s takes no value", flag->name) : 1;
    }
    const char *text = "";
    if (equals)
        text = equals + 1;
    else if (count > 1 && strncmp(words[1], "--", 2) != 0)
        text = words[1];
    if (*text == '\0')
        return lks_complain(0, "--%s needs a value: --%s %s", flag->name, flag->name, flag->value);
    if (!read_value(flag, text, field)) {
        refuse_value(flag, text);
        return 0;
    }
    return equals ? 1 : 2;
}

static void record_flag(lks_arguments *arguments, const lks_flag *flag)
{
    const bool takes_one_value = flag->kind != LKS_FLAG_SWITCH && flag->kind != LKS_FLAG_TEXTS;
    for (size_t i = 0; i < arguments->given_count; i++) {
        if (arguments->given[i] == flag) {
            arguments->replaced[i] = takes_one_value;
            return;
        }
    }
    arguments->given[arguments->given_count++] = flag;
}

bool lks_flags_read(const lks_syntax *syntax, int count, char *const *words, void *options,
                    lks_arguments *arguments, int *exit_status)
{
    *arguments = (lks_arguments){0};
    *exit_status = LKS_EXIT_OK;
    for (int i = 0; i < count; i++) {
        if (strcmp(words[i], "--help") == 0 || strcmp(words[i], "-h") == 0) {
            lks_flags_help(syntax);
            return false;
        }
    }
    *exit_status = LKS_EXIT_BAD_INPUT;
    for (int i = 0; i < count;) {
        if (words[i][0] != '-') {
            if (arguments->operand_count == syntax->most_operands) {
                (void)lks_complain(0, "%s does not expect \"%s\"; see `lockstep %s --help`",
                                   syntax->command, words[i], syntax->command);
                return false;
            }
            arguments->operands[arguments->operand_count++] = words[i++];
            continue;
        }
        const lks_flag *flag = find_flag(syntax, words[i]);
        const int used = flag ? take_flag(flag, count - i, words + i, options) : 0;
        if (used == 0)
            return false;
        record_flag(arguments, flag);
        i += used;
    }
    *exit_status = LKS_EXIT_OK;
    return true;
}

void lks_flags_warn(const lks_arguments *arguments, FILE *out)
{
    for (size_t i = 0; i < arguments->given_count; i++) {
        if (arguments->replaced[i])
            (void)fprintf(
                out, "lockstep: warning: --%s is given more than once; the last value is used\n",
                arguments->given[i]->name);
    }
}

bool lks_flags_parse(const lks_syntax *syntax, int count, char *const *words, void *options,
                     lks_arguments *arguments, int *exit_status)
{
    if (!lks_flags_read(syntax, count, words, options, arguments, exit_status))
        return false;
    lks_flags_warn(arguments, stderr);
    return true;
}

/* ---- Help ---- */

enum { HELP_INDENT = 31, HELP_WIDTH = 100 };

static void print_flag(const lks_flag *flag)
{
    int column =
        printf("  --%s%s%s", flag->name, flag->value ? " " : "", flag->value ? flag->value : "");
    bool crowded = column >= HELP_INDENT;
    for (const char *word = flag->help; *word; word += strspn(word, " ")) {
        const int length = (int)strcspn(word, " ");
        if (crowded || column + 1 + length > HELP_WIDTH) {
            (void)putchar('\n');
            column = 0;
            crowded = false;
        }
        column +=
            printf("%*s %.*s", column < HELP_INDENT ? HELP_INDENT - column : 0, "", length, word);
        word += length;
    }
    (void)putchar('\n');
}

void lks_flags_help(const lks_syntax *syntax)
{
    (void)fputs(syntax->usage, stdout);
    for (const lks_flag_group *group = syntax->groups; group->flags; group++) {
        (void)printf("\n%s:\n", group->heading);
        for (const lks_flag *flag = group->flags; flag->name; flag++)
            print_flag(flag);
    }
    (void)printf("\nExamples:\n%s", syntax->examples);
}
