/* Fast numerics' arithmetic (NUM-44): float32 sums in a fixed order, and the GPU's own exp. */
#pragma once

#include "../kernels/product.cuh"
#include "../kernels/team.cuh"

namespace lks::gpu
{

constexpr float log2_e = 0x1.715476p0F;

struct FastSum {
    float sum;

    __device__ static FastSum none()
    {
        return {0};
    }

    __device__ void add(float a, float b)
    {
        sum = fmaf(a, b, sum);
    }

    __device__ void merge(FastSum other)
    {
        sum += other.sum;
    }

    __device__ FastSum across(int distance) const
    {
        return {__shfl_xor_sync(whole_warp, sum, distance)};
    }

    template <class Replay> __device__ float result(Replay) const
    {
        return sum;
    }
};

struct Fast {
    using Sum = FastSum;

    struct Divisor {
        __device__ explicit Divisor(float by) : reciprocal(1.0F / by)
        {
        }

        __device__ float divide(float x) const
        {
            return x * reciprocal;
        }

        float reciprocal;
    };

    __device__ static float exp(float x)
    {
        return approximate_exp2(x * log2_e);
    }

    __device__ static float log(float x)
    {
        return lks_logf(x);
    }

    /* The factors have one type, and `out` is f32 unless they are bf16. It takes no bias. */
    static void multiply(Call &call, const Product &product, bool accumulates = false);
};

/* Attention on matrix units. It takes bf16 inputs, and heads of a multiple of 8 up to 128. */
bool suits_tiled_attention(const Call &call);
void tiled_attention(Call &call);
void tiled_attention_grad(Call &call);

} // namespace lks::gpu
