#include "checksums.h"

#include "sizes.h"

#include <lockstep/scalar.h>

static uint64_t raw_bits(lks_type type, const void *data, int64_t index)
{
    switch (lks_type_bytes(type)) {
    case 1:
        return ((const uint8_t *)data)[index];
    case 2:
        return ((const uint16_t *)data)[index];
    case 4:
        return ((const uint32_t *)data)[index];
    default:
        return ((const uint64_t *)data)[index];
    }
}

lks_checksums lks_checksums_of(lks_type type, const void *data, int64_t first, int64_t count)
{
    lks_checksums sums = {0};
    for (int64_t i = 0; i < count; i++) {
        const uint64_t key = lks_mix(lks_mix(0, (uint64_t)(first + i)), 1);
        const uint64_t bits = raw_bits(type, data, i);
        sums.bits += lks_mix(lks_mix(key, bits), 1);
        sums.integers += (key | 1) * bits;
        if (type != LKS_F32)
            continue;
        const float weight =
            lks_float_from_bits(((uint32_t)(key >> 32) & 0x807fffffU) | 0x3f000000U);
        const double value = lks_float_from_bits((uint32_t)bits);
        sums.floats += weight * value;
        sums.squares += value * value;
    }
    return sums;
}

void lks_checksums_add(lks_checksums *to, const lks_checksums *part)
{
    to->bits += part->bits;
    to->integers += part->integers;
    to->floats += part->floats;
    to->squares += part->squares;
}

/* PORT-51 */
bool lks_checksums_show_sum(lks_type type, const lks_checksums *result, const lks_checksums *terms,
                            int64_t members, int64_t count)
{
    if (type == LKS_I64)
        return result->integers == terms->integers;
    if (type == LKS_I32)
        return (uint32_t)result->integers == (uint32_t)terms->integers;
    if (!isfinite(terms->squares))
        return !isfinite(result->squares);
    /* No partial sum exceeds its terms' magnitudes, whose L2 norm over all elements is this. */
    const double largest_sums = sqrt((double)members * terms->squares);
    const double errors = (double)(members - 1) * 0x1p-23 * largest_sums +
                          (double)members * 0x1p-125 * sqrt((double)count);
    const double of_checksums = 0x1p-53 * (double)count * largest_sums;
    const bool may_overflow = largest_sums >= 0x1p127;
    return may_overflow || fabs(result->floats - terms->floats) <= 7 * errors + of_checksums;
}
