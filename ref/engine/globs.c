#include "globs.h"

#include <fnmatch.h>
#include <string.h>

bool lks_glob_matches(const char *pattern, const char *name)
{
    while (fnmatch(pattern, name, 0) != 0) {
        name = strchr(name, '.');
        if (!name)
            return false;
        name++;
    }
    return true;
}

bool lks_globs_match(lks_globs globs, const char *name)
{
    for (size_t i = 0; i < globs.count; i++) {
        if (lks_glob_matches(globs.patterns[i], name))
            return true;
    }
    return false;
}

bool lks_glob_selects(const char *pattern, const lks_parameter *parameter)
{
    for (size_t b = 0; b < parameter->bindings.count; b++) {
        const lks_binding *binding = &parameter->bindings.at[b];
        if (lks_glob_matches(pattern, binding->name))
            return true;
        for (const lks_module *module = binding->module; module; module = module->parent) {
            if (lks_glob_matches(pattern, module->name))
                return true;
        }
    }
    return false;
}
