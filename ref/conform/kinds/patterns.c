#include "patterns.h"

#include "sizes.h"

#include <lockstep/scalar.h>
#include <string.h>

enum { BLOCK_WORDS = 512, WORD_BYTES = 8, FIRST_MARK = 37, SPOT_WORDS = 2 };

/* Without a second multiplication, so that a loop over it is additions and shifts on vectors. */
static uint64_t sequence_word(uint64_t index)
{
    const uint64_t z = (index + 1) * 0x9e3779b97f4a7c15U;
    return z ^ (z >> 29) ^ (z << 21);
}

/* Either sign, 8 significant bits, and an exponent from -48 to 15. Adding 0 turns -0 into the +0
 * that a sum of opposite terms gives. */
static uint32_t float_multiple(uint32_t bits, float multiplier)
{
    const float base = lks_float_from_bits((bits & 0x9fff0000U) + (79U << 23));
    const float multiple = base * multiplier + 0.0F;
    memcpy(&bits, &multiple, sizeof bits);
    return bits;
}

/* As exact gradients are: each 32 KiB has a width of its own, from 8 to 47 bits. */
static uint64_t units_word(uint64_t index)
{
    const uint64_t half = (uint64_t)1 << (7 + index / 4096 % 40);
    return sequence_word(index) % (2 * half) - half;
}

static void make_words(const lks_data_pattern *pattern, uint64_t first, size_t count,
                       uint64_t *words)
{
    const uint64_t multiplier = pattern->multiplier;
    if (pattern->units) {
        for (size_t i = 0; i < count; i++)
            words[i] = units_word(first + i) * multiplier;
        return;
    }
    if (pattern->arithmetic == LKS_I64) {
        for (size_t i = 0; i < count; i++)
            words[i] = (sequence_word(first + i) | 1) * multiplier;
        return;
    }
    uint32_t halves[2 * BLOCK_WORDS];
    for (size_t i = 0; i < count; i++)
        memcpy(halves + 2 * i, &(uint64_t){sequence_word(first + i)}, WORD_BYTES);
    if (pattern->arithmetic == LKS_I32) {
        for (size_t i = 0; i < 2 * count; i++)
            halves[i] = (halves[i] | 1) * (uint32_t)multiplier;
    } else {
        const float factor = (float)(int64_t)multiplier;
        for (size_t i = 0; i < 2 * count; i++)
            halves[i] = float_multiple(halves[i], factor);
    }
    memcpy(words, halves, count * WORD_BYTES);
}

/* CNF-41: a few words of the sequence are zero, or have only the sign bit of a bf16, a float32 or
 * an int64. Real messages are full of those, and a protocol may take one for "not yet sent". */
static void mark_words(const lks_data_pattern *pattern, uint64_t first, size_t count,
                       uint64_t *words)
{
    static const uint64_t marks[] = {0, 1U << 15, 1U << 31, (uint64_t)1 << 63, 0};
    /* Twice, so that each comes in both halves of a packet of 16 bytes. */
    for (size_t m = 0; m < 2 * LKS_COUNT(marks); m++) {
        const uint64_t mark = marks[m % LKS_COUNT(marks)], multiple = mark * pattern->multiplier;
        const size_t at = (FIRST_MARK + m - first) % BLOCK_WORDS;
        if (at >= count)
            continue;
        if (pattern->arithmetic == LKS_F32 || pattern->units)
            words[at] = 0;
        else if (pattern->arithmetic == LKS_I32 && mark >> 32 == 0)
            words[at] = (uint32_t)multiple;
        else
            words[at] = multiple;
    }
}

static void touch_words(const lks_data_pattern *pattern, uint64_t first, size_t count,
                        uint64_t *words)
{
    lks_data_pattern touched = *pattern;
    touched.multiplier += pattern->extra;
    for (uint64_t word = pattern->spot; word < pattern->spot + SPOT_WORDS; word++) {
        if (word - first < count)
            make_words(&touched, word, 1, &words[word - first]);
    }
}

/* Gives at most `count` bytes from `start`, and returns how many. */
static int64_t pattern_bytes(const lks_data_pattern *pattern, int64_t start, int64_t count,
                             unsigned char *bytes)
{
    uint64_t words[BLOCK_WORDS];
    const int64_t first = pattern->first + start, skipped = first % WORD_BYTES;
    const int64_t made = lks_min(count, (int64_t)sizeof words - skipped);
    const size_t word_count = (size_t)lks_ceil_div(skipped + made, WORD_BYTES);
    make_words(pattern, (uint64_t)(first / WORD_BYTES), word_count, words);
    touch_words(pattern, (uint64_t)(first / WORD_BYTES), word_count, words);
    mark_words(pattern, (uint64_t)(first / WORD_BYTES), word_count, words);
    memcpy(bytes, (const unsigned char *)words + skipped, (size_t)made);
    return made;
}

void lks_patterned_bytes(const lks_patterned *contents, int64_t size, unsigned char guard,
                         int64_t start, int64_t count, unsigned char *bytes)
{
    const lks_data_pattern *parts = contents->parts ? contents->parts : &contents->whole;
    const int64_t part_size = contents->parts ? size / contents->part_count : size;
    const int64_t end = start + count;
    for (int64_t at = start, made = 0; at < end; at += made, bytes += made) {
        if (at < 0 || at >= size) {
            made = (at < 0 ? lks_min(end, 0) : end) - at;
            memset(bytes, guard, (size_t)made);
        } else {
            const int64_t within = at % part_size;
            made = pattern_bytes(&parts[at / part_size], within,
                                 lks_min(end - at, part_size - within), bytes);
        }
    }
}
