/* NUM-37 on matrix units. One kernel keeps a tile of queries and finds dq; another keeps a tile of
 * keys and finds dk and dv. Each computes the scores again, and in return every sum has one owner
 * and one order. Both fetch their next tiles while they multiply the present ones. */
#include "tiles.cuh"

namespace lks::gpu
{
namespace
{

/* For one query: p is exp2(score - offset), and delta is NUM-37's. Padding has p = 0. */
struct alignas(8) Query {
    float offset, delta;
};

struct Tensors {
    Floats d_out, q, k, v;
    Query *queries; /* [row][head][position], with the positions rounded up to whole tiles */
    Heads heads;
    int rows, tiles;

    __device__ Query *queries_of(int row, int head) const
    {
        return queries + (int64_t{row} * heads.queries + head) * tiles * tile_rows;
    }
};

/* The columns that a warp takes at a time, so that its strips fit in registers. */
template <int Size> constexpr int columns_at_once = Size == 128 ? 32 : 64;

/* Four lanes for each query, and so a block for each tile. */
__global__ void prepare_queries(Tensors all, Floats out, const float *stats)
{
    const Heads &heads = all.heads;
    const int64_t index = thread_index() / 4, rounded = int64_t{all.tiles} * tile_rows;
    const int64_t head = index % heads.queries, t = index / heads.queries % rounded;
    const int64_t row = index / heads.queries / rounded;
    const bool live = t < heads.rows.length(row);
    const int64_t at = (row * heads.rows.positions + t) * heads.queries + head;
    FastSum delta{0};
    for (int first = lane_index() % 4 * pack_size; live && first < heads.size;
         first += 4 * pack_size) {
        const Pack a = (all.d_out + at * heads.size).load(first, heads.size);
        const Pack b = (out + at * heads.size).load(first, heads.size);
        for (int i = 0; i < pack_size; i++)
            delta.add(a[i], b[i]);
    }
    delta = merge_row(delta);
    if (lane_index() % 4 == 0)
        all.queries_of(static_cast<int>(row), static_cast<int>(head))[t] = {
            live ? (stats[2 * at] + lks_logf(stats[2 * at + 1])) * log2_e : INFINITY, delta.sum};
}

/* Dot products with a key and a value become p and ds, the latter without its scale. */
__device__ __forceinline__ void weigh(float &score, float &slope, Query query, float scale,
                                      bool hidden)
{
    score = hidden ? 0.0F : approximate_exp2(fmaf(score, scale, -query.offset));
    slope = score * (slope - query.delta);
}

/* Blocks go by tile, the last first since it has the most keys; then by row, then by head. */
template <int Size>
__global__ void __launch_bounds__(tile_threads) attend_grad_queries(Floats dq, Tensors all)
{
    constexpr int columns = columns_at_once<Size>;
    const Heads &heads = all.heads;
    const int block = static_cast<int>(blockIdx.x), head = block % heads.queries;
    const int row = block / heads.queries % all.rows;
    const int top = (all.tiles - 1 - block / (heads.queries * all.rows)) * tile_rows;
    const int key_head = head / (heads.queries / heads.keys), own = warp_index() * strip_rows;
    const Head of_k(all.k, heads, heads.keys, row, key_head);
    const Head of_v(all.v, heads, heads.keys, row, key_head);
    const Tile<Size> q_tile{static_cast<uint16_t *>(dynamic_shared())};
    const Tile<Size> d_tile = q_tile.from_row(tile_rows);
    const auto k_tile = [&](int turn) { return q_tile.from_row((2 + turn % 2 * 2) * tile_rows); };
    const auto fetch = [&](int turn) {
        k_tile(turn).template fetch<tile_rows>(of_k, turn * tile_rows);
        k_tile(turn).from_row(tile_rows).template fetch<tile_rows>(of_v, turn * tile_rows);
    };
    const int turns = top < of_k.live ? top / tile_rows + 1 : 0;
    const Query *mine = all.queries_of(row, head) + top + own;
    const Query queries[2] = {mine[lane_row(0)], mine[lane_row(1)]};

    Strip<Size> sums[1] = {};
    if (turns > 0) {
        q_tile.template fetch<tile_rows>(Head(all.q, heads, heads.queries, row, head), top);
        d_tile.template fetch<tile_rows>(Head(all.d_out, heads, heads.queries, row, head), top);
        fetch(0);
    }
    for (int turn = 0; turn < turns; turn++) {
        await_copies();
        __syncthreads();
        if (turn + 1 < turns)
            fetch(turn + 1);
#pragma unroll 1
        for (int left = 0; left < tile_rows; left += columns) {
            const int lead = top + own - turn * tile_rows - left;
            const Tile<Size> keys = k_tile(turn).from_row(left);
            Strip<columns> p[1] = {}, ds[1] = {};
            pair_rows(p, q_tile.from_row(own), keys);
            pair_rows(ds, d_tile.from_row(own), keys.from_row(tile_rows));
#pragma unroll
            for (int i = 0; i < columns / 2; i++) {
                const int n = i / 4, half = i / 2 % 2;
                weigh(p[0].at[n][i % 4], ds[0].at[n][i % 4], queries[half], heads.scale * log2_e,
                      lane_column(n, i % 2) > lead + lane_row(half));
            }
            mix_rows(sums, ds, keys);
        }
    }
    const Head of_dq(dq, heads, heads.queries, row, head);
#pragma unroll
    for (int half = 0; half < 2; half++)
        store_row(of_dq, top + own + lane_row(half), sums[0], half, heads.scale);
}

/* Here a strip's rows are keys and its columns queries. A turn is a tile of one query head. Blocks
 * go by tile, the first first since it has the most queries; then by row, then by key head. */
template <int Size>
__global__ void __launch_bounds__(tile_threads) attend_grad_keys(Floats dk, Floats dv, Tensors all)
{
    constexpr int columns = columns_at_once<Size>;
    __shared__ uint4 fetched_queries[2][tile_rows / 2];
    const Heads &heads = all.heads;
    const int block = static_cast<int>(blockIdx.x), key_head = block % heads.keys;
    const int row = block / heads.keys % all.rows, group = heads.queries / heads.keys;
    const int top = block / (heads.keys * all.rows) * tile_rows, own = warp_index() * strip_rows;
    const int live = static_cast<int>(heads.rows.length(row));
    const Tile<Size> k_tile{static_cast<uint16_t *>(dynamic_shared())};
    const Tile<Size> v_tile = k_tile.from_row(tile_rows);
    const auto q_tile = [&](int turn) { return k_tile.from_row((2 + turn % 2 * 2) * tile_rows); };
    const auto fetch = [&](int turn) {
        const int head = key_head * group + turn % group, first = top + turn / group * tile_rows;
        const Tile<Size> to = q_tile(turn);
        to.template fetch<tile_rows>(Head(all.q, heads, heads.queries, row, head), first);
        to.from_row(tile_rows).template fetch<tile_rows>(
            Head(all.d_out, heads, heads.queries, row, head), first);
        if (threadIdx.x < tile_rows / 2)
            copy_async(&fetched_queries[turn % 2][threadIdx.x],
                       all.queries_of(row, head) + first + 2 * threadIdx.x, true);
    };
    const int turns = top < live ? (live - top + tile_rows - 1) / tile_rows * group : 0;

    Strip<Size> key_sums[1] = {}, value_sums[1] = {};
    if (turns > 0) {
        k_tile.template fetch<tile_rows>(Head(all.k, heads, heads.keys, row, key_head), top);
        v_tile.template fetch<tile_rows>(Head(all.v, heads, heads.keys, row, key_head), top);
        fetch(0);
    }
    for (int turn = 0; turn < turns; turn++) {
        await_copies();
        __syncthreads();
        if (turn + 1 < turns)
            fetch(turn + 1);
        const Query *queries = reinterpret_cast<const Query *>(fetched_queries[turn % 2]);
#pragma unroll 1
        for (int left = 0; left < tile_rows; left += columns) {
            const int lead = turn / group * tile_rows + left - own;
            const Tile<Size> q = q_tile(turn).from_row(left), d_out = q.from_row(tile_rows);
            Strip<columns> p[1] = {}, ds[1] = {};
            pair_rows(p, k_tile.from_row(own), q);
            pair_rows(ds, v_tile.from_row(own), d_out);
#pragma unroll
            for (int i = 0; i < columns / 2; i++) {
                const int n = i / 4, column = lane_column(n, i % 2);
                weigh(p[0].at[n][i % 4], ds[0].at[n][i % 4], queries[left + column],
                      heads.scale * log2_e, lane_row(i / 2 % 2) > lead + column);
            }
            mix_rows(value_sums, p, d_out);
            mix_rows(key_sums, ds, q);
        }
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int j = top + own + lane_row(half);
        store_row(Head(dk, heads, heads.keys, row, key_head), j, key_sums[0], half, heads.scale);
        store_row(Head(dv, heads, heads.keys, row, key_head), j, value_sums[0], half, 1.0F);
    }
}

} // namespace

void tiled_attention_grad(Call &call)
{
    const Heads heads = heads_of(call);
    const int64_t tiles = parts_of(call.positions(), tile_rows), rows = call.rows();
    const int64_t queries = rows * heads.queries * tiles * tile_rows;
    const Tensors all{call.floats(0),
                      call.floats(1),
                      call.floats(2),
                      call.floats(3),
                      call.take<Query>(queries),
                      heads,
                      static_cast<int>(rows),
                      static_cast<int>(tiles)};
    call.run<prepare_queries>({queries / tile_rows, 4 * tile_rows}, all, call.floats(4),
                              call.pointer<float>(5));
    with_head_size(heads.size, [&](auto sized) {
        constexpr int size = decltype(sized)::size;
        constexpr size_t shared_bytes = Tile<size>::bytes(6 * tile_rows);
        call.run<attend_grad_keys<size>>({tiles * rows * heads.keys, tile_threads, shared_bytes},
                                         call.floats(7), call.floats(8), all);
        call.run<attend_grad_queries<size>>(
            {tiles * rows * heads.queries, tile_threads, shared_bytes}, call.floats(6), all);
    });
}

} // namespace lks::gpu
