/* NUM-27, in either profile. Within a window of positions, the first that has an id sums all that
 * have it, in order. So no two blocks meet in the gradient, and nothing needs to be sorted. */
#pragma once

#include "grid.cuh"

namespace lks::gpu
{

constexpr int most_window_positions = 4096, most_column_blocks = 64;

/* Each position of the window has several blocks, which share its columns out. A frequent token's
 * long sums then run side by side. */
template <class Arithmetic, class Gradient>
__global__ void scatter_to_ids(Gradient gradient, Floats dy, const int32_t *ids, unsigned positions,
                               int64_t vocabulary, int64_t width, int64_t left_out, int32_t *status)
{
    __shared__ unsigned matches[most_window_positions / 32]; /* a bit for each position */
    const unsigned position = blockIdx.x % positions, column_blocks = gridDim.x / positions;
    const unsigned words = (positions + 31) / 32;
    const int64_t id = ids[position];
    if (id < 0 || id >= vocabulary) {
        if (threadIdx.x == 0)
            *status = 1;
        return;
    }
    if (id == left_out)
        return;
    for (unsigned word = threadIdx.x; word < words; word += blockDim.x)
        matches[word] = 0;
    __syncthreads();
    for (unsigned t = threadIdx.x; t < positions; t += blockDim.x) {
        if (ids[t] == id)
            atomicOr(&matches[t / 32], 1U << t % 32);
    }
    __syncthreads();
    const auto lowest = [](unsigned word, unsigned bits) {
        return int64_t{word} * 32 + __ffs(static_cast<int>(bits)) - 1;
    };
    unsigned first_word = 0;
    while (matches[first_word] == 0)
        first_word++;
    if (lowest(first_word, matches[first_word]) != position)
        return;

    const int64_t first_column = blockIdx.x / positions * blockDim.x + threadIdx.x;
    for (int64_t i = first_column; i < width; i += column_blocks * blockDim.x) {
        const auto add_terms = [&](auto &sum) {
            for (unsigned word = first_word; word < words; word++) {
                for (unsigned bits = matches[word]; bits != 0; bits &= bits - 1)
                    sum.add(dy.get(lowest(word, bits) * width + i), 1.0F);
            }
        };
        auto sum = Arithmetic::Sum::none();
        add_terms(sum);
        gradient.add(id * width + i, sum.result(add_terms));
    }
}

/* The window is `count` live positions from `first`, cut into parts of at most `most`. */
template <class Arithmetic, class Gradient>
void embedding_grad(const Call &call, Gradient gradient, int64_t first, int64_t count, int64_t most)
{
    const int64_t width = call.width(0), end = first + count;
    const int threads = threads_for(width);
    const int64_t column_blocks = least(parts_of(greatest(width, 1), threads), most_column_blocks);
    for (; first < end; first += most) {
        const int64_t positions = least(most, end - first);
        call.run<scatter_to_ids<Arithmetic, Gradient>>(
            {positions * column_blocks, threads}, gradient, call.floats(0) + first * width,
            call.pointer<int32_t>(1) + first, static_cast<unsigned>(positions),
            call.operands[2].shape[0], width, call.scalars.whole[1], call.pointer<int32_t>(3));
    }
}

} // namespace lks::gpu
