/* make_cases [--all] FOLDER: writes suite.json and a file for each section there. The plain kernels
 * compute the digests. A case with a cost keeps the one that the folder has for the same
 * description, unless --all is given. */
#include "generator.h"

#include "kinds/kernel_describe.h"

#include <ctype.h>
#include <lockstep/scalar.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { TEXT_BYTES = 4096 };

void require(bool condition, const char *what, const char *why)
{
    if (!condition) {
        (void)fprintf(stderr, "make_cases: %s: %s\n", what, why);
        exit(EXIT_FAILURE);
    }
}

__attribute__((format(printf, 1, 0))) static json_t *parse_list(const char *format,
                                                                va_list arguments)
{
    char text[TEXT_BYTES];
    (void)vsnprintf(text, sizeof text, format, arguments);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    json_error_t cause;
    json_t *value = json_loads(text, JSON_DECODE_ANY, &cause);
    require(value, text, cause.text);
    return value;
}

json_t *parse(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *value = parse_list(format, arguments);
    va_end(arguments);
    return value;
}

void extend(json_t *object, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_object_update_new(object, parse_list(format, arguments));
    va_end(arguments);
}

void merge(json_t *object, const char *text)
{
    json_t *fields = parse("%s", text);
    json_object_update_recursive(object, fields);
    json_decref(fields);
}

void append(json_t *object, const char *key, const char *format, ...)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(json_object_get(object, key), parse_list(format, arguments));
    va_end(arguments);
}

const char *lowered(const char *text)
{
    static char small[128];
    size_t i = 0;
    for (; text[i] && i + 1 < sizeof small; i++)
        small[i] = (char)tolower((unsigned char)text[i]);
    small[i] = '\0';
    return small;
}

static FILE *create(const generator *g, const char *name, const char *suffix)
{
    char path[TEXT_BYTES];
    (void)snprintf(path, sizeof path, "%s/%.*s", g->folder, (int)strcspn(name, "/"), name);
    if (strchr(name, '/'))
        (void)mkdir(path, 0777);
    (void)snprintf(path, sizeof path, "%s/%s%s", g->folder, name, suffix);
    FILE *file = fopen(path, "w");
    require(file, path, "cannot be written");
    return file;
}

static void read_stored(generator *g, const char *section)
{
    char path[TEXT_BYTES];
    (void)snprintf(path, sizeof path, "%s/%s.jsonl", g->folder, section);
    json_object_clear(g->stored);
    FILE *file = fopen(path, "r");
    if (!file)
        return;
    for (json_t *line; (line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));)
        json_object_set_new(g->stored, lks_field_text(line, "name", ""), line);
    (void)fclose(file);
}

void begin_section(generator *g, const char *section)
{
    require(!g->file || fclose(g->file) == 0, "a section", "cannot be written");
    json_object_clear(g->seen);
    g->alone = false;
    json_t *name = json_string(section);
    json_array_append_new(g->sections, name);
    g->section = json_string_value(name);
    if (g->stored)
        read_stored(g, section);
    g->file = create(g, section, ".jsonl");
}

static bool is_new(generator *g, const char *key)
{
    const bool seen = json_object_get(g->seen, key);
    json_object_set_new(g->seen, key, json_true());
    return !seen;
}

/* Gives a dear case its stored digest, if nothing else in its line has changed. */
static bool keep_digest(const generator *g, json_t *line, const char *name)
{
    json_t *stored = json_object_get(g->stored, name);
    if (!json_object_get(line, "cost") || !json_object_get(stored, "digest"))
        return false;
    json_object_set(line, "digest", json_object_get(stored, "digest"));
    return json_equal(line, stored);
}

static void add_digest(generator *g, json_t *line, const char *name)
{
    lks_error error;
    lks_case what;
    lks_trial trial;
    char digest[LKS_CASE_DIGEST_CHARS];
    require(lks_case_read(line, &what, &error) == LKS_OK, name, error.message);
    lks_trial_start(&trial, &what, LKS_EXACT);
    const lks_status status = what.kind->checks_itself
                                  ? lks_arrays_digest(&trial.pool, &trial.outputs, digest, &error)
                                  : lks_trial_run_reference(&trial, &g->reference, digest, &error);
    require(status == LKS_OK, name, error.message);
    lks_trial_free(&trial);
    extend(line, "{'digest':'%s'}", digest);
}

void add_case(generator *g, json_t *description, unsigned flags, const char *rules,
              const char *format, ...)
{
    if (strcmp(lks_field_text(description, "kind", ""), "kernel") == 0)
        require(lks_kernel_describe_needs(description), g->section, "out of memory");
    char *key = json_dumps(description, JSON_COMPACT | JSON_SORT_KEYS);
    const bool fresh = is_new(g, key);
    free(key);
    if (!fresh) {
        json_decref(description);
        return;
    }
    char name[256];
    const size_t used = (size_t)snprintf(name, sizeof name, "%s/", g->section);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(name + used, sizeof name - used, format, arguments);
    va_end(arguments);
    require(is_new(g, name), name, "two cases have this name");
    json_t *line = parse("{'name':'%s','tests':'%s'}", name, flags & ENGINE ? "engine" : "port");
    for (const char *rule = rules; *(rule += strspn(rule, " ")); rule += strcspn(rule, " "))
        append(line, "rules", "'%.*s'", (int)strcspn(rule, " "), rule);
    for (lks_case_profile profile = 0; profile < LKS_CASE_PROFILES; profile++) {
        if (flags >> profile & 1)
            append(line, "profiles", "'%s'", lks_case_profile_name(profile));
    }
    if (flags & QUICK)
        extend(line, "{'quick':true}");
    if (g->alone)
        extend(line, "{'alone':true}");
    if (!json_object_get(description, "question"))
        extend(line, "{'seed':%d}", (int)(lks_random_key(0, name) % 1000000));
    json_object_update_new(line, description);
    if (!keep_digest(g, line, name))
        add_digest(g, line, name);
    (void)json_dumpf(line, g->file, JSON_COMPACT | JSON_REAL_PRECISION(15));
    (void)fputc('\n', g->file);
    json_decref(line);
    g->count++;
}

int main(int argc, char **argv)
{
    const bool all = argc == 3 && strcmp(argv[1], "--all") == 0;
    require(argc == 2 || all, "usage", "make_cases [--all] FOLDER");
    generator g = {.folder = argv[argc - 1],
                   .sections = json_array(),
                   .seen = json_object(),
                   .stored = all ? NULL : json_object()};
    lks_error error;
    lks_port *cpu = NULL;
    const lks_port_options options = {sizeof options, 1, (const char *[]){"kernels=plain"}, 1};
    require(lks_port_open("cpu", &options, &cpu, &error) == LKS_OK, "cpu", error.message);
    g.reference.port = cpu;
    /* What others rest on comes first, so that the first failure is nearest to its cause. */
    make_port_cases(&g);
    make_communication_cases(&g);
    make_workload_cases(&g);
    make_move_cases(&g);
    make_kernel_cases(&g);
    make_feature_cases(&g);
    make_gigabyte_cases(&g);
    make_overlap_cases(&g);
    make_training_cases(&g);
    make_family_cases(&g);
    make_long_training_cases(&g);
    make_real_training_cases(&g);
    make_layout_cases(&g);
    make_schedule_cases(&g);
    json_t *index = json_pack("{si ss so}", "format", LKS_FIXTURES_FORMAT, "spec", LKS_SPEC_VERSION,
                              "sections", g.sections);
    FILE *file = create(&g, "suite", ".json");
    (void)json_dumpf(index, file, JSON_INDENT(2));
    (void)fputc('\n', file);
    require((fclose(file) | fclose(g.file)) == 0, "suite.json", "cannot be written");
    (void)printf("%zu cases in %zu sections\n", g.count, json_array_size(g.sections));
    json_decref(index);
    json_decref(g.seen);
    json_decref(g.stored);
    lks_harness_close(&g.reference.harness, false);
    lks_port_close(cpu);
    return EXIT_SUCCESS;
}
