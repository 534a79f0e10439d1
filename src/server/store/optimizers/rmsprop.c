/* torch.optim.RMSprop */
#include "server/store/optimizers/kernel.h"

enum {
    LR,
    ALPHA,
    EPS,
    WEIGHT_DECAY,
    MOMENTUM,
    CENTERED
};

static unsigned layout_of(const double *settings)
{
    return HAS_FIRST | (settings[MOMENTUM] != 0 ? HAS_SECOND : 0) | (settings[CENTERED] != 0 ? HAS_THIRD : 0);
}

static PsRates prepare(const double *settings, uint32_t update)
{
    return (PsRates){
        .lr = (float)settings[LR],
        .beta2 = (float)settings[ALPHA],
        .rest2 = (float)(1 - settings[ALPHA]),
        .eps = (float)settings[EPS],
        .weight_decay = (float)settings[WEIGHT_DECAY],
        .momentum = (float)settings[MOMENTUM],
        .correction = (float)settings[CENTERED],
    };
}

ALWAYS_INLINE PsElement rule(PsElement x, float gradient, const PsRates *rates, unsigned layout)
{
    gradient += rates->weight_decay * x.value;
    x.first = rates->beta2 * x.first + rates->rest2 * gradient * gradient;
    float variance = x.first;
    if (layout & HAS_THIRD) {
        x.third += rates->rest2 * (gradient - x.third);
        variance -= rates->correction * x.third * x.third;
    }
    float change = gradient / (sqrtf(variance) + rates->eps);
    if (layout & HAS_SECOND)
        change = x.second = rates->momentum * x.second + change;
    x.value -= rates->lr * change;
    return x;
}

DEFINE_KERNELS(rule, HAS_FIRST, HAS_SECOND | HAS_THIRD);

const PsOptimizerKind optimizer_rmsprop = {
    .form = {"rmsprop",
             {
                 [LR] = {"lr", 1e-2, RANGE_NOT_NEGATIVE},
                 [ALPHA] = {"alpha", 0.99, RANGE_BELOW_ONE},
                 [EPS] = {"eps", 1e-8, RANGE_NOT_NEGATIVE},
                 [WEIGHT_DECAY] = {"weight_decay", 0, RANGE_NOT_NEGATIVE},
                 [MOMENTUM] = {"momentum", 0, RANGE_NOT_NEGATIVE},
                 [CENTERED] = {"centered", 0, RANGE_FLAG},
             }},
    .states = {"square_avg", "momentum_buffer", "grad_avg"},
    .layout = layout_of,
    .prepare = prepare,
    .kernels = kernels,
};
