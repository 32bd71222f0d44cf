/* Contents that are computed from a few numbers, so that a tensor of any size can be filled and
 * checked without a copy on the host (CNF-41). A pattern is a fixed sequence times a multiplier, so
 * a sum of patterns is the pattern of the multipliers' sum. */
#ifndef LKS_CONFORM_PATTERNS_H
#define LKS_CONFORM_PATTERNS_H

#include <lockstep/port.h>

/* Up to here, a multiple of the float sequence is exact in float32. */
enum { LKS_PATTERN_FLOAT_LIMIT = 1 << 16 };

typedef struct lks_data_pattern {
    lks_type arithmetic; /* LKS_F32, LKS_I32 or LKS_I64 */
    uint64_t multiplier; /* in two's complement */
    int64_t first;       /* the byte of the sequence at which it starts */
    /* From word `spot` of the sequence, a few words have a multiplier that is larger by `extra`. */
    uint64_t spot, extra;
    bool units; /* its LKS_I64 words are narrow */
} lks_data_pattern;

/* What a tensor holds: one pattern, or after an all-gather one for each of its equal parts. */
typedef struct lks_patterned {
    lks_data_pattern whole;
    const lks_data_pattern *parts;
    int32_t part_count;
} lks_patterned;

/* Bytes [start, start + count) of a tensor of `size` bytes. Those outside it are `guard`. */
void lks_patterned_bytes(const lks_patterned *contents, int64_t size, unsigned char guard,
                         int64_t start, int64_t count, unsigned char *bytes);

#endif
