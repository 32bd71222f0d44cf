/* NUM-17, NUM-26, NUM-28: elements beyond the reach of 32-bit indices, in memory that is mapped but
 * hardly touched. */
#include "trial.h"

#include <lockstep/operand.h>
#include <stdlib.h>
#include <sys/mman.h>

static const int64_t far = 1LL << 31;
static const size_t mapped = ((size_t)1 << 33) + 8192;

static float *map_floats(void)
{
    void *memory = mmap(NULL, mapped, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ck_assert(memory != MAP_FAILED);
    return memory;
}

START_TEST(an_embedding_reaches_its_last_row)
{
    trial t;
    trial_make(&t, (recipe){LKS_OP_EMBEDDING, .size = {1, 1, 4, 1, 0}});
    void *small = t.data[1];
    float *weight = map_floats();
    t.data[1] = weight;
    t.operands[1] = lks_operand_dense(LKS_F32, LKS_READ, (int64_t[]){far / 4 + 1, 4}, 2);
    *(int32_t *)t.data[0] = (int32_t)(far / 4);
    weight[far + 3] = 5;
    trial_run(&t, 1, false);
    ck_assert(trial_get(&t, 2, 0) == 0 && trial_get(&t, 2, 3) == 5);
    munmap(weight, mapped);
    t.data[1] = small;
    trial_free(&t);
}
END_TEST

/* BLAS takes 32-bit strides. */
START_TEST(a_product_takes_lines_that_lie_far_apart)
{
    const lks_profile profile = _i % 2 ? LKS_FAST : LKS_EXACT;
    const lks_arithmetic math = *lks_plain_arithmetic(profile);
    const int64_t a_stride = _i < 2 ? far : 100, out_stride = _i < 2 ? 100 : far;
    float *memory = map_floats(), *out = memory + 8;
    memcpy(memory, (float[]){1, 2}, 2 * sizeof(float));
    memcpy(memory + a_stride, (float[]){3, 4}, 2 * sizeof(float));
    static const float b[] = {10, 1, 100, 0};
    void *scratch = aligned_alloc(LKS_CACHE_LINE, math.product_bytes(2, 2, 2));
    math.product(&(lks_product){{memory, LKS_F32, a_stride, 1},
                                {b, LKS_F32, 2, 1},
                                2,
                                2,
                                2,
                                .out = out,
                                .out_stride = out_stride},
                 scratch);
    ck_assert(out[0] == 12 && out[1] == 100 && out[out_stride] == 34 && out[out_stride + 1] == 300);
    free(scratch);
    munmap(memory, mapped);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, an_embedding_reaches_its_last_row);
    tcase_add_loop_test(tests, a_product_takes_lines_that_lie_far_apart, 0, 4);
}
