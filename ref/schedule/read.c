/* Reading PyTorch's CSV, as PyTorch writes it and as spreadsheets save it (SCH-1, SCH-2). */
#include "schedule_table.h"
#include "sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_BYTES = 1 << 29, SHOWN_BYTES = 40 };

typedef struct span {
    const char *at, *end;
} span;

/* Not toupper, which follows the locale. */
static int upper(char c)
{
    return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c;
}

/* Moves past `word`, given in upper case, if the text starts with it in any case. */
static bool take(span *text, const char *word)
{
    const char *at = text->at;
    for (; *word; word++, at++) {
        if (at == text->end || upper(*at) != *word)
            return false;
    }
    text->at = at;
    return true;
}

/* Quotes count as blanks: no action holds one, and separators end a cell even inside them. */
static void skip_blanks(span *text)
{
    while (take(text, " ") || take(text, "\"") || take(text, "\r") || take(text, "\n") ||
           take(text, "\xC2\xA0") /* a no-break space */) {
    }
}

static bool take_token(span *text, const char *word)
{
    skip_blanks(text);
    return take(text, word);
}

static bool take_number(span *text, int32_t *number)
{
    skip_blanks(text);
    const char *first = text->at;
    int64_t value = 0;
    for (; text->at < text->end && *text->at >= '0' && *text->at <= '9'; text->at++) {
        value = 10 * value + (*text->at - '0');
        if (value >= INT32_MAX)
            return false;
    }
    *number = (int32_t)value;
    return text->at > first;
}

static bool take_leaf(span *text, lks_action *leaf)
{
    *leaf = lks_leaf(LKS_ACTION_F, -1, -1);
    if (!take_number(text, &leaf->stage))
        return false;
    skip_blanks(text);
    for (int kind = 0; kind < LKS_ACTION_KINDS; kind++) {
        leaf->kind = (lks_action_kind)kind;
        if (kind != LKS_ACTION_OVERLAP_F_B && take(text, lks_action_kind_name(leaf->kind)))
            return !lks_has_microbatch(leaf->kind) || take_number(text, &leaf->microbatch);
    }
    return false;
}

static bool take_action(span *text, lks_action *action, lks_action parts[LKS_MAX_ACTION_PARTS])
{
    if (!take_token(text, "("))
        return take_leaf(text, action);
    uint32_t count = 0;
    do {
        if (count == LKS_MAX_ACTION_PARTS || !take_leaf(text, &parts[count]) ||
            !lks_is_compute(parts[count].kind))
            return false;
        count++;
    } while (take_token(text, ";") || take(text, ",") || take(text, "\t"));
    *action = lks_overlap(parts, count);
    return count > 1 && take_token(text, ")") &&
           take_token(text, lks_action_kind_name(LKS_ACTION_OVERLAP_F_B));
}

static bool is_blank(span text)
{
    skip_blanks(&text);
    return text.at == text.end;
}

/* PyTorch 2.16 lists where it waits for a send or a reduction. Lockstep works that out itself. */
static bool is_wait(span cell)
{
    int32_t number = 0;
    if (!take_number(&cell, &number) || !take(&cell, "WAIT_"))
        return false;
    if (take(&cell, "SEND_F") || take(&cell, "SEND_B"))
        return take_number(&cell, &number) && is_blank(cell);
    return take(&cell, "REDUCE_GRAD") && is_blank(cell);
}

typedef struct reader {
    lks_schedule *schedule;
    span rest;
    size_t line, column;
    bool quoted, row_begun;
} reader;

/* The cell may hold anything, so only printable ASCII reaches the message as it is. */
static void refuse_cell(const reader *from, span cell)
{
    lks_error shown = {""};
    for (const char *at = cell.at; at < cell.end && at < cell.at + SHOWN_BYTES; at++) {
        const unsigned char c = (unsigned char)*at;
        if (c < ' ' || c > '~')
            lks_error_append(&shown, "\\x%02x", c);
        else if (c != '"')
            lks_error_append(&shown, "%c", c);
    }
    lks_fault_set(
        &from->schedule->fault, LKS_BAD_INPUT, "row %zu, column %zu: \"%s%s\" is not an action; %s",
        from->line, from->column, shown.message, cell.end - cell.at > SHOWN_BYTES ? "..." : "",
        *cell.at == '(' ? "an overlap joins 2 to 8 of F, B, I and W, as in (0F3;3B1)OVERLAP_F_B"
                        : "a schedule has a row for each rank and no headings, with cells such as "
                          "0F1, 2B0, 2I3, 2W3, 1SEND_F0 or 0UNSHARD");
}

static void add_cell(reader *from, span cell)
{
    lks_schedule *schedule = from->schedule;
    skip_blanks(&cell);
    if (cell.at == cell.end || is_wait(cell))
        return;
    lks_action action, parts[LKS_MAX_ACTION_PARTS];
    span rest = cell;
    if (!take_action(&rest, &action, parts) || !is_blank(rest)) {
        refuse_cell(from, cell);
        return;
    }
    const lks_row new_row = {.line = from->line};
    if (!from->row_begun && !LKS_PUSH(&schedule->pool, &schedule->rows, &new_row))
        return;
    from->row_begun = true;
    const int32_t rank = lks_schedule_ranks(schedule) - 1;
    if (rank >= LKS_SCHEDULE_MAX_RANKS)
        lks_fault_set(&schedule->fault, LKS_BAD_INPUT, "row %zu: a schedule has at most %d ranks",
                      from->line, LKS_SCHEDULE_MAX_RANKS);
    lks_schedule_append(schedule, rank, action);
    (void)LKS_PUSH(&schedule->pool, &schedule->rows.at[rank].columns, &from->column);
}

static bool is_line_end(char c)
{
    return c == '\r' || c == '\n';
}

static void skip_comment(span *text)
{
    if (!take(text, "#"))
        return;
    while (text->at < text->end && !is_line_end(*text->at))
        text->at++;
}

/* Every separator is accepted at once, so none has to be guessed. A spreadsheet may have split an
 * overlap at its semicolon, so inside the brackets any of them parts the sub-actions. */
static span take_cell(reader *from)
{
    const char *first = from->rest.at, *at = first;
    for (bool in_overlap = false; at < from->rest.end; at++) {
        const bool separator = *at == ',' || *at == ';' || *at == '\t';
        if ((separator && !in_overlap) || (is_line_end(*at) && !from->quoted))
            break;
        from->quoted ^= *at == '"';
        in_overlap = *at == '(' || (in_overlap && *at != ')');
    }
    from->rest.at = at;
    return (span){first, at};
}

static void read_rows(lks_schedule *schedule, span text)
{
    reader from = {.schedule = schedule, .rest = text, .line = 1, .column = 1};
    (void)take(&from.rest, "\xEF\xBB\xBF");
    (void)take(&from.rest, "SEP="); /* Excel's hint; its separator is left, as an empty row */
    while (from.rest.at < from.rest.end && schedule->fault.status == LKS_OK) {
        if (from.column == 1)
            skip_comment(&from.rest);
        add_cell(&from, take_cell(&from));
        if (take(&from.rest, "\r\n") || take(&from.rest, "\n") || take(&from.rest, "\r")) {
            from.line++;
            from.column = 1;
            from.row_begun = false;
        } else if (from.rest.at < from.rest.end) {
            from.rest.at++;
            from.column++;
        }
    }
    if (from.quoted)
        lks_fault_set(&schedule->fault, LKS_BAD_INPUT, "row %zu: a quote is never closed",
                      from.line);
    if (schedule->rows.count == 0)
        lks_fault_set(&schedule->fault, LKS_BAD_INPUT,
                      "the schedule is empty; it needs a row of actions for each rank");
}

/* A spreadsheet's "Unicode text" is UTF-16. Actions are ASCII, so one byte a character is kept. */
static span narrow_utf16(lks_pool *pool, span text)
{
    const bool little = take(&text, "\xFF\xFE");
    if (!little && !take(&text, "\xFE\xFF"))
        return text;
    const size_t length = (size_t)(text.end - text.at) / 2;
    char *narrow = LKS_NEW(pool, char, length);
    if (!narrow)
        return text;
    for (size_t i = 0; i < length; i++) {
        const unsigned char *pair = (const unsigned char *)text.at + 2 * i;
        const int code = pair[little] << 8 | pair[!little];
        narrow[i] = (char)(code < 0x80 ? code : code == 0xA0 ? ' ' : '?');
    }
    return (span){narrow, narrow + length};
}

static lks_status refuse_length(lks_error *error)
{
    return lks_fail(error, LKS_BAD_INPUT, "a schedule takes less than %d MiB", MOST_BYTES >> 20);
}

lks_status lks_schedule_parse(const char *text, size_t length, lks_schedule **schedule,
                              lks_error *error)
{
    *schedule = NULL;
    if (length >= MOST_BYTES)
        return refuse_length(error);
    lks_schedule *built = NULL;
    LKS_TRY(lks_schedule_begin(0, &built, error));
    lks_pool scratch = {.fault = &built->fault};
    read_rows(built, narrow_utf16(&scratch, (span){text, text + length}));
    lks_pool_free(&scratch);
    return lks_schedule_finish(built, schedule, error);
}

/* Reads to the end whatever the size is said to be, so that a pipe or a terminal works. The caller
 * frees `*text`. */
static lks_status read_all(FILE *file, char **text, size_t *length, lks_error *error)
{
    struct stat info = {0};
    (void)fstat(fileno(file), &info);
    if (info.st_size >= MOST_BYTES)
        return refuse_length(error);
    if ((S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode)) && !isatty(fileno(file)))
        return lks_fail(error, LKS_BAD_INPUT, "it is a device, not a file or a pipe");
    for (size_t room = 4096; room <= MOST_BYTES; room *= 2) {
        char *grown = realloc(*text, room);
        if (!grown)
            return lks_fail_memory(error);
        *text = grown;
        *length += fread(grown + *length, 1, room - *length, file);
        if (*length < room)
            break;
    }
    if (!ferror(file))
        return LKS_OK;
    lks_error_errno(error, "cannot read the schedule");
    return LKS_BAD_INPUT;
}

lks_status lks_schedule_read(const char *path, lks_schedule **schedule, lks_error *error)
{
    *schedule = NULL;
    FILE *file = fopen(path, "rb");
    if (!file) {
        lks_error_errno(error, "%s: cannot open the schedule", path);
        return LKS_BAD_INPUT;
    }
    char *text = NULL;
    size_t length = 0;
    lks_status status = read_all(file, &text, &length, error);
    (void)fclose(file);
    if (status == LKS_OK)
        status = lks_schedule_parse(text, length, schedule, error);
    free(text);
    if (status != LKS_OK)
        lks_error_prefix(error, "%s", path);
    return status;
}
