#include "plain_text.h"

#include <strings.h>

/* glibc and musl have the C locale ready, so this allocates nothing and cannot fail. */
locale_t lks_plain_locale_begin(void)
{
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : plain;
}

void lks_plain_locale_end(locale_t before)
{
    if (before)
        freelocale(uselocale(before));
}

bool lks_same_word(const char *a, const char *b)
{
    const locale_t before = lks_plain_locale_begin();
    const bool same = strcasecmp(a, b) == 0;
    lks_plain_locale_end(before);
    return same;
}
