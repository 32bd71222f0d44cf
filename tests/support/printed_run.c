#include "printed_run.h"

#include "testing.h"

#include <jansson.h>

printed_run read_printed_run(outcome result)
{
    ck_assert_msg(result.status == 0, "status %d: %.1000s", result.status, result.err);
    printed_run run = {0};
    for (const char *line = result.out; *line; line += *line == '\n') {
        const size_t length = strcspn(line, "\n");
        json_t *object = json_loadb(line, length, 0, NULL);
        double loss, norm;
        const char *digest;
        if (json_unpack(object, "{s:F, s:F}", "loss", &loss, "grad_norm", &norm) == 0) {
            ck_assert_int_lt(run.steps, PRINTED_STEPS);
            run.losses[run.steps] = (float)loss;
            run.norms[run.steps++] = (float)norm;
        } else {
            ck_assert_msg(json_unpack(object, "{s:s}", "digest", &digest) == 0, "%.200s", line);
            ck_assert_uint_eq(strlen(digest), sizeof run.digest - 1);
            memcpy(run.digest, digest, sizeof run.digest);
        }
        json_decref(object);
        line += length;
    }
    return run;
}
