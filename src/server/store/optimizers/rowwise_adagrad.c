/* Adagrad with one accumulator for a whole row, which grows by the mean of the squared gradients. */
#include "server/store/optimizers/kernel.h"

enum {
    LR,
    WEIGHT_DECAY,
    INITIAL_ACCUMULATOR_VALUE,
    EPS
};

#define N_SUMS 16 /* column i goes to sum i % 16, on every instruction set */

static unsigned layout_of(const double *settings)
{
    return HAS_FIRST;
}

static PsRates prepare(const double *settings, uint32_t update)
{
    return (PsRates){
        .lr = (float)settings[LR],
        .weight_decay = (float)settings[WEIGHT_DECAY],
        .start = update == 1 ? (float)settings[INITIAL_ACCUMULATOR_VALUE] : 0,
        .eps = (float)settings[EPS],
    };
}

ALWAYS_INLINE float mean_square(const float *values, float weight_decay, const float *gradient, size_t count)
{
    float sums[N_SUMS] = {0};
    for (size_t first = 0; first < count; first += N_SUMS) {
        for (size_t i = 0; i < MIN(N_SUMS, count - first); i++) {
            float whole = gradient[first + i] + weight_decay * values[first + i];
            sums[i] += whole * whole;
        }
    }
    for (size_t half = N_SUMS / 2; half; half /= 2)
        for (size_t i = 0; i < half; i++)
            sums[i] += sums[i + half];
    return sums[0] / (float)count;
}

ALWAYS_INLINE PsElement rule(PsElement x, float gradient, const PsRates *rates, unsigned layout)
{
    x.value -= rates->lr * (gradient + rates->weight_decay * x.value);
    return x;
}

ALWAYS_INLINE size_t update_row(PsRates rates, float *values, float *sum, const float *gradient, size_t count)
{
    float grown = *sum + rates.start + mean_square(values, rates.weight_decay, gradient, count);
    if (float_fault(grown))
        return count;
    *sum = grown;
    rates.lr /= sqrtf(grown) + rates.eps;
    return kernel_loop(rule, 0, rates, values, 0, gradient, count);
}

FOR_EACH_ISA(size_t, kernels,
             (unsigned layout, const PsRates *rates, float *values, size_t stride, const float *gradient,
              size_t count),
             return update_row(*rates, values, values + stride, gradient, count););

extern const PsOptimizerKind optimizer_adagrad;

const PsOptimizerKind optimizer_rowwise_adagrad = {
    .form = {"rowwise_adagrad",
             {
                 [LR] = {"lr", 1e-2, RANGE_NOT_NEGATIVE},
                 [WEIGHT_DECAY] = {"weight_decay", 0, RANGE_NOT_NEGATIVE},
                 [INITIAL_ACCUMULATOR_VALUE] = {"initial_accumulator_value", 0, RANGE_NOT_NEGATIVE},
                 [EPS] = {"eps", 1e-10, RANGE_NOT_NEGATIVE},
             }},
    .states = {"sum"},
    .relative = &optimizer_adagrad,
    .layout = layout_of,
    .prepare = prepare,
    .kernels = kernels,
    .row_wise = true,
};
