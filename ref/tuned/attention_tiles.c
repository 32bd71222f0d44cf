#include "attention_tiles.h"

/* Larger tiles use each key more often, and smaller ones waste less above the diagonal. */
enum { SHORT_TILE_LINES = 48, LONG_TILE_LINES = 96, SHORT_ROW = 128 };

lks_heads lks_heads_of(const lks_launch *launch, int q)
{
    const int64_t *shape = launch->operands[q].shape, size = launch->scalars.whole[0];
    const int64_t key_width = launch->operands[q + 1].shape[2], share = shape[2] / key_width;
    const int64_t lines = shape[1] <= SHORT_ROW ? SHORT_TILE_LINES : LONG_TILE_LINES;
    const int64_t tile = lks_max(lks_min(lines / share, shape[1]), 1);
    return (lks_heads){shape[0], shape[1], size, key_width / size, share, tile};
}

int64_t lks_head_tiles(const lks_heads *heads)
{
    return heads->rows * heads->groups * lks_ceil_div(heads->positions, heads->tile);
}

lks_head_tile lks_head_tile_at(const lks_kernel_call *call, const lks_heads *heads, int64_t index)
{
    const int64_t tiles = lks_ceil_div(heads->positions, heads->tile);
    lks_head_tile tile = {.row = index / tiles / heads->groups,
                          .group = index / tiles % heads->groups,
                          .begin = index % tiles * heads->tile};
    tile.end = lks_min(tile.begin + heads->tile, heads->positions);
    tile.live = lks_max(lks_min(lks_live(call, tile.row), tile.end), tile.begin);
    return tile;
}

int64_t lks_attention_threads(const lks_kernel_call *call, const lks_heads *heads)
{
    return lks_threads_for(call,
                           (double)lks_operand_elements(call->operands) * (double)heads->positions);
}

void lks_tile_load(const lks_kernel_call *call, const lks_heads *heads, const lks_head_tile *tile,
                   int operand, float *to)
{
    const int64_t width = call->operands[operand].shape[2] / heads->groups;
    for (int64_t t = tile->begin; t < tile->live; t++, to += width)
        lks_load_copy(call, operand, lks_group_place(heads, tile, t, width), width, to);
}

void lks_tile_store(const lks_kernel_call *call, const lks_heads *heads, const lks_head_tile *tile,
                    int operand, const float *from)
{
    const int64_t width = call->operands[operand].shape[2] / heads->groups;
    for (int64_t t = tile->begin; t < tile->live; t++, from += width)
        lks_store(call, operand, lks_group_place(heads, tile, t, width), width, from);
    for (int64_t t = tile->live; t < tile->end; t++)
        lks_store_zeros(call, operand, lks_group_place(heads, tile, t, width), width);
}

lks_matrix lks_tile_keys(const lks_kernel_call *call, const lks_heads *heads,
                         const lks_head_tile *tile, int operand)
{
    return lks_matrix_from(lks_operand_matrix(call, operand), tile->row * heads->positions,
                           tile->group * heads->size);
}
