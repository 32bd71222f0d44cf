/* The list of differences that `lockstep diff` reports. */
#include "diff.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_LISTED = 20 };

/* Names come from files: one that is cut short or holds controls must still print as one line. */
static json_t *printable(char *text)
{
    json_t *valid = json_string(text);
    for (char *letter = text; *letter; letter++) {
        if ((unsigned char)*letter < ' ' || (!valid && (unsigned char)*letter > '~'))
            *letter = '?';
    }
    json_decref(valid);
    return json_string(text);
}

void lks_diff_found(lks_diff *diff, const char *tensor, const char *format, ...)
{
    if (diff->differing++ >= MOST_LISTED)
        return;
    lks_error said;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(said.message, sizeof said.message, format, arguments);
    va_end(arguments);
    (void)json_array_append_new(diff->differences, json_pack("{ss so}", "tensor", tensor, "message",
                                                             printable(said.message)));
}
