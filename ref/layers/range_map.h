/* Remembers, for each byte, the last thing that touched it. Ranges are kept disjoint in a balanced
 * tree, so the cost follows the number of tensors and not their size or the length of the run. A
 * zeroed map is empty. */
#ifndef LKS_LAYERS_RANGE_MAP_H
#define LKS_LAYERS_RANGE_MAP_H

#include <stdbool.h>
#include <stdint.h>

typedef struct lks_range {
    uint64_t begin, end; /* never empty */
} lks_range;

typedef struct lks_touch {
    lks_range range;
    uint64_t tick;
    char story[];
} lks_touch;

typedef struct lks_range_map {
    void *root;
} lks_range_map;

/* False if memory ran out. */
bool lks_range_map_set(lks_range_map *map, lks_range range, uint64_t tick, const char *story);
/* The lowest touch within `range` whose tick is above `seen`, or NULL. */
const lks_touch *lks_range_map_newer(const lks_range_map *map, lks_range range, uint64_t seen);
void lks_range_map_clear(lks_range_map *map);

#endif
