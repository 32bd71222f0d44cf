// The twins of single instructions.
#include "harness.cuh"

#include <instructions.cuh>

namespace
{

using namespace lks::gpu;

// c[16,8] = a[16,16] b^T, where b is the first 8 rows of a matrix of 16 by 16, or of its transpose.
__global__ void multiply_tiles(const uint32_t *a, const uint32_t *b, float *c, bool transposed)
{
    __shared__ __align__(16) uint32_t tiles[2][16][8];
    const unsigned lane = threadIdx.x, row = lane % 16, column = lane / 16 * 4;
    copy_async(&tiles[0][row][column], a + row * 8 + column, true);
    copy_async(&tiles[1][row][column], b + row * 8 + column, true);
    await_copies();
    __syncthreads();
    uint32_t left[4], right[4];
    load_matrices(left, &tiles[0][row][column]);
    if (transposed)
        load_matrices_transposed(right, &tiles[1][row][column]);
    else
        load_matrices(right, &tiles[1][row][column]);
    float sums[4] = {1, 1, 1, 1};
    mma_bf16(sums, left, right[0], right[transposed ? 1 : 2]);
    for (unsigned i = 0; i < 4; i++)
        c[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

START_TEST(tiles_multiply_as_matrices)
{
    float a[256], b[256];
    uint64_t state = 1;
    for (int i = 0; i < 256; i++) {
        a[i] = static_cast<float>(next_random(&state) % 200);
        b[i] = static_cast<float>(next_random(&state) % 200) - 100;
    }
    auto *left = pinned<uint32_t>(128), *right = pinned<uint32_t>(128);
    for (size_t i = 0; i < 128; i++) {
        left[i] = pack_bf16(a[2 * i], a[2 * i + 1]);
        right[i] = pack_bf16(b[2 * i], b[2 * i + 1]);
    }
    float *c = pinned<float>(128);
    OK(run(multiply_tiles, 4, 32, 0, left, right, c, _i == 1));
    for (int i = 0; i < 128; i++) {
        float wanted = 1;
        for (int k = 0; k < 16; k++)
            wanted += a[i / 8 * 16 + k] * (_i == 1 ? b[k * 16 + i % 8] : b[i % 8 * 16 + k]);
        ck_assert_float_eq(c[i], wanted);
    }
}
END_TEST

// The sums start at 1, and get three quarters of its last place.
START_TEST(a_matrix_instruction_truncates_its_sum)
{
    auto *left = pinned<uint32_t>(128), *right = pinned<uint32_t>(128);
    left[0] = pack_bf16(0x1.8p-24F, 0);
    right[0] = pack_bf16(1, 0);
    float *c = pinned<float>(128);
    OK(run(multiply_tiles, 1, 32, 0, left, right, c, false));
    ck_assert_float_eq(c[0], 1);
}
END_TEST

__global__ void read_around_the_wait(const unsigned *from, unsigned *early, unsigned *late)
{
    __shared__ __align__(16) unsigned tile[8];
    tile[0] = 5;
    copy_async(tile, from, true);
    copy_async(tile + 4, nullptr, false);
    early[blockIdx.x] = tile[0];
    await_copies();
    late[blockIdx.x] = tile[3] + tile[7];
}

START_TEST(an_asynchronous_copy_lands_at_once_or_only_at_the_wait)
{
    auto *early = pinned<unsigned>(32), *late = pinned<unsigned>(32);
    OK(run(read_around_the_wait, 32, 1, 0, pinned<unsigned>(4, 7), early, late));
    int landed = 0, poisoned = 0;
    for (int i = 0; i < 32; i++) {
        landed += early[i] == 7;
        poisoned += early[i] == ~0U;
        ck_assert_uint_eq(late[i], 7);
    }
    ck_assert(landed > 0 && poisoned > 0 && landed + poisoned == 32);
}
END_TEST

enum class Misuse { odd_row, global_row, odd_copy, copy_to_global, copy_past_end, no_wait, none };

__global__ void misuse_instructions(char *global, Misuse misuse)
{
    char *shared = static_cast<char *>(dynamic_shared());
    uint32_t fragments[4];
    load_matrices(fragments, misuse == Misuse::odd_row      ? shared + 8
                             : misuse == Misuse::global_row ? global
                                                            : shared);
    copy_async(misuse == Misuse::copy_to_global  ? global + 16
               : misuse == Misuse::copy_past_end ? shared + 32
                                                 : shared,
               misuse == Misuse::odd_copy ? global + 4 : global, true);
    if (misuse != Misuse::no_wait)
        await_copies();
}

START_TEST(misused_instructions_are_caught)
{
    char *global = on_device<char>(32);
    for (const Misuse misuse : {Misuse::odd_row, Misuse::global_row})
        ASSERT_REFUSED(run(misuse_instructions, 1, 32, 40, global, misuse), "matrix-row");
    for (const Misuse misuse :
         {Misuse::odd_copy, Misuse::copy_to_global, Misuse::copy_past_end, Misuse::no_wait})
        ASSERT_REFUSED(run(misuse_instructions, 1, 32, 40, global, misuse), "async-copy");
    ASSERT_REFUSED(run(misuse_instructions, 1, 31, 40, global, Misuse::none), "warp-mask");
    OK(run(misuse_instructions, 1, 32, 40, global, Misuse::none));
}
END_TEST

START_TEST(conversions_and_approximations_are_the_devices)
{
    ck_assert_uint_eq(pack_bf16(1 + 0x1p-8F, 1 + 0x3p-8F), 0x3F823F80);
    ck_assert_uint_eq(pack_bf16(-NAN, -INFINITY), 0xFF807FFF);
    ck_assert_float_eq(approximate_exp2(0), 1);
    ck_assert_float_eq(approximate_exp2(-127), 0);
    ck_assert_float_ne(approximate_exp2(0.5F), sqrtf(2));
    ck_assert_float_eq_tol(approximate_exp2(0.5F), sqrtf(2), 0x1p-22F);
    ck_assert(__float2ll_rn(1e30F) == INT64_MAX && __float2ll_rn(-1e30F) == INT64_MIN);
    ck_assert(__double2ll_rn(NAN) == INT64_MIN && __float2int_rn(NAN) == 0);
    ck_assert_int_eq(__float2int_rn(2.5F), 2);
}
END_TEST

} // namespace

void add_instruction_tests(TCase *tests)
{
    tcase_add_loop_test(tests, tiles_multiply_as_matrices, 0, 2);
    tcase_add_test(tests, a_matrix_instruction_truncates_its_sum);
    tcase_add_test(tests, an_asynchronous_copy_lands_at_once_or_only_at_the_wait);
    tcase_add_test(tests, misused_instructions_are_caught);
    tcase_add_test(tests, conversions_and_approximations_are_the_devices);
}
