#include "tables.h"

#include <stdio.h>
#include <stdlib.h>

lks_schedule *parsed(const char *text)
{
    lks_error error;
    lks_schedule *schedule = NULL;
    ASSERT_OK(lks_schedule_parse(text, strlen(text), &schedule, &error));
    return schedule;
}

lks_schedule *generated(const char *name, int32_t ranks, int32_t stages_per_rank,
                        int32_t microbatches)
{
    lks_error error;
    lks_schedule *schedule = NULL;
    ASSERT_OK(lks_schedule_generate(name, ranks, stages_per_rank, microbatches, &schedule, &error));
    return schedule;
}

lks_schedule *lowered(lks_schedule *schedule)
{
    lks_error error;
    lks_schedule *result = NULL;
    ASSERT_OK(lks_schedule_lower(schedule, &result, &error));
    lks_schedule_free(schedule);
    return result;
}

/* Drops carriage returns, empty cells and the last line break, without the reader under test. */
static void tidy(char *text)
{
    char *end = text;
    for (const char *at = text; *at; at++) {
        const bool cell_empty = end == text || end[-1] == ',' || end[-1] == '\n';
        if (*at == '\n' && end > text && end[-1] == ',')
            end--;
        if (*at != '\r' && !(*at == ',' && cell_empty))
            *end++ = *at;
    }
    end[end > text && end[-1] == '\n' ? -1 : 0] = '\0';
}

void assert_table(lks_schedule *schedule, const char *expected)
{
    lks_error error;
    char *text = NULL;
    ASSERT_OK(lks_schedule_csv(schedule, &text, &error));
    tidy(text);
    ck_assert_msg(strcmp(text, expected) == 0, "got\n%.1500s\nnot\n%.1500s", text, expected);
    free(text);
    lks_schedule_free(schedule);
}

void assert_table_in_file(lks_schedule *schedule, const char *path)
{
    static char text[1 << 16];
    FILE *file = fopen(path, "rb");
    ck_assert_msg(file, "cannot open %s", path);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    ck_assert_int_eq(fclose(file), 0);
    tidy(text);
    assert_table(schedule, text);
}
