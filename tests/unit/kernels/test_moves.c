/* Filling, copying and accumulating, and operands with strides. */
#include "oracle.h"
#include "sizes.h"

#include <lockstep/operand.h>

enum { LONG = 300007 }; /* enough for several items and two threads */

/* NUM-21 */
START_TEST(fill_sets_every_element_of_every_type)
{
    static const struct {
        lks_type type;
        lks_scalars scalars;
        int64_t bits;
    } cases[] = {{LKS_F32, {{-0.0F}, {5}}, 0x80000000},
                 {LKS_F32, {{0}, {5}}, 0},
                 {LKS_BF16, {{0x1.03p0F}, {5}}, 0x3f82},
                 {LKS_I32, {{1}, {-2}}, 0xfffffffe},
                 {LKS_I64, {{1}, {INT64_MIN + 3}}, INT64_MIN + 3},
                 {LKS_U8, {{1}, {255}}, 255}};
    for (size_t i = 0; i < LKS_COUNT(cases); i++) {
        trial t;
        trial_start(&t, LKS_OP_FILL, (lks_profile)(i % 2));
        t.launch.scalars = cases[i].scalars;
        const char *y = trial_add(&t, cases[i].type, LKS_WRITE, 1, (int64_t[]){LONG});
        trial_run(&t, 2, false);
        const size_t size = lks_type_bytes(cases[i].type);
        ck_assert_mem_eq(y, &cases[i].bits, size);
        ck_assert(memcmp(y, y + size, (LONG - 1) * size) == 0);
        trial_free(&t);
    }
}
END_TEST

/* NUM-24 */
START_TEST(accumulate_adds_floats_and_wraps_integers)
{
    for (int exact = 0; exact < 2; exact++) {
        trial t;
        trial_start(&t, LKS_OP_ACCUMULATE, LKS_EXACT);
        void *x = trial_add(&t, exact ? LKS_I64 : LKS_F32, LKS_READ, 1, (int64_t[]){LONG});
        void *y = trial_add(&t, exact ? LKS_I64 : LKS_F32, LKS_ACCUMULATE, 1, (int64_t[]){LONG});
        for (int i = 0; i < LONG; i++) {
            if (exact)
                ((int64_t *)x)[i] = i + 1, ((int64_t *)y)[i] = INT64_MAX;
            else
                ((float *)x)[i] = (float)i, ((float *)y)[i] = 0.5F;
        }
        trial_run(&t, 2, false);
        for (int i = 0; i < LONG; i++) {
            if (exact ? ((int64_t *)y)[i] != INT64_MIN + i : ((float *)y)[i] != (float)i + 0.5F)
                ck_abort_msg("element %d is wrong", i);
        }
        trial_free(&t);
    }
}
END_TEST

static const int64_t shape[] = {3, 2, 5, 41};
enum { ELEMENTS = 3 * 2 * 5 * 41, SPAN = 3000 };
/* Dense, transposed, sliced, broadcast along each end, and one element for all. */
static const int64_t strides[][4] = {{410, 205, 41, 1}, {1, 3, 6, 30}, {900, 400, 50, 1},
                                     {0, 0, 0, 2},      {10, 5, 1, 0}, {0, 0, 0, 0}};

/* Adds an operand of random bits to `strided`, and its elements in order to `dense`. */
static void add_input(trial *strided, trial *dense, lks_type type, const int64_t *steps)
{
    const size_t size = lks_type_bytes(type);
    char *from = trial_add(strided, type, LKS_READ, 1, (int64_t[]){SPAN});
    char *to = trial_add(dense, type, LKS_READ, 4, shape);
    for (size_t i = 0; i < SPAN * size; i++)
        from[i] = (char)next_random(&strided->random);
    lks_operand *operand = &strided->operands[strided->launch.operand_count - 1];
    *operand = lks_operand_dense(type, LKS_READ, shape, 4);
    memcpy(operand->strides, steps, sizeof operand->strides);
    for (int64_t i = 0; i < ELEMENTS; i++) {
        const int64_t place =
            i / 410 * steps[0] + i / 205 % 2 * steps[1] + i / 41 % 5 * steps[2] + i % 41 * steps[3];
        memcpy(to + (size_t)i * size, from + (size_t)place * size, size);
    }
}

/* NUM-22, NUM-23 */
START_TEST(inputs_may_have_any_strides)
{
    static const struct {
        lks_op op;
        lks_type from, to;
    } cases[] = {{LKS_OP_CONVERT, LKS_F32, LKS_F32},  {LKS_OP_CONVERT, LKS_BF16, LKS_BF16},
                 {LKS_OP_CONVERT, LKS_U8, LKS_U8},    {LKS_OP_CONVERT, LKS_I32, LKS_I32},
                 {LKS_OP_CONVERT, LKS_I64, LKS_I64},  {LKS_OP_CONVERT, LKS_I64, LKS_F32},
                 {LKS_OP_CONVERT, LKS_F32, LKS_BF16}, {LKS_OP_CONVERT, LKS_BF16, LKS_F32},
                 {LKS_OP_ADD, LKS_F32, LKS_BF16},     {LKS_OP_MULTIPLY, LKS_BF16, LKS_F32}};
    for (size_t i = 0; i < LKS_COUNT(cases); i++) {
        trial strided, dense;
        trial_start(&strided, cases[i].op, LKS_EXACT);
        trial_start(&dense, cases[i].op, LKS_EXACT);
        add_input(&strided, &dense, cases[i].from, strides[_i]);
        if (cases[i].op != LKS_OP_CONVERT)
            add_input(&strided, &dense, LKS_F32, strides[(size_t)(_i + 1) % LKS_COUNT(strides)]);
        const void *got = trial_add(&strided, cases[i].to, LKS_WRITE, 4, shape);
        void *y = trial_add(&dense, cases[i].to, LKS_WRITE, 4, shape);
        trial_run(&strided, 1, false);
        const size_t bytes = ELEMENTS * lks_type_bytes(cases[i].to);
        if (cases[i].from == cases[i].to) {
            ck_assert(memcmp(got, dense.data[0], bytes) == 0); /* the payloads of NaNs too */
        } else {
            trial wanted;
            trial_copy(&wanted, &dense);
            oracle_run(&wanted);
            memcpy(y, got, bytes);
            assert_same_bits(&dense, &wanted);
            trial_free(&wanted);
        }
        trial_free(&strided);
        trial_free(&dense);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, fill_sets_every_element_of_every_type);
    tcase_add_test(tests, accumulate_adds_floats_and_wraps_integers);
    tcase_add_loop_test(tests, inputs_may_have_any_strides, 0, LKS_COUNT(strides));
}
