#include "rank_groups.h"

lks_rank_group lks_rank_group_of(const json_t *groups, int32_t ranks, int32_t rank)
{
    lks_rank_group found = {.count = ranks, .place = rank};
    for (int32_t i = 0; i < ranks; i++)
        found.ranks[i] = i;
    for (size_t g = 0; g < json_array_size(groups); g++) {
        const json_t *group = json_array_get(groups, g);
        lks_rank_group listed = {.place = -1};
        for (size_t i = 0; i < json_array_size(group) && i < LKS_CASE_MOST_RANKS; i++) {
            listed.ranks[listed.count++] = (int32_t)json_integer_value(json_array_get(group, i));
            if (listed.ranks[i] == rank)
                listed.place = (int32_t)i;
        }
        if (listed.place >= 0)
            found = listed;
    }
    return found;
}
