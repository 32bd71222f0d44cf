#include "versions.h"

#include <lockstep/conform.h>
#include <string.h>

typedef struct version {
    const char *name;
    int format;
} version;

static const version versions[] = {
    [LKS_SPEC_1_0] = {"1.0", 1}, [LKS_SPEC_1_1] = {LKS_SPEC_VERSION, LKS_FIXTURES_FORMAT}};

const char *lks_spec_name(lks_spec spec)
{
    return versions[spec].name;
}

bool lks_spec_find(const char *name, lks_spec newest, lks_spec *spec)
{
    for (lks_spec known = 0; known <= newest; known++) {
        if (strcmp(name, versions[known].name) == 0) {
            *spec = known;
            return true;
        }
    }
    return false;
}

lks_status lks_spec_read(const json_t *document, lks_spec newest, lks_spec *spec, lks_error *error)
{
    int64_t format = 0;
    if (lks_json_whole(json_object_get(document, "format"), &format) && format >= 1 &&
        format <= LKS_FIXTURES_FORMAT &&
        lks_spec_find(lks_field_text(document, "spec", ""), newest, spec))
        return LKS_OK;
    return lks_fail(error, LKS_BAD_INPUT,
                    "it needs \"format\": %d and \"spec\": \"%s\", or earlier ones, but has format "
                    "%s and spec %s",
                    versions[newest].format, versions[newest].name,
                    lks_json_quote(json_object_get(document, "format")).text,
                    lks_json_quote(json_object_get(document, "spec")).text);
}

json_t *lks_spec_json(lks_spec spec)
{
    return json_pack("{si ss}", "format", versions[spec].format, "spec", versions[spec].name);
}
