/* Fast numerics: products, weight gradients and totals, and the shared templates in its arithmetic.
 * Nothing adds floats atomically, so a run repeats bit for bit (NUM-44). */
#include "../kernels/attention.cuh"
#include "../kernels/embedding_grad.cuh"
#include "fast.cuh"

namespace lks::gpu
{
namespace
{

struct FloatGradient {
    float *values;

    __device__ void add(int64_t index, float contribution) const
    {
        values[index] += contribution;
    }
};

/* y = sums + bias, a thread for each pack of each row. */
__global__ void add_bias(Floats y, Floats sums, Floats bias, int64_t rows, int64_t width)
{
    const int64_t packs = parts_of(width, pack_size), row = thread_index() / packs;
    const int64_t first = thread_index() % packs * pack_size;
    if (row >= rows)
        return;
    Pack pack = (sums + row * width).load(first, width);
    const Pack added = bias.load(first, width);
    for (int i = 0; i < pack_size; i++)
        pack[i] += added[i];
    (y + row * width).store(first, width, pack);
}

constexpr int64_t strip_positions = 16;

/* A thread sums a pack of columns down one strip of positions: dy, or dy x rstd if there is an x.
 * If the strip is the only one, its sums are added to `to`; otherwise they are a row of it. */
__global__ void sum_strips(Floats to, Floats dy, Floats x, const float *rstd, int64_t positions,
                           int64_t width, Rows rows)
{
    const int64_t packs = parts_of(width, pack_size), strip = thread_index() / packs;
    const int64_t first = thread_index() % packs * pack_size, begin = strip * strip_positions;
    if (begin >= positions)
        return;
    Pack sums = positions <= strip_positions ? to.load(first, width) : Pack{};
    for (int64_t t = begin; t < least(begin + strip_positions, positions); t++) {
        if (!rows.is_live(t))
            continue;
        const Pack d = (dy + t * width).load(first, width);
        const Pack n = x.data ? (x + t * width).load(first, width) : Pack{};
        const float scale = x.data ? rstd[t] : 0.0F;
        for (int i = 0; i < pack_size; i++)
            sums[i] = fmaf(d[i], x.data ? n[i] * scale : 1.0F, sums[i]);
    }
    (to + strip * width).store(first, width, sums);
}

/* Strips of strips, until one is left. */
void sum_columns(Call &call, Floats gradient, Floats x, const float *rstd)
{
    const int64_t width = call.width(0);
    Floats terms = call.floats(0);
    Rows rows = call.device_rows();
    for (int64_t positions = call.all_positions(); positions > 0;) {
        const int64_t strips = parts_of(positions, strip_positions);
        const Floats sums = strips > 1 ? call.take_floats(strips * width) : gradient;
        call.run<sum_strips>(a_thread_each(strips * parts_of(width, pack_size)), sums, terms, x,
                             rstd, positions, width, rows);
        terms = sums;
        x = {};
        rows = {};
        positions = strips > 1 ? strips : 0;
    }
}

constexpr int64_t chunk_elements = 16384;

/* A block sums one chunk of the live x, or of their squares. If the chunk is the only one, its sum
 * is added to `to`; otherwise it is an element of it. */
__global__ void sum_chunks(float *to, Floats x, int64_t count, bool squares, Rows rows)
{
    const int64_t begin = blockIdx.x * chunk_elements, width = least(chunk_elements, count - begin);
    const float sum = sum_row<Fast>(width, [&](auto &partial, int64_t first) {
        const Pack pack = (x + begin).load(first, width);
#pragma unroll
        for (int i = 0; i < pack_size; i++) {
            if (first + i < width && rows.is_live(begin + first + i))
                partial.add(pack[i], squares ? pack[i] : 1.0F);
        }
    });
    if (threadIdx.x == 0)
        to[blockIdx.x] = gridDim.x == 1 ? to[0] + sum : sum;
}

void add_total(Call &call, bool squares, Rows rows)
{
    Floats terms = call.floats(0);
    for (int64_t count = call.count(0); count > 0;) {
        const int64_t chunks = parts_of(count, chunk_elements);
        float *sums = chunks > 1 ? call.take<float>(chunks) : call.pointer<float>(1);
        call.run<sum_chunks>({chunks, threads_for(parts_of(count, pack_size))}, sums, terms, count,
                             squares, rows);
        terms = {reinterpret_cast<char *>(sums), false};
        squares = false;
        rows = {};
        count = chunks > 1 ? chunks : 0;
    }
}

/* One of the first two operands, widened if the other is f32: cuBLAS takes no mixed factors. */
Floats factor_of(Call &call, int operand)
{
    const Floats given = call.floats(operand);
    if (!given.bf16 || call.floats(1 - operand).bf16)
        return given;
    const Floats widened = call.take_floats(call.count(operand));
    convert(call, widened, given, call.count(operand));
    return widened;
}

/* A bf16 result is rounded once, so sums that get a bias, or are of f32 factors, wait in f32. */
void linear(Call &call)
{
    Product product = linear_product(call);
    const Floats y = product.out, bias = product.bias;
    const int64_t count = product.m * product.n;
    product.a.data = factor_of(call, 0);
    product.b.data = factor_of(call, 1);
    const bool waits = y.bf16 && (bias.data || !product.a.data.bf16);
    if (waits)
        product.out = call.take_floats(count);
    if (product.depth > 0)
        Fast::multiply(call, product);
    else
        clear(call, product.out, count);
    if (bias.data)
        call.run<add_bias>(a_thread_each(product.m * parts_of(product.n, pack_size)), y,
                           product.out, bias, product.m, product.n);
    else if (waits)
        convert(call, y, product.out, count);
}

void linear_grad_weight(Call &call)
{
    const Floats dy = factor_of(call, 0), x = factor_of(call, 1);
    for_each_live_run(call, [&](int64_t first, int64_t count) {
        Product product = weight_grad_product(call, dy, x, first, count);
        product.out = call.floats(2);
        Fast::multiply(call, product, true);
    });
}

void attention(Call &call)
{
    if (!suits_tiled_attention(call))
        AttentionByProducts<Fast>::run(call);
    else if (call.op == LKS_OP_ATTENTION)
        tiled_attention(call);
    else
        tiled_attention_grad(call);
}

} // namespace

void Fast::multiply(Call &call, const Product &product, bool accumulates)
{
    const auto type = [](Floats floats) { return floats.bf16 ? CUDA_R_16BF : CUDA_R_32F; };
    const auto factor = [](const Factor &of) {
        return BlasFactor{of.data.data, of.transposed, of.row_stride, of.item_stride};
    };
    if (product.m > 0 && product.n > 0)
        call.multiply({product.items, product.m, product.n, product.depth, factor(product.a),
                       factor(product.b), product.out.data, type(product.a.data), type(product.out),
                       accumulates, nullptr, 0});
}

void run_fast(Call &call)
{
    switch (call.op) {
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
        return for_each_live_run(call, [&](int64_t first, int64_t count) {
            embedding_grad<Fast>(call, FloatGradient{call.pointer<float>(2)}, first, count,
                                 most_window_positions);
        });
    case LKS_OP_LINEAR:
    case LKS_OP_LINEAR_GRAD_INPUT:
        return linear(call);
    case LKS_OP_LINEAR_GRAD_WEIGHT:
        return linear_grad_weight(call);
    case LKS_OP_LINEAR_GRAD_BIAS:
        return sum_columns(call, call.floats(1), {}, nullptr);
    case LKS_OP_RMSNORM_GRAD_WEIGHT:
        return sum_columns(call, call.floats(3), call.floats(1), call.pointer<float>(2));
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
        return attention(call);
    case LKS_OP_SUM:
        return add_total(call, false, call.device_rows());
    case LKS_OP_SUM_SQUARES:
        return add_total(call, true, {});
    default:
        return run_positionwise<Fast>(call);
    }
}

} // namespace lks::gpu
