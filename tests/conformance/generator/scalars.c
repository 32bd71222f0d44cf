/* Scalars as a long run has them, which no round number stands for (CNF-64). */
#include "sized.h"

#include <lockstep/host_math.h>
#include <math.h>
#include <string.h>

/* AdamW's corrections approach 1 through every size of difference, and then are 1. */
static void add_steps(generator *g, double beta1, double beta2, double epsilon)
{
    const double rate = 3e-4, weight_decay = 0.1;
    for (int64_t step = 2; lks_power(beta2, step * 2 / 3) > 1e-8; step += step / 2) {
        lks_error name, fields;
        lks_error_set(&name, "beta%.0f-step%d", 1000 * beta2, (int)step);
        lks_error_set(&fields, "{'real':[0.37,%.9g,%.9g,%.9g,%.9g,%.9g,%.9g,%.9g]}",
                      1 - rate * weight_decay, 1 - beta1, beta2, 1 - beta2,
                      rate / (1 - lks_power(beta1, step)), sqrt(1 - lks_power(beta2, step)),
                      epsilon);
        const variant at_step = {name.message, NULL, fields.message, "CNF-64"};
        add_sized(g, (sized){LKS_OP_ADAMW, "70001", BF16, ALL_LIVE, &at_step});
    }
}

/* A port may have a kernel for each set of factors that are exactly 1. */
static void add_ones(generator *g)
{
    for (int ones = 0; ones < 8; ones++) {
        const double clip = ones & 1 ? 1 : 0.37;
        lks_error name, operands, fields;
        lks_error_set(&name, "ones%s%s%s", ones & 1 ? "-clip" : "", ones & 2 ? "-decay" : "",
                      ones & 4 ? "-root" : "");
        lks_error_set(&operands, "{'factor':{'mean':%g}}", clip);
        lks_error_set(&fields, "{'real':[%g,%g,0.1,0.95,0.05,3e-4,%g,1e-8]}", clip,
                      ones & 2 ? 1 : 0.99997, ones & 4 ? 1 : 0.7);
        const variant one = {name.message, operands.message, fields.message, "CNF-64"};
        add_sized(g, (sized){LKS_OP_ADAMW, "1100003", BF16, ALL_LIVE, &one});
    }
}

/* The factor is one number, so one case seldom shows a second rounding. */
static void add_norms(generator *g, double largest)
{
    int64_t bits;
    memcpy(&bits, &largest, sizeof bits);
    for (int i = 1; i <= 12; i++) {
        lks_error name, operands, fields;
        lks_error_set(&name, "largest%.0f-norm%d", 100 * largest, i);
        lks_error_set(&operands, "{'squares':{'mean':%.9g}}",
                      largest * largest * (0.4 + 0.3 * i * i));
        lks_error_set(&fields, "{'whole':[%d,%" PRId64 "]}", 1 + 349529 * i, bits);
        const variant one = {name.message, operands.message, fields.message, "CNF-64"};
        add_sized(g, (sized){LKS_OP_CLIP_FACTOR, "3", F32, ALL_LIVE, &one});
    }
}

void add_real_scalars(generator *g)
{
    add_steps(g, 0.9, 0.95, 1e-8);
    add_steps(g, 0.95, 0.999, 1e-6);
    add_ones(g);
    add_norms(g, 0.3);
    add_norms(g, 1);
    add_norms(g, 2.7);
}
