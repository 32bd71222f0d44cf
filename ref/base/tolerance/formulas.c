/* The bounds of the operations that are a short formula at each element or position (NUM-53). */
#include "judgement.h"

#include <lockstep/operand.h>

static int64_t positions_of(const lks_judgement *self)
{
    return self->operands[0].shape[0] * self->operands[0].shape[1];
}

/* What one wrong sum does to all the results that depend on it shows in one of them. The others are
 * allowed what is `seen` there, and the rounding of a second sum of `terms`, but no more. */
static double shared_error(double allowed, double seen, int64_t terms)
{
    return lks_smaller(fabs(seen) + LKS_ROUNDOFF * sqrt((double)terms), allowed);
}

bool lks_bound_rmsnorm(lks_judgement *self)
{
    enum { X, WEIGHT, Y, RSTD };
    const int64_t width = self->operands[X].shape[2];
    for (int64_t at = 0; at < positions_of(self); at++) {
        const double rstd = lks_expected(self, RSTD, at);
        const double of_mean = lks_squares_error(self, X, at * width, width, 0) / (double)width;
        const double of_rstd = of_mean * rstd * rstd / 2 + LKS_F32_ERROR;
        lks_allow(self, RSTD, at, of_rstd * rstd);
        const double of_y =
            shared_error(of_rstd, lks_got(self, RSTD, at) / rstd - 1, width) + LKS_F32_ERROR;
        for (int64_t i = 0; i < width; i++) {
            const double flushed =
                LKS_SMALLEST_NORMAL * (1 + rstd) * (1 + fabsf(lks_input(self, WEIGHT, i)));
            lks_allow(self, Y, at * width + i,
                      of_y * fabsf(lks_expected(self, Y, at * width + i)) + flushed);
        }
    }
    return true;
}

bool lks_bound_rmsnorm_grad_input(lks_judgement *self)
{
    enum { DY, X, RSTD, WEIGHT, DX };
    const int64_t width = self->operands[DY].shape[2];
    const lks_sum_error of_sum = lks_sum_error_of(LKS_F32_ERROR, (double)width);
    for (int64_t at = 0; at < positions_of(self); at++) {
        const double rstd = lks_input(self, RSTD, at);
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < width; i++) {
            const double n = lks_input(self, X, at * width + i) * rstd;
            const double g =
                (double)lks_input(self, DY, at * width + i) * lks_input(self, WEIGHT, i);
            sum += g * n;
            squares += (g * n) * (g * n);
        }
        const double of_mean =
            ((of_sum.of_value + LKS_F32_ERROR) * fabs(sum) + of_sum.of_terms * sqrt(squares)) /
            (double)width;
        for (int64_t i = 0; i < width; i++) {
            const double n = lks_input(self, X, at * width + i) * rstd;
            const double g =
                (double)lks_input(self, DY, at * width + i) * lks_input(self, WEIGHT, i);
            const double flushed = 4 * LKS_SMALLEST_NORMAL * (1 + fabs(n));
            lks_allow(self, DX, at * width + i,
                      (LKS_F32_ERROR * fabs(g) + fabs(n) * of_mean + flushed) * fabs(rstd));
        }
    }
    return true;
}

bool lks_bound_rotary(lks_judgement *self)
{
    enum { X, TABLE, Y };
    const int64_t width = self->operands[X].shape[2];
    const int64_t size = self->operands[TABLE].shape[1], half = size / 2;
    for (int64_t at = 0; at < positions_of(self); at++) {
        const int64_t angles = at % self->operands[X].shape[1] * size;
        for (int64_t head = at * width; head < (at + 1) * width; head += size) {
            for (int64_t i = 0; i < half; i++) {
                const double a = fabsf(lks_input(self, X, head + i));
                const double b = fabsf(lks_input(self, X, head + half + i));
                const double c = fabsf(lks_input(self, TABLE, angles + i));
                const double s = fabsf(lks_input(self, TABLE, angles + half + i));
                const double flushed = LKS_SMALLEST_NORMAL * (a + b + c + s);
                lks_allow(self, Y, head + i, LKS_F32_ERROR * (a * c + b * s) + flushed);
                lks_allow(self, Y, head + half + i, LKS_F32_ERROR * (b * c + a * s) + flushed);
            }
        }
    }
    return true;
}

/* The absolute error of NUM-38's s. Its last term admits (1 + tanh(gate / 2)) / 2. */
static double sigmoid_error(float gate)
{
    const double s = 1 / (1 + (double)expf(-gate));
    return s * lks_exp_error(fabsf(gate) * (1 - s)) + 2 * LKS_ROUNDOFF;
}

bool lks_bound_swiglu(lks_judgement *self)
{
    enum { GATE, UP, Y };
    const int64_t count = lks_operand_elements(&self->operands[Y]);
    for (int64_t i = 0; i < count; i++) {
        const float gate = lks_input(self, GATE, i);
        const double of_silu = fabsf(gate) * sigmoid_error(gate) + LKS_SMALLEST_NORMAL;
        lks_allow(self, Y, i,
                  of_silu * fabsf(lks_input(self, UP, i)) + LKS_SMALLEST_NORMAL * fabsf(gate));
    }
    return true;
}

bool lks_bound_swiglu_grad(lks_judgement *self)
{
    enum { DY, GATE, UP, DGATE, DUP };
    const int64_t count = lks_operand_elements(&self->operands[DY]);
    for (int64_t i = 0; i < count; i++) {
        const double dy = fabsf(lks_input(self, DY, i)), up = fabsf(lks_input(self, UP, i));
        const double gate = fabsf(lks_input(self, GATE, i));
        const double of_s = sigmoid_error(lks_input(self, GATE, i));
        const double flushed = LKS_SMALLEST_NORMAL * (dy + up + gate);
        lks_allow(self, DGATE, i, dy * up * (2 + gate) * of_s + flushed);
        lks_allow(self, DUP, i, dy * gate * of_s + flushed);
    }
    return true;
}

/* ---- Cross-entropy ---- */

enum { LOGITS, LABELS, LOSSES, DLOGITS };

/* Beneath this, exp gives zero (NUM-8). */
static double distance_below(float maximum, float logit)
{
    return lks_smaller((double)maximum - logit, 104);
}

/* The relative error of NUM-40's l. */
static double softmax_sum_error(const lks_judgement *self, int64_t first, int64_t end,
                                float maximum)
{
    double total = 0, of_exps = 0, lost = 0;
    for (int64_t i = first; i < end; i++)
        total += expf(lks_input(self, LOGITS, i) - maximum);
    for (int64_t i = first; i < end; i++) {
        const float logit = lks_input(self, LOGITS, i);
        const double e = expf(logit - maximum);
        of_exps += e * lks_exp_error(distance_below(maximum, logit) + fabsf(maximum));
        lost += lks_lost_of_term(e, total);
    }
    return (of_exps + lks_positive_sum_error(lost, total)) / total;
}

static void bound_labelled_position(lks_judgement *self, int64_t at, int64_t label)
{
    const int64_t vocabulary = self->operands[LOGITS].shape[2];
    const int64_t first = at * vocabulary, end = first + vocabulary;
    const double seed = fabsf(self->launch->scalars.real[0]);
    float maximum = -INFINITY;
    for (int64_t i = first; i < end; i++)
        maximum = (float)lks_larger(lks_input(self, LOGITS, i), maximum);

    const double loss = lks_expected(self, LOSSES, at);
    const double of_sum = softmax_sum_error(self, first, end, maximum);
    const double of_log = 2 * lks_exp_error(fabs(loss) + fabsf(maximum));
    lks_allow(self, LOSSES, at, of_sum + of_log);
    if (self->operands[DLOGITS].type == LKS_NO_TYPE)
        return;
    const double shared =
        shared_error(of_sum, lks_got(self, LOSSES, at) - loss, vocabulary) + of_log;
    for (int64_t i = first; i < end; i++) {
        const double below = distance_below(maximum, lks_input(self, LOGITS, i));
        const double of_p = shared + lks_exp_error(below + fabsf(maximum));
        const double error = i == first + label ? (of_p * exp(-loss) + LKS_F32_ERROR) * seed
                                                : of_p * fabsf(lks_expected(self, DLOGITS, i));
        lks_allow(self, DLOGITS, i, error + LKS_SMALLEST_NORMAL * seed);
    }
}

bool lks_bound_cross_entropy(lks_judgement *self)
{
    const int64_t vocabulary = self->operands[LOGITS].shape[2];
    const int32_t *labels = self->finished->before[LABELS];
    for (int64_t at = 0; at < positions_of(self); at++) {
        if (lks_is_live(self, at) && labels[at] >= 0 && labels[at] < vocabulary) {
            bound_labelled_position(self, at, labels[at]);
            continue;
        }
        lks_allow(self, LOSSES, at, 0);
        if (self->operands[DLOGITS].type != LKS_NO_TYPE)
            lks_allow_range(self, DLOGITS, at * vocabulary, vocabulary, 0);
    }
    return true;
}

/* ---- AdamW ---- */

/* What was there before counts only for the few roundings of adding to it, so each of the three is
 * judged by its change. */
bool lks_bound_adamw(lks_judgement *self)
{
    enum { GRADIENT, WEIGHT, FIRST, SECOND };
    const double kept = 8 * LKS_ROUNDOFF;
    const float *real = self->launch->scalars.real;
    const double correction = real[LKS_ADAMW_ROOT_CORRECTION];
    const int64_t count = lks_operand_elements(&self->operands[GRADIENT]);
    for (int64_t i = 0; i < count; i++) {
        const double g = fabs((double)lks_input(self, GRADIENT, i) * real[LKS_ADAMW_CLIP_FACTOR]);
        const double of_m = kept * fabsf(lks_input(self, FIRST, i)) +
                            LKS_F32_ERROR * g * fabsf(real[LKS_ADAMW_ONE_MINUS_BETA1]) +
                            2 * LKS_SMALLEST_NORMAL;
        const double of_v = kept * fabsf(lks_input(self, SECOND, i)) +
                            LKS_F32_ERROR * g * g * fabsf(real[LKS_ADAMW_ONE_MINUS_BETA2]) +
                            2 * LKS_SMALLEST_NORMAL;
        const double m = fabsf(lks_expected(self, FIRST, i)), v = lks_expected(self, SECOND, i);
        const double denominator = sqrt(v) / correction + real[LKS_ADAMW_EPSILON];
        const double of_denominator = of_v / sqrt(v + of_v) / correction;
        const double of_ratio =
            (of_m + m * (LKS_F32_ERROR + of_denominator / denominator)) / denominator;
        lks_allow(self, FIRST, i, of_m);
        lks_allow(self, SECOND, i, of_v);
        lks_allow(self, WEIGHT, i,
                  kept * fabsf(lks_input(self, WEIGHT, i)) +
                      fabs(real[LKS_ADAMW_STEP_SIZE] * of_ratio) +
                      LKS_SMALLEST_NORMAL / denominator);
    }
    return true;
}
