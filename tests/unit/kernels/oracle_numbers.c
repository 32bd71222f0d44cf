#include "oracle.h"

#include <math.h>

static mpfr_t finite_part, term;
static int64_t nans, above, below;
static bool started;

static void start(void)
{
    if (started)
        return;
    mpfr_init2(finite_part, ORACLE_BITS);
    mpfr_init2(term, 64);
    mpfr_set_zero(finite_part, 1);
    started = true;
}

static void restart(void)
{
    mpfr_set_zero(finite_part, 1);
    nans = above = below = 0;
}

void oracle_term(float a, float b)
{
    start();
    const double product = (double)a * (double)b; /* 48 bits, so exact */
    if (isnan(product)) {
        nans++;
    } else if (isinf(product)) {
        *(product > 0 ? &above : &below) += 1;
    } else if (product != 0) {
        mpfr_set_d(term, product, MPFR_RNDN);
        if (mpfr_add(finite_part, finite_part, term, MPFR_RNDN) != 0)
            ck_abort_msg("the oracle rounded");
    }
}

float oracle_result(void)
{
    start();
    float result = mpfr_get_flt(finite_part, MPFR_RNDN);
    if (nans || (above && below))
        result = NAN;
    else if (above || below)
        result = above ? INFINITY : -INFINITY;
    restart();
    return result == 0 ? 0.0F : result;
}

void oracle_result_into(int64_t *total)
{
    start();
    mpz_t number, word;
    mpz_inits(number, word, NULL);
    mpfr_mul_2si(finite_part, finite_part, 320, MPFR_RNDN);
    mpfr_get_z(number, finite_part, MPFR_RNDN);
    for (unsigned long i = 0; i <= 20; i++) {
        mpz_set_si(word, total[i]);
        mpz_mul_2exp(word, word, 32 * i);
        mpz_add(number, number, word);
    }
    for (int i = 0; i < 20; i++)
        total[i] = (int64_t)mpz_fdiv_q_ui(number, number, 1UL << 32);
    total[20] = mpz_get_si(number);
    total[21] += nans;
    total[22] += above;
    total[23] += below;
    mpz_clears(number, word, NULL);
    restart();
}

uint16_t oracle_bf16(float x)
{
    if (isnan(x))
        return 0x7fc0;
    if (isfinite(x) && x != 0) {
        const int last_place = (ilogbf(x) < -126 ? -126 : ilogbf(x)) - 7;
        x = (float)ldexp(nearbyint(ldexp(x, -last_place)), last_place);
    }
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return (uint16_t)(bits >> 16);
}

float oracle_from_units(int64_t units)
{
    start();
    mpfr_set_si_2exp(term, units, -48, MPFR_RNDN);
    return mpfr_get_flt(term, MPFR_RNDN);
}

bool oracle_units(float x, int64_t limit, int64_t *units)
{
    start();
    mpfr_set_flt(term, x, MPFR_RNDN);
    mpfr_mul_2si(term, term, 48, MPFR_RNDN);
    mpfr_roundeven(term, term);
    const bool fits = !isnan(x) && mpfr_cmp_si(term, limit) <= 0 && mpfr_cmp_si(term, -limit) >= 0;
    *units = fits ? mpfr_get_si(term, MPFR_RNDN) : 0;
    return fits;
}

static float horner(float x, const float *coefficients, int count)
{
    float p = coefficients[0];
    for (int i = 1; i < count; i++)
        p = p * x + coefficients[i];
    return p;
}

float oracle_exp(float x)
{
    static const float c[] = {0x1.a01a02p-13F, 0x1.6c16c2p-10F, 0x1.111112p-7F,
                              0x1.555556p-5F,  0x1.555556p-3F,  0.5F};
    if (isnan(x))
        return x;
    x = fminf(fmaxf(x, -104), 89);
    const float n = nearbyintf(x * 0x1.715476p0F);
    const float r = (x - n * 0x1.62e4p-1F) - n * 0x1.7f7d1cp-20F;
    return (float)ldexp((horner(r, c, 6) * (r * r) + r) + 1, (int)n);
}

float oracle_log(float x)
{
    static const float c[] = {0x1.c71c72p-3F, 0x1.24924ap-2F, 0x1.99999ap-2F, 0x1.555556p-1F};
    if (!(x > 0) || isinf(x))
        return logf(x);
    int exponent;
    float m = frexpf(x, &exponent);
    if (m < 0x1.6a09e6p-1F) {
        m *= 2;
        exponent--;
    }
    const float n = (float)exponent, f = m - 1, s = f / (f + 2), z = s * s, h = (f * f) * 0.5F;
    const float t = s * (horner(z, c, 4) * z + h) + n * 0x1.7f7d1cp-20F;
    return ((t - h) + f) + n * 0x1.62e4p-1F;
}

float oracle_normal(uint64_t key, uint64_t index)
{
    static const unsigned turns[2][4] = {{17, 29, 16, 24}, {13, 15, 26, 6}};
    static const float c[] = {0x1.612462p-33F,  -0x1.ae6456p-26F, 0x1.71de3ap-19F,
                              -0x1.a01a02p-13F, 0x1.111112p-7F,   -0x1.555556p-3F};
    const uint32_t k[] = {(uint32_t)key, (uint32_t)(key >> 32),
                          (uint32_t)(key ^ key >> 32) ^ 0x1bd11bda};
    uint32_t a = (uint32_t)index + k[0], b = (uint32_t)(index >> 32) + k[1];
    for (uint32_t g = 1; g <= 5; g++) {
        for (int i = 0; i < 4; i++) {
            a += b;
            b = (b << turns[g % 2][i] | b >> (32 - turns[g % 2][i])) ^ a;
        }
        a += k[g % 3];
        b += k[(g + 1) % 3] + g;
    }
    const float u = ((float)(a >> 9) + 0.5F) * 0x1p-23F;
    const float t = (((float)(b >> 8) - 0x1p23F) + 0.5F) * 0x1.921fb6p-23F, z = t * t;
    return sqrtf(oracle_log(u) * -2) * ((horner(z, c, 6) * z) * t + t);
}
