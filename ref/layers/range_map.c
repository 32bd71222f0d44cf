#include "range_map.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Ranges that overlap compare equal, so a search finds one of those that a range meets. */
static int compare(const void *left, const void *right)
{
    const lks_range *a = left;
    const lks_range *b = right;
    return (a->begin >= b->end) - (a->end <= b->begin);
}

static lks_touch *find_any(const lks_range_map *map, lks_range range)
{
    lks_touch *const *node = range.begin < range.end ? tfind(&range, &map->root, compare) : NULL;
    return node ? *node : NULL;
}

static bool insert(lks_range_map *map, lks_range range, uint64_t tick, const char *story)
{
    const size_t bytes = strlen(story) + 1;
    lks_touch *touch = malloc(sizeof *touch + bytes);
    if (!touch)
        return false;
    touch->range = range;
    touch->tick = tick;
    memcpy(touch->story, story, bytes);
    if (tsearch(touch, &map->root, compare))
        return true; /* NOLINT(clang-analyzer-unix.Malloc): the tree holds it */
    free(touch);
    return false;
}

static void erase(lks_range_map *map, lks_touch *touch)
{
    (void)tdelete(touch, &map->root, compare);
    free(touch);
}

bool lks_range_map_set(lks_range_map *map, lks_range range, uint64_t tick, const char *story)
{
    for (lks_touch *old = find_any(map, range); old; old = find_any(map, range)) {
        const lks_range above = {range.end, old->range.end};
        if (old->range.begin < range.begin) {
            old->range.end = range.begin;
            if (above.begin < above.end && !insert(map, above, old->tick, old->story))
                return false;
        } else if (above.begin < above.end) {
            old->range = above;
        } else {
            erase(map, old);
        }
    }
    return insert(map, range, tick, story);
}

const lks_touch *lks_range_map_newer(const lks_range_map *map, lks_range range, uint64_t seen)
{
    for (;;) {
        const lks_touch *lowest = NULL;
        for (const lks_touch *found = find_any(map, range); found;
             found = find_any(map, (lks_range){range.begin, lowest->range.begin}))
            lowest = found;
        if (!lowest || lowest->tick > seen)
            return lowest;
        range.begin = lowest->range.end;
    }
}

void lks_range_map_clear(lks_range_map *map)
{
    while (map->root)
        erase(map, *(lks_touch **)map->root);
}
