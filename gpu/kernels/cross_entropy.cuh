/* NUM-40, in either profile's arithmetic. */
#pragma once

#include "grid.cuh"
#include "reduce.cuh"

namespace lks::gpu
{

/* A block for each position. */
template <class Arithmetic>
__global__ void __launch_bounds__(most_row_threads)
    find_cross_entropy(float *losses, Floats dlogits, Floats logits, const int32_t *labels,
                       int64_t width, float seed, Rows rows, int32_t *status)
{
    const int64_t position = blockIdx.x, label = labels[position], row = position * width;
    const bool live = rows.is_live(position), counts = live && label >= 0 && label < width;
    SoftmaxStats stats{0, 1};
    if (counts)
        stats = Arithmetic::softmax_stats(logits + row, width, 1.0F);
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

template <class Arithmetic> void cross_entropy(Call &call)
{
    call.run<find_cross_entropy<Arithmetic>>(
        a_block_a_row(call.all_positions(), call.width(0)), call.pointer<float>(2), call.floats(3),
        call.floats(0), call.pointer<int32_t>(1), call.width(0), call.scalars.real[0],
        call.device_rows(), call.pointer<int32_t>(4));
}

} // namespace lks::gpu
