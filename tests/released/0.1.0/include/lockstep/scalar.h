/* The specification's float32 functions, which compile as C, C++ and CUDA.
 *
 * Each is a fixed sequence of IEEE operations with no fused multiply-add, so build with
 * -ffp-contract=off or -fmad=false. They select by masks, not branches, so that loops over them
 * vectorise. Only the fixed-point conversions, which fast numerics never uses, and the splitting
 * of keys need 64-bit integers. The rules are in spec/numerics.md. */
#ifndef LOCKSTEP_SCALAR_H
#define LOCKSTEP_SCALAR_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define LKS_INLINE static inline __host__ __device__
#else
#define LKS_INLINE static inline
#endif

/* For the smallest helpers, whose calls would dominate a build that is not optimised. */
#define LKS_ALWAYS_INLINE LKS_INLINE __attribute__((always_inline))

LKS_ALWAYS_INLINE uint32_t lks_float_bits(float x)
{
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

LKS_ALWAYS_INLINE float lks_float_from_bits(uint32_t bits)
{
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

LKS_ALWAYS_INLINE float lks_select(bool condition, float if_true, float if_false)
{
    const uint32_t mask = 0U - (uint32_t)condition;
    return lks_float_from_bits((lks_float_bits(if_true) & mask) |
                               (lks_float_bits(if_false) & ~mask));
}

LKS_ALWAYS_INLINE bool lks_is_nan(float x)
{
    return (int32_t)(lks_float_bits(x) & 0x7fffffffU) > 0x7f800000;
}

/* NUM-2. The bits by which a float is compared or hashed: all NaNs are one. */
LKS_INLINE uint32_t lks_canonical_bits(float x)
{
    return lks_is_nan(x) ? 0x7fc00000U : lks_float_bits(x);
}

/* NUM-3 */
LKS_INLINE uint16_t lks_bf16_from_float(float x)
{
    const uint32_t bits = lks_canonical_bits(x);
    return (uint16_t)((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

LKS_INLINE float lks_bf16_to_float(uint16_t x)
{
    return lks_float_from_bits((uint32_t)x << 16);
}

/* NUM-6. False, with no units, if x is NaN or its units exceed `limit` in magnitude. */
LKS_INLINE bool lks_fixed_from_float(float x, int64_t limit, int64_t *units)
{
    *units = 0;
    if (!(fabsf(x) < 0x1p15F))
        return false;
    const int64_t nearest = llrintf(x * 0x1p48F);
    if ((nearest < 0 ? -nearest : nearest) > limit)
        return false;
    *units = nearest;
    return true;
}

LKS_INLINE float lks_fixed_to_float(int64_t units)
{
    return (float)units * 0x1p-48F;
}

/* ln 2 in two parts. The first is short, so that its product with an exponent is exact. */
#define LKS_LN2_HIGH_F 0x1.62e4p-1F
#define LKS_LN2_LOW_F 0x1.7f7d1cp-20F

/* NUM-8 */
LKS_INLINE float lks_expf(float x)
{
    x = lks_select(x < -104.0F, -104.0F, x);
    x = lks_select(x > 89.0F, 89.0F, x);
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits. */
    const float shifted = x * 0x1.715476p0F + 0x1.8p23F;
    const float n = shifted - 0x1.8p23F;
    const float r = (x - n * LKS_LN2_HIGH_F) - n * LKS_LN2_LOW_F;
    float p = 0x1.a01a02p-13F;
    p = p * r + 0x1.6c16c2p-10F;
    p = p * r + 0x1.111112p-7F;
    p = p * r + 0x1.555556p-5F;
    p = p * r + 0x1.555556p-3F;
    p = p * r + 0.5F;
    const float y = (p * (r * r) + r) + 1.0F;
    /* 2^n as two normal factors: only the second product can round. */
    const uint32_t exponents = lks_float_bits(shifted) - 0x4b400000U + 2U * 127U;
    const uint32_t half = exponents >> 1;
    return (y * lks_float_from_bits(half << 23)) * lks_float_from_bits((exponents - half) << 23);
}

/* NUM-9 */
LKS_INLINE float lks_logf(float x)
{
    const bool tiny = x < 0x1p-126F;
    /* x = m * 2^n, with m from 0x1.6a09e6p-1, about the root of 1/2, to under twice that. */
    const uint32_t bits = lks_float_bits(x * lks_select(tiny, 0x1p23F, 1.0F)) + 0x004afb0dU;
    const float n = (float)(int32_t)(bits >> 23) - lks_select(tiny, 150.0F, 127.0F);
    const float f = lks_float_from_bits((bits & 0x007fffffU) + 0x3f3504f3U) - 1.0F;
    const float s = f / (f + 2.0F);
    const float z = s * s;
    float p = 0x1.c71c72p-3F;
    p = p * z + 0x1.24924ap-2F;
    p = p * z + 0x1.99999ap-2F;
    p = p * z + 0x1.555556p-1F;
    const float h = (f * f) * 0.5F;
    const float small = s * (p * z + h) + n * LKS_LN2_LOW_F;
    float y = ((small - h) + f) + n * LKS_LN2_HIGH_F;
    y = lks_select(x < INFINITY, y, x);
    y = lks_select(x == 0.0F, -INFINITY, y);
    return lks_select(x < 0.0F, NAN, y);
}

typedef struct lks_word_pair {
    uint32_t low, high;
} lks_word_pair;

LKS_INLINE lks_word_pair lks_threefry_round(lks_word_pair x, uint32_t turn)
{
    x.low += x.high;
    x.high = ((x.high << turn) | (x.high >> (32U - turn))) ^ x.low;
    return x;
}

/* Four rounds and the key that follows them. */
LKS_INLINE lks_word_pair lks_threefry_group(lks_word_pair x, uint32_t group, uint32_t low,
                                            uint32_t high)
{
    const bool odd = (group & 1U) != 0;
    x = lks_threefry_round(x, odd ? 13U : 17U);
    x = lks_threefry_round(x, odd ? 15U : 29U);
    x = lks_threefry_round(x, odd ? 26U : 16U);
    x = lks_threefry_round(x, odd ? 6U : 24U);
    x.low += low;
    x.high += high + group;
    return x;
}

/* NUM-10. Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). */
LKS_INLINE lks_word_pair lks_threefry(uint64_t key, uint64_t counter)
{
    const uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32), k2 = k0 ^ k1 ^ 0x1bd11bdaU;
    lks_word_pair x = {(uint32_t)counter + k0, (uint32_t)(counter >> 32) + k1};
    x = lks_threefry_group(x, 1, k1, k2);
    x = lks_threefry_group(x, 2, k2, k0);
    x = lks_threefry_group(x, 3, k0, k1);
    x = lks_threefry_group(x, 4, k1, k2);
    return lks_threefry_group(x, 5, k2, k0);
}

/* NUM-11. The key of a named sequence: Threefry of the name's FNV-1a hash. */
LKS_INLINE uint64_t lks_random_key(uint64_t seed, const char *name)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3U;
    const lks_word_pair x = lks_threefry(seed, hash);
    return (uint64_t)x.high << 32 | x.low;
}

/* NUM-12. Element `index` of a sequence of standard normal values, by Box and Muller's method. */
LKS_INLINE float lks_random_normal(uint64_t key, uint64_t index)
{
    const lks_word_pair x = lks_threefry(key, index);
    const float u = ((float)(int32_t)(x.low >> 9) + 0.5F) * 0x1p-23F;
    const float angle = ((float)((int32_t)(x.high >> 8) - 0x800000) + 0.5F) * 0x1.921fb6p-23F;
    const float z = angle * angle;
    float p = 0x1.612462p-33F;
    p = p * z - 0x1.ae6456p-26F;
    p = p * z + 0x1.71de3ap-19F;
    p = p * z - 0x1.a01a02p-13F;
    p = p * z + 0x1.111112p-7F;
    p = p * z - 0x1.555556p-3F;
    const float sine = (p * z) * angle + angle;
    return sqrtf(lks_logf(u) * -2.0F) * sine;
}

#endif
