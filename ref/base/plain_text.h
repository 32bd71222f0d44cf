/* Text whose meaning must not follow the locale that the library's caller has chosen (DAT-13). */
#ifndef LKS_BASE_PLAIN_TEXT_H
#define LKS_BASE_PLAIN_TEXT_H

#include <locale.h>
#include <stdbool.h>

/* Between these two calls the thread reads and writes numbers as the C locale does. */
locale_t lks_plain_locale_begin(void);
void lks_plain_locale_end(locale_t before);

/* Equal but for the case of ASCII letters. To a Turkish strcasecmp, I and i differ. */
bool lks_same_word(const char *a, const char *b);

#endif
