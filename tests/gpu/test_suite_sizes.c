/* The suite's costly kernel cases are too large for the simulator. But without running them, the
 * port must take each one, with less than 16 GiB of scratch. */
#include "simulated.h"

#include <glob.h>
#include <jansson.h>
#include <lockstep/operand.h>
#include <lockstep/operations.h>
#include <lockstep/wide.h>
#include <stdio.h>
#include <stdlib.h>

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static uint32_t read_integers(const json_t *list, int64_t *to)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        to[i] = json_integer_value(json_array_get(list, i));
    return (uint32_t)json_array_size(list);
}

static lks_operand operand_of(const json_t *described, lks_access access, lks_profile profile)
{
    const char *name = text_of(described, "type");
    if (strcmp(name, "absent") == 0)
        return (lks_operand){0};
    lks_type type = profile == LKS_EXACT ? LKS_I64 : LKS_F32; /* of a gradient or a total */
    for (lks_type named = LKS_F32; named <= LKS_U8; named++)
        type = strcmp(name, lks_type_name(named)) == 0 ? named : type;
    int64_t shape[LKS_MAX_RANK] = {profile == LKS_EXACT ? LKS_WIDE_WORDS : 1};
    const uint32_t rank =
        strcmp(name, "total") == 0 ? 1 : read_integers(json_object_get(described, "shape"), shape);
    return lks_operand_dense(type, access, shape, rank);
}

/* PORT-4 */
static void expect_taken(const lks_port *port, const json_t *test, lks_profile profile)
{
    lks_operand operands[LKS_MAX_OPERANDS];
    lks_launch launch = {sizeof launch, LKS_OP_FILL, profile, .operands = operands};
    while (strcmp(lks_op_name(launch.op), text_of(test, "op")) != 0)
        launch.op++;
    const lks_operation *operation = lks_operation_of(launch.op);
    read_integers(json_object_get(test, "whole"), launch.scalars.whole);
    launch.operand_count = lks_operation_operand_count(operation);
    for (uint32_t i = 0; i < launch.operand_count; i++)
        operands[i] = operand_of(json_array_get(json_object_get(test, "operands"), i),
                                 operation->operands[i].access, profile);
    lks_error error = {""};
    uint64_t bytes = 0;
    const lks_status status =
        lks_port_functions(port)->scratch_bytes(lks_port_instance(port), &launch, &bytes, &error);
    ck_assert_msg(status == LKS_OK && bytes < 16ULL << 30, "%s: %" PRIu64 " bytes of scratch. %s",
                  text_of(test, "name"), bytes, error.message);
}

/* Returns how many launches it has checked. */
static int check_file(const lks_port *port, const char *path)
{
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    char *line = NULL;
    size_t room = 0;
    int checked = 0;
    while (getline(&line, &room, file) > 0) {
        json_t *test = strstr(line, "\"cost\"") ? json_loads(line, 0, NULL) : NULL;
        const json_t *profiles = json_object_get(test, "profiles");
        for (size_t i = 0; i < json_array_size(profiles); i++, checked++) {
            const bool exact = strcmp(json_string_value(json_array_get(profiles, i)), "exact") == 0;
            expect_taken(port, test, exact ? LKS_EXACT : LKS_FAST);
        }
        json_decref(test);
    }
    free(line);
    ck_assert_int_eq(fclose(file), 0);
    return checked;
}

START_TEST(no_costly_case_is_declined)
{
    lks_port *port = open_gpu(NULL);
    glob_t files;
    ck_assert_int_eq(glob(LKS_SOURCE_DIR "/fixtures/numerics/*.jsonl", 0, NULL, &files), 0);
    int checked = 0;
    for (size_t i = 0; i < files.gl_pathc; i++)
        checked += check_file(port, files.gl_pathv[i]);
    ck_assert_int_gt(checked, 4000);
    globfree(&files);
    lks_port_close(port);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, no_costly_case_is_declined);
}
