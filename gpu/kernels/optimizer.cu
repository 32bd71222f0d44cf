/* Clipping and AdamW. Memory bounds them, so fast numerics uses the exact formulas too. */
#include "grid.cuh"
#include "reduce.cuh"

#include <lockstep/fused.h>

namespace lks::gpu
{
namespace
{

__device__ double value_of_total(const char *total, bool exact)
{
    return exact ? lks_wide_to_double(reinterpret_cast<const int64_t *>(total))
                 : static_cast<double>(*reinterpret_cast<const float *>(total));
}

/* NUM-62, by one warp. */
__global__ void find_clip_factor(float *factor, const char *losses, const char *squares, bool exact,
                                 const int32_t *flags, int64_t flag_count, lks_scalars scalars)
{
    bool mine = false;
    for (int64_t i = threadIdx.x; i < flag_count; i += warp_size)
        mine |= flags[i] != 0;
    const bool flagged = __ballot_sync(whole_warp, mine) != 0;
    if (threadIdx.x == 0)
        *factor =
            lks_clip_factor(value_of_total(losses, exact), value_of_total(squares, exact), flagged,
                            scalars.whole[0], lks_double_from_whole(scalars.whole[1]));
}

struct AdamwTensors {
    char *gradient;
    bool fixed_point;
    Floats weights, means, squares;
    const float *factor; /* if null, the clip factor is among the scalars */
    Floats copy;
};

/* NUM-43 and NUM-63, a thread for each pack. */
__global__ void update_adamw(AdamwTensors of, int64_t count, lks_scalars scalars)
{
    const int64_t first = thread_index() * pack_size;
    if (first >= count)
        return;
    const float *real = scalars.real;
    const float factor = of.factor ? *of.factor : real[LKS_ADAMW_CLIP_FACTOR];
    Pack w = of.weights.load(first, count);
    if (!of.factor || !lks_is_nan(factor)) {
        const Pack read = of.fixed_point
                              ? load_fixed(reinterpret_cast<int64_t *>(of.gradient), first, count)
                              : Floats{of.gradient, false}.load(first, count);
        Pack m = of.means.load(first, count), v = of.squares.load(first, count);
#pragma unroll
        for (int i = 0; i < pack_size; i++) {
            const float g = read[i] * factor;
            m[i] = m[i] + (g - m[i]) * real[LKS_ADAMW_ONE_MINUS_BETA1];
            v[i] = v[i] * real[LKS_ADAMW_BETA2] + (real[LKS_ADAMW_ONE_MINUS_BETA2] * g) * g;
            w[i] = w[i] * real[LKS_ADAMW_DECAY_FACTOR] -
                   (real[LKS_ADAMW_STEP_SIZE] * m[i]) /
                       (sqrtf(v[i]) / real[LKS_ADAMW_ROOT_CORRECTION] + real[LKS_ADAMW_EPSILON]);
        }
        of.weights.store(first, count, w);
        of.means.store(first, count, m);
        of.squares.store(first, count, v);
    }
    if (of.copy.data)
        of.copy.store(first, count, w);
}

/* The operand `weight` is followed by the two moments. */
void run_adamw(const Call &call, int weight, const float *factor, Floats copy)
{
    const AdamwTensors tensors{call.addresses[0],
                               call.profile == LKS_EXACT,
                               call.floats(weight),
                               call.floats(weight + 1),
                               call.floats(weight + 2),
                               factor,
                               copy};
    call.run<update_adamw>(a_thread_a_pack(call.count(0)), tensors, call.count(0), call.scalars);
}

} // namespace

void clip_factor(Call &call)
{
    call.run<find_clip_factor>({1, warp_size}, call.pointer<float>(3), call.addresses[0],
                               call.addresses[1], call.profile == LKS_EXACT,
                               call.pointer<int32_t>(2), call.count(2), call.scalars);
}

void adamw(Call &call)
{
    run_adamw(call, 1, nullptr, {});
}

void adamw_clipped(Call &call)
{
    run_adamw(call, 3, call.pointer<float>(1), call.floats(2));
}

} // namespace lks::gpu
