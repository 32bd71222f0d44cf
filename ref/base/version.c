/* What the library says of itself. */
#include <lockstep/version.h>

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define EXPAND_AND_SPELL(...) SPELL(__VA_ARGS__)

const char *lks_release(void)
{
    return EXPAND_AND_SPELL(LKS_RELEASE_MAJOR, LKS_RELEASE_MINOR, LKS_RELEASE_PATCH);
}

const char *lks_spec_version(void)
{
    return LKS_SPEC_VERSION;
}
