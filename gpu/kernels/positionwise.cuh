/* The norm, SwiGLU and the loss, in either profile's arithmetic. A block takes one position, and
 * its later passes over the row find it in the cache. */
#pragma once

#include "grid.cuh"
#include "team.cuh"

namespace lks::gpu
{

constexpr int most_row_threads = 512;

inline Grid a_block_a_row(int64_t rows, int64_t width)
{
    return {rows, threads_for(parts_of(width, 2 * pack_size), most_row_threads)};
}

/* NUM-32 */
template <class Arithmetic>
__global__ void __launch_bounds__(most_row_threads)
    normalise(Floats y, float *rstds, Floats x, Floats weight, int64_t width, float epsilon)
{
    x = x + blockIdx.x * width;
    y = y + blockIdx.x * width;
    const float squares = sum_row<Arithmetic>(width, [&](auto &sum, int64_t first) {
        const Pack pack = x.load(first, width);
#pragma unroll
        for (int i = 0; i < pack_size; i++)
            sum.add(pack[i], pack[i]);
    });
    const float rstd = 1.0F / sqrtf(squares / static_cast<float>(width) + epsilon);
    if (threadIdx.x == 0)
        rstds[blockIdx.x] = rstd;
    for_my_packs(width, [&](int64_t first) {
        Pack pack = x.load(first, width);
        const Pack w = weight.load(first, width);
        for (int i = 0; i < pack_size; i++)
            pack[i] = (pack[i] * rstd) * w[i];
        y.store(first, width, pack);
    });
}

/* NUM-33 */
template <class Arithmetic>
__global__ void __launch_bounds__(most_row_threads)
    normalise_grad(Floats dx, Floats dy, Floats x, const float *rstds, Floats weight, int64_t width)
{
    const int64_t row = blockIdx.x * width;
    const float rstd = rstds[blockIdx.x];
    const auto load = [&](int64_t first, Pack &g, Pack &n) {
        const Pack w = weight.load(first, width);
        g = (dy + row).load(first, width);
        n = (x + row).load(first, width);
        for (int i = 0; i < pack_size; i++) {
            g[i] = g[i] * w[i];
            n[i] = first + i < width ? n[i] * rstd : 0.0F;
        }
    };
    const float dot = sum_row<Arithmetic>(width, [&](auto &sum, int64_t first) {
        Pack g, n;
        load(first, g, n);
#pragma unroll
        for (int i = 0; i < pack_size; i++)
            sum.add(g[i], n[i]);
    });
    const float mean = dot / static_cast<float>(width);
    for_my_packs(width, [&](int64_t first) {
        Pack g, n;
        load(first, g, n);
        for (int i = 0; i < pack_size; i++)
            g[i] = (g[i] - n[i] * mean) * rstd;
        (dx + row).store(first, width, g);
    });
}

template <class Arithmetic> __device__ float sigmoid(float x)
{
    return 1.0F / (1.0F + Arithmetic::exp(-x));
}

/* NUM-38 */
template <class Arithmetic> __global__ void gate_up(Floats y, Floats gate, Floats up, int64_t count)
{
    const int64_t first = thread_index() * pack_size;
    if (first >= count)
        return;
    Pack g = gate.load(first, count);
    const Pack u = up.load(first, count);
#pragma unroll
    for (int i = 0; i < pack_size; i++)
        g[i] = (g[i] * sigmoid<Arithmetic>(g[i])) * u[i];
    y.store(first, count, g);
}

/* NUM-39 */
template <class Arithmetic>
__global__ void gate_up_grad(Floats dgate, Floats dup, Floats dy, Floats gate, Floats up,
                             int64_t count)
{
    const int64_t first = thread_index() * pack_size;
    if (first >= count)
        return;
    const Pack d = dy.load(first, count), g = gate.load(first, count), u = up.load(first, count);
    Pack to_gate, to_up;
#pragma unroll
    for (int i = 0; i < pack_size; i++) {
        const float s = sigmoid<Arithmetic>(g[i]);
        to_gate[i] = (d[i] * u[i]) * (s * (1.0F + g[i] * (1.0F - s)));
        to_up[i] = d[i] * (g[i] * s);
    }
    dgate.store(first, count, to_gate);
    dup.store(first, count, to_up);
}

/* NUM-40 */
template <class Arithmetic>
__global__ void __launch_bounds__(most_row_threads)
    score_labels(float *losses, Floats dlogits, Floats logits, const int32_t *labels, int64_t width,
                 float seed, Rows rows, int32_t *status)
{
    const int64_t position = blockIdx.x, label = labels[position], row = position * width;
    const bool live = rows.is_live(position), counts = live && label >= 0 && label < width;
    SoftmaxStats stats{0, 1};
    if (counts)
        stats = softmax_stats<Arithmetic>(logits + row, width, 1.0F);
    if (threadIdx.x == 0) {
        losses[position] =
            counts ? Arithmetic::log(stats.sum) - (logits.get(row + label) - stats.largest) : 0.0F;
        if (live && !counts && label != LKS_IGNORED_LABEL)
            *status = 1;
    }
    if (!dlogits.data)
        return;
    const typename Arithmetic::Divisor by_sum(stats.sum);
    for_my_packs(width, [&](int64_t first) {
        Pack pack{};
        if (counts) {
            pack = (logits + row).load(first, width);
#pragma unroll
            for (int i = 0; i < pack_size; i++) {
                const float p = by_sum.divide(Arithmetic::exp(pack[i] - stats.largest));
                pack[i] = (first + i == label ? p - 1.0F : p) * seed;
            }
        }
        (dlogits + row).store(first, width, pack);
    });
}

template <class Arithmetic> void run_positionwise(Call &call)
{
    switch (call.op) {
    case LKS_OP_RMSNORM:
        return call.run<normalise<Arithmetic>>(a_block_a_row(call.all_positions(), call.width(0)),
                                               call.floats(2), call.pointer<float>(3),
                                               call.floats(0), call.floats(1), call.width(0),
                                               call.scalars.real[0]);
    case LKS_OP_RMSNORM_GRAD_INPUT:
        return call.run<normalise_grad<Arithmetic>>(
            a_block_a_row(call.all_positions(), call.width(0)), call.floats(4), call.floats(0),
            call.floats(1), call.pointer<float>(2), call.floats(3), call.width(0));
    case LKS_OP_SWIGLU:
        return call.run<gate_up<Arithmetic>>(a_thread_a_pack(call.count(0)), call.floats(2),
                                             call.floats(0), call.floats(1), call.count(0));
    case LKS_OP_SWIGLU_GRAD:
        return call.run<gate_up_grad<Arithmetic>>(a_thread_a_pack(call.count(0)), call.floats(3),
                                                  call.floats(4), call.floats(0), call.floats(1),
                                                  call.floats(2), call.count(0));
    default:
        return call.run<score_labels<Arithmetic>>(
            a_block_a_row(call.all_positions(), call.width(0)), call.pointer<float>(2),
            call.floats(3), call.floats(0), call.pointer<int32_t>(1), call.width(0),
            call.scalars.real[0], call.device_rows(), call.pointer<int32_t>(4));
    }
}

} // namespace lks::gpu
