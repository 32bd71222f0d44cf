#include "patterns.h"

#include <string.h>

static size_t pattern_length(const char *text)
{
    size_t length = 0;
    for (bool bracketed = false; text[length] && (bracketed || text[length] != ','); length++)
        bracketed = text[length] == '[' || (bracketed && text[length] != ']');
    return length;
}

int lks_patterns_split(lks_patterns *patterns, const char *const *values, size_t count,
                       lks_globs *globs)
{
    *globs = (lks_globs){patterns->at + patterns->count, 0};
    for (size_t i = 0; i < count; i++) {
        for (const char *text = values[i]; *text; text += strspn(text, ", ")) {
            const size_t length = pattern_length(text);
            if (length >= sizeof patterns->text - patterns->used ||
                patterns->count == sizeof patterns->at / sizeof *patterns->at)
                return lks_complain(LKS_EXIT_BAD_INPUT,
                                    "there are too many patterns; use wildcards");
            patterns->at[patterns->count++] = memcpy(patterns->text + patterns->used, text, length);
            patterns->used += length + 1;
            globs->count++;
            text += length;
        }
    }
    return LKS_EXIT_OK;
}
