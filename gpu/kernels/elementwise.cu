/* Rotary and AdamW. Memory bounds them, so fast numerics uses the exact formulas too. */
#include "grid.cuh"

namespace lks::gpu
{
namespace
{

/* NUM-35. A block for each position; a thread turns a pack from each half of a head. */
__global__ void rotate(Floats y, Floats x, Floats table, int positions, int width, int half,
                       float direction)
{
    const int packs = (half + pack_size - 1) / pack_size;
    const int64_t position = blockIdx.x;
    table = table + int64_t{static_cast<int>(blockIdx.x) % positions} * 2 * half;
    for (int job = static_cast<int>(threadIdx.x); job < width / (2 * half) * packs;
         job += static_cast<int>(blockDim.x)) {
        const int64_t head = position * width + job / packs * 2 * half;
        const int first = job % packs * pack_size;
        const Pack a = (x + head).load(first, half), b = (x + head + half).load(first, half);
        const Pack cosine = table.load(first, half), sine = (table + half).load(first, half);
        Pack low, high;
        for (int i = 0; i < pack_size; i++) {
            const float s = sine[i] * direction;
            low[i] = a[i] * cosine[i] - b[i] * s;
            high[i] = b[i] * cosine[i] + a[i] * s;
        }
        (y + head).store(first, half, low);
        (y + head + half).store(first, half, high);
    }
}

/* NUM-43 */
__global__ void update_adamw(char *gradient, bool fixed, Floats weights, Floats means,
                             Floats squares, int64_t count, lks_scalars scalars)
{
    const int64_t first = thread_index() * pack_size;
    if (first >= count)
        return;
    const Pack read = fixed ? load_fixed(reinterpret_cast<const int64_t *>(gradient), first, count)
                            : Floats{gradient, false}.load(first, count);
    Pack w = weights.load(first, count), m = means.load(first, count);
    Pack v = squares.load(first, count);
    const float *real = scalars.real;
#pragma unroll
    for (int i = 0; i < pack_size; i++) {
        const float g = read[i] * real[LKS_ADAMW_CLIP_FACTOR];
        m[i] = m[i] + (g - m[i]) * real[LKS_ADAMW_ONE_MINUS_BETA1];
        v[i] = v[i] * real[LKS_ADAMW_BETA2] + (real[LKS_ADAMW_ONE_MINUS_BETA2] * g) * g;
        w[i] = w[i] * real[LKS_ADAMW_DECAY_FACTOR] -
               (real[LKS_ADAMW_STEP_SIZE] * m[i]) /
                   (sqrtf(v[i]) / real[LKS_ADAMW_ROOT_CORRECTION] + real[LKS_ADAMW_EPSILON]);
    }
    weights.store(first, count, w);
    means.store(first, count, m);
    squares.store(first, count, v);
}

} // namespace

void rotary(Call &call)
{
    const int64_t width = call.width(0), half = call.width(1) / 2;
    const int threads = threads_for(width / (2 * half) * parts_of(half, pack_size));
    call.run<rotate>({call.all_positions(), threads}, call.floats(2), call.floats(0),
                     call.floats(1), static_cast<int>(call.positions()), static_cast<int>(width),
                     static_cast<int>(half), call.scalars.whole[0] == 1 ? -1.0F : 1.0F);
}

void adamw(Call &call)
{
    call.run<update_adamw>(a_thread_a_pack(call.count(0)), call.addresses[0],
                           call.profile == LKS_EXACT, call.floats(1), call.floats(2),
                           call.floats(3), call.count(0), call.scalars);
}

} // namespace lks::gpu
