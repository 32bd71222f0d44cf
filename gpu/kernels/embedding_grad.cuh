/* NUM-27, in either profile. Within a window of positions, the first that has an id sums all that
 * have it, in order. So no two blocks meet in the gradient, and nothing needs to be sorted. */
#pragma once

#include "grid.cuh"

namespace lks::gpu
{

constexpr int most_window_positions = 4096;

/* A block for each position of the window. */
template <class Arithmetic, class Gradient>
__global__ void scatter_to_ids(Gradient gradient, Floats dy, const int32_t *ids, int64_t vocabulary,
                               int64_t width, int64_t left_out, int32_t *status)
{
    __shared__ unsigned matches[most_window_positions / 32]; /* a bit for each position */
    const int64_t id = ids[blockIdx.x];
    const unsigned words = (gridDim.x + 31) / 32;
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
    for (unsigned t = threadIdx.x; t < gridDim.x; t += blockDim.x) {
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
    if (lowest(first_word, matches[first_word]) != blockIdx.x)
        return;

    for (int64_t i = threadIdx.x; i < width; i += blockDim.x) {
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
    for (; first < end; first += most)
        call.run<scatter_to_ids<Arithmetic, Gradient>>(
            {least(most, end - first), threads_for(width)}, gradient,
            call.floats(0) + first * width, call.pointer<int32_t>(1) + first,
            call.operands[2].shape[0], width, call.scalars.whole[1], call.pointer<int32_t>(3));
}

} // namespace lks::gpu
