#include "rotary.h"

#include <lockstep/host_math.h>

static double llama3_frequency(const lks_llama_config *config, double frequency)
{
    const double two_pi = 0x1.921fb54442d18p+2;
    const double low = config->rope_low_freq_factor, high = config->rope_high_freq_factor;
    const double turns = (double)config->rope_original_positions / (two_pi / frequency);
    if (turns < low)
        return frequency / config->rope_factor;
    if (turns >= high)
        return frequency;
    const double smooth = (turns - low) / (high - low);
    return ((1.0 - smooth) * frequency) / config->rope_factor + smooth * frequency;
}

static float frequency_of(const lks_llama_config *config, int64_t pair)
{
    const double exponent = (double)(2 * pair) / (double)config->head_dim;
    const double frequency = lks_exp(-(exponent * lks_ln(config->rope_theta)));
    if (config->rope_kind == LKS_ROPE_LINEAR)
        return (float)(frequency / config->rope_factor);
    if (config->rope_kind == LKS_ROPE_LLAMA3)
        return (float)llama3_frequency(config, frequency);
    return (float)frequency;
}

void lks_llama_rotary_table(const void *config, lks_shape shape, float *table)
{
    const int64_t positions = shape.extent[0], width = shape.extent[1], pairs = width / 2;
    for (int64_t pair = 0; pair < pairs; pair++) {
        const float frequency = frequency_of(config, pair);
        for (int64_t position = 0; position < positions; position++) {
            const float angle = (float)position * frequency; /* float32, as transformers has it */
            double sine = 0, cosine = 0;
            lks_sincos(angle, &sine, &cosine);
            table[position * width + pair] = (float)cosine;
            table[position * width + pairs + pair] = (float)sine;
        }
    }
}
