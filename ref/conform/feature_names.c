#include "feature_names.h"

#include <lockstep/operations.h>

lks_error lks_features_text(uint64_t features)
{
    lks_error text = {""};
    for (uint64_t bit = 1; lks_feature_name(bit); bit <<= 1) {
        if (features & bit)
            lks_error_append(&text, "%s%s", text.message[0] ? ", " : "", lks_feature_name(bit));
    }
    return text.message[0] ? text : (lks_error){"none"};
}

json_t *lks_features_json(uint64_t features)
{
    json_t *names = json_array();
    for (uint64_t bit = 1; lks_feature_name(bit); bit <<= 1) {
        if (features & bit && json_array_append_new(names, json_string(lks_feature_name(bit)))) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

uint64_t lks_features_read(lks_fault *fault, const json_t *object)
{
    const json_t *list = lks_json_member(object, "features");
    uint64_t features = 0;
    for (uint64_t bit = 1; lks_feature_name(bit); bit <<= 1) {
        if (lks_field_lists(list, lks_feature_name(bit)))
            features |= bit;
    }
    if (list &&
        (!json_is_array(list) || json_array_size(list) != (size_t)__builtin_popcountll(features)))
        lks_fault_set(fault, LKS_BAD_INPUT, "features is %s, not a list of some of: %s",
                      lks_json_quote(list).text, lks_features_text(UINT64_MAX).message);
    return features;
}
