/* The recipes of seeded inputs (CNF-50). The fixtures' digests hold all of them still; these hold
 * them to the spec's example, and to what the cases rely on. */
#include "seeded.h"
#include "sizes.h"
#include "testing.h"

#include <math.h>

static lks_fault fault;
static lks_pool pool = {.fault = &fault};

static const lks_array *seeded(const char *recipe, int64_t bound, int64_t count)
{
    lks_arrays arrays = {0};
    const lks_type type =
        strstr("tokens targets even_documents distinct two_documents borders ascending", recipe)
            ? LKS_I32
            : LKS_F32;
    lks_array *array = lks_array_add(&pool, &arrays, type, lks_vector_shape(count), "x");
    json_t *description = json_pack("{ss sI}", "values", recipe, "bound", (json_int_t)bound);
    lks_seeded_fill(&fault, array, description, 7);
    json_decref(description);
    ck_assert_int_eq(fault.status, LKS_OK);
    return array;
}

static const struct {
    const char *recipe;
    int64_t bound;
    double elements[4];
} examples[] = {
    {"ordinary", 0, {-1.12961054, 1.23853421, -0.8788715, 1.29432237}},
    {"normal", 0, {0.511072278, -0.893770695, 1.35498476, -0.037430454}},
    {"counts", 0, {2, 2, 2, -2}},
    {"aligned", 2, {0.0647541881, 0.156847239, 0.604116559, -1.14285517}},
    {"tokens", 128256, {128255, 43, 128255, 101}},
    {"even_documents", 3, {0, 0, 0, 3}},
    {"distinct", 128, {99, 111, 123, 7}},
    {"two_documents", 3, {0, 0, 0, 3}},
    {"borders", 50257, {25129, 25128, 12565, 12564}},
    {"ascending", 8, {0, 8, 16, 24}},
    {"opposed", 4, {-18.0737686, 1.23853421, -0.8788715, 18.0737686}},
    {"documents", 1, {0, 1, 2, 3}},
};

START_TEST(a_recipe_gives_the_spec_s_example)
{
    const lks_array *x = seeded(examples[_i].recipe, examples[_i].bound, 4);
    for (int64_t i = 0; i < 4; i++)
        ck_assert_float_eq((float)lks_array_value(x, i), (float)examples[_i].elements[i]);
    lks_pool_free(&pool);
}
END_TEST

/* The elements whose magnitude is from `least` to `most`. */
static int64_t count_within(const lks_array *x, double least, double most)
{
    int64_t count = 0;
    for (int64_t i = 0; i < x->count; i++)
        count += fabs(lks_array_value(x, i)) >= least && fabs(lks_array_value(x, i)) <= most;
    return count;
}

START_TEST(recipes_reach_what_they_aim_at)
{
    enum { COUNT = 5000 };
    const lks_array *edges = seeded("edges", 0, COUNT), *peaked = seeded("peaked", 0, COUNT);
    for (const int64_t *at = (const int64_t[]){0, 4095, 4096, COUNT - 1, -1}; *at >= 0; at++)
        ck_assert(lks_array_value(edges, *at) != 0 && lks_array_value(peaked, *at) > 6);
    ck_assert_int_gt(count_within(edges, 0, 0), COUNT - 150);
    const int64_t outliers = count_within(seeded("outliers", 0, COUNT), 4, 256);
    ck_assert(outliers > 20 && outliers < 60);
    const lks_array *wide = seeded("wide", 0, COUNT);
    ck_assert(count_within(wide, 65505, INFINITY) > 100 && count_within(wide, 0, 0x1p-25) > 100);
    const lks_array *targets = seeded("targets", 128256, COUNT);
    ck_assert_int_eq(count_within(targets, 0, 128255), COUNT);
    ck_assert(count_within(targets, 0, 0) > 100 && count_within(targets, 65536, 65536) > 50);
    ck_assert_int_gt(count_within(targets, -LKS_IGNORED_LABEL, -LKS_IGNORED_LABEL), 400);
    lks_pool_free(&pool);
}
END_TEST

START_TEST(a_trained_model_predicts_most_labels)
{
    enum { POSITIONS = 64, VOCABULARY = 1000 };
    lks_arrays arrays = {0};
    lks_array *logits =
        lks_array_add(&pool, &arrays, LKS_F32, (lks_shape){2, {POSITIONS, VOCABULARY}}, "logits");
    lks_array *labels =
        lks_array_add(&pool, &arrays, LKS_I32, lks_vector_shape(POSITIONS), "labels");
    json_t *recipes = json_pack("[{ss}{ss si}]", "values", "confident", "values", "predicted",
                                "bound", VOCABULARY);
    lks_seeded_fill(&fault, logits, json_array_get(recipes, 0), 7);
    lks_seeded_fill(&fault, labels, json_array_get(recipes, 1), 7);
    json_decref(recipes);
    int predicted = 0;
    for (int64_t at = 0; at < POSITIONS; at++)
        predicted +=
            lks_array_value(logits, at * VOCABULARY + (int64_t)lks_array_bits(labels, at)) > 5;
    ck_assert(predicted > POSITIONS * 3 / 4 && predicted < POSITIONS);
    ck_assert_int_eq(count_within(logits, 5, INFINITY), POSITIONS);
    lks_pool_free(&pool);
}
END_TEST

START_TEST(each_position_has_one_massive_activation)
{
    enum { POSITIONS = 64, WIDTH = 1000 };
    lks_arrays arrays = {0};
    lks_array *x = lks_array_add(&pool, &arrays, LKS_F32, (lks_shape){2, {POSITIONS, WIDTH}}, "x");
    json_t *recipe = json_pack("{ss}", "values", "massive");
    lks_seeded_fill(&fault, x, recipe, 7);
    json_decref(recipe);
    for (int64_t at = 0; at < POSITIONS; at++) {
        const int64_t place = (int64_t)(lks_mix(7, (uint64_t)at) % WIDTH);
        ck_assert_double_eq_tol(fabs(lks_array_value(x, at * WIDTH + place)), 16384, 4);
    }
    ck_assert_int_eq(count_within(x, -4, 4), POSITIONS * (WIDTH - 1));
    lks_pool_free(&pool);
}
END_TEST

START_TEST(only_one_run_in_so_many_is_drawn)
{
    lks_arrays arrays = {0};
    lks_array *labels = lks_array_add(&pool, &arrays, LKS_I32, lks_vector_shape(20), "labels");
    json_t *recipe =
        json_pack("{ss si si si}", "values", "ids", "bound", 9, "run", 3, "run_value", -100);
    if (_i > 2)
        json_object_set_new(recipe, "every", json_integer(_i));
    lks_seeded_fill(&fault, labels, recipe, 7);
    json_decref(recipe);
    for (int64_t i = 0; i < labels->count; i++)
        ck_assert((lks_array_value(labels, i) == -100) == (i / 3 % _i != 1));
    lks_pool_free(&pool);
}
END_TEST

static lks_array *filled(lks_type type, const char *text)
{
    lks_arrays arrays = {0};
    lks_array *x = lks_array_add(&pool, &arrays, type, lks_vector_shape(20), "x");
    json_t *recipe = json_loads(text, 0, NULL);
    lks_seeded_fill(&fault, x, recipe, 7);
    json_decref(recipe);
    return x;
}

START_TEST(the_other_runs_may_be_faint)
{
    const lks_array *plain = filled(LKS_F32, "{\"scale\":4}");
    const lks_array *faded = filled(LKS_F32, "{\"scale\":4,\"run\":3,\"faint\":0.125}");
    for (int64_t i = 0; i < plain->count; i++)
        ck_assert(lks_array_value(plain, i) == lks_array_value(faded, i) * (i / 3 % 2 ? 1 : 8));
    lks_pool_free(&pool);
}
END_TEST

START_TEST(a_list_of_whole_numbers_repeats)
{
    static const char *const bad[] = {"{\"values\":\"listed\"}",
                                      "{\"values\":\"listed\",\"list\":[1,0.5]}"};
    const lks_array *x = filled(LKS_I32, "{\"values\":\"listed\",\"list\":[5,0,-100]}");
    ck_assert(lks_array_value(x, 18) == 5 && lks_array_value(x, 17) == -100);
    ck_assert_int_eq(fault.status, LKS_OK);
    (void)filled(LKS_I32, bad[_i]);
    ck_assert_str_eq(fault.error.message, "the list of x must have one or more whole numbers");
    lks_pool_free(&pool);
}
END_TEST

START_TEST(documents_take_the_listed_lengths_in_turn)
{
    static const int starts[] = {0, 0, 0, 3, 4, 4, 6, 6, 6, 9};
    const lks_array *x = filled(LKS_I32, "{\"values\":\"listed_documents\",\"list\":[3,1,2]}");
    for (int64_t i = 0; i < (int64_t)LKS_COUNT(starts); i++)
        ck_assert(lks_array_value(x, i) == starts[i]);
    lks_pool_free(&pool);
}
END_TEST

static const lks_array *in_lines(const char *text, int64_t lines, int64_t width)
{
    lks_arrays arrays = {0};
    lks_array *x = lks_array_add(&pool, &arrays, LKS_F32, (lks_shape){2, {lines, width}}, "x");
    json_t *recipe = json_loads(text, 0, NULL);
    lks_seeded_fill(&fault, x, recipe, 7);
    json_decref(recipe);
    return x;
}

START_TEST(shares_sum_to_one_and_saturate)
{
    const lks_array *x = in_lines("{\"values\":\"shares\"}", 30, 2);
    for (int64_t i = 0; i < x->count; i += 2)
        ck_assert((float)(lks_array_value(x, i) + lks_array_value(x, i + 1)) == 1);
    ck_assert(lks_array_value(x, 1) == 0.375 && lks_array_value(x, 59) == 0.375 * 0x1p-29);
    ck_assert(lks_array_value(x, 58) == 1);
    lks_pool_free(&pool);
}
END_TEST

/* CNF-77. Constant lines show their scale, and lines of one sign their kind. */
START_TEST(a_patchwork_has_each_kind_at_each_scale)
{
    enum { LINES = 261, WIDTH = 64, SCALES = 29 };
    const lks_array *x = in_lines("{\"values\":\"patchwork\",\"axis\":0}", LINES, WIDTH);
    int zero_lines = 0, negative_lines = 0;
    uint32_t scales = 0;
    for (int64_t line = 0; line < LINES; line++) {
        double least = INFINITY, most = -INFINITY;
        for (int64_t i = line * WIDTH; i < (line + 1) * WIDTH; i++) {
            least = fmin(least, lks_array_value(x, i));
            most = fmax(most, lks_array_value(x, i));
        }
        zero_lines += least == 0 && most == 0;
        negative_lines += least < most && most < 0;
        scales |= least == most && most != 0 ? 1U << -ilogb(most) : 0;
    }
    ck_assert_int_eq(zero_lines, SCALES);
    ck_assert_int_eq(negative_lines, SCALES);
    ck_assert_uint_eq(scales, (1U << SCALES) - 1);
    lks_pool_free(&pool);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, documents_take_the_listed_lengths_in_turn);
    tcase_add_test(tests, shares_sum_to_one_and_saturate);
    tcase_add_test(tests, a_patchwork_has_each_kind_at_each_scale);
    tcase_add_test(tests, the_other_runs_may_be_faint);
    tcase_add_loop_test(tests, a_list_of_whole_numbers_repeats, 0, 2);
    tcase_add_loop_test(tests, only_one_run_in_so_many_is_drawn, 2, 5);
    tcase_add_test(tests, a_trained_model_predicts_most_labels);
    tcase_add_test(tests, each_position_has_one_massive_activation);
    tcase_add_loop_test(tests, a_recipe_gives_the_spec_s_example, 0, LKS_COUNT(examples));
    tcase_add_test(tests, recipes_reach_what_they_aim_at);
}
