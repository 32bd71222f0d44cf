#include "settings.cuh"

#include "failure.cuh"

#include <charconv>
#include <cinttypes>
#include <cstring>
#include <string>

namespace lks::gpu
{
namespace
{

struct Key {
    const char *name;
    int64_t Settings::*value;
    int64_t least, most;
};

constexpr Key keys[] = {{"device", &Settings::device, 0, 1023},
                        {"panel", &Settings::panel, 1, 16384},
                        {"connect_ms", &Settings::connect_ms, 1, INT32_MAX},
                        {"close_ms", &Settings::close_ms, 1, INT32_MAX}};

int64_t read_value(const Key &key, const char *text)
{
    const char *end = text + strlen(text);
    int64_t value = key.least - 1;
    if (std::from_chars(text, end, value).ptr != end || value < key.least || value > key.most)
        fail(LKS_BAD_INPUT,
             "the cuda port's %s is \"%s\": give a whole number from %" PRId64 " to %" PRId64,
             key.name, text, key.least, key.most);
    return value;
}

bool is_always(const char *text)
{
    if (strcmp(text, "needed") != 0 && strcmp(text, "always") != 0)
        fail(LKS_BAD_INPUT, "the cuda port's nccl is \"%s\": give needed or always", text);
    return strcmp(text, "always") == 0;
}

void read_setting(const char *text, Settings &settings)
{
    const std::string name(text, strcspn(text, "="));
    const char *value = text + name.size() + (text[name.size()] == '=');
    if (name == "nccl") {
        settings.always_nccl = is_always(value);
        return;
    }
    for (const Key &key : keys) {
        if (name == key.name) {
            settings.*key.value = read_value(key, value);
            return;
        }
    }
    fail(LKS_BAD_INPUT,
         "the cuda port has no setting \"%s\"; it has device, panel, nccl, connect_ms, close_ms",
         name.c_str());
}

} // namespace

Settings read_settings(const lks_port_options &options)
{
    Settings settings;
    for (size_t i = 0; i < options.setting_count; i++)
        read_setting(options.settings[i], settings);
    return settings;
}

} // namespace lks::gpu
