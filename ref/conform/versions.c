#include "versions.h"

#include <lockstep/conform.h>
#include <string.h>

static const char *const names[] = {[LKS_SPEC_1_0] = "1.0", [LKS_SPEC_1_1] = LKS_SPEC_VERSION};

const char *lks_spec_name(lks_spec spec)
{
    return names[spec];
}

bool lks_spec_find(const char *name, lks_spec newest, lks_spec *spec)
{
    for (lks_spec known = 0; known <= newest && known <= LKS_SPEC_NEWEST; known++) {
        if (strcmp(name, names[known]) == 0) {
            *spec = known;
            return true;
        }
    }
    return false;
}

lks_status lks_spec_read(const json_t *document, int format, lks_spec *spec, lks_error *error)
{
    int64_t given = 0;
    if (lks_json_whole(json_object_get(document, "format"), &given) && given >= 1 &&
        given <= LKS_FIXTURES_FORMAT &&
        lks_spec_find(lks_field_text(document, "spec", ""), *spec, spec))
        return LKS_OK;
    return lks_fail(error, LKS_BAD_INPUT,
                    "it needs \"format\": %d and \"spec\": \"%s\" or earlier, but has format %s "
                    "and spec %s",
                    format, names[*spec], lks_json_quote(json_object_get(document, "format")).text,
                    lks_json_quote(json_object_get(document, "spec")).text);
}
