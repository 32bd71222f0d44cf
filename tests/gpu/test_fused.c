/* The fused operations against their parts on the same port. test_kernels.c holds them against the
 * reference. */
#include "launching.h"
#include "sizes.h"

#include <lockstep/fused.h>

/* How many of the port's own kernels each takes, in fast bf16. cuBLAS's are not counted. */
static const struct {
    lks_op op;
    int64_t kernels;
} fused[] = {{LKS_OP_ADAMW_CLIPPED, 1}, {LKS_OP_LINEAR_GRAD_WEIGHT_SET, 0},
             {LKS_OP_ADD_RMSNORM, 1},   {LKS_OP_RMSNORM_GRAD, 2},
             {LKS_OP_ROTARY_SPLIT, 1},  {LKS_OP_ROTARY_SPLIT_GRAD, 1},
             {LKS_OP_SWIGLU_PACKED, 1}, {LKS_OP_SWIGLU_PACKED_GRAD, 1}};

static size_t chosen;

static recipe recipe_of(lks_profile profile, storage types, uint64_t seed)
{
    return (recipe){fused[chosen].op,
                    profile,
                    {4, 5, 19, 3, 6},
                    ORDINARY,
                    types,
                    .ragged = seed % 2 == 1,
                    .variant = seed % 4 == 3,
                    .seed = seed};
}

/* NUM-60 to NUM-71 */
static void compare_with_parts(rig *on)
{
    for (uint64_t seed = 0; seed < 6; seed++) {
        const lks_profile profile = seed < 4 ? LKS_FAST : LKS_EXACT;
        trial whole, parts;
        trial_make(&whole, recipe_of(profile, seed == 0 ? ALL_BF16 : MIXED, seed));
        trial_copy(&parts, &whole);
        run_on_port(on, &whole, false);
        run_parts_on_port(on, &parts);
        /* This sum over positions is in another order. */
        const bool reordered = fused[chosen].op == LKS_OP_RMSNORM_GRAD && profile == LKS_FAST;
        for (int64_t i = 0; reordered && i < whole.operands[6].shape[0]; i++) {
            ck_assert_float_eq_tol(trial_get(&whole, 6, i), trial_get(&parts, 6, i), 1e-4F);
            trial_set(&whole, 6, i, trial_get(&parts, 6, i));
        }
        assert_same_bits(&whole, &parts);
        trial_free(&whole);
        trial_free(&parts);
    }
}

static void count_kernels(rig *on)
{
    trial t;
    trial_make(&t, recipe_of(LKS_FAST, ALL_BF16, 0));
    const int64_t before = simulated_count("launches");
    run_on_port(on, &t, false);
    ck_assert_int_eq(simulated_count("launches") - before, fused[chosen].kernels);
    trial_free(&t);
}

START_TEST(a_fused_operation_has_the_bits_of_its_parts_in_fewer_kernels)
{
    chosen = (size_t)_i;
    run_on_gpus(1, NULL, compare_with_parts);
    run_on_gpus(1, NULL, count_kernels);
}
END_TEST

/* NUM-63 */
static void drop_an_update(rig *on)
{
    trial t;
    trial_make(&t,
               (recipe){.op = LKS_OP_ADAMW_CLIPPED, .size = {1, 1, 37, 0, 0}, .types = ALL_BF16});
    trial_set(&t, 1, 0, NAN);
    expect_reference(on, &t, false);
}

/* NUM-62: any one of more flags than a warp has lanes. */
static void flag_a_step(rig *on)
{
    for (int flag = 0; flag < 70; flag += 23) {
        trial t;
        trial_make(&t,
                   (recipe){LKS_OP_CLIP_FACTOR, (lks_profile)(flag % 2), .size = {.other = 70}});
        ((int32_t *)t.data[2])[flag] = 1;
        run_on_port(on, &t, false);
        ck_assert_float_nan(trial_get(&t, 3, 0));
        trial_free(&t);
    }
}

/* NUM-64: no position is live, and the gradient holds junk. */
static void set_an_empty_gradient(rig *on)
{
    trial t;
    trial_make(&t,
               (recipe){LKS_OP_LINEAR_GRAD_WEIGHT_SET, LKS_FAST, {1, 3, 4, 5, 0}, .ragged = true});
    t.lengths[0] = 0;
    expect_reference(on, &t, false);
}

START_TEST(particular_cases)
{
    void (*const bodies[])(rig *) = {drop_an_update, flag_a_step, set_an_empty_gradient};
    run_on_gpus(1, NULL, bodies[_i]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_fused_operation_has_the_bits_of_its_parts_in_fewer_kernels, 0,
                        LKS_COUNT(fused));
    tcase_add_loop_test(tests, particular_cases, 0, 3);
}
