/* NUM-36 and NUM-37 as matrix products, for any types and head size, in either profile.
 *
 * An item is one key head of one row. Its queries are the lines of one matrix, by position and then
 * by head, and its scores are held whole. A few items at a time are gathered into float32 scratch,
 * with zeros at padding. The arithmetic also supplies multiply(call, product). */
#pragma once

#include "product.cuh"
#include "reduce.cuh"

namespace lks::gpu
{

struct Items {
    int64_t first, count;
    int64_t positions, key_heads, group, size;
    Rows rows;

    /* A line of an item, in a tensor that has `heads` heads for each key head. */
    struct Line {
        int64_t position; /* in its row */
        int64_t head;     /* counted through the whole tensor */
        bool live;
    };

    __device__ Line locate(int64_t line, int64_t heads) const
    {
        const int64_t item = first + line / (positions * heads), row = item / key_heads;
        const int64_t t = line / heads % positions;
        return {t, ((row * positions + t) * key_heads + item % key_heads) * heads + line % heads,
                t < rows.length(row)};
    }
};

/* Between a tensor and its items, a pack at a time. Either way, padding gets zeros. */
template <class Arithmetic>
__global__ void move_heads(Floats tensor, Floats gathered, Items items, int64_t heads, bool gathers)
{
    const int64_t packs = parts_of(items.size, pack_size), line = thread_index() / packs;
    if (line >= items.count * items.positions * heads)
        return;
    const int64_t first = thread_index() % packs * pack_size;
    const Items::Line at = items.locate(line, heads);
    tensor = tensor + at.head * items.size;
    gathered = gathered + line * items.size;
    const Pack pack = at.live ? (gathers ? tensor : gathered).load(first, items.size) : Pack{};
    (gathers ? gathered : tensor).store(first, items.size, pack);
}

/* A block for each query: its dot products become p. */
template <class Arithmetic>
__global__ void __launch_bounds__(most_row_threads)
    softmax_of_scores(Floats scores, float *all_stats, Items items, float scale)
{
    const Items::Line at = items.locate(blockIdx.x, items.group);
    const int64_t seen = at.live ? at.position + 1 : 0;
    scores = scores + blockIdx.x * items.positions;
    SoftmaxStats stats{0, 0};
    if (at.live)
        stats = Arithmetic::softmax_stats(scores, seen, scale);
    if (threadIdx.x == 0) {
        all_stats[2 * at.head] = stats.largest;
        all_stats[2 * at.head + 1] = stats.sum;
    }
    __syncthreads(); /* a sum that is replayed reads the whole row */
    const typename Arithmetic::Divisor by_sum(stats.sum);
    for_my_packs(items.positions, [&](int64_t first) {
        Pack p{};
        if (first < seen) {
            p = scores.load(first, seen);
#pragma unroll
            for (int i = 0; i < pack_size; i++)
                p[i] = first + i < seen
                           ? by_sum.divide(Arithmetic::exp(p[i] * scale - stats.largest))
                           : 0.0F;
        }
        scores.store(first, items.positions, p);
    });
}

/* A block for each query: its dot products with keys become p, and those with values ds. */
template <class Arithmetic>
__global__ void __launch_bounds__(most_row_threads, 1)
    softmax_of_scores_grad(Floats scores, Floats slopes, Floats d_out, Floats out,
                           const float *stats, Items items, float scale)
{
    const Items::Line at = items.locate(blockIdx.x, items.group);
    const int64_t seen = at.live ? at.position + 1 : 0, head = at.head * items.size;
    scores = scores + blockIdx.x * items.positions;
    slopes = slopes + blockIdx.x * items.positions;
    const float delta = at.live ? dot_rows<Arithmetic>(d_out + head, out + head, items.size) : 0.0F;
    const float largest = stats[2 * at.head];
    const typename Arithmetic::Divisor by_sum(stats[2 * at.head + 1]);
    for_my_packs(items.positions, [&](int64_t first) {
        Pack p{}, ds{};
        if (first < seen) {
            p = scores.load(first, seen);
            ds = slopes.load(first, seen);
#pragma unroll
            for (int i = 0; i < pack_size; i++) {
                const bool counts = first + i < seen;
                p[i] = counts ? by_sum.divide(Arithmetic::exp(p[i] * scale - largest)) : 0.0F;
                ds[i] = counts ? (p[i] * (ds[i] - delta)) * scale : 0.0F;
            }
        }
        scores.store(first, items.positions, p);
        slopes.store(first, items.positions, ds);
    });
}

template <class Arithmetic> class AttentionByProducts
{
  public:
    static void run(Call &call)
    {
        const bool backward = call.op == LKS_OP_ATTENTION_GRAD;
        const int64_t size = call.scalars.whole[0], key_width = call.width(2);
        const int64_t positions = call.positions(), group = call.width(0) / key_width;
        const int64_t all = call.rows() * (key_width / size);
        if (call.all_positions() == 0)
            return;
        const int64_t room = call.settings.panel * call.settings.panel;
        const int64_t step = greatest(room / (positions * group * greatest(positions, size)), 1);
        const Rows rows = call.device_rows();
        const uint64_t before = call.taken;
        for (int64_t first = 0; first < all; first += step, call.taken = before) {
            AttentionByProducts some(call, {first, least(step, all - first), positions,
                                            key_width / size, group, size, rows});
            backward ? some.backward() : some.forward();
        }
    }

  private:
    AttentionByProducts(Call &of, Items some)
        : call(of), items(some), queries(some.positions * some.group)
    {
    }

    void forward()
    {
        const Floats q = gather(0, items.group), k = gather(1, 1), v = gather(2, 1);
        const Floats p = dot_products(q, k);
        call.run<softmax_of_scores<Arithmetic>>(a_block_a_query(), p, call.pointer<float>(4), items,
                                                call.scalars.real[0]);
        weighted_sums(3, p, v, Causal::earlier);
    }

    void backward()
    {
        const Floats d_out = gather(0, items.group), q = gather(1, items.group);
        const Floats k = gather(2, 1), v = gather(3, 1);
        const Floats p = dot_products(q, k), ds = dot_products(d_out, v);
        call.run<softmax_of_scores_grad<Arithmetic>>(a_block_a_query(), p, ds, call.floats(0),
                                                     call.floats(4), call.pointer<float>(5), items,
                                                     call.scalars.real[0]);
        weighted_sums(6, ds, k, Causal::earlier);
        weighted_sums(7, ds, q, Causal::later);
        weighted_sums(8, p, d_out, Causal::later);
    }

    Grid a_block_a_query() const
    {
        return a_block_a_row(items.count * queries, items.positions);
    }

    void move(int operand, Floats gathered, int64_t heads, bool gathers) const
    {
        const int64_t lines = items.count * items.positions * heads;
        call.run<move_heads<Arithmetic>>(a_thread_each(lines * parts_of(items.size, pack_size)),
                                         call.floats(operand), gathered, items, heads, gathers);
    }

    Floats gather(int operand, int64_t heads)
    {
        const Floats gathered =
            call.take_floats(items.count * items.positions * heads * items.size);
        move(operand, gathered, heads, true);
        return gathered;
    }

    /* The dot products of each query's line with each key's. */
    Floats dot_products(Floats of_queries, Floats of_keys)
    {
        const int64_t keys = items.positions, size = items.size;
        const Floats scores = call.take_floats(items.count * queries * keys);
        Arithmetic::multiply(call, {items.count, queries, keys, size,
                                    Factor{of_queries, false, size, queries * size},
                                    Factor{of_keys, false, size, keys * size}, scores, Floats{},
                                    Causal::scores, items.group});
        return scores;
    }

    /* Sums weighted lines into an operand: for each query over keys, or for each key over queries.
     */
    void weighted_sums(int operand, Floats weights, Floats lines, Causal terms)
    {
        const bool for_keys = terms == Causal::later;
        const int64_t keys = items.positions, size = items.size;
        const int64_t m = for_keys ? keys : queries, depth = for_keys ? queries : keys;
        const uint64_t before = call.taken;
        const Floats out = call.take_floats(items.count * m * size);
        Arithmetic::multiply(
            call, {items.count, m, size, depth, Factor{weights, for_keys, keys, queries * keys},
                   Factor{lines, true, size, depth * size}, out, Floats{}, terms, items.group});
        move(operand, out, for_keys ? 1 : items.group, false);
        call.taken = before;
    }

    Call &call;
    const Items items;
    const int64_t queries; /* of one item */
};

} // namespace lks::gpu
