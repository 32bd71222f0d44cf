#include "families.h"

#include "plain.h"
#include "sizes.h"

#ifdef __x86_64__
#include "x86/products.h"

static bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f");
}
#endif

typedef struct product {
    void (*run)(const lks_product *product, void *scratch);
    uint64_t (*bytes)(int64_t rows, int64_t columns, int64_t depth);
} product;

static const struct family {
    bool (*usable)(void);
    const lks_loops *loops;
    product products[2]; /* by profile; if unset, the plain one on OpenBLAS */
} families[] = {
    [LKS_PORTABLE] = {.loops = &lks_portable_loops},
#ifdef __x86_64__
    [LKS_WITH_AVX2] = {has_avx2,
                       &lks_avx2_loops,
                       {[LKS_EXACT] = {lks_exact_product_avx2, lks_exact_product_bytes},
                        [LKS_FAST] = {lks_fast_product_avx2, lks_fast_product_bytes}}},
    [LKS_WITH_AVX512] = {has_avx512,
                         &lks_avx2_loops,
                         {[LKS_EXACT] = {lks_exact_product_avx512, lks_exact_product_bytes},
                          [LKS_FAST] = {lks_fast_product_avx512, lks_fast_product_bytes}}},
#endif
};

lks_family_id lks_best_family(lks_family_id allowed)
{
    size_t best = LKS_PORTABLE;
    while (best < allowed && best + 1 < LKS_COUNT(families) && families[best + 1].usable())
        best++;
    return (lks_family_id)best;
}

const lks_loops *lks_family_loops(lks_family_id family)
{
    return families[family].loops;
}

lks_arithmetic lks_family_arithmetic(lks_family_id family, lks_profile profile)
{
    const lks_loops *loops = families[family].loops;
    const product *own = &families[family].products[profile];
    lks_arithmetic math = *lks_plain_arithmetic(profile);
    math.largest = loops->largest;
    math.dot = profile == LKS_EXACT ? loops->exact_dot : loops->fast_dot;
    if (own->run) {
        math.product = own->run;
        math.product_bytes = own->bytes;
    }
    return math;
}

uint64_t lks_tuned_product_bytes(lks_profile profile, int64_t rows, int64_t columns, int64_t depth)
{
    uint64_t most = 0;
    for (size_t family = 0; family < LKS_COUNT(families); family++) {
        const lks_arithmetic math = lks_family_arithmetic((lks_family_id)family, profile);
        const uint64_t bytes = math.product_bytes(rows, columns, depth);
        most = bytes > most ? bytes : most;
    }
    return most;
}
